"""The interface of a transition, and the context that a kernel shares with its transitions."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from fasttri.likelihood.likelihood import Likelihood
from fasttri.likelihood.summation import WeightCache
from fasttri.sampling.prior_profiles import get_prior_profile
from fasttri.sampling.state import State, create_acceptance_counts
from fasttri.sampling.surrogates.expansion import expand_likelihood
from fasttri.sampling.surrogates.linear import LinearSurrogate
from fasttri.sampling.surrogates.mesh import MeshSurrogate
from fasttri.sampling.surrogates.reference import Reference
from fasttri.sampling.transitions.tuning import Tuning, TuningRecord
from fasttri.surface.surface import Vertices


class ChainContext:
    """The data, surrogates and per-segment values that a kernel's transitions share.

    Attributes
    ----------
    likelihood, tuning, profile
        Fixed for the lifetime of the kernel.
    surrogate
        The coarse and fine cells. Call `refresh_surrogate` before using them. A model without
        axes has none.
    linear_surrogate
        The fine cells as a function of the weights. Only a Gaussian prior has it.
    cached_weights, proposed_weights
        Each row's weight times its factors, at the current and at proposed hyperparameters.
    beta, acceptance_counts
        The current segment's inverse temperature and counts.
    """

    def __init__(
        self, likelihood: Likelihood, tuning: Tuning, cell_counts: tuple[int, int] | None
    ) -> None:
        self.likelihood, self.tuning = likelihood, tuning
        self.profile = get_prior_profile(likelihood.model.surface)
        self.cached_weights = WeightCache(likelihood.data)
        self.proposed_weights = WeightCache(likelihood.data)
        #: Shares the two weight buffers, so it exists only while the transitions are constructed.
        self.reference = Reference(
            likelihood, tuning.references, (self.cached_weights, self.proposed_weights)
        )
        self._reference_sums = self.reference.sums
        if cell_counts:
            self.surrogate = MeshSurrogate(likelihood, self.reference, cell_counts)
        if self.profile.has_scales:
            cells = self.surrogate.fine
            expansion = expand_likelihood(cells, tuning.references, likelihood.data.birth_bins)
            self.linear_surrogate = LinearSurrogate(cells, expansion)
        self.start_segment(1.0)
        self._is_surrogate_stale = False

    def start_segment(self, beta: float) -> None:
        """Set the inverse temperature, reset the counts and mark the surrogate as stale."""
        self.beta = beta
        self.acceptance_counts = create_acceptance_counts(len(self.likelihood.model.surface.terms))
        self._is_surrogate_stale = True

    def compute_reference_sums(self, vertices: Vertices) -> np.ndarray:
        """Return the (2, n_groups) sums of y and y² at the reference hyperparameters."""
        if self.likelihood.model.surface.terms:
            return self.surrogate.compute_reference_sums(vertices)
        return self._reference_sums

    def accept_proposed_weights(self) -> None:
        """Make `proposed_weights` current, after new hyperparameters were accepted."""
        self.cached_weights, self.proposed_weights = self.proposed_weights, self.cached_weights
        self._is_surrogate_stale = True

    def refresh_surrogate(self) -> None:
        """Update the cells to the current hyperparameters, if those have changed."""
        if self._is_surrogate_stale:
            self.surrogate.refresh(self.cached_weights.values)
            self._is_surrogate_stale = False


class Transition(ABC):
    """A proposal that `TransitionKernel` accepts or rejects with the exact likelihood."""

    #: The tuning records that this transition and its components read.
    tuning_types: ClassVar[tuple[type[TuningRecord], ...]] = ()

    def __init__(self, context: ChainContext) -> None:
        self._context = context

    @classmethod
    def create_instances(cls, context: ChainContext) -> list[Self]:
        """Return the transitions of this type in one sweep, each with its own exact test."""
        return [cls(context)]

    @classmethod
    def is_applicable(cls, likelihood: Likelihood) -> bool:
        """Return whether the model has anything for this transition to move."""
        return True

    def is_scheduled(self, state: State, draw: int, sweep: int, rng: np.random.Generator) -> bool:
        """Return whether to propose in this `sweep` of this `draw`.

        The result must not depend on any part of `state` that a transition changes.

        Parameters
        ----------
        state
            The current state of the chain.
        draw, sweep
            The indices of the draw, and of the sweep within it.
        rng
            The random number generator.

        Returns
        -------
        bool
            True if the transition runs.
        """
        return True

    @abstractmethod
    def propose(self, state: State, rng: np.random.Generator) -> tuple[State, float]:
        """Propose a state y from `state` x, without modifying the arrays of x.

        Returns
        -------
        state
            The proposal y.
        log_ratio
            ln[p(x) q(y | x)] - ln[p(y) q(x | y)] for the prior p and the proposal density q, which
            the kernel subtracts from the change in beta ln L. For a chain that is reversible under
            p times a surrogate likelihood, it is the change in the surrogate's tempered ln L. A
            proposal that changes neither `vertices` nor `hyper` is accepted without a test, so it
            must preserve the prior by itself.
        """

    def record_outcome(self, accepted: bool) -> None:  # noqa: B027
        """Count the result of the kernel's test of the latest proposal. Optional."""
