"""The fine cells' ln L as a function of the weights, at any positions of the vertices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fasttri.kernels.basis import add_basis_product, add_transposed_product, fill_basis
from fasttri.kernels.cells import CELL_BLOCK
from fasttri.kernels.integral import compute_integral_gradient
from fasttri.kernels.layers import fill_score_gradient, score_values
from fasttri.kernels.simd import allocate_aligned
from fasttri.sampling.surrogates.cells import CellSet
from fasttri.sampling.surrogates.expansion import Expansion


class Basis(NamedTuple):
    """All that depends only on the positions of one term's vertices."""

    term: int
    vertices: np.ndarray  # (n, D + 1); the weights are ignored
    simplices: np.ndarray
    coordinates: np.ndarray  # as in `kernels.basis`
    indices: np.ndarray
    slopes: np.ndarray  # (n, rank): the loadings of `Expansion`, by weight
    gradient: np.ndarray  # (n,): the same for its gradient

    def attach_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return a copy of `vertices` with the (n,) `weights`."""
        vertices = self.vertices.copy()
        vertices[:, -1] = weights
        return vertices


def _allocate_entries(capacity: int) -> tuple[np.ndarray, np.ndarray]:
    # Only the memory pages in use are ever touched.
    return allocate_aligned((capacity, CELL_BLOCK), np.float32), np.empty((capacity, 2), np.int32)


class LinearSurrogate:
    """Evaluates `cell_set`, whose points are fixed, through bases that hold its `expansion`."""

    def __init__(self, cell_set: CellSet, expansion: Expansion) -> None:
        self._cell_set, self._cells, self.expansion = cell_set, cell_set.cells, expansion
        self.surface = cell_set.triangulations.surface
        shape = cell_set.cells.log_weights.shape
        self._values, self._gradient = allocate_aligned((2, *shape), np.float32)
        self._bases: dict[int, Basis] = {}
        #: For each term, the memory of its next basis, and then that of its cached one.
        self._buffers = [[_allocate_entries(0), _allocate_entries(0)] for _ in self.surface.terms]

    def build_basis(self, term: int, vertices: np.ndarray) -> Basis:
        """Return the basis of the term with index `term` at the positions of `vertices`.

        The term's next basis overwrites it, unless it is passed to `cache_basis`.
        """
        simplices = self.surface.terms[term].box.triangulate_vertices(vertices)
        entries, buffers = (
            np.empty((len(vertices), len(self._values)), np.int32),
            self._buffers[term],
        )
        if len(buffers[0][1]) < entries.size:
            buffers[0] = _allocate_entries(2 * entries.size)
        coordinates, indices = buffers[0]
        count = fill_basis(simplices, self._cells, entries, coordinates, indices)
        slopes, gradient = self.expansion.spread_to_mesh(term, simplices, len(vertices))
        return Basis(
            term, vertices, simplices, coordinates[:count], indices[:count], slopes, gradient
        )

    def get_basis(self, term: int, vertices: np.ndarray) -> Basis:
        """Return the term's cached basis, which is replaced if it has other positions."""
        cached = self._bases.get(term)
        if not (cached and np.array_equal(cached.vertices[:, :-1], vertices[:, :-1])):
            self.cache_basis(self.build_basis(term, vertices))
        return self._bases[term]

    def cache_basis(self, basis: Basis) -> None:
        """Make the latest `basis` the cached one of its term, which invalidates the previous."""
        if self._bases.get(basis.term) is not basis:
            self._bases[basis.term] = basis
            self._buffers[basis.term].reverse()

    def compute_values(self, bases: Sequence[Basis], weights: Sequence[np.ndarray]) -> np.ndarray:
        """Return the sum of some terms at the cells, as a new (n_blocks, CELL_BLOCK) array."""
        values = np.zeros_like(self._values)
        for basis, term_weights in zip(bases, weights, strict=True):
            add_basis_product(basis.coordinates, basis.indices, term_weights, values)
        return values

    def compute_score(
        self, bases: Sequence[Basis], weights: Sequence[np.ndarray], offset: np.ndarray, beta: float
    ) -> float:
        """Return `CellSet.compute_score` of some terms, plus the others' values in `offset`."""
        values, cell_set, integral = self._values, self._cell_set, 0.0
        values[...] = offset
        for basis, term_weights in zip(bases, weights, strict=True):
            add_basis_product(basis.coordinates, basis.indices, term_weights, values)
        if not cell_set.scoring.inverse_generated:  # then there is only one term
            vertices = bases[0].attach_weights(weights[0])
            integral = self.surface.box.integrate_rate(vertices, bases[0].simplices)
        return score_values(self._cells, values, cell_set.scoring, beta, integral, cell_set.sums)

    def compute_gradient(
        self, bases: Sequence[Basis], weights: Sequence[np.ndarray], beta: float
    ) -> np.ndarray:
        """Differentiate the latest `compute_score` by the concatenated `weights`."""
        scoring, box = self._cell_set.scoring, self.surface.box
        fill_score_gradient(
            self._cells, self._values, scoring, beta, self._cell_set.sums, self._gradient
        )
        gradient, start = np.zeros(sum(map(len, weights))), 0
        for basis in bases:
            add_transposed_product(
                basis.coordinates, basis.indices, self._gradient, gradient[start:]
            )
            start += len(basis.vertices)
        if not scoring.inverse_generated:
            vertices = bases[0].attach_weights(weights[0] - weights[0].max())
            moments = compute_integral_gradient(
                bases[0].simplices, vertices, box.log_jacobian_slopes, 0.0
            )
            gradient -= beta * scoring.n_events * moments / moments.sum()
        return gradient
