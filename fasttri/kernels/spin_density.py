"""The joint density of the aligned and in-plane spins of an isotropic binary, in closed form.

Spins are in units of the largest magnitude. One body's aligned spin z and in-plane spin p have the
density f(z, p) = p / (2 (z² + p²)) on the half disc. Its integral over p up to P is

    G(z, P) = ln(min(z² + P², 1) / z²) / 4.

With z = p tan φ, f dz = dφ / 2, and the integral of ln|z - w|² dφ is a sum of dilogarithms.
"""

import cmath
import math

import numpy as np
from scipy.special import bernoulli, factorial

from fasttri.kernels.compiler import allocating_kernel, inner_kernel

#: B_2n / (2n + 1)! for n = 8 down to 1, in the series of Li2(x) in -ln(1 - x).
_SERIES = (bernoulli(16) / factorial(np.arange(1, 18)))[:1:-2].copy()


@inner_kernel
def _compute_imaginary_dilogarithm(x: complex) -> float:
    """Return Im Li2(`x`) for |x| <= 1. SciPy's complex `spence` takes 20 times as long."""
    if x == 1.0:
        return 0.0
    log_complement, is_reflected = cmath.log(1.0 - x), x.real > 0.5
    u = -cmath.log(x) if is_reflected else -log_complement
    total = 0j
    for coefficient in _SERIES:
        total = (total + coefficient) * u * u
    total = u * (1.0 - u / 4.0 + total)
    return (u * log_complement - total).imag if is_reflected else total.imag


@inner_kernel
def _integrate_log_distance(
    in_plane: float, pole: complex, slope: float, start: float, stop: float
) -> float:
    """Integrate ln|`slope` (z - `pole`)|² dφ from z = `start` to `stop`, where Im `pole` >= 0."""
    if start >= stop:
        return 0.0
    total, upper = 0.0, pole + 1j * in_plane
    ratio, log_scale = (pole - 1j * in_plane) / upper, 2.0 * math.log(slope * abs(upper))
    for aligned, sign in ((start, -1.0), (stop, 1.0)):
        phase = -complex(in_plane, -aligned) / complex(in_plane, aligned)
        total += sign * (
            math.atan2(aligned, in_plane) * log_scale
            + _compute_imaginary_dilogarithm(ratio * phase)
            - _compute_imaginary_dilogarithm(phase)
        )
    return total


@allocating_kernel
def integrate_spin_density(arguments: np.ndarray) -> np.ndarray:
    """Integrate f(z, p) G(slope (centre - z), P) over z up to a limit.

    Parameters
    ----------
    arguments
        Shape (5, n): p > 0, P, centre, slope > 0 and the upper limit of z.

    Returns
    -------
    ndarray of shape (n,)
        The integrals, which are 0 where p >= 1.
    """
    integrals = np.empty(arguments.shape[1])
    for row in range(len(integrals)):
        in_plane, other_limit = arguments[0, row], arguments[1, row]
        centre, slope = arguments[2, row], arguments[3, row]
        max_aligned = math.sqrt(max(1.0 - in_plane**2, 0.0))
        start = max(-max_aligned, centre - 1.0 / slope)
        stop = min(max_aligned, centre + 1.0 / slope, arguments[4, row])
        # Within this distance of the centre, the minimum in G is not 1.
        radius = math.sqrt(max(1.0 - other_limit**2, 0.0)) / slope
        inner_start, inner_stop = max(start, centre - radius), min(stop, centre + radius)
        pole = complex(centre, other_limit / slope)
        integral = _integrate_log_distance(in_plane, pole, slope, inner_start, inner_stop)
        integral -= _integrate_log_distance(in_plane, complex(centre, 0.0), slope, start, stop)
        integrals[row] = max(integral / 8.0, 0.0)
    return integrals
