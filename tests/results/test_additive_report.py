"""What reports, comparisons and exports make of the additive surface."""

import json
import math

import numpy as np
import pytest
from popsummary import PopulationResult

from fasttri import Result
from fasttri.reporting.compare import compare
from fasttri.reporting.report import report
from fasttri.results.detections import detections
from fasttri.results.effects import effects
from fasttri.results.export import export, to_arviz
from fasttri.results.interactions import (
    format_question,
    interpret_bayes_factor,
    summarize_interactions,
)
from fasttri.results.rates import rate_on_grid
from fasttri.results.reweighting import leave_one_out
from fasttri.results.trust import limits, verdict
from fasttri.results.truth import TrueRate
from fasttri.sampling.convergence import BayesFactor
from tests.commands import read_stored_draws
from tests.conftest import mark_long
from tests.results.runs import create_modified_copy, fit_catalog
from tests.results.test_report import Page, list_figures, read_summary

PAIR = "total_mass:redshift"
QUESTION = "Does the mass spectrum change with redshift?"


@pytest.fixture(scope="module")
def page(additive, truth):
    return report(additive.folder, redshifts=(0, 1), mass=70, truth=truth)


def replace_bayes_factor(result, *numbers):
    """The run again, with its Bayes factor replaced."""
    copy = Result.load(result.folder)
    copy.bayes_factors = {PAIR: BayesFactor(tuple(result.axes), *numbers)}
    return copy


def test_the_page_opens_with_the_bayes_factor(additive, page):
    factor, text = additive.bayes_factors[PAIR], Page(page).text
    (row,) = read_summary(page)["interactions"]
    assert (row["axes"], row["is_lower_bound"]) == (list(additive.axes), factor.is_lower_bound)
    for key in ("bayes_factor", "error"):
        assert row[key] == (value if math.isfinite(value := getattr(factor, key)) else None)
    assert str(factor) in text[text.index(QUESTION) : text.index("Further results")]
    assert {"terms", "triangulation", "evolution", "limits"} <= list_figures(page)


def test_nothing_of_the_papers_prior_is_said(page):
    numbers, text = read_summary(page), Page(page).text
    for words in ("diverges", "is biased", "pulls the rate", "weights are within", "lowered"):
        assert words not in text
    assert not numbers["correlations"][0]["biased"] and numbers["rate_lost_to_cut"] is None
    assert "number of events" not in numbers["fit"]["p_values"]


def test_the_rate_is_given_at_redshift_zero(additive, page):
    numbers, rates = read_summary(page), additive.rate([[70, 0], [70, 1]])
    assert numbers["claim"]["rates"][0]["median"] == pytest.approx(np.median(rates[..., 0]))
    assert 0 < numbers["local_rate"]["low"] < numbers["local_rate"]["high"]


def test_a_grid_of_terms_gives_the_surfaces_rates(additive):
    masses, redshifts = [10, 20, 70], [0, 0.2, 1.0, 2.5]
    rates = rate_on_grid(additive, {"redshift": redshifts, "total_mass": masses}, thin=8)
    expected = additive.rate([(mass, z) for z in redshifts for mass in masses], thin=8)
    np.testing.assert_allclose(rates.reshape(expected.shape), expected, rtol=1e-9)


def test_effects_add_up_to_the_surface_and_ignore_trades(additive, tmp_path):
    term_effects = effects(additive, 16)
    mass, redshift, both = (term_effects[name].draws for name in additive.terms)
    rest = np.log(rate_on_grid(additive, term_effects[PAIR].at, 16))
    rest -= mass[..., None] + redshift[:, :, None] + both
    assert np.ptp(rest, axis=(2, 3)).max() < 1e-8

    # The interaction takes over a trend from the mass's own term.
    draws, traded = read_stored_draws(additive.folder), {}
    for name, slope in (("total_mass", -3), (PAIR, 3)):
        box, nodes = additive.terms[name].box, draws[f"terms/{name}/nodes"]
        nodes[:, -1] += slope * box.to_unit(nodes[:, :-1])[:, 0]
        corners = draws[f"terms/{name}/corner_weights"] + slope * box.corners[:, 0]
        traded |= {f"terms/{name}/nodes": nodes, f"terms/{name}/corner_weights": corners}
    for name, effect in effects(create_modified_copy(additive, tmp_path, traded), 16).items():
        np.testing.assert_allclose(effect.draws, term_effects[name].draws, atol=1e-8)


def test_a_true_power_law_has_a_straight_effect(additive, truth):
    table = TrueRate.tabulate(truth.from_rate(lambda total_mass, redshift: total_mass**-2.0))
    term_effects = effects(additive, 64, table)
    curve = term_effects["total_mass"]
    assert np.ptp(curve.truth + 2 * np.log(curve.at["total_mass"])) < 0.01
    np.testing.assert_allclose(term_effects["redshift"].truth, 0, atol=1e-9)


def test_injections_partition_the_variance_at_the_number_of_events(additive, catalog):
    predictive_check = detections(additive, thin=8)
    expected = additive.selection_variance[:, ::8] + 25**2 / catalog.injections.total_generated
    assert predictive_check.injection_variances.sum() == pytest.approx(expected.mean(), rel=1e-6)
    assert predictive_check.reproduced


def test_leaving_out_an_event_frees_some_of_the_selections_variance(additive, tmp_path):
    shape = additive.event_variances.shape
    draws = {
        "event_variances": np.zeros(shape),
        "event_log_likelihoods": np.random.default_rng(5).normal(0, 0.1, shape),
        "variance": np.full(shape[:2], 0.95),
    }
    for selection, is_limited in ((0.1, False), (0.9, True)):
        run = create_modified_copy(
            additive, tmp_path, draws | {"selection_variance": np.full(shape[:2], selection)}
        )
        answers = leave_one_out(run, run.n_detected).values()
        assert any("cut" in answer.refusal for answer in answers) == is_limited


def test_a_node_count_that_follows_its_prior_is_not_flagged(additive, tmp_path):
    def create_run(counts):
        shape = additive.n_nodes.shape
        terms = additive.terms.items()
        draws = {f"terms/{n}/n_nodes": np.resize(counts(*t.node_limits), shape) for n, t in terms}
        return create_modified_copy(additive, tmp_path, draws)

    even = limits(create_run(lambda min_count, max_count: np.arange(min_count, max_count + 1)))
    assert set(even) == {*(f"nodes_{name}" for name in additive.terms), "variance"}
    assert not any(even[f"nodes_{name}"].presses for name in additive.terms)
    cautions = [
        line
        for line in verdict(create_run(lambda _, max_count: max_count)).cautions
        if "nodes" in line
    ]
    assert len(cautions) == 3 and not any("model.nodes" in line for line in cautions)


@pytest.mark.parametrize(
    ("numbers", "converged"),
    [
        ((2.0, 0.02, False), True),
        ((300.0, 0.0, True), True),
        ((2.0, 1.5, False), False),
        ((math.nan, math.inf, False), False),
    ],
)
def test_an_unconverged_bayes_factor_is_named(numbers, converged, additive):
    run = replace_bayes_factor(additive, *numbers)
    named = any("Bayes factor of total mass and redshift" in line for line in verdict(run).faults)
    assert named == ("NOT CONVERGED" in run.describe().splitlines()[-1]) == (not converged)
    assert summarize_interactions(run)[0]["converged"] == converged


def test_questions_and_answers():
    assert format_question(["redshift", "mass_1"]) == QUESTION
    assert "distribution of mass ratio change with total" in format_question(
        ["total_mass", "mass_ratio"]
    )
    words = [
        interpret_bayes_factor(BayesFactor((), value, 0.1, False))
        for value in (100, 5, 1, 0.1, 0.001)
    ]
    assert len(set(words)) == 5 and words[0].startswith("Yes") and words[-1].startswith("No")


@pytest.mark.parametrize("n_kept", [0, *mark_long(3)])
def test_an_unmeasured_bayes_factor_is_valid_json(n_kept, additive, tmp_path):
    create_modified_copy(additive, tmp_path, n_kept=n_kept)
    page = report(tmp_path)
    assert read_summary(page)["interactions"][0]["error"] is None
    assert "too short to say" in Page(page).text


@pytest.mark.parametrize(
    ("model", "n_interactions", "n_correlations"),
    [
        ("axes = { redshift = [0, 2.5] }\nsupport.mass_1 = [3, 175]", 0, 0),
        ("axes = { mass_ratio = [0.05, 1], total_mass = [6, 350] }\ninteractions = []", 0, 0),
        (
            "axes = { chi_eff = [-1, 1], total_mass = [6, 350], redshift = [0, 2.5], "
            "mass_ratio = [0.05, 1] }\ninteractions = [['mass_ratio', 'chi_eff']]",
            1,
            1,
        ),
    ],
    ids=["one axis", "separable without redshift", "four axes"],
)
@pytest.mark.long
def test_other_axes_are_reported(model, n_interactions, n_correlations, survey, tmp_path):
    fit_catalog(survey, tmp_path, f"{model}\nmax_variance = 3", chains=1, draws=8)
    page = report(tmp_path)
    numbers = read_summary(page)
    assert len(numbers["interactions"]) == n_interactions
    assert len(numbers["correlations"]) == n_correlations
    assert numbers["local_rate"]["median"] > 0 and "terms" in list_figures(page)
    assert ("no interactions" in Page(page).text) == ("interactions = []" in model)


def test_compare_sets_the_two_surfaces_side_by_side(additive, result, tmp_path):
    page = compare([result.folder, additive.folder], tmp_path, mass=50)
    text, runs = Page(page).text, json.loads(page.with_suffix(".json").read_text())["runs"]
    assert QUESTION in text and str(additive.bayes_factors[PAIR]) in text
    assert "model.surface" in text
    assert [len(run["interactions"]) for run in runs.values()] == [0, 1]


def test_exports_hold_the_terms_and_the_bayes_factor(additive, tmp_path):
    exported = PopulationResult(str(export(additive.folder, tmp_path / "out.h5")), verbose=False)
    term, factor = additive.terms[PAIR], additive.bayes_factors[PAIR].bayes_factor
    samples = exported.get_hyperparameter_samples(hyperparameters=[f"scale_{PAIR}", "level"])
    np.testing.assert_array_equal(samples.T, [term.scale.ravel(), additive.level.ravel()])
    np.testing.assert_array_equal(exported.get_metadata("bayes_factors"), [factor])
    positions, rates = exported.get_rates_on_grids("total_mass_and_redshift")
    assert positions[1].min() == 0
    np.testing.assert_allclose(rates, additive.rate(positions.T).reshape(rates.shape), rtol=1e-9)
    posterior = to_arviz(additive).posterior
    np.testing.assert_array_equal(posterior[f"corner_weights_{PAIR}"], term.corner_weights)
    np.testing.assert_array_equal(posterior.attrs["bayes_factors"], [factor])
