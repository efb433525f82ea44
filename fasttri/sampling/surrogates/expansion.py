"""A quadratic expansion of ln L in the surface's values g at fixed grid points of each term:

    ln L ≈ gradient @ g - |targets - g @ loadings|² / 2 + constant.

Its size does not depend on the number of events, and any mesh maps to it by interpolation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from fasttri.kernels.basis import spread_expansion
from fasttri.kernels.cells import CELL_BLOCK
from fasttri.kernels.prior import fill_precision
from fasttri.sampling.state import State
from fasttri.sampling.surrogates.cells import CellSet
from fasttri.surface.term import Term
from fasttri.surface.weights import GaussianWeights

#: Grid points per vertex of the largest mesh, and the bounds of their number.
_POINTS_PER_VERTEX, _POINT_COUNT_BOUNDS = 2.5, (16, 320)
#: A cell's curvature is divided by 1 plus this times the variance of its log rate.
_DAMPING = 0.6
#: Directions with a smaller curvature, relative to the prior's, are dropped.
_MIN_EIGENVALUE = 0.05


class Expansion(NamedTuple):
    """The expansion's arrays. The lists have one entry for each term."""

    points: list[np.ndarray]  # (m, D), in unit coordinates
    loadings: list[np.ndarray]  # (m, rank)
    gradients: list[np.ndarray]  # (m,)
    targets: np.ndarray  # (rank,)

    def spread_to_mesh(
        self, term: int, simplices: np.ndarray, vertex_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, rank) loadings and the (n,) gradient by the weights of one term's mesh."""
        points, loadings, gradients = (arrays[term] for arrays in self[:3])
        slopes, gradient = np.zeros((vertex_count, loadings.shape[1])), np.zeros(vertex_count)
        spread_expansion(simplices, points, loadings, gradients, slopes, gradient)
        return slopes, gradient


def _select_knots(term: Term, quantiles: np.ndarray) -> list[np.ndarray]:
    """Return the grid's knots on each axis of `term`, given each axis's equal-probability bins."""
    assert isinstance(term.weight_prior, GaussianWeights)
    vertex_count = term.box.n_corners + term.node_count_bounds[1]
    point_count = np.clip(_POINTS_PER_VERTEX * vertex_count, *_POINT_COUNT_BOUNDS)
    densities = np.reciprocal(term.weight_prior.lengths)
    counts = densities * (point_count / densities.prod()) ** (1 / len(densities))
    knots = []
    for count, edges in zip(counts, quantiles[term.box.columns], strict=True):
        levels = np.linspace(0, 1, int(np.clip(round(count), 3, point_count)))
        # Part of the knots are uniform, since the injections constrain the rate everywhere.
        knots.append((2 * np.interp(levels, np.linspace(0, 1, len(edges)), edges) + levels) / 3)
    return knots


def _build_grid_basis(knots: Sequence[np.ndarray], coordinates: np.ndarray) -> sparse.csr_array:
    """Return the multilinear interpolation from the grid to the (D, n) `coordinates`."""
    count = coordinates.shape[1]
    indices, values = np.zeros((count, 1), np.int32), np.ones((count, 1))
    for axis_knots, x in zip(knots, coordinates, strict=True):
        position = np.interp(x, axis_knots, np.arange(len(axis_knots)))[:, None]
        left = np.minimum(position.astype(np.int32), len(axis_knots) - 2)
        indices = np.hstack([indices * len(axis_knots) + left + side for side in (0, 1)])
        values = np.hstack([values * (1 + left - position), values * (position - left)])
    shape = count, int(np.prod([*map(len, knots)]))
    row_starts = np.arange(count + 1) * indices.shape[1]
    return sparse.csr_array((values.ravel(), indices.ravel(), row_starts), shape)


def _compute_grid_precision(term: Term, points: np.ndarray, scale: float) -> np.ndarray:
    prior = term.weight_prior.create_kernel_prior((0, len(points)), term.box.n_axes, scale)
    fill_precision(prior, np.pad(points, ((0, 0), (0, 1))), len(points))
    return prior.precision[: len(points), : len(points)]


def _differentiate_cells(
    cell_set: CellSet, basis: sparse.csr_array, references: Sequence[State]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean gradient of ln L in the columns of `basis`, and its effective curvature."""
    cells, n_events = cell_set.cells, cell_set.scoring.n_events
    groups = np.repeat(cells.groups, CELL_BLOCK)
    starts = np.searchsorted(groups, np.arange(groups[-1] + 2))
    log_rates = np.array([cell_set.evaluate_surface(s.vertices).flatten() for s in references])
    rates = np.exp(log_rates + cells.log_weights.ravel(), dtype=float)
    rates /= np.add.reduceat(rates, starts[:-1], axis=1)[:, groups]
    fractions = rates.mean(axis=0)

    def sum_groups(weights: np.ndarray) -> np.ndarray:
        return (sparse.csr_array((weights, np.arange(len(groups)), starts)) @ basis).toarray()

    means = sum_groups(fractions)
    if len(means) == n_events:  # without injections, the typical rate follows the events
        means -= means.mean(axis=0)
        return np.zeros(basis.shape[1]), means.T @ means
    # Where the rate varies by over an e-fold, the Hessian overstates the curvature. Damping it
    # there halves the expansion's error.
    centers = np.add.reduceat(log_rates * fractions, starts[:-1], axis=1)
    variances = (log_rates - centers[:, groups]).var(axis=0)
    powers = np.append(np.ones(n_events), -n_events)
    weights = -powers[groups] * fractions / (1 + _DAMPING * variances)
    cross = means.T @ (sum_groups(weights) - np.bincount(groups, weights)[:, None] * means / 2)
    curvature = (basis.T @ (basis * weights[:, None]).tocsr()).toarray() - cross - cross.T
    return powers @ means, curvature


def expand_likelihood(
    cell_set: CellSet, references: Sequence[State], quantiles: np.ndarray
) -> Expansion:
    """Expand the ln L of `cell_set` around the mean of the `references`.

    `quantiles` has the shape (n_axes, n_bins + 1), and sets the spacing of the grids.
    """
    terms = cell_set.triangulations.surface.terms
    knots = [_select_knots(term, quantiles) for term in terms]
    points = [np.stack(np.meshgrid(*k, indexing="ij"), axis=-1).reshape(-1, len(k)) for k in knots]
    coordinates = np.concatenate(cell_set.cells.points, axis=1)
    basis = sparse.hstack(
        [
            _build_grid_basis(k, coordinates[t.box.columns])
            for k, t in zip(knots, terms, strict=True)
        ],
        "csr",
    )
    gradient, curvature = _differentiate_cells(cell_set, basis, references)
    scales = np.mean([state.scales for state in references], axis=0)
    precision = linalg.block_diag(*map(_compute_grid_precision, terms, points, scales))
    eigenvalues, vectors = linalg.eigh(curvature, precision)
    is_kept = eigenvalues >= min(_MIN_EIGENVALUE, eigenvalues[-1])
    loadings = precision @ vectors[:, is_kept] * np.sqrt(np.abs(eigenvalues[is_kept]))
    typical = [
        np.mean(
            [term.box.interpolate_surface(s.vertices[i], points[i]) for s in references], axis=0
        )
        for i, term in enumerate(terms)
    ]
    edges, targets = np.cumsum([*map(len, points)])[:-1], np.concatenate(typical) @ loadings
    return Expansion(points, np.split(loadings, edges), np.split(gradient, edges), targets)
