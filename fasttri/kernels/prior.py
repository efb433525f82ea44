"""Conditional prior of one vertex weight given the others: uniform or Gaussian process.

With x in the unit box and u = x - 1/2, the Gaussian weights have the covariance

    Σ_axes (slope² u u' + curvature² u² u'²)  +  scale² exp(-|(x - x') / length|).

Its inverse, the precision, receives a rank-one update after each accepted move.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fasttri.kernels.compiler import inlined, inner_kernel, kernel
from fasttri.kernels.simd import load, store, width

#: Added to the correlation of a vertex with itself, for nodes that nearly coincide.
NUGGET = 1e-4
# Rows of `MeshPrior.shape`.
INVERSE_LENGTH, SLOPE, CURVATURE = range(3)


class MeshPrior(NamedTuple):
    """One mesh's prior at a given scale. The last two arrays are zero past the last vertex."""

    min_nodes: int
    max_nodes: int
    min_weight: float  # of the uniform distribution
    max_weight: float
    scale: float  # of the Gaussian distribution; 0 selects the uniform one
    shape: np.ndarray  # (3, D)
    precision: np.ndarray  # (n, n), rows padded to whole SIMD vectors
    regression: np.ndarray  # (2, n): the latest regression coefficients and conditional variance


class Conditional(NamedTuple):
    """Normal(mean=`first`, std=`second`) or Uniform(`first`, `second`) vertex weight."""

    is_normal: bool
    first: float
    second: float
    unit: float  # the scale of random-walk steps of the weight


@inlined
def compute_inverse_density(distribution: Conditional, weight: float) -> float:
    """Return 1 / density at `weight`, which is infinite outside the support.

    Parameters
    ----------
    distribution, weight
        The conditional prior and the vertex weight, in natural-log units.

    Returns
    -------
    float
        The reciprocal of the probability density, in the units of `weight`.
    """
    if distribution.is_normal:
        z_score = (weight - distribution.first) / distribution.second
        return distribution.second * math.sqrt(2.0 * math.pi) * math.exp(0.5 * z_score**2)
    return (
        distribution.second - distribution.first
        if distribution.first <= weight <= distribution.second
        else np.inf
    )


@inlined
def draw_weight(distribution: Conditional, rng: Generator) -> float:
    """Draw one weight from `distribution`.

    Parameters
    ----------
    distribution, rng
        The conditional prior and the random number generator.

    Returns
    -------
    float
        A vertex weight, in natural-log units.
    """
    if distribution.is_normal:
        return distribution.first + distribution.second * rng.standard_normal()
    return distribution.first + rng.random() * (distribution.second - distribution.first)


@inlined
def _compute_covariance(prior: MeshPrior, vertices: np.ndarray, first: int, second: int) -> float:
    shape, trend, squared_distance = prior.shape, 0.0, 0.0
    for axis in range(shape.shape[1]):
        x, other = vertices[first, axis], vertices[second, axis]
        product = (x - 0.5) * (other - 0.5)
        trend += product * (shape[SLOPE, axis] ** 2 + product * shape[CURVATURE, axis] ** 2)
        squared_distance += ((x - other) * shape[INVERSE_LENGTH, axis]) ** 2
    return trend + prior.scale**2 * (
        math.exp(-math.sqrt(squared_distance)) + NUGGET * (first == second)
    )


@inlined
def _add_scaled_row(
    target: np.ndarray,
    target_row: int,
    source: np.ndarray,
    source_row: int,
    multiplier: float,
    n_columns: int,
) -> None:
    for start in range(0, n_columns, width(target)):
        store(
            target,
            (target_row, start),
            load(target, (target_row, start)) + load(source, (source_row, start)) * multiplier,
        )


@inlined
def compute_conditional(
    prior: MeshPrior, vertices: np.ndarray, n_vertices: int, vertex: int
) -> Conditional:
    """Return the conditional prior of an existing `vertex`, from its row of the precision.

    Parameters
    ----------
    prior
        The mesh's prior. If it is Gaussian, `prior.precision` must include `vertex`.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.
    n_vertices, vertex
        The vertex count in the precision, and an index below it.

    Returns
    -------
    Conditional
        The distribution of the weight given all other weights; uniform if `prior.scale` is 0.
    """
    if prior.scale == 0.0:
        return Conditional(False, prior.min_weight, prior.max_weight, 1.0)
    row, weight_column, precision_product = prior.precision[vertex], vertices.shape[1] - 1, 0.0
    for other in range(n_vertices):
        precision_product += row[other] * vertices[other, weight_column]
    std = 1.0 / math.sqrt(row[vertex])
    return Conditional(
        True, vertices[vertex, weight_column] - precision_product / row[vertex], std, std
    )


@inner_kernel
def predict(prior: MeshPrior, vertices: np.ndarray, n_vertices: int, vertex: int) -> Conditional:
    """Return the prior of `vertex` at a new position, given the other first `n_vertices`.

    Parameters
    ----------
    prior
        If it is Gaussian, `prior.regression` is overwritten for use by `add_vertex`.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.
    n_vertices, vertex
        The vertex count in the precision, and the index of the row with the new position. `vertex`
        equals `n_vertices` for a new vertex.

    Returns
    -------
    Conditional
        The distribution of the weight given all other weights; uniform if `prior.scale` is 0.
    """
    if prior.scale == 0.0:
        return Conditional(False, prior.min_weight, prior.max_weight, 1.0)
    precision, regression = prior.precision, prior.regression
    regression[0, :] = 0.0
    for other in range(n_vertices):
        covariance = 0.0 if other == vertex else _compute_covariance(prior, vertices, vertex, other)
        regression[1, other] = covariance
        _add_scaled_row(regression, 0, precision, other, covariance, n_vertices)
    if vertex < n_vertices:  # marginalise the vertex at its old position
        multiplier = -regression[0, vertex] / precision[vertex, vertex]
        _add_scaled_row(regression, 0, precision, vertex, multiplier, n_vertices)
        regression[0, vertex] = 0.0
    mean, variance = 0.0, _compute_covariance(prior, vertices, vertex, vertex)
    for other in range(n_vertices):
        mean += regression[0, other] * vertices[other, vertices.shape[1] - 1]
        variance -= regression[0, other] * regression[1, other]
    regression[1, 0] = variance
    return Conditional(True, mean, math.sqrt(variance), math.sqrt(variance))


@inner_kernel
def add_vertex(prior: MeshPrior, n_vertices: int, vertex: int) -> None:
    """Add the most recently predicted `vertex` to the precision; `n_vertices` includes it.

    Parameters
    ----------
    prior
        `prior.precision` and `prior.regression` are modified in place, unless the prior is uniform.
    n_vertices, vertex
        The vertex count, and the index passed to `predict`, whose row and column must be zero.
    """
    if prior.scale > 0.0:
        regression = prior.regression
        regression[0, vertex] = -1.0
        inverse = 1.0 / regression[1, 0]
        for row in range(n_vertices):
            _add_scaled_row(
                prior.precision, row, regression, 0, regression[0, row] * inverse, n_vertices
            )


@inner_kernel
def remove_vertex(prior: MeshPrior, n_vertices: int, vertex: int) -> None:
    """Marginalise `vertex` out of the precision, and zero its row and column.

    Parameters
    ----------
    prior
        `prior.precision` is modified in place, unless the prior is uniform.
    n_vertices, vertex
        The vertex count before the removal, and the index to remove.
    """
    if prior.scale > 0.0:
        precision = prior.precision
        inverse = -1.0 / precision[vertex, vertex]
        for row in range(n_vertices):
            if row != vertex:
                _add_scaled_row(
                    precision, row, precision, vertex, precision[vertex, row] * inverse, n_vertices
                )
                precision[row, vertex] = 0.0
        precision[vertex, :n_vertices] = 0.0


@inner_kernel
def renumber_last(prior: MeshPrior, n_vertices: int, vertex: int) -> None:
    """Move the last row and column of the precision to those of the removed `vertex`.

    Parameters
    ----------
    prior
        `prior.precision` is modified in place, unless the prior is uniform.
    n_vertices, vertex
        The vertex count before the removal, and the index passed to `remove_vertex`.
    """
    if prior.scale > 0.0:
        precision, last = prior.precision, n_vertices - 1
        for other in range(n_vertices):
            precision[vertex, other], precision[last, other] = precision[last, other], 0.0
        for other in range(n_vertices):
            precision[other, vertex], precision[other, last] = precision[other, last], 0.0


@kernel
def fill_precision(prior: MeshPrior, vertices: np.ndarray, n_vertices: int) -> float:
    """Recompute the precision of the first `n_vertices`; return ln det of their covariance.

    Parameters
    ----------
    prior
        `prior.precision` and `prior.regression` are overwritten, unless the prior is uniform.
    vertices
        Shape (n, D + 1): position in the unit box, then weight.
    n_vertices
        The number of leading rows of `vertices` to use.

    Returns
    -------
    float
        The log determinant, or 0 if the prior is uniform.
    """
    log_determinant = 0.0
    if prior.scale > 0.0:
        prior.precision[:] = 0.0
        for vertex in range(n_vertices):
            log_determinant += 2.0 * math.log(predict(prior, vertices, vertex, vertex).second)
            add_vertex(prior, vertex + 1, vertex)
    return log_determinant
