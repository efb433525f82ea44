"""The prepared file: a whole catalogue in one uncompressed HDF5 file.

`events/<column>` holds the concatenated samples of all events, and `injections/<column>` the found
rows. `contents` is JSON: each event's row count and provenance, and the injections' totals.
"""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fasttri.data.formats.opening import detect_file_format, open_hdf5, translate_read_errors
from fasttri.data.tables import Catalog, Event, Injections
from fasttri.errors import FasttriError
from fasttri.io.hdf5 import check_format, create_hdf5
from fasttri.limits import check_limit

FORMAT = "fasttri catalogue"
FORMAT_VERSION = 1


def save_catalog(catalog: Catalog, path: str | Path) -> None:
    """Write `catalog`, with the checksums of its input files, to the HDF5 file `path`.

    Parameters
    ----------
    catalog
        Events and found injections. Only the columns common to all events are written for the
        events.
    path
        The output file.
    """
    catalog.checksums()
    contents = {
        "events": [_get_provenance(event) | {"rows": len(event)} for event in catalog.events],
        "injections": _get_provenance(catalog.injections),
    }
    with create_hdf5(Path(path), FORMAT, FORMAT_VERSION) as file:
        file["contents"] = json.dumps(contents)
        for name in catalog.get_common_columns():
            file[f"events/{name}"] = np.concatenate([e.columns[name] for e in catalog.events])
        for name, values in catalog.injections.columns.items():
            file[f"injections/{name}"] = values


def read_catalog(path: str | Path) -> Catalog:
    """Read a file written by `save_catalog`."""
    path = Path(path)
    with translate_read_errors(path):
        if detect_file_format(path) != "hdf5":
            raise FasttriError(f"it is not a {FORMAT} file; expected the HDF5 format.")
        with open_hdf5(path) as file:
            return Catalog(read_prepared_events(file), read_prepared_injections(file))


def is_prepared(file: h5py.File) -> bool:
    """Return whether `file` was written by `save_catalog`."""
    return str(file.attrs.get("format")) == FORMAT


def read_prepared_events(file: h5py.File) -> list[Event]:
    """Read the events of an open prepared `file`."""
    entries = _read_contents(file)["events"]
    check_limit("samples", len(file["events/prior"]))
    split_indices = np.cumsum([entry.pop("rows") for entry in entries])[:-1]
    split_columns = {
        name: np.split(values[()], split_indices) for name, values in file["events"].items()
    }
    return [
        Event(columns={name: rows[index] for name, rows in split_columns.items()}, **entry)
        for index, entry in enumerate(entries)
    ]


def read_prepared_injections(file: h5py.File) -> Injections:
    """Read the injections of an open prepared `file`."""
    entry = _read_contents(file)["injections"]
    check_limit("injections", len(file["injections/prior"]))
    return Injections({name: values[()] for name, values in file["injections"].items()}, **entry)


def _read_contents(file: h5py.File) -> dict[str, Any]:
    check_format(file, FORMAT, FORMAT_VERSION)
    return json.loads(file["contents"][()])


def _get_provenance(dataset: Event | Injections) -> dict[str, Any]:
    return {key: value for key, value in vars(dataset).items() if key != "columns"}
