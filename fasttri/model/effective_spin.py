"""The distribution of the component spins at a given effective spin.

A model of chi_eff leaves the other spin variables as they would be for isotropic spins with
magnitudes uniform up to `MAX_SPIN`.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import spence, xlogy

#: Parameter estimation stops at this spin magnitude, so a model of chi_eff must stop there too.
MAX_SPIN = 0.99
#: The distribution of one aligned spin at a given chi_eff is tabulated in this many cells.
_CELL_COUNT = 48


def compute_chi_eff(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the mass-weighted mean of the aligned spins in each row."""
    mass_ratio = columns["mass_ratio"]
    aligned = [columns[f"a_{body}"] * columns[f"cos_tilt_{body}"] for body in (1, 2)]
    return (aligned[0] + mass_ratio * aligned[1]) / (1 + mass_ratio)


def compute_isotropic_chi_eff_density(chi_eff: np.ndarray, mass_ratio: np.ndarray) -> np.ndarray:
    """Return p(chi_eff | q) for isotropic spins with magnitudes uniform up to `MAX_SPIN`.

    With spins in units of the largest, each aligned component has the density -ln|s| / 2. The
    density of t = s1 + q s2 is their convolution, whose antiderivative holds a dilogarithm.

    Parameters
    ----------
    chi_eff, mass_ratio
        The (n,) effective spins and mass ratios.

    Returns
    -------
    np.ndarray
        The (n,) densities per unit chi_eff.
    """
    t = np.maximum(np.abs(chi_eff) * (1 + mass_ratio) / MAX_SPIN, 1e-12)
    log_t, log_ratio = np.log(t), np.log(mass_ratio)

    def compute_antiderivative(s: np.ndarray) -> np.ndarray:
        """Return that of ln|s| ln|(t - s) / q|, written in u = s / t."""
        u = s / t
        u_log_u, v_log_v = xlogy(u, np.abs(u)), xlogy(1 - u, np.abs(1 - u))
        log_u = np.log(np.where(u == 0, 1.0, np.abs(u)))
        real_dilogarithm = np.where(
            u <= 1,
            spence(1 - np.minimum(u, 1)),
            np.pi**2 / 3 - log_u**2 / 2 - spence(1 - 1 / np.maximum(u, 1)),
        )
        product = v_log_v * (1 - log_u) - u_log_u + 2 * u - real_dilogarithm
        rest = log_t - log_ratio
        return t * (product + rest * (u_log_u - u) - log_t * (v_log_v + u) + log_t * rest * u)

    start, stop = np.maximum(-1.0, t - mass_ratio), np.minimum(1.0, t + mass_ratio)
    integral = np.where(
        start < stop, compute_antiderivative(stop) - compute_antiderivative(start), 0.0
    )
    return np.maximum(integral, 0.0) * (1 + mass_ratio) / (4 * mass_ratio * MAX_SPIN)


def has_allowed_spins(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return whether both spin magnitudes of each row are at most `MAX_SPIN`."""
    return np.maximum(columns["a_1"], columns["a_2"]) <= MAX_SPIN


def draw_component_spins(table: Mapping[str, np.ndarray], uniforms: np.ndarray) -> list[np.ndarray]:
    """Return a_1, a_2, cos_tilt_1 and cos_tilt_2 at each row's chi_eff, from (4, n) `uniforms`.

    Parameters
    ----------
    table
        The (n,) columns `chi_eff` and `mass_ratio`.
    uniforms
        The (4, n) uniform variates in [0, 1).

    Returns
    -------
    list[np.ndarray]
        Four dimensionless (n,) arrays.
    """
    ratio = table["mass_ratio"]
    total = table["chi_eff"] * (1 + ratio) / MAX_SPIN  # s1 + q s2
    low, high = np.maximum((total - 1) / ratio, -1), np.minimum((total + 1) / ratio, 1)
    midpoints = (np.arange(_CELL_COUNT)[:, None] + 0.5) / _CELL_COUNT
    second = (low + midpoints * (high - low)).astype(np.float32)
    first = total.astype(np.float32) - ratio.astype(np.float32) * second
    cdf = np.cumsum(np.log(np.abs(first) + 1e-9) * np.log(np.abs(second) + 1e-9), axis=0)
    cells = np.sum(cdf[:-1] < uniforms[0] * cdf[-1], axis=0)
    second = low + (cells + uniforms[1]) / _CELL_COUNT * (high - low)
    aligned = np.clip([total - ratio * second, second], -1, 1)
    magnitudes = np.maximum(np.abs(aligned), 1e-300) ** uniforms[2:4]  # their density is ~ 1 / a
    return [*(MAX_SPIN * magnitudes), *(aligned / magnitudes)]
