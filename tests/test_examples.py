"""The examples and the docs' code run, and give what they say."""

import os
import re
import runpy
import subprocess

import numpy as np
import pytest
from scipy.interpolate import interpn

import fasttri
from fasttri import Config, FasttriError, Result
from fasttri.commands.simulation import write_survey
from fasttri.data.prepared import read_catalog
from fasttri.model.normalization import check_normalization
from fasttri.model.population import Population
from fasttri.results.rates import Grid
from fasttri.results.truth import TrueRate
from tests.commands import run_command
from tests.conftest import ROOT
from tests.results.runs import fit_catalog

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.toml")), ids=lambda path: path.name)
def test_example_configs_describe_a_model(path):
    config = Config.load(path)
    model = Population(config.model, config.priors, config.import_factors())
    check_normalization(model)
    assert model.free
    is_default = (path.parent == EXAMPLES and path.name != "gwtc4.toml") or path.stem == "additive"
    assert config.model.surface == ("additive" if is_default else "paper")


def test_stock_eryn_increases_the_likelihood_and_stores_true_values(monkeypatch):
    monkeypatch.setattr(np, "in1d", None, raising=False)  # the example's alias is undone afterwards
    likelihood, sampler = runpy.run_path(EXAMPLES / "stock_eryn.py")["main"](n_steps=300)
    stored, last = sampler.get_log_like(), sampler.get_last_sample()
    assert stored.min() > -1e100 and stored[-50:].mean() > stored[0].mean() + 5
    assert len(np.unique(sampler.get_nleaves()["nodes"])) > 1
    nodes, corners = last.branches["nodes"], last.branches["corners"]
    for walker, value in enumerate(last.log_like[0]):
        alive = nodes.coords[0, walker, nodes.inds[0, walker]]
        assert likelihood(alive, corners.coords[0, walker]) == pytest.approx(value)


@pytest.mark.long
def test_bilby_predicts_as_many_detections_as_there_are(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "bilby_fixed_mesh.py"))
    likelihood, result = example["main"](str(tmp_path), n_steps=1000)
    assert np.isfinite(result.posterior["log_likelihood"]).all()
    predicted = [
        likelihood.evaluate(
            np.column_stack([example["POSITIONS"], row[example["NODES"]]]),
            row[example["CORNERS"]],
            example["DEFAULT_HYPER"] | {"mu_chi": row["mu_chi"]},
        ).n_detected
        for _, row in result.posterior[::10].iterrows()
    ]
    assert np.mean(predicted) == pytest.approx(15, abs=2)


def test_a_point_pattern_is_recovered():
    example = runpy.run_path(EXAMPLES / "point_pattern.py")
    trees, result = example["main"](draws=60)
    assert result.n_detected.mean() == pytest.approx(len(trees), rel=0.06)
    points = np.array([[30, 35], [80, 20]])
    low, high = np.quantile(result.log_counts(points), [0.01, 0.99], axis=(0, 1))
    expected = np.log(example["true_density"](points))
    assert (low < expected).all() and (expected < high).all() and low[0] > high[1]
    with pytest.raises(FasttriError, match="population of mergers"):
        result.rate(points)


@pytest.mark.parametrize(("status", "requeued"), [(3, True), (0, False), (1, False)])
def test_the_slurm_script_requeues_only_an_unfinished_run(status, requeued, tmp_path):
    for name, body in {"fasttri": f"exit {status}", "scontrol": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    command = ["bash", EXAMPLES / "slurm.sh", "run.toml", "out"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (status, "requeue 7\n" * requeued)


SMALL = ["--events", 20, "--samples", 500, "--injections", 30_000]


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    """A directory with run.toml and a short run in `out`, as the docs assume."""
    directory = tmp_path_factory.mktemp("docs")
    assert run_command("simulate", "-o", directory, *SMALL).returncode == 0
    with (directory / "run.toml").open("a") as config:
        config.write("\n[sampler]\nchains = 2\ndraws = 48\n")
    assert run_command("run", "run.toml", "-o", "out", cwd=directory).returncode == 0
    return directory


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code_blocks(p, "python")], ids=lambda p: p.name
)
@pytest.mark.long
def test_the_docs_python_runs(page, working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)
    for line in "".join(extract_code_blocks(page, "sh")).splitlines():
        command = line.split()[1:]
        assert run_command(*command, *SMALL * (command[0] == "simulate")).returncode == 0
        if command[0] == "simulate":
            with open("mock/run.toml", "a") as config:
                config.write("\n[sampler]\nchains = 2\ndraws = 16\n")
    (working_directory / "page.py").write_text("\n".join(extract_code_blocks(page, "python")))
    assert "fasttri" in str(runpy.run_path("page.py"))


def test_the_documented_defaults_are_the_real_ones(tmp_path):
    (tmp_path / "shown.toml").write_text(
        extract_code_blocks(ROOT / "docs" / "config.md", "toml")[0]
    )
    documented = Config.load(tmp_path / "shown.toml")
    default = Config.parse({"data": documented.data.model_dump()})
    assert documented.model == default.model
    assert documented.priors == Population(default.model).priors


@pytest.mark.long
def test_report_and_export_commands(working_directory):
    for command, written in [
        (["report", "out", "--truth", "truth.h5", "--mass", 70, "--cut", 0.9], "out/report.html"),
        (["export", "out", "summary.h5"], "summary.h5"),
    ]:
        assert run_command(*command, cwd=working_directory).returncode == 0
        assert (working_directory / written).stat().st_size > 10_000


@pytest.mark.long
def test_simulating_a_stored_result(working_directory, tmp_path):
    sizes = [*SMALL[:-1], 200_000]
    process = run_command("simulate", "-o", tmp_path, "--result", working_directory / "out", *sizes)
    assert process.returncode == 0 and not process.stderr
    likelihood = fasttri.Likelihood.from_config(tmp_path / "run.toml")
    assert likelihood.model.settings == Result.load(working_directory / "out").model.settings
    assert len(likelihood.event_names) == 20
    point = [[30, 0.5]]
    table, rates = (
        TrueRate.load(tmp_path / "truth.h5"),
        Result.load(working_directory / "out").rate(point),
    )
    expected = interpn(tuple(table.axis_points.values()), table.rates, point)
    assert np.abs(rates / expected - 1).min() < 0.05
    checked = run_command("check", tmp_path / "run.toml").stdout
    assert re.search("Surface: additive.*total_mass:redshift.*Bayes factor", checked, re.DOTALL)
    assert "not an empty directory" in run_command("simulate", "-o", tmp_path).stderr


@pytest.mark.parametrize(
    "axes", ["total_mass = [6, 350], redshift = [0, 2.5]", "mass_1 = [3, 175]"]
)
def test_a_mock_like_a_run_on_the_papers_surface_has_a_truth(axes, survey, tmp_path):
    model = (
        f'surface = "paper"\nmax_variance = inf\naxes = {{ {axes} }}\nsupport.redshift = [0, 2.5]'
    )
    run = fit_catalog(survey, tmp_path / "out", model, chains=1, draws=1)
    write_survey(tmp_path / "mock", None, None, run.folder, {"n_samples": 50}, seed=1)
    mock, table = (
        read_catalog(tmp_path / "mock/catalog.h5"),
        TrueRate.load(tmp_path / "mock/truth.h5"),
    )
    assert mock.digests()["injections"] == survey.digests()["injections"]
    assert len(mock.events) == pytest.approx(run.n_detected.item(), abs=12)
    # On the table's own lines, since so early a draw has spikes that fall between them.
    grid = Grid(
        run, {"redshift": [0.2, 1]} | {n: line[7::20] for n, line in table.axis_points.items()}
    )
    np.testing.assert_allclose(table.evaluate_on_grid(run, grid), grid.rates(run)[0, 0], rtol=1e-6)


@pytest.mark.long
def test_simulating_too_few_injections_logs_a_warning(tmp_path):
    process = run_command("simulate", "-o", tmp_path, *SMALL[:-1], 100)
    assert process.returncode == 0 and "more --injections" in process.stderr
    assert "injections cover only" in run_command("check", tmp_path / "run.toml").stdout


@pytest.mark.long
def test_simulating_a_users_rate(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def rate(redshift, mass_1):\n    return (abs(mass_1 - 30) < 2) * (1 + redshift)\n"
    )
    process = run_command("simulate", "-o", "mock", "--rate", "mine.py:rate", *SMALL, cwd=tmp_path)
    assert (
        process.returncode == 0 and run_command("check", tmp_path / "mock/run.toml").returncode == 0
    )
    events = read_catalog(tmp_path / "mock" / "catalog.h5").events
    assert np.mean([np.median(event.columns["mass_1"]) for event in events]) == pytest.approx(
        30, rel=0.25
    )
    process = run_command("simulate", "-o", "other", "--rate", "mine.py:none", cwd=tmp_path)
    assert "defines no function none" in process.stderr


@pytest.mark.long
def test_the_papers_analysis_runs_on_any_directory(working_directory, tmp_path):
    example = runpy.run_path(str(EXAMPLES / "reproduce_paper.py"))
    example["main"](working_directory, tmp_path, chains=2, draws=16, workers=1, progress=False)
    assert all((tmp_path / f"figure_{number}.pdf").stat().st_size for number in range(2, 7))
    result, text = Result.load(tmp_path / "paper"), (tmp_path / "numbers.md").read_text()
    assert f"| Free nodes | 17 (6 to 42) | {np.median(result.n_nodes):.0f}" in text
    assert "primary_mass (NOT CONVERGED)" in text
