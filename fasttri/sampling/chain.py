"""The Markov kernel: surrogate transitions with delayed acceptance (Liu 2001, section 9.4).

A reversible chain under a cheap surrogate L* leads from x to y. Accepting y with probability
min(1, [L(y) L*(x)] / [L(x) L*(y)]) makes the exact posterior the target, however poor L* is.
"""

import math
from collections.abc import Callable

import numpy as np

from fasttri.likelihood.likelihood import Evaluation, Likelihood
from fasttri.likelihood.summation import WeightCache
from fasttri.sampling.state import Segment, State
from fasttri.sampling.transitions.base import ChainContext, Transition
from fasttri.sampling.transitions.jumps import ADDITIONS_PER_DRAW, JumpTuning, propose_jump
from fasttri.sampling.transitions.mesh import MeshTuning
from fasttri.sampling.transitions.registry import create_transitions
from fasttri.sampling.transitions.tuning import Tuning

#: The penalty in ln L at twice `max_variance`, for a chain that has not yet satisfied the cut.
_SOFT_CUT_PENALTY = 100.0


class TransitionKernel:
    """Advances any chain under one tuning. `advance` is a pure function of its arguments.

    Parameters
    ----------
    likelihood, tuning
        The surrogates and the transitions are built from these.
    probes
        The points of the unit box at which the log rate is monitored, of shape (n_probes, n_axes).
    """

    _state: State

    def __init__(self, likelihood: Likelihood, tuning: Tuning, probes: np.ndarray) -> None:
        likelihood = likelihood.to_single_precision()
        self.likelihood, self.tuning, self._probes = likelihood, tuning, probes
        cell_counts = None
        if likelihood.model.surface.terms:
            mesh_tuning = tuning.get_record(MeshTuning)
            cell_counts = mesh_tuning.coarse_cell_count, mesh_tuning.fine_cell_count
        self.context = ChainContext(likelihood, tuning, cell_counts)
        self.transitions = create_transitions(self.context)
        del self.context.reference  # `advance` overwrites its buffers

    def advance(
        self,
        state: State,
        beta: float,
        n_draws: int,
        seed: tuple[int, ...],
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> Segment:
        """Take `n_draws` draws from `state`, with the target prior * likelihood^`beta`.

        Parameters
        ----------
        seed
            Seeds the segment's random generator.
        is_cancelled
            Polled before each draw. If it returns True, the segment ends early.
        """
        context, model = self.context, self.likelihood.model
        context.start_segment(beta)
        self._rng = np.random.default_rng(seed)
        self._set_state(state, self._evaluate_state(state, context.cached_weights))
        states, intercepts, evaluations = [], [], []
        schedule = self._get_jump_schedule(state, beta)
        jumps: dict[int, list[float]] = {term: [] for term in schedule}
        for draw in range(n_draws):
            if is_cancelled():
                break
            for sweep in range(self.tuning.sweeps_per_draw):
                for transition in self.transitions:
                    if transition.is_scheduled(self._state, draw, sweep, self._rng):
                        transition.record_outcome(self._apply_transition(transition))
            states.append(self._state)
            for term, (period, count) in schedule.items():
                jumps[term] += [
                    self._measure_jump(term) for _ in range(count * (draw % period == 0))
                ]
            intercept, evaluation = self._draw_intercept()
            intercepts.append(intercept)
            evaluations.append(evaluation)
        monitored = [
            model.surface(drawn.vertices, self._probes) + intercept
            for drawn, intercept in zip(states, intercepts, strict=True)
        ]
        return Segment(
            states,
            np.array(intercepts),
            evaluations,
            np.array(monitored),
            context.acceptance_counts,
            jumps,
        )

    def _get_jump_schedule(self, state: State, beta: float) -> dict[int, tuple[int, int]]:
        """Return the period in draws and the number of the chain's jumps, by term."""
        if state.removed_term is not None:
            return {state.removed_term: (1, ADDITIONS_PER_DRAW)}
        terms = self.likelihood.model.surface.interactions
        pairs = zip(terms, self.tuning.get_record(JumpTuning).periods.tolist(), strict=True)
        return {term: (period, 1) for term, period in pairs if period and beta == 1}

    def _measure_jump(self, term: int) -> float:
        """Propose a jump; return the exact log ratio of the full to the reduced model's density."""
        if self._is_cut_soft:
            return math.inf
        context, state = self.context, self._state
        proposal, log_ratio = propose_jump(context.linear_surrogate, state, term, self._rng)
        evaluation = self.likelihood.evaluate_kept(proposal.vertices, context.cached_weights)
        change = self._compute_log_target(evaluation) - self._compute_log_target(self._evaluation)
        return (change - log_ratio) * (-1 if state.removed_term is None else 1)

    def _evaluate_state(self, state: State, weight_buffer: WeightCache) -> Evaluation:
        named_hyper = self.likelihood.model.build_hyper_dict(state.hyper)
        return self.likelihood.evaluate_vertices(state.vertices, named_hyper, keep=weight_buffer)

    def _apply_transition(self, transition: Transition) -> bool:
        """Propose, test with the cheapest exact evaluation, and return True if accepted."""
        context, (proposal, log_ratio) = self.context, transition.propose(self._state, self._rng)
        if not np.array_equal(proposal.hyper, self._state.hyper):
            evaluation = self._evaluate_state(proposal, context.proposed_weights)
            if accepted := self._accept_or_reject(proposal, evaluation, log_ratio):
                context.accept_proposed_weights()
            return accepted
        if all(map(np.array_equal, proposal.vertices, self._state.vertices)):
            self._state = proposal  # ln L does not depend on the scales
            return True
        evaluation = self.likelihood.evaluate_kept(proposal.vertices, context.cached_weights)
        return self._accept_or_reject(proposal, evaluation, log_ratio)

    def _accept_or_reject(self, proposal: State, evaluation: Evaluation, log_ratio: float) -> bool:
        """Apply the delayed-acceptance test, given the surrogate's `log_ratio`."""
        change = self._compute_log_target(evaluation) - self._compute_log_target(self._evaluation)
        accepted = change - log_ratio > -self._rng.standard_exponential()
        if accepted:
            self._set_state(proposal, evaluation)
        return accepted

    def _compute_log_target(self, evaluation: Evaluation) -> float:
        excess = self.likelihood.compute_variance_ratio(evaluation) - 1
        if not math.isfinite(evaluation.log_marginal) or (excess > 0 and not self._is_cut_soft):
            return -math.inf
        return self.context.beta * evaluation.log_marginal - max(excess, 0) * _SOFT_CUT_PENALTY

    def _set_state(self, state: State, evaluation: Evaluation) -> None:
        self._state, self._evaluation = state, evaluation
        self._is_cut_soft = self.likelihood.compute_variance_ratio(evaluation) > 1

    def _draw_intercept(self) -> tuple[float, Evaluation]:
        """Draw a free intercept. Under its flat prior, N_det is gamma-distributed in any state."""
        if not self.context.profile.has_free_intercept:
            return 0.0, self._evaluation
        n_detected = self._rng.gamma(self.likelihood.data.n_events)
        intercept = math.log(n_detected / self._evaluation.n_detected)
        return intercept, self._evaluation.raised(intercept)
