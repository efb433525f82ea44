"""Distributions of the mass ratio, normalised at each value of the mass variable."""

import math
from typing import Any, ClassVar

import numpy as np

from fasttri.kernels.compiler import inlined
from fasttri.kernels.simd import bits, fill, maximum, minimum, precise_exp, precise_expm1, where
from fasttri.kernels.taper import (
    COEFFICIENT_COUNT,
    compute_taper_exponent,
    evaluate_taper_integral,
    fit_taper_integral,
)
from fasttri.model.distributions.base import Hyper, Parameter, ParametricModel
from fasttri.model.distributions.mass import PowerLawPeak
from fasttri.model.variables import (
    VARIABLES,
    Columns,
    compute_mass_per_primary,
    compute_variable,
)

#: Replaces zero where the formulae have only a limit there. Its square is still a float32.
_TINY = 1e-18
#: Within this fraction of its range from either end, a taper is taken to be 0 or 1.
_MIN_RISE = 1e-3


class MassRatioModel(ParametricModel):
    """A density p(q | mass) that is zero where the secondary is under `min_mass_2`."""

    key = "mass_ratio"
    columns = ("mass_ratio",)
    #: The hyperparameter that is the lightest secondary, if any. The model is then p(q | mass_1).
    limit_name: ClassVar[str | None] = None

    def compute_marginal(
        self, values: np.ndarray, hyper: Hyper, mass: float | None = None
    ) -> np.ndarray:
        ratios = np.maximum(values, _TINY)
        primaries = np.full(len(ratios), mass) / compute_mass_per_primary(
            self.mass_variable, ratios
        )
        density = self.compute_density({"mass_1": primaries, "mass_ratio": ratios}, hyper)
        return np.where(primaries * ratios > self.min_mass_2, density, 0.0)


@inlined
def _compute_break_constants(cut: float, low_slope: float, high_slope: float) -> tuple:
    log_cut = math.log(cut)
    # expm1(power x) / power is exact for a tiny power, so a slope of -1 needs no special formula.
    low_power = _TINY if low_slope == -1.0 else low_slope + 1.0
    high_power = _TINY if high_slope == -1.0 else high_slope + 1.0
    low_scale, high_scale = -cut / low_power, -cut * math.exp(-high_power * log_cut) / high_power
    high_area = high_scale * math.expm1(high_power * log_cut)
    return log_cut, low_slope, high_slope, low_power, high_power, low_scale, high_scale, high_area


class BrokenPowerLaw(MassRatioModel):
    """p(q) ∝ (q / q_cut)^alpha_1 below q_cut, and (q / q_cut)^alpha_2 above (Eq. B1)."""

    name = "broken_power_law"
    parameters: ClassVar = {
        "q_cut": Parameter((0.5, 1.0), (0.01, 1), 0.75, 0.7,
            r"q_\mathrm{cut}", "the mass ratio at which its slope changes"),
        "alpha_1": Parameter((0.0, 10.0), (-50, 50), 1.5, 3.0,
            r"\alpha_1", "the slope of the mass ratio, below any break", "beta_1"),
        "alpha_2": Parameter((-10.0, 10.0), (-50, 50), 0.5, 0.0,
            r"\alpha_2", "the slope of the mass ratio above the break", "beta_2"),
    }  # fmt: skip
    feature_count, constant_count = 2, 8

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        compute_min_ratio = VARIABLES[self.mass_variable].min_mass_ratio
        assert compute_min_ratio
        min_ratio = compute_min_ratio(
            self.min_mass_2 / compute_variable(self.mass_variable, columns)
        )
        return np.log(columns["mass_ratio"]), np.minimum(np.log(min_ratio), -_TINY)

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        return _compute_break_constants(*parameters)

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        log_ratio, log_min = features
        log_cut, low_slope, high_slope, low_power, high_power = constants[:5]
        low_scale, high_scale, high_area = constants[5:]
        offset = log_ratio - log_cut
        slope = where(offset >= 0.0, fill(offset, high_slope), low_slope)
        is_above_cut = log_min >= log_cut
        change = precise_expm1(
            where(is_above_cut, log_min * high_power, (log_min - log_cut) * low_power)
        )
        area = where(is_above_cut, change * high_scale, change * low_scale + high_area)
        return offset * slope, 1.0 / area


class PowerLaw(BrokenPowerLaw):
    """p(q) ∝ q^alpha_1."""

    name = "power_law"
    parameters: ClassVar = {
        "alpha_1": BrokenPowerLaw.parameters["alpha_1"]._replace(export_name="beta")
    }

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        return _compute_break_constants(1.0, parameters[0], 0.0)


class SmoothedPowerLaw(MassRatioModel):
    """p(q | m1) ∝ q^beta S(q m1), with the taper S above `mlow_2`: GWTC-4.0's default."""

    name, limit_name = "smoothed_power_law", "mlow_2"
    parameters: ClassVar = {
        "beta": Parameter((-2.0, 7.0), (-10, 20), 1.0, 1.2,
            r"\beta", "the slope of the mass ratio"),
        "mlow_2": Parameter({"uniform": (3.0, 10.0), "below": ("mlow_1",)}, (0.1, 50), 3.5, 3.5,
            r"m_\mathrm{2,low}", "the lightest secondary, in solar masses"),
        "delta_m_2": Parameter((0.01, 10.0), (0.01, 20), 3.0, 5.0,
            r"\delta_2", "the range of its taper, in solar masses"),
    }  # fmt: skip
    feature_count, constant_count = 4, 7 + COEFFICIENT_COUNT

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        mass, ratio = columns["mass_1"], columns["mass_ratio"]
        return mass, mass * ratio, np.log(mass), np.log(ratio)

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        slope, min_mass, width = parameters
        coefficients, top = fit_taper_integral(slope, min_mass, width), min_mass + width
        power = _TINY if slope == -1.0 else slope + 1.0
        taper_area = sum(coefficients) * width / top  # every Chebyshev polynomial is 1 at the top
        scalars = slope, power, math.log(top), taper_area, min_mass, width, 1.0 / width
        return scalars + coefficients

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        primary, secondary, log_primary, log_ratio = features
        slope, power, log_top, taper_area, min_mass, width, inverse_width = constants[:7]
        change = precise_expm1(minimum(log_top - log_primary, 0.0) * power)
        area = change * (taper_area - 1.0 / power) + taper_area
        exponent, rise = log_ratio * slope, (secondary - min_mass) * inverse_width
        if not bits(1.0 >= rise):  # noqa: SIM300
            return exponent, 1.0 / area
        # S = exp(-max(g, 0)) / (1 + exp(-|g|)), so S(m2) / S(m1) survives where both underflow.
        g = compute_taper_exponent(maximum(rise, _MIN_RISE))
        exponent -= maximum(g, 0.0)
        denominator = 1.0 + precise_exp(minimum(g, 0.0 - g))
        x = minimum(maximum((primary - min_mass) * inverse_width, _MIN_RISE), 1.0)
        if bits(1.0 - _MIN_RISE >= x):  # noqa: SIM300
            g = compute_taper_exponent(x)
            exponent += maximum(g, 0.0)
            integral = evaluate_taper_integral(x, constants[7:]) * width
            partial_area = integral / (primary * (1.0 + precise_exp(minimum(g, 0.0 - g))))
            area = where(x >= 1.0 - _MIN_RISE, area, partial_area)
        return exponent, where(rise >= _MIN_RISE, 1.0 / (area * denominator), 0.0)


class SharedTaperPowerLaw(SmoothedPowerLaw):
    """The same with the taper of Power Law + Peak, as in GWTC-3."""

    name, limit_name = "shared_taper_power_law", "mmin"
    parameters: ClassVar = {
        "beta": SmoothedPowerLaw.parameters["beta"],
        **{name: PowerLawPeak.parameters[name] for name in ("mmin", "delta_m")},
    }
