"""The interface of parametric distributions, and the registry of the built-in ones."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from fasttri.kernels.factors import (
    ALL_MODELS,
    ModelKernels,
    create_selection,
    fill_constants,
    multiply_by_factors,
)
from fasttri.kernels.simd import VECTOR_BYTES
from fasttri.model.distributions.samplers import Sampler, TabulatedSampler
from fasttri.model.variables import DEFAULT_MIN_MASS_2, VARIABLES, Bounds, Columns

Hyper = Mapping[str, float]

#: The keys of `[model]` that select a distribution. Stored draws list parameters in this order.
MODEL_KEYS = ("mass_ratio", "spin_magnitude", "spin_tilt", "mass", "redshift", "effective_spin")
_SAMPLER_KNOT_COUNT = 1025


class Parameter(NamedTuple):
    """A hyperparameter of a built-in distribution."""

    #: The default prior, as `[priors]` gives it.
    prior: Bounds | dict[str, Any]
    #: The values that it may take.
    domain: Bounds
    #: Where chains start: a broad distribution, whose Monte Carlo variance is small.
    initial_value: float
    mock_value: float
    #: TeX, of Greek or plain letters and one subscript.
    symbol: str
    meaning: str
    #: Its name in the collaboration's files, if that differs.
    export_name: str | None = None


class Distribution(Protocol):
    """A normalised density that multiplies the rate: a `ParametricModel` or a user's `Factor`."""

    @property
    def columns(self) -> Sequence[str]:
        """The variables that it reads."""

    @property
    def given(self) -> Sequence[str]:
        """The variables that it is conditional on."""

    @property
    def priors(self) -> Mapping[str, Any]:
        """The default prior of each hyperparameter."""

    def compute_density(self, columns: Columns, hyper: Hyper) -> np.ndarray:
        """Return the density in each row of a table.

        Parameters
        ----------
        columns
            The (n,) arrays of a table, by column name.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        np.ndarray
            The (n,) densities.
        """


class CompiledModel(Protocol):
    """A density that the kernels evaluate: a `ParametricModel` or a user's `TracedFactor`."""

    @property
    def parameters(self) -> Collection[str]:
        """The names of the hyperparameters, in the order that `kernels` takes them."""

    @property
    def table(self) -> np.ndarray:
        """The fixed numbers that `kernels` takes."""

    @property
    def kernels(self) -> ModelKernels:
        """The kernels, with the indices that they have in a product of this model alone."""

    def compute_features(self, columns: Columns) -> Sequence[np.ndarray]:
        """Return the columns that are computed once for `kernels`."""


#: The built-in distributions by their key and their name.
MODELS: dict[str, dict[str, type["ParametricModel"]]] = {key: {} for key in MODEL_KEYS}


class ParametricModel:
    """A built-in distribution, which a config selects as `key = "name"`.

    The density is `compute_fixed_factor` times exp(l) m. Numba compiles two static methods:

    - `compute_constants(parameters, table)` returns `constant_count` floats, from a tuple in the
      order of `parameters` and from the array `table`.
    - `compute_log_density(features, constants)` returns (l, m), from a tuple of SIMD vectors in
      the order of `compute_features` and a tuple of those constants.

    A model without parameters defines neither.

    Parameters
    ----------
    mass_variable
        The mass that the rate is a density in.
    ranges
        The population's bounds of that mass, of the redshift and of the other axes.
    min_mass_2
        The lightest secondary of a mass-ratio model, in solar masses.
    """

    key: ClassVar[str]
    name: ClassVar[str]
    #: The variables that it is a density of. Several are exchangeable.
    columns: tuple[str, ...]
    #: The variables whose effect on the density the model infers.
    given: tuple[str, ...] = ()
    parameters: ClassVar[dict[str, Parameter]] = {}
    feature_count: ClassVar[int] = 0
    constant_count: ClassVar[int] = 0
    compute_constants: ClassVar[Callable]
    compute_log_density: ClassVar[Callable]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            MODELS[cls.key][cls.name] = cls

    def __init__(
        self,
        mass_variable: str,
        ranges: Mapping[str, Bounds],
        min_mass_2: float = DEFAULT_MIN_MASS_2,
    ) -> None:
        self.mass_variable, self.min_mass_2 = mass_variable, min_mass_2
        if len(self.columns) > 1:  # if one variable is an axis, this is the marginal of the other
            self.columns = tuple(name for name in self.columns if name not in ranges)
        #: The range of the first of `columns`.
        self.bounds = ranges.get(self.columns[0], VARIABLES[self.columns[0]].domain)
        self.table = self.create_table()

    @property
    def priors(self) -> dict[str, Any]:
        return {name: parameter.prior for name, parameter in self.parameters.items()}

    @property
    def kernels(self) -> ModelKernels:
        count = len(self.parameters)
        return ModelKernels(
            type(self).compute_constants, type(self).compute_log_density, tuple(range(count)),
            count, len(self.table), self.constant_count, self.feature_count,
        )  # fmt: skip

    def create_table(self) -> np.ndarray:
        """Return the fixed numbers that `compute_constants` needs, such as a quadrature rule."""
        return np.empty(0)

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        """Return the `feature_count` columns that are computed once for `compute_log_density`."""
        return ()

    def compute_fixed_factor(self, columns: Columns) -> np.ndarray | float:
        """Return the factor of the density that no hyperparameter changes."""
        return 1.0

    def compute_variable_factor(self, columns: Columns, hyper: Hyper) -> np.ndarray:
        """Return the density over `compute_fixed_factor` in each row.

        Parameters
        ----------
        columns
            The (n,) arrays of a table, by column name.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        np.ndarray
            The (n,) factors that depend on `hyper`.
        """
        if not self.parameters:
            return np.ones(len(columns[self.columns[0]]))
        return CompiledProduct([self]).evaluate_features(self.compute_features(columns), hyper)

    def compute_density(self, columns: Columns, hyper: Hyper) -> np.ndarray:
        """Return the density in each row of a table whose rows lie inside the population."""
        return self.compute_variable_factor(columns, hyper) * self.compute_fixed_factor(columns)

    def get_marginal_condition(self) -> dict[str, float]:
        """Return the value of each of `given` at which `compute_marginal` holds."""
        return {}

    def compute_marginal(
        self, values: np.ndarray, hyper: Hyper, mass: float | None = None
    ) -> np.ndarray:
        """Return the density of any one of `columns` at `values`, given the `mass_variable`.

        This default holds for independent, identically distributed variables.

        Parameters
        ----------
        values
            The (n,) values of the variable.
        hyper
            The hyperparameter values, by name.
        mass
            The value of `mass_variable` in solar masses, for a conditional distribution.

        Returns
        -------
        np.ndarray
            The (n,) marginal densities.
        """
        joint = self.compute_density(dict.fromkeys(self.columns, values), hyper)
        return joint ** (1 / len(self.columns))

    def create_sampler(
        self, hyper: Hyper, component_uniforms: np.ndarray, mass: float | None = None
    ) -> Sampler:
        """Return a sampler of any one of `columns`, given the `mass_variable`.

        The variables of a row are independent given its entry of `component_uniforms`, by which
        a mixture selects a component.

        Parameters
        ----------
        hyper
            The hyperparameter values, by name.
        component_uniforms
            The (n,) uniform variates in [0, 1).
        mass
            The value of `mass_variable` in solar masses, for a conditional distribution.

        Returns
        -------
        Sampler
            The CDF and quantile function of the variable.
        """
        fractions = np.sin(np.linspace(0, np.pi / 2, _SAMPLER_KNOT_COUNT)) ** 2  # dense at the ends
        knots = np.interp(fractions, (0, 1), self.bounds)
        return TabulatedSampler(knots, self.compute_marginal(knots, hyper, mass))


class CompiledProduct:
    """What the kernels need to multiply by `models`."""

    def __init__(self, models: Sequence[CompiledModel]) -> None:
        self.models = list(models)
        names = dict.fromkeys(name for model in models for name in model.parameters)
        #: The index of each hyperparameter in `pack_parameters`.
        self.parameter_indices = {name: index for index, name in enumerate(names)}
        packed, kernels = [0.0] * len(names), []
        for model in models:
            indices = tuple(self.parameter_indices[name] for name in model.parameters)
            kernels.append(
                model.kernels._replace(parameter_indices=indices, table_start=len(packed))
            )
            packed += model.table.tolist()
        self._packed, self.selection = np.array(packed), create_selection(kernels)
        self.feature_count = sum(model.feature_count for model in kernels)
        self.constant_count = sum(model.constant_count for model in kernels)

    def __reduce__(self) -> tuple:
        return CompiledProduct, (self.models,)  # a spawned worker must register the kernels too

    def compute_features(self, columns: Columns) -> list[np.ndarray]:
        """Return the `feature_count` columns of all models."""
        return [column for model in self.models for column in model.compute_features(columns)]

    def pack_parameters(self, hyper: Hyper) -> np.ndarray:
        """Return the hyperparameters and the models' tables, as `fill_constants` takes them."""
        packed = self._packed.copy()
        for name, index in self.parameter_indices.items():
            packed[index] = hyper[name]
        return packed

    def compute_constants(self, hyper: Hyper) -> np.ndarray:
        """Return the `constant_count` constants of all models."""
        constants = np.empty(self.constant_count)
        fill_constants(self.selection, self.pack_parameters(hyper), constants)
        return constants

    def evaluate_features(
        self, features: Sequence[np.ndarray], hyper: Hyper, dtype: Any = np.float64
    ) -> np.ndarray:
        """Return the (n,) product at the (n,) columns `features`, computed in `dtype`."""
        row_count, lane_count = len(features[0]), VECTOR_BYTES // np.dtype(dtype).itemsize
        padded = np.pad(np.array(features, dtype), ((0, 0), (0, -row_count % lane_count)), "edge")
        values = np.ones((1, padded.shape[1]), dtype)
        self.multiply(values, padded[None], hyper)
        return values[0, :row_count]

    def create_mask(self, names: set[str]) -> int:
        """Return the bit mask of the models that have a hyperparameter among `names`."""
        return sum(1 << i for i, model in enumerate(self.models) if names & {*model.parameters})

    def multiply(
        self, values: np.ndarray, features: np.ndarray, hyper: Hyper, mask: int = ALL_MODELS
    ) -> None:
        """Multiply (n_blocks, size) `values` in place, given (n_blocks, F, size) `features`.

        Parameters
        ----------
        values
            The (n_blocks, size) array to multiply.
        features
            The (n_blocks, F, size) features of the rows.
        hyper
            The hyperparameter values, by name.
        mask
            A bit mask of the models to evaluate.
        """
        multiply_by_factors(values, features, self.selection, mask, self.compute_constants(hyper))


def get_all_parameters() -> dict[str, Parameter]:
    """Return the hyperparameters of every built-in distribution."""
    classes = (model for models in MODELS.values() for model in models.values())
    return {name: parameter for model in classes for name, parameter in model.parameters.items()}
