"""The two prior distributions of a mesh's weights. `kernels.prior` evaluates them."""

import math
from dataclasses import dataclass

import numpy as np

from fasttri.kernels.prior import MeshPrior
from fasttri.kernels.simd import VECTOR_BYTES, allocate_aligned


@dataclass(frozen=True)
class UniformWeights:
    """Independent uniform weights between `low` and `high`, as in Tenorio et al."""

    low: float
    high: float

    def draw_scale(self, rng: np.random.Generator) -> float:
        """Return 0, since this prior has no scale."""
        return 0.0

    def create_kernel_prior(self, nodes: tuple[int, int], n_axes: int, scale: float) -> MeshPrior:
        """Create the kernel form of the prior, for node counts within `nodes`.

        Parameters
        ----------
        nodes
            The minimum and maximum node count.
        n_axes
            The number of axes.
        scale
            The scale of a Gaussian weight prior; a uniform prior ignores it.

        Returns
        -------
        MeshPrior
            The prior as the kernels take it.
        """
        unused = np.empty((0, 0))
        return MeshPrior(*nodes, self.low, self.high, 0.0, unused, unused, unused)


@dataclass(frozen=True)
class GaussianWeights:
    """A Gaussian process: a quadratic trend plus fluctuations with a log-normal scale.

    Attributes
    ----------
    lengths
        The correlation length of each axis, in unit coordinates.
    slopes, curvatures
        The standard deviations of the trend's coefficients on each axis.
    median_scale, scale_width
        The median of the scale, and the standard deviation of its logarithm.
    """

    lengths: tuple[float, ...]
    slopes: tuple[float, ...]
    curvatures: tuple[float, ...]
    median_scale: float
    scale_width: float

    def draw_scale(self, rng: np.random.Generator) -> float:
        """Draw a scale from its log-normal prior."""
        return self.median_scale * np.exp(self.scale_width * rng.standard_normal())

    def compute_scale_log_prior(self, scale: float) -> float:
        """Return the log prior density of ln(`scale`), up to a constant."""
        return -0.5 * (math.log(scale / self.median_scale) / self.scale_width) ** 2

    def create_kernel_prior(self, nodes: tuple[int, int], n_axes: int, scale: float) -> MeshPrior:
        """Create the kernel form of the prior, with a workspace for `nodes[1]` nodes.

        Parameters
        ----------
        nodes
            The minimum and maximum node count.
        n_axes
            The number of axes.
        scale
            The scale of a Gaussian weight prior; a uniform prior ignores it.

        Returns
        -------
        MeshPrior
            The prior as the kernels take it.
        """
        simd_width = VECTOR_BYTES // 8
        capacity = ((2**n_axes + nodes[1]) // simd_width + 1) * simd_width
        shape = np.array([np.reciprocal(self.lengths), self.slopes, self.curvatures])
        workspace = allocate_aligned((capacity, capacity)), allocate_aligned((2, capacity))
        return MeshPrior(*nodes, -np.inf, np.inf, scale, shape, *workspace)
