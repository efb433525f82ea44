"""Fit GWTC-3 with the default surface, and check the reported Monte Carlo errors across seeds.

python -m bench.gwtc3 [N_SEEDS]
"""

import sys
import time

import numpy as np
from arviz_stats.base import array_stats

import fasttri
from bench.common import ROOT, run_cached_study
from fasttri.results.report_data import ReportData

MASSES = np.geomspace(3, 100, 400)
REDSHIFTS = (0.2, 0.5, 0.8)
#: The primary masses and redshifts at which pixelpop is timed too.
PROBES = [(10, 0.2), (20, 0.2), (35, 0.2), (60, 0.2), (35, 0.5), (35, 0.8), (60, 0.8)]


def fit_case(case):
    likelihood = fasttri.Likelihood.from_config(ROOT / "examples" / "gwtc3.toml")
    start = time.process_time()
    result = fasttri.sample(likelihood, seed=case[0], workers=1, chains=4, progress=False)
    seconds = time.process_time() - start
    rates = result.rate([[mass, z] for z in REDSHIFTS for mass in MASSES])
    rates = rates.reshape(-1, len(REDSHIFTS), len(MASSES))
    (factor,) = result.bayes_factors.values()
    peaks = ReportData(result).peaks
    return {
        "totals": np.trapezoid(rates, MASSES),
        "peaks": [[*peak.position, peak.probability.value] for peak in peaks],
        "detected": result.n_detected.mean(),
        "factor": [factor.bayes_factor, factor.error],
        "speed": array_stats.ess(np.moveaxis(result.surface(PROBES), 2, 0)).min() / seconds,
    }


def format_interval(values):
    return "{1:.3g} ({0:.3g} to {2:.3g})".format(*np.nanquantile(values, [0.05, 0.5, 0.95]))


if __name__ == "__main__":
    seeds = [(seed,) for seed in range(1, int([*sys.argv, 10][1]) + 1)]
    fits = list(run_cached_study("gwtc3", fit_case, seeds).values())
    first_fit, (low_z_rate, mid_z_rate, high_z_rate) = fits[0], fits[0]["totals"].T
    print(f"Peaks at z = 0.2 (5%, 50%, 95%, probability):\n{first_fit['peaks'].round(2)}")
    print(f"κ: {format_interval(np.log(high_z_rate / low_z_rate) / np.log(1.8 / 1.2))}")
    print(
        f"The total rate at z = 0.2: {format_interval(low_z_rate)}; "
        f"at z = 0.5: {format_interval(mid_z_rate)}"
    )
    print(f"Expected detections: {first_fit['detected']:.1f}")
    factors, errors = np.transpose([outputs["factor"] for outputs in fits])
    print(f"Bayes factors {factors.round(2)}, with reported errors {errors.round(3)}")
    print(f"Standard deviation across seeds: {factors.std(ddof=1):.3f}")
    ess_rates = np.sort([outputs["speed"] for outputs in fits]).round(1)
    print(f"Effective samples per CPU-second at the worst probe, warm-up included: {ess_rates}")
