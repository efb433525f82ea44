"""Extracts: copies of released files, in the same layout, with only the required columns."""

from pathlib import Path

import h5py
import numpy as np

from fasttri.data.columns import get_standard_name
from fasttri.data.formats import injections, pesummary
from fasttri.data.formats.opening import open_hdf5, translate_read_errors
from fasttri.io.hdf5 import create_hdf5, open_versioned_hdf5

FORMAT = "fasttri extract"
FORMAT_VERSION = 1
_SUFFICIENT_COLUMNS = {
    "mass_1",
    "mass_ratio",
    "luminosity_distance",
    "a_1",
    "a_2",
    "cos_tilt_1",
    "cos_tilt_2",
}
_BLOCK_ROW_COUNT = 65_536


def write_extract(source: Path, path: Path, md5: str) -> None:
    """Write an extract with all analyses, their priors, and all injections, found or not.

    Parameters
    ----------
    source, path
        The released input file and the output file.
    md5
        Checksum of `source`, stored in the extract.
    """
    # `create_hdf5` is outermost, so that `translate_read_errors` ignores write errors.
    with (
        create_hdf5(path, FORMAT, FORMAT_VERSION) as output_file,
        translate_read_errors(source),
        open_hdf5(source) as input_file,
    ):
        (_copy_injections if injections.is_release(input_file) else _copy_samples)(
            input_file, output_file
        )
        output_file.attrs["source_md5"] = md5


def read_source_md5(path: Path) -> str:
    """Return the MD5 checksum of the file from which the extract at `path` was made."""
    with open_versioned_hdf5(path, FORMAT, FORMAT_VERSION) as file:
        return str(file.attrs["source_md5"])


def _copy_samples(input_file: h5py.File, output_file: h5py.File) -> None:
    for label in pesummary.list_pesummary_labels(input_file):
        table = pesummary.read_analysis_table(input_file, label)
        standard_names = {
            name: standard for name in table.names if (standard := get_standard_name(name))
        }
        if set(standard_names) >= _SUFFICIENT_COLUMNS:
            standard_names = {
                name: standard
                for name, standard in standard_names.items()
                if name in _SUFFICIENT_COLUMNS or "weights" in standard
            }
        if standard_names:
            columns = table.fetch(list(standard_names))
            rows = np.rec.fromarrays(
                [columns[name][()] for name in standard_names],
                [(name, "f8") for name in standard_names],
            )
            output_file[f"{label}/posterior_samples"] = rows
        for key in (f"{label}/priors/analytic", f"{label}/{pesummary.REWEIGHTING_PATH}"):
            if key in input_file:
                input_file.copy(key, output_file, key)


def _copy_injections(input_file: h5py.File, output_file: h5py.File) -> None:
    source = input_file["events"]
    names = injections.read_release_schema(input_file).required_fields
    rows = output_file.create_dataset("events", source.shape, [(n, source.dtype[n]) for n in names])
    for start in range(0, len(source), _BLOCK_ROW_COUNT):
        rows[start : start + _BLOCK_ROW_COUNT] = source.fields(names)[
            start : start + _BLOCK_ROW_COUNT
        ]
    output_file.attrs.update(
        {**input_file.attrs, **output_file.attrs}
    )  # preserves the format attributes
    rows.attrs.update(source.attrs)
