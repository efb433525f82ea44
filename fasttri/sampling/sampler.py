"""The sampling loop: warm-up stages, and then rounds until the stopping criterion is met."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from fasttri.config import SamplerSettings
from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.adaptation import initialization, warmup
from fasttri.sampling.bayes_factors import combine_bayes_factors, estimate_bayes_factor
from fasttri.sampling.convergence import (
    MIN_CHAINS,
    BayesFactor,
    Diagnostics,
    compute_diagnostics,
    count_chain_groups,
    select_probe_points,
)
from fasttri.sampling.draws import (
    Draws,
    concatenate_draws,
    get_monitored_quantities,
    record_draws,
)
from fasttri.sampling.execution.pools import default_workers
from fasttri.sampling.execution.rounds import RoundRunner
from fasttri.sampling.execution.workers import ManagedWorkers, Task
from fasttri.sampling.prior_profiles import get_prior_profile
from fasttri.sampling.state import ACCEPTANCE_NAMES, Segment, State
from fasttri.sampling.transitions.jumps import INITIAL_PERIOD, REMOVALS_PER_DRAW, JumpTuning
from fasttri.sampling.transitions.tuning import Tuning
from fasttri.surface.surface import Surface

#: Draws of each chain in a round. Tempered rounds are shorter, as swaps come only between them.
_ROUND_DRAWS = 16
_TEMPERED_ROUND_DRAWS = 8
#: Of all chains together.
_FIRST_CHECK_DRAWS = 256
#: Each interaction has one reduced chain for this many cold chains.
_COLD_CHAINS_PER_REDUCED = 8


@dataclass
class SamplerState:
    """All that is needed to continue a run. It changes only between stages or rounds."""

    tuning: Tuning
    states: list[State]  # in the order (temperature, chain)
    betas: np.ndarray
    probes: np.ndarray
    swap_counts: np.ndarray  # accepted between neighbouring temperatures, since warm-up
    #: Of the chains that each lack one interaction, and measure its Bayes factor.
    reduced_states: list[State] = field(default_factory=list)
    #: The cold chains' (n_terms, 2) proposed and accepted counts since warm-up, by move.
    acceptance_counts: dict[str, np.ndarray] = field(default_factory=dict)
    #: The estimates of a run that was stored in format 2, by term name.
    migrated_factors: dict[str, BayesFactor] = field(default_factory=dict)
    round_index: int = 0
    is_warmed_up: bool = False
    n_draws: int = 0
    next_check: int = 0  # the number of draws at which convergence is next checked
    parts: list[Draws] = field(default_factory=list)

    @classmethod
    def create_initial(cls, likelihood: Likelihood, settings: SamplerSettings) -> Self:
        """Draw the initial states, choosing the number of chains if `settings` does not.

        Parameters
        ----------
        likelihood
            The likelihood that is sampled.
        settings
            The sampler settings.

        Returns
        -------
        Self
            The sampler state before warm-up.
        """
        n_temperatures = settings.temperatures
        workers = settings.workers or default_workers(settings.pool)
        # The fewest whole groups of chains that leave no worker idle.
        n_chains = settings.chains or MIN_CHAINS * -(-workers // (MIN_CHAINS * n_temperatures))
        group_count = count_chain_groups(n_chains)
        initial_states = initialization.draw_initial_states(
            likelihood, group_count * n_temperatures, settings.seed
        )
        return cls(
            warmup.create_initial_tuning(likelihood, initial_states),
            [
                initial_states[t * group_count + c % group_count]
                for t in range(n_temperatures)
                for c in range(n_chains)
            ],
            initialization.create_initial_betas(settings.temperatures),
            select_probe_points(np.concatenate(likelihood.data.representative_samples)),
            np.zeros(settings.temperatures - 1),
        )

    @property
    def n_chains(self) -> int:
        """The number of chains at each temperature."""
        return len(self.states) // len(self.betas)

    @property
    def round_draws(self) -> int:
        """The number of draws per chain in a round."""
        return _ROUND_DRAWS if len(self.betas) == 1 else _TEMPERED_ROUND_DRAWS

    @property
    def draws(self) -> Draws:
        """All draws since warm-up."""
        if len(self.parts) > 1:
            self.parts = [concatenate_draws(self.parts)]
        return self.parts[0] if self.parts else {}

    def create_tasks(self, seed: int, n_draws: int, surface: Surface) -> list[Task]:
        """Return the tasks of `states`, with `n_draws` draws each, and then of `reduced_states`.

        Seeds depend only on `seed`, the round and the chain.
        """
        betas = np.repeat(self.betas, self.n_chains).tolist()
        chains = [(state, beta, n_draws) for state, beta in zip(self.states, betas, strict=True)]
        for state in self.reduced_states:
            index = surface.interactions.index(state.removed_term or 0)
            chain_count = len(self.reduced_states) // len(surface.interactions)
            period = self.tuning.get_record(JumpTuning).periods[index]
            draw_count = math.ceil(
                self.n_chains * n_draws / (period * REMOVALS_PER_DRAW * chain_count)
            )
            chains.append((state, 1.0, draw_count if self.is_warmed_up else n_draws // 2))
        return [
            Task(self.tuning, *chain, (seed, self.round_index, index))
            for index, chain in enumerate(chains)
        ]

    def estimate_bayes_factors(self, surface: Surface, n_draws: int) -> dict[str, BayesFactor]:
        """Estimate each interaction's Bayes factor, by name, from the jumps of `n_draws` draws."""
        factors = {}
        for term in (surface.terms[index] for index in surface.interactions):
            jumps = (
                self.draws.get(f"terms/{term.name}/{key}", np.empty((1, 0)))
                for key in ("removals", "additions")
            )
            retained = (side[:, : side.shape[1] * n_draws // self.n_draws] for side in jumps)
            factors[term.name] = estimate_bayes_factor(term.box.names, *retained)
        for name, factor in self.migrated_factors.items():
            factors[name] = combine_bayes_factors(factor, factors[name])
        return factors


class Sampler:
    """Advances `state` until the stopping criterion in `settings` is met.

    Unless `measures_evidence` is false, it also runs the chains that Bayes factors need.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        settings: SamplerSettings,
        state: SamplerState,
        measures_evidence: bool = True,
    ) -> None:
        self.likelihood, self.settings, self.state = likelihood, settings, state
        self._surface = likelihood.model.surface
        self.profile = get_prior_profile(self._surface)
        chain_count = measures_evidence * -(-state.n_chains // _COLD_CHAINS_PER_REDUCED)
        self._removed_terms = self._surface.interactions * chain_count
        #: The number of tasks in a round.
        self.n_tasks = len(state.states) + len(self._removed_terms)
        self.n_workers = min(settings.workers or default_workers(settings.pool), self.n_tasks)
        #: From the latest check of convergence.
        self.diagnostics: Diagnostics | None = None

    def run(self, should_stop: Callable[[], object]) -> Generator[None]:
        """Yield after each stage and each round. Raise `Interrupted` if `should_stop` is true."""
        if self._is_done():
            return
        if not self.state.tuning.records:
            self.state.tuning = warmup.create_initial_tuning(self.likelihood, self.state.states)
        workers = ManagedWorkers(
            self.likelihood, self.state.probes, self.n_workers, self.settings.pool
        )
        # Threads would change the rounding of BLAS calls, and so the draws.
        with closing(workers), threadpool_limits(1):
            workers.prepare_kernel(self.state.tuning, self.state.states[0])
            runner = RoundRunner(workers, should_stop)
            while not self._is_done():
                run_step = (
                    self._run_sampling_round if self.state.is_warmed_up else self._run_warmup_stage
                )
                self.state = run_step(runner, self.state)
                yield

    def run_warmup(self, runner: RoundRunner) -> SamplerState:
        """Complete the warm-up on `runner`, and return the resulting state."""
        while not self.state.is_warmed_up:
            self.state = self._run_warmup_stage(runner, self.state)
        return self.state

    @property
    def converged(self) -> bool:
        """Whether the latest diagnostics meet the target effective sample size."""
        target = self.settings.resolved_target_ess
        return bool(target and self.diagnostics and self.diagnostics.shortfall(target) < 1)

    def _is_done(self) -> bool:
        state, target = self.state, self.settings.resolved_target_ess
        if not target:
            return state.n_draws >= (self.settings.draws or 0)
        has_max_draws = state.n_draws >= self.settings.max_draws
        # The first check waits until there are enough draws for a fair estimate of the rest.
        next_check = max(state.next_check, min(target, _FIRST_CHECK_DRAWS) / state.n_chains)
        if state.n_draws >= next_check or has_max_draws:
            model = self.likelihood.model
            factors = state.estimate_bayes_factors(model.surface, state.n_draws)
            self.diagnostics = compute_diagnostics(
                get_monitored_quantities(model, state.probes, state.draws), factors
            )
            if self.converged:
                return True
            # Checks come closer together as the end nears, and never cost much of the run.
            growth = np.clip((self.diagnostics.shortfall(target) - 1) / 3, 0.04, 0.5)
            state.next_check = math.ceil(state.n_draws * (1 + growth))
        return has_max_draws

    def _run_round(
        self, runner: RoundRunner, state: SamplerState, n_draws: int, prefetch: bool
    ) -> tuple[SamplerState, list[Segment]]:
        """Return the state after a round, and each task's segment before any swap."""
        segments: list[Segment] = []
        is_tempered = len(state.betas) > 1

        def advance_chains() -> np.ndarray:
            tasks = state.create_tasks(self.settings.seed, n_draws, self._surface)
            segments[:] = runner.run_round(tasks, prefetch and not is_tempered)
            ladder_segments = segments[: len(state.states)]
            return np.array([segment.evaluations[-1].log_marginal for segment in ladder_segments])

        order, betas, swap_counts = np.arange(len(state.states)), state.betas, state.swap_counts
        if is_tempered and not state.tuning.is_outside_cut:
            # Imported here because eryn is slow to import.
            from fasttri.sampling.parallel_tempering import run_tempered_round

            seed = self.settings.seed % 2**32, state.round_index
            order, betas, accepted = run_tempered_round(
                advance_chains, betas, state.n_chains, not state.is_warmed_up, seed
            )
            swap_counts = swap_counts + accepted * state.is_warmed_up
        else:
            advance_chains()
        for segment in () if state.tuning.is_outside_cut else segments:
            warmup.check_divergence(self.likelihood, segment)
        states = [segments[index].states[-1] for index in order]
        updated = replace(
            state,
            states=states,
            reduced_states=[segment.states[-1] for segment in segments[len(states) :]],
            betas=betas,
            swap_counts=swap_counts,
        )
        return replace(updated, round_index=state.round_index + 1), segments

    def _run_sampling_round(self, runner: RoundRunner, state: SamplerState) -> SamplerState:
        state, segments = self._run_round(runner, state, state.round_draws, prefetch=True)
        cold_segments, reduced_segments = segments[: state.n_chains], segments[len(state.states) :]
        counts = np.sum([segment.acceptance_counts for segment in cold_segments], axis=0)
        return replace(
            state,
            acceptance_counts=state.acceptance_counts
            | {
                name: state.acceptance_counts.get(name, 0) + counts[:, row]
                for row, name in enumerate(ACCEPTANCE_NAMES)
            },
            n_draws=state.n_draws + state.round_draws,
            parts=[
                *state.parts,
                record_draws(self.likelihood.model, cold_segments, reduced_segments),
            ],
        )

    def _run_warmup_stage(self, runner: RoundRunner, state: SamplerState) -> SamplerState:
        likelihood, tuning, parts = self.likelihood, state.tuning, []
        n_draws = self.profile.stage_draw_counts[tuning.stage]
        n_rounds = -(-n_draws // state.round_draws)
        for index in range(n_rounds):
            has_next_round = index + 1 < n_rounds
            state, segments = self._run_round(runner, state, n_draws // n_rounds, has_next_round)
            parts.append(segments)
        chains = [Segment.concatenate(chain) for chain in zip(*parts, strict=True)]
        cold_segments, count = chains[: state.n_chains], len(state.states)
        evaluations = [segment.evaluations[-1] for segment in segments[:count]]
        is_valid = [likelihood.compute_variance_ratio(e) <= 1 for e in evaluations]
        valid_indices, has_min_stages = (
            np.flatnonzero(is_valid),
            tuning.stage + 1 >= self.profile.min_stage_count,
        )
        if has_min_stages and not any(is_valid):
            closest = min(evaluations, key=likelihood.compute_variance_ratio)
            raise warmup.NoStartError(likelihood, closest)
        if tuning.is_outside_cut and any(
            is_valid
        ):  # chains that violate the cut restart from others
            state.states = [
                state.states[index if is_valid[index] else valid_indices[index % sum(is_valid)]]
                for index in range(count)
            ]
        state.tuning = warmup.adapt_tuning(
            likelihood, tuning, cold_segments, chains[count:], is_outside_cut=not any(is_valid)
        )
        if state.tuning.stage == self.profile.min_stage_count - 1 and self._removed_terms:
            self._start_reduced_chains(state)
        is_stable = (
            state.tuning.sweeps_per_draw < 2 * tuning.sweeps_per_draw and not tuning.is_outside_cut
        )
        is_last = state.tuning.stage == len(self.profile.stage_draw_counts)
        state.is_warmed_up = is_last
        if has_min_stages and is_stable and not is_last:
            # These tasks do not depend on the diagnostics, whose library takes 2 s to import.
            tasks = state.create_tasks(self.settings.seed, state.round_draws, self._surface)
            runner.prefetch_tasks(tasks[:count])
            state.is_warmed_up = self._check_agreement(state, cold_segments)
        return state

    def _start_reduced_chains(self, state: SamplerState) -> None:
        """Start them from the cold chains, for the last stage that warm-up always runs."""
        state.reduced_states = [
            state.states[index % state.n_chains].remove_term(self._surface, term)
            for index, term in enumerate(self._removed_terms)
        ]
        periods = np.full(len(self._surface.interactions), INITIAL_PERIOD)
        state.tuning = state.tuning.replace_record(JumpTuning, periods=periods)

    def _check_agreement(self, state: SamplerState, segments: list[Segment]) -> bool:
        if state.n_chains == 1:
            return True
        quantities = get_monitored_quantities(
            self.likelihood.model, state.probes, record_draws(self.likelihood.model, segments)
        )
        rhat = list(compute_diagnostics(quantities, nested=False).rhat.values())
        return bool(np.quantile(rhat, 0.9, method="lower") < warmup.MAX_RHAT)
