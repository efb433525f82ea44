"""The curves in which a run's features are sought, under its posterior and under its prior."""

from collections.abc import Mapping
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError
from fasttri.model.variables import compute_variable
from fasttri.results import features
from fasttri.results.axes import (
    Interval,
    create_axis_grid,
    get_variable_bounds,
    is_logarithmic,
)
from fasttri.results.distributions import (
    Curve,
    create_default_grid,
    distribution,
    find_unsupported_values,
    moments,
)
from fasttri.results.estimates import compute_thinning
from fasttri.results.posterior import Posterior
from fasttri.results.prior import get_cached_prior

_MIN_VALUE_COUNT = 3
#: The default number of values of a conditioning variable, and of those that test its support.
_MOMENT_VALUE_COUNT, _SUPPORT_VALUE_COUNT = 25, 41


def find_supported_slice(
    result: Posterior, curve: Curve, within: Mapping[str, Interval] | None = None
) -> slice:
    """Return the slice from the first to the last supported value of `curve`; it may be empty."""
    indices = np.flatnonzero(~find_unsupported_values(result, curve, within))
    return slice(indices[0], indices[-1] + 1) if len(indices) else slice(0)


def _compute_event_range(result: Posterior, name: str) -> Interval:
    """Return the range of the events' quartiles of `name`; its bounds without the run's data."""
    try:
        events = result.catalog().events
    except FasttriError:  # the verdict warns of this
        return get_variable_bounds(result, name)
    quartiles = [np.quantile(compute_variable(name, e.columns), [0.25, 0.75]) for e in events]
    return float(np.min(quartiles)), float(np.max(quartiles))


def _check_values(result: Posterior, name: str, values: np.ndarray, is_default: bool) -> None:
    if len(values) < _MIN_VALUE_COUNT:
        raise FasttriError(
            f"The survey covers too little of {name} to search it for a feature."
            if is_default
            else f"values must hold at least {_MIN_VALUE_COUNT} values of {name}; got {values}."
        )
    # Beyond the bounds the rate is 0 by construction, which would be taken for an edge.
    low, high = get_variable_bounds(result, name)
    if values[0] < low or values[-1] > high:
        raise FasttriError(
            f"values of {name} must lie within the model's {low:g} to {high:g}; "
            f"got {values[0]:g} to {values[-1]:g}."
        )


class RateSearch:
    """The rate along the variable `name`, by default over the range that the survey supports.

    The parameters are those of `DerivedPosterior.distribution`.
    """

    def __init__(
        self,
        result: Posterior,
        name: str,
        values: ArrayLike | None = None,
        redshift: float | None = None,
        within: Mapping[str, Interval] | None = None,
        thin: int | None = None,
    ) -> None:
        self._result, self._is_default = result, values is None
        curve = distribution(result, name, values, redshift, within, thin)
        if self._is_default:
            curve = features.select_values(curve, find_supported_slice(result, curve, within))
        _check_values(result, name, curve.values, self._is_default)
        self.curve = curve
        self.prior = distribution(
            get_cached_prior(result), name, curve.values, curve.redshift, within
        )

    def select_gap_curves(self) -> tuple[Curve, Curve]:
        """Return `curve` and `prior`, by default only where there are events on both sides."""
        if not self._is_default:
            return self.curve, self.prior
        name, values = self.curve.name, self.curve.values
        low, high = _compute_event_range(self._result, name)
        mask = (low <= values) & (values <= high)
        _check_values(self._result, name, values[mask], True)
        return features.select_values(self.curve, mask), features.select_values(self.prior, mask)

    def find_upper_edge(self) -> features.UpperEdge:
        """Measure the upper edge of `curve`."""
        is_log = is_logarithmic(self._result, self.curve.name)
        return features.measure_upper_edge(self.curve, self.prior, is_log)


def create_event_range_grid(result: Posterior, name: str, count: int) -> np.ndarray:
    """Return up to `count` values of `name` over the range of the events."""
    limits = create_default_grid(result, name, _SUPPORT_VALUE_COUNT)[[0, -1]]
    low, high = np.clip(_compute_event_range(result, name), *limits)
    return np.unique(create_axis_grid(result, name, count, (low, high)))


def _create_moment_grid(
    result: Posterior, given: str, redshift: float | None, within: Mapping[str, Interval] | None
) -> np.ndarray:
    """Return values of `given` over the supported part of the events' range."""
    # This validates the arguments, and resolves the default redshift.
    curve = distribution(result, given, None, redshift, within, result.n_draws or 1)
    values = create_event_range_grid(result, given, _SUPPORT_VALUE_COUNT)
    values = values[find_supported_slice(result, curve._replace(values=values), within)]
    _check_values(result, given, values, True)
    return create_axis_grid(result, given, _MOMENT_VALUE_COUNT, (values[0], values[-1]))


class MomentSearch:
    """The moments of `name` along `given`, by default over the supported range of the events.

    The parameters are those of `DerivedPosterior.moments`.
    """

    def __init__(
        self,
        result: Posterior,
        name: str,
        given: str,
        values: ArrayLike | None = None,
        redshift: float | None = None,
        within: Mapping[str, Interval] | None = None,
        thin: int | None = None,
    ) -> None:
        if values is None:
            values = _create_moment_grid(result, given, redshift, within)
        self._moments = moments(result, name, given, values, redshift, within, thin)
        mean, prior = self._moments.mean, get_cached_prior(result)
        _check_values(result, given, mean.values, False)
        if (is_empty := np.isnan(mean.draws).any(axis=(0, 1))).any():
            raise FasttriError(
                f"The population has no binaries at {given} = {mean.values[is_empty][0]:g}, so "
                f"{name} has no moments there. Pass values at which it has some."
            )
        prior_thin = compute_thinning(prior, max(mean.draws[..., 0].size, 200))
        self._prior = moments(prior, name, given, mean.values, mean.redshift, within, prior_thin)
        self._is_logarithmic = is_logarithmic(result, given)

    def find_change_point(self, moment: features.Moment) -> features.ChangePoint:
        """Measure the change point of the "mean" or the "width"."""
        if moment not in get_args(features.Moment):
            raise FasttriError(f"moment must be 'mean' or 'width'; got {moment!r}.")
        return features.measure_change_point(
            self._moments, self._prior, moment, self._is_logarithmic
        )
