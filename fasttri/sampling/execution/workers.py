"""Workers that run chain segments: in a managed pool, or in a user-supplied pool with a `map`."""

import multiprocessing
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from fasttri.likelihood.likelihood import Likelihood
from fasttri.sampling.chain import TransitionKernel
from fasttri.sampling.execution.pools import (
    create_process_pool,
    create_thread_pool,
    get_worker_object,
)
from fasttri.sampling.execution.precompilation import list_mesh_specializations
from fasttri.sampling.state import Segment, State
from fasttri.sampling.transitions.tuning import Tuning

#: A user's pool may serve several samplers. A worker caches the kernels of this many.
_KERNEL_CACHE_SIZE = 2


class Task(NamedTuple):
    """A tuning, then the arguments of `TransitionKernel.advance`. It holds no data."""

    tuning: Tuning
    state: State
    beta: float
    n_draws: int
    seed: tuple[int, ...]


class _KernelCache(threading.local):
    """A worker's least-recently-used cache of each sampler's latest kernel."""

    def __init__(self) -> None:
        self._kernels: dict[str, TransitionKernel] = {}
        self.thread_controller: Any = None

    def find_kernel(self, sampler_id: str, stage: int) -> TransitionKernel | None:
        """Return the cached kernel of `stage`. One of another stage is evicted, to free memory.

        Parameters
        ----------
        sampler_id
            The cache key of the sampler.
        stage
            The index of the warm-up stage.

        Returns
        -------
        TransitionKernel | None
            The kernel, or None on a cache miss.
        """
        kernel = self._kernels.pop(sampler_id, None)
        if kernel is None or kernel.tuning.stage != stage:
            return None
        self._kernels[sampler_id] = kernel
        return kernel

    def build_kernel(self, sampler_id: str, *kernel_arguments: Any) -> TransitionKernel:
        """Evict the oldest kernels, and then build and cache a new one."""
        for evicted_id in list(self._kernels)[: 1 - _KERNEL_CACHE_SIZE]:
            del self._kernels[evicted_id]
        self._kernels[sampler_id] = TransitionKernel(*kernel_arguments)
        return self._kernels[sampler_id]

    def adopt_kernel(self, sampler_id: str) -> None:
        """Cache the kernel that the parent built for `sampler_id`, if this worker inherited it."""
        if kernel := _prepared_kernels.pop(sampler_id, None):
            self._kernels[sampler_id] = kernel


_cache = _KernelCache()
#: By sampler, the kernel that its thread or its forked workers inherit.
_prepared_kernels: dict[str, TransitionKernel] = {}


def _run_task(task: Task) -> Segment:
    sampler_id, likelihood, probes, cancel_flag = get_worker_object()
    _cache.adopt_kernel(sampler_id)
    kernel = _cache.find_kernel(sampler_id, task.tuning.stage)
    kernel = kernel or _cache.build_kernel(sampler_id, likelihood, task.tuning, probes)
    return kernel.advance(*task[1:], is_cancelled=lambda: bool(cancel_flag and cancel_flag.value))


def _run_mapped_task(job: tuple) -> Segment | None:
    """Return None if the worker has no kernel for `job`, and `job` has no data to build one."""
    sampler_id, stage, kernel_arguments, advance_arguments = job
    kernel = _cache.find_kernel(sampler_id, stage)
    if kernel is None:
        if kernel_arguments is None:
            return None
        _cache.thread_controller = ThreadpoolController()
    with _cache.thread_controller.limit(limits=1):
        kernel = kernel or _cache.build_kernel(sampler_id, *kernel_arguments)
        return kernel.advance(*advance_arguments)


class ManagedWorkers:
    """Runs tasks asynchronously in a thread, in processes or on MPI ranks.

    Parameters
    ----------
    likelihood, probes
        Sent to each worker once.
    worker_count, pool
        The sampler's settings. One worker of the "default" pool is a thread.
    """

    def __init__(
        self, likelihood: Likelihood, probes: np.ndarray, worker_count: int, pool: str
    ) -> None:
        self._data = uuid.uuid4().hex, likelihood.to_single_precision(), probes
        self._worker_count, self._pool = worker_count, pool
        self._executor = self._create_executor()

    def _create_executor(self) -> Executor:
        self._cancel_flag = multiprocessing.RawValue("b", 0)
        worker_object = *self._data, None if self._pool == "mpi" else self._cancel_flag
        if self._pool != "default":
            return create_process_pool(self._worker_count, worker_object, self._pool)
        if self._worker_count > 1:
            return create_process_pool(self._worker_count, worker_object)
        return create_thread_pool(worker_object)

    def prepare_kernel(self, tuning: Tuning, state: State) -> None:
        """Build the kernel of the first tasks' `tuning`, which forked workers and threads reuse.

        One draw from `state` compiles or loads the code here, instead of in every worker.
        """
        sampler_id, likelihood, probes = self._data
        kernel = TransitionKernel(likelihood, tuning, probes)
        kernel.advance(state, 1.0, 1, (0,))
        for function, signature in list_mesh_specializations(likelihood.model):
            function.compile(signature)  # the draw may have skipped a term
        _prepared_kernels[sampler_id] = kernel

    def submit_tasks(self, tasks: Sequence[Task]) -> list[Future[Segment]]:
        """Queue `tasks`, and return a future for each."""
        futures = [self._executor.submit(_run_task, task) for task in tasks]
        if not isinstance(self._executor, ThreadPoolExecutor):  # the first task forks all workers
            _prepared_kernels.pop(self._data[0], None)
        return futures

    def restart(self) -> None:
        """Replace all workers, after one has died."""
        self.close()
        self._executor = self._create_executor()

    def close(self) -> None:
        """Cancel the running tasks and shut the workers down."""
        self._cancel_flag.value = 1
        self._executor.shutdown(cancel_futures=True)
        _prepared_kernels.pop(self._data[0], None)


class MappedWorkers:
    """Runs tasks synchronously through the `map` of a user's `pool`, or the built-in `map`.

    The data are sent only with a new tuning, or to a worker that reports a cache miss.
    """

    def __init__(self, likelihood: Likelihood, probes: np.ndarray, pool: Any) -> None:
        likelihood = likelihood.to_single_precision()
        self._likelihood, self._probes, self._sampler_id = likelihood, probes, uuid.uuid4().hex
        self.map: Callable = pool.map if pool else map
        self._stage: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"map": map}

    def _map_tasks(self, tasks: Sequence[Task], send_data: bool) -> Iterator[Any]:
        tuning = tasks[0].tuning
        data = (self._likelihood, tuning, self._probes) if send_data else None
        jobs = [(self._sampler_id, tuning.stage, data, task[1:]) for task in tasks]
        return iter(self.map(_run_mapped_task, jobs))

    def submit_tasks(self, tasks: Sequence[Task]) -> list[Future[Segment]]:
        """Run `tasks`, which share one tuning, and return a completed future for each."""
        stage = tasks[0].tuning.stage
        segments, self._stage = list(self._map_tasks(tasks, stage != self._stage)), stage
        missed = [task for task, segment in zip(tasks, segments, strict=True) if segment is None]
        retried = self._map_tasks(missed, True) if missed else iter(())
        futures: list[Future[Segment]] = [Future() for _ in tasks]
        for future, segment in zip(futures, segments, strict=True):
            future.set_result(segment or next(retried))
        return futures
