"""Small runs, and altered copies of them."""

import shutil
from dataclasses import replace

import numpy as np

import fasttri
from fasttri.data.prepared import save_catalog
from fasttri.storage.store import (
    CATALOG_FILE,
    RESULT_FILE,
    Checkpoint,
    read_checkpoint,
    write_checkpoint,
)


def fit_catalog(catalog, directory, model="", factors=(), **sampler):
    directory.mkdir(exist_ok=True)
    save_catalog(catalog, directory / CATALOG_FILE)
    config = directory / "run.toml"
    data = f'events = "{CATALOG_FILE}"\ninjections = "{CATALOG_FILE}"'
    config.write_text(f"[data]\n{data}\n[model]\n{model}")
    sampler = {"workers": 1, "chains": 2} | sampler
    return fasttri.run(config, directory, factors, progress=False, **sampler)


def create_modified_copy(result, directory, draws=None, **metadata):
    """A copy of a run's directory, with some arrays of draws or entries of `metadata` replaced."""
    directory.mkdir(exist_ok=True)
    shutil.copy(result.folder / CATALOG_FILE, directory)
    stored = read_checkpoint(result.folder / RESULT_FILE)
    progress = replace(stored.sampler_state, parts=[stored.sampler_state.draws | (draws or {})])
    write_checkpoint(directory / RESULT_FILE, Checkpoint(stored.metadata | metadata, progress))
    return fasttri.Result.load(directory)


def create_tilted_copy(result, directory, plane):
    """A copy of a run on one mesh, with `plane(unit position)` added to every weight."""
    box, draws = result.model.box, read_checkpoint(result.folder / RESULT_FILE).sampler_state.draws
    nodes = draws["terms/mesh/nodes"].copy()
    nodes[:, -1] += plane(box.to_unit(nodes[:, :-1]))
    corners = draws["terms/mesh/corner_weights"] + plane(box.corners)
    return create_modified_copy(
        result, directory, {"terms/mesh/nodes": nodes, "terms/mesh/corner_weights": corners}
    )


def replace_model(result, priors=None, factors=(), **model):
    """A result of another model on the paper's surface. It has no draws, so use its `Prior`."""
    stored = read_checkpoint(result.folder / RESULT_FILE)
    model = {"surface": "paper"} | model
    settings = (
        stored.metadata["settings"] | {"model": model} | ({"priors": priors} if priors else {})
    )
    metadata = stored.metadata | {
        "settings": settings,
        "factors": [factor.outline() for factor in factors],
    }
    return fasttri.Result(Checkpoint(metadata, stored.sampler_state), None, factors)


def fit_points(points, smooth=False, **sampler):
    """A run on exact points in [0, 1], which is far quicker than one on mergers."""
    mesh = {"axes": {"x": (0, 1)}, "nodes": (0, 3)} | ({} if smooth else {"weights": (-5, 8)})
    likelihood = fasttri.Likelihood.from_points(np.reshape(points, (-1, 1)), **mesh)
    return fasttri.sample(likelihood, progress=False, workers=1, chains=2, **sampler)
