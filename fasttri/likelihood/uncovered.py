"""The expected number of events that lie where no injection was found.

There a higher rate raises the events' terms, but neither N_det nor its variance. Without a bound,
the surface can move several events into the far tails of their samples.
"""

import numpy as np
from scipy.ndimage import convolve

from fasttri.kernels.blocks import compute_paged_boxes
from fasttri.kernels.simd import allocate_aligned
from fasttri.kernels.sums import BLOCK, evaluate_rows
from fasttri.likelihood.packing import PackedData
from fasttri.model.base import Model
from fasttri.model.distributions.base import Hyper
from fasttri.surface.surface import Surface

#: A sample is uncovered if too few injections lie within this many correlation lengths of it, in
#: any one term. A mesh can pass between fewer injections.
_COVERAGE_RADIUS, _MIN_INJECTION_COUNT = 0.15, 4
#: Distances are measured on a grid with this many cells per radius, and this many on an axis.
_CELLS_PER_RADIUS, _MAX_CELL_COUNT = 6, 1024


def find_uncovered_rows(surface: Surface, data: PackedData) -> np.ndarray:
    """Return the flat indices of the packed samples that have too few injections nearby."""
    points, sample_blocks = data.arrays["points"], data.starts[data.n_events]
    is_uncovered = np.zeros((sample_blocks, BLOCK), bool)
    for term in surface.terms:
        radii = _COVERAGE_RADIUS * np.array(term.weight_prior.lengths)  # type: ignore[union-attr]
        shape = np.minimum(np.ceil(_CELLS_PER_RADIUS / radii), _MAX_CELL_COUNT).astype(int)
        cells = np.zeros((len(points), BLOCK), np.int32)
        for column, count in zip(term.box.columns, shape.tolist(), strict=True):
            cells *= count
            # Rounding to float32 first gives both precisions the same cells.
            scaled = points[:, column].astype(np.float32) * count
            cells += np.minimum(scaled.astype(np.int32), count - 1)
        counts = np.bincount(cells[sample_blocks:].ravel(), minlength=shape.prod()).reshape(shape)
        offsets = np.indices([2 * _CELLS_PER_RADIUS + 1] * len(shape)).T - _CELLS_PER_RADIUS
        ball = np.linalg.norm(offsets / (shape * radii), axis=-1).T <= 1
        is_sparse = convolve(counts, ball, mode="reflect") < _MIN_INJECTION_COUNT
        is_uncovered |= is_sparse.take(cells[:sample_blocks])
    return np.flatnonzero(is_uncovered & (data.arrays["weights"][:sample_blocks] > 0))


class UncoveredSamples:
    """A copy of the samples of `data` at the flat indices `rows`.

    Attributes
    ----------
    arrays
        The `weights` and `columns` that `Likelihood.factor_weights` takes.
    """

    def __init__(self, data: PackedData, rows: np.ndarray) -> None:
        padded = np.pad(rows, (0, -len(rows) % BLOCK), "edge").reshape(-1, BLOCK)
        arrays, (blocks, indices) = data.arrays, np.divmod(padded, BLOCK)
        self._points = data.gather_rows("points", padded, np.float64)
        self._features = data.gather_rows("features", padded, np.float32)
        self._boxes = compute_paged_boxes(self._points.min(axis=2), self._points.max(axis=2))
        self._events, weights = arrays["groups"][blocks], arrays["weights"][blocks, indices]
        weights.reshape(-1)[len(rows) :] = 0
        self.arrays = {"weights": weights, "columns": arrays["columns"][:, blocks, indices]}

    def count_events(
        self,
        model: Model,
        simplices: list[np.ndarray],
        hyper: Hyper,
        weights: np.ndarray,
        log_sums: np.ndarray,
    ) -> float:
        """Sum these samples' fractions of their events' sums, whose logs are `log_sums`.

        `weights` includes the factors that run in Python, and `simplices` has each term's mesh.
        """
        factors = allocate_aligned(weights.shape, np.float32)
        factors.fill(1.0)
        model.product.multiply(factors, self._features, hyper)
        log_rates, term_values = -log_sums[self._events], allocate_aligned(weights.shape)
        for term_simplices in simplices:
            evaluate_rows(self._points, self._boxes, term_simplices, term_values)
            log_rates += term_values
        with np.errstate(divide="ignore"):
            return float(np.nansum(np.exp(log_rates + np.log(weights * factors))))
