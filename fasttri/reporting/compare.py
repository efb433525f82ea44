"""`fasttri compare`: several runs in one figure and one table."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fasttri.errors import FasttriError
from fasttri.io.atomic import write_files
from fasttri.io.json_files import encode_json_file, to_json_compatible
from fasttri.model.factors import Factor
from fasttri.reporting import page
from fasttri.reporting.evidences import format_evidence_cells, summarize_evidences
from fasttri.reporting.summary import JsonObject, build_brief_summary
from fasttri.results import formatting
from fasttri.results.axes import (
    Interval,
    choose_default_redshifts,
    get_mass_axis,
    get_variable_bounds,
    has_volumetric_rate,
)
from fasttri.results.figures import layout, style
from fasttri.results.figures.comparison import plot_comparison
from fasttri.results.loo import compute_predictive_score
from fasttri.results.overlay import Overlay
from fasttri.results.popsummary_grids import is_popsummary
from fasttri.results.profiles import round_and_clip
from fasttri.results.report_data import ReportData
from fasttri.results.result import Result

FORMAT = "fasttri comparison"
FORMAT_VERSION = 1

Run = Result | str | Path


def compare(
    outs: Sequence[Run] | Mapping[str, Run],
    output: str | Path,
    redshifts: Sequence[float] | None = None,
    mass: float | None = None,
    columns: int = 2,
    factor_sets: Sequence[Sequence[Factor]] = (),
) -> Path:
    """Write compare.html, .json, .png and .pdf, and print the table.

    Parameters
    ----------
    outs
        Results, their output directories, and popsummary files to plot with them. A dict gives
        their labels. No number depends on their order.
    output
        The directory to write to.
    redshifts
        Two redshifts to compare. The defaults lie in the range common to all runs.
    mass
        A value of each run's mass axis, in solar masses. By default, runs with the same mass axis
        are compared where their minimum probability of a rise is highest.
    columns
        The maximum figure width in journal columns, 1 or 2.
    factor_sets
        The factors of each run that has any, in any order of the runs. Its evidence needs them.

    Returns
    -------
    Path
        The path of compare.html.
    """
    layout.check_columns(columns)
    results, overlays = _load_runs(outs)
    results = {label: _attach_factors(result, factor_sets) for label, result in results.items()}
    runs, groups = _create_findings(results, redshifts, mass), _group_by_data(results)
    scores, evidences = _compute_scores(results, groups), summarize_evidences(results)
    summaries = {
        label: build_brief_summary(runs[label])
        | {"predictive_score": scores[label], "evidence": evidences[label]}
        for label in runs
    }
    rows, output_directory = _build_rows(list(summaries.values())), Path(output)
    if len(groups) > 1:
        group_labels = {label: ", ".join(group) for group in groups for label in group}
        rows["Scored on the same data"] = [
            group_labels.get(label, formatting.MISSING) for label in runs
        ]
    with layout.use_default_style():
        files = layout.render_figure_files(
            plot_comparison(runs, overlays, columns), output_directory, "compare"
        )
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "runs": summaries}
    files[output_directory / "compare.json"] = encode_json_file(document)
    path, images = (
        output_directory / "compare.html",
        {"compare": files[output_directory / "compare.png"][1]},
    )
    files[path] = page.render_page(path.name, images, title=", ".join(runs), labels=runs, rows=rows)
    write_files(files)

    table = Table(caption="Medians with 90% intervals; ± gives a standard error.")
    for label in ("", *runs):
        table.add_column(Text(style.replace_unprintable(label)), overflow="fold")
    for name, cells in rows.items():
        table.add_row(*(Text(style.replace_unprintable(text)) for text in (name, *cells)))
    Console().print(table)
    return path


def _label_runs(outs: Sequence[Run]) -> dict[str, Run]:
    """Label each run by its path relative to the common parent, or else by its 1-based index."""
    run_paths = [out.folder if isinstance(out, Result) else Path(out) for out in outs]
    resolved_paths = [run_path.resolve() for run_path in run_paths if run_path]
    common_parent = (
        os.path.commonpath([path.parent for path in resolved_paths]) if resolved_paths else ""
    )
    return {
        str(run_path.resolve().relative_to(common_parent)) if run_path else f"run {index}": out
        for index, (run_path, out) in enumerate(zip(run_paths, outs, strict=True), 1)
    }


def _load_runs(outs: Sequence[Run] | Mapping[str, Run]) -> tuple[dict[str, Result], list[Overlay]]:
    outs = [outs] if isinstance(outs, str | Path | Result) else outs
    labelled_runs = outs if isinstance(outs, Mapping) else _label_runs(outs)
    if not 2 <= len(labelled_runs) == len(outs) <= len(style.COLOURS):
        raise FasttriError(
            f"outs must hold 2 to {len(style.COLOURS)} different runs; got {len(outs)}, of which "
            f"{len(labelled_runs)} are distinct."
        )
    results, overlays = {}, []
    for label, out in labelled_runs.items():
        if not isinstance(out, Result) and is_popsummary(Path(out)):
            overlays.append(Overlay(out))
            overlays[-1].label = label
            continue
        results[label] = Result.of(out)
        if not results[label].n_draws:
            raise FasttriError(f"{label} has no draws yet: it has not finished warming up.")
    if not results:
        raise FasttriError(
            f"outs must hold at least one fasttri run; got only the files {list(labelled_runs)}."
        )
    return results, overlays


def _attach_factors(result: Result, factor_sets: Sequence[Sequence[Factor]]) -> Result:
    """Return `result` with the first of `factor_sets` that reproduces it, if it lacks its own."""
    for factors in factor_sets if any(f.is_placeholder for f in result.model.factors) else ():
        with suppress(FasttriError):
            return Result.of(result, factors)
    return result


def _group_by_data(results: Mapping[str, Result]) -> list[list[str]]:
    """Return the labels of each set of runs that share their samples and injections."""
    groups: dict[tuple, list[str]] = {}
    for label, result in results.items():
        if result.digests:
            groups.setdefault(tuple(sorted(result.digests.items())), []).append(label)
    # Scores of different data are not comparable, so a run without a peer gets none.
    return [sorted(group) for group in groups.values() if len(group) > 1 or len(results) == 1]


def _compute_scores(
    results: Mapping[str, Result], groups: Sequence[Sequence[str]]
) -> dict[str, JsonObject | None]:
    """Return each run's leave-one-out score, and its difference from the best of its group."""
    summaries: dict[str, JsonObject | None] = dict.fromkeys(results)
    for group in groups:
        scores = {label: compute_predictive_score(results[label]) for label in group}
        scores = {label: score for label, score in scores.items() if math.isfinite(score.value)}
        for label, score in scores.items():
            difference = score.subtract(max(scores.values(), key=lambda other: other.value))
            summaries[label] = to_json_compatible(
                {"value": score.value, "error": score.error, "difference": difference.value}
                | {"difference_error": difference.error, "largest_pareto_k": score.pareto_k.max()}
                | {"n_unreliable": score.n_unreliable}
            )
    return summaries


def _intersect_bounds(bounds: Iterable[Interval]) -> Interval:
    lows, highs = zip(*bounds, strict=True)
    return max(lows), min(highs)


def _choose_redshifts(results: Mapping[str, Result]) -> Interval | None:
    """Return default redshifts inside the range of every run that has a volumetric rate."""
    bounds = {
        label: get_variable_bounds(result, "redshift")
        for label, result in results.items()
        if has_volumetric_rate(result)
    }
    if not bounds:
        return None
    low, high = _intersect_bounds(bounds.values())
    if not low < high:
        raise FasttriError(f"The runs' redshift ranges must overlap; got {bounds}.")
    return choose_default_redshifts(low, high)


def _choose_mass(runs: Sequence[ReportData], axis: str) -> float | None:
    """Return the common mass that maximises the lowest P(rise), preferring data-informed ones."""
    curves = [run.evolution for run in runs if run.evolution and run.evolution.name == axis]
    if not curves:
        return None
    low, high = _intersect_bounds(get_variable_bounds(run.result, axis) for run in runs)
    masses = np.unique(np.concatenate([curve.values for curve in curves]))
    if not len(masses := masses[(masses >= low) & (masses <= high)]):
        return None
    scores = []
    for curve in curves:
        divergence = np.minimum(curve.near.divergence, curve.far.divergence)
        keys = divergence, curve.probability, ~curve.mostly_prior, ~curve.unsupported
        scores.append([np.interp(masses, curve.values, key) for key in keys])
    return round_and_clip(masses[np.lexsort(np.min(scores, axis=0))[-1]], masses)


def _create_findings(
    results: Mapping[str, Result], redshifts: Sequence[float] | None, mass: float | None
) -> dict[str, ReportData]:
    if redshifts is None:
        redshifts = _choose_redshifts(results)
    mass_axes = set(filter(None, map(get_mass_axis, results.values())))
    if mass is not None and not mass_axes:
        raise FasttriError(f"mass = {mass:g} was given, but no run has a mass axis.")
    runs = {}
    for label, result in results.items():
        try:
            runs[label] = ReportData(
                result,
                redshifts if has_volumetric_rate(result) else None,
                mass if get_mass_axis(result) else None,
            )
        except FasttriError as error:
            raise FasttriError(f"{label}: {error}") from None
    for axis in mass_axes if mass is None else ():
        group = [run for run in runs.values() if get_mass_axis(run.result) == axis]
        if (shared_mass := _choose_mass(group, axis)) is not None:
            for run in group:
                run.mass = shared_mass  # `requested_mass` stays None, which marks it as data-chosen
    return runs


def _format_cells(run_summary: JsonObject) -> dict[str, str]:
    run, claim = run_summary["run"], run_summary["claim"]
    cells = {
        "Converged": "yes" if run["converged"] else "NO",
        "Events": str(run["n_events"]),
        "Free nodes": formatting.format_interval(run_summary["n_nodes"]),
        "Parameters of the surface": formatting.format_interval(run_summary["n_parameters"]),
        "Variance of ln L": formatting.format_interval(run_summary["variance"]),
    }
    cells["Expected detections"] = formatting.format_interval(run_summary["n_detected"])
    for total in filter(None, [*run_summary["total_rates"], run_summary["local_rate"]]):
        name = f"Rate at z = {formatting.format_number(total['redshift'])} [{total['unit']}]"
        remark = ", depends on the prior" if total["depends_on_prior"] else ""
        cells[name if total["unit"] else "Total count"] = formatting.format_interval(total) + remark
    if run_summary["kappa"]:
        cells["κ"] = formatting.format_interval(run_summary["kappa"])
    cells |= format_evidence_cells(run_summary["evidence"])
    if score := run_summary["predictive_score"]:
        cells["Leave-one-out score"] = f"{score['value']:.1f} ± {score['error']:.1f}"
        difference = f"{score['difference']:.1f} ± {score['difference_error']:.1f}"
        cells["Score difference from the best"] = difference if score["difference"] else "best"
        remark = f"; unreliable events: {score['n_unreliable']}" * bool(score["n_unreliable"])
        cells["Largest Pareto k"] = formatting.format_number(score["largest_pareto_k"], 2) + remark
    if claim:
        remark = " (mostly prior)" if claim["mostly_prior"] else ""
        remark += " (mass chosen by the data)" if claim["mass_chosen_by_data"] else ""
        cells[f"Probability that {claim['text']}"] = (
            formatting.format_probability(claim["probability"]) + remark
        )
    return cells


def _build_rows(runs: Sequence[JsonObject]) -> dict[str, list[str]]:
    """Return the table's rows: differing settings, Bayes factors, then the other numbers."""
    settings = [
        {
            f"{table}.{key}": str(value)
            for table in ("model", "priors")
            for key, value in run_summary["run"]["settings"][table].items()
            if (table, key) != ("model", "terms")
        }
        for run_summary in runs
    ]
    for row, run_summary in zip(settings, runs, strict=True):
        for name, prior in run_summary["run"]["settings"]["model"].get("terms", {}).items():
            if all(name in run["run"]["settings"]["model"].get("terms", {}) for run in runs):
                row |= {f"model.terms.{name}.{key}": str(value) for key, value in prior.items()}
    differing_settings = {
        key: row for key, row in _align_columns(settings).items() if len(set(row)) > 1
    }
    hyperparameters = [
        {
            name: formatting.format_interval(band)
            for name, band in run_summary["hyperparameters"].items()
        }
        for run_summary in runs
    ]
    bayes_factors = [
        {
            f"{interaction['question']} Bayes factor": interaction["text"]
            + ("" if interaction["converged"] else " (not converged)")
            for interaction in run_summary["interactions"]
        }
        for run_summary in runs
    ]
    cells = [_format_cells(run_summary) for run_summary in runs]
    return (
        differing_settings
        | _align_columns(bayes_factors)
        | _align_columns(cells)
        | _align_columns(hyperparameters)
    )


def _align_columns(columns: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    keys = dict.fromkeys(key for column in columns for key in column)
    return {key: [column.get(key, formatting.MISSING) for column in columns] for key in keys}
