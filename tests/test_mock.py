"""The mock's samples and injections describe one and the same detector."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fasttri import Catalog, Truth
from fasttri.mock.detector import simulate_posterior_samples
from fasttri.mock.survey import draw_found_injections
from fasttri.mock.survey_emulator import SurveyEmulator
from fasttri.model.coverage import find_data_errors
from fasttri.model.variables import compute_variable, select_rows
from tests.conftest import mark_long

NAMES = ["total_mass", "redshift", "mass_ratio", "chi_eff"]


def test_true_values_have_uniform_ranks_among_reweighted_samples(rng):
    truth = Truth.from_rate()
    found, _ = draw_found_injections(rng, truth.model, 200_000)
    expected = truth.counts_over_prior(found, 1.0)
    ranks = {"right": [], "prior ignored": []}
    for index in rng.choice(len(expected), 1500, p=expected / expected.sum()):
        source = select_rows(found, index[None])
        samples = simulate_posterior_samples(rng, source, 1000)
        samples = select_rows(samples, truth.model.compute_support_mask(samples))
        below = np.array(
            [compute_variable(name, samples) < compute_variable(name, source) for name in NAMES]
        )
        weights = truth.counts_over_prior(samples, 1.0)
        for kind, row_weights in zip(ranks, (weights, weights * samples["prior"]), strict=True):
            ranks[kind].append(below @ row_weights / row_weights.sum())
    min_p_values = {
        kind: stats.kstest(values, "uniform").pvalue.min() for kind, values in ranks.items()
    }
    assert min_p_values["right"] > 1e-3 and min_p_values["prior ignored"] < 1e-6


def test_injections_measure_the_volume_where_everything_is_found(rng):
    """Nearby heavy binaries are never missed, so their weights add up to the region's size."""
    found, n_generated = draw_found_injections(rng, Truth.from_rate().model, 1_000_000)
    near = (abs(found["mass_1"] - 40) < 10) & (found["mass_ratio"] > 0.5)
    near &= abs(found["redshift"] - 0.07) < 0.03
    terms = near / found["prior"] / n_generated
    assert abs(terms.sum() - 20 * 0.5 * 0.06 * 4) < 4 * np.sqrt((terms**2).sum()) < 0.3


@pytest.mark.parametrize("seed", [1, *mark_long(2, 3, 4)])
def test_emulated_survey_is_covered_by_its_injections(seed, survey, monkeypatch):
    """The injections end at mass_ratio = 0.4, and the box does not."""
    truth, found = Truth.from_rate(), survey.injections
    injections = replace(
        found, columns=select_rows(found.columns, found.columns["mass_ratio"] > 0.4)
    )
    emulator = SurveyEmulator(Catalog(survey.events, injections), truth.model)
    mock = emulator.simulate(truth, np.random.default_rng(seed), 150, 200)
    assert find_data_errors(truth.model, mock) == []
    assert [len(event) for event in mock.events] == [200] * 150

    def compute_means(columns):
        rows = select_rows(columns, truth.model.compute_support_mask(columns))
        values = [compute_variable(name, rows) for name in NAMES]
        return np.average(values, axis=1, weights=truth.counts_over_prior(rows, 1.0))

    # Averaged over events, the posterior under the truth is the distribution of detections.
    event_means = [compute_means(event.columns) for event in mock.events]
    offsets = np.array(event_means) - compute_means(injections.columns)
    assert stats.ttest_1samp(offsets, 0).pvalue.min() > 0.001

    monkeypatch.setattr(SurveyEmulator, "_redraw_uncovered_samples", lambda *_: None)
    assert find_data_errors(
        truth.model, emulator.simulate(truth, np.random.default_rng(seed), 150, 200)
    )
