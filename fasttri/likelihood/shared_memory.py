"""Large read-only arrays that reach other processes without being copied.

Forked workers inherit them. When `multiprocessing` pickles them, they move once into an unnamed
file in memory, and only its descriptor is sent. The file is freed with its last descriptor.
Any other pickler, such as MPI's, gets the data itself.
"""

import mmap
import os
import tempfile
import threading
import uuid
import weakref
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import numpy as np

from fasttri.kernels.simd import allocate_aligned

Layout = dict[str, tuple[int, tuple[int, ...], str]]  # offset, shape and dtype of each array

_backing_lock = threading.Lock()
_last_mapping: dict[str, "SharedArrays"] = {}  # avoids a new mmap for each pool task


class SharedArrays(dict[str, np.ndarray]):
    """Named arrays. Do not cache references: sharing replaces them with memory-mapped copies."""

    _backing: tuple[int, str, Layout] | None = None

    def __reduce__(self) -> tuple:
        return _restore_from_copy, (dict(self),)

    def _map_file(self, descriptor: int, token: str, layout: Layout) -> None:
        # Copy-on-write keeps the arrays writable, so kernels need no read-only specialisation.
        memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
        for name, (offset, shape, dtype) in layout.items():
            self[name] = np.ndarray(shape, dtype, memory, offset)
        self._backing = descriptor, token, layout
        weakref.finalize(self, os.close, descriptor)

    def _move_to_file(self) -> None:
        if hasattr(os, "memfd_create"):
            file = os.fdopen(os.memfd_create("fasttri"), "w+b")
        else:
            file = tempfile.TemporaryFile()  # noqa: SIM115
        with file:
            layout: Layout = {}
            for name, array in self.items():
                layout[name] = file.tell(), array.shape, array.dtype.str
                file.write(array.ravel().data)
                file.write(bytes(mmap.PAGESIZE - file.tell() % mmap.PAGESIZE))
            file.flush()
            self._map_file(os.dup(file.fileno()), uuid.uuid4().hex, layout)

    def _reduce_to_descriptor(self) -> tuple:
        with _backing_lock:
            if self._backing is None:
                self._move_to_file()
        assert self._backing is not None
        descriptor, token, layout = self._backing
        return _restore_from_descriptor, (DupFd(descriptor), token, layout)


def _restore_from_copy(arrays: dict[str, np.ndarray]) -> SharedArrays:
    copies = SharedArrays({name: allocate_aligned(a.shape, a.dtype) for name, a in arrays.items()})
    for name, array in arrays.items():
        copies[name][...] = array
    return copies


def _restore_from_descriptor(handle: Any, token: str, layout: Layout) -> SharedArrays:
    descriptor = handle.detach()
    if token in _last_mapping:
        os.close(descriptor)
    else:
        _last_mapping.clear()
        _last_mapping[token] = SharedArrays()
        _last_mapping[token]._map_file(descriptor, token, layout)
    return _last_mapping[token]


ForkingPickler.register(SharedArrays, SharedArrays._reduce_to_descriptor)
