"""SIMD rasterisation of simplices: bounding-box culling, then barycentric containment tests.

Points come in compact blocks, (n_blocks, D, block size), and blocks in pages of 64, so that a set
of blocks is the bits of one integer. `boxes` is (n_pages, 2, D, 64): the low and high bounds of
each block. The same code serves the exact likelihood in float64 and its surrogate in float32.

A point is tested against the simplex's facets, not by the highest lifted plane: that needs no
other simplex, so a move updates only what it changed, and tied planes cannot misassign a point.
"""

from typing import Any

import numpy as np

from fasttri.kernels.compiler import inlined
from fasttri.kernels.simd import (
    allocate_aligned,
    assume,
    bits,
    borrow_array,
    epsilon,
    fill,
    load,
    lowest_bit,
    minimum,
    store,
    where,
    width,
)

PAGE = 64
#: Facets are moved out by this many rounding errors, so that no point falls between two simplices.
_FACET_TOLERANCE = 4.0


def compute_paged_boxes(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Arrange (n, D) bounds as (n_pages, 2, D, PAGE), padded with empty boxes.

    Parameters
    ----------
    low, high
        Shape (n, D). The bounds of each box, in unit coordinates.

    Returns
    -------
    ndarray of shape (n_pages, 2, D, PAGE)
        The low, then the high bounds, with the dtype of `low`.
    """
    n_pages = -(-len(low) // PAGE)
    boxes = allocate_aligned((n_pages, 2, low.shape[1], PAGE), low.dtype)
    for side, (bounds, padding_value) in enumerate([(low, 2.0), (high, -1.0)]):
        padded = np.full((n_pages * PAGE, low.shape[1]), padding_value)
        padded[: len(low)] = bounds
        boxes[:, side] = padded.reshape(n_pages, PAGE, low.shape[1]).transpose(0, 2, 1)
    return boxes


@inlined
def pop_lowest_bit(bit_mask: int) -> tuple[int, int]:
    """Return the index of the lowest set bit, and `bit_mask` with that bit cleared."""
    return lowest_bit(bit_mask), bit_mask & (bit_mask - 1)


@inlined
def _compute_padded_offset(row: Any, prototype: np.ndarray) -> Any:
    l1_norm = 0.0
    for coefficient in row:
        l1_norm += abs(coefficient)
    return fill(prototype, row[-1] + _FACET_TOLERANCE * epsilon(prototype) * l1_norm)


@inlined
def find_overlapping_blocks(simplex: Any, boxes: np.ndarray, page: int) -> int:
    """Return the bit mask of the boxes of `page` that may overlap `simplex`.

    Parameters
    ----------
    simplex
        A simplex record.
    boxes
        Shape (n_pages, 2, D, PAGE), from `compute_paged_boxes`.
    page
        The index along the first axis of `boxes`.

    Returns
    -------
    int
        Bit i is set if block `page` * PAGE + i may overlap. False positives are possible.
    """
    barycentric, axes = borrow_array(simplex.barycentric), borrow_array(simplex.axes)
    low, high = borrow_array(simplex.low), borrow_array(simplex.high)
    overlap_mask = 0
    for start in range(0, PAGE, width(boxes)):
        margin = fill(boxes, np.inf)
        for axis in range(len(axes)):
            margin = minimum(margin, load(boxes, (page, 1, axes[axis], start)) - low[axis])
            margin = minimum(margin, high[axis] - load(boxes, (page, 0, axes[axis], start)))
        for index in range(len(barycentric)):
            row = barycentric[index]
            max_coordinate = _compute_padded_offset(row, boxes)
            for axis in range(len(axes)):
                max_coordinate += (
                    load(boxes, (page, int(row[axis] > 0.0), axes[axis], start)) * row[axis]
                )
            margin = minimum(margin, max_coordinate)
        overlap_mask |= bits(margin >= 0.0) << start
    return overlap_mask


@inlined
def compute_barycentric_coordinate(
    row: Any, axes: Any, points: np.ndarray, block: int, start: int
) -> Any:
    """Evaluate the barycentric coordinate `row` on one SIMD vector of points.

    Parameters
    ----------
    row
        Length d + 1. The coordinate's slope along each of `axes`, then its offset.
    axes
        Length d. The index in `points` of each of the simplex's d axes.
    points
        Shape (n_blocks, D, block_size), in unit coordinates.
    block, start
        The block index, and the index of the vector's first point within that block.

    Returns
    -------
    SIMD vector
        The coordinate at each point, increased by the facet tolerance.
    """
    barycentric_value = _compute_padded_offset(row, points)
    for axis in range(len(axes)):
        barycentric_value += load(points, (block, axes[axis], start)) * row[axis]
    return barycentric_value


@inlined
def compute_inside_mask(
    barycentric: Any, axes: Any, points: np.ndarray, block: int, start: int
) -> Any:
    """Return the mask of the points of one SIMD vector that lie in the simplex.

    Parameters
    ----------
    barycentric
        Shape (d + 1, d + 1). One row per corner: the slopes, then the offset.
    axes
        Length d. The index in `points` of each of the simplex's d axes.
    points
        Shape (n_blocks, D, block_size), in unit coordinates.
    block, start
        The block index, and the index of the vector's first point within that block.

    Returns
    -------
    SIMD mask
        True where all barycentric coordinates are non-negative, within the facet tolerance.
    """
    margin = compute_barycentric_coordinate(barycentric[0], axes, points, block, start)
    for index in range(1, len(barycentric)):
        margin = minimum(
            margin, compute_barycentric_coordinate(barycentric[index], axes, points, block, start)
        )
    return margin >= 0.0


@inlined
def evaluate_blocks(
    simplex: Any,
    blocks: int,
    points: np.ndarray,
    page: int,
    out: np.ndarray,
    first_row: int,
    block_size: int,
) -> None:
    """Write the surface at the points of `blocks` that lie in `simplex` to `out`.

    `blocks` is a bit mask within `page`. Block i of the page is written to row `first_row` + i.

    Parameters
    ----------
    simplex
        A simplex record.
    blocks, page
        Bit i of `blocks` selects block `page` * PAGE + i of `points`.
    points
        Shape (n_blocks, D, block_size), in unit coordinates.
    out
        Shape (n_rows, block_size). Modified in place, only at the points inside `simplex`.
    first_row
        The row of `out` for block 0 of the page.
    block_size
        The number of points per block, a multiple of the SIMD width.
    """
    barycentric, axes = borrow_array(simplex.barycentric), borrow_array(simplex.axes)
    surface = borrow_array(simplex.surface)
    assume((points.shape[2] == block_size) & (out.shape[1] == block_size))
    while blocks:
        block_index, blocks = pop_lowest_bit(blocks)
        block = page * PAGE + block_index
        for start in range(0, block_size, width(points)):
            value = fill(points, surface[len(axes)])
            for axis in range(len(axes)):
                value += load(points, (block, axes[axis], start)) * surface[axis]
            target, inside_mask = (
                (first_row + block_index, start),
                compute_inside_mask(barycentric, axes, points, block, start),
            )
            store(out, target, where(inside_mask, value, load(out, target)))
