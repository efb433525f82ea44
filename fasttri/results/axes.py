"""Bounds, grids and display labels of the axes of a result."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import numpy as np

from fasttri.errors import FasttriError, suggest_name
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import (
    MASS_AXES,
    MASSES,
    VARIABLES,
    compute_mass_per_primary,
)
from fasttri.results.posterior import Posterior

Interval = tuple[float, float]

PAPER_REDSHIFTS = (0.2, 1.0)
#: The uniform-prior mesh diverges at redshift 0, so grids start at this fraction of the maximum.
_MIN_REDSHIFT_FRACTION = 0.02
#: The ranges of other masses leave out mass ratios below this.
_MIN_MASS_RATIO = 0.01


def get_population_settings(result: Posterior) -> ModelSettings | None:
    """The settings of a population of mergers; None for data of another kind."""
    return result.model.settings if isinstance(result.model, Population) else None


def has_volumetric_rate(result: Posterior) -> bool:
    """Whether Eq. 2 applies. If not, rates are counts per unit of the axes."""
    model = result.model
    return isinstance(model, Population) and bool("redshift" in result.axes or model.redshift_model)


def diverges_at_zero_redshift(result: Posterior) -> bool:
    """Return whether the rate diverges at redshift 0, where the comoving volume vanishes."""
    return has_volumetric_rate(result) and "redshift" in result.axes and not result.is_volumetric


def are_linked(result: Posterior, first: str, second: str) -> bool:
    """Return whether one term spans both axes, so that the run infers their dependence.

    Parameters
    ----------
    result
        The run's posterior.
    first, second
        Axis names.
    """
    return any({first, second} <= set(term.box.names) for term in result.model.surface.terms)


def get_evolving_axis(result: Posterior) -> str | None:
    """Return the first axis, by preference the mass, whose change with redshift the run infers."""
    names = get_density_axes(result) if has_volumetric_rate(result) else []
    return next((name for name in names if are_linked(result, name, "redshift")), None)


def can_evolve(result: Posterior) -> bool:
    """Whether the model lets the distribution of another axis change with redshift."""
    return get_evolving_axis(result) is not None


def get_main_variables(result: Posterior) -> list[str]:
    """Return the model's mass, the mass ratio, chi_eff, any further axes and the redshift."""
    settings = get_population_settings(result)
    if not settings:
        return []
    names = [settings.mass_variable, "mass_ratio", "chi_eff", *get_density_axes(result), "redshift"]
    return list(dict.fromkeys(names))


def get_inferred_variables(result: Posterior, names: Iterable[str]) -> list[str]:
    """Return `names` without the spins whose distribution the model assumes."""
    model = result.model
    assumed = model.get_assumed_variables() if isinstance(model, Population) else set()
    return [name for name in names if name not in assumed]


def get_density_axes(result: Posterior) -> list[str]:
    """The axes in which the rate is a density, the mass first."""
    names = [name for name in result.axes if name != "redshift" or not has_volumetric_rate(result)]
    return sorted(names, key=lambda name: (name not in MASS_AXES, name not in MASSES))


def get_ordered_axes(result: Posterior) -> list[str]:
    """All axes as figures show them: the mass first, the redshift last."""
    return list(dict.fromkeys([*get_density_axes(result), *result.axes]))


def get_mass_axis(result: Posterior) -> str | None:
    """Return the name of the mass axis, or None if there is none."""
    return next((name for name in result.axes if name in MASS_AXES), None)


def get_variable_bounds(result: Posterior, name: str) -> Interval:
    """Return the bounds (low, high) of variable `name` within which the rate is nonzero.

    Parameters
    ----------
    result
        The run's posterior.
    name
        Variable name.
    """
    ranges, settings = result.model.get_populated_ranges(), get_population_settings(result)
    if settings and name not in ranges and name in VARIABLES:
        return _compute_derived_bounds(result, settings, name)
    if name not in ranges:
        raise FasttriError(f"The model has no axis '{name}'. {suggest_name(name, result.axes)}")
    return ranges[name]


def _compute_derived_bounds(result: Posterior, settings: ModelSettings, name: str) -> Interval:
    if name == "mass_ratio" and "mass_2" in settings.axes:
        (low_1, high_1), (low_2, high_2) = settings.axes["mass_1"], settings.axes["mass_2"]
        return low_2 / high_1, high_2 / max(low_1, high_2)
    if name not in MASSES:
        return VARIABLES[name].domain
    min_ratio, max_ratio = settings.axes.get("mass_ratio", (0.0, 1.0))
    mass_variable, ratios = (
        settings.mass_variable,
        np.geomspace(max(min_ratio, _MIN_MASS_RATIO), max_ratio, 200),
    )
    low, high = np.multiply.outer(
        get_variable_bounds(result, mass_variable),
        np.ones(200) / compute_mass_per_primary(mass_variable, ratios),
    )
    lightest, heaviest = settings.secondary_bounds
    low, high = np.maximum(low, lightest / ratios), np.minimum(high, heaviest / ratios)
    extremes = (np.array([low, high]) * compute_mass_per_primary(name, ratios))[:, low <= high]
    return float(extremes.min()), float(extremes.max())


def check_within(result: Posterior, name: str, values: Iterable[float]) -> None:
    """Raise `FasttriError` if any of `values` is outside the model's bounds for `name`.

    Parameters
    ----------
    result
        The run's posterior.
    name
        Variable name.
    values
        Values in the variable's unit.
    """
    low, high = get_variable_bounds(result, name)
    for value in values:
        if not low <= value <= high:
            raise FasttriError(f"{name} = {value:g} is outside the model's {low:g} to {high:g}.")


def parse_bounds(within: Mapping[str, Interval] | None) -> dict[str, Interval]:
    """Return a user's `within` as ascending pairs of floats."""
    bounds = {}
    for name, pair in (within or {}).items():
        try:
            low, high = map(float, pair)
        except (TypeError, ValueError):
            raise FasttriError(f"within['{name}'] must be (low, high); got {pair!r}.") from None
        if not low < high:
            raise FasttriError(
                f"within['{name}'] = ({low:g}, {high:g}) is reversed or empty; give (low, high)."
            )
        bounds[name] = low, high
    return bounds


def is_logarithmic(result: Posterior, name: str) -> bool:
    """Whether grids and figures space this variable evenly in its logarithm.

    Parameters
    ----------
    result
        The run's posterior.
    name
        Variable name.
    """
    box = result.model.box
    prefers_log = name in MASSES or name in compress(
        box.names, box.logarithmic & (box.offsets == 0)
    )
    return prefers_log and get_variable_bounds(result, name)[0] > 0


def create_axis_grid(
    result: Posterior, name: str, n: int, within: Interval | None = None
) -> np.ndarray:
    """Return `n` grid points over `within`, by default the bounds of variable `name`.

    Parameters
    ----------
    result
        The run's posterior.
    name
        Variable name.
    n
        Point count.
    within
        (low, high) in the variable's unit.

    Returns
    -------
    np.ndarray
        Shape (n,).
    """
    low, high = within or get_variable_bounds(result, name)
    if name == "redshift" and has_volumetric_rate(result) and not result.model.surface.is_smooth:
        low = low or _MIN_REDSHIFT_FRACTION * high
    return (np.geomspace if is_logarithmic(result, name) else np.linspace)(low, high, n)


def choose_default_redshifts(low: float, high: float) -> Interval:
    """Return the paper's two redshifts, replacing each that lies outside [`low`, `high`].

    Parameters
    ----------
    low, high
        Redshift bounds of the model.

    Returns
    -------
    Interval
        Lower and higher redshift.
    """
    near, far = PAPER_REDSHIFTS
    if not low <= near < high:
        near = float(f"{low + 0.2 * (high - low):.3g}")
    if not near < far <= high:
        far = float(f"{(near + high) / 2:.3g}")
    return near, far


def resolve_redshift_pair(result: Posterior, redshifts: Sequence[float] | None = None) -> Interval:
    """Validate `redshifts`; if None, return the paper's pair, adjusted to the model's bounds.

    Parameters
    ----------
    result
        The run's posterior.
    redshifts
        Two ascending redshifts above 0.

    Returns
    -------
    Interval
        Lower and higher redshift.
    """
    if not has_volumetric_rate(result):
        raise FasttriError("The model has no volumetric rate to compare between redshifts.")
    if redshifts is None:
        return choose_default_redshifts(*get_variable_bounds(result, "redshift"))
    if len(redshifts) != 2 or not redshifts[0] < redshifts[1]:
        raise FasttriError(f"Give two redshifts, the lower first, not {list(redshifts)}.")
    if redshifts[0] <= 0 and diverges_at_zero_redshift(result):
        raise FasttriError(
            f"Give redshifts above 0; got {list(redshifts)}. "
            "On the uniform-prior mesh the volumetric rate diverges at 0."
        )
    check_within(result, "redshift", redshifts)
    return float(redshifts[0]), float(redshifts[1])


def format_variable_name(name: str) -> str:
    """Return the display label of a variable, or of a pair named "first:second"."""
    if ":" in name and set(name.split(":")) <= set(VARIABLES):
        return format_term_name(name.split(":"))
    return VARIABLES[name].label if name in VARIABLES else name


def format_term_name(names: Iterable[str]) -> str:
    """Return the display label of a term, such as "total mass and redshift"."""
    return " and ".join(map(format_variable_name, names))


def format_with_unit(name: str, value: float) -> str:
    """Format `value` with the unit of variable `name`, such as "63 M☉"."""
    return f"{value:.4g} {VARIABLES[name].unit if name in VARIABLES else ''}".strip()


def format_rate_unit(result: Posterior, names: Iterable[str]) -> str:
    """The unit of the rate as a density in `names`.

    Parameters
    ----------
    result
        The run's posterior.
    names
        Variables in which the rate is a density.
    """
    parts = ["Gpc⁻³ yr⁻¹"] if has_volumetric_rate(result) else []
    return " ".join(parts + ["M☉⁻¹" for name in names if name in MASSES])
