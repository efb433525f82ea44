"""Hash-based detection of duplicate rows and duplicate events."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fasttri.data.columns import Columns

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
#: The first five are independent of the format and the cosmology, up to rounding.
_VARIABLES = ("mass_ratio", "a_1", "a_2", "cos_tilt_1", "cos_tilt_2", "redshift", "mass_1")
_INVARIANT_COUNT = 5
#: Rows are rounded to these steps before hashing, so that a copy saved as text still matches.
_COARSE_STEP, _FINE_STEP = 1e-3, 1e-4
#: The coarse grid identifies a row if the samples spread over this many of its cells.
_MIN_CELL_COUNT = 1e11
#: Fewer matching rows than this can be a coincidence.
_MIN_SHARED_ROWS = 5
_MAX_STANDARD_ERRORS = 5.0
#: Maximum relative change of a source-frame mass due to the choice of cosmology.
_MASS_TOLERANCE = 0.03


class Fingerprint(NamedTuple):
    """Identifier of an event's samples, robust to row order, format and subsampling.

    Attributes
    ----------
    keys, masses
        Hash of each rounded row, and its mass_1 in solar masses; shape (n,).
    means, variances
        Moments of `_VARIABLES`; shape (7,).
    """

    keys: np.ndarray
    masses: np.ndarray
    means: np.ndarray
    variances: np.ndarray


def _hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    keys = np.zeros(1, np.uint64)
    for values in columns:
        keys = keys ^ np.asarray(values, float).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= _HASH_MULTIPLIER
    return keys


def find_first_equal_rows(columns: Iterable[np.ndarray]) -> np.ndarray | None:
    """Map each row to its first occurrence.

    Parameters
    ----------
    columns
        Arrays of shape (n,).

    Returns
    -------
    ndarray of shape (n,) or None
        Index of the first equal row; None if all rows are distinct.
    """
    # Sorting one hash is much faster than sorting rows. P(collision) is 3e-8 for 10^6 rows.
    keys = _hash_rows(columns)
    sorted_keys = np.sort(keys)
    if not (sorted_keys[1:] == sorted_keys[:-1]).any():
        return None
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[inverse]


def compute_fingerprint(columns: Columns) -> Fingerprint:
    """Return the fingerprint of an event's reference `columns`."""
    values = np.array([columns[name] for name in _VARIABLES])
    means, variances = values.mean(axis=1), values.var(axis=1)
    widths = np.sqrt(12 * variances[:_INVARIANT_COUNT])
    if np.maximum(widths / _COARSE_STEP, 1).prod() >= _MIN_CELL_COUNT:
        cells = values[:_INVARIANT_COUNT] / _COARSE_STEP
    else:  # with fixed spins, for example, different events would occupy the same coarse cells
        cells = values / _FINE_STEP
    keys = _hash_rows(np.rint(cells) + 0.0)  # the addition turns -0.0 into 0.0
    return Fingerprint(keys, columns["mass_1"].astype(np.float32), means, variances)


def find_copies(fingerprints: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of `fingerprints` that are subsets of one set of samples."""
    for first, second, shared_count in _count_shared_rows(fingerprints):
        pair = fingerprints[first], fingerprints[second]
        row_count = min(len(_sort_distinct(fingerprint.keys)) for fingerprint in pair)
        # Distinct mock events that were resampled from one pool also have a few common rows.
        if shared_count >= min(_MIN_SHARED_ROWS, row_count) and (
            2 * shared_count >= row_count or _have_equal_means(*pair)
        ):
            yield first, second


def _count_shared_rows(fingerprints: Sequence[Fingerprint]) -> list[list[int]]:
    """Return [i, j, shared row count] per event pair; a row in k events counts in k - 1 pairs."""
    sorted_keys = np.concatenate([_sort_distinct(fingerprint.keys) for fingerprint in fingerprints])
    sorted_keys.sort()
    repeated_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    if not len(repeated_keys):
        return []
    parts = []
    for index, (keys, masses, *_) in enumerate(fingerprints):
        mask = repeated_keys.take(np.searchsorted(repeated_keys, keys), mode="clip") == keys
        parts.append((keys[mask], masses[mask], np.full(mask.sum(), index)))
    keys, masses, indices = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((indices, masses, keys))
    keys, masses, indices = keys[order], masses[order], indices[order]
    matches = (keys[1:] == keys[:-1]) & (indices[1:] != indices[:-1])
    matches &= masses[1:] <= masses[:-1] * (1 + _MASS_TOLERANCE)
    pairs = np.sort(np.column_stack([indices[:-1], indices[1:]])[matches], axis=1)
    return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()


def _sort_distinct(keys: np.ndarray) -> np.ndarray:
    """Return `np.unique(keys)` by sorting, which is faster than NumPy's hash table."""
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])]


def _have_equal_means(first: Fingerprint, second: Fingerprint) -> bool:
    variances = first.variances / len(first.keys) + second.variances / len(second.keys)
    tolerances = _MAX_STANDARD_ERRORS * np.sqrt(variances) + _COARSE_STEP
    tolerances[_INVARIANT_COUNT:] += _MASS_TOLERANCE * first.means[_INVARIANT_COUNT:]
    return bool((np.abs(first.means - second.means) <= tolerances).all())
