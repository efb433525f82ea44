"""Rounds: each advances every chain, at every temperature, by one task."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress

from fasttri.errors import FasttriError
from fasttri.sampling.execution.workers import ManagedWorkers, MappedWorkers, Task
from fasttri.sampling.state import Segment

_POLL_SECONDS = 0.1
#: A round fails after its workers have died this many times.
_MAX_ATTEMPT_COUNT = 3


class Interrupted(Exception):
    """A stop was requested during a round."""


class RoundRunner:
    """Runs rounds on `workers`, polling `should_stop`. Dead managed workers are restarted."""

    def __init__(
        self,
        workers: ManagedWorkers | MappedWorkers,
        should_stop: Callable[[], object] | None = None,
    ) -> None:
        self.workers, self._should_stop = workers, should_stop
        self._prefetched: dict[tuple[object, ...], Future[Segment]] = {}

    def prefetch_tasks(self, tasks: Sequence[Task]) -> None:
        """Start `tasks` that `run_round` will request, if the workers are asynchronous."""
        if isinstance(self.workers, ManagedWorkers):
            with suppress(BrokenExecutor):  # it recurs in `run_round`, which restarts the workers
                keys = [(task.seed, task.n_draws) for task in tasks]
                self._prefetched.update(zip(keys, self.workers.submit_tasks(tasks), strict=True))

    def run_round(self, tasks: list[Task], prefetch: bool = False) -> list[Segment]:
        """Return each task's segment, or raise `Interrupted`.

        With `prefetch`, a chain that finishes starts its next round at once, so no core idles.

        Parameters
        ----------
        tasks
            One task per chain.
        prefetch
            Whether to submit the next round's tasks early.

        Returns
        -------
        list[Segment]
            The segments, in the order of `tasks`.
        """
        for _ in range(_MAX_ATTEMPT_COUNT):
            try:
                return self._gather_segments(tasks, prefetch)
            except BrokenExecutor:
                if not isinstance(self.workers, ManagedWorkers):
                    raise
                self._check_stop()  # a scheduler's signal reaches the workers too
                self._prefetched.clear()
                self.workers.restart()
        raise FasttriError(
            f"Workers died {_MAX_ATTEMPT_COUNT} times in a row, perhaps for lack of memory. "
            "Try fewer workers; the same command continues the run."
        )

    def _check_stop(self) -> None:
        if self._should_stop and self._should_stop():
            raise Interrupted

    def _gather_segments(self, tasks: list[Task], prefetch: bool) -> list[Segment]:
        prefetched = [self._prefetched.pop((task.seed, task.n_draws), None) for task in tasks]
        remaining = [task for task, future in zip(tasks, prefetched, strict=True) if not future]
        submitted = iter(self.workers.submit_tasks(remaining))
        futures = [future or next(submitted) for future in prefetched]
        pending = dict(zip(futures, tasks, strict=True))
        while pending:
            self._check_stop()
            for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
                task, final_state = pending.pop(future), future.result().states[-1]
                if prefetch:
                    seed, round_index, chain_index = task.seed
                    next_seed = seed, round_index + 1, chain_index
                    self.prefetch_tasks([task._replace(state=final_state, seed=next_seed)])
        return [future.result() for future in futures]
