"""An exclusive lock on an output directory, across processes and threads."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fasttri.errors import FasttriError

#: A POSIX lock is per process, so threads first register here by (pid, device, inode).
_lock_owners: dict[tuple[int, int, int], object] = {}


@contextmanager
def lock_directory(directory: Path, file_names: Iterable[str] = ()) -> Iterator[None]:
    """Hold the lock of a directory, or raise FasttriError if another job holds it.

    The operating system releases the lock when this process exits, even after a crash.

    Parameters
    ----------
    directory
        The directory to lock. It is created if necessary.
    file_names
        Files whose stale temporary files, from an earlier lock holder, are removed.
    """
    busy_error = FasttriError(f"Another job is running in {directory}.")
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stat_result = directory.stat()
            key = os.getpid(), stat_result.st_dev, stat_result.st_ino
            if _lock_owners.setdefault(key, stack) is not stack:
                raise busy_error
            stack.callback(_lock_owners.pop, key)
            lock_file = stack.enter_context((directory / ".lock").open("a"))
        except OSError as error:
            raise FasttriError(
                f"Cannot write to the directory {directory}: {error.strerror}."
            ) from None
        try:
            fcntl.lockf(
                lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB
            )  # unlike flock, workers do not inherit it
        except (BlockingIOError, PermissionError):
            raise busy_error from None
        except OSError as error:
            raise FasttriError(
                f"Cannot lock the directory {directory}: {error.strerror}."
            ) from None
        for name in file_names:
            for stale_path in directory.glob(f".{name}.*.partial"):
                stale_path.unlink()
        yield
