"""LaTeX, rankings, overlays, notebooks and null simulations."""

import io
import json
import shutil
import subprocess
import warnings

import matplotlib
import numpy as np
import pytest
from popsummary import PopulationResult
from scipy import stats

import fasttri
from bench.truths import UNINFORMATIVE_SPINS
from fasttri import FasttriError
from fasttri.analysis import null_simulation
from fasttri.analysis.null_test import MonteCarloPValue
from fasttri.mock.survey_emulator import SurveyEmulator
from fasttri.model.variables import compute_variable, select_rows
from fasttri.reporting.latex import render_latex_macros
from fasttri.results.detections import detections
from fasttri.results.formatting import format_interval
from fasttri.results.loo import compute_predictive_score
from fasttri.results.overlay import Overlay
from fasttri.results.smooth_test import compute_smooth_p_values
from tests.results.runs import create_modified_copy, fit_points
from tests.results.test_report import read_summary


@pytest.mark.parametrize(
    ("band", "text"),
    [
        ((22.3, 35.14, 60.2), "35 (22 to 60)"),
        ((-0.61, 2.84, 7.02), "2.8 (-0.6 to 7.0)"),
        ((9.874, 10.012, 10.2), "10.01 (9.87 to 10.20)"),
        ((0.03, 123.4, 4567.8), "120 (0.03 to 4570)"),
        ((8e-5, 0.52908, 8615.744), "0.53 (0.00008 to 8620)"),
        ((4, 7, 9), "7 (4 to 9)"),
    ],
)
def test_intervals_are_rounded_to_their_precision(band, text):
    assert format_interval(dict(zip(("low", "median", "high"), band, strict=True))) == text


def test_the_latex_has_the_numbers_and_keeps_names_as_text(page, tmp_path):
    numbers = read_summary(page)
    text = page.with_name("numbers.tex").read_text()
    for macro, band in {
        "Kappa": numbers["kappa"],
        "HyperQCut": numbers["hyperparameters"]["q_cut"],
    }.items():
        (line,) = [line for line in text.splitlines() if rf"\newcommand{{\fasttri{macro}}}" in line]
        assert format_interval(band).replace("< ", r"{<}\,").split()[0] in line
    name = "[a_b 5% \\input{x} #1 & é"
    numbers["events"][name] = next(iter(numbers["events"].values()))
    for parameter in (name, "q cut"):
        numbers["hyperparameters"][parameter] = numbers["hyperparameters"]["q_cut"] | {
            "symbol": None
        }
    (tmp_path / "numbers.tex").write_bytes(tex := render_latex_macros(numbers)[1])
    assert rb"a\_b 5\% \textbackslash{}input\{x\} \#1 \&" in tex
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    macros = [line.split("}")[0][12:] for line in tex.decode().splitlines() if line[:4] == r"\new"]
    document = r"\documentclass{article}\input{numbers}\begin{document}%s\end{document}"
    (tmp_path / "paper.tex").write_text(document % "\n\n".join(macros))
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"]
    subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


def test_the_smooth_test_is_calibrated_and_finds_planted_errors(rng):
    def compute_p_values(width, slope):
        """Measurements so noisy that samples mostly follow the assumed unit normals."""
        x = rng.normal(size=150)
        true = np.array([x, slope * x + rng.normal(size=150) * width])
        measured = (true + rng.normal(size=true.shape))[..., None] / 2
        samples = measured + rng.normal(size=(2, 150, 100)) / 2**0.5
        tables = (dict(zip("xy", x, strict=True)) for x in (samples, rng.normal(size=(2, 20_000))))
        return list(compute_smooth_p_values(*tables, "xy", 1 / 20_000).values())

    right = np.ravel([compute_p_values(1, 0) for _ in range(60)])
    assert 0.01 < np.mean(right < 0.1) < 0.13 and 0.35 < np.mean(right < 0.5) < 0.55
    assert compute_p_values(0.1, 0)[1] < 0.001 and compute_p_values(0.1, 1)[2] < 0.001


@pytest.mark.long
def test_a_wrong_spin_model_is_caught_and_ranked_last(tmp_path):
    truth = fasttri.Truth.from_rate(hyper={"mu_chi": 0.1, "sigma_chi": 0.15})
    survey, runs = fasttri.simulate(truth, 90, 500, 60_000), {}
    for name, model in {"right": {"priors": truth.hyper}, "wrong": UNINFORMATIVE_SPINS}.items():
        likelihood = fasttri.Likelihood.from_arrays(
            survey.events, survey.injections, interactions=[], max_variance=20, **model
        )
        runs[name] = fasttri.sample(likelihood, progress=False, workers=1, chains=2, draws=48)
    assert not detections(runs["right"], 3).misfits
    assert "chi_eff" in detections(runs["wrong"], 3).misfits
    actual = json.loads(fasttri.compare(runs, tmp_path).with_suffix(".json").read_text())["runs"]
    score = actual["wrong"]["predictive_score"]
    assert score["difference"] < -2 * score["difference_error"] < 0


def test_an_events_score_is_what_a_run_without_it_predicts():
    points = np.random.default_rng(4).beta(2, 4, 12)
    score = compute_predictive_score(fit_points(points, True, draws=500))
    rerun = fit_points(points[1:], True, draws=500)
    direct = np.mean(np.exp(rerun.log_counts(points[:1, None])[..., 0]) / rerun.n_detected)
    assert score.by_event[0] == pytest.approx(np.log(direct), abs=0.07)


def test_a_published_curve_is_carried_to_the_runs_redshift(additive, tmp_path):
    masses, path = np.linspace(3, 100, 50), tmp_path / "_published.h5"
    file = PopulationResult(str(path), hyperparameters=["beta", "lamb"], verbose=False)
    file.set_hyperparameter_samples(np.array([[1.0, 2], [1, 3]]))
    file.set_rates_on_grids("mass_1", ["mass_1"], masses[None], np.array([1 / masses] * 2))
    np.testing.assert_allclose(
        Overlay(path).get_rate_curve("mass_1", 1).draws[0] * masses, [[4] * 50, [8] * 50]
    )
    (ax,) = additive.plot("mass_1", overlay=path).axes
    assert " _published" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert fasttri.compare([additive, path], tmp_path).with_suffix(".png").exists()
    for other in (tmp_path / "missing.h5", additive.folder / "result.h5"):
        with pytest.raises(FasttriError, match="no popsummary"):
            Overlay(other)
    assert not (tmp_path / "missing.h5").exists()


def test_figures_keep_the_users_style_and_need_no_rare_glyphs(additive):
    style = {"font.family": "cmr10", "font.size": 11, "axes.formatter.use_mathtext": True}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure = additive.plot("chirp_mass")
        figure.savefig(io.BytesIO())
    assert figure.axes[0].xaxis.label.get_size() == 11 and figure.get_figwidth() == 3.4


def test_a_result_shows_its_verdict_and_main_numbers(additive):
    text = repr(additive)
    assert len(text) < 1500 and all(x in text for x in ("publish", "Bayes factor", "Rate at", "κ"))
    assert "was not checked" in text and "fasttri.report(result)" in text


def test_events_of_an_emulated_survey_follow_its_detections(catalog, truth):
    """Reweighted to the truth, their samples must be distributed as the found injections are."""
    real = fasttri.Catalog(catalog.events, fasttri.simulate(truth, 1, 2, 200_000).injections)
    mock = SurveyEmulator(real, truth.model).simulate(truth, np.random.default_rng(2), 400, 200)

    def compute_means(columns):
        rows = select_rows(columns, truth.model.compute_support_mask(columns))
        values = [
            np.log(compute_variable(name, rows))
            for name in ("redshift", "total_mass", "mass_ratio")
        ]
        return np.average(values, axis=1, weights=truth.counts_over_prior(rows, 1.0))

    offsets = np.array([compute_means(e.columns) for e in mock.events]) - compute_means(
        real.injections.columns
    )
    assert stats.ttest_1samp(offsets, 0).pvalue.min() > 0.003
    masses = [
        [e.columns["mass_1"].std() / e.columns["mass_1"].mean() for e in c.events]
        for c in (real, mock)
    ]
    assert np.median(masses[1]) == pytest.approx(np.median(masses[0]), rel=0.25)


def test_a_p_value_counts_the_run_itself_and_unmeasured_mocks():
    assert MonteCarloPValue.from_null_statistics(3.0, [1.0, 3.0, None, 0.2]) == (3.0, 2, 4, 0.6)


@pytest.mark.long
def test_a_null_simulation_resumes(additive, tmp_path, monkeypatch):
    monkeypatch.setitem(null_simulation._DRAWS_PER_CHAIN, True, 16)
    run = create_modified_copy(additive, tmp_path)
    path = tmp_path / "rehearsal" / "rehearsal.json"
    fasttri.rehearse(run, 1, workers=1, progress=False)
    stored = json.loads(path.read_text())
    stored["mocks"]["1"] = dict.fromkeys(stored["mocks"]["1"], 1e9)
    path.write_text(json.dumps(stored))
    actual = fasttri.rehearse(tmp_path, 3, workers=2, progress=False)
    assert len(actual.chances) == 2 and "Gaussian errors" in repr(actual)
    assert all(chance.n_mocks == 3 and chance.n_reaching >= 1 for chance in actual.chances.values())
    assert json.loads(path.read_text())["mocks"]["1"] == stored["mocks"]["1"]
    other = create_modified_copy(
        additive, tmp_path, settings=run.settings | {"priors": {"q_cut": [0.6, 1]}}
    )
    with pytest.raises(FasttriError, match="another run"):
        fasttri.rehearse(other, 3)
