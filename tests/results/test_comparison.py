"""Comparisons do not depend on the order of the runs, and survive a stuck chain."""

import json

import numpy as np
import pytest

import fasttri
from fasttri.results.loo import compute_predictive_score
from fasttri.results.reweighting import leave_one_out
from tests.results.runs import create_modified_copy, fit_catalog


@pytest.mark.long
def test_numbers_are_independent_of_argument_order(additive, catalog, tmp_path):
    axes = {"total_mass": list(additive.axes["total_mass"]), "redshift": [0, 0.9]}
    events = [event for event in catalog.events if np.median(event.columns["redshift"]) < 0.7]
    model = "\n".join(f"axes.{name} = {bounds}" for name, bounds in axes.items())
    runs = {
        "narrow": fit_catalog(
            fasttri.Catalog(events, catalog.injections), tmp_path / "a", model, draws=32
        ),
        "wide": additive,
        "shorter": create_modified_copy(additive, tmp_path / "b", n_kept=48),
    }
    forward, backward = (
        json.loads(fasttri.compare(order, tmp_path / "out").with_suffix(".json").read_text())[
            "runs"
        ]
        for order in (runs, dict(reversed(runs.items())))
    )
    assert forward == backward
    claims = [run["claim"] for run in forward.values()]
    assert all(claim["redshifts"] == [0.2, 0.55] for claim in claims)
    assert all(claim["mass_chosen_by_data"] for claim in claims)
    assert len({claim["mass"] for claim in claims}) == 1
    assert [bool(run["predictive_score"]) for run in forward.values()] == [False, True, True]


@pytest.mark.parametrize("tied_count", [200, 500])
def test_tied_weights_give_a_refusal_and_no_score(result, tmp_path, tied_count):
    rng = np.random.default_rng(0)
    terms = rng.normal(0, 0.1, result.event_log_likelihoods.shape)
    # Scattered ties keep the effective sample size high, so that the Pareto fit is reached.
    terms.reshape(-1, terms.shape[2])[rng.permutation(800)[:tied_count], 0] = -1
    draws = {"event_log_likelihoods": terms, "n_detected": np.ones(terms.shape[:2])}
    stuck = create_modified_copy(result, tmp_path, draws)
    score = compute_predictive_score(stuck)
    assert np.isnan(score.by_event[0]) and np.isfinite(score.by_event[1:]).all()
    outcome = leave_one_out(stuck, rng.random(terms.shape[:2]))[stuck.event_names[0]]
    assert outcome.estimate is None and "stuck" in outcome.refusal
