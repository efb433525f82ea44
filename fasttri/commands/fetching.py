"""`fasttri fetch`: download a catalogue's samples and injections, and write a config for them."""

import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

import tomli_w
from rich.filesize import decimal

from fasttri.analysis.progress_display import ProgressDisplay
from fasttri.data import extract
from fasttri.data.names import EVENT_LISTS, find_event_name
from fasttri.data.releases import EVENT_FILE_PATTERN, RELEASES, normalise_catalog_name
from fasttri.data.zenodo import ZENODO_URL, RemoteFile, Zenodo, compute_md5
from fasttri.errors import FasttriError, suggest_name
from fasttri.io.atomic import write_file
from fasttri.io.directory_lock import lock_directory
from fasttri.io.overwrite import detect_file_kind

#: Released events have up to some hundred thousand samples, far more than the variance cut needs.
_MAX_SAMPLES = 10_000
_HEADING = "Written by `fasttri fetch {}`."


def _list_required_files(zenodo: Zenodo, key: str) -> list[RemoteFile]:
    """Return the injection file, followed by each event's file."""
    release = RELEASES[key]
    files_by_event: dict[str | None, RemoteFile] = {}
    for record in reversed(release.event_records):
        files_by_event |= {
            find_event_name(file.name): file
            for file in zenodo.list_files(record, EVENT_FILE_PATTERN)
        }
    injection_files = zenodo.list_files(release.injection_record, re.escape(release.injections))
    missing = [name for name in EVENT_LISTS[key] if name not in files_by_event]
    if missing := missing + [release.injections] * (not injection_files):
        raise FasttriError(f"Zenodo's records have no file for {', '.join(missing[:10])}.")
    return [injection_files[0], *(files_by_event[name] for name in EVENT_LISTS[key])]


def _is_downloaded(file: RemoteFile, path: Path, keep_complete: bool) -> bool:
    if not path.exists():
        return False
    is_extract = detect_file_kind(path) == extract.FORMAT
    if (extract.read_source_md5(path) if is_extract else compute_md5(path)) != file.md5:
        raise FasttriError(
            f"{path} is not the file that Zenodo lists: its MD5 is not {file.md5}. "
            "Move or remove it."
        )
    return not (is_extract and keep_complete)


def _get_partial_path(file: RemoteFile, output_directory: Path) -> Path:
    return output_directory / f".{file.name}.download"


def _download_files(
    zenodo: Zenodo, files: list[RemoteFile], output_directory: Path, keep_complete: bool
) -> None:
    sizes = [file.size for file in files]
    partial_bytes = sum(
        partial_path.stat().st_size
        for file in files
        if (partial_path := _get_partial_path(file, output_directory)).exists()
    )
    print(f"Downloading {len(files)} files, {decimal(sum(sizes) - partial_bytes)}.", flush=True)
    required_bytes, free_bytes = (
        (sum(sizes) if keep_complete else max(sizes)) - partial_bytes,
        shutil.disk_usage(output_directory).free,
    )
    if free_bytes < required_bytes:
        raise FasttriError(
            f"{output_directory} has {decimal(free_bytes)} free, "
            f"and needs over {decimal(required_bytes)}."
        )
    with closing(ProgressDisplay(True)) as display:
        for index, file in enumerate(files):

            def report_progress(n_bytes: int, index: int = index) -> None:
                completed_bytes = sum(sizes[:index]) + n_bytes
                display.show_progress(
                    completed_bytes / sum(sizes),
                    f"file {index + 1} of {len(files)}, {decimal(completed_bytes)}",
                )

            zenodo.download(
                file, partial_path := _get_partial_path(file, output_directory), report_progress
            )
            if keep_complete:
                partial_path.replace(output_directory / file.name)
            else:
                extract.write_extract(partial_path, output_directory / file.name, file.md5)
                partial_path.unlink()


def _check_existing_config(config_path: Path, key: str) -> None:
    """Raise if `config_path` exists and belongs to other data than the catalogue `key`."""
    injections = RELEASES[key].injections
    if not config_path.exists() or (config_path.parent / injections).exists():
        return
    try:
        contents = config_path.read_bytes()
    except OSError as error:
        raise FasttriError(f"Could not read {config_path}: {error.strerror}.") from None
    if not any(marker.encode() in contents for marker in (_HEADING.format(key), injections)):
        raise FasttriError(
            f"{config_path} is not a config of {key}: it does not name {injections}. Move it, or "
            "choose another output directory."
        )


def fetch_catalog(
    catalogue: str, output_directory: Path, keep_complete: bool = False, server: str = ZENODO_URL
) -> Path:
    """Download the missing files of a catalogue, and write a config unless one exists.

    Parameters
    ----------
    catalogue
        The name of a release, such as "gwtc4".
    output_directory
        The directory for the files and `run.toml`.
    keep_complete
        Whether to keep the complete files instead of extracts of the datasets that are read.
    server
        The base URL of Zenodo.

    Returns
    -------
    Path
        The config file.
    """
    if (key := normalise_catalog_name(catalogue)) not in RELEASES:
        raise FasttriError(f"There is no catalogue '{catalogue}'. {suggest_name(key, RELEASES)}")
    zenodo, config_path, release = Zenodo(server), output_directory / "run.toml", RELEASES[key]
    _check_existing_config(config_path, key)
    with lock_directory(output_directory):
        files = _list_required_files(zenodo, key)
        try:
            if missing := [
                file
                for file in files
                if not _is_downloaded(file, output_directory / file.name, keep_complete)
            ]:
                _download_files(zenodo, missing, output_directory, keep_complete)
        except OSError as error:
            raise FasttriError(
                f"Could not write to {output_directory}: {error.strerror}. "
                "Repeat the command to resume."
            ) from None
        data = {"events": "IGWN-GWTC*", "injections": release.injections, "include": key}
        tables: dict[str, Any] = {"data": data | {"max_samples": _MAX_SAMPLES}}
        tables["model"] = {"surface": "additive"} | ({"axes": release.axes} if release.axes else {})
        if not config_path.exists():  # the user may have edited an existing config
            write_file(config_path, f"# {_HEADING.format(key)}\n{tomli_w.dumps(tables)}".encode())
    print(f"Check the data with: fasttri check {shlex.quote(str(config_path))}")
    return config_path
