"""One mesh over some of the axes, with its prior."""

import threading

import numpy as np

from fasttri.kernels.prior import MeshPrior, fill_precision
from fasttri.surface.box import Box
from fasttri.surface.weights import GaussianWeights, UniformWeights


class Term:
    """One mesh of a surface, with a uniform prior on the node count and the unit positions.

    Parameters
    ----------
    name, box
        The name and the domain of the term.
    nodes
        The minimum and maximum node count.
    weight_prior
        The prior distribution of the weights.
    """

    def __init__(
        self,
        name: str,
        box: Box,
        nodes: tuple[int, int],
        weight_prior: UniformWeights | GaussianWeights,
    ) -> None:
        self.name, self.box, self.node_count_bounds, self.weight_prior = (
            name,
            box,
            nodes,
            weight_prior,
        )
        self._extents = np.ptp(box.corner_vertices, axis=0)
        self._thread_priors: dict[int, MeshPrior] = {}

    def __getstate__(self) -> dict:
        return self.__dict__ | {"_thread_priors": {}}

    def get_kernel_prior(self, scale: float) -> MeshPrior:
        """Return the kernel form of the prior at `scale`. Its arrays are reused per thread."""
        if (thread := threading.get_ident()) not in self._thread_priors:
            self._thread_priors[thread] = self.weight_prior.create_kernel_prior(
                self.node_count_bounds, self.box.n_axes, 1.0
            )
        prior = self._thread_priors[thread]
        return MeshPrior(*prior[:4], float(scale), *prior[5:])

    def compute_precision(self, vertices: np.ndarray, scale: float) -> tuple[np.ndarray, float]:
        """Return the (n, n) precision of the Gaussian weights, and ln det of their covariance."""
        prior, n_vertices = self.get_kernel_prior(scale), len(vertices)
        log_determinant = fill_precision(prior, vertices, n_vertices)
        return prior.precision[:n_vertices, :n_vertices].copy(), log_determinant

    def sort_nodes(self, vertices: np.ndarray) -> np.ndarray:
        """Return `vertices` with the nodes in the order of their first coordinate."""
        keys = vertices[:, 0].copy()
        keys[: self.box.n_corners] = -np.inf
        return vertices.take(keys.argsort(kind="stable"), axis=0)

    def draw_positions(self, rng: np.random.Generator, max_nodes: int) -> np.ndarray:
        """Draw (n, D + 1) vertices of weight 0, with at most `max_nodes` nodes.

        Parameters
        ----------
        rng
            The random number generator.
        max_nodes
            The maximum node count, inclusive.

        Returns
        -------
        np.ndarray
            The (n, D + 1) vertices in unit coordinates, corners first.
        """
        min_nodes, corners = self.node_count_bounds[0], self.box.corner_vertices
        vertex_count = len(corners) + min_nodes + int(rng.random() * (max_nodes - min_nodes + 1))
        return self.append_nodes(corners, vertex_count, rng)

    def append_nodes(
        self, vertices: np.ndarray, vertex_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `vertices`, followed by nodes of weight 0 from the prior up to `vertex_count`."""
        extended = rng.random((vertex_count, vertices.shape[1])) * self._extents
        extended += self.box.corner_vertices[0]
        extended[: len(vertices)] = vertices
        return extended

    def draw_weights(
        self, vertices: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw (n,) weights from the prior, given the positions in `vertices` and `scale`.

        Parameters
        ----------
        vertices
            The (n, D + 1) unit coordinates and weights.
        scale
            The scale of the Gaussian weight prior.
        rng
            The random number generator.

        Returns
        -------
        np.ndarray
            The (n,) weights.
        """
        if isinstance(self.weight_prior, UniformWeights):
            return rng.uniform(self.weight_prior.low, self.weight_prior.high, len(vertices))
        cholesky_factor = np.linalg.cholesky(self.compute_precision(vertices, scale)[0])
        return np.linalg.solve(cholesky_factor.T, rng.standard_normal(len(vertices)))

    def compute_log_prior(self, vertices: np.ndarray, scale: float) -> float:
        """Compute the log prior density of `vertices` and ln(`scale`), up to a constant.

        Positions are measured in units of the mesh's extent, so their density is 1.

        Parameters
        ----------
        vertices
            The (n, D + 1) unit coordinates and weights.
        scale
            The scale of the Gaussian weight prior.

        Returns
        -------
        float
            The natural log of the density.
        """
        weights, n_vertices = vertices[:, -1], len(vertices)
        if isinstance(self.weight_prior, UniformWeights):
            return -n_vertices * np.log(self.weight_prior.high - self.weight_prior.low)
        precision, log_determinant = self.compute_precision(vertices, scale)
        exponent = weights @ precision @ weights + log_determinant + n_vertices * np.log(2 * np.pi)
        return self.weight_prior.compute_scale_log_prior(scale) - exponent / 2

    def draw_from_prior(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Draw (n, D + 1) vertices and a scale from the prior."""
        vertices, scale = (
            self.draw_positions(rng, self.node_count_bounds[1]),
            self.weight_prior.draw_scale(rng),
        )
        vertices[:, -1] = self.draw_weights(vertices, scale, rng)
        return vertices, scale
