"""The truth of a mock in a report."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fasttri
from fasttri import FasttriError, Result, Truth
from fasttri.results.truth import TrueRate
from tests.conftest import ROOT
from tests.results.runs import create_modified_copy


@pytest.fixture(scope="module")
def count_result():
    """A run whose surface is a count and not a volumetric rate."""
    result = Result.load(ROOT / "tests" / "fixtures" / "result_v1")
    assert not result.model.settings.is_volumetric
    return result


def test_report_converts_a_count_to_a_rate(count_result, tmp_path):
    result = create_modified_copy(count_result, tmp_path, n_kept=0)
    fasttri.report(result, truth=count_result.truth(0, 0))
    table = TrueRate.load(tmp_path / "truth.h5")
    points = np.column_stack([values[[50, 120]] for values in table.axis_points.values()])
    expected = count_result.rate(points)[0, 0]
    np.testing.assert_allclose(table.rates[[50, 120], [50, 120]], expected, rtol=1e-6)


def test_count_scales_with_the_duration_of_a_mock(count_result):
    truth = replace(count_result.truth(0, 0), analysis_time=2.0)
    columns = count_result.catalog().injections.columns
    columns = {
        name: values[truth.model.compute_support_mask(columns)] for name, values in columns.items()
    }
    expected = 3 * replace(truth, analysis_time=None).counts_over_prior(columns, 2.0)
    np.testing.assert_allclose(truth.counts_over_prior(columns, 6.0), expected)


def test_stored_truth_on_other_axes_is_skipped(count_result, tmp_path, caplog):
    result = create_modified_copy(count_result, tmp_path, n_kept=0)
    truth = Truth.from_rate(lambda chirp_mass, redshift: 1 / chirp_mass)
    TrueRate.tabulate(truth).save(tmp_path / "truth.h5")
    assert fasttri.report(result).exists()
    reason = json.loads((tmp_path / "summary.json").read_text())["skipped"]["truth"]
    assert "chirp_mass" in reason and reason in caplog.text
    for explicit_truth in (truth, tmp_path / "truth.h5"):
        with pytest.raises(FasttriError, match="chirp_mass"):
            fasttri.report(result, truth=explicit_truth)
