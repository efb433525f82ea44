"""Distributions of the two spin magnitudes, and of the cosines of the two tilts."""

import math
from typing import Any, ClassVar

import numpy as np

from fasttri.kernels.compiler import inlined
from fasttri.kernels.simd import fill, precise_exp
from fasttri.model.distributions.base import Hyper, Parameter, ParametricModel
from fasttri.model.distributions.samplers import Sampler, TruncatedNormalSampler
from fasttri.model.variables import Columns

#: A truncated normal of this width is uniform to one part in 10^8.
_UNIFORM_WIDTH = 1e4


class SpinModel(ParametricModel):
    """A density of one spin variable of both bodies, or of one body if the other's is an axis."""

    def create_table(self) -> np.ndarray:
        return np.array([len(self.columns)], float)

    def compute_statistics(self, columns: Columns) -> tuple[np.ndarray, ...]:
        """Return the mean and variance over the bodies. Unlike power sums, they never cancel."""
        first, last = columns[self.columns[0]], columns[self.columns[-1]]
        return (first + last) / 2, ((first - last) / 2) ** 2


class MagnitudeModel(SpinModel):
    """A joint density of the spin magnitudes."""

    key = "spin_magnitude"
    columns = ("a_1", "a_2")


class TiltModel(SpinModel):
    """A joint density of the cosines of the tilts."""

    key = "spin_tilt"
    columns = ("cos_tilt_1", "cos_tilt_2")


class UniformMagnitudes(MagnitudeModel):
    """Both magnitudes are uniform on [0, 1]."""

    name = "uniform"


class IsotropicTilts(TiltModel):
    """Both cosines are uniform on [-1, 1]."""

    name = "isotropic"

    def compute_fixed_factor(self, columns: Columns) -> float:
        return 0.5 ** len(self.columns)


@inlined
def _compute_coefficients(
    mean: float, width: float, low: float, fraction: float, body_count: float
) -> tuple:
    """Return the constants of ln(fraction Π N(x_i)), with N truncated to [low, 1]."""
    scale = width * math.sqrt(2.0)
    area = math.erf((1.0 - mean) / scale) + math.erf((mean - low) / scale)
    log_norm = math.log(area * width * math.sqrt(math.pi / 2.0))
    return (
        math.log(max(fraction, 1e-300)) - body_count * log_norm,
        mean,
        -0.5 * body_count / width**2,
    )


@inlined
def _evaluate_quadratic(statistics: tuple, coefficients: tuple) -> Any:
    offset = statistics[0] - coefficients[1]
    return (offset * offset + statistics[1]) * coefficients[2] + coefficients[0]


class GaussianMagnitudes(MagnitudeModel):
    """Both magnitudes come from one normal distribution, truncated to [0, 1]."""

    name = "truncated_gaussian"
    parameters: ClassVar = {
        "mu_chi": Parameter((0.0, 1.0), (0, 1), 0.2, 0.15,
            r"\mu_\chi", "the centre of the spin magnitudes"),
        "sigma_chi": Parameter((0.005, 1.0), (1e-3, 1e3), 0.4, 0.3,
            r"\sigma_\chi", "the width of the spin magnitudes"),
    }  # fmt: skip
    feature_count, constant_count = 2, 3

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        return self.compute_statistics(columns)

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        return _compute_coefficients(parameters[0], parameters[1], 0.0, 1.0, table[0])

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        return _evaluate_quadratic(features, constants), 1.0

    def create_sampler(
        self, hyper: Hyper, component_uniforms: np.ndarray, mass: float | None = None
    ) -> Sampler:
        return TruncatedNormalSampler(hyper["mu_chi"], hyper["sigma_chi"], 0.0)


class BetaMagnitudes(MagnitudeModel):
    """Both magnitudes come from one beta distribution, p(a) ∝ a^(α - 1) (1 - a)^(β - 1).

    The parameters are at least 1, since a singular density has an infinite Monte Carlo variance.
    """

    name = "beta"
    parameters: ClassVar = {
        "alpha_chi": Parameter((1.0, 10.0), (1, 200), 1.2, 1.6,
            r"\alpha_\chi", "the first shape parameter of the spin magnitudes"),
        "beta_chi": Parameter((1.0, 10.0), (1, 200), 2.0, 4.1,
            r"\beta_\chi", "the second shape parameter of the spin magnitudes"),
    }  # fmt: skip
    feature_count, constant_count = 2, 3

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        magnitudes = np.clip([columns[name] for name in self.columns], 1e-15, 1 - 1e-15)
        return np.log(magnitudes).sum(axis=0), np.log1p(-magnitudes).sum(axis=0)

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        alpha, beta = parameters
        log_norm = math.lgamma(alpha) + math.lgamma(beta) - math.lgamma(alpha + beta)
        return alpha - 1.0, beta - 1.0, table[0] * log_norm

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        return features[0] * constants[0] + features[1] * constants[1] - constants[2], 1.0


class GaussianIsotropicTilts(TiltModel):
    """In a fraction `xi_spin` of binaries both cosines are normal; the others are isotropic."""

    name = "gaussian_isotropic"
    parameters: ClassVar = {
        "xi_spin": Parameter((0.0, 1.0), (0, 1), 0.5, 0.6,
            r"\xi", "the fraction of binaries whose tilts are not isotropic"),
        "mu_spin": Parameter((-1.0, 1.0), (-1, 1), 0.0, 0.4,
            r"\mu_t", "the centre of those tilt cosines"),
        "sigma_spin": Parameter((0.01, 4.0), (1e-3, 1e3), 1.5, 1.0,
            r"\sigma_t", "the width of those tilt cosines"),
    }  # fmt: skip
    feature_count, constant_count = 2, 4

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        return self.compute_statistics(columns)

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        fraction, mean, width = parameters
        intercept, centre, curvature = _compute_coefficients(mean, width, -1.0, fraction, table[0])
        return intercept, centre, curvature, (1.0 - fraction) / 2.0 ** table[0]

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        log_aligned, isotropic = _evaluate_quadratic(features, constants), constants[3]
        if isotropic > 0.0:
            return fill(log_aligned, 0.0), precise_exp(log_aligned) + isotropic
        return log_aligned, fill(log_aligned, 1.0)

    def compute_marginal(
        self, values: np.ndarray, hyper: Hyper, mass: float | None = None
    ) -> np.ndarray:
        aligned = super().compute_marginal(values, {**hyper, "xi_spin": 1.0})
        return hyper["xi_spin"] * aligned + (1 - hyper["xi_spin"]) / 2

    def create_sampler(
        self, hyper: Hyper, component_uniforms: np.ndarray, mass: float | None = None
    ) -> Sampler:
        is_aligned = component_uniforms < hyper["xi_spin"]
        widths = np.where(is_aligned, hyper["sigma_spin"], _UNIFORM_WIDTH)
        return TruncatedNormalSampler(hyper["mu_spin"], widths, -1.0)
