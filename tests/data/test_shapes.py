"""Row and column vectors hold the samples of one event."""

import numpy as np
import pytest

from fasttri import Catalog, FasttriError
from tests.data.conftest import TOTALS
from tests.data.releases import assert_same_rows, create_records, write_columns

SHAPES = [(-1, 1), (1, -1), (-1, 1, 1), (1, -1, 1)]


def reshape_columns(columns, shape):
    return {name: values.reshape(shape) for name, values in columns.items()}


@pytest.mark.parametrize("shape", SHAPES)
def test_vectors_in_files(shape, tmp_path, rows, found, load):
    weights = np.linspace(0.5, 1.5, 200)
    columns = reshape_columns(rows | {"weights": weights}, shape)
    np.savez(tmp_path / "e.npz", **columns)
    write_columns(tmp_path / "e.h5", columns)
    write_columns(tmp_path / "named.h5", columns | {"names": ["GW150914"]})
    write_columns(tmp_path / "group.h5", {f"e/{name}": x for name, x in columns.items()})
    write_columns(tmp_path / "i.h5", reshape_columns(found, shape) | TOTALS)
    for file_name in ("e.npz", "e.h5", "group.h5", "named.h5"):
        catalog = load(file_name, injections="i.h5")
        (event,) = catalog.events
        assert_same_rows(event.columns, rows | {"prior": rows["prior"] / weights})
    assert event.name == "GW150914"
    assert_same_rows(catalog.injections.columns, found)


@pytest.mark.parametrize("shape", SHAPES)
def test_vectors_in_tables(shape, rows, found):
    rows["snr"] = np.arange(200.0)
    catalog = Catalog.from_tables(
        [reshape_columns(rows, shape)], reshape_columns(found, shape), **TOTALS
    )
    assert catalog.digests() == Catalog.from_tables([rows], found, **TOTALS).digests()


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_record_array_is_not_a_list_of_events(shape, rows, found):
    with pytest.raises(FasttriError, match="one table per event"):
        Catalog.from_tables(create_records(rows).reshape(shape), found | TOTALS)


def test_names_make_each_entry_an_event(tmp_path, rows, load):
    names = [f"point_{index}" for index in range(200)]
    write_columns(tmp_path / "e.h5", reshape_columns(rows, (-1, 1)) | {"names": names})
    assert [event.name for event in load("e.h5").events] == names


def test_chains_with_a_trailing_axis_are_not_events(tmp_path, rows, load_error):
    np.savez(tmp_path / "e.npz", **reshape_columns(rows, (4, 50, 1)))
    assert "(chains, draws)" in load_error("e.npz")
