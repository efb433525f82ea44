"""What `rehearse` does with failed mocks, missing factors and unconverged runs."""

import json

import numpy as np
import pytest

import fasttri
from fasttri import FasttriError
from fasttri.analysis import null_simulation
from fasttri.mock.survey_emulator import SurveyEmulator
from tests.results.runs import create_modified_copy


@pytest.fixture(autouse=True)
def shorten_fits(monkeypatch):
    monkeypatch.setitem(null_simulation._DRAWS_PER_CHAIN, True, 16)


def test_failed_mocks_count_against_the_finding_and_are_retried(additive, tmp_path, monkeypatch):
    run, path = create_modified_copy(additive, tmp_path), tmp_path / "rehearsal" / "rehearsal.json"
    # Only the catalogue checks reject this mock, and a stored model would skip them.
    mock = run.catalog()
    mock.events[0].columns["redshift"] = mock.events[0].columns["redshift"] + 50
    monkeypatch.setattr(SurveyEmulator, "simulate_at_real_masses", lambda *_: mock)
    outcome = fasttri.rehearse(run, 3, workers=1, progress=False)
    assert all(chance[1:] == (3, 3, 1.0) for chance in outcome.chances.values())
    assert outcome.n_refused == 3 and "counts against the finding" in repr(outcome)
    stored = json.loads(path.read_text())
    assert all("has no sample in the box" in stored["failures"][number] for number in "123")
    assert not stored["converged"] and repr(outcome).startswith("NOT CONVERGED")

    version_1 = {key: stored[key] for key in ("format", "run", "chances")} | {"format_version": 1}
    fitted = dict.fromkeys(outcome.chances, 0.0)
    fitted_v1 = {name.replace("Most significant", "Surest"): 0.0 for name in fitted}
    assert fitted_v1 != fitted
    path.write_text(json.dumps(version_1 | {"mocks": {"1": None, "2": fitted_v1}}))
    monkeypatch.setattr(SurveyEmulator, "simulate_at_real_masses", lambda *_: run.catalog())
    outcome = fasttri.rehearse(run, 2, workers=1, progress=False)
    mocks = json.loads(path.read_text())["mocks"]
    assert not outcome.failures and mocks["1"].keys() == fitted.keys() and mocks["2"] == fitted
    assert outcome.legacy_mocks == ("2",) and "earlier version" in repr(outcome)
    assert fasttri.rehearse(run, 2, workers=1, progress=False).legacy_mocks == ("2",)


@pytest.mark.parametrize("status", ["running", "stopped", "max_time", "max_draws"])
def test_run_short_of_its_goal_is_rejected(additive, tmp_path, status):
    with pytest.raises(FasttriError, match="has not converged"):
        fasttri.rehearse(create_modified_copy(additive, tmp_path, status=status), 1, progress=False)
    assert not (tmp_path / "rehearsal").exists()


def test_missing_factors_are_rejected_before_any_mock(additive, tmp_path):
    factor = fasttri.Factor(
        lambda a_1, a_2: np.ones_like(a_1), ["a_1", "a_2"], given=["a_1", "a_2"]
    )
    create_modified_copy(additive, tmp_path, factors=[factor.outline()])
    with pytest.raises(FasttriError, match="factors of your own"):
        fasttri.rehearse(tmp_path, 1, progress=False)
    assert not (tmp_path / "rehearsal").exists()
