"""The evidences of several runs, and the Bayes factors between them."""

import math
from collections.abc import Mapping

from fasttri.errors import FasttriError
from fasttri.reporting.summary import JsonObject
from fasttri.results.evidence import explain_incomparability
from fasttri.results.result import Result


def summarize_evidences(results: Mapping[str, Result]) -> dict[str, JsonObject]:
    """Return each run's ln Z and its Bayes factor against the best comparable run, by label."""
    keys = "value", "error", "reference", "log_bayes_factor", "log_bayes_factor_error", "reason"
    summaries = {label: dict.fromkeys(keys) for label in results}
    evidences = {}
    for label, result in results.items():
        reasons = {
            other: explain_incomparability(result, results[other])
            for other in sorted(results.keys() - {label})
        }
        try:
            if all(reasons.values()) and result.model.surface.is_smooth:
                parts = [f"Not comparable with {other}: {text}." for other, text in reasons.items()]
                raise FasttriError(" ".join(parts) or "There is no other run.")
            evidences[label] = result.log_evidence
        except FasttriError as error:
            summaries[label]["reason"] = str(error)
    for label, evidence in evidences.items():
        peers = [p for p in evidences if not explain_incomparability(results[label], results[p])]
        best = max(sorted(peers), key=lambda peer: evidences[peer].value)
        summaries[label] |= evidence._asdict()
        if peers == [label]:
            summaries[label]["reason"] = "No comparable run has an evidence."
            continue
        summaries[label] |= {
            "reference": best,
            "log_bayes_factor": evidence.value - evidences[best].value,
            "log_bayes_factor_error": math.hypot(evidence.error, evidences[best].error)
            * (best != label),
        }
    return summaries


def format_evidence_cells(summary: JsonObject) -> dict[str, str]:
    """Return one run's cells of the comparison table, by row name."""
    cells = {}
    if summary["value"] is not None:
        cells["ln Z"] = f"{summary['value']:.2f} ± {summary['error']:.2f}"
    text = summary["reason"] or "best"
    if summary["log_bayes_factor_error"]:
        text = f"{summary['log_bayes_factor']:.2f} ± {summary['log_bayes_factor_error']:.2f}"
        text += f" against {summary['reference']}"
    return cells | {"ln of the Bayes factor between runs": text}
