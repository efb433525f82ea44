"""Effective samples per CPU-second of `eryn_sampler`, of a run, and of eryn's stock moves.

python -m bench.ensemble
"""

import runpy
import time

import numpy as np

import fasttri
from bench.common import ROOT, map_in_parallel
from fasttri.results.estimates import estimate
from fasttri.sampling.convergence import compute_effective_sample_size

N_WALKERS = 2
CONFIGS = {"additive": "gwtc3.toml", "paper": "variants/gwtc3_paper.toml"}


def measure_cpu_time(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def get_traces(sampler, first_step=0):
    """Return ln L and the node counts at beta = 1, each of shape (n_walkers, n_steps)."""
    counts = sum(n for name, n in sampler.get_nleaves().items() if name.startswith("nodes"))
    return [values[first_step:, 0].T for values in (sampler.get_log_like(), counts)]


def run_eryn_sampler(likelihood, ntemps, n_steps):
    sampler, start = fasttri.eryn_sampler(likelihood, N_WALKERS, ntemps)
    sampler.run_mcmc(start, n_steps)
    return get_traces(sampler)


def compare_with_native_sampler(case):
    surface, ntemps = case
    likelihood, n_steps = fasttri.Likelihood.from_config(ROOT / "examples" / CONFIGS[surface]), 320
    fasttri.sample(likelihood, False, max_time=0.01, workers=1)  # loads the kernels
    traces, seconds = measure_cpu_time(run_eryn_sampler, likelihood, ntemps, n_steps)
    options = {"chains": N_WALKERS, "temperatures": ntemps, "draws": n_steps, "workers": 1}
    run, run_seconds = measure_cpu_time(fasttri.sample, likelihood, False, seed=2, **options)
    pairs = zip(
        map(estimate, traces), map(estimate, (run.log_likelihood, run.n_nodes)), strict=True
    )
    z_scores = [(a.value - b.value) / np.hypot(a.error, b.error) for a, b in pairs]
    print(
        f"GWTC-3, {surface}, {ntemps} temperatures: {seconds / run_seconds:.2f} times a run's CPU; "
        f"mean ln L and node count differ by {np.round(z_scores, 1)} standard errors"
    )


def compare_with_stock_moves(n_steps=6000):
    run_example = runpy.run_path(str(ROOT / "examples" / "stock_eryn.py"))["main"]
    (likelihood, stock_sampler), stock_seconds = measure_cpu_time(run_example, n_steps)
    traces, seconds = measure_cpu_time(run_eryn_sampler, likelihood, 1, 1000)
    stock_ess_rate = (
        min(map(compute_effective_sample_size, get_traces(stock_sampler, n_steps // 4)))
        / stock_seconds
    )
    fasttri_ess_rate = min(map(compute_effective_sample_size, traces)) / seconds
    print(
        f"Stock moves: {stock_ess_rate:.2f} a second; fasttri's: {fasttri_ess_rate:.0f}; "
        f"{fasttri_ess_rate / stock_ess_rate:.0f} times"
    )


if __name__ == "__main__":
    map_in_parallel(
        compare_with_native_sampler, [(surface, ntemps) for ntemps in (1, 2) for surface in CONFIGS]
    )
    compare_with_stock_moves()
