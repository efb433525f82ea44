"""A content-addressed disk cache, for compiled kernels and for tables that are slow to compute.

Numba's own disk cache goes stale when a callee in another file changes, fails without a writable
directory, and can pair a signature with the wrong code when jobs fill it concurrently. Here each
entry is one file, named by a hash of the sources that it imports and written atomically.
"""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize


@cache
def compute_source_digest(path: Path) -> str:
    """Hash the source file `path` and, recursively, the kernel modules that it imports."""
    source = path.read_text("utf-8")
    modules = re.findall(r"^from fasttri\.kernels\.(\w+)", source, re.MULTILINE)
    digests = [compute_source_digest(Path(__file__).with_name(f"{name}.py")) for name in modules]
    return hashlib.sha256("".join([source, *digests]).encode()).hexdigest()


class DiskCache:
    """The entries of `function`, in the directory where Numba would cache it.

    Read and write errors are cache misses. `directory` is None if no directory is writable.
    """

    def __init__(self, function: Callable) -> None:
        self._name, self.directory = function.__name__, None
        with suppress(RuntimeError):
            self.directory = Path(caching.FunctionCache(function).cache_path)
            self._digest = compute_source_digest(Path(function.__code__.co_filename))

    def _get_file_name(self, key: tuple) -> str:
        identity = (self._digest, numba.__version__, sys.version, *key)
        return f"{self._name}-{hashlib.sha256(repr(identity).encode()).hexdigest()}"

    def __contains__(self, key: tuple) -> bool:
        return bool(self.directory and os.path.exists(self.directory / self._get_file_name(key)))

    def load_entry(self, key: tuple) -> Any:
        """Return the value that was saved under `key`, or None."""
        if self.directory:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return pickle.loads((self.directory / self._get_file_name(key)).read_bytes())

    def save_entry(self, key: tuple, value: Any) -> None:
        """Save `value` under `key`, whose `repr` must be the same in every process."""
        if self.directory:
            temporary_path = self.directory / f"{uuid.uuid4().hex}.partial"
            with suppress(OSError):
                try:
                    self.directory.mkdir(parents=True, exist_ok=True)
                    temporary_path.write_bytes(serialize.dumps(value))
                    os.replace(temporary_path, self.directory / self._get_file_name(key))
                finally:
                    temporary_path.unlink(missing_ok=True)
