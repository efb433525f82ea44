import io
import json
import re
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import fasttri
from fasttri import FasttriError
from fasttri.commands import demo
from fasttri.mock.truth import compute_growing_peak_rate
from fasttri.reporting.compare import compare
from fasttri.reporting.report import report
from fasttri.results.estimates import Estimate
from fasttri.results.figures import layout
from fasttri.results.figures.checks import plot_influence
from fasttri.results.formatting import format_probability
from fasttri.results.rates import rate_on_grid
from fasttri.results.report_data import ReportData
from fasttri.results.reweighting import Reweighted
from tests.results.conftest import UNSAFE_NAMES
from tests.results.runs import create_modified_copy, fit_catalog, fit_points

ROOT = Path(__file__).parents[2]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read_summary(page):
    return json.loads(page.with_name("summary.json").read_text(), parse_constant=pytest.fail)


def list_figures(page):
    return {path.stem for path in page.parent.glob("figures/*.pdf")}


def test_the_page_holds_every_figure(page):
    names = set(layout.FIGURE_NAMES) - {"terms", "hyperparameters"}
    assert list_figures(page) == names
    sources = Page(page).sources
    assert len(sources) == len(list(page.parent.glob("figures/*.png"))) == len(names)
    assert all(source.startswith("data:image/png;base64,") for source in sources)


def test_the_summary_has_the_runs_numbers(result, page):
    numbers = read_summary(page)
    near, far = np.moveaxis(result.rate([[70, 0.2], [70, 1]]), 2, 0)
    claim = numbers["claim"]
    assert numbers["format_version"] == 1
    assert claim["probability"]["value"] == pytest.approx(np.mean(far > near))
    assert claim["rates"][1]["high"] == pytest.approx(np.quantile(far, 0.95))
    assert claim["rates"][1]["truth"] == pytest.approx(compute_growing_peak_rate(70, 1), rel=0.02)
    assert numbers["n_nodes"]["median"] == np.median(result.n_nodes)
    totals = np.moveaxis(rate_on_grid(result, {"redshift": [0.2, 1]}, resolution=8), 2, 0)
    overall = totals[1] / totals[0]
    assert (2 / 1.2) ** numbers["kappa"]["median"] == pytest.approx(np.median(overall), rel=0.01)
    shape = numbers["shape"]["ratio"]["median"]
    assert shape == pytest.approx(np.median(far / near / overall), rel=0.03)
    within = {"total_mass": numbers["supported_kappa"]["within"]}
    totals = np.moveaxis(rate_on_grid(result, {"redshift": [0.2, 1]}, within=within), 2, 0)
    overall, kappa = totals[1] / totals[0], numbers["supported_kappa"]["median"]
    assert (2 / 1.2) ** kappa == pytest.approx(np.median(overall), rel=0.01)
    shape = numbers["shape"]["supported_ratio"]["median"]
    assert shape == pytest.approx(np.median(far / near / overall), rel=0.03)
    changes = [abs(row["change"]) for row in numbers["leave_one_out"] if row["probability"]]
    assert changes == sorted(changes, reverse=True)


def test_the_papers_report_keeps_its_warnings_and_gives_the_rate_lost(result, page):
    numbers, text = read_summary(page), Page(page).text
    assert numbers["interactions"] == [] and numbers["local_rate"] is None
    assert numbers["rate_lost_to_cut"]["value"] == pytest.approx(1 - result.n_detected.mean() / 25)
    assert numbers["correlations"][0]["biased"] and "lower_weight" in numbers["limits"]
    assert all(words in text for words in ("lowered the rate", "diverges at z = 0", "is biased"))


def test_event_names_stay_text_in_the_page(page):
    parsed = Page(page)
    assert "script" not in parsed.tags
    assert all(name in parsed.text for name in UNSAFE_NAMES)


def test_event_names_stay_text_in_figures():
    figure, svg = Figure(), io.StringIO()
    without = dict.fromkeys(UNSAFE_NAMES, Reweighted(Estimate(0.5, 0.1), 100))
    plot_influence(figure.subplots(), 0.6, without)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    assert ">$a_b^$</text>" in svg.getvalue()
    assert "<script>" not in svg.getvalue()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"redshifts": (0, 1)}, "diverges"),
        ({"redshifts": (1, 0.2)}, "lower first"),
        ({"redshifts": (0.2, 9)}, "outside"),
        ({"mass": 1000}, "outside"),
        ({"cuts": [-1]}, "above 0"),
        ({"truth": "nowhere.h5"}, "missing"),
    ],
)
def test_bad_options_are_rejected_before_anything_is_written(result, tmp_path, options, message):
    with pytest.raises(FasttriError, match=message):
        report(result.folder, output=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_run_in_warm_up_gets_a_verdict_and_no_stale_figures(result, tmp_path):
    create_modified_copy(result, tmp_path, n_kept=0, status="running")
    (tmp_path / "figures").mkdir()
    for name in ("map.pdf", "mine.pdf"):
        (tmp_path / "figures" / name).touch()
    page = report(tmp_path)
    assert "not finished warming up" in Page(page).text
    assert list_figures(page) == {"mine"}


@pytest.mark.long
def test_three_draws_without_their_catalogue_still_get_the_stored_truth(result, page, tmp_path):
    create_modified_copy(result, tmp_path, n_kept=3)
    (tmp_path / "catalog.h5").unlink()
    (tmp_path / "truth.h5").write_bytes(page.with_name("truth.h5").read_bytes())
    before = dict(matplotlib.rcParams)
    numbers = read_summary(report(tmp_path))
    assert numbers["verdict"]["level"] == "untrusted"
    assert "catalog.h5" in numbers["skipped"]["fit"]
    assert numbers["hyperparameters"]["q_cut"]["truth"] == 0.7
    assert not any(row["probability"] for row in numbers["leave_one_out"])
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("smooth", [False, True])
def test_data_of_another_kind_get_counts(smooth, tmp_path):
    run = fit_points(np.linspace(0.1, 0.9, 12), smooth, draws=40)
    run.save(tmp_path / "result.h5")
    numbers = read_summary(report(tmp_path))
    assert numbers["claim"] is None and numbers["rate_lost_to_cut"] is None
    assert ("lower_weight" in numbers["limits"]) != smooth
    assert numbers["total_rates"][0]["median"] == pytest.approx(np.median(run.n_detected), rel=0.01)


def compute_flat_density(a_1, height):
    return np.full(len(a_1), height)


@pytest.mark.long
def test_three_axes_with_one_chain_and_a_users_factor(catalog, tmp_path):
    model = """
        axes = { redshift = [0, 2.5], mass_ratio = [0.05, 1], total_mass = [6, 350] }
        log_axes = ["total_mass"]
        unit_box = true
        nodes = [2, 12]
        max_variance = inf
        spin_magnitude = "uniform"
    """
    factors = [fasttri.Factor(compute_flat_density, ["a_1"], {"height": 1.0})]
    fit_catalog(catalog, tmp_path, model, factors, chains=1, draws=16)
    without_factor = ReportData(fasttri.Result.load(tmp_path))
    assert without_factor.detections is None
    assert "factors of your own" in without_factor.skipped["fit"]
    page = report(tmp_path, factors=factors)
    numbers = read_summary(page)
    assert len(numbers["correlations"]) == 3
    assert "One chain" in numbers["verdict"]["faults"][0]
    assert {"evolution", "map", "profiles"} <= list_figures(page)


def test_a_probability_is_never_shown_as_certain():
    assert format_probability({"value": 0.9996, "error": 0.0003}) == "99.96% ± 0.03%"
    assert format_probability({"value": 1.0, "error": None}) == "in every draw"


def test_compare_tabulates_what_differs(result, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    settings = result.settings | {"model": result.settings["model"] | {"max_variance": 1.2}}
    name = "[bold]<i>$x^$"
    first = create_modified_copy(result, tmp_path / "first")
    second = create_modified_copy(result, tmp_path / name, settings=settings, n_kept=100)
    page = compare([first.folder, second.folder], tmp_path / "both", mass=50)
    printed = capsys.readouterr().out
    assert name in printed and name in Page(page).text
    assert re.search(r"model.max_variance\W+1.0\W+1.2", printed)
    assert "model.nodes" not in printed
    claim = json.loads(page.with_suffix(".json").read_text())["runs"][name]["claim"]
    rates = second.rate([[50, 0.2], [50, 1]])
    assert claim["probability"]["value"] == pytest.approx(np.mean(rates[..., 1] > rates[..., 0]))
    with pytest.raises(FasttriError, match="different runs"):
        compare([first.folder, first.folder], tmp_path)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/variants/*.toml")), ids=lambda p: p.stem
)
def test_each_variant_changes_one_setting(path):
    base = "gwtc3" if path.stem == "gwtc3_paper" else "gwtc4"
    paper, variant = fasttri.Config.load(ROOT / f"examples/{base}.toml"), fasttri.Config.load(path)
    assert Path(variant.data.injections).resolve() == Path(paper.data.injections).resolve()
    assert sum(a != b for a, b in zip(paper.model, variant.model, strict=True)) == 1


def test_the_demo_says_when_it_is_cut_short(tmp_path, monkeypatch, capsys):
    sizes = {"N_EVENTS": 10, "N_SAMPLES": 300, "N_INJECTIONS": 10_000}
    monkeypatch.setattr(demo, "run", partial(fasttri.run, max_time=1e-3))
    for name, value in sizes.items():
        monkeypatch.setattr(demo, name, value)
    page = demo.run_demo(tmp_path / "demo", workers=1)
    assert "numbers are rough" in capsys.readouterr().out
    assert "simulated" in Page(page).text
    assert page.with_name("truth.h5").exists()


def test_the_demo_rejects_a_foreign_directory(tmp_path):
    (tmp_path / "run.toml").write_text("mine")
    with pytest.raises(FasttriError, match="not the demo's"):
        demo.run_demo(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
