"""The transition of the hyperparameters: multiple-try updates of blocks, on a subset of rows.

An update scores a batch of candidates, in which the current point is exchangeable with the others,
and selects one by its importance weight. Any weights that are symmetric in the batch give a valid
proposal, because the exact test divides them out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.state import ACCEPTANCE_NAMES, State
from fasttri.sampling.surrogates.hyper import ConditionalSubset, HyperSurrogate
from fasttri.sampling.surrogates.subset import TRIAL_COUNT_MULTIPLE, SubsetBuilder
from fasttri.sampling.transitions.base import ChainContext, Transition
from fasttri.sampling.transitions.hyper_blocks import (
    MAX_PROBIT,
    Block,
    create_blocks,
    draw_search_points,
)
from fasttri.sampling.transitions.proposal_fit import ProposalFitter, compute_prior_log_density
from fasttri.sampling.transitions.tuning import StageStatistics, TuningRecord
from fasttri.surface.surface import add_log_offset

#: An independence update draws enough candidates for this effective size, within the bounds.
_TARGET_EFFECTIVE_SIZE = 6.0
_CANDIDATE_COUNT_BOUNDS = (10, 32)
#: No candidate of an independence update has less than this fraction of the batch's mean weight. A
#: chain can therefore leave a state whose likelihood the subset underestimates by any amount.
_WEIGHT_FLOOR = 0.03
#: The probability that a block also gets a local update, which needs no accurate mixture.
_LOCAL_PROBABILITY = 0.2
_LOCAL_CANDIDATE_COUNT = 5
#: Independence proposals are poor in more dimensions than this. Such a block is also updated in
#: random parts of about this size, each from the conditional distribution of its mixture.
_MAX_WHOLE_SIZE, _PART_SIZE = 8, 4
_PART_CANDIDATE_COUNT = 8
_PARTITION_COUNT = 2
_LARGE_FIT_ROUND_COUNT = 4
_MIN_WEIGHT = 1e-100
_LOG_STEP_SIZE_BOUNDS = (-1.2, 0.7)
#: Earlier stages of warm-up are too short to amortize a balanced subset.
_FIRST_BALANCED_STAGE = 2
#: The subset is balanced at this many points per reference state, from these tempered posteriors.
_TRIALS_PER_REFERENCE = 2
_TRIAL_BETAS = (0.4, 1.0)
#: One trial in this many is a draw of the exact chains instead, which no spurious mode attracts.
_EXACT_TRIAL_PERIOD = 4
#: The proposals are fitted in this many rounds on each subset, under this many reference states.
_FIT_ROUND_COUNT = 2
_FIT_STATE_COUNT = 6
_SEARCH_POINT_COUNT = 200
_SWEEP_PERIOD = 3
_STEP_ROW, _EXACT_TEST_ROW = map(ACCEPTANCE_NAMES.index, ("hyper step", "hyper walk"))


@dataclass(frozen=True)
class HyperTuning(TuningRecord):
    """The tuning of `HyperTransition`.

    Attributes
    ----------
    draws
        The (n, n_free) hyperparameters of the latest stage, where the fit of the proposals starts.
    """

    checkpoint_keys: ClassVar = {"draws": "hyper_draws"}

    draws: np.ndarray

    @classmethod
    def create_initial(cls, likelihood: Likelihood, states: Sequence[State]) -> Self:
        """Start from the hyperparameters of `states`."""
        return cls(np.array([state.hyper for state in states]))

    def adapt(self, likelihood: Likelihood, statistics: StageStatistics) -> Self:
        """Keep the hyperparameters of the stage's draws."""
        return self.create_initial(likelihood, statistics.states)


def select_candidate(
    log_weights: np.ndarray, is_allowed: np.ndarray, floor: float, rng: np.random.Generator
) -> tuple[int, float]:
    """Take one step from index 0 of a chain that is reversible under the floored weights.

    The weights are arcs of a circle, and a uniform point of arc 0 moves to its antipode. The chain
    therefore stays only if that arc covers more than half of the circle.

    Parameters
    ----------
    log_weights, is_allowed
        Of shape (n,): each point's log weight, and whether it is within the prior's support.
    floor
        The minimum weight of an allowed point, as a fraction of the mean weight.
    rng
        The random number generator.

    Returns
    -------
    index : int
        The selected point.
    log_ratio : float
        ln of its floored weight over that of point 0.
    """
    log_weights = np.where(is_allowed, log_weights, -np.inf)
    if not is_allowed[0] or (maximum := log_weights.max()) == -np.inf:
        return 0, 0.0
    weights = np.exp(log_weights - maximum)
    weights = np.maximum(weights, floor * weights.mean()) * is_allowed
    ends = np.cumsum(weights)
    antipode = (rng.random() * ends[0] + ends[-1] / 2) % ends[-1]
    index = int(np.searchsorted(ends, antipode, side="right"))
    return index, math.log(weights[index] / weights[0])


class HyperTransition(Transition):
    """Updates each block of coupled hyperparameters, under a surrogate on a subset of rows."""

    tuning_types = (HyperTuning,)

    def __init__(self, context: ChainContext) -> None:
        super().__init__(context)
        likelihood, reference, rng = context.likelihood, context.reference, np.random.default_rng(0)
        draws = context.tuning.get_record(HyperTuning).draws
        self._blocks, self._has_moved = create_blocks(likelihood.model), False
        search_points = draw_search_points(likelihood.model, _SEARCH_POINT_COUNT, rng)
        fitters = [
            ProposalFitter(block.compute_probits(draws), block.compute_probits(search_points), rng)
            for block in self._blocks
        ]
        builder = SubsetBuilder(likelihood, reference)
        self._surrogate = HyperSurrogate(likelihood, reference, builder.create_pilot_subset())
        self._fit_proposals(fitters)
        if context.tuning.stage >= _FIRST_BALANCED_STAGE:
            table = builder.create_balanced_subset(self._draw_trials(fitters))
            self._surrogate = HyperSurrogate(likelihood, reference, table)
            self._fit_proposals(fitters)
        self._mixtures = [fitter.mixture for fitter in fitters]
        sizes = [_TARGET_EFFECTIVE_SIZE / fitter.estimate_efficiency() for fitter in fitters]
        self._candidate_counts = np.clip(sizes, *_CANDIDATE_COUNT_BOUNDS).astype(int)

    @classmethod
    def is_applicable(cls, likelihood: Likelihood) -> bool:
        """Return whether the model has sampled hyperparameters."""
        return bool(likelihood.model.free)

    def is_scheduled(self, state: State, draw: int, sweep: int, rng: np.random.Generator) -> bool:
        """Return True at a fixed period of sweeps."""
        return sweep % _SWEEP_PERIOD == 0

    def propose(self, state: State, rng: np.random.Generator) -> tuple[State, float]:
        """Apply the blocks' updates in random order, which makes their sequence reversible."""
        context, conditional = self._context, self._condition_on_surface(state)
        offset_bounds = context.likelihood.model.surface.get_offset_bounds(state.vertices)
        hyper, offset, log_ratio = state.hyper, 0.0, 0.0
        for index, is_local, part in self._draw_updates(rng):
            block = self._blocks[index]
            probits, log_prior_ratios = self._draw_candidates(index, hyper, is_local, part, rng)
            points = block.build_points(hyper, probits[1:])
            scores, offsets = self._surrogate.compute_scores(
                conditional, points, block.names, context.beta, offset
            )
            is_allowed = np.isfinite(offsets) & (np.abs(probits).max(axis=1) <= MAX_PROBIT)
            is_allowed[1:] &= block.prior.contains(points[1:])
            is_allowed[1:] &= (-offset_bounds[0] <= offsets[1:]) & (offsets[1:] <= offset_bounds[1])
            floor = _MIN_WEIGHT if is_local else _WEIGHT_FLOOR
            selected, log_weight_ratio = select_candidate(
                scores + log_prior_ratios, is_allowed, floor, rng
            )
            log_ratio += log_weight_ratio - log_prior_ratios[selected] + log_prior_ratios[0]
            if selected:
                hyper, offset = points[selected].copy(), offsets[selected]
            context.acceptance_counts[0, _STEP_ROW] += 1, selected > 0
        self._has_moved = not np.array_equal(hyper, state.hyper)
        if not self._has_moved:
            return state, 0.0
        if not context.profile.has_free_intercept:
            state = state._replace(vertices=add_log_offset(state.vertices, offset))
        return state._replace(hyper=hyper), log_ratio

    def record_outcome(self, accepted: bool) -> None:
        """Count the exact test under "hyper walk", if the proposal moved."""
        if self._has_moved:
            self._context.acceptance_counts[0, _EXACT_TEST_ROW] += 1, accepted

    def _condition_on_surface(self, state: State) -> ConditionalSubset:
        cell_sums = self._context.compute_reference_sums(state.vertices)
        return self._surrogate.condition_on_surface(state.vertices, cell_sums)

    def _draw_updates(self, rng: np.random.Generator) -> list[tuple[int, bool, np.ndarray | None]]:
        """Return the block of each update, whether it is local, and any part that alone moves."""
        updates: list = [(index, False, None) for index in range(len(self._blocks))]
        updates += [(i, True, None) for i, *_ in updates if rng.random() < _LOCAL_PROBABILITY]
        for index, size in enumerate(len(block.indices) for block in self._blocks):
            for _ in range(_PARTITION_COUNT * (size > _MAX_WHOLE_SIZE)):
                parts = np.array_split(rng.permutation(size), round(size / _PART_SIZE))
                updates += [(index, False, part) for part in parts]
        rng.shuffle(updates)
        return updates

    def _draw_candidates(
        self,
        index: int,
        hyper: np.ndarray,
        is_local: bool,
        part: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the probits of `hyper` and of candidates, and ln(prior / proposal) at each."""
        mixture, current = self._mixtures[index], self._blocks[index].compute_probits(hyper)
        if is_local:
            # All points are Gaussian steps from one latent center, so their densities cancel.
            steps = rng.standard_normal((1 + _LOCAL_CANDIDATE_COUNT, len(current)))
            steps *= math.exp(rng.uniform(*_LOG_STEP_SIZE_BOUNDS)) / math.sqrt(len(current))
            probits = current + (steps - steps[0]) @ mixture.draw_cholesky_factor(rng).T
            return probits, compute_prior_log_density(probits)
        count, moved = self._candidate_counts[index], slice(None) if part is None else part
        if part is not None:
            mixture, count = mixture.condition_on_others(current, part), _PART_CANDIDATE_COUNT
        probits = np.tile(current, (1 + count, 1))
        probits[1:, moved] = mixture.draw_points(count, rng)
        log_densities = mixture.compute_log_density(probits[:, moved])
        return probits, compute_prior_log_density(probits) - log_densities

    def _fit_proposals(self, fitters: Sequence[ProposalFitter]) -> None:
        """Fit each block's proposal to its posteriors at some of the reference states."""
        references = self._context.tuning.references
        states = references[:: math.ceil(len(references) / _FIT_STATE_COUNT)]
        conditions = [(self._condition_on_surface(state), state.hyper) for state in states]
        for block, fitter in zip(self._blocks, fitters, strict=True):
            functions = [partial(self._score_probits, *each, block) for each in conditions]
            is_large = len(block.indices) > _MAX_WHOLE_SIZE
            fitter.run_rounds(functions, _LARGE_FIT_ROUND_COUNT if is_large else _FIT_ROUND_COUNT)

    def _draw_trials(self, fitters: Sequence[ProposalFitter]) -> np.ndarray:
        """Return the (n, n_free) hyperparameters at which the subset is balanced."""
        reference = self._context.reference
        multiple = math.ceil(_TRIALS_PER_REFERENCE * len(reference.states) / TRIAL_COUNT_MULTIPLE)
        trials = np.tile(reference.hyper, (multiple * TRIAL_COUNT_MULTIPLE, 1))
        for block, fitter in zip(self._blocks, fitters, strict=True):
            probits = fitter.resample_points(len(trials), _TRIAL_BETAS)
            trials[:, block.indices] = block.compute_values(probits)
        draws = self._context.tuning.get_record(HyperTuning).draws
        exact_trials = trials[::_EXACT_TRIAL_PERIOD]
        exact_trials[:] = draws[np.linspace(0, len(draws) - 1, len(exact_trials), dtype=int)]
        return trials

    def _score_probits(
        self, conditional: ConditionalSubset, hyper: np.ndarray, block: Block, probits: np.ndarray
    ) -> np.ndarray:
        points = block.build_points(hyper, probits)
        scores = self._surrogate.compute_scores(conditional, points, block.names, 1.0)[0]
        scores[~block.prior.contains(points)] = -np.inf
        # Relative to the state's own score, so that the scores of two subsets are comparable.
        return scores[1:] - (scores[0] if np.isfinite(scores[0]) else 0.0)
