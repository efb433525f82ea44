"""Validation of tables of samples or injections."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fasttri.data.columns import Columns, convert_to_floats, flatten_vector
from fasttri.errors import FasttriError

COLUMNS = ("mass_1", "mass_ratio", "redshift", "a_1", "a_2", "cos_tilt_1", "cos_tilt_2", "prior")
ALIGNED_SPIN_MESSAGE = (
    "its spins are aligned with the orbit, and the model needs precessing spins: a magnitude and "
    "a tilt for each body. Use a run with precession."
)

#: Tolerance for rounding errors beyond -1 or 1.
_ROUNDING_TOLERANCE = 1e-5
_MIN_FLOAT, _MAX_FLOAT = np.finfo(float).smallest_subnormal, np.finfo(float).max
_POSITIVE = (_MIN_FLOAT, _MAX_FLOAT, "positive and finite")
_RANGES = {
    "mass_ratio": (_MIN_FLOAT, 1, "above 0 and at most 1 (the lighter mass over the heavier)"),
    "redshift": (0, _MAX_FLOAT, "finite and not negative"),
    **dict.fromkeys(("a_1", "a_2"), (0, 1, "between 0 and 1")),
    **dict.fromkeys(("cos_tilt_1", "cos_tilt_2"), (-1, 1, "between -1 and 1")),
    **dict.fromkeys(("tilt_1", "tilt_2"), (0, np.pi + 1e-3, "between 0 and π (radians)")),
    **dict.fromkeys(("mass_1", "mass_2", "chirp_mass", "luminosity_distance", "prior"), _POSITIVE),
}


def check_columns(
    columns: Columns, physical: bool = True, row_mask: np.ndarray | None = None
) -> None:
    """Raise if columns are ragged, empty or out of range.

    Parameters
    ----------
    columns
        Arrays of shape (n,). Values within rounding error of -1 or 1 are clipped in the dict.
    physical
        If False, only `prior` has a range; other columns need only be finite.
    row_mask
        The mask that selected the rows, so that errors give row numbers of the source.
    """
    first, shape = next((name, values.shape) for name, values in columns.items())
    for name, values in columns.items():
        if values.ndim != 1:
            raise FasttriError(f"column '{name}' has shape {values.shape}; expected (n_rows,).")
        if values.shape != shape:
            raise FasttriError(
                f"column '{name}' has {len(values):,} rows, but '{first}' has {shape[0]:,}."
            )
        if not len(values):
            raise FasttriError("the table has no rows.")
        quantity = name.removesuffix("_source").removesuffix("_detector")
        ranges = _RANGES if physical else {"prior": _POSITIVE}
        low, high, requirement = ranges.get(quantity, (-_MAX_FLOAT, _MAX_FLOAT, "finite"))
        if values.min() >= low and values.max() <= high:
            continue
        if high == 1:
            rounded = (np.abs(values) > 1) & (np.abs(values) <= 1 + _ROUNDING_TOLERANCE)
            values = columns[name] = np.where(rounded, np.sign(values), values)
        if len(invalid_rows := np.flatnonzero(~((values >= low) & (values <= high)))):
            value = (
                "masked or NaN" if np.isnan(values[invalid_rows[0]]) else values[invalid_rows[0]]
            )
            row_index = (
                invalid_rows[0] if row_mask is None else np.flatnonzero(row_mask)[invalid_rows[0]]
            )
            raise FasttriError(
                f"column '{name}' must be {requirement}, but is {value} in row {row_index + 1:,} "
                f"({len(invalid_rows):,} of {len(values):,} rows are invalid)."
            )


def validate_columns(columns: Mapping[str, Any]) -> Columns:
    """Return `columns` as validated float64 arrays, with the reference columns first."""
    if missing := [f"'{name}'" for name in COLUMNS if name not in columns]:
        raise FasttriError(f"no column {', '.join(missing)}.")
    names = dict.fromkeys((*COLUMNS, *columns))
    arrays = {name: flatten_vector(convert_to_floats(columns[name], name)) for name in names}
    check_columns(reference := {name: arrays[name] for name in COLUMNS})
    for name, values in arrays.items():
        if values.shape != arrays["prior"].shape:
            raise FasttriError(
                f"column '{name}' differs in length from the others: "
                f"got shape {values.shape}; expected {arrays['prior'].shape}."
            )
    return arrays | reference


def check_nondegenerate(columns: Columns) -> None:
    """Raise if valid reference `columns` cannot be draws from a seven-dimensional density."""
    for tilt in (columns["cos_tilt_1"], columns["cos_tilt_2"]):
        if (
            len(tilt) > 1
            and abs(tilt[0]) > 1 - _ROUNDING_TOLERANCE
            and np.abs(tilt).min() > 1 - _ROUNDING_TOLERANCE
        ):
            raise FasttriError(ALIGNED_SPIN_MESSAGE)
    for name in find_constant_columns(columns, ("redshift", "mass_1", "mass_ratio")):
        raise FasttriError(
            f"{'the distance' if name == 'redshift' else name} is constant: it was fixed or "
            "marginalised over. Use rows in which it was sampled, or reconstructed afterwards."
        )
    mass, redshift = (columns[name].mean() for name in ("mass_1", "redshift"))
    if redshift > 100 or redshift > 3 > mass:
        raise FasttriError(
            f"its mean mass_1 is {mass:.3g} and its mean redshift {redshift:.3g}. Are columns "
            "swapped, or under the wrong names?"
        )


def find_constant_columns(columns: Columns, names: Iterable[str]) -> list[str]:
    """Return the `names` of constant `columns`; empty if all rows are the same point.

    Parameters
    ----------
    columns
        Arrays of shape (n_rows,), by name.
    names
        The keys of `columns` to test.

    Returns
    -------
    list of str
        A subset of `names`, in the same order.
    """

    def is_constant(name: str) -> bool:
        values = columns[name]
        return values[0] == values[-1] and not np.ptp(values)

    constant_names = list(filter(is_constant, names))
    return [] if constant_names and all(map(is_constant, COLUMNS[:-1])) else constant_names
