"""Running the command as a user does."""

import subprocess
import sys
import time

import h5py
import numpy as np

from fasttri import Result

COMMAND = [sys.executable, "-m", "fasttri"]


def run_command(*arguments, **options):
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )
    assert "Traceback" not in process.stderr, process.stderr
    return process


def start_command(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **pipes, **options)


def wait_until(condition, timeout=200):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def read_stored_draws(output_directory):
    with h5py.File(output_directory / "result.h5", locking=False) as file:
        names = []
        file["draws"].visit(names.append)
        items = {name: file["draws"][name] for name in names}
        return {name: item[()] for name, item in items.items() if isinstance(item, h5py.Dataset)}


def has_draws(output_directory):
    return (output_directory / "result.h5").exists() and bool(read_stored_draws(output_directory))


def assert_same_draws(output_directory, other_directory):
    first, second = read_stored_draws(output_directory), read_stored_draws(other_directory)
    assert first and first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def kill_at_random(config, output_directory, n_kills, rng):
    """Kill a run `n_kills` times, every third time as it saves. Returns what it was doing."""
    phases = []
    for index in range(n_kills):
        with start_command(
            "run", config, "-o", output_directory, "--workers", 1 + index % 2
        ) as process:
            process.stdout.readline()
            first = process.stdout.readline()  # the first stage or round is done
            if index % 3 == 2:
                while (
                    first and not any(output_directory.glob(".result*")) and process.poll() is None
                ):
                    pass
            else:
                time.sleep(rng.uniform(0, 0.8))
            if process.poll() is not None:
                break
            process.kill()
        is_saving = any(output_directory.glob(".result*"))
        phases.append(
            "saving"
            if is_saving
            else "sampling"
            if Result.load(output_directory).n_draws
            else "warm-up"
        )
    assert run_command("run", config, "-o", output_directory).returncode == 0
    return phases
