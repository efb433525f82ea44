"""The short text summary of a result that a notebook displays."""

from fasttri.results import formatting
from fasttri.results.estimates import band
from fasttri.results.interactions import summarize_interactions
from fasttri.results.posterior import Posterior
from fasttri.results.report_data import ReportData
from fasttri.results.trust import verdict


def format_overview(result: Posterior) -> str:
    """Format the verdict and the main statistics, without evaluating the likelihood."""
    run_verdict = verdict(result)
    lines = [
        f"Result({result.n_chains} chains of {result.n_draws} draws, {result.status})",
        run_verdict.headline,
        *(f"- {line}" for line in run_verdict.faults + run_verdict.cautions),
    ]
    if not result.n_draws:
        return "\n".join(lines)
    lines.append("fasttri.report(result) checks the fit.")
    for interaction in summarize_interactions(result):
        lines.append(
            f"{interaction['question']} {interaction['answer']} Bayes factor: {interaction['text']}"
        )
    findings = ReportData(result)
    if findings.redshifts and findings.kappa:
        low_redshift = findings.redshifts[0]
        is_upper_limit = findings.is_total_unsupported(low_redshift)
        rate = band(findings.total(low_redshift)[0])._asdict() | {"is_upper_limit": is_upper_limit}
        kappa = band(findings.kappa[0])._asdict() | {
            "is_upper_limit": findings.is_kappa_unsupported
        }
        lines.append(f"Rate at z = {low_redshift:g}: {formatting.format_interval(rate)} Gpc⁻³ yr⁻¹")
        lines.append(f"κ: {formatting.format_interval(kappa)}")
    return "\n".join(lines)
