"""File format detection from magic bytes, and translation of read errors."""

import csv
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile

import h5py

from fasttri.data.error_context import prefix_errors
from fasttri.errors import FasttriError
from fasttri.io.hdf5 import describe_read_error

FileFormat = Literal["hdf5", "npz", "json", "text"]

_PICKLE_MESSAGE = (
    "it is a pickle, which fasttri never loads, as that can run any code. If you trust it, load "
    "it in Python and pass its tables to fasttri.Catalog.from_tables."
)
_CONVERSION_HINT = "Save its columns with numpy.savez, with any chains joined end to end."
NETCDF_MESSAGE = f"it is a netCDF file, which fasttri does not read. {_CONVERSION_HINT}"
_UNSUPPORTED_SIGNATURES = {
    rb"\s*\Z": "the file is empty.",
    rb"\x80[\x02-\x05]|\(?[ld]p\d+\n|c[\w.]+\n\w+\n": _PICKLE_MESSAGE,
    rb"(?i)\s*<(!doctype|html|head|body|\?xml)": "it is a web page, not data. Download it again.",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run git lfs pull.",
    rb"(?s)\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar": "it is an archive. Unpack it first.",
    rb"\x93NUMPY": "it is a bare NumPy array. Save named columns with numpy.savez.",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text. Save it as UTF-8.",
    rb"CDF[\x01\x02\x05]": NETCDF_MESSAGE,
    rb"PAR1|ARROW1|SIMPLE  =": f"it is a Parquet, Arrow or FITS file. {_CONVERSION_HINT}",
}
# Exceptions that the libraries raise for corrupt data, or for valid names in an invalid layout.
_CORRUPTION_ERRORS = (
    OSError,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    RuntimeError,
    AttributeError,
)
_ARCHIVE_ERRORS = (BadZipFile, zlib.error, csv.Error, IndexError)


@contextmanager
def translate_read_errors(path: Path, event: str = "") -> Iterator[None]:
    """Convert exceptions from reading `path` to a `FasttriError` that names `path` and `event`.

    Parameters
    ----------
    path
        The file that is read inside the context.
    event
        Event name for the message prefix; omitted if empty.
    """
    with prefix_errors(path, event and f"event {event}"):
        try:
            yield
        except FasttriError:
            raise
        except _CORRUPTION_ERRORS + _ARCHIVE_ERRORS as error:
            raise FasttriError(
                describe_read_error(error)
                or "the file is damaged, incomplete or in a layout that fasttri does not know "
                f"({error}). If it was downloaded, download it again."
            ) from None


def detect_file_format(path: Path) -> FileFormat:
    """Detect the format of `path` from its content; raise if it is unsupported."""
    with path.open("rb") as stream:
        header = stream.read(1024).removeprefix(b"\xef\xbb\xbf")
    if header.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return "hdf5"
    for pattern, reason in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, header):
            raise FasttriError(reason)
    if header.startswith(b"PK\x03\x04"):
        return "npz"
    if header.lstrip().startswith(b"{"):
        return "json"
    if path.suffix.lower() in (".h5", ".hdf5", ".hdf"):
        raise FasttriError("it is not an HDF5 file. If it was downloaded, download it again.")
    return "text"


def open_hdf5(path: Path) -> h5py.File:
    """Open `path` read-only. Call inside `translate_read_errors` for descriptive errors."""
    return h5py.File(path, "r")
