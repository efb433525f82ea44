"""Bias of derived distributions and moments on a planted population, against SciPy."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats

from fasttri import FasttriError
from fasttri.results.prior import Prior
from fasttri.results.rates import rate_on_grid
from fasttri.sampling.draws import record_surface_draws
from tests.results.runs import replace_model

DRAW_COUNT = 96
REDSHIFT = 0.2
#: The knots of each axis's log rate. The mass has a peak 10% wide, and chi_eff one 0.1 wide.
KNOTS = {
    "mass_1": ([3, 8, 10, 11, 25, 34, 45, 100], [-3, -1, 2, 0, -2.5, -1.5, -5, -8]),
    "redshift": ([0, 1.9], [0, 3]),
    "mass_ratio": ([0.1, 0.7, 1], [-5, 0, 0.5]),
    "chi_eff": ([-0.9, -0.15, 0.05, 0.25, 0.9], [-9, -3, 0, -3, -7]),
}
HYPER = {"q_cut": 0.8, "alpha_1": 2.0, "alpha_2": 2.0, "mu_chi": 0.2, "sigma_chi": 0.3}
HYPER |= {"xi_spin": 0.6, "mu_spin": 0.8, "sigma_spin": 0.5, "lamb": 2.0}
MAGNITUDE = stats.truncnorm(-0.2 / 0.3, 0.8 / 0.3, 0.2, 0.3)
ALIGNED_TILT, ISOTROPIC_TILT = stats.truncnorm(-3.6, 0.4, 0.8, 0.5), stats.uniform(-1, 2)
TILTS = ((0.6, ALIGNED_TILT), (0.4, ISOTROPIC_TILT))
STRETCH = {"mass_1": np.log, "redshift": np.log1p}


def compute_term(name, values):
    knots, weights = KNOTS[name]
    stretch = STRETCH.get(name, np.asarray)
    log_rate = np.interp(stretch(values), stretch(knots), weights)
    return np.exp(log_rate) * (values >= knots[0]) * (values <= knots[-1])


@pytest.fixture(scope="module")
def create_planted_run(result):
    @cache
    def create(axis_count):
        """Return a run whose draws all equal the population of KNOTS."""
        axes = {name: [x[0], x[-1]] for name, (x, _) in list(KNOTS.items())[:axis_count]}
        terms = {"chi_eff": {"stretch": 0}} if "chi_eff" in axes else {}
        model = {"axes": axes, "surface": "additive", "interactions": [], "terms": terms}
        run = Prior(replace_model(result, HYPER, **model), DRAW_COUNT)
        surface = run.model.surface
        state = tuple(
            term.box.build_vertices(
                np.transpose(KNOTS[term.name])[1:-1], np.take(KNOTS[term.name][1], [0, -1])
            )
            for term in surface.terms
        )
        scales, levels = np.ones((1, DRAW_COUNT, axis_count)), np.zeros((1, DRAW_COUNT))
        run._drawn |= record_surface_draws(surface, [[state] * DRAW_COUNT], scales, levels)
        return run

    return create


def compute_mass_density(axis_count, mass, ratio):
    """Return dR / (dm1 dq), up to the factor of the redshift and chi_eff."""
    if axis_count > 2:
        return compute_term("mass_1", mass) * compute_term("mass_ratio", ratio)
    normalization = np.maximum(1 - (3 / mass) ** 3, 1e-12) / 3
    return compute_term("mass_1", mass) * ratio**2 / normalization * (mass * ratio > 3)


def compute_scale(run):
    """Return the factor that `compute_mass_density` leaves out."""
    scale = (
        run.rate_per_surface([[10]], redshift=REDSHIFT).flat[0]
        if len(run.axes) == 1
        else compute_term("redshift", REDSHIFT)
    )
    if "chi_eff" in run.axes:
        scale *= integrate.quad(
            lambda x: compute_term("chi_eff", x), -0.9, 0.9, points=KNOTS["chi_eff"][0]
        )[0]
    return scale


def get_masses(mass, ratio):
    chirp_mass = mass * ratio**0.6 / (1 + ratio) ** 0.2
    masses = {"mass_1": mass, "mass_2": mass * ratio, "total_mass": mass * (1 + ratio)}
    return masses | {"chirp_mass": chirp_mass, "mass_ratio": ratio}


def tabulate_population(run, name, value, within):
    """Return the variables on a fine midpoint grid at `name` = `value`, and each cell's rate."""
    steps = (np.arange(1500 if name == "redshift" else 400_000) + 0.5) / (
        1500 if name == "redshift" else 400_000
    )
    mass, ratio = 3 * (100 / 3) ** steps, steps
    volume = mass * np.log(100 / 3) / len(steps)
    if name == "redshift":
        mass, volume = mass[:, None], volume[:, None] / len(steps)
    elif name == "mass_ratio":
        ratio = value
    else:
        per_primary = get_masses(1.0, ratio)[name]
        mass, volume = value / per_primary, 1 / per_primary / len(steps)
    columns = get_masses(*np.broadcast_arrays(mass, ratio))
    rates = compute_mass_density(len(run.axes), mass, ratio) * volume * compute_scale(run)
    for variable, (low, high) in within.items():
        rates = rates * (columns[variable] > low) * (columns[variable] < high)
    return columns, rates


CASES = [
    ("mass_1", 10.0, {}),
    ("mass_1", 35.0, {"mass_ratio": (0.9, 1)}),
    ("mass_1", 35.0, {"mass_2": (20, 20.1)}),
    ("mass_2", 8.0, {}),
    ("mass_2", 8.0, {"chirp_mass": (9, 12)}),
    ("total_mass", 18.0, {}),
    ("total_mass", 60.0, {"chirp_mass": (20, 25)}),
    ("chirp_mass", 8.0, {"mass_1": (9, 11)}),
    ("mass_ratio", 0.5, {}),
    ("mass_ratio", 0.8, {"total_mass": (50, 51)}),
    ("redshift", REDSHIFT, {}),
    ("redshift", REDSHIFT, {"mass_1": (20, 50), "mass_2": (5, 30)}),
]


@pytest.mark.parametrize("axis_count", [1, 2, 3, 4])
@pytest.mark.parametrize(("name", "value", "within"), CASES)
def test_mass_densities_and_moments_are_unbiased(
    create_planted_run, axis_count, name, value, within
):
    run, redshift = create_planted_run(axis_count), None if name == "redshift" else REDSHIFT
    columns, rates = tabulate_population(run, name, value, within)
    draws = run.distribution(name, [value], redshift, within).draws
    assert draws.mean() == pytest.approx(rates.sum(), rel=0.004)
    assert draws.std() < 0.02 * rates.sum()

    other = "mass_1" if name == "mass_ratio" else "mass_ratio"
    moments = run.moments(other, name, [value], redshift, within, thin=4)
    mean = np.average(columns[other], weights=rates)
    width = np.sqrt(np.average((columns[other] - mean) ** 2, weights=rates))
    # A posterior sd is about a tenth of the population's width.
    assert moments.mean.draws.mean() == pytest.approx(mean, abs=0.002 * width)
    assert moments.width.draws.mean() == pytest.approx(width, rel=0.002)


@pytest.mark.parametrize("axis_count", [1, 2, 3, 4])
def test_totals_are_unbiased_at_default_resolution(create_planted_run, axis_count):
    run = create_planted_run(axis_count)
    expected = tabulate_population(run, "redshift", REDSHIFT, {})[1].sum()
    for draws in (
        rate_on_grid(run, {"redshift": REDSHIFT}),
        run.distribution("redshift", np.linspace(REDSHIFT, 1.8, 9)).draws[..., 0],
    ):
        assert draws.mean() == pytest.approx(expected, rel=0.005)
        assert draws.std() < 0.025 * expected


def compute_fraction(run, *arguments, **options):
    total = tabulate_population(run, "redshift", REDSHIFT, {})[1].sum()
    return run.distribution(*arguments, **options).draws.mean(axis=(0, 1)) / total


def test_spin_densities_are_point_values(create_planted_run):
    run, values = create_planted_run(2), np.array([0.2, 0.8])
    tilt = sum(fraction * model.pdf(values) for fraction, model in TILTS)
    for name, expected in (
        ("a_1", MAGNITUDE.pdf(values)),
        ("a_2", MAGNITUDE.pdf(values)),
        ("cos_tilt_2", tilt),
    ):
        np.testing.assert_allclose(compute_fraction(run, name, values), expected, rtol=0.004)
    joint = sum(fraction * model.pdf(values) * model.sf(0.9) for fraction, model in TILTS)
    fractions = compute_fraction(run, "cos_tilt_1", values, within={"cos_tilt_2": (0.9, 1)})
    np.testing.assert_allclose(fractions, joint, rtol=0.004)


def compute_chi_eff_cdf(chi_eff, ratio, magnitude_bounds=(0, 1)):
    """Return P(chi_eff <= value, a_1 within bounds | q), by a midpoint rule in three quantiles."""
    levels, (low, high) = (np.arange(120) + 0.5) / 120, MAGNITUDE.cdf(magnitude_bounds)
    first = MAGNITUDE.ppf(low + levels * (high - low))[:, None, None]
    total = 0.0
    for fraction, model in TILTS:
        second = np.multiply.outer(MAGNITUDE.ppf(levels), model.ppf(levels))
        knots = np.linspace(-1, 1, 2001)
        tilts = (chi_eff * (1 + ratio) - ratio * second) / first
        total += fraction * np.interp(tilts, knots, model.cdf(knots)).mean()
    return total * (high - low)


def test_derived_chi_eff_matches_its_cdf(create_planted_run):
    run, bounds = create_planted_run(2), {"mass_ratio": (0.7499, 0.7501)}
    total = run.distribution("redshift", [REDSHIFT], within=bounds).draws.mean()
    for low, high in ((-0.2, -0.1), (0.05, 0.15), (0.4, 0.5)):
        expected = compute_chi_eff_cdf(high, 0.75) - compute_chi_eff_cdf(low, 0.75)
        values = np.linspace(low, high, 5)
        density = run.distribution("chi_eff", values, within=bounds).draws.mean(axis=(0, 1))
        assert integrate.simpson(density, x=values) / total == pytest.approx(expected, rel=0.01)
        within = bounds | {"chi_eff": (low, high)}
        bounded = run.distribution("redshift", [REDSHIFT], within=within).draws.mean()
        assert bounded / total == pytest.approx(expected, rel=0.01)
    values, within = np.linspace(0.4, 0.6, 5), bounds | {"chi_eff": (0.1, 0.3)}
    density = run.distribution("a_1", values, within=within).draws.mean(axis=(0, 1))
    expected = np.diff([compute_chi_eff_cdf(x, 0.75, (0.4, 0.6)) for x in (0.1, 0.3)]).item()
    assert integrate.simpson(density, x=values) / total == pytest.approx(expected, rel=0.01)


def test_moments_of_derived_chi_eff_match_closed_form(create_planted_run):
    ratios = np.array([0.5, 0.9])
    moments = create_planted_run(2).moments("chi_eff", "mass_ratio", ratios)
    mean = MAGNITUDE.mean() * 0.6 * ALIGNED_TILT.mean()
    square = MAGNITUDE.moment(2) * sum(fraction * model.moment(2) for fraction, model in TILTS)
    product = MAGNITUDE.mean() ** 2 * 0.6 * ALIGNED_TILT.mean() ** 2
    variance = ((1 + ratios**2) * square + 2 * ratios * product) / (1 + ratios) ** 2 - mean**2
    np.testing.assert_allclose(moments.mean.draws.mean(axis=(0, 1)), mean, atol=1e-4)
    np.testing.assert_allclose(moments.width.draws.mean(axis=(0, 1)), variance**0.5, atol=1e-4)
    assert np.abs(moments.mean.draws - mean).max() < 0.002
    assert 0.3 < np.mean(np.diff(moments.mean.draws) > 0) < 0.7


def test_chi_eff_axis_is_unbiased_and_component_spins_are_rejected(create_planted_run):
    run, grid = create_planted_run(4), np.linspace(-0.9, 0.9, 180_001)
    density = compute_term("chi_eff", grid) / np.trapezoid(compute_term("chi_eff", grid), grid)
    fractions = compute_fraction(run, "chi_eff", [0.0, 0.5])
    np.testing.assert_allclose(fractions, np.interp([0.0, 0.5], grid, density), rtol=0.004)
    mean = np.average(grid, weights=density)
    width = np.sqrt(np.average((grid - mean) ** 2, weights=density))
    moments = run.moments("chi_eff", "mass_1", [10, 40])
    np.testing.assert_allclose(moments.mean.draws.mean(axis=(0, 1)), mean, atol=0.002 * width)
    np.testing.assert_allclose(moments.width.draws.mean(axis=(0, 1)), width, rtol=0.002)
    for arguments in (("a_1", "mass_1"), ("mass_1", "cos_tilt_2")):
        with pytest.raises(FasttriError, match="assumed"):
            run.moments(*arguments)
