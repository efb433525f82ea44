"""Recover injected correlations on three and four axes, with each pair's Bayes factor.

python -m bench.correlation [N_SEEDS]
"""

import sys

import numpy as np

import fasttri
from bench.common import THREE_AXES, create_three_axis_truth, run_cached_study
from bench.truths import UNINFORMATIVE_SPINS
from fasttri.mock.truth import compute_growing_peak_rate
from fasttri.results.correlation import correlation
from fasttri.results.estimates import band
from fasttri.results.truth import TrueRate

N_EVENTS = 200
BOUNDS = {"total_mass": (15, 120), "mass_ratio": (0.2, 1), "chi_eff": (-0.6, 0.6)}


def compute_spin_correlated_rate(total_mass, redshift, mass_ratio, chi_eff):
    """Return a rate in which the mean `chi_eff` decreases with `mass_ratio`."""
    spins = np.exp(-0.5 * ((chi_eff - 0.45 * (0.9 - mass_ratio)) / 0.12) ** 2)
    return compute_growing_peak_rate(total_mass, redshift, growth=0) * mass_ratio * spins


#: Factories of a true population, its model settings and the correlated pair of axes.
SCENARIOS = {
    "three axes": lambda: (
        create_three_axis_truth(3.0, growth=0, **UNINFORMATIVE_SPINS),
        {"axes": THREE_AXES} | UNINFORMATIVE_SPINS,
        ("total_mass", "mass_ratio"),
    ),
    "four axes": lambda: (
        fasttri.Truth.from_rate(compute_spin_correlated_rate),
        {"axes": THREE_AXES | {"chi_eff": (-1, 1)}},
        ("mass_ratio", "chi_eff"),
    ),
}


def fit_case(case):
    name, seed = case
    truth, model, pair = SCENARIOS[name]()
    survey = fasttri.simulate(truth, N_EVENTS, 2500, 1_000_000, seed=seed)
    likelihood = fasttri.Likelihood.from_arrays(
        survey.events, survey.injections, max_variance=2, **model
    )
    result = fasttri.sample(likelihood, seed=seed, chains=2, draws=320, workers=1, progress=False)
    bounds = {axis: BOUNDS[axis] for axis in pair}
    estimate = correlation(result, *pair, bounds, truth=TrueRate.tabulate(truth))
    low, median, high = band(estimate.draws)
    factors = "".join(f"\n  {term}: {factor}" for term, factor in result.bayes_factors.items())
    return {
        "text": f"true {estimate.truth:.2f}, estimated {median:.2f} ({low:.2f} to {high:.2f}); "
        f"variance {np.median(result.variance):.2f}, {result.seconds:.0f} s{factors}"
    }


if __name__ == "__main__":
    cases = [(name, seed) for seed in range(int([*sys.argv, 2][1])) for name in SCENARIOS]
    for case, outputs in run_cached_study("correlation", fit_case, cases).items():
        print(*case, outputs["text"])
