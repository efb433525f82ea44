"""A second simulator of mock surveys, which shares no code with fasttri.

The data are Gaussian in ln M_det, q, ln d_L, the spin magnitudes and the tilts. Detection depends
on the data alone, so the posterior samples and the injections are consistent. Tables have
gwpopulation's columns.
"""

from typing import NamedTuple

import numpy as np
from astropy.cosmology import Planck15
from scipy import integrate, special, stats

TRUE_HYPER = {
    "q_cut": 0.7, "alpha_1": 3.0, "alpha_2": -1.0, "mu_chi": 0.15, "sigma_chi": 0.3,
    "xi_spin": 0.6, "mu_spin": 0.4, "sigma_spin": 0.9,
}  # fmt: skip
#: The measurement errors at a noise level of 1.
SPIN_ERRORS = {"a_1": 0.4, "a_2": 0.8, "cos_tilt_1": 0.7, "cos_tilt_2": 1.2}
_LOG_MASS_ERROR, _LOG_DISTANCE_ERROR, _MASS_RATIO_ERROR = 0.10, 0.28, 0.22
_MASS_EDGES, _REDSHIFT_EDGES = np.geomspace(6, 350, 701), np.linspace(0, 2.5, 701)
_MIN_MASS_2 = 3
_BATCH_SIZE = 2_000_000

_REDSHIFTS = np.linspace(1e-5, 12, 24001)
_DISTANCES = Planck15.luminosity_distance(_REDSHIFTS).value / 1e3
_LOG_DISTANCE_SLOPES = np.gradient(np.log(_DISTANCES), _REDSHIFTS)
_VOLUMES = 4 * np.pi * Planck15.differential_comoving_volume(_REDSHIFTS).value / 1e9


class Observations(NamedTuple):
    """The data of each source. `noise_level` multiplies all of its errors."""

    is_found: np.ndarray
    noise_level: np.ndarray
    log_mass: np.ndarray
    log_distance: np.ndarray
    mass_ratio: np.ndarray


def _create_normal(mean, width, low, high):
    return stats.truncnorm((low - mean) / width, (high - mean) / width, mean, width)


def compute_default_rate(total_mass, redshift):
    """Return a power law with a light peak, and a heavy peak that grows faster with redshift."""
    taper = 1 / (1 + (14 / total_mass) ** 10)
    power_law = (total_mass / 20) ** -2.6 * taper / (1 + (total_mass / 190) ** 6)
    light = 2.2 * np.exp(-0.5 * (np.log(total_mass / 18.5) / 0.14) ** 2)
    heavy = 0.045 * np.exp(-0.5 * (np.log(total_mass / 63) / 0.15) ** 2)
    return (power_law + light) * (1 + redshift) ** 2.2 + heavy * (1 + redshift) ** 4.5


def compute_mass_ratio_density(ratio, total_mass, hyper):
    """Return the broken power law of Eq. B1, normalised at each `total_mass`."""
    min_ratio, cut = _MIN_MASS_2 / (total_mass - _MIN_MASS_2), hyper["q_cut"]

    def integrate_power_law(slope, low, high):
        factor = special.exprel((slope + 1) * np.log(low / high))
        return cut * (high / cut) ** (slope + 1) * np.log(high / low) * factor

    area = integrate_power_law(hyper["alpha_1"], np.minimum(min_ratio, cut), cut)
    area += integrate_power_law(hyper["alpha_2"], np.maximum(min_ratio, cut), 1.0)
    with np.errstate(all="ignore"):
        shape = (ratio / cut) ** np.where(ratio < cut, hyper["alpha_1"], hyper["alpha_2"])
        return np.where(ratio > min_ratio, shape / area, 0.0)


def _observe_sources(total_mass, redshift, ratio, rng):
    count = len(total_mass)
    noise = rng.uniform(0.6, 1.3, count)
    log_mass = np.log(total_mass * (1 + redshift)) + _LOG_MASS_ERROR * noise * rng.normal(
        size=count
    )
    log_distance = np.log(np.interp(redshift, _REDSHIFTS, _DISTANCES))
    log_distance += _LOG_DISTANCE_ERROR * noise * rng.normal(size=count)
    observed_ratio = ratio + _MASS_RATIO_ERROR * noise * rng.normal(size=count)
    clipped, mass = np.clip(observed_ratio, 0.1, 1), np.exp(log_mass)
    horizon = 5.5 * (mass / 70) ** (5 / 6) / (1 + (mass / 210) ** 1.9)
    horizon = horizon * 2 * np.sqrt(clipped) / (1 + clipped)
    is_found = np.exp(log_distance) < horizon * rng.beta(2, 4, count) * 1.6
    return Observations(is_found, noise, log_mass, log_distance, observed_ratio)


class _GridSampler:
    """Draws from `compute_density(total_mass, redshift)` times dV/dz, constant in each cell."""

    def __init__(self, compute_density):
        masses, redshifts = ((x[1:] + x[:-1]) / 2 for x in (_MASS_EDGES, _REDSHIFT_EDGES))
        volumes = np.interp(redshifts, _REDSHIFTS, _VOLUMES)
        self._values = (compute_density(masses[:, None], redshifts) * volumes).ravel()
        counts = self._values * np.outer(np.diff(_MASS_EDGES), np.diff(_REDSHIFT_EDGES)).ravel()
        self.total, self._cdf = counts.sum(), np.cumsum(counts) / counts.sum()

    def draw_points(self, count, rng):
        """Return total masses, redshifts and their probability density."""
        cells = np.minimum(np.searchsorted(self._cdf, rng.random(count)), len(self._cdf) - 1)
        rows, columns = np.divmod(cells, len(_REDSHIFT_EDGES) - 1)
        masses = rng.uniform(_MASS_EDGES[rows], _MASS_EDGES[rows + 1])
        redshifts = rng.uniform(_REDSHIFT_EDGES[columns], _REDSHIFT_EDGES[columns + 1])
        return masses, redshifts, self._values[cells] / self.total


def _convert_to_primary_mass(table):
    jacobian = 1 + table["mass_ratio"]
    others = {name: values for name, values in table.items() if name != "total_mass"}
    return others | {"mass_1": table["total_mass"] / jacobian, "prior": table["prior"] * jacobian}


def _draw_posterior_samples(data, hyper, count, rng):
    """Sample a posterior. The prior is M_det² d_L³ in their logs, and otherwise flat."""
    mass_error, distance_error = np.multiply(
        [_LOG_MASS_ERROR, _LOG_DISTANCE_ERROR], data.noise_level
    )
    masses = np.exp(rng.normal(data.log_mass + 2 * mass_error**2, mass_error, count))
    distances = np.exp(rng.normal(data.log_distance + 3 * distance_error**2, distance_error, count))
    redshifts = np.interp(distances, _DISTANCES, _REDSHIFTS)
    ratios = _create_normal(data.mass_ratio, _MASS_RATIO_ERROR * data.noise_level, 0.02, 1)
    table = {"redshift": redshifts, "total_mass": masses / (1 + redshifts)}
    table["mass_ratio"] = ratios.rvs(count, rng)
    is_aligned = rng.random() < hyper["xi_spin"]
    for body in (1, 2):
        magnitude = _create_normal(hyper["mu_chi"], hyper["sigma_chi"], 0, 1).rvs(None, rng)
        tilts = _create_normal(hyper["mu_spin"], hyper["sigma_spin"], -1, 1)
        tilt = tilts.rvs(None, rng) if is_aligned else rng.uniform(-1, 1)
        for name, value, low in (f"a_{body}", magnitude, 0), (f"cos_tilt_{body}", tilt, -1):
            error = SPIN_ERRORS[name] * data.noise_level
            table[name] = _create_normal(rng.normal(value, error), error, low, 1).rvs(count, rng)
    jacobian = np.interp(redshifts, _REDSHIFTS, _LOG_DISTANCE_SLOPES) / table["total_mass"]
    return _convert_to_primary_mass(table | {"prior": masses**2 * distances**3 * jacobian / 4})


def simulate_events(
    event_count, sample_count, rng, rate=compute_default_rate, hyper=TRUE_HYPER, retain=None
):
    """Simulate detections of the volumetric `rate`, times the probability `retain(mass_2)`.

    Returns
    -------
    tables, sources, scale
        Each event's samples; the events' true values and `noise_level`; and the factor on `rate`
        at which `event_count` are expected in a year.
    """
    sampler = _GridSampler(lambda mass, redshift: rate(mass, redshift) / (1 + redshift))
    masses, redshifts, _ = sampler.draw_points(max(3_000_000, 1500 * event_count), rng)
    grid = np.linspace(0, 1, 4001)
    density = compute_mass_ratio_density(np.maximum(grid, 1e-9), 1e9, hyper)
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    min_levels = np.interp(_MIN_MASS_2 / (masses - _MIN_MASS_2), grid, cdf)
    ratios = np.interp(rng.uniform(min_levels, cdf[-1]), cdf, grid)
    data, primaries = _observe_sources(masses, redshifts, ratios, rng), masses / (1 + ratios)
    is_found = data.is_found
    if retain:
        is_found = is_found & (rng.random(len(masses)) < retain(primaries * ratios))
    indices = np.flatnonzero(is_found)[:event_count]
    assert len(indices) == event_count
    tables = [
        _draw_posterior_samples(Observations(*(x[index] for x in data)), hyper, sample_count, rng)
        for index in indices
    ]
    sources = {"mass_1": primaries, "redshift": redshifts, "mass_ratio": ratios}
    sources = {
        name: x[indices] for name, x in (sources | {"noise_level": data.noise_level}).items()
    }
    return tables, sources, event_count / (sampler.total * is_found.mean())


def simulate_injections(found_count, rng):
    """Return the table of `found_count` found injections, and the number generated."""

    def compute_density(mass, redshift):
        horizon = 0.35 + mass / 90
        return mass**-1.9 / (1 + (12 / mass) ** 3) * np.exp(-((redshift / horizon) ** 2) / 2)

    sampler, batches, generated_count, missing_count = (
        _GridSampler(compute_density),
        [],
        0,
        found_count,
    )
    while missing_count:
        masses, redshifts, density = sampler.draw_points(_BATCH_SIZE, rng)
        ratios = np.sqrt(rng.random(_BATCH_SIZE))
        is_found = _observe_sources(masses, redshifts, ratios, rng).is_found
        indices = np.flatnonzero(is_found)[:missing_count]
        missing_count -= len(indices)
        generated_count += _BATCH_SIZE if missing_count else indices[-1] + 1
        batches.append(np.array([masses, redshifts, ratios, density * 2 * ratios])[:, indices])
    names = "total_mass", "redshift", "mass_ratio", "prior"
    table, magnitudes = (
        dict(zip(names, np.hstack(batches), strict=True)),
        _create_normal(0, 0.5, 0, 1),
    )
    for body in (1, 2):
        table[f"a_{body}"] = magnitudes.rvs(found_count, rng)
        table[f"cos_tilt_{body}"] = rng.uniform(-1, 1, found_count)
        table["prior"] = table["prior"] * magnitudes.pdf(table[f"a_{body}"]) / 2
    return _convert_to_primary_mass(table), int(generated_count)
