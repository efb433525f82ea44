"""The public likelihood and kernel API that external code depends on."""

import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler

import numba
import numpy as np
import pytest
from scipy import stats

import fasttri
from fasttri import Factor, FasttriError, Likelihood, Triangulation
from fasttri.kernels.integral import compute_log_integrals
from fasttri.kernels.simplex import interpolate
from tests.oracle import draw_random_state

AXES = {"total_mass": (6, 350), "redshift": (0, 2.5)}


def build_likelihood(survey, **options):
    events = [event.columns for event in survey.events]
    return Likelihood.from_arrays(
        events, survey.injections, **{"max_variance": np.inf, "surface": "paper"} | options
    )


def test_a_batch_equals_single_calls(survey, rng):
    likelihood = build_likelihood(survey, max_variance=30)
    states = [draw_random_state(rng, AXES, n_nodes) for n_nodes in range(0, 40, 2)]
    values = likelihood.batch(states)
    assert np.isinf(values).any() and np.isfinite(values).any()
    np.testing.assert_array_equal(values, [likelihood(*state) for state in states])


def assert_gradient_matches(likelihood, nodes, corners, hyper):
    weights, n_nodes = np.concatenate([nodes[:, -1], corners]), len(nodes)

    def compute_log_likelihood(w):
        return likelihood(np.column_stack([nodes[:, :-1], w[:n_nodes]]), w[n_nodes:], hyper)

    steps = 1e-4 * np.eye(len(weights))
    expected = [
        (compute_log_likelihood(weights + step) - compute_log_likelihood(weights - step)) / 2e-4
        for step in steps
    ]
    actual = np.concatenate(likelihood.gradient(nodes, corners, hyper))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("axes", [AXES, AXES | {"mass_ratio": (0.05, 1)}])
def test_gradient_matches_finite_differences(axes, survey, rng):
    assert_gradient_matches(build_likelihood(survey, axes=axes), *draw_random_state(rng, axes, 8))


@pytest.mark.parametrize("log_axes", [[], ["x"]])
def test_without_selection_n_det_is_the_exact_integral(log_axes, rng):
    axes = {"x": (1, 9), "y": (0, 2)}
    points = rng.uniform([1, 0], [9, 2], (30, 2))
    likelihood = Likelihood.from_points(points, axes=axes, log_axes=log_axes)
    nodes, corners, _ = draw_random_state(rng, axes, 5)
    box = likelihood.model.box
    grid = np.stack(
        np.meshgrid(1 + (np.arange(1600) + 0.5) / 200, (np.arange(800) + 0.5) / 400), -1
    )
    surface = box.interpolate_surface(
        box.build_vertices(nodes, corners), box.parse_unit_points(np.vstack([points, *grid]))
    )
    actual = likelihood.evaluate(nodes, corners)
    assert actual.n_detected == pytest.approx(16 * np.exp(surface[30:]).mean(), rel=1e-3)
    assert actual.log_likelihood == pytest.approx(surface[:30].sum() - actual.n_detected)
    assert actual.variance == pytest.approx(0, abs=1e-12)
    assert_gradient_matches(likelihood, nodes, corners, None)


def compute_gaussian_spin_density(a_1, a_2, mu, sigma):
    normalization = stats.norm.cdf(1, mu, sigma) - stats.norm.cdf(0, mu, sigma)
    return stats.norm.pdf(a_1, mu, sigma) * stats.norm.pdf(a_2, mu, sigma) / normalization**2


@numba.njit
def compute_power_law_spin_density(a_1, a_2, power):
    return (power + 1) ** 2 * ((1 - a_1) * (1 - a_2)) ** power


def test_custom_factor_can_replace_a_built_in_factor(survey, rng):
    factor = Factor(
        compute_gaussian_spin_density, ["a_1", "a_2"], {"mu": (0, 1), "sigma": (0.1, 1)}
    )
    custom_likelihood = build_likelihood(survey, factors=[factor], spin_magnitude="none")
    nodes, corners, hyper = draw_random_state(rng, AXES, 8)
    renamed = hyper | {"mu": hyper["mu_chi"], "sigma": hyper["sigma_chi"]}
    expected = build_likelihood(survey)(nodes, corners, hyper)
    assert custom_likelihood.batch([(nodes, corners, renamed)])[0] == pytest.approx(
        expected, rel=1e-10
    )


def test_negative_factor_value_raises(survey, rng):
    likelihood = build_likelihood(
        survey, factors=[Factor(lambda a: a - 1, ["a_1"])], spin_magnitude="none"
    )
    with pytest.raises(FasttriError, match="factor of a_1 must return"):
        likelihood(*draw_random_state(rng, AXES, 3))


@pytest.mark.long
def test_resume_requires_the_same_factor(survey_file, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(f'data.events = "{survey_file}"\nmodel.spin_magnitude = "none"')

    def run_with_factor(function, draws):
        factors = [Factor(function, ["a_1", "a_2"], {"power": (0, 2)})]
        return fasttri.run(config, tmp_path, factors, False, draws=draws, chains=1, workers=1)

    run_with_factor(compute_power_law_spin_density, 16)
    original_bytes = (tmp_path / "result.h5").read_bytes()
    with pytest.raises(FasttriError, match="a factor's function has changed"):
        run_with_factor(
            lambda a_1, a_2, power: compute_power_law_spin_density(a_1, a_2, power + 0.1), 32
        )
    assert (tmp_path / "result.h5").read_bytes() == original_bytes
    assert run_with_factor(compute_power_law_spin_density, 32).n_draws == 32


@pytest.mark.long
def test_sampler_recovers_the_analytic_posterior_of_a_custom_factor(rng):
    """With exact points and no selection, the power's posterior is a gamma distribution."""
    spins = 1 - rng.random((40, 2)) ** (1 / 3)
    events = [{"x": rng.random(), "a_1": a_1, "a_2": a_2} for a_1, a_2 in spins]
    factor = Factor(compute_power_law_spin_density, ["a_1", "a_2"], {"power": (0, 8)})
    likelihood = Likelihood.from_points(events, axes={"x": (0, 1)}, nodes=(0, 3), factors=[factor])
    result = fasttri.sample(likelihood, draws=400, workers=1, progress=False)
    draws, scale = result.hyper["power"][:, ::2].ravel() + 1, -1 / np.log(1 - spins).sum()
    assert stats.kstest(draws, stats.gamma(81, scale=scale).cdf).pvalue > 1e-3
    assert stats.kstest(draws, stats.gamma(81, scale=1.05 * scale).cdf).pvalue < 1e-6


def test_factor_with_a_cutoff_is_initialized_and_sampled(rng):
    """The prior midpoint gives zero likelihood. The cutoff's posterior is a power law."""
    marks = rng.uniform(0, 0.9, 12)
    factor = Factor(
        lambda mark, cutoff: (mark < cutoff) / cutoff, ["mark"], {"cutoff": (0.01, 1.3)}
    )
    events = [{"x": rng.random(), "mark": mark} for mark in marks]
    likelihood = Likelihood.from_points(events, axes={"x": (0, 1)}, nodes=(0, 3), factors=[factor])
    draws = fasttri.sample(likelihood, draws=400, chains=2, workers=1, progress=False).hyper[
        "cutoff"
    ]
    expected_distribution = stats.truncpareto(11, 1.3 / marks.max(), scale=marks.max())
    assert stats.kstest(draws[:, ::4].ravel(), expected_distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process_pools_receive_the_likelihood_without_copying_data(method, survey, rng):
    likelihood = build_likelihood(survey)
    states = [draw_random_state(rng, AXES, 5) for _ in range(6)]
    expected = [likelihood(*state) for state in states]
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.starmap(likelihood, states, chunksize=1) == expected
    payload = ForkingPickler.dumps(likelihood)
    assert len(payload) < likelihood.data.arrays["features"].nbytes / 50
    assert pickle.loads(payload)(*states[0]) == likelihood(*states[0]) == expected[0]
    assert pickle.loads(pickle.dumps(likelihood))(*states[0]) == expected[0]


def test_kernels_are_callable_from_user_njit_code(rng):
    @numba.njit
    def compute_mean_rate(records, vertices, points):
        values = np.empty(len(points))
        interpolate(records, vertices, points, values)
        return np.exp(values).mean(), np.exp(
            compute_log_integrals(records, vertices, np.zeros(2))
        ).sum()

    triangulation = Triangulation([[0, 0], [0, 1], [1, 0], [1, 1], [0.3, 0.6]], rng.normal(size=5))
    sampled, exact = compute_mean_rate(
        triangulation.records, triangulation.unit_vertices, rng.random((200_000, 2))
    )
    assert sampled == pytest.approx(exact, rel=0.01)
    assert exact == pytest.approx(np.exp(triangulation.log_integral()))
