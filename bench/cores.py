"""Estimate a run's time on many cores, by replaying the CPU times of its tasks on two.

python -m bench.cores [SURVEY], with a survey as in bench.posterior.
"""

import heapq
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import fasttri
from bench.posterior import measure_command
from bench.surveys import write_config
from fasttri.sampling.chain import TransitionKernel
from fasttri.sampling.execution.rounds import RoundRunner
from fasttri.sampling.execution.workers import ManagedWorkers


class Event(NamedTuple):
    """The parent submits the tasks `keys`, or waits for them."""

    parent_seconds: float  # the CPU time of the parent's thread
    is_wait: bool
    keys: list  # each is (seed, draw count)


class Trace(NamedTuple):
    """The events of a run, and the CPU times of its workers."""

    events: list[Event]
    successors: dict  # by key, the task that is submitted when that task ends
    task_costs: dict  # by key, the warm-up stage and the seconds
    build_seconds: dict  # by stage; workers inherit the kernel of stage 0


def record_run(config, output_directory, chains):
    """Run on one thread, and return the `Trace`. The result is in `output_directory`."""
    trace, round_keys = Trace([], {}, {}, {}), {}
    build, advance = TransitionKernel.__init__, TransitionKernel.advance
    submit, run = ManagedWorkers.submit_tasks, RoundRunner.run_round

    def record_build(self, likelihood, tuning, probes):
        start = time.thread_time()
        build(self, likelihood, tuning, probes)
        trace.build_seconds[tuning.stage] = time.thread_time() - start

    def record_advance(self, state, beta, n_draws, seed, *args, **options):
        start = time.thread_time()
        segment = advance(self, state, beta, n_draws, seed, *args, **options)
        trace.task_costs[seed, n_draws] = self.tuning.stage, time.thread_time() - start
        return segment

    def record_submission(self, tasks):
        keys = [(task.seed, task.n_draws) for task in tasks]
        if not round_keys:
            trace.events.append(Event(time.thread_time(), False, keys))
        for key in keys:
            if round_keys and key not in round_keys.values():
                trace.successors[round_keys[key[0][-1]]] = key
        return submit(self, tasks)

    def record_round(self, tasks, prefetch=False):
        round_keys.update({task.seed[-1]: (task.seed, task.n_draws) for task in tasks})
        trace.events.append(Event(time.thread_time(), True, list(round_keys.values())))
        segments = run(self, tasks, prefetch)
        round_keys.clear()
        return segments

    with (
        patch.multiple(TransitionKernel, __init__=record_build, advance=record_advance),
        patch.object(ManagedWorkers, "submit_tasks", record_submission),
        patch.object(RoundRunner, "run_round", record_round),
    ):
        fasttri.run(config, output_directory, chains=chains, workers=1, progress=False)
    trace.events.append(Event(time.thread_time(), False, []))
    return trace


def replay_schedule(trace, n_cores):
    """Return the seconds from the first task to the end, with an extra core for the parent.

    The time to fork the workers and to pickle the tasks is omitted.
    """
    workers, end_times = [(0.0, 0)] * n_cores, {}
    now, parent_seconds = 0.0, trace.events[0].parent_seconds

    def schedule_task(key, submission_time):
        if key in trace.task_costs and key not in end_times:
            stage, seconds = trace.task_costs[key]
            idle_time, built_stage = heapq.heappop(workers)
            seconds += trace.build_seconds[stage] * (built_stage != stage)
            end_times[key] = max(idle_time, submission_time) + seconds
            heapq.heappush(workers, (end_times[key], stage))

    for event in trace.events:
        now, parent_seconds = now + event.parent_seconds - parent_seconds, event.parent_seconds
        for key in event.keys:
            schedule_task(key, now)
        for key in sorted(event.keys, key=end_times.get) if event.is_wait else ():
            now = max(now, end_times[key])
            schedule_task(trace.successors.get(key), now)
    return now


def main(survey="own-51"):
    with tempfile.TemporaryDirectory() as temporary_directory:
        config = write_config(directory := Path(temporary_directory), survey)
        fasttri.run(config, directory / "warm", progress=False, draws=1)  # compiles
        startup_seconds, _ = measure_command(
            "run", config, "-o", directory / "none", "--max-time", 0.001, statuses=(3,)
        )
        measured_seconds, _ = measure_command("run", config, "-o", directory / "2", "--workers", 2)
        # Each run has a new process, so that its trace includes the lazy imports.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            traces = {
                chains: pool.submit(record_run, config, directory / f"{chains}", chains).result()
                for chains in (4, 32)
            }
        result_4, result_32 = (fasttri.Result.load(directory / f"{chains}") for chains in traces)
    print(f"Start-up: {startup_seconds:.1f} s; 2 cores, measured: {measured_seconds:.1f} s")
    seconds = {}
    for chains, n_cores in (4, 1), (4, 2), (4, 6), (32, 32), (32, 48):
        seconds[n_cores] = startup_seconds + replay_schedule(traces[chains], n_cores)
        print(f"{chains} chains, {n_cores} cores: {seconds[n_cores]:.1f} s")
    print(f"Speedup of 32 cores over 2: {seconds[2] / seconds[32]:.1f}")
    print(f"Draws of each of 4 and 32 chains: {result_4.n_draws}, {result_32.n_draws}")
    levels = [0.05, 0.5, 0.95]
    differences = np.subtract(
        *(np.quantile(result.probed, levels, axis=(0, 1)) for result in (result_4, result_32))
    )
    differences /= result_4.probed.std(axis=(0, 1))
    print(f"Quantiles of 4 and 32 chains differ by {np.abs(differences).mean():.3f} sd")
    print(
        "Bayes factors:",
        *(factor for result in (result_4, result_32) for factor in result.bayes_factors.values()),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
