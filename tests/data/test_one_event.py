"""What counts as one event, the files of other samplers, and why a file does not open."""

import errno

import h5py
import numpy as np
import pandas as pd
import pytest

from fasttri import Catalog, FasttriError
from fasttri.io.hdf5 import describe_read_error
from fasttri.model.variables import select_rows
from tests.data.conftest import TOTALS
from tests.data.releases import (
    assert_same_rows,
    create_event_rows,
    create_pe_columns,
    create_records,
    write_columns,
    write_pesummary,
)


def test_the_same_samples_in_another_format_and_order(tmp_path, rows, found, load_error):
    write_pesummary(tmp_path / "a_cosmo.h5", {"run": rows})
    pd.DataFrame(rows)[::-1].to_csv(tmp_path / "b.csv", float_format="%.4g")
    assert "hold the same samples" in load_error(["a_cosmo.h5", "b.csv"], max_samples=50)
    with pytest.raises(FasttriError, match="event_1 and the injections hold the same"):
        Catalog.from_tables([rows, found], found | TOTALS)


def test_a_glob_leaves_out_the_injections(tmp_path, rows, load):
    write_columns(tmp_path / "e.hdf", rows)
    assert [event.name for event in load("*.hdf").events] == ["e"]


def test_superevents(tmp_path, load, load_error):
    for name in ("S190814bv_pe", "S190521g", "S190521r", "GW190521"):
        write_columns(tmp_path / f"{name}.h5", create_event_rows(name))
    assert "neutron star" in load_error("S*")
    assert len(load("S*", include=["all", "S190814bv_pe"]).events) == 3
    assert "may be the same event" in load_error("*190521*")


def test_a_group_for_each_waveform(tmp_path, rows, load, load_error):
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["IMRPhenomXPHM"], file["SEOBNRv4PHM"] = (
            create_records(create_event_rows("other")),
            create_records(rows),
        )
    assert "Set label to one of" in load_error("e.h5")
    (event,) = load("e.h5", label="SEOBNRv4PHM").events
    assert (event.name, event.label) == ("e", "SEOBNRv4PHM")
    assert_same_rows(event.columns, rows)


def test_rows_that_are_chains_or_samples(tmp_path, rows, load_error):
    stacked = {name: values.reshape(4, 50) for name, values in rows.items()}
    np.savez(tmp_path / "chains.npz", **stacked)
    stacked["mass_1"] = stacked["mass_1"] * np.arange(1, 5)[:, None]
    np.savez(tmp_path / "turned.npz", **{name: values.T for name, values in stacked.items()})
    assert "(chains, draws)" in load_error("chains.npz")
    assert "Transpose" in load_error("turned.npz")


@pytest.mark.parametrize("masses", ["mass1 mass2", "srcmass1 srcmass2 q", "mchirp q"])
def test_pycbc_with_the_bodies_in_either_order(masses, tmp_path, rows, load):
    pe, columns = create_pe_columns(rows), {}
    for body, one, other in ("112", "221"):
        for template, name in [
            ("mass{}", "mass_{}"),
            ("srcmass{}", "mass_{}_source"),
            ("spin{}_a", "a_{}"),
            ("spin{}_polar", "tilt_{}"),
        ]:
            pair = pe[name.format(one)], pe[name.format(other)]
            columns[template.format(body)] = np.where(np.arange(200) % 2, *pair)
    m1, m2 = columns["mass1"], columns["mass2"]
    columns |= {"q": m1 / m2, "mchirp": (m1 * m2) ** 0.6 / (m1 + m2) ** 0.2}
    selected = {k: v for k, v in columns.items() if k.startswith("spin") or k in masses.split()}
    selected["distance"] = pe["luminosity_distance"]
    write_columns(tmp_path / "e.hdf", {f"samples/{name}": x for name, x in selected.items()})
    assert_same_rows(load("e.hdf", prior="comoving").events[0].columns, rows)


def test_lalinference(tmp_path, rows, load):
    pe = create_pe_columns(rows)
    m1, m2 = pe["mass_1"], pe["mass_2"]
    columns = {"chirpmass": (m1 * m2) ** 0.6 / (m1 + m2) ** 0.2, "q": m2 / m1}
    columns["logdistance"] = np.log(pe["luminosity_distance"])
    for body in "12":
        columns |= {f"a_spin{body}": pe[f"a_{body}"], f"tilt_spin{body}": pe[f"tilt_{body}"]}
    dataset_path = "lalinference/lalinference_nest/posterior_samples"
    write_columns(tmp_path / "e.hdf5", {dataset_path: create_records(columns)})
    assert_same_rows(load("e.hdf5", prior="comoving").events[0].columns, rows)


def test_pesummary_with_chains(tmp_path, rows, load):
    chains = [
        create_records(create_pe_columns(select_rows(rows, indices)))
        for indices in np.split(np.arange(200), [80])
    ]
    write_columns(
        tmp_path / "e.h5", {f"run/mcmc_chains/chain_{i}": c for i, c in enumerate(chains)}
    )
    assert_same_rows(load("e.h5", prior="comoving").events[0].columns, rows)


def test_errors_name_the_cause(tmp_path, rows, load_error):
    (tmp_path / "e.nc").write_bytes(b"CDF\x01\0\0\0\0")
    assert "netCDF" in load_error("e.nc")
    aligned = {name: rows[name] for name in ("mass_1", "mass_ratio", "redshift")}
    write_columns(tmp_path / "aligned.h5", aligned | {"chi_1": rows["a_1"]})
    assert "needs precessing spins" in load_error("aligned.h5")
    with h5py.File(write_columns(tmp_path / "e.h5", rows), "a") as file:
        del file["a_1"]
        packed = file.create_dataset(
            "a_1", (200,), float, chunks=(200,), compression=32001, allow_unknown_filter=True
        )
        packed.id.write_direct_chunk((0,), b"blosc")
    assert "HDF5 filter" in load_error("e.h5")
    with h5py.File(tmp_path / "e.h5", locking=False):
        assert "open in h5py" in load_error("e.h5")
    assert "HDF5_USE_FILE_LOCKING" in describe_read_error(
        OSError(errno.ENOLCK, "No locks available")
    )
    assert describe_read_error(OSError(errno.EACCES, "Unable to open file")) == "Permission denied."
    assert describe_read_error(OSError("Unable to open file (truncated file)")) is None
