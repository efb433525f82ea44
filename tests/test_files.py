"""No command loses a file."""

import base64
import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from matplotlib.figure import Figure

from fasttri import FasttriError, Result, Truth
from fasttri.commands.preparation import prepare_data
from fasttri.data.prepared import read_catalog, save_catalog
from fasttri.io.atomic import write_atomically
from fasttri.io.directory_lock import lock_directory
from fasttri.io.overwrite import FIGURE_KIND, detect_file_kind
from fasttri.reporting.compare import compare
from fasttri.reporting.report import report
from fasttri.results.truth import TrueRate
from tests.conftest import ROOT
from tests.results.runs import create_modified_copy

FIXTURE = ROOT / "tests" / "fixtures" / "result_v1"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def empty_run(tmp_path):
    """A run without draws, whose report is quick."""
    return create_modified_copy(Result.load(FIXTURE), tmp_path / "out", n_kept=0).folder


def test_prepare_keeps_its_input_under_any_name(survey_file, tmp_path):
    shutil.copy(survey_file, tmp_path / "data.h5")
    (tmp_path / "link.h5").symlink_to("data.h5")
    (tmp_path / "run.toml").write_text('[data]\nevents = "link*.h5"\nmax_samples = 20')
    with pytest.raises(FasttriError, match="is an input"):
        prepare_data(tmp_path / "run.toml", tmp_path / "data.h5")
    assert len(read_catalog(tmp_path / "data.h5").events[0]) == 400


def test_saving_replaces_only_the_same_kind(survey, tmp_path):
    result = Result.load(shutil.copytree(FIXTURE, tmp_path / "out"))
    (tmp_path / "empty").touch()
    for _ in range(2):
        result.save(tmp_path / "empty")
    assert Result.load(tmp_path / "empty").n_draws == 16
    before = read_files(tmp_path)
    for name in ("run.toml", "catalog.h5", "result.h5", ".", "run.toml/below.h5"):
        with pytest.raises(FasttriError, match=r"would be lost|Not a directory"):
            result.save(result.folder / name)
    for name in ("run.toml", "result.h5", "run.toml/below.h5"):
        with pytest.raises(FasttriError, match=r"would be lost|Not a directory"):
            save_catalog(survey, result.folder / name)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["summary.json", "report.html"])
def test_a_rejected_report_writes_nothing(name, empty_run):
    (empty_run / name).write_text("mine")
    before = read_files(empty_run)
    with pytest.raises(FasttriError, match=f"{name} exists"):
        report(empty_run)
    assert read_files(empty_run) == before


def test_a_comparison_replaces_only_its_own(tmp_path):
    runs, output_directory = (
        [FIXTURE, shutil.copytree(FIXTURE, tmp_path / "other")],
        tmp_path / "both",
    )
    compare(runs, output_directory)
    assert {
        detect_file_kind(output_directory / f"compare.{suffix}") for suffix in ("png", "pdf")
    } == {FIGURE_KIND}
    Figure().savefig(output_directory / "compare.pdf")
    before = read_files(output_directory)
    with pytest.raises(FasttriError, match=r"compare\.pdf exists"):
        compare(runs, output_directory, mass=30)
    assert read_files(output_directory) == before


def test_unmarked_figures_are_known_by_their_page(empty_run):
    page, figures = report(empty_run), empty_run / "figures"
    figures.mkdir()
    Figure().savefig(png := io.BytesIO())
    (figures / "map.png").write_bytes(png.getvalue())
    Figure().savefig(figures / "map.pdf", metadata={"CreationDate": None})
    page.write_bytes(page.read_bytes() + b'"Figure: map"' + base64.b64encode(png.getvalue()))
    for name in ("fit.png", "fit.pdf"):
        Figure((1, 1)).savefig(figures / name)
    report(empty_run)
    assert sorted(path.name for path in figures.iterdir()) == ["fit.pdf", "fit.png"]


def test_a_report_keeps_the_directories_truth(empty_run, caplog):
    report(empty_run, truth=Truth.from_rate(hyper={"mu_chi": 0.1}))
    report(empty_run, truth=Truth.from_rate(lambda total_mass, redshift: 2.0))
    assert TrueRate.load(empty_run / "truth.h5").hyper["mu_chi"] == 0.1
    assert "not saved" in caplog.text


def test_a_thread_neither_passes_nor_releases_the_lock(tmp_path):
    def acquire_lock():
        with lock_directory(tmp_path / "." / "out"):
            pass

    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with lock_directory(tmp_path / "out"), ThreadPoolExecutor() as pool:
        assert "Another job" in str(pool.submit(acquire_lock).exception())
        other = subprocess.run([sys.executable, "-c", probe, tmp_path / "out/.lock"], stderr=-1)
        assert b"BlockingIOError" in other.stderr
    acquire_lock()


def test_two_writers_have_temporary_files_of_their_own(tmp_path):
    with write_atomically(tmp_path / "a") as first, write_atomically(tmp_path / "a") as second:
        assert first != second


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_result_that_is_open_in_h5py_is_read(mode, tmp_path):
    with h5py.File(shutil.copy(FIXTURE / "result.h5", tmp_path), mode) as file:
        np.testing.assert_array_equal(Result.load(tmp_path).n_nodes, file["draws/n_nodes"][:, :16])


def test_a_result_that_is_unreadable_is_not_called_damaged():
    with pytest.raises(FasttriError, match=r"Cannot read .* Not a directory"):
        Result.load(FIXTURE / "run.toml" / "out")
