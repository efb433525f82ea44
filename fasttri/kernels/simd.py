"""A 64-byte vector of floats as a Numba value, with arithmetic and `exp`.

Numba leaves `exp` scalar and does not vectorise loops that it cannot prove safe. Explicit vectors
avoid both. They are plain LLVM vectors, which LLVM splits to fit narrower registers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, overload, register_model

from fasttri.kernels.compiler import INLINE_OPTIONS

# Type checkers would take the typing context, which Numba passes, for an argument.
intrinsic: Callable[[Callable], Any] = _intrinsic

VECTOR_BYTES = 64
_FMA_FLAGS = ("contract",)  # allows fused multiply-adds, and keeps infinities and NaN meaningful
# Per float width: mantissa bits, exponent bias, polynomial degree (errors 1e-12 and 8e-6), and
# the size at which the argument of exp is clamped. Sums of results stay finite and normal.
_EXP_PARAMETERS = {64: (52, 1023, 7, 650.0), 32: (23, 127, 3, 40.0)}
# The same for `precise_exp`, whose float32 error is 2e-7. Products of results may overflow.
_PRECISE_EXP_PARAMETERS = _EXP_PARAMETERS | {32: (23, 127, 4, 80.0)}


class Lanes(types.Type):
    """The Numba type of `count` numbers, or of `count` booleans."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Lanes) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def _get_vector_type(container_type: Any) -> Lanes:
    return Lanes(container_type.dtype, 8 * VECTOR_BYTES // container_type.dtype.bitwidth)


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: Lanes
) -> Any:
    if isinstance(value_type, Lanes):
        return value
    undefined_vector = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    first = builder.insert_element(undefined_vector, scalar, cgutils.int32_t(0))
    zeros = ir.Constant(ir.VectorType(cgutils.int32_t, vector_type.count), None)
    return builder.shuffle_vector(first, undefined_vector, zeros)


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(
            cgutils.unpack_tuple(builder, args[1]), index_type, strict=True
        )
    ]
    element = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(
        element, context.get_value_type(_get_vector_type(array_type)).as_pointer()
    )


def _emit_call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), args, **options
    )


@intrinsic
def width(_: Any, array: Any) -> Any:
    """Return the number of elements of `array` in one SIMD vector."""
    return types.intp(array), lambda *_: cgutils.intp_t(_get_vector_type(array).count)


@intrinsic
def epsilon(_: Any, array: Any) -> Any:
    """Return the machine epsilon of the element type of `array`."""
    value = float(np.finfo(str(array.dtype)).eps)
    return types.float64(array), lambda *_: ir.DoubleType()(value)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the vector at `array[index]`, with `index` a tuple. Bounds are not checked.

    Parameters
    ----------
    array
        A C-contiguous array.
    index
        A tuple with one integer per axis: the index of the vector's first element.

    Returns
    -------
    SIMD vector
        `width(array)` consecutive elements.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, args), align=1)

    return (_get_vector_type(array)(array, index), emit) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector from `array[index]` on.

    Parameters
    ----------
    array
        A C-contiguous array, modified in place. Bounds are not checked.
    index
        A tuple with one integer per axis: the index of the vector's first element.
    value
        A vector of `width(array)` elements, with the dtype of `array`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_address(context, builder, signature, args), align=1)

    return (
        (types.void(array, index, _get_vector_type(array)), emit) if array.layout == "C" else None
    )


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the cache. An out-of-bounds `index` is safe.

    Parameters
    ----------
    array, index
        The array, and a tuple with one integer per axis.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(
            _emit_address(context, builder, signature, args), cgutils.voidptr_t
        )
        read, second_level, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, second_level, data)

    return types.void(array, index), emit


@intrinsic
def assume(_: Any, condition: Any) -> Any:
    """Let the compiler assume that `condition` is true, such as a constant length of an axis."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.assume(args[0])

    return types.void(condition), emit


@intrinsic
def fill(_: Any, prototype: Any, number: Any) -> Any:
    """Broadcast `number` to a vector with the element type of the array or vector `prototype`.

    Parameters
    ----------
    prototype
        An array or vector; only its dtype is used.
    number
        A scalar, which is cast to that dtype.

    Returns
    -------
    SIMD vector
        `number` in every lane.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_broadcast(context, builder, args[1], number, signature.return_type)

    return _get_vector_type(prototype)(prototype, number), emit


def _create_elementwise(emit_operation: Callable, is_comparison: bool = False) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        vector_type = left if isinstance(left, Lanes) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = zip(args, signature.args, strict=True)
            return emit_operation(
                builder, *(_emit_broadcast(context, builder, *o, vector_type) for o in operands)
            )

        return (Lanes(types.boolean, vector_type.count) if is_comparison else vector_type)(
            left, right
        ), emit

    return operation


def _register_operators(operation: Any, *symbols: Callable) -> None:
    def select_overload(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: operation(left, right)

    for symbol in symbols:
        overload(symbol, strict=False, jit_options=INLINE_OPTIONS)(select_overload)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


_register_operators(
    _create_elementwise(lambda b, x, y: b.fadd(x, y, flags=_FMA_FLAGS)), operator.add, operator.iadd
)
_register_operators(
    _create_elementwise(lambda b, x, y: b.fsub(x, y, flags=_FMA_FLAGS)), operator.sub, operator.isub
)
_register_operators(
    _create_elementwise(lambda b, x, y: b.fmul(x, y, flags=_FMA_FLAGS)), operator.mul, operator.imul
)
_register_operators(
    _create_elementwise(lambda b, x, y: b.fdiv(x, y)), operator.truediv, operator.itruediv
)
_register_operators(
    _create_elementwise(lambda b, x, y: b.fcmp_ordered(">=", x, y), is_comparison=True), operator.ge
)
minimum = _create_elementwise(_emit_minimum)
maximum = _create_elementwise(_emit_maximum)


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` where `mask` is set, else `if_false`. One of the two may be a scalar.

    Parameters
    ----------
    mask
        A boolean vector, from a comparison.
    if_true, if_false
        Vectors with the lane count of `mask`. A scalar is broadcast.

    Returns
    -------
    SIMD vector
        The selected value in each lane.
    """
    vector_type = if_true if isinstance(if_true, Lanes) else if_false

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        options = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(
            args[0], *(_emit_broadcast(context, builder, *o, vector_type) for o in options)
        )

    return vector_type(mask, if_true, if_false), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 as its lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def lowest_bit(_: Any, bit_mask: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""
    return bit_mask(bit_mask), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def reduce_sum(_: Any, vector_type: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        name = f"llvm.vector.reduce.fadd.v{vector_type.count}f{vector_type.dtype.bitwidth}"
        return _emit_call(builder, name, element, element(-0.0), args[0], fastmath=("reassoc",))

    return vector_type.dtype(vector_type), emit


@intrinsic
def reduce_max(_: Any, vector_type: Any) -> Any:
    """The largest lane that is not NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{vector_type.count}f{vector_type.dtype.bitwidth}"
        return _emit_call(builder, name, args[0].type.element, args[0])

    return vector_type.dtype(vector_type), emit


@intrinsic
def reduce_log_sum(_: Any, vector_type: Any) -> Any:
    """The sum of the logs of positive float64 lanes, with one log: that of the mantissas."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mantissa, bias = _EXP_PARAMETERS[64][:2]
        double, integer = ir.DoubleType(), ir.IntType(64)
        integers = ir.VectorType(integer, vector_type.count)
        pattern = builder.bitcast(args[0], integers)
        powers = builder.ashr(pattern, integers([mantissa] * vector_type.count))
        fractions = builder.and_(pattern, integers([2**mantissa - 1] * vector_type.count))
        fractions = builder.or_(fractions, integers([bias << mantissa] * vector_type.count))
        name, fractions = f"v{vector_type.count}", builder.bitcast(fractions, args[0].type)
        product = _emit_call(
            builder, f"llvm.vector.reduce.fmul.{name}f64", double, double(1.0), fractions,
            fastmath=("reassoc",),
        )  # fmt: skip
        power = _emit_call(builder, f"llvm.vector.reduce.add.{name}i64", integer, powers)
        power = builder.sitofp(builder.sub(power, integer(bias * vector_type.count)), double)
        logarithm = _emit_call(builder, "llvm.log.f64", double, product)
        return builder.fadd(logarithm, builder.fmul(power, double(math.log(2))))

    return types.float64(vector_type), emit


def _create_exponential(subtrahend: float, parameters: dict[int, tuple]) -> Any:
    """exp(x) - `subtrahend`, from exp(x) = 2^n (1 + r P(r)) with x = n ln 2 + r."""

    @intrinsic
    def function(_: Any, vector_type: Any) -> Any:
        size = vector_type.dtype.bitwidth
        mantissa, bias, degree, bound = parameters[size]
        max_remainder = math.log(2) / 2
        nodes = max_remainder * np.polynomial.chebyshev.chebpts1(degree + 1)
        ratios = np.divide(np.expm1(nodes), nodes, out=np.ones(degree + 1), where=nodes != 0)
        coefficients = np.polyfit(nodes, ratios, degree)
        # Adding this rounds to an integer, and leaves n + bias in the lowest bits.
        rounding_constant = 1.5 * 2.0**mantissa + bias

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            floats = args[0].type
            integers = ir.VectorType(ir.IntType(size), vector_type.count)

            def splat(number: float) -> Any:
                return ir.Constant(floats, [float(number)] * vector_type.count)

            def emit_fma(a: Any, b: Any, c: Any) -> Any:
                return builder.fadd(builder.fmul(a, b, flags=_FMA_FLAGS), c, flags=_FMA_FLAGS)

            x = _emit_maximum(builder, splat(-bound), _emit_minimum(builder, splat(bound), args[0]))
            rounded = emit_fma(x, splat(1 / math.log(2)), splat(rounding_constant))
            r = emit_fma(builder.fsub(rounded, splat(rounding_constant)), splat(-math.log(2)), x)
            # In float64, separate recurrences in r² shorten a long dependency chain.
            stride = 2 if size == 64 else 1
            step = builder.fmul(r, r) if stride == 2 else r
            chains = [splat(coefficient) for coefficient in coefficients[:stride]]
            for index in range(stride, degree + 1):
                chain = index % stride
                chains[chain] = emit_fma(chains[chain], step, splat(coefficients[index]))
            series = emit_fma(chains[0], r, chains[1]) if stride == 2 else chains[0]
            shift = ir.Constant(integers, [mantissa] * vector_type.count)
            power = builder.bitcast(builder.shl(builder.bitcast(rounded, integers), shift), floats)
            offset = builder.fsub(power, splat(subtrahend)) if subtrahend else power
            return emit_fma(builder.fmul(power, r), series, offset)

        return vector_type(vector_type), emit

    return function


#: For surrogates. In float64 they are the same as the precise functions.
exp = _create_exponential(0.0, _EXP_PARAMETERS)
expm1 = _create_exponential(1.0, _EXP_PARAMETERS)
#: For the exact likelihood, and so for parametric models.
precise_exp = _create_exponential(0.0, _PRECISE_EXP_PARAMETERS)
precise_expm1 = _create_exponential(1.0, _PRECISE_EXP_PARAMETERS)


def get_exp_bound(dtype: np.dtype) -> float:
    """Return the magnitude at which `precise_exp` clamps an argument of type `dtype`."""
    return _PRECISE_EXP_PARAMETERS[8 * dtype.itemsize][-1]


@intrinsic
def borrow_array(_: Any, field: Any) -> Any:
    """A record's array field as nested tuples: loops over it unroll, and it stays in registers."""
    value_type = field.dtype
    for length in reversed(field.shape):
        value_type = types.UniTuple(value_type, length)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(field)(context, builder, args[0]).data
        return builder.load(builder.bitcast(data, context.get_value_type(value_type).as_pointer()))

    return value_type(field), emit


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Allocate a zeroed array aligned to a cache line, so that no vector spans two lines.

    Parameters
    ----------
    shape, dtype
        The shape and element type of the array.

    Returns
    -------
    ndarray
        C-contiguous zeros, at an address that is a multiple of `VECTOR_BYTES`.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + VECTOR_BYTES, np.uint8)
    start = -raw.ctypes.data % VECTOR_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


def convert_aligned(array: np.ndarray, dtype: Any) -> np.ndarray:
    """Return `array` if it has `dtype`, and otherwise an aligned copy of that type."""
    if array.dtype == dtype:
        return array
    converted = allocate_aligned(array.shape, dtype)
    converted[...] = array
    return converted
