"""The Gaussian prior in NumPy and SciPy. It reads only parameter values from fasttri's terms."""

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist

from fasttri.sampling.state import State


def compute_prior_cholesky_factor(prior, points, scale):
    """The Cholesky factor of the weights' covariance at unit points."""
    trend = np.hstack([(points - 0.5) * prior.slopes, (points - 0.5) ** 2 * prior.curvatures])
    correlation = np.exp(-cdist(points / prior.lengths, points / prior.lengths))
    return np.linalg.cholesky(
        trend @ trend.T + scale**2 * (correlation + 1e-4 * np.eye(len(points)))
    )


def draw_mesh(term, scale, rng):
    corners, count = (
        term.box.corners,
        rng.integers(term.node_count_bounds[0], term.node_count_bounds[1] + 1),
    )
    points = np.vstack([corners, rng.uniform(corners[0], corners[-1], (count, term.box.n_axes))])
    return np.column_stack(
        [
            points,
            compute_prior_cholesky_factor(term.weight_prior, points, scale)
            @ rng.normal(size=len(points)),
        ]
    )


def draw_state(surface, hyper, rng):
    scales = [
        rng.lognormal(np.log(term.weight_prior.median_scale), term.weight_prior.scale_width)
        for term in surface.terms
    ]
    meshes = (
        draw_mesh(term, scale, rng) for term, scale in zip(surface.terms, scales, strict=True)
    )
    return State(tuple(meshes), hyper, np.array(scales))


def compute_mesh_p_value(term, draws, scales):
    """Return the Bonferroni-corrected minimum p-value of independent mesh `draws`."""
    n_corners, (min_count, max_count) = term.box.n_corners, term.node_count_bounds
    counts = np.bincount(
        [len(vertices) - n_corners - min_count for vertices in draws],
        None,
        max_count - min_count + 1,
    )
    whitened = [
        np.linalg.solve(
            compute_prior_cholesky_factor(term.weight_prior, vertices[:, :-1], scale),
            vertices[:, -1],
        )
        for vertices, scale in zip(draws, scales, strict=True)
    ]
    p_values = [stats.chisquare(counts).pvalue]
    nodes = np.vstack([vertices[n_corners:, :-1] for vertices in draws])
    nodes = (nodes - term.box.corners[0]) / np.ptp(term.box.corners, axis=0)
    p_values += [stats.kstest(x, "uniform").pvalue for x in nodes.T]
    p_values += [stats.kstest(np.concatenate(whitened), "norm").pvalue]
    p_values += [stats.kstest([stats.chi2.cdf(z @ z, len(z)) for z in whitened], "uniform").pvalue]
    return min(p_values) * len(p_values)


def compute_state_p_value(surface, states):
    """Return the Bonferroni-corrected minimum p-value of `states`, including their scales."""
    p_values = []
    for index, term in enumerate(surface.terms):
        scales = np.array([state.scales[index] for state in states])
        z_scores = np.log(scales / term.weight_prior.median_scale) / term.weight_prior.scale_width
        p_values.append(stats.kstest(z_scores, "norm").pvalue)
        p_values.append(
            compute_mesh_p_value(term, [state.vertices[index] for state in states], scales)
        )
    return min(p_values) * len(p_values)
