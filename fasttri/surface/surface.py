"""The log rate over the whole box: an intercept plus the sum of one or more terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fasttri.errors import FasttriError
from fasttri.kernels.sums import evaluate_rows
from fasttri.surface.box import Box
from fasttri.surface.term import Term
from fasttri.surface.weights import GaussianWeights, UniformWeights

#: Each term's corners, then its nodes, as (n, D + 1): position in the unit box, then weight.
Vertices = tuple[np.ndarray, ...]
INTERCEPT_KEY = "level"


def add_log_offset(vertices: Vertices, level: float) -> Vertices:
    """Return `vertices` with `level` added to every weight of the first term.

    Parameters
    ----------
    vertices
        One (n, D + 1) array of unit coordinates and weights per term.
    level
        The offset of the natural log of the rate.

    Returns
    -------
    Vertices
        The vertices; only the first array is a copy.
    """
    first_term = vertices[0].copy()
    first_term[:, -1] += level
    return (first_term, *vertices[1:])


class Surface:
    """A sum of piecewise-linear terms.

    Parameters
    ----------
    box
        The domain. Each term covers a subset of its axes.
    terms
        The one-axis terms, then the interactions.
    additive
        If True, the public API uses dicts of arrays keyed by term name, else plain arrays.
    """

    def __init__(self, box: Box, terms: Sequence[Term], additive: bool) -> None:
        self.box, self.terms, self.additive = box, tuple(terms), additive
        #: Whether the weights have a Gaussian prior. The intercept then has a flat prior.
        self.is_smooth = all(isinstance(term.weight_prior, GaussianWeights) for term in terms)
        #: The indices of the two-axis terms.
        self.interactions = [i for i, t in enumerate(terms) if additive and t.box.n_axes > 1]
        #: The keys of `hyper` that belong to the surface and not to a factor.
        self.hyper_names = (
            [INTERCEPT_KEY, *(f"scale_{term.name}" for term in terms)] if additive else []
        )

    def __call__(self, vertices: Vertices, unit_points: np.ndarray) -> np.ndarray:
        """Sum the terms at (m, D) `unit_points`; -inf outside the box."""
        values = np.zeros(len(unit_points))
        for term, term_vertices in zip(self.terms, vertices, strict=True):
            values += term.box.interpolate_surface(
                term_vertices, unit_points.take(term.box.columns, axis=1)
            )
        return values

    def join_terms(self, parts: Sequence[np.ndarray]) -> Vertices:
        """Return the state of the surface, given the (n, D + 1) vertices of each term."""
        return tuple(parts)

    def triangulate_terms(self, vertices: Vertices) -> list[np.ndarray]:
        """Triangulate each term and return its simplex records."""
        return [
            term.box.triangulate_vertices(term_vertices)
            for term, term_vertices in zip(self.terms, vertices, strict=True)
        ]

    def evaluate_blocks(
        self, vertices: Vertices, points: np.ndarray, boxes: np.ndarray, out: np.ndarray
    ) -> None:
        """Write the sum of the terms at packed points to `out` (n_blocks, BLOCK).

        Parameters
        ----------
        vertices
            The kernel vertices of each term.
        points, boxes
            The (n_blocks, D, BLOCK) unit points and the bounding boxes of their blocks.
        """
        first_simplices, *other_simplices = self.triangulate_terms(vertices)
        evaluate_rows(points, boxes, first_simplices, out)
        term_values = np.empty_like(out)
        for simplices in other_simplices:
            evaluate_rows(points, boxes, simplices, term_values)
            out += term_values

    def draw_from_prior(self, rng: np.random.Generator) -> tuple[Vertices, np.ndarray]:
        """Draw the vertices, without an intercept, and each term's scale from the prior."""
        draws = [term.draw_from_prior(rng) for term in self.terms]
        return self.join_terms([draw[0] for draw in draws]), np.array([draw[1] for draw in draws])

    def get_joint_update_groups(self) -> list[list[int]]:
        """Group the terms that are partly degenerate, for block updates.

        Returns
        -------
        list of list of int
            For each interaction, the indices of its two one-axis terms and of the interaction. Any
            remaining terms form a last group.
        """
        groups = [[*self.terms[index].box.columns.tolist(), index] for index in self.interactions]
        ungrouped = [
            index for index in range(len(self.terms)) if all(index not in s for s in groups)
        ]
        return [*groups, ungrouped] if ungrouped else groups

    def get_correlation_lengths(self) -> np.ndarray:
        """Return each axis's shortest correlation length, in unit coordinates and at most 1."""
        lengths = np.ones(self.box.n_axes)
        for term in self.terms:
            if isinstance(term.weight_prior, GaussianWeights):
                np.minimum.at(lengths, term.box.columns, term.weight_prior.lengths)
        return lengths

    def get_offset_bounds(self, vertices: Vertices) -> tuple[float, float]:
        """Return the largest decrease and increase of the log rate that the prior allows.

        They keep every weight in `vertices` within the prior bounds. Both are `inf` for a Gaussian
        prior.
        """
        if self.is_smooth:
            return np.inf, np.inf
        weight_prior, weights = self.terms[0].weight_prior, vertices[0][:, -1]
        assert isinstance(weight_prior, UniformWeights)
        return weights.min() - weight_prior.low, weight_prior.high - weights.max()

    def label_by_term(self, parts: Sequence[Any]) -> Any:
        """Return one value per term as a dict by term name, or the sole value of a single mesh."""
        names = (term.name for term in self.terms)
        return dict(zip(names, parts, strict=True)) if self.additive else parts[0]

    def parse_vertices(self, nodes: Any, corner_weights: Any, hyper: Any = None) -> Vertices:
        """Validate a user's state and convert it to kernel vertices.

        Parameters
        ----------
        nodes, corner_weights
            Shapes (k, D + 1) and (2^D,), in dicts by term name if the surface is additive.
        hyper
            On an additive surface its "level", the intercept, is added to the first term.

        Returns
        -------
        tuple of ndarray
            The (n, D + 1) vertices of each term.
        """
        if not self.additive:
            if isinstance(nodes, Mapping) or isinstance(corner_weights, Mapping):
                raise FasttriError(
                    "nodes and corner_weights must be arrays for one mesh; got a dict."
                )
            return (self.terms[0].box.build_vertices(nodes, corner_weights),)
        names = [term.name for term in self.terms]
        for argument in (nodes, corner_weights):
            if not (isinstance(argument, Mapping) and argument.keys() == set(names)):
                raise FasttriError(
                    "On the additive surface, nodes and corner_weights each map the name of every "
                    f"term to its array: {', '.join(names)}. For one mesh and plain arrays, set "
                    'surface = "paper".'
                    if names
                    else f"Without axes, nodes and corner_weights must be {{}}; got {argument!r}."
                )
        if not (isinstance(hyper, Mapping) and np.isfinite(hyper.get(INTERCEPT_KEY, np.nan))):
            raise FasttriError(
                f'On the additive surface, hyper must hold a finite "{INTERCEPT_KEY}"; '
                f"got {hyper!r}."
            )
        parts = [t.box.build_vertices(nodes[t.name], corner_weights[t.name]) for t in self.terms]
        return add_log_offset(self.join_terms(parts), hyper[INTERCEPT_KEY])
