"""A lazily read table that resolves column aliases to standard names."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, Self

import h5py
import numpy as np

from fasttri.errors import FasttriError

Columns = dict[str, np.ndarray]

# Spellings are compared without case, spaces, hyphens and underscores.
_ALIASES = {
    "mass_1": "m1",
    "mass_2": "m2",
    "mass_1_source": "m1_source m1_src mass_1_src m1_source_frame_Msun srcmass1",
    "mass_2_source": "m2_source m2_src mass_2_src m2_source_frame_Msun srcmass2",
    "mass_1_detector": "m1_detector m1_det mass_1_det m1_detector_frame_Msun",
    "mass_2_detector": "m2_detector m2_det mass_2_det m2_detector_frame_Msun",
    "chirp_mass": "mc mchirp",
    "mass_ratio": "q",
    "redshift": "z",
    "luminosity_distance": "luminosity_distance_Mpc distance dist d_L dist_Mpc",
    "log_distance": "logdist",
    "a_1": "spin1 spin1_magnitude spin1_a a_spin1",
    "a_2": "spin2 spin2_magnitude spin2_a a_spin2",
    "cos_tilt_1": "cos_theta_1",
    "cos_tilt_2": "cos_theta_2",
    "tilt_1": "tilt_spin1 spin1_polar",
    "tilt_2": "tilt_spin2 spin2_polar",
    **{
        f"spin_{body}{axis}": f"a{body}{axis} s{body}{axis} chi{body}{axis}"
        for body in "12"
        for axis in "xyz"
    },
    "prior": "",
    "ln_prior": "",  # not bilby's log_prior, which is a density in the sampler's coordinates
    "event": "event_name event_id name names",
    "total_generated": "",
    "analysis_time": "",
}
_UNITS = {"mass_1": "solMass", "mass_2": "solMass", "chirp": "solMass", "lumin": "Mpc"}
_UNITS |= {"tilt": "rad", "analysis_time": "yr"}
_SEPARATOR_PATTERN = re.compile(r"[\s_-]")
_STANDARD_NAMES = {
    _SEPARATOR_PATTERN.sub("", spelling).lower(): name
    for name, others in _ALIASES.items()
    for spelling in (name, *others.split())
}
_WEIGHT_PATTERN = re.compile(
    r"(log|ln)?(sample|importance|posterior|nested|mixture)?(weights?|wts?|w)"
)
_EVENT_ID_PATTERN = re.compile(
    r"id|label|(super)?events?|source|candidate|trigger|object|names?|"
    r"((super)?event|ev|evt|gw|source|src|candidate|trigger|obj(ect)?|grace(db)?|sim(ulation)?|"
    r"inj(ection)?)(id|idx|index|name|label|number|num|no)"
)


@lru_cache(maxsize=4096)
def get_standard_name(name: object) -> str | None:
    """Return the standard name of the column `name`, or None if it is not recognised."""
    normalised = _SEPARATOR_PATTERN.sub("", str(name)).lower()
    if match := _WEIGHT_PATTERN.fullmatch(normalised):
        return "log_weights" if match[1] else "weights"
    return (
        "unclear_weights"
        if re.search("weight(?!ed)", normalised)
        else _STANDARD_NAMES.get(normalised)
    )


@lru_cache(maxsize=4096)
def is_event_id(name: object) -> bool:
    """Return whether the column `name` may identify the event of each row."""
    return bool(_EVENT_ID_PATTERN.fullmatch(_SEPARATOR_PATTERN.sub("", str(name)).lower()))


def decode_text(value: Any) -> str:
    """Decode an HDF5 string (str or bytes, scalar or one-element array) to str."""
    if isinstance(value, h5py.Dataset):
        value = value[()]
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def convert_to_floats(values: Any, name: str, physical: bool = True) -> np.ndarray:
    """Convert real numbers to float64, with NaN for masked entries.

    Parameters
    ----------
    values
        Array-like of any shape, optionally masked or with an astropy unit.
    name
        Column name, which determines the expected unit.
    physical
        Whether to convert to solar masses, Mpc, radians or years.
    """
    try:
        numbers = np.asarray(values)
        if numbers.dtype.kind in "cmM":  # complex numbers and times would lose a part or a unit
            raise TypeError
        numbers = np.asarray(numbers, dtype=float, order="C")
    except (TypeError, ValueError):
        raise FasttriError(
            f"column '{name}' does not hold real numbers; "
            f"got {getattr(values, 'dtype', type(values).__name__)}."
        ) from None
    if hasattr(values, "filled"):
        numbers = np.where(values.mask, np.nan, numbers)
    expected_unit = next((unit for prefix, unit in _UNITS.items() if name.startswith(prefix)), None)
    if physical and expected_unit and (unit := getattr(values, "unit", None)):
        if not unit.is_equivalent(expected_unit):
            raise FasttriError(f"column '{name}' has unit {unit}; expected {expected_unit}.")
        numbers = numbers * unit.to(expected_unit)
    return numbers


def is_vector(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is (n,) apart from axes of length 1, as (n, 1) and (1, n) are."""
    return bool(shape) and sum(length != 1 for length in shape) <= 1


def flatten_vector(values: np.ndarray) -> np.ndarray:
    """Return a vector with shape (n,), and any other array unchanged."""
    return values.reshape(-1) if values.ndim > 1 and is_vector(values.shape) else values


class Table:
    """Named columns that are read on demand.

    Attributes
    ----------
    names
        Column names as spelled in the source.
    fetch
        Reads only the given columns, by their source names.
    row_mask
        Optional boolean array of shape (n_rows,). `read`, `read_extra_columns` and
        `convert_column` return only the rows where it is True, so other rows may be invalid.
    """

    def __init__(self, names: Iterable[Any], fetch: Callable[[list[Any]], Any]) -> None:
        self.names = list(names)
        self.fetch = fetch
        self.row_mask: np.ndarray | None = None
        self._aliases: dict[str, list[Any]] = {}
        for name in self.names:
            self._aliases.setdefault(get_standard_name(name) or str(name), []).append(name)

    @classmethod
    def from_source(cls, source: Any) -> Self:
        """Wrap a mapping, data frame, astropy table, record array or HDF5 compound dataset."""
        if hasattr(source, "keys"):
            return cls(source.keys(), lambda names: source)
        if not (fields := getattr(getattr(source, "dtype", None), "names", None)):
            raise FasttriError(f"expected a table with named columns, not {type(source).__name__}.")
        if isinstance(source, h5py.Dataset):  # one pass over the records serves all the fields
            return cls(fields, lambda names: source.fields(names)[()])
        return cls(fields, lambda names: source)

    def __contains__(self, name: str) -> bool:
        return name in self._aliases

    def read_raw(self, names: Iterable[str]) -> Mapping[str, Any]:
        """Return the columns with the standard `names`, without conversion."""
        names = list(names)
        if missing := [f"'{name}'" for name in names if name not in self]:
            available = ", ".join(map(str, self.names[:20])) + (", …" if self.names[20:] else "")
            raise FasttriError(f"no column {', '.join(missing)}. It has: {available or 'none'}.")
        aliases = {name: self._get_aliases(name) for name in names}
        fetched = self.fetch([*dict.fromkeys(chain(*aliases.values()))]) if names else {}
        for name, (first, *others) in aliases.items():
            if not all(np.array_equal(fetched[first], fetched[other]) for other in others):
                raise FasttriError(f"the columns {aliases[name]} all stand for '{name}'. Keep one.")
        return {name: fetched[first] for name, (first, *_) in aliases.items()}

    def read(self, names: Iterable[str]) -> Columns:
        """Return the columns with the standard `names` as float64."""
        raw = self.read_raw(names)
        return {name: self.convert_column(values, name) for name, values in raw.items()}

    def convert_column(self, values: Any, name: str) -> np.ndarray:
        """Convert fetched `values` to float64, flatten a vector, and apply `row_mask`.

        Parameters
        ----------
        values
            Array-like or HDF5 dataset with one entry per row, before masking.
        name
            Column name, for the unit conversion and error messages.

        Returns
        -------
        ndarray
            Shape (n_selected_rows,) for a vector; other shapes are returned unmasked.
        """
        values = values[()] if isinstance(values, h5py.Dataset) else values
        column = flatten_vector(convert_to_floats(values, name))
        if self.row_mask is None or column.ndim != 1:
            return column
        if len(column) != len(self.row_mask):
            raise FasttriError(
                f"column '{name}' has {len(column):,} rows, but the weights or detection flags "
                f"have {len(self.row_mask):,}."
            )
        return column[self.row_mask]

    def read_extra_columns(self, used: Columns) -> Columns:
        """Return the numeric columns not in `used` and of the same length, by source name."""
        shape = (next(iter(used.values())) if self.row_mask is None else self.row_mask).shape
        fetched = self.fetch(self.names)
        arrays = {str(name): np.asarray(fetched[name]) for name in self.names}
        return {
            name: self.convert_column(fetched[spelling], name)
            for spelling, (name, values) in zip(self.names, arrays.items(), strict=False)
            if get_standard_name(name)
            not in {*used, "total_generated", "analysis_time", "ln_prior"}
            and values.dtype.kind in "fiub"
            and flatten_vector(values).shape == shape
        }

    def _get_aliases(self, name: str) -> list[Any]:
        spellings = self._aliases[name]
        if len(set(spellings)) < len(spellings):
            raise FasttriError(f"the columns {spellings} all stand for '{name}'. Keep one.")
        return [name] if name in spellings else spellings
