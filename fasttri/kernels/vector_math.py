"""LLVM code for NumPy's and SciPy's elementwise functions, on float32 or float64 vectors.

Unlike `simd.exp`, these are accurate to a few units in the last place and return infinities and NaN
as NumPy does. Only `exp` differs: it flushes results near the subnormal range to zero. A function
without vector code calls the C library or `scipy.special.cython_special` once per lane.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import llvmlite.binding
import numpy as np
import scipy
from llvmlite import ir
from numba.core import cgutils
from numba.extending import get_cython_function_address
from numpy.polynomial import Chebyshev, Polynomial

from fasttri.kernels.simd import intrinsic

_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==",
}  # fmt: skip
_LOGICAL = {"logical_and": "and_", "logical_or": "or_", "logical_xor": "xor"}
_INTRINSICS = {"absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}
_C_FUNCTIONS = {
    "power": "pow", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh",
} | {name: name for name in (
    "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot",
)}  # fmt: skip
#: erfc(x) = exp(-x²) t P(t), with t = _ERFC_SCALE / (_ERFC_SCALE + x).
_ERFC_SCALE = 3.0
#: Below this, erf(x) comes from its Taylor series, since 1 - erfc(x) would cancel.
_ERF_SERIES_BOUND = 0.5


class UnsupportedOperationError(Exception):
    """No code can be emitted for an operation."""


@cache
def register_special_function(name: str, argument_count: int) -> str:
    """Make the float64 version of `scipy.special.<name>` linkable, and return its symbol."""
    from scipy.special import cython_special

    signature = f'"double ({"double, " * argument_count}int __pyx_skip_dispatch)"'
    for export, capsule in cython_special.__pyx_capi__.items():
        unfused = export.removeprefix("__pyx_fuse_").lstrip("0123456789_")
        if unfused == name and signature in repr(capsule):
            address = get_cython_function_address(cython_special.__name__, export)
            llvmlite.binding.add_symbol(symbol := f"fasttri_special_{name}", address)
            return symbol
    raise UnsupportedOperationError(name)


@cache
def _fit_erfc_coefficients(degree: int) -> np.ndarray:
    """Return the coefficients of P in powers of 2 t - 1, lowest first."""

    def compute_target(shifted: np.ndarray) -> np.ndarray:
        t = (shifted + 1) / 2
        return scipy.special.erfcx(_ERFC_SCALE * (1 - t) / t) / t

    points = np.polynomial.chebyshev.chebpts1(2000)
    fit = Chebyshev.fit(points, compute_target(points), degree, domain=[-1, 1])
    return fit.convert(kind=Polynomial).coef


class VectorEmitter:
    """Emits operations on vectors of `count` floats of `size` bits into `builder`.

    With one lane, the transcendental functions are those of the C library and of SciPy.
    """

    def __init__(self, builder: Any, size: int, count: int) -> None:
        self.builder, self.size, self.count = builder, size, count
        self.type = ir.VectorType(ir.DoubleType() if size == 64 else ir.FloatType(), count)
        self._integers = ir.VectorType(ir.IntType(size), count)
        self._limits = np.finfo(f"float{size}")
        self._mantissa, self._bias = int(self._limits.nmant), int(self._limits.maxexp) - 1

    def splat(self, value: Any) -> Any:
        """Return a vector of a Python float or an LLVM scalar. A vector is only converted."""
        if isinstance(value, int | float):
            return self.type([float(value)] * self.count)
        if isinstance(value.type, ir.VectorType):
            return self._convert(value, self.type)
        scalar = self._convert(value, self.type.element)
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, cgutils.int32_t(0))
        zeros = ir.VectorType(cgutils.int32_t, self.count)(None)
        return self.builder.shuffle_vector(first, self.type(ir.Undefined), zeros)

    def _convert(self, value: Any, target: Any) -> Any:
        if value.type == target:
            return value
        is_widening = getattr(target, "element", target) == ir.DoubleType()
        return (self.builder.fpext if is_widening else self.builder.fptrunc)(value, target)

    def compare(self, symbol: str, left: Any, right: Any) -> Any:
        """Return the mask of a comparison, which is false for NaN."""
        return self.builder.fcmp_ordered(symbol, self.splat(left), self.splat(right))

    def select(self, mask: Any, if_true: Any, if_false: Any) -> Any:
        """Return `if_true` in the lanes of `mask`, and `if_false` in the others."""
        return self.builder.select(mask, self.splat(if_true), self.splat(if_false))

    def emit(self, name: str, *arguments: Any) -> Any:
        """Return the result of the ufunc `name`, or of "where". Booleans are 0 and 1."""
        builder, values = self.builder, [self.splat(argument) for argument in arguments]
        if name in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[name])(*values)
        if name in _COMPARISONS:
            return self.select(self.compare(_COMPARISONS[name], *values), 1, 0)
        if name in _LOGICAL:
            return self.select(getattr(builder, _LOGICAL[name])(*map(self._test, values)), 1, 0)
        if name in _INTRINSICS:
            return self._call(f"llvm.{_INTRINSICS[name]}.v{self.count}f{self.size}", values)
        if name in _COMPOSITES:
            return _COMPOSITES[name](self, *values)
        if self.count > 1 and name in _APPROXIMATIONS:
            return _APPROXIMATIONS[name](self, *values)
        return self._call_per_lane(name, values)

    def _test(self, value: Any) -> Any:
        return self.builder.fcmp_unordered("!=", value, self.splat(0))

    def _call(self, symbol: str, arguments: Sequence[Any]) -> Any:
        signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, symbol)
        return self.builder.call(function, arguments)

    def _call_per_lane(self, name: str, values: Sequence[Any]) -> Any:
        builder, result = self.builder, self.type(ir.Undefined)
        symbol = _C_FUNCTIONS.get(name) or register_special_function(name, len(values))
        skip_dispatch = [] if name in _C_FUNCTIONS else [cgutils.int32_t(0)]
        for lane in map(cgutils.int32_t, range(self.count)):
            scalars = [
                self._convert(builder.extract_element(value, lane), ir.DoubleType())
                for value in values
            ]
            scalar = self._convert(self._call(symbol, scalars + skip_dispatch), self.type.element)
            result = builder.insert_element(result, scalar, lane)
        return result

    def _multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        values = [self.splat(value) for value in (left, right, addend)]
        return self._call(f"llvm.fmuladd.v{self.count}f{self.size}", values)

    def _evaluate_polynomial(self, x: Any, coefficients: Any) -> Any:
        """Separate even and odd Horner recurrences shorten the dependency chain."""
        square = self.emit("multiply", x, x)
        even, odd = (
            reduce(lambda total, c: self._multiply_add(total, square, c), part[::-1])
            for part in (coefficients[::2], coefficients[1::2])
        )
        return self._multiply_add(odd, x, even)

    def _splat_integer(self, value: int) -> Any:
        return self._integers([value] * self.count)

    def _emit_extremum(self, symbol: str, left: Any, right: Any) -> Any:
        is_nan = self.builder.fcmp_unordered("uno", left, left)
        return self.select(self.builder.or_(self.compare(symbol, left, right), is_nan), left, right)

    def _emit_exp(self, x: Any, subtrahend: float = 0.0) -> Any:
        """exp(x) - `subtrahend`, from exp(x) = 2^n (1 + r P(r)) with x = n ln 2 + r."""
        builder, is_double = self.builder, self.size == 64
        # Adding this rounds to an integer, and leaves the exponent of 2^(n - 1) in the lowest bits.
        rounding_constant = 1.5 * 2.0**self._mantissa + self._bias - 1
        rounded = self._multiply_add(x, 1 / math.log(2), rounding_constant)
        n = self.emit("subtract", rounded, rounding_constant)
        # ln 2 in two parts, the first of which n multiplies exactly.
        r = self._multiply_add(n, -0.693359375, x)
        r = self._multiply_add(n, 2.1219444005469058277e-4, r)
        coefficients = [1 / math.factorial(k + 1) for k in range(13 if is_double else 7)]
        series = self.emit("multiply", self._evaluate_polynomial(r, coefficients), r)
        pattern = builder.bitcast(rounded, self._integers)
        half = builder.bitcast(builder.shl(pattern, self._splat_integer(self._mantissa)), self.type)
        offset = self.emit("subtract", half, subtrahend / 2) if subtrahend else half
        result = self.emit("multiply", self._multiply_add(half, series, offset), 2)
        result = self.select(self.compare(">", x, math.log(self._limits.max)), math.inf, result)
        is_zero = self.compare("<", x, math.log(self._limits.tiny) + 1)
        return self.select(is_zero, 0 - subtrahend, result)

    def _emit_log(self, x: Any) -> Any:
        """ln x = n ln 2 + 2 artanh((f - 1) / (f + 1)), with x = 2^n f and f near 1."""
        builder, mantissa, integer = self.builder, self._mantissa, self._splat_integer
        is_subnormal = self.compare("<", x, float(self._limits.tiny))
        normal = self.select(is_subnormal, self.emit("multiply", x, 2.0**mantissa), x)
        offset = int(np.array(0.5**0.5, self._limits.dtype).view(f"int{self.size}"))
        pattern = builder.bitcast(normal, self._integers)
        pattern = builder.add(pattern, integer((self._bias << mantissa) - offset))
        fraction = builder.add(builder.and_(pattern, integer(2**mantissa - 1)), integer(offset))
        fraction = builder.bitcast(fraction, self.type)
        # The biased exponent, as the lowest bits of the float 2^mantissa.
        n = builder.lshr(pattern, integer(mantissa))
        n = builder.bitcast(builder.or_(n, integer(self._bias + mantissa << mantissa)), self.type)
        origin = 2.0**mantissa + self._bias
        n = self.emit("subtract", n, self.select(is_subnormal, origin + mantissa, origin))
        s = self.emit("divide", self.emit("subtract", fraction, 1), self.emit("add", fraction, 1))
        coefficients = [2 / (2 * k + 1) for k in range(10 if self.size == 64 else 5)]
        series = self._evaluate_polynomial(self.emit("multiply", s, s), coefficients)
        result = self._multiply_add(n, math.log(2), self.emit("multiply", s, series))
        result = self.select(self.compare("<", x, math.inf), result, x)
        at_zero = self.select(self.compare("==", x, 0), -math.inf, math.nan)
        return self.select(self.compare(">", x, 0), result, at_zero)

    def _emit_log1p(self, x: Any) -> Any:
        """Correct ln(1 + x) to first order for the rounding of the sum."""
        total = self.emit("add", x, 1)
        error = self.emit("subtract", x, self.emit("subtract", total, 1))
        correction = self.emit("divide", error, total)
        is_number = self.compare("==", correction, correction)
        return self.emit("add", self.emit("log", total), self.select(is_number, correction, 0))

    def _emit_erfc(self, x: Any) -> Any:
        t = self.emit(
            "divide", _ERFC_SCALE, self.emit("add", self.emit("absolute", x), _ERFC_SCALE)
        )
        coefficients = _fit_erfc_coefficients(23 if self.size == 64 else 10)
        series = self._evaluate_polynomial(self._multiply_add(t, 2, -1), coefficients)
        gaussian = self.emit("exp", self.builder.fneg(self.emit("multiply", x, x)))
        tail = self.emit("multiply", gaussian, self.emit("multiply", t, series))
        return self.select(self.compare("<", x, 0), self.emit("subtract", 2, tail), tail)

    def _emit_erf(self, x: Any) -> Any:
        coefficients = [
            2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1))
            for k in range(12 if self.size == 64 else 6)
        ]
        series = self._evaluate_polynomial(self.emit("multiply", x, x), coefficients)
        return self.select(
            self.compare("<", self.emit("absolute", x), _ERF_SERIES_BOUND),
            self.emit("multiply", x, series),
            self.emit("subtract", 1, self.emit("erfc", x)),
        )

    def _emit_tanh(self, x: Any) -> Any:
        change = self.emit("expm1", self.emit("multiply", self.emit("absolute", x), -2))
        magnitude = self.emit("divide", change, self.emit("subtract", -2, change))
        return self.select(self.compare("<", x, 0), self.builder.fneg(magnitude), magnitude)


#: Exact operations that take several instructions.
_COMPOSITES: dict[str, Callable] = {
    "where": lambda e, condition, x, y: e.select(e._test(condition), x, y),
    "negative": lambda e, x: e.builder.fneg(x),
    "square": lambda e, x: e.emit("multiply", x, x),
    "sign": lambda e, x: e.select(e.compare(">", x, 0), 1, e.select(e.compare("<", x, 0), -1, x)),
    "minimum": lambda e, x, y: e._emit_extremum("<", x, y),
    "maximum": lambda e, x, y: e._emit_extremum(">", x, y),
    "not_equal": lambda e, x, y: e.select(e.compare("==", x, y), 0, 1),
    "logical_not": lambda e, x: e.emit("equal", x, 0),
    "isnan": lambda e, x: e.emit("not_equal", x, x),
    "isinf": lambda e, x: e.emit("equal", e.emit("absolute", x), math.inf),
    "isfinite": lambda e, x: e.emit("less", e.emit("absolute", x), math.inf),
}
#: Vector code for the functions that densities commonly apply to each row.
_APPROXIMATIONS: dict[str, Callable] = {
    "exp": VectorEmitter._emit_exp,
    "expm1": lambda e, x: e._emit_exp(x, 1.0),
    "log": VectorEmitter._emit_log,
    "log1p": VectorEmitter._emit_log1p,
    "erf": VectorEmitter._emit_erf,
    "erfc": VectorEmitter._emit_erfc,
    "tanh": VectorEmitter._emit_tanh,
    "ndtr": lambda e, x: e.emit(
        "multiply", e.emit("erfc", e.emit("multiply", x, -(0.5**0.5))), 0.5
    ),
    "expit": lambda e, x: e.emit("divide", 1, e.emit("add", e.emit("exp", e.builder.fneg(x)), 1)),
}


def prepare_operation(name: str, argument_count: int) -> None:
    """Register any symbol that the code of `name` calls; raise if there is no such code."""
    tables = _ARITHMETIC, _COMPARISONS, _LOGICAL, _INTRINSICS, _COMPOSITES, _C_FUNCTIONS
    if not any(name in table for table in tables):
        register_special_function(name, argument_count)


def _create_vector_function(name: str) -> Any:
    """Return the ufunc `name` as a function of one SIMD vector, for use in kernels."""

    @intrinsic
    def function(_: Any, vector_type: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            emitter = VectorEmitter(builder, vector_type.dtype.bitwidth, vector_type.count)
            return emitter.emit(name, args[0])

        return vector_type(vector_type), emit

    return function


erf, log = _create_vector_function("erf"), _create_vector_function("log")
