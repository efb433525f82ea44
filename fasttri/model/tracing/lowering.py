"""Rewrite a density as exp(exponent) * multiplier, with little work left for each row.

Exponentials, powers and constant factors go into the exponent, where the kernels need one `exp`
for all factors and where float32 does not overflow. Squares are not expanded, which would cancel.
"""

import math
from functools import cache, reduce

from fasttri.kernels.expression import COLUMN, GRID, PARAMETER, Node, create_literal

_ZERO, _ONE, _MINUS_ONE = map(create_literal, (0, 1, -1))
#: Replaces ln 0 in a power, so that 0**0 is 1. Its multiples still fit in float32.
_LOG_OF_ZERO = create_literal(-1e30)
_MAX_INTEGER_POWER = 16


def _varies(node: Node) -> bool:
    """Return whether `node` differs between rows, or between the points of a grid."""
    return bool(node.dependencies & (COLUMN | GRID))


def _is_mixed(node: Node) -> bool:
    return _varies(node) and node.dependencies != COLUMN


def _add(left: Node, right: Node) -> Node:
    return right if left == _ZERO else left if right == _ZERO else Node("add", left, right)


def _multiply(left: Node, right: Node) -> Node:
    if left.operation == right.operation == "literal":
        return create_literal(left.value * right.value)
    return right if left == _ONE else left if right == _ONE else Node("multiply", left, right)


def _divide(left: Node, right: Node) -> Node:
    return left if right == _ONE else Node("divide", left, right)


def _scale(exponent: Node, coefficient: Node) -> Node:
    return _ZERO if exponent == _ZERO else _multiply(coefficient, exponent)


def _select(condition: Node, if_true: Node, if_false: Node) -> Node:
    return if_true if if_true == if_false else Node("where", condition, if_true, if_false)


def _raise_to_integer(base: Node, power: int) -> Node:
    if power <= 0 or base == _ONE:
        return _divide(_ONE, _raise_to_integer(base, -power)) if power < 0 else _ONE
    half = _raise_to_integer(base, power // 2)
    square = half if half == _ONE else Node("square", half)
    return _multiply(square, base) if power % 2 else square


def _get_integer_power(node: Node) -> int | None:
    """Return the power, if `node` is a small literal integer power of its first operand."""
    if node.operation == "power" and (power := node.operands[1]).operation == "literal":
        is_small = abs(power.value) <= _MAX_INTEGER_POWER and power.value.is_integer()
        return int(power.value) if is_small else None
    return {"square": 2, "reciprocal": -1, "positive": 1}.get(node.operation)


def _list_factors(node: Node) -> list[Node]:
    if node.operation == "multiply" and _is_mixed(node):
        return [factor for operand in node.operands for factor in _list_factors(operand)]
    return [node]


def _group_factors(product: Node) -> list[Node]:
    """Return the factors of `product` that are not 1, merged by what they depend on."""
    groups: dict[int, Node] = {}
    for factor in _list_factors(product):
        key = factor.dependencies if _varies(factor) else PARAMETER
        groups[key] = _multiply(groups.get(key, _ONE), factor)
    return [group for group in groups.values() if group != _ONE]


def _list_terms(node: Node, coefficient: Node) -> list[tuple[Node, Node]]:
    """Write `coefficient` * `node` as a sum of (constant, expression) products."""
    if not (_is_mixed(node) and node.operands):
        return [(coefficient, node)]
    operation, left, right = node.operation, node.operands[0], node.operands[-1]
    if operation == "negative":
        return _list_terms(left, _multiply(coefficient, _MINUS_ONE))
    # c (x - mean) stays as it is, since c x - c mean cancels.
    is_distributive = coefficient.operation == "literal" or (_varies(left) and _varies(right))
    if operation in ("add", "subtract") and is_distributive:
        sign = _ONE if operation == "add" else _MINUS_ONE
        return _list_terms(left, coefficient) + _list_terms(right, _multiply(coefficient, sign))
    if operation == "multiply" and not (_varies(left) and _varies(right)):
        constant, other = (right, left) if _varies(left) else (left, right)
        return _list_terms(other, _multiply(coefficient, constant))
    if operation == "divide" and not _varies(right):
        return _list_terms(left, _divide(coefficient, right))
    if operation == "square" and left.operation == "divide" and not _varies(left.operands[1]):
        numerator, denominator = (Node("square", operand) for operand in left.operands)
        return [(_divide(coefficient, denominator), numerator)]
    return [(coefficient, node)]


def _collect_terms(exponent: Node) -> Node:
    """Merge the constants of a sum, and the features that have the same coefficient."""
    constant, groups = _ZERO, dict[tuple[Node, int], Node]()
    for coefficient, term in _list_terms(exponent, _ONE):
        if _varies(term):
            key = coefficient, term.dependencies
            groups[key] = _add(groups.get(key, _ZERO), term)
        else:
            constant = _add(constant, _scale(term, coefficient))
    return reduce(_add, (_multiply(key[0], term) for key, term in groups.items()), constant)


def lower_density(density: Node) -> tuple[Node, Node]:
    """Return the exponent and the multiplier of the expression `density`."""

    @cache
    def lower(node: Node) -> Node:
        """Return an equivalent of `node` without general powers of rows."""
        if node.dependencies == COLUMN or not node.operands:
            return node
        if (power := _get_integer_power(node)) is not None and _varies(node):
            return _raise_to_integer(lower(node.operands[0]), power)
        if node.operation in ("log2", "log10"):
            return _divide(
                lower(Node("log", *node.operands)),
                create_literal(math.log(int(node.operation[3:]))),
            )
        if node.operation == "log" and has_exponential(node.operands[0]):
            return compute_log(node.operands[0])
        if has_exponential(node):
            exponent, multiplier = finish(*split(node))
            return _multiply(Node("exp", exponent), multiplier)
        return Node(node.operation, *map(lower, node.operands))

    @cache
    def has_exponential(node: Node) -> bool:
        """Return whether `node` has a factor that needs an `exp` for each row."""
        if not _is_mixed(node):
            return False
        if node.operation in ("multiply", "divide"):
            return any(map(has_exponential, node.operands))
        return node.operation in ("exp", "power") and _get_integer_power(node) is None

    def compute_log(node: Node, floor: Node | None = None) -> Node:
        result, multiplier = split(node)
        for factor in _group_factors(multiplier):
            logarithm = Node("log", factor)
            result = _add(result, Node("maximum", logarithm, floor) if floor else logarithm)
        return result

    @cache
    def split(node: Node) -> tuple[Node, Node]:
        operation, operands = node.operation, node.operands
        if operation == "exp":
            return lower(operands[0]), _ONE
        if operation == "literal" and not 0 < node.value < math.inf:
            return _ZERO, node
        if operation == "literal":
            return create_literal(math.log(node.value)), _ONE
        if not _varies(node):
            return Node("log", Node("absolute", lower(node))), Node("sign", lower(node))
        if not _is_mixed(node):
            return _ZERO, node
        if (power := _get_integer_power(node)) is not None and power:
            exponent, multiplier = split(operands[0])
            return _scale(exponent, create_literal(power)), _raise_to_integer(multiplier, power)
        if operation == "power" and power is None:
            return _multiply(lower(operands[1]), compute_log(operands[0], _LOG_OF_ZERO)), _ONE
        if operation in ("multiply", "divide"):
            (left, left_multiplier), (right, right_multiplier) = map(split, operands)
            if operation == "divide":
                right = _scale(right, _MINUS_ONE)
                factors = (_divide(_ONE, factor) for factor in _group_factors(right_multiplier))
                right_multiplier = reduce(_multiply, factors, _ONE)
            return _add(left, right), _multiply(left_multiplier, right_multiplier)
        if operation == "where":
            pairs = zip(finish(*split(operands[1])), finish(*split(operands[2])), strict=True)
            exponent, multiplier = (_select(lower(operands[0]), *pair) for pair in pairs)
            return exponent, multiplier
        return _ZERO, lower(node)

    def finish(exponent: Node, multiplier: Node) -> tuple[Node, Node]:
        return _collect_terms(exponent), reduce(_multiply, _group_factors(multiplier), _ONE)

    return finish(*split(density))
