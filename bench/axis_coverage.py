"""Measure interval coverage and Bayes factors for the spin axes and the secondary mass.

python -m bench.axis_coverage [N_MOCKS_OF_EACH [POPULATION ...]]

Each population of `bench.axis_truths.JUDGING_POPULATIONS` is simulated with both simulators, and
fitted with the default priors.
"""

import sys
import zlib

import numpy as np

import fasttri
from bench.axis_truths import (
    BOUNDS,
    JUDGING_POPULATIONS,
    POPULATIONS,
    REDSHIFT,
    simulate_axis_survey,
)
from bench.common import run_cached_study
from bench.truths import UNINFORMATIVE_SPINS

SIMULATORS = ("own", "second")
#: Samples of each event, and found injections. Half the usual numbers give twice the variance.
SIZE, MAX_VARIANCE = (2000, 500_000), 2.0
DRAW_COUNT = 160


def fit_case(case, size=SIZE, draw_count=DRAW_COUNT, **options):
    """Fit the mock of `case`: (population, simulator, index). `options` are model keys."""
    population, seed = POPULATIONS[case[0]], zlib.crc32(repr(case).encode())
    catalog, values, truth = simulate_axis_survey(population, case[1], seed, *size)
    name, given = population.name, population.given
    model = {"axes": {n: BOUNDS[n] for n in ("mass_1", given, name)}}
    model |= {"interactions": [(given, name)], "max_variance": MAX_VARIANCE} | options
    if not name.startswith("chi"):
        model |= UNINFORMATIVE_SPINS
    likelihood = fasttri.Likelihood.from_arrays(catalog.events, catalog.injections, **model)
    result = fasttri.sample(likelihood, False, seed=seed, chains=1, draws=draw_count, workers=1)
    if population.draw:
        moments = result.moments(name, given, values, thin=2)
        draws = {"mean": moments.mean.draws[0], "width": moments.width.draws[0]}
    else:
        draws = {"rate": result.distribution(name, values, REDSHIFT, thin=2).draws[0]}
    (factor,) = result.bayes_factors.values()
    return {
        **{f"true_{key}": value for key, value in truth.items()},
        **{key: np.quantile(value, [0.05, 0.5, 0.95], axis=0) for key, value in draws.items()},
        "bayes_factor": factor.bayes_factor,
        "near_cut": np.mean(result.variance > 0.9 * likelihood.model.settings.max_variance),
    }


def print_metrics(title, fits):
    """Print the coverage, the median interval lengths and the Bayes factors of the list `fits`."""
    parts = [f"{title}: {len(fits)} mocks"]
    for key in ("mean", "width", "rate"):
        if selected := [fit for fit in fits if key in fit]:
            low, _, high = np.hstack([fit[key] for fit in selected])
            truth = np.hstack([fit[f"true_{key}"] for fit in selected])
            lengths = high - low if key == "mean" else np.log(high / low)
            covered = np.sum((low <= truth) & (truth <= high))
            parts.append(f"{key} {covered}/{len(truth)} (length {np.median(lengths):.2f})")
    factors = np.sort([fit["bayes_factor"] for fit in fits])
    parts.append(f"near the cut {np.mean([fit['near_cut'] for fit in fits]):.0%}")
    print(", ".join([*parts, "Bayes factors " + " ".join(f"{x:.2g}" for x in factors)]))


def main(mock_count=3, *names):
    names = names or JUDGING_POPULATIONS
    cases = [(n, s, index) for index in range(int(mock_count)) for n in names for s in SIMULATORS]
    fits = run_cached_study("axis_coverage", fit_case, cases)
    for name in names:
        for simulator in SIMULATORS:
            selected = [fit for case, fit in fits.items() if case[:2] == (name, simulator)]
            print_metrics(f"{name}, {simulator}", selected)
    for title, is_null in (("All with a feature", False), ("All nulls", True)):
        print_metrics(title, [f for c, f in fits.items() if POPULATIONS[c[0]].is_null == is_null])


if __name__ == "__main__":
    main(*sys.argv[1:])
