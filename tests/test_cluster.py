"""Whatever happens to a job, it ends with the draws of an uninterrupted run."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest

import fasttri
from fasttri import FasttriError, Result
from fasttri.sampling.execution.pools import default_workers
from tests.commands import (
    COMMAND,
    assert_same_draws,
    has_draws,
    kill_at_random,
    read_stored_draws,
    run_command,
    start_command,
    wait_until,
)
from tests.conftest import ROOT, mark_long

SHORT = "[sampler]\nchains = 4\ndraws = 64\n"
# Lets Open MPI start in a container, with more ranks than cores.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
ENDLESS = "[sampler]\nchains = 4\ndraws = 1000000\n"


@pytest.fixture(scope="module")
def uninterrupted_run(survey_file, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("unbroken")
    config = fasttri.Config.parse({"data": {"events": survey_file}})
    fasttri.run(config, output_directory, chains=4, draws=64, workers=1, progress=False)
    return output_directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(write_config, output_directory):
    """A run that is sampling and would go on for hours."""
    config = write_config(ENDLESS + 'pool = "fork"', "endless.toml")
    with start_command(
        "run", config, "-o", output_directory, "--workers", 2, start_new_session=True
    ) as process:
        wait_until(lambda: has_draws(output_directory))
        yield process
        process.kill()


def assert_same_prefix(output_directory, uninterrupted_run):
    actual, expected = (
        read_stored_draws(output_directory)["log_likelihood"],
        read_stored_draws(uninterrupted_run)["log_likelihood"],
    )
    common = min(actual.shape[1], expected.shape[1])
    np.testing.assert_array_equal(actual[:, :common], expected[:, :common])


@pytest.mark.parametrize("pool", ["spawn", "fork", "forkserver"])
@pytest.mark.long
def test_workers_and_start_methods_do_not_change_the_draws(
    pool, write_config, output_directory, uninterrupted_run
):
    process = run_command(
        "run", write_config(f'{SHORT}pool = "{pool}"\nworkers = 2'), "-o", output_directory
    )
    assert process.returncode == 0
    assert_same_draws(output_directory, uninterrupted_run)


@pytest.mark.skipif(not (shutil.which("mpiexec") and find_spec("mpi4py")), reason="needs MPI")
@pytest.mark.long
def test_mpi_gives_the_same_draws(write_config, output_directory, uninterrupted_run):
    launch = ["mpiexec", "-n", "3", sys.executable, "-m", "mpi4py.futures", *COMMAND[1:]]
    config = write_config(f'{SHORT}pool = "mpi"')
    process = subprocess.run(
        [*launch, "run", config, "-o", output_directory],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | OPEN_MPI,
    )
    assert process.returncode == 0 and "workers = 2" in process.stderr, process.stderr
    assert_same_draws(output_directory, uninterrupted_run)


def test_a_finished_run_is_extended(write_config, output_directory, uninterrupted_run):
    config = write_config(SHORT)
    assert fasttri.run(config, output_directory, draws=21, progress=False).n_nodes.shape == (4, 21)
    assert fasttri.run(config, output_directory, draws=5, progress=False).n_draws == 21
    assert fasttri.run(config, output_directory, chains=None, progress=False).n_draws == 64
    assert_same_draws(output_directory, uninterrupted_run)


@pytest.mark.long
@pytest.mark.parametrize(("surface", "temperatures"), [("additive", 1), ("paper", 2)])
def test_a_killed_run_ends_with_the_same_draws(surface, temperatures, write_config, tmp_path, rng):
    sampler = f"[sampler]\nchains = 2\ndraws = 240\ntemperatures = {temperatures}"
    config = write_config(f"[model]\nsurface = '{surface}'\n{sampler}")
    assert run_command("run", config, "-o", tmp_path / "whole").returncode == 0
    assert len(kill_at_random(config, tmp_path / "killed", 3, rng)) >= 2
    assert_same_draws(tmp_path / "killed", tmp_path / "whole")
    assert not any((tmp_path / "killed").glob("*.partial"))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, *mark_long(signal.SIGINT)])
def test_a_signal_saves_and_exits(signal_number, job, output_directory, uninterrupted_run):
    os.killpg(job.pid, signal_number)  # as schedulers and terminals do
    output = job.communicate(timeout=60)[0]
    assert job.returncode == 3 and "Its work is saved" in output and "Traceback" not in output
    assert Result.load(output_directory).status == "stopped"
    assert_same_prefix(output_directory, uninterrupted_run)


def test_max_time_ends_the_run_cleanly(write_config, output_directory):
    process = run_command(
        "run", write_config(ENDLESS), "-o", output_directory, "--max-time", "00:00:03"
    )
    assert process.returncode == 3 and Result.load(output_directory).status == "max_time"


@pytest.mark.long
def test_a_second_job_is_rejected_while_the_first_can_be_read(job, write_config, output_directory):
    process = run_command("run", write_config(ENDLESS), "-o", output_directory)
    assert process.returncode == 1 and "Another job" in process.stderr
    assert "still running" in run_command("status", output_directory).stdout
    assert Result.load(output_directory).log_counts([[20, 0.2]]).size and job.poll() is None


@pytest.mark.long
def test_a_dead_worker_is_replaced(job, output_directory, uninterrupted_run):
    psutil.Process(job.pid).children()[0].kill()
    n_draws = Result.load(output_directory).n_draws
    wait_until(lambda: Result.load(output_directory).n_draws > n_draws + 32)
    assert_same_prefix(output_directory, uninterrupted_run)


@pytest.mark.long
def test_workers_that_keep_dying_end_the_run_with_its_work_saved(job, output_directory):
    def has_ended():
        with suppress(psutil.Error):
            for worker in psutil.Process(job.pid).children():
                worker.kill()
        return job.poll() is not None

    wait_until(has_ended)
    assert job.returncode == 1 and "Workers died" in job.stdout.read()
    assert Result.load(output_directory).n_draws


@pytest.mark.parametrize("pool", ["fork", "forkserver", "spawn"])
@pytest.mark.long
def test_a_killed_parent_leaves_no_process_or_shared_memory(pool, write_config, output_directory):
    with start_command(
        "run", write_config(f'{ENDLESS}pool = "{pool}"\nworkers = 2'), "-o", output_directory
    ) as job:
        wait_until(lambda: has_draws(output_directory))
        descendants = psutil.Process(job.pid).children(recursive=True)
        common = {
            m.path for p in descendants for m in p.memory_maps() if m.path.startswith("/dev/shm")
        }
        job.kill()

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(descendants) >= 2
    wait_until(lambda: all(map(has_exited, descendants)), 30)
    assert not any(Path(path).exists() for path in common)


@pytest.mark.long
def test_a_full_disk_leaves_the_last_checkpoint_whole(
    write_config, output_directory, uninterrupted_run
):
    config = write_config(SHORT)
    fasttri.run(config, output_directory, draws=16, progress=False)
    size_limit = (output_directory / "result.h5").stat().st_size + 20_000
    process = run_command(
        "run", config, "-o", output_directory, "--workers", 1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )  # fmt: skip
    assert process.returncode == 1 and "Could not write" in process.stderr
    assert 16 <= Result.load(output_directory).n_draws < 64 and not any(
        output_directory.glob("*.partial")
    )
    fasttri.run(config, output_directory, progress=False)
    assert_same_draws(output_directory, uninterrupted_run)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_samples = 300\n" + SHORT, "the events changed"),
        ("max_injections = 15000\n" + SHORT, "the injections changed"),
        (SHORT + "[model]\nmax_variance = 2", "model.max_variance was 1.0, now 2.0"),
        (SHORT + "[priors]\nq_cut = 0.7", r"priors.q_cut was \[0.5, 1.0\], now 0.7"),
        (SHORT + "seed = 2", "sampler.seed was 1, now 2"),
        ("[sampler]\nchains = 6", "sampler.chains was 4, now 6"),
    ],
)
def test_another_run_is_never_overwritten(text, message, write_config, uninterrupted_run):
    before = (uninterrupted_run / "result.h5").read_bytes()
    with pytest.raises(FasttriError, match=message):
        fasttri.run(write_config(text), uninterrupted_run)
    assert (uninterrupted_run / "result.h5").read_bytes() == before


@pytest.mark.parametrize("name", ["result.h5", "catalog.h5"])
def test_a_users_own_file_is_never_overwritten(name, write_config, output_directory):
    output_directory.mkdir()
    (output_directory / name).write_text("mine")
    with pytest.raises(FasttriError, match=name):
        fasttri.run(write_config(SHORT), output_directory)
    assert (output_directory / name).read_text() == "mine"


INTEGRATE = "import fasttri; print(fasttri.Triangulation([[0], [2]], [0, 0]).log_integral())"


def assert_jobs_succeed(count, **options):
    command = [sys.executable, "-c", INTEGRATE]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, **options) for _ in range(count)]
    assert [float(job.communicate()[0]) for job in jobs] == pytest.approx([np.log(2)] * count)


@pytest.mark.long
def test_many_jobs_can_fill_one_cache_at_once(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert_jobs_succeed(4, env=environment)
    mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*-*")}
    assert_jobs_succeed(1, env=environment)
    assert mtimes and mtimes == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*-*")}


def test_an_install_without_any_writable_cache_works(tmp_path):
    """Files stand where the cache directories would go, which stops even root."""
    shutil.copytree(ROOT / "fasttri", tmp_path / "fasttri", ignore=shutil.ignore_patterns("__py*"))
    for blocker in (tmp_path / "fasttri" / "kernels" / "__pycache__", tmp_path / "home"):
        blocker.touch()
    unwritable = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home")
    )
    assert_jobs_succeed(1, cwd=tmp_path, env=os.environ | unwritable)


@pytest.mark.long
def test_an_edit_to_any_kernel_file_renews_the_cache(tmp_path):
    shutil.copytree(ROOT / "fasttri", tmp_path / "fasttri", ignore=shutil.ignore_patterns("__py*"))
    assert_jobs_succeed(1, cwd=tmp_path)
    cached = set((tmp_path / "fasttri" / "kernels" / "__pycache__").glob("shape_all-*"))
    with (tmp_path / "fasttri" / "kernels" / "simd.py").open("a") as file:
        file.write("# edited\n")
    assert_jobs_succeed(1, cwd=tmp_path)
    assert cached < set((tmp_path / "fasttri" / "kernels" / "__pycache__").glob("shape_all-*"))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.long
def test_the_default_workers_respect_affinity(write_config, output_directory):
    one_core = {min(os.sched_getaffinity(0))}
    config = write_config("[sampler]\ndraws = 1")
    process = run_command(
        "run", config, "-o", output_directory, preexec_fn=lambda: os.sched_setaffinity(0, one_core)
    )
    assert "workers = 1." in process.stderr


def test_the_default_chains_fill_a_large_server(survey, monkeypatch):
    from fasttri.config import SamplerSettings
    from fasttri.sampling import sampler

    monkeypatch.setattr(sampler, "default_workers", lambda pool: 64)
    likelihood = fasttri.Likelihood.from_arrays(
        [e.columns for e in survey.events], survey.injections
    )
    progress = sampler.SamplerState.create_initial(likelihood, SamplerSettings())
    assert progress.n_chains == 64
    starts = [state.hyper.tobytes() for state in progress.states]
    assert len(set(starts)) == 4 and starts == starts[:4] * 16


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("64", 8), ("", 8)])
def test_default_workers_respect_slurm(value, expected, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", value)
    assert default_workers() == expected


@pytest.mark.parametrize("value", ["0", "-1", "two"])
def test_invalid_slurm_cpu_count_is_an_error(value, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", value)
    with pytest.raises(FasttriError, match=f"SLURM_CPUS_PER_TASK .* got '{value}'"):
        default_workers()
