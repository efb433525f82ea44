"""fasttri as a bilby likelihood: the weights of a fixed mesh, and one hyperparameter."""

import bilby
import numpy as np

import fasttri
from fasttri.mock.truth import DEFAULT_HYPER

POSITIONS = np.array([[20, 0.2], [70, 0.5]])
NODES, CORNERS = ["low_peak", "high_peak"], [f"corner_{index}" for index in range(4)]


class FixedMesh(bilby.Likelihood):
    def __init__(self, likelihood):
        super().__init__()
        self.likelihood = likelihood

    def log_likelihood(self, parameters):
        nodes = np.column_stack([POSITIONS, [parameters[name] for name in NODES]])
        corners = [parameters[name] for name in CORNERS]
        return self.likelihood(nodes, corners, DEFAULT_HYPER | {"mu_chi": parameters["mu_chi"]})


def main(outdir="out-bilby", n_steps=2000):
    survey = fasttri.simulate(n_events=15, n_samples=1000, n_injections=30_000)
    likelihood = fasttri.Likelihood.from_arrays(survey.events, survey.injections, surface="paper")
    priors = {name: bilby.core.prior.Uniform(-8, 4) for name in NODES + CORNERS}
    priors["mu_chi"] = bilby.core.prior.Uniform(0, 1)
    bilby.core.utils.random.seed(1)
    np.random.seed(1)  # emcee starts from the global generator
    options = {"sampler": "emcee", "nwalkers": 20, "iterations": n_steps, "nburn": n_steps // 2}
    # Walkers that start beyond the variance cut may never leave that region.
    start = np.append(np.full(6, likelihood.rough_state()[1][0] - 2), 0.3)
    options["pos0"] = start + 0.02 * np.random.randn(20, 7)
    return likelihood, bilby.run_sampler(FixedMesh(likelihood), priors, outdir=outdir, **options)


if __name__ == "__main__":
    print(main()[1].posterior[[*NODES, "mu_chi"]].describe())
