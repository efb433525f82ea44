"""Cells: a coarse copy of the data, on which each term of the surface has a layer of values."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fasttri.kernels.blocks import compute_paged_boxes
from fasttri.kernels.cells import CELL_BLOCK, CellCache, Cells, Scoring, Surrogate
from fasttri.kernels.kdtree import LEAF, compute_split_scores
from fasttri.kernels.layers import add_layers, fill_layer, score_values
from fasttri.kernels.reduce import fill_cell_weights, fill_cells
from fasttri.kernels.simd import allocate_aligned
from fasttri.kernels.sums import BLOCK
from fasttri.likelihood.likelihood import Likelihood
from fasttri.likelihood.packing import PackedData
from fasttri.sampling.surrogates.reference import Reference
from fasttri.surface.surface import Surface, Vertices

#: Cells are split by their fraction of the sum to this power, times their extent squared.
_FRACTION_EXPONENT = 1.2
_TINY = 1e-300
NO_CUT = 1e300
_EMPTY_CELL_WEIGHT = 1e-100
#: The maximum ratio of a fixed point's offset to its cell's standard deviation.
_MAX_OFFSET_RATIO = 1.5
#: In a large survey the posterior can rise steeply towards a loose variance cut. Unless a penalty
#: outweighs that, a surrogate leaves the cut far behind, and the exact test rejects it. The second
#: value bounds the penalty that the surrogate's own error in the variance causes.
_SLOPE_PER_VARIANCE, _MAX_PENALTY_ERROR = 20.0, 3.0


def create_scoring(likelihood: Likelihood, log_sums: np.ndarray, variance_error: float) -> Scoring:
    """Return the constants of a surrogate's ln L.

    Parameters
    ----------
    log_sums
        ln of the unit of each group's sums, of shape (n_groups,).
    variance_error
        The typical relative error of the surrogate's variance, which is the width of its cut.
    """
    data, limit = likelihood.data, min(likelihood.model.settings.max_variance, NO_CUT)
    slope = _SLOPE_PER_VARIANCE * (limit - 1) * likelihood.model.surface.is_smooth
    log_scale = likelihood.model.box.log_volume
    if likelihood.has_injections:
        log_scale = log_sums[-1] + data.log_scales[-1] - np.log(data.counts[-1])
    return Scoring(
        n_events=data.n_events,
        base_variance=float((1 / data.counts[: data.n_events]).sum()),
        detection_scale=float(np.exp(log_scale)),
        inverse_generated=float(likelihood.has_injections / data.counts[-1]),
        soft_cut=float(limit),
        # The kernel's variances include 1 / n_j.
        max_event_variance=min(likelihood.max_event_variance + 1 / data.counts.min(), NO_CUT),
        softness=variance_error,
        extra_penalty_slope=float(np.clip(slope, 0, _MAX_PENALTY_ERROR / variance_error)),
        marginalizes_intercept=likelihood.model.surface.is_smooth,
    )


def compute_split_merits(
    data: PackedData, fractions: np.ndarray, injection_weight: float
) -> list[np.ndarray]:
    """Return, for each group, the merit of starting a cell at each of its rows.

    `fractions` holds each row's fraction of its group's sum. `injection_weight` multiplies those of
    the injections.

    Parameters
    ----------
    data
        The packed samples and injections.
    fractions
        The (n_blocks, BLOCK) row weights, normalised per group.
    injection_weight
        The weight of the injections relative to the events.

    Returns
    -------
    list[np.ndarray]
        One array per group, with one score per leaf of `LEAF` rows.
    """
    leaf_fractions, edges = (
        (fractions.reshape(-1, LEAF) @ np.ones(LEAF, fractions.dtype)).astype(float),
        data.starts * (BLOCK // LEAF),
    )
    # N_det counts n_events times in ln L.
    leaf_fractions[edges[data.n_events] :] *= data.n_events * injection_weight
    low, high = data.arrays["leaf_bounds"]
    return [
        compute_split_scores(
            low[start:stop], high[start:stop], leaf_fractions[start:stop], _FRACTION_EXPONENT
        )
        for start, stop in pairwise(edges)
    ]


def select_cells(merits: list[np.ndarray], cell_count: int) -> list[np.ndarray]:
    """Select about `cell_count` cells by `merits`; return each group's (n, 2) ranges of rows.

    Each group gets whole blocks of cells. Selections are nested: a cell of a smaller selection is a
    union of cells of a larger one.

    Parameters
    ----------
    merits
        The scores from `compute_split_merits`.
    cell_count
        The target number of cells over all groups.

    Returns
    -------
    list[np.ndarray]
        One (n, 2) array of start and stop indices per group.
    """
    all_merits = np.concatenate(merits)
    rank = max(len(all_merits) - cell_count, 0)
    all_merits.partition(rank)
    threshold, start, ranges = max(all_merits[rank], _TINY), 0, []
    for merit in merits:
        size = CELL_BLOCK * max(round(np.count_nonzero(merit >= threshold) / CELL_BLOCK), 1)
        min_merit = np.partition(merit, -size)[-size]
        candidates = np.flatnonzero(merit >= min_merit)
        selected = candidates[np.argsort(-merit[candidates], kind="stable")[:size]]
        edges = np.append(np.sort(selected), len(merit))
        ranges.append(start + np.column_stack([edges[:-1], edges[1:]]))
        start += len(merit)
    return ranges


def _sum_ranges(ranges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum (k, n) `values` over contiguous (m, 2) `ranges`."""
    return np.add.reduceat(values, ranges[:, 0], axis=1)


class TriangulationCache:
    """Caches each term's latest simplices, because most steps change only one term."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self._entries = [(np.empty(0), np.empty(0))] * len(surface.terms)

    def get_simplices(self, vertices: Vertices, term: int) -> np.ndarray:
        """Return the simplices of `vertices[term]`, which is compared by identity.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        term
            The index of the term.

        Returns
        -------
        np.ndarray
            The (n_simplices, D + 1) vertex indices.
        """
        if self._entries[term][0] is not vertices[term]:
            box = self.surface.terms[term].box
            self._entries[term] = vertices[term], box.triangulate_vertices(vertices[term])
        return self._entries[term][1]


class CellSet:
    """The cells formed by each group's `ranges` of rows.

    Layers are cached by the identity of the vertex arrays, so those must not be modified in place.
    """

    def __init__(
        self, ranges: list[np.ndarray], scoring: Scoring, triangulations: TriangulationCache
    ) -> None:
        self.scoring, self.triangulations, self._box = (
            scoring,
            triangulations,
            triangulations.surface.box,
        )
        groups = np.repeat(
            np.arange(len(ranges)), [len(group_ranges) // CELL_BLOCK for group_ranges in ranges]
        )
        bounds = np.zeros((len(groups), self._box.n_axes), np.float32)
        shape, n_terms = (len(groups), CELL_BLOCK), len(triangulations.surface.terms)
        self.cells = Cells(
            points=allocate_aligned((len(groups), self._box.n_axes, CELL_BLOCK), np.float32),
            log_weights=allocate_aligned(shape, np.float32),
            squares=allocate_aligned(shape, np.float32),
            boxes=compute_paged_boxes(bounds, bounds),
            groups=groups,
        )
        self._cache = CellCache(
            values=allocate_aligned((2, *shape), np.float32),
            block_sums=np.zeros((2, len(groups), 2)),
            touched=np.zeros(len(self.cells.boxes), np.int64),
            sums=np.zeros((2, 2, len(ranges))),
        )
        #: Each group's sums of y and y^2 at the latest `compute_score`.
        self.sums = np.zeros((2, len(ranges)))
        self._layers = allocate_aligned((n_terms, *shape), np.float32)
        self._layer_vertices: list[np.ndarray | None] = [None] * n_terms
        self._reference_rate: Any = None  # at the cells' points, once they are fixed
        self._zeros, self._total = (
            allocate_aligned(shape, np.float32),
            allocate_aligned(shape, np.float32),
        )

    def update_cells(self, ranges: np.ndarray, moments: np.ndarray, log_sums: np.ndarray) -> None:
        """Recompute the cells' weights and, unless fixed, their points, as `fill_cells` does.

        Parameters
        ----------
        ranges
            The (m, 2) start and stop indices of the cells, into the fine cells of `moments`.
        moments
            The moments of the row weights, which are summed over `ranges`.
        log_sums
            The (n_groups,) natural logs of the group sums.
        """
        if self._reference_rate is None:
            fill_cells(self.cells, ranges, moments, log_sums)
            self._layer_vertices = [None] * len(self._layer_vertices)
            return
        fill_cell_weights(self.cells, ranges, moments, self._reference_rate)
        log_weights = np.log(self.cells.log_weights, out=self.cells.log_weights)
        log_weights -= log_sums.astype(np.float32)[self.cells.groups, None]

    def copy_points(self, other: "CellSet") -> None:
        """Adopt the fixed points of `other`, which has the same ranges of rows."""
        self.cells.points[:], self.cells.boxes[:] = other.cells.points, other.cells.boxes
        self._reference_rate = other._reference_rate

    def fix_points(self, ranges: np.ndarray, moments: np.ndarray, reference: Reference) -> None:
        """Fix each cell's point one standard deviation from its centroid, on every axis.

        Centroids vary less than the rows, which biases the sums under a curved surface: on
        four axes, nine transitions in ten were rejected. Adjacent offsets are opposite, so that
        linear errors cancel. `moments` is from `compute_spatial_moments`.

        Parameters
        ----------
        ranges
            The (m, 2) start and stop indices of the cells, into the fine cells of `moments`.
        moments
            The spatial moments, with 1 + 2 n_axes rows.
        reference
            The reference at which the moments were computed.
        """
        cells, totals = self.cells, _sum_ranges(ranges, moments)
        centroids, squares = np.split(totals[1:] / (totals[0] + _EMPTY_CELL_WEIGHT), 2)
        offsets = np.sqrt(np.maximum(squares - centroids**2, 0))
        first_moments = offsets * totals[0] + _EMPTY_CELL_WEIGHT
        balance = np.clip(
            np.sqrt(first_moments[:, 1::2] / first_moments[:, ::2]),
            1 / _MAX_OFFSET_RATIO,
            _MAX_OFFSET_RATIO,
        )
        signs = np.random.default_rng(0).choice([-1, 1], balance.shape)
        offsets[:, ::2] *= signs * balance
        offsets[:, 1::2] *= -signs / balance
        points = (
            np.clip(centroids + offsets, 0, 1)
            .reshape(len(centroids), -1, CELL_BLOCK)
            .swapaxes(0, 1)
        )
        np.copyto(
            cells.points, points, where=totals[0].reshape(-1, 1, CELL_BLOCK) > _EMPTY_CELL_WEIGHT
        )
        cells.boxes[:] = compute_paged_boxes(cells.points.min(axis=2), cells.points.max(axis=2))
        self._layer_vertices = [None] * len(self._layer_vertices)
        self._reference_rate = sum(
            np.exp(self.evaluate_surface(vertices), dtype=float)
            / (sums[cells.groups, None] * len(reference.states))
            for vertices, sums in reference.states
        )

    def _sum_layers(
        self, base: np.ndarray, vertices: Vertices, excluded_terms: Sequence[int]
    ) -> np.ndarray:
        included_terms = [term for term in range(len(vertices)) if term not in excluded_terms]
        for term in included_terms:
            if self._layer_vertices[term] is not vertices[term]:
                fill_layer(
                    self.triangulations.get_simplices(vertices, term),
                    self.cells,
                    self._layers[term],
                )
                self._layer_vertices[term] = vertices[term]
        add_layers(base, self._layers, np.array(included_terms, np.int64), self._total)
        return self._total

    def evaluate_surface(
        self, vertices: Vertices, excluded_terms: Sequence[int] = ()
    ) -> np.ndarray:
        """Return the log rate at each cell, in a buffer that the next call reuses.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        excluded_terms
            The indices of the terms to omit.

        Returns
        -------
        np.ndarray
            The (n_cell_blocks, CELL_BLOCK) log rates.
        """
        return self._sum_layers(self._zeros, vertices, excluded_terms)

    def condition_on_others(self, vertices: Vertices, terms: Sequence[int]) -> Surrogate:
        """Return the surrogate for `terms`, with all other terms absorbed into its weights.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        terms
            The indices of the terms that remain variable.

        Returns
        -------
        Surrogate
            The conditional surrogate.
        """
        cells = self.cells._replace(
            log_weights=self._sum_layers(self.cells.log_weights, vertices, terms)
        )
        return Surrogate(cells, self._cache, self.scoring, self._box.log_jacobian_slopes)

    def compute_score(self, vertices: Vertices, beta: float) -> float:
        """Return the surrogate's `beta` ln L with its soft cut, and update `sums`.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        beta
            The inverse temperature.

        Returns
        -------
        float
            The tempered surrogate log likelihood.
        """
        integral = 0.0
        if not self.scoring.inverse_generated:
            integral = self._box.integrate_rate(
                vertices[0], self.triangulations.get_simplices(vertices, 0)
            )
        values = self.evaluate_surface(vertices)
        return score_values(self.cells, values, self.scoring, beta, integral, self.sums)
