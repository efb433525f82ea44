"""A file object for HDF5, which can segfault after a failed write."""

import io
import os
from pathlib import Path
from typing import Any

#: HDF5 reads back only metadata, whose blocks are smaller than this.
_MAX_BUFFERED_WRITE_BYTES = 2**20


class DeferredErrorFile(io.RawIOBase):
    """An empty file whose first write error is raised by `close`, not by `write` or `truncate`.

    After that error, small writes are buffered in memory and large ones are discarded, so that
    HDF5 still finds its metadata and can close the file.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._position = self._size = 0
        self._error: OSError | None = None
        self._buffered_writes: list[tuple[int, bytes]] = []
        self._descriptor = os.open(path, os.O_RDWR)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to `offset` bytes relative to `whence`, and return the new position.

        Parameters
        ----------
        offset
            The offset in bytes.
        whence
            `os.SEEK_SET`, `os.SEEK_CUR` or `os.SEEK_END`.

        Returns
        -------
        int
            The position, in bytes from the start.
        """
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` from the file and the buffered writes, and return the byte count."""
        view, start = memoryview(buffer).cast("B"), self._position
        view[:] = os.pread(self._descriptor, len(view), start).ljust(len(view), b"\0")
        for offset, data in self._buffered_writes:
            low, high = max(offset, start), min(offset + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        byte_count = max(min(len(view), self._size - start), 0)
        self._position += byte_count
        return byte_count

    def write(self, buffer: Any) -> int:
        """Write `buffer` and return its size in bytes, deferring any error."""
        view, written_count = memoryview(buffer).cast("B"), 0
        try:
            while not self._error and written_count < len(view):
                offset = self._position + written_count
                written_count += os.pwrite(self._descriptor, view[written_count:], offset)
        except OSError as error:
            self._error = error.with_traceback(None)  # the frame refers to HDF5's buffer
        if self._error and len(view) <= _MAX_BUFFERED_WRITE_BYTES:
            self._buffered_writes.append((self._position, bytes(view)))
        self._position += len(view)
        self._size = max(self._size, self._position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        """Resize the file to `size` bytes or to the current position, deferring any error."""
        self._size = self._position if size is None else size
        try:
            os.ftruncate(self._descriptor, self._size)
        except OSError as error:
            self._error = self._error or error
        return self._size

    def close(self) -> None:
        """Close the file and raise the deferred error, if any."""
        if not self.closed:
            super().close()
            os.close(self._descriptor)
            if self._error:
                raise self._error
