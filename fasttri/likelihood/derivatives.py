"""Derivatives of the groups' sums with respect to the built-in hyperparameters.

They are one-sided differences, row by row and in float64. Unlike automatic differentiation, these
stay right where a model branches or clamps, as a mixture does at a fraction of 0 or 1. The step is
so short that almost no row lies between the two positions of a kink, such as `q_cut`.
"""

import numpy as np

from fasttri.likelihood.summation import Summation
from fasttri.model.base import Model
from fasttri.model.distributions.base import Hyper

#: The first step and the shortest, relative to the larger of 1 and the parameter's magnitude.
_INITIAL_STEP, _MIN_STEP = 4e-9, 1e-14
#: The relative error of a derivative is about half the relative change of the sum. A step that
#: changes a sum by more than the first value is shortened, to change it by the second.
_MAX_CHANGE, _TARGET_CHANGE = 2e-5, 1e-6


def compute_log_sum_derivatives(
    model: Model, summation: Summation, weights: np.ndarray, hyper: Hyper, log_sums: np.ndarray
) -> np.ndarray:
    """Return d ln(Σ y) / d each of `model.parameters`, of shape (n_parameters, n_groups).

    Parameters
    ----------
    model, summation, weights, hyper
        A single state, with the rows' weights times the array factors.
    log_sums
        Shape (n_groups,). The finite values of ln(Σ y) at that state.
    """
    product = model.product
    if not model.parameters:
        return np.empty((0, len(log_sums)))
    # A parameter that several models share has one partial derivative in each.
    names, indices = zip(
        *(
            (name, index)
            for name in model.parameters
            for index, part in enumerate(product.models)
            if name in part.parameters
        ),
        strict=True,
    )
    values = np.array([hyper[name] for name in names])
    upper_bounds = np.array([model.parameters[name].domain[1] for name in names])
    varied_models = np.array(indices)

    def compute_changes(relative_steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = relative_steps * np.maximum(np.abs(values), 1)
        varied = np.where(values + steps <= upper_bounds, values + steps, values - steps)
        states = [hyper, *({**hyper, n: value} for n, value in zip(names, varied, strict=True))]
        constants = np.array([product.compute_constants(state) for state in states])
        changes = summation.compute_relative_changes(weights, log_sums, varied_models, constants)
        return changes, varied - values

    changes, steps = compute_changes(np.full(len(names), _INITIAL_STEP))
    max_changes = np.abs(changes).max(axis=1)
    if max_changes.max() > _MAX_CHANGE:
        scales = _TARGET_CHANGE / np.maximum(max_changes, _TARGET_CHANGE)
        changes, steps = compute_changes(np.maximum(_INITIAL_STEP * scales, _MIN_STEP))
    return np.equal.outer([*model.parameters], names) @ (changes / steps[:, None])
