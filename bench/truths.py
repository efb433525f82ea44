"""Smooth populations in total mass and redshift, and mock surveys of them from two simulators."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import fasttri
from bench import second_simulator
from fasttri.mock.truth import compute_growing_peak_rate

#: Uninformative spin distributions, which keep the Monte Carlo variance small with few samples.
UNINFORMATIVE_SPINS = {"spin_magnitude": "uniform", "spin_tilt": "isotropic"}


def simulate_independent_survey(seed, n_events=153, n_samples=4000, n_found=1_000_000, **truth):
    """Return a `Catalog` from the second simulator, and the scale factor of its rate."""
    rng = np.random.default_rng(seed)
    tables, _, scale = second_simulator.simulate_events(n_events, n_samples, rng, **truth)
    found, total_generated = second_simulator.simulate_injections(n_found, rng)
    return fasttri.Catalog.from_tables(tables, found, total_generated, 1.0), scale


def _compute_log_gaussian(mass, centre, width):
    return np.exp(-0.5 * (np.log(mass / centre) / width) ** 2)


def _compute_tapered_power_law(mass, slope):
    return (mass / 20) ** slope / (1 + (14 / mass) ** 10) / (1 + (mass / 140) ** 4)


def compute_drifting_peak_rate(total_mass, redshift):
    """Return a rate whose high-mass peak moves from 55 to 80 solar masses over z = 0 to 1."""
    high_mass_term = 0.06 * _compute_log_gaussian(
        total_mass, 55 + 25 * np.minimum(redshift, 1.5), 0.17
    )
    low_mass_term = 0.6 * _compute_tapered_power_law(total_mass, -2.8) + _compute_log_gaussian(
        total_mass, 20, 0.15
    )
    return (low_mass_term + high_mass_term) * (1 + redshift) ** 2.5


def compute_evolving_slope_rate(total_mass, redshift, tilt=2.5):
    """Return a rate whose mass spectrum flattens with redshift."""
    spectrum = _compute_tapered_power_law(total_mass, -3.2) * (
        1 + 1.5 * _compute_log_gaussian(total_mass, 65, 0.25)
    )
    return spectrum * (1 + redshift) ** (2 + tilt * np.log(total_mass / 40))


def compute_plateau_rate(total_mass, redshift):
    """Return a separable rate whose mass spectrum has a peak, a plateau and a steep cutoff."""
    plateau = 0.09 / (1 + (14 / total_mass) ** 10) / (1 + (total_mass / 72) ** 7)
    return (plateau + 1.3 * _compute_log_gaussian(total_mass, 19, 0.22)) * (1 + redshift) ** 3


class Population(NamedTuple):
    rate: Callable | None  # None selects the independent simulator's default
    simulator: str
    #: Two masses, chosen before any fit; the rate grows faster at the first. None if separable.
    contrast: tuple[float, float] | None
    tuned_on: bool


POPULATIONS = {
    "fixed": Population(partial(compute_growing_peak_rate, growth=0), "own", None, True),
    "growing": Population(compute_growing_peak_rate, "own", (70, 40), True),
    "drifting": Population(compute_drifting_peak_rate, "own", (85, 55), True),
    "plateau": Population(compute_plateau_rate, "second", None, False),
    "two peaks": Population(None, "second", (63, 35), False),
    "tilting": Population(compute_evolving_slope_rate, "own", (90, 30), False),
}
#: For surveys of 1,000 events. These need a variance cut above 1, under which the rate can
#: diverge at an event in a region without injections from the independent simulator.
LARGE_SURVEY_POPULATIONS = {
    "fixed": POPULATIONS["fixed"],
    "shelf": Population(compute_plateau_rate, "own", None, False),
    "surging": Population(partial(compute_growing_peak_rate, growth=8), "own", (70, 40), False),
    "flipping": Population(partial(compute_evolving_slope_rate, tilt=5.0), "own", (90, 30), False),
    "growing": POPULATIONS["growing"],
    "tilting": POPULATIONS["tilting"],
}
ALL_POPULATIONS = POPULATIONS | LARGE_SURVEY_POPULATIONS


def simulate_population_survey(name, seed, n_events, n_samples, n_injections):
    """Return a mock with uniform isotropic spins, and its true rate(total_mass, redshift)."""
    rate, simulator, *_ = ALL_POPULATIONS[name]
    if simulator == "own":
        truth = fasttri.Truth.from_rate(rate, **UNINFORMATIVE_SPINS)
        return fasttri.simulate(truth, n_events, n_samples, n_injections, seed=seed), rate
    rate = rate or second_simulator.compute_default_rate
    hyper = second_simulator.TRUE_HYPER | {"sigma_chi": 100.0, "xi_spin": 0.0}
    size = n_events, n_samples, n_injections
    catalog, scale = simulate_independent_survey(seed, *size, rate=rate, hyper=hyper)
    return catalog, lambda mass, redshift: scale * rate(mass, redshift)
