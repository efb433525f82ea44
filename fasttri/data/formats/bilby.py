"""bilby results, as HDF5 or JSON. The priors are read as data; no class named there is loaded."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py

from fasttri.data.columns import Table, decode_text
from fasttri.data.priors import (
    Origin,
    PriorRecord,
    identify_distance_prior,
    identify_mass_prior,
    parse_record,
)
from fasttri.errors import FasttriError


def is_bilby(file: h5py.File) -> bool:
    """Return whether `file` has the layout of a bilby result."""
    return "posterior" in file and ("priors" in file or "search_parameter_keys" in file)


def read_bilby_hdf5_samples(file: h5py.File) -> tuple[Table, Origin]:
    """Return the posterior samples and provenance of an HDF5 result."""
    text = decode_text(file.get("priors"))
    priors = json.loads(text) if text.startswith("{") else {}
    return Table.from_source(file["posterior"]), _read_origin(priors, file)


def read_bilby_json_samples(path: Path) -> tuple[Table, Origin]:
    """Return the posterior samples and provenance of a JSON result."""
    result = json.loads(path.read_bytes())
    if "content" not in (result.get("posterior") or {}):
        raise FasttriError("it is JSON, but not a bilby result with a posterior.")
    return Table.from_source(result["posterior"]["content"]), _read_origin(
        result.get("priors") or {}, result
    )


def _read_origin(priors: Mapping[str, Any], result: Mapping[str, Any]) -> Origin:
    records = {name: _parse_entry(entry) for name, entry in priors.items()}
    prior, cosmology = identify_distance_prior(records)
    if cosmology is None:
        cosmology = result
        for key in ("meta_data", "global_meta_data", "cosmology"):
            cosmology = cosmology.get(key) if isinstance(cosmology, Mapping) else None
    return Origin(
        prior=prior,
        cosmology="Planck15" if cosmology is None else _format_cosmology(cosmology),
        mass_frame="detector",
        uniform_in=identify_mass_prior(records),
        error_message="it records no distance prior that fasttri knows.",
    )


def _parse_entry(entry: Any) -> PriorRecord:
    if isinstance(entry, dict):
        return entry.get("__name__", ""), entry.get("kwargs", {})
    return parse_record(str(entry))  # early versions of bilby stored the text


def _format_cosmology(stored: Any) -> str:
    """Format a cosmology that bilby stored by name or as astropy parameters."""
    if not isinstance(stored, Mapping):
        return decode_text(stored)
    values = {key: stored[key] for key in ("H0", "Om0", "Ode0", "w0", "wa") if key in stored}
    return ", ".join(
        f"{key}={decode_text(value['value'] if isinstance(value, Mapping) else value)}"
        for key, value in values.items()
    )
