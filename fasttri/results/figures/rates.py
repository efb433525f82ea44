"""One- and two-dimensional plots of the rate: Figures 2, 3, 4 and 6 of Tenorio et al."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from astropy.cosmology import Planck15
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, NullLocator

from fasttri.model.variables import MASSES
from fasttri.results.axes import Interval, is_logarithmic
from fasttri.results.distributions import Curve, Moments, find_unsupported_values
from fasttri.results.estimates import Band, band
from fasttri.results.evolution import Evolution
from fasttri.results.features import Moment
from fasttri.results.figures import style
from fasttri.results.figures.style import BLUE, COLOURS, GREY, TRUTH_STYLE
from fasttri.results.overlay import Overlay
from fasttri.results.posterior import Posterior
from fasttri.results.prior import MIN_DIVERGENCE
from fasttri.results.profiles import Profile

#: The prior spans about 15 decades, which would compress the range that the data constrain.
_MAX_DECADES = 6
_RATE_COLORMAP = LinearSegmentedColormap.from_list(
    "rate", ["#ffffff", "#cfe8d5", "#7fc4d6", "#4a86c5"]
)
#: The levels of a map of the rate's 95% quantile over its 5% quantile.
_QUANTILE_RATIOS = (1, 2, 3, 5, 10, 30, 100, 1000)


def _set_rate_axis(ax: Axes, bands: Sequence[Band], dotted_masks: Sequence[np.ndarray]) -> None:
    """Set a logarithmic y axis that covers the bands where the data inform them."""
    is_informed = ~np.concatenate(dotted_masks)
    low, median, high = np.concatenate(bands, axis=1)[
        :, is_informed if is_informed.any() else ~is_informed
    ]
    top = 3 * min(high.max(), 100 * median.max())
    style.set_log_y_axis(ax)
    ax.set_ylim(max(low.min() / 3, top / 10**_MAX_DECADES), top)


def _set_x_axis(ax: Axes, result: Posterior, name: str, values: np.ndarray) -> None:
    style.configure_axis(ax, "x", name, is_logarithmic(result, name))
    ax.set_xlim(values[0], values[-1])


def plot_rates(
    ax: Axes,
    result: Posterior,
    profiles: Sequence[Profile],
    labels: Sequence[str] | None = None,
    colours: Sequence[str] = COLOURS,
    overlay: Overlay | None = None,
) -> None:
    """Plot rate profiles and their truths; upper limits where the prior dominates.

    Parameters
    ----------
    profiles
        One-dimensional profiles along the same axis.
    labels, colours
        One for each profile. The default labels give the fixed coordinates.
    overlay
        A popsummary file whose rate along that axis is also plotted.
    """
    (name,) = profiles[0].varied
    coordinate_labels = [style.format_coordinates(profile.at) for profile in profiles]
    title = coordinate_labels[0] if len(set(coordinate_labels)) == 1 else ""
    coordinate_labels = [""] * len(coordinate_labels) if title else coordinate_labels
    for profile, label, colour in zip(
        profiles, labels or coordinate_labels, itertools.cycle(colours)
    ):
        filled = not labels or profile is profiles[0]  # overlapping fills are hard to distinguish
        style.plot_band(
            ax, profile.at[name], profile.rate, colour, label, profile.mostly_prior, filled, True
        )
        if profile.truth is not None:
            ax.plot(profile.at[name], profile.truth, "--", color=colour, linewidth=1.1)
    if any(profile.truth is not None for profile in profiles):
        ax.plot([], [], label="truth", **TRUTH_STYLE)
    if any(profile.mostly_prior.any() for profile in profiles):
        ax.plot([], [], color="black", label="95% upper limit", **style.LIMIT_STYLE)
    _set_rate_axis(
        ax, [profile.rate for profile in profiles], [profile.mostly_prior for profile in profiles]
    )
    _set_x_axis(
        ax, result, name, np.sort(np.concatenate([profile.at[name] for profile in profiles]))
    )
    ax.set_ylabel(style.format_rate_label(result, profiles[0].at))
    if overlay and set(profiles[0].at) <= {name, "redshift"}:
        redshift = None if name == "redshift" else profiles[0].at.get("redshift")
        plot_overlay(ax, overlay, name, None if redshift is None else float(redshift))
    style.add_legend_above(ax, title)


def plot_overlay(
    ax: Axes, overlay: Overlay, name: str, redshift: float | None, colour: str = "black"
) -> None:
    """Plot the unfilled band of `overlay`'s rate along `name` at `redshift`, if it has one.

    Parameters
    ----------
    ax
        Target axes.
    overlay
        External rates.
    name
        Variable name.
    redshift
        Redshift of the rate.
    colour
        Matplotlib colour.
    """
    if curve := overlay.get_rate_curve(name, redshift):
        label = f" {style.escape_label(overlay.label)}"  # legends omit labels that start with "_"
        style.plot_band(ax, curve.values, curve.band, colour, label, filled=False)


def plot_distributions(
    ax: Axes,
    result: Posterior,
    curves: Sequence[Curve],
    labels: Sequence[str | None] = (None,),
    colours: Sequence[str] = COLOURS,
    overlays: Sequence[Overlay] = (),
    unsupported: Sequence[np.ndarray] | None = None,
) -> None:
    """Plot rates along one variable.

    Parameters
    ----------
    curves
        Results of `Result.distribution` for the same variable.
    labels, colours
        One for each curve.
    overlays
        Popsummary files whose rates are also plotted.
    unsupported
        A mask of shape (n_values,) for each curve, True where it is an upper limit. By default it
        is computed from `result`.
    """
    first_curve, bands = curves[0], [curve.band for curve in curves]
    masks = unsupported or [find_unsupported_values(result, curve) for curve in curves]
    for curve, curve_band, mask, label, colour in zip(
        curves, bands, masks, labels, colours, strict=False
    ):
        style.plot_band(
            ax, curve.values, curve_band, colour, label, mask, curve is first_curve, True
        )
    if first_curve.name in (*MASSES, "redshift"):
        _set_rate_axis(
            ax,
            bands,
            [
                (curve_band.median <= 0) | mask
                for curve_band, mask in zip(bands, masks, strict=True)
            ],
        )
        ax.set_ylim(
            bottom=max(
                ax.get_ylim()[0], max(curve_band.median.max() for curve_band in bands) / 10**4.5
            )
        )
    else:
        ax.set_ylim(
            0, min(ax.get_ylim()[1], 3 * max(curve_band.median.max() for curve_band in bands))
        )
    _set_x_axis(ax, result, first_curve.name, first_curve.values)
    ax.set_ylabel(style.format_rate_label(result, [first_curve.name]))
    for overlay, colour in zip(overlays, reversed(COLOURS), strict=False):
        plot_overlay(ax, overlay, first_curve.name, first_curve.redshift, colour)
    style.add_legend_above(
        ax, "" if first_curve.redshift is None else f"$z$ = {first_curve.redshift:g}"
    )


def plot_moments(
    ax: Axes,
    result: Posterior,
    found: Moments,
    within: Mapping[str, Interval] | None = None,
    moment: Moment | None = None,
) -> None:
    """Plot the mean and the standard deviation of one variable along another.

    Parameters
    ----------
    found
        The moments to plot.
    within
        The bounds on other variables with which they were computed.
    moment
        "mean" or "width", to plot only that.
    """
    mean_curve, symbol = found.mean, style.format_symbol(found.name)
    unsupported = find_unsupported_values(result, mean_curve, within)
    for key, label, colour in (("mean", "mean", BLUE), ("width", "standard deviation", style.RED)):
        if moment in (None, key):
            curve, legend_label = getattr(found, key), None if moment else label
            style.plot_band(ax, curve.values, curve.band, colour, legend_label, unsupported)
            ax.set_ylabel(
                f"{label.capitalize()} of {symbol}"
                if moment
                else style.format_axis_label(found.name)
            )
    _set_x_axis(ax, result, mean_curve.name, mean_curve.values)
    style.add_legend_above(
        ax, "" if mean_curve.redshift is None else f"$z$ = {mean_curve.redshift:g}"
    )


def plot_divergences(ax: Axes, result: Posterior, profiles: Sequence[Profile]) -> None:
    """Plot each profile's KL divergence from the prior (Eq. C4), in nats.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    profiles
        Profiles to plot.
    """
    (name,) = profiles[0].varied
    for profile, colour in zip(profiles, COLOURS, strict=False):
        ax.plot(profile.at[name], profile.divergence, color=colour)
    ax.axhspan(0, MIN_DIVERGENCE, color="0.92", zorder=0)
    _set_x_axis(ax, result, name, profiles[0].at[name])
    ax.set(ylabel=r"$D_\mathrm{KL}$ [nat]", ylim=(0, None))


def plot_ratio(ax: Axes, result: Posterior, curves: Evolution) -> None:
    """Plot the ratio of the rates at two redshifts, and that of the whole supported range.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    curves
        Rates at two redshifts.
    """
    near, far = curves.near, curves.far
    style.plot_band(ax, curves.values, curves.ratio, GREY, dotted_mask=curves.mostly_prior)
    label = r"same shape, $(1 + z)^\kappa$"
    overall_ratio = float(np.median(curves.supported_overall))
    ax.axhline(overall_ratio, color=COLOURS[2], linewidth=1.2, label=label)
    if near.truth is not None and far.truth is not None:
        true_ratio = far.truth / np.where(near.truth > 0, near.truth, np.nan)
        ax.plot(curves.values, true_ratio, label="truth", **TRUTH_STYLE)
    _set_rate_axis(ax, [curves.ratio], [curves.mostly_prior])
    ax.set_ylim(
        min(ax.get_ylim()[0], overall_ratio / 5),
        max(ax.get_ylim()[1], 5 * overall_ratio),
    )
    _set_x_axis(ax, result, curves.name, curves.values)
    coordinate_labels = [style.format_coordinates(profile.at) for profile in (far, near)]
    ax.set_ylabel(
        " / ".join(rf"$\mathcal{{R}}$({redshift_label})" for redshift_label in coordinate_labels)
    )
    style.add_legend_above(ax)


def plot_shape(
    ax: Axes, result: Posterior, curves: Evolution, colour: str = GREY, filled: bool = True
) -> None:
    """Plot the rate ratio divided by that of the supported range; 1 for a constant shape.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    curves
        Rates at two redshifts.
    colour, filled
        Band colour, and whether to fill the band.
    """
    shape = band(curves.supported_shapes)
    style.plot_band(ax, curves.values, shape, colour, None, curves.mostly_prior, filled)
    ax.axhline(1, color="black", linewidth=0.6)
    style.set_log_y_axis(ax)
    ax.set(ylabel=r"Ratio over $(1 + z)^\kappa$", ylim=(0.03, 30))
    _set_x_axis(ax, result, curves.name, curves.values)


def plot_probability(ax: Axes, result: Posterior, curves: Evolution, colour: str = GREY) -> None:
    """Plot the probability that the rate rises, with a band of two Monte Carlo errors.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    curves
        Rates at two redshifts.
    colour
        Matplotlib colour.
    """
    probability, margin = curves.probability, 2 * np.nan_to_num(curves.error)
    error_band = Band(probability - margin, probability, probability + margin)
    style.plot_band(ax, curves.values, error_band, colour, dotted_mask=curves.mostly_prior)
    _set_x_axis(ax, result, curves.name, curves.values)
    ax.set(ylabel="P(rise)", ylim=(0, 1.03), yticks=[0, 0.5, 1])


def plot_map(
    ax: Axes, result: Posterior, plane: Profile, events: Sequence[np.ndarray] | None = None
) -> None:
    """Plot the median rate over two axes.

    Parameters
    ----------
    plane
        A two-dimensional profile. Its prior-dominated regions are hatched.
    events
        The x and y coordinates of points to mark, each of shape (n_events,).
    """
    x, y = (plane.at[name] for name in plane.varied)
    median = plane.rate.median.T
    max_rate = median.max() if plane.mostly_prior.all() else median[~plane.mostly_prior.T].max()
    log_rates = np.log10(np.maximum(median, max_rate / 10**_MAX_DECADES))
    levels = MaxNLocator(12, steps=[1, 2, 5]).tick_values(
        log_rates.min(), np.log10(max_rate) + 1e-3
    )
    contours = ax.contourf(x, y, log_rates, levels, cmap=_RATE_COLORMAP, extend="both")
    label = r"$\log_{10}$ " + style.format_rate_label(result, plane.at)
    ax.figure.colorbar(contours, label=label)
    _annotate_map(ax, result, plane, events)


def plot_uncertainty_map(
    ax: Axes, result: Posterior, plane: Profile, events: Sequence[np.ndarray] | None = None
) -> None:
    """Plot the rate's 95% quantile over its 5% quantile. The parameters are as for `plot_map`."""
    ratios = np.ma.masked_invalid(np.ma.divide(plane.rate.high, plane.rate.low)).T
    norm = BoundaryNorm(_QUANTILE_RATIOS, 256, extend="max")
    points = (plane.at[name] for name in plane.varied)
    mesh = ax.pcolormesh(*points, ratios, cmap="Oranges", norm=norm, rasterized=True)
    ax.figure.colorbar(mesh, label="95% over 5% quantile of the rate", format="%g")
    _annotate_map(ax, result, plane, events)


def _annotate_map(
    ax: Axes, result: Posterior, plane: Profile, events: Sequence[np.ndarray] | None
) -> None:
    x, y = (plane.at[name] for name in plane.varied)
    for axis_name, name in zip("xy", plane.varied, strict=True):
        style.configure_axis(ax, axis_name, name, is_logarithmic(result, name))
    style.hatch_region(ax, x, y, plane.mostly_prior.T)
    if events is not None:
        ax.scatter(events[0], events[1], 6, "black", edgecolors="white", linewidths=0.3)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    ax.set_title(style.format_coordinates(plane.at), wrap=True, fontsize="small")


def plot_history(ax: Axes, result: Posterior, history: Profile) -> None:
    """Plot a redshift profile against cosmic time, with two power laws for reference.

    Parameters
    ----------
    ax
        Target axes.
    result
        The run's posterior.
    history
        Rate along redshift.
    """
    redshifts = history.at["redshift"]
    times = Planck15.age(redshifts).to_value("Gyr")
    label = style.format_coordinates(history.at) or "total rate"
    style.plot_band(ax, times, history.rate, BLUE, label, history.mostly_prior, True, True)
    if history.truth is not None:
        ax.plot(times, history.truth, label="truth", **TRUTH_STYLE)
    anchor_index = len(times) // 3
    for slope, line_style, colour in ((-1, "-.", COLOURS[1]), (-4, (0, (6, 2)), COLOURS[2])):
        power_law = history.rate.median[anchor_index] * (times / times[anchor_index]) ** slope
        ax.plot(
            times,
            power_law,
            color=colour,
            linestyle=line_style,
            linewidth=1,
            label=f"$t^{{{slope}}}$",
        )
    _set_rate_axis(ax, [history.rate], [history.mostly_prior])
    ax.set(xscale="log", xlim=(times[-1], times[0]), xlabel="Cosmic time $t$ [Gyr]")
    ax.set_ylabel(style.format_rate_label(result, history.at))
    ticks = _choose_ticks(times)
    ax.set_xticks(ticks, [f"{time:g}" for time in ticks])
    redshift_axis, ticks = ax.secondary_xaxis("top"), _choose_ticks(redshifts)
    redshift_axis.set_xticks(Planck15.age(ticks).to_value("Gyr"), [f"{z:g}" for z in ticks])
    redshift_axis.set_xlabel(style.format_axis_label("redshift"))
    for axis in (ax.xaxis, redshift_axis.xaxis):
        axis.set_minor_locator(NullLocator())
    ax.legend(loc="upper right", ncols=2)


def _choose_ticks(values: np.ndarray) -> np.ndarray:
    ticks = np.array(MaxNLocator(9, steps=[1, 2, 5]).tick_values(values.min(), values.max()))
    return ticks[(ticks >= values.min()) & (ticks <= values.max())]
