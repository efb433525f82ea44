"""An implicit k-d tree: each node is a range of sorted rows, split by `get_split_index`."""

import numpy as np

from fasttri.kernels.compiler import allocating_kernel, inlined
from fasttri.kernels.sums import BLOCK

#: Rows in a leaf: one float64 vector.
LEAF = 8
_LEAVES_PER_BLOCK = BLOCK // LEAF
_MAX_DEPTH = 64
#: Splitting a leaf into rows adds seven cells, but removes all of its error.
_ROW_COST = 3.0


@inlined
def get_split_index(start: int, stop: int) -> int:
    """Return the split of the leaves `start:stop`, at a block boundary where possible.

    Parameters
    ----------
    start, stop
        The node's half-open range of leaf indices.

    Returns
    -------
    int
        The index of the first leaf of the right child.
    """
    alignment = _LEAVES_PER_BLOCK if stop - start > _LEAVES_PER_BLOCK else 1
    return start + (stop - start) // alignment // 2 * alignment


@inlined
def _partition_keys(
    keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float, strict: bool
) -> int:
    """Move keys below `pivot` (or equal, unless `strict`) to the front, without a branch."""
    boundary = start
    for row in range(start, stop):
        key, index = keys[row], order[row]
        keys[row], order[row] = keys[boundary], order[boundary]
        keys[boundary], order[boundary] = key, index
        boundary += (key < pivot) | ((key == pivot) & (not strict))
    return boundary


@inlined
def _select_kth(keys: np.ndarray, order: np.ndarray, start: int, stop: int, split: int) -> None:
    """Quickselect: reorder so that no key before `split` exceeds one after it."""
    while start < split < stop:
        a, b, c = keys[start], keys[(start + stop) // 2], keys[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        boundary = _partition_keys(keys, order, start, stop, pivot, True)
        if boundary == start:
            start = _partition_keys(keys, order, start, stop, pivot, False)
        elif boundary < split:
            start = boundary
        else:
            stop = boundary


@allocating_kernel
def compute_tree_order(points: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts (n, D) `points` into a tree split on the widest axis."""
    n_rows, n_axes = points.shape
    order, keys = np.arange(n_rows), np.empty(n_rows, points.dtype)
    stack = np.empty((_MAX_DEPTH, 2), np.int64)
    stack[0, 0], stack[0, 1] = 0, -(-n_rows // BLOCK) * _LEAVES_PER_BLOCK
    stack_size = 1
    while stack_size:
        stack_size -= 1
        first, last = stack[stack_size, 0], stack[stack_size, 1]
        start, stop = first * LEAF, min(last * LEAF, n_rows)
        if stop - start <= LEAF:
            continue
        widest_axis, max_extent = 0, -1.0
        stride = 1 + (stop - start) // 128  # a sample is enough to choose the axis
        for axis in range(n_axes):
            low, high = np.inf, -np.inf
            for row in range(start, stop, stride):
                low, high = min(low, points[order[row], axis]), max(high, points[order[row], axis])
            if high - low > max_extent:
                widest_axis, max_extent = axis, high - low
        for row in range(start, stop):
            keys[row] = points[order[row], widest_axis]
        split = get_split_index(first, last)
        _select_kth(keys, order, start, stop, split * LEAF)
        stack[stack_size, 0], stack[stack_size, 1] = split, last
        stack[stack_size + 1, 0], stack[stack_size + 1, 1] = first, split
        stack_size += 2
    return order


@allocating_kernel
def compute_split_scores(
    low: np.ndarray, high: np.ndarray, leaf_fractions: np.ndarray, exponent: float
) -> np.ndarray:
    """Return the priority of splitting one group's tree before each of its rows.

    A node's score is fraction^`exponent` * extent^2. It never exceeds its parent's, so the
    highest-scoring splits always form a tree. A leaf splits into rows.

    Parameters
    ----------
    low, high
        Shape (n_leaves, D). The bounds of each leaf.
    leaf_fractions
        Shape (n_leaves,). Each leaf's fraction of the group's weight.

    Returns
    -------
    ndarray of shape (n_leaves * LEAF,)
        The score of the split before each row; inf for row 0.
    """
    scores = np.full(len(leaf_fractions) * LEAF, np.inf)
    stack = np.empty((_MAX_DEPTH, 2), np.int64)
    stack[0, 0], stack[0, 1] = 0, len(leaf_fractions)
    stack_size = 1
    while stack_size:
        stack_size -= 1
        first, last = stack[stack_size, 0], stack[stack_size, 1]
        fraction = extent = 0.0
        for leaf in range(first, last):
            fraction += leaf_fractions[leaf]
        for axis in range(low.shape[1]):
            minimum, maximum = np.inf, -np.inf
            for leaf in range(first, last):
                minimum, maximum = min(minimum, low[leaf, axis]), max(maximum, high[leaf, axis])
            extent += (maximum - minimum) ** 2
        score = fraction**exponent * extent
        if last - first == 1:
            scores[first * LEAF + 1 : last * LEAF] = score / _ROW_COST
            continue
        split = get_split_index(first, last)
        scores[split * LEAF] = score
        stack[stack_size, 0], stack[stack_size, 1] = split, last
        stack[stack_size + 1, 0], stack[stack_size + 1, 1] = first, split
        stack_size += 2
    return scores
