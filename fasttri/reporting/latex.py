"""numbers.tex: a run's numbers as LaTeX macros and tables, which need no package."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fasttri.io.overwrite import MACROS_KIND
from fasttri.model.variables import MASSES, VARIABLES
from fasttri.results import formatting
from fasttri.results.axes import format_term_name, format_variable_name
from fasttri.results.formatting import escape_latex

JsonObject = Mapping[str, Any]

_DIGIT_NAMES = ("Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
_RATE_UNIT = r"\ensuremath{\mathrm{Gpc}^{-3}\,\mathrm{yr}^{-1}}"
_MASS_UNIT = r"\ensuremath{M_\odot}"


def _format_math(text: str) -> str:
    return rf"\ensuremath{{{text}}}"


def _format_interval(band: JsonObject) -> str:
    if band.get("is_upper_limit"):
        return _format_math(
            f"{{<}}\\,{np.format_float_positional(band['high'], 2, False, False, '-')}"
        )
    (low, median, high), decimals = formatting.round_interval(band)
    offsets = {"low": low - median, "median": 0, "high": high - median}
    (_, _, upper), _ = formatting.round_interval(offsets)
    parts = (formatting.format_rounded(x, decimals) for x in (median, upper, median - low))
    return _format_math("{}^{{+{}}}_{{-{}}}".format(*parts))


def _format_text(text: str) -> str:
    """Escape a formatted number for LaTeX, converting any ± to math mode."""
    return _format_math(r"\pm").join(map(escape_latex, text.split("±")))


def _iterate_population_rows(summary_data: JsonObject) -> Iterator[tuple[str, str, str]]:
    """Yield the name, description and value of each population statistic."""
    for interaction in summary_data["interactions"]:
        meaning = f"Bayes factor of {format_term_name(interaction['axes'])}"
        yield f"bayes factor {interaction['name']}", meaning, _format_text(interaction["text"])
        for row in interaction["tighter_cuts"]:
            if row["text"]:
                cut = f"{row['max_variance']:g}"
                name = f"bayes factor {interaction['name']} cut {cut}"
                yield name, f"{meaning}, variance cut {cut}", _format_text(row["text"])
    totals = [summary_data["local_rate"], *summary_data["total_rates"]]
    for name, total in zip(("local", "near", "far"), totals, strict=False):
        if total and total["unit"]:
            remark = ", which depends on the prior" * total["depends_on_prior"]
            meaning = f"Rate at $z = {total['redshift']:g}$ [{_RATE_UNIT}]{remark}"
            yield f"{name} rate", meaning, _format_interval(total)
    if kappa := summary_data["kappa"]:
        meaning = r"$\kappa$ from $z = {:g}$ to ${:g}$".format(*kappa["redshifts"])
        yield "kappa", meaning, _format_interval(kappa)
    if kappa := summary_data["supported_kappa"]:
        low, high = kappa["within"]
        meaning = rf"$\kappa$ of ${low:.3g} < {VARIABLES[kappa['axis']].symbol} < {high:.3g}$"
        yield "supported kappa", meaning, _format_interval(kappa)
    for name, slope in zip(("near", "far"), summary_data["time_slopes"], strict=False):
        meaning = "Slope of ln rate in ln time, $z = {:g}$ to ${:g}$".format(*slope["redshifts"])
        meaning += f", at {slope['mass']:g}\\,{_MASS_UNIT}" if slope["mass"] else ""
        yield f"{name} time slope", meaning, _format_interval(slope)
    if not (masses := summary_data["masses"]):
        return
    for mass_bin in masses["bins"]:
        low, high = mass_bin["mass_1"]
        meaning = rf"Rate at $z = {masses['redshift']:g}$ of ${low:.3g} < m_1 < {high:.3g}$, "
        meaning += rf"$m_2 > {masses['least_secondary']:g}$ [{_RATE_UNIT}]"
        yield f"rate from {low:.0f}", meaning, _format_interval(mass_bin["rate"])
    for percentile in masses["percentiles"]:
        low, high = masses["supported_range"]
        meaning = (
            f"Percentile {percentile['level']} of ${low:.3g} < m_1 < {high:.3g}$ [{_MASS_UNIT}]"
        )
        yield f"percentile {percentile['level']}", meaning, _format_interval(percentile["mass_1"])
    for peak_number, peak in enumerate(masses["peaks"], 1):
        meaning = (
            f"Peak {peak_number} of the {format_variable_name(masses['peak_axis'])} [{_MASS_UNIT}]"
        )
        yield f"peak {peak_number}", meaning, _format_interval(peak["position"])
        probability = _format_text(formatting.format_probability(peak["probability"]))
        yield f"peak {peak_number} probability", f"Probability of peak {peak_number}", probability


def _iterate_rows_of_feature(
    feature: JsonObject, name: str, meaning: str, variable: str, extra_keys: Sequence[str] = ()
) -> Iterator[tuple[str, str, str]]:
    """Yield the rows of one feature along `variable`; intervals only if it is probable."""
    unit = f" [{_MASS_UNIT}]" if variable in MASSES else ""
    if feature["is_probable"]:
        yield name, f"Location of {meaning}{unit}", _format_interval(feature["location"])
        for key in extra_keys:
            key_unit = unit if key in ("start", "end") else ""
            description = f"{key.capitalize()} of {meaning}{key_unit}"
            yield f"{name} {key}", description, _format_interval(feature[key])
    probability = _format_text(formatting.format_probability(feature["probability"]))
    yield f"{name} probability", f"Probability of {meaning}", probability
    prior_probability = _format_text(f"{feature['prior_probability']:.0%}")
    yield f"{name} prior probability", f"Prior probability of {meaning}", prior_probability


def _iterate_feature_rows(features: JsonObject) -> Iterator[tuple[str, str, str]]:
    """Yield the name, description and value of each statistic of the `features`."""
    gap_counts: Counter[str] = Counter()
    for gap in features["gaps"]:
        gap_counts[name := gap["name"]] += 1
        meaning = f"gap {gap_counts[name]} in the {format_variable_name(name)}"
        yield from _iterate_rows_of_feature(
            gap, f"{name} gap {gap_counts[name]}", meaning, name, ("start", "end", "depth")
        )
    for edge in features["upper_edges"]:
        meaning = f"an upper edge of the {format_variable_name(name := edge['name'])}"
        yield from _iterate_rows_of_feature(edge, f"{name} upper edge", meaning, name)
    for point in features["change_points"]:
        name, given, moment = point["name"], point["given"], point["moment"]
        meaning = (
            f"a change point in {format_variable_name(given)} of the {moment} of the "
            f"{format_variable_name(name)}"
        )
        macro_name = f"{name} {moment} change with {given}"
        size_key = "ratio" if moment == "width" else "shift"
        yield from _iterate_rows_of_feature(
            {**point, size_key: point["change"]}, macro_name, meaning, given, (size_key,)
        )


def _iterate_hyperparameter_rows(summary_data: JsonObject) -> Iterator[tuple[str, str, str, str]]:
    """Yield the name, symbol, description and value of each hyperparameter."""
    for name, parameter in summary_data["hyperparameters"].items():
        is_free = not parameter["is_fixed"]
        value = (
            _format_interval(parameter)
            if is_free
            else _format_math(f"{parameter['prior']:g}") + " (fixed)"
        )
        symbol = _format_math(parameter["symbol"]) if parameter["symbol"] else escape_latex(name)
        yield name, symbol, escape_latex(parameter["meaning"]), value


def _format_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    # The braces keep a name that starts with [ or * from being read as an option of \\.
    header_row, *body_rows = ("{}" + " & ".join(row) + r" \\" for row in (heading, *rows))
    lines = [
        rf"\begin{{tabular}}{{{'l' * len(heading)}}}",
        r"\hline",
        header_row,
        r"\hline",
        *body_rows,
    ]
    return "\n".join([r"{\renewcommand{\arraystretch}{1.3}%", *lines, r"\hline \end{tabular}}"])


def _format_event_table(summary_data: JsonObject) -> str:
    names, rows = list(next(iter(summary_data["events"].values()))), []
    for event, intervals in summary_data["events"].items():
        outside_percentage = escape_latex(f"{summary_data['outside_model'].get(event, 0):.0%}")
        rows.append(
            [
                escape_latex(event),
                *(_format_interval(intervals[n]["reweighted"]) for n in names),
                outside_percentage,
            ]
        )
    return _format_table(
        ["Event", *(_format_math(VARIABLES[n].symbol) for n in names), "Outside"], rows
    )


def render_latex_macros(summary_data: JsonObject) -> tuple[str, bytes]:
    """Return the file kind and contents of numbers.tex, given the contents of summary.json."""
    verdict = summary_data["verdict"]
    macros = [
        ("verdict", escape_latex(verdict["headline"])),
        ("events", summary_data["run"]["n_events"]),
    ]
    if summary_data["run"]["n_draws"]:
        population_rows, hyperparameter_rows = (
            list(_iterate_population_rows(summary_data)),
            list(_iterate_hyperparameter_rows(summary_data)),
        )
        macros += [(name, value) for name, _, value in population_rows]
        macros += [(f"hyper {row[0]}", row[-1]) for row in hyperparameter_rows]
        macros.append(
            (
                "population table",
                _format_table(["Quantity", "Value"], (r[1:] for r in population_rows)),
            )
        )
        heading = ["Parameter", "Meaning", "Value"]
        macros.append(
            (
                "hyperparameter table",
                _format_table(heading, (row[1:] for row in hyperparameter_rows)),
            )
        )
        if summary_data["features"]:
            feature_rows = list(_iterate_feature_rows(summary_data["features"]))
            macros += [(name, value) for name, _, value in feature_rows]
            table = _format_table(["Quantity", "Value"], (row[1:] for row in feature_rows))
            macros.append(("feature table", table))
        if summary_data["events"]:
            macros.append(("event table", _format_event_table(summary_data)))
    lines, used_macros = (
        [f"% {MACROS_KIND}: medians with 90% intervals. A new report replaces this file."],
        set(),
    )
    if verdict["faults"]:
        lines.append(
            r"\PackageWarningNoLine{fasttri}{The report says not to publish these numbers}"
        )
    for name, value in macros:
        parts = re.findall(r"[A-Za-z]+|[0-9]", name)
        macro = "".join(
            _DIGIT_NAMES[int(p)] if p.isdigit() else p[0].upper() + p[1:] for p in parts
        )
        while macro in used_macros:
            macro += "Again"
        used_macros.add(macro)
        lines.append(rf"\newcommand{{\fasttri{macro}}}{{{value}}}")
    return MACROS_KIND, "\n".join([*lines, ""]).encode()
