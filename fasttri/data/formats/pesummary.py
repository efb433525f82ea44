"""The collaboration's sample releases: PESummary HDF5 files, and the GWTC-1 files before them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from fasttri.data.columns import Columns, Table, decode_text
from fasttri.data.priors import Origin, identify_distance_prior, identify_mass_prior, parse_record
from fasttri.data.settings import ReadOptions
from fasttri.errors import FasttriError

# The analyses that the population papers used, in order of preference.
_PAPER_LABELS = (
    "C01:Mixed", "C00:NRSur7dq4", "C00:Mixed", "C00:IMRPhenomXPHM-SpinTaylor",
    "C01:NRSur7dq4", "C01:IMRPhenomXPHM-SpinTaylor", "PublicationSamples",
)  # fmt: skip
_SAMPLE_KEYS = ("posterior_samples", "mcmc_chains")
_GWTC1_LABELS = ("Overall_posterior", "overall_posterior")
# The name of a release gives its prior: the one recorded inside is stale after a reweighting.
_PRIOR_BY_FILE_NAME = {
    r"_nocosmo\b": "euclidean",
    r"_cosmo\b|GW[\d_]+_comoving\b": "comoving",
    r"^IGWN-GWTC(4p[01]|5p0)-": "comoving",
}
#: Where an analysis records its reweighting. PESummary leaves `priors/analytic` unchanged.
REWEIGHTING_PATH = "meta_data/meta_data/reweighting"
#: The distance prior that each reweighting assumes, and the one that it produces.
_REWEIGHTINGS = {
    "uniform_in_volume": ("comoving", "euclidean"),
    "uniform_in_comoving_volume": ("euclidean", "comoving"),
}


def list_pesummary_labels(file: h5py.File) -> list[str]:
    """Return the analysis labels of a PESummary `file`; empty for any other format."""
    return [name for name in file if any(f"{name}/{key}" in file for key in _SAMPLE_KEYS)]


def list_gwtc1_labels(file: h5py.File) -> list[str]:
    """Return the analysis labels of a GWTC-1 `file`; empty for any other format."""
    return [
        name
        for name in file
        if name.endswith("_posterior") and isinstance(file[name], h5py.Dataset)
    ]


def read_pesummary_samples(file: h5py.File, options: ReadOptions) -> tuple[Table, Origin]:
    """Return the samples and provenance of the PESummary analysis that `options` select.

    Parameters
    ----------
    file
        The open HDF5 file.
    options
        `options.label` lists the requested labels in order of preference.

    Returns
    -------
    table
        The posterior samples, with columns of shape (n_samples,).
    origin
        The selected label and its prior.
    """
    name, labels = Path(file.filename).name, list_pesummary_labels(file)
    released = name.startswith("IGWN-")
    defaults = labels if len(labels) == 1 and not released else _PAPER_LABELS
    label = choose_label(labels, options.label, defaults)
    table = read_analysis_table(file, label)
    return table, _read_origin(file, label, table)


def _get_release_prior(file_name: str, label: str) -> str | None:
    for pattern, prior in _PRIOR_BY_FILE_NAME.items():
        if re.search(pattern, file_name, re.IGNORECASE):
            return prior
    is_gwtc2 = label == "PublicationSamples" and re.fullmatch(r"GW[\d_]+\.h5", file_name)
    return "euclidean" if is_gwtc2 else None


def _read_origin(file: h5py.File, label: str, table: Table) -> Origin:
    """Determine the prior of an analysis from the file name, its priors and its reweighting."""
    origin, analysis = Origin(label, mass_frame="detector"), file[label]
    reweighting = decode_text(analysis.get(REWEIGHTING_PATH, ""))
    prior_before, prior_after = _REWEIGHTINGS.get(reweighting, (None, None))
    if prior := _get_release_prior(Path(file.filename).name, label):
        if reweighting and prior_after != prior:
            error_message = (
                f"its name implies prior '{prior}', but it was reweighted by '{reweighting}'."
            )
            return replace(origin, error_message=error_message)
        return replace(origin, prior=prior)
    analytic = analysis.get("priors/analytic", {})
    records = {name: parse_record(decode_text(text)) for name, text in analytic.items()}
    origin = replace(origin, uniform_in=identify_mass_prior(records))
    prior, cosmology = identify_distance_prior(records)
    if prior_before and prior == prior_before:
        prior = prior_after
    elif reweighting:
        error_message = (
            f"it was reweighted by '{reweighting}' from the distance prior "
            f"'{prior or 'unknown'}', which gives no prior that fasttri knows."
        )
        return replace(origin, error_message=error_message)
    elif any(name.endswith("_non_reweighted") for name in table.names):
        return replace(
            origin, error_message="it was reweighted, and does not record to which prior."
        )
    elif prior in (None, "euclidean"):
        error_message = (
            "its name is not that of a release, and only the name gives the distance prior."
        )
        return replace(origin, error_message=error_message)
    return replace(origin, prior=prior, cosmology=cosmology or "Planck15")


def read_gwtc1_samples(file: h5py.File, options: ReadOptions) -> tuple[Table, Origin]:
    """Return the samples and provenance of the GWTC-1 analysis that `options` select.

    Parameters
    ----------
    file
        The open HDF5 file.
    options
        `options.label` lists the requested labels in order of preference.

    Returns
    -------
    table
        The posterior samples, with columns of shape (n_samples,).
    origin
        The selected label and its prior.
    """
    label = choose_label(list_gwtc1_labels(file), options.label, _GWTC1_LABELS)
    return Table.from_source(file[label]), Origin(label, "euclidean")


def read_analysis_table(file: h5py.File, label: str) -> Table:
    """Return the samples of the analysis `label`, concatenating any per-chain tables.

    Parameters
    ----------
    file
        An open PESummary file.
    label
        Name of the analysis group in `file`.

    Returns
    -------
    Table
        Lazily read columns of shape (n_samples,).
    """
    samples = next(file[label][key] for key in _SAMPLE_KEYS if key in file[label])
    members = list(samples.values()) if isinstance(samples, h5py.Group) else []
    if not (members and all(member.dtype.names for member in members)):
        return Table.from_source(samples)
    chains = [Table.from_source(member) for member in members]

    def fetch(names: list[str]) -> Columns:
        parts = [chain.fetch(names) for chain in chains]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    return Table(chains[0].names, fetch)


def choose_label(
    labels: list[str], requested: Sequence[str] | None, defaults: Sequence[str]
) -> str:
    """Return the first of `requested`, or else of `defaults`, that is in `labels`.

    Parameters
    ----------
    labels
        The analysis labels in the file.
    requested, defaults
        Candidates in order of preference. `defaults` applies if `requested` is None or empty.

    Returns
    -------
    str
        The selected label. `FasttriError` is raised if no candidate matches.
    """
    for label in requested or defaults:
        if label in labels:
            return label
    reason = (
        f"it has no label {' or '.join(requested)}" if requested else "it has no default analysis"
    )
    raise FasttriError(f"{reason}. Set label to one of: {', '.join(labels)}.")
