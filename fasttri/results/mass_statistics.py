"""Summary statistics of a mass spectrum: binned rates, percentiles and peaks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.signal import find_peaks

from fasttri.results.axes import Interval, get_variable_bounds
from fasttri.results.distributions import Curve, distribution, split_by_support
from fasttri.results.estimates import Band, Estimate, band, estimate
from fasttri.results.posterior import Posterior
from fasttri.results.support import compute_unsupported_fraction

#: The collaboration's primary-mass bins; the secondary exceeds `MIN_BIN_SECONDARY_MASS`.
MASS_BINS = (5.0, 20.0, 50.0, 100.0, np.inf)
MIN_BIN_SECONDARY_MASS = 5.0
PERCENTILES = (1, 50, 99)
#: A peak of the median spectrum stands this far above its surroundings, in the log of the rate.
_PROMINENCE = 0.2
#: The per-draw peak is sought within this factor of the median's.
_WINDOW = 1.4


class Peak(NamedTuple):
    """A maximum of the median spectrum, and how often single draws have one `within` a range."""

    within: tuple[float, float]
    position: Band  # in the draws that have it
    probability: Estimate
    prior_probability: float


class BinRate(NamedTuple):
    """The rate in a bin of the primary mass, as (chains, draws)."""

    draws: np.ndarray
    unsupported_fraction: float


def compute_bin_rates(result: Posterior, redshift: float, thin: int) -> dict[Interval, BinRate]:
    """Compute the rate in each of `MASS_BINS` that overlaps the model.

    Parameters
    ----------
    result
        The posterior draws.
    redshift
        The redshift at which to evaluate.
    thin
        Use every `thin`-th draw.

    Returns
    -------
    dict
        Rates in Gpc^-3 yr^-1, keyed by the bin edges in solar masses.
    """
    edges, rates = np.unique(np.clip(MASS_BINS, *get_variable_bounds(result, "mass_1"))), {}
    for bounds in pairwise(edges.tolist()):
        within = {"mass_1": bounds, "mass_2": (MIN_BIN_SECONDARY_MASS, np.inf)}
        curve = distribution(result, "redshift", [redshift], None, within, thin)
        fraction = compute_unsupported_fraction(*split_by_support(result, curve, within))
        rates[bounds] = BinRate(curve.draws[..., 0], fraction.item())
    return rates


def percentiles(curve: Curve, levels: Sequence[float] = PERCENTILES) -> np.ndarray:
    """The values below which `levels` per cent of the mergers lie, as (chains, draws, levels).

    Parameters
    ----------
    curve
        Rate along one variable.
    levels
        Percentages, 0 to 100.

    Returns
    -------
    np.ndarray
        Shape (chains, draws, levels), in the unit of `curve.values`.
    """
    cdf = cumulative_trapezoid(curve.draws, curve.values, initial=0)
    cdf *= 100 / cdf[..., -1:]
    return np.apply_along_axis(lambda row: np.interp(levels, row, curve.values), 2, cdf)


def measure_peak(curve: Curve, prior: Curve, within: Interval) -> Peak:
    """Measure how often a draw's highest point `within` a range is not at one of its ends.

    `curve` and `prior` are the spectrum under the posterior and the prior, at the same values. The
    position is NaN if no draw has a peak.
    """
    values = curve.values
    window = np.flatnonzero((values >= within[0]) & (values <= within[1]))
    argmaxes = [window[spectrum.draws[..., window].argmax(2)] for spectrum in (curve, prior)]
    has_peak, prior_has_peak = ((window[0] < x) & (x < window[-1]) for x in argmaxes)
    position = band([values[argmaxes[0][has_peak]] if has_peak.any() else [np.nan]])
    bounds = tuple(values[window[[0, -1]]])
    return Peak(bounds, position, estimate(has_peak), float(prior_has_peak.mean()))


def peaks(curve: Curve, prior: Curve) -> list[Peak]:
    """Find the maxima of the median spectrum that occur in more than half of the draws.

    Parameters
    ----------
    curve, prior
        The spectrum under the posterior and under the prior, at the same values.

    Returns
    -------
    list of Peak
        In ascending order of position.
    """
    values, median = curve.values, np.log(curve.band.median + np.finfo(float).tiny)
    peak_indices, accepted_peaks = find_peaks(median, prominence=_PROMINENCE)[0], []
    for peak_index in peak_indices:
        low = max(
            [
                values[peak_index] / _WINDOW,
                *np.sqrt(values[peak_index] * values[peak_indices[peak_indices < peak_index]]),
            ]
        )
        high = min(
            [
                values[peak_index] * _WINDOW,
                *np.sqrt(values[peak_index] * values[peak_indices[peak_indices > peak_index]]),
            ]
        )
        peak = measure_peak(curve, prior, (low, high))
        if peak.probability.value > 0.5:
            accepted_peaks.append(peak)
    return accepted_peaks


def compute_growth_exponent(
    near: np.ndarray, far: np.ndarray, redshifts: Sequence[float]
) -> np.ndarray:
    """Return κ of the power law (1 + z)^κ through the rates `near` and `far` at `redshifts`.

    Parameters
    ----------
    near, far
        Rates of the same shape and unit.
    redshifts
        Redshifts of `near` and `far`.

    Returns
    -------
    np.ndarray
        Dimensionless κ, with the shape of `near`.
    """
    return np.log(far / near) / np.log((1 + redshifts[1]) / (1 + redshifts[0]))
