"""Unbiased quadrature rules on the unit cube, randomised independently for each posterior draw.

The error of a fixed rule is nearly the same in all draws, and so acts as a bias. These rules have
errors of zero mean. Their points follow the integrand of a few pilot draws, as in VEGAS.
"""

import numpy as np
import scipy  # loads scipy.stats on first use, which takes half a second

#: Bins of a pilot histogram along each dimension.
PILOT_BIN_COUNT = 64
#: The fraction of points that stay uniform, for draws that differ from the pilot draws.
_UNIFORM_FRACTION = 0.3
_BITS = 30


class RandomizedSobol:
    """A scrambled Sobol' point set, which gets a new digital shift at each use."""

    def __init__(self, point_count: int, dimension_count: int) -> None:
        engine = scipy.stats.qmc.Sobol(dimension_count, bits=_BITS, seed=0)
        digits = (engine.random(point_count) * 2**_BITS).astype(np.int32)
        # Neighbours in this order stay neighbours under a shift, which speeds up point location.
        self._digits = np.ascontiguousarray(digits[np.argsort(digits[:, 0])].T)

    def draw_points(self, rng: np.random.Generator) -> np.ndarray:
        """Return (dimension_count, point_count) points, each uniform on the open unit cube."""
        shifts = rng.integers(2**_BITS, size=(len(self._digits), 1), dtype=np.int32)
        return ((self._digits ^ shifts) + 0.5) / 2**_BITS


def fit_bin_edges(histograms: np.ndarray, bin_count: int) -> np.ndarray:
    """Return (..., bin_count + 1) edges of equally probable bins on [0, 1].

    The distribution is a mixture of a uniform one and `histograms` (..., PILOT_BIN_COUNT).

    Parameters
    ----------
    histograms
        Shape (..., PILOT_BIN_COUNT).
    bin_count
        Number of output bins.

    Returns
    -------
    np.ndarray
        Ascending edges, shape (..., bin_count + 1).
    """
    totals = np.maximum(histograms.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
    masses = (1 - _UNIFORM_FRACTION) * histograms / totals + _UNIFORM_FRACTION / PILOT_BIN_COUNT
    cdfs = np.cumsum(np.insert(masses, 0, 0.0, axis=-1), axis=-1)
    levels, knots = np.linspace(0, 1, bin_count + 1), np.linspace(0, 1, PILOT_BIN_COUNT + 1)
    return np.apply_along_axis(lambda cdf: np.interp(levels, cdf / cdf[-1], knots), -1, cdfs)


def transform_points(edges: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map (n,) `uniforms` through each row of (m, bins + 1) `edges`.

    Returns the (m, n) points and the Jacobian at each.

    Parameters
    ----------
    edges
        Bin edges, shape (m, bins + 1).
    uniforms
        Variates on [0, 1), shape (n,).
    """
    bin_count = edges.shape[1] - 1
    offsets, bins = np.modf(uniforms * bin_count)
    bins = bins.astype(np.intp)
    widths = np.diff(edges).take(bins, axis=1)
    return edges.take(bins, axis=1) + offsets * widths, widths * bin_count


def create_antithetic_rule(edges: np.ndarray, offset: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights of a rule with two mirrored nodes between each pair of `edges`.

    It is exact for linear functions, and unbiased if `offset` is uniform on [0, 1/2].

    Parameters
    ----------
    edges
        Shape (bins + 1,).
    offset
        Node offset as a fraction of the bin width.

    Returns
    -------
    tuple[np.ndarray, np.ndarray]
        Nodes and weights, both of shape (2 * bins,).
    """
    widths = np.diff(edges)
    nodes = edges[:-1, None] + widths[:, None] * np.array([offset, 1 - offset])
    return nodes.ravel(), np.repeat(widths / 2, 2)


def resample_rows(weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Return (m, k) flat indices into (m, n) `weights`, from each row's CDF at `uniforms`.

    Parameters
    ----------
    weights
        Non-negative, shape (m, n).
    uniforms
        Variates on [0, 1).

    Returns
    -------
    np.ndarray
        Flat indices, shape (m, k).
    """
    cdfs = np.cumsum(weights, axis=1)
    targets = cdfs[:, -1:] * uniforms
    indices = np.array([cdf.searchsorted(row) for cdf, row in zip(cdfs, targets, strict=True)])
    return indices + weights.shape[1] * np.arange(len(weights))[:, None]
