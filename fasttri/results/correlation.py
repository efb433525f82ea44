"""Rank correlation of two axes in the population."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from fasttri.errors import FasttriError
from fasttri.results.axes import (
    Interval,
    are_linked,
    create_axis_grid,
    get_population_settings,
    get_variable_bounds,
    has_volumetric_rate,
    parse_bounds,
    resolve_redshift_pair,
)
from fasttri.results.detections import Detections
from fasttri.results.estimates import compute_thinning
from fasttri.results.posterior import Posterior
from fasttri.results.profiles import round_and_clip
from fasttri.results.rates import Grid
from fasttri.results.truth import TrueRate

#: Cells on each of the two axes, by the number of axes.
_CELL_COUNTS = {2: 64, 3: 32, 4: 16, 5: 16}
#: Ranks need far less accuracy in the integral over other axes than rates do.
_RESOLUTION = 0.35
#: Detections below this mass quantile count as low-mass.
_LOW_MASS_QUANTILE = 0.25


@dataclass(frozen=True)
class Correlation:
    """Spearman's coefficient of each draw's population inside `within`, as (chains, draws)."""

    names: tuple[str, str]
    within: dict[str, Interval]
    redshift: float | None
    draws: np.ndarray
    truth: float | None
    #: Whether selection effects alone bias it, as they do for the uniform-prior mesh: by up to 0.3
    #: on mocks without correlation.
    biased: bool


def correlation(
    result: Posterior,
    first: str,
    second: str,
    within: Mapping[str, Interval] | None = None,
    redshift: float | None = None,
    truth: TrueRate | None = None,
) -> Correlation:
    """Compute the Spearman correlation of two axes, marginalised over any others.

    Parameters
    ----------
    result
        The posterior draws.
    first, second
        The names of the axes.
    within
        Bounds by axis, to exclude regions where the prior dominates.
    redshift
        Used unless redshift is one of the two axes; by default the lower reference redshift.
    truth
        The true rate of a simulated catalog, if known.

    Returns
    -------
    Correlation
        The coefficient of each draw.
    """
    if first == second or not {first, second} <= set(result.axes):
        raise FasttriError(
            f"first and second must be two of the axes {', '.join(result.axes)}; "
            f"got {first!r} and {second!r}."
        )
    if not _are_connected(result, first, second):
        raise FasttriError(
            f"The model assumes that {first} and {second} are independent, so it does not measure "
            "their correlation. Add the pair to model.interactions."
        )
    ranges = {name: get_variable_bounds(result, name) for name in result.axes} | parse_bounds(
        within
    )
    n_edges = _CELL_COUNTS[len(result.axes)] + 1
    edges = {
        name: create_axis_grid(result, name, n_edges, ranges[name]) for name in (first, second)
    }
    at = {name: (values[1:] + values[:-1]) / 2 for name, values in edges.items()}
    if has_volumetric_rate(result) and "redshift" not in at:
        redshift = resolve_redshift_pair(result)[0] if redshift is None else redshift
        at["redshift"] = np.array(redshift)
        ranges.pop("redshift", None)
    else:
        redshift = None
    integrated = {name: bounds for name, bounds in ranges.items() if name not in at}
    grid, areas = Grid(result, at, integrated, _RESOLUTION), np.outer(*map(np.diff, edges.values()))
    rates = grid.rates(result, compute_thinning(result, grid.get_draw_budget(1000)))
    true_value = (
        float(compute_rank_correlation(truth.evaluate_on_grid(result, grid) * areas))
        if truth
        else None
    )
    biased = "redshift" in (first, second) and not result.model.surface.is_smooth
    draws = compute_rank_correlation(rates * areas)
    return Correlation((first, second), ranges, redshift, draws, true_value, biased)


def _are_connected(result: Posterior, first: str, second: str) -> bool:
    """Return whether a chain of interactions joins two axes."""
    names = list(result.axes)
    links = np.array([[are_linked(result, row, column) for column in names] for row in names])
    labels = connected_components(links)[1]
    return labels[names.index(first)] == labels[names.index(second)]


def compute_surveyed_ranges(result: Posterior, predictive_check: Detections) -> dict[str, Interval]:
    """Return the central 90% interval of the detections in `predictive_check` on each axis.

    The redshift interval is that of the low-mass detections. Beyond it the prior alone sets the
    rate of low-mass binaries, and hence the correlation.

    Parameters
    ----------
    result
        The run's posterior.
    predictive_check
        The detections.

    Returns
    -------
    dict[str, Interval]
        (low, high) by axis name, in the axis's unit.
    """
    observed = dict(predictive_check.observed)
    if settings := get_population_settings(result):
        masses = observed[settings.mass_variable]
        observed["redshift"] = observed["redshift"][
            masses <= np.quantile(masses, _LOW_MASS_QUANTILE)
        ]
    ranges = {}
    for name in result.axes:
        quantiles = np.quantile(observed[name], [0.05, 0.95])
        low, high = (
            round_and_clip(end, np.array(get_variable_bounds(result, name))) for end in quantiles
        )
        if low < high:
            ranges[name] = low, high
    return ranges


def compute_rank_correlation(cells: np.ndarray) -> np.ndarray:
    """Spearman's coefficient of (..., n, m) tables of mass, spread evenly within each cell."""
    probabilities = cells / cells.sum(axis=(-2, -1), keepdims=True)
    margins = probabilities.sum(axis=-1), probabilities.sum(axis=-2)
    rows, columns = (np.cumsum(margin, axis=-1) - margin / 2 - 0.5 for margin in margins)
    return 12 * np.einsum("...ij,...i,...j->...", probabilities, rows, columns)
