"""Diagnostic plots: traces, limits, the posterior predictive check, and events."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fasttri.results.axes import format_term_name, is_logarithmic
from fasttri.results.detections import Detections
from fasttri.results.estimates import Band, band
from fasttri.results.figures import style
from fasttri.results.figures.style import BLUE, COLOURS, GREY, RED
from fasttri.results.posterior import Posterior
from fasttri.results.reweighting import Reweighted
from fasttri.results.trust import MAX_OUTSIDE

_TRACE_POINTS = 400
_MAX_INFLUENTIAL_EVENTS = 12
#: With more events than this, their labels would overlap and are omitted.
MAX_LABELLED_EVENTS = 300


def plot_trace(ax: Axes, result: Posterior, name: str) -> None:
    """Plot the first chains of the quantity `result.watched[name]`.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    name
        Key of `result.watched`.
    """
    steps = np.arange(0, result.n_draws, -(-result.n_draws // _TRACE_POINTS))
    for chain, colour in zip(result.watched[name], COLOURS, strict=False):
        ax.plot(steps, chain[steps], color=colour, linewidth=0.5, alpha=0.8)
    ax.set(
        xlabel="Draw",
        title=rf"$\Delta${name[1:]}" if name[:2] == "Δ(" else style.escape_label(name),
    )
    ax.margins(x=0)


def plot_node_count(ax: Axes, result: Posterior, term: str | None = None) -> None:
    """Plot the posterior of a term's number of free nodes. `term` is as in `Result.term`.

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
    min_count, max_count = term_draws.node_limits
    counts = np.bincount(term_draws.n_nodes.ravel(), minlength=max_count + 1)[min_count:]
    ax.stairs(
        counts / counts.sum(), np.arange(min_count, max_count + 2) - 0.5, fill=True, color=BLUE
    )
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.set(xlabel="Free nodes", ylabel="Probability", xlim=(min_count - 0.5, max_count + 0.5))
    if result.model.surface.is_smooth:
        ax.axhline(1 / len(counts), color="black", linestyle=":", linewidth=1.1)
    if result.model.surface.additive:
        ax.set_title(format_term_name(term_draws.axes).capitalize())


def plot_variance(ax: Axes, result: Posterior) -> None:
    """Plot histograms of the variance of ln L and of its selection term, and the cut.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    """
    cut = result.model.settings.max_variance
    edges = np.linspace(0, min(cut, 2 * result.variance.max()) or 1, 41)
    variances = {"all": result.variance, "from injections": result.selection_variance}
    for (label, values), colour in zip(variances.items(), COLOURS, strict=False):
        ax.stairs(np.histogram(values, edges)[0] / values.size, edges, color=colour, label=label)
    if cut == edges[-1]:
        ax.axvline(cut, color="black", linewidth=1, label="cut")
    ax.set(xlabel="Variance of ln $L$", ylabel="Fraction of draws")
    ax.legend()


def plot_fit(ax: Axes, result: Posterior, predictive_check: Detections, name: str) -> None:
    """Plot the cumulative distribution of a variable among observed and predicted detections.

    Parameters
    ----------
    predictive_check
        The posterior predictive check.
    name
        The variable.
    """
    limits = np.quantile(
        [predictive_check.observed[name], predictive_check.predicted[name]], [0.001, 0.999]
    )
    logarithmic = is_logarithmic(result, name)
    x = (np.geomspace if logarithmic else np.linspace)(limits[0], limits[1], 100)
    for label, colour, values in (
        ("predicted", BLUE, predictive_check.predicted[name]),
        ("observed", RED, predictive_check.observed[name]),
    ):
        cdf = np.stack([np.mean(values <= edge, axis=-1) for edge in x], axis=-1)
        style.plot_band(ax, x, band(cdf), colour, label)
    style.configure_axis(ax, "x", name, logarithmic)
    ax.set(ylabel="CDF", title=f"p = {predictive_check.p_values[name]:.2g}")
    ax.margins(x=0)
    is_median_high = np.median(predictive_check.observed[name]) > x[len(x) * 2 // 3]
    ax.legend(loc="upper left" if is_median_high else "lower right")


def plot_events(
    ax: Axes,
    result: Posterior,
    name: str,
    given: Band,
    reweighted: Band,
    order: np.ndarray | None = None,
    outside: Mapping[str, float] = {},
) -> None:
    """Plot each event's 90% interval before and after reweighting to the population.

    Parameters
    ----------
    name
        The variable.
    given, reweighted
        Quantiles of shape (n_events,), under the sampling prior and under the population.
    order
        The event indices from bottom to top; by default sorted by reweighted median.
    outside
        Each event's fraction of samples outside the model. A star marks those above `MAX_OUTSIDE`.
    """
    order = np.argsort(reweighted.median) if order is None else order
    rank, has_labels = np.arange(len(order)), len(order) <= MAX_LABELLED_EVENTS
    width = 4 * min(MAX_LABELLED_EVENTS / len(order), 1)
    for label, interval, colour, relative_width in (
        ("as given", given, "0.75", 1.0),
        ("reweighted", reweighted, BLUE, 0.45),
    ):
        ax.hlines(
            rank,
            interval.low[order],
            interval.high[order],
            colour,
            lw=width * relative_width,
            label=label,
        )
    ax.plot(reweighted.median[order], rank, ".", color="black", markersize=max(width, 1))
    style.configure_axis(ax, "x", name, is_logarithmic(result, name))
    if not is_logarithmic(result, name):
        ax.locator_params("x", nbins=3)
    ax.set(ylim=(-1, len(order)), yticks=[])
    if has_labels and ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        names = [result.event_names[index] for index in order]
        stars = ["*" * int(outside.get(event, 0) > MAX_OUTSIDE) for event in names]
        labels = [
            style.escape_label(event) + star for event, star in zip(names, stars, strict=True)
        ]
        ax.set_yticks(rank, labels, fontsize=5.5)
        ax.tick_params(axis="y", length=0)


def plot_influence(ax: Axes, whole: float, without: Mapping[str, Reweighted]) -> None:
    """Plot a probability without each of the events whose removal changes it most.

    Parameters
    ----------
    whole
        The probability with all events.
    without
        The leave-one-out results by event name. Those without an estimate are omitted.
    """
    estimates = [
        (name, reweighted.estimate) for name, reweighted in without.items() if reweighted.estimate
    ]
    estimates = sorted(estimates, key=lambda pair: abs(pair[1].value - whole))[
        -_MAX_INFLUENTIAL_EVENTS:
    ]
    values, errors = np.reshape([estimate for _, estimate in estimates], (-1, 2)).T
    ax.errorbar(values, range(len(estimates)), xerr=errors, fmt="o", color=BLUE, markersize=4)
    ax.axvline(whole, color=GREY, linewidth=1)
    ax.set_yticks(range(len(estimates)), [style.escape_label(name) for name, _ in estimates])
    ax.set_xlabel("P(rise) without the event")
