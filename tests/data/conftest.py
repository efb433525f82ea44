from pathlib import Path

import pytest

from fasttri.data.load import load_catalog
from fasttri.data.settings import DataSettings, resolve_data_paths
from fasttri.errors import FasttriError
from tests.data.releases import add_prior, draw_rows, write_columns

SHARED = Path(__file__).parents[3] / "shared" / "data"
TOTALS = {"total_generated": 1e5, "analysis_time": 2.0}


@pytest.fixture
def real_data():
    if not SHARED.is_dir():
        pytest.skip("the real data are not in ../shared/data")
    return SHARED


@pytest.fixture
def rows():
    """One event's samples as a gwpopulation table."""
    return add_prior(draw_rows(200))


@pytest.fixture
def found():
    """Found injections that reach beyond `rows` on every side."""
    columns = draw_rows(600, seed=1)
    columns["mass_1"] = (columns["mass_1"] - 18) * 3
    columns["redshift"] = (columns["redshift"] - 0.09) * 1.5
    return add_prior(columns)


@pytest.fixture
def load(tmp_path, found):
    """Loads a [data] table whose paths start in `tmp_path`; plain injections are provided."""
    write_columns(tmp_path / "found.hdf", found | TOTALS)

    def load(events, **keys):
        raw = {"events": events, "injections": "found.hdf"} | keys
        return load_catalog(DataSettings.parse(resolve_data_paths(raw, tmp_path)))

    return load


@pytest.fixture
def load_error(load):
    """The message of the error that `load` raises."""

    def load_error(events, **keys):
        with pytest.raises(FasttriError) as raised:
            load(events, **keys)
        return str(raised.value)

    return load_error
