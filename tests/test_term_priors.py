"""`[model.terms]`, and the priors of stored runs."""

import shutil
from dataclasses import asdict

import numpy as np
import pytest

import fasttri
from fasttri import FasttriError, Result
from fasttri.config import Config
from fasttri.model import variables
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.storage.format_3 import migrate_metadata
from fasttri.storage.store import read_checkpoint
from tests.conftest import ROOT

AXES = {"mass_1": (5, 100), "chi_eff": (-1, 1)}


def build_terms(terms, **model):
    settings = ModelSettings.parse({"axes": AXES, "terms": terms, **model})
    return {term.name: term for term in Population(settings).surface.terms}


def describe_terms(model):
    return {
        term.name: (term.node_count_bounds, term.box.reach.tolist(), asdict(term.weight_prior))
        for term in model.surface.terms
    }


@pytest.mark.parametrize("order", [1, -1])
def test_keys_reach_the_prior_in_either_order_of_the_pair(order):
    prior = {"scale": [4.0, 0.7], "lengths": [0.4, 0.3][::order], "nodes": [30, 60]}
    terms = {":".join(list(AXES)[::order]): prior, "chi_eff": {"stretch": 0, "curvature": 10}}
    actual = build_terms(terms)
    pair = actual["mass_1:chi_eff"]
    assert pair.node_count_bounds == (30, 60)
    assert (pair.weight_prior.median_scale, pair.weight_prior.scale_width) == (4.0, 0.7)
    assert pair.weight_prior.lengths == pytest.approx((0.4 / np.log(20), 0.3 / 2))
    assert actual["chi_eff"].weight_prior.curvatures == (40,)
    assert actual["mass_1"].weight_prior == build_terms({})["mass_1"].weight_prior


def test_default_node_count_follows_the_length():
    assert build_terms({})["mass_1"].node_count_bounds == (0, 30)
    assert build_terms({"mass_1": {"lengths": 1.0}})["mass_1"].node_count_bounds == (0, 60)


def test_stretched_axis_is_linear_in_the_inverse_hyperbolic_sine():
    box = build_terms({"chi_eff": {"stretch": 0.2}})["mass_1:chi_eff"].box
    points = np.array([[5, -1], [20, 0.1], [100, 1]])
    expected = 0.5 + np.arcsinh(points[:, 1] / 0.2) / np.arcsinh(5) / 2
    np.testing.assert_allclose(box.to_unit(points)[:, 1], expected, atol=1e-15)
    np.testing.assert_allclose(box.scale_axis("chi_eff", points[:, 1]), expected, atol=1e-15)
    np.testing.assert_allclose(box.from_unit(box.to_unit(points)), points)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"mass1": {}}, "'mass1' is not an axis. Did you mean 'mass_1'"),
        ({"mass_1:mass_1": {}}, "two different axes"),
        ({"mass_1:chi_eff": {}, "chi_eff:mass_1": {}}, "are the same term"),
        ({"mass_1": {"scales": [1, 1]}}, "unknown key 'scales'"),
        ({"mass_1": {"scale": 3}}, "terms.mass_1.scale: give .the median"),
        ({"mass_1": {"scale": [0, 1]}}, "median must lie between"),
        ({"mass_1": {"scale": [1, float("nan")]}}, "width must be above 0"),
        ({"mass_1": {"lengths": [1, 1]}}, "give one for each of mass_1"),
        ({"mass_1:chi_eff": {"lengths": [1, -1]}}, "each must lie between"),
        ({"mass_1": {"nodes": [5, 2]}}, "reversed or negative"),
        ({"mass_1": {"nodes": [0, 10**6]}}, "exceed the limit"),
        ({"mass_1": {"stretch": 0.1}}, "the axis is logarithmic"),
        ({"mass_1:chi_eff": {"slope": 1}}, "slope applies only to the term of one axis"),
    ],
)
def test_invalid_prior_is_named(terms, message):
    with pytest.raises(FasttriError, match=message):
        build_terms(terms)


def test_terms_are_merged_cleared_and_dropped_by_an_extending_config(write_config):
    write_config('[model.terms."total_mass:redshift"]\nscale = [3, 0.5]', "base.toml")

    def load_terms(text):
        path = write_config(name="child.toml")
        path.write_text(f'extends = "base.toml"\n{text}')
        return Config.load(path).model.model_dump().get("terms")

    assert load_terms('model.terms."total_mass:redshift".nodes = [3, 9]') == {
        "total_mass:redshift": {"scale": (3, 0.5), "nodes": (3, 9)}
    }
    assert load_terms("model.terms = {}") == {}
    assert load_terms('model.surface = "paper"') is None
    assert "mass_1:chi_eff" not in build_terms({"mass_1:chi_eff": {}}, interactions=[])


def change_defaults(monkeypatch):
    for name, axis in variables.AXES.items():
        changes = {"length": 0.9, "slope": 2.0, "interaction_length": 0.3, "median_scale": 5.0}
        monkeypatch.setitem(variables.AXES, name, axis._replace(**changes))


@pytest.mark.parametrize("version", [2, 3])
def test_stored_run_keeps_its_prior_when_defaults_change(version, monkeypatch):
    directory = ROOT / "tests" / "fixtures" / f"result_v{version}"
    change_defaults(monkeypatch)
    result = Result.load(directory)
    stored_terms = read_checkpoint(directory / "result.h5").metadata["gaussian_terms"]
    for term in result.model.surface.terms:
        actual = asdict(term.weight_prior)
        actual |= {"nodes": term.node_count_bounds, "margins": term.box.margins}
        for key, expected in stored_terms[term.name].items():
            np.testing.assert_array_equal(actual[key], expected, err_msg=key)
    assert result.likelihood()(*result.state(1, -1)) == pytest.approx(
        result.log_likelihood[1, -1], abs=1e-4
    )
    config_model = Config.load(directory / "run.toml").model
    assert describe_terms(Population(config_model)) != describe_terms(result.model)
    inherited = config_model.inherit_term_priors(result.settings["model"])
    assert describe_terms(Population(inherited)) == describe_terms(result.model)


def test_effective_spin_run_of_format_3_keeps_its_unstretched_prior():
    stored = {"nodes": [0, 24], "median_scale": 2.5, "scale_width": 0.6}
    model = {"surface": "additive", "axes": {"chi_eff": [-1, 1]}}
    migrate_metadata(
        {"kind": "population", "settings": {"model": model}, "gaussian_terms": {"chi_eff": stored}}
    )
    (term,) = Population(ModelSettings.parse(model)).surface.terms
    assert list(asdict(term.weight_prior).values()) == [(0.5,), (8.0,), (60.0,), 2.5, 0.6]
    assert term.box.to_unit(np.array([[0.5]])) == 0.75


@pytest.mark.long
def test_new_run_stores_every_key_of_every_term(write_config, tmp_path, monkeypatch):
    config = write_config("[model]\nterms.redshift.scale = [1.1, 0.3]")
    result = fasttri.run(config, tmp_path / "out", progress=False, draws=4, chains=1, workers=1)
    assert result.settings["model"]["terms"]["redshift"]["scale"] == [1.1, 0.3]
    change_defaults(monkeypatch)
    assert describe_terms(Result.load(tmp_path / "out").model) == describe_terms(result.model)


def test_stored_run_resumes_with_its_prior_when_defaults_change(tmp_path, monkeypatch):
    fixture = ROOT / "tests" / "fixtures" / "result_v3"
    output_directory = shutil.copytree(fixture, tmp_path / "out")
    change_defaults(monkeypatch)
    resumed = fasttri.run(fixture / "run.toml", output_directory, draws=68, progress=False)
    assert describe_terms(resumed.model) == describe_terms(Result.load(fixture).model)
