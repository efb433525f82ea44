"""Plots of the triangulation: Figure 1 of Tenorio et al. Axes use the mesh's coordinates."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from fasttri.results.axes import get_ordered_axes
from fasttri.results.estimates import compute_thinning
from fasttri.results.figures import style
from fasttri.results.posterior import Posterior
from fasttri.results.terms import TermDraws

_BIN_COUNT = 30
_PIXEL_COUNT = 120
#: The axis margin as a fraction of the mesh's extent, so that boundary markers are not clipped.
_AXIS_MARGIN = 0.03


def _transform_redshift(redshift: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(redshift, -0.99))  # matplotlib also passes out-of-range values


def _set_axes(ax: Axes, result: Posterior, term: TermDraws) -> list[int]:
    """Configure `ax` for a term's first one or two axes, and return their column indices."""
    columns = [term.axes.index(name) for name in get_ordered_axes(result) if name in term.axes][:2]
    for axis_name, column in zip("xy", columns, strict=False):
        name, offset = term.axes[column], term.box.offsets[column]
        style.configure_axis(ax, axis_name, name, term.box.logarithmic[column] and not offset)
        functions: Any = (_transform_redshift, np.expm1) if offset else None  # its offset is 1
        if stretch := term.box.stretches[column]:
            functions = (
                lambda x, s=stretch: np.arcsinh(x / s),
                lambda u, s=stretch: s * np.sinh(u),
            )
        if functions:
            getattr(ax, f"set_{axis_name}scale")("function", functions=functions)
            getattr(ax, f"{axis_name}axis").set_major_locator(MaxNLocator(4))
        transform = getattr(ax, f"{axis_name}axis").get_transform()
        limits = transform.transform(term.box.reach[column])
        limits += _AXIS_MARGIN * np.ptp(limits) * np.array([-1, 1])
        ax.set(**{f"{axis_name}lim": tuple(transform.inverted().transform(limits))})
    return columns


def find_median_draw(result: Posterior) -> tuple[int, int]:
    """Return the (chain, draw) indices of a draw with the median number of nodes."""
    distance = np.abs(result.n_nodes - np.median(result.n_nodes))
    return divmod(int(distance.argmin()), result.n_draws)


def plot_triangulation(
    ax: Axes, result: Posterior, chain: int, draw: int, term: str | None = None
) -> None:
    """Plot one draw's edges and its vertices, coloured by weight, projected onto two axes.

    Parameters
    ----------
    chain, draw
        The indices of the draw.
    term
        A key of `result.terms`; by default the last.
    """
    term_draws = result.term(term)
    box, vertices = term_draws.box, term_draws.vertices(chain, draw)
    simplices = box.triangulate_vertices(vertices)
    corners = simplices["corners"][simplices["alive"] == 1]
    columns = _set_axes(ax, result, term_draws)
    points, weights = box.from_unit(vertices[:, :-1])[:, columns], vertices[:, -1]
    if box.n_axes == 1:
        order = np.argsort(points[:, 0])
        ax.plot(points[order, 0], weights[order], "o-", color=style.BLUE, markersize=3)
        ax.set_ylabel("Weight")
        return
    (x, y), norm = points.T, Normalize(weights.min(), weights.max())
    if box.n_axes == 2:  # on a grid, since tripcolor's shading fails on logarithmic axes
        unit_points = np.stack(
            np.meshgrid(*np.linspace(box.corners[0], box.corners[-1], _PIXEL_COUNT).T), axis=-1
        )
        values = box.interpolate_surface(vertices, unit_points.reshape(-1, 2)).reshape(
            _PIXEL_COUNT, _PIXEL_COUNT
        )
        grid_x, grid_y = np.moveaxis(box.from_unit(unit_points), 2, 0)[columns]
        cell_values = (values[1:, 1:] + values[:-1, :-1]) / 2  # smooth shading would blend colours
        ax.pcolormesh(grid_x, grid_y, cell_values, norm=norm, rasterized=True)
    edges = {pair for row in np.sort(corners) for pair in itertools.combinations(row, 2)}
    colour = "white" if box.n_axes == 2 else "0.75"
    ax.add_collection(LineCollection(list(points[sorted(edges)]), colors=colour, linewidths=0.6))
    markers = ax.scatter(x, y, 16, weights, edgecolors="black", lw=0.6, zorder=3, norm=norm)
    ax.figure.colorbar(markers, label="Weight")


def plot_node_density(ax: Axes, result: Posterior, term: str | None = None) -> None:
    """Plot the density of a term's free nodes relative to their uniform prior.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    term
        Term name.
    """
    term_draws = result.term(term)
    box, columns = term_draws.box, _set_axes(ax, result, term_draws)
    indices = result.indices(compute_thinning(result, 8000))
    nodes = np.concatenate([term_draws.nodes(chain, draw) for chain, draw in indices])
    counts, _ = np.histogramdd(
        box.to_unit(nodes[:, :-1])[:, columns], _BIN_COUNT, box.corners[[0, -1]].T[columns].tolist()
    )
    relative_density, label = counts * counts.size / max(len(nodes), 1), "Node density / uniform"
    unit_edges = np.linspace(box.corners[0], box.corners[-1], _BIN_COUNT + 1)
    edges = box.from_unit(unit_edges).T[columns]
    if box.n_axes == 1:
        ax.stairs(relative_density, edges[0], fill=True, color=style.BLUE)
        ax.set_ylabel(label)
        return
    norm = LogNorm(0.2, max(relative_density.max(), 2), clip=True)
    cells = ax.pcolormesh(*edges, np.maximum(relative_density.T, 0.2), norm=norm, cmap="cividis")
    cells.set_rasterized(True)
    style.set_decimal_log_ticks(ax.figure.colorbar(cells, label=label, extend="min").ax.yaxis)
