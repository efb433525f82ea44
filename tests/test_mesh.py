"""The compiled triangulation, against qhull."""

import numpy as np
import pytest
from scipy.spatial import Delaunay

from fasttri.kernels import mesh as meshes
from fasttri.model.settings import MeshSettings
from fasttri.model.terms import build_surface
from fasttri.surface.triangulation import compute_qhull_simplices

AXES = {"mass": (3, 100), "z": (0, 1.9), "q": (0.1, 1), "spin": (-1, 1)}


def make_box(n_axes, **options):
    settings = MeshSettings.parse({"axes": dict(list(AXES.items())[:n_axes]), **options})
    return build_surface(settings).box


def to_simplex_set(corners):
    return {tuple(sorted(row)) for row in corners.tolist()}


def get_simplex_set(mesh):
    return to_simplex_set(mesh.simplices[: mesh.sizes[meshes.N_SIMPLICES]]["corners"])


def draw_vertices(box, n_nodes, rng):
    # Within 1e-6 of a face, qhull cannot resolve the ties between that face's corners.
    points = np.vstack([box.corners, rng.uniform(0.01, 1, (n_nodes, box.n_axes)) ** 2])
    return np.column_stack([points, rng.normal(size=len(points))])


def test_2d_mesh_matches_scipy_in_physical_units(rng):
    box = make_box(2)
    for n_nodes in (1, 5, 30, 100):
        vertices = draw_vertices(box, n_nodes, rng)
        expected = Delaunay(box.from_unit(vertices[:, :2])).simplices
        assert to_simplex_set(box.triangulate_vertices(vertices)["corners"]) == to_simplex_set(
            expected
        )


def test_mesh_options_set_the_triangulation_coordinates(rng):
    vertices = draw_vertices(make_box(2), 30, rng)
    for options, lengths in [
        ({"unit_box": True}, [1, 1]),
        ({"log_axes": ["mass"]}, [np.log(100 / 3), 1.9]),
    ]:
        actual = make_box(2, **options).triangulate_vertices(vertices)["corners"]
        assert to_simplex_set(actual) == to_simplex_set(
            Delaunay(vertices[:, :2] * lengths).simplices
        )


@pytest.mark.parametrize("unit_box", [False, True])
@pytest.mark.parametrize("n_axes", [1, 2, 3, 4])
def test_incremental_updates_match_qhull(n_axes, unit_box, rng):
    box = make_box(n_axes, unit_box=unit_box)
    mesh = meshes.allocate_mesh(box.metric, 40)
    assert meshes.build(mesh, draw_vertices(box, 3, rng), box.corner_simplices)
    for _ in range(300):
        previous_simplices, n_vertices = get_simplex_set(mesh), mesh.sizes[meshes.N_VERTICES]
        n_nodes = n_vertices - box.n_corners
        move = (
            rng.choice(["birth", "death", "shift"])
            if 0 < n_nodes < 40
            else "shift"
            if n_nodes
            else "birth"
        )
        vertex = n_vertices if move == "birth" else rng.integers(box.n_corners, n_vertices)
        if move != "birth":
            assert meshes.remove(mesh, vertex)
        if move != "death":
            mesh.vertices[vertex] = draw_vertices(box, 1, rng)[-1]
            assert meshes.insert(mesh, vertex)
        if rng.random() < 0.3:
            meshes.undo(mesh)
            assert get_simplex_set(mesh) == previous_simplices
        else:
            if move == "death":
                meshes.drop_vertex(mesh, vertex)
            mesh.sizes[meshes.N_VERTICES] += move == "birth"
            meshes.commit(mesh)
        vertices = mesh.vertices[: mesh.sizes[meshes.N_VERTICES]]
        assert get_simplex_set(mesh) == to_simplex_set(
            compute_qhull_simplices(vertices, box.metric)["corners"]
        )


def test_boundary_node_falls_back_to_qhull():
    box = make_box(2)
    vertices = box.build_vertices([[3, 0.95, 4.0]], np.zeros(4))
    assert not meshes.build(box.get_mesh_workspace(1), vertices, box.corner_simplices)
    assert box.interpolate_surface(vertices, box.parse_unit_points([[3, 0.475]])) == pytest.approx(
        2.0
    )
