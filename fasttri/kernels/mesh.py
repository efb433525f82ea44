"""An incremental Delaunay triangulation of the unit box, in any dimension.

Insertion uses the Bowyer-Watson algorithm and deletion uses gift wrapping. Vertices are lifted to
the paraboloid h(x) = x^T metric x, so x lies in a circumsphere if h(x) is below the simplex's
lifted plane.

An edit only appends simplices and marks those it replaces, so reverting is cheap and the appended
simplices cover exactly the changed region. An edit returns False if rounding made it inconsistent,
which requires nodes on the boundary or nearly coincident nodes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fasttri.kernels.compiler import inlined, inner_kernel, kernel
from fasttri.kernels.simd import borrow_array
from fasttri.kernels.simplex import (
    evaluate_affine,
    fit_affine,
    fit_surface,
    shape_simplex,
    simplex_dtype,
)

#: The new simplices of an edit must fill the cavity to this relative accuracy.
_CONTENT_TOLERANCE = 1e-9
#: A vertex whose barycentric coordinate is smaller than this lies in the plane of the facet.
_COPLANAR_TOLERANCE = 1e-12
# Indices into `Mesh.sizes`.
N_VERTICES, N_SIMPLICES, N_COMMITTED, N_REPLACED, N_FACETS = range(5)


class Mesh(NamedTuple):
    """Preallocated arrays; `sizes` holds the used length of each."""

    vertices: np.ndarray  # the box's corners, then the nodes
    heights: np.ndarray  # (n, 1): each vertex lifted to the paraboloid
    committed: np.ndarray  # (n, D + 2): both, at the last commit
    simplices: np.ndarray
    sizes: np.ndarray
    metric: np.ndarray  # (D, D): the paraboloid's quadratic form
    replaced: np.ndarray  # simplices that the current edits deactivated
    facets: np.ndarray  # (3, n): hash, simplex and opposite corner of each unmatched facet
    link: np.ndarray  # the neighbours of a vertex being removed


def allocate_mesh(metric: np.ndarray, max_nodes: int) -> Mesh:
    """Allocate a mesh with capacity for `max_nodes` nodes.

    Parameters
    ----------
    metric
        Shape (D, D). The paraboloid's quadratic form, in unit-box coordinates. Not copied.
    max_nodes
        The maximum node count, excluding the 2**D corners of the box.

    Returns
    -------
    Mesh
        An empty mesh, to be initialised by `build` or `copy_mesh`.
    """
    n_axes = len(metric)
    n_vertices = 2**n_axes + max_nodes + 1  # `link` is written one past its end
    # Several times the count for random points; unused memory pages are never mapped.
    n_simplices = 16 * math.factorial(n_axes) * n_vertices
    return Mesh(
        np.empty((n_vertices, n_axes + 1)),
        np.empty((n_vertices, 1)),
        np.empty((n_vertices, n_axes + 2)),
        np.empty(n_simplices, simplex_dtype(n_axes)),
        np.zeros(5, np.int64),
        metric,
        np.empty(n_simplices, np.int64),
        np.empty((3, n_simplices * (n_axes + 1)), np.int64),
        np.empty(n_vertices, np.int64),
    )


@inlined
def get_axis_count(mesh: Mesh) -> int:
    """Return the dimension D as a compile-time constant."""
    return len(borrow_array(mesh.simplices[0].low))


@inlined
def _lift_vertex(mesh: Mesh, vertex: int) -> None:
    n_axes = get_axis_count(mesh)
    height = 0.0
    for i in range(n_axes):
        for j in range(n_axes):
            height += mesh.metric[i, j] * mesh.vertices[vertex, i] * mesh.vertices[vertex, j]
    mesh.heights[vertex, 0] = height


@inlined
def _hash_vertex(vertex: int) -> int:
    mixed = (vertex + 1) * 0x1E3779B97F4A7C15
    return (mixed ^ (mixed >> 29)) * 0x3F58476D1CE4E5B9


@inner_kernel
def _toggle_facets(mesh: Mesh, index: int, excluded_vertex: int) -> None:
    """Add each facet without `excluded_vertex` to the list, or remove it if already listed."""
    corners, facets = borrow_array(mesh.simplices[index].corners), mesh.facets
    simplex_hash, has_vertex = 0, False
    for corner in corners:
        simplex_hash += _hash_vertex(corner)
        has_vertex |= corner == excluded_vertex
    count = mesh.sizes[N_FACETS]
    for opposite in range(len(corners)):
        if has_vertex and corners[opposite] != excluded_vertex:
            continue
        key = simplex_hash - _hash_vertex(corners[opposite])
        match_index = -1
        for entry_index in range(count):
            match_index = max(match_index, entry_index if facets[0, entry_index] == key else -1)
        if match_index < 0:
            facets[0, count], facets[1, count], facets[2, count] = key, index, opposite
            count += 1
        else:
            count -= 1
            for row in range(3):
                facets[row, match_index] = facets[row, count]
    mesh.sizes[N_FACETS] = count


@inlined
def _append_copy(mesh: Mesh, index: int) -> Any:
    position = mesh.sizes[N_SIMPLICES]
    if position == len(mesh.simplices):
        raise MemoryError("The simplex count exceeds the capacity of mesh.simplices.")
    mesh.sizes[N_SIMPLICES] += 1
    mesh.simplices[position] = mesh.simplices[index]
    mesh.simplices[position].alive = 1
    return mesh.simplices[position]


@inner_kernel
def _append_cone(mesh: Mesh, facet: int, apex: int) -> float:
    """Join `facet` to `apex`; return the new simplex's content, or NaN if it is degenerate."""
    simplex = _append_copy(mesh, mesh.facets[1, facet])
    simplex.corners[mesh.facets[2, facet]] = apex
    if not shape_simplex(simplex, mesh.vertices):
        return np.nan
    fit_affine(simplex, mesh.heights, 0, mesh.vertices, simplex.plane)
    return simplex.content


@inlined
def _deactivate_simplices(mesh: Mesh, first: int) -> float:
    """Deactivate the simplices in `mesh.replaced[first:]` and return their total content."""
    content = 0.0
    for index in range(first, mesh.sizes[N_REPLACED]):
        simplex = mesh.simplices[mesh.replaced[index]]
        simplex.alive = 0
        content += simplex.content
    return content


@inner_kernel
def _deactivate_star(mesh: Mesh, vertex: int) -> tuple[int, float]:
    """Deactivate the star of `vertex`; return its start in `mesh.replaced` and its content."""
    first = count = mesh.sizes[N_REPLACED]
    for index in range(mesh.sizes[N_SIMPLICES]):
        has_vertex = False
        for corner in borrow_array(mesh.simplices[index].corners):
            has_vertex |= corner == vertex
        mesh.replaced[count] = index
        count += has_vertex & mesh.simplices[index].alive  # branchless, to avoid mispredictions
    mesh.sizes[N_REPLACED] = count
    return first, _deactivate_simplices(mesh, first)


@kernel
def insert(mesh: Mesh, vertex: int) -> bool:
    """Insert `vertex` (Bowyer-Watson). Return False if rounding made the mesh inconsistent.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    vertex
        The index of a row of `mesh.vertices` that already holds the position and weight.

    Returns
    -------
    bool
        Whether the new simplices fill the cavity. If False, call `undo`.
    """
    _lift_vertex(mesh, vertex)
    height = mesh.heights[vertex, 0]
    first = count = mesh.sizes[N_REPLACED]
    for index in range(mesh.sizes[N_SIMPLICES]):
        simplex = mesh.simplices[index]
        mesh.replaced[count] = index
        count += (
            evaluate_affine(borrow_array(simplex.plane), mesh.vertices, vertex) > height
        ) & simplex.alive
    mesh.sizes[N_REPLACED], mesh.sizes[N_FACETS] = count, 0
    cavity_content = _deactivate_simplices(mesh, first)
    for position in range(first, count):
        _toggle_facets(mesh, mesh.replaced[position], np.int64(-1))
    filled_content = 0.0
    for facet in range(mesh.sizes[N_FACETS]):
        filled_content += _append_cone(mesh, np.int64(facet), vertex)
    return abs(filled_content - cavity_content) < _CONTENT_TOLERANCE * cavity_content


@kernel
def remove(mesh: Mesh, vertex: int) -> bool:
    """Delete `vertex` and retriangulate the cavity by gift wrapping. Return True on success.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    vertex
        The index of a node. Its row of `mesh.vertices` remains until `drop_vertex`.

    Returns
    -------
    bool
        Whether the new simplices fill the cavity. If False, call `undo`.
    """
    first_new = mesh.sizes[N_SIMPLICES]
    first, cavity_content = _deactivate_star(mesh, vertex)
    mesh.sizes[N_FACETS] = n_link = 0
    for index in range(first, mesh.sizes[N_REPLACED]):
        _toggle_facets(mesh, mesh.replaced[index], vertex)
        for corner in borrow_array(mesh.simplices[mesh.replaced[index]].corners):
            is_duplicate = corner == vertex
            for entry_index in range(n_link):
                is_duplicate |= mesh.link[entry_index] == corner
            mesh.link[n_link] = corner
            n_link += not is_duplicate
    filled_content = 0.0
    while mesh.sizes[N_FACETS] > 0:
        facet = mesh.sizes[N_FACETS] - 1
        simplex = mesh.simplices[mesh.facets[1, facet]]
        facet_coordinate, plane = (
            borrow_array(simplex.barycentric)[mesh.facets[2, facet]],
            borrow_array(simplex.plane),
        )
        # The cavity is on an old simplex's side of its facet, and opposite a new simplex.
        orientation = 1.0 if mesh.facets[1, facet] < first_new else -1.0
        apex, min_slope = -1, np.inf
        for entry_index in range(n_link):
            candidate = mesh.link[entry_index]
            distance = orientation * evaluate_affine(facet_coordinate, mesh.vertices, candidate)
            slope = (
                mesh.heights[candidate, 0] - evaluate_affine(plane, mesh.vertices, candidate)
            ) / distance
            is_better = (distance > _COPLANAR_TOLERANCE) & (slope < min_slope)
            for corner in borrow_array(simplex.corners):
                is_better &= corner != candidate
            apex, min_slope = (candidate, slope) if is_better else (apex, min_slope)
        if apex < 0:
            return False
        filled_content += _append_cone(mesh, np.int64(facet), apex)
        if not filled_content < cavity_content * (1.0 + _CONTENT_TOLERANCE):
            return False
        _toggle_facets(mesh, mesh.sizes[N_SIMPLICES] - 1, np.int64(-1))
    return filled_content > cavity_content * (1.0 - _CONTENT_TOLERANCE)


@inner_kernel
def update_vertex_weight(mesh: Mesh, vertex: int) -> None:
    """Refit the simplices incident to `vertex` after a change of its weight.

    Parameters
    ----------
    mesh
        Modified in place; the caller commits or reverts the edit.
    vertex
        The index of a row of `mesh.vertices` that already holds the new weight.
    """
    first, _ = _deactivate_star(mesh, vertex)
    for index in range(first, mesh.sizes[N_REPLACED]):
        fit_surface(_append_copy(mesh, mesh.replaced[index]), mesh.vertices)


@inner_kernel
def evaluate_at_vertex(mesh: Mesh, vertex: int) -> float:
    """Interpolate the surface at the position of `vertex`, which is not in the mesh.

    Parameters
    ----------
    mesh
        The triangulation, including uncommitted edits.
    vertex
        The index of the row of `mesh.vertices` that holds the position.

    Returns
    -------
    float
        The interpolated weight, in natural-log units.
    """
    best_index, max_height = 0, -np.inf
    for index in range(mesh.sizes[N_SIMPLICES]):
        simplex = mesh.simplices[index]
        height = evaluate_affine(borrow_array(simplex.plane), mesh.vertices, vertex)
        is_better = (height > max_height) & (simplex.alive == 1)
        best_index, max_height = (index, height) if is_better else (best_index, max_height)
    return evaluate_affine(borrow_array(mesh.simplices[best_index].surface), mesh.vertices, vertex)


@kernel
def undo(mesh: Mesh) -> None:
    """Revert the mesh to the last commit."""
    n_axes = get_axis_count(mesh)
    for vertex in range(mesh.sizes[N_VERTICES]):
        for column in range(n_axes + 1):
            mesh.vertices[vertex, column] = mesh.committed[vertex, column]
        mesh.heights[vertex, 0] = mesh.committed[vertex, n_axes + 1]
    for index in range(mesh.sizes[N_REPLACED]):
        mesh.simplices[mesh.replaced[index]].alive = 1
    mesh.sizes[N_REPLACED], mesh.sizes[N_SIMPLICES] = 0, mesh.sizes[N_COMMITTED]


@kernel
def commit(mesh: Mesh) -> None:
    """Commit the edits and compact the simplex array."""
    n_axes, count = get_axis_count(mesh), mesh.sizes[N_SIMPLICES]
    for vertex in range(mesh.sizes[N_VERTICES]):
        for column in range(n_axes + 1):
            mesh.committed[vertex, column] = mesh.vertices[vertex, column]
        mesh.committed[vertex, n_axes + 1] = mesh.heights[vertex, 0]
    for index in range(mesh.sizes[N_REPLACED]):
        while not mesh.simplices[count - 1].alive:
            count -= 1
        if mesh.replaced[index] < count:
            count -= 1
            mesh.simplices[mesh.replaced[index]] = mesh.simplices[count]
    mesh.sizes[N_REPLACED] = 0
    mesh.sizes[N_SIMPLICES] = mesh.sizes[N_COMMITTED] = count


@inlined
def _copy_vertex(source: Mesh, vertex: int, target: Mesh, target_index: int) -> None:
    for column in range(get_axis_count(source) + 1):
        target.vertices[target_index, column] = source.vertices[vertex, column]
    target.heights[target_index, 0] = source.heights[vertex, 0]


@kernel
def drop_vertex(mesh: Mesh, vertex: int) -> None:
    """Move the last vertex into the row of the removed `vertex`.

    Parameters
    ----------
    mesh
        Modified in place: the vertex count is decremented and simplex corners are renumbered.
    vertex
        The index of a node that `remove` has deleted from the triangulation.
    """
    mesh.sizes[N_VERTICES] -= 1
    last = mesh.sizes[N_VERTICES]
    _copy_vertex(mesh, last, mesh, vertex)
    for index in range(mesh.sizes[N_SIMPLICES]):
        corners = mesh.simplices[index].corners
        for position in range(len(borrow_array(corners))):
            corners[position] = vertex if corners[position] == last else corners[position]


@inner_kernel
def copy_mesh(source: Mesh, target: Mesh) -> None:
    """Copy a committed mesh.

    Parameters
    ----------
    source
        A mesh without uncommitted edits.
    target
        Overwritten and committed. It must have the same metric and sufficient capacity.
    """
    for position in range(len(source.sizes)):
        target.sizes[position] = source.sizes[position]
    for vertex in range(source.sizes[N_VERTICES]):
        _copy_vertex(source, vertex, target, vertex)
    for index in range(source.sizes[N_SIMPLICES]):
        target.simplices[index] = source.simplices[index]
    commit(target)


@kernel
def build(mesh: Mesh, vertices: np.ndarray, box_simplices: np.ndarray) -> bool:
    """Triangulate `vertices`, of shape (n, D + 1), and return True on success.

    `box_simplices` is the triangulation of the box without nodes.

    Parameters
    ----------
    mesh
        Overwritten, and committed on success.
    vertices
        Shape (n, D + 1): position in the unit box, then weight. The 2**D corners come first.
    box_simplices
        Shape (n_simplices,), of `simplex_dtype(D)`, with the geometry and `plane` computed.

    Returns
    -------
    bool
        False if an insertion failed, which leaves `mesh` incomplete.
    """
    n_corners = 2 ** (vertices.shape[1] - 1)
    for vertex in range(len(vertices)):
        for column in range(vertices.shape[1]):
            mesh.vertices[vertex, column] = vertices[vertex, column]
        _lift_vertex(mesh, vertex)
    for index in range(len(box_simplices)):
        mesh.simplices[index] = box_simplices[index]
        fit_surface(mesh.simplices[index], mesh.vertices)
    mesh.sizes[N_VERTICES], mesh.sizes[N_REPLACED] = len(vertices), 0
    mesh.sizes[N_SIMPLICES] = len(box_simplices)
    commit(mesh)
    for vertex in range(n_corners, len(vertices)):
        if not insert(mesh, vertex):
            return False
        commit(mesh)
    return True
