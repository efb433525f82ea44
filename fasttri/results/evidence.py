"""The evidence of a run, and the conditions under which two evidences are comparable."""

import math

import numpy as np

from fasttri.errors import FasttriError
from fasttri.likelihood.likelihood import Likelihood
from fasttri.results.estimates import Estimate
from fasttri.results.posterior import Posterior
from fasttri.sampling.evidence import estimate_log_evidence
from fasttri.sampling.state import State

_MIN_DRAWS_PER_CHAIN = 32
#: Above this, the bridge rests on too few draws for its own error to be estimated.
_MAX_ERROR = 0.6


def compute_log_evidence(result: Posterior) -> Estimate:
    """Estimate ln Z; see `Result.log_evidence`."""
    surface = result.model.surface
    if not surface.is_smooth:
        raise FasttriError(
            'surface = "paper" has no evidence: the prior of its weights also fixes the overall '
            "rate, so it is comparable with no other model's."
        )
    if result.n_draws < _MIN_DRAWS_PER_CHAIN:
        raise FasttriError(
            f"The evidence needs {_MIN_DRAWS_PER_CHAIN} draws of each chain; got {result.n_draws}."
        )
    likelihood = Likelihood(result.catalog(), result.model, "single")
    result.check_factors(likelihood)
    terms, n_detected = result.terms.values(), result.n_detected

    def get_state(index: tuple[int, int]) -> State:
        return State(
            surface.join_terms([term.vertices(*index) for term in terms]),
            np.array([result.hyper[name][index] for name in result.model.free]),
            np.array([term.scale[index] for term in terms]),
        )

    chains = [[get_state((c, d)) for d in range(result.n_draws)] for c in range(result.n_chains)]
    marginals = result.log_likelihood + n_detected - len(result.event_names) * np.log(n_detected)
    seed = result.settings["sampler"]["seed"]
    value, error = estimate_log_evidence(likelihood, chains, marginals, seed)
    if not (math.isfinite(value) and error <= _MAX_ERROR):
        raise FasttriError(
            "The evidence cannot be estimated, as too few proposals resemble the posterior draws "
            f"(its error would be over {_MAX_ERROR}). A longer run may help."
        )
    return Estimate(value, error)


def explain_incomparability(first: Posterior, second: Posterior) -> str | None:
    """Return why the evidences of two runs give no Bayes factor, or None if they do."""
    if not first.digests or first.digests != second.digests:
        return "their samples or injections differ"
    event_count = len(first.event_names)
    cuts = [
        (settings.max_variance, settings.resolve_max_event_variance(event_count))
        for settings in (first.model.settings, second.model.settings)
    ]
    for key, *values in zip(("max_variance", "max_event_variance"), *cuts, strict=True):
        if values[0] != values[1]:
            return f"{key} differs, and the variance cut is a part of the likelihood"
    return None
