"""The integral of exp(surface) over a simplex (Eq. A5), and exact sampling from it.

    integral = D! * volume * exp[w_0, ..., w_D]

Here exp[...] is the divided difference of exp at the corner weights. Clustered weights use a Taylor
series of positive terms, so the recurrence divides only by large differences and no cancellation
occurs.
"""

import math

import numpy as np

from fasttri.kernels.compiler import allocating_kernel, inlined

#: The series is used if the weights' range is below this times the order of the difference.
_CLUSTER_WIDTH = 2.0


@inlined
def _sum_taylor_series(weights: np.ndarray, first: int, last: int, terms: np.ndarray) -> float:
    """Return the divided difference of exp at the sorted `weights[first : last + 1]`."""
    order = last - first
    value = 1.0
    for index in range(order + 1):
        terms[index] = 1.0
    power = 0
    while terms[order] > 1e-18 * value:
        power += 1
        partial_sum = 0.0
        for index in range(order + 1):
            partial_sum += (
                (weights[first + index] - weights[first]) * terms[index] / (order + power)
            )
            terms[index] = partial_sum
        value += partial_sum
    return value * math.exp(weights[first]) / math.gamma(order + 1.0)


@allocating_kernel
def compute_log_simplex_integral(
    simplex: np.void, vertices: np.ndarray, tilt: np.ndarray, moment: int
) -> float:
    """Return ln of the integral over `simplex` of exp(surface + `tilt` . position).

    Unless `moment` is -1, the integrand is multiplied by that corner's barycentric coordinate,
    which repeats the corner's weight in the divided difference.

    Parameters
    ----------
    simplex
        A simplex record whose corners index `vertices`.
    vertices
        Shape (n_vertices, D + 1). Each vertex's unit coordinates, then its weight (log rate).
    tilt
        Shape (D,). The slopes of the log Jacobian in unit coordinates.
    moment
        A corner index within the simplex, from 0 to D, or -1 for the unweighted integral.

    Returns
    -------
    float
        ln of the integral with respect to unit coordinates.
    """
    n_axes = len(tilt)
    size = n_axes + 1 + (moment >= 0)
    scratch = np.empty((3, size))
    weights, table, terms = scratch[0], scratch[1], scratch[2]
    for count in range(size):
        corner = simplex["corners"][count if count <= n_axes else moment]
        weight = vertices[corner, n_axes]
        for axis in range(n_axes):
            weight += tilt[axis] * vertices[corner, axis]
        position = count
        while position > 0 and weights[position - 1] > weight:
            weights[position] = weights[position - 1]
            position -= 1
        weights[position] = weight
    max_weight = weights[size - 1]
    for index in range(size):
        weights[index] -= max_weight
        table[index] = math.exp(weights[index])
    for order in range(1, size):
        for first in range(size - order):
            gap = weights[first + order] - weights[first]
            if gap > _CLUSTER_WIDTH * order:
                table[first] = (table[first + 1] - table[first]) / gap
            else:
                table[first] = _sum_taylor_series(weights, first, first + order, terms)
    return max_weight + math.log(table[0]) + math.log(simplex["content"])


@allocating_kernel
def compute_log_integrals(
    simplices: np.ndarray, vertices: np.ndarray, tilt: np.ndarray
) -> np.ndarray:
    """Return `compute_log_simplex_integral` of each simplex.

    Parameters
    ----------
    simplices
        Shape (n_simplices,). Simplex records whose corners index `vertices`.
    vertices
        Shape (n_vertices, D + 1). Each vertex's unit coordinates, then its weight (log rate).
    tilt
        Shape (D,). The slopes of the log Jacobian in unit coordinates.

    Returns
    -------
    ndarray of shape (n_simplices,)
        ln of each integral with respect to unit coordinates.
    """
    values = np.empty(len(simplices))
    for index in range(len(simplices)):
        values[index] = compute_log_simplex_integral(simplices[index], vertices, tilt, -1)
    return values


@allocating_kernel
def compute_integral_gradient(
    simplices: np.ndarray, vertices: np.ndarray, tilt: np.ndarray, log_volume: float
) -> np.ndarray:
    """Return the gradient of exp(`log_volume`) * integral with respect to the vertex weights.

    Parameters
    ----------
    simplices
        Shape (n_simplices,). Simplex records whose corners index `vertices`.
    vertices
        Shape (n_vertices, D + 1). Each vertex's unit coordinates, then its weight (log rate).
    tilt
        Shape (D,). The slopes of the log Jacobian in unit coordinates.
    log_volume
        The log Jacobian from unit to physical coordinates, at the unit origin.

    Returns
    -------
    ndarray of shape (n_vertices,)
        The derivatives of the scaled integral over all `simplices`.
    """
    gradient = np.zeros(len(vertices))
    for simplex in simplices:
        for index, corner in enumerate(simplex["corners"]):
            log_moment = compute_log_simplex_integral(simplex, vertices, tilt, index)
            gradient[corner] += math.exp(log_moment + log_volume)
    return gradient


@allocating_kernel
def draw_points(corners: np.ndarray, vertices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one point from exp(surface) in each simplex by rejection sampling.

    Relative to the corner of largest weight, the other barycentric coordinates are independent
    exponentials, conditioned on a sum of at most 1. `corners` is (n, D + 1); the result is (n, D).

    Parameters
    ----------
    corners
        Shape (n, D + 1). The indices in `vertices` of each simplex's corners.
    vertices
        Shape (n_vertices, D + 1). Each vertex's unit coordinates, then its weight (log rate).
    rng
        The random number generator; its state advances.

    Returns
    -------
    ndarray of shape (n, D)
        The points, in unit coordinates.
    """
    n_axes = corners.shape[1] - 1
    points = np.empty((len(corners), n_axes))
    for row in range(len(corners)):
        max_corner = corners[row, 0]
        for corner in corners[row]:
            if vertices[corner, n_axes] > vertices[max_corner, n_axes]:
                max_corner = corner
        coordinate_sum = np.inf
        while coordinate_sum > 1.0:
            coordinate_sum = 0.0
            for axis in range(n_axes):
                points[row, axis] = vertices[max_corner, axis]
            for corner in corners[row]:
                if corner == max_corner or coordinate_sum > 1.0:
                    continue
                weight_difference = min(
                    vertices[corner, n_axes] - vertices[max_corner, n_axes], -1e-100
                )
                fraction = (
                    math.log1p(rng.random() * math.expm1(weight_difference)) / weight_difference
                )
                coordinate_sum += fraction
                for axis in range(n_axes):
                    points[row, axis] += fraction * (
                        vertices[corner, axis] - vertices[max_corner, axis]
                    )
    return points
