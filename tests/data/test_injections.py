import h5py
import numpy as np
import pandas as pd
import pytest

from fasttri.data.formats import injections as reader
from tests.data.conftest import TOTALS
from tests.data.releases import (
    assert_same_rows,
    create_injection_columns,
    write_columns,
    write_injections,
)

IS_FOUND = np.arange(600) % 5 < 3
WEIGHTS = np.linspace(0.4, 5.6, 600)


@pytest.fixture(autouse=True)
def event(tmp_path, rows):
    write_columns(tmp_path / "e.h5", rows)


@pytest.fixture
def release(tmp_path, found):
    def write(layout, name="inj.hdf", without=()):
        columns = create_injection_columns(layout, found, IS_FOUND, WEIGHTS)
        write_injections(
            tmp_path / name, layout, {k: v for k, v in columns.items() if k not in without}
        )
        return name

    return write


@pytest.mark.parametrize("layout", "ABCD")
def test_each_layout_gives_the_found_rows(layout, release, found, load, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK", 256)
    injections = load("e.h5", injections=release(layout)).injections
    assert (injections.layout, injections.total_generated, injections.analysis_time) == (
        layout,
        1e6,
        2.0,
    )
    assert_same_rows(injections.columns, {name: values[IS_FOUND] for name, values in found.items()})


@pytest.mark.parametrize("layout", "ABC")
def test_thresholds_can_be_set(layout, release, found, load):
    injections = load(
        "e.h5", injections=release(layout), far_threshold=0.25, snr_threshold=8
    ).injections
    search_index = np.arange(600) % 3
    expected = (search_index == 0) | ((search_index == 2) & IS_FOUND)
    np.testing.assert_array_equal(injections.columns["mass_1"], found["mass_1"][expected])


def test_thresholds_are_not_ignored_on_found_rows(load_error):
    assert "far_threshold" in load_error("e.h5", far_threshold=0.25)


@pytest.mark.parametrize(
    ("layout", "name", "without", "runs"),
    [
        ("A", "inj.hdf", [], "O1 O2 O3a O3b"),
        ("A", "endo3_bbhpop-LIGO-T2100113-v12.hdf5", ["name"], "O3a O3b"),
        ("A", "endo3_bbhpop-LIGO-T2100113-v12-1238166018-15843600.hdf5", ["name"], "O3a"),
        ("B", "inj.hdf", [], "O1 O2 O3a O3b O4a"),
        ("C", "inj.hdf", ["o4a_cwb-bbh_far"], "O1 O2 O3a O3b"),
        ("D", "inj.hdf", [], "O4a"),
    ],
)
def test_runs_covered(layout, name, without, runs, release, load):
    assert load("e.h5", injections=release(layout, name, without)).injections.runs == tuple(
        runs.split()
    )


def test_events_and_injections_must_share_their_runs(
    tmp_path, release, rows, load, load_error, caplog
):
    write_columns(tmp_path / "GW230601_224134.h5", rows)
    assert "but not O4a, the run of GW230601_224134" in load_error("GW*", injections=release("A"))
    load("GW*", injections=release("D"))
    assert not caplog.text
    load("GW*", injections=release("B"))
    assert "cover O1, O2, O3a, O3b, but no event" in caplog.text


def test_incomplete_releases(tmp_path, release, load_error):
    assert "no column 'weights'" in load_error("e.h5", injections=release("B", without=["weights"]))
    assert "no column 'spin1x'" in load_error("e.h5", injections=release("A", without=["spin1x"]))
    assert "no injection is found" in load_error(
        "e.h5", injections=release("D"), far_threshold=1e-9
    )
    with h5py.File(tmp_path / release("B"), "a") as file:
        del file.attrs["total_generated"]
    assert "no attribute 'total_generated'" in load_error("e.h5", injections="inj.hdf")


def test_totals_of_a_plain_table(tmp_path, found, load, load_error):
    pd.DataFrame(found).to_csv(tmp_path / "bare.csv")
    pd.DataFrame(found | TOTALS).to_csv(tmp_path / "whole.csv")
    with h5py.File(write_columns(tmp_path / "attributes.h5", found), "a") as file:
        file.attrs.update(TOTALS)
    expected = load("e.h5").digests()
    assert load("e.h5", injections="bare.csv", **TOTALS).digests() == expected
    assert load("e.h5", injections="whole.csv").digests() == expected
    assert load("e.h5", injections="attributes.h5").digests() == expected
    assert "total_generated is missing" in load_error("e.h5", injections="bare.csv")
    assert "but the table says 2" in load_error("e.h5", analysis_time=3)
    csv_settings = {"injections": "bare.csv"} | TOTALS
    assert "years, not seconds" in load_error("e.h5", **csv_settings | {"analysis_time": 6e7})
    assert "fewer than the 600" in load_error("e.h5", **csv_settings | {"total_generated": 100})


def test_injections_are_not_taken_for_an_event(release, load_error):
    assert "holds injections" in load_error("found.hdf")
    assert "holds injections" in load_error(release("B"))
