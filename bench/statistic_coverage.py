"""Measure the coverage of the 90% intervals of the reported statistics on mock surveys.

python -m bench.statistic_coverage [N_SURVEYS]
"""

import sys

import numpy as np

import fasttri
from bench.common import run_cached_study
from fasttri.mock.detector import draw_isotropic_spins
from fasttri.model.population import compute_volume_time
from fasttri.model.variables import compute_variable, select_rows
from fasttri.results import mass_statistics
from fasttri.results.detections import detections
from fasttri.results.report_data import ReportData

TRUTH = fasttri.Truth.from_rate()


def draw_true_binaries(redshift, n_samples=1_000_000):
    """Return importance samples of the true population at `redshift`, and their rates."""
    rng = np.random.default_rng(0)
    rows = draw_isotropic_spins(rng, n_samples) | {
        "mass_1": np.exp(rng.uniform(np.log(3), np.log(350), n_samples))
    }
    rows |= {"mass_ratio": 1 - rng.random(n_samples), "redshift": np.full(n_samples, redshift)}
    rows["prior"] = 1 / (4 * rows["mass_1"] * np.log(350 / 3))
    rows = select_rows(rows, TRUTH.model.compute_support_mask(rows))
    return rows, TRUTH.counts_over_prior(rows, 1.0) / n_samples / compute_volume_time(redshift, 1.0)


def compute_ranks(case):
    """Return the fraction of draws below the true value, for each statistic."""
    survey = fasttri.simulate(TRUTH, 153, 1000, 300_000, seed=case[0])
    likelihood = fasttri.Likelihood.from_arrays(survey.events, survey.injections, max_variance=4)
    result = fasttri.sample(likelihood, progress=False, workers=1, chains=1, draws=160)
    report_data, (rows, rates) = ReportData(result), draw_true_binaries(0.2)
    masses, kappa = (
        rows["mass_1"],
        np.log(draw_true_binaries(1.0)[1].sum() / rates.sum()) / np.log(2 / 1.2),
    )
    pairs = {
        "total rate": (report_data.total(0.2)[0], rates.sum()),
        "kappa": (report_data.kappa[0], kappa),
    }
    for (low, high), (draws, _) in report_data.bin_rates.items():
        inside = (low < masses) & (masses < high) & (compute_variable("mass_2", rows) > 5)
        pairs[f"rate from {low:g}"] = draws, rates[inside].sum()
    for name in ("mass_1", "mass_2", "chirp_mass", "mass_ratio", "chi_eff"):
        estimates = np.moveaxis(mass_statistics.percentiles(report_data.distribution(name)), 2, 0)
        for level, draws in zip(mass_statistics.PERCENTILES, estimates, strict=True):
            true_value = np.percentile(
                compute_variable(name, rows), level, weights=rates, method="inverted_cdf"
            )
            pairs[f"percentile {level} of {name}"] = draws, true_value
    window_rates, spins = rates * (np.abs(masses - 30) < 3), compute_variable("chi_eff", rows)
    estimates = result.moments("chi_eff", "mass_1", [30])
    pairs["mean of chi_eff"] = estimates.mean.draws, np.average(spins, weights=window_rates)
    pairs["width of chi_eff"] = estimates.width.draws, np.cov(spins, aweights=window_rates) ** 0.5
    ranks = {name: np.mean(draws < true_value) for name, (draws, true_value) in pairs.items()}
    peaks = [peak.position for peak in report_data.peaks if peak.within[0] < 19.7 < peak.within[1]]
    min_p_value = min(detections(result).p_values.values())
    return ranks | {
        "least p": min_p_value,
        "peak": 0.5 * any(peak.low < 19.7 < peak.high for peak in peaks),
    }


if __name__ == "__main__":
    cases = [(70 + index,) for index in range(int([*sys.argv, 8][1]))]
    fits = list(run_cached_study("quoted", compute_ranks, cases).values())
    print(
        f"Minimum posterior predictive p-values: "
        f"{np.sort([fit.pop('least p') for fit in fits]).round(4)}"
    )
    coverage = {name: [0.05 <= fit[name] <= 0.95 for fit in fits] for name in fits[0]}
    for name, is_covered in coverage.items():
        print(f"{name:32} {sum(is_covered)} of {len(is_covered)}")
    print(f"Overall coverage: {np.mean(list(coverage.values())):.0%}")
