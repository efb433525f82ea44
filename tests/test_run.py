"""`fasttri run`, its config and its result."""

import hashlib
import json
import shutil

import h5py
import numpy as np
import pytest
from astropy.cosmology import Planck15

import fasttri
from fasttri import Config, FasttriError, Result, Triangulation
from fasttri.reporting.report import report
from tests.commands import read_stored_draws, run_command
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def finished_run(survey_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    config = directory / "run.toml"
    config.write_text(
        f'[data]\nevents = "{survey_file}"\n[model]\nsurface = "paper"\n'
        "[priors]\nq_cut = 0.7\n[sampler]\ntarget_ess = 100"
    )
    process = run_command("run", config, "-o", directory / "out")
    assert process.returncode == 0, process.stderr
    assert (
        "Converged" in process.stdout
        and "warm-up" in process.stderr
        and "\x1b" not in process.stderr
    )
    return directory / "out"


def test_a_run_stops_once_everything_has_converged(finished_run):
    from arviz_stats.base import array_stats

    result = Result.load(finished_run)
    assert result.converged and result.status == "converged"
    assert {"ln L", "N_det", "node count", "mu_chi"} < set(result.watched)
    assert sum(name.startswith("Δ") for name in result.watched) >= 10
    for values in result.watched.values():
        assert array_stats.rhat(values) < 1.01 and array_stats.ess(values) >= 100
    assert (result.hyper["q_cut"] == 0.7).all() and result.hyper[
        "q_cut"
    ].shape == result.n_nodes.shape
    assert result.version == fasttri.__version__ and result.settings["model"]["nodes"] == [4, 100]
    assert "Converged" in run_command("status", finished_run).stdout


def test_counts_and_rates_follow_from_the_stored_nodes(finished_run):
    result, points = (
        Result.load(finished_run),
        np.array([[20, 0.2], [70, 1.0], [350, 2.5], [400, 1]]),
    )
    counts, rates = result.log_counts(points), result.rate(points)
    assert counts.shape == rates.shape == (result.n_chains, result.n_draws, 4)
    for chain, draw in [(0, 0), (1, 17), (-1, -1)]:
        nodes, corners, _ = result.state(chain, draw)
        vertices = np.vstack([[[6, 0], [6, 2.5], [350, 0], [350, 2.5]], nodes[:, :2]])
        expected = Triangulation(vertices, np.concatenate([corners, nodes[:, 2]]))(points)
        np.testing.assert_allclose(counts[chain, draw], expected, atol=1e-9)
    z = points[:, 1]
    volume = 4 * np.pi * Planck15.differential_comoving_volume(z).to_value("Gpc3 / sr")
    np.testing.assert_allclose(
        rates, np.exp(counts) * (1 + z) / (result.analysis_time * volume), rtol=1e-7
    )
    np.testing.assert_array_equal(result.rate(points, thin=5), rates[:, ::5])
    with pytest.raises(FasttriError, match="diverges at redshift 0"):
        result.rate([[20, 0]])
    with pytest.raises(FasttriError, match="exceed the limit"):
        result.log_counts(np.ones((2_000_000, 2)))


@pytest.mark.parametrize(
    "model",
    [
        {"volumetric": True, "log_axes": ["total_mass"], "unit_box": True},
        pytest.param(
            {"axes": {"total_mass": (6, 350)}, "surface": "paper"}, marks=pytest.mark.long
        ),
        {"axes": {"total_mass": (6, 350)}},
        {},
    ],
)
def test_other_meshes_predict_the_detections_from_their_rates(model, survey):
    """N_det again, from `Result.rate` at the injections and astropy's volumes."""
    events, found = [event.columns for event in survey.events], survey.injections
    likelihood = fasttri.Likelihood.from_arrays(events, found, **model)
    result = fasttri.sample(likelihood, draws=1, chains=1, workers=1, progress=False)
    rows = {
        name: values[likelihood.model.compute_support_mask(found.columns)]
        for name, values in found.columns.items()
    }
    points, z, hyper = (
        likelihood.model.compute_axis_points(rows),
        rows["redshift"],
        result.state(0, 0)[2],
    )
    models = [model for model in likelihood.model.builtin if model.key != "redshift"]
    density = np.prod([model.compute_density(rows, hyper) for model in models], axis=0)
    if "redshift" in result.axes:
        rate = result.rate(points)[0, 0]
    else:
        rate = result.rate(points, redshift=0.2)[0, 0] * ((1 + z) / 1.2) ** hyper["lamb"]
    volume = 4 * np.pi * Planck15.differential_comoving_volume(z).to_value("Gpc3 / sr")
    counts = rate * found.analysis_time * volume / (1 + z) * density * (1 + rows["mass_ratio"])
    expected = (counts / rows["prior"]).sum() / found.total_generated
    assert result.n_detected[0, 0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.long
def test_a_run_that_misses_its_goal_reports_it(write_config, tmp_path):
    process = run_command("run", write_config("[sampler]\nmax_draws = 16"), "-o", tmp_path / "out")
    assert process.returncode == 3 and "NOT CONVERGED" in process.stdout
    result = Result.load(tmp_path / "out")
    assert result.status == "max_draws" and not result.converged


def test_no_start_inside_the_cut_names_the_terms(write_config, tmp_path):
    process = run_command(
        "run",
        write_config("[model]\nsurface = 'paper'\nmax_variance = 1e-6"),
        "-o",
        tmp_path / "out",
    )
    assert process.returncode == 1 and "no start inside the variance cut" in process.stderr
    assert "Largest terms: event mock_" in process.stderr
    assert not list((tmp_path / "out").glob("*.h5"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nnode = [4, 9]", "model: unknown key 'node'. Did you mean 'nodes'"),
        ("[samplr]\nseed = 1", "unknown key 'samplr'. Did you mean 'sampler'"),
        ("[model]\nweights = [15, -20]", "model.weights: the range .* is reversed"),
        ("[model]\naxes = { mass_1 = [100, 3] }", "model.axes.mass_1: the range .* is reversed"),
        ("[model]\naxes = { mass1 = [3, 100] }", "Did you mean 'mass_1'"),
        ("[model]\nnodes = [9, 4]", r"nodes = \[9, 4\] is reversed"),
        ("[model]\nnodes = [4, 1000000]", "1,000,000 nodes exceed the limit"),
        ("[model]\nmax_variance = nan", "model.max_variance"),
        ("[priors]\nq_cut = [1, 0.5]", "priors.q_cut: the range .* is reversed"),
        ("[priors]\nq_cut = [1]", r"priors.q_cut: give \[low, high\]"),
        ("[priors]\nqcut = 0.7", "Did you mean 'q_cut'"),
        ("[priors]\nsigma_chi = [0, 1]", "sigma_chi = 0 is outside its domain"),
        ("[sampler]\ndraws = 5\ntarget_ess = 5", "not both"),
        ("[sampler]\nmax_time = '5:00'", "HH:MM:SS"),
        ("[model", "not valid TOML"),
    ],
)
def test_a_bad_config_names_the_key(text, message, write_config, tmp_path):
    with pytest.raises(FasttriError, match=message):
        fasttri.run(write_config(text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_errors_reach_the_user_without_a_traceback(tmp_path):
    process = run_command("run", tmp_path / "absent.toml", "-o", tmp_path / "out")
    assert process.returncode == 1 and "absent.toml" in process.stderr
    assert run_command("status", tmp_path).returncode == 1


def test_a_config_saved_on_windows_is_the_same(write_config):
    path = write_config("[model]\nnodes = [1, 9]\n")
    expected = Config.load(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Config.load(path) == expected


def test_a_config_extends_another_in_another_directory(tmp_path):
    (tmp_path / "base.toml").write_text(
        '[data]\nevents = "a.h5"\n[model]\nnodes = [1, 9]\n[sampler]\ntarget_ess = 9'
    )
    (tmp_path / "more").mkdir()
    child = tmp_path / "more" / "cut.toml"
    child.write_text('extends = "../base.toml"\nmodel.max_variance = 0.8\nsampler.draws = 5')
    config = Config.load(child)
    assert (config.model.nodes, config.model.max_variance, config.sampler.resolved_target_ess) == (
        (1, 9),
        0.8,
        None,
    )
    assert config.data.events[0].files[0].endswith("more/../a.h5")
    child.write_text('extends = "cut.toml"')
    with pytest.raises(FasttriError, match="leads back"):
        Config.load(child)


def test_the_gwtc3_example_runs_and_shows_the_low_mass_peak(gwtc3_directory, tmp_path):
    result = fasttri.run(
        ROOT / "examples" / "gwtc3.toml", tmp_path, chains=2, draws=48, progress=False
    )
    below, peak, above = np.median(result.rate([[5, 0.2], [10, 0.2], [16, 0.2]]), axis=(0, 1))
    assert peak > 10 * max(below, above)
    file = gwtc3_directory / "injections.h5"
    assert hashlib.sha256(file.read_bytes()).hexdigest() in result.checksums.values()


FIXTURE = ROOT / "tests" / "fixtures" / "result_v1"


def test_a_stored_result_of_format_1_opens_whole():
    result, raw = Result.load(FIXTURE), read_stored_draws(FIXTURE)
    assert (result.n_chains, result.n_draws, len(result.event_names)) == (2, 16, 3)
    assert result.settings["model"]["surface"] == "paper" and not result.bayes_factors
    loaded = {
        "hyper": np.stack([result.hyper[name] for name in result.model.free], axis=-1),
        "monitored": result.probed,
        "nodes": np.concatenate([result.nodes(c, d) for d in range(16) for c in range(2)]),
    }
    for name, values in raw.items():
        actual = loaded[name] if name in loaded else getattr(result, name)
        np.testing.assert_array_equal(actual, values, err_msg=name)
    likelihood = result.likelihood()
    for index in result.indices(thin=5):
        assert likelihood(*result.state(*index)) == pytest.approx(
            result.log_likelihood[index], abs=1e-8
        )


@pytest.mark.long
def test_a_stored_result_of_format_1_reports(tmp_path):
    numbers = json.loads(report(FIXTURE, output=tmp_path).with_name("summary.json").read_text())
    assert numbers["interactions"] == [] and numbers["fit"]
    assert numbers["n_detected"]["median"] == np.median(read_stored_draws(FIXTURE)["n_detected"])


def test_a_stored_result_of_format_1_resumes_and_keeps_its_draws(tmp_path):
    output_directory = shutil.copytree(FIXTURE, tmp_path / "out")
    assert (
        fasttri.run(FIXTURE / "run.toml", output_directory, draws=20, progress=False).n_draws == 20
    )
    current = {
        name.removeprefix("terms/mesh/"): values
        for name, values in read_stored_draws(output_directory).items()
    }
    for name, before in read_stored_draws(FIXTURE).items():
        prefix = current[name][: len(before)] if name == "nodes" else current[name][:, :16]
        np.testing.assert_array_equal(prefix, before, err_msg=name)
    with h5py.File(output_directory / "result.h5") as file:
        assert file.attrs["format_version"] == 4


def test_a_stored_result_of_format_2_opens_whole():
    result = Result.load(FIXTURE.with_name("result_v2"))
    likelihood = result.likelihood()
    for index in result.indices(thin=5):
        assert likelihood(*result.state(*index)) == pytest.approx(
            result.log_likelihood[index], abs=1e-8
        )
    assert result.rate([[50, 0.3]]).mean() == pytest.approx(0.1152424033)
    assert result.bayes_factors["total_mass:redshift"].bayes_factor == pytest.approx(1.56073995)
    assert likelihood.max_event_variance == np.inf and "scale alone" in result.acceptance


def test_a_stored_result_of_format_2_resumes_and_keeps_its_draws(tmp_path):
    fixture = FIXTURE.with_name("result_v2")
    before = Result.load(fixture)
    output_directory = shutil.copytree(fixture, tmp_path / "out")
    draw_count = before.n_draws + 4
    after = fasttri.run(fixture / "run.toml", output_directory, draws=draw_count, progress=False)
    assert after.n_draws == draw_count
    np.testing.assert_array_equal(after.log_likelihood[:, :-4], before.log_likelihood)
    reloaded = Result.load(output_directory)
    assert reloaded.likelihood().max_event_variance == np.inf
    assert reloaded.bayes_factors == after.bayes_factors
    (factor,), (previous,) = after.bayes_factors.values(), before.bayes_factors.values()
    assert factor.error / factor.bayes_factor <= previous.error / previous.bayes_factor < np.inf
    assert after.likelihood()(*after.state(0, draw_count - 1)) == pytest.approx(
        after.log_likelihood[0, -1], abs=1e-4
    )


@pytest.mark.parametrize(("version", "expected_factor"), [(3, 0.9510897), (4, 1.0450248)])
def test_a_stored_result_with_jumps_opens_and_resumes(version, expected_factor, tmp_path):
    fixture = FIXTURE.with_name(f"result_v{version}")
    before = Result.load(fixture)
    assert before.likelihood()(*before.state(1, -1)) == pytest.approx(
        before.log_likelihood[1, -1], abs=1e-4
    )
    (factor,) = before.bayes_factors.values()
    assert factor.bayes_factor == pytest.approx(expected_factor, rel=1e-5)
    output_directory = shutil.copytree(fixture, tmp_path / "out")
    after = fasttri.run(fixture / "run.toml", output_directory, draws=68, progress=False)
    np.testing.assert_array_equal(after.log_likelihood[:, :-4], before.log_likelihood)


def test_a_continued_run_keeps_its_surface_and_rejects_another(
    finished_run, write_config, tmp_path
):
    output_directory, rest = (
        shutil.copytree(finished_run, tmp_path / "out"),
        "[priors]\nq_cut = 0.7",
    )
    draws = Result.load(output_directory).n_draws + 1
    longer = fasttri.run(
        write_config(rest), output_directory, draws=draws, workers=1, progress=False
    )
    assert (longer.n_draws, longer.model.settings.surface) == (draws, "paper")
    for key in ('surface = "additive"', "interactions = []"):
        with pytest.raises(FasttriError, match='surface was "paper", now "additive"'):
            fasttri.run(write_config(f"[model]\n{key}\n{rest}"), output_directory)


def test_a_newer_or_damaged_result_gets_a_clear_message(tmp_path):
    path = shutil.copy(FIXTURE / "result.h5", tmp_path / "result.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(FasttriError, match=r"format version 99.*Upgrade"):
        Result.load(tmp_path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(FasttriError, match="damaged"):
        Result.load(tmp_path)
