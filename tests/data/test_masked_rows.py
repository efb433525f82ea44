"""Samples of zero weight and missed injections may hold any value."""

import numpy as np
import pandas as pd
import pytest

from fasttri import Catalog, FasttriError
from fasttri.model.variables import select_rows
from tests.data.conftest import TOTALS
from tests.data.releases import assert_same_rows, create_pe_columns, write_columns


def corrupt_first_rows(columns):
    """Return a copy of `columns` with invalid values in rows 0 to 3."""
    columns = {name: values.copy() for name, values in columns.items()}
    columns["mass_ratio"][0], columns["a_1"][1], columns["prior"][2] = 1.02, -0.01, 0
    for values in columns.values():
        values[3] = np.nan
    return columns


@pytest.mark.parametrize("name", ["weights", "log_weights"])
@pytest.mark.parametrize("options", [{}, {"prior": "comoving", "mass_frame": "detector"}])
def test_zero_weight_samples_are_dropped(name, options, tmp_path, rows, found, load):
    weights = np.r_[np.zeros(4), np.linspace(0.5, 1.5, 196)]
    expected = select_rows(rows, slice(4, None))
    expected["prior"] = expected["prior"] / weights[4:]
    columns = corrupt_first_rows(create_pe_columns(rows) if options else rows)
    with np.errstate(divide="ignore"):
        columns[name] = weights if name == "weights" else np.log(weights)
    write_columns(tmp_path / "e.h5", columns)
    pd.DataFrame(columns).to_csv(tmp_path / "e.csv")  # writes NaN as an empty cell
    for file_name in ("e.h5", "e.csv"):
        assert_same_rows(load(file_name, **options).events[0].columns, expected, rtol=1e-6)
    catalog = Catalog.from_tables([columns | {"snr": np.arange(200)}], found | TOTALS, **options)
    assert_same_rows(catalog.events[0].columns, expected | {"snr": np.arange(4, 200)}, rtol=1e-6)


def test_invalid_weighted_sample_is_numbered_as_in_the_source(rows, found):
    columns = corrupt_first_rows(rows) | {"weights": np.arange(200) >= 4}
    columns["a_2"][9] = 1.5
    with pytest.raises(FasttriError, match=r"'a_2'.* 1.5 in row 10 "):
        Catalog.from_tables([columns], found | TOTALS)


def test_missed_injections_are_dropped(tmp_path, rows, found, load):
    columns = corrupt_first_rows(found) | {"found": np.arange(600) >= 4} | TOTALS
    write_columns(tmp_path / "e.h5", rows)
    pd.DataFrame(columns).to_csv(tmp_path / "i.csv")
    for catalog in (load("e.h5", injections="i.csv"), Catalog.from_tables([rows], columns)):
        assert_same_rows(catalog.injections.columns, select_rows(found, slice(4, None)))
        assert catalog.injections.total_generated == TOTALS["total_generated"]
    with pytest.raises(FasttriError, match="no injection as found"):
        Catalog.from_tables([rows], columns | {"found": np.zeros(600)})
