"""Common distributions of `scipy.stats`, restated in ufuncs so that they can be traced."""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy

from fasttri.kernels.expression import Node
from fasttri.model.tracing.symbols import Symbol, convert_to_symbol

_METHODS = ("pdf", "logpdf", "cdf", "sf")


class _StandardForm(NamedTuple):
    """Functions of the standardised variable and the shape parameters."""

    shape_names: tuple[str, ...]
    get_support: Callable
    compute_pdf: Callable
    compute_cdf: Callable
    #: Whether the shape parameters are valid.
    is_valid: Callable = lambda *_: True


def _compute_normal_pdf(z: Any) -> Any:
    return np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def _compute_normal_mass(low: Any, high: Any) -> Any:
    """Return Φ(high) - Φ(low), reflected into the left tail, where nothing cancels."""
    is_reflected, cdf = low > 0, scipy.special.ndtr
    return cdf(np.where(is_reflected, -low, high)) - cdf(np.where(is_reflected, -high, low))


def _compare(z: Any, compare: np.ufunc, bound: Any) -> Any:
    """Compare a standardised variable with a bound, in the original units if both allow it.

    In float32, (x - loc) / scale may round to the other side of (bound - loc) / scale.
    """
    left, right = convert_to_symbol(z), convert_to_symbol(bound)
    for operation in ("divide", "subtract"):
        if left.node.operation != operation:
            continue
        variable, constant = left.node.operands
        if operation == "subtract" and right.node == Node("negative", constant):
            right = convert_to_symbol(0.0)
        elif right.node.operation == operation and right.node.operands[1] == constant:
            right = Symbol(right.node.operands[0], right.extent)
        else:
            break
        left = Symbol(variable, left.extent)
    return compare(left, right)


DISTRIBUTIONS = {
    "norm": _StandardForm((), lambda: None, _compute_normal_pdf, lambda z: scipy.special.ndtr(z)),
    "uniform": _StandardForm((), lambda: (0, 1), lambda z: 1.0, lambda z: z),
    "expon": _StandardForm((), lambda: (0, np.inf), lambda z: np.exp(-z), lambda z: -np.expm1(-z)),
    "truncnorm": _StandardForm(
        ("a", "b"),
        lambda a, b: (a, b),
        lambda z, a, b: _compute_normal_pdf(z) / _compute_normal_mass(a, b),
        lambda z, a, b: _compute_normal_mass(a, z) / _compute_normal_mass(a, b),
        lambda a, b: a < b,
    ),
    "beta": _StandardForm(
        ("a", "b"),
        lambda a, b: (0, 1),
        lambda z, a, b: z ** (a - 1) * (1 - z) ** (b - 1) * np.exp(-scipy.special.betaln(a, b)),
        lambda z, a, b: scipy.special.betainc(a, b, z),
        lambda a, b: (a > 0) & (b > 0),
    ),
}


class SymbolicDistribution:
    """Replaces the distribution `scipy.stats.<name>`, for the methods pdf, logpdf, cdf and sf."""

    def __init__(self, name: str) -> None:
        self._form = DISTRIBUTIONS[name]

    def __call__(self, *args: Any, **options: Any) -> Any:
        def evaluate(method: str, x: Any) -> Any:
            return getattr(self, method)(x, *args, **options)

        return SimpleNamespace(**{method: partial(evaluate, method) for method in _METHODS})

    def _evaluate(self, is_cumulative: bool, x: Any, *args: Any, **options: Any) -> Any:
        form = self._form
        named = dict(zip([*form.shape_names, "loc", "scale"], args, strict=False), **options)
        shapes, scale = [named[name] for name in form.shape_names], named.get("scale", 1.0)
        z = x - named["loc"] if "loc" in named else x
        z = z / scale if "scale" in named else z
        if is_cumulative:
            result = form.compute_cdf(z, *shapes)
        else:
            result = form.compute_pdf(z, *shapes) / scale
        if support := form.get_support(*shapes):
            is_below, is_above = map(partial(_compare, z), (np.less, np.greater), support)
            if is_cumulative:
                result = np.where(is_below, 0.0, np.where(is_above, 1.0, result))
            else:
                result = np.where(is_below | is_above, 0.0, result)
        return result * np.where(np.logical_and(scale > 0, form.is_valid(*shapes)), 1.0, np.nan)

    def pdf(self, *args: Any, **options: Any) -> Any:
        return self._evaluate(False, *args, **options)

    def logpdf(self, *args: Any, **options: Any) -> Any:
        return np.log(self.pdf(*args, **options))

    def cdf(self, *args: Any, **options: Any) -> Any:
        return self._evaluate(True, *args, **options)

    def sf(self, *args: Any, **options: Any) -> Any:
        return 1 - self.cdf(*args, **options)
