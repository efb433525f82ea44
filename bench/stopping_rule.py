"""Validate the stopping rule: compare several seeds with a run 20 times as long.

python -m bench.stopping_rule [N_SEEDS]

If the reported errors are right, both ratios that it prints are near 1.
"""

import sys

import numpy as np
from arviz_stats.base import array_stats

import fasttri
from bench.common import run_cached_study
from bench.truths import simulate_independent_survey

QUANTILE_LEVELS = (0.05, 0.5, 0.95)
SURVEYS = ("own", "second")
LENGTH_RATIO = 20
SURVEY_SIZE = 60, 1000, 150_000  # events, samples and injections


def fit_case(case):
    """Return each monitored quantity's quantiles and mean, with their Monte Carlo errors."""
    name, seed, draws = case
    size = dict(zip(("n_events", "n_samples", "n_found"), SURVEY_SIZE, strict=True))
    survey = (
        fasttri.simulate(None, *SURVEY_SIZE, seed=61)
        if name == "own"
        else simulate_independent_survey(61, **size)[0]
    )
    likelihood = fasttri.Likelihood.from_arrays(survey.events, survey.injections)
    length_options = {"draws": draws} if draws else {}
    result = fasttri.sample(
        likelihood, seed=seed, workers=1, chains=4, progress=False, **length_options
    )
    assert result.converged
    values = np.array([v for name, v in result.watched.items() if "node" not in name], float)
    (factor,) = result.bayes_factors.values()
    return {
        "draws": result.n_draws,
        "quantiles": np.quantile(values, QUANTILE_LEVELS, axis=(1, 2)),
        "errors": [
            array_stats.mcse(values, method="quantile", prob=level) for level in QUANTILE_LEVELS
        ],
        "means": values.mean(axis=(1, 2)),
        "mean_errors": values.std(axis=(1, 2)) / np.sqrt(array_stats.ess(values, method="bulk")),
        "factor": [factor.bayes_factor, factor.error],
    }


if __name__ == "__main__":
    seeds = range(1, int([*sys.argv, 6][1]) + 1)
    fits = run_cached_study(
        "trust", fit_case, [(name, seed, 0) for seed in seeds for name in SURVEYS]
    )
    short_runs = {
        name: {
            key: np.array([fits[name, seed, 0][key] for seed in seeds]) for key in fits[name, 1, 0]
        }
        for name in SURVEYS
    }
    cases = [
        (name, 0, LENGTH_RATIO * int(np.median(short_runs[name]["draws"]))) for name in SURVEYS
    ]
    for (name, _, draws), long_run in run_cached_study("trust", fit_case, cases).items():
        runs = short_runs[name]
        z_scores = (runs["quantiles"] - long_run["quantiles"]) / np.hypot(
            runs["errors"], long_run["errors"]
        )
        variance_ratios = runs["means"].var(axis=0, ddof=1) / np.mean(
            runs["mean_errors"] ** 2, axis=0
        )
        factors, errors = runs["factor"].T
        print(
            f"{name}: {runs['draws']} draws against {draws}\n"
            f"  Quantiles' offsets over the reported error: {np.mean(z_scores**2) ** 0.5:.2f}"
            f" rms, {np.mean(np.abs(z_scores) < 2):.1%} within 2\n"
            f"  Scatter of the means over the reported error: "
            f"{variance_ratios.mean() ** 0.5:.2f} rms\n"
            f"  Bayes factors {factors.round(2)} ± {errors.mean():.2f}\n"
            f"  The long run's: {long_run['factor'].round(2)}"
        )
