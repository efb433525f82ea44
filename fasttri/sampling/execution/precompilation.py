"""Compilation of the slowest kernels in background processes, which fill the disk cache."""

import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numba
import numpy as np

from fasttri.config import SamplerSettings
from fasttri.kernels import mesh
from fasttri.kernels.cells import CellCache, Cells, Scoring, Surrogate
from fasttri.kernels.compiler import Kernel
from fasttri.kernels.moves import Moves
from fasttri.kernels.prior import MeshPrior
from fasttri.kernels.simplex import simplex_dtype
from fasttri.kernels.sums import Meshes, Rows, compute_group_sums
from fasttri.kernels.walk import run_surrogate_transition
from fasttri.model.base import Model
from fasttri.sampling.execution.pools import can_fork, configure_worker, default_workers

# Example arrays of each type, indexed by the number of dimensions.
_FLOAT32, _FLOAT64, _INT64 = (
    [np.empty((0,) * ndim, dtype) for ndim in range(5)] for dtype in ("f4", "f8", "i8")
)


class Specialization(NamedTuple):
    """A kernel, and the Numba types of its arguments."""

    kernel: Any  # a `Kernel`, which type checkers would bind as a method
    signature: tuple


def _create_specialization(kernel: Kernel, *arguments: Any) -> Specialization:
    return Specialization(kernel, tuple(map(numba.typeof, arguments)))


def list_mesh_specializations(model: Model) -> list[Specialization]:
    """Return the kernels that triangulate and move the terms of `model`, in order of first use."""
    axis_counts = sorted({term.box.n_axes for term in model.surface.terms})
    meshes = [mesh.allocate_mesh(np.eye(count), 0) for count in axis_counts]
    surrogate = Surrogate(
        Cells(_FLOAT32[3], _FLOAT32[2], _FLOAT32[2], _FLOAT32[4], _INT64[1]),
        CellCache(_FLOAT32[3], _FLOAT64[3], _INT64[1], _FLOAT64[3]),
        Scoring(0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, False),
        _FLOAT64[1],
    )
    prior = MeshPrior(0, 0, 0.0, 0.0, 0.0, _FLOAT64[2], _FLOAT64[2], _FLOAT64[2])
    moves, rng = Moves(0.0, _FLOAT64[1], _FLOAT64[1], _FLOAT64[2]), np.random.default_rng(0)
    arguments = surrogate, surrogate, prior, moves, 0.0, _INT64[1], rng, _INT64[2]
    return [
        *(_create_specialization(mesh.build, m, _FLOAT64[2], m.simplices) for m in meshes),
        *(_create_specialization(run_surrogate_transition, m, m, *arguments) for m in meshes),
    ]


def create_likelihood_specialization(model: Model) -> Specialization:
    """Return the double-precision likelihood kernel of `model`, which a report uses."""
    terms = model.surface.terms
    meshes = tuple(
        Meshes(np.empty(0, simplex_dtype(term.box.n_axes)), _INT64[1])
        for term in (terms[0], terms[-1])
    )
    rows = Rows(_FLOAT64[3], _FLOAT64[3], _INT64[1], _FLOAT64[4], _FLOAT64[4])
    return _create_specialization(
        compute_group_sums, rows, meshes, _FLOAT64[2], model.product.selection, *[_FLOAT64[2]] * 4
    )


def _compile_specializations(jobs: list[tuple[Specialization, Connection]]) -> None:
    configure_worker()
    for (kernel, signature), connection in jobs:
        del kernel.pending[signature]
        with connection, suppress(Exception):  # the parent retries, and reports the error
            kernel.compile(signature)


@contextmanager
def compile_in_background(
    specializations: Sequence[Specialization], settings: SamplerSettings
) -> Iterator[None]:
    """Compile those of `specializations` that are not cached, while the caller does other work.

    A call that needs one of them waits for it. Leaving the context kills the processes.

    Parameters
    ----------
    specializations
        Each process compiles its share in this order.
    settings
        The number of processes, including the caller, is at most the number of workers.
    """
    missing = [job for job in specializations if job.kernel.should_precompile(job.signature)]
    process_count = 0
    if missing and can_fork() and settings.pool in ("default", "fork"):
        process_count = min((settings.workers or default_workers()) - 1, len(missing))
    with ExitStack() as stack:
        for index in range(process_count):
            jobs = []
            for job in missing[index::process_count]:
                reader, writer = multiprocessing.Pipe(duplex=False)
                job.kernel.pending[job.signature] = stack.enter_context(reader)
                stack.callback(job.kernel.pending.pop, job.signature)
                jobs.append((job, writer))
            process = multiprocessing.get_context("fork").Process(
                target=_compile_specializations, args=(jobs,)
            )
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            for _, writer in jobs:
                writer.close()
        yield
