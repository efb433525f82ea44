"""The public interface of a run's result."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError
from fasttri.io.overwrite import check_output, detect_file_kind
from fasttri.model.factors import Factor
from fasttri.results.derived import DerivedPosterior
from fasttri.results.estimates import Estimate
from fasttri.results.posterior import Posterior
from fasttri.storage.store import FORMAT, RESULT_FILE, read_checkpoint, write_checkpoint

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fasttri.results.features import ChangePoint, Gap, Moment, UpperEdge


class Result(DerivedPosterior):
    """The result of a run: the cold-chain draws after warm-up.

    Arrays have shape (chains, draws, ...).
    """

    @classmethod
    def load(cls, out: str | Path, factors: Sequence[Factor] = ()) -> Self:
        """Load a result, which may belong to a run in progress.

        Parameters
        ----------
        out
            The output directory or the result file.
        factors
            The custom factors of the run, in their original order.

        Returns
        -------
        Result
            The stored draws and metadata.
        """
        path = Path(out) / RESULT_FILE if os.path.isdir(out) else Path(out)
        return cls(read_checkpoint(path), path.parent)._attach_factors(factors)

    @classmethod
    def of(cls, run: "Result | str | Path", factors: Sequence[Factor] = ()) -> "Result":
        """Convert `run` to a `Result`.

        Parameters
        ----------
        run
            A result, or a path to pass to `load`.
        factors
            The custom factors of the run, in their original order.

        Returns
        -------
        Result
            The result, with `factors` attached.
        """
        if not isinstance(run, Posterior):
            return cls.load(run, factors)
        run._get_stored()  # raises for draws of the prior
        return run._attach_factors(factors)

    def _attach_factors(self, factors: Sequence[Factor]) -> Self:
        """Return this run with the functions of its factors, checked against the stored ln L."""
        if not factors:
            return self
        result = type(self)(self._get_stored(), self.folder, factors, self._catalog)
        if result.n_draws:
            try:
                likelihood = result.likelihood()
            except FasttriError:  # without the run's data, only factor names can be checked
                return result
            result.check_factors(likelihood)
        return result

    def save(self, path: str | Path) -> None:
        """Write the result to one HDF5 file.

        Parameters
        ----------
        path
            The output file. It may overwrite a saved copy, but not a run's result.h5.
        """
        path, stored = Path(path), self._get_stored()
        check_output(path, FORMAT, [self.folder / RESULT_FILE] if self.folder else [])
        if path.resolve().name == RESULT_FILE and detect_file_kind(path) == FORMAT:
            existing = read_checkpoint(path).sampler_state.draws.get("log_likelihood")
            if not np.array_equal(existing, stored.sampler_state.draws.get("log_likelihood")):  # type: ignore[arg-type]
                raise FasttriError(
                    f"{path} holds the draws of another run, which would be lost. "
                    "Choose another path."
                )
        write_checkpoint(path, stored)

    @cached_property
    def log_evidence(self) -> Estimate:
        """ln Z, as a `value` and its Monte Carlo `error`, by bridge sampling from the draws.

        It is defined up to a constant that depends only on the data, so the difference between two
        runs with the same data and variance cut is the log of their Bayes factor. It needs the
        run's data and factors. The uniform-prior mesh of Tenorio et al. has none.
        """
        from fasttri.results.evidence import compute_log_evidence  # scipy.stats is slow to import

        return compute_log_evidence(self)

    def find_gap(
        self,
        name: str,
        values: ArrayLike | None = None,
        redshift: float | None = None,
        within: Mapping[str, tuple[float, float]] | None = None,
        thin: int | None = None,
    ) -> "Gap":
        """Measure the deepest gap in the rate along a variable.

        Parameters
        ----------
        name, redshift, within, thin
            As for `distribution`.
        values
            The ascending values that are searched, which must include both sides of the gap. By
            default they span the events, as far as the survey supports the rate.

        Returns
        -------
        Gap
            Its location, ends and depth, and its probability under the posterior and the prior.
        """
        from fasttri.results import feature_search, features  # scipy.signal is slow to import

        search = feature_search.RateSearch(self, name, values, redshift, within, thin)
        return features.measure_gap(*search.select_gap_curves())

    def find_upper_edge(
        self,
        name: str,
        values: ArrayLike | None = None,
        redshift: float | None = None,
        within: Mapping[str, tuple[float, float]] | None = None,
        thin: int | None = None,
    ) -> "UpperEdge":
        """Measure the upper edge of the rate along a variable.

        Parameters
        ----------
        name, redshift, within, thin
            As for `distribution`.
        values
            The ascending values that are searched; by default the range that the survey supports.

        Returns
        -------
        UpperEdge
            Its location, and its probability under the posterior and the prior.
        """
        from fasttri.results.feature_search import RateSearch

        return RateSearch(self, name, values, redshift, within, thin).find_upper_edge()

    def find_change_point(
        self,
        name: str,
        given: str,
        moment: "Moment" = "width",
        values: ArrayLike | None = None,
        redshift: float | None = None,
        within: Mapping[str, tuple[float, float]] | None = None,
        thin: int | None = None,
    ) -> "ChangePoint":
        """Measure where the conditional width or mean of a variable changes most.

        Parameters
        ----------
        name, given, redshift, within, thin
            As for `moments`.
        moment
            "width" or "mean".
        values
            The ascending values of `given` that are searched. By default they span the events, as
            far as the survey supports the rate.

        Returns
        -------
        ChangePoint
            Its location and size, and its probability under the posterior and the prior.
        """
        from fasttri.results.feature_search import MomentSearch

        search = MomentSearch(self, name, given, values, redshift, within, thin)
        return search.find_change_point(moment)

    def plot(self, what: str, **options: Any) -> "Figure":
        """Plot a report figure or the distribution of a variable.

        Parameters
        ----------
        what
            The name of the figure or variable.
        **options
            Passed to `fasttri.results.figures.plot.plot`.

        Returns
        -------
        Figure
            The Matplotlib figure.
        """
        from fasttri.results.figures.plot import plot  # matplotlib is slow to import

        return plot(self, what, **options)

    def __repr__(self) -> str:
        from fasttri.results.overview import (
            format_overview,  # a run should not wait for its imports
        )

        return format_overview(self)
