"""Changes of each group's sum under small changes of single parametric models."""

import numpy as np

from fasttri.kernels.compiler import allocating_kernel, inner_kernel
from fasttri.kernels.factors import compute_factor_product
from fasttri.kernels.simd import assume, fill, load, precise_exp, reduce_sum, store, width
from fasttri.kernels.sums import BLOCK, Rows


@inner_kernel
def _evaluate_block(
    features: np.ndarray,
    block: int,
    selection: np.ndarray,
    model: int,
    constants: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the exponent and the multiplier of one model to `out`, of shape (2, BLOCK)."""
    assume((features.shape[2] == BLOCK) & (out.shape[1] == BLOCK))
    for start in range(0, BLOCK, width(features)):
        exponent, multiplier = compute_factor_product(
            selection, 1 << model, features, block, start, constants
        )
        store(out, (0, start), exponent)
        store(out, (1, start), multiplier)


@allocating_kernel
def compute_sum_changes(
    rows: Rows,
    values: np.ndarray,
    shifts: np.ndarray,
    selection: np.ndarray,
    model_count: int,
    varied_models: np.ndarray,
    constants: np.ndarray,
) -> np.ndarray:
    """Return Σ y and its change under each variation, with y = value * factors / exp(shift).

    A variation evaluates only its own model again. The others are multiplied in, rather than its
    old density divided out, since that may be zero where its derivative is not.

    Parameters
    ----------
    rows, values, shifts
        The float64 rows, their (n_blocks, BLOCK) values, and the (n_groups,) shifts.
    selection, model_count
        The models, from `create_selection`, and their number.
    varied_models
        Shape (n_variations,). The index of the model that each variation changes.
    constants
        Shape (1 + n_variations, n_constants). The unchanged constants, then each variation's.

    Returns
    -------
    ndarray of shape (1 + n_variations, n_groups)
        Σ y, then the changes.
    """
    sums = np.zeros((len(constants), len(shifts)))
    parts, varied = np.empty((model_count, 2, BLOCK)), np.empty((2, BLOCK))
    others, base = np.empty((model_count + 1, 2, BLOCK)), np.zeros(BLOCK)
    for block in range(len(values)):
        group = rows.groups[block]
        for model in range(model_count):
            _evaluate_block(rows.features, block, selection, model, constants[0], parts[model])
        # The last product omits no model.
        for omitted in range(model_count + 1):
            for start in range(0, BLOCK, width(values)):
                exponent, multiplier = fill(values, -shifts[group]), load(values, (block, start))
                for model in range(model_count):
                    if model != omitted:
                        exponent += load(parts, (model, 0, start))
                        multiplier *= load(parts, (model, 1, start))
                store(others, (omitted, 0, start), exponent)
                store(others, (omitted, 1, start), multiplier)
        total = fill(values, 0.0)
        for start in range(0, BLOCK, width(values)):
            y = load(others, (model_count, 1, start))
            y *= precise_exp(load(others, (model_count, 0, start)))
            store(base, (start,), y)
            total += y
        sums[0, group] += reduce_sum(total)
        for variation, model in enumerate(varied_models, 1):
            _evaluate_block(rows.features, block, selection, model, constants[variation], varied)
            total = fill(values, 0.0)
            for start in range(0, BLOCK, width(values)):
                y = load(others, (model, 1, start)) * load(varied, (1, start))
                y *= precise_exp(load(others, (model, 0, start)) + load(varied, (0, start)))
                total += y - load(base, (start,))
            sums[variation, group] += reduce_sum(total)
    return sums
