"""Fits without axes, and the evidence, against direct sums over a grid of hyperparameters."""

import itertools
import json

import numpy as np
import pytest
from astropy.cosmology import Planck15
from scipy.special import logsumexp

import fasttri
from fasttri import FasttriError, Likelihood, Truth
from fasttri.mock.truth import DEFAULT_HYPER
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.results.estimates import estimate
from fasttri.results.evolution import compute_time_slope
from fasttri.results.rates import rate_on_grid
from fasttri.sampling import evidence
from fasttri.sampling.transitions.mixture import StudentMixture
from tests.commands import assert_same_draws, run_command
from tests.results.runs import fit_catalog

MODEL = {"axes": {}, "spin_magnitude": "uniform", "spin_tilt": "isotropic", "max_variance": 3.0}
MODEL_TOML = "\n".join(f"{key} = {json.dumps(value)}" for key, value in MODEL.items())
FIXED = {name: DEFAULT_HYPER[name] for name in Population(ModelSettings.parse(MODEL)).free}
#: Two free parameters, with a log-uniform prior and a constraint that cuts through the posterior.
PRIORS = FIXED | {
    "lamb": {"uniform": [-2, 7], "below": "alpha"},
    "alpha": {"log_uniform": [1.5, 6]},
}


@pytest.fixture(scope="module")
def truth():
    return Truth.from_state(
        Population(ModelSettings.parse(MODEL)), {}, {}, FIXED | {"level": 11.0}, 1.0
    )


@pytest.fixture(scope="module")
def catalog(truth):
    return fasttri.simulate(truth, 30, 400, 30_000, seed=2)


def create_likelihood(catalog, priors, **model):
    return Likelihood.from_arrays(
        catalog.events, catalog.injections, priors=priors, **MODEL | model
    )


def sum_over_grid(likelihood, grid_points):
    """Return each point's values by name, and ln L with the intercept integrated out."""
    points = np.array(list(itertools.product(*grid_points.values())))
    log_marginals = []
    for point in points:
        hyper = dict(zip(grid_points, point, strict=True)) | {"level": 0.0}
        parts = likelihood.evaluate({}, {}, hyper)
        value = np.sum(parts.event_log_likelihoods - np.log(parts.n_detected))
        log_marginals.append(value if likelihood({}, {}, hyper) > -np.inf else -np.inf)
    return dict(zip(grid_points, points.T, strict=True)), np.array(log_marginals)


@pytest.fixture(scope="module")
def direct_sum(catalog):
    midpoints = (np.arange(60) + 0.5) / 60
    grid_points = {"alpha": 1.5 * 4**midpoints, "lamb": -2 + 9 * midpoints}
    values, log_marginals = sum_over_grid(create_likelihood(catalog, PRIORS), grid_points)
    is_allowed = values["lamb"] < values["alpha"]
    log_evidence = logsumexp(log_marginals[is_allowed]) - np.log(is_allowed.sum())
    return values, np.exp(log_marginals - log_evidence) * is_allowed, log_evidence


@pytest.fixture(scope="module")
def result(catalog):
    return fasttri.sample(create_likelihood(catalog, PRIORS), False, workers=1, target_ess=600)


def test_the_likelihood_is_the_direct_sum(catalog, truth):
    likelihood = create_likelihood(catalog, {})
    nodes, corner_weights, hyper = likelihood.rough_state()
    assert nodes == corner_weights == {} and likelihood.gradient({}, {}, hyper) == ({}, {})
    assert likelihood.evaluate({}, {}, hyper).n_detected == pytest.approx(30)

    def sum_weights(columns):
        inside = truth.model.compute_support_mask(columns)
        return truth.counts_over_prior({n: x[inside] for n, x in columns.items()}, 1.0).sum()

    expected = sum(np.log(sum_weights(event.columns) / len(event)) for event in catalog.events)
    expected -= sum_weights(catalog.injections.columns) / catalog.injections.total_generated
    state = {}, {}, FIXED | {"level": 11.0}
    assert likelihood.evaluate(*state).log_likelihood == pytest.approx(expected, abs=1e-7)
    assert likelihood.batch([state] * 2) == pytest.approx([likelihood(*state)] * 2)


def test_the_posterior_and_the_evidence_match_a_direct_sum(result, direct_sum):
    values, weights, log_evidence = direct_sum
    assert result.converged and np.all(result.hyper["lamb"] < result.hyper["alpha"])
    for name, column in values.items():
        mean, error = estimate(result.hyper[name])
        assert mean == pytest.approx(np.average(column, weights=weights), abs=4 * error)
    assert result.log_evidence.error < 0.06
    assert result.log_evidence.value == pytest.approx(
        log_evidence, abs=4 * result.log_evidence.error
    )


def test_the_evidence_test_fails_on_an_unnormalised_proposal(result, direct_sum, monkeypatch):
    monkeypatch.setattr(StudentMixture, "log_normalizer", 0.0)
    value, error = type(result).log_evidence.func(result)
    assert abs(value - direct_sum[2]) > 4 * error


def test_the_rate_is_the_count_over_the_volume(result):
    redshifts = np.linspace(0, 1.9, 2000)
    volumes = 4 * np.pi * Planck15.differential_comoving_volume(redshifts).to_value("Gpc3/sr")
    slope = result.hyper["lamb"][0, 0]
    volume = np.trapezoid(volumes * (1 + redshifts) ** (slope - 1), redshifts)
    expected = np.exp(result.level[0, 0]) / volume / result.analysis_time * 1.2**slope
    assert rate_on_grid(result, {"redshift": 0.2})[0, 0] == pytest.approx(expected, rel=1e-4)
    assert result.rate([[]], redshift=0.2)[0, 0, 0] == pytest.approx(expected, rel=1e-4)
    curve = result.distribution("mass_1", thin=result.n_draws)
    assert np.trapezoid(curve.draws[0, 0], curve.values) == pytest.approx(expected, rel=0.01)


def test_a_conditional_mixture_is_proportional_to_the_joint_one_near_its_centre(rng):
    factors = rng.standard_normal((1, 5, 5))
    mixture = StudentMixture(
        np.ones(1), rng.standard_normal((1, 5)), factors @ factors.mT + np.eye(5)
    )
    point, indices = rng.standard_normal(5), np.array([3, 1])
    conditional = mixture.condition_on_others(point, indices)
    points = np.tile(point, (20, 1))
    points[:, indices] = conditional.means + 0.01 * rng.standard_normal((20, 2))
    joint, partial = (
        mixture.compute_log_density(points),
        conditional.compute_log_density(points[:, indices]),
    )
    # The degrees of freedom are 6 and not 9, which scales the curvature at the centre.
    assert np.ptp(partial - joint * (8 / 6) / (11 / 9)) < 1e-3 * np.ptp(joint)


@pytest.mark.long
def test_a_second_mode_has_its_weight():
    def compute_rate(mass_1, redshift):
        peaks = sum(w * np.exp(-0.5 * (mass_1 - m) ** 2) for m, w in ((24, 0.035), (44, 0.008)))
        return (mass_1 / 8) ** -2.5 / (1 + (6 / mass_1) ** 20) + 3 * peaks + 0 * redshift

    settings = {"axes": {"mass_1": (3, 100), "redshift": (0, 1.9)}}
    settings |= {"spin_magnitude": "uniform", "spin_tilt": "isotropic"}
    catalog = fasttri.simulate(Truth.from_rate(compute_rate, **settings), 60, 500, 100_000, seed=5)

    def fit(low, high):
        likelihood = create_likelihood(catalog, {"mpp": (low, high), "sigpp": (1, 2)})
        return fasttri.sample(likelihood, False, workers=1)

    # Each mode alone is easy to sample, and their evidences give their weights.
    (light, light_error), (heavy, heavy_error) = fit(20, 34).log_evidence, fit(34, 48).log_evidence
    expected = 1 / (1 + np.exp(light - heavy))
    positions = fit(20, 48).hyper["mpp"]
    weight, error = estimate(positions > 34)
    error = np.hypot(error, expected * (1 - expected) * np.hypot(light_error, heavy_error))
    # The modes are distinct: the interval between them keeps under a third of its prior mass.
    assert 0.03 < expected < 0.97 and np.mean(np.abs(positions - 32) < 2) < 4 / 28 / 3
    assert weight == pytest.approx(expected, abs=3.5 * error)


@pytest.mark.long
def test_the_additive_evidence_matches_the_prior_mean_of_the_likelihood(truth):
    catalog = fasttri.simulate(truth, 6, 200, 5000, seed=4)
    axes = {"mass_1": (5, 80), "redshift": (0, 1.5)}
    terms = {"mass_1": {"scale": (0.7, 0.4), "slope": 1.0}, "redshift": {"slope": 1.5}}
    likelihood = create_likelihood(catalog, {"q_cut": 0.7, "alpha_2": 0}, axes=axes, terms=terms)
    model, rng, log_marginals = likelihood.model, np.random.default_rng(0), []
    for hyper in model.hyperprior.draw_points(30_000, rng):
        vertices = model.surface.draw_from_prior(rng)[0]
        log_marginals.append(evidence._compute_log_target(likelihood, vertices, hyper))
    weights = np.exp(log_marginals - np.max(log_marginals))
    expected = np.log(weights.mean()) + np.max(log_marginals)
    value, error = fasttri.sample(likelihood, False, workers=1, draws=200).log_evidence
    error = np.hypot(error, weights.std() / weights.mean() / len(weights) ** 0.5)
    assert error < 0.15 and value == pytest.approx(expected, abs=3.5 * error)


@pytest.mark.long
def test_commands_work_without_axes(catalog, truth, tmp_path):
    import bilby

    first = fit_catalog(catalog, tmp_path / "first", MODEL_TOML, draws=48)
    fit_catalog(catalog, tmp_path / "resumed", MODEL_TOML, draws=16)
    fit_catalog(catalog, tmp_path / "resumed", MODEL_TOML, draws=48, workers=2)
    assert_same_draws(tmp_path / "first", tmp_path / "resumed")
    other = fit_catalog(catalog, tmp_path / "other", f"{MODEL_TOML}\n[priors]\nlam = 0", draws=48)
    fit_catalog(catalog, tmp_path / "tight", MODEL_TOML.replace("3.0", "2.0"), draws=48)
    assert "Rate at z = 0.2" in repr(first)
    sizes = "--events", 10, "--samples", 100, "--injections", 5000
    for command in (
        ["check", "first/run.toml"],
        ["export", "first", "population.h5"],
        ["export", "first", "first_result.json"],
        ["export", "first", "first_result.json"],
        ["compare", "first", "other", "tight"],
        ["simulate", "-o", "mock", "--result", "first", *sizes],
        ["simulate", "-o", "emulated", "--like", "first"],
    ):
        process = run_command(*command, cwd=tmp_path)
        assert process.returncode == 0, process.stderr
    fasttri.report(first, truth=truth)
    summary = json.loads((tmp_path / "first" / "summary.json").read_text())
    assert summary["kappa"]["median"] == pytest.approx(np.median(first.hyper["lamb"]))
    assert summary["kappa"]["truth"] == pytest.approx(FIXED["lamb"])
    assert (tmp_path / "first" / "figures" / "hyperparameters.pdf").exists()

    runs = json.loads((tmp_path / "comparison" / "compare.json").read_text())["runs"]
    log_factor = (
        runs["first"]["evidence"]["log_bayes_factor"]
        - runs["other"]["evidence"]["log_bayes_factor"]
    )
    assert log_factor == pytest.approx(first.log_evidence.value - other.log_evidence.value)
    assert "max_variance differs" in runs["tight"]["evidence"]["reason"]

    exported = bilby.core.result.read_in_result(str(tmp_path / "first_result.json"))
    assert exported.posterior["beta_1"].to_numpy() == pytest.approx(first.hyper["alpha_1"].ravel())
    local_rates = rate_on_grid(first, {"redshift": 0.2}) / 1.2 ** first.hyper["lamb"]
    assert exported.posterior["rate"].to_numpy() == pytest.approx(local_rates.ravel())
    assert exported.log_evidence == pytest.approx(first.log_evidence.value)
    assert exported.priors["alpha"].minimum == -4 and (exported.posterior["mmax"] == 100).all()
    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(FasttriError, match="would be lost"):
        fasttri.export(first, tmp_path / "mine.json")


@pytest.mark.long
def test_eryn_samples_a_model_without_axes(catalog, result):
    sampler, start = fasttri.eryn_sampler(create_likelihood(catalog, PRIORS), nwalkers=2)
    sampler.run_mcmc(start, 150)
    index = sampler.moves[0].branches.hyper_names.index("alpha")
    draws = sampler.get_chain()["hyper"][..., index]
    assert draws.mean() == pytest.approx(result.hyper["alpha"].mean(), abs=0.35 * draws.std())


@pytest.mark.long
def test_a_mass_axis_has_no_rate_below_a_sampled_secondary_limit(catalog):
    settings = {"axes": {"mass_1": (3, 100)}, "mass_ratio": "smoothed_power_law"}
    likelihood = create_likelihood(catalog, {"mlow_2": (4, 5), "mmin": 3}, **settings)
    result = fasttri.sample(likelihood, False, workers=1, chains=2, draws=8)
    rates = result.rate([[3.5], [4.5], [6]], redshift=0.2)
    assert np.all((rates > 0) == (np.array([3.5, 4.5, 6]) > result.hyper["mlow_2"][..., None]))
    totals = result.distribution("redshift", [0.2]).draws[..., 0]
    ratios = rate_on_grid(result, {"redshift": 0.2}, resolution=8) / totals
    assert np.median(ratios) == pytest.approx(1, abs=0.02)


def test_the_slope_in_time_is_that_of_the_power_law(result):
    redshifts = np.array([0.3, 0.9])
    expected = np.diff(np.log1p(redshifts)) / np.diff(np.log(Planck15.age(redshifts).value))
    slopes = compute_time_slope(result, redshifts, thin=50)
    assert slopes == pytest.approx(result.hyper["lamb"][:, ::50] * expected)
