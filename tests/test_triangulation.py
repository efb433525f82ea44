import itertools

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import LinearNDInterpolator

import fasttri
from fasttri import FasttriError, Triangulation


def compute_exact_log_integral(vertices, weights):
    """Evaluate Eq. A5 at 700 digits to avoid cancellation. Ties are perturbed by 1e-80."""
    with mpmath.workdps(700):
        w = [mpmath.mpf(x) + i * mpmath.mpf(10) ** -80 for i, x in enumerate(weights)]
        terms = (mpmath.exp(a) / mpmath.fprod(a - b for b in w if b != a) for a in w)
        edges = mpmath.matrix(vertices[1:].tolist()) - mpmath.matrix(
            [vertices[0].tolist()] * len(vertices[1:])
        )
        return float(mpmath.log(abs(mpmath.det(edges)) * mpmath.fsum(terms)))


def generate_weight_sets(size, rng):
    yield np.zeros(size)
    for gap in [*np.logspace(-16, 0, 17), 1.9, 2.1, 4, 9, 13, 50]:
        yield gap * np.arange(size)
        yield 1 + gap * rng.random(size)
    for _ in range(15):  # clusters within clusters
        yield np.cumsum(10 ** rng.uniform(-15, 1.7, size))
    yield np.resize([-300.0, 300.0], size)
    for offset in (-300, 300):
        yield offset + rng.normal(0, 1e-7, size)
        yield offset + rng.normal(0, 10, size)


@pytest.mark.parametrize("n_axes", range(1, 7))
def test_integral_matches_mpmath(n_axes, rng):
    vertices = np.vstack([np.zeros(n_axes), np.eye(n_axes)]) + rng.uniform(
        0, 0.2, (n_axes + 1, n_axes)
    )
    for weights in generate_weight_sets(n_axes + 1, rng):
        actual = Triangulation(vertices, rng.permutation(weights)).log_integral()
        assert actual == pytest.approx(
            compute_exact_log_integral(vertices, weights), abs=1e-12, rel=0
        )


def draw_box_vertices(lengths, n_nodes, rng):
    corners = np.array(list(itertools.product(*((0, length) for length in lengths))), float)
    return np.vstack([corners, rng.random((n_nodes, len(lengths))) * lengths])


BOXES = [[344.0], [344.0, 2.5], [97, 0.9, 1.9], [97, 0.9, 1.9, 2], [1, 1, 1]]


@pytest.mark.parametrize("lengths", BOXES[1:])
def test_interpolation_matches_scipy(lengths, rng):
    for _ in range(5):
        vertices = (rng.random((40, len(lengths))) + 0.1) * lengths
        weights, points = (
            rng.uniform(-20, 15, 40),
            rng.uniform(0, 1.2, (3000, len(lengths))) * lengths,
        )
        expected = LinearNDInterpolator(vertices, weights, fill_value=-np.inf)(points)
        assert np.isfinite(expected).any() and np.isinf(expected).any()
        np.testing.assert_allclose(
            Triangulation(vertices, weights)(points), expected, rtol=0, atol=1e-9
        )


def test_one_axis_matches_numpy(rng):
    x, weights, points = np.sort(rng.random(12)), rng.normal(size=12), rng.random(500)
    expected = np.interp(points, x, weights, left=-np.inf, right=-np.inf)
    np.testing.assert_allclose(
        Triangulation(x[:, None], weights)(points[:, None]), expected, atol=1e-12
    )


@pytest.mark.parametrize("lengths", BOXES)
@pytest.mark.parametrize("gap", [1e-3, 1e-7, 1e-10, 1e-13, 1e-15, 0])
def test_point_location_succeeds_throughout_the_box(lengths, gap, rng):
    """An affine function is interpolated exactly, so a point location failure causes a mismatch."""
    n_axes, vertices = len(lengths), draw_box_vertices(lengths, 12, rng)
    near_duplicates = vertices[-3:] + gap * rng.uniform(-1, 1, (3, n_axes)) * lengths
    near_boundary = np.where(np.arange(n_axes) == 0, gap * lengths[0], rng.random(n_axes) * lengths)
    vertices = np.vstack([vertices, near_duplicates, near_boundary])
    slope = rng.normal(size=n_axes) / lengths
    triangulation = Triangulation(vertices, vertices @ slope)
    faces = np.where(
        rng.random((500, n_axes)) < 0.5,
        rng.random((500, n_axes)),
        rng.integers(2, size=(500, n_axes)),
    )
    edges = vertices[triangulation.simplices[:, :2]].mean(axis=1)
    points = np.vstack([vertices, faces * lengths, edges])
    np.testing.assert_allclose(
        triangulation(points), points @ slope, atol=1e-3 if 0 < gap < 1e-9 else 1e-7
    )
    volume = Triangulation(vertices, np.zeros(len(vertices))).log_integral()
    assert volume == pytest.approx(np.log(lengths).sum(), abs=1e-9)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(BOXES), st.integers(0, 25), st.integers(0, 2**32), st.booleans())
def test_surface_depends_only_on_the_set_of_vertices(lengths, n_nodes, seed, snap_to_grid):
    rng = np.random.default_rng(seed)
    vertices = draw_box_vertices(lengths, n_nodes, rng)
    if snap_to_grid:  # maximises the number of degenerate configurations
        vertices = np.unique(np.round(3 * vertices / lengths), axis=0) * lengths / 3
    weights, points = rng.normal(size=len(vertices)), rng.random((300, len(lengths))) * lengths
    order = rng.permutation(len(vertices))
    triangulation = Triangulation(vertices, weights)
    np.testing.assert_allclose(
        Triangulation(vertices[order], weights[order])(points), triangulation(points), atol=1e-10
    )
    np.testing.assert_allclose(triangulation(vertices), weights, atol=1e-9)
    volume = Triangulation(vertices, 0 * weights).log_integral()
    assert volume == pytest.approx(np.log(lengths).sum(), abs=1e-10)


@pytest.mark.parametrize("lengths", BOXES[1:])
def test_surface_is_continuous_across_facets(lengths, rng):
    vertices = draw_box_vertices(lengths, 15, rng)
    triangulation = Triangulation(vertices, rng.normal(size=len(vertices)))
    facets = np.vstack(
        [np.delete(triangulation.simplices, k, axis=1) for k in range(len(lengths) + 1)]
    )
    barycentric = rng.dirichlet(np.ones(len(lengths)), len(facets))
    points = np.einsum("nk,nkd->nd", barycentric, vertices[facets])
    for _ in range(4):
        perturbed = np.clip(points + rng.normal(0, 1e-11, points.shape) * lengths, 0, lengths)
        np.testing.assert_allclose(
            triangulation(perturbed),
            (barycentric * triangulation.weights[facets]).sum(axis=1),
            atol=1e-5,
        )


def compute_sampling_p_value(triangulation, draws, rng):
    """Return the chi-squared p-value of binned `draws` against Monte Carlo bin integrals."""
    n_axes = draws.shape[1]
    uniform_points = rng.random((1_000_000, n_axes))
    density = np.exp(triangulation(uniform_points) - triangulation.log_integral())
    assert density.mean() == pytest.approx(1, abs=0.01)
    edges = [np.linspace(0, 1, round(40 ** (1 / n_axes)) + 1)] * n_axes
    expected = np.histogramdd(uniform_points, edges, weights=density)[0].ravel()
    counts = np.histogramdd(draws, edges)[0].ravel()
    return stats.chisquare(counts, expected * len(draws) / expected.sum()).pvalue


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_samples_match_the_surface_density(n_axes, rng):
    vertices = draw_box_vertices(np.ones(n_axes), 4, rng)
    triangulation = Triangulation(vertices, rng.normal(0, 1.5, len(vertices)))
    assert compute_sampling_p_value(triangulation, triangulation.sample(20_000, rng), rng) > 1e-3
    flattened = Triangulation(vertices, 0.8 * triangulation.weights)
    assert compute_sampling_p_value(triangulation, flattened.sample(20_000, rng), rng) < 1e-6


def test_samples_of_a_steep_surface_are_exponential(rng):
    draws = Triangulation([[0.0], [1.0]], [300, -300]).sample(5000, rng)
    assert stats.kstest(draws[:, 0], stats.expon(scale=1 / 600).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("vertices", "weights", "message"),
    [
        ([[0, 0], [1, 1], [2, 2]], [0, 0, 0], "fewer dimensions"),
        ([[0, 0], [1, 1]], [0, 0], "do not span"),
        ([[0], [1]], [0, np.nan], "finite"),
        ([[0], [1]], [0], "shape"),
    ],
)
def test_invalid_vertices_raise(vertices, weights, message):
    with pytest.raises(FasttriError, match=message):
        fasttri.Triangulation(vertices, weights)
