"""The chains' initial states, and the initial temperature ladder."""

import numpy as np

from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.state import State
from fasttri.surface.term import Term
from fasttri.surface.weights import UniformWeights

_MAX_INITIAL_NODE_COUNT = 20
_MAX_ATTEMPT_COUNT = 200
#: Gaussian weights start as a draw from the prior times this factor.
_INITIAL_WEIGHT_FACTOR = 0.1
#: The ratio of adjacent temperatures before eryn adapts the ladder.
_TEMPERATURE_RATIO = 1.35


def create_initial_betas(n_temperatures: int) -> np.ndarray:
    """Return a geometric ladder of inverse temperatures that starts at 1."""
    return _TEMPERATURE_RATIO ** -np.arange(n_temperatures, dtype=float)


def _draw_initial_mesh(
    term: Term, intercept: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    vertices = term.draw_positions(
        rng, min(term.node_count_bounds[1], term.node_count_bounds[0] + _MAX_INITIAL_NODE_COUNT)
    )
    scale = term.weight_prior.draw_scale(rng)
    if isinstance(prior := term.weight_prior, UniformWeights):
        margin = min(0.5, (prior.high - prior.low) / 4)
        intercept = np.clip(intercept, prior.low + margin, prior.high - margin)
        vertices[:, -1] = intercept + rng.uniform(-margin, margin, len(vertices))
    else:
        vertices[:, -1] = _INITIAL_WEIGHT_FACTOR * term.draw_weights(vertices, scale, rng)
    return vertices, scale


def draw_initial_states(likelihood: Likelihood, count: int, seed: int) -> list[State]:
    """Draw `count` nearly flat surfaces with different nodes, so that R-hat is informative.

    Parameters
    ----------
    likelihood
        The likelihood that is sampled.
    count
        The number of states.
    seed
        The random seed.

    Returns
    -------
    list[State]
        The `count` states.
    """
    rng, model = np.random.default_rng(seed), likelihood.model
    intercept, prior = likelihood.rough_level(), model.hyperprior
    states = []
    for _ in range(count):
        meshes = [_draw_initial_mesh(term, intercept, rng) for term in model.surface.terms]
        vertices = model.surface.join_terms([mesh for mesh, _ in meshes])
        hyper = 0.9 * model.get_initial_hyper() + 0.1 * prior.draw_points(1, rng)[0]
        for _ in range(_MAX_ATTEMPT_COUNT):  # a factor with bounded support may exclude an event
            if np.isfinite(
                likelihood.evaluate_vertices(vertices, model.build_hyper_dict(hyper)).log_marginal
            ):
                break
            hyper = prior.draw_points(1, rng)[0]
        states.append(State(vertices, hyper, np.array([scale for _, scale in meshes])))
    return states
