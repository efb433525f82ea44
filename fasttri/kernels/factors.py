"""The product of the selected parametric densities, composed at compile time.

Model i contributes p_i = exp(l_i) m_i, so the product takes one exponential:

    Π p_i = exp(Σ l_i) Π m_i

A selection of models is an empty record array whose field names identify their kernels. Numba
dispatches and caches on that type, so each selection is compiled once, without the other models.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import overload

from fasttri.kernels.compiler import INLINE_OPTIONS, inlined, kernel
from fasttri.kernels.disk_cache import compute_source_digest
from fasttri.kernels.simd import exp, fill, intrinsic, load, store, width

#: The bit mask that enables every model of a selection.
ALL_MODELS = -1


class ModelKernels(NamedTuple):
    """The compiled part of one parametric model.

    Attributes
    ----------
    compute_constants
        Maps a tuple of hyperparameters and an array of `table_size` fixed numbers to a tuple of
        `constant_count` floats.
    compute_log_density
        Maps a tuple of `feature_count` SIMD vectors and those constants to (l, m).
    parameter_indices, table_start
        Where `fill_constants` finds the hyperparameters, which models may share, and the table.
    """

    compute_constants: Callable
    compute_log_density: Callable
    parameter_indices: tuple[int, ...]
    table_start: int
    table_size: int
    constant_count: int
    feature_count: int


_registry: dict[str, ModelKernels] = {}


@cache
def _register_kernels(kernels: ModelKernels) -> str:
    """Return a name that changes with the kernels' source, so that no stale code is loaded."""
    functions = kernels.compute_constants, kernels.compute_log_density
    sources = [compute_source_digest(Path(inspect.getfile(function))) for function in functions]
    digest = hashlib.sha256(repr((sources, kernels[2:])).encode()).hexdigest()[:16]
    name = "-".join([*(function.__qualname__ for function in functions), digest])
    _registry[name] = kernels._replace(
        compute_constants=inlined(functions[0]), compute_log_density=inlined(functions[1])
    )
    return name


def create_selection(models: Sequence[ModelKernels]) -> np.ndarray:
    """Return the argument by which kernels specialise to `models`, in that order."""
    names = ["factors", *map(_register_kernels, models)]  # Numba has no record without fields
    return np.zeros(0, [(name, np.int8) for name in names])


def _get_models(selection: Any) -> list[ModelKernels]:
    """Return the models that the Numba type of a selection names."""
    return [_registry[name] for name in list(selection.dtype.fields)[1:]]


def _compose_feature_loader(first: int, count: int) -> Any:
    if count == 1:
        return inlined(lambda features, block, start: (load(features, (block, first, start)),))
    load_others, last = _compose_feature_loader(first, count - 1), first + count - 1

    @inlined
    def load_features(features: np.ndarray, block: int, start: int) -> Any:
        return load_others(features, block, start) + (load(features, (block, last, start)),)  # noqa: RUF005

    return load_features


def _compose_constant_loader(first: int, count: int) -> Any:
    """Numba's `to_fixed_tuple` copies the tuple for each element, which is slow for a long one."""

    @intrinsic
    def load_constants(_: Any, constants: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            data = context.make_array(constants)(context, builder, args[0]).data
            values = [builder.load(cgutils.gep(builder, data, first + i)) for i in range(count)]
            return context.make_tuple(builder, signature.return_type, values)

        return (
            (types.UniTuple(constants.dtype, count)(constants), emit)
            if constants.is_c_contig
            else None
        )

    return load_constants


@cache
def _compose_product(models: tuple[ModelKernels, ...]) -> Any:
    if not models:
        return inlined(lambda _, features, *__: (fill(features, 0.0), fill(features, 1.0)))
    *others, model = models
    multiply_others, compute_log_density = _compose_product(models[:-1]), model.compute_log_density
    first_feature = sum(other.feature_count for other in others)
    load_features = _compose_feature_loader(first_feature, model.feature_count)
    first_constant = sum(other.constant_count for other in others)
    load_constants = _compose_constant_loader(first_constant, model.constant_count)
    bit = 1 << len(others)

    @inlined
    def multiply(mask: int, features: np.ndarray, block: int, start: int, constants: Any) -> Any:
        exponent, multiplier = multiply_others(mask, features, block, start, constants)
        if mask & bit:
            log_part, linear_part = compute_log_density(
                load_features(features, block, start), load_constants(constants)
            )
            exponent += log_part
            multiplier *= linear_part
        return exponent, multiplier

    return multiply


def _compose_parameter_loader(indices: tuple[int, ...]) -> Any:
    if not indices:
        return inlined(lambda parameters: ())
    load_others, last = _compose_parameter_loader(indices[:-1]), indices[-1]
    return inlined(lambda parameters: load_others(parameters) + (parameters[last],))  # noqa: RUF005


@cache
def _compose_constants(models: tuple[ModelKernels, ...]) -> Any:
    if not models:
        return inlined(lambda parameters, constants: None)
    *others, model = models
    fill_others, compute_constants = _compose_constants(models[:-1]), model.compute_constants
    load_parameters = _compose_parameter_loader(model.parameter_indices)
    start, stop = model.table_start, model.table_start + model.table_size
    offset = sum(other.constant_count for other in others)

    @inlined
    def fill_model(parameters: np.ndarray, constants: np.ndarray) -> None:
        fill_others(parameters, constants)
        values = compute_constants(load_parameters(parameters), parameters[start:stop])
        for index in range(len(values)):
            constants[offset + index] = values[index]

    return fill_model


def compute_factor_product(
    selection: Any, mask: int, features: np.ndarray, block: int, start: int, constants: np.ndarray
) -> tuple[Any, Any]:
    """Return (Σ l_i, Π m_i) at the vector of rows `features[block, :, start:]`, in kernels only.

    Bit i of `mask` enables model i of `selection`. `constants` comes from `fill_constants`.

    Parameters
    ----------
    selection, mask
        The models, from `create_selection`, and the bit mask of those to evaluate.
    features
        Shape (n_blocks, n_features, size). The models' features, in the order of `selection`.
    block, start
        The block index, and the index of the vector's first row within that block.
    constants
        Shape (n_constants,), from `fill_constants`.

    Returns
    -------
    exponent, multiplier : SIMD vector
        The product of the densities is exp(`exponent`) * `multiplier`.
    """
    raise NotImplementedError


def _fill_selected_constants(selection: Any, parameters: np.ndarray, constants: np.ndarray) -> None:
    raise NotImplementedError


@overload(compute_factor_product, strict=False, jit_options=INLINE_OPTIONS)
def _specialize_product(selection: Any, *_: Any) -> Callable:
    multiply = _compose_product(tuple(_get_models(selection)))
    return lambda _, mask, features, block, start, constants: multiply(
        mask, features, block, start, constants
    )


@overload(_fill_selected_constants, strict=False, jit_options=INLINE_OPTIONS)
def _specialize_constants(selection: Any, *_: Any) -> Callable:
    fill_models = _compose_constants(tuple(_get_models(selection)))
    return lambda _, parameters, constants: fill_models(parameters, constants)


@kernel
def fill_constants(selection: np.ndarray, parameters: np.ndarray, constants: np.ndarray) -> None:
    """Write each selected model's constants, from its hyperparameters and its table.

    Parameters
    ----------
    selection
        The models, from `create_selection`.
    parameters
        One-dimensional. The hyperparameters and tables, at the indices in each `ModelKernels`.
    constants
        Shape (n_constants,), the sum of the models' `constant_count`. Overwritten in place.
    """
    _fill_selected_constants(selection, parameters, constants)


@kernel
def multiply_by_factors(
    values: np.ndarray,
    features: np.ndarray,
    selection: np.ndarray,
    mask: int,
    constants: np.ndarray,
) -> None:
    """Multiply (n_blocks, size) `values` in place by the densities that `mask` enables.

    Parameters
    ----------
    values
        Shape (n_blocks, size), with size a multiple of the SIMD width. Modified in place.
    features
        Shape (n_blocks, n_features, size). The models' features, in the order of `selection`.
    selection, mask
        The models, from `create_selection`, and the bit mask of those to evaluate.
    constants
        Shape (n_constants,), from `fill_constants`.
    """
    for block in range(len(values)):
        for start in range(0, values.shape[1], width(values)):
            exponent, multiplier = compute_factor_product(
                selection, mask, features, block, start, constants
            )
            store(values, (block, start), load(values, (block, start)) * multiplier * exp(exponent))
