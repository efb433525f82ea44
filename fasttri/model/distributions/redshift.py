"""Distributions of the redshift, for a model without a redshift axis.

For a volumetric rate that evolves as ψ(z), p(z) ∝ ψ(z) (dV/dz) / (1 + z).
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fasttri.data.cosmology import compute_differential_volume
from fasttri.kernels.simd import precise_exp
from fasttri.model.distributions.base import Distribution, Hyper, Parameter, ParametricModel
from fasttri.model.variables import Bounds, Columns

_NODE_COUNT = 64
#: Keeps the log of a normalisation finite.
_MIN_VOLUME = 1e-18
#: A density and the comoving volume both vanish at redshift 0, so their ratio is taken here.
_MIN_REDSHIFT = 1e-4


class RedshiftModel(ParametricModel):
    """The kernels give p(z) / (dV/dz), from the one feature ln(1 + z)."""

    key = "redshift"
    columns = ("redshift",)
    feature_count = 1

    def create_table(self) -> np.ndarray:
        """Return a Gauss-Legendre rule over the comoving volume, as pairs (ln(1 + z), weight)."""
        nodes, weights = np.polynomial.legendre.leggauss(_NODE_COUNT)
        half_range = (self.bounds[1] - self.bounds[0]) / 2
        redshifts = self.bounds[0] + half_range * (nodes + 1)
        volumes = half_range * weights * compute_differential_volume(redshifts)
        return np.column_stack([np.log1p(redshifts), volumes]).ravel()

    def compute_features(self, columns: Columns) -> tuple[np.ndarray, ...]:
        return (np.log1p(columns["redshift"]),)

    def compute_fixed_factor(self, columns: Columns) -> np.ndarray:
        return compute_differential_volume(columns["redshift"])

    def compute_rate_per_count(self, redshifts: np.ndarray, hyper: Hyper) -> np.ndarray:
        """Return the volumetric rate in Gpc^-3 yr^-1 that gives one merger a year in `bounds`.

        Parameters
        ----------
        redshifts
            The (n,) redshifts.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        np.ndarray
            The (n,) rates, in Gpc^-3 yr^-1.
        """
        return self.compute_variable_factor({"redshift": redshifts}, hyper) * (1 + redshifts)


class RedshiftFactor(NamedTuple):
    """A user's `factor`, a density of the redshift on `bounds`, in place of a `RedshiftModel`."""

    factor: Distribution
    bounds: Bounds

    def compute_rate_per_count(self, redshifts: np.ndarray, hyper: Hyper) -> np.ndarray:
        """As `RedshiftModel.compute_rate_per_count`."""
        redshifts = np.maximum(redshifts, _MIN_REDSHIFT)
        density = self.factor.compute_density({"redshift": redshifts}, hyper)
        return density * (1 + redshifts) / compute_differential_volume(redshifts)


class RedshiftPowerLaw(RedshiftModel):
    """ψ(z) = (1 + z)^lamb."""

    name = "power_law"
    parameters: ClassVar = {
        "lamb": Parameter((-10.0, 10.0), (-50, 50), 2.0, 3.0,
            r"\kappa", "the power of 1 + z by which the rate grows"),
    }  # fmt: skip
    constant_count = 2

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        slope, volume = parameters[0] - 1.0, _MIN_VOLUME
        for index in range(0, len(table), 2):
            volume += table[index + 1] * math.exp(slope * table[index])
        return slope, math.log(volume)

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        slope, log_volume = constants
        return features[0] * slope - log_volume, 1.0


class MadauDickinson(RedshiftModel):
    """ψ(z) = (1 + z)^gamma / (1 + ((1 + z) / (1 + z_peak))^kappa), as in gwpopulation."""

    name = "madau_dickinson"
    parameters: ClassVar = {
        "gamma": Parameter((-10.0, 10.0), (-50, 50), 2.0, 2.7,
            r"\gamma", "the power of 1 + z by which the rate grows at low redshift"),
        "kappa": Parameter((0.0, 10.0), (0, 50), 3.0, 5.6,
            r"\kappa_\mathrm{MD}", "the decrease of that power beyond the turnover"),
        "z_peak": Parameter((0.0, 4.0), (0, 50), 2.0, 1.9,
            r"z_\mathrm{peak}", "the redshift of the turnover"),
    }  # fmt: skip
    constant_count = 4

    @staticmethod
    def compute_constants(parameters: tuple, table: np.ndarray) -> tuple:
        gamma, kappa, peak = parameters
        slope, log_peak, volume = gamma - 1.0, math.log1p(peak), _MIN_VOLUME
        for index in range(0, len(table), 2):
            suppression = 1.0 + math.exp(kappa * (table[index] - log_peak))
            volume += table[index + 1] * math.exp(slope * table[index]) / suppression
        return slope, kappa, log_peak, math.log(volume)

    @staticmethod
    def compute_log_density(features: tuple, constants: tuple) -> tuple[Any, Any]:
        slope, kappa, log_peak, log_volume = constants
        suppression = 1.0 + precise_exp((features[0] - log_peak) * kappa)
        return features[0] * slope - log_volume, 1.0 / suppression
