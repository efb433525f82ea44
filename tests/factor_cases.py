"""Densities as users write them, for the tests of compiled factors."""

import math

import numba
import numpy as np
from scipy import special, stats

from fasttri import Factor

GAUSSIAN = {"mu": (0, 1), "sigma": (0.005, 1)}
GRID = np.linspace(0, 1, 201)


def compute_power_law(a_1, a_2, power):
    return (power + 1) ** 2 * ((1 - a_1) * (1 - a_2)) ** power


@numba.njit
def compute_truncated_normal(x, mu, sigma, low):
    if sigma <= 0:
        raise ValueError("sigma must be positive")
    scale = sigma * math.sqrt(2)
    area = (math.erf((1 - mu) / scale) - math.erf((low - mu) / scale)) / 2
    return np.exp(-0.5 * ((x - mu) / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi) * area)


@numba.njit
def compute_gaussian_njit(a_1, a_2, mu, sigma):
    first = compute_truncated_normal(a_1, mu, sigma, 0.0)
    return first * compute_truncated_normal(a_2, mu, sigma, 0.0)


def compute_gaussian_scipy(a_1, a_2, mu, sigma):
    distribution = stats.truncnorm(-mu / sigma, (1 - mu) / sigma, loc=mu, scale=sigma)
    return distribution.pdf(a_1) * distribution.pdf(a_2)


def compute_gaussian_from_cdf(a_1, a_2, mu, sigma):
    area = stats.norm.cdf(1, mu, sigma) - stats.norm.cdf(0, mu, sigma)
    return np.exp(stats.norm.logpdf(a_1, mu, sigma)) * stats.norm.pdf(a_2, mu, sigma) / area**2


def compute_beta(a_1, a_2, first, second):
    return stats.beta.pdf(a_1, first, second) * stats.beta.pdf(a_2, first, second)


def compute_tilt_mixture(cos_tilt_1, cos_tilt_2, fraction, sigma):
    aligned = compute_truncated_normal(cos_tilt_1, 1.0, sigma, -1.0)
    aligned *= compute_truncated_normal(cos_tilt_2, 1.0, sigma, -1.0)
    return (1 - fraction) / 4 + fraction * aligned


@numba.njit
def compute_ratio_in_loop(mass_ratio, mass_1, slope):
    density = np.zeros(len(mass_ratio))
    for row in numba.prange(mass_ratio.size):
        low = 3.0 / mass_1[row]
        if mass_ratio[row] <= low or low >= 1:
            continue
        area = -math.log(low) if slope == -1 else (1 - low ** (slope + 1)) / (slope + 1)
        density[row] = mass_ratio[row] ** slope / area
    return density


def compute_masked_beta(a_1, first, second, largest):
    density, inside = np.zeros_like(a_1), (a_1 > 0) & ~(a_1 >= largest)
    scaled = a_1[inside] / largest
    density[inside] = scaled ** (first - 1) * (1 - scaled) ** (second - 1)
    density /= special.beta(first, second) * largest
    return density


def compute_correlated_spin(chi_eff, mass_ratio, mean, trend, log_width):
    mu, sigma = mean + trend * (mass_ratio - 0.5), 10 ** (log_width - 0.3 * mass_ratio)
    area = special.erf((1 - mu) / sigma / 2**0.5) + special.erf((1 + mu) / sigma / 2**0.5)
    return np.sqrt(2 / np.pi) / sigma * np.exp(-((chi_eff - mu) ** 2) / (2 * sigma**2)) / area


def compute_with_quadrature(a_1, edge, power):
    def compute_shape(x):
        return (1 + x) ** power * special.expit((edge - x) / 0.1)

    return compute_shape(a_1) / np.trapezoid(compute_shape(GRID), GRID)


def compute_with_moving_grid(a_1, largest, rate):
    grid = np.linspace(0, largest, 101)
    area = np.trapezoid(np.exp(-rate * grid), grid)
    return np.where(a_1 < largest, np.exp(-rate * a_1), 0) / area


def compute_steep_mixture(mass_1, slope):
    """Both terms are beyond the range of float32."""
    area = (400 ** (slope + 1) - 1) / (slope + 1) + (400 ** (slope + 2) - 1) / (slope + 2)
    return (mass_1**slope + mass_1 ** (slope + 1)) / area


def compute_piecewise(a_1, edge, power):
    shape = np.select([a_1 < edge, a_1 < 0.9], [np.exp2(a_1 * power), np.clip(a_1, edge, None)], 2)
    step = np.heaviside(a_1 - edge / 2, 1) + np.nan_to_num((a_1 - edge) ** 1.5)
    return shape * step * np.exp(np.logaddexp(-a_1 * power, 1 if np.isclose(power, 0) else -edge))


@numba.vectorize
def compute_step(x, edge):
    return 1 / edge if x < edge else 0.0


BETA = {"first": (1, 10), "second": (1, 10)}
SPINS, TILTS = ["a_1", "a_2"], ["cos_tilt_1", "cos_tilt_2"]
TRACEABLE = {
    "power law": Factor(compute_power_law, SPINS, {"power": (0, 6)}),
    "njit helpers": Factor(compute_gaussian_njit, SPINS, GAUSSIAN),
    "truncnorm": Factor(compute_gaussian_scipy, SPINS, GAUSSIAN),
    "norm": Factor(compute_gaussian_from_cdf, SPINS, {"mu": (0, 1), "sigma": (0, 1)}),
    "beta": Factor(compute_beta, SPINS, BETA),
    "mixture": Factor(compute_tilt_mixture, TILTS, {"fraction": (0, 1), "sigma": (0.1, 4)}),
    "row loop": Factor(compute_ratio_in_loop, ["mass_ratio", "mass_1"], {"slope": (-1, 12)}),
    "masks": Factor(compute_masked_beta, "a_1", BETA | {"largest": (0.5, 1)}),
    "erf of rows": Factor(
        compute_correlated_spin,
        ["chi_eff", "mass_ratio"],
        {"mean": (-0.3, 0.3), "trend": (-1, 1), "log_width": (-1.5, 0.5)},
    ),
    "quadrature": Factor(compute_with_quadrature, "a_1", {"edge": (0.2, 1), "power": (-5, 5)}),
    "moving grid": Factor(compute_with_moving_grid, "a_1", {"largest": (0.5, 1), "rate": (0, 9)}),
    "float32 overflow": Factor(compute_steep_mixture, "mass_1", {"slope": (0, 30)}),
    "piecewise": Factor(compute_piecewise, "a_1", {"edge": (0.1, 0.8), "power": (0, 3)}),
    "vectorize": Factor(lambda a_1, edge: compute_step(a_1, edge), "a_1", {"edge": (0.1, 1)}),
    "no parameters": Factor(lambda a_1: np.interp(a_1, [0, 1], [2, 0]), "a_1"),
    "constant": Factor(lambda a_1, height: np.full(len(a_1), height), "a_1", {"height": 1.0}),
}
