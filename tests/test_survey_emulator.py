"""An emulated survey must be as informative as the survey that it emulates."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

import fasttri
from bench.truths import UNINFORMATIVE_SPINS
from fasttri.mock.detection_model import DetectionModel, compute_observables
from fasttri.mock.detector import _compute_log_detection_range
from fasttri.mock.survey_emulator import SurveyEmulator
from fasttri.model.variables import compute_variable, select_rows

TRUTH = fasttri.Truth.from_rate(**UNINFORMATIVE_SPINS)


@pytest.fixture(scope="module")
def real_survey():
    return fasttri.simulate(TRUTH, 150, 300, 100_000, seed=4)


@pytest.fixture(autouse=True)
def skip_coverage_check(monkeypatch):
    monkeypatch.setattr(SurveyEmulator, "_redraw_uncovered_samples", lambda *_: None)


def compute_event_statistics(catalog):
    """Return the medians of the events' width in ln distance and Monte Carlo variance."""
    statistics = []
    for event in catalog.events:
        rows = select_rows(event.columns, TRUTH.model.compute_support_mask(event.columns))
        weights = TRUTH.counts_over_prior(rows, 1.0)
        width = np.cov(compute_observables(rows)[1], aweights=weights) ** 0.5
        statistics.append([width, np.sum(weights**2) / weights.sum() ** 2 - 1 / len(event)])
    return np.median(statistics, axis=0)


@pytest.mark.long
def test_threshold_recovers_the_toy_detector(real_survey):
    model = DetectionModel(real_survey.injections.columns, TRUTH.model)
    offsets = np.linspace(-0.6, 0.6, 7)
    for mass in (10.0, 30.0, 80.0):
        parameters = np.zeros((4, 7))
        parameters[0], parameters[1] = np.log(mass), _compute_log_detection_range(mass) + offsets
        threshold = model.fit_threshold(parameters[:, 0], np.diag([0, 0.2**2, 0, 0]))
        np.testing.assert_allclose(
            threshold.compute_mean_probability(parameters), ndtr(-offsets / 0.3), atol=0.05
        )


@pytest.mark.long
def test_mocks_have_the_real_distance_errors_and_monte_carlo_variance(real_survey):
    mock = SurveyEmulator(real_survey, TRUTH.model).simulate(TRUTH, np.random.default_rng(1), 300)
    width_ratio, variance_ratio = compute_event_statistics(mock) / compute_event_statistics(
        real_survey
    )
    assert width_ratio == pytest.approx(1, abs=0.06)
    assert variance_ratio == pytest.approx(1, abs=0.3)


@pytest.mark.long
def test_mocks_take_the_real_sampling_prior(real_survey):
    log_distances = []
    for power in (0.0, 3.0):
        events = [
            replace(
                event,
                columns=event.columns
                | {"prior": event.columns["prior"] * np.exp(power * log_distance)},
            )
            for event in real_survey.events
            for log_distance in [compute_observables(event.columns)[1]]
        ]
        emulator = SurveyEmulator(fasttri.Catalog(events, real_survey.injections), TRUTH.model)
        mock = emulator.simulate(TRUTH, np.random.default_rng(1), 1, 2000)
        log_distances.append(compute_observables(mock.events[0].columns)[1])
    # A prior of distance^3 shifts a Gaussian in ln distance by 3 variances.
    assert log_distances[1].mean() - log_distances[0].mean() == pytest.approx(
        3 * log_distances[0].var(), rel=0.25
    )


@pytest.fixture
def emulator_without_noise(real_survey, monkeypatch):
    """An emulator that returns its detections' true parameters, and the factor on the time."""
    monkeypatch.setattr(
        SurveyEmulator,
        "_observe",
        lambda self, _, indices, time_factor, *__: (select_rows(self._found, indices), time_factor),
    )
    return SurveyEmulator(real_survey, TRUTH.model)


@pytest.mark.long
def test_detections_include_the_injections_monte_carlo_error(real_survey, emulator_without_noise):
    rng, found = np.random.default_rng(0), real_survey.injections
    totals = [1 / emulator_without_noise.simulate(TRUTH, rng, 1)[1] for _ in range(40)]
    terms = TRUTH.counts_over_prior(found.columns, found.analysis_time) / found.total_generated
    assert np.std(totals) == pytest.approx(np.linalg.norm(terms), rel=0.35)


@pytest.mark.long
def test_null_mocks_keep_the_real_masses_and_not_their_correlation(
    real_survey, emulator_without_noise
):
    """The real rate has peaks, of which one grows with redshift. The null rate is a power law."""
    null_truth = fasttri.Truth.from_rate(
        lambda total_mass, redshift: total_mass**-2 * (1 + redshift) ** -2, **UNINFORMATIVE_SPINS
    )
    rng, found = np.random.default_rng(0), real_survey.injections.columns
    mocks = [emulator_without_noise.simulate_at_real_masses(null_truth, rng)[0] for _ in range(10)]
    masses = np.log([compute_variable("total_mass", mock) for mock in mocks])
    real_masses = [
        np.median(np.log(compute_variable("total_mass", event.columns)))
        for event in real_survey.events
    ]
    assert np.corrcoef(masses.mean(axis=0), real_masses)[0, 1] > 0.97
    assert np.mean(masses - real_masses) == pytest.approx(0, abs=0.05)

    # At each mass, the redshifts are distributed as the null population's detections are.
    found_masses = np.log(compute_variable("total_mass", found))
    weights, ranks = null_truth.counts_over_prior(found, 1.0), []
    redshifts = np.ravel([mock["redshift"] for mock in mocks])
    for mass, redshift in zip(masses.ravel(), redshifts, strict=True):
        is_near = np.abs(found_masses - mass) < 0.05
        ranks.append(np.average(found["redshift"][is_near] < redshift, weights=weights[is_near]))
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
