import json
from pathlib import Path

import numpy as np
import pytest

from fasttri.data.prepared import save_catalog
from fasttri.mock.survey import simulate

ROOT = Path(__file__).parents[1]
GWTC3 = ROOT.parent / "shared" / "data" / "gwtc3"


def mark_long(*values):
    """Further cases of a test with one parameter, which only `scripts/test -m long` runs."""
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


def require_gwtc3():
    if not GWTC3.is_dir():
        pytest.skip("the GWTC-3 tables are not in ../shared/data/gwtc3")
    return GWTC3


@pytest.fixture(scope="session")
def gwtc3_directory():
    return require_gwtc3()


@pytest.fixture(scope="session")
def gwtc3_reference(gwtc3_directory):
    return json.loads((gwtc3_directory / "reference.json").read_text())


@pytest.fixture(scope="session")
def survey():
    return simulate(n_events=12, n_samples=400, n_injections=20_000, seed=3)


@pytest.fixture(scope="session")
def survey_file(survey, tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / "survey.h5"
    save_catalog(survey, path)
    return path


@pytest.fixture
def write_config(survey_file, tmp_path):
    """Writes a config for the small survey, with more TOML after its [data] table."""

    def write(text="", name="run.toml"):
        path = tmp_path / name
        path.write_text(f'[data]\nevents = "{survey_file}"\n{text}')
        return path

    return write


@pytest.fixture
def rng():
    return np.random.default_rng(7)
