"""Validity checks of a run: saturation of its limits, and the overall verdict."""

from typing import NamedTuple

import numpy as np

from fasttri.results.axes import format_term_name, format_variable_name
from fasttri.results.detections import Detections
from fasttri.results.estimates import compute_thinning
from fasttri.results.posterior import Posterior

#: The fraction of a range that counts as its edge.
EDGE = 0.05
#: The variance is near its cut above this fraction of it.
NEAR_CUT = 0.9
#: An event is named if more of its samples than this lie outside the model.
MAX_OUTSIDE = 0.1
#: A smooth term saturates its node limit if it is there this many times as often as its prior.
_MAX_PRIOR_RATIO = 3.0


class Limit(NamedTuple):
    """The posterior mass at one limit.

    Attributes
    ----------
    what, advice
        The description and the recommended action, for the report.
    share, allowed
        The fraction of the posterior at the limit, and its warning threshold.
    """

    what: str
    share: float
    allowed: float
    advice: str

    @property
    def presses(self) -> bool:
        """Whether the fraction exceeds its threshold."""
        return self.share > self.allowed


class Verdict(NamedTuple):
    """The outcome of the validity checks.

    Attributes
    ----------
    faults
        Errors, which invalidate the results.
    cautions
        Warnings, which state what the results depend on.
    """

    faults: list[str]
    cautions: list[str]

    @property
    def level(self) -> str:
        """The severity: "untrusted", "caution" or "trusted"."""
        return "untrusted" if self.faults else "caution" if self.cautions else "trusted"

    @property
    def headline(self) -> str:
        """A one-line summary for the report."""
        return {
            "untrusted": "Do not publish these numbers yet.",
            "caution": "The run has converged. Read the warnings before you publish.",
            "trusted": "The run has converged and passed every check.",
        }[self.level]


def limits(result: Posterior) -> dict[str, Limit]:
    """Measure the saturation of the node limits, weight bounds and variance cut, by name."""
    saturation = _check_node_limits(result)
    if not result.model.surface.is_smooth:
        saturation |= _check_weight_limits(result)
    if np.isfinite(cut := result.model.settings.max_variance):
        saturation["variance"] = Limit(
            f"draws have a variance within {1 - NEAR_CUT:.0%} of the cut, {cut:g}",
            float(np.mean(result.variance > NEAR_CUT * cut)),
            0.1,
            "The cut shapes the posterior: compare other cuts, or use more samples and injections.",
        )
    return saturation


def _check_node_limits(result: Posterior) -> dict[str, Limit]:
    surface, saturation = result.model.surface, {}
    for name, term in result.terms.items():
        min_count, max_count = term.node_limits
        if min_count == max_count:
            continue
        edge, allowed = max_count - EDGE * (max_count - min_count), 0.01
        if surface.is_smooth:  # an unused node is not penalised, so the count may follow its prior
            prior_fraction = float(np.mean(np.arange(min_count, max_count + 1) >= edge))
            allowed = min(_MAX_PRIOR_RATIO * prior_fraction, (1 + prior_fraction) / 2)
        key, what = "nodes", f"draws are at or near the limit of {max_count} nodes"
        advice = "Raise the upper end of model.nodes."
        if surface.additive:
            key, what = f"nodes_{name}", f"{what} in the term of {format_term_name(term.axes)}"
            advice = (
                "That limit is not a setting, and sharp features may be smoothed over. "
                'Compare with surface = "paper".'
            )
        saturation[key] = Limit(what, float(np.mean(term.n_nodes >= edge)), allowed, advice)
    return saturation


def _check_weight_limits(result: Posterior) -> dict[str, Limit]:
    settings, saturation = result.model.settings, {}
    indices = result.indices(compute_thinning(result, 2000))
    weights = np.concatenate([result.vertices(*index)[0][:, -1] for index in indices])
    margin = EDGE * np.ptp(settings.weights)
    for end, limit in zip(("lower", "upper"), settings.weights, strict=True):
        advice = f"Move the {end} end of model.weights outwards, and compare."
        # Vertices far from the data follow the prior, which itself puts `EDGE` of them here.
        saturation[f"{end}_weight"] = Limit(
            f"weights are within {margin:.3g} of the {end} limit, {limit:g}",
            float(np.mean(np.abs(weights - limit) < margin)),
            4 * EDGE,
            advice,
        )
        saturation[f"{end}_surface"] = Limit(
            f"draws come as near the {end} limit of the weights where there are events",
            float(np.mean(np.any(np.abs(result.probed - limit) < margin, axis=2))),
            EDGE,
            advice,
        )
    return saturation


def verdict(result: Posterior, seen: Detections | None = None) -> Verdict:
    """Run the validity checks.

    Parameters
    ----------
    result
        The run to check.
    seen
        The posterior predictive check from `detections`; without it the fit is not checked.

    Returns
    -------
    Verdict
        The errors and warnings.
    """
    if not result.n_draws:
        return Verdict(["The run has no draws yet: it has not finished warming up."], [])
    errors, warnings = [], []
    if not result.converged:
        one_chain = "One chain cannot show convergence. " if result.n_chains == 1 else ""
        advice = "Run it with more chains." if one_chain else "Run it for longer."
        errors.append(f"The run is too short to have converged. {one_chain}{advice}")
    errors += [
        f"The Bayes factor of {format_term_name(factor.axes)} has not converged: it is {factor}."
        for factor in result.imprecise_bayes_factors.values()
    ]
    if result.status == "running":
        warnings.append("The run was still going, so these numbers will change.")
    if seen is None:
        warnings.append("The fit to the data was not checked.")
    else:
        errors += [
            f"The model does not fit the detected {format_variable_name(name)} "
            f"(p = {seen.p_values[name]:.1g})."
            for name in seen.misfits
            if ":" not in name
        ]
        warnings += [
            f"The events show a dependence between {format_variable_name(name)} "
            "that the model lacks "
            f"(p = {seen.p_values[name]:.1g}). To model it, use axes, such as chi_eff for spins."
            for name in seen.misfits
            if ":" in name
        ]
        warnings += [
            f"{fraction:.0%} of the samples of {name} lie outside the model's range, so its "
            "reweighted values are cut off there. Widen the range if the injections reach further."
            for name, fraction in seen.outside.items()
            if fraction > MAX_OUTSIDE
        ]
        if not seen.reproduced:
            errors.append(
                "The data and model do not give the stored ln L. Are the factors the same?"
            )
    saturated = [limit for limit in limits(result).values() if limit.presses]
    warnings += [f"{limit.share:.0%} of the {limit.what}. {limit.advice}" for limit in saturated]
    if np.median(result.variance) > 1:
        warnings.append("The variance of ln L is mostly above 1, so its noise may bias the rates.")
    return Verdict(errors, warnings)
