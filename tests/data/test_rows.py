"""Rows that are weighted, repeated or missed, and rows that do not span the model."""

import numpy as np
import pandas as pd
import pytest
from astropy import units

from fasttri import Catalog, FasttriError, Likelihood
from fasttri.data.cosmology import normalise_cosmology_name
from fasttri.data.prepared import read_catalog, save_catalog
from fasttri.model.variables import select_rows
from tests.data.conftest import TOTALS
from tests.data.releases import (
    assert_same_rows,
    create_event_rows,
    create_injection_columns,
    create_pe_columns,
    write_columns,
    write_injections,
)


@pytest.fixture
def evaluate(found):
    def evaluate(*events, injections=found, **model):
        likelihood = Likelihood.from_arrays(events, injections, **TOTALS, surface="paper", **model)
        return likelihood.evaluate(None, [0.0, 1.0, 2.0, 0.5], likelihood.rough_state()[2])

    return evaluate


@pytest.mark.parametrize("name", ["weights", "Weight", "logwt", "ln_weights", "log_w"])
def test_whole_weights_count_like_that_many_rows(name, rows, evaluate):
    counts = np.arange(200) % 4
    with np.errstate(divide="ignore"):
        column = np.log(counts) - 900 if name.startswith("l") else counts / 7
    weighted = evaluate(rows | {name: column})
    repeated = evaluate(select_rows(rows, np.repeat(np.arange(200), counts)))
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, rel=1e-12)
    assert weighted.variance == pytest.approx(repeated.variance + 1 / 300 - 1 / 150, rel=1e-9)


def test_weights_are_applied_once_across_save_and_load(tmp_path, rows, found, load):
    weights = np.linspace(0.5, 1.5, 200)
    pd.DataFrame(rows | {"weights": weights}).to_csv(tmp_path / "a.csv")
    write_columns(tmp_path / "b.h5", create_event_rows("b"))
    save_catalog(load(["a.csv", "b.h5"]), tmp_path / "data.h5")
    events = [event.columns for event in read_catalog(tmp_path / "data.h5").events]
    actual = Catalog.from_tables(events, found | TOTALS).events[0]
    assert_same_rows(actual.columns, {"prior": rows["prior"] / weights, "folded_w": weights})


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"weights": np.linspace(-1, 1, 200)}, "negative"),
        ({"weights": np.zeros(200)}, "zero"),
        ({"log10_weight": np.linspace(1, 2, 200)}, "may hold weights"),
        ({"weights": np.linspace(1, 2, 200), "logwt": np.zeros(200)}, "disagree"),
        ({"redshift": np.full(200, 0.3)}, "distance is constant"),
        ({"a_2": np.zeros(200)}, "a_2 is constant"),
        ({"cos_tilt_2": np.resize([1.0, -1.0], 200)}, "precessing"),
        ({"redshift": np.linspace(20, 30, 200), "mass_1": np.linspace(0.1, 1, 200)}, "swapped"),
    ],
)
def test_samples_that_are_invalid(columns, cause, rows, evaluate):
    with pytest.raises(FasttriError, match=cause):
        evaluate(rows | columns)


def test_repeats_add_no_precision(rows, found, evaluate):
    expected = evaluate(rows)
    actual = evaluate(select_rows(rows, np.tile(np.arange(200), 20)))
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
    assert actual.variance == pytest.approx(expected.variance, rel=1e-12)
    doubled = evaluate(rows, injections=select_rows(found, np.tile(np.arange(600), 2)))
    assert doubled.n_detected == pytest.approx(2 * expected.n_detected, rel=1e-12)
    assert doubled.selection_variance == pytest.approx(4 * expected.selection_variance, rel=1e-12)


def test_which_rows_of_a_table_are_found(tmp_path, rows, found, load, load_error):
    write_columns(tmp_path / "e.h5", rows)
    is_found = np.arange(600) % 3 > 0

    def write_table(**columns):
        pd.DataFrame(found | TOTALS | columns).to_csv(tmp_path / "i.csv")
        return {"events": "e.h5", "injections": "i.csv"}

    for flag in ({"found": is_found}, {"Detected": is_found * 1}, {"missed": ~is_found}):
        assert_same_rows(
            load(**write_table(**flag)).injections.columns, select_rows(found, is_found)
        )
    assert "200 rows have no false-alarm rate" in load_error(
        **write_table(ifar=np.where(is_found, 5, 0.2))
    )
    assert len(load(**write_table(far_gstlal=1.5), far_threshold=2.0).injections) == 600
    assert "weights in column 'mixture_weight'" in load_error(**write_table(mixture_weight=0.5))
    assert "precessing" in load_error(**write_table(cos_tilt_1=1.0))


def test_a_prepared_file_keeps_its_thresholds(tmp_path, rows, found, load, load_error):
    write_columns(tmp_path / "e.h5", rows)
    write_injections(
        tmp_path / "i.hdf", "B", create_injection_columns("B", found, True, np.ones(600))
    )
    save_catalog(load("e.h5", injections="i.hdf", far_threshold=0.25), tmp_path / "data.h5")
    for keys in ({}, {"far_threshold": 0.25}, {"snr_threshold": 10.0}):
        assert len(load("data.h5", injections=None, **keys).injections) == 400
    assert "FAR < 0.25/yr" in load_error("data.h5", injections=None, far_threshold=1.0)


def test_units(rows, found):
    def get_years(time):
        return Catalog.from_tables([rows], found, 1e5, time).injections.analysis_time

    assert get_years(730.5 * units.day) == pytest.approx(2)
    assert get_years(100 * units.yr) == 100
    for time in (730.5, 2 * units.m, np.timedelta64(20, "D")):
        with pytest.raises(FasttriError, match="analysis_time"):
            get_years(time)
    table = {k: v for k, v in create_pe_columns(rows).items() if k != "prior"}
    table["luminosity_distance"] /= 1000
    with pytest.raises(FasttriError, match="Gpc"):
        Catalog.from_tables([table], found | TOTALS, prior="comoving", mass_frame="detector")


def test_numbers_in_a_cosmology():
    expected = "FlatLambdaCDM(H0=67.7, Om0=0.3)"
    assert normalise_cosmology_name("FlatLambdaCDM(H0=6.77e1, Om0=.3)") == expected
    assert normalise_cosmology_name("FlatwCDM(H0=+67.7 km / (Mpc s), Om0=3E-1, w0=-1.)") == expected
    for rest in ("Om0=0.3, w0=-.7", "Om0=0.3, w0=minus", "Om0=0,3", "Om0=1/3", "Om0=0.3, wz=.1"):
        with pytest.raises(FasttriError, match="cosmology"):
            normalise_cosmology_name(f"FlatwCDM(H0=70, {rest})")


def test_a_mass_ratio_past_1_by_rounding(rows, found):
    rows["mass_ratio"][3] = 1 + 1e-7
    assert Catalog.from_tables([rows], found | TOTALS).events[0].columns["mass_ratio"][3] == 1
    assert rows["mass_ratio"][3] > 1
