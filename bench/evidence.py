"""Check `Result.log_evidence` against the run's own Bayes factor, and its error across seeds.

python -m bench.evidence [N_SEEDS [SURVEY ...]], with surveys as in bench.posterior.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fasttri
from bench.common import run_cached_study
from bench.surveys import write_config


def fit_case(case):
    """Return ln Z, its cost over the run's, and ln of the Bayes factor of any interaction."""
    survey, has_interaction, seed = case
    with tempfile.TemporaryDirectory() as temporary_directory:
        config = write_config(Path(temporary_directory), survey)
        with config.open("a") as stream:
            stream.write("" if has_interaction else "\nmodel.interactions = []")
        start = time.process_time()
        result = fasttri.run(config, config.with_name("out"), (), False, seed=seed, workers=1)
        run_seconds = time.process_time() - start
        outputs = {"evidence": result.log_evidence}
        outputs["cost"] = (time.process_time() - start) / run_seconds - 1
    for _, factor, error, _ in result.bayes_factors.values():
        outputs["factor"] = np.log(factor), error / factor
    return outputs


def compute_mean(estimates):
    """Return the mean of (n, 2) values with errors, and its error."""
    return estimates[:, 0].mean(), np.linalg.norm(estimates[:, 1]) / len(estimates)


def main(seed_count=4, *surveys):
    seeds = range(1, int(seed_count) + 1)
    for survey in surveys or ("gwtc3_power_law_peak", "gwtc3", "own-51"):
        columns = []
        for has_interaction in (True, False):
            cases = [(survey, has_interaction, seed) for seed in seeds]
            fits = list(run_cached_study("evidence", fit_case, cases).values())
            columns.append({key: np.array([fit[key] for fit in fits]) for key in fits[0]})
            values, errors = columns[-1]["evidence"].T
            print(
                f"{survey}{', no interaction' * (not has_interaction)}: ln Z {values.round(2)}, "
                f"stated errors {errors.round(2)}, scatter {values.std(ddof=1):.2f}, "
                f"cost {columns[-1]['cost'].round(2)} of the run's",
                flush=True,
            )
            if "factor" not in columns[0]:
                break
        else:
            full, reduced = (column["evidence"] for column in columns)
            differences = np.column_stack(
                [full[:, 0] - reduced[:, 0], np.hypot(full, reduced)[:, 1]]
            )
            factors = columns[0]["factor"]
            joint_errors = np.hypot(differences, factors)[:, 1]
            print(
                "  Δ ln Z {:.2f} ± {:.2f}; ln of the Bayes factor {:.2f} ± {:.2f}".format(
                    *compute_mean(differences), *compute_mean(factors)
                ),
                f"\n  For single seeds they differ by {(differences - factors)[:, 0].round(2)}, "
                f"with joint errors of {joint_errors.round(2)}",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
