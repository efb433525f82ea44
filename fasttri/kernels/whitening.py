"""Whitening of one term's weights w by a Gaussian approximation of their marginal posterior.

    U^T U = prior precision + curvature,  z = U (w - mean)

The curvature is that of the expansion of ln L, with the weights of the term's partners integrated
out. At these sizes explicit loops are several times faster than calls of LAPACK from Python.
"""

import math
from typing import NamedTuple

import numpy as np

from fasttri.kernels.compiler import allocating_kernel, inner_kernel
from fasttri.kernels.prior import MeshPrior, fill_precision


class Partners(NamedTuple):
    """The Gaussian approximation of the m weights that compensate for a change of the term."""

    root: np.ndarray  # (m, m): the upper Cholesky factor R of their precision
    prior_precision: np.ndarray  # (m, m)
    slopes: np.ndarray  # (m, rank): beta R^-T times their slopes
    residuals: np.ndarray  # (rank,): the expansion's targets, less their mean's contribution
    uncoupled_weights: np.ndarray  # (m,): their values if the term were zero


@inner_kernel
def _factorize(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite the upper triangle of `matrix` with U, and `vector` with U^-T `vector`."""
    for row in range(len(matrix)):
        pivot_row, inverse = matrix[row, row:], 1.0 / math.sqrt(matrix[row, row])
        for column in range(len(pivot_row)):
            pivot_row[column] *= inverse
        vector[row] *= inverse
        for other in range(row + 1, len(matrix)):
            source, target, factor = matrix[row, other:], matrix[other, other:], matrix[row, other]
            for column in range(len(source)):
                target[column] -= factor * source[column]
            vector[other] -= factor * vector[row]


@inner_kernel
def _dot(first: np.ndarray, second: np.ndarray, start: int) -> float:
    total = 0.0
    for index in range(start, len(second)):
        total += first[index] * second[index]
    return total


@inner_kernel
def _solve_upper(root: np.ndarray, vector: np.ndarray) -> None:
    for row in range(len(vector) - 1, -1, -1):
        vector[row] = (vector[row] - _dot(root[row], vector, row + 1)) / root[row, row]


@allocating_kernel
def transform_weights(
    prior: MeshPrior,
    vertices: np.ndarray,
    slopes: np.ndarray,
    gradient: np.ndarray,
    partners: Partners,
    beta: float,
    is_whitening: bool,
    whitened: np.ndarray,
    weights: np.ndarray,
    partner_weights: np.ndarray,
) -> float:
    """Compute `weights` and `partner_weights` from z = `whitened`, or the reverse.

    Parameters
    ----------
    prior, vertices
        The term's prior at its scale, and its (n, D + 1) vertices, whose weights are ignored.
    slopes, gradient
        The term's part of the expansion, of shapes (n, rank) and (n,).
    partners, beta
        Their approximation at that inverse temperature.
    is_whitening
        If true, the outputs are `whitened` and `partners.uncoupled_weights`.

    Returns
    -------
    float
        ln of the priors of both sets of weights over the term's approximate density, up to a
        constant of the partners. It is NaN if the factorisation fails.
    """
    count, zero = len(vertices), np.int64(0)
    exponent = fill_precision(prior, vertices, count)
    coupling = np.dot(partners.slopes, slopes.T)
    root, correction = np.dot(slopes, slopes.T), np.dot(coupling.T, coupling)
    center, response = np.empty(count), np.empty(len(coupling))
    for row in range(count):
        center[row] = beta * (gradient[row] + _dot(slopes[row], partners.residuals, zero))
        for column in range(count):
            curvature = beta * root[row, column] - correction[row, column]
            root[row, column] = curvature + prior.precision[row, column]
    _factorize(root, center)
    if is_whitening:
        for row in range(count):
            whitened[row] = _dot(root[row], weights, np.int64(row)) - center[row]
    else:
        for row in range(count):
            weights[row] = whitened[row] + center[row]
        _solve_upper(root, weights)
    for row in range(count):
        exponent += weights[row] * _dot(prior.precision[row], weights, zero) - whitened[row] ** 2
        exponent += 2.0 * math.log(root[row, row])
    for row in range(len(response)):
        response[row] = _dot(coupling[row], weights, zero)
    _solve_upper(partners.root, response)
    for row in range(len(response)):
        if is_whitening:
            partners.uncoupled_weights[row] = partner_weights[row] + response[row]
        else:
            partner_weights[row] = partners.uncoupled_weights[row] - response[row]
    for row in range(len(response)):
        exponent += partner_weights[row] * _dot(
            partners.prior_precision[row], partner_weights, zero
        )
    return -exponent / 2.0
