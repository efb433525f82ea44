"""Surrogate transitions of the surface: birth, death, shift and weight moves of single nodes.

Delayed acceptance has three levels. The coarse cells test each step, the fine cells test each
subchain of steps, and the kernel tests the whole transition with the exact likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fasttri.kernels import mesh as mesh_kernels
from fasttri.kernels.cells import Surrogate
from fasttri.kernels.moves import MOVE_NAMES, Moves
from fasttri.kernels.sums import BLOCK
from fasttri.kernels.walk import run_surrogate_transition
from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.prior_profiles import get_prior_profile
from fasttri.sampling.state import ACCEPTANCE_NAMES, State
from fasttri.sampling.transitions.base import ChainContext, Transition
from fasttri.sampling.transitions.tuning import StageStatistics, TuningRecord

#: Subchain lengths are uniform from 1 to this many steps.
MAX_SUBCHAIN_LENGTH = 120
#: A term's probability and its number of steps scale as these powers of its range of node counts.
_PROBABILITY_EXPONENT, _LENGTH_EXPONENT = 0.6, 0.8
_MIN_CELL_COUNT = 1024
EXACT_TEST_ROW = ACCEPTANCE_NAMES.index("mesh walk")


def _compute_step_count(likelihood: Likelihood, coarse_cell_count: int) -> int:
    """Return the number of steps in a sweep; by default, enough to amortize the exact test."""
    terms, profile = likelihood.model.surface.terms, get_prior_profile(likelihood.model.surface)
    if profile.steps_per_term:
        return profile.steps_per_term * len(terms)
    row_count = len(likelihood.data.arrays["weights"]) * BLOCK
    step_cost = max(terms[-1].box.n_axes - 1, 1)
    return int(1000 + 36 * row_count / (coarse_cell_count + 6000)) // step_cost


@dataclass(frozen=True)
class MeshTuning(TuningRecord):
    """The tuning of `MeshTransition`.

    Attributes
    ----------
    coarse_cell_count, fine_cell_count
        The sizes of the surrogates that test each step and each subchain.
    step_count
        The number of steps between two exact tests.
    step_sizes
        Of shape (n_terms, len(MOVE_NAMES)).
    """

    checkpoint_keys: ClassVar = {
        "coarse_cell_count": "n_coarse",
        "fine_cell_count": "n_fine",
        "step_count": "walk_length",
        "step_sizes": "steps",
    }

    coarse_cell_count: int
    fine_cell_count: int
    step_count: int
    step_sizes: np.ndarray

    @classmethod
    def create_initial(cls, likelihood: Likelihood, states: Sequence[State]) -> Self:
        """Start with short transitions, because the first surrogates are inaccurate."""
        model, profile = likelihood.model, get_prior_profile(likelihood.model.surface)
        cells_per_event = profile.initial_cells_per_event[model.box.n_axes]
        coarse_count = max(cells_per_event * likelihood.data.n_events, _MIN_CELL_COUNT)
        step_sizes = [profile.initial_step_sizes[name] for name in MOVE_NAMES]
        return cls(
            coarse_cell_count=coarse_count,
            fine_cell_count=int(profile.fine_cell_ratios[1] * coarse_count),
            step_count=_compute_step_count(likelihood, coarse_count) // 4,
            step_sizes=np.array([step_sizes] * len(model.surface.terms)),
        )

    def adapt(self, likelihood: Likelihood, statistics: StageStatistics) -> Self:
        """Move the step sizes and the cell counts towards their target acceptance rates."""
        profile, step_sizes = get_prior_profile(likelihood.model.surface), self.step_sizes.copy()
        for name, target in profile.target_move_acceptance.items():
            move, max_size = MOVE_NAMES.index(name), 10 * profile.initial_step_sizes[name]
            for term, term_sizes in enumerate(step_sizes):
                factor = statistics.compute_adaptation_factor(name, target, term)
                term_sizes[move] = min(term_sizes[move] * factor, max_size)
        coarse_count, fine_count = self.coarse_cell_count, self.fine_cell_count
        if statistics.stage > profile.has_scales:  # earlier surrogates were built before burn-in
            n_axes = likelihood.model.box.n_axes
            target = profile.target_subchain_acceptance[n_axes]
            factor = statistics.compute_adaptation_factor("subchain", target)
            coarse_count = max(int(coarse_count / factor), _MIN_CELL_COUNT)
            target = profile.target_exact_acceptance[n_axes]
            factor = statistics.compute_adaptation_factor("mesh walk", target)
            fine_count = int(fine_count / factor**0.5)
        fine_bounds = np.multiply(coarse_count, profile.fine_cell_ratios[::2])
        step_count = _compute_step_count(likelihood, coarse_count)
        return replace(
            self,
            coarse_cell_count=coarse_count,
            fine_cell_count=int(np.clip(fine_count, *fine_bounds)),
            step_count=step_count // (2 if statistics.stage == 0 else 1),
            step_sizes=step_sizes,
        )


class SingleNodeMoves:
    """Runs subchains of single-node moves on one term at a time.

    Attributes
    ----------
    step_fractions
        The fraction of all steps that each term needs.
    """

    def __init__(self, context: ChainContext) -> None:
        self._context = context
        profile, self._terms = context.profile, context.likelihood.model.surface.terms
        step_sizes = context.tuning.get_record(MeshTuning).step_sizes
        move_probabilities = np.array(profile.move_probabilities)
        self._moves = [
            Moves(
                profile.prior_birth_probability,
                np.cumsum(move_probabilities) / move_probabilities.sum(),
                term_sizes,
                term.box.extend_bins_to_margins(context.likelihood.data.birth_bins),
            )
            for term, term_sizes in zip(self._terms, step_sizes, strict=True)
        ]
        self._workspaces = [
            [
                mesh_kernels.allocate_mesh(term.box.metric, term.node_count_bounds[1])
                for _ in range(2)
            ]
            for term in self._terms
        ]
        # A node count does a random walk, so a wider range needs more steps.
        ranges = np.array([np.ptp(term.node_count_bounds) + 2.0 for term in self._terms])
        probabilities = ranges**_PROBABILITY_EXPONENT / np.sum(ranges**_PROBABILITY_EXPONENT)
        lengths = ranges**_LENGTH_EXPONENT
        self._term_cdf = np.cumsum(probabilities)[:-1]
        self.step_fractions = probabilities * lengths / (probabilities @ lengths)

    def select_term(self, rng: np.random.Generator) -> int:
        """Draw the index of a term."""
        return int(np.searchsorted(self._term_cdf, rng.random())) if len(self._terms) > 1 else 0

    def run_subchains(
        self,
        state: State,
        term: int,
        surrogates: tuple[Surrogate, Surrogate],
        beta: float,
        lengths: np.ndarray,
        rng: np.random.Generator,
        acceptance_counts: np.ndarray,
    ) -> tuple[State, float]:
        """Run one subchain on `term` for each of `lengths`.

        The first of `surrogates` tests each step, and the second each subchain. Returns the final
        state and the change in the second surrogate's tempered ln L.

        Parameters
        ----------
        state
            The current state of the chain.
        term
            The index of the term.
        surrogates
            The coarse and the fine surrogate.
        beta
            The inverse temperature.
        lengths
            The (n_subchains,) step counts.
        rng
            The random number generator.
        acceptance_counts
            The proposed and accepted counts of all terms, updated in place.

        Returns
        -------
        tuple[State, float]
            The final state and the log ratio.
        """
        (mesh, backup), vertices = self._workspaces[term], list(state.vertices)
        if not mesh_kernels.build(mesh, vertices[term], self._terms[term].box.corner_simplices):
            # Rounding can make one insertion order fail, in about one call in 1e10.
            return state, 0.0
        prior, moves = self._terms[term].get_kernel_prior(state.scales[term]), self._moves[term]
        counts = acceptance_counts[term]
        log_ratio = run_surrogate_transition(
            mesh, backup, *surrogates, prior, moves, beta, lengths, rng, counts
        )
        vertices[term] = mesh.vertices[: mesh.sizes[mesh_kernels.N_VERTICES]].copy()
        return state._replace(vertices=tuple(vertices)), log_ratio

    def run_steps(
        self, state: State, term: int, step_count: int, rng: np.random.Generator
    ) -> tuple[State, float]:
        """Take about `step_count` steps on `term`; return the state and the fine cells' change."""
        context, max_length = self._context, min(MAX_SUBCHAIN_LENGTH, step_count)
        lengths = rng.integers(1, max_length + 1, -(-2 * step_count // (max_length + 1)))
        surrogates = (
            context.surrogate.coarse.condition_on_others(state.vertices, [term]),
            context.surrogate.fine.condition_on_others(state.vertices, [term]),
        )
        return self.run_subchains(
            state, term, surrogates, context.beta, lengths, rng, context.acceptance_counts
        )


class MeshTransition(Transition):
    """Single-node subchains on a surface of one mesh."""

    tuning_types = (MeshTuning,)

    def __init__(self, context: ChainContext) -> None:
        super().__init__(context)
        self._step_count = context.tuning.get_record(MeshTuning).step_count
        self._moves = SingleNodeMoves(context)

    def propose(self, state: State, rng: np.random.Generator) -> tuple[State, float]:
        """Run the subchains."""
        self._context.refresh_surrogate()
        return self._moves.run_steps(state, 0, self._step_count, rng)

    def record_outcome(self, accepted: bool) -> None:
        """Count the exact test under "mesh walk"."""
        self._context.acceptance_counts[0, EXACT_TEST_ROW] += 1, accepted
