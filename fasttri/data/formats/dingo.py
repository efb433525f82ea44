"""dingo's result files: a record array `samples`, beside the strain data and the settings."""

import ast

import h5py

from fasttri.data.columns import Table, decode_text
from fasttri.data.priors import Origin, identify_distance_prior, identify_mass_prior, parse_record
from fasttri.errors import FasttriError

#: The bilby class that the value "default" stands for in dingo's prior settings.
_DEFAULT_PRIORS = {
    "luminosity_distance": "Uniform",
    "chirp_mass": "UniformInComponentsChirpMass",
    "mass_ratio": "UniformInComponentsMassRatio",
    **dict.fromkeys(("mass_1", "mass_2"), "Constraint"),
    **dict.fromkeys(("a_1", "a_2"), "Uniform"),
    **dict.fromkeys(("tilt_1", "tilt_2"), "Sine"),
}


def is_dingo(file: h5py.File) -> bool:
    """Return whether `file` has the layout of a dingo result."""
    is_result = decode_text(file.attrs.get("dataset_type", "")) in ("gw_result", "core_result")
    has_metadata = is_result or "context" in file or "event_metadata" in file
    return has_metadata and isinstance(file.get("samples"), h5py.Dataset)


def read_dingo_samples(file: h5py.File) -> tuple[Table, Origin]:
    """Return the samples, with any importance weights, and the prior that the file records."""
    records = {
        name: parse_record(_DEFAULT_PRIORS.get(name, "") if text == "default" else text)
        for name, text in _read_prior_settings(file).items()
    }
    prior, cosmology = identify_distance_prior(records)
    return Table.from_source(file["samples"]), Origin(
        prior=prior,
        cosmology=cosmology or "Planck15",
        mass_frame="detector",
        uniform_in=identify_mass_prior(records),
        error_message="it records no distance prior that fasttri knows.",
    )


def _read_prior_settings(file: h5py.File) -> dict[str, str]:
    """Return the training prior, overridden by the prior update of importance sampling."""
    try:
        settings = ast.literal_eval(decode_text(file.attrs.get("settings", "{}")))
    except (SyntaxError, ValueError):
        raise FasttriError(
            "its attribute 'settings' is not a Python literal, as dingo writes it."
        ) from None
    settings = settings.get("base", settings)  # an unconditional flow nests its parent's settings
    priors = {
        **settings.get("dataset_settings", {}).get("intrinsic_prior", {}),
        **settings.get("train_settings", {}).get("data", {}).get("extrinsic_prior", {}),
        **file.get("importance_sampling_metadata/prior_update", {}),
    }
    return {name: decode_text(value) for name, value in priors.items()}
