"""Immutable graphs of elementwise operations, which are compared and cached by their content."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import scipy

#: The bits of `Node.dependencies`, by the leaf that sets them. A grid is a fixed 1-D array.
COLUMN, PARAMETER, GRID = 1, 2, 4
_LEAF_DEPENDENCIES = {"column": COLUMN, "parameter": PARAMETER, "grid": GRID}
#: The operations whose results are 0 or 1. All values are floats.
BOOLEAN_OPERATIONS = frozenset({
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal",
    "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite",
})  # fmt: skip


class Node:
    """An operation on other nodes, or a leaf.

    Parameters
    ----------
    operation
        The name of a ufunc of NumPy or `scipy.special`, "where", "interp", "sum" (over a grid), or
        a leaf: "column", "parameter", "literal" or "grid".
    *operands
        The arguments of the operation.
    value
        The name, float or array of a leaf, or the table of "interp".
    """

    def __init__(self, operation: str, *operands: "Node", value: Any = None) -> None:
        self.operation, self.operands, self.value = operation, operands, value
        self.dependencies: int = _LEAF_DEPENDENCIES.get(operation, 0)
        for operand in operands:
            self.dependencies |= operand.dependencies
        if operation == "sum":
            self.dependencies &= ~GRID
        self.depth: int = 1 + max((operand.depth for operand in operands), default=0)
        content = value.tobytes() if isinstance(value, np.ndarray) else value
        identity = repr((operation, content, [operand.digest for operand in operands]))
        self.digest: str = hashlib.sha256(identity.encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def create_literal(value: float) -> Node:
    """Return the leaf of a number."""
    return Node("literal", value=float(value))


def get_ufunc(name: str) -> Any:
    """Return the attribute `name` of NumPy, or else of `scipy.special`, or None."""
    return getattr(np, name, None) or getattr(scipy.special, name, None)


def sort_nodes(
    roots: Iterable[Node], is_leaf: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """List `roots` and their descendants once, operands first, stopping where `is_leaf` holds."""
    visited: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in visited:
            for operand in () if is_leaf(node) else node.operands:
                visit(operand)
            visited[node] = None

    for root in roots:
        visit(root)
    return list(visited)


def evaluate_nodes(roots: Iterable[Node], columns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Evaluate nodes of `columns` alone with NumPy; return one float array per root."""
    roots, values = list(roots), dict[Node, np.ndarray]()
    with np.errstate(all="ignore"):
        for node in sort_nodes(roots):
            arguments = [values[operand] for operand in node.operands]
            if node.operation == "interp":
                result = np.interp(arguments[0], node.value[0], node.value[1])
            elif arguments:
                result = get_ufunc(node.operation)(*arguments)
            else:
                result = columns[node.value] if node.operation == "column" else node.value
            values[node] = np.asarray(result, float)
    return [values[root] for root in roots]
