"""`fasttri check`: validate a config and its data, and summarize them."""

from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from fasttri.config import Config
from fasttri.data.error_context import collect_errors
from fasttri.data.formats.injections import Thresholds
from fasttri.data.load import LoadResult, load_inputs
from fasttri.data.releases import RELEASES
from fasttri.data.settings import DataSettings
from fasttri.data.tables import Catalog, Event, Injections
from fasttri.data.weights import APPLIED_WEIGHT_COLUMN
from fasttri.likelihood.likelihood import Evaluation, Likelihood, estimate_memory_bytes
from fasttri.model.coverage import find_data_errors
from fasttri.model.normalization import check_normalization
from fasttri.model.population import Population
from fasttri.sampling.execution.pools import default_workers

_UNWRAPPED_WIDTH = 10_000  # for logs and pipes, where a row must not wrap


def check_config(config_path: str | Path) -> bool:
    """Print a data summary and all warnings and errors. Return True if there is no error."""
    config = Config.load(config_path)
    load_result = load_inputs(config.data)
    population = evaluation = None
    comparison_lines = _compare_counts(config.data, load_result)
    with collect_errors(load_result.errors):
        population = Population(config.model, config.priors, config.import_factors())
        if load_result.events and load_result.injections:
            catalog = Catalog(load_result.events, load_result.injections)
            if errors := find_data_errors(population, catalog):
                load_result.errors += errors
            else:
                check_normalization(population)
                likelihood = Likelihood(catalog, population)
                evaluation = likelihood.evaluate(*likelihood.rough_state())

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    if load_result.events:
        console.print(_create_event_table(load_result, population, evaluation))
    for line in [*_format_summary(config, load_result, population, evaluation), *comparison_lines]:
        console.print(line, soft_wrap=True)
    for warning in load_result.warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    for error in load_result.errors:
        console.print(f"Error: {error}", style="red", soft_wrap=True)
    console.print(
        f"Errors found: {len(load_result.errors)}." if load_result.errors else "No errors found."
    )
    return not load_result.errors


def _compare_counts(settings: DataSettings, load_result: LoadResult) -> list[str]:
    """Compare injection counts with a known release's; return a summary line or add warnings."""
    injections = load_result.injections
    releases_by_file = {release.injections: release for release in RELEASES.values()}
    if (
        not injections
        or settings.max_injections
        or not (release := releases_by_file.get(Path(injections.file).name))
    ):
        return []
    counts = {"generated": (round(injections.total_generated), release.total_generated)}
    if release.n_found and injections.found_by == str(Thresholds()):
        counts["found"] = len(injections), release.n_found
    mismatches = [
        f"Other analyses count {expected:,} {kind} injections in this file, not {actual:,}."
        for kind, (actual, expected) in counts.items()
        if actual != expected
    ]
    load_result.warnings += mismatches
    return (
        []
        if mismatches
        else [f"The {' and '.join(counts)} injections agree with other analyses' counts."]
    )


def _compute_fraction_inside(population: Population, event: Event) -> float:
    return float(
        np.average(
            population.compute_support_mask(event.columns),
            weights=event.columns.get(APPLIED_WEIGHT_COLUMN),
        )
    )


def _create_event_table(
    load_result: LoadResult, population: Population | None, evaluation: Evaluation | None
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("event", "file", "label", "prior", "cosmology"):
        table.add_column(heading, overflow="fold")
    for heading in ("samples", "in box", "variance"):
        table.add_column(heading, justify="right", no_wrap=True)
    variances = evaluation.event_variances if evaluation else None
    variance_fractions = None if variances is None else variances / variances.sum()
    for index, event in enumerate(load_result.events):
        table.add_row(
            event.name,
            Path(event.file).name,
            event.label or "-",
            event.prior,
            event.cosmology or "-",
            f"{len(event):,}",
            f"{_compute_fraction_inside(population, event):.1%}" if population else "-",
            "-" if variance_fractions is None else f"{variance_fractions[index]:.1%}",
        )
    return table


def _format_summary(
    config: Config,
    load_result: LoadResult,
    population: Population | None,
    evaluation: Evaluation | None,
) -> list[str]:
    row_count = sum(map(len, load_result.events))
    lines = [f"Events: {len(load_result.events):,}, with {row_count:,} samples"]
    if load_result.excluded_names:
        lines.append(f"  omitted by include and exclude: {', '.join(load_result.excluded_names)}")
    if load_result.injections:
        row_count += len(load_result.injections)
        lines += _format_injections(load_result.injections, population)
    if population:
        lines += _format_surface(population)
    if evaluation:
        lines.append(
            f"Variance of ln L for a flat rate: {evaluation.event_variances.sum():.3g} from the "
            f"events (fractions in the table) and {evaluation.selection_variance:.3g} from the "
            f"injections. A fit will differ; the cut is at {config.model.max_variance:g}."
        )
    workers = config.sampler.workers or default_workers()
    memory = decimal(estimate_memory_bytes(row_count, len(config.model.axes), workers))
    return [*lines, f"Expected memory: {memory} with workers = {workers}"]


def _format_surface(population: Population) -> list[str]:
    surface, lines = population.surface, [f"Surface: {population.settings.surface}"]
    if not surface.terms:
        return [f"Surface: none; a parametric fit of {len(population.free)} hyperparameters"]
    for index, term in enumerate(surface.terms):
        suffix = ", with a Bayes factor" * (index in surface.interactions)
        lines.append(
            f"  {term.name}: {term.node_count_bounds[0]} to {term.node_count_bounds[1]} "
            f"free nodes{suffix}"
        )
    return lines


def _format_injections(found: Injections, population: Population | None) -> list[str]:
    ranges = (
        f"{name} {np.min(found.columns[name]):.4g} to {np.max(found.columns[name]):.4g}"
        for name in ("mass_1", "mass_ratio", "redshift")
    )
    inside_text = (
        f", {population.compute_support_mask(found.columns).sum():,} in the box"
        if population
        else ""
    )
    return [
        f"Injections: {Path(found.file).name} (layout: {found.layout})",
        f"  {len(found):,} found of {found.total_generated:,.0f} generated{inside_text}",
        f"  detection criterion: {found.found_by or 'every row of the table'}",
        f"  analysis time: {found.analysis_time:.4f} yr",
        f"  observing runs: {', '.join(found.runs) or 'not recorded in the file'}",
        f"  coverage: {', '.join(ranges)}",
    ]
