"""Compile the expression graph of a user's density into the kernels of a parametric model.

The graph's subexpressions of columns alone are the features, and those of parameters alone are the
constants. LLVM code is emitted directly from the graph, so no source text is involved.
"""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
import scipy
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fasttri.errors import FasttriError
from fasttri.kernels.expression import COLUMN, GRID, PARAMETER, Node, sort_nodes
from fasttri.kernels.factors import ModelKernels
from fasttri.kernels.simd import intrinsic
from fasttri.kernels.vector_math import VectorEmitter, prepare_operation

#: The exponents beyond which a float64 exponential is zero or infinite.
_MIN_EXPONENT, _MAX_EXPONENT = -745.2, 709.8
_GRID_LANE_COUNT = 4
#: The table of a compiled factor: whether an invalid density raises, or only yields NaN.
RAISING_TABLE, NAN_TABLE = np.ones(1), np.zeros(1)


class InvalidDensityError(FasttriError):
    """A factor's density is negative, infinite or NaN, or has the wrong shape.

    The arguments are the factor's title, its parameter names and their values, since a kernel
    cannot format a message.
    """

    def __str__(self) -> str:
        title, names, values = self.args
        return (
            f"{title} must return one finite, non-negative density for each row, and "
            f"did not at {dict(zip(names, values, strict=True))}."
        )


def _is_input(node: Node) -> bool:
    """Return whether `node` is computed before the loop over rows."""
    return node.dependencies != COLUMN | PARAMETER


@dataclass(frozen=True)
class Program:
    """The density exp(`exponent`) * `multiplier`.

    Attributes
    ----------
    title, parameter_names
        The factor's name in messages, and the order of its parameters.
    uses_float64
        Whether float32 features are widened, because float32 arithmetic is too inaccurate.
    """

    title: str
    parameter_names: tuple[str, ...]
    exponent: Node
    multiplier: Node
    uses_float64: bool = False

    @cached_property
    def row_nodes(self) -> list[Node]:
        """The nodes that the loop over rows reads or computes."""
        return sort_nodes([self.exponent, self.multiplier], _is_input)

    @cached_property
    def features(self) -> list[Node]:
        """The subexpressions of columns alone."""
        return [node for node in self.row_nodes if node.dependencies == COLUMN]

    @cached_property
    def constants(self) -> list[Node]:
        """The subexpressions without columns."""
        return [node for node in self.row_nodes if not node.dependencies & COLUMN]


def _emit_nodes(
    emitter: VectorEmitter, roots: Sequence[Node], inputs: Mapping[Node, Any]
) -> list[Any]:
    """Emit `roots`, given the scalars or vectors of the nodes in `inputs`."""
    values: dict[Node, Any] = {}
    for node in sort_nodes(roots, lambda node: node in inputs or node.operation == "sum"):
        if node.operation == "literal":
            value = node.value
        elif node in inputs:
            value = inputs[node]
        elif node.operation == "sum":
            value = _emit_sum(emitter, node.operands[0], inputs)
        else:
            value = emitter.emit(node.operation, *(values[operand] for operand in node.operands))
        values[node] = emitter.splat(value)
    return [values[root] for root in roots]


def _emit_sum(scalar: VectorEmitter, summand: Node, inputs: Mapping[Node, Any]) -> Any:
    """Emit a loop that sums `summand` over its grids, and return the float64 total."""
    builder, vector = scalar.builder, VectorEmitter(scalar.builder, 64, _GRID_LANE_COUNT)
    nodes = sort_nodes([summand], lambda node: not node.dependencies & GRID)
    invariants = [node for node in nodes if not node.dependencies & GRID]
    values = {
        node: builder.extract_element(value, cgutils.int32_t(0))
        for node, value in zip(invariants, _emit_nodes(scalar, invariants, inputs), strict=True)
    }
    grids = [node for node in nodes if node.operation == "grid"]
    # The last row is 0 in the padding.
    table = np.array([*(grid.value for grid in grids), np.ones(len(grids[0].value))])
    table = np.pad(table, ((0, 0), (0, -table.shape[1] % _GRID_LANE_COUNT)))
    name = builder.module.get_unique_name(f"grids_{summand.digest}")
    data = cgutils.global_constant(builder, name, cgutils.make_bytearray(table.tobytes()))
    data = builder.bitcast(data, vector.type.as_pointer())
    total = cgutils.alloca_once_value(builder, vector.splat(0))
    vector_count = table.shape[1] // _GRID_LANE_COUNT
    with cgutils.for_range(builder, cgutils.intp_t(vector_count)) as loop:
        indices = [
            builder.add(loop.index, cgutils.intp_t(row * vector_count)) for row in range(len(table))
        ]
        *points, is_used = (builder.load(builder.gep(data, [i]), align=1) for i in indices)
        (term,) = _emit_nodes(vector, [summand], values | dict(zip(grids, points, strict=True)))
        term = vector.emit("where", is_used, term, 0)
        builder.store(builder.fadd(builder.load(total), term), total)
    result, lanes = ir.DoubleType()(0), builder.load(total)
    for lane in range(_GRID_LANE_COUNT):
        result = builder.fadd(result, builder.extract_element(lanes, cgutils.int32_t(lane)))
    return result


def _emit_density(
    program: Program, target: VectorEmitter, size: int, inputs: Mapping[Node, Any]
) -> tuple[Any, Any, Any]:
    """Emit (l, m) as vectors of `target`, computed in `size` bits, and whether all are valid."""
    builder, emitter = target.builder, VectorEmitter(target.builder, size, target.count)
    exponent, multiplier = _emit_nodes(emitter, [program.exponent, program.multiplier], inputs)
    if size > target.size:  # the multiplier may be beyond the range of float32
        exponent = emitter.emit("add", exponent, emitter.emit("log", multiplier))
        multiplier = emitter.splat(1)
    # The kernels clamp the exponent, so only the multiplier can make a density exactly zero.
    is_zero = emitter.compare("<", exponent, _MIN_EXPONENT)
    multiplier = emitter.select(is_zero, emitter.emit("multiply", multiplier, 0), multiplier)
    exponent = emitter.select(is_zero, 0, exponent)
    is_valid = emitter.compare("<", exponent, _MAX_EXPONENT)
    is_valid = builder.and_(is_valid, emitter.compare(">=", multiplier, 0))
    is_valid = builder.and_(is_valid, emitter.compare("<", multiplier, math.inf))
    return target.splat(exponent), target.splat(multiplier), is_valid


def _emit_lane_retry(
    program: Program, target: VectorEmitter, inputs: Mapping[Node, Any], outputs: Sequence[Any]
) -> Any:
    """Recompute `outputs` lane by lane in float64, with NaN where invalid; return the validity.

    An overflow in float32 is not an error in the user's function.
    """
    builder, scalar = target.builder, VectorEmitter(target.builder, target.size, 1)
    first, all_valid = cgutils.int32_t(0), cgutils.alloca_once_value(builder, cgutils.true_bit)
    with cgutils.for_range(builder, cgutils.intp_t(target.count)) as loop:
        lane_inputs = {
            node: builder.extract_element(value, loop.index)
            if node.dependencies & COLUMN
            else value
            for node, value in inputs.items()
        }
        *results, is_valid = _emit_density(program, scalar, 64, lane_inputs)
        for output, result in zip(outputs, results, strict=True):
            result = builder.extract_element(scalar.select(is_valid, result, math.nan), first)
            builder.store(builder.insert_element(builder.load(output), result, loop.index), output)
        is_valid = builder.extract_element(is_valid, first)
        builder.store(builder.and_(builder.load(all_valid), is_valid), all_valid)
    return builder.load(all_valid)


def _create_constants_intrinsic(program: Program) -> Any:
    @intrinsic
    def compute_constants(_: Any, parameters: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            leaves = [Node("parameter", value=name) for name in program.parameter_names]
            inputs = dict(
                zip(leaves, cgutils.unpack_tuple(builder, args[0], len(leaves)), strict=True)
            )
            vectors = _emit_nodes(VectorEmitter(builder, 64, 1), program.constants, inputs)
            values = [builder.extract_element(vector, cgutils.int32_t(0)) for vector in vectors]
            return context.make_tuple(builder, signature.return_type, values)

        return types.Tuple([types.float64] * len(program.constants))(parameters), emit

    return compute_constants


def _create_density_intrinsic(program: Program) -> Any:
    @intrinsic
    def compute_density(_: Any, features: Any, constants: Any) -> Any:
        vector_type = features[0]

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            target = VectorEmitter(builder, vector_type.dtype.bitwidth, vector_type.count)
            inputs = dict(
                zip(program.features, cgutils.unpack_tuple(builder, args[0]), strict=True)
            )
            inputs |= zip(program.constants, cgutils.unpack_tuple(builder, args[1]), strict=False)
            size = 64 if program.uses_float64 else target.size
            *results, is_valid = _emit_density(program, target, size, inputs)
            mask = builder.bitcast(builder.not_(is_valid), ir.IntType(target.count))
            outputs = [cgutils.alloca_once_value(builder, result) for result in results]
            outputs.append(cgutils.alloca_once_value(builder, cgutils.true_bit))
            with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, mask)):
                builder.store(_emit_lane_retry(program, target, inputs, outputs[:2]), outputs[2])
            values = [builder.load(output) for output in outputs]
            return context.make_tuple(builder, signature.return_type, values)

        return types.Tuple([vector_type, vector_type, types.boolean])(features, constants), emit

    return compute_density


def _create_raiser(program: Program, digest: str) -> Callable:
    """Return a function that raises at the parameter values that follow the constants."""
    title, names = program.title, program.parameter_names

    def raise_invalid_density(values: tuple) -> None:
        raise InvalidDensityError(title, names, values)

    raise_invalid_density.__qualname__ += digest
    # The exception's arguments are allocated, which the calling kernels cannot do.
    options: Any = {"_nrt": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**options)(raise_invalid_density)


@cache
def create_kernels(program: Program) -> ModelKernels:
    """Return the kernels of `program`, which must have a feature. Numba compiles them on demand.

    Raises `UnsupportedOperationError` if no code can be emitted for one of its operations.
    """
    for node in sort_nodes([*program.row_nodes], lambda node: node.dependencies == COLUMN):
        if node.operands and node.dependencies != COLUMN and node.operation != "sum":
            prepare_operation(node.operation, len(node.operands))
    modules = ("codegen", "expression", "vector_math")
    identity = (
        [Path(__file__).with_name(f"{name}.py").read_bytes() for name in modules],
        scipy.__version__, program.title, program.parameter_names, program.uses_float64,
        program.exponent.digest, program.multiplier.digest,
    )  # fmt: skip
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    evaluate_constants = _create_constants_intrinsic(program)
    evaluate_density = _create_density_intrinsic(program)
    raise_invalid_density, count = _create_raiser(program, digest), len(program.constants)

    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        return evaluate_constants(parameters) + parameters + (table[0],)

    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        exponent, multiplier, is_valid = evaluate_density(features, constants)
        if not is_valid and constants[-1]:
            raise_invalid_density(constants[count:-1])
        return exponent, multiplier

    # The names are the key of the disk cache.
    for function in (compute_constants, compute_log_density):
        function.__qualname__ = f"{function.__name__}_{digest}"
    parameter_count = len(program.parameter_names)
    return ModelKernels(
        compute_constants, compute_log_density, tuple(range(parameter_count)), parameter_count,
        len(RAISING_TABLE), count + parameter_count + 1, len(program.features),
    )  # fmt: skip
