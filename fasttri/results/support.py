"""Where the survey can detect binaries, judged from its found injections.

Elsewhere the likelihood does not depend on the rate, so the posterior is an extrapolation of the
prior, however narrow it is.
"""

from collections.abc import Mapping
from functools import reduce
from itertools import combinations
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.ndimage import convolve1d

from fasttri.errors import FasttriError
from fasttri.model.population import Population
from fasttri.model.variables import MASSES, Columns, compute_variable, select_rows
from fasttri.results.posterior import Posterior

#: An integral is unsupported if more than this fraction of its 95% quantile is.
MAX_UNSUPPORTED = 0.2
#: Cell widths in the log of a mass, and in a mass ratio or a spin. A neighbourhood is three cells.
_LOG_MASS_STEP, _STEP = 0.07, 0.1
_REDSHIFT_CELL_COUNT = 128
#: The horizon of a neighbourhood is the redshift beyond which this many of its injections lie,
#: and at least this fraction of them. The second keeps it from growing with their number.
_MIN_COUNT, _MIN_FRACTION = 3, 0.005
#: A value this fraction of a cell past the outermost injection still counts as covered.
_EDGE_TOLERANCE = 0.25
#: More variables than this, besides the redshift, are tested in subsets, as cells would be empty.
_MAX_JOINT_COUNT = 3

_cache: WeakKeyDictionary[Posterior, "Support"] = WeakKeyDictionary()


class Support:
    """The region covered by the found `injections`. Without any, it is the whole space."""

    def __init__(self, injections: Columns | None) -> None:
        self._injections = injections
        self._tables: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}

    def contains(self, at: Mapping[str, Any]) -> np.ndarray:
        """Return whether injections are found near each point, at its redshift or beyond.

        Parameters
        ----------
        at
            Values of any variables of a binary, which broadcast. The others may take any value.
        """
        shape = np.broadcast_shapes(*map(np.shape, at.values()))
        if self._injections is None:
            return np.ones(shape, bool)
        names = tuple(sorted(at.keys() - {"redshift"}))
        if len(names) > _MAX_JOINT_COUNT:
            subsets = (
                {*subset, "redshift"} & at.keys()
                for subset in combinations(names, _MAX_JOINT_COUNT)
            )
            return reduce(np.logical_and, (self.contains({n: at[n] for n in s}) for s in subsets))
        if names not in self._tables:
            self._tables[names] = _tabulate_horizons(self._injections, names)
        (horizons, bounds), is_covered, cells = self._tables[names], np.ones(shape, bool), []
        for name, (low, high) in zip(names, bounds, strict=True):
            offsets = _convert_to_cells(name, at[name]) - low
            is_covered &= (offsets >= -_EDGE_TOLERANCE) & (offsets <= high - low + _EDGE_TOLERANCE)
            cells.append(np.clip(offsets, 0, high - low).astype(np.intp))
        return is_covered & (horizons[tuple(cells)] >= at.get("redshift", 0.0))


def _convert_to_cells(name: str, values: Any) -> np.ndarray:
    return np.log(np.maximum(values, 1e-9)) / _LOG_MASS_STEP if name in MASSES else values / _STEP


def _tabulate_horizons(
    injections: Columns, names: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the horizon redshift of each cell in `names`, -1 if empty, and the cells' bounds."""
    coordinates = [_convert_to_cells(name, compute_variable(name, injections)) for name in names]
    bounds = np.reshape([(values.min(), values.max()) for values in coordinates], (-1, 2))
    step = injections["redshift"].max() / _REDSHIFT_CELL_COUNT
    cells = [(x - low).astype(np.intp) for x, (low, _) in zip(coordinates, bounds, strict=True)]
    cells.append(np.ceil(injections["redshift"] / step).astype(np.intp))
    shape = [indices.max() + 1 for indices in cells]
    counts = np.bincount(np.ravel_multi_index(cells, shape), minlength=np.prod(shape)).reshape(
        shape
    )
    for axis in range(len(names)):
        counts = convolve1d(counts, np.ones(3, int), axis, mode="constant")
    beyond = np.cumsum(counts[..., ::-1], axis=-1)
    required = np.maximum(_MIN_FRACTION * beyond[..., -1:], _MIN_COUNT)
    cell_counts = np.sum(beyond >= required, axis=-1)
    return np.where(cell_counts, (cell_counts - 1) * step, -1.0), bounds


def get_support(result: Posterior) -> Support:
    """Return the support of a run's survey. It is unrestricted if the run's data are missing."""
    if result not in _cache:
        injections = None
        if isinstance(result.model, Population):
            try:
                columns = result.catalog().injections.columns
                injections = select_rows(columns, result.model.compute_support_mask(columns))
            except FasttriError:  # the verdict warns of this
                pass
        _cache[result] = Support(injections)
    return _cache[result]


def compute_unsupported_fraction(rates: np.ndarray, supported_rates: np.ndarray) -> np.ndarray:
    """Return the fraction of the 95% quantile of (chains, draws, ...) `rates` without support.

    Parameters
    ----------
    rates, supported_rates
        Shape (chains, draws, ...), in the same unit.

    Returns
    -------
    np.ndarray
        Fractions, shape (...).
    """
    total, supported = (np.quantile(draws, 0.95, axis=(0, 1)) for draws in (rates, supported_rates))
    return 1 - np.divide(supported, total, out=np.ones_like(total), where=total > 0)
