"""The reader of result files of format 2, whose Bayes factors come from simulated tempering.

Its tempering chains moved over five levels, from the full model to one without an interaction.
Corrected for the levels' weights, the ratio of the visits to the two ends is the Bayes factor.
"""

import math
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from fasttri.sampling.convergence import BayesFactor, compute_effective_sample_size
from fasttri.sampling.draws import Draws
from fasttri.sampling.sampler import SamplerState
from fasttri.storage.checkpoint import read_states, read_untuned_state

_LAST_LEVEL = 4
#: No level has a larger weight, so a larger Bayes factor is only bounded.
_MAX_WEIGHT = 1000.0
_SATURATED_WEIGHT = 200.0
#: The 95% upper bound on the expected independent visits to a level that had none.
_UNOBSERVED_VISIT_BOUND = 3.0


def read_sampler_state(group: h5py.Group, draws: Draws, metadata: dict[str, Any]) -> SamplerState:
    """Read a file's `sampler` group, and add the keys that format 2 lacks to `metadata`."""
    if metadata["gaussian_terms"]:
        metadata["settings"]["model"]["max_event_variance"] = "Infinity"  # as settings are stored
    counts = {name: values[()] for name, values in group["tally"].items()}
    state = read_untuned_state(group, draws, read_states(group["states"]), counts)
    if "bridge/rung" in draws and metadata["n_kept"]:
        names = [name for name in metadata["gaussian_terms"] if ":" in name]
        factors = _estimate_bayes_factors(
            [tuple(name.split(":")) for name in names],
            group["bridges/log_weights"][0],
            *(draws[f"bridge/{key}"][:, : metadata["n_kept"]] for key in ("interaction", "rung")),
        )
        state.migrated_factors = dict(zip(names, factors, strict=True))
    return state


def _estimate_bayes_factors(
    pairs: Sequence[tuple[str, ...]],
    log_weights: np.ndarray,
    interactions: np.ndarray,
    levels: np.ndarray,
) -> list[BayesFactor]:
    """`log_weights` has the shape (n_interactions, n_levels), and the indices (chains, draws)."""
    is_full, estimates = (levels == 0) / len(pairs), []
    for index, axes in enumerate(pairs):
        is_removed = (levels == _LAST_LEVEL) & (interactions == index)
        weight, factor, error = math.exp(log_weights[index, -1]), math.nan, math.inf
        if is_full.any() and is_removed.any():
            factor = weight * is_full.mean() / is_removed.mean()
            influence = is_full / is_full.mean() - is_removed / is_removed.mean()
            ess = compute_effective_sample_size(influence)
            error = factor * influence.std() / math.sqrt(ess) if ess else math.inf
        estimate = BayesFactor(axes, float(factor), float(error), False)
        if weight > _SATURATED_WEIGHT and not error < 0.3 * factor:
            interaction_levels = np.where(interactions == index, levels, 0)
            ess = (
                compute_effective_sample_size(interaction_levels)
                if np.ptp(interaction_levels)
                else interaction_levels.size
            )
            max_occupancy = is_removed.mean() + (
                _UNOBSERVED_VISIT_BOUND + 2 * math.sqrt(is_removed.mean() * ess)
            ) / max(ess, 1e-9)
            # Above the maximum weight the chain cannot distinguish a rare visit from a barrier.
            if (bound := min(weight * is_full.mean() / max_occupancy, _MAX_WEIGHT)) >= 100:
                estimate = BayesFactor(axes, 100.0 * (bound // 100), 0.0, True)
        estimates.append(estimate)
    return estimates
