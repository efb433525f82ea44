"""Dispatch of input files to their readers, and enumeration of their events."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fasttri.data import prepared
from fasttri.data.columns import Table
from fasttri.data.error_context import prefix_errors
from fasttri.data.formats import bilby, dingo, pesummary, samplers
from fasttri.data.formats.injections import Thresholds, is_release, read_released_injections
from fasttri.data.formats.opening import (
    NETCDF_MESSAGE,
    detect_file_format,
    open_hdf5,
    translate_read_errors,
)
from fasttri.data.formats.plain import list_plain_labels, read_plain_events, read_plain_table
from fasttri.data.formats.text import read_text_table
from fasttri.data.names import get_event_date
from fasttri.data.priors import Origin
from fasttri.data.samples import PLAIN_TABLE_ORIGIN, convert_samples
from fasttri.data.settings import DataSettings, ReadOptions
from fasttri.data.tables import Event, Injections, reconcile_total
from fasttri.data.validation import check_nondegenerate
from fasttri.data.weights import find_far_columns
from fasttri.errors import FasttriError


@dataclass(frozen=True)
class Source:
    """A lazily loaded event.

    Attributes
    ----------
    name, path
        The event's name and file.
    read
        Loads the event with the given options.
    error_message
        Why the file could not be opened; reported only if the event is selected.
    is_preselected
        Whether the event was already selected for a prepared file.
    """

    name: str
    path: Path
    read: Callable[[ReadOptions], Event]
    error_message: str = ""
    is_preselected: bool = False


def find_matching_files(pattern: str) -> list[Path]:
    """Return the files that match the path or glob `pattern`; raise if there are none."""
    matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not matches:
        reason = "no file matches this pattern" if glob.has_magic(pattern) else "no such file"
        raise FasttriError(f"{pattern}: {reason}.")
    if os.path.isdir(pattern):
        raise FasttriError(f"{pattern} is a directory. Use a glob such as {Path(pattern)}/*.h5.")
    return [Path(match) for match in matches]


def list_event_sources(path: Path, name: str) -> list[Source]:
    """List the events in the file `path`. `name` is used if the file stores no event names.

    Parameters
    ----------
    path
        A file of posterior samples in any supported format.
    name
        Fallback event name.

    Returns
    -------
    list of Source
        One per event. A read error is stored in the `Source`, not raised.
    """
    read_file = partial(_read_single_event, path, name)
    try:
        with translate_read_errors(path), _open_root(path) as root:
            if isinstance(root, h5py.File) and prepared.is_prepared(root):
                events = prepared.read_prepared_events(root)
                return [
                    Source(
                        e.name,
                        path,
                        partial(_validate_prepared_event, path, e),
                        is_preselected=True,
                    )
                    for e in events
                ]
            tables = read_plain_events(root, name) if root and not _select_reader(root) else {}
    except FasttriError as error:
        return [Source(name, path, read_file, str(error))]
    if len(tables) == 1 and not get_event_date(*tables):
        tables = {name: tables.popitem()[1]}
    return [
        Source(key, path, partial(_build_event, path, key, table, PLAIN_TABLE_ORIGIN))
        for key, table in tables.items()
    ] or [Source(name, path, read_file)]


def read_injections(path: Path, settings: DataSettings) -> Injections:
    """Read the found injections at `path`, with the thresholds and totals of `settings`.

    Parameters
    ----------
    path
        A prepared file, an LVK injection release or a plain table.
    settings
        Supplies `far_threshold` (yr^-1), `snr_threshold`, `total_generated` and `analysis_time`
        (yr).

    Returns
    -------
    Injections
        Columns of shape (n_found,).
    """
    configured = {"far": settings.far_threshold, "snr": settings.snr_threshold}
    requested = {key: value for key, value in configured.items() if value}
    totals = settings.total_generated, settings.analysis_time
    with translate_read_errors(path), _open_root(path) as root:
        if isinstance(root, h5py.File) and prepared.is_prepared(root):
            injections = prepared.read_prepared_injections(root)
        elif isinstance(root, h5py.File) and is_release(root):
            injections = read_released_injections(root, Thresholds(**requested))
            check_nondegenerate(injections.columns)
        else:
            table = read_text_table(path) if root is None else read_plain_table(root)
            injections = Injections.from_table(table, *totals, str(path), configured["far"])
            if find_far_columns(table):
                requested.pop("far", None)
        reconcile_total("total_generated", injections.total_generated, totals[0])
        reconcile_total("analysis_time", injections.analysis_time, totals[1])
        # A table does not record its detection thresholds, so the defaults are assumed.
        stored = Thresholds.parse(injections.found_by) if injections.found_by else Thresholds()
        if str(replace(stored, **requested)) != str(stored):
            raise FasttriError(
                f"it holds only the rows found"
                f"{injections.found_by and ' with '}{injections.found_by}, so "
                "far_threshold and snr_threshold cannot be applied. Remove these keys, or read "
                "the released injections instead."
            )
    return injections


def is_prepared_file(path: Path) -> bool:
    """Return whether the file at `path` was written by `fasttri prepare`."""
    with translate_read_errors(path), _open_root(path) as root:
        return isinstance(root, h5py.File) and prepared.is_prepared(root)


@contextmanager
def _open_root(path: Path) -> Iterator[Mapping[str, Any] | None]:
    """Yield the root of an HDF5 or npz file; None for text and JSON."""
    kind = detect_file_format(path)
    if kind == "hdf5":
        with open_hdf5(path) as file:
            yield file
    elif kind == "npz":
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
            yield archive
    else:
        yield None


def _select_reader(root: Any) -> Callable[[ReadOptions], tuple[Table, Origin]] | None:
    if not isinstance(root, h5py.File):
        return None
    if pesummary.list_pesummary_labels(root):
        return partial(pesummary.read_pesummary_samples, root)
    if pesummary.list_gwtc1_labels(root):
        return partial(pesummary.read_gwtc1_samples, root)
    if bilby.is_bilby(root):
        return lambda options: bilby.read_bilby_hdf5_samples(root)
    if dingo.is_dingo(root):
        return lambda options: dingo.read_dingo_samples(root)
    if "lalinference" in root:
        return lambda options: samplers.read_lalinference_samples(root)
    if samplers.is_pycbc(root):
        return lambda options: samplers.read_pycbc_samples(root)
    if "_NCProperties" in root.attrs and "posterior" in root:  # as ArviZ writes
        raise FasttriError(NETCDF_MESSAGE)
    if is_release(root):
        raise FasttriError("it holds injections, not the samples of an event.")
    return None


def _read_single_event(path: Path, name: str, options: ReadOptions) -> Event:
    with translate_read_errors(path, name), _open_root(path) as root:
        if reader := _select_reader(root):
            table, origin = reader(options)
        elif root is not None and (labels := list_plain_labels(root, name)):
            label = pesummary.choose_label(labels, options.label, ())
            event = _build_event(
                path,
                name,
                Table.from_source(root[label]),
                PLAIN_TABLE_ORIGIN,
                options.model_copy(update={"label": None}),
            )
            return replace(event, label=label)
        elif root is not None:
            table, origin = read_plain_table(root), PLAIN_TABLE_ORIGIN
        elif detect_file_format(path) == "json":
            table, origin = bilby.read_bilby_json_samples(path)
        else:
            table, origin = read_text_table(path), PLAIN_TABLE_ORIGIN
        return _build_event(path, name, table, origin, options)


def _build_event(
    path: Path, name: str, table: Table, origin: Origin, options: ReadOptions
) -> Event:
    with translate_read_errors(path, name):
        return Event(name, file=str(path), **convert_samples(table, options, origin)).apply_weights(
            table
        )


def _validate_prepared_event(path: Path, event: Event, options: ReadOptions) -> Event:
    with prefix_errors(path):
        event.check_options(options)
    return event
