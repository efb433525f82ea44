"""The priors of the hyperparameters: uniform or log-uniform ranges, with linear constraints."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from fasttri.errors import FasttriError, suggest_name
from fasttri.schema import Section

_RANGE_KEYS = ("uniform", "log_uniform")
_CONSTRAINT_KEYS = ("below", "sum_with")
#: The draws that measure the prior volume within the constraints, to about 0.5%.
_VOLUME_DRAW_COUNT = 2**17
_MIN_VOLUME = 1e-3


def check_ascending(pair: tuple[float, float]) -> tuple[float, float]:
    """Return `pair`, or raise ValueError unless it is ascending."""
    if pair[0] >= pair[1]:
        raise ValueError(f"the range {list(pair)} is reversed or empty; give [low, high]")
    return pair


def _parse_range_or_value(prior: Any) -> Any:
    values = prior if isinstance(prior, list | tuple) else [prior]
    if len(values) != (2 if values is prior else 1) or not all(
        isinstance(value, int | float) and abs(value) < float("inf") for value in values
    ):
        raise ValueError(
            f"give [low, high] for a uniform prior, or a number to fix it; got {prior!r}"
        )
    return check_ascending(tuple(prior)) if values is prior else prior


def _parse_prior(prior: Any) -> Any:
    if not isinstance(prior, Mapping):
        return _parse_range_or_value(prior)
    valid_keys = *_RANGE_KEYS, *_CONSTRAINT_KEYS
    if unknown := [key for key in prior if key not in valid_keys]:
        raise ValueError(f"unknown key '{unknown[0]}'. {suggest_name(str(unknown[0]), valid_keys)}")
    keys = [key for key in _RANGE_KEYS if key in prior]
    if len(keys) != 1 or not isinstance(prior[keys[0]], list | tuple):
        raise ValueError(f"give either uniform or log_uniform as [low, high]; got {prior!r}")
    low, high = map(float, _parse_range_or_value(prior[keys[0]]))
    if keys == ["log_uniform"] and low <= 0:
        raise ValueError(f"log_uniform must start above 0; got {[low, high]}")
    table: dict[str, Any] = {keys[0]: (low, high)}
    for key in _CONSTRAINT_KEYS:
        names = [prior[key]] if isinstance(prior.get(key), str) else prior.get(key, ())
        if not (isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)):
            raise ValueError(f"{key} must be a name or a list of names; got {names!r}")
        table |= {key: tuple(names)} if names else {}
    return table


#: A number fixes the parameter, and a pair is a uniform prior. A table has one of `_RANGE_KEYS`,
#: and any of `_CONSTRAINT_KEYS`.
Prior = Annotated[float | tuple[float, float] | dict[str, Any], BeforeValidator(_parse_prior)]


class _Priors(Section):
    priors: dict[str, Prior] = Field(default={})


def parse_priors(priors: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `priors`, and return each as a float, a tuple or a table with ordered keys."""
    return _Priors.parse({"priors": dict(priors)}, "").priors


def is_prior_table(value: Any) -> bool:
    """Return whether `value` is a prior in the form of a table."""
    return isinstance(value, Mapping) and any(key in value for key in _RANGE_KEYS)


def get_prior_bounds(prior: Any) -> tuple[float, float]:
    """Return the (low, high) of a valid prior. They are equal for a fixed value."""
    if is_prior_table(prior):
        prior = prior.get("uniform") or prior["log_uniform"]
    return tuple(np.broadcast_to(prior, 2).tolist())


def format_prior(prior: Any) -> str:
    """Describe a valid prior in words, such as "log-uniform prior from 0.01 to 1"."""
    (low, high), table = get_prior_bounds(prior), prior if is_prior_table(prior) else {}
    if low == high:
        return "fixed"
    parts = [f"{'log-uniform ' * ('log_uniform' in table)}prior from {low:g} to {high:g}"]
    parts += [f"below {name}" for name in table.get("below", ())]
    if names := table.get("sum_with"):
        parts.append(f"whose sum with {' and '.join(names)} is at most 1")
    return ", ".join(parts)


def restrict_constraints(prior: Any, names: Collection[str]) -> Any:
    """Return a parsed `prior` without the constraints on parameters that are not in `names`."""
    if not is_prior_table(prior):
        return prior
    return {
        key: value for key, value in prior.items() if key in _RANGE_KEYS or {*value} <= {*names}
    }


def override_prior(default: Any, override: Any) -> Any:
    """Return the parsed `override`. A plain range inherits the constraints of `default`."""
    if not (isinstance(override, tuple) and is_prior_table(default)):
        return override
    constraints = {key: default[key] for key in _CONSTRAINT_KEYS if key in default}
    return {"uniform": override, **constraints} if constraints else override


class HyperPrior:
    """The product of `priors`, restricted to their constraints and normalised again.

    In unit coordinates it is uniform on the part of the unit cube that satisfies the constraints.

    Attributes
    ----------
    fixed
        The value of each fixed hyperparameter.
    names, bounds
        The sampled hyperparameters, and their (n, 2) ranges.
    log_volume
        ln of the fraction of the unit cube that satisfies the constraints.
    """

    def __init__(self, priors: Mapping[str, Any]) -> None:
        self.fixed = {n: prior for n, prior in priors.items() if isinstance(prior, int | float)}
        self.names = tuple(name for name in priors if name not in self.fixed)
        self.bounds = np.reshape([get_prior_bounds(priors[name]) for name in self.names], (-1, 2))
        tables = {name: prior for name, prior in priors.items() if is_prior_table(prior)}
        self._is_log = np.array(["log_uniform" in tables.get(n, ()) for n in self.names], bool)
        self._low, high = self._apply_transform(self.bounds.T, slice(None))
        self._widths = high - self._low
        #: Each is the coefficients of a sum of hyperparameters by name, and its upper bound.
        constraints: list[tuple[dict[str, float], float]] = []
        for name, table in tables.items():
            for other in (*table.get("below", ()), *table.get("sum_with", ())):
                if other == name or other not in priors:
                    raise FasttriError(
                        f"priors.{name}: '{other}' is not another hyperparameter of the model. "
                        + suggest_name(other, [key for key in priors if key != name])
                    )
            constraints += [({name: 1.0, other: -1.0}, 0.0) for other in table.get("below", ())]
            if others := table.get("sum_with"):
                constraints.append((dict.fromkeys([name, *others], 1.0), 1.0))
        self._coefficients = np.reshape(
            [[terms.get(name, 0.0) for name in self.names] for terms, _ in constraints],
            (len(constraints), len(self.names)),
        )
        self._limits = np.array([
            limit - sum(terms.get(name, 0.0) * value for name, value in self.fixed.items())
            for terms, limit in constraints
        ])  # fmt: skip
        self.log_volume = self._measure_log_volume() if constraints else 0.0

    def _measure_log_volume(self) -> float:
        indices = np.flatnonzero(self._coefficients.any(axis=0))
        unit = np.random.default_rng(0).random((_VOLUME_DRAW_COUNT, len(indices)))
        sums = self.from_unit(unit, indices) @ self._coefficients[:, indices].T
        if (volume := np.all(sums <= self._limits, axis=1).mean()) < _MIN_VOLUME:
            raise FasttriError(
                f"priors: the constraints on {', '.join(self.names[i] for i in indices)} allow "
                f"under {_MIN_VOLUME:.1%} of their ranges. Change the ranges, or the constraints."
            )
        return math.log(volume)

    def _apply_transform(self, values: np.ndarray, indices: Any) -> np.ndarray:
        return np.log(values, out=values.astype(float), where=self._is_log[indices])

    def to_unit(self, values: np.ndarray, indices: Any = slice(None)) -> np.ndarray:
        """Convert the (..., d) `values` of the hyperparameters `indices` to unit coordinates."""
        return (self._apply_transform(values, indices) - self._low[indices]) / self._widths[indices]

    def from_unit(self, unit: np.ndarray, indices: Any = slice(None)) -> np.ndarray:
        """Invert `to_unit`."""
        values = self._low[indices] + self._widths[indices] * unit
        return np.exp(values, out=values, where=self._is_log[indices])

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of the (..., n) `points` satisfies the constraints."""
        return np.all(points @ self._coefficients.T <= self._limits, axis=-1)

    def compute_log_density(self, point: np.ndarray) -> float:
        """Return the log density at an (n,) `point` of the support, up to a constant."""
        return -float(np.log(point[self._is_log]).sum())

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, n) independent draws."""
        points, is_missing = np.empty((count, len(self.names))), np.ones(count, bool)
        while is_missing.any():
            points[is_missing] = self.from_unit(rng.random(points[is_missing].shape))
            is_missing = ~self.contains(points)
        return points
