"""A short subchain under a single cell set, or under the prior alone.

A spike or ridge that meets a cell's point makes that cell set underestimate the state's likelihood,
and no mesh transition leaves the state. The other set is rarely wrong at the same state. One escape
after each mesh transition cut a chain's stay on such a ridge from 1,800 draws to about 20.
"""

import numpy as np

from fasttri.sampling.state import State, create_acceptance_counts
from fasttri.sampling.surrogates.cells import NO_CUT
from fasttri.sampling.transitions.base import ChainContext, Transition
from fasttri.sampling.transitions.mesh import MAX_SUBCHAIN_LENGTH, MeshTuning, SingleNodeMoves

#: The subchain's possible targets, their cumulative probabilities and their maximum lengths.
_COARSE, _FINE, _PRIOR = range(3)
_TARGET_CDF = np.cumsum([0.7, 0.15])
_MAX_LENGTHS = (MAX_SUBCHAIN_LENGTH, 20, 1)


class EscapeTransition(Transition):
    """Single-node moves that bypass one or both surrogates. They use the mesh's step sizes."""

    tuning_types = (MeshTuning,)

    def __init__(self, context: ChainContext) -> None:
        super().__init__(context)
        self._moves = SingleNodeMoves(context)

    def is_scheduled(self, state: State, draw: int, sweep: int, rng: np.random.Generator) -> bool:
        """Return True with the prior's `escape_probability`."""
        probability = self._context.profile.escape_probability
        return probability == 1.0 or rng.random() < probability

    def propose(self, state: State, rng: np.random.Generator) -> tuple[State, float]:
        """Run one subchain on a random term. Its steps are not counted for adaptation."""
        context, beta = self._context, self._context.beta
        context.refresh_surrogate()
        term, target = self._moves.select_term(rng), np.searchsorted(_TARGET_CDF, rng.random())
        if term == state.removed_term:
            return state, 0.0
        cells = context.surrogate.fine if target == _FINE else context.surrogate.coarse
        surrogate = cells.condition_on_others(state.vertices, [term])
        if target == _PRIOR:
            scoring = surrogate.scoring._replace(soft_cut=NO_CUT, max_event_variance=NO_CUT)
            surrogate, beta = surrogate._replace(scoring=scoring), 0.0
        lengths = rng.integers(1, _MAX_LENGTHS[target] + 1, 1)
        discarded_counts = create_acceptance_counts(term + 1)
        return self._moves.run_subchains(
            state, term, (surrogate, surrogate), beta, lengths, rng, discarded_counts
        )
