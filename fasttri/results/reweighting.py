"""Importance reweighting of a run's draws: without one event, or with a tighter variance cut."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError
from fasttri.results.estimates import Estimate, estimate
from fasttri.results.posterior import Posterior
from fasttri.sampling.convergence import BayesFactor, compute_effective_sample_size

MAX_PARETO_K = 0.7
MIN_ESS = 50
#: The same for each model of a Bayes factor. The chains without an interaction are short.
MIN_EVIDENCE_ESS = 5
#: The maximum posterior fraction whose distance to the cut is less than the event's variance.
MAX_NEAR_CUT = 0.1


class Reweighted(NamedTuple):
    """A reweighted posterior mean.

    Attributes
    ----------
    estimate
        The mean and its Monte Carlo error; None if reweighting is unreliable.
    effective_size
        The effective sample size after reweighting.
    refusal
        The reason why `estimate` is None; otherwise empty.
    pareto_k
        The Pareto k of the weights; NaN if it was not estimated.
    """

    estimate: Estimate | None
    effective_size: float
    refusal: str = ""
    pareto_k: float = np.nan


class ReweightedBayesFactor(NamedTuple):
    """A Bayes factor under a tighter variance cut; if `factor` is None, `refusal` says why."""

    factor: BayesFactor | None
    refusal: str = ""


def leave_one_out(result: Posterior, draws: ArrayLike, thin: int = 1) -> dict[str, Reweighted]:
    """Estimate the posterior mean of `draws` without each event in turn.

    The event's term is removed from ln L and N_det is unchanged, as if the same survey had not
    detected it.

    Parameters
    ----------
    draws
        Shape (n_chains, n_thinned_draws). A value for each draw, such as whether a claim holds.
    thin
        The stride between the draws of `result` that `draws` refers to.

    Returns
    -------
    dict
        The reweighted mean, by event name.
    """
    values = _validate_draws(result, draws, thin)
    log_likelihoods, variances = result.event_log_likelihoods, result.event_variances
    variance_margin = result.model.settings.max_variance - result.variance[:, ::thin]
    if result.model.surface.is_smooth:
        if (n_events := len(result.event_names)) == 1:
            refusal = "without any event the intercept's flat prior gives an improper posterior"
            return {result.event_names[0]: Reweighted(None, 0.0, refusal)}
        # The selection variance scales as the square of the event count, so it decreases too.
        variance_margin -= result.selection_variance[:, ::thin] * (1 - (1 - 1 / n_events) ** 2)
    return {
        name: _reweight_without_event(
            values, log_likelihoods[:, ::thin, j], variances[:, ::thin, j] > variance_margin
        )
        for j, name in enumerate(result.event_names)
    }


def tighter_cut(
    result: Posterior, draws: ArrayLike, max_variance: float, thin: int = 1
) -> Reweighted:
    """Estimate the posterior mean of `draws` under a lower variance cut.

    Parameters
    ----------
    draws, thin
        As in `leave_one_out`.
    max_variance
        The new cut on the variance of ln L. Must be positive.

    Returns
    -------
    Reweighted
        Has no estimate if `max_variance` exceeds the run's cut, or if too few draws pass it.
    """
    values = _validate_draws(result, draws, thin)
    if refusal := _check_cut(result, max_variance):
        return Reweighted(None, 0.0, refusal)
    variance = result.variance[:, ::thin]
    weights = (variance <= max_variance).astype(float)
    ess = weights.mean() * compute_effective_sample_size(variance)
    if ess < MIN_ESS:
        return Reweighted(None, ess, _describe_low_ess(ess))
    return Reweighted(estimate(values, weights), ess)


def reweight_bayes_factor(
    result: Posterior, name: str, max_variance: float
) -> ReweightedBayesFactor:
    """Estimate an interaction's Bayes factor under a lower variance cut.

    The cut multiplies each model's evidence by the fraction of its posterior that passes it.

    Parameters
    ----------
    result
        The run's posterior.
    name
        A key of `result.bayes_factors`.
    max_variance
        The new cut on the variance of ln L. The bound on each event's variance is unchanged.

    Returns
    -------
    ReweightedBayesFactor
        Its error treats the run's factor and the two fractions as independent.
    """
    if name not in result.bayes_factors:
        raise FasttriError(f"name must be one of {list(result.bayes_factors)}; got {name!r}.")
    if refusal := _check_cut(result, max_variance):
        return ReweightedBayesFactor(None, refusal)
    factor = result.bayes_factors[name]
    if max_variance == result.model.settings.max_variance:
        return ReweightedBayesFactor(factor)
    reduced = result._get_stored().sampler_state.draws.get(f"terms/{name}/reduced_variance")
    if reduced is None:
        return ReweightedBayesFactor(None, "the run is from a version that did not record it")
    reduced = reduced[:, np.isfinite(reduced).all(axis=0)]
    if not (math.isfinite(factor.error) and reduced.size):
        return ReweightedBayesFactor(None, "the run is too short")
    fractions = []
    for model, variance in (("with", result.variance), ("without", reduced)):
        fraction, ess = _estimate_fraction_inside(variance, max_variance)
        if ess < MIN_EVIDENCE_ESS:
            refusal = f"{model} the interaction, {_describe_low_ess(ess, MIN_EVIDENCE_ESS)}"
            return ReweightedBayesFactor(None, refusal)
        fractions.append(fraction)
    value = factor.bayes_factor * fractions[0].value / fractions[1].value
    relative_error = math.hypot(
        factor.error / factor.bayes_factor, *(error / mean for mean, error in fractions)
    )
    if factor.is_lower_bound:
        bound = math.floor(value * math.exp(-2 * relative_error))
        return ReweightedBayesFactor(factor._replace(bayes_factor=float(bound)))
    return ReweightedBayesFactor(factor._replace(bayes_factor=value, error=value * relative_error))


def estimate_rate_lost_to_cut(result: Posterior) -> Estimate | None:
    """Estimate the fraction by which the mean N_det is below the number of events.

    On the uniform-prior mesh the variance grows with the rate, so the cut removes high rates.

    Returns
    -------
    Estimate or None
        None if the cut is independent of the rate's normalisation.
    """
    has_cut = np.isfinite(result.model.settings.max_variance)
    if result.model.surface.is_smooth or not (has_cut and result.selection_variance.any()):
        return None
    return estimate(1 - result.n_detected / len(result.event_names))


def compute_loo_weights(log_likelihood: np.ndarray, ess: float) -> tuple[np.ndarray, float]:
    """Compute the Pareto-smoothed importance weights that remove one event.

    Parameters
    ----------
    log_likelihood
        Shape (n_chains, n_draws). The event's term of ln L.
    ess
        The effective sample size of `log_likelihood`.

    Returns
    -------
    tuple
        The log weights, of the same shape, and their Pareto k. Both are NaN if the tail cannot be
        fitted, as when a stuck chain fills it.
    """
    values = log_likelihood.astype(float).ravel()
    # psislw raises ValueError if the tail's values are all equal, and divides by 0 if many are.
    with suppress(ValueError), np.errstate(all="ignore"):
        # It takes the term to remove, not the log of the weights.
        log_weights, pareto_k = array_stats.psislw(values, r_eff=ess / values.size)
        if np.isfinite(pareto_k) and not np.isnan(log_weights).any():
            return log_weights.reshape(log_likelihood.shape), float(pareto_k)
    return np.full(log_likelihood.shape, np.nan), np.nan


def _validate_draws(result: Posterior, draws: ArrayLike, thin: int) -> np.ndarray:
    values, shape = np.asarray(draws, float), result.thinned_shape(thin)
    if values.shape != shape or not np.isfinite(values).all():
        raise FasttriError(
            f"draws must hold one finite value for each draw, in the shape {shape}; got shape "
            f"{values.shape} with {np.sum(~np.isfinite(values))} non-finite values."
        )
    return values


def _estimate_fraction_inside(variance: np.ndarray, max_variance: float) -> tuple[Estimate, float]:
    """Return P(`variance` <= `max_variance`), and the effective sample size of those draws."""
    is_inside, ess = variance <= max_variance, compute_effective_sample_size(variance)
    fraction, indicator_ess = is_inside.mean(), compute_effective_sample_size(is_inside) or ess
    # Agresti and Coull's error, which is not 0 if all of a few draws are inside.
    adjusted = (fraction * indicator_ess + 1) / (indicator_ess + 2)
    error = math.sqrt(adjusted * (1 - adjusted) / (indicator_ess + 2))
    return Estimate(float(fraction), error), fraction * ess


def _check_cut(result: Posterior, max_variance: float) -> str:
    """Raise for an invalid `max_variance`. Return why it cannot be applied, or else ""."""
    if not max_variance > 0:
        raise FasttriError(f"A variance cut must be above 0; got max_variance={max_variance:g}.")
    cut = result.model.settings.max_variance
    return f"the run has no draws above its variance cut of {cut:g}" if max_variance > cut else ""


def _describe_low_ess(ess: float, min_ess: int = MIN_ESS) -> str:
    return f"only {math.floor(ess)} effective draws remain, and {min_ess} are required"


def _reweight_without_event(
    values: np.ndarray, log_likelihood: np.ndarray, near_cut: np.ndarray
) -> Reweighted:
    log_likelihood = log_likelihood.astype(float)
    ess = compute_effective_sample_size(log_likelihood)
    if ess < MIN_ESS:
        return Reweighted(None, ess, _describe_low_ess(ess))
    log_weights, pareto_k = compute_loo_weights(log_likelihood, ess)
    if np.isnan(pareto_k):
        return Reweighted(None, 0.0, "the largest weights are tied, as when a chain is stuck")
    weights = np.exp(log_weights)
    ess /= values.size * np.sum(weights**2)
    if not pareto_k <= min(MAX_PARETO_K, 1 - 1 / np.log10(values.size)):
        refusal = f"the weights have a heavy tail (Pareto k = {pareto_k:.2f})"
    elif ess < MIN_ESS:
        refusal = _describe_low_ess(ess)
    elif weights[near_cut].sum() > MAX_NEAR_CUT:
        # Without the event's variance, the cut would admit states that this run never visited.
        refusal = "the cut would admit unsampled states without this event's variance"
    else:
        return Reweighted(estimate(values, weights), ess, "", pareto_k)
    return Reweighted(None, ess, refusal, pareto_k)
