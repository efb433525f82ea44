from collections import Counter

import numpy as np
import pytest

from fasttri.data.names import EVENT_LISTS, get_observing_run
from fasttri.data.settings import DataSettings, resolve_data_paths
from tests.data.releases import (
    create_event_rows,
    draw_rows,
    format_o3_name,
    write_columns,
    write_gwtc1,
    write_pesummary,
)


@pytest.fixture
def write_events(tmp_path):
    def write_events(*event_names):
        for name in event_names:
            write_columns(tmp_path / f"{name}.h5", create_event_rows(name))

    return write_events


def get_event_names(catalog):
    return [event.name for event in catalog.events]


def test_the_published_lists():
    assert len(set(EVENT_LISTS["gwtc3"])) == 69
    runs = Counter(map(get_observing_run, set(EVENT_LISTS["gwtc4"])))
    assert runs == {"O1": 3, "O2": 7, "O3a": 36, "O3b": 23, "O4a": 84}


def test_a_list_picks_its_events_and_needs_them_all(tmp_path, write_events, load, load_error):
    write_events(*EVENT_LISTS["gwtc3"][1:], "GW190425", "GW200322_091133")
    (tmp_path / "GW230601_224134.h5").touch()  # broken, but not requested
    assert "no file holds GW150914_095045" in load_error("GW*", include="gwtc3")
    assert (
        get_event_names(load("GW*", include="GWTC-3", exclude="GW150914"))
        == EVENT_LISTS["gwtc3"][1:]
    )


def test_short_names(write_events, load, load_error):
    write_events("GW190521_030229", "GW190521_074359", "GW200208_130117", "GW200208_222617")
    assert get_event_names(load("GW*", include="gw190521")) == ["GW190521_030229"]
    assert "Use the long name" in load_error("GW*", exclude="GW200208")


def test_mistyped_names_are_rejected(write_events, load_error):
    write_events("GW190521_030229")
    assert "exclude: there is no event GW190521_030228" in load_error(
        "GW*", exclude="GW190521_030228"
    )
    assert "per_event: there is no event x" in load_error("GW*", per_event={"x": {"label": "y"}})
    assert "leave no event" in load_error("GW*", exclude="GW190521")
    assert "no file matches" in load_error(["GW*", "S*.h5"])


def test_one_event_found_twice(tmp_path, load_error):
    for flavour in ("cosmo", "nocosmo"):
        write_pesummary(
            tmp_path / format_o3_name("GW150914_095045", flavour), {"C01:Mixed": draw_rows(9)}
        )
    write_gwtc1(tmp_path / "GW150914_GWTC-1.hdf5", draw_rows(9))
    assert "GW150914_095045 is given twice" in load_error("*cosmo.h5")
    assert "GW150914_095045 is given twice" in load_error(["*_cosmo.h5", "*GWTC-1.hdf5"])


def test_neutron_stars_enter_only_by_name(write_events, load, load_error):
    write_events("GW150914", "GW170817")
    assert "GW170817 holds, or may hold, a neutron star" in load_error("GW*")
    assert get_event_names(load("GW*", exclude="GW170817")) == ["GW150914"]
    assert get_event_names(load("GW*", include=["all", "GW170817"])) == ["GW150914", "GW170817"]


def test_files_of_one_name_are_distinguished_by_their_directories(tmp_path, write_events, load):
    for directory in ("GW150914", "mock"):
        (tmp_path / directory).mkdir()
        write_events(f"{directory}/samples")
    assert get_event_names(load("*/samples.h5")) == ["GW150914", "mock/samples"]


def test_thinning_is_seeded_and_keeps_rows_whole(write_events, load):
    rows = create_event_rows("b")
    write_events("a", "b")
    both = load("?.h5", max_samples=50, max_injections=150)
    a, b = (event.columns for event in both.events)
    assert len(set(b["prior"])) == 50 and set(a["prior"]) != set(b["prior"])
    assert set(zip(*b.values(), strict=True)) < set(zip(*rows.values(), strict=True))
    assert np.array_equal(load("b.h5", max_samples=50).events[0].columns["prior"], b["prior"])
    assert set(load("b.h5", max_samples=50, seed=1).events[0].columns["prior"]) != set(b["prior"])
    assert (len(both.injections), both.injections.total_generated) == (150, 1e5 / 4)
    assert len(load("a.h5", max_samples=10**6).events[0]) == 200


def test_settings_survive_json():
    raw = {
        "events": ["a.h5", {"files": ["b*"], "label": "x"}],
        "per_event": {"a": {"prior": "column"}},
    }
    settings = DataSettings.parse(raw)
    assert DataSettings.parse(settings.model_dump(mode="json")) == settings


def test_brackets_in_the_configs_directory_are_not_a_pattern(tmp_path, write_events, load):
    (directory := tmp_path / "run[1]").mkdir()
    write_events("run[1]/a", "run[1]/b")
    assert get_event_names(
        load(**resolve_data_paths({"events": ["a.h5", {"files": "b*"}]}, directory))
    ) == ["a", "b"]
