"""Inverse-CDF samplers of one variable, which can be restricted to an interval."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri


class Sampler(Protocol):
    """A distribution of one variable. Its parameters may be arrays, with one entry for each row."""

    def compute_density(self, values: np.ndarray) -> np.ndarray: ...

    def compute_cdf(self, value: float) -> Any: ...

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray: ...


def draw_within(
    sampler: Sampler, uniforms: np.ndarray, low: float, high: float
) -> tuple[np.ndarray, Any]:
    """Return values within [`low`, `high`], and the probability of that interval.

    Parameters
    ----------
    sampler
        The distribution to truncate.
    uniforms
        The (n,) uniform variates in [0, 1).
    low, high
        The truncation limits.

    Returns
    -------
    tuple[np.ndarray, Any]
        The (n,) values, and the probability as a scalar or an (n,) array.
    """
    start = sampler.compute_cdf(low)
    probability = sampler.compute_cdf(high) - start
    return sampler.compute_quantiles(start + uniforms * probability), probability


class TabulatedSampler:
    """The density that is linear between `densities` at ascending `knots`, and 0 outside them."""

    def __init__(self, knots: np.ndarray, densities: np.ndarray) -> None:
        cdf = np.insert(np.cumsum(np.diff(knots) * (densities[1:] + densities[:-1]) / 2), 0, 0.0)
        self._knots, self._densities, self._cdf = knots, densities / cdf[-1], cdf / cdf[-1]

    def compute_density(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self._knots, self._densities, 0.0, 0.0)

    def compute_cdf(self, value: float) -> Any:
        return np.interp(value, self._knots, self._cdf)

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        return np.interp(probabilities, self._cdf, self._knots)


class TruncatedNormalSampler(NamedTuple):
    """A normal distribution on [`low`, 1]. SciPy's `truncnorm` takes over 10 times as long."""

    mean: float
    width: Any
    low: float

    def _get_limits(self) -> tuple[Any, Any]:
        """Return the untruncated CDF at `low`, and the probability that the truncation keeps."""
        start = ndtr((self.low - self.mean) / self.width)
        return start, ndtr((1 - self.mean) / self.width) - start

    def compute_density(self, values: np.ndarray) -> np.ndarray:
        scale = self.width * np.sqrt(2 * np.pi) * self._get_limits()[1]
        density = np.exp(-0.5 * ((values - self.mean) / self.width) ** 2) / scale
        return density * ((values >= self.low) & (values <= 1))

    def compute_cdf(self, value: float) -> Any:
        start, probability = self._get_limits()
        return (ndtr((np.clip(value, self.low, 1) - self.mean) / self.width) - start) / probability

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        start, probability = self._get_limits()
        values = self.mean + self.width * ndtri(start + probabilities * probability)
        return np.clip(values, self.low, 1)
