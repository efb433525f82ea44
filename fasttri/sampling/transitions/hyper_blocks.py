"""Blocks of coupled hyperparameters, in coordinates in which the prior is a standard normal."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from fasttri.model.base import Model
from fasttri.model.hyperprior import HyperPrior

#: Factors form one block if their columns start with prefixes of the same tuple. Large spins in the
#: orbital plane resemble small spins, and heavy sources are the distant ones.
_COUPLED_COLUMN_PREFIXES = (("a_", "cos_tilt_", "chi_"), ("mass_1", "total_mass", "redshift"))
#: Factors are not merged beyond this size, since independence proposals degrade with dimension.
_MAX_MERGED_SIZE = 8
#: A point with a larger probit is numerically on a bound. The prior has 1e-12 of its mass there.
MAX_PROBIT = 7.0
#: Spins in the orbital plane fit the data at almost any magnitude. That ridge is too narrow for a
#: search from the prior to find reliably, so the search also starts within these ranges.
_RIDGE_RANGES = {"xi_spin": (0.6, 1.0), "mu_spin": (-0.05, 0.3), "sigma_spin": (0.15, 0.6)}


class Block(NamedTuple):
    """Hyperparameters that move together."""

    names: frozenset[str]
    indices: np.ndarray  # among the sampled hyperparameters
    prior: HyperPrior

    def compute_probits(self, hyper: np.ndarray) -> np.ndarray:
        """Return the (..., d) probits of the block's entries of (..., n_free) `hyper`."""
        fractions = self.prior.to_unit(hyper[..., self.indices], self.indices)
        return ndtri(fractions.clip(0, 1)).clip(-MAX_PROBIT, MAX_PROBIT)

    def compute_values(self, probits: np.ndarray) -> np.ndarray:
        """Return the block's (n, d) hyperparameters at (n, d) `probits`."""
        return self.prior.from_unit(ndtr(probits.clip(-MAX_PROBIT, MAX_PROBIT)), self.indices)

    def build_points(self, hyper: np.ndarray, probits: np.ndarray) -> np.ndarray:
        """Return (1 + n, n_free) points: `hyper`, and then its copies at (n, d) `probits`."""
        points = np.tile(hyper, (1 + len(probits), 1))
        points[1:, self.indices] = self.compute_values(probits)
        return points


def draw_search_points(model: Model, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, n_free) draws from the prior, restricted to the ridge of the spins."""
    ranges = [
        np.clip(_RIDGE_RANGES.get(name, bounds), *bounds)
        for name, bounds in zip(model.free, model.free_bounds, strict=True)
    ]
    low, high = model.hyperprior.to_unit(np.transpose(ranges))
    return model.hyperprior.from_unit(rng.uniform(low, high, (count, len(ranges))))


def create_blocks(model: Model) -> list[Block]:
    """Return one block for each factor with sampled hyperparameters, or for coupled factors."""
    name_sets: dict[object, set[str]] = {}
    for index, factor in enumerate(model.distributions):
        names = {*factor.priors} & {*model.free}
        modeled = {*factor.columns} - {*factor.given}
        keys = [
            prefixes
            for prefixes in _COUPLED_COLUMN_PREFIXES
            if any(column.startswith(prefixes) for column in modeled)
            and len(names | name_sets.get(prefixes, set())) <= _MAX_MERGED_SIZE
        ]
        if names:
            name_sets.setdefault(keys[0] if keys else index, set()).update(names)
    blocks = []
    for names in name_sets.values():
        indices = np.flatnonzero([name in names for name in model.free])
        blocks.append(Block(frozenset(names), indices, model.hyperprior))
    return blocks
