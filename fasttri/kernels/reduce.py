"""Moment matching of rows to surrogate cells, repeated when the hyperparameters change.

Each row has y = weight * exp(reference surface), so a cell is exact to first order around the
reference surface. A cell's moments are Σ y, Σ y², Σ y * surface and Σ y * position.
"""

import math
from typing import Any

import numpy as np

from fasttri.kernels.blocks import PAGE
from fasttri.kernels.cells import CELL_BLOCK, Cells
from fasttri.kernels.compiler import allocating_kernel, inlined, kernel
from fasttri.kernels.simd import (
    VECTOR_BYTES,
    fill,
    load,
    minimum,
    precise_exp,
    prefetch,
    reduce_sum,
    where,
)
from fasttri.kernels.sums import BLOCK

LINEAR, SQUARE, LEVEL, POSITION = range(4)
#: A finite substitute for ln 0, the log weight of an empty cell.
_EMPTY_LOG_WEIGHT = -1e30
#: A cell with a smaller effective sample size is located at its largest-weight row of moments. Its
#: centroid may lie between rows, where the surface can have an unconstrained peak; that stalled a
#: chain for 1,000 draws.
_MIN_EFFECTIVE_ROWS = 8.0
#: A cell with a smaller sum is empty. The sum of a whole group is about 1.
_MIN_CELL_SUM = 1e-30
#: Limits on float32 values: the square of y stays finite, and the log of a cell's weight too.
_MAX_SUMMAND, _MIN_CELL_WEIGHT = 1e15, 1e-37
_PREFETCH_DISTANCE = 8
_LANE_INDICES = np.arange(VECTOR_BYTES // 4, dtype=np.float32)
_WIDTH = len(_LANE_INDICES)


@inlined
def _mask_summands(y: Any, row: int, first: int, stop: int) -> Any:
    """Zero the lanes of `y`, which starts at `row`, that are outside the rows `first:stop`."""
    lanes = load(_LANE_INDICES, (0,))
    inside = minimum(lanes - (first - row), (stop - 1 - row) - lanes) >= 0.0
    return where(inside, minimum(y, _MAX_SUMMAND), 0.0)


@kernel
def compute_row_sums(
    row_ranges: np.ndarray, weights: np.ndarray, rates: np.ndarray, moments: np.ndarray
) -> None:
    """Write Σ y and Σ y² of each of `row_ranges`, which is all that cells with fixed points need.

    Parameters
    ----------
    row_ranges
        Shape (n_cells, 2). The start and exclusive stop of each range, as flat row indices.
    weights, rates
        Shape (n_blocks, BLOCK), float32. Their product is y.
    moments
        Shape (n_cells, 2). Overwritten.
    """
    for cell in range(len(row_ranges)):
        first, stop = row_ranges[cell, 0], row_ranges[cell, 1]
        sum_y = sum_y_squared = fill(weights, 0.0)
        for row in range(first & -_WIDTH, stop, _WIDTH):
            prefetch(weights, (_PREFETCH_DISTANCE, row))
            prefetch(rates, (_PREFETCH_DISTANCE, row))
            y = _mask_summands(load(weights, (0, row)) * load(rates, (0, row)), row, first, stop)
            sum_y += y
            sum_y_squared += y * y
        moments[cell, LINEAR], moments[cell, SQUARE] = reduce_sum(sum_y), reduce_sum(sum_y_squared)


@allocating_kernel
def compute_spatial_moments(
    row_ranges: np.ndarray, points: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Return the sums of y, y x and y x² in float64, where a cell's variance does not cancel.

    Parameters
    ----------
    row_ranges
        Shape (n_cells, 2). The start and exclusive stop of each range, as flat row indices.
    points, fractions
        Shapes (n_blocks, D, BLOCK) and (n_blocks, BLOCK): x and y.

    Returns
    -------
    ndarray of shape (1 + 2 D, n_cells)
        Σ y, then Σ y x on each axis, then Σ y x² on each axis.
    """
    n_axes = points.shape[1]
    moments = np.empty((1 + 2 * n_axes, len(row_ranges)))
    for cell in range(len(row_ranges)):
        for axis in range(n_axes):
            sum_y = sum_y_x = sum_y_x_squared = 0.0
            for row in range(row_ranges[cell, 0], row_ranges[cell, 1]):
                block, index = np.uint64(row // BLOCK), np.uint64(row % BLOCK)
                y, x = np.float64(fractions[block, index]), points[block, axis, index]
                sum_y += y
                sum_y_x += y * x
                sum_y_x_squared += y * x * x
            moments[0, cell], moments[1 + axis, cell] = sum_y, sum_y_x
            moments[1 + n_axes + axis, cell] = sum_y_x_squared
    return moments


@kernel
def fill_cell_weights(
    cells: Cells, row_ranges: np.ndarray, moments: np.ndarray, rates: np.ndarray
) -> None:
    """Set the weights of cells with fixed points, leaving their logarithm to the caller.

    Parameters
    ----------
    cells
        `squares` is overwritten, and so is `log_weights`, with Σ y / `rates`.
    row_ranges
        Shape (n_cells, 2). Each cell's start and exclusive stop index into `moments`.
    moments
        Shape (n, 2), from `compute_row_sums`.
    rates
        Shape (n_cell_blocks, CELL_BLOCK). The reference rate at the cells' points.
    """
    for cell in range(len(row_ranges)):
        block, index = cell // CELL_BLOCK, cell % CELL_BLOCK
        sum_y, sum_y_squared = _MIN_CELL_SUM**2, 0.0
        for row in range(row_ranges[cell, 0], row_ranges[cell, 1]):
            sum_y += moments[row, LINEAR]
            sum_y_squared += moments[row, SQUARE]
        weight = max(sum_y / rates[block, index], _MIN_CELL_WEIGHT)
        cells.log_weights[block, index] = min(weight, 1 / _MIN_CELL_WEIGHT)
        cells.squares[block, index] = sum_y_squared / (sum_y * sum_y)


@kernel
def compute_row_moments(
    row_ranges: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    reference: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Write the moments of each of the (n_cells, 2) `row_ranges` to `moments`.

    Parameters
    ----------
    row_ranges
        Shape (n_cells, 2). The start and exclusive stop of each range, as flat row indices.
    points
        Shape (n_blocks, D, BLOCK), in the unit box. All rows are float32.
    weights, reference
        Shape (n_blocks, BLOCK). Each row's weight times its factors, and the reference surface in
        natural-log units.
    moments
        Shape (n_cells, 3 + D). Overwritten with Σ y, Σ y², Σ y * surface and Σ y * position.
    """
    last_axis = points.shape[1] - 1
    for cell in range(len(row_ranges)):
        first, stop = row_ranges[cell, 0], row_ranges[cell, 1]
        # Two axes at a time fit in registers; later pairs read the rows from the cache.
        for axis in range(0, last_axis + 1, 2):
            sum_y = sum_y_squared = sum_y_surface = sum_y_axis = sum_y_next_axis = fill(
                weights, 0.0
            )
            for row in range(first & -_WIDTH, stop, _WIDTH):
                block, start = row // BLOCK, row % BLOCK
                next_axis = min(axis + 1, last_axis)
                prefetch(reference, (block + _PREFETCH_DISTANCE, start))
                prefetch(weights, (block + _PREFETCH_DISTANCE, start))
                prefetch(points, (block + _PREFETCH_DISTANCE, axis, start))
                prefetch(points, (block + _PREFETCH_DISTANCE, next_axis, start))
                surface = load(reference, (block, start))
                y = load(weights, (block, start)) * precise_exp(surface)
                y = _mask_summands(y, row, first, stop)
                sum_y += y
                sum_y_squared += y * y
                sum_y_surface += y * surface
                sum_y_axis += y * load(points, (block, axis, start))
                sum_y_next_axis += y * load(points, (block, next_axis, start))
            moments[cell, LINEAR], moments[cell, SQUARE] = (
                reduce_sum(sum_y),
                reduce_sum(sum_y_squared),
            )
            moments[cell, LEVEL], moments[cell, POSITION + axis] = (
                reduce_sum(sum_y_surface),
                reduce_sum(sum_y_axis),
            )
            moments[cell, POSITION + min(axis + 1, last_axis)] = reduce_sum(sum_y_next_axis)


@kernel
def fill_cells(
    cells: Cells, row_ranges: np.ndarray, moments: np.ndarray, offsets: np.ndarray
) -> None:
    """Build each cell from a range of rows of `moments`. `offsets` is ln of each group's sum.

    Parameters
    ----------
    cells
        `points`, `log_weights`, `squares` and `boxes` are modified in place.
    row_ranges
        Shape (n_cells, 2). Each cell's start and exclusive stop index into `moments`.
    moments
        Shape (n, 3 + D), from `compute_row_moments`.
    offsets
        Shape (n_groups,). Subtracted from the log weights of each group's cells.
    """
    for cell in range(len(row_ranges)):
        block, index = cell // CELL_BLOCK, cell % CELL_BLOCK
        page, slot = block // PAGE, block % PAGE
        first, stop = row_ranges[cell, 0], row_ranges[cell, 1]
        sum_y, sum_y_squared, max_weight_row = 0.0, 0.0, first
        for row in range(first, stop):
            sum_y += moments[row, LINEAR]
            sum_y_squared += moments[row, SQUARE]
            max_weight_row = (
                row if moments[row, LINEAR] > moments[max_weight_row, LINEAR] else max_weight_row
            )
        is_nonempty, inverse = sum_y > _MIN_CELL_SUM, 1.0 / sum_y
        cells.squares[block, index] = sum_y_squared * inverse**2 if is_nonempty else 0.0
        if sum_y_squared * _MIN_EFFECTIVE_ROWS > sum_y**2:
            first, stop, inverse = (
                max_weight_row,
                max_weight_row + 1,
                1.0 / moments[max_weight_row, LINEAR],
            )
        sum_y_surface = 0.0
        for row in range(first, stop):
            sum_y_surface += moments[row, LEVEL]
        log_weight = math.log(sum_y) - sum_y_surface * inverse - offsets[cells.groups[block]]
        cells.log_weights[block, index] = log_weight if is_nonempty else _EMPTY_LOG_WEIGHT
        for axis in range(cells.points.shape[1]):
            x = 0.0
            for row in range(first, stop):
                x += moments[row, POSITION + axis]
            # An empty cell copies the previous position, to keep the bounding box tight.
            x = (
                min(x * inverse, 1.0)
                if is_nonempty
                else cells.points[block, axis, max(index - 1, 0)]
            )
            x = x if is_nonempty or index else 0.0
            cells.points[block, axis, index] = x
            low, high = cells.boxes[page, 0, axis, slot], cells.boxes[page, 1, axis, slot]
            cells.boxes[page, 0, axis, slot] = min(low, x) if index else x
            cells.boxes[page, 1, axis, slot] = max(high, x) if index else x
