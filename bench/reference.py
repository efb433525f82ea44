"""Compare GWTC-3 quantiles of the uniform-prior mesh with a reference, and across ten seeds.

python -m bench.reference
"""

import json

import numpy as np

import fasttri
from bench.common import ROOT, map_in_parallel

REFERENCE = ROOT.parent / "shared" / "data" / "gwtc3" / "reference.json"
SETTINGS = json.loads(REFERENCE.read_text())["posterior"]


def compute_quantiles(case):
    """Return quantiles of Δ at the probes and of the node count, and print the run's status."""
    seed, priors, target_ess = case
    config = fasttri.Config.load(ROOT / "examples" / "variants" / "gwtc3_paper.toml")
    likelihood = fasttri.Likelihood.from_config(config.model_copy(update={"priors": priors}))
    result = fasttri.sample(likelihood, seed=seed, target_ess=target_ess, workers=1, progress=False)
    values = np.dstack([result.log_counts(SETTINGS["probes"]), result.n_nodes])
    quantiles = np.percentile(values, SETTINGS["percentiles"], axis=(0, 1))
    print(f"seed {seed}: {result.status} in {result.seconds:.0f} s, largest variance "
          f"{result.variance.max():.5f}", flush=True)  # fmt: skip
    return quantiles


def compute_offsets(quantiles, expected):
    """Return |`quantiles` - `expected`| in units of half the width of the 68% interval."""
    return np.abs(quantiles - expected) / ((expected[2] - expected[0]) / 2)


if __name__ == "__main__":
    cases = [(1, SETTINGS["hyper"], 1000)] + [(seed, {}, 400) for seed in range(1, 11)]
    fixed_hyper_quantiles, *seed_quantiles = map_in_parallel(compute_quantiles, cases)
    offsets = compute_offsets(
        fixed_hyper_quantiles, np.column_stack([SETTINGS["log_counts"], SETTINGS["n_nodes"]])
    )
    print(f"From the reference: {offsets.mean():.3f} on average, {offsets.max():.3f} at most")
    offsets = np.array(
        [
            compute_offsets(quantiles, np.mean(seed_quantiles, axis=0))
            for quantiles in seed_quantiles
        ]
    )
    print(f"Each seed from the mean of all, on average: {offsets.mean(axis=(1, 2)).round(3)}")
