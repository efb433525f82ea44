"""Distributions and synthetic binaries derived from posterior draws."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fasttri.results.binaries import binaries
from fasttri.results.distributions import Curve, Moments, distribution, moments
from fasttri.results.posterior import Posterior


class DerivedPosterior(Posterior):
    """A `Posterior` with methods for the distribution of any variable of a binary."""

    def binaries(
        self, n: int, redshift: float | Sequence[float] | None = None, seed: int = 1
    ) -> dict[str, np.ndarray]:
        """Sample synthetic binaries, each from the population of a random draw.

        Parameters
        ----------
        n
            The number of binaries.
        redshift
            One value (0.2 by default), or a range (low, high) from which to sample mergers.
        seed
            The random seed.

        Returns
        -------
        dict of ndarray of shape (n,)
            Columns by name. Masses are source-frame, in solar masses. `rate` is the total rate of
            the binary's `chain` and `draw`: in Gpc^-3 yr^-1 at one redshift, per year over a
            range.
        """
        return binaries(self, n, redshift, seed)

    def distribution(
        self,
        name: str,
        values: ArrayLike | None = None,
        redshift: float | None = None,
        within: Mapping[str, tuple[float, float]] | None = None,
        thin: int | None = None,
    ) -> Curve:
        """Compute the differential merger rate in one variable.

        Parameters
        ----------
        name
            Any variable of a binary. For "redshift", the total rate is returned.
        values
            Ascending values of `name`; a default grid if None.
        redshift
            The redshift at which to evaluate; 0.2 by default.
        within
            Ranges (low, high) to which other variables are restricted, by name.
        thin
            Use every `thin`-th draw; by default about 500 draws are used.

        Returns
        -------
        Curve
            The rate of each draw, in Gpc^-3 yr^-1 per unit of `name`.
        """
        return distribution(self, name, values, redshift, within, thin)

    def moments(
        self,
        name: str,
        given: str,
        values: ArrayLike | None = None,
        redshift: float | None = None,
        within: Mapping[str, tuple[float, float]] | None = None,
        thin: int | None = None,
    ) -> Moments:
        """Compute the conditional mean and standard deviation of a variable in the population.

        Parameters
        ----------
        name, given
            The variable, and the variable on which it is conditioned.
        values
            Ascending values of `given`; a default grid if None.
        redshift
            The redshift at which to evaluate; 0.2 by default.
        within
            Ranges (low, high) to which other variables are restricted, by name.
        thin
            Use every `thin`-th draw; by default about 500 draws are used.

        Returns
        -------
        Moments
            The moments of each draw at `values`.
        """
        return moments(self, name, given, values, redshift, within, thin)
