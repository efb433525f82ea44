"""The surrogate likelihood: a float32 quadrature on a few thousand cells instead of all rows.

    ln L = Σ_events ln(Σ_cells y) - N_det,  y = exp(surface + log weight)

A cell is a contiguous range of rows, reduced to one point. The surface and the sums are cached per
block of cells, so a move recomputes only the blocks that overlap its new simplices.
"""

import math
from typing import NamedTuple

import numpy as np

from fasttri.kernels.blocks import PAGE, evaluate_blocks, find_overlapping_blocks, pop_lowest_bit
from fasttri.kernels.compiler import inlined, inner_kernel, kernel
from fasttri.kernels.integral import compute_log_simplex_integral
from fasttri.kernels.mesh import N_SIMPLICES, Mesh
from fasttri.kernels.simd import exp, fill, load, maximum, reduce_log_sum, reduce_sum, store, width

#: Cells per block. Each group is padded to whole blocks.
CELL_BLOCK = 32
# Above the variance threshold the surrogate decays as a power law, as does the probability that it
# overestimates the variance by that factor. A steeper decay trapped chains in such states.
_PENALTY_POWER = 1.5
_PENALTY_SLOPE = 2.0
#: The penalty on an event at twice its bound. A few cells estimate its variance only roughly.
_EVENT_PENALTY_SLOPE = 12.0


class Cells(NamedTuple):
    """The cell data, which are constant during mesh updates."""

    points: np.ndarray  # (n_blocks, D, CELL_BLOCK)
    log_weights: np.ndarray  # (n_blocks, CELL_BLOCK)
    squares: np.ndarray  # a cell's sum of y^2, over the square of its sum of y
    boxes: np.ndarray
    groups: np.ndarray


class CellCache(NamedTuple):
    """The surface on the cells. Index 0 is the current state and 1 the proposal."""

    values: np.ndarray  # (2, n_blocks, CELL_BLOCK)
    block_sums: np.ndarray  # (2, n_blocks, 2)
    touched: np.ndarray  # for each page, the blocks in which the two differ
    sums: np.ndarray  # (2, 2, n_groups): the sums of y and y^2


class Scoring(NamedTuple):
    """The constants that convert group sums to a surrogate log likelihood."""

    n_events: int
    base_variance: float  # the sum of 1 / n_j
    detection_scale: float  # N_det over the injections' sum, or over the surface's integral
    inverse_generated: float  # 1 / N_gen; 0 without injections
    soft_cut: float  # the variance above which the penalty applies
    max_event_variance: float  # the same for each event's term
    softness: float  # the typical relative error of the surrogate's variance
    extra_penalty_slope: float  # added per unit of variance / `soft_cut` above 1
    marginalizes_intercept: bool  # whether the intercept of the log rate is marginalised


class Surrogate(NamedTuple):
    """The cells, cache and constants that define the surrogate ln L of a mesh."""

    cells: Cells
    cache: CellCache
    scoring: Scoring
    tilt: np.ndarray


@kernel
def compute_selection_terms(
    n_detected: float, relative_variance: float, n_events: int, marginalize_intercept: bool
) -> tuple[float, float]:
    """Return the selection term to subtract from ln L, and its contribution to the variance.

    If `marginalize_intercept` is true, the resulting ln L and variance do not depend on the
    intercept of the log rate.

    Parameters
    ----------
    n_detected
        The expected number of detections, N_det.
    relative_variance
        The Monte Carlo variance of N_det, divided by N_det².
    n_events
        The number of observed events.
    marginalize_intercept
        Whether the intercept of the log rate is marginalised.

    Returns
    -------
    selection : float
        `n_events` * ln N_det if `marginalize_intercept` (inf if N_det is 0), otherwise N_det.
    variance : float
        The Monte Carlo variance of `selection`.
    """
    if marginalize_intercept:
        # An N_det that underflows to 0 must give ln L = -inf, not +inf.
        selection = n_events * math.log(n_detected) if n_detected > 0.0 else np.inf
        return selection, n_events**2 * relative_variance
    return n_detected, n_detected**2 * relative_variance if relative_variance else 0.0


@kernel
def compute_surrogate_log_likelihood(
    sums: np.ndarray, n_detected: float, scoring: Scoring, beta: float
) -> tuple[float, float]:
    """Return the tempered, penalised surrogate ln L, up to a constant, and its variance.

    The variance penalty is smooth, because a hard threshold would exclude states that the exact
    likelihood allows.

    Parameters
    ----------
    sums
        Shape (2, n_groups): Σ y and Σ y² of each event, then of the injections.
    beta
        The inverse temperature.

    Returns
    -------
    log_likelihood : float
        `beta` * ln L minus the variance penalty.
    variance : float
        The Monte Carlo variance of the untempered ln L.
    """
    n_events = scoring.n_events
    variance_vector, product, log_product = fill(sums, 0.0), fill(sums, 1.0), 0.0
    excess_vector, event_bound = fill(sums, 0.0), scoring.max_event_variance
    n_vectorized = n_events - n_events % width(sums)
    for start in range(0, n_vectorized, width(sums)):
        sum_y = load(sums, (0, start))
        event_variances = load(sums, (1, start)) / (sum_y * sum_y)
        variance_vector += event_variances
        excess_vector += maximum(event_variances - event_bound, 0.0)
        product *= sum_y
        # Sums stay within e^±45, so a product of 15 needs one log, and cannot overflow.
        if start // width(sums) % 15 == 14:
            log_product += reduce_log_sum(product)
            product = fill(sums, 1.0)
    log_product += reduce_log_sum(product)
    variance = reduce_sum(variance_vector) - scoring.base_variance
    event_excess = reduce_sum(excess_vector)
    for event in range(n_vectorized, n_events):
        event_variance = sums[1, event] / sums[0, event] ** 2
        variance += event_variance
        event_excess += max(event_variance - event_bound, 0.0)
        log_product += math.log(sums[0, event])
    relative_variance = 0.0
    if scoring.inverse_generated > 0.0:
        relative_variance = sums[1, n_events] / sums[0, n_events] ** 2 - scoring.inverse_generated
    selection, selection_variance = compute_selection_terms(
        n_detected, relative_variance, n_events, scoring.marginalizes_intercept
    )
    variance += selection_variance
    excess = max(variance / scoring.soft_cut - 1.0, 0.0)
    penalty = _PENALTY_POWER * math.log1p(excess / scoring.softness)
    penalty += (_PENALTY_SLOPE + scoring.extra_penalty_slope) * excess
    penalty += _EVENT_PENALTY_SLOPE * event_excess / event_bound
    return beta * (log_product - selection) - penalty, variance


@inlined
def sum_block(cells: Cells, values: np.ndarray, block: int) -> tuple[float, float]:
    """Return Σ y and Σ y² over `block`, for the surface `values`.

    Parameters
    ----------
    cells
        Provides `log_weights` and `squares`.
    values
        Shape (n_blocks, CELL_BLOCK). The surface (log rate) at each cell.
    block
        The block index.

    Returns
    -------
    sum_y, sum_y_squared : float
        The sums of y and of y² * `cells.squares`, with y = exp(`values` + `cells.log_weights`).
    """
    sum_y = sum_y_squared = fill(values, 0.0)
    for start in range(0, CELL_BLOCK, width(values)):
        y = exp(load(values, (block, start)) + load(cells.log_weights, (block, start)))
        sum_y += y
        sum_y_squared += y * y * load(cells.squares, (block, start))
    return reduce_sum(sum_y), reduce_sum(sum_y_squared)


@inner_kernel
def update_cells(mesh: Mesh, first_simplex: int, cells: Cells, cache: CellCache) -> None:
    """Update the proposal's surface and sums for the simplices from `first_simplex` onwards.

    Parameters
    ----------
    mesh
        The proposed mesh.
    first_simplex
        The index of the first new simplex; 0 for a full update.
    cells
        The cells at which the surface is evaluated.
    cache
        Modified in place: `touched`, and index 1 of `values`, `block_sums` and `sums`.
    """
    values, block_sums, sums = cache.values[1], cache.block_sums[1], cache.sums[1]
    if first_simplex == 0:  # a full update also resets the accumulated rounding error
        block_sums[:], sums[:] = 0.0, 0.0
    for index in range(first_simplex, mesh.sizes[N_SIMPLICES]):
        simplex = mesh.simplices[index]
        if simplex.alive:
            for page in range(len(cells.boxes)):
                blocks = find_overlapping_blocks(simplex, cells.boxes, page)
                cache.touched[page] |= blocks
                evaluate_blocks(
                    simplex, blocks, cells.points, page, values, page * PAGE, CELL_BLOCK
                )
    for page in range(len(cells.boxes)):
        blocks = cache.touched[page]
        while blocks:
            block_index, blocks = pop_lowest_bit(blocks)
            block = page * PAGE + block_index
            for moment, value in enumerate(sum_block(cells, values, block)):
                sums[moment, cells.groups[block]] += value - block_sums[block, moment]
                block_sums[block, moment] = value


@inner_kernel
def compute_expected_detections(
    mesh: Mesh, first_simplex: int, cache: CellCache, scoring: Scoring, tilt: np.ndarray
) -> float:
    """Return the proposal's N_det, from the injection cells or else from the exact integral.

    Parameters
    ----------
    mesh
        The proposed mesh. Without injections, each new simplex's `integral` is set in place.
    first_simplex
        The index of the first new simplex. Earlier simplices reuse their stored `integral`.
    cache, scoring
        The sums from `update_cells`, and the constants that scale them.
    tilt
        Shape (D,). The slopes of the log Jacobian in unit coordinates. Unused with injections.

    Returns
    -------
    float
        The expected number of detections.
    """
    if scoring.inverse_generated > 0.0:
        return scoring.detection_scale * cache.sums[1, 0, scoring.n_events]
    integral = 0.0
    for index in range(mesh.sizes[N_SIMPLICES]):
        simplex = mesh.simplices[index]
        if simplex.alive:
            if index >= first_simplex:
                simplex.integral = math.exp(
                    compute_log_simplex_integral(simplex, mesh.vertices, tilt, -1)
                )
            integral += simplex.integral
    return scoring.detection_scale * integral


@inner_kernel
def commit_or_revert(cache: CellCache, accepted: bool) -> None:
    """Copy the cached proposal to the current state if `accepted`, otherwise the reverse.

    Parameters
    ----------
    cache
        Modified in place: both states become equal, and `touched` is cleared.
    accepted
        Whether the proposal was accepted.
    """
    source, target = (1, 0) if accepted else (0, 1)
    values, block_sums, sums = cache.values, cache.block_sums, cache.sums
    for moment in range(2):
        for group in range(sums.shape[2]):
            sums[target, moment, group] = sums[source, moment, group]
    for page in range(len(cache.touched)):
        blocks, cache.touched[page] = cache.touched[page], 0
        while blocks:
            block_index, blocks = pop_lowest_bit(blocks)
            block = page * PAGE + block_index
            for start in range(0, CELL_BLOCK, width(values)):
                store(values, (target, block, start), load(values, (source, block, start)))
            for moment in range(2):
                block_sums[target, block, moment] = block_sums[source, block, moment]
