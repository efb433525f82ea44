"""Input formats and validation of `Likelihood.from_points`."""

import numpy as np
import pandas as pd
import pytest

from fasttri import FasttriError, Likelihood

AXES = {"x": (0, 1), "y": (0, 1)}
ONE_AXIS = {"x": (0, 1)}
FOUND_INJECTIONS = {"x": np.linspace(0, 1, 100), "prior": np.ones(100)}


def test_columns_are_selected_by_name(rng):
    x, y = rng.random((2, 30))
    frame = pd.DataFrame({"note": "oak", "y": y, "x": x})
    rows = [row for _, row in frame.iterrows()]
    expected = 3 * y.sum() - np.expm1(3) / 3
    for events in (np.column_stack([x, y]), frame, {"y": y, "x": x}, frame.to_records(), rows):
        likelihood = Likelihood.from_points(events, axes=AXES)
        assert likelihood(None, [0, 3, 0, 3]) == pytest.approx(expected)


def test_weight_column_weights_samples_unless_it_is_an_axis():
    likelihood = Likelihood.from_points([{"x": [0.0, 1.0], "weight": [1, 3]}], axes=ONE_AXIS)
    actual = likelihood.evaluate(None, [0, 1]).event_log_likelihoods
    assert actual == pytest.approx([np.log((1 + 3 * np.e) / 4)])
    likelihood = Likelihood.from_points([{"weight": [0.0, 1.0]}], axes={"weight": (0, 1)})
    assert likelihood.evaluate(None, [0, 1]).event_log_likelihoods == pytest.approx(
        np.log((1 + np.e) / 2)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ma.masked_greater([0.2, 0.7], 0.5)], "Event 1: .*masked"),
        ([[np.full((50, 2), 0.5)]], r"shape \(n, 1\), not \(50, 2\)"),
        ([[{"x": np.full((50, 2), 0.5)}]], r"shape \(50, 2\)"),
        ([pd.DataFrame({"t": [0.5]})], "no column 'x'"),
        ([{"x": [0.1, 0.2], "weights": [1, 2]}], "every event counts once"),
        ([[0.5], FOUND_INJECTIONS, -1000], "total_generated must be one positive"),
        ([[0.5], FOUND_INJECTIONS, 99], "fewer than the 100"),
        ([np.linspace(0, 1, 200).round(1)], "tied at x = 0.1"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(FasttriError, match=message):
        Likelihood.from_points(*arguments, axes=ONE_AXIS)


def test_single_duplicate_point_is_accepted():
    assert len(Likelihood.from_points([0.2, 0.2, 0.7], axes=ONE_AXIS).event_names) == 3
