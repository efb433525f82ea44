"""Prior draws, and the Kullback-Leibler divergence of the posterior from them (Eq. C4)."""

from typing import NoReturn
from weakref import WeakKeyDictionary

import numpy as np
from scipy.ndimage import gaussian_filter1d

from fasttri.data.tables import Catalog
from fasttri.errors import FasttriError
from fasttri.results.derived import DerivedPosterior
from fasttri.results.posterior import Posterior
from fasttri.sampling.draws import record_surface_draws

#: Below this divergence, in nat, a rate is marked as set mostly by the prior.
MIN_DIVERGENCE = 1.0
#: Densities are tabulated in this many bins, out to this many standard deviations.
_BIN_COUNT, _MAX_Z_SCORE = 640, 10.0
#: Grid points processed at a time, which bounds the temporary memory.
_CHUNK_SIZE = 128
_CACHED_DRAW_COUNT = 1200
_PARAMETRIC_INTERCEPT_WIDTH = 3.0
_prior_cache: WeakKeyDictionary[Posterior, "Prior"] = WeakKeyDictionary()


class Prior(DerivedPosterior):
    """One chain of independent draws from the prior, without the variance cut.

    It gives rates as a `Result` does, and has no likelihood or diagnostics. The intercept of a
    smooth surface has an improper prior, so it is set to the mean of the surface at the probe
    points in a random posterior draw. Without axes it also has a normal scatter of 3.

    Parameters
    ----------
    result
        The run whose prior is sampled.
    n_draws
        The number of draws.
    seed
        The random seed.
    """

    def __init__(self, result: Posterior, n_draws: int = 4000, seed: int = 0) -> None:
        if not isinstance(n_draws, int | np.integer) or n_draws < 1:
            raise FasttriError(f"n_draws must be an integer of at least 1; got {n_draws!r}.")
        super().__init__(result._stored, None, result.model.factors)
        self._posterior: Posterior = Posterior(result._stored, result.folder, (), result._catalog)
        if isinstance(result, Prior):
            self._posterior = result._posterior
        self.n_chains, self.n_draws = 1, n_draws
        rng, surface = np.random.default_rng(seed), self.model.surface
        states, scales = zip(*(surface.draw_from_prior(rng) for _ in range(n_draws)), strict=True)
        intercepts = np.zeros(n_draws)
        if surface.is_smooth:
            # The terms keep their own constants. Taking those out would pin the prior to the
            # posterior among the events, and mark the best measured rates as set by the prior.
            intercepts = rng.choice(self._posterior.probed.mean(axis=2).ravel(), n_draws)
        if not surface.terms:  # no term then spreads the prior's rates
            intercepts += _PARAMETRIC_INTERCEPT_WIDTH * rng.standard_normal(n_draws)
        self._drawn = record_surface_draws(surface, [states], np.array([scales]), intercepts[None])
        self._drawn["hyper"] = self.model.hyperprior.draw_points(n_draws, rng)[None]

    def __repr__(self) -> str:
        return f"Prior({self.n_draws} draws, in {', '.join(self.axes) or 'no axes'})"

    def describe(self) -> str:
        """Return the number of draws and the axes as text."""
        return repr(self)

    def catalog(self) -> Catalog:
        """Return the catalog of the underlying run."""
        return self._posterior.catalog()

    def _draws(self, name: str) -> np.ndarray:
        if name not in self._drawn:
            raise FasttriError(f"Draws of the prior have no {name}. Ask the run's Result for it.")
        return self._drawn[name]

    def _get_stored(self) -> NoReturn:
        raise FasttriError(
            "Draws of the prior have no diagnostics, Bayes factors or stored run. "
            "Ask the run's Result for those."
        )


def get_cached_prior(result: Posterior) -> Prior:
    """Return the cached prior draws of `result`."""
    if result not in _prior_cache:
        _prior_cache[result] = Prior(result, _CACHED_DRAW_COUNT)
    return _prior_cache[result]


def divergence(posterior: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Estimate the Kullback-Leibler divergence between two sets of draws.

    Both densities are Gaussian kernel estimates with Scott's bandwidth. The prior density is
    floored at that of a single draw, so a very large divergence is a lower bound.

    Parameters
    ----------
    posterior, prior
        Values of shape (chains, draws, ...).

    Returns
    -------
    ndarray
        The divergence in nat, with the first two dimensions removed.
    """
    first, second = (x.reshape(x.shape[0] * x.shape[1], -1) for x in (posterior, prior))
    values = np.empty(first.shape[1])
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk = np.s_[:, start : start + _CHUNK_SIZE]
        at = first[chunk]
        values[chunk[1]] = np.log(
            _estimate_density(at, at) / _estimate_density(second[chunk], at)
        ).mean(axis=0)
    return np.maximum(values, 0).reshape(posterior.shape[2:])


def _estimate_density(draws: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Each column's kernel estimate, binned so that the cost is linear in the draws."""
    n_draws, n_columns = draws.shape
    centres, scales = draws.mean(axis=0), np.maximum(draws.std(axis=0), 1e-12)
    width, bandwidth = 2 * _MAX_Z_SCORE / _BIN_COUNT, n_draws**-0.2

    def get_bin_indices(values: np.ndarray) -> np.ndarray:
        positions = np.clip(((values - centres) / scales + _MAX_Z_SCORE) / width, 0, _BIN_COUNT - 1)
        return positions.astype(int) + _BIN_COUNT * np.arange(n_columns)

    counts = np.bincount(get_bin_indices(draws).ravel(), minlength=_BIN_COUNT * n_columns).astype(
        float
    )
    smooth = gaussian_filter1d(counts.reshape(-1, _BIN_COUNT), bandwidth / width, mode="constant")
    density_floor = 1 / (bandwidth * np.sqrt(2 * np.pi))
    return np.maximum(smooth / width, density_floor).ravel()[get_bin_indices(at)] / (
        n_draws * scales
    )
