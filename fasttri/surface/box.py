"""The domain of a mesh and its map to the unit coordinates that the kernels use."""

import itertools
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError
from fasttri.kernels import mesh as meshes
from fasttri.kernels.integral import compute_log_integrals
from fasttri.kernels.simplex import interpolate
from fasttri.surface.triangulation import (
    build_tie_breaking_metric,
    compute_qhull_simplices,
    parse_points,
)


class Box:
    """Map the axes to [0, 1]^D and triangulate vertices in those coordinates.

    Parameters
    ----------
    axes
        The (low, high) bounds of each axis, by name.
    offsets
        An axis listed here is transformed to ln(x + offset).
    unit_box, units
        Before triangulation, each axis is divided by its length if `unit_box`, else by `units`.
    columns
        The indices of the axes in a parent box.
    margins
        The extension of the mesh past both bounds of each axis, in unit coordinates.
    stretches
        An axis with a value above 0 here is transformed to asinh(x / stretch).
    """

    def __init__(
        self,
        axes: Mapping[str, ArrayLike],
        offsets: Mapping[str, float],
        unit_box: bool = False,
        units: ArrayLike = 1.0,
        columns: Sequence[int] = (),
        margins: ArrayLike = 0.0,
        stretches: Mapping[str, float] | None = None,
    ) -> None:
        self.names = tuple(axes)
        self.n_axes, self.n_corners = len(self.names), 2 ** len(self.names)
        self.columns = np.array(columns or range(self.n_axes), int)
        self.bounds = np.array(list(axes.values()), float).reshape(-1, 2)
        self.logarithmic = np.array([name in offsets for name in self.names], bool)
        self.offsets = np.array([offsets.get(name, 0.0) for name in self.names])
        self.stretches = np.array([(stretches or {}).get(name, 0.0) for name in self.names])
        self._origin, end = self._apply_transform(self.bounds.T)
        self.lengths = end - self._origin
        self.metric = build_tie_breaking_metric(
            np.ones_like(end) if unit_box else self.lengths / units
        )
        self.margins = np.zeros(self.n_axes) + np.asarray(margins, float)
        ends = np.array([0.0 - self.margins, 1.0 + self.margins])
        self.corners = np.array(list(itertools.product(*ends.T)))
        #: The (D, 2) bounds of the mesh, margins included, in physical units.
        self.reach = np.where(self.margins[:, None], self._invert_transform(ends).T, self.bounds)
        #: The (2**D, D + 1) vertices of the box without nodes, with weights of 0.
        self.corner_vertices = np.pad(self.corners, ((0, 0), (0, 1)))
        # ln of the volume element is log_volume + tilt . (unit position), unless an axis is
        # stretched. Only populations have such axes, and their injections give the integral.
        self.log_jacobian_slopes = self.lengths * self.logarithmic
        self.log_volume = np.log(self.lengths).sum() + self._origin @ self.logarithmic
        self._thread_meshes: dict[int, meshes.Mesh] = {}

    @cached_property
    def corner_simplices(self) -> np.ndarray:
        """The simplices of `corner_vertices`."""
        return self._triangulate_with_qhull(self.corner_vertices)

    def __getstate__(self) -> dict:
        return self.__dict__ | {"_thread_meshes": {}}

    def select_axes(
        self, names: Sequence[str], units: ArrayLike = 1.0, margins: ArrayLike = 0.0
    ) -> "Box":
        """Return the box of the axes in `names`, with the same unit coordinates.

        Parameters
        ----------
        names
            The axes to select, in order.
        units, margins
            As for `Box`; a scalar or one value per selected axis.

        Returns
        -------
        Box
            The box with `len(names)` axes.
        """
        columns = [self.names.index(name) for name in names]
        offsets = {self.names[c]: self.offsets[c] for c in columns if self.logarithmic[c]}
        axes = dict(zip(names, self.bounds[columns], strict=True))
        stretches = dict(zip(names, self.stretches[columns], strict=True))
        return Box(axes, offsets, False, units, columns, margins, stretches)

    def _apply_transform(self, points: np.ndarray) -> np.ndarray:
        for axis in self.stretches.nonzero()[0]:
            points = points.astype(float)
            points[..., axis] = np.arcsinh(points[..., axis] / self.stretches[axis])
        if not self.logarithmic.any():
            return points
        with np.errstate(divide="ignore"):
            return np.where(
                self.logarithmic, np.log(np.maximum(points + self.offsets, 0.0)), points
            )

    def _invert_transform(self, unit: np.ndarray) -> np.ndarray:
        points = self._origin + unit * self.lengths
        for axis in self.stretches.nonzero()[0]:
            points[..., axis] = self.stretches[axis] * np.sinh(points[..., axis])
        return np.exp(points, out=points, where=self.logarithmic) - self.offsets

    def to_unit(self, points: np.ndarray) -> np.ndarray:
        """Convert (m, D) `points` from physical to unit coordinates."""
        return (self._apply_transform(points) - self._origin) / self.lengths

    def scale_axis(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return the unit coordinates of `values` that lie within the range of the axis `name`.

        Parameters
        ----------
        name
            The name of the axis.
        values
            The (n,) values, in physical units.

        Returns
        -------
        np.ndarray
            The (n,) unit coordinates.
        """
        axis = self.names.index(name)
        if self.logarithmic[axis]:
            values = np.log(values + self.offsets[axis])
        elif self.stretches[axis]:
            values = np.arcsinh(values / self.stretches[axis])
        return (values - self._origin[axis]) / self.lengths[axis]

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Convert (m, D) `unit` coordinates to physical ones, clipped to the mesh bounds."""
        return np.clip(self._invert_transform(unit), *self.reach.T)

    def extend_bins_to_margins(self, bins: np.ndarray) -> np.ndarray:
        """Extend equal-probability bins to the margins of the mesh.

        Parameters
        ----------
        bins
            Edges of shape (parent axes, n + 1), in unit coordinates.

        Returns
        -------
        ndarray of shape (D, n + 1)
            Edges that cover the whole mesh.
        """
        quantiles, edges = np.linspace(0, 1, bins.shape[1]), []
        for axis_edges, margin in zip(bins[self.columns], self.margins, strict=True):
            cumulative = (margin + quantiles) / (1 + 2 * margin)
            extended_edges = np.interp(
                quantiles, [0, *cumulative, 1], [-margin, *axis_edges, 1 + margin]
            )
            edges.append(extended_edges if margin else axis_edges)
        return np.array(edges)

    def build_vertices(self, nodes: ArrayLike, corner_weights: ArrayLike) -> np.ndarray:
        """Validate a user's state and convert it to kernel vertices.

        Parameters
        ----------
        nodes
            Shape (k, D + 1): position in physical units, then weight.
        corner_weights
            Shape (2^D,).

        Returns
        -------
        ndarray of shape (2^D + k, D + 1)
            The corners, then the nodes, in unit coordinates.
        """
        nodes = np.asarray([] if nodes is None else nodes, dtype=float)
        corner_weights = np.asarray(corner_weights, dtype=float).ravel()
        if nodes.ndim == 1 and nodes.size in (0, self.n_axes + 1):
            nodes = nodes.reshape(-1, self.n_axes + 1)
        if nodes.shape[1:] != (self.n_axes + 1,) or len(corner_weights) != self.n_corners:
            raise FasttriError(
                f"Expected nodes of shape (k, {self.n_axes + 1}) and {self.n_corners} corner "
                f"weights, not {nodes.shape} and {len(corner_weights)}."
            )
        vertices = np.empty((self.n_corners + len(nodes), self.n_axes + 1))
        vertices[: self.n_corners, :-1] = self.corners
        vertices[: self.n_corners, -1] = corner_weights
        vertices[self.n_corners :, :-1] = self.to_unit(nodes[:, :-1])
        vertices[self.n_corners :, -1] = nodes[:, -1]
        out_of_bounds = (nodes[:, :-1] < self.reach[:, 0]) | (nodes[:, :-1] > self.reach[:, 1])
        if not np.isfinite(vertices).all() or out_of_bounds.any():
            raise FasttriError(
                f"Nodes must lie in the box {self.reach.tolist()}, and weights must be finite; "
                f"got {out_of_bounds.sum()} coordinates outside the box and "
                f"{(~np.isfinite(vertices)).sum()} non-finite values."
            )
        np.clip(vertices[:, :-1], self.corners[0], self.corners[-1], out=vertices[:, :-1])
        return vertices

    def extract_nodes(self, vertices: np.ndarray) -> np.ndarray:
        """Return the (k, D + 1) free nodes of kernel `vertices`, in physical units."""
        free_vertices = vertices[self.n_corners :]
        return np.column_stack([self.from_unit(free_vertices[:, :-1]), free_vertices[:, -1]])

    def get_mesh_workspace(self, max_nodes: int) -> meshes.Mesh:
        """Return this thread's reusable mesh workspace, with capacity for `max_nodes`."""
        mesh = self._thread_meshes.get(threading.get_ident())
        if mesh is None or len(mesh.vertices) <= self.n_corners + max_nodes:
            mesh = self._thread_meshes[threading.get_ident()] = meshes.allocate_mesh(
                self.metric, max_nodes
            )
        return mesh

    def triangulate_vertices(self, vertices: np.ndarray) -> np.ndarray:
        """Triangulate (n, D + 1) kernel `vertices` and return the simplex records."""
        mesh = self.get_mesh_workspace(len(vertices))
        if meshes.build(mesh, vertices, self.corner_simplices):
            # `take` copies whole records, and is ten times as fast as `copy`.
            return mesh.simplices.take(np.arange(mesh.sizes[meshes.N_SIMPLICES]))
        return self._triangulate_with_qhull(vertices)  # boundary or coincident nodes

    def _triangulate_with_qhull(self, vertices: np.ndarray) -> np.ndarray:
        simplices = compute_qhull_simplices(vertices, self.metric)
        simplices["axes"] = self.columns
        return simplices

    def parse_unit_points(self, points: ArrayLike) -> np.ndarray:
        """Validate (m, D) `points` and convert them to contiguous unit coordinates."""
        return np.ascontiguousarray(np.clip(self.to_unit(parse_points(points, self.n_axes)), -1, 2))

    def interpolate_surface(self, vertices: np.ndarray, unit_points: np.ndarray) -> np.ndarray:
        """Interpolate kernel `vertices` at (m, D) `unit_points`; -inf outside the mesh.

        Parameters
        ----------
        vertices
            The (n, D + 1) unit coordinates and weights.
        unit_points
            The (m, D) query points, in unit coordinates.

        Returns
        -------
        np.ndarray
            The (m,) values of the surface.
        """
        values = np.empty(len(unit_points))
        interpolate(self.triangulate_vertices(vertices), vertices, unit_points, values)
        return values

    def integrate_rate(self, vertices: np.ndarray, simplices: np.ndarray) -> float:
        """Integrate exp(surface) over the box, in physical units (Eq. A4).

        Parameters
        ----------
        vertices
            The (n, D + 1) unit coordinates and weights.
        simplices
            The (n_simplices, D + 1) vertex indices.

        Returns
        -------
        float
            The integral; inf on overflow.
        """
        assert not self.stretches.any()
        simplex_log_integrals = (
            compute_log_integrals(simplices, vertices, self.log_jacobian_slopes) + self.log_volume
        )
        with np.errstate(over="ignore"):
            return float(np.exp(simplex_log_integrals).sum())
