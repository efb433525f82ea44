"""fasttri as the likelihood of eryn's own reversible-jump moves.

This is far slower than `fasttri.eryn_sampler`. It includes workarounds for eryn 1.2.6.
"""

import numpy as np
from eryn.ensemble import EnsembleSampler
from eryn.moves import GaussianMove
from eryn.prior import ProbDistContainer, uniform_dist
from eryn.state import State

import fasttri
from fasttri.mock.truth import DEFAULT_HYPER

np.in1d = np.isin  # eryn still calls it, and NumPy 2.4 has dropped it
N_WALKERS, MAX_NODES = 8, 10


def main(n_steps=1000):
    survey = fasttri.simulate(n_events=15, n_samples=1000, n_injections=30_000)
    likelihood = fasttri.Likelihood.from_arrays(
        survey.events, survey.injections, priors=DEFAULT_HYPER, surface="paper"
    )

    def compute_log_likelihood(branches):
        nodes, corners = branches  # nodes is None when there are none
        return max(
            likelihood(nodes, corners), -1e300
        )  # -inf would turn eryn's whole chain into NaN

    weight_prior = uniform_dist(-20, 15)
    priors = {
        "nodes": ProbDistContainer(
            {0: uniform_dist(6, 350), 1: uniform_dist(0, 2.5), 2: weight_prior}
        ),
        "corners": ProbDistContainer(dict.fromkeys(range(4), weight_prior)),
    }
    np.random.seed(1)  # eryn draws from NumPy's global generator, and from a copy of it
    sampler = EnsembleSampler(
        N_WALKERS,
        {"nodes": 3, "corners": 4},
        compute_log_likelihood,
        priors,
        branch_names=["nodes", "corners"],
        nleaves_max={"nodes": MAX_NODES, "corners": 1},
        nleaves_min={"nodes": 0, "corners": 1},
        # The stretch move is biased on a branch with unused slots.
        moves=GaussianMove({"nodes": np.diag([25, 0.003, 0.1]), "corners": 0.1 * np.eye(4)}),
        rj_moves=True,
    )
    sampler.random_state = np.random.RandomState(2).get_state()

    # Walkers beyond the variance cut would ignore their prior, so all start inside it.
    corners = likelihood.rough_state()[1] - 2
    coords = {
        "nodes": priors["nodes"].rvs((1, N_WALKERS, MAX_NODES)),
        "corners": np.tile(corners, (1, N_WALKERS, 1, 1)),
    }
    inds = {name: np.full(values.shape[:3], name == "corners") for name, values in coords.items()}
    assert np.isfinite(likelihood(None, corners))
    sampler.run_mcmc(State(coords, inds=inds), n_steps)
    return likelihood, sampler


if __name__ == "__main__":
    counts = main()[1].get_nleaves()["nodes"]
    print(f"Mean node count in the second half: {counts[len(counts) // 2 :].mean():.1f}")
