"""Redraws and scale steps of one Gaussian term, and the tuning of all large moves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtr, ndtri

from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.state import ACCEPTANCE_NAMES, State
from fasttri.sampling.surrogates.group import TermGroup
from fasttri.sampling.transitions.tuning import StageStatistics, TuningRecord
from fasttri.sampling.transitions.whitened import Point, TermMoves
from fasttri.surface.surface import Surface
from fasttri.surface.weights import GaussianWeights

#: The gradients of a trajectory after the first. It lasts at most a quarter of a period.
TRAJECTORY_STEP_COUNT = 3
_TARGET_TRAJECTORY_ACCEPTANCE = 0.7
#: A sweep should leave a term's nodes in place with the probability exp(-this).
_TARGET_RENEWAL_RATE = 1.9
#: A term gets at most this many redraws per axis in a sweep, and single-node moves for the rest.
_MAX_REDRAW_COUNT = 12
#: A redraw replaces the fraction of the nodes that gives this acceptance rate, which is the most
#: efficient (Roberts et al. 1997). It varies by up to this factor.
_TARGET_REDRAW_ACCEPTANCE, _FRACTION_SPREAD = 0.22, 1.6
_MIN_REDRAW_ACCEPTANCE = 1e-4
#: The probability that a redraw of all nodes also moves the scale.
_RESCALING_PROBABILITY = 0.5
#: The probability that a scale takes a random-walk step, instead of a draw from its fit.
_RANDOM_WALK_PROBABILITY = 0.25
REDRAW_ROW = ACCEPTANCE_NAMES.index("redraw")
#: The scale of a logistic distribution whose standard deviation is slightly above 1.
_LOGISTIC_SCALE = 0.6
#: The number of draws that the prior of a scale counts as, when its posterior is fitted.
_PRIOR_DRAW_COUNT = 32


def _scale_acceptance(acceptance: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    """Return the acceptance rate of a proposal whose log ratio has `fraction` of the variance."""
    return 2 * ndtr(ndtri(acceptance / 2) * np.sqrt(fraction))


def _get_scale_priors(likelihood: Likelihood) -> np.ndarray:
    """Return the mean and the standard deviation of each ln(scale), of shape (2, n_terms)."""
    priors = [term.weight_prior for term in likelihood.model.surface.terms]
    return np.transpose([
        (math.log(prior.median_scale), prior.scale_width)
        for prior in priors
        if isinstance(prior, GaussianWeights)
    ]).reshape(2, -1)  # fmt: skip


@dataclass(frozen=True)
class JointTuning(TuningRecord):
    """The tuning of the large moves. Arrays have one entry for each Gaussian term.

    Attributes
    ----------
    step_size
        Of a trajectory, in radians.
    redraw_acceptance
        The acceptance rate that redraws of all nodes would have, which sets the mix of moves.
    log_scale_means, log_scale_widths
        The fitted mean and standard deviation of ln(scale).
    """

    checkpoint_keys: ClassVar = {
        "step_size": "trajectory_step_size",
        "redraw_acceptance": "redraw_acceptance",
        "log_scale_means": "log_scale_means",
        "log_scale_widths": "log_scale_widths",
    }

    step_size: float
    redraw_acceptance: np.ndarray
    log_scale_means: np.ndarray
    log_scale_widths: np.ndarray

    @classmethod
    def create_initial(cls, likelihood: Likelihood, states: Sequence[State]) -> Self:
        """Start with short trajectories, and propose the scales from their priors."""
        means, widths = _get_scale_priors(likelihood)
        return cls(0.3, np.full(len(means), 0.1), means, widths)

    def adapt(self, likelihood: Likelihood, statistics: StageStatistics) -> Self:
        """Refit the scales, and move the step size towards its target acceptance rate."""
        if not len(self.log_scale_means):
            return self
        factor = statistics.compute_adaptation_factor(
            "joint weights", _TARGET_TRAJECTORY_ACCEPTANCE
        )
        proposed, accepted = statistics.acceptance_counts[:, REDRAW_ROW].T
        log_scales = np.log([state.scales for state in statistics.states])
        weight = _PRIOR_DRAW_COUNT / (_PRIOR_DRAW_COUNT + len(log_scales))
        prior_widths = _get_scale_priors(likelihood)[1]
        return replace(
            self,
            step_size=min(self.step_size * factor**0.5, math.pi / 2 / TRAJECTORY_STEP_COUNT),
            redraw_acceptance=_scale_acceptance(
                (accepted + 0.5) / (proposed + 2), 1 / self.redraw_fractions
            ).clip(_MIN_REDRAW_ACCEPTANCE),
            log_scale_means=log_scales.mean(axis=0),
            log_scale_widths=np.sqrt(
                (1 - weight) * log_scales.var(axis=0) + weight * prior_widths**2
            ),
        )

    @property
    def redraw_fractions(self) -> np.ndarray:
        """The typical fraction of each term's nodes that a redraw replaces."""
        acceptance = np.minimum(self.redraw_acceptance, _TARGET_REDRAW_ACCEPTANCE)
        return (ndtri(_TARGET_REDRAW_ACCEPTANCE / 2) / ndtri(acceptance / 2)) ** 2

    def compute_mix(self, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's redraws in a sweep, and the fraction left to single-node moves."""
        fractions = self.redraw_fractions
        rates = -np.log1p(-fractions * _scale_acceptance(self.redraw_acceptance, fractions))
        needed_counts = np.maximum(_TARGET_RENEWAL_RATE / rates, 1)
        max_counts = [_MAX_REDRAW_COUNT * term.box.n_axes for term in surface.terms]
        counts = np.minimum(needed_counts, max_counts)
        return counts, 1 - counts / needed_counts


class TermUpdates:
    """Redraws and scale steps of any one term of `surface`."""

    def __init__(self, tuning: JointTuning, surface: Surface) -> None:
        self._tuning, self._priors = tuning, surface.terms
        self._fractions = tuning.redraw_fractions.tolist()

    def run_updates(
        self, group: TermGroup, term: int, kinds: Sequence[bool], rng: np.random.Generator
    ) -> list[bool]:
        """Update `term` of `group`; return whether each proposal was accepted.

        Each of `kinds` is true for a redraw, and false for a scale step.
        """
        moves, outcomes = TermMoves(group, term), []
        point = moves.initial
        for is_redraw in kinds:
            proposal, log_ratio = self._propose_point(moves, point, is_redraw, rng)
            log_ratio += proposal.score - point.score
            log_ratio += proposal.log_prior_ratio - point.log_prior_ratio
            outcomes.append(bool(log_ratio > -rng.standard_exponential()))
            if outcomes[-1]:
                moves.commit_point(point := proposal)
        return outcomes

    def _propose_point(
        self, moves: TermMoves, point: Point, is_redraw: bool, rng: np.random.Generator
    ) -> tuple[Point, float]:
        assert point.basis
        term, scale, log_ratio = point.basis.term, point.scale, 0.0
        if is_redraw and (fraction := self._fractions[term]) < 1:
            fraction *= _FRACTION_SPREAD ** rng.uniform(-1, 1)
            if fraction < 1:
                count = math.ceil(fraction * sum(self._priors[term].node_count_bounds) / 2)
                return moves.redraw_nodes(point, scale, count, rng), 0.0
        if not is_redraw or rng.random() < _RESCALING_PROBABILITY:
            scale, log_ratio = self._propose_scale(term, scale, rng)
        if is_redraw:
            corners = point.whitened[: self._priors[term].box.n_corners]
            return moves.draw_point(scale, corners, rng), log_ratio
        return moves.create_point(point.basis, scale, point.whitened), log_ratio

    def _propose_scale(
        self, term: int, scale: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Return a scale, and the log of its prior ratio times its proposal ratio."""
        mean, width = self._tuning.log_scale_means[term], self._tuning.log_scale_widths[term]
        if rng.random() < _RANDOM_WALK_PROBABILITY:
            new_scale, log_ratio = scale * math.exp(width * rng.standard_normal()), 0.0
        else:
            old, new = abs(math.log(scale) - mean) / (_LOGISTIC_SCALE * width), rng.logistic()
            new_scale = math.exp(mean + _LOGISTIC_SCALE * width * new)
            log_ratio = (
                abs(new) - old + 2 * math.log((1 + math.exp(-abs(new))) / (1 + math.exp(-old)))
            )
        prior = self._priors[term].weight_prior
        assert isinstance(prior, GaussianWeights)
        log_ratio += prior.compute_scale_log_prior(new_scale) - prior.compute_scale_log_prior(scale)
        return new_scale, log_ratio
