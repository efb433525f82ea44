"""The reader of result files of format 1, whose surface is always one uniform-prior mesh."""

from typing import Any

import h5py
import numpy as np

from fasttri.sampling.draws import Draws
from fasttri.sampling.sampler import SamplerState
from fasttri.sampling.state import State
from fasttri.storage.checkpoint import read_untuned_state

#: The rows of its acceptance counts, by their current names.
_ACCEPTANCE_ROWS = (
    "birth",
    "death",
    "shift",
    "weight",
    "subchain",
    "hyper step",
    "mesh walk",
    "hyper walk",
)


def migrate_metadata(metadata: dict[str, Any]) -> None:
    """Add the keys that format 1 lacks to `metadata`, in place."""
    metadata["kind"] = "population" if metadata["analysis_time"] else "points"
    metadata["settings"]["model"]["surface"] = "paper"
    metadata["gaussian_terms"] = {}


def read_sampler_state(group: h5py.Group, draws: Draws) -> SamplerState:
    """Read a file's `sampler` group, and migrate the keys of `draws` in place."""
    if draws:
        draws["level"] = draws["terms/mesh/scale"] = np.zeros(draws["n_nodes"].shape)
        for name in ("nodes", "n_nodes", "corner_weights"):
            draws[f"terms/mesh/{name}"] = draws.pop(name)
    meshes = np.split(group["states/vertices"][()], np.cumsum(group["states/sizes"][:-1]))
    pairs = zip(meshes, group["states/hyper"][()], strict=True)
    states = [State((vertices,), hyper, np.zeros(1)) for vertices, hyper in pairs]
    counts = dict(zip(_ACCEPTANCE_ROWS, group["tally"][()][:, None], strict=True))
    return read_untuned_state(group, draws, states, counts)
