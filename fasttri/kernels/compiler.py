"""Numba compilation decorators."""

import hashlib
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numba
from numba.core import caching, compiler, registry, runtime

from fasttri.kernels.disk_cache import DiskCache
from fasttri.kernels.linking import DeferredCompiler, KernelCompiler

_OPTIONS: Any = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True, "nopython": True}


def _get_mangling_arguments(record: Any) -> tuple[str, tuple]:
    return "Record", (hashlib.sha256(record.name.encode()).hexdigest()[:16],)


# Numba's symbol names identify a record type by a counter of the compiling process. Kernels that
# two processes cached for different records would have one name, which the linker may merge.
numba.types.Record.mangling_args = property(_get_mangling_arguments)  # type: ignore


def _create_cache_key(signature: tuple) -> tuple:
    return str(signature), registry.cpu_target.target_context.codegen().magic_tuple()


class _CodeCache(caching.NullCache):
    """Adapts `DiskCache` to Numba's cache interface."""

    def __init__(self, disk_cache: DiskCache) -> None:
        self._disk_cache = disk_cache

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (entry := self._disk_cache.load_entry(_create_cache_key(sig))) is None:
            return None
        # Numba's cache would also import all lowering code, which takes 0.4 s.
        runtime.rtsys.initialize(target_context)
        return compiler.CompileResult._rebuild(target_context, *entry)

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # those are addresses in this process
            self._disk_cache.save_entry(_create_cache_key(sig), cres._reduce())


def _create_inner_function(function: Callable, **options: Any) -> Any:
    """Return a function that is compiled and cached as a part of its callers."""
    options |= _OPTIONS | {"no_cpython_wrapper": True}
    return numba.jit(function, pipeline_class=DeferredCompiler, **options)


class Kernel(registry.CPUDispatcher):
    """A function that Python calls. Other kernels call a copy that has no Python wrapper.

    Attributes
    ----------
    pending
        For each signature that another process compiles, a pipe that it closes when it finishes.
    """

    def __init__(self, function: Callable, **options: Any) -> None:
        super().__init__(function, targetoptions=_OPTIONS | options, pipeline_class=KernelCompiler)
        self._inner_function = _create_inner_function(function, **options)
        self._disk_cache = DiskCache(function)
        self._cache = _CodeCache(self._disk_cache)
        self.pending: dict[tuple, Connection] = {}

    @property
    def _numba_type_(self) -> Any:
        return self._inner_function._numba_type_

    def should_precompile(self, signature: tuple) -> bool:
        """Return whether another process would save this one the compilation of `signature`."""
        return bool(self._disk_cache.directory) and not (
            signature in self.overloads
            or signature in self.pending
            or _create_cache_key(signature) in self._disk_cache
        )

    def compile(self, sig: Any) -> Any:
        """Load or compile the signature `sig`, after any process in `pending` has finished it."""
        if connection := self.pending.get(sig):
            connection.poll(None)
        return super().compile(sig)


def _create_kernel(function: Callable, **options: Any) -> Any:
    return Kernel(function, **options)


#: The options of `inlined`, for `numba.extending.overload`.
INLINE_OPTIONS: Any = {
    "error_model": "numpy",
    "_nrt": False,
    "forceinline": True,
    "pipeline_class": DeferredCompiler,
}
#: A kernel that may allocate arrays.
allocating_kernel = partial(_create_kernel, _nrt=True)
#: A kernel that allocates nothing, and so needs no reference counting of its arrays.
kernel = partial(_create_kernel, _nrt=False)
#: A kernel that only other kernels may call, so no Python wrapper is compiled.
inner_kernel = partial(_create_inner_function, _nrt=False)
#: A function that is inlined into its callers.
inlined = partial(_create_inner_function, _nrt=False, forceinline=True)
