"""Plain tables in HDF5 or npz: one event, one row per event, or one group per event."""

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from fasttri.data.columns import Table, decode_text, get_standard_name, is_event_id, is_vector
from fasttri.data.names import get_event_date
from fasttri.data.samples import ALIGNED_SPIN_PATTERN
from fasttri.errors import FasttriError
from fasttri.limits import check_limit

_ANALYSIS_PATTERN = re.compile(
    r"phenom|eob|nrsur|taylor[ft]|xphm|^c0\d:|^mixed|^chain|^walker", re.I
)
#: Maximum ratio of the between-chain variance of the means to the within-chain variance.
_MAX_CHAIN_VARIANCE_RATIO = 0.05


def list_plain_labels(root: Mapping[str, Any], stem: str) -> list[str]:
    """Return the group names if `root` holds several analyses of one event, else an empty list.

    Parameters
    ----------
    root
        Top-level group of the file.
    stem
        File name without its suffix, which may contain an event name.

    Returns
    -------
    list of str
        The analysis labels.
    """
    members = _list_table_members(root)
    if len(members) < 2 or any(map(get_event_date, members)):
        return []
    return members if get_event_date(stem) or any(map(_ANALYSIS_PATTERN.search, members)) else []


def read_plain_table(root: Mapping[str, Any]) -> Table:
    """Return the single table of a file: `root` itself, or its only group or record array."""
    members = _list_table_members(root)
    source = root[members[0]] if len(members) == 1 else root
    if isinstance(source, h5py.Group):  # the injections' totals may be attributes
        source = ChainMap(source, source.attrs)
    return Table.from_source(source)


def read_plain_events(root: Mapping[str, Any], stem: str) -> dict[str, Table]:
    """Load the event tables of a file into memory.

    Parameters
    ----------
    root, stem
        The open file, and the name from which default event names are derived.

    Returns
    -------
    dict
        Tables by event name; empty if the file holds a single unnamed table.
    """
    if list_plain_labels(root, stem):
        return {}
    if members := _list_table_members(root):
        if "injections" in members:
            raise FasttriError("it has a group of injections. Move them to a separate file.")
        check_limit("events", len(members))
        return {name: Table.from_source(_read_known_columns(root[name])) for name in members}
    table = Table.from_source(root)
    if "mass_ratio" not in table:
        return {}
    mass_ratios = table.read_raw(["mass_ratio"])["mass_ratio"]
    if mass_ratios.ndim < 2 and mass_ratios.dtype.kind != "O":
        return {}
    check_limit("samples", mass_ratios.size)
    columns = {
        key: rows for key, rows in _read_known_columns(root).items() if get_standard_name(key)
    }
    names = []
    for key in [key for key in columns if get_standard_name(key) == "event"]:
        names = [decode_text(name).strip() for name in np.ravel(columns.pop(key))]
    # A row or column vector holds the samples of one event, unless there is one name per entry.
    if mass_ratios.dtype.kind != "O" and is_vector(mass_ratios.shape) and len(set(names)) <= 1:
        return {names[0]: Table.from_source(columns)} if names else {}
    check_limit("events", len(mass_ratios))
    names = names or [f"{stem}_{index}" for index in range(len(mass_ratios))]
    for key, values in columns.items():
        if values.shape[:1] != (len(names),):
            raise FasttriError(
                f"column '{key}' has shape {values.shape}, but there are {len(names)} events, "
                "and each needs a row."
            )
    if (
        "event" not in table
        and len(names) > 1
        and (get_event_date(stem) or _are_rows_homogeneous(columns))
    ):
        raise FasttriError(
            f"its arrays have shape {mass_ratios.shape}, but their rows do not resemble separate "
            "events. Transpose (samples, events), and flatten the (chains, draws) of one event. "
            "If each row is an event, add an array 'names'."
        )
    tables = {}
    for index, name in enumerate(names):
        if name in tables:
            raise FasttriError(f"the event {name} occurs twice.")
        tables[name] = Table.from_source({key: values[index] for key, values in columns.items()})
    return tables


def _are_rows_homogeneous(columns: Mapping[str, np.ndarray]) -> bool:
    """Return whether the rows of (m, n) arrays are consistent with one distribution."""
    arrays = [
        np.squeeze(values)
        for name, values in columns.items()
        if str(get_standard_name(name)).startswith(("mass", "chirp", "redshift", "lumin"))
    ]
    return all(
        values.ndim == 2
        and np.nanmean(values, axis=1).var()
        <= (_MAX_CHAIN_VARIANCE_RATIO + 2 / values.shape[1]) * np.nanvar(values, axis=1).mean()
        for values in arrays
    )


def _list_table_members(root: Mapping[str, Any]) -> list[str]:
    """Return the groups and record arrays of a file that has no columns at its root."""
    if any(get_standard_name(name) not in (None, "event") for name in root):
        return []
    return [name for name in root if _is_table(root[name])]


def _is_table(member: Any) -> bool:
    return isinstance(member, Mapping) or bool(member.dtype.names)


def _read_known_columns(source: Any) -> dict[str, np.ndarray]:
    table = Table.from_source(source)
    names = [
        name
        for name in table.names
        if get_standard_name(name) or is_event_id(name) or ALIGNED_SPIN_PATTERN.fullmatch(name)
    ]
    fetched = table.fetch(names) if names else {}
    return {name: np.asarray(fetched[name]) for name in names}
