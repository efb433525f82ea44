"""One term's values on the cells as a sparse linear map of its weights, and the map's transpose.

    values = basis @ weights

An entry of the basis holds the barycentric coordinates of one vertex in one block of cells.
`coordinates` has the shape (n_entries, CELL_BLOCK), and `indices` (n_entries, 2) holds each entry's
block and vertex.
"""

import numpy as np

from fasttri.kernels.blocks import (
    PAGE,
    compute_barycentric_coordinate,
    compute_inside_mask,
    find_overlapping_blocks,
    pop_lowest_bit,
)
from fasttri.kernels.cells import CELL_BLOCK, Cells
from fasttri.kernels.compiler import kernel
from fasttri.kernels.simd import bits, borrow_array, fill, load, reduce_sum, store, where, width
from fasttri.kernels.simplex import evaluate_affine, locate


@kernel
def fill_basis(
    simplices: np.ndarray,
    cells: Cells,
    entries: np.ndarray,
    coordinates: np.ndarray,
    indices: np.ndarray,
) -> int:
    """Write the basis of one mesh, and return its entry count.

    Parameters
    ----------
    simplices, cells
        The simplex records of the mesh, and the cells at which it is evaluated.
    entries
        An (n_vertices, n_blocks) workspace.
    coordinates, indices
        The output, with capacity for n_vertices * n_blocks entries.
    """
    points, entry_count, entries[:] = cells.points, 0, -1
    for simplex in simplices:
        barycentric, axes = borrow_array(simplex.barycentric), borrow_array(simplex.axes)
        corners = borrow_array(simplex.corners)
        for page in range(len(cells.boxes)):
            blocks = find_overlapping_blocks(simplex, cells.boxes, page)
            while blocks:
                block_index, blocks = pop_lowest_bit(blocks)
                block = page * PAGE + block_index
                for start in range(0, CELL_BLOCK, width(points)):
                    inside_mask = compute_inside_mask(barycentric, axes, points, block, start)
                    if not bits(inside_mask):
                        continue
                    for index in range(len(corners)):
                        vertex = corners[index]
                        if entries[vertex, block] < 0:
                            entries[vertex, block] = entry_count
                            indices[entry_count, 0], indices[entry_count, 1] = block, vertex
                            for offset in range(0, CELL_BLOCK, width(points)):
                                store(coordinates, (entry_count, offset), fill(points, 0.0))
                            entry_count += 1
                        target = entries[vertex, block], start
                        value = compute_barycentric_coordinate(
                            barycentric[index], axes, points, block, start
                        )
                        previous = load(coordinates, target)
                        store(coordinates, target, where(inside_mask, value, previous))
    return entry_count


@kernel
def add_basis_product(
    coordinates: np.ndarray, indices: np.ndarray, weights: np.ndarray, values: np.ndarray
) -> None:
    """Add the product of a basis and (n_vertices,) `weights` to (n_blocks, CELL_BLOCK) `values`."""
    for entry in range(len(indices)):
        block, weight = indices[entry, 0], weights[indices[entry, 1]]
        for start in range(0, CELL_BLOCK, width(values)):
            contribution = load(coordinates, (entry, start)) * weight
            store(values, (block, start), load(values, (block, start)) + contribution)


@kernel
def add_transposed_product(
    coordinates: np.ndarray, indices: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """Add the product of (n_blocks, CELL_BLOCK) `values` and a basis to (n_vertices,) `sums`."""
    for entry in range(len(indices)):
        block, products = indices[entry, 0], fill(values, 0.0)
        for start in range(0, CELL_BLOCK, width(values)):
            products += load(coordinates, (entry, start)) * load(values, (block, start))
        sums[indices[entry, 1]] += reduce_sum(products)


@kernel
def spread_expansion(
    simplices: np.ndarray,
    points: np.ndarray,
    loadings: np.ndarray,
    gradients: np.ndarray,
    slopes: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Map an expansion in the values at (m, D) `points` inside a mesh to one in its weights.

    (m, rank) `loadings` are added to (n_vertices, rank) `slopes`, and (m,) `gradients` to
    (n_vertices,) `gradient`, by each point's barycentric coordinates.
    """
    index = np.int64(-1)
    for point in range(len(points)):
        index = locate(simplices, points, point, index)
        barycentric = borrow_array(simplices[index].barycentric)
        corners = borrow_array(simplices[index].corners)
        for corner in range(len(corners)):
            coordinate = evaluate_affine(barycentric[corner], points, point)
            gradient[corners[corner]] += coordinate * gradients[point]
            source, target = loadings[point], slopes[corners[corner]]
            for column in range(len(source)):
                target[column] += coordinate * source[column]
