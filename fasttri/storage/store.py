"""Reading and writing the result file. docs/cluster.md gives its layout."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import h5py

from fasttri.io.atomic import create_directory
from fasttri.io.hdf5 import create_hdf5, open_versioned_hdf5
from fasttri.sampling.sampler import SamplerState
from fasttri.storage import format_1, format_2, format_3
from fasttri.storage.checkpoint import read_sampler_state, write_sampler_state

FORMAT = "fasttri result"
FORMAT_VERSION = 4
RESULT_FILE = "result.h5"
#: The samples and injections that the run used, as a prepared file.
CATALOG_FILE = "catalog.h5"


class RunMetadata(TypedDict):
    """The settings, provenance and status of a run. The keys are stored in the result file."""

    kind: Literal["population", "points"]
    fasttri_version: str
    settings: dict[str, Any]  # the tables of a config, with defaults filled in
    gaussian_terms: dict[str, Any]  # each smooth term's prior, in unit coordinates
    factors: list[dict[str, Any]]  # the columns and priors of user-defined factors
    event_names: list[str]
    analysis_time: float | None  # in years
    digests: dict[str, str]  # of the data
    checksums: dict[str, str]  # of the input files
    status: str
    seconds: float  # wall-clock time, summed over resumptions
    n_kept: int  # the draws per chain that a result exposes


class Checkpoint(NamedTuple):
    """The contents of a result file: the run's metadata, stored as JSON, and the sampler state."""

    metadata: RunMetadata
    sampler_state: SamplerState


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path` atomically, creating its directory if necessary.

    Parameters
    ----------
    path
        The file path.
    checkpoint
        The metadata and the sampler state.
    """
    create_directory(path.parent)
    with create_hdf5(path, FORMAT, FORMAT_VERSION) as file:
        file.attrs["fasttri_version"] = checkpoint.metadata["fasttri_version"]
        for name, value in checkpoint.metadata.items():
            file[f"about/{name}"] = json.dumps(value)
        draws = file.create_group("draws")
        for name, values in checkpoint.sampler_state.draws.items():
            draws[name] = values
        write_sampler_state(file.create_group("sampler"), checkpoint.sampler_state)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the result file at `path`, migrating an older format in memory."""
    with open_versioned_hdf5(path, FORMAT, FORMAT_VERSION) as file:
        metadata: Any = {name: json.loads(value[()]) for name, value in file["about"].items()}
        names: list[str] = []
        file["draws"].visit(names.append)
        items = {name: file["draws"][name] for name in names}
        draws = {name: item[()] for name, item in items.items() if isinstance(item, h5py.Dataset)}
        if file.attrs["format_version"] == 1:
            format_1.migrate_metadata(metadata)
        if file.attrs["format_version"] <= 3:
            format_3.migrate_metadata(metadata)
        if file.attrs["format_version"] == 1:
            return Checkpoint(metadata, format_1.read_sampler_state(file["sampler"], draws))
        if file.attrs["format_version"] == 2:
            state = format_2.read_sampler_state(file["sampler"], draws, metadata)
            return Checkpoint(metadata, state)
        return Checkpoint(metadata, read_sampler_state(file["sampler"], draws))
