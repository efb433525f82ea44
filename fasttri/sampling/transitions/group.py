"""The transition of a group of Gaussian terms: large moves, and single-node moves where needed.

The terms of a group are anticorrelated, so single-node moves alone mix them slowly. The fine cells
test every large move, so a poor Gaussian approximation costs only time.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from fasttri.sampling.state import ACCEPTANCE_NAMES, State
from fasttri.sampling.surrogates.group import TermGroup
from fasttri.sampling.transitions.base import ChainContext, Transition
from fasttri.sampling.transitions.hamiltonian import run_trajectory
from fasttri.sampling.transitions.joint import (
    REDRAW_ROW,
    TRAJECTORY_STEP_COUNT,
    JointTuning,
    TermUpdates,
)
from fasttri.sampling.transitions.mesh import EXACT_TEST_ROW, MeshTuning, SingleNodeMoves

#: A scale and its whitened weights are correlated, so a transition has this many trajectories, and
#: as many blocks of each term's updates.
_ALTERNATION_COUNT = 2
#: In each block of a term's updates.
_SCALE_STEP_COUNT = 2
_TRAJECTORY_ROW, _SCALE_ROW = map(ACCEPTANCE_NAMES.index, ("joint weights", "scale"))


def _round_randomly(mean: float, rng: np.random.Generator) -> int:
    return int(mean + rng.random())


class GroupTransition(Transition):
    """Moves the `terms` of one group, of which `fractions` gives each term's part in a sweep."""

    tuning_types = (MeshTuning, JointTuning)

    def __init__(
        self,
        context: ChainContext,
        terms: Sequence[int],
        fractions: np.ndarray,
        node_moves: SingleNodeMoves,
    ) -> None:
        super().__init__(context)
        self._terms, self._node_moves = terms, node_moves
        joint, mesh = context.tuning.get_record(JointTuning), context.tuning.get_record(MeshTuning)
        self._updates = TermUpdates(joint, surface := context.likelihood.model.surface)
        self._trajectory_step_size = joint.step_size
        redraw_counts, node_fractions = joint.compute_mix(surface)
        #: Each is a term to update, or None for a trajectory.
        self._blocks = [*terms, None] * _ALTERNATION_COUNT
        self._redraw_counts = redraw_counts * fractions / _ALTERNATION_COUNT
        self._scale_step_counts = _SCALE_STEP_COUNT * fractions
        self._step_counts = mesh.step_count * node_moves.step_fractions * node_fractions * fractions

    @classmethod
    def create_instances(cls, context: ChainContext) -> list[Self]:
        """Return one transition for each group."""
        groups = context.likelihood.model.surface.get_joint_update_groups()
        fractions, node_moves = 1 / np.bincount(np.concatenate(groups)), SingleNodeMoves(context)
        return [cls(context, terms, fractions, node_moves) for terms in groups]

    def propose(self, state: State, rng: np.random.Generator) -> tuple[State, float]:
        """Run the large moves and each term's steps in random order, which is reversible."""
        self._context.refresh_surrogate()
        total_log_ratio = 0.0
        blocks = [None, *(term for term in self._terms if term != state.removed_term)]
        for index in rng.permutation(len(blocks)):
            if (term := blocks[index]) is None:
                state, log_ratio = self._run_large_moves(state, rng)
            elif step_count := _round_randomly(self._step_counts[term], rng):
                state, log_ratio = self._node_moves.run_steps(state, term, step_count, rng)
            else:
                continue
            total_log_ratio += log_ratio
        return state, total_log_ratio

    def _run_large_moves(self, state: State, rng: np.random.Generator) -> tuple[State, float]:
        context, counts = self._context, self._context.acceptance_counts
        group = TermGroup(context.linear_surrogate, state, self._terms, context.beta)
        initial_score = group.score
        blocks = [term for term in self._blocks if term is None or term in group.bases]
        for index in rng.permutation(len(blocks)):
            if (term := blocks[index]) is None:
                step_size = self._trajectory_step_size * rng.uniform(0.5, 1.3)
                accepted = run_trajectory(group, step_size, TRAJECTORY_STEP_COUNT, rng)
                counts[0, _TRAJECTORY_ROW] += 1, accepted
                continue
            kinds = [True] * _round_randomly(self._redraw_counts[term], rng)
            kinds += [False] * _round_randomly(self._scale_step_counts[term], rng)
            rng.shuffle(kinds)
            outcomes = self._updates.run_updates(group, term, kinds, rng) if kinds else []
            for is_redraw, accepted in zip(kinds, outcomes, strict=True):
                counts[term, REDRAW_ROW if is_redraw else _SCALE_ROW] += 1, accepted
        return group.create_state(), group.score - initial_score

    def record_outcome(self, accepted: bool) -> None:
        """Count the exact test under "mesh walk"."""
        self._context.acceptance_counts[0, EXACT_TEST_ROW] += 1, accepted
