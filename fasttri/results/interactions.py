"""Each interaction's Bayes factor, as a plain question and its answer."""

import math
from collections.abc import Sequence
from typing import Any

from fasttri.model.variables import GROUPS, MASS_AXES, VARIABLES
from fasttri.results.axes import format_variable_name
from fasttri.results.posterior import Posterior
from fasttri.results.reweighting import reweight_bayes_factor
from fasttri.sampling.convergence import BayesFactor

#: The minimum Bayes factor of each answer.
_ANSWERS = {
    30.0: "Yes: the evidence is strong.",
    3.0: "Perhaps: the data lean towards a change.",
    1 / 3: "The data do not say.",
    1 / 30: "Perhaps not: the data lean against a change.",
    0.0: "No: the evidence is strongly against a large change.",
}


def sort_interaction_axes(axes: Sequence[str]) -> list[str]:
    """Sort two `axes` so that the dependent variable precedes the conditioning variable."""
    return sorted(axes, key=lambda name: GROUPS.index(VARIABLES[name].group))


def format_question(axes: Sequence[str]) -> str:
    """Format the question that the Bayes factor of the interaction of `axes` answers."""
    first, second = sort_interaction_axes(axes)
    subject = (
        "mass spectrum" if first in MASS_AXES else f"distribution of {format_variable_name(first)}"
    )
    return f"Does the {subject} change with {format_variable_name(second)}?"


def interpret_bayes_factor(factor: BayesFactor) -> str:
    """Return the verbal interpretation of the Bayes factor `factor`."""
    if not math.isfinite(factor.error):
        return "The run is too short to say."
    return next(text for threshold, text in _ANSWERS.items() if factor.bayes_factor >= threshold)


def _summarize_tighter_cut(result: Posterior, name: str, max_variance: float) -> dict[str, Any]:
    factor, refusal = reweight_bayes_factor(result, name, max_variance)
    fields = ("bayes_factor", "error", "is_lower_bound")
    return {
        "max_variance": max_variance,
        **{field: factor and getattr(factor, field) for field in fields},
        "text": factor and str(factor),
        "refusal": refusal or None,
    }


def summarize_interactions(result: Posterior, cuts: Sequence[float] = ()) -> list[dict[str, Any]]:
    """The entries of `interactions` in summary.json, with each factor at the variance `cuts`."""
    cuts = cuts if result.n_draws else ()
    surface, rows = result.model.surface, []
    for term in (surface.terms[index] for index in surface.interactions):
        factor, converged = BayesFactor(term.box.names, math.nan, math.inf, False), False
        if result.n_draws:
            factor = result.bayes_factors[term.name]
            converged = term.name not in result.imprecise_bayes_factors
        rows.append(
            factor._asdict()
            | {"name": term.name, "converged": converged, "text": str(factor)}
            | {"question": format_question(factor.axes), "answer": interpret_bayes_factor(factor)}
            | {"tighter_cuts": [_summarize_tighter_cut(result, term.name, cut) for cut in cuts]}
        )
    return rows
