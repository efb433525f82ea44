"""Populations with one feature in a spin or in the secondary mass, and mock surveys of them.

In both simulators detection does not depend on the spins, so they are drawn for detected events.
Neither the spins nor the true values use fasttri's induced priors.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import stats

import fasttri
from bench import second_simulator
from bench.truths import UNINFORMATIVE_SPINS
from fasttri.data.tables import Event, Injections
from fasttri.mock.detector import draw_isotropic_spins, simulate_posterior_samples
from fasttri.mock.survey import draw_found_injections, resample_detections
from fasttri.mock.truth import compute_growing_peak_rate
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import SPINS, compute_variable, select_rows

EVENT_COUNT = 153
#: The redshift at which rates are compared.
REDSHIFT = 0.2
BOUNDS = {
    "mass_1": (3, 150), "mass_2": (3, 150), "mass_ratio": (0.1, 1), "redshift": (0, 1.9),
    "chi_eff": (-1, 1), "chi_p": (0, 1), "a_1": (0, 1), "cos_tilt_1": (-1, 1),
}  # fmt: skip
#: The values of each conditioning variable. Masses within 20% of a sharp edge are not scored.
GIVEN_VALUES = {
    "mass_1": (10, 20, 30, 55, 70),
    "mass_ratio": (0.4, 0.6, 0.8, 0.95),
    "redshift": (0.1, 0.3, 0.6, 0.9),
}
_OWN_RATE = partial(compute_growing_peak_rate, growth=0)


class AxisPopulation(NamedTuple):
    """The distribution of the variable `name` at each value of the variable `given`."""

    name: str
    given: str
    #: Draws the spin variable from (values of `given`, rng). None leaves the spins isotropic.
    draw: Callable | None
    is_null: bool = False
    #: The mass at which the distribution changes abruptly.
    edge: float | None = None
    #: The factor on the rate where the secondary mass is above `edge`.
    gap_depth: float = 1.0


def _draw_normal(mean, width, given, rng, bounds=(-0.95, 0.95)):
    """Draw from a truncated normal, whose `mean` and `width` may be functions of `given`."""
    mean, width = (value(given) if callable(value) else value for value in (mean, width))
    low, high = ((bound - mean) / width for bound in bounds)
    return stats.truncnorm.ppf(rng.random(len(given)), low, high, mean, width)


def _create_normal(mean, width, bounds=(-0.95, 0.95)):
    return partial(_draw_normal, mean, width, bounds=bounds)


def _create_uniform(low, high):
    return lambda given, rng: rng.uniform(low, high, len(given))


def _create_transition(name, edge, draw_below, draw_above):
    def draw(masses, rng):
        return np.where(masses < edge, draw_below(masses, rng), draw_above(masses, rng))

    return AxisPopulation(name, "mass_1", draw, edge=edge)


_create_positive_normal = partial(_create_normal, bounds=(0, 0.98))
_create_tilt_normal = partial(_create_normal, bounds=(-1, 1))

#: The populations on which the default priors were chosen.
TUNING_POPULATIONS = {
    "step": _create_transition(
        "chi_eff", 42, _create_normal(0.05, 0.09), _create_uniform(-0.4, 0.6)
    ),
    "narrow": AxisPopulation("chi_eff", "mass_1", _create_normal(0.04, 0.09), True),
    "broadening": AxisPopulation(
        "chi_eff", "redshift", _create_normal(0.04, lambda z: 0.07 + 0.16 * z)
    ),
    "sloping": AxisPopulation(
        "chi_eff", "mass_ratio", _create_normal(lambda q: 0.4 * (1 - q), 0.08)
    ),
    "magnitude_step": _create_transition(
        "a_1", 42, _create_positive_normal(0.15, 0.18), _create_positive_normal(0.65, 0.15)
    ),
    "precession_step": _create_transition(
        "chi_p", 42, _create_positive_normal(0.22, 0.13), _create_positive_normal(0.55, 0.2)
    ),
    "shallow_gap": AxisPopulation("mass_2", "mass_1", None, edge=40, gap_depth=0.1),
}
#: The populations on which they are judged.
JUDGING_POPULATIONS = {
    "transition": _create_transition(
        "chi_eff", 45, _create_normal(0.0, 0.08), _create_uniform(-0.5, 0.5)
    ),
    "width_with_redshift": AxisPopulation(
        "chi_eff", "redshift", _create_normal(0.03, lambda z: 0.081 * 2.14 ** ((z - 0.2) / 0.8))
    ),
    "mean_with_ratio": AxisPopulation(
        "chi_eff", "mass_ratio", _create_normal(lambda q: 0.19 - 0.46 * (q - 0.5), 0.1)
    ),
    "null_mass": AxisPopulation("chi_eff", "mass_1", _create_normal(0.06, 0.11), True),
    "null_redshift": AxisPopulation("chi_eff", "redshift", _create_normal(0.0, 0.08), True),
    "null_ratio": AxisPopulation("chi_eff", "mass_ratio", _create_normal(0.06, 0.11), True),
    "secondary_gap": AxisPopulation("mass_2", "mass_1", None, edge=45, gap_depth=0.03),
    "high_magnitudes": _create_transition(
        "a_1", 45, _create_positive_normal(0.2, 0.15), _create_positive_normal(0.7, 0.12)
    ),
    "null_magnitude": AxisPopulation("a_1", "mass_1", _create_positive_normal(0.2, 0.2), True),
    "high_precession": _create_transition(
        "chi_p", 45, _create_positive_normal(0.2, 0.15), _create_positive_normal(0.6, 0.15)
    ),
    "null_precession": AxisPopulation("chi_p", "mass_1", _create_positive_normal(0.25, 0.17), True),
    "isotropic_tilts": _create_transition(
        "cos_tilt_1", 45, _create_tilt_normal(1.0, 0.7), _create_uniform(-1, 1)
    ),
    "null_tilt": AxisPopulation("cos_tilt_1", "mass_1", _create_tilt_normal(0.4, 0.8), True),
}
POPULATIONS = TUNING_POPULATIONS | JUDGING_POPULATIONS


def _compute_gap_factor(population, mass_2):
    return np.where(mass_2 > (population.edge or np.inf), population.gap_depth, 1.0)


def _draw_spins(population, sources, rng):
    """Return isotropic spins for `sources`, each conditional on a draw of the spin variable."""
    count = len(sources["mass_1"])
    if not population.draw:
        return draw_isotropic_spins(rng, count)
    candidates, indices = draw_isotropic_spins(rng, 30_000), []
    candidates = select_rows(candidates, np.maximum(candidates["a_1"], candidates["a_2"]) < 0.99)
    targets = population.draw(sources[population.given], rng)
    for target, ratio in zip(targets, sources["mass_ratio"], strict=True):
        values = compute_variable(population.name, candidates | {"mass_ratio": ratio})
        indices.append(np.abs(values - target).argmin())
    return select_rows(candidates, np.array(indices))


@cache
def _draw_injection_pool(simulator, count):
    """Return `count` found injections and their generated number. Each mock takes a random half."""
    if simulator == "own":
        axes = {name: BOUNDS[name] for name in ("mass_1", "mass_ratio", "redshift")}
        model = Population(ModelSettings.parse({"axes": axes | {"mass_ratio": (0, 1)}}))
        return draw_found_injections(np.random.default_rng(count), model, count)
    return second_simulator.simulate_injections(count, np.random.default_rng(count))


def _simulate_own_events(population, sample_count, rng):
    truth = fasttri.Truth.from_rate(_OWN_RATE, **UNINFORMATIVE_SPINS)
    candidates, total = draw_found_injections(rng, truth.model, 150_000)
    counts = truth.counts_over_prior(candidates, 1.0) / total
    counts *= _compute_gap_factor(population, compute_variable("mass_2", candidates))
    indices, scale = resample_detections(rng, counts, EVENT_COUNT)
    sources = select_rows(candidates, indices)
    sources |= _draw_spins(population, sources, rng)
    tables = [
        simulate_posterior_samples(rng, select_rows(sources, np.array([index])), sample_count)
        for index in range(EVENT_COUNT)
    ]
    return tables, lambda mass: scale * _OWN_RATE(mass, REDSHIFT), truth.hyper


def _simulate_second_events(population, sample_count, rng):
    retain = partial(_compute_gap_factor, population)
    events, sources, scale = second_simulator.simulate_events(
        EVENT_COUNT, sample_count, rng, retain=retain
    )
    spins, samples = _draw_spins(population, sources, rng), {}
    for name in SPINS:
        noise = second_simulator.SPIN_ERRORS[name] * sources["noise_level"][:, None]
        observed = rng.normal(spins[name][:, None], noise)
        low, high = stats.norm.cdf([[[0 if name[0] == "a" else -1]], [[1]]], observed, noise)
        quantiles = rng.uniform(low, high, (EVENT_COUNT, sample_count))
        samples[name] = stats.norm.ppf(quantiles, observed, noise)
    tables = [table | select_rows(samples, index) for index, table in enumerate(events)]
    rate = second_simulator.compute_default_rate
    return tables, lambda mass: scale * rate(mass, REDSHIFT), second_simulator.TRUE_HYPER


def _compute_true_values(population, compute_rate, hyper):
    """Return the scored values, and the true moments or the true dR/dm2 at each."""
    values = np.array(GIVEN_VALUES[population.given], float)
    if population.edge:
        values = values[np.abs(values / population.edge - 1) >= 0.2]
    if population.draw:
        rng = np.random.default_rng(0)
        draws = np.array([population.draw(np.full(20_000, value), rng) for value in values])
        return values, {"mean": draws.mean(axis=1), "width": draws.std(axis=1)}
    ratios = np.linspace(0.02, 1, 2000)[:, None]
    masses = values * (1 + ratios) / ratios
    density = compute_rate(masses) * second_simulator.compute_mass_ratio_density(
        ratios, masses, hyper
    )
    density *= (1 + ratios) / ratios * (values / ratios < BOUNDS["mass_1"][1])
    rates = np.trapezoid(density, ratios[:, 0], axis=0) * _compute_gap_factor(population, values)
    return values, {"rate": rates}


def simulate_axis_survey(population, simulator, seed, sample_count, injection_count):
    """Return a catalogue, the scored values of the variable, and the true quantities at each."""
    rng = np.random.default_rng(seed)
    simulate_events = _simulate_own_events if simulator == "own" else _simulate_second_events
    tables, compute_rate, hyper = simulate_events(population, sample_count, rng)
    pool, total = _draw_injection_pool(simulator, 2 * injection_count)
    found = select_rows(pool, rng.permutation(2 * injection_count) < injection_count)
    found.pop("snr_ratio", None)
    events = [Event(f"mock_{index:03d}", table) for index, table in enumerate(tables)]
    catalog = fasttri.Catalog(events, Injections(found, total / 2, 1.0))
    return catalog, *_compute_true_values(population, compute_rate, hyper)
