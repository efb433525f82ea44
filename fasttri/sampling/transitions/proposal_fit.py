"""Independence proposals, fitted by adaptive multiple importance sampling (Cornuet et al. 2012).

Each round also adds components at poorly covered points, which lets the fit follow a ridge or
find a minor mode (Raftery and Bao 2010). The prior is a standard normal.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fasttri.data.weights import resample_systematic
from fasttri.sampling.transitions.mixture import (
    StudentMixture,
    compute_effective_size,
    estimate_covariance,
)

#: The proposal is fitted to the posterior at this inverse temperature, to cover its tails.
_FIT_BETA = 0.75
#: The points that a round draws from the mixture, per dimension.
_ROUND_SIZE = 60
#: From this dimension on, a round also draws some batches around the points of largest weight.
_MIN_EXPLORED_DIMENSION = 4
_EXPLORATION_BATCH_COUNT = 2
_EXPLORATION_BATCH_SIZE = 20
_EXPLORATION_EXPONENT = 5
#: Of the first mixture: at the draws, the same but wider, at the search points, and the prior.
_INITIAL_WEIGHTS = (0.25, 0.25, 0.4, 0.1)
#: Weights are flattened until they have this effective size per dimension.
_MIN_EFFECTIVE_SIZE = 5
_MAX_FIT_POINT_COUNT = 600
#: The number and the total weight of the components at poorly covered points.
_ANCHOR_COUNT = 6
_ANCHOR_WEIGHT = 0.12
_NEIGHBORS_PER_DIMENSION = 3
#: The weight of a component that covers the prior, which bounds all importance weights.
_PRIOR_WEIGHT = 0.03
_MIN_LOG_WEIGHT = -100.0

#: Maps (n, d) points to their (n,) log likelihoods, up to a constant.
ScoreFunction = Callable[[np.ndarray], np.ndarray]


def compute_prior_log_density(points: np.ndarray) -> np.ndarray:
    """Return the log density of the prior at (n, d) `points`, up to a constant."""
    return -0.5 * np.einsum("nd,nd->n", points, points)


def _exponentiate_weights(log_weights: np.ndarray) -> np.ndarray:
    """Return positive weights, with a maximum of 1 along the last axis."""
    log_weights = np.maximum(log_weights, -np.finfo(float).max / 4)
    return np.exp((log_weights - log_weights.max(axis=-1, keepdims=True)).clip(_MIN_LOG_WEIGHT))


class ProposalFitter:
    """Fits `mixture` to the mean of several posteriors.

    Parameters
    ----------
    draws, search_points
        Points of shape (n, d) from about the posterior, and from a region that may hold a mode.
    rng
        The random number generator.
    """

    def __init__(
        self, draws: np.ndarray, search_points: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._rng, self._dimension = rng, draws.shape[1]
        mean, identity = draws.mean(axis=0), np.eye(self._dimension)
        covariance, search_covariance = (
            estimate_covariance(points, np.ones(len(points))) for points in (draws, search_points)
        )
        self.mixture = StudentMixture(
            np.array(_INITIAL_WEIGHTS),
            np.array([mean, mean, search_points.mean(axis=0), np.zeros_like(mean)]),
            np.array([covariance, covariance + identity / 10, search_covariance / 2, identity]),
        )
        self._proposals: list[tuple[StudentMixture, int]] = []
        # Along the first two axes: the score function, and the point.
        self._points = self._scores = self._log_densities = np.empty((0, 0))

    def run_rounds(self, functions: Sequence[ScoreFunction], round_count: int) -> None:
        """Sample and refit `round_count` times, with one posterior per function.

        A later call must pass approximations of the same functions.
        """
        for _ in range(round_count):
            self._sample_proposal(functions, self.mixture, _ROUND_SIZE)
            for _ in range(_EXPLORATION_BATCH_COUNT * (self._dimension >= _MIN_EXPLORED_DIMENSION)):
                weights = self._compute_weights(_FIT_BETA)
                anchors = self._create_anchors(weights, weights**_EXPLORATION_EXPONENT)
                proposal = StudentMixture(np.ones(_ANCHOR_COUNT), *anchors)
                self._sample_proposal(functions, proposal, _EXPLORATION_BATCH_SIZE)
            self._refit_mixture()

    def resample_points(self, count: int, betas: Sequence[float]) -> np.ndarray:
        """Return (count, d) points in random order, from the posteriors tempered by `betas`."""
        weights = np.array([self._compute_weights(beta) for beta in betas])
        indices = resample_systematic((1 / weights.sum(axis=1)) @ weights, count)
        return self._points.reshape(-1, self._dimension)[self._rng.permutation(indices)]

    def estimate_efficiency(self) -> float:
        """Return the effective fraction of draws from `mixture`, as samples of the posteriors."""
        weights = self._compute_weights(1.0)
        weights /= weights.sum()
        return 1 / (len(weights) * weights**2 @ self._compute_density_ratios(self.mixture))

    def _sample_proposal(
        self, functions: Sequence[ScoreFunction], proposal: StudentMixture, size: int
    ) -> None:
        """Add `size` points per dimension, and update the proposals' total density at all."""

        def evaluate(mixture: StudentMixture, count: int, points: np.ndarray) -> np.ndarray:
            flat = mixture.compute_log_density(points.reshape(-1, self._dimension))
            return flat.reshape(len(points), -1) + math.log(count)

        count = math.ceil(size * self._dimension / len(functions))
        points = proposal.draw_points(len(functions) * count, self._rng)
        points = points.reshape(len(functions), count, -1)
        scores = np.array([score(part) for score, part in zip(functions, points, strict=True)])
        self._proposals.append((proposal, count))
        log_densities = np.logaddexp.reduce([evaluate(*each, points) for each in self._proposals])
        if len(self._proposals) > 1:
            previous = np.logaddexp(self._log_densities, evaluate(proposal, count, self._points))
            log_densities = np.hstack([previous, log_densities])
            points, scores = np.hstack([self._points, points]), np.hstack([self._scores, scores])
        self._points, self._scores, self._log_densities = points, scores, log_densities

    def _compute_density_ratios(self, mixture: StudentMixture) -> np.ndarray:
        """Return the ratio of the mean of all proposals to `mixture`, at each point."""
        log_densities = mixture.compute_log_density(self._points.reshape(-1, self._dimension))
        log_ratios = self._log_densities.ravel() - log_densities
        return np.exp(log_ratios.clip(max=-_MIN_LOG_WEIGHT)) / self._scores.shape[1]

    def _compute_weights(self, beta: float) -> np.ndarray:
        """Return the flat importance weights of all points, at the inverse temperature `beta`."""
        log_priors = compute_prior_log_density(self._points.reshape(-1, self._dimension))
        log_weights = beta * self._scores + log_priors.reshape(self._scores.shape)
        weights = _exponentiate_weights(log_weights - self._log_densities)
        weights = (weights / weights.sum(axis=1, keepdims=True)).ravel()
        while compute_effective_size(weights) < _MIN_EFFECTIVE_SIZE * self._dimension:
            weights **= 0.8
        return weights

    def _thin_points(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct points of a resample by `weights`, and their multiplicities."""
        resampled = resample_systematic(weights, _MAX_FIT_POINT_COUNT)
        indices, counts = np.unique(resampled, return_counts=True)
        return self._points.reshape(-1, self._dimension)[indices], counts

    def _create_anchors(
        self, weights: np.ndarray, priorities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw points by `priorities`; return them, and scale matrices from their neighbors."""
        keys = np.log(priorities + 1e-300) + self._rng.gumbel(size=len(weights))
        anchors = self._points.reshape(-1, self._dimension)[np.argsort(keys)[-_ANCHOR_COUNT:]]
        points, counts = self._thin_points(weights)
        covariance, offsets = estimate_covariance(points, counts), points - anchors[:, None]
        distances = np.einsum("and,and->an", offsets @ np.linalg.inv(covariance), offsets)
        nearest = np.argsort(distances)[:, : 1 + _NEIGHBORS_PER_DIMENSION * self._dimension]
        offsets = np.take_along_axis(offsets, nearest[..., None], axis=1)
        return anchors, 2 * (offsets.mT @ offsets + covariance / 10) / nearest.shape[1]

    def _refit_mixture(self) -> None:
        weights = self._compute_weights(_FIT_BETA)
        mixture = StudentMixture.fit_points(*self._thin_points(weights), self._rng)
        # Each point's term in the chi-squared divergence of the posterior from the mixture.
        terms = weights**2 * self._compute_density_ratios(mixture)
        mixture = mixture.add_components(_ANCHOR_WEIGHT, *self._create_anchors(weights, terms))
        prior = np.zeros((1, self._dimension)), np.eye(self._dimension)[None]
        self.mixture = mixture.add_components(_PRIOR_WEIGHT, *prior)
