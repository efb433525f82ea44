"""Passes over the packed rows, with the rescaling and the fallback that keep them accurate.

A pass runs in the type of the rows. Where float32 cannot resolve a state, the rows are converted
to float64 a chunk at a time, so that no second copy of the data is held.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fasttri.errors import FasttriError
from fasttri.kernels.blocks import PAGE, compute_paged_boxes
from fasttri.kernels.differences import compute_sum_changes
from fasttri.kernels.simd import allocate_aligned, convert_aligned, get_exp_bound
from fasttri.kernels.simplex import simplex_dtype
from fasttri.kernels.sums import (
    BLOCK,
    MAX_FACTOR,
    MAX_RATE,
    SQUARE_SUM,
    SUM,
    Meshes,
    Rows,
    compute_group_sums,
    spread_to_vertices,
)
from fasttri.likelihood.packing import PackedData
from fasttri.model.base import Model
from fasttri.model.distributions.base import Hyper
from fasttri.surface.surface import Vertices

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
#: A group with |ln(sum)| above this is rescaled and summed again, since the squares of its terms
#: would overflow or underflow.
_SAFE_LOG_SUM = {_SINGLE: 28.0, _DOUBLE: 280.0}
_MAX_PASSES = {_SINGLE: 2, _DOUBLE: 10_000}
#: The largest relative error of a sum that underflow may cause.
_UNDERFLOW_TOLERANCE = 1e-7
#: The bound on the range of a term's weights, which float32 then rounds by up to 8e-6.
_MAX_SINGLE_SPREAD = 250.0
#: A model's constant above this, or below its inverse, may hide an overflow inside the model.
_MAX_SINGLE_CONSTANT = 1e25
#: The pages converted to float64 at a time, which then stay in the cache.
_CHUNK_PAGE_COUNT = 16
_NO_MESHES = Meshes(np.empty(0, simplex_dtype(1)), np.zeros(1, np.int64))
_UNRESOLVED_MESSAGE = "Nodes lie too close together, or weights are too extreme."


class WeightCache:
    """Each row's weight times its factors, as `Likelihood.evaluate_vertices` wrote them.

    Attributes
    ----------
    values
        Shape (n_blocks, BLOCK), in the type of the rows. They may have underflowed.
    hyper, max_factors
        The hyperparameters, and each group's bound on the multiplicands of `values`.
    """

    def __init__(self, data: PackedData) -> None:
        self.values = allocate_aligned(data.arrays["weights"].shape, data.arrays["points"].dtype)
        self.hyper: Hyper = {}
        self.max_factors = np.full(len(data.counts), np.inf)


class GroupSums(NamedTuple):
    """ln Σ y and Σ y² / (Σ y)², each of shape (n_states, n_groups)."""

    log_sums: np.ndarray
    square_fractions: np.ndarray


class Summation:
    """The triangulations of `states`, and passes over the rows of `data` under them."""

    def __init__(self, data: PackedData, model: Model, states: Sequence[Vertices]) -> None:
        self._data, self._product, self.states = data, model.product, states
        self.dtype = data.arrays["points"].dtype
        self.simplices = [model.surface.triangulate_terms(vertices) for vertices in states]
        #: Subtracted from each term of each state, so that float32 resolves any intercept.
        self._offsets = np.array([[term[:, -1].mean() for term in state] for state in states])
        spreads = np.array([max(np.ptp(term[:, -1]) for term in state) for state in states])
        self._is_mesh_resolved = (self.dtype == _DOUBLE) | (spreads <= _MAX_SINGLE_SPREAD)

    def compute_sums(
        self,
        weights: np.ndarray,
        constants: np.ndarray | None = None,
        cache: WeightCache | None = None,
        fractions: np.ndarray | None = None,
    ) -> GroupSums:
        """Sum y = weight * factors * exp(surface) in each group, for each state.

        Parameters
        ----------
        weights
            Shape (n_blocks, BLOCK), of either type.
        constants
            The models' constants, of shape (n_states, n_constants). None omits the factors.
        cache, fractions
            Optional outputs for a single state: weight * factors, and each row's y / Σ y.
        """
        constants = np.empty((len(self.states), 0)) if constants is None else constants
        indices = np.arange(len(self.states))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            cached_weights = None if cache is None else cache.values
            sums, shifts = self._run_rescaled(
                indices, self.dtype, weights, constants, cached_weights, fractions
            )
            are_constants_resolved = self._check_constants(constants)
            if cache is not None:
                cache.max_factors = np.where(are_constants_resolved, sums[0, MAX_FACTOR], np.inf)
            if self.dtype == _SINGLE or cache is not None:
                indices = indices[~(self._check_sums(sums) & are_constants_resolved)]
                if len(indices):
                    sums[indices], shifts[indices] = self._run_rescaled(
                        indices, _DOUBLE, weights, constants[indices], None, fractions
                    )
            if np.isnan(sums[:, SUM]).any():
                raise FasttriError(_UNRESOLVED_MESSAGE)
            return _normalize_sums(sums, shifts)

    def compute_cached_sums(self, cache: WeightCache) -> GroupSums | None:
        """Return the sums of a single state from `cache`, or None if they may be inaccurate."""
        if not self._is_mesh_resolved[0]:
            return None
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            sums, shifts = self._run_rescaled(
                np.arange(1), self.dtype, cache.values, np.empty((1, 0)), None, None
            )
            sums[:, MAX_FACTOR] = cache.max_factors
            return _normalize_sums(sums, shifts) if self._check_sums(sums)[0] else None

    def sum_over_states(self, weights: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return each row's sum over the states of weight * exp(surface - shift), for surrogates.

        Parameters
        ----------
        weights, shifts
            Shapes (n_blocks, BLOCK) and (n_states, n_groups).
        """
        total = allocate_aligned(weights.shape, self.dtype)
        shifts = shifts - self._offsets.sum(axis=1, keepdims=True)
        for dtype, mask in (self.dtype, self._is_mesh_resolved), (_DOUBLE, ~self._is_mesh_resolved):
            if len(indices := np.flatnonzero(mask)):
                constants, meshes = np.empty((len(indices), 0)), self._build_meshes(indices)
                with np.errstate(over="ignore"):
                    self._run_pass(meshes, dtype, weights, constants, shifts[mask], None, total)
        return np.minimum(total, np.exp(get_exp_bound(self.dtype)), out=total)

    def spread_to_vertices(self, values: np.ndarray, multipliers: np.ndarray) -> list[np.ndarray]:
        """Return Σ multiplier * value * barycentric coordinate at the vertices of a single state.

        Parameters
        ----------
        values, multipliers
            One value per row, of shape (n_blocks, BLOCK), and one multiplier per group.
        """
        totals = [np.zeros(len(term_vertices)) for term_vertices in self.states[0]]
        # Barycentric coordinates are as steep as a simplex is thin, whatever its weights.
        for blocks, rows in self._iterate_rows(_DOUBLE, has_features=False):
            row_values = values[blocks] * multipliers[rows.groups, None]
            for total, simplices in zip(totals, self.simplices[0], strict=True):
                total += spread_to_vertices(simplices, rows, row_values, len(total))
        return totals

    def compute_relative_changes(
        self,
        weights: np.ndarray,
        log_sums: np.ndarray,
        varied_models: np.ndarray,
        constants: np.ndarray,
    ) -> np.ndarray:
        """Return the (n_variations, n_groups) relative changes of a single state's sums.

        Parameters
        ----------
        weights, log_sums
            The argument of `compute_sums`, and its (n_groups,) result.
        varied_models, constants
            As in `compute_sum_changes`.
        """
        meshes, selection = self._build_meshes(np.arange(1)), self._product.selection
        shifts, sums = log_sums - self._offsets.sum(), np.zeros((len(constants), len(log_sums)))
        for blocks, rows in self._iterate_rows(_DOUBLE, has_features=True):
            values = allocate_aligned((len(rows.groups), BLOCK))
            compute_group_sums(
                rows, meshes, convert_aligned(weights[blocks], _DOUBLE), selection,
                np.empty((1, 0)), np.zeros((1, len(shifts))), np.empty((0, BLOCK)), values,
            )  # fmt: skip
            sums += compute_sum_changes(
                rows, values, shifts, selection, len(self._product.models), varied_models, constants
            )
        if not (np.abs(sums[0] - 1) < 0.01).all():  # the surface alone was out of range
            raise FasttriError(_UNRESOLVED_MESSAGE)
        return sums[1:] / sums[0]

    def _check_constants(self, constants: np.ndarray) -> np.ndarray:
        """Return whether the type of the rows resolves each state's `constants`."""
        log_magnitudes = np.abs(np.log(np.abs(np.where(constants, constants, 1.0))))
        return (self.dtype == _DOUBLE) | (log_magnitudes < np.log(_MAX_SINGLE_CONSTANT)).all(axis=1)

    def _check_sums(self, sums: np.ndarray) -> np.ndarray:
        """Return whether each state's `sums`, computed in the type of the rows, are accurate."""
        limit = np.exp(get_exp_bound(self.dtype) - 1)
        max_factor, max_rate = np.maximum(sums[:, MAX_FACTOR], 1), np.maximum(sums[:, MAX_RATE], 1)
        # A multiplicand that underflows is wrong by at most 1 / limit, and the others amplify that.
        max_error = np.diff(self._data.starts) * BLOCK * max_factor * max_rate / limit
        is_accurate = max_error < _UNDERFLOW_TOLERANCE * sums[:, SUM]
        is_accurate &= np.maximum(max_factor, max_rate) < limit
        is_accurate &= np.abs(np.log(sums[:, SUM])) <= _SAFE_LOG_SUM[self.dtype]
        return self._is_mesh_resolved & is_accurate.all(axis=1)

    def _run_rescaled(
        self,
        indices: np.ndarray,
        dtype: np.dtype,
        weights: np.ndarray,
        constants: np.ndarray,
        cached_weights: np.ndarray | None,
        fractions: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel's sums and shifts for the states `indices`; NaN if none is in range."""
        meshes, groups = self._build_meshes(indices), self._data.arrays["groups"]
        shifts = np.zeros((len(indices), len(self._data.counts)))
        for _ in range(_MAX_PASSES[dtype]):
            summands = None if fractions is None else _clear_buffer(fractions, dtype)
            sums = self._run_pass(
                meshes, dtype, weights, constants, shifts, cached_weights, summands
            )
            log_sums = np.log(sums[:, SUM])
            needs_rescaling = (np.abs(log_sums) > _SAFE_LOG_SUM[dtype]) & (sums[:, SUM] > 0)
            if not needs_rescaling.any():
                break
            shifts[needs_rescaling] += log_sums[needs_rescaling]
        sums[:, SUM][needs_rescaling] = np.nan
        if summands is not None:
            scales = 1 / np.where(sums[0, SUM] > 0, sums[0, SUM], 1.0)
            np.multiply(summands, scales.astype(dtype)[groups, None], out=fractions)
        return sums, shifts + self._offsets[indices].sum(axis=1, keepdims=True)

    def _build_meshes(self, indices: np.ndarray) -> tuple[Meshes, Meshes]:
        """Concatenate the terms of the states `indices` by dimension, less their offsets."""
        terms = [term for index in indices for term in self.simplices[index]]
        if not terms:  # the offsets are then the whole surface
            return _NO_MESHES, _NO_MESHES
        offsets, meshes = self._offsets[indices].ravel(), []
        matches_first_dtype = np.array([term.dtype == terms[0].dtype for term in terms])
        for mask in matches_first_dtype, ~matches_first_dtype:
            parts = [terms[index] for index in np.flatnonzero(mask)]
            starts = np.cumsum([0, *map(len, parts)])
            simplices = np.empty(starts[-1], (parts or terms)[0].dtype)
            for part, (start, stop) in zip(parts, pairwise(starts), strict=True):
                simplices[start:stop] = part
            simplices["surface"][:, -1] -= np.repeat(offsets[mask], np.diff(starts))
            meshes.append(Meshes(simplices, starts))
        return meshes[0], meshes[1]

    def _run_pass(
        self,
        meshes: tuple[Meshes, Meshes],
        dtype: np.dtype,
        weights: np.ndarray,
        constants: np.ndarray,
        shifts: np.ndarray,
        cached_weights: np.ndarray | None,
        summands: np.ndarray | None,
    ) -> np.ndarray:
        """Call `compute_group_sums` in `dtype`. `cached_weights` must have that type."""
        no_output, parts = np.empty((0, BLOCK), dtype), []
        for blocks, rows in self._iterate_rows(dtype, has_features=constants.size > 0):
            output = no_output if summands is None else convert_aligned(summands[blocks], dtype)
            parts.append(compute_group_sums(
                rows, meshes, convert_aligned(weights[blocks], dtype), self._product.selection,
                constants.astype(dtype), shifts,
                no_output if cached_weights is None else cached_weights, output,
            ))  # fmt: skip
            if summands is not None and summands.dtype != dtype:
                summands[blocks] = output
        # Summing the maxima of chunks still bounds them.
        return sum(parts[1:], parts[0])

    def _iterate_rows(self, dtype: np.dtype, has_features: bool) -> Iterator[tuple[slice, Rows]]:
        """Yield ranges of blocks with their rows in `dtype`: all at once if that is their type."""
        rows = self._data.rows
        if dtype == self.dtype:
            yield slice(None), rows
            return
        features = rows.features if has_features else rows.features[:0]
        for first_page in range(0, len(rows.boxes), _CHUNK_PAGE_COUNT):
            blocks = slice(first_page * PAGE, (first_page + _CHUNK_PAGE_COUNT) * PAGE)
            boxes = convert_aligned(rows.boxes[first_page : first_page + _CHUNK_PAGE_COUNT], dtype)
            yield blocks, Rows(
                points=convert_aligned(rows.points[blocks], dtype),
                features=convert_aligned(features[blocks], dtype),
                groups=rows.groups[blocks],
                boxes=boxes,
                page_boxes=compute_paged_boxes(boxes[:, 0].min(axis=2), boxes[:, 1].max(axis=2)),
            )  # fmt: skip


def _clear_buffer(buffer: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return zeros of the shape of `buffer`, in its memory if it has `dtype`."""
    if buffer.dtype != dtype:
        return allocate_aligned(buffer.shape, dtype)
    buffer.fill(0.0)
    return buffer


def _normalize_sums(sums: np.ndarray, shifts: np.ndarray) -> GroupSums:
    return GroupSums(np.log(sums[:, SUM]) + shifts, sums[:, SQUARE_SUM] / sums[:, SUM] ** 2)
