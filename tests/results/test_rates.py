import numpy as np
import pytest
from astropy.cosmology import Planck15
from scipy.integrate import quad
from scipy.interpolate import LinearNDInterpolator
from scipy.stats import spearmanr, truncnorm

from fasttri import FasttriError, Triangulation
from fasttri.mock.truth import compute_growing_peak_rate
from fasttri.results.correlation import correlation
from fasttri.results.estimates import estimate
from fasttri.results.evolution import evolution, rate_ratio
from fasttri.results.laws import laws
from fasttri.results.prior import Prior, divergence
from fasttri.results.profiles import profile
from fasttri.results.rates import Grid, rate_on_grid
from fasttri.results.summary import n_parameters
from fasttri.results.truth import TrueRate
from tests.conftest import mark_long
from tests.results.runs import create_tilted_copy, replace_model

AXES = {"chi_eff": (-0.9, 0.9), "mass_1": (5, 80), "redshift": (0, 1.5), "mass_ratio": (0.1, 1)}


def get_vertices(result, chain, draw):
    box = result.model.box
    (vertices,) = result.vertices(chain, draw)
    return box.from_unit(vertices[:, :-1]), vertices[:, -1]


def compute_volume_time(result, z):
    volume = 4 * np.pi * Planck15.differential_comoving_volume(z).to_value("Gpc3/sr")
    return result.analysis_time * volume / (1 + z)


def test_rates_match_equation_2(result):
    masses, redshifts = [10, 20, 70], [0.2, 1.0]
    rates = rate_on_grid(result, {"redshift": redshifts, "total_mass": masses}, thin=50)
    surface = LinearNDInterpolator(*get_vertices(result, 1, 150))
    expected = [
        [np.exp(surface(m, z)) / compute_volume_time(result, z) for m in masses] for z in redshifts
    ]
    assert rates.shape == (2, 8, 2, 3)
    np.testing.assert_allclose(rates[1, 3], expected, rtol=1e-7)
    np.testing.assert_allclose(
        rate_ratio(result, mass=70, thin=50), rates[..., 1, 2] / rates[..., 0, 2]
    )


def test_total_rate_matches_adaptive_quadrature(result):
    surface = LinearNDInterpolator(*get_vertices(result, 0, 100))
    count = quad(lambda m: np.exp(surface(m, 0.2)), 6, 350, limit=500, epsrel=1e-5)[0]
    total = rate_on_grid(result, {"redshift": 0.2}, thin=100)[0, 1]
    assert total == pytest.approx(count / compute_volume_time(result, 0.2), rel=0.01)


@pytest.mark.parametrize("n_axes", [3, *mark_long(4)])
def test_marginals_add_up_to_the_exact_integral(result, n_axes):
    axes = dict(list(AXES.items())[:n_axes])
    prior = Prior(replace_model(result, axes=axes, nodes=(5, 15), weights=(-3, 3)), 4)
    z = (np.arange(100) + 0.5) * 0.015
    counts = (
        rate_on_grid(prior, {"redshift": z}, resolution=n_axes / 2)[0]
        @ compute_volume_time(prior, z)
        * 0.015
    )
    exact = [Triangulation(*get_vertices(prior, 0, draw)).log_integral() for draw in range(4)]
    np.testing.assert_allclose(counts, np.exp(exact), rtol=0.02)


def test_redshift_that_is_no_axis_follows_its_power_law(result):
    prior = Prior(replace_model(result, axes={"mass_1": (5, 80)}), 5)
    np.testing.assert_allclose(rate_ratio(prior, (0.2, 1), 30), (2 / 1.2) ** prior.hyper["lamb"])


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"redshift": 0}, "diverges"),
        ({"total_mass": 30}, "Give the redshift"),
        ({"redshift": 3}, "outside"),
        ({"redshift": np.nan}, "outside"),
        ({"redshift": 0.2, "mass_1": 30}, "not an axis"),
        ({"redshift": np.ones(100_000), "total_mass": np.full(100_000, 30)}, "limit"),
    ],
)
def test_bad_grids_are_rejected(result, at, message):
    with pytest.raises(FasttriError, match=message):
        rate_on_grid(result, at)


def test_bands_hold_the_true_rate(result, truth):
    curves = evolution(result, truth=TrueRate.tabulate(truth))
    np.testing.assert_allclose(
        curves.near.truth, compute_growing_peak_rate(curves.values, 0.2), rtol=0.02
    )
    covered = [
        ((curve.rate.low < curve.truth) & (curve.truth < curve.rate.high))[~curve.mostly_prior]
        for curve in (curves.near, curves.far)
    ]
    assert np.concatenate(covered).mean() > 0.7
    # With 25 events those bands are wide, and an integral is the sharper test.
    totals = rate_on_grid(result, {"redshift": 0.3}, within={"total_mass": (30, 100)})
    assert (
        0.005 < np.mean(totals < quad(compute_growing_peak_rate, 30, 100, args=(0.3,))[0]) < 0.995
    )


def test_truth_survives_its_file_and_replaces_no_other_file(result, truth, tmp_path):
    TrueRate.tabulate(truth).save(tmp_path / "truth.h5")
    table = TrueRate.load(tmp_path / "truth.h5")
    total = quad(compute_growing_peak_rate, 6, 350, args=(1.0,), points=[20, 70])[0]
    assert table.evaluate_on_grid(result, Grid(result, {"redshift": 1})) == pytest.approx(
        total, rel=0.01
    )
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(FasttriError, match="not an earlier truth"):
        table.save(tmp_path / "notes")
    with pytest.raises(FasttriError, match="cannot be drawn"):
        table.check_axes(replace_model(result, axes=AXES))


@pytest.mark.parametrize(("mean", "width"), [(1, 3), (0, 10), (1, 1)])
def test_divergence_of_two_gaussians(mean, width):
    first, second = np.random.default_rng(1).normal(size=(2, 1, 10_000))
    exact = np.log(width) + (1 + mean**2) / (2 * width**2) - 0.5
    assert divergence(first, mean + width * second) == pytest.approx(exact, abs=0.05)


def test_only_the_data_move_the_rate_from_the_prior(result):
    at = {"redshift": [0.2, 1.0], "total_mass": np.geomspace(6, 350, 100)}
    assert profile(Prior(result, seed=1), at, max_draws=4000).divergence.max() < 0.1
    marked = profile(result, {"total_mass": 20, "redshift": [0.2, 2.4]}).mostly_prior
    assert marked.tolist() == [False, True]


def test_prior_covers_its_ranges_evenly(result):
    prior = Prior(result)
    assert (prior.n_nodes.min(), prior.n_nodes.max()) == (4, 100)
    nodes = np.concatenate([prior.nodes(0, draw) for draw in range(500)])
    np.testing.assert_allclose(nodes.mean(axis=0), [178, 1.25, -2.5], rtol=0.07)


def test_parameter_count_is_equation_a2(result):
    np.testing.assert_array_equal(n_parameters(result), 1 - 2 * 4 + 3 * (result.n_nodes + 4))


def test_monte_carlo_error_allows_for_autocorrelation():
    rng = np.random.default_rng(2)
    runs = np.repeat(rng.random((200, 4, 100)) < 0.8, 5, axis=2)
    values, errors = np.transpose([estimate(run) for run in runs])
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)
    assert np.isnan(estimate(np.ones((4, 100))).error)


def test_correlation_matches_that_of_exact_draws(result):
    axes = {"chi_eff": (-0.9, 0.9), "mass_ratio": (0.1, 1)}
    prior = Prior(replace_model(result, axes=axes, nodes=(2, 6), weights=(-4, 4)), 6)
    expected = [
        spearmanr(Triangulation(*get_vertices(prior, 0, draw)).sample(40_000, draw))[0]
        for draw in range(6)
    ]
    assert np.abs(expected).max() > 0.2
    np.testing.assert_allclose(correlation(prior, *axes).draws[0], expected, atol=0.02)


def test_a_steeper_surface_raises_the_probability_of_a_rise(result, tmp_path):
    steeper = create_tilted_copy(result, tmp_path, lambda unit: 25 * unit[:, 1])
    np.testing.assert_allclose(
        rate_ratio(steeper, mass=70), np.exp(8) * rate_ratio(result, mass=70)
    )
    assert evolution(steeper).probability.mean() > evolution(result).probability.mean() + 0.2


def test_distributions_match_scipy(result):
    marginals, hyper = laws(result, 40, thin=100), result.state(1, 200)[2]

    def compute_normal_density(x, mean, width, low):
        return truncnorm.pdf(x, (low - mean) / width, (1 - mean) / width, mean, width)

    spin, tilt, ratio = marginals["a_1"], marginals["cos_tilt_1"], marginals["mass_ratio"]
    expected = compute_normal_density(spin.values, hyper["mu_chi"], hyper["sigma_chi"], 0)
    np.testing.assert_allclose(spin.densities[1, 2], expected, atol=1e-9)
    aligned, fraction = (
        compute_normal_density(tilt.values, hyper["mu_spin"], hyper["sigma_spin"], -1),
        hyper["xi_spin"],
    )
    np.testing.assert_allclose(tilt.densities[1, 2], fraction * aligned + (1 - fraction) / 2)

    def compute_broken_power_law(q):
        slope = np.where(q < hyper["q_cut"], hyper["alpha_1"], hyper["alpha_2"])
        return (q / hyper["q_cut"]) ** slope * (q > 3 / 37)

    area = quad(compute_broken_power_law, 3 / 37, 1, points=[hyper["q_cut"]])[0]
    np.testing.assert_allclose(
        ratio.densities[1, 2], compute_broken_power_law(ratio.values) / area, rtol=1e-6
    )
