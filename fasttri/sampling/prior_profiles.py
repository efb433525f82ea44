"""The sampler's constants that depend on the prior of the surface's weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fasttri.surface.surface import Surface


@dataclass(frozen=True, eq=False)
class PriorProfile:
    """How a surface with one kind of prior is sampled."""

    #: Whether the intercept has a flat prior and is integrated out, instead of in the weights.
    has_free_intercept: bool
    #: Whether each term has a sampled scale, and takes large moves.
    has_scales: bool
    #: The probability of each single-node move, in the order of `MOVE_NAMES`.
    move_probabilities: tuple[float, ...]
    #: The fraction of births that draw their weight from the prior.
    prior_birth_probability: float
    initial_step_sizes: Mapping[str, float]
    #: Moves without a target keep their initial step size.
    target_move_acceptance: Mapping[str, float]
    #: By the number of axes. It sets the number of coarse cells.
    target_subchain_acceptance: Mapping[int, float]
    #: The same for the exact test, and the number of fine cells.
    target_exact_acceptance: Mapping[int, float]
    #: The initial number of coarse cells per event, by the number of axes.
    initial_cells_per_event: Mapping[int, int]
    #: The minimum, the initial and the maximum number of fine cells per coarse cell.
    fine_cell_ratios: tuple[float, float, float]
    #: Whether cells have fixed points, offset from their centroids.
    has_fixed_cell_points: bool
    #: The extra weight of the injections when cells are allocated.
    injection_cell_weight: float
    #: The single-node steps per term in a sweep, or None to match the cost of the exact test.
    steps_per_term: int | None
    #: The probability that an escape transition follows a mesh transition.
    escape_probability: float
    #: The draws per chain in each warm-up stage. Those after `min_stage_count` run only if needed.
    stage_draw_counts: tuple[int, ...]
    min_stage_count: int


UNIFORM_PROFILE = PriorProfile(
    has_free_intercept=False,
    has_scales=False,
    move_probabilities=(0.22, 0.22, 0.3, 0.26),
    prior_birth_probability=0.2,
    initial_step_sizes={"birth": 3.0, "death": 0.0, "shift": 0.05, "weight": 1.0},
    target_move_acceptance={"shift": 0.42, "weight": 0.72},
    target_subchain_acceptance={1: 0.6, 2: 0.6, 3: 0.6, 4: 0.6},
    initial_cells_per_event={1: 52, 2: 52, 3: 52, 4: 52},
    target_exact_acceptance={1: 0.72, 2: 0.72, 3: 0.72, 4: 0.72},
    fine_cell_ratios=(5, 6, 14),
    has_fixed_cell_points=False,
    injection_cell_weight=1.0,
    steps_per_term=None,
    escape_probability=1.0,
    stage_draw_counts=(8, 16, 32, 48, 96, 192, 384),
    min_stage_count=4,
)

GAUSSIAN_PROFILE = PriorProfile(
    has_free_intercept=True,
    has_scales=True,
    move_probabilities=(0.37, 0.37, 0.14, 0.12),
    prior_birth_probability=0.7,
    # Steps of a weight are in units of its conditional standard deviation.
    initial_step_sizes={"birth": 0.4, "death": 0.0, "shift": 0.05, "weight": 1.0},
    target_move_acceptance={"shift": 0.42, "weight": 0.55},
    # Accuracy costs more cells on more axes.
    target_subchain_acceptance={1: 0.78, 2: 0.78, 3: 0.72, 4: 0.66, 5: 0.6},
    initial_cells_per_event={1: 20, 2: 20, 3: 40, 4: 64, 5: 90},
    target_exact_acceptance={1: 0.9, 2: 0.9, 3: 0.8, 4: 0.74, 5: 0.7},
    fine_cell_ratios=(2, 4, 8),
    has_fixed_cell_points=True,
    injection_cell_weight=2.0,  # otherwise the injections' cells dominate the error
    steps_per_term=450,
    escape_probability=0.2,  # a smooth surface has few spikes
    stage_draw_counts=(5, 8, 16, 32, 64, 128, 256),
    min_stage_count=3,
)

#: Only the hyperparameters move. Their proposals need more draws, as there are more of them.
CONSTANT_PROFILE = replace(
    GAUSSIAN_PROFILE,
    has_scales=False,
    stage_draw_counts=(8, 16, 32, 64, 128, 256, 512),
    min_stage_count=4,
)


def get_prior_profile(surface: Surface) -> PriorProfile:
    """Return the profile of the prior on the weights of `surface`."""
    if not surface.terms:
        return CONSTANT_PROFILE
    return GAUSSIAN_PROFILE if surface.is_smooth else UNIFORM_PROFILE
