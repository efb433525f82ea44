"""Credible bands of the rate on a 1D or 2D grid, and their divergence from the prior."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import qmc

from fasttri.results.axes import (
    create_axis_grid,
    get_ordered_axes,
    has_volumetric_rate,
    resolve_redshift_pair,
)
from fasttri.results.estimates import Band, band, compute_thinning
from fasttri.results.posterior import Posterior
from fasttri.results.prior import MIN_DIVERGENCE, divergence, get_cached_prior
from fasttri.results.rates import At, Grid
from fasttri.results.support import MAX_UNSUPPORTED
from fasttri.results.truth import TrueRate

#: The prior spans many decades, so its integrals over other axes may be coarse.
_PRIOR_RESOLUTION = 0.35


@dataclass(frozen=True, repr=False)
class Profile:
    """The rate at the grid points `at`. Each array has one dimension for each array in `at`."""

    at: dict[str, np.ndarray]
    rate: Band
    divergence: np.ndarray
    #: Where the survey cannot detect the binaries that make up much of the rate.
    unsupported: np.ndarray
    truth: np.ndarray | None = None

    @classmethod
    def of(
        cls, result: Posterior, grid: Grid, rates: np.ndarray, truth: TrueRate | None, n_prior: int
    ) -> Self:
        """Summarise `rates`, which came from `grid.rates(result)`."""
        coarse_grid, prior_draws = (
            Grid(result, grid.at, resolution=_PRIOR_RESOLUTION),
            get_cached_prior(result),
        )
        prior = coarse_grid.rates(prior_draws, compute_thinning(prior_draws, n_prior))
        tiny = np.finfo(float).tiny
        prior_divergence = divergence(np.log(rates + tiny), np.log(prior + tiny))
        unsupported = grid.compute_unsupported_fraction() > MAX_UNSUPPORTED
        true_rates = truth.evaluate_on_grid(result, grid) if truth else None
        return cls(grid.at, band(rates), prior_divergence, unsupported, true_rates)

    def __repr__(self) -> str:
        return f"Profile(along {', '.join(self.varied)}, of shape {self.divergence.shape})"

    @property
    def varied(self) -> list[str]:
        """The variables along the dimensions."""
        return [name for name, values in self.at.items() if values.ndim]

    @property
    def mostly_prior(self) -> np.ndarray:
        """The mask of grid points that are prior-dominated or outside the survey support."""
        return (self.divergence < MIN_DIVERGENCE) | self.unsupported

    def rows(self) -> list[Self]:
        """One profile for each value of the first variable that is varied."""
        name = self.varied[0]
        return [
            type(self)(
                self.at | {name: np.asarray(value)},
                Band(*(quantile[row] for quantile in self.rate)),
                self.divergence[row],
                self.unsupported[row],
                None if self.truth is None else self.truth[row],
            )
            for row, value in enumerate(self.at[name])
        ]


def profile(
    result: Posterior, at: At, truth: TrueRate | None = None, max_draws: int = 1200
) -> Profile:
    """Compute the credible band of the rate and its divergence from the prior.

    Parameters
    ----------
    result
        The posterior draws.
    at
        Grid points by variable, as for `rate_on_grid`.
    truth
        The true rate of a simulated catalog, if known.
    max_draws
        The maximum number of draws to use.

    Returns
    -------
    Profile
        Arrays with one dimension for each array in `at`.
    """
    grid = Grid(result, at)
    n_draws = grid.get_draw_budget(max_draws)
    rates = grid.rates(result, compute_thinning(result, n_draws))
    return Profile.of(result, grid, rates, truth, n_draws // 2)


def find_best_measured_point(result: Posterior) -> dict[str, float]:
    """Roughly where the rate's 90% interval is narrowest. Slices pass through it."""
    grid_points = {name: create_axis_grid(result, name, 41)[1:-1] for name in result.axes}
    indices = qmc.Halton(len(grid_points), scramble=False).random(1000) * 39
    candidates = np.column_stack(
        [
            points[index]
            for points, index in zip(grid_points.values(), indices.T.astype(int), strict=True)
        ]
    )
    is_possible = result.model.compute_axis_mask(dict(zip(grid_points, candidates.T, strict=True)))
    candidates = candidates[np.broadcast_to(is_possible, len(candidates))]
    surface = band(result.surface(candidates, compute_thinning(result, 400)))
    best = dict(zip(grid_points, candidates[np.argmin(surface.high - surface.low)], strict=True))
    point = {
        name: round_and_clip(best[name], grid_points[name]) for name in get_ordered_axes(result)
    }
    if has_volumetric_rate(result):
        point.setdefault("redshift", resolve_redshift_pair(result)[0])
    return point


def round_and_clip(value: float, points: np.ndarray) -> float:
    """Round `value` to three significant digits and clip it to the range of `points`."""
    return float(np.clip(float(f"{value:.3g}"), points[0], points[-1]))
