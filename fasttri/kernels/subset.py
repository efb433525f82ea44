"""Sums and surrogate likelihoods on a balanced stratified subsample of rows.

The subsample approximates each group's Σ y and Σ y², with y = weight * factors, as functions of the
hyperparameters.
"""

import math
from typing import NamedTuple

import numpy as np

from fasttri.kernels.cells import Scoring, compute_surrogate_log_likelihood
from fasttri.kernels.compiler import inlined, kernel
from fasttri.kernels.factors import compute_factor_product, fill_constants
from fasttri.kernels.simd import exp, fill, load, reduce_sum, store, width

#: This many blocks stay in the first-level cache while all points of a batch are evaluated.
_TILE_SIZE = 4
#: The reciprocal of a smaller sum may overflow in single precision.
_MIN_SUM = 1e-30


class Subset(NamedTuple):
    """Blocks of rows, each block of one group."""

    features: np.ndarray
    selection: np.ndarray
    mask: int  # the models of the selection that are not yet in the weights
    weights: np.ndarray
    squares: np.ndarray  # the multiplier of each row's y^2
    groups: np.ndarray


@inlined
def _add_residual(error: np.ndarray, residuals: np.ndarray, row: int, sign: float) -> None:
    for start in range(0, len(error), width(error)):
        store(error, (start,), load(error, (start,)) + load(residuals, (row, start)) * sign)


@inlined
def _compute_squared_error(error: np.ndarray, residuals: np.ndarray, row: int) -> float:
    squares = fill(error, 0.0)
    for start in range(0, len(error), width(error)):
        total = load(error, (start,)) + load(residuals, (row, start))
        squares += total * total
    return reduce_sum(squares)


@kernel
def balance_subset(
    residuals: np.ndarray, candidate_count: int, error: np.ndarray, selected: np.ndarray
) -> None:
    """Select one candidate per stratum by coordinate descent on the squared total error.

    Each selection compensates for the others, so the error decreases much faster than with random
    sampling.

    Parameters
    ----------
    residuals
        Shape (n_strata * `candidate_count`, n_features), with n_features a multiple of the SIMD
        width. The candidates of a stratum are consecutive.
    candidate_count
        The number of candidates in each stratum.
    error
        Shape (n_features,), of the same type. The selected residuals are added to it in place.
    selected
        Shape (n_strata,). Overwritten with the row of each selected candidate.
    """
    for sweep in range(3):
        for stratum in range(len(selected)):
            if sweep:
                _add_residual(error, residuals, selected[stratum], -1.0)
            min_squared_error, selected[stratum] = np.inf, stratum * candidate_count
            for row in range(stratum * candidate_count, (stratum + 1) * candidate_count):
                squared_error = _compute_squared_error(error, residuals, row)
                if squared_error < min_squared_error:
                    selected[stratum], min_squared_error = row, squared_error
            _add_residual(error, residuals, selected[stratum], 1.0)


@kernel
def compute_subset_sums(
    subset: Subset, parameters: np.ndarray, constants: np.ndarray, sums: np.ndarray
) -> None:
    """Write each group's sums of y = weights * factors and of y², for a batch of hyperparameters.

    Parameters
    ----------
    subset
        The subsample. The blocks of each group must be contiguous.
    parameters
        Shape (n_points, n_parameters). Each row is as `fill_constants` takes it.
    constants
        Shape (n_points, n_constants). A workspace.
    sums
        Shape (n_points, 2, n_groups). Overwritten with Σ y and Σ y² * `subset.squares`.
    """
    features, selection, mask, weights, squares, groups = subset
    for point in range(len(parameters)):
        fill_constants(selection, parameters[point], constants[point])
    sums[:] = 0.0
    first, zero = 0, fill(weights, 0.0)
    for stop in range(1, len(weights) + 1):
        if stop < len(weights) and groups[stop] == groups[first] and stop - first < _TILE_SIZE:
            continue
        for point in range(len(parameters)):
            sum_y = sum_y_squared = zero
            for block in range(first, stop):
                for start in range(0, weights.shape[1], width(weights)):
                    exponent, multiplier = compute_factor_product(
                        selection, mask, features, block, start, constants[point]
                    )
                    y = load(weights, (block, start)) * multiplier * exp(exponent)
                    sum_y += y
                    sum_y_squared += y * y * load(squares, (block, start))
            sums[point, 0, groups[first]] += reduce_sum(sum_y)
            sums[point, 1, groups[first]] += reduce_sum(sum_y_squared)
        first = stop


@kernel
def accumulate_squared_fractions(
    values: np.ndarray, groups: np.ndarray, sums: np.ndarray, squared_fractions: np.ndarray
) -> None:
    """Sum `values` by block, and accumulate the square of each row's fraction of its group.

    Parameters
    ----------
    values, groups
        Shapes (n_blocks, size) and (n_blocks,). The blocks of each group must be contiguous.
    sums
        Shape (n_blocks,). Overwritten.
    squared_fractions
        With the shape and type of `values`. Incremented in place.
    """
    first, group_sum = 0, 0.0
    for last in range(len(values)):
        total = fill(values, 0.0)
        for start in range(0, values.shape[1], width(values)):
            total += load(values, (last, start))
        sums[last] = reduce_sum(total)
        group_sum += sums[last]
        if last + 1 < len(values) and groups[last + 1] == groups[last]:
            continue
        if _MIN_SUM < group_sum < np.inf:
            scale = fill(values, 1.0 / group_sum)
            for block in range(first, last + 1):
                for start in range(0, values.shape[1], width(values)):
                    fraction = load(values, (block, start)) * scale
                    previous = load(squared_fractions, (block, start))
                    store(squared_fractions, (block, start), previous + fraction * fraction)
        first, group_sum = last + 1, 0.0


@kernel
def compute_scores(
    sums: np.ndarray, n_detected: float, scoring: Scoring, beta: float, scores: np.ndarray
) -> None:
    """Write the surrogate's `beta` ln L at each point, at the intercept that gives `n_detected`.

    Parameters
    ----------
    sums
        Shape (n_points, 2, n_groups): Σ y and Σ y² of each event, then of the injections.
    n_detected, scoring, beta
        N_det, the constants of the surrogate ln L, and the inverse temperature.
    scores
        Shape (n_points,). Overwritten; -inf where a sum underflows or overflows.
    """
    for point in range(len(sums)):
        score = compute_surrogate_log_likelihood(sums[point], n_detected, scoring, beta)[0]
        if scoring.inverse_generated > 0.0:
            score -= beta * scoring.n_events * math.log(sums[point, 0, scoring.n_events])
        scores[point] = score if math.isfinite(score) else -np.inf
