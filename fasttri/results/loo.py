"""Leave-one-out cross-validation of a run's model over its events."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from fasttri.results.posterior import Posterior
from fasttri.results.reweighting import MAX_PARETO_K, compute_loo_weights
from fasttri.sampling.convergence import compute_effective_sample_size

#: The Pareto fit needs this many draws.
_MIN_DRAWS = 50


class PredictiveScore(NamedTuple):
    """The leave-one-out score of a model.

    Attributes
    ----------
    by_event
        Shape (n_events,). The log predictive density of each event given the others.
    pareto_k
        Shape (n_events,). The Pareto k of each event's importance weights.
    """

    by_event: np.ndarray
    pareto_k: np.ndarray

    @property
    def value(self) -> float:
        """The sum of the log predictive densities."""
        return float(self.by_event.sum())

    @property
    def error(self) -> float:
        """The standard error of `value`, from the variance between events."""
        return float(self.by_event.std() * np.sqrt(len(self.by_event)))

    @property
    def n_unreliable(self) -> int:
        """The number of events whose Pareto k is NaN or above `MAX_PARETO_K`."""
        return int(np.sum(~(self.pareto_k <= MAX_PARETO_K)))

    def subtract(self, other: "PredictiveScore") -> "PredictiveScore":
        """Return the per-event difference, whose error is far smaller than either score's."""
        max_pareto_k = np.maximum(self.pareto_k, other.pareto_k)
        return PredictiveScore(self.by_event - other.by_event, max_pareto_k)


def compute_predictive_score(result: Posterior) -> PredictiveScore:
    """Compute the leave-one-out score by Pareto-smoothed importance sampling.

    An event's density is normalised over detections, so it is independent of the rate's
    normalisation. Scores are comparable only between runs on the same samples and injections.

    Returns
    -------
    PredictiveScore
        NaN for fewer than 50 draws or a stuck chain.
    """
    log_densities = result.event_log_likelihoods - np.log(result.n_detected)[..., None]
    rows = np.full((log_densities.shape[2], 2), np.nan)
    for row, log_density in zip(rows, np.moveaxis(log_densities, 2, 0), strict=True):
        if log_density.size >= _MIN_DRAWS and (ess := compute_effective_sample_size(log_density)):
            log_weights, pareto_k = compute_loo_weights(log_density, ess)
            row[:] = logsumexp(log_weights + log_density), pareto_k
    return PredictiveScore(*rows.T)
