"""User-defined parametric factors, written as functions of arrays."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from fasttri.errors import FasttriError
from fasttri.kernels.codegen import InvalidDensityError
from fasttri.model import gwpopulation_adapter
from fasttri.model.hyperprior import Prior, parse_priors


def _raise_missing_factor(*_: Any) -> np.ndarray:
    raise FasttriError(
        "This run used factors of your own. Pass them: Result.load(out, factors), or on the "
        "command line --config with the config that names them."
    )


@dataclass(frozen=True)
class Factor:
    """A normalised density that multiplies the rate.

    Parameters
    ----------
    density
        A NumPy or `njit` function that takes one (n,) array per name in `columns` and one float per
        name in `priors`, and returns an (n,) array. Arguments are matched by name; the others
        receive the remaining values in order, columns first.
    columns
        The names of the input columns.
    priors
        For each hyperparameter, (low, high) for a uniform prior, a fixed value, or a dict such as
        {"log_uniform": (low, high)}.
    given
        The subset of `columns` that the density is conditional on.
    """

    density: Callable[..., np.ndarray]
    columns: Sequence[str]
    priors: Mapping[str, Prior] = field(default_factory=dict)
    given: Sequence[str] = ()

    def __post_init__(self) -> None:
        for key in ("columns", "given"):
            names = getattr(self, key)
            object.__setattr__(self, key, (names,) if isinstance(names, str) else tuple(names))
        if not (callable(self.density) and self.columns and isinstance(self.priors, Mapping)):
            raise FasttriError(
                "A Factor takes a function, a list of columns and a dict of priors; got "
                f"density={self.density!r}, columns={self.columns!r}, priors={self.priors!r}."
            )
        if len({*self.columns, *self.priors}) < len(self.columns) + len(self.priors):
            raise FasttriError(
                f"{self.title} has a name twice among its columns and priors; "
                f"got columns={list(self.columns)}, priors={list(self.priors)}."
            )
        if not set(self.given) <= set(self.columns):
            raise FasttriError(
                f"{self.title} must list what is `given` among its columns too; "
                f"got given={list(self.given)}, columns={list(self.columns)}."
            )
        _ = self._arguments  # raise on a signature mismatch here, not in a worker

    @classmethod
    def from_gwpopulation(
        cls, model: Callable[..., Any], priors: Mapping[str, Any], given: Sequence[str] = ()
    ) -> Self:
        """Create a factor from a model in gwpopulation's convention.

        Parameters
        ----------
        model
            A function or an instance, called as `model(dataset, **parameters)`. The columns of
            `dataset` that it reads are detected, and `model` itself is not modified.
        priors
            As for `Factor`, or bilby's `Uniform`, `LogUniform` and `DeltaFunction`. Names that
            the model does not take are ignored, so that several models can share one dict.
        given
            The columns that the density is conditional on.
        """
        if inspect.isclass(model) or not (callable(model) and isinstance(priors, Mapping)):
            raise FasttriError(
                "from_gwpopulation takes a function or an instance of a model class, and a dict "
                f"of priors; got model={model!r}, priors={priors!r}."
            )
        priors = parse_priors({
            name: gwpopulation_adapter.convert_bilby_prior(name, priors[name])
            for name in gwpopulation_adapter.select_parameters(model, priors)
        })  # fmt: skip
        columns = gwpopulation_adapter.detect_columns(model, priors)
        return cls(
            gwpopulation_adapter.DatasetModel(model, columns).evaluate, columns, priors, given
        )

    @classmethod
    def from_outline(cls, outline: Mapping[str, Any]) -> Self:
        """Create a placeholder for the factor of a stored run. Its density raises an error."""
        return cls(_raise_missing_factor, outline["columns"], outline["priors"])

    @property
    def is_placeholder(self) -> bool:
        """Whether it comes from `from_outline`."""
        return self.density is _raise_missing_factor

    @property
    def is_from_gwpopulation(self) -> bool:
        """Whether it comes from `from_gwpopulation`, and so has a support of its own."""
        owner = getattr(self.density, "__self__", None)
        return isinstance(owner, gwpopulation_adapter.DatasetModel)

    @property
    def title(self) -> str:
        """The name of the factor in messages."""
        return f"The factor of {', '.join(self.columns)}"

    @cached_property
    def _arguments(self) -> tuple[list[str], list[str]]:
        """The names whose values `density` takes by position, and by keyword."""
        names = [*self.columns, *self.priors]
        try:
            signature = inspect.signature(self.density)
        except ValueError:  # compiled functions may have no signature
            return names, []
        parameters, positional = signature.parameters, []
        unmatched = [name for name in names if name not in parameters]
        for name, parameter in parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += unmatched
            elif parameter.kind > parameter.VAR_POSITIONAL or not (name in names or unmatched):
                break
            else:
                positional.append(name if name in names else unmatched.pop(0))
        keywords = [name for name in names if name not in positional]
        try:
            signature.bind(*positional, **dict.fromkeys(keywords))
        except TypeError as error:
            raise FasttriError(
                f"{self.title} has the columns and priors {', '.join(names)}, which do not fit "
                f"its function's arguments: {error}."
            ) from None
        return positional, keywords

    def call_function(self, function: Callable, inputs: Mapping[str, Any]) -> Any:
        """Call `function`, which has the signature of `density`, with `inputs` by name."""
        positional, keywords = self._arguments
        return function(*(inputs[name] for name in positional), **{k: inputs[k] for k in keywords})

    def compute_density(
        self, columns: Mapping[str, np.ndarray], hyper: Mapping[str, float]
    ) -> np.ndarray:
        """Return the checked density in each row of `columns`.

        Parameters
        ----------
        columns
            The (n,) arrays of a table, by column name.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        np.ndarray
            The (n,) finite, non-negative densities.
        """
        # Copies, since a function that works in place would change the data for later calls.
        inputs: dict[str, Any] = {name: columns[name].copy() for name in self.columns}
        inputs |= {name: hyper[name] for name in self.priors}
        values = np.asarray(self.call_function(self.density, inputs))
        shape = columns[self.columns[0]].shape
        if values.shape != shape or not 0 <= values.min() <= values.max() < np.inf:
            names = tuple(self.priors)
            raise InvalidDensityError(self.title, names, tuple(hyper[name] for name in names))
        return values

    def outline(self) -> dict[str, Any]:
        """Return the columns and priors, which a stored run records."""
        return {"columns": list(self.columns), "priors": dict(self.priors)}


def parse_factors(factors: Factor | Iterable[Factor] | None) -> tuple[Factor, ...]:
    """Validate `factors`, which may be a single factor or None, and return a tuple."""
    factor_tuple = (
        tuple(factors) if isinstance(factors, Iterable) else (factors,) if factors else ()
    )
    if not all(isinstance(factor, Factor) for factor in factor_tuple):
        raise FasttriError(
            "factors must be a list of fasttri.Factor(function, columns, priors); "
            f"got {factor_tuple!r}."
        )
    return factor_tuple
