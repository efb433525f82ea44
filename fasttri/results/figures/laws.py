"""Plots of the parametric factors: Figure 5 of Tenorio et al., and its analogue for spins."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from scipy.ndimage import gaussian_filter

from fasttri.results.estimates import band
from fasttri.results.figures import style
from fasttri.results.laws import ParametricMarginal
from fasttri.results.posterior import Posterior

_BIN_COUNT = 64


def plot_law(ax: Axes, marginal: ParametricMarginal) -> None:
    """Plot a factor's probability density with its 90% band.

    Parameters
    ----------
    ax
        Target axes.
    marginal
        The factor's marginal density.
    """
    density, is_mass = band(marginal.densities), marginal.name == "mass_1"
    style.plot_band(ax, marginal.values, density)
    if marginal.truth is not None:
        ax.plot(marginal.values, marginal.truth, label="truth", **style.TRUTH_STYLE)
        style.add_legend_above(ax)
    style.configure_axis(ax, "x", marginal.name, is_mass)
    condition = f" $|$ {style.format_coordinates(marginal.given)}" if marginal.given else ""
    unit = style.format_unit_suffix("M☉⁻¹" if is_mass else "")
    ax.set(
        ylabel=f"$p$({style.format_symbol(marginal.name)}{condition}){unit}",
        xlim=marginal.values[[0, -1]],
    )
    if is_mass:
        style.set_log_y_axis(ax)
    max_density = ax.dataLim.ymax
    ax.set_ylim(max_density / 1e5 if is_mass else 0, 1.2 * max_density)


def plot_slopes(ax: Axes, result: Posterior) -> None:
    """Plot the posterior of the one or two free mass-ratio slopes, with 50% and 90% contours.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    """
    names = get_free_slopes(result)
    draws = [result.hyper[name].ravel() for name in names]
    ranges = [result.model.free_bounds[result.model.free.index(name)] for name in names]
    labels = [rf"Mass-ratio slope $\{name}$" for name in names]
    if len(names) == 2:
        counts, *edges = np.histogram2d(draws[0], draws[1], _BIN_COUNT, ranges)
        density = gaussian_filter(counts, _BIN_COUNT / 12)
        sorted_density = np.sort(density, axis=None)[::-1]
        levels = sorted_density[
            np.searchsorted(np.cumsum(sorted_density) / sorted_density.sum(), [0.9, 0.5])
        ]
        x, y = (np.linspace(bin_edges[0], bin_edges[-1], _BIN_COUNT) for bin_edges in edges)
        fill_colours = [to_rgba(style.BLUE, alpha) for alpha in (0.22, 0.5)]
        ax.contourf(
            x, y, density.T, [*levels * [1 - 1e-9, 1], 2 * sorted_density[0]], colors=fill_colours
        )
        ax.set(xlabel=labels[0], ylabel=labels[1])
    else:
        ax.hist(draws[0], bins=30, range=tuple(ranges[0]), density=True, color=style.BLUE)
        ax.set(xlabel=labels[0], ylabel="Posterior density")


def get_free_slopes(result: Posterior) -> list[str]:
    """Return the names of the mass-ratio slopes that are free parameters."""
    return [name for name in ("alpha_1", "alpha_2") if name in result.model.free]
