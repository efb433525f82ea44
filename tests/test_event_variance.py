"""The bound on each event's Monte Carlo variance."""

import numpy as np
import pytest

import fasttri
from fasttri import FasttriError, Likelihood


def create_spiked_likelihood(**settings):
    """Return a likelihood of 40 events, and a state under which one rests on a single sample."""
    rng = np.random.default_rng(1)
    events = [rng.uniform(0.1, 0.6, (50, 1)) for _ in range(40)]
    events[0][0] = 0.9
    likelihood = Likelihood.from_points(events, axes={"x": (0, 1)}, **settings)
    return likelihood, (np.array([[0.85, 0.0], [0.9, 5.0], [0.95, 0.0]]), np.zeros(2))


@pytest.mark.parametrize(
    ("settings", "is_allowed"),
    [
        ({"max_variance": 6}, False),
        ({"max_variance": 6, "max_event_variance": 0.6}, True),
        ({"max_variance": 6, "weights": (-20, 15)}, True),
        ({"max_variance": 30}, True),
        ({"max_variance": np.inf}, True),
        ({"max_variance": np.inf, "max_event_variance": 0.5}, False),
    ],
)
def test_an_event_on_one_sample_fails_the_default_cut(settings, is_allowed):
    likelihood, state = create_spiked_likelihood(**settings)
    expected = (np.exp(10) + 49) / (np.exp(5) + 49) ** 2 - 1 / 50
    assert likelihood.evaluate(*state).variance == pytest.approx(expected)
    assert (
        np.isfinite([likelihood(*state), *likelihood.batch([state])]).tolist() == [is_allowed] * 2
    )


@pytest.mark.long
def test_the_sampler_respects_the_bound(survey):
    def sample_largest_variances(bound):
        likelihood = Likelihood.from_arrays(
            survey.events, survey.injections, max_variance=3, max_event_variance=bound
        )
        result = fasttri.sample(likelihood, draws=48, chains=2, workers=1, progress=False)
        return result.event_variances.max(axis=2)

    bound = float(np.median(sample_largest_variances(np.inf)))
    assert sample_largest_variances(bound).max() <= bound
    with pytest.raises(FasttriError, match=r"max_event_variance = 1e-05.*Largest terms"):
        sample_largest_variances(1e-5)
