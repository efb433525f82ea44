"""Synthetic binaries, distributions and quoted numbers, against plain importance sampling."""

import numpy as np
import pytest
from scipy import stats

import fasttri
from fasttri import FasttriError
from fasttri.mock.detector import draw_isotropic_spins
from fasttri.model.population import compute_volume_time
from fasttri.model.variables import BINARY_VARIABLES, compute_variable, select_rows
from fasttri.results import mass_statistics
from fasttri.results.distributions import Curve
from fasttri.results.prior import Prior
from fasttri.storage.store import Checkpoint
from tests.results.runs import fit_points, replace_model


def compute_spin_density(a_1, a_2, power):
    return (power + 1) ** 2 * ((1 - a_1) * (1 - a_2)) ** power


FLAT_SETTINGS = {"weights": [0, 2], "nodes": [3, 6], "volumetric": True}
MASS, Z = {"total_mass": [10, 120]}, {"redshift": [0, 1.5]}
MODELS = {
    "the paper's": {"axes": MASS | Z, **FLAT_SETTINGS, "volumetric": False},
    "chirp mass alone": {"axes": {"chirp_mass": [3, 50]}, **FLAT_SETTINGS, "volumetric": False},
    "mass law": {"axes": {"mass_ratio": [0.2, 1]} | Z, **FLAT_SETTINGS},
    "effective spin": {
        "axes": MASS | {"chi_eff": [-0.6, 0.6]},
        **FLAT_SETTINGS,
        "volumetric": False,
    },
}
FIXED = {"q_cut": 0.7, "alpha_1": 2.0, "alpha_2": -1.0, "mu_chi": 0.3, "sigma_chi": 0.4}
FIXED |= {"xi_spin": 0.6, "mu_spin": 0.8, "sigma_spin": 0.8, "lamb": 2.0, "alpha": 2.0}


@pytest.fixture(scope="module", params=[*MODELS, "additive", "a user's spins"])
def one_draw(request, result, additive):
    """A stand-in for a result that has a single draw."""
    if request.param == "additive":
        stored = additive._stored
        run = fasttri.Result(Checkpoint(stored.metadata | {"n_kept": 1}, stored.sampler_state))
        run.n_chains, run.n_nodes = 1, run.n_nodes[:1]
        return run
    if request.param in MODELS:
        return Prior(replace_model(result, FIXED, **MODELS[request.param]), 1)
    factor = fasttri.Factor(compute_spin_density, ["a_1", "a_2"], {"power": 1.5})
    model = MODELS["the paper's"] | {"spin_magnitude": "none"}
    return Prior(replace_model(result, FIXED, [factor], **model), 1)


def draw_reference_binaries(run, low, high, n=400_000):
    """Rows and their rates, from the likelihood's own density in all seven variables."""
    rng = np.random.default_rng(5)
    rows = draw_isotropic_spins(rng, n) | {"mass_1": np.exp(rng.uniform(np.log(3), np.log(350), n))}
    rows |= {"mass_ratio": 1 - rng.random(n), "redshift": rng.uniform(low, high, n)}
    rows["prior"] = 1 / (4 * rows["mass_1"] * np.log(350 / 3))
    rows = select_rows(rows, run.model.compute_support_mask(rows))
    counts = run.truth(0, 0).counts_over_prior(rows, run.analysis_time) / n
    if low < high:
        return rows, counts * (high - low) / run.analysis_time
    return rows, counts / compute_volume_time(low, run.analysis_time)


@pytest.mark.parametrize("redshift", [(0.3, 0.3), (0.0, 0.6)])
def test_binaries_follow_the_population(one_draw, redshift):
    rows, rates = draw_reference_binaries(one_draw, *redshift)
    drawn = one_draw.binaries(20_000, sorted(set(redshift)))
    assert drawn["rate"][0] == pytest.approx(rates.sum(), rel=0.04)
    for name in BINARY_VARIABLES:
        for edge in np.quantile(drawn[name], [0.1, 0.5, 0.9]):
            expected = np.average(compute_variable(name, rows) <= edge, weights=rates)
            assert np.mean(drawn[name] <= edge) == pytest.approx(expected, abs=0.025), name


def test_distributions_and_moments_follow_the_population(one_draw):
    rows, rates = draw_reference_binaries(one_draw, 0.3, 0.3)
    assumed = one_draw.model.get_assumed_variables()
    for name in set(BINARY_VARIABLES) - {"redshift", *assumed}:
        curve, values = one_draw.distribution(name, redshift=0.3), compute_variable(name, rows)
        total = np.trapezoid(curve.draws[0, 0], curve.values)
        assert total == pytest.approx(rates.sum(), rel=0.05), name
        middle = mass_statistics.percentiles(curve, [50]).item()
        assert np.average(values < middle, weights=rates) == pytest.approx(0.5, abs=0.035), name
    total = one_draw.distribution("redshift", [0.3]).draws.item()
    assert total == pytest.approx(rates.sum(), rel=0.04)
    for name, given, value, half_width in (
        ("chi_eff", "mass_ratio", 0.7, 0.08),
        ("mass_ratio", "mass_1", 20, 1),
    ):
        moments = one_draw.moments(name, given, [value], 0.3)
        near = rates * (np.abs(compute_variable(given, rows) - value) < half_width)
        mean = np.average(values := compute_variable(name, rows), weights=near)
        assert moments.mean.draws.item() == pytest.approx(mean, abs=0.025)
        assert moments.width.draws.item() == pytest.approx(
            np.cov(values, aweights=near) ** 0.5, rel=0.1
        )
    for (low, high), (rate, _) in mass_statistics.compute_bin_rates(one_draw, 0.3, 1).items():
        bin_rates = (
            rates
            * (low < rows["mass_1"])
            * (rows["mass_1"] < high)
            * (compute_variable("mass_2", rows) > 5)
        )
        assert rate.item() == pytest.approx(
            bin_rates.sum(), rel=0.03, abs=4 * np.sum(bin_rates**2) ** 0.5
        )


def test_binaries_come_from_all_draws_and_follow_their_seed(additive):
    drawn = additive.binaries(3000, seed=4)
    assert len(set(zip(drawn["chain"], drawn["draw"], strict=True))) == additive.n_nodes.size
    assert stats.kstest(drawn["draw"][:300] + 0.5, "uniform", (0, additive.n_draws)).pvalue > 0.001
    np.testing.assert_array_equal(drawn["mass_2"], additive.binaries(3000, seed=4)["mass_2"])


def test_peaks_are_found_with_their_fraction_of_draws(rng):
    masses = np.geomspace(3, 100, 300)
    centres, heights = rng.normal(30, 1, (1, 2000, 1)), rng.random((1, 2000, 1)) < 0.8
    draws = masses**-2.0 * (1 + 5 * heights * np.exp(-0.5 * ((masses - centres) / 1.5) ** 2))
    curves = (
        Curve("mass_1", masses, samples, 0.2) for samples in (draws, draws * 0 + masses**-2.0)
    )
    (peak,) = mass_statistics.peaks(*curves)
    assert peak.probability.value == pytest.approx(heights.mean()) and not peak.prior_probability
    np.testing.assert_allclose(peak.position, stats.norm.ppf([0.05, 0.5, 0.95], 29.8), atol=0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.binaries(0), "whole number"),
        (lambda run: run.binaries(1e12), "limit"),
        (lambda run: run.binaries(5, 0), "diverges"),
        (lambda run: run.binaries(5, (1, 0.5)), "range"),
        (lambda run: run.binaries(5, 9), "outside"),
        (lambda run: run.distribution("mass2"), "mass_2"),
        (lambda run: run.distribution("mass_2", [30, 20]), "ascending"),
        (lambda run: run.distribution("mass_2", within={"a_1": (1, 0)}), "reversed"),
        (lambda run: run.distribution("mass_2", within={"mass_1": 30}), r"\(low, high\)"),
        (lambda run: run.distribution("mass_2", within={"total_mass": (400, 500)}), "overlap"),
        (lambda run: run.distribution("mass_2", within={"redshift": (0, 1)}), "one redshift"),
        (lambda run: run.moments("redshift", "mass_1"), "comes second"),
        (lambda run: run.plot("evolutoin"), "evolution"),
        (lambda run: run.plot("terms"), "has no"),
        (lambda run: run.plot("mass_2", columns=3), "1 or 2"),
        (lambda _: fit_points([0.2, 0.4], draws=1).binaries(5), "mergers"),
    ],
)
def test_bad_requests_are_rejected(result, call, message):
    with pytest.raises(FasttriError, match=message):
        call(result)
