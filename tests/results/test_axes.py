"""Derived quantities on the axes of the secondary mass and of the spins."""

import json

import numpy as np
import pytest
from popsummary import PopulationResult

import fasttri
from fasttri import FasttriError, Result
from fasttri.commands.check import check_config
from fasttri.model.population import compute_volume_time
from fasttri.model.variables import compute_variable, select_rows
from fasttri.results.prior import Prior
from fasttri.results.rates import rate_on_grid
from fasttri.storage.store import Checkpoint, read_checkpoint
from tests.conftest import ROOT
from tests.results.runs import fit_catalog
from tests.test_axes import BOUNDS, draw_uniform_rows

pytestmark = pytest.mark.long
HYPER = {"mu_chi": 0.3, "sigma_chi": 0.3, "xi_spin": 0.5, "mu_spin": 0.6, "sigma_spin": 0.7}
HYPER |= {"q_cut": 0.7, "alpha_1": 1.0, "alpha_2": 0.0}
DRAW_COUNT, ROW_COUNT = 24, 2**19


def create_repeated_draw(names):
    """Return draws that all have one surface, so that their mean reduces the quadrature's noise."""
    stored = read_checkpoint(ROOT / "tests" / "fixtures" / "result_v1" / "result.h5")
    axes = {name: BOUNDS[name] for name in ("mass_1", "redshift", *names)}
    model = {"axes": axes, "weights": (-1, 1), "nodes": (6, 6), "volumetric": True}
    settings = stored.metadata["settings"] | {"model": model, "priors": HYPER}
    result = Result(Checkpoint(stored.metadata | {"settings": settings}, stored.sampler_state))
    prior = Prior(result, DRAW_COUNT)
    vertices = prior.vertices(0, 0)
    prior.vertices = lambda chain, draw: vertices
    return prior


def create_weighted_rows(prior, rng):
    """Return rows at z = 0.2 whose likelihood weights sum to the rate."""
    model, rows = prior.model, draw_uniform_rows(rng, ROW_COUNT)
    rows["redshift"] = np.full(ROW_COUNT, 0.2)
    rows = select_rows(rows, model.compute_support_mask(rows))
    weights = prior.truth(0, 0).counts_over_prior(rows, 1.0) / ROW_COUNT
    return rows, weights / compute_volume_time(rows["redshift"], 1.0)


@pytest.mark.parametrize(
    ("names", "derived_names"),
    [
        ("", "chi_p"),
        ("mass_2", "mass_1 mass_2 mass_ratio chirp_mass"),
        ("chi_p", "chi_p mass_2"),
        ("a_1 cos_tilt_1", "a_1 a_2 cos_tilt_2 chi_eff chi_p"),
        ("a_2", "a_1 a_2 chi_eff"),
    ],
)
def test_distributions_and_binaries_match_monte_carlo_of_the_weights(names, derived_names, rng):
    prior = create_repeated_draw(names.split())
    rows, weights = create_weighted_rows(prior, rng)
    assert rate_on_grid(prior, {"redshift": 0.2}).mean() == pytest.approx(weights.sum(), rel=0.01)
    binaries = prior.binaries(20_000)
    for name in derived_names.split():
        values = compute_variable(name, rows)
        edges = np.quantile(
            values, [0.05, 0.35, 0.65, 0.95], weights=weights, method="inverted_cdf"
        )
        expected = np.histogram(values, edges, weights=weights)[0]
        midpoints = np.interp((np.arange(24) + 0.5) / 8, range(4), edges)
        density = prior.distribution(name, midpoints).draws.mean(axis=(0, 1))
        actual = density.reshape(3, 8).mean(axis=1) * np.diff(edges)
        np.testing.assert_allclose(actual, expected, rtol=0.02, err_msg=name)
        bounded = prior.distribution("redshift", [0.2], within={name: edges[1:3]}).draws.mean()
        assert bounded == pytest.approx(expected[1], rel=0.02)
        fractions = np.histogram(binaries[name], edges)[0] / 20_000
        np.testing.assert_allclose(fractions, 0.3, atol=0.015, err_msg=name)


def test_moments_given_chi_p_match_monte_carlo(rng):
    prior = create_repeated_draw([])
    rows, weights = create_weighted_rows(prior, rng)
    weights *= np.abs(compute_variable("chi_p", rows) - 0.4) < 0.015
    for name in ("a_1", "cos_tilt_1", "a_2", "mass_ratio"):
        actual = prior.moments(name, "chi_p", [0.4]).mean.draws.mean()
        assert actual == pytest.approx(np.average(rows[name], weights=weights), abs=0.012)


def test_rate_is_zero_where_the_secondary_is_heavier():
    prior = create_repeated_draw(["mass_2"])
    assert (prior.rate([[20, 0.2, 19], [20, 0.2, 21]])[0, 0] > 0).tolist() == [True, False]
    at = {"redshift": 0.2, "mass_1": 20, "mass_2": [19, 21]}
    np.testing.assert_allclose(rate_on_grid(prior, at), prior.rate([[20, 0.2, 19], [20, 0.2, 21]]))
    for name in ("mass_1", "mass_2"):
        marginal = rate_on_grid(prior, {"redshift": 0.2, name: [8, 30]}).mean(axis=1)
        expected = prior.distribution(name, [8, 30]).draws.mean(axis=1)
        np.testing.assert_allclose(marginal, expected, rtol=0.003)


def test_joint_spins_end_at_the_half_disc_and_other_spins_are_assumed():
    prior = create_repeated_draw(["chi_eff", "chi_p"])
    assert (prior.rate([[20, 0.2, 0.6, p] for p in (0.7, 0.8)])[0, 0] > 0).tolist() == [True, False]
    for name in ("chi_eff", "chi_p"):
        marginal = rate_on_grid(prior, {"redshift": 0.2, name: [0.1, 0.8]}).mean(axis=1)
        expected = prior.distribution(name, [0.1, 0.8]).draws.mean(axis=1)
        np.testing.assert_allclose(marginal, expected, rtol=0.01)
    binaries = prior.binaries(500)
    np.testing.assert_allclose(compute_variable("chi_p", binaries), binaries["chi_p"], atol=1e-6)
    with pytest.raises(FasttriError, match="infers chi_p and not chi_eff"):
        create_repeated_draw(["chi_p"]).distribution("chi_eff")


def test_five_axes_are_checked_sampled_reported_and_exported(survey, tmp_path, monkeypatch):
    monkeypatch.setattr("fasttri.results.prior._CACHED_DRAW_COUNT", 12)
    model = """max_variance = 10
max_event_variance = 0.3
axes = { mass_1 = [3, 200], mass_2 = [3, 200], redshift = [0, 2.5], chi_eff = [-1, 1], chi_p = [0, 1] }
interactions = [["mass_1", "mass_2"], ["chi_eff", "chi_p"]]"""  # noqa: E501
    result = fit_catalog(survey, tmp_path, model, draws=8)
    assert check_config(tmp_path / "run.toml")
    summary = json.loads(fasttri.report(tmp_path).with_name("summary.json").read_text())
    assert [row["name"] for row in summary["interactions"]] == list(result.bayes_factors)
    exported = PopulationResult(str(fasttri.export(result, tmp_path / "export.h5")), verbose=False)
    for name in result.axes:
        assert np.isfinite(exported.get_rates_on_grids(name)[1]).all()
