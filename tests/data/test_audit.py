"""`init`, `check` and `prepare`, and configs from end to end."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fasttri.commands.check import check_config
from fasttri.commands.preparation import prepare_data, write_config_template
from fasttri.config import Config
from fasttri.data.load import load_catalog
from fasttri.data.names import EVENT_LISTS
from fasttri.errors import FasttriError
from fasttri.likelihood.likelihood import Likelihood
from tests.data import releases
from tests.data.conftest import TOTALS


@pytest.fixture
def config(tmp_path, found):
    releases.write_columns(tmp_path / "found.hdf", found | TOTALS)

    def write(events, injections="found.hdf", extra_toml=""):
        text = f"[data]\nevents = {events!r}\ninjections = {injections!r}\n{extra_toml}"
        (tmp_path / "run.toml").write_text(text)
        return tmp_path / "run.toml"

    return write


def test_every_layout_gives_the_same_likelihood(tmp_path, rows, found, config):
    rows = releases.add_prior(rows, "euclidean")
    releases.write_columns(tmp_path / "plain.h5", rows)
    pd.DataFrame(releases.create_pe_columns(rows)).drop(columns="prior").to_csv(
        tmp_path / "table.csv"
    )
    releases.write_gwtc1(tmp_path / "gwtc1.hdf5", rows)
    releases.write_pesummary(tmp_path / "e_nocosmo.h5", {"C01:Mixed": rows})
    np.savez(tmp_path / "arrays.npz", **rows)
    weights = np.linspace(0.4, 5.6, 600)
    for layout in "ABCD":
        columns = releases.create_injection_columns(layout, found, True, weights)
        releases.write_injections(tmp_path / layout, layout, columns, TOTALS["total_generated"])
    likelihood = Likelihood.from_config(config("plain.h5"))
    state = likelihood.rough_state()
    expected = likelihood.evaluate(*state)
    for events, layout in zip(["table.csv", "gwtc1.hdf5", "e_*", "*.npz"], "ABCD", strict=True):
        path = config(events, layout, "prior = 'euclidean'" * (events == "table.csv"))
        result = Likelihood.from_config(path).evaluate(*state)
        for part in ("log_likelihood", "variance", "n_detected"):
            assert getattr(result, part) == pytest.approx(getattr(expected, part), rel=1e-9)


def test_check_shows_each_event(tmp_path, rows, config, capsys):
    releases.write_pesummary(
        tmp_path / releases.format_o3_name("GW150914_095045"), {"C01:Mixed": rows}
    )
    rows = releases.create_event_rows("other")
    rows["mass_1"][:50] = 400
    releases.write_columns(tmp_path / "[red]:smile:.h5", rows)
    assert check_config(config("*.h5"))
    text = capsys.readouterr().out
    assert re.search(
        r"GW150914_095045 +IGWN\S+ +C01:Mixed +comoving +Planck15_LAL +200 +100.0%", text
    )
    assert re.search(r"\[red\]:smile: .* column .* 200 +75.0%", text)
    assert "600 found of 100,000 generated" in text and "Expected memory" in text
    fractions = re.findall(r"([\d.]+)% *\n", text)
    assert len(fractions) == 2 and sum(map(float, fractions)) == pytest.approx(100, abs=0.2)


def test_check_reports_all_errors_at_once(tmp_path, rows, config, capsys):
    (tmp_path / "empty.h5").touch()
    releases.write_columns(tmp_path / "GW170817.h5", rows)
    releases.write_columns(tmp_path / "heavy.h5", rows | {"mass_1": rows["mass_1"] + 400})
    releases.write_pesummary(tmp_path / "renamed.h5", {"C01:Mixed": rows})
    assert not check_config(config(["*.h5", "absent.csv"]))
    errors = re.findall(r"Error: .*", capsys.readouterr().out)
    causes = ["absent.csv", "neutron star", "empty.h5", "renamed.h5", "heavy"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))


def test_prepare_replaces_only_prepared_files(tmp_path, rows, config):
    source = releases.write_columns(tmp_path / "e.h5", rows)
    for _ in range(2):
        prepare_data(config("e.h5"), tmp_path / "data.h5")
    expected = load_catalog(Config.load(config("e.h5")).data).digests()
    assert load_catalog(Config.load(config("data.h5", "data.h5")).data).digests() == expected
    for existing_file in (source, config("e.h5")):
        with pytest.raises(FasttriError, match="not a prepared file"):
            prepare_data(config("e.h5"), existing_file)


def test_init_shows_the_true_defaults_and_overwrites_nothing(tmp_path):
    write_config_template(path := tmp_path / "run.toml")
    default = Config.load(path)
    path.write_text(edited := re.sub(r"(?m)^# (?=[\w.]+ = )", "", path.read_text()))
    explicit = Config.load(path)
    assert explicit.model == default.model
    assert explicit.sampler.resolved_target_ess == default.sampler.resolved_target_ess
    with pytest.raises(FasttriError, match="exists already"):
        write_config_template(path)
    assert path.read_text() == edited


def test_the_gwtc4_example_on_files_in_the_released_layouts(tmp_path, found):
    path = shutil.copy(Path(__file__).parents[2] / "examples" / "gwtc4.toml", tmp_path)
    for event in [*EVENT_LISTS["gwtc4"], "GW200115_042309", "GW230529_181500"]:
        if event > "GW23":
            name, label = f"gwtc4/{releases.format_o4_name(event)}", "C00:Mixed"
        else:
            name, label = f"gwtc3/{releases.format_o3_name(event)}", "C01:Mixed"
        if event < "GW1910":
            name = name.replace("gwtc3", "gwtc2.1").replace("3p0", "2p1")
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        releases.write_pesummary(
            tmp_path / "data" / name, {label: releases.create_event_rows(event)}
        )
    settings = Config.load(path).data
    columns = releases.create_injection_columns("B", found, True, np.ones(600))
    releases.write_injections(settings.injections, "B", columns)
    assert [event.name for event in load_catalog(settings).events] == EVENT_LISTS["gwtc4"]
