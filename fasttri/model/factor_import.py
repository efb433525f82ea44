"""The `[factors]` table of a config, which names users' factors by their import paths."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from fasttri.errors import FasttriError
from fasttri.model.factors import Factor


def resolve_import_path(reference: Any, directory: Path) -> Any:
    """Make `reference` absolute if its module is a file, relative to the config's `directory`."""
    if not isinstance(reference, str):
        return reference
    module, _, name = reference.rpartition(":")
    path = directory / (module if module.endswith(".py") else f"{module}.py")
    return f"{path}:{name}" if module.endswith(".py") or path.is_file() else reference


def _make_importable(path: Path) -> str:
    """Return the module name of the file `path`. Spawned workers inherit `sys.path`."""
    if not path.is_file():
        raise FileNotFoundError(f"no file {path}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(path.stem)
    if not (spec and spec.origin and Path(spec.origin).resolve() == path.resolve()):
        raise ImportError(f"another module is named '{path.stem}', so rename the file")
    return path.stem


def import_factor(key: str, reference: str) -> Factor:
    """Import the factor "module:name" or "file.py:name", which is the config's `factors.key`."""
    module, _, name = reference.rpartition(":")
    if not (module and name.isidentifier()):
        raise FasttriError(
            f'factors.{key}: give "module:name" or "file.py:name"; got {reference!r}.'
        )
    try:
        module_name = _make_importable(Path(module)) if module.endswith(".py") else module
        factor = getattr(importlib.import_module(module_name), name)
    except Exception as error:
        raise FasttriError(
            f"factors.{key}: importing {reference} raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(factor, Factor):
        raise FasttriError(
            f"factors.{key}: {reference} must be a fasttri.Factor; got {type(factor).__name__}."
        )
    return factor
