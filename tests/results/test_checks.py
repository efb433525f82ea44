import numpy as np
import pytest

from fasttri import FasttriError
from fasttri.results.detections import detections
from fasttri.results.estimates import estimate
from fasttri.results.reweighting import leave_one_out, tighter_cut
from fasttri.results.trust import limits, verdict
from tests.results.runs import create_modified_copy, create_tilted_copy, fit_points


def test_the_fit_passes_on_a_mock(predictive_check):
    assert set(predictive_check.p_values) > {
        "a_2",
        "mass_ratio:chi_eff",
        "redshift",
        "number of events",
    }
    assert not predictive_check.misfits
    assert predictive_check.reproduced


@pytest.mark.parametrize(
    ("plane", "misfit"),
    [
        (lambda unit: -25 * (unit[:, 0] - 0.1), "total_mass"),
        (lambda unit: -25 * (unit[:, 1] - 0.1), "redshift"),
        (lambda unit: 1.2, "number of events"),
    ],
)
def test_the_fit_fails_on_a_wrong_surface(result, tmp_path, plane, misfit):
    wrong = create_tilted_copy(result, tmp_path, plane)
    predictive_check = detections(wrong)
    assert misfit in predictive_check.misfits
    assert not predictive_check.reproduced
    assert any("does not fit" in error for error in verdict(wrong, predictive_check).faults)


def compute_row_terms(result, columns, chain, draw):
    """y at each row, without the likelihood's kernels and packing."""
    model = result.model
    surface = model.surface(
        result.vertices(chain, draw),
        model.box.parse_unit_points(model.compute_axis_points(columns)),
    )
    inside = model.compute_support_mask(columns)
    rows = {name: values[inside] for name, values in columns.items()}
    y = np.zeros(len(inside))
    y[inside] = model.compute_base_weights(rows, None) * model.compute_factor_density(
        rows, result.state(chain, draw)[2]
    )
    return y * np.exp(surface)


def test_event_weights_are_the_mean_of_each_draws_normalized_weights(
    result, catalog, predictive_check
):
    event = catalog.events[7]
    term_values = [
        compute_row_terms(result, event.columns, *index)
        for index in result.indices(predictive_check.thin)
    ]
    expected = np.mean([y / y.sum() for y in term_values], axis=0)
    np.testing.assert_allclose(predictive_check.sample_weights[event.name], expected, atol=1e-10)


def test_injections_partition_the_selection_variance(result, catalog, predictive_check):
    thinned = np.s_[:, :: predictive_check.thin]
    constant = result.n_detected[thinned] ** 2 / catalog.injections.total_generated
    expected = np.mean(result.selection_variance[thinned] + constant)
    assert predictive_check.injection_variances.sum() == pytest.approx(expected, rel=1e-6)


def test_predicted_detections_follow_the_weighted_injections(result, catalog, predictive_check):
    columns = catalog.injections.columns
    term_values = [
        compute_row_terms(result, columns, *index)
        for index in result.indices(predictive_check.thin)
    ]
    expected = np.mean([np.average(columns["redshift"], weights=y) for y in term_values])
    predicted = predictive_check.predicted["redshift"]
    assert abs(predicted.mean() - expected) < 4 * predicted.std() / np.sqrt(predicted.size)


def test_leaving_out_an_event_under_a_flat_intercept_takes_one_from_the_count():
    run = fit_points(np.random.default_rng(4).uniform(0, 1, 8), smooth=True, draws=600)
    answer = leave_one_out(run, run.n_detected)["0"].estimate
    assert abs(answer.value - 7) < 3.5 * answer.error < 1


@pytest.mark.long
def test_leaving_out_an_event_agrees_with_a_rerun_or_is_flagged():
    points = np.append(np.random.default_rng(4).uniform(0, 0.4, 14), 0.98)
    full_run, rerun = fit_points(points, draws=1000), fit_points(points[1:], draws=1000, seed=2)
    without = leave_one_out(full_run, full_run.n_detected)
    reweighted, direct = without["0"].estimate, estimate(rerun.n_detected)
    error = np.hypot(reweighted.error, direct.error)
    assert abs(reweighted.value - direct.value) < 3.5 * error
    assert full_run.n_detected.mean() - direct.value > 3.5 * error
    assert without["14"].estimate is None
    assert "Pareto k" in without["14"].refusal or "effective" in without["14"].refusal


def test_an_event_that_fills_the_variance_cut_gets_no_number(result, tmp_path):
    shape = result.event_variances.shape
    variances = np.zeros(shape)
    variances[..., 3] = 0.9
    draws = {
        "event_variances": variances,
        "event_log_likelihoods": np.random.default_rng(5).normal(0, 0.2, shape),
    }
    answers = leave_one_out(create_modified_copy(result, tmp_path, draws), result.n_nodes)
    assert [name for name, answer in answers.items() if not answer.estimate] == [
        result.event_names[3]
    ]
    assert "cut" in answers[result.event_names[3]].refusal


def test_a_tighter_cut_keeps_the_draws_inside_it(result, tmp_path):
    variance = np.random.default_rng(6).random(result.variance.shape)
    run = create_modified_copy(result, tmp_path, {"variance": variance})
    answer = tighter_cut(run, variance, 0.5).estimate
    assert abs(answer.value - 0.25) < 4 * answer.error < 0.04
    assert "effective draws" in tighter_cut(run, variance, 0.01).refusal
    assert tighter_cut(run, variance, 1.2).estimate is None
    with pytest.raises(FasttriError, match="each draw"):
        tighter_cut(run, variance[0], 0.5)


def test_limits_detect_draws_at_a_limit(result, tmp_path):
    assert not any(limits(result)[name].presses for name in ("nodes", "upper_surface"))
    model = result.settings["model"] | {
        "nodes": [4, int(np.quantile(result.n_nodes, 0.9))],
        "weights": [-20, 2],
        "max_variance": float(np.median(result.variance)),
    }
    narrow = create_modified_copy(result, tmp_path, settings=result.settings | {"model": model})
    assert all(limits(narrow)[name].presses for name in ("nodes", "upper_surface", "variance"))
    assert any("model.nodes" in line for line in verdict(narrow).cautions)


def test_a_short_run_is_not_trusted(result, tmp_path):
    assessment = verdict(create_modified_copy(result, tmp_path, n_kept=20, status="running"))
    assert assessment.level == "untrusted"
    assert any("still going" in line for line in assessment.cautions)
