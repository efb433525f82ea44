"""Proposed jumps between the full model and a reduced one, which lacks one interaction.

No chain takes a jump. Only its exact log ratio of the full to the reduced model's density is
recorded, from which `sampling.bayes_factors` estimates the ratio of their evidences.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit

from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.bayes_factors import solve_log_factor
from fasttri.sampling.convergence import DECISIVE_FACTOR, DECISIVE_TOLERANCE_FACTOR
from fasttri.sampling.state import State
from fasttri.sampling.surrogates.group import TermGroup
from fasttri.sampling.surrogates.linear import LinearSurrogate
from fasttri.sampling.transitions.tuning import StageStatistics, TuningRecord
from fasttri.sampling.transitions.whitened import TermMoves

#: The longest period of the removals, in posterior draws, for one interaction.
_MAX_PERIOD = 8
#: The period times the relative variance of one jump. With it a Bayes factor reaches its precision
#: about when R-hat does.
_VARIANCE_BUDGET = 8.0
#: Periods grow as this power of the number of interactions, as the length of a run does.
_PERIOD_EXPONENT = 0.4
#: The period in warm-up, and while the two sides give no estimate.
INITIAL_PERIOD = 2
#: A draw of a reduced chain costs as much as several jumps, so it is the rarest part.
ADDITIONS_PER_DRAW, REMOVALS_PER_DRAW = 4, 4


def propose_jump(
    surrogate: LinearSurrogate, state: State, interaction: int, rng: np.random.Generator
) -> tuple[State, float]:
    """Add the term with index `interaction` to `state` if that lacks it, and otherwise remove it.

    Returns
    -------
    state, log_ratio
        As from `Transition.propose`.
    """
    term = surrogate.surface.terms[interaction]
    group = TermGroup(surrogate, state, [*term.box.columns.tolist(), interaction], 1.0)
    moves = TermMoves(group, interaction)
    if state.removed_term is None:
        point = moves.create_reduced_point()
    else:
        point = moves.draw_point(term.weight_prior.draw_scale(rng), np.empty(0), rng)
    moves.commit_point(point)
    proposal = group.create_state()._replace(removed_term=None)
    log_ratio = moves.initial.log_prior_ratio - point.log_prior_ratio
    if not point.basis:
        proposal = proposal.remove_term(surrogate.surface, interaction)
    return proposal, log_ratio


def _select_period(removals: np.ndarray, additions: np.ndarray) -> float:
    """Return the number of posterior draws per removal that the overlap of the two sides needs."""
    if not math.isfinite(log_constant := solve_log_factor(removals, additions)):
        return INITIAL_PERIOD
    overlap_count = expit(log_constant - removals).sum()
    size = 2 / (1 / removals.size + 1 / additions.size)
    variance = max(size / 2 / max(overlap_count, 1.0) - 1, 1e-3)
    if log_constant > math.log(DECISIVE_FACTOR) + 1:  # the estimate is good to about an e-fold
        variance /= DECISIVE_TOLERANCE_FACTOR**2
    return min(_VARIANCE_BUDGET / variance, _MAX_PERIOD)


@dataclass(frozen=True)
class JumpTuning(TuningRecord):
    """The effort that each interaction's Bayes factor receives.

    Attributes
    ----------
    periods
        For each interaction, the number of posterior draws per removal, or 0 while no jumps are
        proposed. Its reduced chains take one draw for every `REMOVALS_PER_DRAW` removals.
    """

    checkpoint_keys: ClassVar = {"periods": "jump_periods"}

    periods: np.ndarray

    @classmethod
    def create_initial(cls, likelihood: Likelihood, states: Sequence[State]) -> Self:
        """Start without jumps."""
        return cls(np.zeros(len(likelihood.model.surface.interactions), int))

    def adapt(self, likelihood: Likelihood, statistics: StageStatistics) -> Self:
        """Set the periods from the stage's jumps, if it had any."""
        if not statistics.jumps:
            return self
        periods = np.array([_select_period(*pair) for pair in statistics.jumps])
        return type(self)(np.maximum(periods * len(periods) ** _PERIOD_EXPONENT, 1).astype(int))
