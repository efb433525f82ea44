"""A group of terms that move together, and the Gaussian approximation of their weights.

With the expansion of `surrogates.expansion`, the weights w have the precision U^T U = prior
precision + beta slopes slopes^T, and z = U (w - mean) is nearly standard normal.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from fasttri.sampling.state import State
from fasttri.sampling.surrogates.linear import Basis, LinearSurrogate


def factorize_gaussian(
    slopes: np.ndarray,
    gradient: np.ndarray,
    prior_precision: np.ndarray,
    targets: np.ndarray,
    beta: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return U, which is NaN if the factorisation fails, and U times the mean of the weights."""
    precision = slopes @ (beta * slopes).T + prior_precision
    center = beta * (gradient + slopes @ targets)
    if not len(center):
        return precision, center
    root, status = dpotrf(precision.T, overwrite_a=True)
    root = root * np.nan if status else root
    return root, dtrsv(root, center, trans=1)


class TermGroup:
    """The mutable `terms` of `state` at the inverse temperature `beta`, given its other terms.

    Attributes
    ----------
    bases, weights
        By term index. A removed term has neither.
    scales
        Of all terms.
    targets
        Those of the expansion, less the other terms' contribution.
    score
        The surrogate's tempered ln L.
    """

    def __init__(
        self, surrogate: LinearSurrogate, state: State, terms: Sequence[int], beta: float
    ) -> None:
        self.surrogate, self.beta, self._state = surrogate, float(beta), state
        present = [term for term in range(len(state.vertices)) if term != state.removed_term]
        # Whitening depends on the order of the nodes, so that must not depend on their history.
        vertices = {t: surrogate.surface.terms[t].sort_nodes(state.vertices[t]) for t in present}
        bases = {term: surrogate.get_basis(term, vertices[term]) for term in present}
        weights = {term: vertices[term][:, -1].copy() for term in present}
        self.bases = {term: bases.pop(term) for term in terms if term in present}
        self.weights, self.scales = {t: weights.pop(t) for t in self.bases}, state.scales.copy()
        self._offset = surrogate.compute_values([*bases.values()], [*weights.values()])
        self.targets = surrogate.expansion.targets - sum(
            weights[t] @ bases[t].slopes for t in bases
        )
        self.score = self.compute_score([*self.bases.values()], [*self.weights.values()])
        self._precisions: dict[int, np.ndarray] = {}

    def get_precision(self, term: int) -> np.ndarray:
        """Return the prior precision of the weights of `term`."""
        if term not in self._precisions:
            prior, vertices = self.surrogate.surface.terms[term], self.bases[term].vertices
            self._precisions[term] = prior.compute_precision(vertices, self.scales[term])[0]
        return self._precisions[term]

    def compute_score(self, bases: Sequence[Basis], weights: Sequence[np.ndarray]) -> float:
        """Return `score` if the group had `bases` and `weights`."""
        return self.surrogate.compute_score(bases, weights, self._offset, self.beta)

    def replace_term(self, basis: Basis, scale: float, weights: np.ndarray) -> None:
        """Set the positions, the scale and the weights of the term of `basis`."""
        term = basis.term
        self.bases[term], self.scales[term], self.weights[term] = basis, scale, weights
        self.surrogate.cache_basis(basis)
        self._precisions.pop(term, None)

    def create_state(self) -> State:
        """Return the initial state with the group's current terms."""
        vertices = list(self._state.vertices)
        for term, basis in self.bases.items():
            vertices[term] = basis.attach_weights(self.weights[term])
        return self._state._replace(vertices=tuple(vertices), scales=self.scales.copy())


class JointGaussian:
    """The approximation of the concatenated `weights` of some `terms` of `group`, possibly none.

    Attributes
    ----------
    root, center
        As from `factorize_gaussian`.
    """

    def __init__(self, group: TermGroup, terms: Sequence[int]) -> None:
        self._group, self._terms, self.bases = group, terms, [group.bases[t] for t in terms]
        edges = [0, *accumulate(len(basis.vertices) for basis in self.bases)]
        self._slices, size = [slice(*pair) for pair in pairwise(edges)], edges[-1]
        self.slopes, self.prior_precision = (
            np.empty((size, len(group.targets))),
            np.zeros((size, size)),
        )
        self.weights, gradient = np.empty(size), np.empty(size)
        for basis, rows in zip(self.bases, self._slices, strict=True):
            self.slopes[rows], gradient[rows] = basis.slopes, basis.gradient
            self.weights[rows] = group.weights[basis.term]
            self.prior_precision[rows, rows] = group.get_precision(basis.term)
        self.root, self.center = factorize_gaussian(
            self.slopes, gradient, self.prior_precision, group.targets, group.beta
        )

    def split_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return each term's part of the concatenated `weights`."""
        return [weights[rows] for rows in self._slices]

    def commit_weights(self, weights: np.ndarray, score: float) -> None:
        """Make the concatenated `weights`, and their `score`, those of the group."""
        self._group.weights.update(zip(self._terms, self.split_weights(weights), strict=True))
        self._group.score = score
