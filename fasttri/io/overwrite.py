"""The overwrite policy.

fasttri replaces only a file that it wrote itself, of the same kind, and never an input of the same
command.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from fasttri.errors import FasttriError

PAGE_KIND, FIGURE_KIND, MACROS_KIND = "fasttri page", "fasttri figure", "fasttri macros"
#: The marker in the metadata of every figure.
FIGURE_MARKER = "Drawn by fasttri"
#: A bilby result cannot hold a format key, so its first key, the sampler, identifies it.
BILBY_KIND, BILBY_SAMPLER_NAME = "fasttri bilby export", "fasttri"
_KIND_DESCRIPTIONS: dict[str | None, str] = {"fasttri catalogue": "a prepared file"}


def detect_file_kind(path: Path) -> str | None:
    """Detect the kind of a file from its contents; return None if fasttri did not write it."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        header = stream.read(1024)
        if header.startswith(b"\x89HDF"):
            with suppress(OSError), h5py.File(stream) as file:  # a file object needs no lock
                return str(file.attrs.get("format", "")) or None
    if header.startswith((b"\x89PNG", b"%PDF")):
        return FIGURE_KIND if _is_fasttri_figure(path) else None
    if header.startswith(b"<!DOCTYPE html>") and b"<title>fasttri: " in header:
        return PAGE_KIND
    if header.startswith(f"% {MACROS_KIND}".encode()):
        return MACROS_KIND
    if header.startswith(f'{{"sampler": "{BILBY_SAMPLER_NAME}"'.encode()):
        return BILBY_KIND
    format_match = re.match(rb'{\s*"format": "(fasttri [a-z]+)"', header)
    return format_match[1].decode() if format_match else None


def _is_fasttri_figure(path: Path) -> bool:
    contents = path.read_bytes()
    if FIGURE_MARKER.encode() in contents:
        return True
    # Version 0.1 wrote no marker. Its HTML page embeds each PNG, and its PDFs have no date.
    page_path = (
        path.with_suffix(".html") if path.stem == "compare" else path.parent / "../report.html"
    )
    if detect_file_kind(page_path) != PAGE_KIND:
        return False
    if contents.startswith(b"%PDF"):
        is_undated = b"Matplotlib pdf backend" in contents and b"/CreationDate" not in contents
        return is_undated and f'"Figure: {path.stem}"'.encode() in page_path.read_bytes()
    return base64.b64encode(contents) in page_path.read_bytes()


def is_replaceable(path: Path, kind: str | None) -> bool:
    """Return whether `path` is a fasttri file of this `kind`, or empty, as from `tempfile`.

    Parameters
    ----------
    path
        The file path.
    kind
        The expected file kind; with None, only an empty file is replaceable.

    Returns
    -------
    bool
        True if `path` may be overwritten.
    """
    is_empty = path.is_file() and not path.stat().st_size
    return is_empty or (kind is not None and detect_file_kind(path) == kind)


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError in the block to a FasttriError that names `path`."""
    try:
        yield
    except OSError as error:
        raise FasttriError(f"Could not write {path}: {error.strerror or error}.") from None


def check_output(path: Path, kind: str | None, inputs: Iterable[Path] = ()) -> None:
    """Raise FasttriError if an output path is inaccessible or must not be overwritten.

    Parameters
    ----------
    path
        The output path.
    kind
        The kind of file to write. If None, only an empty file may be replaced.
    inputs
        The command's input files, which are never replaced.
    """
    with report_write_errors(path):
        try:
            path.lstat()
        except FileNotFoundError:
            return
        if not is_replaceable(path, kind):
            description = (
                _KIND_DESCRIPTIONS.get(kind) or f"an earlier {(kind or 'output').split()[-1]}"
            )
            raise FasttriError(
                f"{path} exists and is not {description} written by fasttri, so it would be lost. "
                "Choose another output path, or move the file."
            )
        if any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
            raise FasttriError(
                f"{path} is an input, and would be lost. Choose another output path."
            )
