"""The rate of each draw on a grid of some axes, integrated over the others."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce

import numpy as np
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError
from fasttri.limits import check_limit
from fasttri.model.variables import MASSES, VARIABLES, list_limited_pairs
from fasttri.results.axes import (
    Interval,
    check_within,
    get_ordered_axes,
    get_population_settings,
    get_variable_bounds,
    has_volumetric_rate,
    is_logarithmic,
    parse_bounds,
)
from fasttri.results.estimates import compute_thinning, select_draws
from fasttri.results.posterior import Posterior
from fasttri.results.quadrature import PILOT_BIN_COUNT, create_antithetic_rule, fit_bin_edges
from fasttri.results.support import compute_unsupported_fraction, get_support

At = Mapping[str, ArrayLike]
#: The nodes and weights along each integrated axis.
_Rules = dict[str, tuple[np.ndarray, np.ndarray]]

#: Strata of two nodes on each integrated axis, by the number of such axes.
_STRATUM_COUNTS = {1: 32, 2: 12, 3: 10, 4: 7, 5: 4}
#: The mass gets this many times more, as its peaks are narrow.
_MASS_REFINEMENT = 3
_POINTS_PER_DRAW = 50_000
_MAX_RESOLUTION = 20
_PILOT_DRAW_COUNT = 12
#: The pilot grid has fewer bins on each axis where more than three axes are integrated.
_PILOT_BIN_COUNTS = {4: 32, 5: 16}
#: Where one axis leaves another no range, the rate is tiny and not 0, so that ratios are defined.
_MIN_RANGE_FRACTION = 1e-4
#: The same for primaries below a sampled limit of the secondary mass.
_UNPOPULATED_FACTOR = 1e-30
_SUPPORT_DRAW_COUNT = 100
#: The offset at which an antithetic rule is the two-point Gauss-Legendre rule.
_GAUSS_OFFSET = 0.5 - 12**-0.5
#: Points at which one summary may evaluate surfaces: about a second's work.
_POINT_BUDGET = 3e7
_MIN_DRAW_COUNT = 400
#: Handling one term of a draw takes as long as this many points.
_TERM_COST = 1500


class Grid:
    """A Cartesian product grid, with a quadrature over the remaining axes.

    A variable that is given a single number has no dimension in `shape`.

    Parameters
    ----------
    result
        The posterior draws.
    at
        Values by variable: a number or a 1D array. A volumetric rate requires "redshift".
    within
        Integration bounds (low, high) by axis.
    resolution
        A multiplier of the number of quadrature nodes per axis.
    """

    def __init__(
        self,
        result: Posterior,
        at: At,
        within: Mapping[str, Interval] | None = None,
        resolution: float = 1.0,
    ) -> None:
        self._result, within = result, parse_bounds(within)
        self.at = {name: np.asarray(values, float) for name, values in at.items()}
        self.shape = tuple(values.size for values in self.at.values() if values.ndim)
        _validate_grid(result, self.at, within, resolution)
        self._grid_points = {name: x.ravel() for name, x in self.at.items() if name in result.axes}
        # With the finest axis innermost, most points lie in the simplex of the one before.
        integrated = [name for name in reversed(get_ordered_axes(result)) if name not in at]
        self._bounds = {
            name: within.get(name) or get_variable_bounds(result, name) for name in integrated
        }
        self._is_logarithmic = {name: is_logarithmic(result, name) for name in integrated}
        pairs = list_limited_pairs(result.axes) if get_population_settings(result) else []
        #: Each integrated axis whose range depends on another axis, and that axis.
        self._limiting_axes: dict[str, str] = {}
        for name, other in pairs:
            if name in integrated and other not in self._limiting_axes:
                self._limiting_axes[name] = other
        if integrated:  # a grid with few values can afford more nodes at each
            nodes = (2 * _STRATUM_COUNTS[len(integrated)]) ** len(integrated) * _MASS_REFINEMENT
            budget_ratio = (
                _POINTS_PER_DRAW / nodes / math.prod(map(len, self._grid_points.values()))
            )
            resolution *= np.clip(budget_ratio ** (1 / len(integrated)), 1, 2)
        self._stratum_counts = {
            name: math.ceil(
                _STRATUM_COUNTS[len(integrated)]
                * resolution
                * (_MASS_REFINEMENT if name in MASSES else 1)
            )
            for name in integrated
        }
        sizes = [
            *map(len, self._grid_points.values()),
            *(2 * n for n in self._stratum_counts.values()),
        ]
        self._point_count = math.prod(sizes)
        check_limit("grid values", self._point_count * len(sizes), "the grid")
        # What a draw's meshes cost to build, in points.
        self._setup_cost = sum(100 * 4**term.box.n_axes for term in result.model.surface.terms)
        if result.model.surface.additive:
            self._setup_cost += _TERM_COST * len(result.model.surface.terms)

    def _create_rule(
        self, name: str, edges: np.ndarray, offset: float
    ) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = create_antithetic_rule(edges, offset)
        low, high = self._bounds[name]
        if not self._is_logarithmic[name]:
            return low + (high - low) * nodes, (high - low) * weights
        nodes = low * np.exp(nodes * math.log(high / low))
        return nodes, weights * nodes * math.log(high / low)

    def _create_rules(self, edges: Mapping[str, np.ndarray], offsets: ArrayLike) -> _Rules:
        pairs = zip(edges, np.broadcast_to(offsets, len(edges)), strict=True)
        return {name: self._create_rule(name, edges[name], offset) for name, offset in pairs}

    @cached_property
    def _edges(self) -> dict[str, np.ndarray]:
        """The strata of each integrated axis on [0, 1], narrowest where the rate is highest."""
        if not self._bounds:
            return {}
        bin_count = _PILOT_BIN_COUNTS.get(len(self._bounds), PILOT_BIN_COUNT)
        uniform = dict.fromkeys(self._bounds, np.linspace(0, 1, bin_count // 2 + 1))
        rules, histograms = (
            self._create_rules(uniform, 0.25),
            np.zeros((len(uniform), bin_count)),
        )
        medians = {
            name: np.median(axis_points, keepdims=True)
            for name, axis_points in self._grid_points.items()
        }
        for index in select_draws(self._result, _PILOT_DRAW_COUNT):
            masses = self._compute_density(self._result, index, medians, rules).ravel()
            masses *= _combine_weights(rules)
            masses = masses.reshape((bin_count,) * len(rules)) / (masses.sum() or 1)
            for axis, histogram in enumerate(histograms):
                histogram += np.moveaxis(masses, axis, 0).reshape(bin_count, -1).sum(axis=1)
        # The error of a second-order rule is least if strata follow about the root of the rate.
        counts = self._stratum_counts.items()
        histograms = np.sqrt(histograms).repeat(PILOT_BIN_COUNT // bin_count, axis=1)
        return {
            n: fit_bin_edges(h, count) for (n, count), h in zip(counts, histograms, strict=True)
        }

    @cached_property
    def _fixed_rules(self) -> _Rules:
        return self._create_rules(self._edges, _GAUSS_OFFSET)

    @cached_property
    def points(self) -> np.ndarray:
        """The (m, D) nodes of a fixed rule, for a function that is integrated only once."""
        coordinates = self._create_coordinates(self._grid_points, self._fixed_rules)[0]
        columns = np.broadcast_arrays(*(coordinates[name] for name in self._result.axes))
        return np.column_stack([column.ravel() for column in columns])

    def _create_coordinates(
        self, grid_points: Mapping[str, np.ndarray], rules: _Rules
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return broadcastable coordinates by variable, and the factor on the integrand.

        The nodes of an axis that another one limits, as mass_1 limits mass_2, are mapped linearly
        into the range that remains. So the rule meets no discontinuity.
        """
        points = {**grid_points, **{name: nodes for name, (nodes, _) in rules.items()}}
        coordinates, factor = dict(zip(points, np.ix_(*points.values()), strict=True)), np.ones(())
        for name, other in self._limiting_axes.items():
            low, high = self._bounds[name]
            limits = VARIABLES[name].conditional_bounds[other](coordinates[other])
            start, stop = (np.clip(limit, low, high) for limit in limits)
            fraction = (stop - start) / (high - low)
            coordinates[name] = start + (coordinates[name] - low) * fraction
            factor = factor * np.maximum(fraction, _MIN_RANGE_FRACTION * (stop == start))
        return coordinates, factor * self._result.model.compute_axis_mask(coordinates)

    def integrate(self, values: np.ndarray) -> np.ndarray:
        """From values at `points` to their integrals, flat."""
        coordinates, factor = self._create_coordinates(self._grid_points, self._fixed_rules)
        shape = np.broadcast_shapes(*map(np.shape, coordinates.values()))
        return _integrate(values.reshape(shape) * factor, self._fixed_rules)

    def get_draw_budget(self, max_count: int) -> int:
        """Return the number of draws, up to `max_count`, that take about a second to evaluate."""
        return min(
            max(int(_POINT_BUDGET / (self._point_count + self._setup_cost)), _MIN_DRAW_COUNT),
            max_count,
        )

    def rates(self, result: Posterior, thin: int = 1) -> np.ndarray:
        """The rate of every `thin`-th draw, as (chains, draws, *shape).

        Parameters
        ----------
        result
            The run's posterior.
        thin
            Stride between draws.

        Returns
        -------
        np.ndarray
            Shape (chains, draws, *shape).
        """
        leading = result.thinned_shape(thin)
        check_limit("grid values", math.prod((*leading, *self.shape)), "draws times points")
        scale = self._compute_rate_per_surface(result, thin)
        sizes = [values.size if name in result.axes else 1 for name, values in self.at.items()]
        counts, rules = np.empty((*leading, math.prod(sizes))), {}
        for chain, draw in result.indices(thin):
            if self._edges:
                offsets = np.random.default_rng([chain, draw]).random(len(self._edges)) / 2
                rules = self._create_rules(self._edges, offsets)
            density = self._compute_density(result, (chain, draw), self._grid_points, rules)
            counts[chain, draw // thin] = _integrate(density, rules)
        counts *= result.compute_retained_fractions(thin)
        return (counts.reshape(*leading, *sizes) * scale).reshape(*leading, *self.shape)

    def compute_unsupported_fraction(self) -> np.ndarray:
        """Return, in `shape`, the fraction of the rate that comes from undetectable binaries."""
        result, support, rules = self._result, get_support(self._result), self._fixed_rules
        grid_points = {name: values.ravel() for name, values in self.at.items()}
        is_supported = support.contains(self._create_coordinates(grid_points, rules)[0])
        grid_points |= {name: nodes for name, (nodes, _) in rules.items()}
        if not rules or is_supported.all():
            return np.where(is_supported.reshape(*self.shape, -1).all(axis=-1), 0.0, 1.0)
        shape = [
            len(axis_points) if name in result.axes else 1
            for name, axis_points in grid_points.items()
        ]
        totals = []
        for index in result.indices(compute_thinning(result, _SUPPORT_DRAW_COUNT)):
            density = self._compute_density(result, index, self._grid_points, rules).reshape(shape)
            masks = np.ones_like(is_supported), is_supported
            totals.append([_integrate(density * mask, rules) for mask in masks])
        rates, supported_rates = np.moveaxis(np.array(totals), 1, 0)[:, None]
        return compute_unsupported_fraction(rates, supported_rates).reshape(self.shape)

    def _compute_density(
        self,
        result: Posterior,
        index: tuple[int, int],
        grid_points: Mapping[str, np.ndarray],
        rules: _Rules,
    ) -> np.ndarray:
        """Return exp(surface) of one draw, with one dimension per grid axis, then per rule."""
        (coordinates, factor), box = self._create_coordinates(grid_points, rules), result.model.box
        unit = {name: box.scale_axis(name, values) for name, values in coordinates.items()}
        if self._limiting_axes:  # rounding can leave a mapped node just outside the box
            unit = {name: np.clip(values, 0, 1) for name, values in unit.items()}
        if not result.model.surface.terms:
            return np.exp(result.level[index]).reshape(1)
        is_populated = result.model.compute_sampled_limit_mask(
            coordinates, result.named_hyper(*index)
        )
        values = [factor * np.where(is_populated, 1.0, _UNPOPULATED_FACTOR)]
        for term, vertices in zip(result.model.surface.terms, result.vertices(*index), strict=True):
            shape = np.broadcast_shapes(*(unit[name].shape for name in term.box.names))
            points = np.empty((*shape, term.box.n_axes))
            for column, name in enumerate(term.box.names):
                points[..., column] = unit[name]
            points = points.reshape(-1, term.box.n_axes)
            values.append(np.exp(term.box.interpolate_surface(vertices, points)).reshape(shape))
        return reduce(np.multiply, values)

    def _compute_rate_per_surface(self, result: Posterior, thin: int) -> np.ndarray:
        if not has_volumetric_rate(result):
            return np.ones(())
        redshifts = self.at["redshift"].ravel()
        corner = np.array([[get_variable_bounds(result, name)[1] for name in result.axes]])
        if "redshift" in result.axes:
            points = np.repeat(corner, len(redshifts), axis=0)
            points[:, list(result.axes).index("redshift")] = redshifts
            scale = result.rate_per_surface(points)[None, None]
        else:
            scales = [result.rate_per_surface(corner, thin, z) for z in redshifts]
            scale = np.concatenate(scales, axis=2)
        sizes = [scale.shape[2] if name == "redshift" else 1 for name in self.at]
        return scale.reshape(*scale.shape[:2], *sizes)


def _combine_weights(rules: _Rules) -> np.ndarray:
    return reduce(np.multiply.outer, (weights for _, weights in rules.values()), np.ones(1)).ravel()


def _integrate(values: np.ndarray, rules: _Rules) -> np.ndarray:
    weights = _combine_weights(rules)
    return np.einsum("ij,j->i", values.reshape(-1, len(weights)), weights)


def rate_on_grid(
    result: Posterior,
    at: At,
    thin: int = 1,
    within: Mapping[str, Interval] | None = None,
    resolution: float = 1.0,
) -> np.ndarray:
    """Evaluate the rate (Eq. 2) on a grid, integrated over the remaining axes.

    Parameters
    ----------
    result
        The posterior draws.
    at
        Values by variable: a number or a 1D array. A volumetric rate requires "redshift".
    thin
        Use every `thin`-th draw.
    within
        Integration bounds (low, high) by axis.
    resolution
        A multiplier of the number of quadrature nodes per axis.

    Returns
    -------
    ndarray of shape (chains, draws, ...)
        One further dimension for each array in `at`, in Gpc^-3 yr^-1 per unit of its axes other
        than redshift; `{"redshift": 0.2}` gives the total rate. A model without a volumetric rate
        gives counts.
    """
    return Grid(result, at, within, resolution).rates(result, thin)


def _validate_grid(
    result: Posterior,
    at: Mapping[str, np.ndarray],
    within: Mapping[str, Interval],
    resolution: float,
) -> None:
    volumetric = has_volumetric_rate(result)
    if volumetric and "redshift" not in at:
        raise FasttriError("A volumetric rate holds at one redshift. Give the redshift too.")
    if not 0 < resolution <= _MAX_RESOLUTION:
        raise FasttriError(
            f"resolution must be above 0 and at most {_MAX_RESOLUTION}; got {resolution}."
        )
    for name, values in [
        *at.items(),
        *((name, np.array(bounds)) for name, bounds in within.items()),
    ]:
        if name not in result.axes and not (volumetric and name == "redshift"):
            raise FasttriError(
                f"'{name}' is not an axis. The axes are {', '.join(result.axes) or 'none'}."
            )
        if values.ndim > 1 or not values.size:
            raise FasttriError(
                f"Give {name} as a number, or a flat list of numbers; got shape {values.shape}."
            )
        check_within(result, name, (values.min(), values.max()))
    if fixed := within.keys() & at.keys():
        raise FasttriError(f"{min(fixed)} is in both `at` and `within`; give it in only one.")
