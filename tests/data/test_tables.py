"""Catalogues built in Python, and the prepared file."""

import hashlib
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.table import MaskedColumn, QTable, Table

from fasttri.data.prepared import read_catalog, save_catalog
from fasttri.data.tables import Catalog
from fasttri.errors import FasttriError
from tests.data.conftest import TOTALS
from tests.data.releases import (
    assert_same_rows,
    create_event_rows,
    create_pe_columns,
    create_records,
    format_o3_name,
    write_columns,
    write_pesummary,
)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, Table, create_records])
def test_any_kind_of_table_with_its_extra_columns(kind, rows, found):
    extra = {"snr": np.arange(200), "note": np.full(200, "x")}
    catalog = Catalog.from_tables({"one": kind(rows | extra)}, kind(found), 1e5, 2)
    assert list(catalog.events[0].columns) == [*rows, "snr"]
    expected = Catalog.from_tables({"one": rows | {"snr": extra["snr"]}}, found | TOTALS)
    assert catalog.digests() == expected.digests()


def test_units_are_converted_and_masks_are_not_ignored(rows, found):
    table = QTable(create_pe_columns(rows))
    table.remove_columns(["prior", "mass_1_source", "cos_tilt_1"])
    table["luminosity_distance"] = (table["luminosity_distance"] * units.Mpc).to("Gpc")
    table["tilt_1"] = (table["tilt_1"] * units.rad).to("deg")
    catalog = Catalog.from_tables([table], found | TOTALS, prior="comoving", mass_frame="detector")
    assert_same_rows(catalog.events[0].columns, rows)
    assert "mass_2" not in catalog.events[0].columns  # it was detector-frame
    masked = Table(rows | {"a_1": MaskedColumn(rows["a_1"], mask=np.arange(200) == 3)})
    with pytest.raises(FasttriError, match=r"event_0: column 'a_1'.* NaN in row 4"):
        Catalog.from_tables([masked], found | TOTALS)


def test_one_table_is_not_a_list_of_events(rows, found):
    with pytest.raises(FasttriError, match="one table per event"):
        Catalog.from_tables(pd.DataFrame(rows), found | TOTALS)


def test_digests_follow_every_value(rows, found):
    def compute_digests(events, **totals):
        return Catalog.from_tables(events, found | TOTALS | totals).digests()

    first = compute_digests({"a": rows})
    perturbed = rows | {"a_2": np.nextafter(rows["a_2"], 1)}
    for changed in (compute_digests({"b": rows}), compute_digests({"a": perturbed})):
        assert changed["events"] != first["events"]
        assert changed["injections"] == first["injections"]
    assert compute_digests({"a": rows}, analysis_time=3)["injections"] != first["injections"]


def test_a_prepared_file_is_equivalent_to_its_sources(tmp_path, load, load_error):
    for name in ("GW150914_095045", "GW190814_211039"):
        source = write_pesummary(
            tmp_path / format_o3_name(name), {"C01:Mixed": create_event_rows(name)}
        )
    original = load("IGWN*", include=["all", "GW190814"], max_samples=50)
    save_catalog(original, tmp_path / "data.h5")
    checksum = hashlib.sha256(source.read_bytes()).hexdigest()
    source.unlink()
    for actual in (read_catalog(tmp_path / "data.h5"), load("data.h5", injections=None)):
        assert actual.digests() == original.digests()
        assert actual.checksums() == original.checksums()
        assert actual.checksums()[str(source)] == checksum
        assert (actual.events[1].label, actual.events[1].prior) == ("C01:Mixed", "comoving")
    assert len(load("data.h5", exclude="GW190814").events) == 1
    assert "prepared with prior 'comoving'" in load_error("data.h5", prior="euclidean")
    assert "injections is missing" in load_error("IGWN*", injections=None)


def test_format_version_1_stays_readable_and_newer_ones_are_rejected(tmp_path):
    fixture = Path(__file__).with_name("prepared_v1.h5")
    catalog = read_catalog(fixture)
    assert [(e.name, list(e.columns["mass_1"])) for e in catalog.events] == [
        ("first", [30, 31]),
        ("second", [40, 41, 42]),
    ]
    assert (catalog.injections.total_generated, catalog.injections.analysis_time) == (100, 1.5)
    (newer := tmp_path / "newer.h5").write_bytes(fixture.read_bytes())
    with h5py.File(newer, "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(FasttriError, match=r"format version 2.*Upgrade fasttri"):
        read_catalog(newer)


def test_plain_tables_load_without_the_heavy_libraries(tmp_path, rows, found):
    write_columns(tmp_path / "e.h5", rows)
    write_columns(tmp_path / "i.h5", found | TOTALS)
    script = (
        "import sys; from fasttri.data.load import DataSettings, load_catalog;"
        "load_catalog(DataSettings(events='e.h5', injections='i.h5'));"
        "print(sorted({'astropy', 'pandas', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"[]"
