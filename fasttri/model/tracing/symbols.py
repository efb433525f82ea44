"""Symbolic scalars and arrays, which record NumPy operations as an expression graph.

An array of rows is represented by one generic row, so its length is 1.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fasttri.kernels.expression import (
    BOOLEAN_OPERATIONS,
    COLUMN,
    GRID,
    Node,
    create_literal,
    evaluate_nodes,
    get_ufunc,
)

#: The extent of an array with one element per row.
ROWS = "rows"
_MAX_GRID_SIZE = 4096
_BITWISE_OPERATIONS = {
    "bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}  # fmt: skip
_SYNONYMS = {"fabs": "absolute", "float_power": "power"}

#: Called with each node that is created, and with the condition of each branch.
count_node: ContextVar[Callable[[], None]] = ContextVar("count_node")
decide_branch: ContextVar[Callable[[Node], bool]] = ContextVar("decide_branch")


class UntraceableError(BaseException):
    """The function cannot be traced. Its own `except Exception` must not catch this."""


def require(condition: Any, reason: str) -> None:
    """Raise `UntraceableError` with `reason` unless `condition` holds."""
    if not condition:
        raise UntraceableError(reason)


class Symbol(NDArrayOperatorsMixin):
    """A symbolic value. Arrays are mutable, as in NumPy.

    Parameters
    ----------
    node
        The expression of each element.
    extent
        None for a scalar, `ROWS`, the mask that selected a subset of rows, or a grid's length.
    """

    __slots__ = ("extent", "node")

    def __init__(self, node: Node, extent: Any = None) -> None:
        self.node, self.extent = node, extent

    @property
    def is_boolean(self) -> bool:
        return self.node.operation in BOOLEAN_OPERATIONS

    @property
    def shape(self) -> tuple[int, ...]:
        require(not isinstance(self.extent, Node), "the number of selected rows")
        return () if self.extent is None else (1 if self.extent == ROWS else self.extent,)

    @property
    def ndim(self) -> int:
        return int(self.extent is not None)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(bool if self.is_boolean else float)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        require(name in ("sum", "mean", "clip"), f"the attribute {name}")
        return lambda *args, **options: getattr(np, name)(self, *args, **options)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Symbol"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        require(self.extent is None, "the truth value of an array")
        return decide_branch.get()(self.node)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise UntraceableError("a conversion to concrete numbers")

    __float__ = __int__ = __index__ = __array__

    def copy(self) -> "Symbol":
        return Symbol(self.node, self.extent)

    def astype(self, dtype: Any) -> "Symbol":
        require(np.dtype(dtype) == float, f"the type {dtype}")
        return self * 1.0 if self.is_boolean else self.copy()

    def __getitem__(self, index: Any) -> "Symbol":
        if isinstance(self.extent, int):
            require(isinstance(index, int | slice), "an index array")
            length = len(range(self.extent)[index]) if isinstance(index, slice) else None
            return Symbol(_index_grids(self.node, index), length)
        extent = self._get_indexed_extent(index)
        return self if extent == ROWS else Symbol(self.node, extent)

    def __setitem__(self, index: Any, value: Any) -> None:
        value = convert_to_symbol(value)
        require(not self.is_boolean or value.is_boolean, "a cast to bool")
        if isinstance(self.extent, int):
            require(value.extent is None and isinstance(index, Symbol), "a write to a grid")
            self.node = apply_operation("where", index, value, self).node
            return
        extent = self._get_indexed_extent(index)
        require(value.extent in (None, extent), "a write of other rows")
        value = value if self.is_boolean else value.astype(float)
        is_masked = isinstance(extent, Node)
        self.node = Node("where", extent, value.node, self.node) if is_masked else value.node

    def _get_indexed_extent(self, index: Any) -> Any:
        require(self.extent == ROWS, "an index of a scalar or of selected rows")
        if isinstance(index, Symbol):
            require(index.is_boolean and index.extent == ROWS, "an index array")
            return index.node
        require(isinstance(index, int | slice) and index in (0, slice(None)), "another row")
        return ROWS if isinstance(index, slice) else None

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any
    ) -> "Symbol":
        name = ufunc.__name__
        mask = options.pop("where", None) if out else None
        require(method == "__call__" and not options and ufunc.nout == 1, f"{name}.{method}")
        require(not ufunc.signature and get_ufunc(name) is ufunc, f"the ufunc {name}")
        result = _COMPOSITE_UFUNCS.get(name, partial(apply_operation, name))(*inputs)
        if not out:
            return result
        require(isinstance(target := out[0], Symbol), "a write to a concrete array")
        if target.extent is None:  # `scalar += ...` rebinds the name
            return result
        require(target.extent == result.extent or result.extent is None, "a write of other rows")
        result = result if target.is_boolean else result.astype(float)
        target.node = (result if mask is None else np.where(mask, result, target)).node  # type: ignore
        return target

    def __array_function__(self, function: Callable, _: Any, args: tuple, options: dict) -> Any:
        require(function in _ARRAY_FUNCTIONS, f"the function {function.__name__}")
        return _ARRAY_FUNCTIONS[function](*args, **options)


def convert_to_symbol(value: Any) -> Symbol:
    """Return a symbol as it is, and wrap a real number or a short 1-D array."""
    if isinstance(value, Symbol):
        return value
    array = np.asarray(value)
    require(array.dtype.kind in "fiub" and array.ndim <= 1, "an operand that is not a real vector")
    require(0 < array.size <= _MAX_GRID_SIZE, f"an array of {array.size} elements")
    extent: Any
    if array.size == 1:
        node, extent = create_literal(array.item()), ROWS if array.ndim else None
    else:
        node, extent = Node("grid", value=array.astype(float)), len(array)
    is_boolean = array.dtype == bool
    return Symbol(Node("not_equal", node, create_literal(0)) if is_boolean else node, extent)


def apply_operation(name: str, *arguments: Any) -> Symbol:
    """Return the result of the elementwise operation `name` on symbols or numbers."""
    count_node.get()()
    symbols = [convert_to_symbol(argument) for argument in arguments]
    are_boolean = all(symbol.is_boolean for symbol in symbols)
    require(are_boolean or name not in _BITWISE_OPERATIONS, f"{name} of numbers")
    # NumPy and Python disagree on True + True.
    require(not are_boolean or name != "add", "a sum of booleans")
    name = "logical_and" if are_boolean and name == "multiply" else name
    name = _BITWISE_OPERATIONS.get(name) or _SYNONYMS.get(name, name)
    extents = {symbol.extent for symbol in symbols} - {None}
    require(len(extents) <= 1, "broadcasting")
    node = Node(name, *(symbol.node for symbol in symbols))
    require(not (node.dependencies & COLUMN and node.dependencies & GRID), "a grid for each row")
    if all(operand.operation == "literal" for operand in node.operands) and (
        name not in BOOLEAN_OPERATIONS
    ):
        node = create_literal(float(evaluate_nodes([node], {})[0]))
    return Symbol(node, next(iter(extents), None))


def _index_grids(root: Node, index: int | slice) -> Node:
    @cache
    def visit(node: Node) -> Node:
        if node.operation == "grid":
            return convert_to_symbol(node.value[index]).node
        is_indexed = node.dependencies & GRID
        return Node(node.operation, *map(visit, node.operands)) if is_indexed else node

    return visit(root)


def _sum_grid(values: Symbol) -> Symbol:
    require(values.node.dependencies & GRID, "a sum over rows")
    return Symbol(Node("sum", values.node))


def _integrate_trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Symbol:
    if isinstance(x, Symbol):
        return _sum_grid((x[1:] - x[:-1]) * (y[1:] + y[:-1])) / 2
    widths = np.pad(np.ones(len(y) - 1) if x is None else np.diff(x), 1)
    return _sum_grid(y * (widths[1:] + widths[:-1])) * (dx / 2 if x is None else 0.5)


def _clip(values: Any, a_min: Any, a_max: Any) -> Any:
    values = values if a_min is None else np.maximum(values, a_min)
    return values if a_max is None else np.minimum(values, a_max)


def _select_first(condlist: Any, choicelist: Any, default: Any = 0.0) -> Any:
    for condition, choice in list(zip(condlist, choicelist, strict=True))[::-1]:
        default = np.where(condition, choice, default)
    return default


def _replace_non_finite(values: Any, *, nan: float = 0.0) -> Any:
    largest = np.finfo(float).max
    return np.where(np.isnan(values), nan, _clip(values, -largest, largest))


def _add_exponentials(left: Any, right: Any) -> Any:
    difference = np.where(np.equal(left, right), 0.0, -abs(left - right))  # both may be -inf
    return np.maximum(left, right) + np.log1p(np.exp(difference))


def _reduce_scalar(value: Symbol) -> Symbol:
    require(value.extent is None, "a reduction of an array")
    return value != 0


def _interpolate(x: Symbol, xp: Any, fp: Any) -> Symbol:
    table = np.array([np.asarray(xp), np.asarray(fp)], float)
    require(x.node.dependencies == COLUMN, "an interpolation at parameter values")
    return Symbol(Node("interp", x.node, value=table), x.extent)


def _fill_like(prototype: Symbol, fill_value: Any, dtype: Any = None) -> Symbol:
    require(np.dtype(prototype.dtype if dtype is None else dtype) == float, "a non-float array")
    value = convert_to_symbol(fill_value).astype(float)
    require(value.extent is None, "an array as a fill value")
    return Symbol(value.node, prototype.extent)


_COMPOSITE_UFUNCS: dict[str, Callable] = {
    "exp2": lambda x: 2.0**x,
    "logaddexp": _add_exponentials,
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
}
_ARRAY_FUNCTIONS: dict[Callable, Callable] = {
    np.where: lambda condition, x, y: apply_operation("where", condition, x, y),
    np.clip: _clip,
    np.select: _select_first,
    np.nan_to_num: _replace_non_finite,
    np.isclose: lambda a, b, rtol=1e-5, atol=1e-8: abs(a - b) <= atol + rtol * abs(b),
    np.any: _reduce_scalar,
    np.all: _reduce_scalar,
    np.interp: _interpolate,
    np.copy: Symbol.copy,
    np.shape: lambda values: values.shape,
    np.size: lambda values: values.size,
    np.ndim: lambda values: values.ndim,
    np.atleast_1d: lambda values: values if values.ndim else Symbol(values.node, ROWS),
    np.full_like: _fill_like,
    np.zeros_like: lambda values, dtype=None: _fill_like(values, 0.0, dtype),
    np.ones_like: lambda values, dtype=None: _fill_like(values, 1.0, dtype),
    np.empty_like: lambda values, dtype=None: _fill_like(values, np.nan, dtype),
    np.linspace: lambda start, stop, num=50: np.where(
        (fractions := np.linspace(0, 1, num)) < 1, start + (stop - start) * fractions, stop
    ),
    np.sum: _sum_grid,
    np.mean: lambda values: _sum_grid(values) / len(values),
    np.dot: lambda left, right: _sum_grid(left * right),
    np.trapezoid: _integrate_trapezoid,
}
