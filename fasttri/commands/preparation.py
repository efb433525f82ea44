"""`fasttri init` and `fasttri prepare`: write the input files of a run."""

import os
from importlib.resources import files
from pathlib import Path

from rich.filesize import decimal

from fasttri.config import Config
from fasttri.data.load import load_catalog
from fasttri.data.prepared import FORMAT, save_catalog
from fasttri.data.sources import find_matching_files
from fasttri.errors import FasttriError
from fasttri.io.atomic import write_atomically
from fasttri.io.overwrite import check_output
from fasttri.storage.store import CATALOG_FILE, RESULT_FILE


def write_config_template(path: str | Path) -> None:
    """Write the commented config template to `path`, which must not exist."""
    if os.path.lexists(path):
        raise FasttriError(f"{path} exists already. Choose another name, or remove it.")
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(files("fasttri").joinpath("template.toml").read_bytes())
    print(f"Wrote {path}. Set the file paths under [data], then run: fasttri check {path}")


def prepare_data(config_path: str | Path, output_path: str | Path) -> None:
    """Read the data of the config at `config_path`, and write a prepared file to `output_path`.

    Parameters
    ----------
    config_path
        TOML config; its [data] table selects the input files.
    output_path
        HDF5 file to write. Its parent directory must exist.
    """
    settings, output_path = Config.load(config_path).data, Path(output_path)
    if not os.path.isdir(output_path.parent):
        raise FasttriError(
            f"Could not write {output_path}: there is no directory {output_path.parent}."
        )
    if (
        output_path.name == CATALOG_FILE
        and output_path.exists()
        and output_path.with_name(RESULT_FILE).exists()
    ):
        raise FasttriError(
            f"{output_path} holds the data of the run in that directory. "
            "Choose another output path."
        )
    patterns = [pattern for group in settings.events for pattern in group.files]
    patterns += [settings.injections] if settings.injections else []
    check_output(
        output_path, FORMAT, (path for pattern in patterns for path in find_matching_files(pattern))
    )
    catalog = load_catalog(settings)
    save_catalog(catalog, output_path)
    print(
        f"Wrote {len(catalog.events):,} events and {len(catalog.injections):,} found injections "
        f"to {output_path} ({decimal(output_path.stat().st_size)}).\n"
        f"To use it, replace the keys of [data] with: "
        f'events = "{output_path.absolute().as_posix()}"'
    )
