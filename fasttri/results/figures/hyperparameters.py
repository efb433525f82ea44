"""Plots of the marginal posteriors of the hyperparameters."""

from matplotlib.axes import Axes

from fasttri.results.figures import style
from fasttri.results.posterior import Posterior

_BIN_COUNT = 36


def plot_hyperparameter(ax: Axes, result: Posterior, name: str, truth: float | None) -> None:
    """Plot the histogram of `name`, and mark `truth` and any bound of the prior that is near."""
    draws, parameter = result.hyper[name].ravel(), result.model.parameters.get(name)
    ax.hist(draws, _BIN_COUNT, density=True, histtype="stepfilled", color=style.BLUE, alpha=0.6)
    limits = ax.get_xlim()
    for bound in result.model.free_bounds[result.model.free.index(name)]:
        ax.axvline(bound, color=style.GREY, linewidth=0.8, linestyle=":")
    ax.set_xlim(limits)
    if truth is not None:
        ax.plot([truth] * 2, ax.get_ylim(), **style.TRUTH_STYLE)
    ax.locator_params("x", nbins=4)
    ax.set(xlabel=f"${parameter.symbol}$" if parameter else style.escape_label(name), yticks=[])
