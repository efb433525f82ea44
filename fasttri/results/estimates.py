"""Credible intervals, and posterior means with their Monte Carlo error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fasttri.results.posterior import Posterior
from fasttri.sampling.convergence import compute_effective_sample_size


class Band(NamedTuple):
    """The 5%, 50% and 95% quantiles."""

    low: np.ndarray
    median: np.ndarray
    high: np.ndarray


class Estimate(NamedTuple):
    """A posterior mean and its Monte Carlo standard error, which is NaN if it is unknown."""

    value: float
    error: float


def band(draws: ArrayLike) -> Band:
    """Compute the median and symmetric 90% interval of `draws`, of shape (chains, draws, ...)."""
    return Band(*np.quantile(np.asarray(draws, float), [0.05, 0.5, 0.95], axis=(0, 1)))


def compute_thinning(result: Posterior, max_count: float) -> int:
    """Return the stride that leaves about `max_count` draws, or 1 if there are fewer.

    Parameters
    ----------
    result
        The run's posterior.
    max_count
        Target draw count over all chains.
    """
    return max(int(np.ceil(result.n_chains * result.n_draws / max_count)), 1)


def select_draws(result: Posterior, max_count: int) -> list[tuple[int, int]]:
    """Return the (chain, draw) of up to `max_count` evenly spaced draws.

    Parameters
    ----------
    result
        The run's posterior.
    max_count
        Maximum draw count over all chains.
    """
    draw_count = result.n_chains * result.n_draws
    flat_indices = np.unique(np.linspace(0, draw_count - 1, max_count).astype(int))
    return [divmod(index, result.thinned_shape(1)[1]) for index in flat_indices.tolist()]


def estimate(draws: ArrayLike, weights: np.ndarray | None = None) -> Estimate:
    """Estimate a posterior mean, which for booleans is a probability.

    Parameters
    ----------
    draws, weights
        Values and optional importance weights, of shape (chains, draws).

    Returns
    -------
    Estimate
        The error is NaN if all draws are equal or the chains are very short.
    """
    values = np.asarray(draws, float)
    weights = np.ones(values.shape) if weights is None else weights / weights.mean()
    mean = float(np.average(values, weights=weights))
    deviations = weights * (values - mean)
    ess = compute_effective_sample_size(deviations) if np.ptp(values[weights > 0]) else 0.0
    return Estimate(mean, float(deviations.std() / np.sqrt(ess)) if ess else np.nan)
