"""`fasttri simulate`: write a mock survey, its true rate, and a config to fit it."""

import logging
import runpy
from collections.abc import Callable, Mapping
from inspect import signature
from pathlib import Path

import numpy as np
import tomli_w

from fasttri.data.prepared import save_catalog
from fasttri.errors import FasttriError
from fasttri.io.atomic import write_file, write_transaction
from fasttri.io.overwrite import check_output
from fasttri.mock.survey import simulate
from fasttri.mock.survey_emulator import APPROXIMATIONS, SurveyEmulator
from fasttri.mock.truth import Truth, compute_growing_peak_rate
from fasttri.model.coverage import find_coverage_error
from fasttri.model.population import Population
from fasttri.results.result import Result
from fasttri.results.truth import TRUTH_FILE, TrueRate
from fasttri.storage.store import CATALOG_FILE

_HEADING = "# A mock survey, written by `fasttri simulate`.\n\n"


def _load_rate_function(reference: str) -> Callable:
    file, _, name = reference.rpartition(":")
    if not (file.endswith(".py") and Path(file).is_file()):
        raise FasttriError(f"--rate {reference}: give a Python file and a function, FILE.py:NAME.")
    try:
        function = runpy.run_path(file).get(name)
    except Exception as error:
        raise FasttriError(f"Running {file} raised {type(error).__name__}: {error}") from error
    if not callable(function):
        raise FasttriError(f"{file} defines no function {name}.")
    return function


def _load_population_run(run_directory: Path) -> Result:
    result = Result.load(run_directory)
    if not isinstance(result.model, Population):
        raise FasttriError(f"{run_directory} is not a population of mergers.")
    return result


def write_survey(
    output_directory: Path,
    rate_reference: str | None,
    truth_run: Path | None,
    survey_run: Path | None,
    sizes: Mapping[str, int],
    seed: int,
) -> Path:
    """Simulate a mock survey and write it to a directory.

    Parameters
    ----------
    output_directory
        A new or empty directory.
    rate_reference, truth_run
        The true population: a rate function as FILE.py:NAME, or a run that supplies one posterior
        draw. At most one may be given. Default: a draw of `survey_run`, or else
        `compute_growing_peak_rate`.
    survey_run
        A run whose survey is emulated. Default: the toy detector.
    sizes
        Any of `n_events`, `n_samples` and `n_injections`.
    seed
        The random seed.

    Returns
    -------
    Path
        The config file.
    """
    if rate_reference and truth_run:
        raise FasttriError(
            f"Give --rate or --result, not both; "
            f"got --rate {rate_reference} and --result {truth_run}."
        )
    if survey_run and "n_injections" in sizes:
        raise FasttriError(
            f"--like uses the injections of {survey_run}, so omit --injections; "
            f"got --injections {sizes['n_injections']}."
        )
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise FasttriError(
            f"{output_directory} exists and is not an empty directory. "
            "Choose another output directory."
        )
    check_output(output_directory / "run.toml", None)
    rng, tables = np.random.default_rng(seed), {"data": {"events": CATALOG_FILE}}
    survey_result, analysis_time = _load_population_run(survey_run) if survey_run else None, 1.0
    truth_result = _load_population_run(truth_run) if truth_run else survey_result
    if truth_result and not rate_reference:
        truth, analysis_time = (
            truth_result.truth(*rng.integers(truth_result.n_nodes.shape)),
            truth_result.analysis_time or 1,
        )
        settings = truth_result.model.settings
        defaults = settings.model_copy(update={"terms": None})
        tables |= {
            "model": (
                defaults if defaults.resolve_defaults() == settings else settings
            ).model_dump(),
            "priors": truth_result.model.priors,
        }
    else:
        function = (
            _load_rate_function(rate_reference) if rate_reference else compute_growing_peak_rate
        )
        ranges = (
            survey_result.model.get_ranges() if survey_result else {}
        )  # covered by its injections
        axes = {name: ranges[name] for name in signature(function).parameters if name in ranges}
        truth = Truth.from_rate(function, axes=axes)
        tables["model"] = truth.model.settings.model_dump(include={"axes"})
    if survey_result:
        if not truth.model.settings.is_volumetric and analysis_time != survey_result.analysis_time:
            raise FasttriError(
                f"The surface of {truth_run} is a count over {analysis_time:g} yr, "
                f"but the run of --like has {survey_result.analysis_time} yr."
            )
        catalog = SurveyEmulator(survey_result.catalog(), truth.model).simulate(truth, rng, **sizes)
        print(APPROXIMATIONS)
    else:
        catalog = simulate(truth, **sizes, analysis_time=analysis_time, seed=rng)
        if find_coverage_error(truth.model, catalog):
            logging.getLogger("fasttri").warning(
                "An event of this mock is not covered by its injections, so a run fails. "
                "Simulate again with more --injections."
            )
    with write_transaction():
        write_file(output_directory / "run.toml", (_HEADING + tomli_w.dumps(tables)).encode())
        save_catalog(catalog, output_directory / CATALOG_FILE)
        TrueRate.tabulate(truth, analysis_time).save(output_directory / TRUTH_FILE)
    return output_directory / "run.toml"
