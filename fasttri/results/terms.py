"""The draws of one term of a result's surface."""

from functools import cached_property

import numpy as np

from fasttri.surface.term import Term


class TermDraws:
    """Arrays are (chains, draws, ...). `nodes` holds those of all draws, as stored."""

    def __init__(
        self,
        term: Term,
        n_nodes: np.ndarray,
        nodes: np.ndarray,
        corner_weights: np.ndarray,
        scale: np.ndarray,
    ) -> None:
        self.name, self.axes, self.box = term.name, term.box.names, term.box
        #: The minimum and maximum number of free nodes that the prior allows.
        self.node_limits = term.node_count_bounds
        self.n_nodes, self._nodes, self.corner_weights = n_nodes, nodes, corner_weights
        #: The amplitude of the term's fluctuations; 0 for the uniform-prior mesh.
        self.scale = scale

    def __repr__(self) -> str:
        return f"TermDraws({self.name}, {self.n_nodes.mean():.0f} nodes on average)"

    @cached_property
    def _end_offsets(self) -> np.ndarray:
        return np.cumsum(self.n_nodes.T).reshape(self.n_nodes.shape[::-1]).T

    def nodes(self, chain: int, draw: int) -> np.ndarray:
        """Return one draw's free nodes, of shape (k, d + 1): position on `axes`, then weight.

        Parameters
        ----------
        chain, draw
            Zero-based indices.
        """
        end = self._end_offsets[chain, draw]
        return self._nodes[end - self.n_nodes[chain, draw] : end]

    @cached_property
    def _unit_nodes(self) -> np.ndarray:
        return self.box.build_vertices(self._nodes, np.zeros(self.box.n_corners))[
            self.box.n_corners :
        ]

    def vertices(self, chain: int, draw: int) -> np.ndarray:
        """Return one draw's corners, then nodes, in the unit coordinates of `box`.

        Parameters
        ----------
        chain, draw
            Zero-based indices.
        """
        end, corner_count = self._end_offsets[chain, draw], self.box.n_corners
        vertices = np.empty((corner_count + self.n_nodes[chain, draw], self.box.n_axes + 1))
        vertices[:corner_count, :-1] = self.box.corners
        vertices[:corner_count, -1] = self.corner_weights[chain, draw]
        vertices[corner_count:] = self._unit_nodes[end - self.n_nodes[chain, draw] : end]
        return vertices
