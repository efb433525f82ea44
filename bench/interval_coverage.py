"""Measure interval coverage, false-positive rates and Bayes factors on smooth mock populations.

python -m bench.interval_coverage [N_MOCKS_OF_EACH [N_LARGE_MOCKS_OF_EACH]]

Both surfaces fit the same mocks of 153 events; the default one also fits some of 1,000.
"""

import sys

import numpy as np

import fasttri
from bench.common import run_cached_study
from bench.truths import (
    ALL_POPULATIONS,
    LARGE_SURVEY_POPULATIONS,
    POPULATIONS,
    UNINFORMATIVE_SPINS,
    simulate_population_survey,
)

REDSHIFTS = (0.2, 0.5, 0.8, 1.0)
MASSES = np.geomspace(15, 130, 30)
#: The indices of `REDSHIFTS` between which a change of shape is measured.
LOW_Z_INDEX, HIGH_Z_INDEX = 0, 2
#: Samples of each event, found injections and the variance cut, by the number of events.
SIZES = {153: (1000, 400_000, 1.0), 1000: (1000, 2_500_000, 10.0)}
DRAWS = {"additive": 320, "paper": 480}


def fit_case(case, **options):
    """Fit one mock. Return the true and sampled ln R at `REDSHIFTS`, by mass.

    The masses are `MASSES`, followed by the two masses of the population's contrast.
    """
    name, seed, n_events, surface = case
    n_samples, n_injections, max_variance = SIZES[n_events]
    catalog, rate = simulate_population_survey(name, seed, n_events, n_samples, n_injections)
    model = {"surface": surface, "max_variance": max_variance} | UNINFORMATIVE_SPINS | options
    likelihood = fasttri.Likelihood.from_arrays(catalog.events, catalog.injections, **model)
    draws = DRAWS[surface] // (1 if n_events == 153 else 2)
    result = fasttri.sample(likelihood, seed=seed, chains=1, draws=draws, workers=1, progress=False)
    masses = [*MASSES, *(ALL_POPULATIONS[name].contrast or (70, 40))]
    points = np.array([[mass, z] for z in REDSHIFTS for mass in masses])
    factors = [factor.bayes_factor for factor in result.bayes_factors.values()]
    return {
        "truth": np.log(rate(*points.T)).reshape(len(REDSHIFTS), -1),
        "draws": np.log(result.rate(points)).reshape(draws, len(REDSHIFTS), -1),
        "bayes_factor": factors[0] if factors else np.nan,
        "detected": result.n_detected.mean() / n_events,
        "near_cut": np.mean(result.variance > 0.9 * max_variance),
    }


def compute_metrics(outputs):
    """Return the calibration metrics of one fit."""
    truth, draws = outputs["truth"][:, :-2], outputs["draws"][..., :-2]
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)
    interval_excess = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    log_growth, true_log_growth = (
        x[..., HIGH_Z_INDEX, :] - x[..., LOW_Z_INDEX, :]
        for x in (outputs["draws"], outputs["truth"])
    )
    contrast_low, contrast_high = np.quantile(log_growth[:, -2] - log_growth[:, -1], [0.05, 0.95])
    return {
        "coverage": (interval_excess == 0).mean(axis=1),
        "width": (high - low).mean(axis=1),
        "bias": (median - truth).mean(axis=1),
        "score": (high - low + 20 * interval_excess).mean(),
        "contrast covered": contrast_low
        <= true_log_growth[-2] - true_log_growth[-1]
        <= contrast_high,
        "shape change detected": (log_growth[:, :-2, None] > log_growth[:, None, :-2])
        .mean(axis=0)
        .max()
        > 0.95,
        "Bayes factor > 3": outputs["bayes_factor"] > 3,
        "N_det / N": outputs["detected"],
        "draws near the cut": outputs["near_cut"],
    }


def print_metrics(title, fits):
    """Print the means over `fits`, which maps cases to their fits."""
    print(f"{title}: {len(fits)} mocks")
    rows = [
        (ALL_POPULATIONS[case[0]].contrast is not None, compute_metrics(outputs))
        for case, outputs in fits.items()
    ]
    for key in ("coverage", "width", "bias", "score", "N_det / N", "draws near the cut"):
        print(f"  {key}: {np.mean([row[key] for _, row in rows], axis=0).round(3)}")
    for has_shape_change, label in ((True, "with a change of shape"), (False, "without one")):
        if selected_rows := [row for has_contrast, row in rows if has_contrast == has_shape_change]:
            keys = ("contrast covered", "shape change detected", "Bayes factor > 3")
            counts = ", ".join(f"{key} {sum(row[key] for row in selected_rows)}" for key in keys)
            print(f"  of {len(selected_rows)} {label}: {counts}")


def main(n_mocks=12, n_large=5):
    small_cases = [(name, seed, 153) for seed in range(n_mocks) for name in POPULATIONS]
    cases = [(*case, "additive") for case in small_cases]
    cases += [
        (name, seed, 1000, "additive")
        for seed in range(n_large)
        for name in LARGE_SURVEY_POPULATIONS
    ]
    cases += [(*case, "paper") for case in small_cases]
    fits = run_cached_study("honesty", fit_case, cases)
    for surface in DRAWS:
        surface_fits = {
            case: outputs for case, outputs in fits.items() if case[2:] == (153, surface)
        }
        print_metrics(f"{surface}, all", surface_fits)
        held_out_fits = {
            case: outputs
            for case, outputs in surface_fits.items()
            if not POPULATIONS[case[0]].tuned_on
        }
        print_metrics(f"{surface}, held-out populations", held_out_fits)
    if n_large:
        print_metrics(
            "additive, 1,000 events", {c: outputs for c, outputs in fits.items() if c[2] == 1000}
        )
    for name in LARGE_SURVEY_POPULATIONS:
        factors = [f["bayes_factor"] for c, f in fits.items() if (c[0], c[2]) == (name, 1000)]
        print(f"  Bayes factors, {name}: {np.round(factors, 2)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
