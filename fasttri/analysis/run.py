"""Sampling runs, with checkpoints, signal handling and resumption."""

import json
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import fasttri
from fasttri.analysis.progress_display import ProgressDisplay
from fasttri.analysis.resume import check_same_run, inherit_stored_defaults
from fasttri.config import Config, SamplerSettings
from fasttri.data.load import load_catalog
from fasttri.data.prepared import read_catalog, save_catalog
from fasttri.data.tables import Catalog
from fasttri.errors import FasttriError
from fasttri.io.atomic import write_transaction
from fasttri.io.directory_lock import lock_directory
from fasttri.likelihood.likelihood import Likelihood
from fasttri.model.factors import Factor
from fasttri.model.normalization import check_normalization
from fasttri.model.population import Population
from fasttri.results.result import Result
from fasttri.sampling.adaptation.warmup import NoStartError
from fasttri.sampling.execution.precompilation import (
    compile_in_background,
    list_mesh_specializations,
)
from fasttri.sampling.execution.rounds import Interrupted
from fasttri.sampling.sampler import Sampler, SamplerState
from fasttri.storage.store import (
    CATALOG_FILE,
    RESULT_FILE,
    Checkpoint,
    RunMetadata,
    read_checkpoint,
    write_checkpoint,
)

#: The checkpoint interval as a multiple of the last write's duration, for an overhead of 1%.
_CHECKPOINT_INTERVAL_FACTOR = 100


def run(
    config: str | Path | Config,
    out: str | Path,
    factors: Sequence[Factor] = (),
    progress: bool = True,
    **sampler: Any,
) -> Result:
    """Start a run, or resume the one in `out`, as `fasttri run` does.

    Parameters
    ----------
    config
        The path of a TOML file, or a `Config`.
    out
        The output directory.
    factors
        User-defined distributions that multiply the rate, besides those that the config names.
    progress
        Whether to print progress to stderr.
    **sampler
        Overrides of keys of the config's `[sampler]` table.

    Returns
    -------
    Result
        The posterior draws. Its `status` gives the reason that the run ended.
    """
    start_time, output_directory = time.monotonic(), Path(out)
    config = config if isinstance(config, Config) else Config.load(config)
    settings = config.sampler.overruled(sampler)
    model = Population(
        inherit_stored_defaults(config.model, output_directory),
        config.priors,
        config.import_factors(factors),
    )
    with compile_in_background(list_mesh_specializations(model), settings):
        checkpoint = _run_in_directory(
            config, model, settings, output_directory, start_time, progress
        )
    return Result(checkpoint, output_directory, model.factors)


def _run_in_directory(
    config: Config,
    model: Population,
    settings: SamplerSettings,
    output_directory: Path,
    start_time: float,
    progress: bool,
) -> Checkpoint:
    catalog = load_catalog(config.data)
    likelihood = Likelihood(catalog, model, "single")
    metadata = _create_metadata(likelihood, settings, config.data.model_dump(mode="json"))
    metadata["digests"] = catalog.digests()
    with lock_directory(output_directory, (RESULT_FILE, CATALOG_FILE)):
        path = output_directory / RESULT_FILE
        checkpoint = (
            _load_checkpoint(output_directory, metadata)
            if path.exists()
            else _create_checkpoint(likelihood, settings, metadata)
        )
        if model.factors:
            Result(checkpoint, output_directory, model.factors).check_factors(likelihood)
        is_new_catalog = not (output_directory / CATALOG_FILE).exists()
        with write_transaction():
            _save_or_verify_catalog(output_directory / CATALOG_FILE, catalog, metadata["digests"])
            checkpoint.metadata["checksums"] = (
                checkpoint.metadata["checksums"] or catalog.checksums()
            )
            if not path.exists():
                write_checkpoint(path, checkpoint)
        del catalog
        likelihood.catalog = None  # free the memory; it is saved in the output directory
        try:
            return _run_sampler(likelihood, settings, checkpoint, path, start_time, progress)
        except NoStartError:  # there are no draws; allow a retry with other settings
            path.unlink()
            if is_new_catalog:
                (output_directory / CATALOG_FILE).unlink()
            raise


def sample(like: Likelihood, progress: bool = True, **sampler: Any) -> Result:
    """Sample a likelihood in memory, without writing files.

    Parameters
    ----------
    like
        The likelihood to sample.
    progress
        Whether to print progress to stderr.
    **sampler
        Keys of a `[sampler]` table.

    Returns
    -------
    Result
        The posterior draws. Its `status` gives the reason that the run ended.
    """
    settings = SamplerSettings.parse(sampler, "sampler")
    with compile_in_background(list_mesh_specializations(like.model), settings):
        like = like.to_single_precision()
        checkpoint = _create_checkpoint(like, settings, _create_metadata(like, settings, None))
        checkpoint.metadata["digests"] = like.catalog.digests() if like.catalog else {}
        checkpoint = _run_sampler(like, settings, checkpoint, None, time.monotonic(), progress)
    return Result(checkpoint, None, like.model.factors, like.catalog)


def _create_metadata(
    likelihood: Likelihood, settings: SamplerSettings, data_settings: Any
) -> RunMetadata:
    model = likelihood.model
    metadata = {
        "kind": "population" if isinstance(model, Population) else "points",
        "fasttri_version": fasttri.__version__,
        "gaussian_terms": {
            term.name: {
                "nodes": term.node_count_bounds,
                "margins": term.box.margins.tolist(),
                **asdict(term.weight_prior),
            }
            for term in model.surface.terms
            if model.surface.is_smooth
        },
        "settings": {
            "data": data_settings,
            "model": json.loads(model.settings.model_dump_json()),
            "priors": model.priors,
            "sampler": json.loads(settings.model_dump_json()),
        },
        "factors": [factor.outline() for factor in model.factors],
        "event_names": likelihood.event_names,
        "analysis_time": likelihood.analysis_time,
        "digests": {},
        "checksums": {},
        "status": "running",
        "seconds": 0.0,
        "n_kept": 0,
    }
    return json.loads(json.dumps(metadata))  # the types that reading the file gives


def _create_checkpoint(
    likelihood: Likelihood, settings: SamplerSettings, metadata: RunMetadata
) -> Checkpoint:
    if isinstance(likelihood.model, Population):
        check_normalization(likelihood.model)
    state = SamplerState.create_initial(likelihood, settings)
    metadata["settings"]["sampler"]["chains"] = state.n_chains
    return Checkpoint(metadata, state)


def _load_checkpoint(output_directory: Path, metadata: RunMetadata) -> Checkpoint:
    checkpoint = read_checkpoint(output_directory / RESULT_FILE)
    requested_settings = metadata["settings"]["sampler"]
    requested_settings["chains"] = requested_settings["chains"] or checkpoint.sampler_state.n_chains
    check_same_run(output_directory, checkpoint.metadata, metadata)
    checkpoint.metadata["settings"]["sampler"] = requested_settings
    return checkpoint


def _save_or_verify_catalog(path: Path, catalog: Catalog, digests: dict[str, str]) -> None:
    if not path.exists():
        save_catalog(catalog, path)
    elif read_catalog(path).digests() != digests:
        raise FasttriError(
            f"{path} contains other data, which would be lost. Choose another output directory."
        )


@contextmanager
def _catch_signals() -> Iterator[list[int]]:
    """Record SIGINT and SIGTERM in the yielded list, so that the run can stop at a safe point."""
    caught_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {
        n: signal.signal(n, lambda number, _: caught_signals.append(number)) for n in signal_numbers
    }
    try:
        yield caught_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _run_sampler(
    likelihood: Likelihood,
    settings: SamplerSettings,
    checkpoint: Checkpoint,
    path: Path | None,
    start_time: float,
    show_progress: bool,
) -> Checkpoint:
    sampler, metadata = Sampler(likelihood, settings, checkpoint.sampler_state), checkpoint.metadata
    deadline, next_save_time = start_time + (settings.max_time or float("inf")), 0.0

    def save_checkpoint(status: str) -> Checkpoint:
        nonlocal next_save_time
        save_start_time, n_draws = time.monotonic(), sampler.state.n_draws
        # Rounds overshoot `draws`; the surplus is stored, but hidden until the run is extended.
        retained_draw_count = max(min(n_draws, settings.draws or n_draws), metadata["n_kept"])
        seconds = metadata["seconds"] + save_start_time - start_time
        updated_metadata: RunMetadata = {
            **metadata,
            "status": status,
            "seconds": seconds,
            "n_kept": retained_draw_count,
        }
        updated_checkpoint = Checkpoint(updated_metadata, sampler.state)
        if path:
            write_checkpoint(path, updated_checkpoint)
        next_save_time = save_start_time + _CHECKPOINT_INTERVAL_FACTOR * (
            time.monotonic() - save_start_time
        )
        return updated_checkpoint

    with _catch_signals() as caught_signals, closing(ProgressDisplay(show_progress)) as display:
        state = sampler.state
        display.print_line(
            f"{'Continuing' if state.round_index else 'Starting'} {state.n_chains} chains on "
            f"{len(likelihood.event_names)} events: {sampler.n_tasks} tasks per round, "
            f"workers = {sampler.n_workers}."
        )
        save_checkpoint("running")
        try:
            with closing(
                sampler.run(lambda: caught_signals or time.monotonic() > deadline)
            ) as steps:
                for _ in steps:
                    display.update(sampler)
                    if time.monotonic() >= next_save_time:
                        save_checkpoint("running")
        except Interrupted:
            return save_checkpoint("stopped" if caught_signals else "max_time")
        except Exception:
            save_checkpoint("stopped")
            raise
        if settings.draws:
            return save_checkpoint("complete")
        return save_checkpoint("converged" if sampler.converged else "max_draws")
