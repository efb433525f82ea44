"""Find samples with no nearby injection, using histograms in one to three variables.

The cells shrink as the injection count grows, so that a sparse set is not reported as a gap.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from itertools import combinations

import numpy as np

#: The size of the lookup table that maps a variable's range to bins.
_LOOKUP_SIZE = 4096
#: The maximum bin count per variable, for cells in one, two and three variables.
_MAX_BIN_COUNTS = (128, 16, 8)
#: The minimum mean injection count per cell.
_MIN_INJECTIONS_PER_CELL = (40, 60, 100)


def find_samples_in_empty_cells(
    samples: Mapping[str, np.ndarray],
    injections: Mapping[str, np.ndarray],
    projections: Sequence[tuple[str, ...]],
) -> dict[tuple[str, ...], np.ndarray]:
    """Find the samples whose histogram cell contains no injection.

    Parameters
    ----------
    samples, injections
        The (n,) and (m,) values of each variable.
    projections
        Tuples of one to three variable names.

    Returns
    -------
    dict
        An (n,) mask for each projection.
    """
    bounds = {name: (x.min(), x.max()) for name, x in samples.items()}
    ranks = {
        name: _quantize_values(samples[name], injections[name], *interval)
        for name, interval in bounds.items()
    }
    in_bounds = {
        name: (injections[name] >= low) & (injections[name] <= high) | (low == high)
        for name, (low, high) in bounds.items()
    }
    empty = {}
    for projection in projections:
        n_dims = len(projection)
        mask = reduce(np.logical_and, (in_bounds[name] for name in projection))
        max_cell_count = np.count_nonzero(mask) / _MIN_INJECTIONS_PER_CELL[n_dims - 1]
        bin_count = int(np.clip(max_cell_count ** (1 / n_dims), 1, _MAX_BIN_COUNTS[n_dims - 1]))
        sample_cells, injection_cells = (
            _compute_cell_indices([ranks[name][table_index] for name in projection], bin_count)
            for table_index in (0, 1)
        )
        # Cell 0 takes the injections outside the range of the samples.
        counts = np.bincount((injection_cells + 1) * mask, minlength=bin_count**n_dims + 1)
        empty[projection] = counts[sample_cells + 1] == 0
    return empty


def _quantize_values(
    samples: np.ndarray, injections: np.ndarray, low: float, high: float
) -> list[np.ndarray]:
    """Quantise both arrays to 0..255 by the mean of the samples' CDF and a uniform CDF."""
    scale = _LOOKUP_SIZE / (high - low or 1)
    steps = [
        np.clip((x - low) * scale, 0, _LOOKUP_SIZE - 1).astype(np.intp)
        for x in (samples, injections)
    ]
    empirical_cdf = np.cumsum(np.bincount(steps[0], minlength=_LOOKUP_SIZE)) / len(samples)
    levels = (127.9 * (empirical_cdf + np.linspace(0, 1, _LOOKUP_SIZE))).astype(np.uint16)
    return [levels[step] for step in steps]


def _compute_cell_indices(ranks: Sequence[np.ndarray], bin_count: int) -> np.ndarray:
    cells = np.zeros_like(ranks[0])
    for rank in ranks:
        cells = cells * bin_count + (rank * bin_count >> 8)
    return cells


def list_projections(
    bounded_names: Collection[str], other_names: Iterable[str]
) -> tuple[list[str], list[tuple[str, ...]]]:
    """List the variables and the projections in which coverage is tested.

    Parameters
    ----------
    bounded_names, other_names
        The variables that the model bounds, and the others that it reads.

    Returns
    -------
    names, projections
        All variables; and each one, each pair, and each triple of bounded ones and mass_ratio.
    """
    names = list(dict.fromkeys([*bounded_names, *other_names]))
    joint_names = [name for name in names if name in (*bounded_names, "mass_ratio")]
    return names, [*combinations(names, 1), *combinations(names, 2), *combinations(joint_names, 3)]
