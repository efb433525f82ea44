"""An eryn `EnsembleSampler` whose move is fasttri's draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fasttri.config import SamplerSettings
from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.adaptation.warmup import check_divergence
from fasttri.sampling.branches import Branches, Leaves
from fasttri.sampling.execution.rounds import RoundRunner
from fasttri.sampling.execution.workers import MappedWorkers, Task
from fasttri.sampling.parallel_tempering import (
    EnsembleSampler,
    Move,
    create_ensemble,
    seed_global_generator,
)
from fasttri.sampling.parallel_tempering import State as ErynState
from fasttri.sampling.sampler import Sampler, SamplerState
from fasttri.sampling.state import State
from fasttri.sampling.transitions.tuning import Tuning


def _get_leaves(state: ErynState, index: tuple[int, ...]) -> Leaves:
    return {
        name: branch.coords[index][branch.inds[index]] for name, branch in state.branches.items()
    }


def walker_state(like: Likelihood, state: ErynState, walker: int, temperature: int = 0) -> tuple:
    """Return one walker of an eryn `state` as the (nodes, corner_weights, hyper) of `like`.

    Parameters
    ----------
    like
        The likelihood that is sampled.
    state
        The state of the eryn ensemble.
    walker, temperature
        The indices in the ensemble; temperature 0 is the posterior.

    Returns
    -------
    tuple
        The arguments of `like`.
    """
    return Branches(like.model).create_likelihood_arguments(
        _get_leaves(state, (temperature, walker))
    )


class DrawMove(Move):
    """Takes one draw of every walker at every temperature, and then lets eryn swap."""

    def __init__(self, likelihood: Likelihood, tuning: Tuning, workers: MappedWorkers) -> None:
        super().__init__()
        self._likelihood, self._tuning, self._workers = likelihood, tuning, workers
        self.branches = Branches(likelihood.model)

    def propose(self, model: Any, state: ErynState) -> tuple[ErynState, np.ndarray]:
        """Implement eryn's move interface. Every walker counts as accepted."""
        shape, betas = state.log_like.shape, self.temperature_control.betas
        seed, self._workers.map = model.random.randint(2**32, size=2).tolist(), model.map_fn
        initial_states = [
            self.branches.create_state(_get_leaves(state, index)) for index in np.ndindex(shape)
        ]
        next_state, log_likelihood, log_prior = self.draw_walkers(initial_states, betas, seed)
        # Chains are tempered with the intercept integrated out, so swaps use the marginal ln L.
        # They also permute log_prior, which here holds each walker's previous index.
        with seed_global_generator(seed):
            next_state = self.temperature_control.temper_comps(next_state)
        order = next_state.log_prior.astype(int)
        next_state.log_like, next_state.log_prior = log_likelihood[order], log_prior[order]
        self.accepted += 1
        self.num_proposals += 1
        return next_state, np.ones(shape)

    def draw_walkers(
        self, initial_states: Sequence[State], betas: np.ndarray, seed: Sequence[int]
    ) -> tuple[ErynState, np.ndarray, np.ndarray]:
        """Take one draw; return the state for the swaps, and flat arrays of ln L and ln prior.

        Parameters
        ----------
        initial_states
            The n_temperatures * n_walkers states, ordered by temperature first.
        betas
            The (n_temperatures,) inverse temperatures.
        seed
            The seed prefix, to which each walker's index is appended.

        Returns
        -------
        tuple[ErynState, np.ndarray, np.ndarray]
            The eryn state, and ln L and ln prior of shape (n_temperatures * n_walkers,).
        """
        shape, terms = (
            (len(betas), len(initial_states) // len(betas)),
            self._likelihood.model.surface.terms,
        )
        segments = RoundRunner(self._workers).run_round([
            Task(self._tuning, start, betas[index // shape[1]], 1, (*seed, index))
            for index, start in enumerate(initial_states)
        ])  # fmt: skip
        coords = {name: np.zeros((*shape, *size)) for name, size in self.branches.shapes.items()}
        inds = {name: np.zeros(array.shape[:3], bool) for name, array in coords.items()}
        log_values = np.empty((3, len(initial_states)))
        for index, (walker, segment) in enumerate(zip(np.ndindex(shape), segments, strict=True)):
            check_divergence(self._likelihood, segment)
            (final_state,), (evaluation,) = segment.states, segment.evaluations
            for name, leaves in self.branches.create_leaves(
                final_state, segment.intercepts[0]
            ).items():
                coords[name][walker][: len(leaves)], inds[name][walker][: len(leaves)] = (
                    leaves,
                    True,
                )
            meshes = zip(terms, final_state.vertices, final_state.scales, strict=False)
            log_prior = self._likelihood.model.hyperprior.compute_log_density(final_state.hyper)
            log_prior += sum(
                term.compute_log_prior(vertices, scale) for term, vertices, scale in meshes
            )
            log_values[:, index] = evaluation.log_marginal, evaluation.log_likelihood, log_prior
        labels = np.arange(len(initial_states), dtype=float).reshape(shape)
        state = ErynState(coords, inds, log_like=log_values[0].reshape(shape), log_prior=labels)
        state.betas = betas.copy()
        return state, log_values[1], log_values[2]


def eryn_sampler(
    like: Likelihood,
    nwalkers: int = 4,
    ntemps: int = 1,
    pool: Any = None,
    seed: int = 1,
    **options: Any,
) -> tuple[EnsembleSampler, ErynState]:
    """Warm up, and return an eryn sampler with its first state. One step is one draw.

    Parameters
    ----------
    like
        The likelihood to sample.
    nwalkers, ntemps
        The numbers of walkers per temperature and of temperatures.
    pool
        Any pool with a `map` method, or None to run in this process.
    seed
        Seeds the warm-up and the sampler.
    **options
        Passed to `EnsembleSampler`, such as `backend`.

    Returns
    -------
    sampler, state
        The state's arrays have the shape (ntemps, nwalkers, ...); see docs/python.md.
    """
    requested = {"chains": nwalkers, "temperatures": ntemps, "seed": seed, "draws": 1, "workers": 1}
    settings = SamplerSettings.parse(requested, "eryn_sampler")
    like = like.to_single_precision()
    sampler_state = SamplerState.create_initial(like, settings)
    workers = MappedWorkers(like, sampler_state.probes, pool)
    sampler_state = Sampler(like, settings, sampler_state, False).run_warmup(RoundRunner(workers))
    move = DrawMove(like, sampler_state.tuning, workers)
    start, *log_values = move.draw_walkers(
        sampler_state.states, sampler_state.betas, (seed, sampler_state.round_index)
    )
    start.log_like, start.log_prior = np.reshape(log_values, (2, ntemps, nwalkers))
    sampler = create_ensemble(
        move, move.branches.shapes, nwalkers, sampler_state.betas, pool=pool, **options
    )
    sampler.random_state = np.random.RandomState(seed % 2**32).get_state()
    return sampler, start
