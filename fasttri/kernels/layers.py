"""Additive terms on one set of cells: the surface, its surrogate ln L and the gradient of that.

A layer holds one term's values, with shape (n_blocks, CELL_BLOCK).
"""

import math

import numpy as np

from fasttri.kernels.blocks import PAGE, evaluate_blocks, find_overlapping_blocks
from fasttri.kernels.cells import (
    CELL_BLOCK,
    Cells,
    Scoring,
    compute_surrogate_log_likelihood,
    sum_block,
)
from fasttri.kernels.compiler import kernel
from fasttri.kernels.simd import exp, load, store, width

#: Of the potential that stands for the variance cut in gradients, in units of the cut.
_CUT_SLOPE, _CUT_WIDTH = 15.0, 0.05


@kernel
def fill_layer(simplices: np.ndarray, cells: Cells, layer: np.ndarray) -> None:
    """Evaluate one mesh at every cell.

    Parameters
    ----------
    simplices
        Shape (n_simplices,). The simplex records of one term's mesh.
    cells
        The cells at which the mesh is evaluated.
    layer
        Shape (n_blocks, CELL_BLOCK). Overwritten in place with the term's log rate.
    """
    for simplex in simplices:
        for page in range(len(cells.boxes)):
            blocks = find_overlapping_blocks(simplex, cells.boxes, page)
            evaluate_blocks(simplex, blocks, cells.points, page, layer, page * PAGE, CELL_BLOCK)


@kernel
def add_layers(
    base: np.ndarray, layers: np.ndarray, term_indices: np.ndarray, out: np.ndarray
) -> None:
    """Write `base` plus the sum of `layers[term_indices]` to `out`.

    Parameters
    ----------
    base
        Shape (n_blocks, CELL_BLOCK). The additive offset of each cell.
    layers
        Shape (n_terms, n_blocks, CELL_BLOCK). Each term's log rate.
    term_indices
        Shape (n_selected,). The indices of the layers to add.
    out
        Shape (n_blocks, CELL_BLOCK). Overwritten in place.
    """
    for block in range(len(base)):
        for start in range(0, CELL_BLOCK, width(base)):
            value = load(base, (block, start))
            for term in term_indices:
                value += load(layers, (term, block, start))
            store(out, (block, start), value)


@kernel
def score_values(
    cells: Cells,
    values: np.ndarray,
    scoring: Scoring,
    beta: float,
    integral: float,
    sums: np.ndarray,
) -> float:
    """Return the surrogate log likelihood of a surface, and fill `sums`.

    `integral` is used only without injections.

    Parameters
    ----------
    cells, scoring
        The cell data and the constants of the surrogate.
    values
        Shape (n_blocks, CELL_BLOCK). The surface (log rate) at each cell.
    beta
        The inverse temperature.
    integral
        The expected number of detections, N_det; `scoring.detection_scale` is not applied to it.
    sums
        Shape (2, n_groups). Overwritten in place with Σ y and Σ y² of each group.

    Returns
    -------
    float
        The tempered, penalised surrogate ln L, up to a constant.
    """
    sums[:] = 0.0
    for block in range(len(values)):
        for moment, value in enumerate(sum_block(cells, values, block)):
            sums[moment, cells.groups[block]] += value
    if scoring.inverse_generated > 0.0:
        integral = scoring.detection_scale * sums[0, scoring.n_events]
    return compute_surrogate_log_likelihood(sums, integral, scoring, beta)[0]


@kernel
def fill_score_gradient(
    cells: Cells,
    values: np.ndarray,
    scoring: Scoring,
    beta: float,
    sums: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write the derivatives of the surrogate ln L by the surface `values` to `gradient`.

    The intercept is marginalised, and `sums` comes from `score_values`. Without injections the
    selection term is omitted. The variance cut is replaced by a softplus potential.
    """
    n_events, variance = scoring.n_events, -scoring.base_variance
    for group in range(sums.shape[1]):
        variance += sums[1, group] / sums[0, group] ** 2 * (1 if group < n_events else n_events**2)
    distance = (1.0 - variance / scoring.soft_cut) / _CUT_WIDTH
    penalty_slope = _CUT_SLOPE + scoring.extra_penalty_slope
    force = 2.0 * penalty_slope / scoring.soft_cut / (1.0 + math.exp(distance))
    for block in range(len(values)):
        group = cells.groups[block]
        power, inverse = 1.0 if group < n_events else -1.0 * n_events, 1.0 / sums[0, group]
        quadratic = force * power**2
        linear = beta * power + quadratic * sums[1, group] * inverse**2
        for start in range(0, CELL_BLOCK, width(values)):
            index = block, start
            y = exp(load(values, index) + load(cells.log_weights, index)) * inverse
            store(gradient, index, y * (linear - y * load(cells.squares, index) * quadratic))
