"""Colours, labels and credible bands common to all figures."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy.ndimage import binary_dilation

from fasttri.model.variables import VARIABLES
from fasttri.results import axes
from fasttri.results.estimates import Band
from fasttri.results.formatting import escape_latex
from fasttri.results.posterior import Posterior

#: Okabe and Ito's colours, which are distinguishable for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLOURS[:2]
GREY = "#555555"
TRUTH_STYLE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1.1}
LIMIT_STYLE: dict[str, Any] = {"linestyle": ":", "linewidth": 1.0, "marker": 11, "markersize": 3.5}
_MAX_LABEL_LENGTH = 40
#: Many fonts lack these characters, Computer Modern among them.
_MATHTEXT = {"M☉⁻¹": r"$M_\odot^{-1}$", "M☉": r"$M_\odot$", "⁻³": "$^{-3}$", "⁻¹": "$^{-1}$"}


def replace_unprintable(text: str) -> str:
    """Replace control characters and line breaks in `text` with "?"."""
    return "".join(char if char.isprintable() else "?" for char in text)


def escape_label(text: str) -> str:
    """Truncate user-supplied `text` for a label, and escape it from mathtext or LaTeX."""
    if len(text) > _MAX_LABEL_LENGTH:
        text = f"{text[: _MAX_LABEL_LENGTH // 2]}...{text[1 - _MAX_LABEL_LENGTH // 2 :]}"
    if matplotlib.rcParams["text.usetex"]:
        return escape_latex(text)
    return replace_unprintable(text).replace("$", r"\$")


def convert_to_mathtext(text: str) -> str:
    """Convert the Unicode units in `text` to mathtext."""
    return re.sub("|".join(_MATHTEXT), lambda match: _MATHTEXT[match[0]], text)


def format_symbol(name: str) -> str:
    """Return the mathtext symbol of a variable, or its escaped name if it is not built in."""
    return f"${VARIABLES[name].symbol}$" if name in VARIABLES else escape_label(name)


def format_unit_suffix(unit: str) -> str:
    """Return " [unit]" in mathtext, or "" if `unit` is empty."""
    return f" [{convert_to_mathtext(unit)}]" if unit else ""


def format_axis_label(name: str) -> str:
    """Return the axis label of a variable: its name, symbol and unit."""
    if name not in VARIABLES:
        return escape_label(name)
    variable = VARIABLES[name]
    return f"{variable.label.capitalize()} {format_symbol(name)}{format_unit_suffix(variable.unit)}"


def format_rate_label(result: Posterior, at: Iterable[str]) -> str:
    """Return the symbol and unit of the rate when the variables `at` are not integrated over.

    Parameters
    ----------
    result
        The run's posterior.
    at
        Variable names.
    """
    names = [name for name in at if name != "redshift" or name in axes.get_density_axes(result)]
    rate_symbol = r"$\mathcal{R}$" if axes.has_volumetric_rate(result) else "$N$"
    differentials = " ".join(f"d{format_symbol(name)}" for name in names)
    return (f"d{rate_symbol} / {differentials}" if names else rate_symbol) + format_unit_suffix(
        axes.format_rate_unit(result, names)
    )


def format_coordinates(at: Mapping[str, Any]) -> str:
    """Format the coordinates in `at` that are scalars, such as "z = 0.2"."""
    fixed = {name: float(value) for name, value in at.items() if not np.ndim(value)}
    text = ", ".join(
        f"{format_symbol(n)} = {axes.format_with_unit(n, value)}" for n, value in fixed.items()
    )
    return convert_to_mathtext(text)


def set_decimal_log_ticks(axis: Axis) -> None:
    """Put ticks at 1 and 3 times each power of ten, labelled as decimal numbers."""
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def configure_axis(ax: Axes, axis_name: str, name: str, logarithmic: bool) -> None:
    """Label and scale the axis `axis_name`, "x" or "y", for the variable `name`.

    Parameters
    ----------
    ax
        Target axes.
    axis_name
        "x" or "y".
    name
        Variable name.
    logarithmic
        Whether to use a log scale.
    """
    ax.set(**{f"{axis_name}label": format_axis_label(name)})
    if logarithmic:
        ax.set(**{f"{axis_name}scale": "log"})
        set_decimal_log_ticks(ax.xaxis if axis_name == "x" else ax.yaxis)
    else:
        ax.locator_params("x" if axis_name == "x" else "y", nbins=6)


def set_log_y_axis(ax: Axes) -> None:
    """Make the y axis logarithmic, with ticks only at powers of ten."""
    ax.set_yscale("log")
    ax.tick_params(axis="y", which="minor", labelleft=False)
    ax.yaxis.set_minor_locator(LogLocator(subs=(1,)))  # a tick costs as much to draw as a curve


def add_legend_above(ax: Axes, title: str = "", **options: Any) -> None:
    """Add a legend above the axes, where it hides no data, with `title` as its first entry.

    Parameters
    ----------
    ax
        Target axes.
    title
        First legend entry.
    **options
        Matplotlib legend options.
    """
    handles, labels = ax.get_legend_handles_labels()
    if not handles:
        ax.set_title(title)
        return
    if title:
        handles, labels = [Line2D([], [], linestyle="none"), *handles], [title, *labels]
    spacing: dict[str, Any] = {
        "columnspacing": 0.9,
        "handlelength": 1.5,
        "handletextpad": 0.4,
        "borderpad": 0,
    }
    position: dict[str, Any] = {
        "loc": "lower center",
        "bbox_to_anchor": (0.5, 1),
        "ncols": 3,
        "frameon": False,
    }
    ax.legend(handles, labels, **(spacing | position | options))


def hatch_region(ax: Axes, x: np.ndarray, y: np.ndarray, mask: np.ndarray) -> None:
    """Hatch the part of a map where the (len(y), len(x)) `mask` is set.

    Parameters
    ----------
    ax
        Target axes.
    x, y
        1-D grid coordinates.
    mask
        Boolean, shape (len(y), len(x)).
    """
    if mask.any():
        hatching = ax.contourf(x, y, mask.astype(float), [0.5, 2], colors="none", hatches=["///"])
        hatching.set(edgecolor="0.55", linewidth=0)


def plot_band(
    ax: Axes,
    x: np.ndarray,
    band: Band,
    colour: str = BLUE,
    label: str | None = None,
    dotted_mask: np.ndarray | None = None,
    filled: bool = True,
    has_upper_limits: bool = False,
) -> None:
    """Plot a median and its 90% band.

    Parameters
    ----------
    x, band
        The grid points and the quantiles at them, each of shape (n_points,).
    dotted_mask
        Shape (n_points,). Where it is True, the band is faint and the median is dotted.
    filled
        Whether to fill the band or to draw its outline.
    has_upper_limits
        If True, only the 95% quantile is drawn under `dotted_mask`, as an upper limit.
    """
    is_dotted = np.zeros(len(x), bool) if dotted_mask is None else dotted_mask
    low, median, high = np.where(is_dotted, np.nan, band)
    if filled:
        ax.fill_between(x, low, high, color=colour, alpha=0.22, linewidth=0)
    else:
        ax.plot(x, np.transpose([low, high]), color=colour, linewidth=0.6)
    if is_dotted.any():
        # One more point on each side joins the dotted part to the solid one.
        dotted = Band(*np.where(binary_dilation(is_dotted), band, np.nan))
        if filled:
            ax.fill_between(x, dotted.low, dotted.high, color=colour, alpha=0.07, linewidth=0)
        if has_upper_limits:
            ax.plot(x, dotted.high, color=colour, markevery=max(len(x) // 24, 1), **LIMIT_STYLE)
        else:
            ax.plot(x, dotted.median, color=colour, linestyle=":", linewidth=1.0)
    ax.plot(x, median, color=colour, linewidth=1.4, label=label)
