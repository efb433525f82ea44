"""Copies of users' functions in which `math`, `scipy.stats` and `njit` helpers accept symbols.

Only the copies' globals and closures are replaced. No module is patched, and a function that keeps
state in an object or container writes to a shallow copy of it.
"""

import builtins
import copy
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numba
import numpy as np
import scipy
from numba.extending import is_jitted
from numba.np.ufunc.dufunc import DUFunc

from fasttri.model.tracing.statistics import DISTRIBUTIONS, SymbolicDistribution
from fasttri.model.tracing.symbols import ROWS, Symbol, convert_to_symbol, require

#: The functions of these packages dispatch on symbols by themselves, or cannot be traced.
_LIBRARIES = ("numpy", "scipy", "numba", *sys.stdlib_module_names)


def _has_symbol(values: Any) -> bool:
    return any(isinstance(value, Symbol) for value in values)


class _Float:
    """Replaces `float`, as a function and as a dtype."""

    dtype = np.dtype(float)

    def __call__(self, value: Any) -> Any:
        return value.astype(float) if isinstance(value, Symbol) else float(value)


def _allocate(original: Callable, fill_value: Any, shape: Any, dtype: Any = float) -> Any:
    """Allocate an array, which is one of rows if its length is that of a symbolic column."""
    if np.ravel(shape).tolist() != [1] or np.dtype(dtype) != float:
        return original(shape, dtype=dtype)
    return Symbol(convert_to_symbol(fill_value).astype(float).node, ROWS)


def _convert_array(original: Callable, values: Any, dtype: Any = None) -> Any:
    if isinstance(values, list) and len(values) == 1 and _has_symbol(values):
        require(values[0].extent is None, "a two-dimensional array")
        values = Symbol(values[0].node, ROWS)
    if not isinstance(values, Symbol):
        return original(values, dtype)
    if dtype is not None and np.dtype(dtype) != values.dtype:
        return values.astype(dtype)
    return values.copy() if original is np.array else values


def _select_extremum(original: Callable, ufunc: np.ufunc, *values: Any, **options: Any) -> Any:
    is_symbolic = len(values) > 1 and _has_symbol(values) and not options
    return reduce(ufunc, values) if is_symbolic else original(*values, **options)


def _apply_to_row(function: Callable, *arguments: Any) -> Symbol:
    """Call a function of scalars as its vectorised version does."""
    are_rows = [isinstance(value, Symbol) and value.extent is not None for value in arguments]
    scalars = (v[0] if is_rows else v for v, is_rows in zip(arguments, are_rows, strict=True))
    result = convert_to_symbol(function(*scalars))
    require(all(v.extent in (None, ROWS) for v in arguments if isinstance(v, Symbol)), "a grid")
    return Symbol(result.node, ROWS if any(are_rows) else None)


@cache
def _get_replacements() -> dict[int, Any]:
    """Return the replacement of each library function, by the `id` of that function."""
    special = scipy.special
    replacements: dict[Any, Any] = {
        getattr(math, name): getattr(np, name)
        for name in (
            "exp", "expm1", "log1p", "log2", "log10", "sqrt", "pow", "fabs", "hypot", "sin", "cos",
            "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "isnan", "isinf", "isfinite",
        )
    }  # fmt: skip
    replacements |= {
        math.log: lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
        math.pow: np.float_power,
        math.erf: special.erf,
        math.erfc: special.erfc,
        math.gamma: special.gamma,
        math.lgamma: special.gammaln,
        float: _Float(),
        min: partial(_select_extremum, min, np.minimum),
        max: partial(_select_extremum, max, np.maximum),
        numba.prange: range,
        np.array: partial(_convert_array, np.array),
        np.asarray: partial(_convert_array, np.asarray),
        np.zeros: partial(_allocate, np.zeros, 0.0),
        np.ones: partial(_allocate, np.ones, 1.0),
        np.empty: partial(_allocate, np.empty, np.nan),
        np.full: lambda shape, fill_value, dtype=float: _allocate(
            partial(np.full, fill_value=fill_value), fill_value, shape, dtype
        ),
    }
    if integrate := sys.modules.get("scipy.integrate"):
        replacements[integrate.trapezoid] = np.trapezoid
    return {id(function): replacement for function, replacement in replacements.items()}


class _ModuleProxy:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return create_substitute(getattr(self.__module, name))


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _copy_function(function: FunctionType) -> Callable:
    namespace = vars(builtins) | function.__globals__
    names = namespace.keys() & set(_list_names(function.__code__))
    namespace |= {name: create_substitute(namespace[name]) for name in names}
    cells = [CellType(create_substitute(cell.cell_contents)) for cell in function.__closure__ or ()]
    defaults = tuple(map(create_substitute, function.__defaults__ or ()))
    result = FunctionType(function.__code__, namespace, None, defaults, tuple(cells))
    result.__kwdefaults__ = copy.deepcopy(function.__kwdefaults__)
    return result


def create_substitute(value: Any) -> Any:
    """Return what a traced function sees in place of the global or closure variable `value`."""
    if id(value) in (replacements := _get_replacements()):
        return replacements[id(value)]
    if isinstance(value, ModuleType):
        return _ModuleProxy(value)
    if is_jitted(value):
        return create_substitute(value.py_func)
    if isinstance(value, DUFunc | np.vectorize):
        scalar_function = getattr(value, "pyfunc", None) or inspect.unwrap(value)
        return partial(_apply_to_row, create_substitute(scalar_function))
    if isinstance(value, partial):
        return partial(create_substitute(value.func), *value.args, **value.keywords)
    if isinstance(value, list | dict | set):
        return copy.copy(value)
    if stats := sys.modules.get("scipy.stats"):
        for name in DISTRIBUTIONS:
            if value is getattr(stats, name):
                return SymbolicDistribution(name)
    owner = value if isinstance(value, FunctionType | MethodType) else type(value)
    if (owner.__module__ or "").partition(".")[0] in _LIBRARIES:
        return value
    if isinstance(value, FunctionType):  # copied on each call, since it may refer to itself
        return lambda *args, **options: _copy_function(value)(*args, **options)
    if isinstance(value, MethodType):
        return partial(create_substitute(value.__func__), copy.copy(value.__self__))
    return copy.copy(value)
