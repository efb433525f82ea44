"""Numbers from where nothing is detected, and assumptions, are not shown as measurements."""

import numpy as np
import pytest

import fasttri
from fasttri import FasttriError
from fasttri.reporting.latex import render_latex_macros
from fasttri.reporting.summary import build_summary
from fasttri.results.correlation import correlation
from fasttri.results.prior import Prior
from fasttri.results.profiles import profile
from fasttri.results.report_data import ReportData
from fasttri.results.support import Support
from tests.results.runs import fit_catalog, replace_model


def test_support_follows_a_known_horizon(rng):
    masses = np.exp(rng.uniform(np.log(5), np.log(100), 50_000))
    support = Support({"mass_1": masses, "redshift": masses / 50 * rng.random(len(masses))})
    values = np.array([6.0, 10.0, 40.0, 99.0])
    assert support.contains({"mass_1": values, "redshift": 0.85 * values / 50}).all()
    assert not support.contains({"mass_1": values, "redshift": 1.3 * values / 50}).any()
    assert support.contains({"mass_1": np.array([4.5, 100, 105])}).tolist() == [False, True, False]
    assert support.contains({"redshift": np.array([0, 1.5, 2.1])}).tolist() == [True, True, False]


@pytest.fixture(scope="module")
def wide_run(tmp_path_factory):
    """A run whose box reaches 300 solar masses, on injections that end at 100."""

    def compute_rate(mass_1, redshift):
        return mass_1**-2.5 * (mass_1 < 50)

    truth = fasttri.Truth.from_rate(compute_rate, axes={"mass_1": (5, 100)})
    model = "axes = { mass_1 = [5, 300], redshift = [0, 2.5] }\nmax_variance = 2"
    return fit_catalog(
        fasttri.simulate(truth, 12, 400, 20_000), tmp_path_factory.mktemp("wide"), model, draws=32
    )


def test_no_number_is_quoted_beyond_the_injections(wide_run):
    numbers = build_summary(ReportData(wide_run))
    masses, macros = numbers["masses"], render_latex_macros(numbers)[1].decode()
    assert max(row["mass_1"][1] for row in masses["bins"]) == 100
    assert masses["percentiles"][-1]["mass_1"]["high"] <= masses["supported_range"][1] < 103
    assert numbers["total_rates"][1]["is_upper_limit"] and numbers["kappa"]["is_upper_limit"]
    assert r"\fasttriFarRate}{\ensuremath{{<}" in macros and "RateFromOneZeroZero" not in macros

    found = wide_run.catalog().injections.columns
    lightest = found["mass_1"][found["redshift"] > 1].min()
    low, high = numbers["supported_kappa"]["within"]
    assert 0.9 * lightest < low <= numbers["shape"]["value"] <= high < 103
    assert low <= numbers["claim"]["mass"] <= high
    at = {"mass_1": [lightest / 1.5, 200], "redshift": 1.0}
    assert profile(wide_run, at).mostly_prior.all()


def test_a_claim_at_an_undetectable_mass_is_left_out(wide_run):
    numbers = build_summary(ReportData(wide_run, mass=6))
    assert numbers["claim"] is None and numbers["shape"] is None
    assert "mass_1 = 6" in numbers["skipped"]["claim"]


def test_only_inferred_dependences_are_reported(result):
    axes = {"total_mass": [6, 350], "mass_ratio": [0.1, 1], "redshift": [0, 2.5]}
    model = {"surface": "additive", "interactions": [["mass_ratio", "redshift"]]}
    run = Prior(replace_model(result, axes=axes, **model), 20)
    findings = ReportData(run)
    assert findings.evolution.name == "mass_ratio" and findings.mass is None
    assert findings.linked_pairs == [("mass_ratio", "redshift")]
    with pytest.raises(FasttriError, match="independent"):
        correlation(run, "total_mass", "redshift")


@pytest.mark.long
def test_reports_hold_no_absolute_path(result, page):
    for path in (page, page.with_name("summary.json")):
        assert str(result.folder.parent) not in path.read_text()
        assert "catalog.h5" in path.read_text()
