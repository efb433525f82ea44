"""The region of (mass, mass ratio) in which several mass variables lie within their bounds.

The ratio of any two mass variables is monotonic in the mass ratio. So at a fixed value of one of
them, the region is an interval of the mass ratio.
"""

from collections.abc import Mapping
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np

from fasttri.model.variables import compute_mass_per_primary

#: The (low, high) of each mass variable. Each is a number or an array, and they broadcast.
MassBounds = Mapping[str, tuple[Any, Any]]

_LOG_MASS_RATIOS = -(np.linspace(4, 0, 4097) ** 2)  # densest at 1, where some ratios are flat


def compute_mass_quotient(numerator: str, denominator: str, mass_ratio: Any) -> Any:
    """Return one mass variable over another; at fixed `mass_ratio` it is also their Jacobian.

    Parameters
    ----------
    numerator, denominator
        The names of the mass variables.
    mass_ratio
        The mass ratios, in (0, 1].

    Returns
    -------
    Any
        The dimensionless quotient, broadcastable to `mass_ratio`.
    """
    return compute_mass_per_primary(numerator, mass_ratio) / compute_mass_per_primary(
        denominator, mass_ratio
    )


@cache
def _tabulate_log_quotient(numerator: str, denominator: str) -> np.ndarray:
    return np.log(compute_mass_quotient(numerator, denominator, np.exp(_LOG_MASS_RATIOS)))


def bound_mass_ratio(bounds: MassBounds, low: Any, high: Any) -> tuple[Any, Any]:
    """Narrow [`low`, `high`] to the mass ratios at which some binary satisfies all `bounds`.

    The returned limits are equal where there is none.

    Parameters
    ----------
    bounds
        The (low, high) limits in solar masses, by mass variable.
    low, high
        The initial mass ratio limits, as scalars or arrays.

    Returns
    -------
    tuple[Any, Any]
        The lower and upper mass ratio limits.
    """
    for upper_name, lower_name in permutations(bounds, 2):
        largest, smallest = bounds[upper_name][1], bounds[lower_name][0]
        if np.all(np.isinf(largest)) or not np.any(smallest):
            continue
        table, limit = _tabulate_log_quotient(upper_name, lower_name), np.log(largest / smallest)
        if table[-1] > table[0]:
            high = np.minimum(high, np.exp(np.interp(limit, table, _LOG_MASS_RATIOS)))
        else:
            low = np.maximum(low, np.exp(np.interp(-limit, -table, _LOG_MASS_RATIOS)))
    return low, np.maximum(low, high)


def bound_mass(name: str, bounds: MassBounds, low_ratio: Any, high_ratio: Any) -> tuple[Any, Any]:
    """Return limits of the mass variable `name`, given `bounds` and a range of mass ratios.

    Parameters
    ----------
    name
        A key of `bounds`.
    bounds
        The (low, high) limits in solar masses, by mass variable.
    low_ratio, high_ratio
        The mass ratio limits, as scalars or arrays.

    Returns
    -------
    tuple[Any, Any]
        The lower and upper limits, in solar masses.
    """
    low, high = bounds[name]
    ends = np.maximum(np.broadcast_arrays(low_ratio, high_ratio), np.exp(_LOG_MASS_RATIOS[0]))
    for other, (smallest, largest) in bounds.items():
        if other != name:
            quotients = compute_mass_quotient(name, other, ends)
            low = np.maximum(low, smallest * quotients.min(axis=0))
            high = np.minimum(high, largest * quotients.max(axis=0))
    return low, high
