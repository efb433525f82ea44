"""Hamiltonian Monte Carlo of all weights of a group of terms, on the surrogate.

In whitened coordinates the Gaussian approximation's flow is a rotation, which is integrated exactly
(Shahbaba et al. 2014). Only the remainder of the potential limits the step size.
"""

import math

import numpy as np
from scipy.linalg.blas import dtrmv, dtrsv

from fasttri.sampling.surrogates.group import JointGaussian, TermGroup


def run_trajectory(
    group: TermGroup, step_size: float, step_count: int, rng: np.random.Generator
) -> bool:
    """Propose `step_count` rotations by `step_size` radians; update `group` if that is accepted."""
    gaussian = JointGaussian(group, [*group.bases])
    bases, root, weights = gaussian.bases, gaussian.root, gaussian.weights
    position, momentum = dtrmv(root, weights) - gaussian.center, rng.standard_normal(len(weights))
    initial_energy = (weights @ gaussian.prior_precision @ weights + momentum @ momentum) / 2
    cosine, sine = math.cos(step_size), math.sin(step_size)
    for step in range(step_count + 1):
        if step:
            position, momentum = (
                cosine * position + sine * momentum,
                cosine * momentum - sine * position,
            )
            weights = dtrsv(root, position + gaussian.center)
        parts, prior_gradient = gaussian.split_weights(weights), gaussian.prior_precision @ weights
        score = group.compute_score(bases, parts)
        gradient = group.surrogate.compute_gradient(bases, parts, group.beta) - prior_gradient
        duration = step_size if 0 < step < step_count else step_size / 2
        momentum += duration * (dtrsv(root, gradient, trans=1) + position)
        if not momentum @ momentum < 1e6:  # the trajectory has diverged
            return False
    final_energy = (weights @ prior_gradient + momentum @ momentum) / 2
    if not score - group.score + initial_energy - final_energy > -rng.standard_exponential():
        return False
    gaussian.commit_weights(weights, score)
    return True
