"""Parallel tempering by eryn, which swaps states between temperatures and spaces the ladder.

In a run, eryn sees each state as a label. Its stock moves would send the data with every call,
and let a log likelihood of -inf corrupt the chain, so one custom move does all updates.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np

with matplotlib.rc_context():  # importing eryn changes the style of every later figure
    from eryn.ensemble import EnsembleSampler
    from eryn.moves import Move
    from eryn.prior import uniform_dist
    from eryn.state import State

_BRANCH = "label"
#: eryn's time scale for adapting the ladder, in rounds. Warm-up has only some tens of them.
_ADAPTATION_ROUNDS = 2


def create_ensemble(
    move: Move,
    shapes: Mapping[str, tuple[int, int]],
    n_walkers: int,
    betas: np.ndarray,
    adapt: bool = False,
    **options: Any,
) -> EnsembleSampler:
    """Return a sampler with one `move`; `shapes` has each branch's (max leaves, dimension).

    Parameters
    ----------
    move
        The eryn move.
    shapes
        The (maximum leaf count, dimension), by branch name.
    n_walkers
        The number of walkers per temperature.
    betas
        The (n_temperatures,) inverse temperatures.
    adapt
        Whether eryn adapts the temperatures.
    **options
        Further keywords of `EnsembleSampler`.

    Returns
    -------
    EnsembleSampler
        The eryn sampler.
    """
    # eryn asks for priors and a likelihood, but calls neither if the first state has their values.
    dummy_prior = uniform_dist(0, 1)
    return EnsembleSampler(
        n_walkers,
        {name: shape[1] for name, shape in shapes.items()},
        None,
        {name: dict.fromkeys(range(shape[1]), dummy_prior) for name, shape in shapes.items()},
        branch_names=list(shapes),
        nleaves_max={name: shape[0] for name, shape in shapes.items()},
        moves=move,
        tempering_kwargs={
            "betas": betas.copy(),
            "adaptive": adapt,
            "adaptation_time": _ADAPTATION_ROUNDS,
            "permute": False,  # swap only within a ladder, so that chains are independent
        },
        **options,
    )


@contextmanager
def seed_global_generator(seed: Sequence[int]) -> Iterator[None]:
    """Seed NumPy's global generator, which eryn's swaps use, and restore it on exit."""
    previous_state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(previous_state)


class _RoundMove(Move):
    """Runs a round in the workers, then lets eryn swap."""

    def __init__(self, advance: Callable[[], np.ndarray]) -> None:
        super().__init__()
        self._advance = advance

    def propose(self, model: Any, state: State) -> tuple[State, np.ndarray]:
        state.log_like = self._advance().reshape(state.log_like.shape)
        return self.temperature_control.temper_comps(state), np.ones(state.log_like.shape)


def run_tempered_round(
    advance: Callable[[], np.ndarray],
    betas: np.ndarray,
    n_chains: int,
    adapt: bool,
    seed: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Advance all chains, and then propose swaps between adjacent temperatures.

    Parameters
    ----------
    advance
        Runs the round, and returns ln L in the order (temperature, chain).
    adapt
        Whether eryn adapts `betas`.

    Returns
    -------
    order, betas, swap_counts
        The previous index of the state now at each index, the inverse temperatures, and the
        accepted swaps of each adjacent pair.
    """
    shape = len(betas), n_chains
    sampler = create_ensemble(_RoundMove(advance), {_BRANCH: (1, 1)}, n_chains, betas, adapt)
    labels = np.arange(np.prod(shape), dtype=float).reshape(*shape, 1, 1)
    start = State({_BRANCH: labels}, log_like=np.zeros(shape), log_prior=np.zeros(shape))
    with seed_global_generator(seed):
        (final_state,) = sampler.sample(start, store=False)
    control = sampler.temperature_control
    return (
        final_state.branches_coords[_BRANCH].ravel().astype(int),
        control.betas,
        control.swaps_accepted,
    )
