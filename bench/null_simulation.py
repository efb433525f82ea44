"""Test the p-values of `fasttri rehearse` for uniformity on surveys without a correlation.

python -m bench.null_simulation [--surveys 200] [--mocks 19] [--events 40] ...

Each survey's rank among its mocks must be uniform, for each simulator and statistic. Every fit is
saved under `.studies/`, so the same command continues a study, and a larger --surveys extends it.
"""

import argparse
import json
import shutil
from functools import partial

import numpy as np
from scipy import stats

import fasttri
from bench.common import ROOT, run_cached_study
from bench.surveys import write_mock_config
from bench.truths import UNINFORMATIVE_SPINS, simulate_population_survey

#: The population without a correlation, and the first seed, of each simulator.
SIMULATORS = {"own": ("fixed", 1000), "second": ("plateau", 2000)}
MIN_UNIFORMITY_P_VALUE = 0.01
#: At most `MAX_FALSE_POSITIVE_RATE` of the p-values may be at or below `SIGNIFICANCE_LEVEL`.
SIGNIFICANCE_LEVEL, MAX_FALSE_POSITIVE_RATE = 0.05, 0.08


def get_study_name(options):
    sizes = options.events, options.samples, options.injections, options.mocks
    return "null-simulation-" + "-".join(map(str, sizes))


def fit_survey_and_mocks(options, case):
    """Return each statistic of the survey `case` and then of its mocks; NaN for a failed mock."""
    simulator, index = case
    population_name, first_seed = SIMULATORS[simulator]
    directory = ROOT / ".studies" / get_study_name(options) / f"{simulator}-{index}"
    directory.mkdir(exist_ok=True)
    if not (config := directory / "run.toml").exists():
        sizes = options.events, options.samples, options.injections
        catalog, _ = simulate_population_survey(population_name, first_seed + index, *sizes)
        model = "\n".join(f'model.{key} = "{value}"' for key, value in UNINFORMATIVE_SPINS.items())
        write_mock_config(directory, catalog, model)
    try:
        result = fasttri.run(config, directory / "out", (), False, chains=2, draws=128, workers=1)
    except fasttri.FasttriError:  # the study omits this survey
        shutil.rmtree(directory)
        raise
    rehearsal = fasttri.rehearse(result, options.mocks, workers=1, progress=False)
    mocks = json.loads((result.folder / "rehearsal" / "rehearsal.json").read_text())["mocks"]
    shutil.rmtree(directory)
    return {
        name: np.array([p_value.value, *(mock and mock[name] for mock in mocks.values())], float)
        for name, p_value in rehearsal.chances.items()
    }


def print_rank_tests(statistics):
    """Test (n_surveys, 1 + n_mocks) `statistics`, whose first column is the surveys' own."""
    survey_count, rank_count = statistics.shape
    exceedance_counts = np.sum(~(statistics[:, 1:] < statistics[:, :1]), axis=1)
    # Jitter makes the discrete p-values continuous and, if they are calibrated, exactly uniform.
    p_values = (exceedance_counts + np.random.default_rng(0).random(survey_count)) / rank_count
    uniformity = stats.kstest(p_values, "uniform").pvalue
    false_positive_rate = np.mean(p_values <= SIGNIFICANCE_LEVEL)
    is_passed = (
        uniformity > MIN_UNIFORMITY_P_VALUE and false_positive_rate <= MAX_FALSE_POSITIVE_RATE
    )
    counts = np.bincount(exceedance_counts, minlength=rank_count)
    print(f"    surveys that 0, 1, ... mocks reach: {counts}")
    print(f"    failed mocks: {np.isnan(statistics).sum()}")
    print(f"    mean p-value: {p_values.mean():.3f} ± {(12 * survey_count) ** -0.5:.3f}")
    print(f"    p-values up to {SIGNIFICANCE_LEVEL}: {false_positive_rate:.1%}")
    print(f"    uniform at p = {uniformity:.2g}: {'passed' if is_passed else 'FAILED'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulators", nargs="+", choices=SIMULATORS, default=list(SIMULATORS))
    parser.add_argument("--surveys", type=int, default=200, help="for each simulator")
    parser.add_argument("--mocks", type=int, default=19, help="19 resolves a p-value of 0.05")
    parser.add_argument("--events", type=int, default=40)
    parser.add_argument("--samples", type=int, default=400, help="for each event")
    parser.add_argument("--injections", type=int, default=40_000, help="found ones")
    options = parser.parse_args()
    cases = [(name, index) for index in range(options.surveys) for name in options.simulators]
    fits = run_cached_study(get_study_name(options), partial(fit_survey_and_mocks, options), cases)
    for simulator in options.simulators:
        surveys = [fit for (name, _), fit in fits.items() if name == simulator]
        print(f"{simulator} simulator: {len(surveys)} of {options.surveys} surveys can be fitted")
        for statistic in surveys[0] if surveys else ():
            print(f"  {statistic}")
            print_rank_tests(np.array([survey[statistic] for survey in surveys]))


if __name__ == "__main__":
    main()
