"""Pack tables of samples and injections into the blocks that the kernels read."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from fasttri.data.duplicates import find_first_equal_rows
from fasttri.data.tables import AnyCatalog
from fasttri.data.validation import COLUMNS
from fasttri.data.weights import APPLIED_WEIGHT_COLUMN, resample_systematic
from fasttri.kernels.blocks import PAGE, compute_paged_boxes
from fasttri.kernels.kdtree import LEAF, compute_tree_order
from fasttri.kernels.simd import allocate_aligned, convert_aligned
from fasttri.kernels.sums import BLOCK, Rows
from fasttri.likelihood.shared_memory import SharedArrays
from fasttri.model.base import Model
from fasttri.model.coverage import compute_sample_masks
from fasttri.model.variables import Columns, select_rows

#: Rows converted at a time, which bounds the temporary memory and keeps it in the cache.
_CHUNK = 512 * BLOCK
_REPRESENTATIVE_COUNT = 32
_BIRTH_BINS = 64
#: The mixture weight of the events in the birth proposal; the remainder is uniform.
_EVENT_FRACTION = 0.7
#: Simplices are thin along the axes that are long in the mesh's metric, so blocks should be too.
_ANISOTROPY_EXPONENT = 0.06


def compute_birth_bins(samples: np.ndarray) -> np.ndarray:
    """Compute equal-probability bins of a mixture of `samples` and a uniform distribution.

    Parameters
    ----------
    samples
        Shape (m, D), in unit coordinates.

    Returns
    -------
    ndarray of shape (D, n_bins + 1)
        The bin edges of each axis.
    """
    quantiles = np.linspace(0, 1, _BIRTH_BINS + 1)
    edges = []
    for values in samples.T:
        knots = np.unique(np.concatenate([[0, 1], np.quantile(values, quantiles[1:-1])]))
        empirical_cdf = np.searchsorted(np.sort(values), knots, side="right") / len(values)
        empirical_cdf[0] = 0
        edges.append(
            np.interp(
                quantiles, _EVENT_FRACTION * empirical_cdf + (1 - _EVENT_FRACTION) * knots, knots
            )
        )
    return np.array(edges)


def _equalize_coordinates(points: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Transform (n, D) unit points by the cumulative distribution of `bins`."""
    quantiles = np.linspace(0, 1, bins.shape[1])
    equalized = np.empty(points.shape, np.float32)
    for axis, edges in enumerate(bins):
        equalized[:, axis] = np.interp(points[:, axis], edges, quantiles)
    return equalized


def _compute_bounding_boxes(points: np.ndarray) -> dict[str, np.ndarray]:
    """The bounds of each block of (n_blocks, D, size) points, and of each page of blocks."""
    low, high = points.min(axis=2), points.max(axis=2)
    pages = np.arange(0, len(points), PAGE)
    return {
        "boxes": compute_paged_boxes(low, high),
        "page_boxes": compute_paged_boxes(
            np.minimum.reduceat(low, pages), np.maximum.reduceat(high, pages)
        ),
    }


def _compute_unit_points(model: Model, columns: Columns) -> np.ndarray:
    return np.clip(model.box.to_unit(model.compute_axis_points(columns)), 0, 1)


def _merge_duplicates(model: Model, table: Columns) -> tuple[Columns, np.ndarray, int]:
    """Merge duplicate rows; return the table, a first-row mask and the minimum multiplicity."""
    # A duplicate is not an independent draw in the variance, so its first row takes its weight.
    names = [
        *(n for n in COLUMNS[:-1] if n in table),
        *model.get_ranges(),
        *get_factor_columns(model),
    ]
    first_indices = find_first_equal_rows(
        model.compute_variable(name, table) for name in dict.fromkeys(names)
    )
    prior = table["prior"]
    if first_indices is None:
        return table, np.ones(len(prior), bool), 1
    multiplicities = np.bincount(first_indices, minlength=len(prior))
    weight_multipliers = np.where(
        multiplicities, np.bincount(first_indices, prior[first_indices] / prior, len(prior)), 1
    )
    return (
        {**table, "prior": prior / weight_multipliers},
        multiplicities > 0,
        int(multiplicities[first_indices].min()),
    )


def _get_representative_rows(table: Columns, rows: np.ndarray) -> np.ndarray:
    """Select `_REPRESENTATIVE_COUNT` of `rows` by systematic resampling."""
    if APPLIED_WEIGHT_COLUMN not in table:
        return rows[np.arange(_REPRESENTATIVE_COUNT) * len(rows) // _REPRESENTATIVE_COUNT]
    return rows[resample_systematic(table[APPLIED_WEIGHT_COLUMN][rows], _REPRESENTATIVE_COUNT)]


class PackedData:
    """The rows that enter the likelihood, in groups: each event, then any injections.

    The rows are stored as `dtype`, except the `columns` of user-defined factors, and weights whose
    range exceeds that of `dtype`.

    Attributes
    ----------
    arrays
        The fields of `Rows`, `weights` (Jacobian over prior, at most 1 in each group), `source`
        (each row's index in its input table), `leaf_bounds` (of the k-d tree's leaves, in sort
        coordinates) and the `columns` of user-defined factors.
    """

    def __init__(self, model: Model, catalog: AnyCatalog, dtype: Any = np.float64) -> None:
        tables: Any = [event.columns for event in catalog.events]
        self.n_events = len(tables)
        masks = compute_sample_masks(model, catalog)
        analysis_time = None
        if catalog.injections:
            tables.append(catalog.injections.columns)
            masks.append(model.compute_support_mask(tables[-1]))
            analysis_time = catalog.injections.analysis_time
        tables, distinct, min_multiplicities = zip(
            *(_merge_duplicates(model, t) for t in tables), strict=True
        )
        sources = [np.flatnonzero(a & b) for a, b in zip(masks, distinct, strict=True)]
        copies = np.array(min_multiplicities, float)  # copies of a whole event count as one
        #: The divisor of each group's sum.
        self.counts = np.array([len(rows) for rows in distinct]) / copies
        if catalog.injections:
            self.counts[-1], copies[-1] = catalog.injections.total_generated, 1
        #: The same number of samples from each event, as (n_events, m, D) unit points.
        self.representative_samples = np.array([
            _compute_unit_points(model, select_rows(table, _get_representative_rows(table, rows)))
            for table, rows in zip(tables[: self.n_events], sources, strict=False)
        ])  # fmt: skip
        self.birth_bins = compute_birth_bins(np.concatenate(self.representative_samples))
        block_counts = [-(-len(rows) // BLOCK) for rows in sources]
        #: The first block of each group, and the end of the last.
        self.starts = np.concatenate([[0], np.cumsum(block_counts)])
        self.arrays = _allocate_arrays(model, block_counts, dtype)
        #: ln of the scale factor divided out of each group's weights.
        self.log_scales = np.empty(len(tables))
        for group, (table, rows) in enumerate(zip(tables, sources, strict=True)):
            padded = rows[self._sort_group(group, model, table, rows)]
            for start in range(0, len(padded), _CHUNK):
                chunk = padded[start : start + _CHUNK]
                columns = select_rows(table, chunk)
                values = {
                    "source": chunk,
                    "weights": model.compute_base_weights(columns, analysis_time),
                    "points": _compute_unit_points(model, columns).T,
                    "features": model.product.compute_features(columns),
                    "columns": [
                        model.compute_variable(name, columns) for name in get_factor_columns(model)
                    ],
                }
                self._write_blocks(values, self.starts[group] + start // BLOCK, len(chunk) // BLOCK)
            weights = self.arrays["weights"][self.get_block_slice(group)].reshape(-1)
            weights[len(rows) :] = 0
            # Priors come with arbitrary constants; squares of the raw weights could overflow.
            self.log_scales[group] = np.log((max_weight := weights.max()) / copies[group])
            weights /= max_weight
        self.arrays.update(_compute_bounding_boxes(self.arrays["points"]))
        self.arrays["weights"] = _convert_weights(self.arrays["weights"], dtype)

    def convert_rows(self, dtype: Any) -> Self:
        """Return a copy with its rows rounded to `dtype`, as if they had been packed in it."""
        converted = copy.copy(self)
        converted.arrays = SharedArrays(self.arrays)
        for name in ("points", "features", "boxes", "page_boxes"):
            converted.arrays[name] = convert_aligned(self.arrays[name], dtype)
        converted.arrays["weights"] = _convert_weights(self.arrays["weights"], dtype)
        return converted

    def _sort_group(self, group: int, model: Model, table: Columns, rows: np.ndarray) -> np.ndarray:
        """Return the k-d tree order of `rows`, padded to whole blocks; store its leaf bounds."""
        if not model.box.n_axes:  # the order then only stratifies the sampler's subsets
            order = compute_tree_order(model.compute_sort_keys(table)[rows].astype(np.float32))
            return np.pad(order, (0, -len(rows) % BLOCK), mode="edge")
        points = _compute_unit_points(model, table)[rows]
        if model.surface.is_smooth:  # its meshes are no finer near the events than elsewhere
            keys = points.astype(np.float32)
            keys /= model.surface.get_correlation_lengths()
        else:
            keys = _equalize_coordinates(points, self.birth_bins)
            keys *= model.box.metric.diagonal() ** _ANISOTROPY_EXPONENT
        order = np.pad(compute_tree_order(keys), (0, -len(keys) % BLOCK), mode="edge")
        leaves = slice(*(self.starts[group : group + 2] * (BLOCK // LEAF)))
        leaf_keys = np.take(keys, order.reshape(-1, LEAF).T, axis=0)
        self.arrays["leaf_bounds"][:, leaves] = leaf_keys.min(axis=0), leaf_keys.max(axis=0)
        return order

    def _write_blocks(self, values: Mapping[str, Any], first_block: int, n_blocks: int) -> None:
        blocks = slice(first_block, first_block + n_blocks)
        for name in ("source", "weights"):
            self.arrays[name][blocks] = values[name].reshape(-1, BLOCK)
        for name in ("points", "features"):
            for index, column in enumerate(values[name]):
                self.arrays[name][blocks, index] = column.reshape(-1, BLOCK)
        for index, column in enumerate(values["columns"]):
            self.arrays["columns"][index, blocks] = column.reshape(-1, BLOCK)

    def gather_rows(self, name: str, rows: np.ndarray, dtype: Any) -> np.ndarray:
        """Copy `arrays[name]` at the (n, size) flat indices `rows` into (n, k, size) blocks."""
        array, (blocks, indices) = self.arrays[name], np.divmod(rows, BLOCK)
        gathered = allocate_aligned((len(rows), array.shape[1], rows.shape[1]), dtype)
        gathered[:] = array[blocks, :, indices].mT
        return gathered

    def get_block_slice(self, group: int) -> slice:
        """Return the slice of the blocks that belong to `group`."""
        return slice(self.starts[group], self.starts[group + 1])

    @property
    def rows(self) -> Rows:
        """The packed arrays, as the kernels take them."""
        return Rows(*(self.arrays[name] for name in Rows._fields))


def get_factor_columns(model: Model) -> list[str]:
    """Return the names of the columns that user-defined factors read, in packed order."""
    return list(dict.fromkeys(name for factor in model.array_factors for name in factor.columns))


def _convert_weights(weights: np.ndarray, dtype: Any) -> np.ndarray:
    """Convert `weights` to `dtype`, unless any would underflow."""
    underflows = weights.min(where=weights > 0, initial=1.0) < np.finfo(dtype).smallest_normal
    return weights if underflows else convert_aligned(weights, dtype)


def _allocate_arrays(model: Model, block_counts: Sequence[int], dtype: Any) -> SharedArrays:
    n_blocks = sum(block_counts)
    return SharedArrays(
        points=allocate_aligned((n_blocks, model.box.n_axes, BLOCK), dtype),
        features=allocate_aligned((n_blocks, model.product.feature_count, BLOCK), dtype),
        weights=allocate_aligned((n_blocks, BLOCK)),
        columns=allocate_aligned((len(get_factor_columns(model)), n_blocks, BLOCK)),
        source=allocate_aligned((n_blocks, BLOCK), np.int32),
        leaf_bounds=allocate_aligned((2, n_blocks * BLOCK // LEAF, model.box.n_axes), np.float32),
        groups=np.repeat(np.arange(len(block_counts)), block_counts),
    )
