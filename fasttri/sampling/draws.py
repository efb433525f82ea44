"""The draws of the cold chains, as named arrays of shape (chains, draws, ...).

Each term's arrays are under `terms/<name>/`. A term's `nodes` have the shape (total, n_axes + 1)
instead, ordered by draw and then by chain, so that a run grows by appending. An interaction's
`removals` and `additions` are the log ratios of `sampling.bayes_factors`, of shape (chains, n).
Its `reduced_variance` is the variance of ln L in each draw of the chains without it.
"""

from collections.abc import Sequence

import numpy as np

from fasttri.model.base import Model
from fasttri.sampling.state import Segment
from fasttri.sampling.transitions.jumps import ADDITIONS_PER_DRAW
from fasttri.surface.surface import INTERCEPT_KEY, Surface, Vertices, add_log_offset

Draws = dict[str, np.ndarray]

_SCALAR_FIELDS = ("log_likelihood", "variance", "n_detected", "selection_variance")
_EVENT_FIELDS = ("event_log_likelihoods", "event_variances")


def record_surface_draws(
    surface: Surface,
    meshes: Sequence[Sequence[Vertices]],
    scales: np.ndarray,
    intercepts: np.ndarray,
) -> Draws:
    """Return the arrays that describe the surface in each draw.

    Parameters
    ----------
    meshes
        The vertices, indexed by chain and draw.
    scales, intercepts
        Of shapes (chains, draws, n_terms) and (chains, draws).
    """
    if not surface.additive:  # a single mesh's weights include the intercept
        meshes = [
            list(map(add_log_offset, *chain)) for chain in zip(meshes, intercepts, strict=True)
        ]
        intercepts = np.zeros_like(intercepts)
    draws = {"level": intercepts}
    for index, term in enumerate(surface.terms):
        box, chains = term.box, [[vertices[index] for vertices in chain] for chain in meshes]
        ordered_meshes = [mesh for draw in zip(*chains, strict=True) for mesh in draw]
        term_draws = {
            "n_nodes": [[len(mesh) - box.n_corners for mesh in chain] for chain in chains],
            "nodes": np.concatenate([box.extract_nodes(mesh) for mesh in ordered_meshes]),
            "corner_weights": [[mesh[: box.n_corners, -1] for mesh in chain] for chain in chains],
            "scale": scales[..., index],
        }
        draws |= {
            f"terms/{term.name}/{key}": np.array(values) for key, values in term_draws.items()
        }
    return draws


def collect_jumps(term: int, segments: Sequence[Segment]) -> np.ndarray:
    """Return the (chains, n) log ratios of the jumps of `term` in the `segments` that have any."""
    return np.array([segment.jumps[term] for segment in segments if term in segment.jumps], ndmin=2)


def _collect_reduced_variances(term: int, segments: Sequence[Segment]) -> np.ndarray:
    """Return the (chains, n) variances of the chains without `term`; inf outside the cut."""
    segments = [segment for segment in segments if term in segment.jumps]
    variances = np.array([[e.variance for e in s.evaluations] for s in segments], float, ndmin=2)
    # Until a chain has found a state inside the cut, its additions are +inf.
    additions = collect_jumps(term, segments)[:, ::ADDITIONS_PER_DRAW]
    return np.where(additions < np.inf, variances, np.inf)


def record_draws(
    model: Model, segments: Sequence[Segment], reduced_segments: Sequence[Segment] = ()
) -> Draws:
    """Return the draws of one round, from one segment per cold chain and per reduced chain."""
    draws = {
        name: np.array(
            [
                [getattr(evaluation, name) for evaluation in segment.evaluations]
                for segment in segments
            ],
            np.float32 if name in _EVENT_FIELDS else float,
        )
        for name in (*_SCALAR_FIELDS, *_EVENT_FIELDS)
    }
    draws |= record_surface_draws(
        model.surface,
        [[state.vertices for state in segment.states] for segment in segments],
        np.array([[state.scales for state in segment.states] for segment in segments]),
        np.array([segment.intercepts for segment in segments]),
    )
    for term in model.surface.interactions if reduced_segments else ():
        prefix = f"terms/{model.surface.terms[term].name}"
        draws[f"{prefix}/removals"] = collect_jumps(term, segments)
        draws[f"{prefix}/additions"] = collect_jumps(term, reduced_segments)
        draws[f"{prefix}/reduced_variance"] = _collect_reduced_variances(term, reduced_segments)
    return draws | {
        "hyper": np.array([[state.hyper for state in segment.states] for segment in segments]),
        "monitored": np.array([segment.monitored for segment in segments]),
    }


def concatenate_draws(parts: Sequence[Draws]) -> Draws:
    """Concatenate consecutive `parts` along the axis of draws."""
    return {
        name: np.concatenate(
            [part[name] for part in parts if name in part], axis=0 if name.endswith("/nodes") else 1
        )
        for name in {name: None for part in parts for name in part}
    }


def get_monitored_quantities(
    model: Model, probes: np.ndarray, draws: Draws
) -> dict[str, np.ndarray]:
    """Return each (chains, draws) quantity that must converge, by its display name.

    Parameters
    ----------
    model
        The population model.
    probes
        The (m, D) monitored points, in unit coordinates.
    draws
        The arrays of draws, by stored key.

    Returns
    -------
    dict[str, np.ndarray]
        The (n_chains, n_draws) arrays, by display name.
    """
    surface, quantities = model.surface, {"ln L": draws["log_likelihood"]}
    if not surface.is_smooth:  # with a free intercept, N_det is drawn independently
        quantities["N_det"] = draws["n_detected"]
    for term in surface.terms:
        suffix = f" of {term.name}" * surface.additive
        if term.node_count_bounds[0] < term.node_count_bounds[1]:
            quantities[f"node count{suffix}"] = draws[f"terms/{term.name}/n_nodes"]
        if surface.is_smooth:
            quantities[f"scale{suffix}"] = draws[f"terms/{term.name}/scale"]
    quantities |= dict(zip(model.free, np.moveaxis(draws["hyper"], 2, 0), strict=True))
    for index, point in enumerate(model.box.from_unit(probes)):
        coordinates = ", ".join(f"{x:.4g}" for x in point)
        name = f"Δ({coordinates})" if coordinates else INTERCEPT_KEY
        quantities[name] = draws["monitored"][..., index]
    return quantities
