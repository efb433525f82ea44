"""RIFT, dingo and reweighted PESummary files, and the effect of the `cosmology` key."""

import h5py
import numpy as np
import pytest
from astropy.cosmology import WMAP9, Planck15

from fasttri import Catalog, FasttriError
from fasttri.data.extract import write_extract
from fasttri.data.prepared import save_catalog
from tests.data.conftest import TOTALS
from tests.data.releases import (
    add_prior,
    assert_same_rows,
    create_pe_columns,
    create_records,
    draw_rows,
    write_columns,
    write_pesummary,
)

ROWS = draw_rows(200)
COMOVING = "UniformSourceFrame(minimum=100, maximum=9000, cosmology='Planck15')"
EUCLIDEAN = "PowerLaw(alpha=2, minimum=100, maximum=9000)"


def write_reweighted(path, distance_prior, reweighting):
    write_pesummary(
        path, {"run": ROWS}, {"luminosity_distance": distance_prior}, cosmology=Planck15
    )
    with h5py.File(path, "a") as file:
        file["run/meta_data/meta_data/reweighting"] = [reweighting.encode()]
    return path


@pytest.mark.parametrize(
    ("distance_prior", "reweighting", "expected_prior"),
    [
        (COMOVING, "uniform_in_volume", "euclidean"),
        (EUCLIDEAN, "uniform_in_comoving_volume", "comoving"),
    ],
)
def test_reweighted_pesummary(distance_prior, reweighting, expected_prior, tmp_path, load):
    path = write_reweighted(tmp_path / "e.h5", distance_prior, reweighting)
    write_extract(path, tmp_path / "extract.h5", "md5")
    for file_name in ("e.h5", "extract.h5"):
        (event,) = load(file_name).events
        assert_same_rows(event.columns, add_prior(ROWS, expected_prior, Planck15), rtol=1e-6)


@pytest.mark.parametrize(
    ("file_name", "reweighting"),
    [
        ("e.h5", "uniform_in_comoving_volume"),
        ("e.h5", "custom_function"),
        ("e_cosmo.h5", "uniform_in_volume"),
    ],
)
def test_ambiguous_reweighting_needs_prior(file_name, reweighting, tmp_path, load, load_error):
    write_reweighted(tmp_path / file_name, COMOVING, reweighting)
    assert f"reweighted by '{reweighting}'" in load_error(file_name)
    assert load(file_name, prior="euclidean").events[0].prior == "euclidean"


def create_cartesian_columns(spin_name, in_plane_scale=1.0):
    pe, azimuths = create_pe_columns(ROWS), np.linspace(0, 6, 200)
    columns = {"m1": pe["mass_1"], "m2": pe["mass_2"], "distance": pe["luminosity_distance"]}
    for body in "12":
        in_plane = in_plane_scale * pe[f"a_{body}"] * np.sin(pe[f"tilt_{body}"])
        columns[spin_name.format(body, "x")] = in_plane * np.cos(azimuths)
        columns[spin_name.format(body, "y")] = in_plane * np.sin(azimuths)
        columns[spin_name.format(body, "z")] = pe[f"a_{body}"] * pe[f"cos_tilt_{body}"]
    return columns


@pytest.mark.parametrize("spin_name", ["a{}{}", "spin_{}{}", "s{}{}"])
def test_cartesian_spins(spin_name, tmp_path, load):
    columns = create_cartesian_columns(spin_name)
    np.savetxt(tmp_path / "e.dat", np.column_stack([*columns.values()]), header=" ".join(columns))
    (event,) = load("e.dat", prior="euclidean", mass_frame="detector").events
    assert_same_rows(event.columns, add_prior(ROWS, "euclidean"), rtol=1e-6)


@pytest.mark.parametrize(
    ("in_plane_scale", "prior", "cause"),
    [(0, "euclidean", "precessing"), (3, "euclidean", "'a_1'"), (1, "column", "Cartesian")],
)
def test_invalid_cartesian_spins_raise(in_plane_scale, prior, cause, found):
    columns = create_cartesian_columns("a{}{}", in_plane_scale) | {"prior": np.ones(200)}
    with pytest.raises(FasttriError, match=cause):
        Catalog.from_tables([columns], found | TOTALS, prior=prior, mass_frame="source")


def write_dingo(path, intrinsic_prior=None):
    pe = create_pe_columns(ROWS, Planck15)
    names = ("mass_ratio", "luminosity_distance", "a_1", "a_2", "tilt_1", "tilt_2", "log_prior")
    samples = {name: pe[name] for name in names} | {"weights": np.ones(200)}
    mass_1, mass_2 = pe["mass_1"], pe["mass_2"]
    samples["chirp_mass"] = (mass_1 * mass_2) ** 0.6 / (mass_1 + mass_2) ** 0.2
    with h5py.File(path, "w") as file:
        file["samples"] = create_records(samples)
        file["context/waveform/H1"] = np.ones(64, complex)
        file["event_metadata/time_event"] = 1126259462.4
        file.attrs["dataset_type"] = "gw_result"
        if intrinsic_prior:
            settings = {
                "dataset_settings": {"intrinsic_prior": intrinsic_prior},
                "train_settings": {"data": {"extrinsic_prior": {"luminosity_distance": "default"}}},
            }
            file.attrs["settings"] = str(settings)


def test_dingo_without_settings_needs_prior(tmp_path, load, load_error):
    write_dingo(tmp_path / "e.hdf5")
    assert "no distance prior" in load_error("e.hdf5")
    (event,) = load("e.hdf5", prior="euclidean").events
    assert_same_rows(event.columns, add_prior(ROWS, "euclidean", Planck15), rtol=1e-6)


def test_dingo_recorded_prior(tmp_path, load, load_error):
    defaults = dict.fromkeys(("chirp_mass", "mass_ratio", "mass_1", "a_1", "tilt_1"), "default")
    write_dingo(tmp_path / "e.hdf5", defaults | {"luminosity_distance": 100.0})
    distances = Planck15.luminosity_distance(ROWS["redshift"]).to_value("Gpc")
    expected = add_prior(ROWS, "euclidean", Planck15)
    uniform = expected | {"prior": expected["prior"] / distances**2}
    assert_same_rows(load("e.hdf5").events[0].columns, uniform, rtol=1e-6)
    with h5py.File(tmp_path / "e.hdf5", "a") as file:
        file["importance_sampling_metadata/prior_update/luminosity_distance"] = EUCLIDEAN
    assert_same_rows(load("e.hdf5").events[0].columns, expected, rtol=1e-6)
    write_dingo(tmp_path / "e.hdf5", defaults | {"a_1": "bilby.core.prior.Beta(alpha=2, beta=5)"})
    assert "prior on a_1 is Beta" in load_error("e.hdf5")


@pytest.mark.parametrize("file_name", ["e.h5", "prepared.h5"])
def test_cosmology_without_effect_raises(file_name, tmp_path, rows, load, load_error):
    write_columns(tmp_path / "e.h5", rows)
    save_catalog(load("e.h5"), tmp_path / "prepared.h5")
    setting = {"cosmology": "WMAP9"}
    for keys in (setting, {"per_event": {"e": setting}}):
        assert "cosmology = 'WMAP9' has no effect" in load_error(file_name, **keys)
    assert "cosmology = 'WMAP9' has no effect" in load_error({"files": file_name} | setting)
    assert_same_rows(load(file_name, cosmology="Planck15").events[0].columns, rows)


def test_cosmology_without_effect_raises_in_python(rows, found):
    for events in ([rows], Catalog.from_tables([rows], found | TOTALS).events):
        with pytest.raises(FasttriError, match="cosmology = 'WMAP9' has no effect"):
            Catalog.from_tables(events, found | TOTALS, cosmology="WMAP9")


def test_cosmology_of_source_frame_tables(tmp_path, load, caplog):
    keys = {"prior": "comoving", "mass_frame": "source", "cosmology": "WMAP9"}
    expected = add_prior(ROWS, cosmology=WMAP9)
    write_columns(tmp_path / "e.h5", ROWS)
    assert_same_rows(load("e.h5", **keys).events[0].columns, expected, rtol=1e-6)
    assert "Rates are per Planck15 volume" in caplog.text
    # The same detector-frame samples, stored with the redshifts of another cosmology.
    pe, redshifts = create_pe_columns(ROWS, WMAP9), ROWS["redshift"] * 0.9
    stored = {"redshift": redshifts, "mass_1": pe["mass_1"] / (1 + redshifts)}
    write_columns(tmp_path / "e.h5", ROWS | stored | {"distance": pe["luminosity_distance"]})
    assert_same_rows(load("e.h5", **keys).events[0].columns, expected, rtol=1e-6)
