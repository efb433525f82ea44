"""Gaps, upper edges and change points, measured in each draw of a curve.

Every function takes the curve under the posterior and under the prior, at the same values, and
applies one criterion to both. docs/publishing.md gives the criteria.
"""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import interp1d
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from fasttri.results.axes import Interval
from fasttri.results.distributions import Curve, Moments
from fasttri.results.estimates import Band, Estimate, band, estimate

Moment = Literal["mean", "width"]

#: A report gives the location of a feature whose probability exceeds this.
MIN_PROBABILITY = 0.5
MIN_GAP_DEPTH = 2.0
#: The minimum prominence, in ln rate, of a minimum of the median that is tested as a gap.
_MIN_PROMINENCE = 0.2
#: At an edge the rate falls by this factor, within a factor in a logarithmic variable or within a
#: fraction of the range of another.
EDGE_DROP, _EDGE_FACTOR, _EDGE_RANGE_FRACTION = 10.0, 1.3, 0.1
#: The maximum fraction of the rate above an edge. It excludes the flank of a low-mass peak.
_MAX_FRACTION_ABOVE_EDGE = 0.1
#: As fractions of the range: the smoothing width of a slope, and the window of a change.
_SLOPE_SMOOTHING, _CHANGE_WINDOW = 0.04, 0.25
#: The minimum change: a factor in the width, or a shift of the mean in units of the width.
_MIN_WIDTH_FACTOR, _MIN_MEAN_SHIFT = 1.5, 0.5
#: Rates are floored at this fraction of a draw's maximum, so that their logs are finite.
_RATE_FLOOR = 1e-30
_RESAMPLED_POINT_COUNT = 401


class Gap(NamedTuple):
    """The deepest minimum of the rate in the variable `name`, `within` a range.

    Attributes
    ----------
    location, start, end
        The minimum, and the values on either side at which the rate is half of the lower of the
        two flanking maxima. They are from the draws that have a gap, and None if there are none.
    depth
        The lower flanking maximum divided by the minimum, in all draws. It is 1 without a minimum.
    probability, prior_probability
        The probability that `depth` is at least 2, under the posterior and under the prior.
    """

    name: str
    within: Interval
    location: Band | None
    start: Band | None
    end: Band | None
    depth: Band
    probability: Estimate
    prior_probability: float


class UpperEdge(NamedTuple):
    """A steep tenfold fall of the rate in the variable `name`, with no recovery `within` a range.

    Attributes
    ----------
    location
        The midpoint of the fall in ln rate, in the draws that have one; None if there are none.
    probability, prior_probability
        The probability of such a fall, under the posterior and under the prior.
    """

    name: str
    within: Interval
    location: Band | None
    probability: Estimate
    prior_probability: float


class ChangePoint(NamedTuple):
    """The value of `given`, `within` a range, at which a `moment` of `name` changes fastest.

    Attributes
    ----------
    location
        That value, in the draws in which the change is large and localised; None if there are none.
    change
        Across the quarter of the range around each draw's steepest point, in all draws: the ratio
        of the widths, or the difference of the means, as the upper end against the lower.
    probability, prior_probability
        The probability of a large and localised change, under the posterior and under the prior.
    """

    name: str
    given: str
    moment: Moment
    within: Interval
    location: Band | None
    change: Band
    probability: Estimate
    prior_probability: float


def _get_range(curve: Curve) -> Interval:
    return float(curve.values[0]), float(curve.values[-1])


def _compute_band(values: np.ndarray, has_feature: np.ndarray) -> Band | None:
    return band(values[has_feature][None]) if has_feature.any() else None


def _compute_log_rates(curve: Curve) -> np.ndarray:
    floor = _RATE_FLOOR * curve.draws.max(axis=2, keepdims=True) + np.finfo(float).tiny
    return np.log(np.maximum(curve.draws, floor))


def _accumulate_maximum_backwards(draws: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(draws[..., ::-1], axis=2)[..., ::-1]


def _take_per_draw(draws: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.take_along_axis(draws, indices[..., None], axis=2)[..., 0]


def _interpolate_crossing(
    values: np.ndarray, draws: np.ndarray, first_indices: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return the value at which each draw first rises to its level, from its first index on."""
    is_reached = (draws >= levels[..., None]) & (np.arange(len(values)) > first_indices[..., None])
    indices = np.maximum(is_reached.argmax(axis=2), 1)
    before, after = _take_per_draw(draws, indices - 1), _take_per_draw(draws, indices)
    fractions = (levels - before) / np.where(after > before, after - before, np.inf)
    return values[indices - 1] + fractions * (values[indices] - values[indices - 1])


def _resample_evenly(
    values: np.ndarray, draws: np.ndarray, is_logarithmic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return fine `values` that are even in the variable or its log, and `draws` at them."""
    create_grid, transform = (np.geomspace, np.log) if is_logarithmic else (np.linspace, np.asarray)
    grid = create_grid(values[0], values[-1], _RESAMPLED_POINT_COUNT)
    return grid, interp1d(transform(values), draws, fill_value="extrapolate")(transform(grid))


def select_values(curve: Curve, selection: slice | np.ndarray) -> Curve:
    """Return `curve` at a slice or a mask of its values."""
    return curve._replace(values=curve.values[selection], draws=curve.draws[..., selection])


def _compute_log_depths(log_rates: np.ndarray) -> np.ndarray:
    """Return how far each value lies under the lower of the maxima on its two sides."""
    left_maxima = np.maximum.accumulate(log_rates, axis=2)
    return np.minimum(left_maxima, _accumulate_maximum_backwards(log_rates)) - log_rates


def measure_gap(curve: Curve, prior: Curve) -> Gap:
    """Measure the deepest minimum of each draw of the rate `curve`, and of its `prior`."""
    values, log_rates, threshold = curve.values, _compute_log_rates(curve), np.log(MIN_GAP_DEPTH)
    log_depths = _compute_log_depths(log_rates)
    indices, log_depth = log_depths.argmax(axis=2), log_depths.max(axis=2)
    has_gap = log_depth >= threshold
    levels = _take_per_draw(log_rates, indices) + log_depth - threshold
    start = _interpolate_crossing(
        values[::-1], log_rates[..., ::-1], len(values) - 1 - indices, levels
    )
    end = _interpolate_crossing(values, log_rates, indices, levels)
    prior_has_gap = _compute_log_depths(_compute_log_rates(prior)).max(axis=2) >= threshold
    return Gap(
        curve.name,
        _get_range(curve),
        _compute_band(values[indices], has_gap),
        _compute_band(start, has_gap),
        _compute_band(end, has_gap),
        band(np.exp(log_depth)),
        estimate(has_gap),
        float(prior_has_gap.mean()),
    )


def measure_separate_gaps(curve: Curve, prior: Curve) -> list[Gap]:
    """Measure a gap between each two maxima of the median of `curve`.

    Returns
    -------
    list of Gap
        Those with a probability over `MIN_PROBABILITY`, in ascending order of location. If there
        are none, the one gap of the whole range, whatever its probability.
    """
    median = np.median(_compute_log_rates(curve), axis=(0, 1))
    minima = find_peaks(-median, prominence=_MIN_PROMINENCE)[0]
    maxima = [
        low + median[low : high + 1].argmax() for low, high in pairwise([0, *minima, len(median)])
    ]
    windows = [slice(low, high + 1) for low, high in pairwise(maxima)]
    gaps = [measure_gap(select_values(curve, w), select_values(prior, w)) for w in windows]
    probable_gaps = [gap for gap in gaps if gap.probability.value > MIN_PROBABILITY]
    return probable_gaps or [measure_gap(curve, prior)]


def _locate_edges(curve: Curve, is_logarithmic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each draw's lowest edge, and whether it has one."""
    values, log_rates = _resample_evenly(curve.values, _compute_log_rates(curve), is_logarithmic)
    range_fraction = _EDGE_RANGE_FRACTION
    if is_logarithmic:
        range_fraction = np.log(_EDGE_FACTOR) / np.log(values[-1] / values[0])
    step_count = int(np.clip(round(range_fraction * (len(values) - 1)), 1, len(values) - 1))
    envelope, log_drop = _accumulate_maximum_backwards(log_rates), np.log(EDGE_DROP)
    cdf = cumulative_trapezoid(np.exp(log_rates - envelope[..., :1]), values, initial=0)
    is_edge = log_rates[..., :-step_count] - envelope[..., step_count:] >= log_drop
    is_edge &= cdf[..., step_count:] >= (1 - _MAX_FRACTION_ABOVE_EDGE) * cdf[..., -1:]
    indices = is_edge.argmax(axis=2)
    # The fall is measured from the rate that is ten times that at the window's upper end.
    levels = _take_per_draw(envelope, indices + step_count) + log_drop / 2
    return _interpolate_crossing(values, -envelope, indices, -levels), is_edge.any(axis=2)


def measure_upper_edge(curve: Curve, prior: Curve, is_logarithmic: bool) -> UpperEdge:
    """Measure the upper edge of each draw of the rate `curve`, and of its `prior`."""
    locations, has_edge = _locate_edges(curve, is_logarithmic)
    return UpperEdge(
        curve.name,
        _get_range(curve),
        _compute_band(locations, has_edge),
        estimate(has_edge),
        float(_locate_edges(prior, is_logarithmic)[1].mean()),
    )


def _locate_changes(
    moments: Moments, moment: Moment, is_logarithmic: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each draw's steepest point, the change around it, and whether that is a feature."""
    widths = np.maximum(moments.width.draws, np.finfo(float).tiny)
    draws = np.log(widths) if moment == "width" else moments.mean.draws
    min_change = (
        np.log(_MIN_WIDTH_FACTOR) if moment == "width" else _MIN_MEAN_SHIFT * widths.mean(axis=2)
    )
    values, draws = _resample_evenly(moments.mean.values, draws, is_logarithmic)
    last_index = len(values) - 1
    slopes = gaussian_filter1d(np.gradient(draws, axis=2), _SLOPE_SMOOTHING * last_index)
    indices, half_window = np.abs(slopes).argmax(axis=2), round(_CHANGE_WINDOW * last_index / 2)
    changes = _take_per_draw(draws, np.minimum(indices + half_window, last_index))
    changes -= _take_per_draw(draws, np.maximum(indices - half_window, 0))
    # A linear trend has a quarter of its variation in the window, and no change point.
    is_large = np.abs(changes) >= np.maximum(min_change, np.ptp(draws, axis=2) / 2)
    return values[indices], changes, is_large & (indices > 0) & (indices < last_index)


def measure_change_point(
    moments: Moments, prior: Moments, moment: Moment, is_logarithmic: bool
) -> ChangePoint:
    """Measure the change point of `moment` in each draw of `moments`, and of their `prior`."""
    locations, changes, has_change = _locate_changes(moments, moment, is_logarithmic)
    return ChangePoint(
        moments.name,
        moments.mean.name,
        moment,
        _get_range(moments.mean),
        _compute_band(locations, has_change),
        band(np.exp(changes) if moment == "width" else changes),
        estimate(has_change),
        float(_locate_changes(prior, moment, is_logarithmic)[2].mean()),
    )
