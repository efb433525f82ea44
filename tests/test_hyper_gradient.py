"""`Likelihood.hyper_gradient` against finite differences of the oracle."""

import numpy as np
import pytest

from fasttri import Factor, FasttriError, Likelihood
from fasttri.model.distributions.base import get_all_parameters
from tests.oracle import AdditiveOracle, Oracle, draw_additive_state, draw_random_state
from tests.test_additive import LENGTHS

AXES = {"total_mass": (6, 350), "redshift": (0, 2.5)}

pytestmark = pytest.mark.long


def build_likelihood(survey, **model):
    model = {"axes": AXES, "surface": "paper"} | model
    return Likelihood.from_arrays(survey.events, survey.injections, **model)


def differentiate_oracle(oracle, state, name):
    """Return a second-order one-sided difference, directed into the parameter's domain."""
    nodes, corners, hyper = state
    at_upper_bound = name != "level" and hyper[name] == get_all_parameters()[name].domain[1]
    # The oracle's normalisation cancels near a slope of -1, and ln L is steep at xi_spin = 1.
    step = {"alpha_1": 1e-4, "alpha_2": 1e-4, "xi_spin": 1e-8}.get(name, 1e-7)
    step = -step if at_upper_bound else step
    values = [oracle(nodes, corners, hyper | {name: hyper[name] + k * step})[0] for k in range(3)]
    return np.dot([-1.5, 2, -0.5], values) / step


def draw_state(oracle, rng, overrides):
    nodes, corners, hyper = draw_random_state(rng, AXES, 10)
    level = np.log(10 / oracle(nodes, corners, hyper | overrides)[2])
    return nodes + np.array([0, 0, level]), corners + level, hyper | overrides


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"q_cut": 1.0, "xi_spin": 0.0, "mu_chi": 0.0},
        {"alpha_1": -1.0, "alpha_2": -1.0, "mu_spin": 1.0},
        {"q_cut": 0.3, "xi_spin": 1.0, "sigma_spin": 0.2, "mu_spin": 0.2},
        {"sigma_chi": 0.015, "mu_chi": 0.4},
    ],
)
def test_paper_surface_matches_the_oracle(overrides, precision, survey, rng):
    oracle = Oracle(survey, AXES)
    state = draw_state(oracle, rng, overrides)
    expected = {name: differentiate_oracle(oracle, state, name) for name in state[2]}
    actual = build_likelihood(survey, precision=precision).hyper_gradient(*state)
    assert actual == pytest.approx(expected, rel=5e-5, abs=1e-4)


def test_additive_surface_includes_the_level_and_fixed_parameters(survey, rng):
    likelihood = build_likelihood(survey, surface="additive", priors={"q_cut": 0.6})
    oracle = AdditiveOracle(survey, AXES, LENGTHS)
    nodes, corners, hyper = draw_additive_state(rng, AXES, 5)
    del hyper["lamb"], hyper["q_cut"]
    state = nodes, corners, hyper | {"q_cut": 0.6}
    expected = {name: differentiate_oracle(oracle, state, name) for name in state[2]}
    actual = likelihood.hyper_gradient(nodes, corners, hyper)
    assert actual == pytest.approx(expected, rel=5e-5, abs=1e-4)


def test_user_factor_is_held_constant(survey, rng):
    def compute_density(a_1, tilt):
        return 1 + tilt * (2 * a_1 - 1)

    factor = Factor(compute_density, "a_1", {"tilt": 0.7}, given="a_1")
    likelihood = build_likelihood(survey, factors=[factor])
    oracle = Oracle(survey, AXES)
    oracle.weight *= compute_density(oracle.rows["a_1"], 0.7)
    state = draw_state(oracle, rng, {})
    expected = {name: differentiate_oracle(oracle, state, name) for name in state[2]}
    assert likelihood.hyper_gradient(*state) == pytest.approx(expected, rel=5e-5, abs=1e-4)


def test_zero_likelihood_raises(survey, rng):
    state = draw_random_state(rng, AXES, 5)
    with pytest.raises(FasttriError, match=r"needs a finite ln L .* got -inf"):
        build_likelihood(
            survey, factors=[Factor(np.zeros_like, "a_1", given="a_1")]
        ).hyper_gradient(*state)


def test_points_have_only_the_level():
    likelihood = Likelihood.from_points([0.2, 0.3, 0.7], axes={"x": (0, 1)})
    assert likelihood.hyper_gradient(*likelihood.rough_state()) == pytest.approx(
        {"level": 0.0} if likelihood.model.surface.additive else {}, abs=1e-9
    )


def test_other_models_match_differences_of_double_precision(survey):
    model = {"axes": {"mass_ratio": (0, 1)}, "spin_magnitude": "beta"}
    model |= {"redshift": "madau_dickinson", "surface": "additive"}
    double = build_likelihood(survey, **model)
    single, (nodes, corners, hyper) = double.to_single_precision(), double.rough_state()

    def evaluate_double(*state):
        return (double.evaluate(*state).log_likelihood,)

    for overrides in {}, {"lam": 0.0, "alpha_chi": 1.0, "kappa": 0.0}:
        state = nodes, corners, hyper | overrides
        assert single.evaluate(*state).log_likelihood == pytest.approx(
            *evaluate_double(*state), abs=3e-5
        )
        expected = {name: differentiate_oracle(evaluate_double, state, name) for name in hyper}
        assert single.hyper_gradient(*state) == pytest.approx(expected, rel=1e-4, abs=1e-4)
