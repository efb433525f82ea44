"""Time the report of a paper-size run, and compare it with the sampling time."""

import subprocess
import sys
import tracemalloc

import pytest

from fasttri.mock.survey import simulate
from fasttri.reporting.report import report
from tests.results.runs import fit_catalog


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return fit_catalog(simulate(), tmp_path_factory.mktemp("paper"), workers=None, chains=None)


def test_report(benchmark, result):
    """Run in a subprocess, so that the time includes imports."""
    script = "import sys; from fasttri.reporting.report import report; report(sys.argv[1])"
    command = [sys.executable, "-c", script, str(result.folder)]
    benchmark.pedantic(subprocess.run, (command,), {"check": True}, rounds=2)
    tracemalloc.start()
    assert report(result.folder).is_file()
    benchmark.extra_info["peak_MB"] = round(tracemalloc.get_traced_memory()[1] / 1e6)
    tracemalloc.stop()
    benchmark.extra_info["run_seconds"] = round(result.seconds)
    benchmark.extra_info["draws"] = result.n_chains * result.n_draws
    print(benchmark.extra_info)
