"""Single precision against the oracle and double precision, also where float32 fails."""

from dataclasses import replace

import numpy as np
import pytest

from fasttri import Catalog, Factor, FasttriError, Likelihood
from fasttri.likelihood.summation import Summation, WeightCache
from fasttri.surface.surface import add_log_offset
from tests.oracle import AdditiveOracle, Oracle, draw_additive_state, draw_random_state
from tests.test_additive import LENGTHS

AXES = {"total_mass": (6, 350), "redshift": (0, 2.5)}

pytestmark = pytest.mark.long


def build_pair(catalog, **model):
    model = {"axes": AXES, "surface": "paper", "max_variance": np.inf} | model
    return [
        Likelihood.from_arrays(catalog.events, catalog.injections, precision=precision, **model)
        for precision in ("single", "double")
    ]


@pytest.fixture(scope="module")
def pair(survey):
    return build_pair(survey)


def draw_typical_state(likelihood, rng, n_nodes=20):
    """Draw a state with N_det equal to the number of events."""
    nodes, corners, hyper = draw_random_state(rng, AXES, n_nodes)
    level = np.log(likelihood.data.n_events / likelihood.evaluate(nodes, corners, hyper).n_detected)
    return nodes + np.array([0, 0, level]), corners + level, hyper


def assert_evaluations_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(
        actual.event_log_likelihoods, expected.event_log_likelihoods, rtol=2e-6, atol=tolerance
    )
    np.testing.assert_allclose(actual.event_variances, expected.event_variances, atol=tolerance)
    assert actual.n_detected == pytest.approx(expected.n_detected, rel=tolerance, abs=0)


def test_typical_states_match_the_oracle_without_the_fallback(pair, survey, rng, monkeypatch):
    single, oracle, run_pass = pair[0], Oracle(survey, AXES), Summation._run_pass

    def run_single_pass(self, meshes, dtype, *arguments):
        assert dtype == np.float32
        return run_pass(self, meshes, dtype, *arguments)

    states = [draw_typical_state(pair[1], rng, n_nodes) for n_nodes in [1, 4, 17, 40, 100]]
    states = [(*state[:2], state[2] | {"sigma_chi": 0.3}) for state in states]
    monkeypatch.setattr(Summation, "_run_pass", run_single_pass)
    for state, batched in zip(states, single.batch(states), strict=True):
        actual, expected = single.evaluate(*state), oracle(*state)
        assert actual.log_likelihood == batched == pytest.approx(expected[0], abs=3e-5, rel=1e-6)
        assert (actual.variance, actual.n_detected) == pytest.approx(expected[1:], rel=1e-5)


def test_additive_surface_matches_the_oracle_at_any_level(survey, rng):
    single, _ = build_pair(survey, surface="additive")
    oracle = AdditiveOracle(survey, AXES, LENGTHS)
    nodes, corners, hyper = draw_additive_state(rng, AXES, 10)
    baseline = single.evaluate(nodes, corners, hyper)
    assert baseline.log_likelihood == pytest.approx(oracle(nodes, corners, hyper)[0], rel=2e-6)
    lowered = single.evaluate(nodes, corners, hyper | {"level": hyper["level"] - 1500})
    np.testing.assert_allclose(
        lowered.event_log_likelihoods + 1500, baseline.event_log_likelihoods, rtol=0, atol=1e-5
    )


@pytest.mark.parametrize(
    ("overrides", "weight_scale"),
    [
        ({"sigma_chi": 0.005, "mu_chi": 0.3}, 1),
        ({"sigma_chi": 0.001, "mu_chi": 1.0}, 1),
        ({"sigma_spin": 0.02, "mu_spin": -1.0, "xi_spin": 1.0}, 1),
        ({"alpha_1": -1.0, "alpha_2": -1.0, "q_cut": 1.0}, 1),
        ({"alpha_1": 50.0, "alpha_2": -50.0, "q_cut": 0.16}, 1),
        ({"alpha_1": -50.0, "alpha_2": 50.0, "q_cut": 0.02}, 1),
        ({}, 8),
        ({}, 25),
        ({}, 60),
    ],
)
def test_extreme_states_match_double_precision(overrides, weight_scale, pair, rng):
    single, double = pair
    for _ in range(4):
        nodes, corners, hyper = draw_random_state(rng, AXES, 20)
        state = nodes * [1, 1, weight_scale], corners * weight_scale, hyper | overrides
        expected = double.evaluate(*state)
        assert_evaluations_close(single.evaluate(*state), expected, 3e-4)
        for likelihood in pair:
            vertices, hyper = likelihood._parse_state(*state)
            cache = WeightCache(likelihood.data)
            likelihood.evaluate_vertices(add_log_offset(vertices, 3.0), hyper, keep=cache)
            assert_evaluations_close(likelihood.evaluate_kept(vertices, cache), expected, 3e-4)


@pytest.mark.parametrize("gap", [2.0**-20, 2.0**-30])
def test_points_beside_a_steep_simplex_get_their_own_plane(gap):
    points = 0.5 + np.arange(-8, 40)[:, None] * 2.0**-23
    single = Likelihood.from_points(
        [points], axes={"x": (0, 1)}, weights=(-20, 20), precision="single"
    )
    nodes = np.array([[0.5, -4.0], [0.5 + gap, 4.0]])
    expected = np.exp(np.interp(points, [0, *nodes[:, 0], 1], [-4, -4, 4, 4])).mean()
    actual = single.evaluate(nodes, [-4, 4]).event_log_likelihoods[0]
    assert actual == pytest.approx(np.log(expected), abs=2e-6)


def test_priors_beyond_the_range_of_float32(survey, rng):
    events = []
    for event in survey.events:
        exponents = np.where(event.columns["a_1"] > np.median(event.columns["a_1"]), 160, 100)
        prior = event.columns["prior"] * 10.0**exponents
        events.append(replace(event, columns=event.columns | {"prior": prior}))
    single, double = build_pair(Catalog(events, survey.injections))
    nodes, corners, hyper = draw_random_state(rng, AXES, 5)
    for overrides in {}, {"mu_chi": 1.0, "sigma_chi": 0.01}:
        state = nodes, corners, hyper | overrides
        assert_evaluations_close(single.evaluate(*state), double.evaluate(*state), 3e-4)


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_user_factor_of_any_scale(scale, survey, rng):
    factor = Factor(lambda a_1: scale * np.interp(a_1, [0, 1], [0.5, 1.5]), "a_1", given="a_1")
    single, double = build_pair(survey, factors=[factor])
    state = draw_random_state(rng, AXES, 5)
    assert_evaluations_close(single.evaluate(*state), double.evaluate(*state))


@pytest.mark.parametrize("overrides", [{}, {"sigma_chi": 0.01, "mu_chi": 1.0}])
def test_gradient_matches_double_precision(overrides, pair, rng):
    nodes, corners, hyper = draw_typical_state(pair[1], rng)
    actual, expected = (np.concatenate(p.gradient(nodes, corners, hyper | overrides)) for p in pair)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_conversion_equals_packing_in_single_precision(pair):
    converted = pair[1].to_single_precision()
    assert (pair[1].precision, converted.precision) == ("double", "single")
    for name, array in pair[0].data.arrays.items():
        np.testing.assert_array_equal(converted.data.arrays[name], array, strict=True)


def test_unknown_precision_raises():
    with pytest.raises(FasttriError, match=r"precision must be .* got 'half'"):
        Likelihood.from_points([0.5], axes={"x": (0, 1)}, precision="half")
