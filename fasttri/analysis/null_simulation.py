"""`fasttri rehearse`: a null-simulation test of the significance of a correlation.

The null model is a fit of the real data without interaction terms. Each mock catalogue is simulated
from one posterior draw of it, at the real events' masses and with an emulator of the run's survey,
and is fitted with the run's model. The mocks give the null distribution of each test statistic.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fasttri.analysis.null_test import (
    SHAPE_CHANGE_STATISTIC,
    CorrelationStatistics,
    MonteCarloPValue,
)
from fasttri.analysis.progress_display import ProgressDisplay
from fasttri.analysis.run import sample
from fasttri.data.tables import Catalog
from fasttri.errors import FasttriError
from fasttri.io.atomic import write_files
from fasttri.io.directory_lock import lock_directory
from fasttri.io.json_files import encode_json_file, to_json_compatible
from fasttri.io.overwrite import check_output
from fasttri.likelihood.likelihood import Likelihood
from fasttri.limits import check_limit
from fasttri.mock.survey_emulator import APPROXIMATIONS, SurveyEmulator
from fasttri.model.coverage import find_data_errors
from fasttri.model.factors import Factor
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.results.population_sampler import get_population_model
from fasttri.results.posterior import STATUSES
from fasttri.results.result import Result
from fasttri.sampling.execution.pools import create_process_pool, default_workers, get_worker_object

FORMAT = "fasttri rehearsal"
FORMAT_VERSION = 2
#: The draws per chain of a two-chain fit, keyed by `surface.is_smooth`.
_DRAWS_PER_CHAIN = {True: 128, False: 400}
_NOT_CONVERGED_WARNING = (
    "NOT CONVERGED: the observed statistics are unreliable, so no p-value here can be published. "
    "Continue the run until it converges, then repeat the null-simulation test."
)
#: The current name of each statistic that has another name in format 1.
_FORMAT_1_STATISTIC_NAMES = {
    "Surest change of shape, in standard deviations": SHAPE_CHANGE_STATISTIC
}

#: A mock's statistics by name, or the error message of its failed simulation or fit.
_Outcome = dict[str, float] | str


@dataclass(frozen=True)
class Rehearsal:
    """The result of a null-simulation test.

    Attributes
    ----------
    chances
        The observed value and p-value of each test statistic, by its name.
    failures
        The error message of each mock that could not be fitted, by its number.
    converged
        Whether the run has converged. If not, the p-values must not be published.
    legacy_mocks
        The numbers of the stored mocks that an earlier, miscalibrated simulator made.
    """

    chances: dict[str, MonteCarloPValue]
    failures: dict[str, str]
    converged: bool
    legacy_mocks: tuple[str, ...] = ()

    @property
    def n_refused(self) -> int:
        """The number of mocks that could not be fitted. Each counts as reaching every statistic."""
        return len(self.failures)

    @property
    def warnings(self) -> list[str]:
        """The warnings that apply to the p-values."""
        warnings = [] if self.converged else [_NOT_CONVERGED_WARNING]
        if self.failures:
            number, message = next(iter(self.failures.items()))
            warnings.append(
                f"{self.n_refused} of the mocks could not be fitted. Each counts against the "
                f"finding, as if it reached every statistic. Mock {number}: {message}"
            )
        if self.legacy_mocks:
            warnings.append(
                f"{len(self.legacy_mocks)} of the mocks are from an earlier version of fasttri, "
                "whose p-value of a Bayes factor can be too small. To replace them, remove the "
                "run's rehearsal directory and repeat the test."
            )
        return warnings

    def __repr__(self) -> str:
        lines = [f"{name}: {chance}" for name, chance in self.chances.items()]
        return "\n".join([*self.warnings, *lines, APPROXIMATIONS])


def _fit_model(likelihood: Likelihood, seed: int, workers: int) -> Result:
    draws = _DRAWS_PER_CHAIN[likelihood.model.surface.is_smooth]
    result = sample(likelihood, progress=False, seed=seed, chains=2, draws=draws, workers=workers)
    if result.status != "complete":  # `sample` has caught a signal
        raise KeyboardInterrupt
    return result


def _create_null_model(model: Population) -> Population:
    settings = model.settings.model_dump(
        exclude=set(ModelSettings.get_incompatible_keys("additive"))
    )
    settings |= {"surface": "additive", "interactions": []}
    return Population(ModelSettings.parse(settings, "model"), model.priors, model.factors)


class _Mocks:
    """Simulates and fits mock catalogues. The mock number is the random seed."""

    def __init__(
        self,
        model: Population,
        catalog: Catalog,
        null_result: Result,
        statistics: CorrelationStatistics,
    ) -> None:
        self._model, self._null_result, self._statistics = model, null_result, statistics
        self._survey = SurveyEmulator(catalog, model)

    def __call__(self, number: int) -> _Outcome:
        rng, null_result = np.random.default_rng(number), self._null_result
        logger = logging.getLogger("fasttri")
        was_disabled, logger.disabled = logger.disabled, True  # suppress warnings about mock data
        try:
            truth = null_result.truth(*rng.integers(null_result.n_nodes.shape))
            catalog = self._survey.simulate_at_real_masses(truth, rng)
            return self._statistics(_fit_model(Likelihood(catalog, self._model), number, 1))
        except FasttriError as error:
            return str(error)
        finally:
            logger.disabled = was_disabled


def _fit_in_worker(number: int) -> tuple[int, _Outcome]:
    return number, get_worker_object()(number)


def _fit_mocks(
    mocks: _Mocks, numbers: Sequence[int], workers: int
) -> Iterator[tuple[int, _Outcome]]:
    """Each mock's number and outcome, as it ends."""
    if min(workers, len(numbers)) <= 1:
        yield from ((number, mocks(number)) for number in numbers)
        return
    pool = create_process_pool(min(workers, len(numbers)), mocks)
    try:
        yield from (
            future.result()
            for future in as_completed([pool.submit(_fit_in_worker, n) for n in numbers])
        )
    except BrokenExecutor:
        raise FasttriError(
            "A worker died, perhaps for lack of memory. Run this again with fewer workers."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _load_outcomes(
    path: Path, identity: Any, names: Iterable[str]
) -> tuple[dict[str, _Outcome], list[str]]:
    """Return the stored mocks that have all statistics in `names`, and the legacy ones' numbers.

    Failed mocks are omitted, so they are retried.
    """
    check_output(path, FORMAT)
    if not (path.exists() and path.stat().st_size):
        return {}, []
    stored = json.loads(path.read_text())
    if stored["format_version"] > FORMAT_VERSION or stored["run"] != identity:
        raise FasttriError(
            f"{path} belongs to another run or has a format_version above {FORMAT_VERSION} "
            f"(got {stored['format_version']}). "
            f"Move or remove the directory {path.parent}."
        )
    if stored["format_version"] == 1:
        for statistics in filter(None, stored["mocks"].values()):
            for old_name in statistics.keys() & _FORMAT_1_STATISTIC_NAMES.keys():
                statistics[_FORMAT_1_STATISTIC_NAMES[old_name]] = statistics.pop(old_name)
    outcomes = {
        number: statistics
        for number, statistics in stored["mocks"].items()
        if statistics and statistics.keys() >= set(names)
    }
    return outcomes, [n for n in stored.get("legacy_mocks", outcomes) if n in outcomes]


def _summarize_outcomes(
    observed: dict[str, float],
    outcomes: dict[str, _Outcome],
    legacy_mocks: Sequence[str],
    mock_count: int,
    converged: bool,
) -> Rehearsal:
    """Compare the `observed` statistics with those of the mocks numbered 1 to `mock_count`."""
    numbers = [number for number in map(str, range(1, mock_count + 1)) if number in outcomes]
    failures = {n: outcome for n in numbers if isinstance(outcome := outcomes[n], str)}
    fits = [outcome for n in numbers if isinstance(outcome := outcomes[n], dict)]
    chances = {
        name: MonteCarloPValue.from_null_statistics(
            value, [*(fit[name] for fit in fits), *[None] * len(failures)]
        )
        for name, value in observed.items()
    }
    return Rehearsal(chances, failures, converged, tuple(n for n in numbers if n in legacy_mocks))


def _create_checked_model(result: Result, catalog: Catalog) -> Population:
    """Rebuild the run's model with validation, raising for errors that would fail every mock."""
    stored_model = get_population_model(result)
    result.check_factors(Likelihood(catalog, stored_model))
    model = Population(stored_model.settings, stored_model.priors, stored_model.factors)
    if errors := find_data_errors(model, catalog):
        raise FasttriError("\n".join(errors))
    return model


def rehearse(
    out: Result | str | Path,
    mocks: int = 99,
    workers: int | None = None,
    factors: Iterable[Factor] = (),
    progress: bool = True,
) -> Rehearsal:
    """Run a null-simulation test: fit mocks of a run's survey that have no correlations.

    Each mock's statistics are saved in the run's `rehearsal/` directory when its fit ends, so a
    repeated call resumes or extends the test. A mock that cannot be fitted counts as reaching every
    observed statistic, and the next call retries it.

    Parameters
    ----------
    out
        A run or its output directory. It must have converged, or have completed a fixed number of
        `draws`; an unconverged result is marked as such.
    mocks
        The number of mock catalogues. The smallest p-value is 1 / (mocks + 1).
    workers
        The number of processes. Default: the number of available cores.
    factors
        The user-defined factors of the run, if it has any.
    progress
        Whether to print progress to stderr.

    Returns
    -------
    Rehearsal
        The observed value and p-value of each test statistic.
    """
    result = Result.of(out, tuple(factors))
    if not result.folder:
        raise FasttriError(
            "out must be a run with an output directory, where the null simulations are stored; "
            "got a result without one. Create the run with fasttri.run."
        )
    if not (isinstance(mocks, int) and mocks > 0 and (workers is None or workers > 0)):
        raise FasttriError(
            f"mocks and workers must be positive integers; "
            f"got mocks={mocks!r}, workers={workers!r}."
        )
    check_limit("mocks", mocks)
    if not result.converged and result.status != "complete":
        raise FasttriError(
            f"The run has not converged: it {STATUSES[result.status]}. Continue it with "
            "`fasttri run` before the null-simulation test."
        )
    catalog = result.catalog()
    model = _create_checked_model(result, catalog)
    output_directory, workers = result.folder / "rehearsal", workers or default_workers()
    path, null_path = output_directory / "rehearsal.json", output_directory / "uncorrelated.h5"
    with lock_directory(output_directory), closing(ProgressDisplay(progress)) as display:
        statistics = CorrelationStatistics.from_result(result)
        if not np.isfinite([*(observed := statistics(result)).values()]).all():
            raise FasttriError(
                f"The run is too short to estimate its Bayes factors; got {observed}."
            )
        identity = to_json_compatible(
            [result.digests, result.settings["model"], result.settings["priors"]]
        )
        outcomes, legacy_mocks = _load_outcomes(path, identity, observed)

        def save_outcomes() -> Rehearsal:
            rehearsal = _summarize_outcomes(
                observed, outcomes, legacy_mocks, mocks, result.converged
            )
            document = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "run": identity,
                "converged": rehearsal.converged,
                "warnings": rehearsal.warnings,
                "chances": rehearsal.chances,
                "failures": rehearsal.failures,
                "legacy_mocks": legacy_mocks,
                "mocks": {n: None if isinstance(x, str) else x for n, x in outcomes.items()},
            }
            write_files({path: encode_json_file(to_json_compatible(document))})
            return rehearsal

        if missing_numbers := [
            number for number in range(1, mocks + 1) if str(number) not in outcomes
        ]:
            if not (null_path.exists() and outcomes):
                display.print_line("Fitting the null model: the real events without correlations.")
                _fit_model(Likelihood(catalog, _create_null_model(model)), 0, workers).save(
                    null_path
                )
            null_result = Result.of(Result.load(null_path), model.factors)
            fits = _fit_mocks(
                _Mocks(model, catalog, null_result, statistics), missing_numbers, workers
            )
            for count, (number, outcome) in enumerate(fits, mocks - len(missing_numbers) + 1):
                outcomes[str(number)] = outcome
                save_outcomes()
                display.show_progress(count / mocks, f"{count} of {mocks} mocks fitted")
        return save_outcomes()
