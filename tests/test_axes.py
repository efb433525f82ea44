"""The likelihood's weights on the axes of the secondary mass and the spins, and `min_mass_2`."""

import numpy as np
import pytest
from scipy import integrate, stats

from fasttri import Factor, FasttriError
from fasttri.data.tables import Catalog, Injections
from fasttri.mock.detector import draw_injections, simulate_posterior_samples
from fasttri.mock.truth import DEFAULT_HYPER
from fasttri.model.coverage import find_coverage_error
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import compute_variable, select_rows
from tests.conftest import mark_long

MASS, UNIT, SIGNED = (5, 50), (0, 1), (-1, 1)


def create_population(axes, factors=(), **model):
    return Population(ModelSettings.parse({"axes": axes, **model}), None, factors)


def draw_uniform_rows(rng, count):
    """Return rows that are uniform in the stored columns, with their normalised `prior`."""
    bounds = {"mass_1": MASS, "mass_ratio": UNIT, "redshift": UNIT, "a_1": UNIT, "a_2": UNIT}
    bounds |= {"cos_tilt_1": SIGNED, "cos_tilt_2": SIGNED}
    uniforms = stats.qmc.Sobol(len(bounds), seed=rng).random(count).T
    rows = {n: np.interp(u, (0, 1), bounds[n]) for n, u in zip(bounds, uniforms, strict=True)}
    return rows | {"prior": np.full(count, 1 / np.ptp(list(bounds.values()), axis=1).prod())}


def compute_bump(values, centre, width):
    return stats.cosine.pdf(values, centre, width / np.pi)


#: The centre and the half width of a normalised density of each axis. They keep mass_2 < mass_1.
BUMPS = {"mass_1": (35, 14), "mass_2": (12, 8), "redshift": (0.5, 0.5), "chi_eff": (0.1, 0.4)}
BUMPS |= {"chi_p": (0.4, 0.35), "a_1": (0.6, 0.4), "a_2": (0.45, 0.4)}
BUMPS |= {"cos_tilt_1": (0.2, 0.8), "cos_tilt_2": (-0.1, 0.8)}
BOUNDS = {"mass_1": MASS, "mass_2": (2, 50), "redshift": UNIT, "chi_eff": SIGNED, "chi_p": UNIT}
BOUNDS |= {"a_1": UNIT, "a_2": UNIT, "cos_tilt_1": SIGNED, "cos_tilt_2": SIGNED}


@pytest.mark.parametrize(
    "names",
    [
        "mass_2 chi_p",
        *mark_long("mass_2", "chi_p", "chi_eff chi_p", "a_1", "a_2 cos_tilt_1", "a_1 a_2"),
        *mark_long("cos_tilt_2", "cos_tilt_1 cos_tilt_2"),
    ],
)
def test_weights_turn_a_density_of_the_axes_into_that_density(names, rng):
    """Monte Carlo over the stored columns checks each Jacobian, marginal and induced prior."""
    axes = {name: BOUNDS[name] for name in ("mass_1", "redshift", *names.split())}
    model, rows = create_population(axes, surface="paper"), draw_uniform_rows(rng, 2**18)
    rows = select_rows(rows, model.compute_support_mask(rows))
    weights = model.compute_base_weights(rows, 1.0) / 2**18
    weights *= model.compute_factor_density(rows, DEFAULT_HYPER)
    for name in axes:
        weights *= compute_bump(compute_variable(name, rows), *BUMPS[name])
    assert weights.sum() == pytest.approx(1, abs=0.015)
    for name in axes:
        mean = np.average(compute_variable(name, rows), weights=weights)
        assert mean == pytest.approx(BUMPS[name][0], abs=0.01 * BUMPS[name][1])


def compute_truncated_normal(values, mean, width, low):
    return stats.truncnorm.pdf(values, (low - mean) / width, (1 - mean) / width, mean, width)


@pytest.mark.parametrize("magnitude_model", ["truncated_gaussian", *mark_long("beta")])
def test_other_body_keeps_its_marginal(magnitude_model, rng):
    model = create_population({"a_1": UNIT, "cos_tilt_2": SIGNED}, spin_magnitude=magnitude_model)
    rows, hyper = draw_uniform_rows(rng, 64), DEFAULT_HYPER
    expected = compute_truncated_normal(rows["a_2"], hyper["mu_chi"], hyper["sigma_chi"], 0)
    if magnitude_model == "beta":
        expected = stats.beta.pdf(rows["a_2"], hyper["alpha_chi"], hyper["beta_chi"])
    actual = model.parametric["spin_magnitude"].compute_density(rows, hyper)
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
    aligned = compute_truncated_normal(
        rows["cos_tilt_1"], hyper["mu_spin"], hyper["sigma_spin"], -1
    )
    expected = hyper["xi_spin"] * aligned + (1 - hyper["xi_spin"]) / 2
    actual = model.parametric["spin_tilt"].compute_density(rows, hyper)
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
    isotropic = create_population({"cos_tilt_1": SIGNED}, spin_tilt="isotropic")
    assert isotropic.parametric["spin_tilt"].compute_density(rows, hyper) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("names", "model", "message"),
    [
        ("mass_1 mass_2 mass_ratio", {}, "mass_2 and mass_ratio count the secondary twice"),
        ("total_mass mass_2", {}, "mass_2 needs mass_1 as an axis"),
        ("mass_2", {}, "mass_2 needs mass_1 as an axis"),
        ("mass_1 total_mass", {}, "mass_1 and total_mass count the mass twice"),
        ("chi_eff a_1", {}, "chi_eff and a_1 count a spin twice"),
        ("cos_tilt_2 chi_p", {}, "chi_p and cos_tilt_2 count a spin twice"),
        ("chi_p", {"spin_tilt": "isotropic"}, "counts a variable twice, as chi_p is an axis"),
        ("a_1 a_2", {"spin_magnitude": "beta"}, "twice, as a_1 and a_2 are axes"),
        ("mass_1 mass_2", {"mass_ratio": "power_law"}, "twice, as mass_2 is an axis"),
        ("cos_tilt_1", {"spin_tilt": "none"}, "no factor reads cos_tilt_2"),
        ("mass_1 mass_2", {"min_mass_2": 1}, "min_mass_2 = 1 is the limit of a built-in"),
        ("mass_1", {"min_mass_2": 0}, "min_mass_2: Input should be greater than 0"),
        ("mass_1 mass_2 redshift a_1 a_2 cos_tilt_1", {}, "6 axes exceed the limit of 5"),
        ("mass_1 mass_2 redshift a_1 a_2", {"surface": "paper"}, "5 axes of one mesh exceed"),
    ],
)
def test_invalid_combination_is_named(names, model, message):
    with pytest.raises(FasttriError, match=message):
        create_population({name: BOUNDS.get(name, (0.5, 1)) for name in names.split()}, **model)


def test_factor_may_not_replace_a_jacobian_or_repeat_an_axis():
    with pytest.raises(FasttriError, match="needs an axis or a factor of mass_ratio"):
        create_population({"mass_1": MASS}, [Factor(np.ones_like, ["mass_2"])], mass_ratio="none")
    spins = {"spin_magnitude": "none", "spin_tilt": "none"}
    with pytest.raises(FasttriError, match="factor of chi_p and the axis a_1 count a spin twice"):
        create_population({"a_1": UNIT}, [Factor(np.ones_like, ["chi_p"])], **spins)


@pytest.mark.parametrize("name", ["mass_1", "total_mass", "chirp_mass"])
def test_mass_ratio_model_is_normalised_above_min_mass_2(name):
    model = create_population({name: (1, 50)}, min_mass_2=1.2).parametric["mass_ratio"]
    ratios = np.linspace(0, 1, 20_001)
    density = model.compute_marginal(ratios, DEFAULT_HYPER | {"alpha_1": 0.0}, 4.0)
    assert integrate.trapezoid(density, ratios) == pytest.approx(1, abs=1e-3)
    edge = {"mass_ratio": ratios[density > 0][:1], "mass_1": np.ones(1)}
    secondary = 4.0 * edge["mass_ratio"] / compute_variable(name, edge)
    assert secondary == pytest.approx(1.2, rel=1e-3)


def test_lower_min_mass_2_needs_injections_there(survey):
    model = create_population({"mass_1": (1, 200), "redshift": (0, 2.5)}, min_mass_2=1)
    assert model.get_populated_ranges()["mass_1"] == (1, 200)
    columns = survey.injections.columns
    columns = select_rows(columns, compute_variable("mass_2", columns) > 9)
    catalog = Catalog(survey.events, Injections(columns, 1e6, 1.0))
    assert "mass_2 from 9" in find_coverage_error(model, catalog)


@pytest.mark.long
def test_simulator_measures_chi_p_with_calibrated_posteriors(rng):
    sources, pairs, ranks = draw_injections(rng, 3000), [], []
    sources["mass_ratio"] = rng.uniform(0.01, 1, len(sources["prior"]))  # the samples' prior
    for index in range(1000):
        source = select_rows(sources, np.array([index]))
        samples = compute_variable("chi_p", simulate_posterior_samples(rng, source, 100))
        pairs.append((true_value := compute_variable("chi_p", source).item(), samples.mean()))
        ranks.append((np.sum(samples < true_value) + rng.random()) / 101)
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3
    assert stats.pearsonr(*np.transpose(pairs)).statistic > 0.55
