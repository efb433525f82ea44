"""Subsets of each group's rows whose sums depend on the hyperparameters as the full sums do."""

from itertools import pairwise

import numpy as np

from fasttri.data.weights import resample_systematic
from fasttri.kernels.simd import VECTOR_BYTES, allocate_aligned
from fasttri.kernels.subset import accumulate_squared_fractions, balance_subset
from fasttri.kernels.sums import BLOCK
from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.surrogates.reference import Reference

#: The rows that represent one event. The injections get this many per event.
ROWS_PER_EVENT = 128
#: Small catalogues get a multiple of that, for about this many rows. Their posteriors are broad,
#: and too few rows would have spurious modes there.
_MIN_ROW_COUNT, _MAX_ROW_MULTIPLE = 16_000, 8
_CANDIDATES_PER_ROW = 2
#: The fraction of rows sampled without the factors, before and after there are trial points. They
#: cover the far tails of the posterior.
_PILOT_DEFENSIVE_FRACTION = 0.3
_DEFENSIVE_FRACTION = 0.1
#: The part of the others that follows the reference, in case the trials are in a spurious mode.
_REFERENCE_FRACTION = 0.3
#: The SIMD width in single precision.
TRIAL_COUNT_MULTIPLE = VECTOR_BYTES // 4
_TINY = 1e-30
#: This many blocks of rows fit in a CPU cache.
_CHUNK_BLOCK_COUNT = 512

Table = dict[str, np.ndarray]


def _gather_rows(
    likelihood: Likelihood, rows: np.ndarray, weights: np.ndarray, squares: np.ndarray
) -> Table:
    """Copy the factors' inputs for `rows` into float32 blocks of `ROWS_PER_EVENT`."""
    arrays, (blocks, indices) = likelihood.data.arrays, np.divmod(rows, BLOCK)
    features = likelihood.data.gather_rows("features", rows.reshape(-1, ROWS_PER_EVENT), np.float32)
    return {
        "rows": rows,
        "features": features,
        "columns": arrays["columns"][:, blocks, indices],
        "groups": arrays["groups"][blocks[::ROWS_PER_EVENT]],
        "weights": weights.reshape(-1, ROWS_PER_EVENT).astype(np.float32),
        "squares": squares.reshape(-1, ROWS_PER_EVENT).astype(np.float32),
    }


def compute_summands(likelihood: Likelihood, table: Table, hyper: np.ndarray) -> np.ndarray:
    """Return the weights of `table` times all factors at the (n_free,) `hyper`, as float32."""
    named_hyper = likelihood.model.build_hyper_dict(hyper)
    values = likelihood.factor_weights(table, named_hyper).astype(np.float32)
    likelihood.model.product.multiply(values, table["features"], named_hyper)
    return values


class SubsetBuilder:
    """Selects subsets by stratified importance sampling of each group's rows."""

    def __init__(self, likelihood: Likelihood, reference: Reference) -> None:
        self._likelihood, self._fractions, data = likelihood, reference.fractions, likelihood.data
        multiple = np.clip(
            _MIN_ROW_COUNT // (2 * ROWS_PER_EVENT * data.n_events), 1, _MAX_ROW_MULTIPLE
        )
        self._sizes = multiple * np.array(
            [ROWS_PER_EVENT] * data.n_events
            + [ROWS_PER_EVENT * data.n_events] * likelihood.has_injections
        )
        #: The sum of these times the factors is a group's sum, which is typically 1.
        self._weights = np.exp(reference.log_rate, dtype=float)
        self._weights *= data.arrays["weights"]

    def create_pilot_subset(self) -> Table:
        """Return a subset that is fitted to the reference hyperparameters alone."""
        return self._create_table(*self._sample_rows(self._fractions, _PILOT_DEFENSIVE_FRACTION, 1))

    def create_balanced_subset(self, trials: np.ndarray) -> Table:
        """Return a subset whose errors in ln L cancel at the (n, n_free) `trials`.

        n must be a multiple of `TRIAL_COUNT_MULTIPLE`.
        """
        likelihood = self._likelihood
        block_sums, importance = self._evaluate_all_rows(trials)
        data = likelihood.data
        totals = np.add.reduceat(importance.sum(axis=1), data.starts[:-1]).clip(_TINY)
        importance *= ((1 / _REFERENCE_FRACTION - 1) / totals)[data.arrays["groups"], None]
        importance += self._fractions
        rows, probabilities = self._sample_rows(
            importance, _DEFENSIVE_FRACTION, _CANDIDATES_PER_ROW
        )
        weights = self._compute_importance_weights(rows, probabilities)
        table = _gather_rows(likelihood, rows, weights, probabilities)
        responses = np.empty((len(trials), len(rows)), np.float32)
        for response, hyper in zip(responses, trials, strict=True):
            response[:] = compute_summands(likelihood, table, hyper).ravel()
        indices = self._select_candidates(rows, responses, block_sums)
        return self._create_table(rows[indices], probabilities[indices])

    def _select_candidates(
        self, rows: np.ndarray, responses: np.ndarray, block_sums: np.ndarray
    ) -> np.ndarray:
        """Return one index into `rows` per stratum, balancing `ROWS_PER_EVENT` strata at a time.

        Such a segment is an event, or injections that are close on the surface's axes. Its error
        therefore stays small on any surface.
        """
        data, segment_size = self._likelihood.data, ROWS_PER_EVENT * _CANDIDATES_PER_ROW
        first_blocks = rows[::segment_size] // BLOCK
        groups = data.arrays["groups"][first_blocks]
        first_blocks[np.searchsorted(groups, np.arange(len(self._sizes)))] = data.starts[:-1]
        group_sums = np.add.reduceat(block_sums, data.starts[:-1], axis=1).clip(_TINY)
        error = np.zeros(len(responses), np.float32)
        selected = np.empty((len(groups), ROWS_PER_EVENT), np.int64)
        for segment, (group, blocks) in enumerate(
            zip(groups, pairwise([*first_blocks, data.starts[-1]]), strict=True)
        ):
            start, size = segment * segment_size, int(self._sizes[group])
            power = 1 if group < data.n_events else -data.n_events  # of the group's sum in L
            target = block_sums[:, slice(*blocks)].sum(axis=1) * (size / ROWS_PER_EVENT)
            residuals = np.subtract(responses[:, start : start + segment_size].T, target, order="C")
            residuals *= power / size / group_sums[:, group]
            # An error that is equal at all trials does not change the posterior.
            residuals -= residuals.mean(axis=1, keepdims=True)
            balance_subset(residuals, _CANDIDATES_PER_ROW, error, selected[segment])
            selected[segment] += start
        return selected.ravel()

    def _sample_rows(
        self, importance: np.ndarray, defensive_fraction: float, rows_per_stratum: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the sampled rows, and their probabilities within their groups."""
        data, rows, probabilities = self._likelihood.data, [], []
        for group, size in enumerate(self._sizes):
            blocks = data.get_block_slice(group)
            mixture = self._weights[blocks] * (defensive_fraction / self._weights[blocks].sum())
            if (total := importance[blocks].sum(dtype=float)) > 0:
                mixture += importance[blocks] * ((1 - defensive_fraction) / total)
            indices = resample_systematic(mixture, size * rows_per_stratum)
            rows.append(data.starts[group] * BLOCK + indices)
            probabilities.append(mixture.take(indices) / mixture.sum())
        return np.concatenate(rows), np.concatenate(probabilities)

    def _compute_importance_weights(
        self, rows: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        return np.minimum(self._weights.take(rows) / probabilities, 1 / _TINY)

    def _create_table(self, rows: np.ndarray, probabilities: np.ndarray) -> Table:
        counts = np.repeat(self._sizes, self._sizes)
        weights = self._compute_importance_weights(rows, probabilities) / counts
        return _gather_rows(self._likelihood, rows, weights, probabilities * counts)

    def _evaluate_all_rows(self, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_trials, n_blocks) sums, and each row's importance.

        The importance is the root mean square over `trials` of the row's fraction of its group's
        sum, which minimizes the mean variance of the subset's sums.
        """
        likelihood, arrays = self._likelihood, self._likelihood.data.arrays
        block_sums = np.empty((len(trials), len(self._weights)), np.float32)
        importance = allocate_aligned(self._weights.shape, np.float32)
        for start in range(0, len(importance), _CHUNK_BLOCK_COUNT):
            chunk = slice(start, start + _CHUNK_BLOCK_COUNT)
            groups, squared_fractions = arrays["groups"][chunk], importance[chunk]
            table = {
                "weights": np.minimum(self._weights[chunk], 1 / _TINY).astype(np.float32),
                "features": arrays["features"][chunk].astype(np.float32, copy=False),
                "columns": arrays["columns"][:, chunk],
            }
            for sums, hyper in zip(block_sums, trials, strict=True):
                values = compute_summands(likelihood, table, hyper)
                accumulate_squared_fractions(values, groups, sums[chunk], squared_fractions)
            # Those fractions are of the part of each group that lies in this chunk.
            parts = np.bincount(groups, self._fractions[chunk].sum(axis=1))
            np.sqrt(squared_fractions, out=squared_fractions)
            squared_fractions *= parts[groups, None]
        return block_sums, importance
