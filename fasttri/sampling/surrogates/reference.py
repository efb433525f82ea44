"""The rows under typical states, from which all surrogates are built."""

from collections.abc import Sequence

import numpy as np

from fasttri.likelihood.likelihood import Likelihood
from fasttri.likelihood.summation import WeightCache
from fasttri.sampling.state import State
from fasttri.surface.surface import Vertices

#: The lower limit of weights and rates. A factor with bounded support may zero a whole event.
_TINY = np.float32(1e-30)
#: The cells nearly omit uncovered samples. Otherwise they would lead chains against that cut.
_UNCOVERED_WEIGHT = 1e-4


class Reference:
    """The mean hyperparameters of some states, and their mean normalized rate in each group.

    Averaging rates instead of log rates gives weight to every row that matters in any state,
    which made the surrogate's error four times smaller.

    Parameters
    ----------
    likelihood, states
        The data in single precision, and the states to average.
    buffers
        Two caches, whose arrays become `cached_weights` and `fractions`.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        states: Sequence[State],
        buffers: tuple[WeightCache, WeightCache],
    ) -> None:
        self.hyper = np.mean([state.hyper for state in states], axis=0)
        vertices, (cache, workspace) = [state.vertices for state in states], buffers
        likelihood.evaluate_vertices(
            vertices[0], likelihood.model.build_hyper_dict(self.hyper), keep=cache
        )
        #: Each row's weight times its factors.
        self.cached_weights = np.clip(cache.values, _TINY, 1 / _TINY, out=cache.values)
        summation = likelihood.create_summation(vertices)
        log_sums, square_fractions = summation.compute_sums(self.cached_weights)
        #: ln of each group's typical sum of y.
        self.log_sums = log_sums.mean(axis=0)
        #: Each group's typical sums of y and y², in units of `log_sums`.
        self.sums = np.array([np.ones_like(self.log_sums), square_fractions.mean(axis=0)])
        #: Each state's vertices, and its sum of y in each group.
        self.states: list[tuple[Vertices, np.ndarray]] = list(
            zip(vertices, np.exp(log_sums), strict=True)
        )
        workspace.values.fill(1 / len(states))
        #: The mean rate at each row, up to a constant in each group.
        self.rate = summation.sum_over_states(workspace.values, log_sums)
        np.maximum(self.rate, _TINY, out=self.rate)
        self.log_rate = np.log(self.rate)
        self.rate.reshape(-1)[likelihood.uncovered_rows] *= _UNCOVERED_WEIGHT
        #: Each row's fraction of its group's sum.
        self.fractions = np.multiply(self.rate, self.cached_weights, out=workspace.values)
