"""The population of binary black holes (Eq. 1), for any choice of axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fasttri.data.cosmology import compute_differential_volume
from fasttri.errors import FasttriError
from fasttri.model.base import Model
from fasttri.model.distributions.base import (
    MODEL_KEYS,
    MODELS,
    Hyper,
    ParametricModel,
    get_all_parameters,
)
from fasttri.model.distributions.mass_ratio import MassRatioModel
from fasttri.model.distributions.redshift import RedshiftFactor, RedshiftModel
from fasttri.model.effective_spin import MAX_SPIN
from fasttri.model.factors import Factor, parse_factors
from fasttri.model.hyperprior import get_prior_bounds
from fasttri.model.settings import ModelSettings
from fasttri.model.tracing.compilation import draw_probe_rows
from fasttri.model.variables import (
    ASSUMED_SPINS_DESCRIPTION,
    DERIVED_SPINS,
    INDUCED_PRIORS,
    MASS_AXES,
    SPINS,
    VARIABLES,
    Bounds,
    Columns,
    InducedPrior,
    compute_joint_mask,
    compute_mass_per_primary,
    compute_variable,
    get_variables_of_key,
    list_limited_pairs,
)

#: Derived masses are singular at a mass ratio of 0, which no sample has.
_MIN_PROBE_RATIO = 1e-3


def compute_volume_time(redshift: np.ndarray, analysis_time: float) -> np.ndarray:
    """Return T (dV/dz) / (1 + z) in Gpc^3 yr, which is the count over the rate in Eq. 2.

    Parameters
    ----------
    redshift
        The (n,) redshifts.
    analysis_time
        The observing time in years.

    Returns
    -------
    np.ndarray
        The (n,) volume-time per unit redshift, in Gpc^3 yr.
    """
    return analysis_time * compute_differential_volume(redshift) / (1 + redshift)


def _check_double_counting(factor: Factor, settings: ModelSettings, reserved: set[str]) -> None:
    """Raise if a user's factor repeats a built-in model, or a parameter name in `reserved`."""
    # Uniform magnitudes have the density 1, so nothing is counted twice on top of them.
    in_use = {
        key: set(get_variables_of_key(key))
        for key in MODEL_KEYS
        if getattr(settings, key) not in ("none", "uniform")
    }
    columns = set(factor.columns) - set(factor.given)
    on_axes = {*settings.axes, *(MASS_AXES if settings.mass_variable in settings.axes else ())}
    # A density of an unmodelled variable is taken to be conditional on its masses and redshift.
    unmodelled = columns.difference(on_axes, *in_use.values())
    repeated = [
        key
        for key, names in in_use.items()
        if columns & names and ("spin" in key or not unmodelled)
    ]
    if repeated:
        fix = " and ".join(f'{key} = "none"' for key in repeated)
        raise FasttriError(
            f"{factor.title} comes on top of a built-in one, which counts a variable twice. Set "
            f"{fix}, or list the columns that it is only conditional on in its `given`."
        )
    if clashes := sorted(reserved & set(factor.priors)):
        raise FasttriError(
            f"{factor.title} has the parameter '{clashes[0]}', and so has a built-in factor that "
            "is in use. Give yours another name."
        )


def _check_completeness(settings: ModelSettings, modelled: set[str]) -> None:
    """Raise if a key is "none" and no axis or factor replaces its distribution."""
    for key in MODEL_KEYS:
        if key == "effective_spin":  # the component spins imply its distribution
            continue
        # The weights have the Jacobian of mass_2 only if it is an axis.
        names = [n for n in get_variables_of_key(key) if n != "mass_2" or n in settings.axes]
        if getattr(settings, key) == "none" and modelled.isdisjoint(names):
            raise FasttriError(
                f'model.{key} = "none" needs an axis or a factor of {" or ".join(names)}.'
            )


class Population(Model):
    """The triangulated rate times a parametric distribution of each other variable.

    Parameters
    ----------
    settings
        The `[model]` table.
    priors
        Overrides of the hyperparameters' priors, as `[priors]` gives them.
    factors
        The user-defined distributions.
    stored
        Whether this is the model of a stored run, which must open even if it would be invalid now.
    """

    settings: ModelSettings

    def __init__(
        self,
        settings: ModelSettings,
        priors: Mapping[str, Any] | None = None,
        factors: Sequence[Factor] = (),
        stored: bool = False,
    ) -> None:
        settings, factors = settings.resolve_defaults(), parse_factors(factors)
        #: The selected built-in distributions, by their keys.
        self.parametric: dict[str, ParametricModel] = {
            key: MODELS[key][name](settings.mass_variable, settings.ranges, settings.min_mass_2)
            for key in MODEL_KEYS
            if (name := getattr(settings, key)) != "none"
        }
        modelled = {*settings.axes, *(name for factor in factors for name in factor.columns)}
        modelled |= {"chi_eff"} if "effective_spin" in self.parametric else set()
        _check_completeness(settings, modelled)
        #: The derived spins that are modelled in place of the component spins.
        self.derived_spins = tuple(
            name
            for name in DERIVED_SPINS
            if name in modelled and "spin_tilt" not in self.parametric
        )
        #: The component spins that are axes.
        self.spin_axes = tuple(name for name in SPINS if name in settings.axes)
        reserved = {name for model in self.parametric.values() for name in model.parameters}
        if not stored:
            self._check_spins(modelled)
            for factor in factors:
                _check_double_counting(factor, settings, reserved)
        # A user's parameter may have the name of one that is not in use, but not its domain.
        user_names = {name for factor in factors for name in factor.priors} - reserved
        parameters = get_all_parameters().items()
        self.domains = {name: p.domain for name, p in parameters if name not in user_names}
        super().__init__(settings, priors, factors, list(self.parametric.values()), stored)
        ratio_model = self.parametric.get("mass_ratio")
        self.limit_name = (
            ratio_model.limit_name if isinstance(ratio_model, MassRatioModel) else None
        )
        if self.limit_name:
            self._check_secondary_limit(self.limit_name)

    def _check_secondary_limit(self, name: str) -> None:
        settings, low = self.settings, get_prior_bounds(self.priors[name])[0]
        if settings.mass_variable != "mass_1":
            raise FasttriError(
                f'mass_ratio = "{settings.mass_ratio}" is normalised at each mass_1, so it cannot '
                f"go with the axis {settings.mass_variable}. Take mass_1 as the axis."
            )
        if low < settings.min_mass_2:
            raise FasttriError(
                f"priors.{name} reaches {low:g}, below min_mass_2 = {settings.min_mass_2:g}, where "
                "the population ends. Lower min_mass_2, or raise the prior."
            )

    def _check_spins(self, modelled: set[str]) -> None:
        if self.derived_spins and self.spin_axes:
            raise FasttriError(
                f"The factor of {self.derived_spins[0]} and the axis {self.spin_axes[0]} count a "
                "spin twice. Remove one of them."
            )
        # A missing magnitude is uniform, but a missing tilt would halve the rate.
        missing = {"cos_tilt_1", "cos_tilt_2"} - modelled
        if missing and not ("spin_tilt" in self.parametric or self.derived_spins):
            raise FasttriError(
                f'model.spin_tilt = "none" needs a density of both tilts, and no factor reads '
                f"{min(missing)}. Add it to a factor's columns; if it is isotropic, its density "
                "is 1/2."
            )

    @property
    def induced_prior(self) -> InducedPrior | None:
        """The assumption about the component spins, if there are `derived_spins`."""
        return INDUCED_PRIORS.get(self.derived_spins)

    @property
    def redshift_model(self) -> RedshiftModel | RedshiftFactor | None:
        """The built-in distribution of the redshift or, in a model without axes, a user's."""
        if isinstance(model := self.parametric.get("redshift"), RedshiftModel):
            return model
        factors = [f for f in self.factors if "redshift" in {*f.columns} - {*f.given}]
        if self.settings.axes or [f.columns for f in factors] != [("redshift",)]:
            return None
        bounds = self.get_ranges()["redshift"]
        return None if factors[0].is_placeholder else RedshiftFactor(factors[0], bounds)

    def get_assumed_variables(self) -> set[str]:
        """Return the spins whose distribution follows from the induced prior."""
        return {*SPINS, *DERIVED_SPINS} - {*self.derived_spins} if self.derived_spins else set()

    def _derive(self, name: str, columns: Columns) -> np.ndarray:
        return compute_variable(name, columns)

    def create_probe_columns(self, names: Sequence[str]) -> Columns | None:
        if not {*names} <= {*VARIABLES}:
            return None
        mass, ranges = self.settings.mass_variable, self.get_ranges()
        bounds = {
            name: ranges.get(name, VARIABLES[name].domain)
            for name in (mass, "redshift", "mass_ratio", *SPINS)
        }
        low, high = bounds["mass_ratio"]
        table = draw_probe_rows(bounds | {"mass_ratio": (max(low, _MIN_PROBE_RATIO), high)})
        table["mass_1"] = table[mass] / compute_mass_per_primary(mass, table["mass_ratio"])
        return {name: compute_variable(name, table) for name in names}

    def get_ranges(self) -> Mapping[str, Bounds]:
        return self.settings.ranges

    def get_populated_ranges(self) -> dict[str, Bounds]:
        ranges, mass = dict(self.get_ranges()), self.settings.mass_variable
        if "mass_ratio" in self.parametric:
            lightest = self.settings.min_mass_2 * float(
                compute_mass_per_primary(mass, np.array(1.0))
            )
            ranges[mass] = max(ranges[mass][0], lightest), ranges[mass][1]
        for name in self.derived_spins:
            low, high = ranges.get(name, VARIABLES[name].domain)
            ranges[name] = max(low, -MAX_SPIN), min(high, MAX_SPIN)
        for name, other in list_limited_pairs(ranges):
            (low, high), (other_low, other_high) = ranges[name], ranges[other]
            # Each conditional bound is monotonic on either side of 0.
            values = np.clip([other_low, 0.0, other_high], other_low, other_high)
            lows, highs = VARIABLES[name].conditional_bounds[other](values)
            ranges[name] = max(low, float(np.min(lows))), min(high, float(np.max(highs)))
        return ranges

    def compute_sort_keys(self, columns: Columns) -> np.ndarray:
        masses, redshifts = columns["mass_1"], columns["redshift"]
        return np.column_stack([2 * np.log(masses), columns["mass_ratio"], np.log1p(redshifts)])

    def compute_sampled_limit_mask(self, values: Mapping[str, Any], hyper: Hyper) -> Any:
        if self.limit_name and "mass_1" in values:
            return values["mass_1"] > hyper[self.limit_name]
        return np.True_

    @property
    def can_truncate_mass_model(self) -> bool:
        """Whether a parametric mass model can reach below the limit of the secondary mass."""
        model = self.parametric.get("mass")
        return bool(
            model and (self.limit_name or model.bounds != self.get_populated_ranges()["mass_1"])
        )

    def compute_retained_fraction(self, hyper: Hyper) -> float:
        """Return the fraction of a parametric mass model that the secondary-mass limit leaves."""
        model, limit = self.parametric["mass"], self.get_populated_ranges()["mass_1"][0]
        limit = max(limit, hyper[self.limit_name]) if self.limit_name else limit
        masses = np.linspace(model.bounds[0], limit, 201)
        return 1 - float(np.trapezoid(model.compute_marginal(masses, hyper), masses))

    def compute_rate_per_surface(
        self, redshifts: np.ndarray, hyper: Hyper, analysis_time: float
    ) -> np.ndarray:
        """Return the factor from exp(surface) to the rate of Eq. 2, in Gpc^-3 yr^-1.

        Parameters
        ----------
        redshifts
            Of shape (n,), within the model's range. They must be above 0 if the surface is a count.
        hyper
            Only `redshift_model` reads it. No other factor of the redshift is included.
        analysis_time
            In years.
        """
        if self.redshift_model:
            return self.redshift_model.compute_rate_per_count(redshifts, hyper) / analysis_time
        if self.settings.is_volumetric:
            return np.ones(len(redshifts))
        return 1 / compute_volume_time(redshifts, analysis_time)

    def explain_exclusion(self, columns: Columns) -> str:
        if not (in_box := super().compute_support_mask(columns)).any():
            return super().explain_exclusion(columns)
        heaviest = compute_variable("mass_2", columns)[in_box].max()
        if "mass_ratio" in self.parametric and heaviest <= self.settings.min_mass_2:
            return (
                f"has mass_2 of at most {heaviest:.3g} in the box, and the mass-ratio model ends "
                f"at a secondary mass of {self.settings.min_mass_2:g}. Exclude the event, lower "
                "min_mass_2, or make mass_ratio an axis."
            )
        assumed = ASSUMED_SPINS_DESCRIPTION
        return f"has no sample in the box that the assumed {assumed} allow. Exclude the event."

    def compute_axis_mask(self, values: Mapping[str, Any]) -> Any:
        return compute_joint_mask(values)

    def compute_support_mask(self, columns: Columns) -> np.ndarray:
        inside = super().compute_support_mask(columns)
        if "mass_ratio" in self.parametric:
            inside &= compute_variable("mass_2", columns) > self.settings.min_mass_2
        if self.induced_prior:
            inside &= self.induced_prior.contains(columns)
        return inside

    def compute_base_weights(self, columns: Columns, analysis_time: float | None) -> np.ndarray:
        jacobian = compute_mass_per_primary(self.settings.mass_variable, columns["mass_ratio"])
        weights = jacobian / columns["prior"]
        if "mass_2" in self.settings.axes:
            weights *= columns["mass_1"]  # d mass_2 / d mass_ratio
        if self.induced_prior:
            table = {n: compute_variable(n, columns) for n in (*self.derived_spins, "mass_ratio")}
            # The assumed density of the component spins, over that of the derived ones.
            weights /= (
                4 * MAX_SPIN**2 * np.maximum(self.induced_prior.compute_density(table), 1e-12)
            )
        for model in self.builtin:
            weights *= model.compute_fixed_factor(columns)
        if self.settings.is_volumetric:
            assert analysis_time is not None
            weights *= compute_volume_time(columns["redshift"], analysis_time)
        return weights
