"""Convergence diagnostics: R-hat, effective sample size (ESS) and Bayes factor errors."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

MAX_RHAT = 1.01
MIN_CHAINS = 4
#: Grid points on each axis, by the number of axes.
_GRID_POINT_COUNTS = {1: 15, 2: 6, 3: 4, 4: 3, 5: 2}
#: A grid cell is occupied if it has this fraction of the mean number of samples per cell.
_MIN_OCCUPANCY = 0.4
#: The autocorrelation of shorter chains cannot be estimated.
_MIN_DRAWS = 8
#: Between this and its inverse, a Bayes factor must reach its full precision.
DECISIVE_FACTOR = 30.0
#: The relative tolerance in that range times sqrt(`target_ess`), and its multiplier outside it.
_ERROR_COEFFICIENT = 3.0
DECISIVE_TOLERANCE_FACTOR = 3.0


def select_probe_points(samples: np.ndarray) -> np.ndarray:
    """Return the occupied points of a grid of the quantiles of (n, n_axes) `samples`."""
    if not samples.shape[1]:
        return samples[:1]
    point_count = _GRID_POINT_COUNTS[samples.shape[1]]
    ranks = samples.argsort(axis=0, kind="stable").argsort(axis=0)
    counts, _ = np.histogramdd(ranks, point_count)
    grid_points = np.quantile(samples, (np.arange(point_count) + 0.5) / point_count, axis=0)
    grid = np.array(list(itertools.product(*grid_points.T)))
    return grid[counts.ravel() >= _MIN_OCCUPANCY * counts.mean()]


class BayesFactor(NamedTuple):
    """The evidence of the full model over that of the model without one interaction."""

    axes: tuple[str, ...]
    bayes_factor: float
    error: float  # its Monte Carlo standard error; infinite if the run is too short to estimate it
    is_lower_bound: bool  # if so, the evidence was too strong to measure, and `error` is 0

    def shortfall(self, target_ess: float) -> float:
        """Estimate the run length that `target_ess` requires, over the current length."""
        relative_error = self.error / self.bayes_factor
        if not math.isfinite(relative_error):
            return math.inf
        tolerance = _ERROR_COEFFICIENT / math.sqrt(target_ess)
        if abs(math.log(self.bayes_factor)) - 2 * relative_error > math.log(DECISIVE_FACTOR):
            tolerance *= DECISIVE_TOLERANCE_FACTOR
        return (relative_error / tolerance) ** 2

    def __str__(self) -> str:
        if self.is_lower_bound:
            return f"over {self.bayes_factor:.0f}"
        if not math.isfinite(self.error):
            return "not measured yet"
        digits = max(1 - math.floor(math.log10(self.bayes_factor)), 0)
        digits = max(digits, -math.floor(math.log10(self.error)))
        return f"{self.bayes_factor:.{digits}f} ± {self.error:.{digits}f}"


class Diagnostics(NamedTuple):
    """The rank-normalised split R-hat and the bulk effective sample size of each quantity."""

    rhat: dict[str, float]
    ess: dict[str, float]
    n_draws: int
    bayes_factors: Mapping[str, BayesFactor] = {}

    @property
    def worst_rhat(self) -> tuple[str, float]:
        """The quantity with the largest R-hat, and that value."""
        return max(self.rhat.items(), key=lambda item: item[1])

    @property
    def least_ess(self) -> tuple[str, float]:
        """The quantity with the smallest effective sample size, and that value."""
        return min(self.ess.items(), key=lambda item: item[1])

    def shortfall(self, target_ess: float) -> float:
        """Estimate the required run length over the current one; at most 1 after convergence."""
        rhat_ratio = (self.worst_rhat[1] - 1) / (MAX_RHAT - 1)
        factor_ratios = [factor.shortfall(target_ess) for factor in self.bayes_factors.values()]
        return max(rhat_ratio, target_ess / max(self.least_ess[1], 1e-9), *factor_ratios)


def compute_effective_sample_size(values: np.ndarray) -> float:
    """Return the ESS of the mean of (chains, draws) `values`, or 0 if it cannot be estimated."""
    from arviz_stats.base import array_stats

    values = np.asarray(values, float)
    if values.shape[1] < _MIN_DRAWS or not np.ptp(values):
        return 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return min(float(np.nan_to_num(array_stats.ess(values, method="mean"))), values.size)


def count_chain_groups(n_chains: int) -> int:
    """Return the number of groups. Chain c is in group c % count, whose chains share a start."""
    return next((k for k in range(MIN_CHAINS, n_chains) if n_chains % k == 0), n_chains)


def _merge_chain_groups(values: np.ndarray) -> np.ndarray:
    """Interleave each group of (n, chains, draws) `values` into one chain, in time order."""
    count, n_chains, n_draws = values.shape
    group_count = count_chain_groups(n_chains)
    return (
        values.reshape(count, -1, group_count, n_draws)
        .transpose(0, 2, 3, 1)
        .reshape(count, group_count, -1)
    )


def compute_diagnostics(
    quantities: dict[str, np.ndarray],
    bayes_factors: Mapping[str, BayesFactor] = {},
    nested: bool = True,
) -> Diagnostics:
    """Compute R-hat and ESS. A constant or too short quantity counts as unconverged.

    Parameters
    ----------
    quantities
        Arrays of shape (chains, draws), by name.
    bayes_factors
        Passed through to the result.
    nested
        Whether to use the nested R-hat of Margossian et al. (2024), which requires the same total
        number of draws for any number of chains. A single outlying chain still lowers the ESS.
    """
    from arviz_stats.base import array_stats  # slow to import, and workers never need it

    values = np.array(list(quantities.values()), float)
    rhat, ess = np.full(len(values), np.inf), np.zeros(len(values))
    is_varying = np.ptp(values, axis=(1, 2)) > 0 if values.shape[2] >= _MIN_DRAWS else ess > 0
    if is_varying.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            ess[is_varying] = np.nan_to_num(array_stats.ess(values[is_varying], method="bulk"))
            if values.shape[1] > 1:
                chains = _merge_chain_groups(values[is_varying]) if nested else values[is_varying]
                rhat[is_varying] = np.nan_to_num(array_stats.rhat(chains), nan=np.inf)
    by_name = [dict(zip(quantities, statistic.tolist(), strict=True)) for statistic in (rhat, ess)]
    return Diagnostics(by_name[0], by_name[1], values.shape[2], bayes_factors)
