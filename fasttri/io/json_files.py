"""Conversion of nested NumPy values to strict JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def to_json_compatible(value: Any) -> Any:
    """Convert `value` recursively to JSON types. Non-finite numbers become None."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def encode_json_file(document: Mapping[str, Any]) -> tuple[str, bytes]:
    """Return the `format` entry of `document` and its encoded JSON, for `write_files`."""
    return document["format"], json.dumps(document, indent=1, allow_nan=False).encode()
