"""A surface times parametric factors, with their priors, independent of the type of data."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fasttri.errors import FasttriError, suggest_name
from fasttri.model.distributions.base import CompiledProduct, Distribution, Hyper, ParametricModel
from fasttri.model.factors import Factor, parse_factors
from fasttri.model.hyperprior import (
    HyperPrior,
    get_prior_bounds,
    override_prior,
    parse_priors,
    restrict_constraints,
)
from fasttri.model.settings import MeshSettings
from fasttri.model.terms import build_surface
from fasttri.model.tracing.compilation import TracedFactor, compile_factor, is_current
from fasttri.model.variables import Columns, format_ranges


def parse_named_values(values: Any, argument_name: str) -> dict[str, Any]:
    """Convert `hyper` or `priors` to a dict; a plain sequence has no defined order.

    Parameters
    ----------
    values
        A mapping, (name, value) pairs, or None.
    argument_name
        The argument to name in the error message.

    Returns
    -------
    dict[str, Any]
        A new dict; empty for None.
    """
    try:
        return {} if values is None else dict(values)
    except (TypeError, ValueError):
        raise FasttriError(
            f"{argument_name} must be a dict from the hyperparameters' names to their values, not "
            f"{type(values).__name__}. A likelihood lists the sampled names in model.free."
        ) from None


class Model:
    """A rate over the columns named by `settings.axes`, times factors of other columns.

    Parameters
    ----------
    settings
        The axes and the prior of the surface.
    priors
        Overrides of the hyperpriors, as `[priors]` gives them.
    factors, builtin
        The user-defined and the built-in distributions.
    stored
        True for the model of a stored run, whose factors are not validated again.
    """

    #: The hyperparameter that is the lightest secondary mass, if there is one.
    limit_name: str | None = None

    #: The values that hyperparameters may take. Names listed here are known even when unused.
    domains: Mapping[str, tuple[float, float]] = {}

    def __init__(
        self,
        settings: MeshSettings,
        priors: Mapping[str, Any] | None = None,
        factors: Sequence[Factor] = (),
        builtin: Sequence[ParametricModel] = (),
        stored: bool = False,
    ) -> None:
        self.settings, self.surface = settings, build_surface(settings)
        self.box, self.stored = self.surface.box, stored
        self.factors, self.builtin = parse_factors(factors), tuple(builtin)
        self.distributions: tuple[Distribution, ...] = (*builtin, *self.factors)
        #: The hyperparameters of the built-in distributions that are in use.
        self.parameters = {n: p for model in builtin for n, p in model.parameters.items()}
        defaults: dict[str, Any] = {}
        for factor in self.distributions:
            for name, prior in factor.priors.items():
                if not stored and not np.array_equal(defaults.get(name, prior), prior):
                    raise FasttriError(
                        f"Two factors give '{name}' different priors, "
                        f"{defaults.get(name, prior)} and {prior}. Rename one, or give both "
                        "the same prior if they share the parameter."
                    )
                if name in self.surface.hyper_names:
                    raise FasttriError(
                        f"The name '{name}' is reserved by the surface. Rename it in the factor."
                    )
                defaults[name] = prior
        self._known_names = [*defaults, *self.domains]
        defaults |= {n: restrict_constraints(defaults[n], defaults) for n in self.parameters}
        overrides = parse_priors(parse_named_values(priors, "priors"))
        self._check_known_names(overrides, "priors")
        self.priors = parse_priors({
            name: override_prior(prior, overrides[name]) if name in overrides else prior
            for name, prior in defaults.items()
        })  # fmt: skip
        for name, prior in self.priors.items():
            for value in get_prior_bounds(prior):
                self._check_domain(name, value)
        self.hyperprior = hyperprior = HyperPrior(self.priors)
        #: The fixed values by name, the names of the sampled hyperparameters, and their ranges.
        self.fixed, self.free, self.free_bounds = (
            hyperprior.fixed,
            hyperprior.names,
            hyperprior.bounds,
        )

    @cached_property
    def traced_factors(self) -> tuple[TracedFactor | None, ...]:
        """The compiled version of each of `factors`, or None. Reading a result needs none."""
        return tuple(
            compile_factor(factor, self.create_probe_columns(factor.columns), self.priors)
            for factor in self.factors
        )

    @cached_property
    def array_factors(self) -> tuple[Factor, ...]:
        """The factors that Python evaluates on whole columns, outside the kernels."""
        pairs = zip(self.factors, self.traced_factors, strict=True)
        return tuple(factor for factor, traced in pairs if not traced)

    @cached_property
    def product(self) -> CompiledProduct:
        """The built-in models that have parameters, and the compiled factors."""
        builtin = [model for model in self.builtin if model.parameters]
        return CompiledProduct([*builtin, *filter(None, self.traced_factors)])

    def check_traced_factors(self) -> None:
        """Raise if the function of a factor has changed since it was compiled."""
        for factor, traced in zip(self.factors, self.traced_factors, strict=True):
            columns = self.create_probe_columns(factor.columns)
            if traced and columns and not is_current(traced, factor, columns, self.priors):
                raise FasttriError(
                    f"{factor.title} returns other values than when the likelihood was created. "
                    "Create the likelihood again after changing a variable that the function reads."
                )

    def create_probe_columns(self, names: Sequence[str]) -> Columns | None:
        """Return rows that span the columns `names`, or None if one has no known range."""
        return None

    def _check_known_names(self, names: Mapping[str, Any], where: str) -> None:
        for name in names:
            if name not in self._known_names:
                hint = suggest_name(name, dict.fromkeys(self._known_names))
                raise FasttriError(f"{where}: unknown hyperparameter '{name}'. {hint}")

    def _check_domain(self, name: str, value: float) -> None:
        low, high = self.domains.get(name, (-1e300, 1e300))
        if not low <= value <= high:
            raise FasttriError(f"{name} = {value:g} is outside its domain, {low:g} to {high:g}.")

    def complete_hyper(self, hyper: Hyper | None) -> dict[str, float]:
        """Validate `hyper` and return it with the fixed hyperparameters added."""
        supplied = self.fixed | parse_named_values(hyper, "hyper")
        supplied = {n: value for n, value in supplied.items() if n not in self.surface.hyper_names}
        self._check_known_names(supplied, "hyper")
        if missing := [name for name in self.free if name not in supplied]:
            raise FasttriError(f"hyper lacks {', '.join(missing)}.")
        try:
            values = {name: float(supplied[name]) for name in self.priors}
        except (TypeError, ValueError):
            raise FasttriError(
                f"hyper must hold one number for each name; got {supplied}."
            ) from None
        for name, value in values.items():
            self._check_domain(name, value)
        return values

    def build_hyper_dict(self, free_values: np.ndarray) -> dict[str, float]:
        """Return all hyperparameters by name, given the (n_free,) sampled `free_values`."""
        return dict(zip(self.free, free_values.tolist(), strict=True), **self.fixed)

    def compute_factor_density(self, columns: Columns, hyper: Hyper) -> np.ndarray:
        """Return each row's product of distributions, less their part in the base weights.

        Parameters
        ----------
        columns
            The (n,) arrays of a table, by column name.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        np.ndarray
            The (n,) products.
        """
        density = np.ones(len(columns["prior"]))
        for model in self.builtin:
            density *= model.compute_variable_factor(columns, hyper)
        for factor in self.factors:
            inputs = {name: self.compute_variable(name, columns) for name in factor.columns}
            density *= factor.compute_density(inputs, hyper)
        return density

    def get_initial_hyper(self) -> np.ndarray:
        """Return (n_free,) initial values of the sampled hyperparameters."""
        prior, values = self.hyperprior, self.hyperprior.from_unit(np.full(len(self.free), 0.5))
        for index, name in enumerate(self.free):
            if name in self.parameters:
                values[index] = self.parameters[name].initial_value
        values = np.clip(values, *prior.from_unit(np.array([[0.02], [0.98]])))
        if prior.contains(values):
            return values
        # The support is convex, so it contains the mean of its points.
        return prior.draw_points(100, np.random.default_rng(0)).mean(axis=0)

    def compute_variable(self, name: str, columns: Columns) -> np.ndarray:
        """Return the (n,) values of the axis or factor column `name`.

        Parameters
        ----------
        name
            The name of the variable or column.
        columns
            The (n,) arrays of a table, by column name.

        Returns
        -------
        np.ndarray
            The (n,) values, in physical units.
        """
        try:
            return self._derive(name, columns)
        except KeyError:
            raise FasttriError(f"No column '{name}'. {suggest_name(name, columns)}") from None

    def _derive(self, name: str, columns: Columns) -> np.ndarray:
        return columns[name]

    def compute_axis_points(self, columns: Columns) -> np.ndarray:
        """Return the (n, D) position of each row on the axes."""
        values = [self.compute_variable(name, columns) for name in self.box.names]
        return np.array(values).reshape(len(values), len(next(iter(columns.values())))).T

    def compute_sort_keys(self, columns: Columns) -> np.ndarray:
        """Return (n, k) coordinates by which a model without axes groups similar rows."""
        raise NotImplementedError

    def get_ranges(self) -> Mapping[str, tuple[float, float]]:
        """Return the (low, high) bounds of each bounded variable."""
        return self.settings.axes

    def get_populated_ranges(self) -> dict[str, tuple[float, float]]:
        """Return the part of each of `ranges` in which the rate can be above zero."""
        return dict(self.get_ranges())

    def compute_axis_mask(self, values: Mapping[str, Any]) -> Any:
        """Return where broadcastable `values` of the axes are possible together."""
        return np.True_

    def compute_sampled_limit_mask(self, values: Mapping[str, Any], hyper: Hyper) -> Any:
        """Return where broadcastable `values` lie within the limits that `hyper` sets."""
        return np.True_

    def compute_support_mask(self, columns: Columns) -> np.ndarray:
        """Return an (n,) mask of the rows within the support of the model."""
        inside = np.ones(len(columns["prior"]), bool)
        for name, (low, high) in self.get_ranges().items():
            values = self.compute_variable(name, columns)
            inside &= (values >= low) & (values <= high)
        return inside

    def compute_base_weights(self, columns: Columns, analysis_time: float | None) -> np.ndarray:
        """Return the (n,) importance weights without surface and factors, within the support.

        Parameters
        ----------
        columns
            The (n,) arrays of a table, by column name.
        analysis_time
            The observing time in years.

        Returns
        -------
        np.ndarray
            The (n,) weights.
        """
        return 1 / columns["prior"]

    def explain_exclusion(self, columns: Columns) -> str:
        """Return why no sample of an event is `inside`, and the fix."""
        box = format_ranges(self.get_ranges())
        return f"has no sample in the box {box}. Widen the box, or exclude the event."
