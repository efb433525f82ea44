"""The panel layout of each report figure, and its serialisation to PNG and PDF."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fasttri.errors import FasttriError
from fasttri.io.overwrite import FIGURE_KIND, FIGURE_MARKER
from fasttri.model.variables import BINARY_VARIABLES, SPINS
from fasttri.results.axes import get_inferred_variables
from fasttri.results.figures import checks, hyperparameters, laws, mesh, rates, style, terms
from fasttri.results.report_data import ReportData

#: Every figure that a report may have.
FIGURE_NAMES = (
    "terms", "evolution", "trends", "map", "history", "profiles", "distributions", "laws",
    "hyperparameters", "triangulation", "traces", "limits", "fit", "events", "influence",
)  # fmt: skip
#: A journal's widths in inches, by the number of columns.
WIDTHS = {1: 3.4, 2: 7.0}
_DPI = 170
_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": FIGURE_MARKER},
    "pdf": {"Creator": FIGURE_MARKER, "CreationDate": None},
}
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "legend.fontsize": "small",
    "legend.framealpha": 0.7,
    "legend.edgecolor": "none",
    "hatch.linewidth": 0.5,
    "pdf.fonttype": 42,  # journals do not accept Type 3 fonts
}
_DISTRIBUTION_VARIABLES = [
    name for name in BINARY_VARIABLES if name not in ("total_mass", "redshift", *SPINS)
]

Panel = Callable[[Axes], None]


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def use_default_style() -> AbstractContextManager[Any]:
    """Return a context manager that applies fasttri's style to rcParams at their defaults."""
    current, default = matplotlib.rcParams, matplotlib.rcParamsDefault
    return matplotlib.rc_context({k: v for k, v in _STYLE.items() if current[k] == default[k]})


def check_columns(columns: int) -> None:
    """Raise `FasttriError` unless `columns` is 1 or 2."""
    if columns not in WIDTHS:
        raise FasttriError(f"A figure must be 1 or 2 columns wide; got columns={columns!r}.")


def create_figure(columns: int, height: float) -> Figure:
    """Create an empty figure, 1 or 2 journal `columns` wide and `height` inches high.

    Parameters
    ----------
    columns
        Width in journal columns, 1 or 2.
    height
        Height in inches.
    """
    return NotebookFigure((WIDTHS[columns], height), _DPI, layout="constrained")


def arrange_panels(
    panels: Sequence[Panel], columns: int = 2, panels_per_row: int = 2, height: float = 2.5
) -> Figure | None:
    """Arrange panels in a grid.

    Parameters
    ----------
    panels
        Functions that each draw on one `Axes`. A single panel is one column wide.
    columns
        The maximum width in journal columns, 1 or 2.
    panels_per_row
        Applies to a two-column figure; a one-column figure has one panel per row.
    height
        The height of a row in inches.

    Returns
    -------
    Figure or None
        None if `panels` is empty.
    """
    if not panels:
        return None
    panels_per_row = min(panels_per_row if columns == 2 else 1, len(panels))
    n_rows = -(-len(panels) // panels_per_row)
    figure = create_figure(min(columns, panels_per_row), height * n_rows)
    grid_spec = figure.add_gridspec(n_rows, panels_per_row)
    for index, panel in enumerate(panels):
        panel(figure.add_subplot(grid_spec[index]))
    return figure


def render_figure_files(
    figure: Figure, output_directory: Path, name: str
) -> dict[Path, tuple[str, bytes]]:
    """Render `figure` as `name`.png and `name`.pdf in `output_directory`, for `write_files`.

    Parameters
    ----------
    figure
        Figure to render.
    output_directory, name
        Directory and stem of the output paths.
    """
    # Computing the layout once avoids an extra rendering pass in each `savefig`.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    files = {}
    for suffix, metadata in _METADATA.items():
        figure.savefig(image := io.BytesIO(), format=suffix, metadata=metadata)
        files[output_directory / f"{name}.{suffix}"] = FIGURE_KIND, image.getvalue()
    return files


class FigureBuilder:
    """Has a method for each of `FIGURE_NAMES`; it returns None if the figure does not apply."""

    def __init__(self, findings: ReportData, columns: int = 2) -> None:
        check_columns(columns)
        self._findings, self._result, self._columns = findings, findings.result, columns

    def _bind_panel(self, plot: Callable[..., None], *arguments: Any, **options: Any) -> Panel:
        return lambda ax: plot(ax, self._result, *arguments, **options)

    def terms(self) -> Figure | None:
        """Plot each additive term's contribution to the log rate."""
        panels = [
            self._bind_panel(terms.plot_effect, effect)
            for effect in self._findings.effects.values()
        ]
        return arrange_panels(panels, self._columns, 3 if len(panels) == 3 else 2, 2.0)

    def evolution(self) -> Figure | None:
        """Plot Figure 2 of Tenorio et al., with the change of shape below the ratio."""
        if not (curves := self._findings.evolution):
            return None
        result, profiles, columns = self._result, [curves.near, curves.far], self._columns
        figure = create_figure(columns, 7.6 / columns)
        heights = [2.2, 1] * (3 - columns)
        axes_grid = figure.subplots(len(heights), columns, sharex=True, height_ratios=heights)
        rate_ax, divergence_ax, ratio_ax, shape_ax = axes_grid.T.ravel()
        rates.plot_rates(rate_ax, result, profiles, overlay=self._findings.overlay)
        rates.plot_divergences(divergence_ax, result, profiles)
        rates.plot_ratio(ratio_ax, result, curves)
        rates.plot_shape(shape_ax, result, curves)
        for ax in axes_grid[:-1].ravel():
            ax.set_xlabel("")
        figure.align_ylabels()
        return figure

    def trends(self) -> Figure | None:
        """Plot the mean and standard deviation of one axis along another."""
        panels = [
            self._bind_panel(rates.plot_moments, moments, moment=moment)
            for moments in self._findings.trends
            for moment in ("mean", "width")
        ]
        return arrange_panels(panels, self._columns, 2, 2.2)

    def map(self) -> Figure | None:
        """Plot the median rate over pairs of axes, and its uncertainty."""
        events, panels = self._findings.events, []
        for plane in self._findings.maps:
            event_medians = [events[name][1].median for name in plane.varied] if events else None
            plots = rates.plot_map, rates.plot_uncertainty_map
            panels += [self._bind_panel(plot, plane, event_medians) for plot in plots]
        return arrange_panels(panels, self._columns, 2, 2.6)

    def history(self) -> Figure | None:
        """Plot the rate against cosmic time."""
        history = self._findings.history
        return arrange_panels(
            [self._bind_panel(rates.plot_history, history)] if history else [], height=2.8
        )

    def profiles(self) -> Figure | None:
        """Plot the marginal rate along each axis, and any slices."""
        profiles, overlay = self._findings.marginals + self._findings.slices, self._findings.overlay
        panels = [
            self._bind_panel(rates.plot_rates, [profile], overlay=overlay) for profile in profiles
        ]
        return arrange_panels(panels, self._columns)

    def distributions(self) -> Figure | None:
        """Plot the rate along the variables that are not axes."""
        findings, panels = self._findings, []
        overlays = [findings.overlay] if findings.overlay else []
        names = get_inferred_variables(self._result, _DISTRIBUTION_VARIABLES)
        for name in names if findings.primaries else ():
            if name not in self._result.axes:
                curve = findings.primaries if name == "mass_1" else findings.distribution(name)
                panels.append(
                    self._bind_panel(rates.plot_distributions, [curve], overlays=overlays)
                )
        return arrange_panels(panels, self._columns)

    def laws(self) -> Figure | None:
        """Plot the densities of the parametric factors, and the mass-ratio slopes."""
        panels: list[Panel] = []
        for name, factor_density in self._findings.parametric_marginals.items():
            panels.append(partial(laws.plot_law, marginal=factor_density))
            if name == "mass_ratio" and laws.get_free_slopes(self._result):
                panels.append(self._bind_panel(laws.plot_slopes))
        return arrange_panels(panels, self._columns, 2, 2.2)

    def hyperparameters(self) -> Figure | None:
        """Plot the marginal posterior of each hyperparameter of a parametric fit."""
        truth = self._findings.truth.hyper if self._findings.truth else {}
        panels = [
            self._bind_panel(hyperparameters.plot_hyperparameter, name, truth.get(name))
            for name in (() if self._result.axes else self._result.model.free)
        ]
        return arrange_panels(panels, self._columns, 5, 1.25)

    def triangulation(self) -> Figure | None:
        """Plot one draw's mesh and the node density of each term."""
        panels, draw = [], mesh.find_median_draw(self._result)
        for name in self._result.terms:
            panels.append(self._bind_panel(mesh.plot_triangulation, *draw, name))
            panels.append(self._bind_panel(mesh.plot_node_density, name))
        return arrange_panels(panels, self._columns, 2, 2.5 if len(panels) == 2 else 2.0)

    def traces(self) -> Figure | None:
        """Plot the traces of ln L and of the quantities with the lowest effective sample size."""
        names_by_ess = sorted(self._result.watched, key=self._result.diagnostics.ess.__getitem__)
        names = list(dict.fromkeys(["ln L", *names_by_ess]))[:4]
        return arrange_panels(
            [self._bind_panel(checks.plot_trace, name) for name in names], self._columns, 2, 1.7
        )

    def limits(self) -> Figure | None:
        """Plot each term's node count, and the variance of ln L."""
        panels = [self._bind_panel(checks.plot_node_count, name) for name in self._result.terms]
        panels_per_row = 3 if len(panels) > 3 else 2
        return arrange_panels(
            [*panels, self._bind_panel(checks.plot_variance)], self._columns, panels_per_row, 1.8
        )

    def fit(self) -> Figure | None:
        """Plot the posterior predictive check."""
        predictive_check = self._findings.detections
        names = [*self._findings.events, "a_1", "cos_tilt_1"] if predictive_check else []
        return arrange_panels(
            [self._bind_panel(checks.plot_fit, predictive_check, name) for name in names],
            self._columns,
            3,
            2.0,
        )

    def events(self) -> Figure | None:
        """Plot each event's intervals before and after reweighting."""
        if not (predictive_check := self._findings.detections):
            return None
        intervals = list(self._findings.events.items())[: 2 * self._columns]
        order = np.argsort(intervals[0][1][1].median)
        figure = create_figure(
            self._columns, 0.9 + 0.09 * min(len(order), checks.MAX_LABELLED_EVENTS)
        )
        for ax, (name, pair) in zip(figure.subplots(1, len(intervals)), intervals, strict=True):
            checks.plot_events(ax, self._result, name, *pair, order, predictive_check.outside)
        style.add_legend_above(figure.axes[0], ncols=1)
        return figure

    def influence(self) -> Figure | None:
        """Plot the probability of a rise without each of the most influential events."""
        ratio, loo_results = self._findings.ratio, self._findings.leave_one_out_estimates
        if ratio is None or not any(reweighted.estimate for reweighted in loo_results.values()):
            return None
        full_probability = float((ratio > 1).mean())
        return arrange_panels(
            [partial(checks.plot_influence, whole=full_probability, without=loo_results)]
        )
