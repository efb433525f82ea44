"""Distributions of the effective spin, which replace those of the component spins."""

import math
from typing import Any, ClassVar

import numpy as np

from fasttri.kernels.simd import maximum, minimum, precise_exp
from fasttri.kernels.vector_math import erf
from fasttri.model.distributions.base import Hyper, Parameter, ParametricModel
from fasttri.model.effective_spin import MAX_SPIN
from fasttri.model.variables import Columns, get_column

#: Beyond these bounds on the log of the width, float32 would overflow.
_MIN_LOG_WIDTH, _MAX_LOG_WIDTH = -10.0, 10.0
_SQRT_HALF, _SQRT_TWO_OVER_PI = math.sqrt(0.5), math.sqrt(2 / math.pi)


class GaussianEffectiveSpin(ParametricModel):
    """A normal distribution, truncated to ±`MAX_SPIN`."""

    key, name = "effective_spin", "gaussian"
    columns = ("chi_eff",)
    parameters: ClassVar = {
        "mu_chi_eff": Parameter((-0.99, 0.99), (-1, 1), 0.0, 0.05,
            r"\mu_\mathrm{eff}", "the centre of the effective spin"),
        "sigma_chi_eff": Parameter({"log_uniform": (0.01, 1.0)}, (1e-4, 1e3), 0.2, 0.1,
            r"\sigma_\mathrm{eff}", "the width of the effective spin"),
    }  # fmt: skip
    feature_count, constant_count = 1, 3

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        return (get_column("chi_eff", columns),)

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        mean, inverse_width = min(max(parameters[0], -MAX_SPIN), MAX_SPIN), 1.0 / parameters[1]
        scale = inverse_width * _SQRT_HALF
        area = math.erf((MAX_SPIN - mean) * scale) + math.erf((MAX_SPIN + mean) * scale)
        return mean, scale, math.log(_SQRT_TWO_OVER_PI * inverse_width / area)

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        offset = (features[0] - constants[0]) * constants[1]
        return constants[2] - offset * offset, 1.0


def _create_linear_parameters(max_mean_slope: float, max_width_slope: float) -> dict:
    return GaussianEffectiveSpin.parameters | {
        "mu_chi_eff_slope": Parameter((-max_mean_slope, max_mean_slope), (-50, 50), 0.0, 0.0,
            r"\delta_\mu", "the slope of that centre"),
        "ln_sigma_chi_eff_slope": Parameter((-max_width_slope, max_width_slope), (-50, 50), 0.0,
            0.0, r"\delta_\sigma", "the slope of the log of that width"),
    }  # fmt: skip


class LinearEffectiveSpin(GaussianEffectiveSpin):
    """The centre and the log of the width are linear in x = (`given` - `pivot`) / `unit`.

    The centre is clipped to ±`MAX_SPIN`.
    """

    pivot: ClassVar[float]
    unit: ClassVar[float] = 1.0
    feature_count, constant_count = 2, 4

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        x = (get_column(self.given[0], columns) - self.pivot) / self.unit
        return get_column("chi_eff", columns), x

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        mean, width, mean_slope, width_slope = parameters
        return mean, math.log(width), mean_slope, width_slope

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        chi_eff, x = features
        mean = minimum(maximum(x * constants[2] + constants[0], -MAX_SPIN), MAX_SPIN)
        log_width = minimum(
            maximum(x * constants[3] + constants[1], _MIN_LOG_WIDTH), _MAX_LOG_WIDTH
        )
        scale = precise_exp(0.0 - log_width) * _SQRT_HALF
        area = erf((MAX_SPIN - mean) * scale) + erf((MAX_SPIN + mean) * scale)
        offset = (chi_eff - mean) * scale
        return 0.0 - log_width - offset * offset, _SQRT_TWO_OVER_PI / area

    def get_marginal_condition(self) -> dict[str, float]:
        return {self.given[0]: self.pivot}

    def compute_marginal(
        self, values: np.ndarray, hyper: Hyper, mass: float | None = None
    ) -> np.ndarray:
        table = {"chi_eff": values, self.given[0]: np.full(len(values), self.pivot)}
        return self.compute_density(table, hyper)


class EffectiveSpinByMassRatio(LinearEffectiveSpin):
    name, given, pivot = "linear_mass_ratio", ("mass_ratio",), 1.0
    parameters: ClassVar = _create_linear_parameters(2.0, 8.0)


class EffectiveSpinByRedshift(LinearEffectiveSpin):
    name, given, pivot = "linear_redshift", ("redshift",), 0.5
    parameters: ClassVar = _create_linear_parameters(1.0, 5.0)


class EffectiveSpinByPrimaryMass(LinearEffectiveSpin):
    name, given, pivot, unit = "linear_mass_1", ("mass_1",), 10.0, 10.0
    parameters: ClassVar = _create_linear_parameters(0.25, 1.0)
