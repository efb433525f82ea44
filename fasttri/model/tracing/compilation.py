"""Compile a user's factor, if the compiled code reproduces its function."""

import itertools
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fasttri.kernels.codegen import NAN_TABLE, RAISING_TABLE, Program, create_kernels
from fasttri.kernels.expression import COLUMN, Node, evaluate_nodes, sort_nodes
from fasttri.kernels.factors import ModelKernels
from fasttri.model.distributions.base import CompiledProduct
from fasttri.model.factors import Factor
from fasttri.model.hyperprior import Prior, get_prior_bounds
from fasttri.model.tracing.lowering import lower_density
from fasttri.model.tracing.symbols import UntraceableError, require
from fasttri.model.tracing.trace import trace_factor
from fasttri.model.variables import Bounds, Columns, compute_variable

_logger = logging.getLogger("fasttri")

#: These bound the compile time, and the memory of the packed rows.
_MAX_NODE_COUNT = 600
_MAX_ROW_OPERATION_COUNT = 150
_MAX_FEATURE_COUNT = 16
#: Pickling recurses over the graph.
_MAX_DEPTH = 100
_PROBE_ROW_COUNT = 1024
_EDGE_PROBABILITY = 0.03
_INTERIOR_TRIAL_COUNT = 32
_MAX_CORNER_COUNT = 32
#: The relative and absolute errors that are allowed. Below the latter, the kernels clamp `exp`.
_FLOAT64_TOLERANCE = 1e-9, 1e-200
_FLOAT32_TOLERANCE = 2e-4, 1e-12
#: The kernels clamp the float32 `exp` of built-in models too, not far above this.
_MAX_FLOAT32_DENSITY = 1e12
#: Rounding a row to float32 can move it across a discontinuity, or next to a zero.
_MAX_FLOAT32_OUTLIER_FRACTION = 0.01


@dataclass(frozen=True)
class TracedFactor:
    """A user's factor as a `CompiledModel`. It holds no code of the user's, so it pickles."""

    program: Program
    columns: tuple[str, ...]
    table: np.ndarray = field(default_factory=RAISING_TABLE.copy)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.program.parameter_names

    @property
    def kernels(self) -> ModelKernels:
        return create_kernels(self.program)

    def compute_features(self, columns: Columns) -> Sequence[np.ndarray]:
        inputs = {name: compute_variable(name, columns) for name in self.columns}
        return evaluate_nodes(self.program.features, inputs)


def draw_probe_rows(bounds: Mapping[str, Bounds]) -> dict[str, np.ndarray]:
    """Return reproducible rows within `bounds`, denser at low values and some on the bounds."""
    rng, table = np.random.default_rng(0), {}
    for name, (low, high) in bounds.items():
        fractions = rng.random(_PROBE_ROW_COUNT) ** rng.choice([1, 3], _PROBE_ROW_COUNT)
        is_edge = rng.random(_PROBE_ROW_COUNT) < _EDGE_PROBABILITY
        table[name] = np.interp(
            np.where(is_edge, fractions.round(), fractions), (0, 1), (low, high)
        )
    return table


def _draw_trials(priors: Mapping[str, Prior]) -> list[dict[str, float]]:
    """Return parameter values in the interior of the priors, and at their corners."""
    rng, count = np.random.default_rng(0), len(priors)
    if 2**count <= _MAX_CORNER_COUNT:
        corners = np.array(list(itertools.product((0.0, 1.0), repeat=count)))
    else:
        corners = rng.integers(2, size=(_MAX_CORNER_COUNT, count)).astype(float)
    fractions = np.vstack([rng.random((_INTERIOR_TRIAL_COUNT, count)), corners])
    return [
        {
            name: float(np.interp(fraction, (0, 1), get_prior_bounds(prior)))
            for (name, prior), fraction in zip(priors.items(), row, strict=True)
        }
        for row in np.unique(fractions, axis=0)
    ]


class _Verifier:
    """Compares programs with the function of `factor`, at the rows `columns` across `priors`."""

    def __init__(self, factor: Factor, columns: Columns, priors: Mapping[str, Prior]) -> None:
        self._columns, self._trials, expected = columns, [], []
        trials = _draw_trials({name: priors[name] for name in factor.priors})
        for hyper in trials:
            inputs = {name: values.copy() for name, values in columns.items()} | hyper
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                    values = np.array(factor.call_function(factor.density, inputs), float)
            except (ArithmeticError, ValueError, AssertionError):
                # A bound of a prior, such as a width of 0, may be singular; no chain reaches it.
                require(_is_on_corner(hyper, priors), f"an exception at {hyper}")
                continue
            require(values.shape == (_PROBE_ROW_COUNT,), f"a result of shape {values.shape}")
            self._trials.append(hyper)
            expected.append(np.where((values >= 0) & (values < np.inf), values, np.nan))
        self._expected = np.array(expected)
        require((self._expected > 0).any(), "no positive density")

    def is_accurate(self, program: Program, dtype: Any) -> bool:
        """Return whether the kernels of `program` reproduce the function when run in `dtype`."""
        product = CompiledProduct([TracedFactor(program, (), NAN_TABLE)])
        features, expected = evaluate_nodes(program.features, self._columns), self._expected
        with np.errstate(all="ignore"):
            actual = np.array([product.evaluate_features(features, h, dtype) for h in self._trials])
        if dtype is np.float64:
            return np.allclose(actual, expected, *_FLOAT64_TOLERANCE, equal_nan=True)
        # An unnormalised factor may be tiny everywhere, and must then not pass as zero.
        unit = min(np.nanmax(expected), 1.0)
        is_close = np.isclose(actual.astype(float) / unit, expected / unit, *_FLOAT32_TOLERANCE)
        is_close |= np.isnan(expected)
        is_close |= (actual > _MAX_FLOAT32_DENSITY) & (expected > _MAX_FLOAT32_DENSITY)
        has_false_error = (np.isnan(actual) & ~np.isnan(expected)).any()
        return not has_false_error and (~is_close).mean(1).max() <= _MAX_FLOAT32_OUTLIER_FRACTION


def _is_on_corner(hyper: Mapping[str, float], priors: Mapping[str, Prior]) -> bool:
    return all(value in get_prior_bounds(priors[name]) for name, value in hyper.items())


def _create_program(factor: Factor) -> Program:
    with np.errstate(all="ignore"):
        density = trace_factor(factor)
    require(len(sort_nodes([density])) <= _MAX_NODE_COUNT, "too many operations")
    exponent, multiplier = lower_density(density)
    if not (exponent.dependencies | multiplier.dependencies) & COLUMN:  # the kernels need a feature
        ones = Node("isfinite", Node("column", value=factor.columns[0]))
        multiplier = Node("multiply", multiplier, ones)
    program = Program(factor.title, tuple(factor.priors), exponent, multiplier)
    operation_count = len(program.row_nodes) - len(program.features) - len(program.constants)
    require(operation_count <= _MAX_ROW_OPERATION_COUNT, "too many operations for each row")
    require(len(program.features) <= _MAX_FEATURE_COUNT, "too many features")
    require(max(exponent.depth, multiplier.depth) <= _MAX_DEPTH, "too deep an expression")
    return program


def is_current(
    traced: TracedFactor, factor: Factor, probe_columns: Columns, priors: Mapping[str, Prior]
) -> bool:
    """Return whether `traced` still equals `factor`, whose globals or closure may have changed."""
    try:
        return _Verifier(factor, probe_columns, priors).is_accurate(traced.program, np.float64)
    except UntraceableError:
        return False


def compile_factor(
    factor: Factor, probe_columns: Columns | None, priors: Mapping[str, Prior]
) -> TracedFactor | None:
    """Return the compiled version of `factor`, or log why it stays in Python and return None.

    Parameters
    ----------
    factor
        The user's factor.
    probe_columns
        Plausible values of its columns, from `draw_probe_rows`; None if there are none.
    priors
        The prior of each of its parameters.
    """
    try:
        if probe_columns is None:
            raise UntraceableError("a column without a known range")
        program = _create_program(factor)
        verifier = _Verifier(factor, probe_columns, priors)
        require(verifier.is_accurate(program, np.float64), "a mismatch in float64")
        if not verifier.is_accurate(program, np.float32):
            program = replace(program, uses_float64=True)
            require(verifier.is_accurate(program, np.float32), "a mismatch in float32")
    # The function may raise anything on symbols. If it has a bug, the call on real rows shows it.
    except (UntraceableError, Exception) as error:
        _logger.info("%s is evaluated in Python, because of: %r", factor.title, error)
        return None
    return TracedFactor(program, tuple(factor.columns))
