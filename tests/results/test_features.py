"""Gaps, upper edges and change points of constructed posteriors, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from fasttri import FasttriError
from fasttri.reporting.latex import render_latex_macros
from fasttri.reporting.report import report
from fasttri.results import features
from fasttri.results.distributions import Curve, Moments
from fasttri.results.formatting import format_interval
from tests.results.runs import create_modified_copy
from tests.results.test_report import Page, read_summary

MASSES = np.geomspace(5, 200, 400)
#: Evenly spaced quantiles as (chains, draws, 1), so the band of `FRACTIONS` is `BAND_FRACTIONS`.
FRACTIONS = np.random.default_rng(0).permutation(np.linspace(0, 1, 200)).reshape(2, 100, 1)
BAND_FRACTIONS = np.array([0.05, 0.5, 0.95])
PAIR = "total_mass:redshift"


def create_curve(draws, values=MASSES):
    return Curve("x", values, np.broadcast_to(draws, (2, 100, len(values))), 0.2)


def create_notch(center, depth):
    """A rate of 1, with a V in ln rate against ln mass whose half-width is 0.3."""
    return depth ** -np.maximum(1 - np.abs(np.log(MASSES / center)) / 0.3, 0)


def create_moments(mean, width, values=MASSES):
    return Moments("y", create_curve(mean, values), create_curve(width, values))


def test_gap_has_the_closed_form_location_ends_and_depth():
    # The rim above the gap is 5 times lower than that below, and sets the depth.
    centers = 40 + 20 * FRACTIONS
    rates = create_notch(centers, 16.0) * np.where(MASSES < 20, 5, 1)
    prior = create_curve(create_notch(30, 2 ** (FRACTIONS / 0.7)))
    gap = features.measure_gap(create_curve(rates), prior)
    expected = 40 + 20 * BAND_FRACTIONS
    np.testing.assert_allclose(gap.location, expected, rtol=0.006)
    np.testing.assert_allclose(gap.start, expected * np.exp(-0.225), rtol=0.001)
    np.testing.assert_allclose(gap.end, expected * np.exp(0.225), rtol=0.001)
    np.testing.assert_allclose(gap.depth, 16, rtol=0.05)
    assert gap.probability.value == 1 and gap.prior_probability == pytest.approx(0.3, abs=0.02)


def test_gap_depth_uses_all_draws_and_its_location_only_those_with_a_gap():
    curve = create_curve(create_notch(np.where(FRACTIONS < 0.4, 20, 50), 2 ** (2 * FRACTIONS)))
    gap = features.measure_gap(curve, curve)
    assert gap.probability.value == pytest.approx(0.5, abs=0.015)
    np.testing.assert_allclose(gap.depth, 4**BAND_FRACTIONS, rtol=0.03)
    np.testing.assert_allclose(gap.location, 50, rtol=0.006)


def test_separate_gaps_are_listed_if_they_are_probable():
    rates = create_notch(12, 4.0) * create_notch(30, 1.5) * create_notch(80, 1e40)
    gaps = features.measure_separate_gaps(create_curve(rates), create_curve(1.0))
    np.testing.assert_allclose([gap.start.median for gap in gaps], [10.33, 59.4], rtol=0.01)


@pytest.mark.parametrize(("slope", "offset"), [(np.inf, 0.0), (20.0, np.log(10) / 40)])
def test_upper_edge_has_the_closed_form_location(slope, offset):
    # The steep flank of the peak at 10 is not an edge, since most of the rate lies above it.
    edges, peak = 50 + 30 * FRACTIONS, 1 + 30 * stats.norm.pdf(MASSES, 10, 0.3)
    rates = peak * np.minimum(edges / MASSES, 1) ** slope
    prior = create_curve(np.where((FRACTIONS < 0.25) & (MASSES > 70), 0, 1.0))
    edge = features.measure_upper_edge(create_curve(rates), prior, True)
    expected = (50 + 30 * BAND_FRACTIONS) * np.exp(offset)
    np.testing.assert_allclose(edge.location, expected, rtol=0.012)
    assert (edge.probability.value, edge.prior_probability) == (1, 0.25)


def test_upper_edge_of_a_linear_variable():
    spins = np.linspace(-1, 1, 201)
    curve = create_curve(np.where(spins < 0.4 * FRACTIONS, 1, 0.01), spins)
    edge = features.measure_upper_edge(curve, curve, False)
    np.testing.assert_allclose(edge.location, 0.4 * BAND_FRACTIONS, atol=0.01)


@pytest.mark.parametrize("moment", ["mean", "width"])
def test_change_point_has_the_closed_form_location_and_size(moment):
    def create_steps(amplitude):
        step = amplitude * stats.norm.cdf(np.log(MASSES / (30 + 20 * FRACTIONS)) / 0.1)
        if moment == "mean":
            return create_moments(-step * 0.2 * 0.5, 0.2)
        return create_moments(0.0, 0.1 * 1.5**step)

    # An amplitude of 1 is the minimum of a change point.
    point = features.measure_change_point(
        create_steps(3.0), create_steps(FRACTIONS / 0.8), moment, True
    )
    np.testing.assert_allclose(point.location, 30 + 20 * BAND_FRACTIONS, rtol=0.006)
    np.testing.assert_allclose(point.change, {"mean": -0.3, "width": 1.5**3}[moment], rtol=1e-3)
    assert (point.probability.value, point.prior_probability) == (1, 0.2)


def test_curves_without_features_have_none():
    power_law = create_curve(MASSES ** (-6 * FRACTIONS))
    (gap,) = features.measure_separate_gaps(power_law, power_law)
    assert tuple(gap.depth) == (1, 1, 1) and gap.within == pytest.approx((5, 200))
    # A fall from which the rate recovers is a gap, and not an edge.
    notch = create_curve(MASSES**-2 * create_notch(50, 1e4))
    trend = create_moments(FRACTIONS * np.log(MASSES), 0.01 * MASSES**FRACTIONS)
    for feature in (
        gap,
        features.measure_upper_edge(power_law, notch, True),
        features.measure_change_point(trend, trend, "mean", True),
        features.measure_change_point(trend, trend, "width", True),
    ):
        assert feature.location is None
        assert feature.probability.value == feature.prior_probability == 0


def create_constructed_run(run, directory, mass_knots, slope_step=0.0):
    """A copy of `run` whose ln rate interpolates `mass_knots`, and tilts in mass above z = 0.3."""
    masses, log_rates = np.transpose(mass_knots)

    def evaluate_interaction(mass, redshift):
        return slope_step * np.log(mass) * (redshift > 0.3)

    terms = {
        "total_mass": (masses[1:-1, None], lambda m: np.interp(m, masses, log_rates)),
        "redshift": (np.empty((0, 1)), np.zeros_like),
        PAIR: (
            np.array([(m, z) for m in np.geomspace(7, 300, 9) for z in (0.295, 0.305)]),
            evaluate_interaction,
        ),
    }
    shape, draws = run.n_nodes.shape, {}
    for term in run.model.surface.terms:
        positions, evaluate = terms[term.name]
        nodes = np.column_stack([positions, evaluate(*positions.T)])
        corner_weights = evaluate(*term.box.from_unit(term.box.corners).T)
        draws |= {
            f"terms/{term.name}/n_nodes": np.full(shape, len(nodes)),
            f"terms/{term.name}/nodes": np.tile(nodes, (np.prod(shape), 1)),
            f"terms/{term.name}/corner_weights": np.tile(corner_weights, (*shape, 1)),
        }
    return create_modified_copy(run, directory, draws)


#: A gap of depth e^3 at 40, and a fall of e^10 between 100 and 101.
FEATURE_KNOTS = [(6, 0), (30, 0), (40, -3), (50, 0), (100, 0), (101, -10), (350, -10)]


def test_result_finds_a_constructed_gap_and_edge(additive, tmp_path):
    run = create_constructed_run(additive, tmp_path, FEATURE_KNOTS)
    gap = run.find_gap("total_mass", np.geomspace(20, 80, 101), thin=16)
    assert gap.location.median == pytest.approx(40) and gap.probability.value == 1
    assert gap.depth.median == pytest.approx(np.exp(3), rel=0.01)
    assert gap.start.median == pytest.approx(30 * (4 / 3) ** (np.log(2) / 3), rel=0.002)
    edge = run.find_upper_edge("total_mass", thin=16)
    assert edge.location.median == pytest.approx(100, rel=0.025)
    assert 0 < gap.prior_probability < 0.8 and edge.prior_probability < 0.5


@pytest.mark.long
def test_result_finds_a_constructed_change_point(additive, tmp_path):
    run = create_constructed_run(additive, tmp_path, [(6, 0), (350, 0)], slope_step=-5.0)
    options = {"values": np.linspace(0.11, 0.61, 26), "within": {"total_mass": (20, 100)}}
    below, above = stats.uniform(20, 80), stats.truncpareto(4, 5, scale=20)
    expected = {"mean": above.mean() - below.mean(), "width": above.std() / below.std()}
    for moment, change in expected.items():
        point = run.find_change_point("total_mass", "redshift", moment, thin=16, **options)
        assert point.location.median == pytest.approx(0.3, abs=0.003)
        assert point.change.median == pytest.approx(change, rel=0.01)
        assert point.probability.value == 1 and point.prior_probability < 0.5


@pytest.mark.long
def test_result_without_features_has_none(additive, tmp_path):
    run = create_constructed_run(additive, tmp_path, [(6, 0), (350, -10)])
    for feature in (
        run.find_gap("total_mass", thin=16),
        run.find_upper_edge("total_mass", thin=16),
        run.find_change_point("total_mass", "redshift", thin=16),
        run.find_change_point("chi_eff", "mass_ratio", "mean", thin=16),
    ):
        assert feature.location is None and feature.probability.value == 0


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("find_gap", ("mass_3",), "no variable 'mass_3'"),
        ("find_gap", ("total_mass", [20, 40]), "at least 3 values of total_mass"),
        ("find_upper_edge", ("total_mass", [20, 100, 500]), "within the model's 6 to 350"),
        ("find_change_point", ("total_mass", "spin"), "no variable 'spin'"),
        ("find_change_point", ("total_mass", "redshift", "median"), "got 'median'"),
    ],
)
def test_invalid_arguments_are_named(additive, method, arguments, message):
    with pytest.raises(FasttriError, match=message):
        getattr(additive, method)(*arguments, thin=64)


@pytest.mark.long
def test_report_gives_the_features(additive, tmp_path):
    page = report(create_constructed_run(additive, tmp_path, FEATURE_KNOTS))
    summary, text = read_summary(page), Page(page).text
    (gap,), (edge,) = summary["features"]["gaps"], summary["features"]["upper_edges"]
    assert gap["location"]["median"] == pytest.approx(40, rel=0.02)
    assert edge["location"]["median"] == pytest.approx(100, rel=0.025)
    assert all(format_interval(band) in text for band in (gap["depth"], edge["location"]))
    mean, width = summary["features"]["change_points"]
    assert not (mean["is_probable"] or width["is_probable"])
    macros = page.with_name("numbers.tex").read_text()
    for name, band in {"GapOneDepth": gap["depth"], "UpperEdge": edge["location"]}.items():
        median = format_interval(band).split()[0]
        assert rf"\fasttriTotalMass{name}}}{{\ensuremath{{{median}^" in macros
    prefix = r"\fasttriTotalMassWidthChangeWithRedshift"
    assert f"{prefix}PriorProbability}}" in macros and f"{prefix}}}" not in macros
    width |= {"is_probable": True, "location": gap["location"]}
    summary["interactions"][0]["tighter_cuts"][0]["text"] = "over 70"
    macros = render_latex_macros(summary)[1].decode()
    assert f"{prefix}Ratio}}" in macros and "TotalMassRedshiftCutZeroEight}{over 70}" in macros
