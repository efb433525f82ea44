"""A non-GW example: infer the intensity of a simulated Poisson process of tree positions.

There is no selection effect or measurement error. So there are no injections, and the expected
count is the exact integral of the surface.
"""

import numpy as np

import fasttri


def true_density(points):
    """Return trees per square metre: a uniform background plus a Gaussian cluster."""
    return 0.01 + 0.2 * np.exp(-((points - [30, 35]) ** 2).sum(axis=1) / (2 * 8**2))


def main(draws=300):
    rng = np.random.default_rng(1)
    candidates = rng.uniform(0, [100, 60], (rng.poisson(0.21 * 100 * 60), 2))
    trees = candidates[rng.random(len(candidates)) < true_density(candidates) / 0.21]
    likelihood = fasttri.Likelihood.from_points(
        trees, axes={"east": (0, 100), "north": (0, 60)}, nodes=(0, 30)
    )
    return trees, fasttri.sample(likelihood, draws=draws, chains=2)


if __name__ == "__main__":
    trees, result = main()
    query_points = np.array([[30, 35], [80, 20]])
    estimated_density = np.exp(np.median(result.log_counts(query_points), axis=(0, 1)))
    print(f"{len(trees)} trees, {result.n_detected.mean():.0f} expected")
    print(
        f"Density in the cluster and outside it: {estimated_density}, "
        f"true values {true_density(query_points)}"
    )
