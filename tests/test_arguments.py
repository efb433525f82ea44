"""Settings, factors and arguments are parsed as intended, or raise an actionable error."""

import math

import numba
import numpy as np
import pytest

import fasttri
from fasttri import Config, Factor, FasttriError, Result, Truth
from fasttri.commands.simulation import write_survey
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.results.rates import rate_on_grid
from tests.test_files import FIXTURE

BASE = """
data.events = "a.h5"
data.per_event = { A = { label = "x" }, B = { label = "y" } }
model.axes = { mass_1 = [3, 100], redshift = [0, 1.9] }
model.support.redshift = [0, 1]
"""


@pytest.fixture
def load_child_config(tmp_path):
    def load(text):
        (tmp_path / "base.toml").write_text(BASE)
        (tmp_path / "child.toml").write_text(f'extends = "base.toml"\n{text}')
        return Config.load(tmp_path / "child.toml")

    return load


@pytest.mark.parametrize(
    "text",
    [
        "model.axes.redshift = [0, 1]",
        "[model.axes]\nredshift = [0, 1]",
        "model.axes.chi_eff = [0, 1]",
    ],
)
def test_an_axis_is_not_dropped_silently(text, load_child_config):
    with pytest.raises(FasttriError, match=r"drops mass_1.*\{ mass_1 = \[3, 100\], redshift"):
        load_child_config(text)


def test_a_whole_list_of_axes_replaces_the_inherited(load_child_config, caplog):
    swapped = load_child_config("[model.axes]\nchirp_mass = [3, 50]\nredshift = [0, 1]")
    assert swapped.model.axes == {"chirp_mass": (3, 50), "redshift": (0, 1)}
    assert load_child_config("model.axes = { redshift = [0, 1] }").model.axes == {
        "redshift": (0, 1)
    }
    assert "drops mass_1" in caplog.text


def test_inner_tables_keep_their_other_entries(load_child_config):
    config = load_child_config(
        'data.per_event.A.prior = "euclidean"\nmodel.support.mass_1 = [5, 50]'
    )
    overrides = {
        name: (options.label, options.prior) for name, options in config.data.per_event.items()
    }
    assert overrides == {"A": (("x",), "euclidean"), "B": (("y",), None)}
    assert config.model.support.redshift == (0, 1)
    assert not load_child_config("data.per_event = {}").data.per_event


def scale_in_place(x, a, b):
    x *= a
    return x + b


@pytest.mark.parametrize(
    "density",
    [
        scale_in_place,
        numba.njit(scale_in_place),
        lambda value, first, second: value * second + first,
        lambda x, compute_density, b: x * compute_density + b,
        lambda x, unused=0, *, a, b: x * a + b + unused,
        lambda x, **hyper: x * hyper["a"] + hyper["b"],
        lambda *values: values[0] * values[2] + values[1],
    ],
)
def test_a_factor_gets_its_values_by_name_and_mutates_none(density):
    factor, columns = Factor(density, ["x"], {"b": 1, "a": 10}), {"x": np.array([1.0, 2.0])}
    for _ in range(2):
        assert factor.compute_density(columns, {"a": 10.0, "b": 1.0}).tolist() == [11, 21]


def compute_flat_density(*values):
    return np.ones(len(values[0]))


def create_population(*factors, **model):
    return Population(ModelSettings.parse(model), None, factors)


@pytest.mark.parametrize(
    ("factors", "model", "message"),
    [
        ([Factor(compute_flat_density, ["a_1", "a_2"])], {}, 'spin_magnitude = "none"'),
        (
            [Factor(compute_flat_density, ["chi_eff"])],
            {"spin_magnitude": "none"},
            'Set spin_tilt = "none"',
        ),
        ([Factor(compute_flat_density, ["mass_ratio", "mass_1"])], {}, 'mass_ratio = "none"'),
        (
            [Factor(compute_flat_density, "a_1", {"alpha_1": (0, 1)})],
            {"spin_magnitude": "none"},
            "another name",
        ),
        (
            [
                Factor(compute_flat_density, "x", {"p": (0, 1)}),
                Factor(compute_flat_density, "y", {"p": 2}),
            ],
            {},
            "different priors",
        ),
        ([compute_flat_density], {}, "list of fasttri.Factor"),
    ],
)
def test_factors_that_clash_are_rejected(factors, model, message):
    with pytest.raises(FasttriError, match=message):
        create_population(*factors, **model)


def test_conditional_factors_and_unused_names_are_allowed():
    tilts = Factor(
        compute_flat_density,
        ["cos_tilt_1", "cos_tilt_2", "a_1", "mass_ratio"],
        {"lam": (0, 5)},
        given=["a_1"],
    )
    assert create_population(tilts, spin_tilt="none").priors["lam"] == (0, 5)


@pytest.mark.long
def test_a_stored_run_takes_only_its_own_factors(write_config, tmp_path):
    def compute_density(a, power):
        return (power + 1) * (1 - a) ** power

    factors = [Factor(compute_density, f"a_{body}", {f"power_{body}": (0, 2)}) for body in (1, 2)]
    config = write_config('[model]\nspin_magnitude = "none"\nmax_variance = inf')
    fasttri.run(config, tmp_path, factors, False, draws=16, chains=1, workers=1)
    assert Result.load(tmp_path, factors).model.free[-2:] == ("power_1", "power_2")
    for invalid_factors in (factors[::-1], factors[0]):
        with pytest.raises(FasttriError, match="same order"):
            Result.load(tmp_path, invalid_factors)
    with pytest.raises(FasttriError, match="function has changed"):
        Result.load(
            tmp_path, [factors[0], Factor(compute_flat_density, "a_2", {"power_2": (0.0, 2.0)})]
        )


@pytest.mark.parametrize("thin", [-1, 0, 1.5])
def test_thin_is_a_positive_integer(thin):
    result = Result.load(FIXTURE)
    for method in (result.log_counts, result.rate):
        with pytest.raises(FasttriError, match="thin must be"):
            method([[20, 0.2]], thin)
    with pytest.raises(FasttriError, match="thin must be"):
        rate_on_grid(result, {"redshift": 0.2}, thin)


def test_hyperparameters_need_their_names():
    with pytest.raises(FasttriError, match="hyper must be a dict"):
        create_population().complete_hyper(np.ones(8))


def test_a_count_may_be_a_whole_float():
    assert len(fasttri.simulate(n_events=1.0, n_samples=1e1, n_injections=1e3).injections) == 1000
    with pytest.raises(FasttriError, match="n_samples must be a positive integer"):
        fasttri.simulate(n_samples=2.5)


def test_an_invalid_rate_is_explained():
    with pytest.raises(FasttriError, match="'m1' is not an axis"):
        Truth.from_rate(lambda m1, redshift: m1)
    with pytest.raises(FasttriError, match=r"numpy\.exp"):
        Truth.from_rate(lambda redshift: math.exp(redshift)).surface(np.ones((3, 1)))


def test_a_mock_of_a_result_has_its_model(tmp_path):
    sizes = {"n_events": 1, "n_samples": 10, "n_injections": 100}
    config = Config.load(write_survey(tmp_path, None, FIXTURE, None, sizes, seed=1))
    model = Result.load(FIXTURE).model
    assert (config.model, config.priors) == (model.settings, model.priors)
