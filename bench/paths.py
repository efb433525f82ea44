"""Time other models, entry points and commands, on a small input and on one of paper size.

python -m bench.paths
"""

import tempfile
import time
from pathlib import Path

import numba
import numpy as np
from threadpoolctl import threadpool_limits

import fasttri
from bench.common import simulate_paper_size_catalog
from bench.posterior import measure_command
from bench.surveys import write_mock_config


@numba.njit(fastmath=True)
def compute_spin_density(a_1, a_2, power):
    return (power + 1) ** 2 * np.exp(power * np.log((1 - a_1) * (1 - a_2)))


MODELS = {
    "default": {},
    "parametric mass model": {
        "axes": {"mass_ratio": (0.1, 1), "redshift": (0, 2.5)},
        "support": {"mass_1": (3, 350)},
    },
    "parametric redshift model": {
        "axes": {"total_mass": (6, 350)},
        "support": {"redshift": (0, 2.5)},
    },
    "a user's njit factor": {
        "factors": [fasttri.Factor(compute_spin_density, ["a_1", "a_2"], {"power": (0, 6)})],
        "spin_magnitude": "none",
    },
}


def measure_median_seconds(function, *arguments, repeats=1, **options):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return np.median(times)


def measure_timings(survey, n_points, directory):
    timings = {}
    for name, model in MODELS.items():
        likelihood = fasttri.Likelihood.from_arrays(survey.events, survey.injections, **model)
        fasttri.sample(likelihood, draws=1, max_time=0.01, progress=False)  # compiles
        with threadpool_limits(1):
            timings[f"ln L, {name}, ms"] = 1e3 * measure_median_seconds(
                likelihood, *likelihood.rough_state(), repeats=21
            )
            if not model:
                timings["gradient, ms"] = 1e3 * measure_median_seconds(
                    likelihood.gradient, *likelihood.rough_state(), repeats=9
                )
        timings[f"64 draws, {name}, s"] = measure_median_seconds(
            fasttri.sample, likelihood, draws=64, progress=False
        )
    points = np.random.default_rng(1).beta(2, 5, (n_points, 2))
    likelihood = fasttri.Likelihood.from_points(points, axes={"x": (0, 1), "y": (0, 1)})
    fasttri.sample(likelihood, draws=1, max_time=0.01, progress=False)
    timings["64 draws, from_points, s"] = measure_median_seconds(
        fasttri.sample, likelihood, draws=64, progress=False
    )
    config, output_directory = write_mock_config(directory, survey), directory / "out"
    commands = {
        "check": [config],
        "run": [config, "-o", output_directory],
        "report": [output_directory],
    }
    for name, arguments in (
        commands | {"export": [output_directory, directory / "export.h5"]}
    ).items():
        timings[f"{name}, s"] = measure_command(name, *arguments)[0]
    return timings


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as small_directory,
        tempfile.TemporaryDirectory() as large_directory,
    ):
        small = measure_timings(fasttri.simulate(None, 20, 500, 50_000), 100, Path(small_directory))
        large = measure_timings(simulate_paper_size_catalog(56), 10_000, Path(large_directory))
    for name, value in small.items():
        print(f"{name:42} {value:8.2f} {large[name]:8.2f}")
