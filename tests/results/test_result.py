"""The limits of a result's rates, users' factors, and draws of the prior."""

import numpy as np
import pytest

import fasttri
from fasttri import Factor, FasttriError
from fasttri.model.normalization import check_normalization
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.results.prior import Prior
from fasttri.results.rates import rate_on_grid
from tests.results.runs import fit_catalog, replace_model

FLAT_SETTINGS = {"weights": [0, 2], "nodes": [3, 6], "volumetric": True}


def create_spin_factor(reverse=False):
    def compute_density(a_1, a_2, power):
        return (power + 1) ** 2 * (a_1 * a_2 if reverse else (1 - a_1) * (1 - a_2)) ** power

    return Factor(compute_density, ["a_1", "a_2"], {"power": 2.0})


def test_rate_is_zero_below_the_secondary_mass_limit(result):
    axes = {"chirp_mass": [2, 80], "redshift": [0, 1.9]}
    run, limit = Prior(replace_model(result, axes=axes, **FLAT_SETTINGS), 3), 3 / 2**0.2
    points = [[0.99 * limit, 0.2], [1.01 * limit, 0.2]]
    assert (run.rate(points) > 0).all(axis=(0, 1)).tolist() == [False, True]
    assert (run.log_counts(points)[..., 0] == -np.inf).all()


def test_totals_leave_out_the_part_of_a_mass_model_below_the_limit(result):
    priors = {"alpha": 3.0, "lam": 0.0, "mmin": 2.0, "delta_m": 0.01}
    model = {"axes": {"redshift": [0, 1.9]}, "support": {"mass_1": [2, 100]}}
    run = Prior(replace_model(result, priors, **model, **FLAT_SETTINGS), 3)
    expected = np.exp(run.surface([0.2])[..., 0]) * (3**-2 - 100**-2) / (2**-2 - 100**-2)
    np.testing.assert_allclose(rate_on_grid(run, {"redshift": 0.2}), expected, rtol=0.01)
    np.testing.assert_allclose(run.rate([0.2])[..., 0], expected, rtol=0.01)
    np.testing.assert_allclose(
        run.distribution("redshift", [0.2]).draws[..., 0], expected, rtol=0.01
    )


@pytest.mark.parametrize(("upper", "expected"), [(0.9, 0.2), (0.1, 0.02)])
def test_default_redshift_in_a_short_range(result, upper, expected):
    run = Prior(replace_model(result, axes={"mass_1": [5, 80], "redshift": [0, upper]}), 2)
    assert run.distribution("mass_1", [10]).redshift == expected == run.binaries(1)["redshift"][0]


@pytest.mark.parametrize(
    ("density", "columns", "model", "integral"),
    [
        (lambda q: q**3, ["mass_ratio"], {"mass_ratio": "none"}, "0.25"),
        (lambda q: 4 * q**3, ["mass_ratio"], {"mass_ratio": "none"}, None),
        (lambda q, m: 1.0 * (m > 20), ["mass_ratio", "total_mass"], {"mass_ratio": "none"}, "0"),
        (lambda a, b: 0 * a + 0.5, ["cos_tilt_1", "cos_tilt_2"], {"spin_tilt": "none"}, "2"),
        (lambda a, b: (1 + a * b) / 4, ["cos_tilt_1", "cos_tilt_2"], {"spin_tilt": "none"}, None),
        (lambda a: 0.3 * a**-0.7, ["a_1"], {"spin_magnitude": "uniform"}, None),
        (lambda m: 0 * m + 3, ["total_mass"], {}, "3"),
    ],
)
def test_normalization_of_factors_is_checked(density, columns, model, integral):
    population = Population(ModelSettings.parse(model), factors=[Factor(density, columns)])
    if integral is None:
        assert check_normalization(population) is None
    else:
        with pytest.raises(FasttriError, match=f"is {integral}, not 1"):
            check_normalization(population)


def test_an_unnormalized_factor_gives_no_run_and_no_rate(result, survey, tmp_path):
    factors = [Factor(lambda mass_ratio: mass_ratio**3, ["mass_ratio"])]
    with pytest.raises(FasttriError, match="not normalised"):
        fit_catalog(survey, tmp_path, 'mass_ratio = "none"', factors, draws=1)
    stored = Prior(replace_model(result, None, factors, mass_ratio="none"), 2)
    with pytest.raises(FasttriError, match="not normalised"):
        rate_on_grid(stored, {"redshift": 0.2})


def test_a_factor_of_one_tilt_is_rejected():
    factor = Factor(lambda cos_tilt_1: 0 * cos_tilt_1 + 0.5, ["cos_tilt_1"])
    with pytest.raises(FasttriError, match="cos_tilt_2"):
        Population(ModelSettings.parse({"spin_tilt": "none"}), factors=[factor])


@pytest.mark.long
def test_a_changed_factor_is_rejected_for_a_loaded_result(survey, tmp_path):
    model = 'spin_magnitude = "none"\ninteractions = []\nmax_variance = 3'
    fit_catalog(survey, tmp_path, model, [create_spin_factor()], draws=1, chains=1)
    with pytest.raises(FasttriError, match="function has changed"):
        fasttri.export(fasttri.Result.load(tmp_path), tmp_path / "x.h5", [create_spin_factor(True)])


def test_an_event_below_the_secondary_mass_limit_is_told_so(survey):
    events = [dict(event.columns) for event in survey.events]
    events[0]["mass_ratio"] = events[0]["mass_ratio"] * 1.9 / events[0]["mass_1"]
    found = survey.injections
    with pytest.raises(FasttriError, match="ends at a secondary mass of 3"):
        fasttri.Likelihood.from_arrays(
            events, found.columns, found.total_generated, found.analysis_time
        )


def test_save_keeps_another_runs_result(result, additive, tmp_path):
    path = tmp_path / "result.h5"
    result.save(path)
    result.save(path)
    with pytest.raises(FasttriError, match="another run"):
        additive.save(path)
    assert fasttri.Result.load(path).n_draws == result.n_draws


def test_prior_answers_nothing_from_the_posterior(additive, tmp_path):
    prior = Prior(additive, 10)
    assert "10 draws" in repr(prior)
    for name in (
        "bayes_factors",
        "converged",
        "diagnostics",
        "acceptance",
        "log_likelihood",
        "probed",
    ):
        with pytest.raises(FasttriError, match="prior"):
            getattr(prior, name)
    with pytest.raises(FasttriError, match="prior"):
        fasttri.report(prior, output=tmp_path)


def test_plot_takes_within(additive):
    within = {"mass_1": (30, 60)}
    expected = additive.distribution("mass_ratio", within=within).band.median
    np.testing.assert_allclose(
        additive.plot("mass_ratio", within=within).axes[0].lines[0].get_ydata(), expected
    )
