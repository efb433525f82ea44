"""Reversible-jump proposals for the mesh: birth, death, shift and weight change.

Each edits the mesh and returns ln(prior ratio * proposal ratio), or -inf to force a rejection. The
caller commits or reverts the edit. The node count and the positions have uniform priors;
`kernels.prior` defines the prior of the weights.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fasttri.kernels.compiler import inlined, inner_kernel, kernel
from fasttri.kernels.mesh import (
    N_VERTICES,
    Mesh,
    commit,
    drop_vertex,
    evaluate_at_vertex,
    get_axis_count,
    insert,
    remove,
    update_vertex_weight,
)
from fasttri.kernels.prior import (
    Conditional,
    MeshPrior,
    add_vertex,
    compute_conditional,
    compute_inverse_density,
    draw_weight,
    predict,
    remove_vertex,
    renumber_last,
)

MOVE_NAMES = ("birth", "death", "shift", "weight")
BIRTH, DEATH, SHIFT, WEIGHT = range(len(MOVE_NAMES))
_LOG_SIZE_RANGE = 3.0
#: The probability that a shift preserves the weight's offset from the surface.
_RELATIVE_SHIFT_PROBABILITY = 0.7


class Moves(NamedTuple):
    """The proposal parameters of one mesh."""

    prior_births: float  # fraction of births with a weight drawn from the prior, not the surface
    cumulative_probabilities: np.ndarray  # in MOVE_NAMES order; P(birth) = P(death)
    steps: np.ndarray  # the typical step of each move
    birth_bins: np.ndarray  # (D, n + 1): edges of bins in which births are equally likely


@inlined
def _compute_birth_quantile(edges: np.ndarray, probability: float) -> float:
    position = probability * (len(edges) - 1)
    index = int(position)
    return edges[index] + (position - index) * (edges[index + 1] - edges[index])


@inlined
def _compute_birth_cdf(edges: np.ndarray, x: float) -> tuple[float, float]:
    """Return the birth proposal's CDF at `x`, and the ratio of its density to the prior's."""
    index = 0
    for edge in range(1, len(edges) - 1):
        index += edges[edge] <= x
    n_bins, bin_width = len(edges) - 1, edges[index + 1] - edges[index]
    return (index + (x - edges[index]) / bin_width) / n_bins, (edges[-1] - edges[0]) / (
        n_bins * bin_width
    )


@inlined
def _draw_step_size(moves: Moves, move_type: int, rng: Generator) -> float:
    """Draw a log-uniform step size, since the data constrain nodes to very different degrees."""
    return moves.steps[move_type] * math.exp(_LOG_SIZE_RANGE * (rng.random() - 0.5))


@inlined
def _compute_log_birth_density(
    mesh: Mesh, vertex: int, surface: float, conditional: Conditional, moves: Moves
) -> float:
    """Return ln(proposal density / prior density) of the new node `vertex`."""
    n_axes, step = get_axis_count(mesh), moves.steps[BIRTH] * conditional.unit
    weight = mesh.vertices[vertex, n_axes]
    cauchy_ratio = compute_inverse_density(conditional, weight) / (
        math.pi * step * (1.0 + ((weight - surface) / step) ** 2)
    )
    density = moves.prior_births + (1.0 - moves.prior_births) * cauchy_ratio
    for axis in range(n_axes):
        density *= _compute_birth_cdf(moves.birth_bins[axis], mesh.vertices[vertex, axis])[1]
    return math.log(density)


@inner_kernel
def propose_birth(mesh: Mesh, vertex: int, prior: MeshPrior, moves: Moves, rng: Generator) -> float:
    """Insert a node, usually near the data and the current surface; return the log ratio.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    vertex
        The index of the new node, equal to the current vertex count.
    prior
        The mesh's prior. `prior.regression` is overwritten if it is Gaussian.
    moves, rng
        The proposal parameters and the random number generator.

    Returns
    -------
    float
        ln(prior ratio * proposal ratio), or -inf to force a rejection.
    """
    n_axes = get_axis_count(mesh)
    for axis in range(n_axes):
        mesh.vertices[vertex, axis] = _compute_birth_quantile(moves.birth_bins[axis], rng.random())
    surface, conditional = (
        evaluate_at_vertex(mesh, vertex),
        predict(prior, mesh.vertices, vertex, vertex),
    )
    if rng.random() < moves.prior_births:
        weight = draw_weight(conditional, rng)
    else:
        weight = surface + moves.steps[BIRTH] * conditional.unit * math.tan(
            math.pi * (rng.random() - 0.5)
        )
    mesh.vertices[vertex, n_axes] = weight
    if not (compute_inverse_density(conditional, weight) < np.inf and insert(mesh, vertex)):
        return -np.inf
    return -_compute_log_birth_density(mesh, vertex, surface, conditional, moves)


@inner_kernel
def propose_death(mesh: Mesh, vertex: int, prior: MeshPrior, moves: Moves) -> float:
    """Remove the node `vertex` and return the log ratio. The reverse of `propose_birth`.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    vertex
        The index of the node in `mesh.vertices`.
    prior, moves
        The mesh's prior and proposal parameters.

    Returns
    -------
    float
        ln(prior ratio * proposal ratio), or -inf to force a rejection.
    """
    if not remove(mesh, vertex):
        return -np.inf
    conditional = compute_conditional(prior, mesh.vertices, mesh.sizes[N_VERTICES], vertex)
    return _compute_log_birth_density(
        mesh, vertex, evaluate_at_vertex(mesh, vertex), conditional, moves
    )


@inner_kernel
def propose_shift(mesh: Mesh, vertex: int, prior: MeshPrior, moves: Moves, rng: Generator) -> float:
    """Move the node `vertex` and return the log ratio.

    Steps are smaller where the data are dense. Most shifts preserve the weight's offset from the
    surface that the other nodes define.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    vertex
        The index of the node in `mesh.vertices`.
    prior
        The mesh's prior. `prior.regression` is overwritten if it is Gaussian.
    moves, rng
        The proposal parameters and the random number generator.

    Returns
    -------
    float
        ln(prior ratio * proposal ratio), or -inf to force a rejection.
    """
    n_axes, vertices, n_vertices = get_axis_count(mesh), mesh.vertices, mesh.sizes[N_VERTICES]
    if not remove(mesh, vertex):
        return -np.inf
    old_inverse_density = compute_inverse_density(
        compute_conditional(prior, vertices, n_vertices, vertex), vertices[vertex, n_axes]
    )
    is_relative = rng.random() < _RELATIVE_SHIFT_PROBABILITY
    old_surface = evaluate_at_vertex(mesh, vertex) if is_relative else 0.0
    ratio = 1.0
    for axis in range(n_axes):
        edges = moves.birth_bins[axis]
        probability, density = _compute_birth_cdf(edges, vertices[vertex, axis])
        probability += _draw_step_size(moves, SHIFT, rng) * rng.standard_normal()
        probability = abs(
            probability - 2.0 * math.floor(probability / 2.0 + 0.5)
        )  # reflected into [0, 1]
        vertices[vertex, axis] = x = _compute_birth_quantile(edges, min(probability, 1.0 - 1e-15))
        ratio *= density / _compute_birth_cdf(edges, x)[1]
    if is_relative:
        vertices[vertex, n_axes] += evaluate_at_vertex(mesh, vertex) - old_surface
    new_inverse_density = compute_inverse_density(
        predict(prior, vertices, n_vertices, vertex), vertices[vertex, n_axes]
    )
    if not (new_inverse_density < np.inf and insert(mesh, vertex)):
        return -np.inf
    return math.log(ratio * (old_inverse_density / new_inverse_density))


@inner_kernel
def propose_weight(
    mesh: Mesh, vertex: int, prior: MeshPrior, moves: Moves, rng: Generator
) -> float:
    """Apply a random-walk step to the weight of a node or corner; return the log ratio.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    vertex
        The index of the node or corner in `mesh.vertices`.
    prior, moves, rng
        The mesh's prior, its proposal parameters and the random number generator.

    Returns
    -------
    float
        ln(prior ratio * proposal ratio), or -inf to force a rejection.
    """
    n_axes, conditional = (
        get_axis_count(mesh),
        compute_conditional(prior, mesh.vertices, mesh.sizes[N_VERTICES], vertex),
    )
    old_inverse_density = compute_inverse_density(conditional, mesh.vertices[vertex, n_axes])
    step = _draw_step_size(moves, WEIGHT, rng) * conditional.unit
    mesh.vertices[vertex, n_axes] += step * rng.standard_normal()
    new_inverse_density = compute_inverse_density(conditional, mesh.vertices[vertex, n_axes])
    if not new_inverse_density < np.inf:
        return -np.inf
    update_vertex_weight(mesh, vertex)
    return math.log(old_inverse_density / new_inverse_density)


@kernel
def pick_vertex(mesh: Mesh, move_type: int, prior: MeshPrior, rng: Generator) -> int:
    """Return the vertex for a move of `move_type`, or -1 if the node count excludes the move.

    Parameters
    ----------
    mesh, prior
        The mesh, and the prior that bounds its node count.
    move_type
        `BIRTH`, `DEATH`, `SHIFT` or `WEIGHT`.
    rng
        The random number generator.

    Returns
    -------
    int
        An index into `mesh.vertices`, or -1: the first unused row for a birth, a random vertex for
        a weight change, and otherwise a random node.
    """
    n_vertices, n_corners = mesh.sizes[N_VERTICES], 2 ** get_axis_count(mesh)
    n_nodes = n_vertices - n_corners
    if move_type == BIRTH:
        return n_vertices if n_nodes < prior.max_nodes else -1
    if move_type == WEIGHT:
        return int(rng.random() * n_vertices)
    if n_nodes == 0 or (move_type == DEATH and n_nodes <= prior.min_nodes):
        return -1
    return n_corners + int(rng.random() * n_nodes)


@inlined
def propose(
    mesh: Mesh, move_type: int, vertex: int, prior: MeshPrior, moves: Moves, rng: Generator
) -> float:
    """Apply a proposal of `move_type` to `vertex` and return the log ratio.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    move_type, vertex
        The index into `MOVE_NAMES`, and the non-negative result of `pick_vertex`.
    prior
        The mesh's prior. A birth or shift may overwrite `prior.regression`.
    moves, rng
        The proposal parameters and the random number generator.

    Returns
    -------
    float
        ln(prior ratio * proposal ratio), or -inf to force a rejection.
    """
    if move_type == BIRTH:
        return propose_birth(mesh, vertex, prior, moves, rng)
    if move_type == DEATH:
        return propose_death(mesh, vertex, prior, moves)
    if move_type == SHIFT:
        return propose_shift(mesh, vertex, prior, moves, rng)
    return propose_weight(mesh, vertex, prior, moves, rng)


@inlined
def accept(mesh: Mesh, move_type: int, vertex: int, prior: MeshPrior) -> None:
    """Commit the proposal to the mesh and to the prior's precision matrix.

    Parameters
    ----------
    mesh
        Committed in place. After a death, the last vertex is renumbered to `vertex`.
    move_type, vertex
        The arguments of the preceding `propose` call.
    prior
        `prior.precision` and `prior.regression` are modified in place. `prior.regression` must be
        unchanged since `propose`.
    """
    mesh.sizes[N_VERTICES] += move_type == BIRTH
    n_vertices = mesh.sizes[N_VERTICES]
    if move_type == DEATH or move_type == SHIFT:  # noqa: SIM109
        remove_vertex(prior, n_vertices, vertex)
    if move_type == BIRTH or move_type == SHIFT:  # noqa: SIM109
        add_vertex(prior, n_vertices, vertex)
    if move_type == DEATH:
        renumber_last(prior, n_vertices, vertex)
        drop_vertex(mesh, vertex)
    commit(mesh)
