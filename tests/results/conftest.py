import pytest

from fasttri.mock.survey import simulate
from fasttri.mock.truth import Truth
from fasttri.reporting.report import report
from fasttri.results.detections import detections
from tests.results.runs import fit_catalog

UNSAFE_NAMES = ("<script>alert(1)</script>", "$a_b^$")


@pytest.fixture(scope="session")
def truth():
    return Truth.from_rate()


@pytest.fixture(scope="session")
def catalog(truth):
    catalog = simulate(truth, 25, 400, 20_000)
    for event, name in zip(catalog.events, UNSAFE_NAMES, strict=False):
        event.name = name
    return catalog


@pytest.fixture(scope="session")
def result(catalog, tmp_path_factory):
    """A run on the paper's surface."""
    return fit_catalog(catalog, tmp_path_factory.mktemp("run"), 'surface = "paper"', draws=400)


@pytest.fixture(scope="session")
def additive(catalog, tmp_path_factory):
    return fit_catalog(catalog, tmp_path_factory.mktemp("additive"), draws=64)


@pytest.fixture(scope="session")
def predictive_check(result):
    return detections(result)


@pytest.fixture(scope="session")
def page(result, truth):
    return report(result.folder, mass=70, truth=truth)
