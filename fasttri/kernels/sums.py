"""Importance-sampling sums of the exact likelihood: Σ y and Σ y² for each group of rows.

A group is one event's samples, or all the injections. y = weight * factors * exp(surface).
The arithmetic has the type of the rows, float32 or float64. Pages are accumulated in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from fasttri.kernels.blocks import (
    PAGE,
    compute_barycentric_coordinate,
    compute_inside_mask,
    evaluate_blocks,
    find_overlapping_blocks,
    pop_lowest_bit,
)
from fasttri.kernels.compiler import allocating_kernel, inlined, inner_kernel, kernel
from fasttri.kernels.factors import ALL_MODELS, compute_factor_product
from fasttri.kernels.simd import (
    VECTOR_BYTES,
    assume,
    bits,
    borrow_array,
    epsilon,
    fill,
    load,
    maximum,
    precise_exp,
    prefetch,
    reduce_max,
    reduce_sum,
    store,
    where,
    width,
)

#: Rows in a block. Each group is padded to whole blocks with rows of zero weight.
BLOCK = 64
#: The prefetch distance, in blocks.
_PREFETCH_DISTANCE = 4
#: Rounding may assign a row near a facet to the adjacent simplex. Where a slope times the machine
#: epsilon exceeds this, the rows of a simplex are located and evaluated again in float64.
_MAX_SLOPE_ERROR = 2e-4
# Indices along axis 1 of the result of `compute_group_sums`.
SUM, SQUARE_SUM, MAX_FACTOR, MAX_RATE = range(_STATISTIC_COUNT := 4)


class Rows(NamedTuple):
    """Samples and injections, sorted into compact blocks and stored column by column."""

    points: np.ndarray  # (n_blocks, D, BLOCK), in the unit box
    features: np.ndarray  # (n_blocks, F, BLOCK): what the built-in factors need
    groups: np.ndarray  # (n_blocks,)
    boxes: np.ndarray  # bounds of the blocks
    page_boxes: np.ndarray  # bounds of the pages


class Meshes(NamedTuple):
    """Meshes of one dimension: those of the first state's terms, then the next state's."""

    simplices: np.ndarray
    starts: np.ndarray  # (n_states * n_terms + 1,): where each mesh's simplices start


class PageSurface(NamedTuple):
    """The surface on one page. A simplex that contains a whole block adds only to `planes`."""

    planes: np.ndarray  # (PAGE, D + 1): an affine function for each block
    rest: np.ndarray  # (PAGE, BLOCK): the other terms, row by row
    term: np.ndarray  # workspace of the same shape; NaN between uses, to expose unwritten rows
    factors: np.ndarray  # workspace (2, PAGE, BLOCK): products, and exponents; 0 between uses


@inner_kernel
def _add_planes(rows: Rows, page: int, surface: PageSurface, shifts: np.ndarray) -> None:
    """Add the slopes of `planes` to `rest`, leaving each block's offset less its group's shift."""
    points, planes, log_rates = rows.points, surface.planes, surface.rest
    assume((points.shape[2] == BLOCK) & (log_rates.shape[1] == BLOCK))
    for block in range(page * PAGE, min((page + 1) * PAGE, len(points))):
        block_index = block - page * PAGE
        offset = planes[block_index, -1] - shifts[rows.groups[block]]
        # Relative to the block's first point, a steep plane does not cancel against its offset.
        for axis in range(points.shape[1]):
            slope, origin = planes[block_index, axis], points[block, axis, 0]
            offset += slope * origin
            for start in range(0, BLOCK, width(points)):
                change = (load(points, (block, axis, start)) - origin) * slope
                target = (block_index, start)
                store(log_rates, target, load(log_rates, target) + change)
        planes[block_index, -1] = offset


@inner_kernel
def _evaluate_factors(
    features: np.ndarray,
    weights: np.ndarray,
    selection: np.ndarray,
    constants: np.ndarray,
    products: np.ndarray,
    exponents: np.ndarray,
) -> None:
    """Write weight * Π m_i to `products`, and add Σ l_i to `exponents`, for one page's rows."""
    assume((features.shape[2] == BLOCK) & (weights.shape[1] == BLOCK))
    assume((products.shape[1] == BLOCK) & (exponents.shape[1] == BLOCK))
    n_features = features.shape[1]
    for block in range(len(weights)):
        for start in range(0, BLOCK, width(features)):
            # Evenly spaced prefetches in address order are 25% faster than one burst per block.
            for column in range(n_features):
                offset = start * n_features + column * width(features)
                prefetch(features, (block + _PREFETCH_DISTANCE, 0, offset))
            exponent, multiplier = compute_factor_product(
                selection, ALL_MODELS, features, block, start, constants
            )
            store(products, (block, start), load(weights, (block, start)) * multiplier)
            store(exponents, (block, start), load(exponents, (block, start)) + exponent)


@inner_kernel
def _write_cached_weights(products: np.ndarray, exponents: np.ndarray, out: np.ndarray) -> float:
    """Write product * exp(exponent) to `out`, zero `exponents`, and return the largest operand."""
    max_factor = zero = fill(out, 0.0)
    for row in range(0, out.size, width(out)):
        product, exponential = load(products, (0, row)), precise_exp(load(exponents, (0, row)))
        max_factor = maximum(max_factor, maximum(product, exponential))
        store(out, (0, row), product * exponential)
        store(exponents, (0, row), zero)
    return reduce_max(max_factor)


@inner_kernel
def _sum_page(
    rows: Rows,
    page: int,
    surface: PageSurface,
    weights: np.ndarray,
    selection: np.ndarray,
    constants: np.ndarray,
    sums: np.ndarray,
    cached_weights: np.ndarray,
    summands: np.ndarray,
) -> None:
    # Separate short loops keep their operands in registers, and their workspace in the cache.
    planes, log_rates, _, workspace = surface
    first, stop = page * PAGE, min((page + 1) * PAGE, len(weights))
    products, max_operand = weights[first:stop], 0.0
    if len(constants):
        exponents = workspace[1] if len(cached_weights) else log_rates
        _evaluate_factors(
            rows.features[first:stop], products, selection, constants, workspace[0], exponents
        )
        products = workspace[0]
    if len(cached_weights):
        max_operand = _write_cached_weights(products, workspace[1], cached_weights[first:stop])
        products = cached_weights[first:stop]
    assume((products.shape[1] == BLOCK) & (log_rates.shape[1] == BLOCK))
    sum_y = sum_y_squared = max_factor = max_rate = zero = fill(weights, 0.0)
    for block in range(first, stop):
        group, block_index = rows.groups[block], block - first
        offset = fill(weights, planes[block_index, -1])
        for start in range(0, BLOCK, width(weights)):
            prefetch(weights, (block + PAGE, start))
            prefetch(rows.points, (block + PAGE, 0, start))
            prefetch(rows.points, (block + PAGE, rows.points.shape[1] - 1, start))
            rate = precise_exp(load(log_rates, (block_index, start)) + offset)
            store(log_rates, (block_index, start), zero)
            y = load(products, (block_index, start))
            max_factor, max_rate = maximum(max_factor, y), maximum(max_rate, rate)
            y *= rate
            if len(summands):
                store(summands, (block, start), load(summands, (block, start)) + y)
            sum_y += y
            sum_y_squared += y * y
        if block + 1 == stop or rows.groups[block + 1] != group:
            sums[SUM, group] += reduce_sum(sum_y)
            sums[SQUARE_SUM, group] += reduce_sum(sum_y_squared)
            max_factor = maximum(max_factor, max_operand)
            sums[MAX_FACTOR, group] = max(sums[MAX_FACTOR, group], reduce_max(max_factor))
            sums[MAX_RATE, group] = max(sums[MAX_RATE, group], reduce_max(max_rate))
            sum_y = sum_y_squared = max_factor = max_rate = zero


@allocating_kernel
def compute_group_sums(
    rows: Rows,
    meshes: tuple[Meshes, Meshes],
    weights: np.ndarray,
    selection: np.ndarray,
    constants: np.ndarray,
    shifts: np.ndarray,
    cached_weights: np.ndarray,
    summands: np.ndarray,
) -> np.ndarray:
    """Return the sums of y / exp(shift) and of its square, for each state and group.

    All states are evaluated on one page before the next is read, so a batch streams the data once.

    Parameters
    ----------
    meshes
        The terms of the surface, grouped by dimension. The second group may be empty.
    constants
        One row per state. If the rows are empty, `weights` already includes the factors.
    shifts
        Shape (n_states, n_groups).
    cached_weights, summands
        Outputs, skipped if empty. The first is overwritten with weight * factors, and each state's
        y / exp(shift) is added to the second.

    Returns
    -------
    ndarray of shape (n_states, 4, n_groups)
        `SUM` and `SQUARE_SUM` index Σ y / exp(shift) and Σ (y / exp(shift))². `MAX_RATE` and
        `MAX_FACTOR` index the largest values of the last exponential and of the other
        multiplicands of y, which bound the error from underflow.
    """
    sums = np.zeros((len(shifts), _STATISTIC_COUNT, shifts.shape[1]))
    workspace = np.full((4 * PAGE + 1) * BLOCK, np.nan, rows.points.dtype)
    alignment_offset = (
        -np.int64(workspace.ctypes.data) % VECTOR_BYTES // workspace.itemsize
    )  # to a cache line
    values = workspace[alignment_offset : alignment_offset + 4 * PAGE * BLOCK].reshape(
        4, PAGE, BLOCK
    )
    values[0] = values[3] = 0.0
    surface = PageSurface(
        np.empty((PAGE, rows.points.shape[1] + 1)), values[0], values[1], values[2:]
    )
    first_meshes, second_meshes = meshes
    first_overlaps = np.empty((2, len(first_meshes.simplices)), np.int64)
    second_overlaps = np.empty((2, len(second_meshes.simplices)), np.int64)
    n_states = len(shifts)
    for page in range(len(rows.boxes)):
        for state in range(n_states):
            surface.planes[:] = 0.0
            _add_terms(first_meshes, first_overlaps, state, n_states, rows, page, surface)
            _add_terms(second_meshes, second_overlaps, state, n_states, rows, page, surface)
            _add_planes(rows, page, surface, shifts[state])
            _sum_page(
                rows, page, surface, weights, selection, constants[state], sums[state],
                cached_weights, summands,
            )  # fmt: skip
    return sums


@inlined
def _is_steep(simplex: Any, points: np.ndarray) -> bool:
    """Return whether the surface or a barycentric coordinate is too steep for `points.dtype`."""
    surface, max_slope = borrow_array(simplex.surface), 0.0
    for axis in range(len(surface) - 1):
        max_slope = max(max_slope, abs(surface[axis]))
        for coordinate in borrow_array(simplex.barycentric):
            max_slope = max(max_slope, abs(coordinate[axis]))
    return max_slope * epsilon(points) > _MAX_SLOPE_ERROR


@inlined
def _evaluate_affine(function: Any, axes: Any, points: np.ndarray, block: int, row: int) -> float:
    value = function[-1]
    for axis in range(len(axes)):
        value += function[axis] * points[block, axes[axis], row]
    return value


@inner_kernel
def _refine_rows(
    simplices: np.ndarray, index: int, blocks: int, points: np.ndarray, page: int, out: np.ndarray
) -> None:
    """Overwrite the rows of `blocks` in or near `simplices[index]` with their float64 values."""
    barycentric = borrow_array(simplices[index].barycentric)
    axes = borrow_array(simplices[index].axes)
    while blocks:
        block_index, blocks = pop_lowest_bit(blocks)
        block, row_mask = page * PAGE + block_index, 0
        for start in range(0, BLOCK, width(points)):
            row_mask |= bits(compute_inside_mask(barycentric, axes, points, block, start)) << start
        while row_mask:
            row, row_mask = pop_lowest_bit(row_mask)
            best_index, best_margin = index, -np.inf
            for step in range(len(simplices)):
                candidate, margin = (index + step) % len(simplices), np.inf
                for coordinate in borrow_array(simplices[candidate].barycentric):
                    margin = min(margin, _evaluate_affine(coordinate, axes, points, block, row))
                if margin > best_margin:
                    best_index, best_margin = candidate, margin
                if margin >= 0.0:
                    break
            plane = borrow_array(simplices[best_index].surface)
            out[block_index, row] = _evaluate_affine(plane, axes, points, block, row)


@inner_kernel
def _add_terms(
    meshes: Meshes,
    overlaps: np.ndarray,
    state: int,
    n_states: int,
    rows: Rows,
    page: int,
    surface: PageSurface,
) -> None:
    """Add a state's terms on one page. `overlaps` holds each simplex's page and block masks."""
    n_terms, (planes, rowwise_values, term, _) = (len(meshes.starts) - 1) // n_states, surface
    for mesh in range(state * n_terms, (state + 1) * n_terms):
        covered = multiply_covered = 0
        for index in range(meshes.starts[mesh], meshes.starts[mesh + 1]):
            simplex, blocks = meshes.simplices[index], 0
            if page % PAGE == 0:
                overlaps[0, index] = find_overlapping_blocks(simplex, rows.page_boxes, page // PAGE)
            if (overlaps[0, index] >> (page % PAGE)) & 1:
                blocks = find_overlapping_blocks(simplex, rows.boxes, page)
            overlaps[1, index], multiply_covered, covered = (
                blocks,
                multiply_covered | (covered & blocks),
                covered | blocks,
            )
        for index in range(meshes.starts[mesh], meshes.starts[mesh + 1]):
            simplex, singly_covered = (
                meshes.simplices[index],
                overlaps[1, index] & ~multiply_covered,
            )
            if overlaps[1, index] & multiply_covered:
                evaluate_blocks(
                    simplex,
                    overlaps[1, index] & multiply_covered,
                    rows.points,
                    page,
                    term,
                    0,
                    BLOCK,
                )
            while singly_covered:
                block_index, singly_covered = pop_lowest_bit(singly_covered)
                axes, plane = borrow_array(simplex.axes), borrow_array(simplex.surface)
                planes[block_index, -1] += plane[-1]
                for axis in range(len(axes)):
                    planes[block_index, axes[axis]] += plane[axis]
        simplices = meshes.simplices[meshes.starts[mesh] : meshes.starts[mesh + 1]]
        for index in range(len(simplices)):
            blocks = overlaps[1, meshes.starts[mesh] + index] & multiply_covered
            if blocks and _is_steep(simplices[index], rows.points):
                _refine_rows(simplices, index, blocks, rows.points, page, term)
        # A point on a facet is written twice, so a term is added only after all its simplices.
        rowwise_blocks = multiply_covered | ~covered
        while rowwise_blocks:
            block_index, rowwise_blocks = pop_lowest_bit(rowwise_blocks)
            for start in range(0, BLOCK, width(term)):
                target_index = (block_index, start)
                store(
                    rowwise_values,
                    target_index,
                    load(rowwise_values, target_index) + load(term, target_index),
                )
                store(term, target_index, fill(term, np.nan))


@kernel
def evaluate_rows(
    points: np.ndarray, boxes: np.ndarray, simplices: np.ndarray, out: np.ndarray
) -> None:
    """Write the surface at every row of the blocks of `points` to `out`.

    Parameters
    ----------
    points
        Shape (n_blocks, D, BLOCK), in the unit box.
    boxes
        Shape (n_pages, 2, D, PAGE). The lower and upper bounds of each block.
    simplices
        Shape (n_simplices,). The triangulation of one term.
    out
        Shape (n_blocks, BLOCK). Overwritten with the surface, in natural-log units.
    """
    for page in range(len(boxes)):
        for simplex in simplices:
            blocks = find_overlapping_blocks(simplex, boxes, page)
            evaluate_blocks(simplex, blocks, points, page, out, page * PAGE, BLOCK)


@allocating_kernel
def spread_to_vertices(
    simplices: np.ndarray, rows: Rows, row_values: np.ndarray, n_vertices: int
) -> np.ndarray:
    """Return the sum of `row_values` at each vertex, weighted by barycentric coordinates.

    Parameters
    ----------
    simplices
        Shape (n_simplices,). The triangulation of one term.
    rows, row_values
        The samples and injections, and their (n_blocks, BLOCK) values.
    n_vertices
        The term's vertex count, including the corners of the box.

    Returns
    -------
    ndarray of shape (n_vertices,)
        The weighted sums, in the units of `row_values`.
    """
    vertex_sums, points = np.zeros(n_vertices), rows.points
    unassigned = np.empty((PAGE, BLOCK), points.dtype)
    moments = np.empty((simplices[0].barycentric.shape[0], width(points)), points.dtype)
    for page in range(len(rows.boxes)):
        for block in range(page * PAGE, min((page + 1) * PAGE, len(points))):
            for start in range(0, BLOCK, width(points)):
                store(unassigned, (block - page * PAGE, start), load(row_values, (block, start)))
        for simplex in simplices:
            barycentric, axes = borrow_array(simplex.barycentric), borrow_array(simplex.axes)
            blocks = find_overlapping_blocks(simplex, rows.boxes, page)
            if not blocks:
                continue
            moments[:] = 0.0
            while blocks:
                block_index, blocks = pop_lowest_bit(blocks)
                block = page * PAGE + block_index
                for start in range(0, BLOCK, width(points)):
                    # A row on a facet lies in two simplices, and must count once.
                    inside_mask = compute_inside_mask(barycentric, axes, points, block, start)
                    row_value = where(inside_mask, load(unassigned, (block_index, start)), 0.0)
                    store(
                        unassigned,
                        (block_index, start),
                        load(unassigned, (block_index, start)) - row_value,
                    )
                    for corner in range(len(barycentric)):
                        barycentric_value = compute_barycentric_coordinate(
                            barycentric[corner], axes, points, block, start
                        )
                        store(
                            moments,
                            (corner, 0),
                            load(moments, (corner, 0)) + barycentric_value * row_value,
                        )
            for corner in range(len(barycentric)):
                vertex_sums[simplex.corners[corner]] += reduce_sum(load(moments, (corner, 0)))
    return vertex_sums
