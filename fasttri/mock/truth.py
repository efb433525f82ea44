"""Populations to draw mock surveys from."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fasttri.errors import FasttriError
from fasttri.model.base import parse_named_values
from fasttri.model.distributions.base import get_all_parameters
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import AXES, Columns

#: The range of each axis of a rate function, unless another is given.
DEFAULT_RANGES = {name: axis.mock_bounds for name, axis in AXES.items()}
DEFAULT_HYPER = {name: parameter.mock_value for name, parameter in get_all_parameters().items()}


def compute_growing_peak_rate(
    total_mass: np.ndarray, redshift: np.ndarray, growth: float = 4.0
) -> np.ndarray:
    """Return the default mock rate: a power law with peaks at 20 and 70 solar masses.

    Parameters
    ----------
    total_mass, redshift
        The source-frame total mass in solar masses, and the redshift. They are broadcast.
    growth
        The high-mass peak grows by an extra factor (1 + z)^`growth` up to z = 1.

    Returns
    -------
    ndarray
        dR/dM in Gpc^-3 yr^-1 per solar mass.
    """

    def evaluate_peak(centre: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * (np.log(total_mass / centre) / width) ** 2)

    continuum = 0.6 * (total_mass / 20) ** -2.8 / (1 + (14 / total_mass) ** 10)
    continuum /= 1 + (total_mass / 130) ** 4
    high_mass_peak = (
        0.05 * evaluate_peak(70, 0.15) * ((1 + np.minimum(redshift, 1)) / 1.5) ** growth
    )
    return (continuum + 1.2 * evaluate_peak(20, 0.15) + high_mass_peak) * (1 + redshift) ** 2


@dataclass(frozen=True)
class Truth:
    """A known population, for simulating mock surveys.

    Attributes
    ----------
    model
        The population model.
    surface
        Maps points of shape (m, D) on the model's axes to exp(surface), of shape (m,).
    hyper
        The hyperparameters, by name.
    analysis_time
        If the surface is a count and not a volumetric rate, the duration in years that the count
        refers to.
    """

    model: Population
    surface: Callable[[np.ndarray], np.ndarray]
    hyper: Mapping[str, float]
    analysis_time: float | None = None

    @classmethod
    def from_rate(
        cls,
        rate: Callable[..., np.ndarray] = compute_growing_peak_rate,
        hyper: Mapping[str, float] | None = None,
        **model: Any,
    ) -> Self:
        """Create a population from a volumetric rate function.

        Parameters
        ----------
        rate
            A vectorized function whose parameters are named after axes, including `redshift`. It
            returns the rate in Gpc^-3 yr^-1 per unit of the other axes.
        hyper
            Overrides of the default hyperparameters.
        **model
            Keys of a config's `[model]` table, such as the bounds of the `axes`.
        """
        parameters = inspect.signature(rate).parameters
        names = [name for name in parameters if name in DEFAULT_RANGES]
        errors = [
            f" '{name}' is not an axis and has no default."
            for name, parameter in parameters.items()
            if name not in names
            and parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        if errors or "redshift" not in names:
            raise FasttriError(
                f"The rate's arguments must be redshift and any of {', '.join(DEFAULT_RANGES)}; "
                f"got ({', '.join(parameters)})." + "".join(errors)
            )
        axes = {name: DEFAULT_RANGES[name] for name in names} | model.pop("axes", {})
        if model.get("surface", "paper") == "paper" and "interactions" not in model:
            model = {"volumetric": True, **model}  # the additive surface is always volumetric
        population = Population(ModelSettings.parse({"axes": axes, **model}, "model"))

        def evaluate_surface(points: np.ndarray) -> np.ndarray:
            try:
                values = rate(**dict(zip(axes, points.T.copy(), strict=True)))
                return np.broadcast_to(np.asarray(values, float), len(points))
            except Exception as error:
                raise FasttriError(
                    f"The rate raised {type(error).__name__}: {error}. It must take and return "
                    "arrays, so use numpy.exp and numpy.where instead of math.exp and if."
                ) from error

        return cls(
            population,
            evaluate_surface,
            population.complete_hyper(DEFAULT_HYPER | parse_named_values(hyper, "hyper")),
        )

    @classmethod
    def from_state(
        cls,
        model: Population,
        nodes: Any,
        corner_weights: Any,
        hyper: Mapping[str, float],
        analysis_time: float | None = None,
    ) -> Self:
        """Create a population from one state of a triangulated model, such as a posterior draw.

        Parameters
        ----------
        model
            The population model.
        nodes, corner_weights, hyper
            The state, as for `Likelihood.evaluate`.
        analysis_time
            The duration in years that the surface refers to, if it is a count.
        """
        vertices = model.surface.parse_vertices(nodes, corner_weights, hyper)

        def evaluate_surface(points: np.ndarray) -> np.ndarray:
            return np.exp(model.surface(vertices, model.box.parse_unit_points(points)))

        return cls(model, evaluate_surface, model.complete_hyper(hyper), analysis_time)

    def counts_over_prior(self, columns: Columns, analysis_time: float) -> np.ndarray:
        """Return the importance weights y of the likelihood: dN/dtheta over the sampling prior.

        Parameters
        ----------
        columns
            n rows within the model's bounds.
        analysis_time
            The duration of the survey in years.

        Returns
        -------
        ndarray of shape (n,)
            The weight of each row.
        """
        surface = self.surface(self.model.compute_axis_points(columns))
        if not 0 <= np.min(surface) <= np.max(surface) < np.inf:
            raise FasttriError(
                "The rate must be finite and not negative within the model's bounds; got values "
                f"from {np.min(surface):g} to {np.max(surface):g}."
            )
        weights = self.model.compute_base_weights(columns, analysis_time)
        if self.analysis_time and not self.model.settings.is_volumetric:
            weights = weights * (analysis_time / self.analysis_time)
        return weights * surface * self.model.compute_factor_density(columns, self.hyper)
