"""Chain states, segments and acceptance counts, which pass between the parent and its workers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fasttri.kernels.moves import MOVE_NAMES
from fasttri.likelihood.likelihood import Evaluation
from fasttri.surface.surface import Surface, Vertices

#: The rows of the acceptance counts; these names are stored keys. A move of several terms is
#: counted under the first of them. The "walk" rows count the exact delayed-acceptance tests.
ACCEPTANCE_NAMES = (
    *MOVE_NAMES, "subchain", "hyper step", "mesh walk", "hyper walk",
    "joint weights", "scale", "redraw",
)  # fmt: skip


def create_acceptance_counts(n_terms: int) -> np.ndarray:
    """Return zeros of shape (n_terms, len(ACCEPTANCE_NAMES), 2), for (proposed, accepted).

    A surface without terms has one row, for the hyperparameters.
    """
    return np.zeros((max(n_terms, 1), len(ACCEPTANCE_NAMES), 2), np.int64)


class State(NamedTuple):
    """One point of a chain. A free intercept is integrated out, so it is not part of the state.

    Attributes
    ----------
    vertices
        For each term, an array of shape (n_vertices, n_axes + 1): positions, then the weight.
    hyper
        The sampled hyperparameters, of shape (n_free,).
    scales
        The scale of each term's Gaussian prior, of shape (n_terms,); 0 for a uniform prior.
    removed_term
        The index of the interaction that a reduced chain lacks. Its weights are all zero.
    """

    vertices: Vertices
    hyper: np.ndarray
    scales: np.ndarray
    removed_term: int | None = None

    def remove_term(self, surface: Surface, index: int) -> "State":
        """Return the state without the interaction `surface.terms[index]`."""
        vertices = list(self.vertices)
        vertices[index] = surface.terms[index].box.corner_vertices.copy()
        return self._replace(vertices=tuple(vertices), removed_term=index)


class Segment(NamedTuple):
    """Consecutive draws of one chain, as one task returns them.

    Attributes
    ----------
    states, evaluations
        The state of each draw, and its likelihood at the drawn intercept.
    intercepts
        Of shape (n_draws,); 0 if the weights include the intercept.
    monitored
        The log rate at the probe points, of shape (n_draws, n_probes).
    acceptance_counts
        As from `create_acceptance_counts`.
    jumps
        The log ratios of the proposed jumps, by the index of their interaction's term.
    """

    states: list[State]
    intercepts: np.ndarray
    evaluations: list[Evaluation]
    monitored: np.ndarray
    acceptance_counts: np.ndarray
    jumps: dict[int, list[float]]

    @classmethod
    def concatenate(cls, segments: Sequence["Segment"]) -> "Segment":
        """Return consecutive `segments` of one chain as a single segment."""
        return cls(
            [state for segment in segments for state in segment.states],
            np.concatenate([segment.intercepts for segment in segments]),
            [evaluation for segment in segments for evaluation in segment.evaluations],
            np.concatenate([segment.monitored for segment in segments]),
            np.sum([segment.acceptance_counts for segment in segments], axis=0),
            {
                term: [ratio for segment in segments for ratio in segment.jumps[term]]
                for term in segments[0].jumps
            },
        )
