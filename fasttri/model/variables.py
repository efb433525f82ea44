"""One record for each variable of a binary. Everything else reads its properties from here."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from fasttri.data.chirp_mass import compute_chirp_mass_per_primary
from fasttri.model import effective_spin, precessing_spin
from fasttri.model.effective_spin import MAX_SPIN

Columns = Mapping[str, np.ndarray]
Bounds = tuple[float, float]

#: The default of `min_mass_2`: the lightest secondary of the mass-ratio models, in solar masses.
DEFAULT_MIN_MASS_2 = 3.0


class Axis(NamedTuple):
    """How a variable enters the additive surface.

    Lengths and slopes are in its mesh coordinate. Node counts are per correlation length, so a
    wider box has the same prior.
    """

    #: The mesh coordinate is ln(x + log_offset), unless this is None.
    log_offset: float | None
    #: The correlation length of the one-axis term, and the prior sd of its trend's coefficients.
    length: float
    slope: float
    curvature: float
    median_scale: float
    max_nodes_per_length: float
    interaction_length: float
    #: The range of a mock's rate function, unless another is given.
    mock_bounds: Bounds
    #: The median of an interaction's scale, and the standard deviation of its logarithm. The prior
    #: avoids zero, since a term that can vanish hides a real change of shape.
    interaction_scale: tuple[float, float] = (1.7, 0.4)
    #: If above 0, the mesh coordinate is asinh(x / stretch), which resolves a narrow peak near 0.
    stretch: float = 0.0


class InducedPrior(NamedTuple):
    """What a model of derived spins assumes of the component spins."""

    #: The assumed density of the derived spins, from a table of them and of the mass ratio.
    compute_density: Callable[[Columns], np.ndarray]
    #: The `SPINS` at each row of such a table, from uniform variates.
    draw_components: Callable[[Columns, np.ndarray], list[np.ndarray]]
    #: The rows of stored columns that the model allows.
    contains: Callable[[Columns], np.ndarray] = effective_spin.has_allowed_spins


@dataclass(frozen=True)
class Variable:
    """A variable of a binary.

    Attributes
    ----------
    label, symbol, unit
        How the report names it. `symbol` is TeX.
    group
        A question asks how the earlier of `GROUPS` is distributed at each value of the later.
    domain
        The values that it can take.
    model_keys
        The keys of `[model]` whose parametric distributions describe it.
    derive
        Computes it from the stored columns; None for a stored column or a mass.
    mass_per_primary
        For a mass: its ratio to the primary mass as a function of the mass ratio, which is also
        its Jacobian at a fixed mass ratio.
    min_mass_ratio
        For a mass axis: the mass ratio, given the secondary mass over this mass.
    axis
        None if it cannot be an axis.
    conditional_bounds
        Its (low, high) as a function of another variable that limits it, by that variable's name.
    """

    label: str
    symbol: str
    group: Literal["spin", "mass_ratio", "mass", "redshift"]
    domain: Bounds
    model_keys: tuple[str, ...]
    unit: str = ""
    derive: Callable[[Columns], np.ndarray] | None = None
    mass_per_primary: Callable[[Any], Any] | None = None
    min_mass_ratio: Callable[[np.ndarray], np.ndarray] | None = None
    axis: Axis | None = None
    conditional_bounds: Mapping[str, Callable[[Any], tuple[Any, Any]]] = field(default_factory=dict)


def _solve_chirp_mass_ratio(quotient: np.ndarray) -> np.ndarray:
    """Solve q^2 (1 + q) = `quotient`^5. Newton's method is monotonic from this start."""
    target = quotient**5
    ratio = np.minimum(np.sqrt(target), np.cbrt(target))
    for _ in range(6):
        ratio -= (ratio**2 * (1 + ratio) - target) / (ratio * (2 + 3 * ratio))
    return ratio


def _bound_chi_eff(chi_p: Any) -> tuple[Any, Any]:
    high = precessing_spin.compute_max_partner_spin(chi_p)
    return -high, high


def _create_mass_axis(mock_bounds: Bounds) -> Axis:
    return Axis(0.0, 2.0, 3.7, 0.0, 2.5, 20, 0.7, mock_bounds)


GROUPS = ("spin", "mass_ratio", "mass", "redshift")
SPINS = ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")
_POSITIVE = 0.0, float("inf")
_ROUNDING = 1e-7
_SPIN_KEYS = ("spin_magnitude", "spin_tilt")
_MAGNITUDE_AXIS = Axis(None, 0.6, 8.0, 15.0, 1.5, 8, 0.5, (0, 1), (4.5, 0.5))
_TILT_AXIS = Axis(None, 1.2, 1.5, 1.5, 0.8, 7, 1.0, (-1, 1))

VARIABLES = {
    "mass_1": Variable(
        "primary mass", "m_1", "mass", _POSITIVE, ("mass",), "M☉",
        mass_per_primary=lambda q: 1.0,
        min_mass_ratio=lambda quotient: quotient,
        axis=_create_mass_axis((3, 175)),
        conditional_bounds={"mass_2": lambda mass_2: (mass_2, np.inf)},
    ),
    "mass_2": Variable(
        "secondary mass", "m_2", "mass", _POSITIVE, ("mass_ratio",), "M☉",
        mass_per_primary=lambda q: q,
        axis=_create_mass_axis((3, 175)),
        conditional_bounds={"mass_1": lambda mass_1: (0.0, mass_1)},
    ),
    "total_mass": Variable(
        "total mass", r"M_\mathrm{tot}", "mass", _POSITIVE, ("mass",), "M☉",
        mass_per_primary=lambda q: 1 + q,
        min_mass_ratio=lambda quotient: quotient / (1 - quotient),
        axis=_create_mass_axis((6, 350)),
    ),
    "chirp_mass": Variable(
        "chirp mass", r"\mathcal{M}", "mass", _POSITIVE, ("mass",), "M☉",
        mass_per_primary=compute_chirp_mass_per_primary,
        min_mass_ratio=_solve_chirp_mass_ratio,
        axis=_create_mass_axis((2.6, 150)),
    ),
    "mass_ratio": Variable(
        "mass ratio", "q", "mass_ratio", (0.0, 1.0), ("mass_ratio",),
        axis=Axis(None, 0.6, 5.0, 6.0, 1.0, 7, 0.5, (0.1, 1)),
    ),
    "redshift": Variable(
        "redshift", "z", "redshift", _POSITIVE, ("redshift",),
        axis=Axis(1.0, 0.63, 4.8, 0.0, 0.7, 4, 0.63, (0, 2.5)),
    ),
    "chi_eff": Variable(
        "effective spin", r"\chi_\mathrm{eff}", "spin", (-1.0, 1.0),
        (*_SPIN_KEYS, "effective_spin"),
        derive=effective_spin.compute_chi_eff,
        axis=Axis(None, 2.0, 1.0, 1.0, 2.0, 12, 1.1, (-1, 1), (6.0, 0.4), stretch=0.25),
        conditional_bounds={"chi_p": _bound_chi_eff},
    ),
    "chi_p": Variable(
        "precessing spin", r"\chi_\mathrm{p}", "spin", (0.0, 1.0), _SPIN_KEYS,
        derive=precessing_spin.compute_chi_p,
        axis=_MAGNITUDE_AXIS,
        conditional_bounds={"chi_eff": lambda chi_eff: (0.0, _bound_chi_eff(chi_eff)[1])},
    ),
    "a_1": Variable(
        "primary spin magnitude", r"\chi_1", "spin", (0.0, 1.0), ("spin_magnitude",),
        axis=_MAGNITUDE_AXIS,
    ),
    "a_2": Variable(
        "secondary spin magnitude", r"\chi_2", "spin", (0.0, 1.0), ("spin_magnitude",),
        axis=_MAGNITUDE_AXIS,
    ),
    "cos_tilt_1": Variable(
        "primary spin tilt", r"\cos\vartheta_1", "spin", (-1.0, 1.0), ("spin_tilt",),
        axis=_TILT_AXIS,
    ),
    "cos_tilt_2": Variable(
        "secondary spin tilt", r"\cos\vartheta_2", "spin", (-1.0, 1.0), ("spin_tilt",),
        axis=_TILT_AXIS,
    ),
}  # fmt: skip

BINARY_VARIABLES = tuple(VARIABLES)
AXES = {name: variable.axis for name, variable in VARIABLES.items() if variable.axis}
MASSES = tuple(name for name, variable in VARIABLES.items() if variable.group == "mass")
#: The masses that a rate can be a density in. `mass_2` is an axis in place of the mass ratio.
MASS_AXES = tuple(name for name in MASSES if "mass" in VARIABLES[name].model_keys)

#: By the derived spins that are modelled in place of the component spins.
INDUCED_PRIORS: dict[tuple[str, ...], InducedPrior] = {
    ("chi_eff",): InducedPrior(
        lambda table: effective_spin.compute_isotropic_chi_eff_density(
            table["chi_eff"], table["mass_ratio"]
        ),
        effective_spin.draw_component_spins,
    ),
    ("chi_p",): InducedPrior(
        precessing_spin.compute_isotropic_chi_p_density, precessing_spin.draw_spins_given_chi_p
    ),
    ("chi_eff", "chi_p"): InducedPrior(
        precessing_spin.compute_isotropic_joint_density,
        precessing_spin.draw_spins_given_both,
        precessing_spin.has_allowed_joint_spins,
    ),
}
DERIVED_SPINS = tuple(dict.fromkeys(name for names in INDUCED_PRIORS for name in names))
ASSUMED_SPINS_DESCRIPTION = f"isotropic spins with magnitudes uniform up to {MAX_SPIN}"


def get_variables_of_key(key: str) -> list[str]:
    """Return the variables that the parametric distribution under `key` describes."""
    return [name for name, variable in VARIABLES.items() if key in variable.model_keys]


def list_limited_pairs(names: Collection[str]) -> list[tuple[str, str]]:
    """Return each (variable, other) among `names` in which the other limits the variable's range.

    Each pair comes in both orders, first with the variable that is later in `VARIABLES`.
    """
    records = [(name, record) for name, record in reversed(VARIABLES.items()) if name in names]
    return [
        (n, other) for n, record in records for other in record.conditional_bounds if other in names
    ]


def compute_joint_mask(table: Mapping[str, Any]) -> Any:
    """Return where the values in `table` are possible together, such as mass_2 <= mass_1."""
    mask = np.True_
    for name, other in list_limited_pairs(table):
        low, high = VARIABLES[name].conditional_bounds[other](table[other])
        mask = mask & (table[name] >= low - _ROUNDING) & (table[name] <= high + _ROUNDING)
    return mask


def select_rows(columns: Columns, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the table of `rows`, which holds indices or is a mask.

    Parameters
    ----------
    columns
        The (n,) arrays of a table, by column name.
    rows
        An (m,) index array or an (n,) boolean mask.

    Returns
    -------
    dict[str, np.ndarray]
        The (m,) arrays, by column name.
    """
    return {name: values[rows] for name, values in columns.items()}


def compute_mass_per_primary(name: str, mass_ratio: Any) -> Any:
    """Return the mass variable `name` over the primary mass.

    Parameters
    ----------
    name
        A mass variable of `VARIABLES`.
    mass_ratio
        The mass ratios, in (0, 1].

    Returns
    -------
    Any
        The dimensionless quotient, broadcastable to `mass_ratio`.
    """
    compute_ratio = VARIABLES[name].mass_per_primary
    assert compute_ratio
    return compute_ratio(mass_ratio)


def compute_variable(name: str, columns: Columns) -> np.ndarray:
    """Return the values of a variable, or of any other column, in each row of a stored table.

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
    record = VARIABLES.get(name)
    if record and record.derive:
        return record.derive(columns)
    if record and record.mass_per_primary and name != "mass_1":
        return columns["mass_1"] * record.mass_per_primary(columns["mass_ratio"])
    return columns[name]


def get_column(name: str, table: Columns) -> np.ndarray:
    """Return a column of a synthetic `table`, which may hold a derived variable directly.

    Parameters
    ----------
    name
        The name of the variable or column.
    table
        The (n,) arrays, by column name.

    Returns
    -------
    np.ndarray
        The (n,) values, in physical units.
    """
    return table[name] if name in table else compute_variable(name, table)


def format_ranges(ranges: Mapping[str, Bounds]) -> str:
    """Return ranges as they are typed in a config."""
    parts = (f"{name} = [{low:g}, {high:g}]" for name, (low, high) in ranges.items())
    return "{ " + ", ".join(parts) + " }"
