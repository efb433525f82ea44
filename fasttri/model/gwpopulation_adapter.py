"""Models in gwpopulation's convention, `model(dataset, **parameters)`, as densities of factors."""

import copy
import inspect
import sys
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fasttri.errors import FasttriError, suggest_name
from fasttri.model.hyperprior import get_prior_bounds
from fasttri.model.variables import BINARY_VARIABLES, SPINS, VARIABLES, compute_variable

_PROBE_ROW_COUNT = 64
_PROBE_BOUNDS = {"mass_1": (10.0, 60.0), "mass_ratio": (0.6, 1.0), "redshift": (0.05, 1.0)}
_PROBE_STATE_COUNT = 4
#: A model instance is kept for this many tables: the full data, a subset, and their predecessors.
_INSTANCE_CACHE_SIZE = 4


def _copy_model(model: Callable) -> Callable:
    """Return a deep copy that shares any modules, such as an array backend."""
    return copy.deepcopy(model, {id(module): module for module in list(sys.modules.values())})


class DatasetModel:
    """Calls `model` on the arrays `columns`, which arrive as keywords with its parameters.

    gwpopulation's classes cache values that depend on the first dataset that they see. So each
    distinct table is given to its own copy of such a model.
    """

    def __init__(self, model: Callable, columns: tuple[str, ...]) -> None:
        self.columns, self._is_stateless = columns, inspect.isfunction(model)
        self._model = _copy_model(model)
        # A mass model that the user has already called holds the interpolant of another table.
        getattr(self._model, "__dict__", {}).pop("_q_interpolant", None)
        self._instances: dict[tuple, Callable] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_instances": {}}

    def _get_instance(self, dataset: Mapping[str, np.ndarray]) -> Callable:
        key = tuple((values.shape, zlib.crc32(values.data)) for values in dataset.values())
        instance = self._instances.pop(key, None) or _copy_model(self._model)
        self._instances = dict([*self._instances.items()][1 - _INSTANCE_CACHE_SIZE :])
        return self._instances.setdefault(key, instance)

    def evaluate(self, **inputs: Any) -> Any:
        """Return the density, given the columns and the parameters by name."""
        dataset = {name: inputs.pop(name) for name in self.columns}
        model = self._model if self._is_stateless else self._get_instance(dataset)
        with np.errstate(all="ignore"):  # its models mask the rows that they cannot evaluate
            return model(dataset, **inputs)


class _RecordingDataset(dict):
    """Records which columns are read."""

    def __init__(self, table: Mapping[str, np.ndarray]) -> None:
        super().__init__(table)
        self.read_names: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read_names.add(name)
        if name not in self:
            raise FasttriError(
                f"The model reads dataset['{name}'], which is not a variable of a binary. "
                + suggest_name(str(name), BINARY_VARIABLES)
            )
        return super().__getitem__(name).copy()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


def convert_bilby_prior(name: str, prior: Any) -> Any:
    """Return a bilby prior as a config gives it. Any other value is returned unchanged."""
    if not type(prior).__module__.startswith("bilby."):
        return prior
    match type(prior).__name__:
        case "DeltaFunction":
            return float(prior.peak)
        case "Uniform":
            return float(prior.minimum), float(prior.maximum)
        case "LogUniform":
            return {"log_uniform": (float(prior.minimum), float(prior.maximum))}
    raise FasttriError(
        f"priors['{name}'] must be a Uniform, LogUniform or DeltaFunction; got {prior!r}."
    )


def select_parameters(model: Callable, priors: Mapping[str, Any]) -> list[str]:
    """Return the names in `priors` that `model` takes, or raise if it needs another."""
    if hasattr(model, "variable_names"):
        accepted = required = set(model.variable_names)
    else:
        parameters = list(inspect.signature(model).parameters.values())[1:]
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = {p.name for p in named if p.default is p.empty}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        accepted = {p.name for p in named} | {*(priors if takes_any else ())}
    if missing := sorted(required - {*priors}):
        raise FasttriError(f"priors lacks {', '.join(missing)}, which the model takes.")
    return [name for name in priors if name in accepted]


def detect_columns(model: Callable, priors: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the variables that `model` reads at some values of the valid `priors`."""
    rng = np.random.default_rng(0)
    bounds = _PROBE_BOUNDS | {name: VARIABLES[name].domain for name in SPINS}
    table = {name: rng.uniform(*pair, _PROBE_ROW_COUNT) for name, pair in bounds.items()}
    dataset = _RecordingDataset({name: compute_variable(name, table) for name in BINARY_VARIABLES})
    for fraction in (0.5, *rng.random(_PROBE_STATE_COUNT - 1)):
        hyper = {n: np.interp(fraction, (0, 1), get_prior_bounds(p)) for n, p in priors.items()}
        try:
            with np.errstate(all="ignore"):
                _copy_model(model)(dataset, **hyper)
        except FasttriError:
            raise
        except Exception as error:
            raise FasttriError(
                f"model(dataset, **parameters) raised {type(error).__name__}: {error}. The "
                f"parameters were {', '.join(f'{n} = {value:g}' for n, value in hyper.items())}."
            ) from error
    if not dataset.read_names:
        raise FasttriError(f"model = {model!r} reads no column of its dataset.")
    return tuple(name for name in BINARY_VARIABLES if name in dataset.read_names)
