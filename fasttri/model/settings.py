"""The `[model]` table of a config."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    Field,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from fasttri.errors import suggest_name
from fasttri.limits import check_limit
from fasttri.model.distributions.base import MODEL_KEYS, MODELS
from fasttri.model.hyperprior import check_ascending
from fasttri.model.term_priors import TermPrior, check_term_priors, resolve_term_priors
from fasttri.model.variables import (
    AXES,
    DEFAULT_MIN_MASS_2,
    DERIVED_SPINS,
    MASS_AXES,
    MASSES,
    SPINS,
    VARIABLES,
    get_variables_of_key,
)
from fasttri.schema import Section

#: An event at this variance has an effective sample size of five.
DEFAULT_MAX_EVENT_VARIANCE = 0.2


Number = Annotated[float, Field(allow_inf_nan=False)]
Range = Annotated[tuple[Number, Number], AfterValidator(check_ascending)]


class MeshSettings(Section):
    """The prior on one mesh with arbitrary axes."""

    #: The keys that belong to one surface alone. Giving one selects that surface.
    SURFACE_KEYS: ClassVar[dict[str, tuple[str, ...]]] = {"paper": ("weights",), "smooth": ()}

    axes: dict[str, Range]
    surface: str = "smooth"
    nodes: tuple[StrictInt, StrictInt] = (4, 100)
    weights: Range = (-20.0, 15.0)
    max_variance: float = Field(default=1.0, gt=0)
    max_event_variance: float | None = Field(default=None, gt=0)
    log_axes: tuple[str, ...] = ()
    unit_box: bool = False

    def resolve_defaults(self) -> Self:
        """Return the settings as a run stores them. One mesh has no further defaults."""
        return self

    def resolve_max_event_variance(self, event_count: int) -> float:
        """Return the bound on each event's variance, in a catalogue of `event_count` events."""
        if self.max_event_variance is not None:
            return self.max_event_variance
        if self.surface == "paper":
            return math.inf
        # A bound under the mean that `max_variance` allows would override that setting.
        return max(DEFAULT_MAX_EVENT_VARIANCE, self.max_variance / event_count)

    def get_max_uncovered_events(self) -> float:
        """Return the bound on the expected number of events where no injection was found."""
        return math.inf

    @classmethod
    def get_incompatible_keys(cls, surface: Any) -> list[str]:
        """Return the keys that are incompatible with `surface`."""
        return [key for other, keys in cls.SURFACE_KEYS.items() if other != surface for key in keys]

    @model_validator(mode="before")
    @classmethod
    def _select_surface(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        implied_surfaces = [
            name for name, keys in cls.SURFACE_KEYS.items() if values.keys() & set(keys)
        ]
        if "surface" not in values and not implied_surfaces:
            return values
        surface = values["surface"] if "surface" in values else implied_surfaces[0]
        if surface not in list(cls.SURFACE_KEYS):
            raise ValueError(
                f"unknown surface '{surface}'. {suggest_name(str(surface), cls.SURFACE_KEYS)}"
            )
        if incompatible_keys := [
            key for key in cls.get_incompatible_keys(surface) if key in values
        ]:
            reason = "" if "surface" in values else ", which its other keys select"
            raise ValueError(
                f'{", ".join(incompatible_keys)} cannot go with surface = "{surface}"{reason}. '
                "Remove the keys of the other surface."
            )
        return {**values, "surface": surface}

    @model_serializer(mode="wrap")
    def _serialize_applicable_keys(self, handler: Any) -> dict[str, Any]:
        incompatible_keys = self.get_incompatible_keys(self.surface)
        values = {k: v for k, v in handler(self).items() if v is not None}
        if values.get("effective_spin") == "none":  # as in runs that were stored without the key
            del values["effective_spin"]
        return {key: value for key, value in values.items() if key not in incompatible_keys}

    @model_validator(mode="after")
    def _check_mesh(self) -> Self:
        if not self.axes and self.surface != "additive":
            raise ValueError(f'axes is empty; surface = "{self.surface}" needs at least one axis')
        quantity = "axes" if self.surface == "additive" else "axes of one mesh"
        check_limit(quantity, len(self.axes), "axes")
        if not 0 <= self.nodes[0] <= self.nodes[1]:
            raise ValueError(
                f"nodes = {list(self.nodes)} is reversed or negative; give 0 <= min <= max"
            )
        check_limit("nodes", self.nodes[1], "nodes")
        for name in self.log_axes:
            if name not in self.axes:
                raise ValueError(
                    f"log_axes: '{name}' is not an axis. {suggest_name(name, self.axes)}"
                )
            if self.axes[name][0] <= 0:
                raise ValueError(
                    f"log_axes: the range of {name} must start above 0; got {list(self.axes[name])}"
                )
        return self


class Support(Section):
    """The range of the primary mass and of the redshift, used where they are not axes."""

    mass_1: Range = (3.0, 100.0)
    redshift: Range = (0.0, 1.9)


class ModelSettings(MeshSettings):
    """A population of binary black holes. The default factors are those of Tenorio et al."""

    SURFACE_KEYS: ClassVar = {
        "paper": ("nodes", "weights", "log_axes", "unit_box", "volumetric"),
        "additive": ("max_uncovered_events", "interactions", "terms"),
    }

    axes: dict[str, Range] = Field(default={"total_mass": (6.0, 350.0), "redshift": (0.0, 2.5)})
    surface: str = "additive"
    interactions: tuple[tuple[str, str], ...] | None = None
    terms: dict[str, TermPrior] | None = None
    volumetric: bool = False
    mass: str = "power_law_peak"
    redshift: str = "power_law"
    mass_ratio: str = "broken_power_law"
    min_mass_2: Number = Field(default=DEFAULT_MIN_MASS_2, gt=0, strict=True)
    spin_magnitude: str = "truncated_gaussian"
    spin_tilt: str = "gaussian_isotropic"
    effective_spin: str = "none"
    support: Support = Support()
    max_uncovered_events: float | None = Field(default=None, gt=0)

    def get_max_uncovered_events(self) -> float:
        """Return `max_uncovered_events`. A `max_variance` that disables the cut disables it too."""
        if self.surface != "additive":
            return math.inf
        return self.max_uncovered_events or max(1.0, self.max_variance / 10)

    @field_validator(*MODEL_KEYS)
    @classmethod
    def _check_distribution(cls, name: str, info: ValidationInfo) -> str:
        valid = [*MODELS[str(info.field_name)], "none"]
        if name not in valid:
            raise ValueError(f"unknown distribution '{name}'. Choose from: {', '.join(valid)}.")
        return name

    @model_validator(mode="before")
    @classmethod
    def _drop_factors_of_axes(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        axes = values.get("axes", cls.model_fields["axes"].default)
        values = dict(values)
        if (spin_model := values.get("effective_spin", "none")) != "none":
            for key in ("spin_magnitude", "spin_tilt"):
                if values.setdefault(key, "none") != "none":
                    raise ValueError(
                        f'{key} = "{values[key]}" and effective_spin = "{spin_model}" count a '
                        "spin twice. Remove one of them."
                    )
        for key in MODEL_KEYS:
            names = [
                n for n in get_variables_of_key(key) if isinstance(axes, Mapping) and n in axes
            ]
            if len(names) == 1 and names[0] in SPINS:
                continue  # the other body keeps its marginal
            if names and values.setdefault(key, "none") != "none":
                reason = (
                    f"{names[0]} is an axis"
                    if len(names) == 1
                    else f"{' and '.join(names)} are axes"
                )
                raise ValueError(
                    f'{key} = "{values[key]}" counts a variable twice, as {reason}. '
                    f'Remove the key, or set it to "none".'
                )
        return values

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        for name, (low, high) in self.axes.items():
            if name not in AXES:
                raise ValueError(f"axes: unknown axis '{name}'. {suggest_name(name, AXES)}")
            domain_low, domain_high = VARIABLES[name].domain
            if low < domain_low or high > domain_high:
                raise ValueError(
                    f"axes: {name} must lie between {domain_low:g} and {domain_high:g}; "
                    f"got {[low, high]}"
                )
        self._check_axis_combination()
        if self.mass_ratio == "none" and self.min_mass_2 != DEFAULT_MIN_MASS_2:
            raise ValueError(
                f"min_mass_2 = {self.min_mass_2:g} is the limit of a built-in mass-ratio model, "
                "and none is in use. Remove the key; a mass_2 axis has its own lower bound."
            )
        if self.volumetric and "redshift" not in self.axes:
            raise ValueError(f"volumetric = true needs a redshift axis; got axes {list(self.axes)}")
        for name in MASSES if self.surface == "additive" else ():
            if name in self.axes and self.axes[name][0] <= 0:
                raise ValueError(
                    f"axes: {name} must start above 0, as its logarithm is used; "
                    f"got {list(self.axes[name])}"
                )
        for pair in self.interactions or ():
            for name in pair:
                if name not in self.axes:
                    hint = suggest_name(name, self.axes)
                    raise ValueError(f"interactions: '{name}' is not an axis. {hint}")
            if pair[0] == pair[1]:
                raise ValueError(f"interactions: {list(pair)} must name two different axes")
        check_term_priors(self.terms or {}, list(self.axes))
        return self

    def _check_axis_combination(self) -> None:
        masses, derived, components = (
            [name for name in self.axes if name in group]
            for group in (MASS_AXES, DERIVED_SPINS, SPINS)
        )
        if len(masses) > 1:
            raise ValueError(
                f"axes: {' and '.join(masses)} count the mass twice. Take one, with mass_ratio, "
                "or take mass_1 and mass_2."
            )
        if derived and components:
            raise ValueError(
                f"axes: {derived[0]} and {components[0]} count a spin twice, as the first is "
                f"derived from the second. Take any of {', '.join(DERIVED_SPINS)}, or any of "
                f"{', '.join(SPINS)}."
            )
        if self.effective_spin != "none" and (spins := derived + components):
            raise ValueError(
                f'effective_spin = "{self.effective_spin}" cannot go with the axis {spins[0]}, '
                "which limits the effective spin. Remove one of them."
            )
        if "mass_2" not in self.axes:
            return
        if "mass_ratio" in self.axes:
            raise ValueError("axes: mass_2 and mass_ratio count the secondary twice. Take one.")
        if masses != ["mass_1"]:
            raise ValueError(
                "axes: mass_2 needs mass_1 as an axis, since the surface is then dR/(dm1 dm2); "
                f"got {list(self.axes)}"
            )
        if self.axes["mass_2"][0] >= self.axes["mass_1"][1]:
            raise ValueError(
                f"axes: mass_2 = {list(self.axes['mass_2'])} must start below the end of "
                f"mass_1 = {list(self.axes['mass_1'])}"
            )

    def resolve_defaults(self) -> Self:
        """Return a copy with `max_uncovered_events` and all keys of `terms`, as a run stores it."""
        if self.surface != "additive":
            return self
        terms = resolve_term_priors(self.axes, self.interaction_pairs, self.terms or {})
        bound = self.get_max_uncovered_events()
        return self.model_copy(update={"terms": terms, "max_uncovered_events": bound})

    def inherit_term_priors(self, stored_model: Mapping[str, Any]) -> Self:
        """Return a copy whose unset keys of `terms` come from a stored run's `model` table."""
        if self.surface != "additive" or list(self.axes) != list(stored_model["axes"]):
            return self
        stored = {k: TermPrior.parse(v) for k, v in stored_model.get("terms", {}).items()}
        terms = resolve_term_priors(self.axes, self.interaction_pairs, self.terms or {}, stored)
        return self.model_copy(update={"terms": terms})

    @property
    def interaction_pairs(self) -> list[tuple[str, str]]:
        """The interactions, each once and in the order of the axes."""
        all_pairs, requested = combinations(self.axes, 2), self.interactions
        return [p for p in all_pairs if requested is None or p in requested or p[::-1] in requested]

    @property
    def is_volumetric(self) -> bool:
        """Whether the surface is the log of the volumetric rate, and not of the count."""
        return self.volumetric or (self.surface == "additive" and "redshift" in self.axes)

    @property
    def mass_variable(self) -> str:
        """The mass that the rate is a density in."""
        return next((name for name in self.axes if name in MASS_AXES), "mass_1")

    @property
    def secondary_bounds(self) -> tuple[float, float]:
        """The range of the secondary mass, from its axis or from the mass-ratio model."""
        low = 0.0 if self.mass_ratio == "none" else self.min_mass_2
        return self.axes.get("mass_2", (low, math.inf))

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The bounds of the population: the axes, and the support of a mass or redshift factor."""
        support = {self.mass_variable: self.support.mass_1, "redshift": self.support.redshift}
        return self.axes | {
            name: bounds for name, bounds in support.items() if name not in self.axes
        }
