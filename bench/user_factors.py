"""Compare runs with a user's spin magnitudes to runs with the equal built-in model.

python -m bench.user_factors [run.toml] [draws] [variant ...]

Prints the CPU time of one chain on one worker, warm-up included, and that of one ln L.
"""

import sys
import time
from functools import partial

from threadpoolctl import threadpool_limits

import fasttri
from bench.common import simulate_paper_size_catalog
from fasttri.config import Config
from fasttri.data.load import load_catalog
from tests.factor_cases import GAUSSIAN, SPINS, compute_gaussian_njit, compute_gaussian_scipy


def compute_untraceable(a_1, a_2, mu, sigma):
    return compute_gaussian_njit(a_1.ravel(order="K"), a_2, mu, sigma)


VARIANTS = {
    "builtin": None,
    "njit": compute_gaussian_njit,
    "scipy": compute_gaussian_scipy,
    "untraceable": compute_untraceable,
}


def measure_cpu_seconds(function, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        result = function()
    return (time.process_time() - start) / repeats, result


if __name__ == "__main__":
    path, draws = (*sys.argv[1:2], None)[0], int((*sys.argv[2:3], 64)[0])
    catalog = load_catalog(Config.load(path).data) if path else simulate_paper_size_catalog(56)
    for name in sys.argv[3:] or VARIANTS:
        model = {}
        if function := VARIANTS[name]:
            factor = fasttri.Factor(function, SPINS, GAUSSIAN)
            model = {"factors": [factor], "spin_magnitude": "none"}
        with threadpool_limits(1):
            setup, likelihood = measure_cpu_seconds(
                partial(fasttri.Likelihood.from_arrays, catalog.events, catalog.injections, **model)
            )
            state = likelihood.rough_state()
            call = measure_cpu_seconds(partial(likelihood, *state), 20)[0]
            options = {"draws": draws, "chains": 1, "workers": 1, "progress": False}
            run = measure_cpu_seconds(partial(fasttri.sample, likelihood, **options))[0]
        print(f"{name:12} setup {setup:5.2f} s   ln L {1e3 * call:5.1f} ms   run {run:5.1f} s")
