"""Background compilation, the disk cache, and the reuse of the parent's transition kernel."""

import os
import subprocess
import sys
from contextlib import closing

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fasttri
from fasttri.config import SamplerSettings
from fasttri.data import cosmology
from fasttri.kernels import mesh
from fasttri.likelihood import summation
from fasttri.sampling.chain import TransitionKernel
from fasttri.sampling.execution import precompilation, workers
from fasttri.sampling.execution.pools import can_fork
from fasttri.sampling.sampler import SamplerState
from fasttri.sampling.transitions import mesh as mesh_transitions

BACKGROUND_SCRIPT = """
import multiprocessing, os, sys
import numba
from fasttri.config import SamplerSettings
from fasttri.kernels.compiler import inner_kernel, kernel
from fasttri.sampling.execution.precompilation import Specialization, compile_in_background

@inner_kernel
def double_value(value):
    return 2 * value

@kernel
def compute_odd_number(value):
    return double_value(value) + 1

if sys.argv[1] == "crash":
    os.register_at_fork(after_in_child=lambda: os._exit(1))
jobs = [Specialization(compute_odd_number, (numba.int64,))]
with compile_in_background(jobs, SamplerSettings(workers=int(sys.argv[2]))):
    print(len(compute_odd_number.pending), compute_odd_number(3))
print(sum(compute_odd_number.stats.cache_hits.values()), len(multiprocessing.active_children()))
"""


def run_script(directory, source, *arguments):
    (directory / "script.py").write_text(source)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
    command = [sys.executable, "script.py", *arguments]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).split()


@pytest.mark.long
@pytest.mark.skipif(not can_fork(), reason="needs fork")
@pytest.mark.parametrize(
    ("mode", "worker_count", "job_count", "cache_hit_count"),
    [("normal", 2, 1, 1), ("crash", 2, 1, 0), ("normal", 1, 0, 0)],
)
def test_call_waits_for_background_process(
    tmp_path, mode, worker_count, job_count, cache_hit_count
):
    output = run_script(tmp_path, BACKGROUND_SCRIPT, mode, str(worker_count))
    assert output == [str(job_count), "7", str(cache_hit_count), "0"]
    assert run_script(tmp_path, BACKGROUND_SCRIPT, "normal", "2") == ["0", "7", "1", "0"]


@pytest.mark.long
def test_cached_distances_need_no_astropy(tmp_path):
    source = (
        "import sys\n"
        "from fasttri.data.cosmology import compute_luminosity_distance\n"
        "for name in 'Planck15', 'Planck18':\n"
        "    print(float(compute_luminosity_distance(0.5, name)))\n"
        "print('astropy.cosmology' in sys.modules)\n"
    )
    expected = [
        str(float(cosmology.compute_luminosity_distance(0.5, name)))
        for name in ("Planck15", "Planck18")
    ]
    assert expected[0] != expected[1]
    assert run_script(tmp_path, source) == [*expected, "True"]
    assert run_script(tmp_path, source) == [*expected, "False"]


@pytest.fixture
def likelihood(survey):
    return fasttri.Likelihood.from_arrays([e.columns for e in survey.events], survey.injections)


@pytest.mark.long
def test_precompiled_signatures_match_calls(likelihood, monkeypatch):
    """A mismatch would compile a kernel twice, and nothing else would fail."""
    calls = set()

    def record_calls(module, name):
        kernel = getattr(module, name)

        def call_kernel(*arguments):
            calls.add((kernel, tuple(map(numba.typeof, arguments))))
            return kernel(*arguments)

        monkeypatch.setattr(module, name, call_kernel)

    expected = {
        *precompilation.list_mesh_specializations(likelihood.model),
        precompilation.create_likelihood_specialization(likelihood.model),
    }
    record_calls(mesh, "build")
    record_calls(mesh_transitions, "run_surrogate_transition")
    record_calls(summation, "compute_group_sums")
    state = SamplerState.create_initial(likelihood, SamplerSettings(chains=4))
    TransitionKernel(likelihood, state.tuning, state.probes).advance(state.states[0], 1.0, 8, (0,))
    assert len(expected) == 5 and expected <= calls


@pytest.mark.long
@pytest.mark.skipif(not can_fork(), reason="needs fork")
@pytest.mark.parametrize(("worker_count", "pool"), [(1, "default"), (2, "fork")])
def test_workers_reuse_prepared_kernel(likelihood, monkeypatch, worker_count, pool):
    state = SamplerState.create_initial(likelihood, SamplerSettings(chains=4))
    tasks = state.create_tasks(1, 2, likelihood.model.surface)
    manager = workers.ManagedWorkers(likelihood, state.probes, worker_count, pool)
    with closing(manager), threadpool_limits(1):
        kernel = TransitionKernel(likelihood, state.tuning, state.probes)
        expected = [kernel.advance(*task[1:]).intercepts for task in tasks]
        manager.prepare_kernel(state.tuning, state.states[0])
        monkeypatch.setattr(workers, "TransitionKernel", None)  # a build in a worker would raise
        actual = [future.result().intercepts for future in manager.submit_tasks(tasks)]
        assert not workers._prepared_kernels
    np.testing.assert_array_equal(actual, expected)
