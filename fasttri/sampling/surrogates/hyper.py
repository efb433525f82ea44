"""The surrogate likelihood of the hyperparameters at a fixed surface, on a subset of rows.

With a uniform prior, each move offsets all weights of the mesh so that N_det stays constant; a free
intercept does so implicitly. The surface may therefore enter the surrogate only through quantities
that are invariant under such an offset.
"""

from typing import NamedTuple

import numpy as np

from fasttri.kernels.blocks import compute_paged_boxes
from fasttri.kernels.simd import allocate_aligned
from fasttri.kernels.subset import Subset, compute_scores, compute_subset_sums
from fasttri.kernels.sums import BLOCK
from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.surrogates.cells import create_scoring
from fasttri.sampling.surrogates.reference import Reference
from fasttri.sampling.surrogates.subset import ROWS_PER_EVENT, Table, compute_summands
from fasttri.surface.surface import Vertices

#: Weights are multiplied by the rate's ratio to the reference to this power, up to a limit, because
#: a few rows estimate it noisily. On GWTC-3 this halves the error.
_REWEIGHTING_EXPONENT = 0.9
_MAX_LOG_RATIO = 10.0
#: The typical relative error of the surrogate's variance.
_VARIANCE_ERROR = 0.005
_TINY = 1e-30


class ConditionalSubset(NamedTuple):
    """The subset under one surface."""

    weights: np.ndarray  # of the rows, without the factors
    variance_scales: np.ndarray  # the multiplier of each group's sum of squares
    detection_scale: float  # N_det over the injections' sum


class HyperSurrogate:
    """Scores batches of hyperparameters on the subset `table`."""

    def __init__(self, likelihood: Likelihood, reference: Reference, table: Table) -> None:
        self._likelihood, self._table = likelihood, table
        self._scoring = create_scoring(likelihood, reference.log_sums, _VARIANCE_ERROR)
        model = likelihood.model
        rows = table["rows"].reshape(-1, BLOCK)
        self._points = likelihood.data.gather_rows("points", rows, np.float64)
        self._boxes = compute_paged_boxes(self._points.min(axis=2), self._points.max(axis=2))
        log_rate = reference.log_rate.take(table["rows"]).reshape(-1, ROWS_PER_EVENT)
        self._reference_log_rate = log_rate + reference.log_sums[table["groups"], None]
        self._reference_summands = compute_summands(likelihood, table, reference.hyper)
        self._packed_indices = np.array(
            [model.product.parameter_indices.get(name, -1) for name in model.free]
        )

    def condition_on_surface(self, vertices: Vertices, cell_sums: np.ndarray) -> ConditionalSubset:
        """Reweight the subset from the reference surface to `vertices`.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        cell_sums
            The (2, n_groups) sums of y and y² at the reference hyperparameters. They come from the
            cells, which are more accurate than the subset, and calibrate it.
        """
        table, groups = self._table, self._table["groups"]
        surface = allocate_aligned((len(self._points), BLOCK))
        self._likelihood.model.surface.evaluate_blocks(vertices, self._points, self._boxes, surface)
        log_ratios = surface.reshape(-1, ROWS_PER_EVENT)
        log_ratios -= self._reference_log_rate
        log_ratios -= np.log(cell_sums[0])[groups, None]
        ratios = np.exp(
            np.minimum(_REWEIGHTING_EXPONENT * log_ratios.astype(np.float32), _MAX_LOG_RATIO)
        )
        summands = self._reference_summands * ratios
        block_sums = (
            np.einsum("br->b", summands),
            np.einsum("br,br->b", summands * summands, table["squares"]),
        )
        linear, square = cell_sums / [np.bincount(groups, sums) + _TINY for sums in block_sums]
        detection_scale = self._scoring.detection_scale * linear[-1]
        return ConditionalSubset(table["weights"] * ratios, square / linear**2, detection_scale)

    def compute_scores(
        self,
        conditional: ConditionalSubset,
        points: np.ndarray,
        names: frozenset[str],
        beta: float,
        offset: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the surrogate's `beta` ln L at each point, at the N_det of the first point.

        Parameters
        ----------
        conditional
            From `condition_on_surface`.
        points, names
            The (n, n_free) hyperparameters, and the names of those that differ between points.
        beta
            The inverse temperature.
        offset
            The constant that is added to the log rate at the first point.

        Returns
        -------
        scores, offsets : ndarray of shape (n,)
            The scores up to a constant, and the offsets of the log rate that preserve N_det.
        """
        sums = self._compute_sums(conditional.weights, points, names)
        sums[:, 1] *= conditional.variance_scales
        n_detected, offsets = 1.0, np.full(len(points), offset)
        if self._likelihood.has_injections:
            with np.errstate(divide="ignore", invalid="ignore"):
                offsets += np.log(sums[0, 0, -1] / sums[:, 0, -1])
            n_detected = conditional.detection_scale * sums[0, 0, -1] * np.exp(offset)
        scores = np.empty(len(points))
        compute_scores(sums, n_detected, self._scoring, beta, scores)
        return scores, offsets

    def _compute_sums(
        self, weights: np.ndarray, points: np.ndarray, names: frozenset[str]
    ) -> np.ndarray:
        """Return the (n, 2, n_groups) sums. Factors without `names` are evaluated once."""
        likelihood, model = self._likelihood, self._likelihood.model
        product = model.product
        first, mask = model.build_hyper_dict(points[0]), product.create_mask({*names})
        table = self._table | {"weights": weights.copy()}
        product.multiply(table["weights"], table["features"], first, ~mask)
        parameters = np.tile(product.pack_parameters(first), (len(points), 1))
        is_packed = self._packed_indices >= 0
        parameters[:, self._packed_indices[is_packed]] = points[:, is_packed]
        constants = np.empty((len(points), product.constant_count))
        sums = np.empty((len(points), 2, len(likelihood.data.counts)))
        runs_in_python = any(names & {*factor.priors} for factor in model.array_factors)
        batch_size = 1 if runs_in_python else len(points)
        for start in range(0, len(points), batch_size):
            weights = likelihood.factor_weights(table, model.build_hyper_dict(points[start]))
            subset = Subset(
                table["features"], product.selection, mask, weights.astype(np.float32, copy=False),
                table["squares"], table["groups"],
            )  # fmt: skip
            batch = slice(start, start + batch_size)
            compute_subset_sums(subset, parameters[batch], constants[batch], sums[batch])
        return sums
