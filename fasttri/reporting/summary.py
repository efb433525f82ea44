"""The contents of summary.json: a run's results as JSON-compatible values."""

import os
from typing import Any

import numpy as np

import fasttri
from fasttri.io.json_files import to_json_compatible
from fasttri.model.hyperprior import format_prior
from fasttri.results import axes, features, mass_statistics
from fasttri.results.detections import Detections
from fasttri.results.estimates import band, estimate
from fasttri.results.evolution import create_mass_constraint
from fasttri.results.interactions import summarize_interactions
from fasttri.results.posterior import Posterior
from fasttri.results.profiles import Profile
from fasttri.results.report_data import ReportData
from fasttri.results.reweighting import Reweighted, estimate_rate_lost_to_cut
from fasttri.results.summary import n_parameters
from fasttri.results.support import MAX_UNSUPPORTED
from fasttri.results.trust import limits, verdict

FORMAT = "fasttri summary"
FORMAT_VERSION = 1
#: How many of the events and injections that add most to the variance are listed.
_LISTED_SOURCE_COUNT = 5
#: A total rate is flagged if a larger fraction of it comes from prior-dominated regions.
_MAX_PRIOR_FRACTION = 0.2

JsonObject = dict[str, Any]


def _strip_directories(value: Any) -> Any:
    """Return `value` with each absolute path cut to its file name, as reports are published."""
    if isinstance(value, dict):
        stripped = {}
        for key, part in value.items():
            name = _strip_directories(key)
            while name in stripped:  # files of one name in several directories
                name += "'"
            stripped[name] = _strip_directories(part)
        return stripped
    if isinstance(value, list):
        return [_strip_directories(part) for part in value]
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def build_brief_summary(findings: ReportData) -> JsonObject:
    """Return the part of summary.json that needs no likelihood evaluation."""
    result = findings.result
    summary_data: JsonObject = {
        "run": {
            "status": result.status,
            "converged": result.converged,
            "description": result.describe(),
            "n_chains": result.n_chains,
            "n_draws": result.n_draws,
            "n_events": len(result.event_names),
            "analysis_time": result.analysis_time,
            "fasttri_version": result.version,
            "settings": result.settings | {"data": _strip_directories(result.settings["data"])},
            "checksums": _strip_directories(result.checksums),
        },
        "interactions": summarize_interactions(result, findings.cuts),
    }
    if result.n_draws:
        true_values = findings.truth.hyper if findings.truth else {}
        summary_data |= {
            "n_nodes": band(result.n_nodes),
            "n_parameters": band(n_parameters(result)),
            "n_detected": band(result.n_detected),
            "hyperparameters": {
                name: band(draws)._asdict()
                | {"prior": result.model.priors[name], "truth": true_values.get(name)}
                | _describe_hyperparameter(result, name)
                for name, draws in result.hyper.items()
            },
            "terms": _summarize_terms(result),
            "total_rates": [
                _summarize_total_rate(findings, z) for z in findings.redshifts or [None]
            ],
            "local_rate": _summarize_total_rate(findings, 0.0) if findings.has_local_rate else None,
            "rate_lost_to_cut": estimate_rate_lost_to_cut(result),
            "kappa": _summarize_kappa(findings),
            "supported_kappa": _summarize_supported_kappa(findings),
            "shape": _summarize_shape(findings),
            "claim": _summarize_claim(findings),
            "variance": band(result.variance),
        }
    return to_json_compatible(summary_data)


def build_summary(findings: ReportData) -> JsonObject:
    """Return the contents of summary.json, whose keys docs/report.md describes."""
    result = findings.result
    predictive_check = findings.detections if result.n_draws else None
    run_verdict = verdict(result, predictive_check)
    summary_data: JsonObject = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "fasttri_version": fasttri.__version__,
        "verdict": {
            "level": run_verdict.level,
            "headline": run_verdict.headline,
            **run_verdict._asdict(),
        },
        **build_brief_summary(findings),
    }
    if result.n_draws:
        summary_data |= {
            "evolution": _summarize_evolution(findings),
            "time_slopes": [
                {"redshifts": pair, "mass": findings.mass, **band(slopes)._asdict()}
                for pair, slopes in findings.time_slopes.items()
            ],
            "masses": _summarize_masses(findings),
            "features": _summarize_features(findings),
            "correlations": [
                {"axes": pair.names, "within": pair.within, "redshift": pair.redshift}
                | {"spearman": band(pair.draws), "positive": estimate(pair.draws > 0)}
                | {"biased": pair.biased, "truth": pair.truth}
                for pair in findings.correlations
            ],
            "diagnostics": {
                "rhat": result.diagnostics.rhat,
                "ess": result.diagnostics.ess,
                "acceptance": result.acceptance,
                "betas": result.betas,
                "swap_acceptance": result.swap_acceptance,
            },
            "limits": {
                name: limit._asdict() | {"presses": limit.presses}
                for name, limit in limits(result).items()
            },
            "variance_sources": _summarize_variance_sources(result, predictive_check),
            "fit": predictive_check
            and {"p_values": predictive_check.p_values, "passed": not predictive_check.misfits},
            "events": _summarize_events(findings),
            "outside_model": {
                name: fraction for name, fraction in predictive_check.outside.items() if fraction
            }
            if predictive_check
            else {},
            "leave_one_out": _summarize_leave_one_out(findings),
            "tighter_cuts": [
                {"max_variance": cut, **_summarize_reweighted(reweighted)}
                for cut, reweighted in findings.tighter_cuts.items()
            ],
        }
    return to_json_compatible(summary_data | {"skipped": findings.skipped})


def _summarize_profile(profile: Profile) -> JsonObject:
    return profile.rate._asdict() | {
        "redshift": profile.at["redshift"],
        "divergence": profile.divergence,
        "mostly_prior": profile.mostly_prior,
        "unsupported": profile.unsupported,
        "truth": profile.truth,
    }


def _summarize_draws(draws: np.ndarray, is_unsupported: bool) -> JsonObject:
    """Return an interval, of which only `high` may be quoted if it is an upper limit."""
    return band(draws)._asdict() | {"is_upper_limit": is_unsupported}


def _summarize_total_rate(findings: ReportData, redshift: float | None) -> JsonObject:
    (draws, truth), prior_fraction = findings.total(redshift), None
    if curve := findings.spectrum(redshift):
        values, high = curve.at[curve.varied[0]], curve.rate.high
        prior_fraction = np.trapezoid(high * curve.mostly_prior, values) / np.trapezoid(
            high, values
        )
    is_unsupported = findings.is_total_unsupported(redshift)
    return {"redshift": redshift, **_summarize_draws(draws, is_unsupported)} | {
        "unit": axes.format_rate_unit(findings.result, ()),
        "prior_share": prior_fraction,
        "depends_on_prior": is_unsupported
        or (prior_fraction is not None and prior_fraction > _MAX_PRIOR_FRACTION),
        "truth": truth,
    }


def _summarize_terms(result: Posterior) -> JsonObject:
    return {
        name: {"axes": term.axes, "n_nodes": band(term.n_nodes), "node_limits": term.node_limits}
        | {"scale": band(term.scale) if result.model.surface.is_smooth else None}
        for name, term in result.terms.items()
    }


def _describe_hyperparameter(result: Posterior, name: str) -> JsonObject:
    parameter = result.model.parameters.get(name)
    return {
        "symbol": parameter and parameter.symbol,
        "meaning": parameter.meaning if parameter else "parameter of a user-defined factor",
        "is_fixed": name in result.model.fixed,
        "prior_text": format_prior(result.model.priors[name]),
    }


def _summarize_kappa(findings: ReportData) -> JsonObject | None:
    """Return the exponent of 1 + z that joins the total rates at the two redshifts."""
    if not (findings.kappa and findings.redshifts):
        return None
    (draws, truth), is_unsupported = findings.kappa, findings.is_kappa_unsupported
    interval = _summarize_draws(draws, is_unsupported)
    return {"redshifts": findings.redshifts, **interval, "truth": truth}


def _summarize_supported_kappa(findings: ReportData) -> JsonObject | None:
    """Return κ of the range that the survey covers at both redshifts."""
    curves = findings.evolution
    if not (curves and findings.redshifts) or curves.unsupported.all():
        return None
    draws = mass_statistics.compute_growth_exponent(
        np.ones(1), curves.supported_overall, findings.redshifts
    )
    scope = {"redshifts": findings.redshifts, "axis": curves.name, "within": curves.within}
    return scope | band(draws)._asdict()


def _summarize_shape(findings: ReportData) -> JsonObject | None:
    if not (curves := findings.evolution):
        return None
    requested = (
        findings.requested_mass if curves.name == axes.get_mass_axis(findings.result) else None
    )
    value = curves.find_most_significant_change() if requested is None else requested
    if np.interp(value, curves.values, curves.unsupported) > 0.5:
        findings.skipped["shape"] = (
            f"Too few injections are found near {curves.name} = {value:g} at both redshifts."
        )
        return None
    shape, supported = (
        curves.interpolate(shapes, value) for shapes in (curves.shapes, curves.supported_shapes)
    )
    return {
        "axis": curves.name,
        "value": value,
        "chosen_by_data": requested is None,
        "redshifts": findings.redshifts,
        "ratio": band(shape),
        "probability": estimate(shape > 1),
        "depends_on_prior": findings.is_kappa_unsupported,
        "supported_ratio": band(supported),
        "supported_probability": estimate(supported > 1),
        "mostly_prior": np.interp(value, curves.values, curves.mostly_prior) > 0.5,
    }


def _summarize_masses(findings: ReportData) -> JsonObject | None:
    if not (curve := findings.supported_primaries):
        return None
    percentile_draws = zip(
        mass_statistics.PERCENTILES,
        np.moveaxis(mass_statistics.percentiles(curve), 2, 0),
        strict=True,
    )
    bins = []
    for bounds, (draws, unsupported_fraction) in findings.bin_rates.items():
        is_unsupported = unsupported_fraction > MAX_UNSUPPORTED
        rate = _summarize_draws(draws, is_unsupported)
        bins.append({"mass_1": bounds, "rate": rate, "depends_on_prior": is_unsupported})
    return {
        "redshift": curve.redshift,
        "least_secondary": mass_statistics.MIN_BIN_SECONDARY_MASS,
        "bins": bins,
        "supported_range": curve.values[[0, -1]],
        "percentiles": [
            {"level": percentile, "mass_1": band(masses)} for percentile, masses in percentile_draws
        ],
        "peak_axis": axes.get_main_variables(findings.result)[0],
        "peaks": findings.peaks,
    }


def _summarize_features(findings: ReportData) -> JsonObject | None:
    if not (findings.primaries and findings.redshifts):
        return None
    features_by_kind: dict[str, list[Any]] = {
        "gaps": findings.gaps,
        "upper_edges": findings.upper_edges,
        "change_points": findings.change_points,
    }
    return {"redshift": findings.redshifts[0]} | {
        kind: [
            feature._asdict()
            | {"is_probable": feature.probability.value > features.MIN_PROBABILITY}
            for feature in feature_list
        ]
        for kind, feature_list in features_by_kind.items()
    }


def _summarize_claim(findings: ReportData) -> JsonObject | None:
    if findings.ratio is None or not findings.claim or not findings.redshifts:
        return None
    (near, far), at = findings.redshifts, create_mass_constraint(findings.result, findings.mass)
    descriptions = [
        f"rate at {axes.format_variable_name(n)} {axes.format_with_unit(n, value)}"
        for n, value in at.items()
    ]
    return {
        "text": f"the {descriptions[0] if at else 'total rate'} is higher at z = {far:g} "
        f"than at z = {near:g}",
        "redshifts": findings.redshifts,
        "axis": axes.get_mass_axis(findings.result),
        "mass": findings.mass,
        "mass_chosen_by_data": findings.mass != findings.requested_mass,
        "probability": estimate(findings.ratio > 1),
        "ratio": band(findings.ratio),
        "rates": [_summarize_profile(row) for row in findings.claim.rows()],
        "unit": axes.format_rate_unit(findings.result, at),
        "mostly_prior": findings.claim.mostly_prior.any(),
    }


def _summarize_evolution(findings: ReportData) -> JsonObject | None:
    if not (curves := findings.evolution):
        return None
    return {
        "axis": curves.name,
        "values": curves.values,
        "unit": axes.format_rate_unit(findings.result, [curves.name]),
        "rates": [_summarize_profile(curves.near), _summarize_profile(curves.far)],
        "ratio": curves.ratio,
        "probability": curves.probability,
        "error": curves.error,
        "overall": curves.overall,
        "within": curves.within,
        "supported_shape": band(curves.supported_shapes),
        "supported_faster": np.mean(curves.supported_shapes > 1, axis=(0, 1)),
        "unsupported": curves.unsupported,
        "shape": band(curves.shapes),
        "faster": np.mean(curves.shapes > 1, axis=(0, 1)),
        "mostly_prior": curves.mostly_prior,
    }


def _summarize_variance_sources(
    result: Posterior, predictive_check: Detections | None
) -> JsonObject:
    event_variances = result.event_variances.mean(axis=(0, 1), dtype=float)
    injections = []
    if predictive_check:
        columns, names = (
            predictive_check.catalog.injections.columns,
            axes.get_main_variables(result),
        )
        rows = np.argsort(-predictive_check.injection_variances)[:_LISTED_SOURCE_COUNT]
        coordinates = {name: result.model.compute_variable(name, columns)[rows] for name in names}
        injections = [
            {"row": row, "variance": predictive_check.injection_variances[row]}
            | {"at": {name: values[rank] for name, values in coordinates.items()}}
            for rank, row in enumerate(rows)
        ]
    return {
        "events": event_variances.sum(),
        "injections": result.selection_variance.mean(),
        "largest_events": [
            {"event": result.event_names[j], "variance": event_variances[j]}
            for j in np.argsort(-event_variances)[:_LISTED_SOURCE_COUNT]
        ],
        "largest_injections": injections,
    }


def _summarize_events(findings: ReportData) -> JsonObject:
    return {
        event: {
            name: {
                kind: {key: values[j] for key, values in interval._asdict().items()}
                for kind, interval in zip(("given", "reweighted"), intervals, strict=True)
            }
            for name, intervals in findings.events.items()
        }
        for j, event in enumerate(findings.result.event_names if findings.events else ())
    }


def _summarize_reweighted(reweighted: Reweighted) -> JsonObject:
    return {
        "probability": reweighted.estimate,
        "effective_size": reweighted.effective_size,
        "refusal": reweighted.refusal or None,
    }


def _summarize_leave_one_out(findings: ReportData) -> list[JsonObject]:
    """List the events without an estimate, then the others by decreasing effect on the claim."""
    if findings.ratio is None:
        return []
    full_probability = np.mean(findings.ratio > 1)
    rows: list[JsonObject] = [
        {"event": event, **_summarize_reweighted(reweighted), "pareto_k": reweighted.pareto_k}
        | {"change": reweighted.estimate.value - full_probability if reweighted.estimate else None}
        for event, reweighted in findings.leave_one_out_estimates.items()
    ]
    return sorted(rows, key=lambda row: -np.inf if row["change"] is None else -abs(row["change"]))
