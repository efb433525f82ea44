"""Simplex geometry, point location and barycentric interpolation.

`vertices` is always (n, D + 1): position in the unit box, then weight. An affine function is
D + 1 numbers: its gradient, then its value at the origin. D is part of the record's type, so each
kernel is written once and compiled for the dimension in use.
"""

from functools import cache
from typing import Any

import numpy as np

from fasttri.kernels.compiler import inlined, kernel
from fasttri.kernels.simd import borrow_array

#: A point this far outside a simplex, in units of the box, still counts as in it.
BOUNDARY_TOLERANCE = 1e-13


@cache
def simplex_dtype(n_axes: int) -> np.dtype:
    """Return the record type of a simplex in `n_axes` dimensions."""
    order = n_axes + 1
    fields = [
        ("corners", np.int64, (order,)),  # rows of `vertices`
        ("axes", np.int64, (n_axes,)),  # which axes of the whole box the mesh spans
        ("alive", np.int64),  # 0 once a proposed move has replaced it
        ("plane", np.float64, (order,)),  # affine: its facet of the lifted paraboloid
        ("surface", np.float64, (order,)),  # affine: the interpolated weight
        ("barycentric", np.float64, (order, order)),  # affine: each barycentric coordinate
        ("low", np.float64, (n_axes,)),
        ("high", np.float64, (n_axes,)),
        ("content", np.float64),  # D! times the volume
        ("integral", np.float64),  # of exp(surface); cached by a chain without injections
    ]
    return np.dtype(fields, align=True)


@inlined
def evaluate_affine(function: Any, points: np.ndarray, row: int) -> float:
    """Evaluate the affine `function`, a tuple, at `points[row]`.

    Parameters
    ----------
    function
        Length D + 1: the gradient, then the value at the origin.
    points, row
        An array whose first D columns are unit-box coordinates, and a row index into it.

    Returns
    -------
    float
        The value of `function` at the point.
    """
    value = function[-1]
    for axis in range(len(function) - 1):
        value += function[axis] * points[row, axis]
    return value


@inlined
def fit_affine(
    simplex: Any, values: np.ndarray, column: int, vertices: np.ndarray, out: Any
) -> None:
    """Set `out` to the affine function that equals `values[:, column]` at the corners.

    Parameters
    ----------
    simplex
        A `simplex_dtype` record with `corners` and `barycentric` set.
    values, column
        An (n, n_columns) array with one row per vertex, and the column index to fit.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.
    out
        Shape (D + 1,). Overwritten with the gradient, then the value at the origin.
    """
    corners, barycentric = borrow_array(simplex.corners), borrow_array(simplex.barycentric)
    n_axes = len(corners) - 1
    base = values[corners[0], column]
    offset = base
    for axis in range(n_axes):
        slope = 0.0
        for corner in range(1, n_axes + 1):
            slope += (values[corners[corner], column] - base) * barycentric[corner][axis]
        out[axis] = slope
        offset -= slope * vertices[corners[0], axis]
    out[n_axes] = offset


@inlined
def fit_surface(simplex: Any, vertices: np.ndarray) -> None:
    """Reduce barycentric interpolation (Eq. A3) to one affine function.

    Parameters
    ----------
    simplex
        A record with `corners` and `barycentric` set. Its `surface` is overwritten.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.
    """
    fit_affine(simplex, vertices, len(borrow_array(simplex.low)), vertices, simplex.surface)


@inlined
def shape_simplex(simplex: Any, vertices: np.ndarray) -> bool:
    """Compute all fields but `plane` by Gauss-Jordan elimination. Return False if degenerate.

    Parameters
    ----------
    simplex
        A record with `corners` set. `barycentric`, `low`, `high`, `content`, `alive` and `surface`
        are overwritten; `axes` and `integral` are unchanged.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.

    Returns
    -------
    bool
        False if a pivot is exactly zero, which leaves `simplex` partially updated.
    """
    corners = borrow_array(simplex.corners)
    n_axes = len(corners) - 1
    barycentric = simplex.barycentric
    # Rows 1.. of `barycentric` hold the edges as columns, and are inverted in place.
    for axis in range(n_axes):
        origin = low = high = vertices[corners[0], axis]
        for edge in range(n_axes):
            end = vertices[corners[edge + 1], axis]
            barycentric[axis + 1, edge] = end - origin
            low, high = min(low, end), max(high, end)
        simplex.low[axis], simplex.high[axis] = low, high
    content = 1.0
    for step in range(n_axes):
        pivot_row = step
        for row in range(step + 1, n_axes):
            if abs(barycentric[row + 1, step]) > abs(barycentric[pivot_row + 1, step]):
                pivot_row = row
        barycentric[0, step] = pivot_row  # stored until the column permutation is reverted
        for column in range(n_axes):
            swapped = barycentric[pivot_row + 1, column]
            barycentric[pivot_row + 1, column] = barycentric[step + 1, column]
            barycentric[step + 1, column] = swapped
        pivot = barycentric[step + 1, step]
        if pivot == 0.0:
            return False
        content *= abs(pivot)
        barycentric[step + 1, step] = 1.0
        inverse = 1.0 / pivot
        for column in range(n_axes):
            barycentric[step + 1, column] *= inverse
        for row in range(n_axes):
            if row != step:
                multiplier = barycentric[row + 1, step]
                barycentric[row + 1, step] = 0.0
                for column in range(n_axes):
                    barycentric[row + 1, column] -= multiplier * barycentric[step + 1, column]
    for step in range(n_axes - 1, -1, -1):
        other = int(barycentric[0, step])
        for row in range(1, n_axes + 1):
            barycentric[row, step], barycentric[row, other] = (
                barycentric[row, other],
                barycentric[row, step],
            )
    for axis in range(n_axes):
        slope = 0.0
        for row in range(1, n_axes + 1):
            slope -= barycentric[row, axis]
        barycentric[0, axis] = slope
    for row in range(n_axes + 1):
        facet_vertex = corners[1] if row == 0 else corners[0]
        offset = 0.0
        for axis in range(n_axes):
            offset -= barycentric[row, axis] * vertices[facet_vertex, axis]
        barycentric[row, n_axes] = offset
    simplex.content = content
    simplex.alive = 1
    fit_surface(simplex, vertices)
    return True


@kernel
def shape_all(simplices: np.ndarray, vertices: np.ndarray) -> None:
    """Compute the geometry of each simplex, and set `alive` to 0 in degenerate ones.

    Parameters
    ----------
    simplices
        Shape (n_simplices,), with `corners` set. Modified in place by `shape_simplex`.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.
    """
    for index in range(len(simplices)):
        simplices[index].alive = shape_simplex(simplices[index], vertices)


@inlined
def _compute_signed_distance(simplex: Any, points: np.ndarray, row: int) -> float:
    """Return the approximate distance to the nearest facet; negative outside the simplex."""
    distance = np.inf
    for facet_coordinate in borrow_array(simplex.barycentric):
        gradient_norm = 0.0
        for axis in range(len(facet_coordinate) - 1):
            gradient_norm += abs(facet_coordinate[axis])
        distance = min(distance, evaluate_affine(facet_coordinate, points, row) / gradient_norm)
    # Near an acute corner the facet planes underestimate the distance, so test the bounds too.
    for axis in range(len(borrow_array(simplex.low))):
        x = points[row, axis]
        distance = min(distance, x - simplex.low[axis], simplex.high[axis] - x)
    return distance


@kernel
def locate(simplices: np.ndarray, points: np.ndarray, row: int, initial_index: int) -> int:
    """Return the index of the simplex that contains `points[row]`, or -1.

    `initial_index` is tested first unless it is negative.

    Parameters
    ----------
    simplices
        Shape (n_simplices,). The triangulation, with the geometry and `plane` computed.
    points, row
        An (n_points, D) array of unit-box coordinates, and a row index into it.
    initial_index
        A candidate index into `simplices`, such as the result for the previous point.

    Returns
    -------
    int
        An index into `simplices`, or -1 if the point is farther than `BOUNDARY_TOLERANCE` outside
        every simplex.
    """
    if (
        initial_index >= 0
        and _compute_signed_distance(simplices[initial_index], points, row) >= 0.0
    ):
        return initial_index
    best_index, max_height = 0, -np.inf
    for index in range(len(simplices)):
        height = evaluate_affine(borrow_array(simplices[index].plane), points, row)
        if height > max_height:
            best_index, max_height = index, height
    if _compute_signed_distance(simplices[best_index], points, row) >= 0.0:
        return best_index
    # The point is outside, on a facet, or between planes that are equal within rounding error.
    best_index, max_distance = -1, -BOUNDARY_TOLERANCE
    for index in range(len(simplices)):
        distance = _compute_signed_distance(simplices[index], points, row)
        if distance >= max_distance:
            best_index, max_distance = index, distance
    return best_index


@kernel
def interpolate(
    simplices: np.ndarray, vertices: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    """Write the surface at each point to `out`; -inf outside the mesh.

    Parameters
    ----------
    simplices
        Shape (n_simplices,). The triangulation, with the geometry and `plane` computed.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.
    points
        Shape (n_points, D), in unit-box coordinates.
    out
        Shape (n_points,). Overwritten with the interpolated weights, in natural-log units.
    """
    index = -1
    for row in range(len(points)):
        index = locate(simplices, points, row, index)
        if index < 0:
            out[row] = -np.inf
            continue
        surface, corners = (
            borrow_array(simplices[index].surface),
            borrow_array(simplices[index].corners),
        )
        n_axes = len(surface) - 1
        # Offsets from a corner avoid cancellation in a nearly degenerate simplex.
        value = low = high = vertices[corners[0], n_axes]
        for axis in range(n_axes):
            value += surface[axis] * (points[row, axis] - vertices[corners[0], axis])
            weight = vertices[corners[axis + 1], n_axes]
            low, high = min(low, weight), max(high, weight)
        out[row] = min(max(value, low), high)
