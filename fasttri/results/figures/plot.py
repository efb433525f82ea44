"""One figure of a result, for a notebook or a paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fasttri.errors import FasttriError, suggest_name
from fasttri.model.variables import BINARY_VARIABLES
from fasttri.results.distributions import distribution, find_unsupported_values, moments
from fasttri.results.figures import layout, rates
from fasttri.results.overlay import Overlay
from fasttri.results.posterior import Posterior
from fasttri.results.report_data import ReportData


def plot(
    result: Posterior,
    what: str,
    given: str | None = None,
    redshift: float | None = None,
    redshifts: Sequence[float] | None = None,
    overlay: str | Path | None = None,
    columns: int | None = None,
    ax: Axes | None = None,
    within: Mapping[str, tuple[float, float]] | None = None,
) -> Figure:
    """Plot a figure of the report, or the rate or the moments of a variable.

    Parameters
    ----------
    what
        The name of a report figure or of a variable.
    given
        A second variable, along which to plot the mean and standard deviation of `what`.
    redshift
        The redshift at which to evaluate a variable's rate.
    redshifts
        The two redshifts that a report figure compares.
    overlay
        A popsummary file whose rates are also plotted.
    columns
        The width in journal columns; by default 1 for a variable, and up to 2 for a report figure.
    ax
        Existing axes on which to plot a variable.
    within
        Bounds on other variables, as in `Result.distribution`.

    Returns
    -------
    Figure
        A new figure, or that of `ax`.
    """
    loaded_overlay = Overlay(overlay) if overlay else None
    valid_names = (*layout.FIGURE_NAMES, *BINARY_VARIABLES)
    if what not in valid_names:
        raise FasttriError(
            f"what must name a figure or variable; got '{what}'. {suggest_name(what, valid_names)}"
        )
    with layout.use_default_style():
        if what in layout.FIGURE_NAMES:
            if given or ax or within or redshift is not None:
                raise FasttriError(
                    "`given`, `redshift`, `within` and `ax` apply only to a variable; "
                    f"got the figure what='{what}'."
                )
            findings = ReportData(result, redshifts, overlay=loaded_overlay)
            if figure := getattr(layout.FigureBuilder(findings, columns or 2), what)():
                return figure
            raise FasttriError(" ".join([f"This run has no '{what}'.", *findings.skipped.values()]))
        if redshifts is not None:
            raise FasttriError(f"A variable is drawn at one `redshift`; got redshifts={redshifts}.")
        layout.check_columns(columns := columns or 1)
        ax = ax or layout.create_figure(columns, 1.6 + columns).subplots()
        if loaded_overlay and (within or given):
            raise FasttriError(
                "An overlay is a rate of all binaries; omit `within` and `given`. "
                f"Got within={within}, given={given!r}."
            )
        if given:
            curves = moments(result, what, given, redshift=redshift, within=within)
            rates.plot_moments(ax, result, curves, within)
        else:
            curve = distribution(result, what, redshift=redshift, within=within)
            masks = [find_unsupported_values(result, curve, within)]
            overlays = [loaded_overlay] if loaded_overlay else []
            rates.plot_distributions(ax, result, [curve], overlays=overlays, unsupported=masks)
        return ax.figure  # type: ignore[return-value]
