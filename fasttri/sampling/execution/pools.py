"""Pools whose workers receive one object at start-up, and then only small tasks."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from threadpoolctl import threadpool_limits

from fasttri.errors import FasttriError

_worker = threading.local()


def default_workers(pool: str = "default") -> int:
    """The CPU count that affinity, cgroups and Slurm allow, or the number of other MPI ranks."""
    if pool == "mpi":
        return max(_mpi()[0].COMM_WORLD.size - 1, 1)
    from loky import cpu_count

    # Slurm enforces its allocation through affinity or cgroups only on some clusters.
    slurm_cpu_count = os.environ.get("SLURM_CPUS_PER_TASK", "").strip()
    if not slurm_cpu_count:
        return cpu_count()
    if not (slurm_cpu_count.isdecimal() and int(slurm_cpu_count)):
        raise FasttriError(
            f"SLURM_CPUS_PER_TASK must be a positive integer or unset; got {slurm_cpu_count!r}."
        )
    return min(cpu_count(), int(slurm_cpu_count))


def can_fork() -> bool:
    """Return whether this process may safely fork children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _mpi() -> tuple[Any, Any]:
    try:
        from mpi4py import MPI, futures
    except (ImportError, RuntimeError):
        raise FasttriError('pool = "mpi" needs an MPI library and the extra "mpi".') from None
    return MPI, futures


def _exit_with_parent(parent: Any) -> None:
    parent.join()
    os._exit(1)


def configure_worker() -> None:
    """Configure this process as a worker: it uses one thread, and exits when its parent does."""
    threadpool_limits(1)
    if parent := multiprocessing.parent_process():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent saves, and then ends the pool
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _initialize_worker(worker_object: Any, is_process: bool) -> None:
    _worker.object = worker_object
    if is_process:
        configure_worker()


def get_worker_object() -> Any:
    """Return the `worker_object` of the pool in whose worker this is called."""
    return _worker.object


def create_process_pool(
    worker_count: int, worker_object: Any, start_method: str | None = None
) -> Executor:
    """Create a pool of processes that each call `configure_worker` and hold `worker_object`.

    Parameters
    ----------
    worker_count
        The number of processes.
    worker_object
        What `get_worker_object` returns in a worker. It is pickled unless the workers are forked.
    start_method
        A start method of `multiprocessing`, None for its default, or "mpi" for MPI ranks.
    """
    options: Any = {"initializer": _initialize_worker, "initargs": (worker_object, True)}
    if start_method == "mpi":
        return _mpi()[1].MPIPoolExecutor(worker_count, use_pkl5=True, **options)
    return ProcessPoolExecutor(worker_count, multiprocessing.get_context(start_method), **options)


def create_thread_pool(worker_object: Any) -> Executor:
    """Create a pool of one thread, in which `get_worker_object` returns `worker_object`."""
    return ThreadPoolExecutor(1, initializer=_initialize_worker, initargs=(worker_object, False))
