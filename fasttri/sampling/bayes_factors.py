"""Bayes factors by Bennett's (1976) acceptance ratio, from jumps that are proposed on both sides.

A jump between the full model and a reduced one has a log ratio w of their densities. For any c,

    Bayes factor = c mean over additions of σ(w - ln c) / mean over removals of σ(ln c - w),

where σ is the logistic function. Removals start from posterior draws, and additions from the draws
of a chain on the reduced model. w is infinite if the end of the jump fails the variance cut.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from fasttri.sampling.convergence import (
    BayesFactor,
    compute_effective_sample_size,
)

#: Lower bounds are multiples of the first, up to the second.
_MIN_BOUND, MAX_BOUND = 100.0, 1000.0
#: A factor with a larger relative error is given as a lower bound, if there is one.
_MAX_RELATIVE_ERROR = 0.3
#: The 95% upper bound on the expected count of an event that did not occur.
_UNOBSERVED_COUNT_BOUND = 3.0
#: ln c is sought within this range.
_MAX_LOG_FACTOR = 200.0


def solve_log_factor(removals: np.ndarray, additions: np.ndarray) -> float:
    """Return the ln c that minimises the variance of the estimate."""

    def compute_imbalance(log_constant: float) -> float:
        return expit(additions - log_constant).sum() - expit(log_constant - removals).sum()

    bounds = -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR
    if compute_imbalance(bounds[0]) <= 0 or compute_imbalance(bounds[1]) >= 0:
        return math.nan
    return brentq(compute_imbalance, *bounds)


def _estimate_mean(values: np.ndarray) -> tuple[float, float]:
    """Return the mean of (chains, n) `values` in [0, 1], and their effective sample size."""
    maximum = values.max()
    if not np.ptp(values) > 1e-9 * maximum:
        return maximum, values.size
    return values.mean(), compute_effective_sample_size(values / maximum)


def _compute_lower_bound(removals: np.ndarray, additions: np.ndarray) -> float:
    """Bound the Bayes factor from below. This holds even if the two sides do not overlap."""
    bound = 0.0
    for log_constant in np.log(MAX_BOUND * np.array([0.1, 1.0, 10.0, 100.0])):
        added, added_ess = _estimate_mean(expit(additions - log_constant))
        removed, removed_ess = _estimate_mean(expit(log_constant - removals))
        if added_ess and removed_ess:
            added -= 2 * math.sqrt(added / added_ess)
            removed += _UNOBSERVED_COUNT_BOUND / removed_ess + 2 * math.sqrt(removed / removed_ess)
            bound = max(bound, math.exp(log_constant) * added / min(removed, 1.0))
    return bound


def estimate_log_ratio(removals: np.ndarray, additions: np.ndarray) -> tuple[float, float]:
    """Return ln of the Bayes factor and its variance, from (chains, n) log ratios; or NaN, inf."""
    if not math.isfinite(log_constant := solve_log_factor(removals, additions)):
        return math.nan, math.inf
    variance = 0.0
    for values in (expit(additions - log_constant), expit(log_constant - removals)):
        mean, ess = _estimate_mean(values)
        variance += (values / mean).var() / ess if ess else math.inf
    return log_constant + math.log(removals.size / additions.size), variance or math.inf


def estimate_bayes_factor(
    axes: tuple[str, ...], removals: np.ndarray, additions: np.ndarray
) -> BayesFactor:
    """Estimate the Bayes factor of the interaction of `axes`.

    Parameters
    ----------
    removals, additions
        The log ratios w, each of shape (chains, n). An addition is +inf if its chain has not yet
        found a state of the reduced model inside the variance cut.
    """
    if (is_inside := (additions < np.inf).all(axis=0)).any():
        additions = additions[:, is_inside]
    estimate = BayesFactor(axes, math.nan, math.inf, False)
    if not (removals.size and additions.size):
        return estimate
    log_factor, variance = estimate_log_ratio(removals, additions)
    if math.isfinite(log_factor):
        factor = math.exp(log_factor)
        estimate = BayesFactor(axes, factor, factor * math.sqrt(variance), False)
    if estimate.bayes_factor < 2 * _MIN_BOUND:
        return estimate
    bound = min(_compute_lower_bound(removals, additions), MAX_BOUND)
    is_measured = estimate.error < _MAX_RELATIVE_ERROR * estimate.bayes_factor
    if bound == MAX_BOUND or (bound >= _MIN_BOUND and not is_measured):
        return BayesFactor(axes, _MIN_BOUND * (bound // _MIN_BOUND), 0.0, True)
    return estimate


def combine_bayes_factors(first: BayesFactor, second: BayesFactor) -> BayesFactor:
    """Combine two independent estimates. A bound yields only to a larger or a precise estimate."""
    estimates = [factor for factor in (first, second) if math.isfinite(factor.error)]
    if len(estimates) < 2:
        return (estimates or [first])[0]
    if first.is_lower_bound or second.is_lower_bound:
        precise = [f for f in estimates if f.error < _MAX_RELATIVE_ERROR * f.bayes_factor]
        return max(precise, key=lambda factor: factor.bayes_factor)
    weights = np.array([(factor.bayes_factor / factor.error) ** 2 for factor in estimates])
    factor = math.exp(np.average(np.log([f.bayes_factor for f in estimates]), weights=weights))
    return BayesFactor(first.axes, factor, factor / math.sqrt(weights.sum()), False)
