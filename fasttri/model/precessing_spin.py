"""The distribution of the component spins at a given chi_p, or at a given chi_eff and chi_p.

The remaining spin variables are as for isotropic spins with magnitudes uniform up to `MAX_SPIN`.
chi_p = max(p_1, k p_2) for the in-plane spins p_i, so each density is a sum of two parts, one for
each body that can set the maximum. Private functions take spins in units of `MAX_SPIN`.
"""

from collections.abc import Mapping

import numpy as np

from fasttri.kernels.spin_density import integrate_spin_density
from fasttri.model.effective_spin import MAX_SPIN, compute_chi_eff, has_allowed_spins

Columns = Mapping[str, np.ndarray]

_MIN_IN_PLANE_SPIN = 1e-9
_BISECTION_COUNT = 30
_QUANTILE_KNOTS = np.linspace(0, 1, 4097)


def compute_secondary_coefficient(mass_ratio: np.ndarray) -> np.ndarray:
    """Return k, the factor on the secondary's in-plane spin in chi_p."""
    return mass_ratio * (4 * mass_ratio + 3) / (4 + 3 * mass_ratio)


def compute_chi_p(columns: Columns) -> np.ndarray:
    """Return the effective precessing spin (Schmidt et al. 2015) in each row."""
    first, second = (
        columns[f"a_{body}"] * np.sqrt(np.maximum(1 - columns[f"cos_tilt_{body}"] ** 2, 0))
        for body in (1, 2)
    )
    return np.maximum(first, compute_secondary_coefficient(columns["mass_ratio"]) * second)


def compute_max_partner_spin(spin: np.ndarray) -> np.ndarray:
    """Return the largest chi_p at chi_eff = `spin`, or the largest |chi_eff| at chi_p = `spin`.

    Every mass ratio can reach this half disc, and only some can reach beyond it. A joint model
    ends there, since otherwise it would cut off the mass ratio's distribution.
    """
    return np.sqrt(np.maximum(MAX_SPIN**2 - np.square(spin), 0.0))


def has_allowed_joint_spins(columns: Columns) -> np.ndarray:
    """Return whether each row lies within the support of a model of both chi_eff and chi_p."""
    max_chi_p = compute_max_partner_spin(compute_chi_eff(columns))
    return has_allowed_spins(columns) & (compute_chi_p(columns) <= max_chi_p)


def _compute_in_plane_limits(chi_p: np.ndarray, mass_ratio: np.ndarray) -> np.ndarray:
    """Return the (2, n) in-plane spin at which each body gives `chi_p`."""
    first = np.maximum(chi_p / MAX_SPIN, _MIN_IN_PLANE_SPIN)
    return np.array([first, first / compute_secondary_coefficient(mass_ratio)])


def _compute_in_plane_cdf(spin: np.ndarray) -> np.ndarray:
    """Integrate the density of one in-plane spin, which is arccos(`spin`)."""
    spin = np.minimum(spin, 1)
    return spin * np.arccos(spin) + spin**2 / (1 + np.sqrt(1 - spin**2))


def _compute_marginal_parts(limits: np.ndarray) -> np.ndarray:
    """Return each body's (2, n) part of p(chi_p | q)."""
    densities = np.arccos(np.minimum(limits, 1)) * limits / (limits[0] * MAX_SPIN)
    return densities * _compute_in_plane_cdf(limits[::-1])


def _create_joint_arguments(table: Columns) -> np.ndarray:
    """Return the (2, 5, n) arguments of `integrate_spin_density`, for each body as the maximum."""
    ratio = table["mass_ratio"]
    first, second = _compute_in_plane_limits(table["chi_p"], ratio)
    total, upper = table["chi_eff"] * (1 + ratio) / MAX_SPIN, np.ones(len(ratio))
    return np.array(
        [[first, second, total, 1 / ratio, upper], [second, first, total / ratio, ratio, upper]]
    )


def _compute_joint_parts(arguments: np.ndarray, mass_ratio: np.ndarray) -> np.ndarray:
    """Return each body's (2, n) part of p(chi_eff, chi_p | q)."""
    jacobians = np.array([mass_ratio, compute_secondary_coefficient(mass_ratio)])
    integrals = np.array([integrate_spin_density(part) for part in arguments])
    return integrals * (1 + mass_ratio) / (jacobians * MAX_SPIN**2)


def compute_isotropic_chi_p_density(table: Columns) -> np.ndarray:
    """Return p(chi_p | q) at the (n,) columns `chi_p` and `mass_ratio` of `table`."""
    limits = _compute_in_plane_limits(table["chi_p"], table["mass_ratio"])
    return _compute_marginal_parts(limits).sum(axis=0)


def compute_isotropic_joint_density(table: Columns) -> np.ndarray:
    """Return p(chi_eff, chi_p | q) at the (n,) columns `chi_eff`, `chi_p` and `mass_ratio`."""
    return _compute_joint_parts(_create_joint_arguments(table), table["mass_ratio"]).sum(axis=0)


def _convert_to_components(
    aligned: np.ndarray, in_plane: np.ndarray, is_primary: np.ndarray
) -> list[np.ndarray]:
    """Return the four component spins. Row 0 of the inputs is the body that sets chi_p."""
    aligned, in_plane = (np.where(is_primary, spins, spins[::-1]) for spins in (aligned, in_plane))
    magnitudes = np.maximum(np.hypot(aligned, in_plane), 1e-300)
    return [*(MAX_SPIN * np.minimum(magnitudes, 1)), *(aligned / magnitudes)]


def draw_spins_given_chi_p(table: Columns, uniforms: np.ndarray) -> list[np.ndarray]:
    """Return the four (n,) component spins at each row's chi_p, from (4, n) `uniforms`."""
    limits = _compute_in_plane_limits(table["chi_p"], table["mass_ratio"])
    parts = _compute_marginal_parts(limits)
    is_primary = uniforms[0] * parts.sum(axis=0) <= parts[0]
    in_plane = np.minimum(np.where(is_primary, limits, limits[::-1]), 1)
    probabilities = uniforms[1] * _compute_in_plane_cdf(in_plane[1])
    quantiles = np.interp(probabilities, _compute_in_plane_cdf(_QUANTILE_KNOTS), _QUANTILE_KNOTS)
    in_plane[1] = np.minimum(quantiles, in_plane[1])
    aligned = in_plane * np.tan((2 * uniforms[2:4] - 1) * np.arccos(in_plane))
    return _convert_to_components(aligned, in_plane, is_primary)


def draw_spins_given_both(table: Columns, uniforms: np.ndarray) -> list[np.ndarray]:
    """Return the four (n,) component spins at each row's chi_eff and chi_p, from `uniforms`."""
    arguments = _create_joint_arguments(table)
    parts = _compute_joint_parts(arguments, table["mass_ratio"])
    is_primary = uniforms[0] * parts.sum(axis=0) <= parts[0]
    arguments = np.where(is_primary, arguments[0], arguments[1])
    target = uniforms[1] * integrate_spin_density(arguments)
    in_plane, other_limit, centre, slope, aligned = arguments  # views
    aligned[:] = 0.0
    for step in 0.5 ** np.arange(1, _BISECTION_COUNT + 1):
        aligned += np.where(integrate_spin_density(arguments) < target, step, -step)
    other_aligned = np.clip(slope * (centre - aligned), -1, 1)
    square = np.maximum(other_aligned**2, 1e-300)
    ratio = np.minimum(square + other_limit**2, 1) / square
    other_in_plane = np.sqrt(square * (ratio ** uniforms[2] - 1))
    return _convert_to_components(
        np.array([aligned, other_aligned]), np.array([in_plane, other_in_plane]), is_primary
    )
