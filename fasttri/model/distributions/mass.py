"""Distributions of the primary mass, for a model without a mass axis."""

import math
from typing import Any, ClassVar

import numpy as np

from fasttri.kernels.compiler import inlined, inner_kernel
from fasttri.kernels.simd import bits, fill, load, precise_exp, reduce_sum, where
from fasttri.kernels.taper import compute_taper
from fasttri.kernels.vector_math import log
from fasttri.model.distributions.base import Parameter, ParametricModel
from fasttri.model.variables import Columns

#: Normalisations use the trapezoid rule, on this many steps in the log of the mass.
_STEP_COUNT = 1000
_LANE_INDICES = np.arange(8.0)
#: A Gauss-Legendre rule over a taper. It resolves a peak of a hundredth of the taper's range.
_TAPER_NODES, _TAPER_WEIGHTS = np.polynomial.legendre.leggauss(128)
_MIN_AREA = 1e-100


class MassModel(ParametricModel):
    """A density of the primary mass, normalised on the population's range."""

    key = "mass"
    columns = ("mass_1",)
    feature_count = 2

    def create_table(self) -> np.ndarray:
        return np.array(self.bounds, float)

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        return columns["mass_1"], np.log(columns["mass_1"])


@inlined
def _compute_components(mass: Any, log_mass: Any, constants: tuple) -> tuple[Any, Any, Any]:
    """Return the power law, the peak, and the taper that multiplies both."""
    log_power_scale, slope, centre, inverse_width, min_mass, inverse_range, log_peak_scale = (
        constants
    )
    offset, rise = (mass - centre) * inverse_width, (mass - min_mass) * inverse_range
    return (
        precise_exp(log_power_scale - log_mass * slope),
        precise_exp(log_peak_scale - offset * offset),
        compute_taper(rise),
    )


@inner_kernel
def _compute_log_scales(shape: tuple, fraction: float, low: float, high: float) -> tuple:
    """Normalise each component on [`low`, `high`], and then their tapered mixture."""
    log_low = math.log(low)
    step = (math.log(high) - log_low) / _STEP_COUNT
    above, below = math.expm1(step) / 2.0, -math.expm1(-step) / 2.0
    power_area = peak_area = tapered_power = tapered_peak = fill(_LANE_INDICES, 0.0)
    for start in range(0, _STEP_COUNT + 1, len(_LANE_INDICES)):
        index = load(_LANE_INDICES, (0,)) + start
        log_mass = index * step + log_low
        mass = precise_exp(log_mass)
        weight = where(index >= _STEP_COUNT, 0.0, mass * above)
        weight += where(index >= _STEP_COUNT + 1, 0.0, where(index >= 1.0, mass * below, 0.0))
        power, peak, taper = _compute_components(mass, log_mass, shape)
        power_area += power * weight
        peak_area += peak * weight
        tapered_power += power * taper * weight
        tapered_peak += peak * taper * weight
    power_scale, peak_scale = (
        (1.0 - fraction) / reduce_sum(power_area),
        fraction / reduce_sum(peak_area),
    )
    area = power_scale * reduce_sum(tapered_power) + peak_scale * reduce_sum(tapered_peak)
    return math.log(max(power_scale / area, 1e-300)), math.log(max(peak_scale / area, 1e-300))


class PowerLawPeak(MassModel):
    """A power law plus a Gaussian peak, tapered above `mmin` (Talbot and Thrane 2018)."""

    name = "power_law_peak"
    parameters: ClassVar = {
        "alpha": Parameter((-4.0, 12.0), (-50, 50), 3.0, 3.4,
            r"\alpha", "minus the slope of the primary mass"),
        "lam": Parameter((0.0, 1.0), (0, 1), 0.05, 0.04,
            r"\lambda", "the fraction of primaries in the peak"),
        "mpp": Parameter((20.0, 50.0), (1, 1e3), 35.0, 34.0,
            r"\mu_m", "the centre of the peak, in solar masses"),
        "sigpp": Parameter((1.0, 10.0), (0.1, 1e3), 5.5, 4.0,
            r"\sigma_m", "the width of the peak, in solar masses"),
        "mmin": Parameter((3.0, 6.0), (0.1, 50), 4.5, 5.0,
            r"m_\mathrm{min}", "the lightest primary, in solar masses"),
        "delta_m": Parameter((0.1, 10.0), (0.01, 100), 5.05, 5.0,
            r"\delta_m", "the range of its taper, in solar masses"),
    }  # fmt: skip
    constant_count = 7

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        slope, fraction, centre, width, min_mass, taper_range = parameters
        inverse_width, inverse_range = 0.5**0.5 / width, 1.0 / taper_range
        shape = 0.0, slope, centre, inverse_width, min_mass, inverse_range, 0.0
        power, peak = _compute_log_scales(shape, fraction, max(min_mass, table[0]), table[1])
        return power, slope, centre, inverse_width, min_mass, inverse_range, peak

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        power, peak, taper = _compute_components(features[0], features[1], constants)
        return 0.0, (power + peak) * taper


@inlined
def _evaluate_two_peaks(mass: Any, log_mass: Any, constants: tuple) -> Any:
    log_break, low_slope, high_slope, min_mass, inverse_range = constants[:5]
    low_centre, low_scale, high_centre, high_scale = constants[5:9]
    log_power, log_low_peak, log_high_peak = constants[9:]
    offset = log_mass - log_break
    slope = where(offset >= 0.0, fill(offset, high_slope), low_slope)
    low_offset, high_offset = (mass - low_centre) * low_scale, (mass - high_centre) * high_scale
    mixture = precise_exp(log_power - offset * slope)
    mixture += precise_exp(log_low_peak - low_offset * low_offset)
    mixture += precise_exp(log_high_peak - high_offset * high_offset)
    rise = (mass - min_mass) * inverse_range
    return mixture * compute_taper(rise) if bits(1.0 >= rise) else mixture  # noqa: SIM300


@inner_kernel
def _integrate_power_law(slope: float, log_start: float, log_stop: float) -> float:
    power = 1.0 - slope if slope != 1.0 else 1e-18
    return math.exp(power * log_start) * math.expm1(power * (log_stop - log_start)) / power


@inner_kernel
def _integrate_components(shape: tuple, start: float, stop: float) -> tuple:
    """Return the areas of the broken power law and of the peaks, whose heights are 1."""
    log_break, low_slope, high_slope = shape[:3]
    low_centre, low_scale, high_centre, high_scale = shape[5:]
    first, last = math.log(start) - log_break, math.log(stop) - log_break
    power = _integrate_power_law(low_slope, min(first, 0.0), min(last, 0.0))
    power += _integrate_power_law(high_slope, max(first, 0.0), max(last, 0.0))
    low = math.erfc((start - low_centre) * low_scale) - math.erfc((stop - low_centre) * low_scale)
    high = math.erfc((start - high_centre) * high_scale)
    high -= math.erfc((stop - high_centre) * high_scale)
    unit = math.sqrt(math.pi) / 2.0
    return power * math.exp(log_break), unit * low / low_scale, unit * high / high_scale


@inlined
def _compute_log_heights(heights: tuple, area: float) -> tuple:
    return (
        math.log(max(heights[0] / area, 1e-300)),
        math.log(max(heights[1] / area, 1e-300)),
        math.log(max(heights[2] / area, 1e-300)),
    )


@inner_kernel
def _normalize_two_peaks(shape: tuple, fractions: tuple, low: float, high: float) -> tuple:
    """Normalise each component on [`low`, `high`], and then their tapered mixture."""
    areas = _integrate_components(shape, low, high)
    heights = (
        fractions[0] / max(areas[0], _MIN_AREA),
        fractions[1] / max(areas[1], _MIN_AREA),
        fractions[2] / max(areas[2], _MIN_AREA),
    )
    top = min(max(shape[3] + 1.0 / shape[4], low), high)
    tails, constants = (
        _integrate_components(shape, top, high),
        shape + _compute_log_heights(heights, 1.0),
    )
    tapered = fill(_TAPER_NODES, 0.0)
    for start in range(0, len(_TAPER_NODES), len(_LANE_INDICES)):
        mass = (load(_TAPER_NODES, (start,)) + 1.0) * ((top - low) / 2.0) + low
        tapered += _evaluate_two_peaks(mass, log(mass), constants) * load(_TAPER_WEIGHTS, (start,))
    area = reduce_sum(tapered) * (top - low) / 2.0
    area += heights[0] * tails[0] + heights[1] * tails[1] + heights[2] * tails[2]
    return _compute_log_heights(heights, max(area, _MIN_AREA))


class BrokenPowerLawTwoPeaks(MassModel):
    """A broken power law plus two Gaussian peaks, tapered above `mlow_1`: GWTC-4.0's default."""

    name = "broken_power_law_two_peaks"
    parameters: ClassVar = {
        "alpha_low": Parameter((-4.0, 12.0), (-20, 20), 2.0, 1.7,
            r"\alpha_\mathrm{low}", "minus the primary mass's slope below the break", "alpha_1"),
        "alpha_high": Parameter((-4.0, 12.0), (-20, 20), 4.0, 4.5,
            r"\alpha_\mathrm{high}", "minus the slope above the break", "alpha_2"),
        "break_mass": Parameter((20.0, 50.0), (1, 1e3), 35.0, 36.0,
            r"m_\mathrm{break}", "the mass of the break, in solar masses"),
        "mpp_1": Parameter((5.0, 20.0), (1, 1e3), 10.0, 10.0,
            r"\mu_1", "the centre of the first peak, in solar masses"),
        "sigpp_1": Parameter((0.1, 10.0), (0.1, 1e3), 3.0, 1.0,
            r"\sigma_1", "the width of the first peak, in solar masses"),
        "mpp_2": Parameter((25.0, 60.0), (1, 1e3), 35.0, 33.0,
            r"\mu_2", "the centre of the second peak, in solar masses"),
        "sigpp_2": Parameter((0.1, 10.0), (0.1, 1e3), 6.0, 4.0,
            r"\sigma_2", "the width of the second peak, in solar masses"),
        "lam_0": Parameter({"uniform": (0.0, 1.0), "sum_with": ("lam_1",)}, (0, 1), 0.5, 0.4,
            r"\lambda_0", "the weight of the broken power law"),
        "lam_1": Parameter({"uniform": (0.0, 1.0), "sum_with": ("lam_0",)}, (0, 1), 0.45, 0.55,
            r"\lambda_1", "the weight of the first peak; the second has the remainder"),
        "mlow_1": Parameter((3.0, 10.0), (0.1, 50), 4.5, 5.0,
            r"m_\mathrm{1,low}", "the lightest primary, in solar masses"),
        "delta_m_1": Parameter((0.01, 10.0), (0.01, 20), 3.0, 4.0,
            r"\delta_1", "the range of its taper, in solar masses"),
    }  # fmt: skip
    constant_count = 12

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        low_slope, high_slope, break_mass = parameters[:3]
        low_centre, low_width, high_centre, high_width = parameters[3:7]
        power_fraction, low_fraction, min_mass, taper_range = parameters[7:]
        shape = (
            math.log(break_mass), low_slope, high_slope, min_mass, 1.0 / taper_range,
            low_centre, 0.5**0.5 / low_width, high_centre, 0.5**0.5 / high_width,
        )  # fmt: skip
        fractions = power_fraction, low_fraction, max(1.0 - power_fraction - low_fraction, 0.0)
        return shape + _normalize_two_peaks(shape, fractions, max(min_mass, table[0]), table[1])

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        return 0.0, _evaluate_two_peaks(features[0], features[1], constants)
