"""Helper functions of the benchmarks and studies."""

import multiprocessing
from pathlib import Path

import numpy as np
from scipy.special import exprel
from threadpoolctl import threadpool_limits

from fasttri import FasttriError, Truth, simulate
from fasttri.mock.truth import compute_growing_peak_rate
from fasttri.sampling.execution.pools import default_workers
from tests.oracle import draw_random_state

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = ROOT.parent / "shared" / "data"
AXES = {"total_mass": (6, 350), "redshift": (0, 2.5)}
THREE_AXES = AXES | {"mass_ratio": (0.1, 1)}


def simulate_paper_size_catalog(seed=1, scale=1, truth=None):
    """Simulate `scale` times 153 events of 4,000 samples and 10^6 found injections."""
    return simulate(truth, 153 * scale, 4000, 1_000_000 * scale, seed=seed)


def create_three_axis_truth(tilt=0.0, growth=4.0, **model):
    """Return the default population, with a mass-ratio slope of 2 + `tilt` ln(M / 40), clipped."""

    def rate(total_mass, redshift, mass_ratio):
        slope = 2 + tilt * np.clip(np.log(total_mass / 40), -1, 1)
        density = mass_ratio**slope / (np.log(10) * exprel((slope + 1) * np.log(0.1)))
        return compute_growing_peak_rate(total_mass, redshift, growth) * density

    return Truth.from_rate(rate, axes=THREE_AXES, **model)


def draw_random_states(axes, n_nodes, count=50):
    rng = np.random.default_rng(0)
    return [draw_random_state(rng, axes, n_nodes) for _ in range(count)]


def map_in_parallel(function, cases):
    """Apply `function` to `cases` in a pool of single-threaded processes."""
    with multiprocessing.Pool(default_workers(), threadpool_limits, (1,)) as pool:
        return pool.map(function, cases, chunksize=1)


def _save_fit(function, case, path):
    try:
        outputs = function(case)
    except FasttriError as error:  # excluding a survey based on its data alone adds no bias
        print(f"{case} raised an error: {error}", flush=True)
        outputs = {}
    np.savez(temporary_path := path.with_suffix(".partial.npz"), **outputs)
    temporary_path.replace(path)


def run_cached_study(name, function, cases):
    """Return `function(case)`, a dict of arrays, for each case, cached in `.studies/<name>`.

    Delete that directory after changing the code. Cases that raise `FasttriError` are omitted.
    """
    directory = ROOT / ".studies" / name
    directory.mkdir(parents=True, exist_ok=True)
    paths = {case: directory / f"{'-'.join(map(str, case))}.npz" for case in cases}
    missing = [(function, case, path) for case, path in paths.items() if not path.exists()]
    with multiprocessing.Pool(default_workers(), threadpool_limits, (1,)) as pool:
        pool.starmap(_save_fit, missing, chunksize=1)
    fits = {case: dict(np.load(path)) for case, path in paths.items()}
    return {case: fit for case, fit in fits.items() if fit}
