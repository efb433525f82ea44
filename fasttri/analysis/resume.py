"""Checks that a stored run has the data and settings of the run that resumes it."""

import json
import os
from pathlib import Path
from typing import Any

from fasttri.errors import FasttriError
from fasttri.model.settings import ModelSettings
from fasttri.storage.store import RESULT_FILE, RunMetadata, read_checkpoint


def inherit_stored_defaults(settings: ModelSettings, output_directory: Path) -> ModelSettings:
    """Return `settings`, with the stored run's value of each unset key whose default has changed.

    `output_directory` is that of the run to resume, and need not exist.
    """
    if not os.path.exists(output_directory / RESULT_FILE):
        return settings
    stored = read_checkpoint(output_directory / RESULT_FILE).metadata["settings"]["model"]
    keys = {"surface", "max_event_variance", "max_uncovered_events"} - settings.model_fields_set
    keys -= set(settings.get_incompatible_keys(settings.surface))
    inherited = {key: stored[key] for key in keys & stored.keys()}
    settings = ModelSettings.parse(settings.model_dump() | inherited, "model")
    return settings.inherit_term_priors(stored)


def _get_run_identity(metadata: RunMetadata) -> dict[str, Any]:
    """Return the values that must not change when a run is resumed."""
    settings = metadata["settings"]
    identity: dict[str, Any] = {
        f"the {name}": digest for name, digest in metadata["digests"].items()
    }
    for table in ("model", "priors"):
        identity |= {f"{table}.{key}": value for key, value in settings[table].items()}
    identity["model.interactions"] = [name for name in metadata["gaussian_terms"] if ":" in name]
    identity["the terms' priors"] = metadata["gaussian_terms"]
    for key in ("seed", "chains", "temperatures"):
        identity[f"sampler.{key}"] = settings["sampler"][key]
    return identity | {"factors": metadata["factors"]}


def check_same_run(output_directory: Path, stored: RunMetadata, requested: RunMetadata) -> None:
    """Raise FasttriError, listing the differences, if a stored run cannot be resumed.

    Parameters
    ----------
    output_directory
        The directory of the stored run, for the error message.
    stored, requested
        The metadata of the stored run and of the requested run.
    """
    stored_identity, requested_identity = _get_run_identity(stored), _get_run_identity(requested)
    differences, surface_changed = (
        [],
        stored_identity["model.surface"] != requested_identity["model.surface"],
    )
    for key in ["model.surface"] if surface_changed else stored_identity | requested_identity:
        old_value, new_value = (
            json.dumps(identity.get(key)) for identity in (stored_identity, requested_identity)
        )
        if old_value != new_value:
            omit_values = key.startswith("the ")
            differences.append(
                f"{key} changed" if omit_values else f"{key} was {old_value}, now {new_value}"
            )
    if differences:
        raise FasttriError(
            f"{output_directory} contains another run: {'; '.join(differences)}. "
            "Choose another output directory, or restore the settings."
        )
