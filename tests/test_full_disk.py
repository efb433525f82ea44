"""A write error exits with status 1, names its cause and changes no file.

RLIMIT_FSIZE simulates a full disk.
"""

import errno
import os
import resource
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import fasttri
from fasttri import FasttriError
from fasttri.io.atomic import write_files
from fasttri.io.hdf5 import create_hdf5
from tests.commands import COMMAND, run_command
from tests.conftest import mark_long

CAUSE = os.strerror(errno.EFBIG)
#: Each command, and its largest output file.
COMMANDS = {
    "init": ("init new.toml", "new.toml"),
    "prepare": ("prepare run.toml -o data.h5", "data.h5"),
    "run": ("run run.toml -o new", "new/catalog.h5"),
    "export": ("export out export.h5", "export.h5"),
    "simulate": ("simulate -o new --events 3 --samples 20 --injections 1000", "new/truth.h5"),
    "report": ("report out --redshifts 0.3 0.8", "out/report.html"),
    "compare": ("compare out copy -o comparison --mass 30", "comparison/compare.html"),
}


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in paths}


def assert_fails_cleanly(arguments, directory, size_limit):
    original_files = read_files(directory)
    process = run_command(
        *arguments.split(),
        cwd=directory,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # CPython would truncate a .pyc file
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )
    assert process.returncode == 1 and CAUSE in process.stderr, process.stderr
    assert read_files(directory) == original_files


@pytest.fixture(scope="module")
def template_directory(survey_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    sampler_table = "[sampler]\nchains = 2\ndraws = 48\nworkers = 1"
    (directory / "run.toml").write_text(f'[data]\nevents = "{survey_file}"\n{sampler_table}')
    fasttri.run(directory / "run.toml", directory / "out", progress=False)
    shutil.copytree(directory / "out", directory / "copy")
    return directory


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "work")


@pytest.mark.parametrize(
    "name", ["init", "prepare", *mark_long("run", "simulate", "export", "report", "compare")]
)
def test_command_changes_no_file(name, directory):
    arguments, largest_output = COMMANDS[name]
    assert_fails_cleanly(arguments, directory, 0)
    assert run_command(*arguments.split(), cwd=directory).returncode == 0
    output_size = (directory / largest_output).stat().st_size
    if name in ("report", "compare"):  # other options, so that each file would change
        arguments += " --columns 1 --mass 40"
    elif name == "init":
        (directory / largest_output).unlink()
    elif name in ("run", "simulate"):
        shutil.rmtree(directory / "new")
    for fraction in (0.01, 0.5):
        assert_fails_cleanly(arguments, directory, int(fraction * output_size))


@pytest.mark.long
@pytest.mark.parametrize("size_limit", [0, 10_000])
@pytest.mark.parametrize("arguments", ["demo -o new", "rehearse out --mocks 1 --workers 1"])
def test_demo_and_rehearse_change_no_file(arguments, size_limit, directory):
    assert_fails_cleanly(arguments, directory, size_limit)


@pytest.mark.parametrize("free_bytes", [0, 100, 5000, 200_000, 3_000_000])
@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EDQUOT])
def test_create_hdf5_keeps_the_old_file(error_number, free_bytes, tmp_path, monkeypatch):
    def write_until_full(descriptor, data, offset, pwrite=os.pwrite):
        if offset >= free_bytes:
            raise OSError(error_number, os.strerror(error_number))
        return pwrite(descriptor, data[: free_bytes - offset], offset)

    with create_hdf5(tmp_path / "file.h5", "fasttri test", 1) as file:
        file["old"] = 1
    original_files = read_files(tmp_path)
    monkeypatch.setattr(os, "pwrite", write_until_full)
    with (
        pytest.raises(FasttriError, match=rf"file\.h5: {os.strerror(error_number)}"),
        create_hdf5(tmp_path / "file.h5", "fasttri test", 1) as file,
    ):
        file.update({f"group{index}/values": np.arange(50) for index in range(100)})
        file["large"] = np.arange(500_000)
    assert read_files(tmp_path) == original_files


def test_create_hdf5_does_not_copy_arrays(tmp_path):
    values = np.arange(2_000_000)
    tracemalloc.start()
    with create_hdf5(tmp_path / "file.h5", "fasttri test", 1) as file:
        file["values"] = values
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < values.nbytes / 10
    with h5py.File(tmp_path / "file.h5") as file:
        np.testing.assert_array_equal(file["values"], values)


def test_write_files_rolls_back_files_and_directories(tmp_path, monkeypatch):
    def fail_second_sync(descriptor):
        descriptors.append(descriptor)
        if len(descriptors) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    descriptors = []
    monkeypatch.setattr(os, "fsync", fail_second_sync)
    with pytest.raises(FasttriError, match="second: No space"):
        write_files({tmp_path / name: ("text", b"x") for name in ("a/b/first", "second")})
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("argument", ["--version", "--help"])
def test_unwritable_stdout_is_an_error(argument, unbuffered):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with open("/dev/full", "w") as device:
        options = {"args": [*COMMAND, argument], "stdout": device, "env": environment}
        process = subprocess.run(**options, stderr=subprocess.PIPE, text=True)
        assert subprocess.run(**options, stderr=device).returncode == 1
    assert process.returncode == 1
    (line,) = process.stderr.splitlines()
    assert "standard output" in line and os.strerror(errno.ENOSPC) in line


def test_kernel_runs_if_its_cache_becomes_unwritable(tmp_path):
    (tmp_path / "script.py").write_text(
        "import pathlib, shutil\n"
        "from fasttri.kernels.compiler import kernel\n"
        "increment = kernel(lambda value: value + 1)\n"
        "shutil.rmtree('cache')\n"
        "pathlib.Path('cache').touch()\n"
        "print(increment(1))\n"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=environment)
    assert output == b"2\n"
