"""Time `fasttri run` from its start to target_ess = 400, with compiled kernels.

python -m bench.posterior [--baseline DIRECTORY] [CASE ...]

A case is a survey from `bench.surveys`, which may be followed by ",paper" for the uniform-prior
mesh, by ",seed=2" or another key of [sampler], or by both. By default, ten surveys of paper size
are timed. With the checkout of another commit as the baseline, that runs on each case too.
Times are saved in `.studies/posterior`, and saved cases are skipped. Delete it after a change.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from bench.common import ROOT
from bench.surveys import write_config
from fasttri import Result

#: A less smooth mode of the uniform-prior mesh is about 17 higher in ln L than the main mode.
_SECOND_MODE_THRESHOLD = 10


def measure_command(*arguments, statuses=(0,), checkout=ROOT):
    """Run a fasttri command. Return its seconds and its process tree's peak memory in GB."""
    start, peak_bytes = time.perf_counter(), 0
    command = [sys.executable, "-m", "fasttri", *map(str, arguments)]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": checkout}
    with subprocess.Popen(command, **options) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(True)]
                peak_bytes = max(
                    peak_bytes, sum(process.memory_full_info().pss for process in processes)
                )
            with suppress(subprocess.TimeoutExpired):
                job.wait(2)  # a poll takes 12 ms of a worker's core
    assert job.returncode in statuses, command
    return time.perf_counter() - start, peak_bytes / 1e9


def time_run(label, config, output_directory, checkout):
    """Run `config` with the code in `checkout`, print the outcome and return the seconds."""
    seconds, memory = measure_command(
        "run", config, "-o", output_directory, statuses=(0, 3), checkout=checkout
    )
    result = Result.load(output_directory)
    quantity, ess = result.diagnostics.least_ess
    print(
        f"{label}: {result.status} after {seconds:.1f} s, {memory:.2f} GB, "
        f"{result.n_chains} x {result.n_draws} draws, ESS {ess:.0f} in {quantity}",
        *(f"; {name} {factor}" for name, factor in result.bayes_factors.items()),
        flush=True,
    )
    if result.model.settings.surface == "paper":
        threshold = np.median(result.log_likelihood) + _SECOND_MODE_THRESHOLD
        print(
            f"  ln L is over {_SECOND_MODE_THRESHOLD} above its median "
            f"in {(result.log_likelihood > threshold).mean():.1%} of draws"
        )
    return seconds


def main(cases, baseline):
    checkouts = {"": ROOT} | ({" (baseline)": baseline} if baseline else {})
    times, compiled = [], set()
    for case in cases:
        path = ROOT / ".studies" / "posterior" / f"{case}-{len(checkouts)}.json"
        if path.exists():
            times.append(json.loads(path.read_text()))
            print(f"{case}: {np.round(times[-1], 1)} s, saved")
            continue
        with tempfile.TemporaryDirectory() as temporary_directory:
            config = write_config(directory := Path(temporary_directory), case)
            kind = case.partition(",")[0].rstrip("0123456789"), ",paper" in case
            for index, checkout in enumerate(checkouts.values() if kind not in compiled else ()):
                arguments = "run", config, "-o", directory / f"compile{index}", "--max-time", 0.01
                measure_command(*arguments, statuses=(3,), checkout=checkout)
            compiled.add(kind)
            times.append([
                time_run(case + label, config, directory / f"run{index}", checkout)
                for index, (label, checkout) in enumerate(checkouts.items())
            ])  # fmt: skip
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(times[-1]))
    for label, seconds in zip(checkouts, np.transpose(times), strict=True):
        print(f"Median{label} {np.median(seconds):.1f} s, worst {seconds.max():.1f} s")
    if baseline:
        gains = [baseline_seconds / seconds for seconds, baseline_seconds in times]
        print(f"Gain: median {np.median(gains):.2f}, least {min(gains):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path)
    default_cases = [f"{kind}-{seed}" for seed in range(51, 56) for kind in ("own", "second")]
    parser.add_argument("cases", nargs="*", default=default_cases)
    main(**vars(parser.parse_args()))
