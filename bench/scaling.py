"""Time and memory at paper size and at ten times the events and injections.

python -m bench.scaling
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from bench.common import simulate_paper_size_catalog
from bench.posterior import measure_command
from bench.surveys import write_mock_config
from fasttri import Likelihood, Result, report, run, simulate

MAX_SECONDS = 2000


def measure_run(scale, directory):
    # Ten times the events have ten times the variance, at a fixed number of samples per event.
    settings = f"model.max_variance = {scale}\nsampler.max_time = {MAX_SECONDS}"
    config = write_mock_config(directory, simulate_paper_size_catalog(52, scale), settings)
    start = time.perf_counter()
    likelihood = Likelihood.from_config(config)
    metrics = {"loading and packing, s": time.perf_counter() - start}
    metrics["the run, s"], metrics["run memory, GB"] = measure_command(
        "run", config, "-o", directory / "out", statuses=(0, 3)
    )
    metrics["the report, s"], metrics["report memory, GB"] = measure_command(
        "report", directory / "out"
    )
    result = Result.load(directory / "out")
    print(f"At {scale} times paper size: {result.status}", flush=True)
    return (likelihood, [result.state(0, draw) for draw in range(50)]), metrics | {
        "draws": result.n_draws
    }


def time_likelihoods(workloads):
    """Return median times in ms. Blocks of 50 calls are interleaved to cancel CPU speed drift."""
    times = [[] for _ in workloads]
    for _ in range(10):
        for (likelihood, states), call_seconds in zip(workloads, times, strict=True):
            for state in states:
                start = time.perf_counter()
                likelihood(*state)
                call_seconds.append(time.perf_counter() - start)
    return 1e3 * np.median(times, axis=1)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as temporary_directory
    ):  # so that nothing below has to compile
        config = write_mock_config(
            Path(temporary_directory), simulate(None, 25, 1000, 50_000), "sampler.draws = 16"
        )
        report(run(config, f"{temporary_directory}/out", progress=False))
    with (
        tempfile.TemporaryDirectory() as small_directory,
        tempfile.TemporaryDirectory() as large_directory,
    ):
        workloads, (small, large) = zip(
            measure_run(1, Path(small_directory)),
            measure_run(10, Path(large_directory)),
            strict=True,
        )
    small["one likelihood, ms"], large["one likelihood, ms"] = time_likelihoods(workloads)
    for name, value in small.items():
        print(f"{name:28} {value:8.2f} {large[name]:8.2f} {large[name] / value:6.1f}x")
