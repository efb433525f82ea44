"""Tuning records: the parameters of the transitions that warm-up adapts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np

from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.state import ACCEPTANCE_NAMES, State

#: An acceptance rate is shrunk towards its target by this many trials.
_PRIOR_TRIAL_COUNT = 16


class StageStatistics(NamedTuple):
    """What the cold chains measured in one warm-up stage.

    Attributes
    ----------
    stage
        The index of the stage, from 0.
    states
        The draws of all cold chains, without the first quarter of each.
    acceptance_counts
        Summed over the chains, of shape (n_terms, len(ACCEPTANCE_NAMES), 2).
    jumps
        For each interaction, the log ratios of its removals and of its additions; or empty.
    """

    stage: int
    states: Sequence[State]
    acceptance_counts: np.ndarray
    jumps: Sequence[tuple[np.ndarray, np.ndarray]] = ()

    def compute_adaptation_factor(self, name: str, target: float, term: int | None = None) -> float:
        """Return the odds of acceptance over the odds of `target`, clipped to [0.5, 2].

        If `term` is None, all terms are pooled.

        Parameters
        ----------
        name
            An entry of `ACCEPTANCE_NAMES`.
        target
            The target acceptance rate, in (0, 1).
        term
            The index of the term.

        Returns
        -------
        float
            The odds ratio; above 1 if the acceptance rate exceeds `target`.
        """
        counts = self.acceptance_counts[:, ACCEPTANCE_NAMES.index(name)]
        proposed, accepted = counts.sum(axis=0) if term is None else counts[term]
        rate = (accepted + _PRIOR_TRIAL_COUNT * target) / (proposed + _PRIOR_TRIAL_COUNT)
        return float(np.clip(rate / (1 - rate) * (1 - target) / target, 0.5, 2.0))


class TuningRecord(ABC):
    """The tuning of one transition. Each subclass is a frozen dataclass."""

    #: The checkpoint key of each field. Changing a key requires a new format version.
    checkpoint_keys: ClassVar[Mapping[str, str]]

    @classmethod
    @abstractmethod
    def create_initial(cls, likelihood: Likelihood, states: Sequence[State]) -> Self:
        """Return the tuning of the first warm-up stage, given the chains' initial `states`.

        Parameters
        ----------
        likelihood
            The likelihood that is sampled.
        states
            The initial states of the chains.

        Returns
        -------
        Self
            The initial record.
        """

    @abstractmethod
    def adapt(self, likelihood: Likelihood, statistics: StageStatistics) -> Self:
        """Return the tuning of the stage after the one that `statistics` describes.

        Parameters
        ----------
        likelihood
            The likelihood that is sampled.
        statistics
            The draws and acceptance counts of the completed stage.

        Returns
        -------
        Self
            The adapted record.
        """


Record = TypeVar("Record", bound=TuningRecord)


@dataclass(frozen=True)
class Tuning:
    """All that warm-up adapts. A worker builds its kernel from this and the data alone.

    Attributes
    ----------
    stage
        The number of completed warm-up stages, which identifies a tuning within a run.
    references
        Typical states, at which the surrogates are most accurate.
    sweeps_per_draw
        The number of passes over the transitions between two draws.
    is_outside_cut
        Whether no chain has satisfied the variance cut yet. Swaps and the divergence check wait.
    records
        The transitions' tuning records, by their type. A run that was stored in an older format
        has none, and warms up again before it continues.
    """

    checkpoint_keys: ClassVar[Mapping[str, str]] = {
        "stage": "stage",
        "sweeps_per_draw": "walks_per_draw",
        "is_outside_cut": "soft_cut",
    }

    stage: int
    references: Sequence[State]
    sweeps_per_draw: int
    is_outside_cut: bool
    records: Mapping[type[TuningRecord], TuningRecord]

    def get_record(self, record_type: type[Record]) -> Record:
        """Return the record of type `record_type`."""
        return cast(Record, self.records[record_type])

    def replace_record(self, record_type: type[TuningRecord], **changes: Any) -> Self:
        """Return a copy in which the record of type `record_type` has the fields in `changes`."""
        record: Any = self.records[record_type]
        return replace(self, records={**self.records, record_type: replace(record, **changes)})
