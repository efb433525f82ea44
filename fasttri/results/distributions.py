"""The rate along any variable of a binary, and the mean and width of one given another."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError, suggest_name
from fasttri.limits import check_limit
from fasttri.model.variables import ASSUMED_SPINS_DESCRIPTION, BINARY_VARIABLES, MASSES, get_column
from fasttri.results.axes import Interval, create_axis_grid, parse_bounds, resolve_redshift_pair
from fasttri.results.estimates import Band, band, compute_thinning
from fasttri.results.population_sampler import (
    PopulationSampler,
    Table,
    check_redshifts,
    get_population_model,
    get_sampled_variables,
    is_spin_factor,
)
from fasttri.results.posterior import Posterior
from fasttri.results.quadrature import RandomizedSobol, resample_rows
from fasttri.results.spins import UNIFORM_COUNT, add_spins
from fasttri.results.support import MAX_UNSUPPORTED, compute_unsupported_fraction, get_support

_MAX_DRAW_COUNT = 500
_SUPPORT_DRAW_COUNT = 64
#: Default values along a mass, whose peaks are narrow, and along any other variable.
_MASS_VALUE_COUNT, _VALUE_COUNT = 160, 41
#: The minimum number of points at each value, by the number of integrated variables.
_MIN_POINT_COUNTS = {1: 32, 2: 256, 3: 4096, 4: 4096, 5: 8192, 6: 8192}
#: A curve with few values gets more points at each, up to about this many in all.
_POINT_BUDGET = 8192
#: The limit for a curve with as many values as a mass spectrum, which would otherwise take minutes.
_MAX_SPECTRUM_POINT_COUNT = 1024
_SPIN_POINT_COUNT = 2048
#: Moments have narrower posteriors than rates. Spin factors and spin axes have noisier weights.
_REFINEMENT = 4


class Curve(NamedTuple):
    """A quantity at `values` of the variable `name`, as (chains, draws, values)."""

    name: str
    values: np.ndarray
    draws: np.ndarray
    redshift: float | None  # None along the redshift itself

    @property
    def band(self) -> Band:
        """The 5%, 50% and 95% quantiles at each value."""
        return band(self.draws)

    def __repr__(self) -> str:
        return f"Curve(along {self.name}, with draws of shape {self.draws.shape})"


class Moments(NamedTuple):
    """The mean and the standard deviation of the variable `name`, along another."""

    name: str
    mean: Curve
    width: Curve


def create_default_grid(result: Posterior, name: str, n: int) -> np.ndarray:
    """Return `n` grid points for `name`, offset from a lower bound with no valid mass ratio.

    Parameters
    ----------
    result
        The run's posterior.
    name
        Variable name.
    n
        Point count.

    Returns
    -------
    np.ndarray
        Shape (n,), in the variable's unit.
    """
    values = create_axis_grid(result, name, n)
    if name in (*MASSES, "mass_ratio"):
        values[0] += 1e-3 * (values[1] - values[0])
    return values


def _check_variable(result: Posterior, name: str) -> None:
    if name not in BINARY_VARIABLES:
        raise FasttriError(
            f"A binary has no variable '{name}'. {suggest_name(name, BINARY_VARIABLES)}"
        )
    model = get_population_model(result)
    if name in model.get_assumed_variables():
        modelled = " and ".join(model.derived_spins)
        raise FasttriError(
            f"This run infers {modelled} and not {name}, whose distribution at a given "
            f"{modelled} is assumed to be that of {ASSUMED_SPINS_DESCRIPTION}. Ask for "
            f"{modelled}, or fit a model without that axis."
        )


class _ConditionalSampler:
    """Weighted binaries at each of `values` of the variable `name`, for every `thin`-th draw."""

    def __init__(
        self,
        result: Posterior,
        name: str,
        values: ArrayLike | None,
        redshift: float | None,
        within: Mapping[str, Interval] | None,
        thin: int | None,
        moment_variable: str | None = None,
    ) -> None:
        within = parse_bounds(within)
        variables = [name, *within, *filter(None, [moment_variable])]
        for variable in variables:
            _check_variable(result, variable)
        if values is None:
            value_count = _MASS_VALUE_COUNT if name in MASSES else _VALUE_COUNT
            values = create_default_grid(result, name, value_count)
        self.result, self.name, self.values = result, name, np.array(values, float, ndmin=1)
        is_ascending = self.values.ndim == 1 and np.all(np.diff(self.values) > 0)
        if not (is_ascending and self.values.size and np.isfinite(self.values).all()):
            raise FasttriError(f"values of {name} must be finite and ascending; got {values}.")
        if name == "redshift" and redshift is not None:
            raise FasttriError(f"redshift must be None along the redshift axis; got {redshift}.")
        if name != "redshift" and "redshift" in within:
            raise FasttriError(
                "A rate holds at one redshift. Pass redshift=..., not within; "
                f"got within['redshift'] = {within['redshift']}."
            )
        if name != "redshift" and redshift is None:
            redshift = resolve_redshift_pair(result)[0]
        self.redshift = redshift
        self.thin = compute_thinning(result, _MAX_DRAW_COUNT) if thin is None else thin
        check_redshifts(result, self.values if redshift is None else redshift)

        sampled = get_sampled_variables(result)
        fixed = {"redshift": redshift} | ({name: self.values} if name in sampled else {})
        self._fixed_spins = {} if name in sampled else {name: self.values[:, None]}
        self._spin_bounds = {key: within.pop(key) for key in list(within) if key not in sampled}
        self._sampler = PopulationSampler(result, fixed, within)
        dimension_count = len(self._sampler.free_variables)
        budget_point_count = _POINT_BUDGET >> (self._sampler.value_count - 1).bit_length()
        point_count = max(_MIN_POINT_COUNTS[dimension_count], budget_point_count)
        if self._sampler.value_count >= _MASS_VALUE_COUNT:
            point_count = min(point_count, _MAX_SPECTRUM_POINT_COUNT)
        point_count *= _REFINEMENT if moment_variable in sampled else 1
        check_limit("binaries", len(self.values) * max(point_count, _SPIN_POINT_COUNT))
        self._points = RandomizedSobol(point_count, dimension_count)
        self._sampler.adapt(self._points)
        self._spin_points = None
        if not set(variables) <= set(sampled):
            has_spin_factor = any(is_spin_factor(result, f) for f in result.model.factors)
            spin_count = max(
                _SPIN_POINT_COUNT, _POINT_BUDGET >> (len(self.values) - 1).bit_length()
            )
            is_noisy = has_spin_factor or get_population_model(result).spin_axes
            spin_count *= _REFINEMENT if is_noisy else 1
            self._spin_points = RandomizedSobol(spin_count, 1 + UNIFORM_COUNT)

    def iterate_draws(self) -> Iterator[tuple[Table, np.ndarray]]:
        """Yield (len(values), n) binaries, and weights whose rows sum to the rate's density."""
        for index in self.result.indices(self.thin):
            # All values share a draw's points, so its curve is smooth.
            rng = np.random.default_rng(index)
            table, weights = self._sampler.draw_binaries(index, self._points.draw_points(rng))
            if self._spin_points:
                uniforms, hyper = (
                    self._spin_points.draw_points(rng),
                    self.result.named_hyper(*index),
                )
                rows = resample_rows(weights, uniforms[0])
                table = {name: values.take(rows) for name, values in table.items()}
                table, spin_weights = add_spins(
                    self.result, table, hyper, uniforms[1:], self._fixed_spins, self._spin_bounds
                )
                weights = spin_weights * (weights.sum(axis=1, keepdims=True) / rows.shape[1])
            yield table, weights

    def create_curve(self, rows: ArrayLike) -> Curve:
        """Build a `Curve` from `rows`, which holds one array of values per draw."""
        draws = np.reshape(rows, (*self.result.thinned_shape(self.thin), -1))
        return Curve(self.name, self.values, draws, self.redshift)


def distribution(
    result: Posterior,
    name: str,
    values: ArrayLike | None = None,
    redshift: float | None = None,
    within: Mapping[str, Interval] | None = None,
    thin: int | None = None,
) -> Curve:
    """Compute the rate per unit of `name`; see `DerivedPosterior.distribution`."""
    sampler = _ConditionalSampler(result, name, values, redshift, within, thin)
    return sampler.create_curve([weights.sum(axis=1) for _, weights in sampler.iterate_draws()])


def split_by_support(
    result: Posterior, curve: Curve, within: Mapping[str, Interval] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a few draws of the rate at the values of `curve`, and of its supported part.

    Parameters
    ----------
    result
        The run's posterior.
    curve
        Rate along one variable.
    within
        (low, high) limits by variable.

    Returns
    -------
    tuple[np.ndarray, np.ndarray]
        Total and supported rates, in the unit of `curve`.
    """
    support, thin = get_support(result), compute_thinning(result, _SUPPORT_DRAW_COUNT)
    sampler = _ConditionalSampler(result, curve.name, curve.values, curve.redshift, within, thin)
    names, rows = {*result.axes, "redshift"}, []
    for table, weights in sampler.iterate_draws():
        is_supported = support.contains({name: get_column(name, table) for name in names})
        rows.append([weights.sum(axis=1), (weights * is_supported).sum(axis=1)])
    rates, supported = np.moveaxis(np.array(rows), 1, 0)[:, None]
    at = {"redshift": curve.redshift, curve.name: curve.values}
    return rates, supported * support.contains(at)


def find_unsupported_values(
    result: Posterior, curve: Curve, within: Mapping[str, Interval] | None = None
) -> np.ndarray:
    """Return a mask of the values of `curve` at which undetectable binaries affect the rate.

    Parameters
    ----------
    result
        The run's posterior.
    curve
        Rate along one variable.
    within
        (low, high) limits by variable.

    Returns
    -------
    np.ndarray
        Boolean, shape (values,).
    """
    return compute_unsupported_fraction(*split_by_support(result, curve, within)) > MAX_UNSUPPORTED


def moments(
    result: Posterior,
    name: str,
    given: str,
    values: ArrayLike | None = None,
    redshift: float | None = None,
    within: Mapping[str, Interval] | None = None,
    thin: int | None = None,
) -> Moments:
    """Compute the moments of `name` conditional on `given`; see `DerivedPosterior.moments`."""
    if name in (given, "redshift"):
        raise FasttriError(
            "name must differ from given and cannot be 'redshift', which comes second; "
            f"got name={name!r}, given={given!r}."
        )
    sampler, rows = _ConditionalSampler(result, given, values, redshift, within, thin, name), []
    for table, weights in sampler.iterate_draws():
        samples, total = get_column(name, table), weights.sum(axis=1)
        total[total == 0] = np.nan  # where the population has no binaries
        mean = np.einsum("ij,ij->i", weights, samples) / total
        variance = np.einsum("ij,ij->i", weights, (samples - mean[:, None]) ** 2) / total
        rows.append([mean, np.sqrt(variance)])
    return Moments(name, *map(sampler.create_curve, np.moveaxis(np.array(rows), 1, 0)))
