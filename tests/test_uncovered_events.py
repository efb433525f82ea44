"""The bound on the events that lie where no injection was found."""

from pathlib import Path

import numpy as np
import pytest

import fasttri
from fasttri import FasttriError, Likelihood, Result

_AXES = {"mass_1": (3, 200), "redshift": (0, 2.5)}


def create_likelihood(survey, tail_fraction, **settings):
    """Give each event a few light and distant samples, with `tail_fraction` of its sum if flat."""

    def create(events):
        return Likelihood.from_arrays(events, survey.injections, axes=_AXES, **settings)

    def compute_event_terms(events):
        likelihood = create(events)
        hyper = likelihood.rough_state()[2] | {"level": 0.0}
        return likelihood.evaluate(*likelihood.rough_state()[:2], hyper).event_log_likelihoods

    def append_tail(event, prior):
        tail = {name: values[:8] for name, values in event.columns.items()}
        tail |= {"mass_1": np.linspace(4, 4.1, 8), "mass_ratio": np.full(8, 0.95)}
        tail |= {"redshift": np.full(8, 0.9), "prior": np.full(8, prior)}
        return {name: np.append(values, tail[name]) for name, values in event.columns.items()}

    # The sums are linear in 1 / prior, so two evaluations separate the tail from the rest.
    main, total = (
        compute_event_terms([append_tail(event, prior) for event in survey.events])
        for prior in (1e30, 1e-6)
    )
    priors = 1e-6 * np.expm1(total - main) * (1 - tail_fraction) / tail_fraction
    return create(list(map(append_tail, survey.events, priors)))


@pytest.mark.parametrize(
    ("tail_fraction", "settings", "is_allowed"),
    [(0.05, {}, True), (0.1, {}, False), (0.1, {"max_uncovered_events": 2}, True)],
)
def test_the_cut_counts_the_events_in_their_tails(survey, tail_fraction, settings, is_allowed):
    likelihood = create_likelihood(survey, tail_fraction, max_variance=10, **settings)
    state = likelihood.rough_state()
    expected = tail_fraction * len(survey.events)
    assert likelihood.evaluate(*state).uncovered_events == pytest.approx(expected, abs=0.02)
    values = [likelihood(*state), *likelihood.batch([state])]
    assert np.isfinite(values).tolist() == [is_allowed] * 2


@pytest.mark.parametrize("settings", [{"surface": "paper"}, {"max_variance": np.inf}])
def test_other_cuts_have_no_bound(survey, settings):
    likelihood = Likelihood.from_arrays(survey.events, survey.injections, **settings)
    assert likelihood.max_uncovered_events == np.inf


@pytest.mark.parametrize("name", ["result_v2", "result_v3"])
def test_a_run_that_was_sampled_without_the_bound_has_none(name):
    result = Result.load(Path(__file__).with_name("fixtures") / name)
    assert result.likelihood().max_uncovered_events == np.inf


def test_a_new_run_stores_its_bound(write_config, tmp_path):
    fasttri.run(write_config(), tmp_path / "out", draws=1, chains=1, workers=1, progress=False)
    assert Result.load(tmp_path / "out").likelihood().max_uncovered_events == 1


@pytest.mark.long
def test_the_sampler_respects_the_bound(survey):
    def sample_counts(bound):
        likelihood = create_likelihood(survey, 0.1, max_variance=3, max_uncovered_events=bound)
        result = fasttri.sample(likelihood, draws=32, chains=2, workers=1, progress=False)
        return [likelihood.evaluate(*result.state(*i)).uncovered_events for i in result.indices()]

    assert max(sample_counts(0.3)) < 0.301 < np.median(sample_counts(1.0))
    with pytest.raises(FasttriError, match="no start with max_uncovered_events = 1e-30"):
        sample_counts(1e-30)
