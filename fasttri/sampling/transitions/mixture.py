"""Mixtures of multivariate Student t distributions."""

import math
from functools import cached_property
from typing import Self

import numpy as np

_DEGREES_OF_FREEDOM = 6.0
#: The ratio of a component's scale matrix to the covariance of the points that it is fitted to.
_SCALE_RATIO = 0.85
_MAX_COMPONENT_COUNT = 12
#: The effective number of points that each component needs, per dimension.
_POINTS_PER_DIMENSION = 3
_EM_ITERATION_COUNT = 10
#: The overall covariance counts as this many points of each component, so that none collapses.
_SHRINKAGE_COUNT = 0.3
_MIN_VARIANCE = 1e-10
_MIN_LOG_WEIGHT = -30.0


def compute_effective_size(weights: np.ndarray) -> float:
    """Return the effective sample size of importance `weights`."""
    return float(weights.sum() ** 2 / (weights @ weights))


def estimate_covariance(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a positive definite covariance of (n, d) `points` with (n,) `weights`."""
    centered = points - np.average(points, axis=0, weights=weights)
    covariance = (centered.T * weights) @ centered / weights.sum()
    # Few points estimate correlations poorly, and may all be equal.
    inflation = points.shape[1] / compute_effective_size(weights)
    return covariance + np.diag(covariance.diagonal() * inflation + _MIN_VARIANCE)


class StudentMixture:
    """A mixture of multivariate Student t distributions.

    Parameters
    ----------
    weights, means, scales
        The components' relative weights (k,), locations (k, d) and scale matrices (k, d, d).
    """

    def __init__(self, weights: np.ndarray, means: np.ndarray, scales: np.ndarray) -> None:
        self.weights, self.means, self.scales = weights / weights.sum(), means, scales
        self._factors = np.linalg.cholesky(scales)
        self._inverse_factors = np.linalg.inv(self._factors)
        log_determinants = np.log(self._factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        self._log_coefficients = np.log(self.weights) - log_determinants
        self._cdf = np.cumsum(self.weights)[:-1]

    @classmethod
    def fit_points(
        cls,
        points: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
        max_count: int = _MAX_COMPONENT_COUNT,
    ) -> Self:
        """Fit (n, d) `points` with positive (n,) `weights` by expectation-maximization."""
        size, covariance = compute_effective_size(weights), estimate_covariance(points, weights)
        weights = weights * (size / weights.sum())
        count = int(np.clip(size / _POINTS_PER_DIMENSION / len(covariance), 1, max_count))
        means = points[rng.choice(len(points), count, replace=False, p=weights / size)]
        mixture = cls(np.ones(count), means, np.tile(covariance, (count, 1, 1)))
        for _ in range(_EM_ITERATION_COUNT if count > 1 else 1):
            log_terms = mixture._compute_log_terms(points)
            memberships = np.exp(log_terms - log_terms.max(axis=0))
            memberships *= weights / memberships.sum(axis=0)
            totals = memberships.sum(axis=1) + _MIN_VARIANCE
            means = memberships @ points / totals[:, None]
            centered = points.T - means[:, :, None]
            scatter = (
                centered * memberships[:, None]
            ) @ centered.mT + _SHRINKAGE_COUNT * covariance
            scales = _SCALE_RATIO * scatter / (totals[:, None, None] + _SHRINKAGE_COUNT)
            mixture = cls(totals, means, scales)
        return mixture

    def add_components(self, weight: float, means: np.ndarray, scales: np.ndarray) -> Self:
        """Return a mixture in which further components share the probability `weight` equally."""
        return type(self)(
            np.append((1 - weight) * self.weights, np.full(len(means), weight / len(means))),
            np.concatenate([self.means, means]),
            np.concatenate([self.scales, scales]),
        )

    def condition_on_others(self, point: np.ndarray, indices: np.ndarray) -> Self:
        """Approximate the distribution of the coordinates `indices`, given the others of `point`.

        It is exact except that it keeps the degrees of freedom, and so has heavier tails.
        """
        rows = self._precisions[:, indices]
        scales, offsets = np.linalg.inv(rows[:, :, indices]), point - self.means
        offsets[:, indices] = 0.0
        offsets[:, indices] = -(scales @ rows @ offsets[..., None])[..., 0]
        distances = np.einsum("kd,kde,ke->k", offsets, self._precisions, offsets)
        degrees = _DEGREES_OF_FREEDOM + len(point) - len(indices)
        log_weights = self._log_coefficients + np.linalg.slogdet(scales)[1] / 2
        log_weights -= degrees / 2 * np.log1p(distances / _DEGREES_OF_FREEDOM)
        inflation = (_DEGREES_OF_FREEDOM + distances) / degrees
        return type(self)(
            np.exp(np.maximum(log_weights - log_weights.max(), _MIN_LOG_WEIGHT)),
            (self.means + offsets)[:, indices],
            scales * inflation[:, None, None],
        )

    @cached_property
    def _precisions(self) -> np.ndarray:
        return self._inverse_factors.mT @ self._inverse_factors

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` independent points, of shape (count, d)."""
        components = np.searchsorted(self._cdf, rng.random(count))
        normals = rng.standard_normal((count, self.means.shape[1], 1))
        radii = np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM, (count, 1)))
        return self.means[components] + radii * (self._factors[components] @ normals)[..., 0]

    def draw_cholesky_factor(self, rng: np.random.Generator) -> np.ndarray:
        """Return the (d, d) Cholesky factor of a random component's scale matrix."""
        return self._factors[np.searchsorted(self._cdf, rng.random())]

    @property
    def log_normalizer(self) -> float:
        """The constant that `compute_log_density` omits."""
        half_dimension, half_degrees = self.means.shape[1] / 2, _DEGREES_OF_FREEDOM / 2
        log_ratio = math.lgamma(half_degrees + half_dimension) - math.lgamma(half_degrees)
        return log_ratio - half_dimension * math.log(math.pi * _DEGREES_OF_FREEDOM)

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density at (n, d) `points`, less `log_normalizer`."""
        log_terms = self._compute_log_terms(points)
        maxima = log_terms.max(axis=0)
        return maxima + np.log(np.exp(log_terms - maxima).sum(axis=0))

    def _compute_log_terms(self, points: np.ndarray) -> np.ndarray:
        whitened = self._inverse_factors @ (np.ascontiguousarray(points.T) - self.means[:, :, None])
        distances = np.einsum("kdn,kdn->kn", whitened, whitened) / _DEGREES_OF_FREEDOM
        exponent = (_DEGREES_OF_FREEDOM + points.shape[1]) / 2
        return self._log_coefficients[:, None] - exponent * np.log(1 + distances)
