"""A piecewise-linear surface on the Delaunay triangulation of any points, by qhull."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull, QhullError

from fasttri.errors import FasttriError
from fasttri.kernels.integral import compute_log_integrals, draw_points
from fasttri.kernels.simplex import BOUNDARY_TOLERANCE, interpolate, shape_all, simplex_dtype

#: The tie-breaking skew of the lifting paraboloid, relative to its height over the box.
_SKEW = 1e-9
#: The maximum shear between two axes. It applies only if their lengths differ greatly.
_MAX_SHEAR = 1e-4
#: A lifted facet is vertical if the downward component of its normal is below this.
_VERTICAL_TOLERANCE = 1e-13
_MAX_LEAF_SIMPLICES = 64
_MAX_LEAF_POINTS = 500


def build_tie_breaking_metric(lengths: np.ndarray) -> np.ndarray:
    """Return the (D, D) quadratic form of squared distances in a box with sides `lengths`.

    It acts on unit coordinates. Cospherical points, such as a box's corners, have many Delaunay
    triangulations. A small, fixed, irrational skew selects one, so that the mesh depends only on
    the set of points.
    """
    relative_lengths = lengths / lengths.max(initial=0)
    rank = np.arange(1, len(lengths) + 1)
    perturbation = 1 + np.sqrt(np.outer(rank, rank) + np.pi) % 1
    metric = -perturbation * np.minimum(
        _SKEW, _MAX_SHEAR * np.outer(relative_lengths, relative_lengths)
    )
    np.fill_diagonal(metric, relative_lengths**2 * (1 + _SKEW * perturbation.diagonal()))
    return metric


def compute_qhull_simplices(vertices: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Compute the Delaunay triangulation as the lower convex hull of the lifted points.

    Parameters
    ----------
    vertices
        Shape (n, D + 1): unit position, then weight.
    metric
        The (D, D) quadratic form of the lifting paraboloid.

    Returns
    -------
    ndarray
        One record per non-degenerate simplex.
    """
    order = np.lexsort(vertices.T[::-1])  # makes qhull's rounding independent of input order
    points = vertices[order, :-1]
    heights = np.einsum("ni,ij,nj->n", points, metric, points)
    # A high apex keeps the hull full-dimensional even if there is only one simplex.
    apex = np.append(points.mean(axis=0), 2 * heights.max() + 1)
    try:
        hull = ConvexHull(
            np.vstack([np.column_stack([points, heights]), apex]), qhull_options="Q12"
        )
    except QhullError:
        raise FasttriError(
            f"vertices must span {points.shape[1]} dimensions; got a plane of fewer dimensions."
        ) from None
    lower = (hull.equations[:, -2] < -_VERTICAL_TOLERANCE) & (hull.simplices < len(points)).all(
        axis=1
    )
    equations = hull.equations[lower]
    simplices = np.zeros(len(equations), simplex_dtype(points.shape[1]))
    simplices["corners"] = order[hull.simplices[lower]]
    simplices["axes"] = np.arange(points.shape[1])
    simplices["plane"] = np.delete(equations, -2, axis=1) / -equations[:, -2:-1]
    shape_all(simplices, vertices)
    return simplices[simplices["alive"] == 1]


def parse_points(points: ArrayLike, n_axes: int) -> np.ndarray:
    """Validate `points` and return a float array of shape (m, `n_axes`), without NaN.

    Parameters
    ----------
    points
        An (m, n_axes) array, one point, or (m,) values if `n_axes` is 1.
    n_axes
        The number of axes.

    Returns
    -------
    np.ndarray
        The (m, n_axes) points.
    """
    array = np.asarray(points, dtype=float)
    if array.ndim == 1 and n_axes in (1, len(array)):
        array = array[:, None] if n_axes == 1 else array[None]
    if array.ndim != 2 or array.shape[1] != n_axes:
        raise FasttriError(f"Points must have shape (m, {n_axes}), not {array.shape}.")
    if np.isnan(array).any():
        raise FasttriError(f"The points contain NaN in {np.isnan(array).sum()} coordinates.")
    return array


def _interpolate_by_bisection(
    simplices: np.ndarray, vertices: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Bisect the points recursively, so that `interpolate` scans only nearby simplices."""
    values = np.full(len(points), -np.inf)
    if len(simplices) > _MAX_LEAF_SIMPLICES and len(points) > _MAX_LEAF_POINTS:
        keys = points[:, np.ptp(points[:: len(points) // 64], axis=0).argmax()]
        median = np.median(keys[:: len(keys) // 64])
        if 0 < np.count_nonzero(left := keys < median) < len(points):
            for rows in (np.flatnonzero(left), np.flatnonzero(~left)):
                subset = np.take(points, rows, axis=0)
                low, high = np.array([(x.min(), x.max()) for x in subset.T]).T
                separations = np.maximum(simplices["low"] - high, low - simplices["high"])
                candidates = simplices[(separations <= BOUNDARY_TOLERANCE).all(axis=1)]
                values[rows] = _interpolate_by_bisection(candidates, vertices, subset)
            return values
    if len(simplices):
        interpolate(simplices, vertices, points, values)
    return values


class Triangulation:
    """A piecewise-linear surface on a Delaunay triangulation, for any D >= 1.

    Parameters
    ----------
    vertices, weights
        The (n, D) positions and the (n,) values of the surface there.

    Attributes
    ----------
    records, unit_vertices
        The simplex records and the (n, D + 1) unit vertices, as the kernels take them.
    origin, lengths
        The (D,) lower corner and side lengths of the bounding box.
    """

    def __init__(self, vertices: ArrayLike, weights: ArrayLike) -> None:
        self.vertices = np.array(vertices, dtype=float)
        self.weights = np.array(weights, dtype=float)
        if self.vertices.ndim != 2 or self.weights.shape != self.vertices.shape[:1]:
            raise FasttriError(
                "Vertices must have shape (n, D) and weights (n,), "
                f"not {self.vertices.shape} and {self.weights.shape}."
            )
        if not (np.isfinite(self.vertices).all() and np.isfinite(self.weights).all()):
            raise FasttriError(
                "Vertices and weights must be finite; got "
                f"{(~np.isfinite(self.vertices)).sum()} non-finite coordinates and "
                f"{(~np.isfinite(self.weights)).sum()} non-finite weights."
            )
        n_vertices, self.n_axes = self.vertices.shape
        if not 0 < self.n_axes < n_vertices or not np.ptp(self.vertices, axis=0).all():
            raise FasttriError(
                f"The vertices do not span {self.n_axes} dimensions; "
                f"got an array of shape {self.vertices.shape}."
            )
        self.origin, self.lengths = self.vertices.min(axis=0), np.ptp(self.vertices, axis=0)
        unit = (self.vertices - self.origin) / self.lengths
        self.unit_vertices = np.ascontiguousarray(np.column_stack([unit, self.weights]))
        self.records = compute_qhull_simplices(
            self.unit_vertices, build_tie_breaking_metric(self.lengths)
        )

    @property
    def simplices(self) -> np.ndarray:
        """The (n_simplices, D + 1) indices into `vertices` of each simplex."""
        return self.records["corners"]

    def __call__(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the surface at (m, D) `points`; -inf outside the convex hull."""
        unit = np.clip((parse_points(points, self.n_axes) - self.origin) / self.lengths, -1, 2)
        return _interpolate_by_bisection(
            self.records, self.unit_vertices, np.ascontiguousarray(unit)
        )

    def _compute_log_integrals(self) -> np.ndarray:
        return compute_log_integrals(self.records, self.unit_vertices, np.zeros(self.n_axes))

    def log_integral(self) -> float:
        """Compute ln of the integral of exp(surface) over the convex hull (Eq. A4)."""
        simplex_log_integrals = self._compute_log_integrals()
        max_log_integral = simplex_log_integrals.max()
        return float(
            max_log_integral
            + np.log(np.exp(simplex_log_integrals - max_log_integral).sum())
            + np.log(self.lengths).sum()
        )

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> np.ndarray:
        """Draw exact samples from the density proportional to exp(surface).

        Parameters
        ----------
        n
            The sample count.
        rng
            A generator or a seed.

        Returns
        -------
        ndarray of shape (n, D)
        """
        rng = np.random.default_rng(rng)
        simplex_log_integrals = self._compute_log_integrals()
        masses = np.exp(simplex_log_integrals - simplex_log_integrals.max())
        simplex_indices = rng.choice(len(masses), n, p=masses / masses.sum())
        points = draw_points(self.simplices[simplex_indices], self.unit_vertices, rng)
        return np.clip(self.origin + self.lengths * points, self.origin, self.vertices.max(axis=0))
