"""The collaboration's sensitivity injections, in the four layouts of docs/data.md."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from fasttri.data.columns import Columns, decode_text
from fasttri.data.names import RUNS, find_runs_between
from fasttri.data.tables import Injections
from fasttri.data.validation import ALIGNED_SPIN_MESSAGE, COLUMNS
from fasttri.errors import FasttriError
from fasttri.limits import check_limit

SECONDS_PER_YEAR = 365.25 * 86_400  # seconds
_BLOCK = 65_536  # rows read at once, so that memory scales with the found rows
_JOINT_DENSITY_PREFIX = "lnpdraw_mass1_source_mass2_source_redshift_"
_CARTESIAN = tuple(f"spin{i}{axis}" for i in "12" for axis in "xyz")
_POLAR = tuple(f"spin{i}_{part}" for i in "12" for part in ("magnitude", "polar_angle"))
_POLAR_AND_AZIMUTH = tuple(
    f"spin{i}_{part}" for i in "12" for part in ("magnitude", "polar_angle", "azimuthal_angle")
)
_SEMIANALYTIC_SNR = "semianalytic_observed_phase_maximized_snr_net"


@dataclass(frozen=True)
class _Layout:
    name: str
    density: tuple[str, ...]  # fields whose sum is the log density; layout A's is linear
    spins: tuple[str, ...]  # the spin coordinates that the density is in
    azimuth_factor: float  # (2π)² where the density still holds the two spin azimuths
    redshift: str = "redshift"
    weight: str = "weights"
    time: str = "total_analysis_time"


_AZIMUTH_FACTOR = (2 * np.pi) ** 2
_TERMS = ("z", "mass1_source", "mass2_source_GIVEN_mass1_source", *_POLAR)
_LAYOUTS = (
    _Layout(
        "A",
        ("sampling_pdf",),
        _CARTESIAN,
        _AZIMUTH_FACTOR,
        "redshift",
        "mixture_weight",
        "analysis_time_s",
    ),
    _Layout("B", (_JOINT_DENSITY_PREFIX + "_".join(_CARTESIAN),), _CARTESIAN, _AZIMUTH_FACTOR),
    _Layout("C", (_JOINT_DENSITY_PREFIX + "_".join(_POLAR_AND_AZIMUTH),), _POLAR, _AZIMUTH_FACTOR),
    _Layout("D", tuple(f"lnpdraw_{term}" for term in _TERMS), _POLAR, 1.0, redshift="z"),
)


@dataclass(frozen=True)
class Thresholds:
    """Detection thresholds; an injection is found if it passes either.

    Attributes
    ----------
    far
        Upper bound on the false-alarm rate, in yr^-1.
    snr
        Lower bound on the semianalytic signal-to-noise ratio.
    """

    far: float = 1.0
    snr: float = 10.0

    def __str__(self) -> str:
        return f"FAR < {self.far:g}/yr or semianalytic SNR > {self.snr:g}"

    @classmethod
    def parse(cls, text: str) -> "Thresholds":
        """Parse `text` in the format of `str(thresholds)`."""
        return cls(*map(float, re.findall(r"[<>] ([^/ ]+)", text)))


def is_release(file: h5py.File) -> bool:
    """Return whether `file` holds injections in one of the collaboration's layouts."""
    return "injections/mass1_source" in file or "mass1_source" in _list_fields(file.get("events"))


class ReleaseSchema(NamedTuple):
    """The layout of an injection release and the fields to read from it."""

    source: h5py.Group | h5py.Dataset
    layout: _Layout
    totals: dict[str, Any]
    searches: list[str]
    value_fields: list[str]  # read for the found rows
    required_fields: list[str]  # `value_fields` and the detection statistics


def read_release_schema(file: h5py.File) -> ReleaseSchema:
    """Detect the layout of `file` and the fields to read; raise if any is missing."""
    source = file["injections"] if "injections" in file else file["events"]
    fields = _list_fields(source)
    layout = next((layout for layout in _LAYOUTS if layout.density[0] in fields), None)
    if layout is None:
        raise FasttriError("it has no draw density (sampling_pdf or lnpdraw_…) that fasttri knows.")
    totals = {**file.attrs, **source.attrs}
    for key in ("total_generated", layout.time):
        if key not in totals:
            raise FasttriError(f"it has no attribute '{key}'.")
    searches = _find_search_fields(fields, totals)
    value_fields = ["mass1_source", "mass2_source", layout.redshift, *layout.spins, *layout.density]
    if layout.name != "A" or layout.weight in fields:
        value_fields.append(layout.weight)
    if layout.name == "A" and "name" in fields:
        semianalytic = ["name", "optimal_snr_net"]
    else:
        semianalytic = [_SEMIANALYTIC_SNR] * (layout.name != "D" and _SEMIANALYTIC_SNR in fields)
    required_fields = value_fields + searches + semianalytic
    if "spin1z" in fields and not {"spin1x", "spin1y", "spin1_polar_angle"} & {*fields}:
        raise FasttriError(ALIGNED_SPIN_MESSAGE)
    if missing := [f"'{name}'" for name in required_fields if name not in fields]:
        raise FasttriError(f"no column {', '.join(missing)}.")
    return ReleaseSchema(source, layout, totals, searches, value_fields, required_fields)


def read_released_injections(file: h5py.File, thresholds: Thresholds) -> Injections:
    """Read the injections that pass `thresholds`, with their density in the reference columns.

    Parameters
    ----------
    file
        An open LVK injection release.
    thresholds
        Detection thresholds on the false-alarm rate (yr^-1) and the SNR.

    Returns
    -------
    Injections
        Columns of shape (n_found,), with the analysis time in years.
    """
    source, layout, totals, searches, value_fields, required_fields = read_release_schema(file)
    column_blocks: dict[str, list[np.ndarray]] = {name: [] for name in COLUMNS}
    run_tags: set[str] = set()
    for block in _read_blocks(source, required_fields):
        found_indices = np.flatnonzero(_compute_found_mask(block, searches, thresholds))
        if layout.weight in block:
            found_indices = found_indices[
                block[layout.weight][found_indices] != 0
            ]  # such rows add nothing to any sum
        rows = {name: block[name][found_indices].astype(float, copy=False) for name in value_fields}
        for name, values in zip(COLUMNS, _compute_reference_columns(rows, layout), strict=True):
            column_blocks[name].append(values)
        run_tags |= _find_run_tags(block, searches)
    if not sum(map(len, column_blocks["prior"])):
        raise FasttriError(f"no injection is found with {thresholds}.")
    return Injections(
        {name: np.concatenate(column_blocks.pop(name)) for name in COLUMNS},
        totals["total_generated"],
        totals[layout.time] / SECONDS_PER_YEAR,
        file=file.filename,
        layout=layout.name,
        found_by=str(thresholds),
        runs=_infer_runs(run_tags, totals, Path(file.filename).name),
    )


def _list_fields(source: h5py.Group | h5py.Dataset | None) -> list[str]:
    return (
        list(source.dtype.names or ()) if isinstance(source, h5py.Dataset) else list(source or ())
    )


def _find_search_fields(fields: list[str], attributes: dict) -> list[str]:
    """Return the fields that hold each search's false-alarm rate, or its inverse."""
    if "searches" in attributes:
        searches = map(decode_text, np.ravel(attributes["searches"]))
        return [f"far_{name}" if f"far_{name}" in fields else f"{name}_far" for name in searches]
    inverse = [name for name in fields if name.startswith("ifar_")]
    return inverse + [
        name for name in fields if re.search(r"^far_|_far$", name) and f"i{name}" not in inverse
    ]


def _read_blocks(source: h5py.Group | h5py.Dataset, names: list[str]) -> Iterator[Columns]:
    if isinstance(source, h5py.Dataset):
        lengths, records = {len(source)}, source.fields(names)
    else:
        lengths, records = {len(source[name]) for name in names}, None
    if len(lengths) > 1:
        raise FasttriError(f"its columns differ in length; got row counts {sorted(lengths)}.")
    check_limit("injections", row_count := lengths.pop())
    for start in range(0, row_count, _BLOCK):
        row_slice = slice(start, start + _BLOCK)
        block = (
            {name: source[name][row_slice] for name in names}
            if records is None
            else records[row_slice]
        )
        yield {name: block[name] for name in names}


def _compute_found_mask(block: Columns, searches: list[str], thresholds: Thresholds) -> np.ndarray:
    """Return the found mask, comparing per search so that a NaN cannot mask a detection."""
    found_mask = np.zeros(len(block["mass1_source"]), dtype=bool)
    for name in searches:
        inverse = name.startswith("ifar_")
        found_mask |= block[name] > 1 / thresholds.far if inverse else block[name] < thresholds.far
    if "name" in block:
        unsearched = np.isin(block["name"].astype("S"), (b"o1", b"o2"))
        found_mask |= unsearched & (block["optimal_snr_net"] > thresholds.snr)
    if _SEMIANALYTIC_SNR in block:  # it is 0 wherever there was a search
        found_mask |= block[_SEMIANALYTIC_SNR] > thresholds.snr
    return found_mask


@np.errstate(all="ignore")  # validation names the rows that are not finite
def _compute_reference_columns(rows: Columns, layout: _Layout) -> tuple[np.ndarray, ...]:
    mass_1 = rows["mass1_source"]
    stored = sum(rows[name] for name in layout.density)
    density = stored if layout.name == "A" else np.exp(stored)
    density = density * mass_1 * layout.azimuth_factor / rows.get(layout.weight, 1.0)
    magnitudes, cosines = [], []
    for spin in ("spin1", "spin2"):
        if layout.spins == _CARTESIAN:
            squared = sum(rows[spin + axis] ** 2 for axis in "xyz")
            magnitudes.append(np.sqrt(squared))
            cosines.append(rows[spin + "z"] / magnitudes[-1])
            density *= squared
        else:
            magnitudes.append(rows[spin + "_magnitude"])
            cosines.append(np.cos(rows[spin + "_polar_angle"]))
            density /= np.sin(rows[spin + "_polar_angle"])
    q = rows["mass2_source"] / mass_1
    return mass_1, q, rows[layout.redshift], *magnitudes, *cosines, density


def _find_run_tags(block: Columns, searches: list[str]) -> set[str]:
    """Return the tags, such as o3 or o4a, of the observing runs in `block`."""
    if "name" in block:
        names = block["name"].astype("S")
        changes = np.flatnonzero(names[1:] != names[:-1])
        return set(map(decode_text, np.unique(names[np.append(changes, -1)])))
    tags = {name.split("_")[0] for name in searches if re.match(r"o\d[a-z]?_", name)}
    if tags and np.any(block.get(_SEMIANALYTIC_SNR, 0) > 0):
        tags |= {"o1", "o2"}
    return tags


def _infer_runs(tags: set[str], attributes: dict, file_name: str) -> tuple[str, ...]:
    if tags:
        return tuple(run for run in RUNS if run.lower().startswith(tuple(tags)))
    if "gps_start" in attributes and "gps_end" in attributes:
        return find_runs_between(attributes["gps_start"], attributes["gps_end"])
    if gps_match := re.search(r"-(\d{10})-(\d{1,9})\b", file_name):
        return find_runs_between(int(gps_match[1]), int(gps_match[1]) + int(gps_match[2]))
    return ("O3a", "O3b") if file_name.startswith("endo3_") else ()
