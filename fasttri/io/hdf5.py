"""Creating and opening HDF5 files that carry a format and a version."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from fasttri.errors import FasttriError
from fasttri.io.atomic import write_atomically
from fasttri.io.deferred_errors import DeferredErrorFile

_LOCKING_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # 524: Lustre


def describe_read_error(error: Exception) -> str | None:
    """Describe the cause of an error in opening or reading a file, and its fix.

    Parameters
    ----------
    error
        The exception, typically from h5py.

    Returns
    -------
    str or None
        Text to follow "PATH: ", or None if the cause is the contents of the file.
    """
    error_number, message = getattr(error, "errno", None), str(error)
    if isinstance(error, BlockingIOError) or re.search("already open|locking .*match", message):
        return "it is open in h5py or in another program. Close it there, or let that finish."
    if error_number in _LOCKING_UNSUPPORTED_ERRNOS or re.search(
        "unable to lock|locking disabled", message
    ):
        return "its file system has no locks. Set HDF5_USE_FILE_LOCKING=FALSE in the environment."
    if re.search(r"required filter|plugin|can't open directory", message):
        return (
            "it is compressed with an HDF5 filter, such as blosc, that is not installed. Install "
            "hdf5plugin and set HDF5_PLUGIN_PATH to its 'plugins' directory, or save it with gzip."
        )
    # EINVAL: a corrupt archive can cause a seek before the start of the file.
    return (
        f"{os.strerror(error_number)}." if error_number and error_number != errno.EINVAL else None
    )


@contextmanager
def create_hdf5_stream(path: Path) -> Iterator[DeferredErrorFile]:
    """Yield a stream for `h5py.File`, whose contents replace `path` atomically."""
    with write_atomically(path) as temporary_path, DeferredErrorFile(temporary_path) as stream:
        yield stream


@contextmanager
def create_hdf5(path: Path, kind: str, version: int) -> Iterator[h5py.File]:
    """Yield a new HDF5 file, stamped with `kind` and `version`, that replaces `path` atomically.

    A write error, such as a full disk, raises FasttriError when the block exits.

    Parameters
    ----------
    path
        The file path.
    kind
        The format name, stored in the attribute `format`.
    version
        The format version.

    Yields
    ------
    h5py.File
        The file, open for writing.
    """
    with create_hdf5_stream(path) as stream, h5py.File(stream, "w") as file:
        write_format_attributes(file, kind, version)
        yield file


def write_format_attributes(file: h5py.File, kind: str, version: int) -> None:
    """Set the attributes `format` and `format_version` of `file` to `kind` and `version`.

    Parameters
    ----------
    file
        An HDF5 file that is open for writing.
    kind
        The format name, stored in the attribute `format`.
    version
        The format version.
    """
    file.attrs["format"] = kind
    file.attrs["format_version"] = version


def check_format(file: h5py.File, kind: str, version: int, path: Path | None = None) -> None:
    """Raise FasttriError unless `file` has a supported format.

    Parameters
    ----------
    file
        An open HDF5 file.
    kind, version
        The expected `format` attribute, and the highest supported `format_version`.
    path
        The path for the error message. Default: `file.filename`.
    """
    name = path or file.filename
    if str(file.attrs.get("format")) != kind:
        raise FasttriError(f"{name} is not a {kind} file.")
    if (file_version := file.attrs["format_version"]) > version:
        raise FasttriError(
            f"{name} has format version {file_version}, and this fasttri reads up to "
            f"{version}. Upgrade fasttri to open it."
        )


@contextmanager
def open_versioned_hdf5(path: Path, kind: str, version: int) -> Iterator[h5py.File]:
    """Yield the HDF5 file at `path` for reading, after `check_format` with `kind` and `version`.

    Parameters
    ----------
    path
        The file path.
    kind
        The format name, stored in the attribute `format`.
    version
        The highest supported format version.

    Yields
    ------
    h5py.File
        The file, open for reading.
    """
    try:
        # Files are only replaced atomically, so a reader needs no lock. With a file object, HDF5
        # takes no lock and allows the file to be open elsewhere.
        with path.open("rb") as stream, h5py.File(stream) as file:
            check_format(file, kind, version, path)
            yield file
    except FileNotFoundError:
        raise FasttriError(f"There is no {kind} at {path}: the file is missing.") from None
    except (OSError, KeyError) as error:
        if reason := describe_read_error(error):
            raise FasttriError(f"Cannot read {path}: {reason}") from None
        raise FasttriError(f"{path} is damaged, or is not a {kind} file: {error}") from None
