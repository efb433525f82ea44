"""Test statistics for correlations, and their Monte Carlo p-values under the null model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from fasttri.errors import FasttriError
from fasttri.results import axes
from fasttri.results.correlation import correlation
from fasttri.results.estimates import compute_thinning
from fasttri.results.evolution import compute_shape_change, compute_significance, evolution
from fasttri.results.posterior import Posterior
from fasttri.results.rates import Grid

SHAPE_CHANGE_STATISTIC = "Most significant change of shape, in standard deviations"
_MAX_DRAWS = 400


class MonteCarloPValue(NamedTuple):
    """The Monte Carlo p-value of one test statistic.

    Attributes
    ----------
    value
        The observed statistic.
    n_reaching, n_mocks
        The number of mocks whose statistic is at least `value`, and the number of all mocks.
    p_value
        (n_reaching + 1) / (n_mocks + 1), which is never 0.
    """

    value: float
    n_reaching: int
    n_mocks: int
    p_value: float

    @classmethod
    def from_null_statistics(
        cls, value: float, mocks: Sequence[float | None]
    ) -> "MonteCarloPValue":
        """Compare `value` with the statistics of the `mocks`; None and NaN count as reaching it.

        Parameters
        ----------
        value
            The observed test statistic.
        mocks
            The statistic of each null simulation, shape (n_mocks,).

        Returns
        -------
        MonteCarloPValue
            With p = (n_reaching + 1) / (n_mocks + 1).
        """
        count = int(np.sum(~(np.array(mocks, float) < value)))
        return cls(value, count, len(mocks), (count + 1) / (len(mocks) + 1))

    def __str__(self) -> str:
        return (
            f"{self.value:.2g}, which {self.n_reaching} of {self.n_mocks} mocks without a "
            f"correlation reach, so p = {self.p_value:.2g}."
        )


@dataclass(frozen=True)
class CorrelationStatistics:
    """Computes the test statistics of any run of one model.

    The search for a change of shape is repeated in each run, which accounts for the look-elsewhere
    effect.

    Attributes
    ----------
    axis_values
        The grid of the evolving axis, of shape (n,), or None if no axis can evolve.
    search_mask
        The grid points that are searched, of shape (n,), or None.
    """

    axis_values: np.ndarray | None
    search_mask: np.ndarray | None

    @classmethod
    def from_result(cls, result: Posterior) -> Self:
        """Create the statistics, restricting the search to where the data constrain `result`."""
        if all(term.box.n_axes == 1 for term in result.model.surface.terms):
            raise FasttriError(
                "The null-simulation test needs a surface term with at least 2 axes; "
                "this model has no correlation."
            )
        if not axes.can_evolve(result):
            return cls(None, None)
        curves = evolution(result)
        return cls(curves.values, ~curves.mostly_prior | curves.mostly_prior.all())

    def __call__(self, result: Posterior) -> dict[str, float]:
        """Return each statistic of `result` by its name. Larger values are more significant."""
        statistics = {
            f"Bayes factor of {axes.format_term_name(factor.axes)}": factor.bayes_factor
            for factor in result.bayes_factors.values()
        }
        if self.axis_values is not None:
            grid_points = {
                "redshift": axes.resolve_redshift_pair(result),
                axes.get_evolving_axis(result): self.axis_values,
            }
            rates = Grid(result, grid_points).rates(result, compute_thinning(result, _MAX_DRAWS))  # type: ignore
            z_scores = compute_significance(
                np.log(compute_shape_change(rates, self.axis_values)[1])
            )
            statistics[SHAPE_CHANGE_STATISTIC] = z_scores[self.search_mask].max()
        if not result.model.surface.additive:
            ranges = np.column_stack([result.probes.min(axis=0), result.probes.max(axis=0)])
            bounds = dict(zip(result.axes, map(tuple, ranges), strict=True))
            for pair in combinations(axes.get_density_axes(result), 2):
                name = f"Correlation of {axes.format_term_name(pair)}, in standard deviations"
                statistics[name] = float(
                    compute_significance(correlation(result, *pair, bounds).draws)
                )
        return statistics
