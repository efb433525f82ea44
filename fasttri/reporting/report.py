"""`fasttri report`: write the figures and numbers of a run to its output directory."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fasttri.errors import FasttriError
from fasttri.io.atomic import write_files, write_transaction
from fasttri.io.json_files import encode_json_file
from fasttri.io.overwrite import (
    FIGURE_KIND,
    PAGE_KIND,
    check_output,
    detect_file_kind,
    is_replaceable,
)
from fasttri.mock.truth import Truth
from fasttri.model.factors import Factor
from fasttri.model.variables import MASS_AXES
from fasttri.reporting.latex import render_latex_macros
from fasttri.reporting.page import render_page
from fasttri.reporting.rendering import FigureRenderer
from fasttri.reporting.summary import build_summary
from fasttri.results import detections, prior
from fasttri.results.figures import layout
from fasttri.results.overlay import Overlay
from fasttri.results.report_data import ReportData
from fasttri.results.result import Result
from fasttri.results.trust import MAX_OUTSIDE
from fasttri.results.truth import FORMAT as TRUTH_FORMAT
from fasttri.results.truth import TRUTH_FILE, TrueRate

#: These figures use results that the summary computes and caches.
_SUMMARY_DEPENDENT_FIGURES = (
    "evolution",
    "map",
    "history",
    "profiles",
    "fit",
    "events",
    "influence",
)


def report(
    out: Result | str | Path,
    redshifts: Sequence[float] | None = None,
    mass: float | None = None,
    truth: Truth | str | Path | None = None,
    factors: Sequence[Factor] = (),
    cuts: Sequence[float] | None = None,
    output: str | Path | None = None,
    overlay: str | Path | None = None,
    columns: int = 2,
) -> Path:
    """Write report.html, summary.json, numbers.tex and figures/.

    Parameters
    ----------
    out
        A result, or the output directory of a run.
    redshifts, mass
        The rate at `mass` (solar masses) is compared between the two `redshifts`.
    truth
        A mock's population, or a file of `TrueRate.save`, to plot. It is saved for later reports if
        the directory has no truth file.
    factors
        The user-defined factors of the run.
    cuts
        Tighter variance cuts for the Bayes factors and the probability that the rate rises.
    output
        The directory to write to; by default the run's.
    overlay
        A popsummary file whose rates are also plotted.
    columns
        The maximum figure width in journal columns, 1 or 2.

    Returns
    -------
    Path
        The path of report.html.
    """
    result = Result.of(out, factors)
    if not (destination := output or result.folder):
        raise FasttriError(
            'output is None and the result has no directory. Set it, as in output="report".'
        )
    output_directory = Path(destination)
    truth_path = (result.folder or output_directory) / TRUTH_FILE
    check_output(output_directory / "report.html", PAGE_KIND)
    true_rate, skipped = None, {}
    if isinstance(truth, Truth):
        true_rate = TrueRate.tabulate(truth)
    elif truth:
        true_rate = TrueRate.load(truth)
    elif truth_path.exists():
        true_rate = TrueRate.load(truth_path)
        try:
            true_rate.check_axes(result)
        except FasttriError as error:
            true_rate, skipped = None, {"truth": f"{TRUTH_FILE} is ignored. {error}"}
            logging.getLogger("fasttri").warning(skipped["truth"])
    findings = ReportData(
        result, redshifts, mass, true_rate, cuts, Overlay(overlay) if overlay else None
    )
    findings.skipped |= skipped
    figure_directory, names = (
        output_directory / "figures",
        layout.FIGURE_NAMES if result.n_draws else (),
    )
    builder = layout.FigureBuilder(findings, columns)
    with (
        layout.use_default_style(),
        FigureRenderer(builder, figure_directory) as early_renderer,
        FigureRenderer(builder, figure_directory) as late_renderer,
    ):
        early_renderer.start(
            early_names := [name for name in names if name not in _SUMMARY_DEPENDENT_FIGURES]
        )
        summary_data = build_summary(findings)
        files, late_names = (
            early_renderer.collect_files(early_names),
            [name for name in names if name in _SUMMARY_DEPENDENT_FIGURES],
        )
        late_renderer.start(late_names[::2])
        files |= late_renderer.collect_files(late_names)
    images = {path.stem: file[1] for path, file in files.items() if path.suffix == ".png"}
    files[output_directory / "numbers.tex"] = render_latex_macros(summary_data)
    files[output_directory / "summary.json"] = encode_json_file(summary_data)
    files[output_directory / "report.html"] = render_page(
        "report.html",
        images,
        title=truth_path.parent.resolve().name,
        surface=result.model.settings.surface,
        lead=_choose_lead_figure(findings) if result.n_draws else None,
        is_mock=true_rate is not None,
        min_divergence=prior.MIN_DIVERGENCE,
        min_p_value=detections.MIN_P_VALUE,
        max_outside=MAX_OUTSIDE,
        **summary_data,
    )
    # Figures that only an earlier report wrote would be inconsistent with this one.
    figure_paths = {
        figure_directory / f"{name}.{suffix}"
        for name in layout.FIGURE_NAMES
        for suffix in ("png", "pdf")
    }
    stale_paths = [path for path in figure_paths - set(files) if is_replaceable(path, FIGURE_KIND)]
    with write_transaction():
        write_files(files)
        if truth and true_rate:
            _save_truth_if_absent(true_rate, output_directory / TRUTH_FILE)
    for path in stale_paths:
        path.unlink()
    return output_directory / "report.html"


def _choose_lead_figure(findings: ReportData) -> str:
    """Return the figure that answers the run's own question."""
    pairs = findings.dependent_pairs
    if findings.evolution and findings.evolution.name in MASS_AXES and len(pairs) == 1:
        return "evolution"
    if findings.primaries and pairs:
        return "trends"
    return "evolution" if findings.evolution else "distributions"


def _save_truth_if_absent(truth: TrueRate, path: Path) -> None:
    """Never overwrite a truth file: a mock's cannot be regenerated from its other files."""
    if not path.exists():
        truth.save(path)
    elif detect_file_kind(path) != TRUTH_FORMAT or not np.array_equal(
        TrueRate.load(path).rates, truth.rates
    ):
        logging.getLogger("fasttri").warning(
            "%s is not overwritten, so this report's truth is not saved for later reports.", path
        )
