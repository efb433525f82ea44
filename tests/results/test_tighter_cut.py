"""Bayes factors under a tighter variance cut."""

import shutil

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import ndtr

import fasttri
from bench.truths import UNINFORMATIVE_SPINS
from fasttri import FasttriError, Result
from fasttri.reporting.page import render_page
from fasttri.results.interactions import summarize_interactions
from fasttri.results.reweighting import reweight_bayes_factor
from fasttri.sampling.convergence import BayesFactor
from fasttri.sampling.transitions.jumps import ADDITIONS_PER_DRAW
from tests.conftest import ROOT

PAIR = "total_mass:redshift"
REDUCED_KEY = f"terms/{PAIR}/reduced_variance"


@pytest.fixture
def create_run(additive):
    """Creates a run with the given Bayes factor, and variances with and without the interaction."""

    def create(full, reduced, factor=(4.0, 0.2, False)):
        run = Result.load(additive.folder)
        run._stored.sampler_state.draws.update({"variance": full, REDUCED_KEY: reduced})
        run.n_draws = full.shape[1]
        run.bayes_factors = {PAIR: BayesFactor(tuple(run.axes), *factor)}
        return run

    return create


def draw_uniform_chains(rng, shape):
    """Uniform variates with an autocorrelation time of about 4 draws."""
    return ndtr(lfilter([0.8], [1, -0.6], rng.standard_normal(shape)))


@pytest.mark.long
def test_factor_and_error_match_the_closed_form(create_run, rng):
    # With P(variance < v) = v^2 and v, a cut at 0.5 halves the factor of 4.
    z_scores = []
    for _ in range(60):
        full, reduced = draw_uniform_chains(rng, (2, 500)), draw_uniform_chains(rng, (1, 500))
        reduced[:, :50] = np.inf
        run = create_run(full**0.5, reduced, (rng.normal(4, 0.2), 0.2, False))
        factor = reweight_bayes_factor(run, PAIR, 0.5).factor
        z_scores.append((factor.bayes_factor - 2) / factor.error)
    assert abs(np.mean(z_scores)) < 0.4 and 0.75 < np.std(z_scores) < 1.25
    assert reweight_bayes_factor(run, PAIR, 1.0).factor == run.bayes_factors[PAIR]


def test_report_gives_each_cut(create_run, rng):
    run = create_run(rng.random((2, 64)) ** 0.5, rng.random((1, 64)))
    (row,) = summarize_interactions(run, [0.8, 2.0])
    factor, (tighter, looser) = reweight_bayes_factor(run, PAIR, 0.8).factor, row["tighter_cuts"]
    assert (tighter["bayes_factor"], tighter["error"]) == (factor.bayes_factor, factor.error)
    page = render_page("interactions.html", {}, interactions=[row])[1].decode()
    assert all(text in page for text in ("cut of 0.8", str(factor), looser["refusal"]))


def test_lower_bound_stays_a_lower_bound(create_run, rng):
    run = create_run(rng.random((2, 500)) ** 0.5, rng.random((1, 500)), (1000.0, 0.0, True))
    factor = reweight_bayes_factor(run, PAIR, 0.5).factor
    assert factor.is_lower_bound and 350 < factor.bayes_factor < 500


def test_no_factor_is_given_without_enough_draws(create_run, rng):
    full, reduced = rng.random((2, 500)), rng.random((1, 500))
    for run, cut, message in [
        (create_run(full, reduced), 1.5, "no draws above"),
        (create_run(full**0.1, reduced), 0.5, "with the interaction, only"),
        (create_run(full, reduced**0.1), 0.5, "without the interaction, only"),
        (create_run(full, reduced + np.inf), 0.5, "too short"),
        (create_run(full, reduced, (np.nan, np.inf, False)), 0.5, "too short"),
    ]:
        factor, refusal = reweight_bayes_factor(run, PAIR, cut)
        assert factor is None and message in refusal
    with pytest.raises(FasttriError, match="got 'mass'"):
        reweight_bayes_factor(run, "mass", 0.5)


@pytest.mark.long
def test_stored_run_without_variances_records_them_when_continued(tmp_path):
    directory = shutil.copytree(ROOT / "tests" / "fixtures" / "result_v3", tmp_path / "run")
    assert "did not record" in reweight_bayes_factor(Result.load(directory), PAIR, 0.9).refusal
    fasttri.run(directory / "run.toml", directory, draws=80, workers=1, progress=False)
    run = Result.load(directory)
    draws = run._stored.sampler_state.draws
    assert 0 < draws[REDUCED_KEY].size < draws[f"terms/{PAIR}/additions"].size / ADDITIONS_PER_DRAW
    assert draws[REDUCED_KEY].max() <= run.model.settings.max_variance
    assert "effective draws" in reweight_bayes_factor(run, PAIR, 1e-3).refusal


@pytest.mark.long
def test_factor_matches_a_run_with_the_tighter_cut():
    survey = fasttri.simulate(fasttri.Truth.from_rate(**UNINFORMATIVE_SPINS), 25, 100, 10_000)

    def fit_survey(max_variance):
        likelihood = fasttri.Likelihood.from_arrays(
            survey.events, survey.injections, max_variance=max_variance, **UNINFORMATIVE_SPINS
        )
        return fasttri.sample(likelihood, progress=False, workers=1, chains=2, draws=500)

    run = fit_survey(2.0)
    cut = np.quantile(run.variance, 0.4)
    actual = reweight_bayes_factor(run, PAIR, cut).factor
    expected = fit_survey(cut).bayes_factors[PAIR]
    error = np.hypot(actual.error, expected.error)
    assert abs(actual.bayes_factor - expected.bayes_factor) < 3 * error
