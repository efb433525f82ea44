"""The part of each term of an additive surface that the data can determine.

Constants can move between terms, and an interaction can absorb part of an axis's own
term. With <.> for the mean over the range of the events, these are invariant to such shifts:

    axis a:        f_a + Σ_b <g_ab>_b, minus its mean
    interaction:   g_ab - <g_ab>_a - <g_ab>_b + <g_ab>_ab

Together they add up to the surface, less a constant.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fasttri.errors import FasttriError
from fasttri.model.variables import MASSES
from fasttri.results.axes import Interval, create_axis_grid, get_ordered_axes, get_variable_bounds
from fasttri.results.posterior import Posterior
from fasttri.results.rates import Grid
from fasttri.results.terms import TermDraws
from fasttri.results.truth import TrueRate

#: Points along a mass, whose peaks are narrow, and along any other axis.
_MASS_POINTS, _POINTS = 100, 36
#: Points of a mean over the range of the events.
_MEAN_POINTS = 12


@dataclass(frozen=True)
class Effect:
    """What one term adds to the log rate on the grid `at`, as (chains, draws, *grid)."""

    at: dict[str, np.ndarray]
    draws: np.ndarray
    #: The range of each of its axes over which its mean is 0.
    within: dict[str, Interval]
    #: The same of a mock's true rate; only along single axes.
    truth: np.ndarray | None


def effects(result: Posterior, thin: int = 1, truth: TrueRate | None = None) -> dict[str, Effect]:
    """Compute the identifiable effect of each term of an additive surface.

    Parameters
    ----------
    result
        The posterior draws.
    thin
        Use every `thin`-th draw.
    truth
        The true rate of a simulated catalog, if known.

    Returns
    -------
    dict
        The contribution to the log rate, by term name.
    """
    if not result.model.surface.additive:
        raise FasttriError("Only the additive surface has terms to tell apart.")
    probe_bounds = np.column_stack([result.probes.min(axis=0), result.probes.max(axis=0)]).tolist()
    within = {
        name: (low, high) for name, (low, high) in zip(result.axes, probe_bounds, strict=True)
    }
    output_points = {
        name: create_axis_grid(result, name, _MASS_POINTS if name in MASSES else _POINTS)
        for name in get_ordered_axes(result)
    }
    # The last _MEAN_POINTS points of each axis are used for its mean.
    grid_points = {
        n: np.append(output_points[n], create_axis_grid(result, n, _MEAN_POINTS, within[n]))
        for n in output_points
    }
    names = {key: [n for n in grid_points if n in term.axes] for key, term in result.terms.items()}
    values = {
        key: _evaluate_term(result, term, {name: grid_points[name] for name in names[key]}, thin)
        for key, term in result.terms.items()
    }
    for key in (key for key in values if key not in grid_points):
        first, second = names[key]
        values[first] += _compute_reference_mean(values[key], 3)[:, :, :, 0]
        values[second] += _compute_reference_mean(values[key], 2)[:, :, 0]
    return {
        key: Effect(
            {name: output_points[name] for name in names[key]},
            _subtract_means(values[key], 2),
            {name: within[name] for name in names[key]},
            _compute_true_effect(result, truth, grid_points, key)
            if truth and key in grid_points
            else None,
        )
        for key in values
    }


def _evaluate_term(
    result: Posterior, term: TermDraws, grid_points: Mapping[str, np.ndarray], thin: int
) -> np.ndarray:
    columns = dict(zip(grid_points, np.meshgrid(*grid_points.values(), indexing="ij"), strict=True))
    unit = term.box.parse_unit_points(
        np.column_stack([columns[name].ravel() for name in term.axes])
    )
    values = [
        term.box.interpolate_surface(term.vertices(*index), unit) for index in result.indices(thin)
    ]
    return np.reshape(values, (*result.thinned_shape(thin), *map(len, grid_points.values())))


def _compute_reference_mean(values: np.ndarray, dimension: int) -> np.ndarray:
    return values.take(range(-_MEAN_POINTS, 0), dimension).mean(dimension, keepdims=True)


def _subtract_means(values: np.ndarray, first: int) -> np.ndarray:
    """Less the mean along each dimension from `first` on, and without the means' points."""
    for dimension in range(first, values.ndim):
        output_points = range(values.shape[dimension] - _MEAN_POINTS)
        values = values.take(output_points, dimension) - _compute_reference_mean(values, dimension)
    return values


def _compute_true_effect(
    result: Posterior, truth: TrueRate, grid_points: Mapping[str, np.ndarray], name: str
) -> np.ndarray:
    others = {
        other: points[-_MEAN_POINTS:] for other, points in grid_points.items() if other != name
    }
    if "redshift" not in grid_points:
        others["redshift"] = np.array(
            get_variable_bounds(result, "redshift")[1]
        )  # any gives the same shape
    rates = truth.evaluate_on_grid(result, Grid(result, {name: grid_points[name], **others}))
    log_rates = np.log(np.where(rates > 0, rates, np.nan))
    return _subtract_means(log_rates.reshape(len(log_rates), -1).mean(axis=1), 0)
