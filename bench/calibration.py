"""Simulation-based calibration: the truth's rank among the draws must be uniform.

python -m bench.calibration [N_SURVEYS] [--paper] [--plant]

Each survey's population is drawn from the prior of the fit. `--plant` multiplies
`total_generated` by 1.4, a selection bias that the test must detect.
"""

import sys

import numpy as np
from scipy import stats

import fasttri
from bench.common import run_cached_study
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.surface.surface import add_log_offset

# Narrow, so that surveys have some tens of events. The variance stays small without a cut, which
# would be a part of the prior that depends on the data.
MODEL = {"axes": {"total_mass": (20, 120), "redshift": (0.02, 0.9)}, "max_variance": np.inf}
SURFACES = {"additive": {}, "paper": {"nodes": (0, 6), "weights": (-3.0, 1.0)}}
#: With a flat intercept prior, the expected event count is gamma-distributed with this mean.
N_EVENTS = 25
PRIORS = {
    "q_cut": (0.5, 1), "alpha_1": (0, 5), "alpha_2": (-3, 3), "mu_chi": (0, 0.6),
    "sigma_chi": (0.2, 0.8), "xi_spin": (0, 1), "mu_spin": (-1, 1), "sigma_spin": (0.4, 2),
}  # fmt: skip
PROBES = np.array([[30, 0.15], [50, 0.3], [70, 0.5], [100, 0.25], [100, 0.75]])
N_THINNED_DRAWS, N_BINS = 60, 8
THIN = {"additive": 2, "paper": 5}


def compute_test_quantities(likelihood, vertices, scales, hyper):
    """Return the test quantities at one state, by name."""
    surface = likelihood.model.surface
    log_rates = surface(vertices, surface.box.parse_unit_points(PROBES))
    quantities = {
        f"Δ({m:g}, {z:g})": log_rate for (m, z), log_rate in zip(PROBES, log_rates, strict=True)
    }
    for term, term_vertices, scale in zip(surface.terms, vertices, scales, strict=True):
        quantities[f"nodes of {term.name}"] = len(term_vertices)
        if surface.is_smooth:
            quantities[f"scale of {term.name}"] = scale
    quantities |= {name: hyper[name] for name in PRIORS}
    return quantities | {"ln L": likelihood.evaluate_vertices(vertices, hyper).log_likelihood}


def compute_ranks(case):
    """Return the normalised rank of each true test quantity, and the event count."""
    name, inject_bias, seed = case
    model = Population(ModelSettings.parse(MODEL | SURFACES[name]), PRIORS)
    rng, surface = np.random.default_rng(seed), model.surface
    (vertices, scales), hyper = (
        surface.draw_from_prior(rng),
        model.build_hyper_dict(rng.uniform(*model.free_bounds.T)),
    )
    truth = fasttri.Truth(
        model,
        lambda points: np.exp(surface(vertices, surface.box.parse_unit_points(points))),
        hyper,
    )
    survey = fasttri.simulate(
        truth, N_EVENTS if surface.is_smooth else None, 1000, 40_000, seed=rng
    )
    if surface.is_smooth:  # the observing time was scaled to an expected count of N_EVENTS
        vertices = add_log_offset(vertices, np.log(rng.gamma(N_EVENTS) / N_EVENTS))
    survey.injections.total_generated *= 1 + 0.4 * inject_bias
    likelihood = fasttri.Likelihood(survey, model)
    result = fasttri.sample(
        likelihood,
        seed=seed,
        chains=1,
        draws=N_THINNED_DRAWS * THIN[name],
        workers=1,
        progress=False,
    )
    true_values, draws = compute_test_quantities(likelihood, vertices, scales, hyper), []
    for index in result.indices(THIN[name]):
        draw_scales = [term.scale[index] for term in result.terms.values()]
        draws.append(
            [
                *compute_test_quantities(
                    likelihood, result.vertices(*index), draw_scales, result.state(*index)[2]
                ).values()
            ]
        )
    below, ties = (
        compare(draws, [*true_values.values()]).sum(axis=0) for compare in (np.less, np.equal)
    )
    normalized_ranks = (below + rng.random(len(true_values)) * (ties + 1)) / (N_THINNED_DRAWS + 1)
    return dict(zip(true_values, normalized_ranks, strict=True), events=len(survey.events))


if __name__ == "__main__":
    counts = [int(argument) for argument in sys.argv[1:] if argument.isdigit()] or [200]
    variant = "paper" if "--paper" in sys.argv else "additive", "--plant" in sys.argv
    fits = run_cached_study(
        "calibration", compute_ranks, [(*variant, seed) for seed in range(counts[0])]
    ).values()
    table = {name: [fit[name] for fit in fits] for name in next(iter(fits))}
    print(f"{len(fits)} surveys of {np.percentile(table.pop('events'), [5, 50, 95])} events")
    p_values = {name: stats.kstest(column, "uniform").pvalue for name, column in table.items()}
    for name, column in table.items():
        print(f"{name:30} p = {p_values[name]:.3f} {np.histogram(column, N_BINS, (0, 1))[0]}")
    sys.exit("The ranks are not uniform." if min(p_values.values()) * len(table) < 0.01 else 0)
