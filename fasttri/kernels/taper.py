"""The low-mass taper S of Talbot and Thrane (2018), and its integral with a power law.

With x = (m - minimum) / width, S is 0 below x = 0, 1 above x = 1, and 1 / (1 + exp(g)) between,
where g = 1 / x - 1 / (1 - x).
"""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre

from fasttri.kernels.compiler import inlined, inner_kernel
from fasttri.kernels.simd import fill, load, maximum, minimum, precise_exp, reduce_sum, where
from fasttri.kernels.vector_math import log

#: The length of the Chebyshev series of `fit_taper_integral`, in three float64 vectors.
COEFFICIENT_COUNT = 24
_QUADRATURE_SIZE = 40
#: The quadrature omits the part of a taper that is this many e-folds below its end.
_LOG_RANGE = 16.0


def _create_quadrature() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return Chebyshev nodes x, a rule for ∫ S(t) dt / (x² S(x)) up to each, and the fit matrix."""

    def compute_log_taper(x: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, 1 / x - 1 / (1 - x))

    shifted = chebyshev.chebpts1(COEFFICIENT_COUNT)
    ends = (shifted + 1) / 2
    half_widths = (ends - 1 / (1 / ends + _LOG_RANGE)) / 2
    nodes, weights = (values[:, None] for values in legendre.leggauss(_QUADRATURE_SIZE))
    points = ends + half_widths * (nodes - 1)
    ratios = np.exp(compute_log_taper(points) - compute_log_taper(ends))
    fit_matrix = np.linalg.inv(chebyshev.chebvander(shifted, COEFFICIENT_COUNT - 1))
    return ends, points, weights * half_widths * ratios / ends**2, np.ascontiguousarray(fit_matrix)


_ENDS, _POINTS, _WEIGHTS, _FIT_MATRIX = _create_quadrature()


@inlined
def compute_taper_exponent(x: Any) -> Any:
    """Return g at the vector `x`, which is clipped to within (0, 1)."""
    x = minimum(maximum(x, 1e-9), 1.0 - 1e-9)
    return 1.0 / x - 1.0 / (1.0 - x)


@inlined
def compute_taper(x: Any) -> Any:
    """Return S at the vector `x`."""
    return where(0.0 >= x, 0.0, 1.0 / (1.0 + precise_exp(compute_taper_exponent(x))))  # noqa: SIM300


@inner_kernel
def _integrate_to_nodes(first: int, slope: float, min_mass: float, width: float) -> Any:
    inverse_end = 1.0 / (load(_ENDS, (first,)) * width + min_mass)
    total = fill(inverse_end, 0.0)
    for index in range(_QUADRATURE_SIZE):
        ratio = (load(_POINTS, (index, first)) * width + min_mass) * inverse_end
        total += load(_WEIGHTS, (index, first)) * precise_exp(log(ratio) * slope)
    return total


@inlined
def _fit_coefficient(degree: int, values: tuple) -> float:
    total = load(_FIT_MATRIX, (degree, 0)) * values[0] + load(_FIT_MATRIX, (degree, 8)) * values[1]
    return reduce_sum(total + load(_FIT_MATRIX, (degree, 16)) * values[2])


@inlined
def _fit_six_coefficients(first: int, values: tuple) -> tuple:
    return (
        _fit_coefficient(first, values), _fit_coefficient(first + 1, values),
        _fit_coefficient(first + 2, values), _fit_coefficient(first + 3, values),
        _fit_coefficient(first + 4, values), _fit_coefficient(first + 5, values),
    )  # fmt: skip


@inlined
def fit_taper_integral(slope: float, min_mass: float, width: float) -> tuple:
    """Return the `COEFFICIENT_COUNT` coefficients that `evaluate_taper_integral` takes."""
    values = (
        _integrate_to_nodes(0, slope, min_mass, width),
        _integrate_to_nodes(8, slope, min_mass, width),
        _integrate_to_nodes(16, slope, min_mass, width),
    )
    low = _fit_six_coefficients(0, values) + _fit_six_coefficients(6, values)
    return low + _fit_six_coefficients(12, values) + _fit_six_coefficients(18, values)


@inlined
def evaluate_taper_integral(x: Any, coefficients: tuple) -> Any:
    """Return ∫ (m(t) / m(x))^slope S(t) / S(x) dt from 0 to the vector `x` in [0, 1]."""
    doubled = x * 4.0 - 2.0
    current = previous = fill(x, 0.0)
    for degree in range(COEFFICIENT_COUNT - 1, 0, -1):  # Clenshaw's recurrence
        current, previous = doubled * current + (coefficients[degree] - previous), current
    return x * x * (doubled * current * 0.5 + (coefficients[0] - previous))
