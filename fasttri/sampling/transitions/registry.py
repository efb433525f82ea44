"""The transitions of each prior, in the order in which a sweep applies them."""

from fasttri.sampling.prior_profiles import (
    CONSTANT_PROFILE,
    GAUSSIAN_PROFILE,
    UNIFORM_PROFILE,
    PriorProfile,
)
from fasttri.sampling.transitions.base import ChainContext, Transition
from fasttri.sampling.transitions.escape import EscapeTransition
from fasttri.sampling.transitions.group import GroupTransition
from fasttri.sampling.transitions.hyper import HyperTransition
from fasttri.sampling.transitions.jumps import JumpTuning
from fasttri.sampling.transitions.mesh import MeshTransition
from fasttri.sampling.transitions.tuning import TuningRecord

#: Each transition, with the priors that use it.
TRANSITIONS: dict[type[Transition], tuple[PriorProfile, ...]] = {
    HyperTransition: (UNIFORM_PROFILE, GAUSSIAN_PROFILE, CONSTANT_PROFILE),
    MeshTransition: (UNIFORM_PROFILE,),
    GroupTransition: (GAUSSIAN_PROFILE,),
    EscapeTransition: (UNIFORM_PROFILE, GAUSSIAN_PROFILE),
}

#: The records that a checkpoint may hold.
TUNING_TYPES: tuple[type[TuningRecord], ...] = (
    *dict.fromkeys(record for transition in TRANSITIONS for record in transition.tuning_types),
    JumpTuning,
)


def get_tuning_types(profile: PriorProfile) -> tuple[type[TuningRecord], ...]:
    """Return the records that a run adapts. Every surface with a mesh has all of them."""
    if profile is CONSTANT_PROFILE:
        return *HyperTransition.tuning_types, JumpTuning
    return TUNING_TYPES


def create_transitions(context: ChainContext) -> list[Transition]:
    """Construct the transitions that apply to the prior and the model of `context`."""
    return [
        transition
        for transition_type, profiles in TRANSITIONS.items()
        if context.profile in profiles and transition_type.is_applicable(context.likelihood)
        for transition in transition_type.create_instances(context)
    ]
