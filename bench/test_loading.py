"""Loading a paper-size catalogue, against reading the same columns with h5py alone."""

import tracemalloc
from glob import glob
from pathlib import Path

import h5py
import numpy as np
import pytest

from fasttri.data.load import load_catalog
from fasttri.data.names import EVENT_LISTS
from fasttri.data.prepared import read_catalog, save_catalog
from fasttri.data.settings import DataSettings
from tests.data import releases

N_SAMPLES, N_INJECTIONS = 10_000, 1_000_000
SAMPLE_FIELDS = ["mass_1", "mass_ratio", "luminosity_distance", "a_1", "a_2"]
SAMPLE_FIELDS += ["cos_tilt_1", "cos_tilt_2"]
UNUSED_FIELDS = ("lnpdraw_inclination", "estimated_optimal_snr_net")


@pytest.fixture(scope="module", params=[0, 60], ids=["narrow", "wide"])
def settings(request, tmp_path_factory):
    """Settings for files with few unused columns, or with as many as the real releases."""
    directory = tmp_path_factory.mktemp("releases")
    for seed, event in enumerate(EVENT_LISTS["gwtc4"]):
        path, rows = directory / releases.format_o4_name(event), releases.draw_rows(N_SAMPLES, seed)
        releases.write_pesummary(path, {"C00:Mixed": rows}, padding=request.param)
    ones = np.ones(N_INJECTIONS)
    columns = releases.create_injection_columns(
        "B", releases.draw_rows(N_INJECTIONS) | {"prior": ones}, True, ones
    )
    releases.write_injections(directory / "inj.hdf", "B", columns, 1e9, padding=request.param // 2)
    yield DataSettings(events=str(directory / "IGWN*"), injections=str(directory / "inj.hdf"))
    for path in directory.iterdir():
        path.unlink()


def read_with_h5py(settings):
    tables = []
    for path in sorted(glob(settings.events[0].files[0])):
        with h5py.File(path) as file:
            tables.append(file["C00:Mixed/posterior_samples"].fields(SAMPLE_FIELDS)[()])
    with h5py.File(settings.injections) as file:
        names = [
            n for n in file["events"].dtype.names if n not in UNUSED_FIELDS and "unused" not in n
        ]
        return tables, file["events"].fields(names)[()]


def test_h5py_alone(benchmark, settings):
    tables, injections = benchmark.pedantic(read_with_h5py, (settings,), rounds=5, warmup_rounds=1)
    assert (len(tables), len(injections)) == (153, N_INJECTIONS)


def test_load_catalog(benchmark, settings):
    catalog = benchmark.pedantic(load_catalog, (settings,), rounds=5, warmup_rounds=1)
    assert (len(catalog.events), len(catalog.injections)) == (153, N_INJECTIONS)
    tracemalloc.start()
    load_catalog(settings)
    benchmark.extra_info["peak_MB"] = round(tracemalloc.get_traced_memory()[1] / 1e6)
    tracemalloc.stop()
    benchmark.extra_info["catalog_MB"] = round(64 * (153 * N_SAMPLES + N_INJECTIONS) / 1e6)
    files = Path(settings.injections).parent.iterdir()
    benchmark.extra_info["files_MB"] = round(sum(path.stat().st_size for path in files) / 1e6)
    print(benchmark.extra_info)


def test_read_prepared(benchmark, settings):
    path = Path(settings.injections).with_name("prepared.h5")
    save_catalog(load_catalog(settings), path)
    assert len(benchmark.pedantic(read_catalog, (path,), rounds=5).events) == 153
