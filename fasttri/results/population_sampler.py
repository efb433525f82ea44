"""Importance sampling of a draw's population in the masses, the redshift and any spin axes.

Other spins are left out, since their distributions integrate to 1; `spins.py` adds them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError
from fasttri.model.distributions.redshift import RedshiftFactor
from fasttri.model.factors import Factor
from fasttri.model.masses import bound_mass, bound_mass_ratio, compute_mass_quotient
from fasttri.model.population import Population, compute_volume_time
from fasttri.model.variables import BINARY_VARIABLES, MASSES, compute_joint_mask, get_column
from fasttri.results.axes import (
    Interval,
    check_within,
    diverges_at_zero_redshift,
    get_variable_bounds,
)
from fasttri.results.estimates import select_draws
from fasttri.results.posterior import Posterior
from fasttri.results.quadrature import (
    PILOT_BIN_COUNT,
    RandomizedSobol,
    fit_bin_edges,
    transform_points,
)

Table = dict[str, np.ndarray]

#: A mass axis that starts at 0 is integrated from this fraction of its upper bound.
_MIN_MASS_FRACTION = 1e-4
_MIN_POSITIVE = 1e-9
#: A power of two, so that the bins' edges coincide with those of the Sobol' strata.
_BIN_COUNT = 32
_PILOT_DRAW_COUNT = 12
_PILOT_ITERATIONS = 2
#: The redshift model enters through the rate per surface.
_SAMPLED_MODEL_KEYS = ("mass", "mass_ratio", "effective_spin")


def get_population_model(result: Posterior) -> Population:
    """Return the population model of `result`; raise `FasttriError` if it has none."""
    if not isinstance(result.model, Population) or not result.analysis_time:
        raise FasttriError("Only a population of mergers has binaries and their distributions.")
    return result.model


def get_sampled_variables(result: Posterior) -> list[str]:
    """Return the variables that `PopulationSampler` draws, bounds or conditions on."""
    model = get_population_model(result)
    return [*MASSES, "mass_ratio", "redshift", *model.derived_spins, *model.spin_axes]


def is_spin_factor(result: Posterior, factor: Factor) -> bool:
    """Return whether a user's factor reads the component spins.

    Parameters
    ----------
    result
        The run's posterior.
    factor
        A user-defined factor.
    """
    if unknown := set(factor.columns) - set(BINARY_VARIABLES):
        raise FasttriError(f"A factor reads '{min(unknown)}', which no synthetic binary has.")
    return not set(factor.columns) <= set(get_sampled_variables(result))


def check_redshifts(result: Posterior, redshifts: ArrayLike) -> None:
    """Raise `FasttriError` if the volumetric rate is undefined at any of `redshifts`.

    Parameters
    ----------
    result
        The run's posterior.
    redshifts
        Scalar or array.
    """
    check_within(result, "redshift", np.ravel(redshifts))
    if np.min(redshifts) <= 0 and diverges_at_zero_redshift(result):
        raise FasttriError(
            "The volumetric rate of the uniform-prior mesh diverges at redshift 0; "
            f"redshift must be above 0, got {np.min(redshifts):g}."
        )


class PopulationSampler:
    """Draws weighted binaries inside given bounds, with new points for each posterior draw.

    Parameters
    ----------
    result
        A run on mergers.
    fixed
        Values of shape (m,) or () to condition on: the redshift and at most one more variable.
        The weights are densities in that variable. Without a redshift, `within` must bound it,
        and the weights are mergers per year.
    within
        Bounds of any of `get_sampled_variables`. All points lie inside them.
    """

    def __init__(self, result: Posterior, fixed: Mapping[str, Any], within: Mapping[str, Interval]):
        self._result, self._model = result, get_population_model(result)
        settings = self._model.settings
        self._fixed = {name: np.reshape(values, (-1, 1)) for name, values in fixed.items()}
        self.value_count = max((len(values) for values in self._fixed.values()), default=1)
        self._mass = next((name for name in MASSES if name in fixed), settings.mass_variable)
        self._bounds = self._intersect_bounds(within)
        self._is_inside = np.ones((self.value_count, 1), bool)
        for name, values in self._fixed.items():
            low, high = self._bounds.get(name, (0.0, np.inf))
            if name in (*MASSES, "mass_ratio"):
                low = max(low, _MIN_POSITIVE)
            clipped = np.clip(values, low, high)
            self._is_inside &= clipped == values
            self._bounds[name] = clipped, clipped
        masses = self._get_mass_bounds()
        if "mass_ratio" not in fixed:
            self._bounds["mass_ratio"] = bound_mass_ratio(masses, *self._bounds["mass_ratio"])
        self._mass_range = bound_mass(self._mass, masses, *self._bounds["mass_ratio"])
        spins = *self._model.derived_spins, *self._model.spin_axes
        names = [self._mass, "mass_ratio", *spins, "redshift"]
        #: The variables that are integrated over, one for each dimension of the unit cube.
        self.free_variables = [name for name in names if name not in fixed]
        shape = len(self.free_variables), self.value_count, _BIN_COUNT + 1
        self._edges = np.broadcast_to(np.linspace(0, 1, _BIN_COUNT + 1), shape)
        self._builtin = [m for m in self._model.builtin if m.key in _SAMPLED_MODEL_KEYS]
        self._factors = [f for f in self._model.factors if not is_spin_factor(result, f)]
        if isinstance(redshift_model := self._model.redshift_model, RedshiftFactor):
            self._factors = [f for f in self._factors if f is not redshift_model.factor]

    def _intersect_bounds(self, within: Mapping[str, Interval]) -> dict[str, Any]:
        model = self._model
        names = [*model.get_ranges(), "mass_ratio", *model.derived_spins]
        bounds = {name: get_variable_bounds(self._result, name) for name in names}
        low, high = bounds[model.settings.mass_variable]
        bounds[model.settings.mass_variable] = low or _MIN_MASS_FRACTION * high, high
        if model.settings.mass_ratio != "none":
            bounds["mass_2"] = model.settings.secondary_bounds
        for name, (low, high) in within.items():
            smallest, largest = bounds.get(name, (0.0, np.inf))
            if max(low, smallest) >= min(high, largest):
                raise FasttriError(
                    f"within['{name}'] = ({low:g}, {high:g}) does not overlap the model's range, "
                    f"{smallest:g} to {largest:g}."
                )
            bounds[name] = max(low, smallest), min(high, largest)
        return bounds

    def _get_mass_bounds(self) -> dict[str, Any]:
        return {name: bounds for name, bounds in self._bounds.items() if name in MASSES}

    def adapt(self, points: RandomizedSobol) -> None:
        """Concentrate later points where the population of a few posterior draws lies."""
        rng = np.random.default_rng(0)
        offsets = PILOT_BIN_COUNT * np.arange(self.value_count)[:, None]
        histograms = np.zeros((len(self.free_variables), self.value_count * PILOT_BIN_COUNT))
        for _ in range(_PILOT_ITERATIONS):
            for index in select_draws(self._result, _PILOT_DRAW_COUNT):
                coordinates, volumes = self._transform(points.draw_points(rng))
                weights = self._compute_weights(index, coordinates, volumes)[1]
                weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
                for histogram, values in zip(histograms, coordinates, strict=True):
                    bins = (values * PILOT_BIN_COUNT).astype(np.intp) + offsets
                    histogram += np.bincount(bins.ravel(), weights.ravel(), len(histogram))
            shape = *self._edges.shape[:2], PILOT_BIN_COUNT
            self._edges = fit_bin_edges(histograms.reshape(shape), _BIN_COUNT)

    def draw_binaries(
        self, index: tuple[int, int], uniforms: np.ndarray
    ) -> tuple[Table, np.ndarray]:
        """Map (len(free_variables), n) `uniforms` to binaries of the draw at `index`.

        Returns
        -------
        table : dict of ndarray of shape (value_count, n)
        weights : ndarray of shape (value_count, n)
            Each row sums to an unbiased estimate of the rate, in Gpc^-3 yr^-1.
        """
        return self._compute_weights(index, *self._transform(uniforms))

    def _transform(self, uniforms: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        coordinates, volumes = [], self._is_inside / uniforms.shape[1]
        for edges, values in zip(self._edges, uniforms, strict=True):
            points, jacobian = transform_points(edges, values)
            coordinates.append(points)
            volumes = volumes * jacobian
        return coordinates, volumes

    def _create_table(self, coordinates: list[np.ndarray], volumes: np.ndarray) -> Table:
        """Return the binaries at `coordinates`, and multiply `volumes` by the Jacobian."""
        table: Table = {name: self._bounds[name][0] for name in self._fixed}
        for name, values in zip(self.free_variables, coordinates, strict=True):
            if name == self._mass:
                low, high = self._mass_range
                log_range = np.log(np.maximum(high / low, 1))
                table[name] = low * np.exp(values * log_range)
                volumes *= table[name] * log_range
                continue
            low, high = self._bounds[name]
            if name == "mass_ratio" and self._mass not in self._fixed:
                masses = self._get_mass_bounds() | {self._mass: (table[self._mass],) * 2}
                low, high = bound_mass_ratio(masses, low, high)
            table[name] = low + values * (high - low)
            volumes *= high - low
        modelled = self._model.settings.mass_variable
        for name in {"mass_1", modelled} - {self._mass}:
            quotient = compute_mass_quotient(name, self._mass, table["mass_ratio"])
            table[name] = table[self._mass] * quotient
            if name == modelled:
                volumes *= quotient
        return table

    def _compute_weights(
        self, index: tuple[int, int], coordinates: list[np.ndarray], volumes: np.ndarray
    ) -> tuple[Table, np.ndarray]:
        result, table = self._result, self._create_table(coordinates, volumes)
        redshifts, hyper = table["redshift"], result.named_hyper(*index)
        volumes *= self._model.compute_rate_per_surface(
            redshifts.ravel(), hyper, result.analysis_time or 1.0
        ).reshape(redshifts.shape)
        if "redshift" in self.free_variables:
            volumes *= compute_volume_time(redshifts, 1.0)
        table = {name: np.broadcast_to(values, volumes.shape) for name, values in table.items()}
        if (is_positive := volumes > 0).any():
            rows = {name: values[is_positive] for name, values in table.items()}
            volumes[is_positive] *= self._compute_density(index, rows)
        return table, volumes

    def _compute_density(self, index: tuple[int, int], rows: Table) -> np.ndarray:
        model, hyper = self._model, self._result.named_hyper(*index)
        values = [get_column(name, rows) for name in model.box.names]
        points = model.box.to_unit(np.transpose(values).reshape(len(rows["mass_1"]), len(values)))
        # Rounding can leave a point just outside the box.
        density = np.exp(model.surface(self._result.vertices(*index), np.clip(points, 0, 1)))
        if "mass_2" in model.box.names:
            density *= rows["mass_1"]  # d mass_2 / d mass_ratio
        density *= compute_joint_mask({name: rows[name] for name in model.derived_spins})
        for builtin in self._builtin:
            density *= builtin.compute_density(rows, hyper)
        for factor in self._factors:
            density *= factor.compute_density(
                {n: get_column(n, rows) for n in factor.columns}, hyper
            )
        return density
