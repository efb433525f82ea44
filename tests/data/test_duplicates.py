"""Copies of an event are detected in any order, precision and subset."""

import numpy as np
import pandas as pd
import pytest

from fasttri import Catalog, FasttriError
from fasttri.model.variables import select_rows
from tests.data.conftest import TOTALS
from tests.data.releases import add_prior, draw_rows, write_columns, write_pesummary

SAMPLES = add_prior(draw_rows(2000, seed=3))
GENERATOR = np.random.default_rng(0)
FIXED_SPINS = {name: np.full(2000, 0.5) for name in ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")}
SUBSETS = {
    "thinned": (slice(None), slice(None, None, 2)),
    "tiny": (slice(None), slice(7, None, 250)),
    "shuffled": (slice(None), GENERATOR.permutation(2000)),
    "resampled": (slice(None), GENERATOR.choice(2000, 3000)),
    "truncated": (slice(None), SAMPLES["mass_1"] > 45),
    "two_subsamples": (GENERATOR.permutation(2000)[:300], GENERATOR.permutation(2000)[:300]),
}


@pytest.mark.parametrize("subset", SUBSETS)
@pytest.mark.parametrize("spins", [{}, FIXED_SPINS])
def test_subsets_of_one_event_raise(subset, spins, rows, found):
    first, second = (select_rows(SAMPLES | spins, indices) for indices in SUBSETS[subset])
    with pytest.raises(FasttriError, match=r"^event_0 and event_2 hold the same samples"):
        Catalog.from_tables([first, rows, second], found | TOTALS)


@pytest.mark.parametrize("float_format", ["%.3f", "%.4g"])
def test_thinned_and_rounded_copy_in_another_format_raises(float_format, tmp_path, load_error):
    write_pesummary(tmp_path / "a_cosmo.h5", {"run": SAMPLES})
    pd.DataFrame(SAMPLES)[::40].to_csv(tmp_path / "b.csv", float_format=float_format)
    assert "hold the same samples" in load_error(["a_cosmo.h5", "b.csv"], max_samples=10)


def test_excluded_copy_is_ignored(tmp_path, load):
    write_columns(tmp_path / "a.h5", SAMPLES)
    write_columns(tmp_path / "b.h5", select_rows(SAMPLES, slice(100)))
    assert len(load("*.h5", exclude="b").events) == 1


@pytest.mark.parametrize("spins", [{}, FIXED_SPINS])
def test_independent_draws_from_one_distribution_are_distinct(spins, found):
    events = [draw_rows(2000, seed) | spins | {"prior": np.ones(2000)} for seed in range(2, 52)]
    assert len(Catalog.from_tables(events, found | TOTALS).events) == 50


def test_mock_events_from_one_pool_are_distinct(found):
    events = [select_rows(SAMPLES, np.abs(SAMPLES["mass_1"] - mass) < 5) for mass in (26, 35, 44)]
    assert len(Catalog.from_tables(events, found | TOTALS).events) == 3
