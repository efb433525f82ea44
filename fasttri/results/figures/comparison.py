"""The figure that compares several runs and popsummary files."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fasttri.results.axes import get_density_axes, get_ordered_axes, has_volumetric_rate
from fasttri.results.distributions import find_unsupported_values
from fasttri.results.figures import layout, rates, style
from fasttri.results.overlay import Overlay
from fasttri.results.report_data import ReportData

Runs = Mapping[str, ReportData]


def _set_limits(ax: Axes, grids: Sequence[np.ndarray]) -> None:
    """Extend the x axis over the grids of all runs."""
    ax.set_xlim(min(grid[0] for grid in grids), max(grid[-1] for grid in grids))


def plot_comparison(runs: Runs, overlays: Sequence[Overlay], columns: int) -> Figure:
    """Plot each group of runs with comparable rates, then the variables common to all.

    Parameters
    ----------
    runs
        The report data of each run, by label.
    overlays
        Popsummary files whose rates are also plotted.
    columns
        The maximum width in journal columns, 1 or 2.
    """
    groups: dict[tuple, dict[str, ReportData]] = {}
    for label, findings in runs.items():
        rate_kind = (
            bool(findings.result.axes),
            *get_density_axes(findings.result)[:1],
            has_volumetric_rate(findings.result),
        )
        groups.setdefault(rate_kind, {})[label] = findings
    colours = dict(zip(runs, style.COLOURS, strict=False))

    def get_labels_and_colours(group: Runs) -> tuple[list[str], list[str]]:
        # The space keeps a name that starts with an underscore in the legend.
        legend_labels = [f" {style.escape_label(label)}" for label in group]
        return legend_labels, [colours[label] for label in group]

    def plot_rates(ax: Axes, group: Runs, far: bool) -> None:
        profiles = [
            findings.evolution.far
            if far and findings.evolution
            else findings.marginal(get_ordered_axes(findings.result)[0])
            for findings in group.values()
        ]
        rates.plot_rates(
            ax, next(iter(group.values())).result, profiles, *get_labels_and_colours(group)
        )

    def plot_shapes(ax: Axes, group: Runs) -> None:
        curves = {label: run.evolution for label, run in group.items() if run.evolution}
        for index, (label, curve) in enumerate(curves.items()):
            rates.plot_shape(ax, group[label].result, curve, colours[label], not index)
        _set_limits(ax, [curve.values for curve in curves.values()])

    def plot_shared(ax: Axes, group: Runs, name: str) -> None:
        results = [findings.result for findings in group.values()]
        curves = [findings.distribution(name) for findings in group.values()]
        masks = list(map(find_unsupported_values, results, curves))
        rates.plot_distributions(
            ax, results[0], curves, *get_labels_and_colours(group), overlays, masks
        )
        _set_limits(ax, [curve.values for curve in curves])

    panels: list[layout.Panel] = []
    for group in groups.values():
        if not next(iter(group.values())).result.axes:
            continue  # the shared variables below show it
        panels.append(partial(plot_rates, group=group, far=False))
        evolving_axes = {run.evolution and run.evolution.name for run in group.values()}
        if len(evolving_axes) == 1 and None not in evolving_axes:
            panels += [
                partial(plot_rates, group=group, far=True),
                partial(plot_shapes, group=group),
            ]
    if populations := {label: run for label, run in runs.items() if run.primaries}:
        names = ["mass_1", "redshift"] if overlays or len(groups) > 1 or not panels else []
        panels += [partial(plot_shared, group=populations, name=n) for n in [*names, "mass_ratio"]]
    figure = layout.arrange_panels(panels or [Axes.set_axis_off], columns, 2, 2.7)
    assert figure
    return figure
