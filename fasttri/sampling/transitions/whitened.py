"""Moves that replace a whole term, while the terms that it is degenerate with compensate.

The moving term keeps its whitened weights z, and draws those of any new nodes from N(0, 1). Its
partners keep their residuals from their conditional mean, which is a shear of unit Jacobian. Every
point of a move has the log weight

    surrogate ln L + ln prior of the partners + ln (prior / approximation) of the moving term,

and the difference of two is the log acceptance ratio of a redraw, a removal or an addition.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm

from fasttri.kernels.whitening import Partners, transform_weights
from fasttri.sampling.surrogates.group import JointGaussian, TermGroup
from fasttri.sampling.surrogates.linear import Basis


class Point(NamedTuple):
    """One value of the moving term, with its partners' weights. `basis` is None if it is absent."""

    basis: Basis | None
    scale: float
    whitened: np.ndarray
    weights: np.ndarray
    partner_weights: np.ndarray  # concatenated
    score: float  # the surrogate's tempered ln L
    log_prior_ratio: float  # the rest of the log weight


class TermMoves:
    """Constructs the points that are reachable from the state of `group` by replacing `term`.

    Attributes
    ----------
    initial
        The point of the group's state.
    """

    def __init__(self, group: TermGroup, term: int) -> None:
        self._group, self._term, self._prior = group, term, group.surrogate.surface.terms[term]
        self._gaussian = gaussian = JointGaussian(group, [t for t in group.bases if t != term])
        slopes = gaussian.slopes
        if len(slopes):  # the transposed system avoids a change of memory order
            slopes = dtrsm(1.0, gaussian.root, slopes.T, side=1).T
        self._partners = Partners(
            np.ascontiguousarray(gaussian.root),
            gaussian.prior_precision,
            group.beta * slopes,
            group.targets - gaussian.center @ slopes,
            gaussian.weights.copy(),
        )
        if basis := group.bases.get(term):
            weights = group.weights[term]
            arrays = np.empty(len(weights)), weights, gaussian.weights
            log_ratio = self._transform_weights(basis, group.scales[term], True, arrays)
            self.initial = Point(basis, group.scales[term], *arrays, group.score, log_ratio)
        else:
            self.initial = self.create_reduced_point()

    def _transform_weights(
        self, basis: Basis, scale: float, is_whitening: bool, arrays: tuple[np.ndarray, ...]
    ) -> float:
        return transform_weights(
            self._prior.get_kernel_prior(scale), basis.vertices, basis.slopes, basis.gradient,
            self._partners, self._group.beta, is_whitening, *arrays,
        )  # fmt: skip

    def create_point(self, basis: Basis, scale: float, whitened: np.ndarray) -> Point:
        """Return the point at the positions of `basis`, at `scale`, and at z = `whitened`."""
        gaussian = self._gaussian
        arrays = whitened, np.empty(len(whitened)), np.empty(len(gaussian.weights))
        log_ratio = self._transform_weights(basis, scale, False, arrays)
        weights = [*gaussian.split_weights(arrays[2]), arrays[1]]
        score = self._group.compute_score([*gaussian.bases, basis], weights)
        return Point(basis, scale, *arrays, score, log_ratio)

    def draw_point(self, scale: float, retained: np.ndarray, rng: np.random.Generator) -> Point:
        """Draw the nodes from their prior. `retained` is the z of the first vertices."""
        vertices = self._prior.draw_positions(rng, self._prior.node_count_bounds[1])
        vertices, whitened = self._prior.sort_nodes(vertices), rng.standard_normal(len(vertices))
        whitened[: len(retained)] = retained
        return self.create_point(
            self._group.surrogate.build_basis(self._term, vertices), scale, whitened
        )

    def redraw_nodes(
        self, point: Point, scale: float, count: int, rng: np.random.Generator
    ) -> Point:
        """Replace up to `count` random nodes of `point` by draws from their prior.

        The larger of the two meshes has `count` nodes that the other lacks, which is symmetric.
        """
        assert point.basis
        prior, vertices = self._prior, point.basis.vertices
        corner_count, (min_count, max_count) = prior.box.n_corners, prior.node_count_bounds
        old_count, max_change = (
            len(vertices) - corner_count,
            min(count, (max_count - min_count) // 2 + 1),
        )
        new_count = old_count + int(rng.random() * (2 * max_change + 1)) - max_change
        if not min_count <= new_count <= max_count:
            new_count = old_count
        kept = np.arange(len(vertices))
        rng.shuffle(kept[corner_count:])
        kept = kept[: corner_count + max(max(old_count, new_count) - count, 0)]
        vertices = prior.append_nodes(vertices[kept], corner_count + new_count, rng)
        vertices[:, -1] = rng.standard_normal(len(vertices))  # z is sorted with its node
        vertices[: len(kept), -1] = point.whitened[kept]
        vertices = prior.sort_nodes(vertices)
        basis = self._group.surrogate.build_basis(self._term, vertices)
        return self.create_point(basis, scale, vertices[:, -1].copy())

    def create_reduced_point(self) -> Point:
        """Return the point without the moving term, which must have partners."""
        gaussian, weights = self._gaussian, self._partners.uncoupled_weights
        score = self._group.compute_score(gaussian.bases, gaussian.split_weights(weights))
        log_prior = weights @ gaussian.prior_precision @ weights / -2
        return Point(None, 0.0, np.empty(0), np.empty(0), weights, score, log_prior)

    def commit_point(self, point: Point) -> None:
        """Make `point` the state of the group."""
        self._gaussian.commit_weights(point.partner_weights, point.score)
        if point.basis:
            self._group.replace_term(point.basis, point.scale, point.weights)
