"""Plots of each additive term's contribution to the log rate."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from fasttri.results.axes import is_logarithmic
from fasttri.results.effects import Effect
from fasttri.results.estimates import band
from fasttri.results.figures import style
from fasttri.results.posterior import Posterior
from fasttri.results.support import get_support

#: A curve is shown down to this many e-folds below its peak.
_MAX_LOG_RANGE = 14.0
#: The minimum half-range of an interaction's colour scale, so that noise has low contrast.
_MIN_COLOUR_LIMIT = 1.0


def plot_effect(ax: Axes, result: Posterior, effect: Effect) -> None:
    """Plot one term's effect: a curve with its 90% band, or an interaction's median map.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    effect
        The term's effect.
    """
    for axis_name, (name, values) in zip("xy", effect.at.items(), strict=False):
        style.configure_axis(ax, axis_name, name, is_logarithmic(result, name))
        ax.set(**{f"{axis_name}lim": values[[0, -1]]})
    points = dict(zip(effect.at, np.ix_(*effect.at.values()), strict=True))
    unsupported = ~get_support(result).contains(points)
    (_plot_curve if len(effect.at) == 1 else _plot_plane)(ax, effect, unsupported)


def _plot_curve(ax: Axes, effect: Effect, unsupported: np.ndarray) -> None:
    ((name, values),), effect_band = effect.at.items(), band(effect.draws)
    ax.axvspan(*effect.within[name], color="0.93", zorder=0)
    style.plot_band(ax, values, effect_band, dotted_mask=unsupported)
    low, high = ax.get_ylim()
    if effect.truth is not None:
        ax.plot(values, effect.truth, label="truth", **style.TRUTH_STYLE)
        ax.legend()
    ax.set_ylim(max(low, effect_band.median.max() - _MAX_LOG_RANGE), high)
    ax.set_ylabel("Change in ln(rate)")


def _plot_plane(ax: Axes, effect: Effect, unsupported: np.ndarray) -> None:
    (x, y), (low, median, high) = (
        effect.at.values(),
        (quantile.T for quantile in band(effect.draws)),
    )
    colour_limit = max(np.abs(median).max(), _MIN_COLOUR_LIMIT)
    levels = MaxNLocator(20, symmetric=True).tick_values(-colour_limit, colour_limit)
    contours = ax.contourf(x, y, median, levels, cmap="RdBu_r")
    ax.figure.colorbar(contours, label="Median change in ln(rate)")
    style.hatch_region(ax, x, y, unsupported.T)
    if (margin := np.where(unsupported.T, -1, np.maximum(low, -high))).max() > 0:
        ax.contour(x, y, margin, [0], colors="black", linewidths=1)
    (left, right), (bottom, top) = effect.within.values()
    rectangle = Rectangle((left, bottom), right - left, top - bottom, fill=False, linestyle="--")
    rectangle.set(edgecolor=style.GREY, linewidth=0.8)
    ax.add_patch(rectangle)
