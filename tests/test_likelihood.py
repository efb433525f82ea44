from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

from fasttri import Catalog, Config, FasttriError, Likelihood
from fasttri.data.load import load_catalog
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from tests.oracle import Oracle, draw_random_state

TOTAL_MASS_AXES = {"total_mass": (6, 350), "redshift": (0, 2.5)}
PRIMARY_MASS_AXES = {"mass_1": (3, 100), "redshift": (0, 1.9)}
SWAPPED_AXES = {"redshift": (0, 1.9), "mass_1": (5, 90)}


def build_likelihood(catalog, axes, **model):
    return Likelihood(
        catalog, Population(ModelSettings.parse({"axes": axes, "surface": "paper", **model}))
    )


def unpack_evaluation(evaluation):
    return evaluation.log_likelihood, evaluation.variance, evaluation.n_detected


@pytest.fixture(scope="module")
def ragged_catalog(survey):
    """Events with unequal numbers of samples, down to fewer than a block."""
    events = [
        replace(event, columns={name: rows[: 400 - 33 * i] for name, rows in event.columns.items()})
        for i, event in enumerate(survey.events)
    ]
    return Catalog(events, survey.injections)


@pytest.fixture(scope="module")
def gwtc3(gwtc3_directory):
    files = {
        name: gwtc3_directory / f"{file}.h5"
        for name, file in [("events", "posteriors"), ("injections", "injections")]
    }
    return load_catalog(Config.parse({"data": files}).data)


@pytest.mark.parametrize("index", range(3))
def test_gwtc3_likelihood_matches_reference_values(index, gwtc3, gwtc3_reference):
    case = gwtc3_reference["likelihood"][index]
    events = [event for i, event in enumerate(gwtc3.events) if i not in case["without_rows"]]
    likelihood = build_likelihood(Catalog(events, gwtc3.injections), case["axes"])
    actual = likelihood.evaluate(case["nodes"], case["corner_weights"], case["hyper"])
    expected = case["log_likelihood"], case["variance"], case["n_detected"]
    assert unpack_evaluation(actual)[::2] == pytest.approx(expected[::2], rel=1e-10)
    assert 0 < actual.variance - case["variance"] < 1e-4  # the reference counts 28 repeats as draws


def test_total_mass_box_on_gwtc3_raises_and_suggests_valid_bounds(gwtc3):
    with pytest.raises(FasttriError, match=r"GW190521_030229 \(27%\).*mass_1 = \[3, 100\]"):
        build_likelihood(gwtc3, TOTAL_MASS_AXES)
    assert build_likelihood(gwtc3, {"mass_1": (3, 100), "redshift": (0, 2.5)}).event_names


@pytest.mark.parametrize("axes", [TOTAL_MASS_AXES, PRIMARY_MASS_AXES, SWAPPED_AXES])
def test_random_states_match_the_oracle(axes, ragged_catalog, rng):
    likelihood, oracle = build_likelihood(ragged_catalog, axes), Oracle(ragged_catalog, axes)
    for n_nodes in [1, 2, 4, 17, 40, 100] * 3:
        state = draw_random_state(rng, axes, n_nodes)
        assert unpack_evaluation(likelihood.evaluate(*state)) == pytest.approx(
            oracle(*state), rel=1e-9
        )


@pytest.mark.parametrize(
    "overrides",
    [
        {"alpha_1": -1},
        {"alpha_2": -1},
        {"alpha_1": -1, "alpha_2": -1},
        {"q_cut": 0.05},  # below q_min for every light binary
        {"q_cut": 1},
        {"xi_spin": 0},
        {"xi_spin": 1},
        {"sigma_chi": 0.02, "mu_chi": 0.4},
    ],
)
def test_edge_case_hyperparameters_match_the_oracle(overrides, ragged_catalog, rng):
    nodes, corners, hyper = draw_random_state(rng, TOTAL_MASS_AXES, 10)
    state = nodes, corners, hyper | overrides
    expected = Oracle(ragged_catalog, TOTAL_MASS_AXES)(*state)
    assert unpack_evaluation(
        build_likelihood(ragged_catalog, TOTAL_MASS_AXES).evaluate(*state)
    ) == pytest.approx(expected, rel=1e-9)


def test_likelihood_is_continuous_at_slope_minus_one(ragged_catalog, rng):
    likelihood, (nodes, corners, hyper) = (
        build_likelihood(ragged_catalog, TOTAL_MASS_AXES),
        draw_random_state(rng, TOTAL_MASS_AXES, 10),
    )
    values = [
        likelihood.evaluate(
            nodes, corners, hyper | {"alpha_1": slope, "alpha_2": slope}
        ).log_likelihood
        for slope in (-1 - 1e-13, -1, -1 + 1e-15)
    ]
    assert np.ptp(values) < 1e-9


def test_single_power_law_is_a_broken_one_with_equal_slopes(ragged_catalog, rng):
    nodes, corners, hyper = draw_random_state(rng, TOTAL_MASS_AXES, 10)
    expected = Oracle(ragged_catalog, TOTAL_MASS_AXES)(
        nodes, corners, hyper | {"alpha_2": hyper["alpha_1"]}
    )
    actual = build_likelihood(ragged_catalog, TOTAL_MASS_AXES, mass_ratio="power_law").evaluate(
        nodes, corners, hyper
    )
    assert unpack_evaluation(actual) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-100, 1e100, 1e-200])
def test_a_scaled_prior_only_shifts_the_likelihood(scale, ragged_catalog, rng):
    events = [
        replace(e, columns=e.columns | {"prior": e.columns["prior"] * scale})
        for e in ragged_catalog.events
    ]
    state = draw_random_state(rng, TOTAL_MASS_AXES, 10)
    log_likelihood, *rest = Oracle(ragged_catalog, TOTAL_MASS_AXES)(*state)
    actual = build_likelihood(Catalog(events, ragged_catalog.injections), TOTAL_MASS_AXES).evaluate(
        *state
    )
    assert unpack_evaluation(actual) == pytest.approx(
        (log_likelihood - 12 * np.log(scale), *rest), rel=1e-9
    )


def test_event_sums_do_not_underflow(ragged_catalog, rng):
    likelihood, (nodes, corners, hyper) = (
        build_likelihood(ragged_catalog, TOTAL_MASS_AXES),
        draw_random_state(rng, TOTAL_MASS_AXES, 10),
    )
    baseline = likelihood.evaluate(nodes, corners, hyper)
    shifted = likelihood.evaluate(nodes - [0, 0, 1500], corners - 1500, hyper)
    np.testing.assert_allclose(
        shifted.event_log_likelihoods, baseline.event_log_likelihoods - 1500, rtol=1e-12
    )
    np.testing.assert_allclose(shifted.event_variances, baseline.event_variances, rtol=1e-8)


def test_narrow_spin_distribution_matches_logsumexp(ragged_catalog):
    settings = {
        "surface": "paper",
        "spin_tilt": "isotropic",
        "mass_ratio": "none",
        "axes": PRIMARY_MASS_AXES | {"mass_ratio": (0, 1)},
    }
    likelihood = Likelihood(ragged_catalog, Population(ModelSettings.parse(settings)))
    actual = likelihood.evaluate([], np.zeros(8), {"mu_chi": 1.0, "sigma_chi": 0.001})
    for event, value in zip(ragged_catalog.events, actual.event_log_likelihoods, strict=True):
        rows = event.columns
        terms = -((rows["a_1"] - 1) ** 2 + (rows["a_2"] - 1) ** 2) / 2e-6 - np.log(
            4 * rows["prior"]
        )
        expected = logsumexp(terms[likelihood.model.compute_support_mask(rows)]) - np.log(
            len(event) * np.pi / 2 * 1e-6
        )
        assert value == pytest.approx(expected, rel=1e-9)
    assert actual.event_log_likelihoods.min() < -1000


def test_call_applies_the_variance_cut_and_evaluate_does_not(ragged_catalog, rng):
    state = draw_random_state(rng, TOTAL_MASS_AXES, 5)
    actual = build_likelihood(ragged_catalog, TOTAL_MASS_AXES).evaluate(*state)
    assert (
        build_likelihood(ragged_catalog, TOTAL_MASS_AXES, max_variance=actual.variance * 1.001)(
            *state
        )
        == actual.log_likelihood
    )
    assert (
        build_likelihood(ragged_catalog, TOTAL_MASS_AXES, max_variance=actual.variance * 0.999)(
            *state
        )
        == -np.inf
    )


def test_fixed_hyperparameters_may_be_omitted(write_config, survey, rng):
    nodes, corners, hyper = draw_random_state(rng, TOTAL_MASS_AXES, 5)
    likelihood = Likelihood.from_config(
        write_config(f"[model]\nsurface = 'paper'\n[priors]\nq_cut = {hyper['q_cut']!r}")
    )
    expected = Oracle(survey, TOTAL_MASS_AXES)(nodes, corners, hyper)
    del hyper["q_cut"]
    assert unpack_evaluation(likelihood.evaluate(nodes, corners, hyper)) == pytest.approx(
        expected, rel=1e-9
    )


@pytest.mark.parametrize(
    ("corrupt_state", "message"),
    [
        (lambda n, c, h: (n + 400, c, h), "must lie in the box"),
        (lambda n, c, h: (n, c * np.nan, h), "finite"),
        (lambda n, c, h: (n[:, :2], c, h), "shape"),
        (lambda n, c, h: (n, c, {"q_cut": 0.7}), "lacks alpha_1"),
        (lambda n, c, h: (n, c, h | {"mu_ch": 0}), "Did you mean 'mu_chi'"),
        (lambda n, c, h: (n, c, h | {"sigma_chi": -1}), "sigma_chi = -1 is outside"),
        (lambda n, c, h: (n, c, h | {"xi_spin": np.nan}), "xi_spin = nan is outside"),
    ],
)
def test_invalid_state_raises(corrupt_state, message, survey, rng):
    with pytest.raises(FasttriError, match=message):
        build_likelihood(survey, TOTAL_MASS_AXES)(
            *corrupt_state(*draw_random_state(rng, TOTAL_MASS_AXES, 5))
        )


def test_event_outside_the_box_raises(survey):
    with pytest.raises(FasttriError, match=r"Event mock_\d+ has no sample in the box"):
        max_mass = 0.99 * max(event.columns["mass_1"].min() for event in survey.events)
        build_likelihood(survey, {"mass_1": (3, max_mass), "redshift": (0, 1)})
    with pytest.raises(FasttriError, match=r"No event has a sample in the box.*swapped"):
        build_likelihood(survey, {"mass_1": (3, 5), "redshift": (0, 1)})
