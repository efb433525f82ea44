"""Files as people save them, and files that are not what their names say."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest

from tests.data.releases import assert_same_rows, format_o3_name, write_columns, write_pesummary

OTHER_NAMES = "M1 Source,q,z,a1,a2,costilt1,CosTilt2,Prior"


def replace_header(text, header):
    return header + text[text.index("\n") :]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", "   "),
        lambda text: text.replace(",", " , "),
        lambda text: text.upper(),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n,,,,,,,\n"),
        lambda text: text.replace("\n", ",\n"),
        lambda text: "Samples of mass_1 and redshift\n2024 run\n\n" + text,
        lambda text: "# made today\n# " + text + "# the end",
        lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        lambda text: replace_header(text, OTHER_NAMES),
    ],
)
def test_text_as_people_save_it(resave, tmp_path, rows, load):
    text = pd.DataFrame(rows).to_csv(index=False, lineterminator="\n")
    (tmp_path / "e.csv").write_bytes(resave(text).encode())
    assert_same_rows(load("e.csv").events[0].columns, rows, rtol=0)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda text: text.replace(".", ","), "line 2 has 16 values, but the header has 8"),
        (lambda text: text + "30,0.5\n", "line 202 has 2 values"),
        (
            lambda text: text + "30,,1,0,0,0,0,1\n",
            "line 202, column 'mass_ratio': the cell is empty",
        ),
        (lambda text: text.replace(",", ";") + "30;1;1;0;0;0;0;1,234\n", "'1,234' is not a number"),
        (lambda text: text + "#DIV/0!,1,1,0,0,0,0,1\n", "'#DIV/0!' is not a number"),
        (lambda text: text[text.index("\n") :], "no header line"),
        (lambda text: text[: text.index("\n")], "no rows"),
        (lambda text: text.replace("a_2", "a_1"), "no column 'a_2'"),
        (lambda text: text.replace("prior", "log_prior"), "no 'prior' column"),
        (lambda text: text.replace("mass_ratio", "mass_2"), "no column 'mass_ratio'"),
    ],
)
def test_text_that_cannot_be_read(corrupt, cause, tmp_path, rows, load_error):
    text = pd.DataFrame(rows).to_csv(index=False, lineterminator="\n")
    (tmp_path / "e.csv").write_text(corrupt(text))
    message = load_error("e.csv")
    assert cause in message and "e.csv" in message


@pytest.mark.parametrize("column", ["event", "id", "Event Number", "source_id"])
def test_rows_of_several_events(column, tmp_path, rows, load, load_error):
    pd.DataFrame(rows | {column: np.arange(200) // 100}).to_csv(tmp_path / "e.csv")
    assert "several events" in load_error("e.csv")
    pd.DataFrame(rows | {column: np.arange(200)}).to_csv(tmp_path / "e.csv")
    assert len(load("e.csv").events[0]) == 200


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("mass_1", np.nan),
        ("mass_1", -1),
        ("mass_ratio", 1.2),
        ("redshift", np.inf),
        ("a_2", 1.01),
        ("cos_tilt_1", 2),
        ("prior", 0),
    ],
)
def test_bad_values_name_file_event_and_column(column, value, tmp_path, rows, load_error):
    rows[column][150] = value
    stacked = {name: values.reshape(2, -1) for name, values in rows.items()}
    write_columns(tmp_path / "all.h5", stacked | {"names": ["good", "bad"]})
    message = load_error("all.h5")
    assert f"all.h5, event bad: column '{column}'" in message and "row 51" in message


def test_unequal_lengths(tmp_path, rows, load_error):
    write_columns(tmp_path / "e.h5", rows | {"a_1": rows["a_1"][1:]})
    assert "column 'a_1' has 199 rows" in load_error("e.h5")


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("role", ["events", "injections"])
def test_files_that_are_something_else(role, tmp_path, rows, load_error):
    contents = write_pesummary(
        tmp_path / format_o3_name("GW150914"), {"C01:Mixed": rows}
    ).read_bytes()
    payload = FileCreatingPickle(tmp_path / "ran")
    np.savez(tmp_path / "objects.npz", **rows | {"prior": np.array([payload])})
    for content, cause in [
        (contents[: len(contents) // 2], "truncated"),
        (b"\n<!DOCTYPE html><html>Too many requests</html>", "web page"),
        (b"", "empty"),
        (pickle.dumps([payload]), "pickle"),
        (pickle.dumps([payload], protocol=0), "pickle"),
        ((tmp_path / "objects.npz").read_bytes(), "pickle"),
        (gzip.compress(contents), "Unpack"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"Not found", "not an HDF5 file"),
    ]:
        (tmp_path / "bad.h5").write_bytes(content)
        message = load_error(**{"events": "IGWN*", role: "bad.h5"})
        assert cause in message and message.count("bad.h5") == 1
    assert not (tmp_path / "ran").exists()
    assert "absent.h5: no such file" in load_error(**{"events": "IGWN*", role: "absent.h5"})
