"""Compare the options of the uniform-prior mesh on the mocks of `bench.interval_coverage`.

python -m bench.mesh_options [N_MOCKS_OF_EACH]
"""

import sys

from bench import interval_coverage
from bench.common import run_cached_study
from bench.truths import POPULATIONS

OPTIONS = {"log_axes": ["total_mass"], "unit_box": True, "volumetric": True}
CHOICES = ("", *OPTIONS, "log_axes+unit_box", "+".join(OPTIONS))


def fit_case(case):
    name, seed, choice = case
    options = {key: value for key, value in OPTIONS.items() if key in choice}
    return interval_coverage.fit_case((name, seed, 153, "paper"), **options)


def main(n_mocks=2):
    mocks = [(name, seed) for seed in range(n_mocks) for name in POPULATIONS]
    fits = run_cached_study(
        "mesh_options", fit_case, [(*mock, choice) for mock in mocks for choice in CHOICES]
    )
    for choice in CHOICES:
        choice_fits = {case: outputs for case, outputs in fits.items() if case[2] == choice}
        interval_coverage.print_metrics(choice or "no option", choice_fits)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
