import os

import pytest
from threadpoolctl import threadpool_limits

from bench.common import simulate_paper_size_catalog

#: Median times of this run, by name, from which the summary takes its ratios.
MEDIAN_SECONDS = {}


@pytest.fixture(scope="session")
def catalog():
    return simulate_paper_size_catalog()


@pytest.fixture(scope="module")
def single_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # threads started from now on, JAX's too, inherit it
    with threadpool_limits(1):
        yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def time_calls(benchmark, single_core):
    """Return a function that benchmarks a callable over `states` and records its median time."""

    def run_benchmark(name, function, states, rounds):
        queue = iter(states * (rounds + 1))
        benchmark.pedantic(lambda: function(*next(queue)), rounds=rounds, warmup_rounds=1)
        if benchmark.stats:
            MEDIAN_SECONDS[name] = benchmark.stats["median"]

    return run_benchmark


def pytest_terminal_summary(terminalreporter):
    if baseline_seconds := MEDIAN_SECONDS.get("fasttri, 20 nodes"):
        terminalreporter.section("paper size, one core, against fasttri with 20 nodes")
        for name, seconds in MEDIAN_SECONDS.items():
            terminalreporter.line(
                f"{name:42} {1e3 * seconds:9.2f} ms {seconds / baseline_seconds:8.2f}x"
            )
