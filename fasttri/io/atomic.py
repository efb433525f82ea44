"""Atomic writes: a crash or a full disk leaves every existing file intact."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from fasttri.errors import FasttriError
from fasttri.io.overwrite import check_output, detect_file_kind, report_write_errors


class _Transaction(NamedTuple):
    renames: list[tuple[Path, Path]]  # (temporary path, destination)
    created_directories: list[Path]  # parents first


_transaction: ContextVar[_Transaction] = ContextVar("transaction")


@contextmanager
def write_transaction() -> Iterator[None]:
    """Defer the renames of all files written in the block until it exits without an error.

    After an error, no file has changed. A nested transaction joins the outer one.
    """
    if _transaction.get(None):
        yield
        return
    renames, created_directories = transaction = _Transaction([], [])
    token = _transaction.set(transaction)
    try:
        yield
        for temporary_path, path in renames:
            check_output(path, detect_file_kind(temporary_path))
        for temporary_path, path in renames:
            with report_write_errors(path):
                temporary_path.replace(path)
    except BaseException:
        for temporary_path, _ in renames:
            with suppress(OSError):
                temporary_path.unlink()
        for directory in reversed(created_directories):
            with suppress(OSError):
                directory.rmdir()
        raise
    finally:
        _transaction.reset(token)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file atomically, through a temporary file.

    Parameters
    ----------
    path
        The destination. It must pass `check_output`, which a command also calls before it starts
        its work.

    Yields
    ------
    Path
        An empty temporary file that replaces `path` when the `write_transaction` ends.
    """
    temporary_path = path.parent / f".{path.name}.{secrets.token_hex(6)}.partial"
    with write_transaction(), report_write_errors(path):
        temporary_path.touch(exist_ok=False)
        try:
            yield temporary_path
            with temporary_path.open("rb") as stream:
                os.fsync(stream.fileno())
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise
        _transaction.get().renames.append((temporary_path, path))


def create_directory(path: Path) -> None:
    """Create the directory `path` and its parents, if they do not exist."""
    try:
        if transaction := _transaction.get(None):
            missing = [directory for directory in (path, *path.parents) if not directory.exists()]
            transaction.created_directories.extend(reversed(missing))
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FasttriError(f"Cannot create the directory {path}: {error.strerror}.") from None


def write_file(path: Path, contents: bytes) -> None:
    """Write a file atomically, creating its directory if necessary.

    Parameters
    ----------
    path
        The file path.
    contents
        The complete contents of the file.
    """
    create_directory(path.parent)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(contents)


def write_files(files: Mapping[Path, tuple[str, bytes]]) -> None:
    """Write all of `files`, each given as its kind and contents, or none of them."""
    for path, (kind, _) in files.items():
        check_output(path, kind)
    with write_transaction():
        for path, (_, contents) in files.items():
            write_file(path, contents)
