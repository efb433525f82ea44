"""GWTC-4.0's default models and the effective spin's, against direct quadrature and SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from fasttri import FasttriError
from fasttri.model.distributions.base import MODELS, CompiledProduct
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings

RANGES = {"mass_1": (3.0, 300.0), "redshift": (0.0, 2.0)}


def create_model(**settings):
    priors = settings.pop("priors", None)
    return Population(ModelSettings.parse({"axes": {}, **settings}), priors)


def draw_hypers(model, count):
    points = model.hyperprior.draw_points(count, np.random.default_rng(0))
    return [model.build_hyper_dict(point) for point in points]


def compute_taper(mass, low, width):
    x = np.clip((mass - low) / width, 1e-12, 1 - 1e-12)
    return special.expit(1 / (1 - x) - 1 / x) * (mass > low)


def integrate_piecewise(function, low, high, breaks):
    points = [x for x in breaks if low < x < high]
    return integrate.quad(function, low, high, points=points, epsabs=0, epsrel=1e-9, limit=400)[0]


def compute_two_peaks(masses, hyper):
    low, high, width = hyper["mlow_1"], RANGES["mass_1"][1], hyper["delta_m_1"]
    peaks = [(hyper[f"mpp_{i}"], hyper[f"sigpp_{i}"]) for i in (1, 2)]
    breaks = [hyper["break_mass"], low + width, *(m + k * s for m, s in peaks for k in (-5, 0, 5))]

    def compute_power_law(mass):
        ratio = mass / hyper["break_mass"]
        return ratio ** -np.where(ratio < 1, hyper["alpha_low"], hyper["alpha_high"])

    power_scale = hyper["lam_0"] / integrate_piecewise(compute_power_law, low, high, breaks)
    weights = hyper["lam_1"], 1 - hyper["lam_0"] - hyper["lam_1"]
    scales = [
        w / (stats.norm.sf([low, high], *p) @ [1, -1]) for w, p in zip(weights, peaks, strict=True)
    ]

    def compute_mixture(mass):
        total = power_scale * compute_power_law(mass)
        for scale, (centre, sigma) in zip(scales, peaks, strict=True):
            total += (
                scale * np.exp(-0.5 * ((mass - centre) / sigma) ** 2) / sigma / (2 * np.pi) ** 0.5
            )
        return total * compute_taper(mass, low, width)

    return compute_mixture(masses) / integrate_piecewise(compute_mixture, low, high, breaks)


@pytest.fixture(scope="module")
def default_model():
    settings = {"mass": "broken_power_law_two_peaks", "mass_ratio": "smoothed_power_law"}
    return create_model(**settings, support={"mass_1": RANGES["mass_1"]})


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float32, 1e-3)])
def test_two_peaks_match_quadrature(default_model, dtype, tolerance):
    model, masses = default_model.parametric["mass"], np.geomspace(3, 300, 300)
    for hyper in draw_hypers(default_model, 25):
        features = model.compute_features({"mass_1": masses})
        actual = CompiledProduct([model]).evaluate_features(features, hyper, dtype)
        expected = compute_two_peaks(masses, hyper)
        assert actual == pytest.approx(expected, rel=tolerance, abs=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-4), (np.float32, 2e-3)])
def test_smoothed_power_law_matches_quadrature(default_model, dtype, tolerance):
    model = default_model.parametric["mass_ratio"]
    for hyper in [*draw_hypers(default_model, 12), {"beta": -1, "mlow_2": 3, "delta_m_2": 10}]:
        low, width = hyper["mlow_2"], hyper["delta_m_2"]
        for mass in (low + width * np.array([0.02, 0.1, 0.3, 0.6, 0.9, 1.0, 1.3, 10])).tolist():

            def compute_shape(ratio, mass=mass, low=low, width=width, slope=hyper["beta"]):
                return ratio**slope * compute_taper(ratio * mass, low, width)

            ratios = np.linspace(0.8 * low / mass, 1, 50)
            area = integrate_piecewise(compute_shape, low / mass, 1, [(low + width) / mass])
            features = model.compute_features({"mass_1": np.full(50, mass), "mass_ratio": ratios})
            actual = CompiledProduct([model]).evaluate_features(features, hyper, dtype)
            assert actual == pytest.approx(compute_shape(ratios) / area, rel=tolerance, abs=1e-5)


@pytest.mark.parametrize("name", MODELS["effective_spin"])
def test_effective_spin_matches_scipy(name):
    population, rng = create_model(effective_spin=name), np.random.default_rng(1)
    bounds = {
        "chi_eff": (-0.99, 0.99),
        "mass_ratio": (0.1, 1),
        "redshift": (0, 2),
        "mass_1": (5, 80),
    }
    table = {key: rng.uniform(*pair, 200) for key, pair in bounds.items()}
    x = {
        "gaussian": 0.0,
        "linear_mass_ratio": table["mass_ratio"] - 1,
        "linear_redshift": table["redshift"] - 0.5,
        "linear_mass_1": table["mass_1"] / 10 - 1,
    }[name]
    for hyper in draw_hypers(population, 20):
        mean = np.clip(hyper["mu_chi_eff"] + hyper.get("mu_chi_eff_slope", 0) * x, -0.99, 0.99)
        width = hyper["sigma_chi_eff"] * np.exp(hyper.get("ln_sigma_chi_eff_slope", 0) * x)
        limits = (-0.99 - mean) / width, (0.99 - mean) / width
        expected = stats.truncnorm.pdf(table["chi_eff"], *limits, mean, width)
        actual = population.parametric["effective_spin"].compute_density(table, hyper)
        assert actual == pytest.approx(expected, rel=1e-7, abs=1e-200)


def test_default_priors_are_the_published_ones(default_model):
    points = default_model.hyperprior.draw_points(4000, np.random.default_rng(0))
    draws = dict(zip(default_model.free, points.T, strict=True))
    uniforms = [
        stats.beta.cdf(draws["lam_0"], 1, 2),
        stats.beta.cdf(1 - draws["lam_0"] - draws["lam_1"], 1, 2),
        ((draws["mlow_1"] - 3) / 7) ** 2,
        (draws["mlow_2"] - 3) / (draws["mlow_1"] - 3),
    ]
    assert min(stats.kstest(values, "uniform").pvalue for values in uniforms) > 0.01
    assert default_model.hyperprior.log_volume == pytest.approx(np.log(1 / 4), abs=0.015)


def test_a_plain_range_keeps_the_constraint_and_a_table_replaces_it():
    settings = {"mass": "broken_power_law_two_peaks", "mass_ratio": "smoothed_power_law"}
    priors = {"mlow_2": [3, 6], "lam_1": 0.75, "delta_m_2": {"log_uniform": [0.1, 10]}}
    model = create_model(**settings, priors=priors)
    assert model.hyperprior.log_volume == pytest.approx(np.log(0.25 * 5.5 / 7), abs=0.015)
    assert create_model(**settings, priors=model.priors).priors == model.priors
    widths = [hyper["delta_m_2"] for hyper in draw_hypers(model, 2000)]
    assert stats.kstest(widths, stats.loguniform(0.1, 10).cdf).pvalue > 0.01
    unordered = create_model(**settings, priors={"mlow_2": {"uniform": [3, 10]}})
    assert unordered.hyperprior.log_volume == pytest.approx(np.log(0.5), abs=0.015)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"surface": "paper"}, "needs at least one axis"),
        ({"priors": {"alpha": {"log_uniform": [0, 1]}}}, "must start above 0"),
        ({"priors": {"alpha": {"loguniform": [1, 2]}}}, "log_uniform"),
        ({"priors": {"alpha": {"uniform": 3}}}, r"as \[low, high\]"),
        ({"priors": {"alpha": {"uniform": [1, 2], "below": "mp"}}}, "'mp' is not another"),
        ({"priors": {"mpp": {"uniform": [20, 50], "below": "mmin"}}}, "allow under"),
        ({"effective_spin": "gaussian", "spin_tilt": "isotropic"}, "count a spin twice"),
        ({"effective_spin": "gaussian", "axes": {"chi_eff": [-1, 1]}}, "twice"),
        ({"effective_spin": "gaussian", "axes": {"chi_p": [0, 1]}}, "cannot go with"),
        ({"mass_ratio": "smoothed_power_law", "axes": {"total_mass": [6, 99]}}, "Take mass_1"),
        ({"mass_ratio": "smoothed_power_law", "priors": {"mlow_2": [2, 5]}}, "Lower min_mass_2"),
    ],
)
def test_invalid_models_are_named(settings, message):
    with pytest.raises(FasttriError, match=message):
        create_model(**settings)
