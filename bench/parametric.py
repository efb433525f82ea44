"""Fit Power Law + Peak to GWTC-3 with fasttri, and with gwpopulation, jitted JAX and nautilus.

python -m bench.parametric

It needs the extra "peers". A second model without the peak gives a difference in ln Z. The peer's
fits are saved in `.studies/parametric`.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import fasttri
from bench.common import ROOT
from bench.posterior import measure_command
from bench.surveys import GWTC3_DATA
from fasttri.data.weights import resample_systematic

#: The hyperparameters that each model fixes.
MODELS = {"peak": {}, "no peak": {"lam": 0.0, "mpp": 35.0, "sigpp": 5.0}}
TARGET_ESS = 400
#: Each model's live points, and the effective sample size at which the posteriors are compared.
SIZES = {"peak": (600, 3000), "no peak": (300, 400)}
TIMED_SEEDS = (1, 2, 3)
LEVELS = (0.05, 0.5, 0.95)


def write_config(directory, name, target_ess, seed=1):
    lines = [
        f'extends = "{ROOT / "examples" / "gwtc3_power_law_peak.toml"}"',
        GWTC3_DATA,
        "model.max_event_variance = inf",  # gwpopulation has only the cut on the total
        f"sampler.seed = {seed}",
        f"sampler.target_ess = {target_ess}",
        *(f"priors.{key} = {value}" for key, value in MODELS[name].items()),
    ]
    (path := directory / f"{name}-{target_ess}.toml").write_text("\n".join(lines))
    return path


def create_peer_likelihood(catalog):
    """Return gwpopulation's ln L as a function of a dict, with its variance cut at 1."""
    import gwpopulation
    import pandas as pd
    from gwpopulation.experimental.jax import JittedLikelihood
    from gwpopulation.hyperpe import HyperparameterLikelihood, Model
    from gwpopulation.models import mass, redshift, spin

    gwpopulation.set_backend("jax")

    def create_model():
        # A sixth of the default grid, which would take most of the peer's time.
        masses = mass.SinglePeakSmoothedMassDistribution(3, 100, normalization_shape=(400, 200))
        return Model([masses, spin.iid_spin, redshift.PowerLawRedshift(z_max=1.9)], cache=False)

    found = catalog.injections
    injections = found.columns | {"total_generated": found.total_generated}
    selection = gwpopulation.vt.ResamplingVT(create_model(), injections, enforce_convergence=False)
    events = [pd.DataFrame(event.columns) for event in catalog.events]
    likelihood = HyperparameterLikelihood(
        events,
        create_model(),
        selection_function=selection,
        maximum_uncertainty=1,
        require_equal_samples=True,
    )
    compute_log_likelihood = JittedLikelihood(likelihood).log_likelihood_ratio
    return lambda hyper: compute_log_likelihood(hyper | {"mmax": 100.0, "amax": 1.0})


def fit_with_peer(result, path, live_point_count, precise_ess):
    """Sample the model of `result`, and save the draws, ln Z and the seconds to `TARGET_ESS`."""
    from nautilus import Sampler

    start, model = time.perf_counter(), result.model
    compute_log_likelihood = create_peer_likelihood(result.catalog())

    def evaluate_point(point):
        value = compute_log_likelihood(model.build_hyper_dict(point))
        return value if value > -1e100 else -np.inf

    sampler = Sampler(
        model.hyperprior.from_unit,
        evaluate_point,
        len(model.free),
        live_point_count,
        n_networks=2,
        seed=1,
    )
    sampler.run(n_eff=TARGET_ESS)
    seconds, call_count = time.perf_counter() - start, sampler.n_like
    # Points from the exploration phase bias nautilus's ln Z.
    sampler.discard_exploration = True
    sampler.run(n_eff=precise_ess)
    points, log_weights, _ = sampler.posterior()
    draws = points[resample_systematic(np.exp(log_weights), 20_000)]
    path.parent.mkdir(parents=True, exist_ok=True)
    log_evidence = sampler.log_z, sampler.n_eff**-0.5
    np.savez(path, draws=draws, log_evidence=log_evidence, seconds=seconds, calls=call_count)


def fit_with_fasttri(directory, name):
    """Return a precise result, and each seed's seconds to `TARGET_ESS`."""
    config, times = write_config(directory, name, SIZES[name][1]), []
    result = fasttri.run(config, directory / f"{name}-precise", progress=False)
    for seed in TIMED_SEEDS:
        config = write_config(directory, name, TARGET_ESS, seed)
        times.append(measure_command("run", config, "-o", directory / f"{name}-{seed}")[0])
    return result, times


def main(directory):
    # These come first, since a process that has started JAX cannot fork.
    fits, evidences = {name: fit_with_fasttri(directory, name) for name in MODELS}, []
    for name, (result, times) in fits.items():
        seconds = np.median(times)
        if not (path := ROOT / ".studies" / "parametric" / f"{name}.npz").exists():
            fit_with_peer(result, path, *SIZES[name])
        peer = np.load(path)
        draws = np.column_stack([result.hyper[key].ravel() for key in result.model.free])
        offsets = np.quantile(draws, LEVELS, axis=0) - np.quantile(peer["draws"], LEVELS, axis=0)
        offsets = np.abs(offsets) / draws.std(axis=0)
        evidences.append([result.log_evidence, peer["log_evidence"]])
        print(
            f"{name}: {np.round(times, 1)} s against {peer['seconds']:.0f} s "
            f"and {peer['calls']} calls, "
            f"{peer['seconds'] / seconds:.0f} times as fast. Quantiles differ by "
            f"{offsets.mean():.3f} sd on average, and {offsets.max():.3f} at most. "
            f"ln Z and its error, here and by the peer: {np.round(evidences[-1], 3).tolist()}",
            flush=True,
        )
    for label, (first, second) in zip(
        ("fasttri", "peer"), np.swapaxes(evidences, 0, 1), strict=True
    ):
        print(f"{label}: Δ ln Z = {first[0] - second[0]:.3f} ± {np.hypot(first[1], second[1]):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
