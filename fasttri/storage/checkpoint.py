"""The sampler's state as an HDF5 group. The draws are stored beside it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from fasttri.sampling.convergence import BayesFactor
from fasttri.sampling.draws import Draws
from fasttri.sampling.sampler import SamplerState
from fasttri.sampling.state import State
from fasttri.sampling.transitions.registry import TUNING_TYPES
from fasttri.sampling.transitions.tuning import Tuning

#: The key of each field that is stored unconverted. Changing a key requires a new format version.
_SAMPLER_STATE_KEYS = {
    "betas": "betas",
    "probes": "probes",
    "swap_counts": "swaps",
    "round_index": "round",
    "is_warmed_up": "warm",
    "n_draws": "n_draws",
    "next_check": "next_check",
}


def _write_states(group: h5py.Group, states: Sequence[State]) -> None:
    if not states:
        return
    for term, meshes in enumerate(zip(*(state.vertices for state in states), strict=True)):
        group[f"sizes/{term}"] = [len(vertices) for vertices in meshes]
        group[f"vertices/{term}"] = np.concatenate(meshes)
    group["hyper"] = np.array([state.hyper for state in states])
    group["scales"] = np.array([state.scales for state in states])
    if states[0].removed_term is not None:
        group["removed_terms"] = [state.removed_term for state in states]


def read_states(group: h5py.Group) -> list[State]:
    """Read the chains' states in `group`, which may be empty."""
    if not len(group):
        return []
    terms = [
        np.split(group[f"vertices/{term}"][()], np.cumsum(group[f"sizes/{term}"][:-1]))
        for term in range(len(group["sizes"]))
    ]
    fields = [zip(*terms, strict=True), group["hyper"][()], group["scales"][()]]
    if "removed_terms" in group:
        fields.append(group["removed_terms"][()].tolist())
    return list(map(State, *fields))


def write_sampler_state(group: h5py.Group, sampler_state: SamplerState) -> None:
    """Write all of `sampler_state` except its draws to the empty `group`.

    Parameters
    ----------
    group
        The HDF5 group of the sampler state.
    sampler_state
        The state to write.
    """
    group.update({key: getattr(sampler_state, field) for field, key in _SAMPLER_STATE_KEYS.items()})
    records: list[Any] = [sampler_state.tuning, *sampler_state.tuning.records.values()]
    for record in records:
        for field, key in record.checkpoint_keys.items():
            group[f"tuning/{key}"] = getattr(record, field)
    group.create_group("tally", track_order=True).update(sampler_state.acceptance_counts)
    group["migrated_factors"] = json.dumps(sampler_state.migrated_factors)
    _write_states(group.create_group("tuning/references"), sampler_state.tuning.references)
    _write_states(group.create_group("states"), sampler_state.states)
    _write_states(group.create_group("reduced_states"), sampler_state.reduced_states)


def _read_fields(group: h5py.Group, keys: Mapping[str, str]) -> dict[str, Any]:
    """Read the dataset of each field in `keys`, as an array or as a Python number."""
    return {
        field: group[key][()] if group[key].shape else group[key][()].item()
        for field, key in keys.items()
    }


def _read_tuning(group: h5py.Group) -> Tuning:
    fields = _read_fields(group, Tuning.checkpoint_keys)
    records = {
        record_type: record_type(**_read_fields(group, record_type.checkpoint_keys))
        for record_type in TUNING_TYPES
        if all(key in group for key in record_type.checkpoint_keys.values())
    }
    return Tuning(references=read_states(group["references"]), records=records, **fields)


def read_sampler_state(group: h5py.Group, draws: Draws) -> SamplerState:
    """Read what `write_sampler_state` wrote to `group`, and attach `draws`."""
    factors = json.loads(group["migrated_factors"][()])
    return SamplerState(
        tuning=_read_tuning(group["tuning"]),
        states=read_states(group["states"]),
        reduced_states=read_states(group["reduced_states"]),
        acceptance_counts={name: counts[()] for name, counts in group["tally"].items()},
        migrated_factors={
            name: BayesFactor(tuple(axes), *fields) for name, (axes, *fields) in factors.items()
        },
        parts=[draws] if draws else [],
        **_read_fields(group, _SAMPLER_STATE_KEYS),
    )


def read_untuned_state(
    group: h5py.Group, draws: Draws, states: list[State], acceptance_counts: dict[str, np.ndarray]
) -> SamplerState:
    """Read the `group` of an older format. Its tuning is of other moves, so it warms up again."""
    fields = _read_fields(group, _SAMPLER_STATE_KEYS)
    fields["is_warmed_up"] = False
    return SamplerState(
        tuning=Tuning(stage=0, references=(), sweeps_per_draw=1, is_outside_cut=True, records={}),
        states=states,
        acceptance_counts=acceptance_counts,
        parts=[draws] if draws else [],
        **fields,
    )
