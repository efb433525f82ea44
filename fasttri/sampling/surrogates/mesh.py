"""The coarse and fine cell sets on which transitions of the surface run."""

import numpy as np

from fasttri.kernels.reduce import (
    LEVEL,
    POSITION,
    compute_row_moments,
    compute_row_sums,
    compute_spatial_moments,
)
from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.prior_profiles import get_prior_profile
from fasttri.sampling.surrogates.cells import (
    CellSet,
    TriangulationCache,
    compute_split_merits,
    create_scoring,
    select_cells,
)
from fasttri.sampling.surrogates.reference import Reference
from fasttri.surface.surface import Vertices

#: The typical relative error of the coarse and of the fine cells' variance, by the number of axes.
_VARIANCE_ERRORS = {
    1: (0.04, 0.008),
    2: (0.04, 0.008),
    3: (0.06, 0.025),
    4: (0.1, 0.06),
    5: (0.12, 0.08),
}


class MeshSurrogate:
    """Two nested cell sets, with about `cell_counts` = (coarse, fine) cells.

    They depend on the hyperparameters, but never on the surface at which a transition starts.

    Attributes
    ----------
    coarse, fine
        The cell sets at the hyperparameters of the latest `refresh`.
    """

    def __init__(
        self, likelihood: Likelihood, reference: Reference, cell_counts: tuple[int, int]
    ) -> None:
        surface, self._data = likelihood.model.surface, likelihood.data
        self._log_sums = reference.log_sums
        profile, triangulations = get_prior_profile(surface), TriangulationCache(surface)
        merits = compute_split_merits(
            self._data, reference.fractions, profile.injection_cell_weight
        )
        coarse_ranges, fine_ranges = (select_cells(merits, count) for count in cell_counts)
        coarse_scoring, fine_scoring = (
            create_scoring(likelihood, self._log_sums, error)
            for error in _VARIANCE_ERRORS[surface.box.n_axes]
        )
        self.coarse = CellSet(coarse_ranges, coarse_scoring, triangulations)
        self.fine = CellSet(fine_ranges, fine_scoring, triangulations)
        self._reference_cells = CellSet(fine_ranges, fine_scoring, triangulations)
        self._row_ranges = np.concatenate(fine_ranges)
        # The range of fine cells that forms each cell of either set.
        self._coarse_ranges = np.searchsorted(self._row_ranges[:, 0], np.concatenate(coarse_ranges))
        self._fine_ranges = np.arange(len(self._row_ranges))[:, None] + [0, 1]
        self._has_fixed_points = profile.has_fixed_cell_points
        if self._has_fixed_points:
            self._reference_values, moment_count = reference.rate, LEVEL
            points = self._data.arrays["points"]
            moments = compute_spatial_moments(self._row_ranges, points, reference.fractions)
            self.coarse.fix_points(self._coarse_ranges, moments, reference)
            self.fine.fix_points(self._fine_ranges, moments, reference)
            self._reference_cells.copy_points(self.fine)
        else:
            self._reference_values, moment_count = reference.log_rate, POSITION + surface.box.n_axes
        self._moments = np.empty((len(self._row_ranges), moment_count))
        self.refresh(reference.cached_weights)
        self._reference_cells.update_cells(self._fine_ranges, self._moments, self._log_sums)

    def refresh(self, cached_weights: np.ndarray) -> None:
        """Update both cell sets from `cached_weights`: each row's weight times its factors."""
        ranges, reference_values = self._row_ranges, self._reference_values
        if self._has_fixed_points:
            compute_row_sums(ranges, cached_weights, reference_values, self._moments)
        else:
            points = self._data.arrays["points"]
            compute_row_moments(ranges, points, cached_weights, reference_values, self._moments)
        self.coarse.update_cells(self._coarse_ranges, self._moments, self._log_sums)
        self.fine.update_cells(self._fine_ranges, self._moments, self._log_sums)

    def compute_reference_sums(self, vertices: Vertices) -> np.ndarray:
        """Return the (2, n_groups) sums of y and y² at the reference hyperparameters."""
        self._reference_cells.compute_score(vertices, 1.0)
        return self._reference_cells.sums
