"""Record a factor's function as one expression, by running each of its branches on symbols."""

import math
from contextvars import copy_context

from fasttri.kernels.expression import Node, create_literal
from fasttri.model.factors import Factor
from fasttri.model.tracing.substitutes import create_substitute
from fasttri.model.tracing.symbols import (
    ROWS,
    Symbol,
    convert_to_symbol,
    count_node,
    decide_branch,
    require,
)

#: These limits end the tracing of a loop whose condition is symbolic.
_MAX_PATH_COUNT = 64
_MAX_OPERATIONS_PER_PATH = 2000


class _Path:
    """One run of the function. It takes the branches in `decisions`, and true at any others."""

    def __init__(self, decisions: dict[Node, bool]) -> None:
        self.decisions, self._operation_count = dict(decisions), 0

    def _count_node(self) -> None:
        self._operation_count += 1
        require(self._operation_count <= _MAX_OPERATIONS_PER_PATH, "too many operations")

    def run(self, factor: Factor) -> Node:
        count_node.set(self._count_node)
        decide_branch.set(lambda condition: self.decisions.setdefault(condition, True))
        inputs = {name: Symbol(Node("column", value=name), ROWS) for name in factor.columns}
        inputs |= {name: Symbol(Node("parameter", value=name)) for name in factor.priors}
        try:
            result = factor.call_function(create_substitute(factor.density), inputs)
        except (ValueError, AssertionError):
            require(self.decisions, "an exception on every path")
            return create_literal(math.nan)  # the function rejects these values
        result = convert_to_symbol(result)
        require(result.extent == ROWS, "a result that is not one value per row")
        return result.node


def trace_factor(factor: Factor) -> Node:
    """Return the expression of a factor's density. Raises if its function cannot be traced."""
    path_count = 0

    def explore(decisions: dict[Node, bool]) -> Node:
        nonlocal path_count
        path_count += 1
        require(path_count <= _MAX_PATH_COUNT, "too many branches")
        path = _Path(decisions)
        result = copy_context().run(path.run, factor)
        while len(path.decisions) > len(decisions):
            condition, _ = path.decisions.popitem()
            result = _merge_branches(
                condition, result, explore(path.decisions | {condition: False})
            )
        return result

    return explore({})


def _merge_branches(condition: Node, if_true: Node, if_false: Node) -> Node:
    """Return a selection, moved down to the one operand in which the branches differ."""
    if if_true == if_false:
        return if_true
    if if_true.operation == if_false.operation not in ("sum", "interp"):
        pairs = list(zip(if_true.operands, if_false.operands, strict=True))
        if sum(left != right for left, right in pairs) == 1:
            return Node(if_true.operation, *(_merge_branches(condition, *pair) for pair in pairs))
    return Node("where", condition, if_true, if_false)
