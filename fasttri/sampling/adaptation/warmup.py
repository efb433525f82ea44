"""The warm-up schedule, and the adaptation between its stages.

Adaptation uses counts and draws, never timings, so that runs are reproducible.
"""

from collections.abc import Sequence

import numpy as np

from fasttri.errors import FasttriError
from fasttri.likelihood.likelihood import Evaluation, Likelihood
from fasttri.sampling.draws import collect_jumps
from fasttri.sampling.prior_profiles import get_prior_profile
from fasttri.sampling.state import Segment, State
from fasttri.sampling.transitions.registry import get_tuning_types
from fasttri.sampling.transitions.tuning import StageStatistics, Tuning
from fasttri.surface.weights import GaussianWeights

#: Warm-up continues while the R-hat of its latest stage exceeds this.
MAX_RHAT = 1.5

#: A mesh with a longer autocorrelation time, in draws, gets more sweeps per draw.
_MAX_AUTOCORRELATION_TIME = 14
_MAX_SWEEP_COUNT = 32
_AUTOCORRELATION_LAG = 4
_REFERENCES_PER_STAGE, _MAX_REFERENCE_COUNT = 6, 24
#: No population needs fluctuations of this many e-folds.
_DIVERGENT_SCALE = 40.0
#: Nor a scale whose log prior is this low, while an event has this variance of a single sample.
_DIVERGENT_LOG_PRIOR, _DIVERGENT_EVENT_VARIANCE = -8.0, 0.9


def create_initial_tuning(likelihood: Likelihood, states: Sequence[State]) -> Tuning:
    """Return the tuning of the first stage, given the chains' initial `states`.

    Parameters
    ----------
    likelihood
        The likelihood that is sampled.
    states
        The initial states of the chains.

    Returns
    -------
    Tuning
        The tuning of stage 0, with the records of `get_tuning_types`.
    """
    return Tuning(
        stage=0,
        references=tuple(states[:2]),
        sweeps_per_draw=1,
        is_outside_cut=True,
        records={
            record_type: record_type.create_initial(likelihood, states)
            for record_type in get_tuning_types(get_prior_profile(likelihood.model.surface))
        },
    )


def _estimate_autocorrelation_time(values: np.ndarray) -> float:
    """Estimate the longest autocorrelation time, in draws, of (chains, draws, n) `values`."""
    variances, lag = values.var(axis=(0, 1)), _AUTOCORRELATION_LAG
    squared_jumps = np.mean((values[:, lag:] - values[:, :-lag]) ** 2, axis=(0, 1))
    correlations = 1 - squared_jumps[variances > 0] / (2 * variances[variances > 0])
    return -2 * lag / np.log(min(correlations.max(initial=0.01), 0.99))


def _estimate_sweep_factor(segments: Sequence[Segment]) -> float:
    """Return the factor in sweeps that the mesh needs to mix as fast as the hyperparameters."""
    log_rates = np.array([segment.monitored for segment in segments])
    # The intercept follows the hyperparameters, so it is removed.
    centered = log_rates - log_rates.mean(axis=2, keepdims=True)
    sizes = [[[*map(len, state.vertices)] for state in segment.states] for segment in segments]
    hyper = np.array([[state.hyper for state in segment.states] for segment in segments])
    target_time = max(_MAX_AUTOCORRELATION_TIME, _estimate_autocorrelation_time(hyper))
    mesh_time = _estimate_autocorrelation_time(np.dstack([centered, sizes]))
    return float(np.clip(mesh_time / target_time, 1, 3))


def adapt_tuning(
    likelihood: Likelihood,
    tuning: Tuning,
    segments: Sequence[Segment],
    reduced_segments: Sequence[Segment],
    is_outside_cut: bool,
) -> Tuning:
    """Return the next stage's tuning, from the cold chains' `segments` under `tuning`.

    Parameters
    ----------
    likelihood
        The likelihood that is sampled.
    tuning
        The tuning of the completed stage.
    segments, reduced_segments
        One segment per cold chain, and one per reduced chain.
    is_outside_cut
        Whether no chain has satisfied the variance cut yet.

    Returns
    -------
    Tuning
        The tuning of stage `tuning.stage + 1`.
    """
    # The first quarter of a stage is discarded as burn-in.
    states = [state for segment in segments for state in segment.states[len(segment.states) // 4 :]]
    counts = np.sum([segment.acceptance_counts for segment in segments], axis=0)
    jumps = [
        (collect_jumps(term, segments), collect_jumps(term, reduced_segments))
        for term in (likelihood.model.surface.interactions if reduced_segments else ())
    ]
    statistics = StageStatistics(tuning.stage, states, counts, jumps)
    profile = get_prior_profile(likelihood.model.surface)
    reference_count = min(len(states), _MAX_REFERENCE_COUNT)
    if tuning.stage + 1 < profile.min_stage_count:  # a short stage does not amortize a long build
        reference_count = min(len(states), _REFERENCES_PER_STAGE * (tuning.stage + 1))
    indices = np.linspace(0, len(states) - 1, reference_count, dtype=int)
    sweep_factor = _estimate_sweep_factor(segments) if tuning.stage > 1 else 1
    return Tuning(
        stage=tuning.stage + 1,
        references=tuple(states[index] for index in indices),
        sweeps_per_draw=min(round(tuning.sweeps_per_draw * sweep_factor), _MAX_SWEEP_COUNT),
        is_outside_cut=is_outside_cut,
        records={
            record_type: record.adapt(likelihood, statistics)
            for record_type, record in tuning.records.items()
        },
    )


def check_divergence(likelihood: Likelihood, segment: Segment) -> None:
    """Raise `FasttriError` if a scale has diverged at the end of `segment`.

    Parameters
    ----------
    likelihood
        The likelihood that is sampled.
    segment
        The segment whose final state is checked.
    """
    scales, variances = segment.states[-1].scales, segment.evaluations[-1].event_variances
    has_spike = variances.max() > _DIVERGENT_EVENT_VARIANCE and any(
        term.weight_prior.compute_scale_log_prior(scale) < _DIVERGENT_LOG_PRIOR
        for term, scale in zip(likelihood.model.surface.terms, scales, strict=True)
        if isinstance(term.weight_prior, GaussianWeights) and scale > term.weight_prior.median_scale
    )
    if (has_spike or scales.max(initial=0) > _DIVERGENT_SCALE) and likelihood.has_injections:
        event = likelihood.event_names[variances.argmax()]
        raise FasttriError(
            f"The rate has diverged where event {event} has samples and no injection is near, "
            f"which max_variance = {likelihood.model.settings.max_variance:g} and "
            f"max_event_variance = {likelihood.max_event_variance:g} allow. "
            "Lower either, or use more injections."
        )


class NoStartError(FasttriError):
    """No chain satisfied the variance cut. `closest` is the evaluation of minimum variance."""

    def __init__(self, likelihood: Likelihood, closest: Evaluation) -> None:
        if closest.uncovered_events > likelihood.max_uncovered_events:
            super().__init__(
                f"Found no start with max_uncovered_events = {likelihood.max_uncovered_events:g}: "
                f"{closest.uncovered_events:.3g} events lie where no injection was found, so that "
                "nothing constrains the rate there. Use more injections or a smaller box, or raise "
                "max_uncovered_events."
            )
            return
        names = [f"event {name}" for name in likelihood.event_names]
        variances = dict(zip(names, closest.event_variances, strict=True))
        variances["the injections"] = closest.selection_variance
        largest = sorted(variances, key=variances.__getitem__, reverse=True)[:5]
        limits = f"max_variance = {likelihood.model.settings.max_variance:g}"
        key = "max_variance"
        if closest.event_variances.max() > likelihood.max_event_variance:
            limits += f" and max_event_variance = {likelihood.max_event_variance:g}"
            key += " and max_event_variance"
        super().__init__(
            f"Found no start inside the variance cut, {limits}. The minimum variance reached was "
            f"{closest.variance:.3g}: {closest.event_variances.sum():.3g} from the events and "
            f"{closest.selection_variance:.3g} from the injections. Largest terms: "
            f"{', '.join(f'{name} ({variances[name]:.3g})' for name in largest)}. "
            f"Use more samples or injections, or raise {key}."
        )
