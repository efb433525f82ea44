"""A compiled factor gives the density of its function, and any other function stays in Python."""

import multiprocessing
import pickle
from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy import special

from fasttri import Factor, FasttriError, Likelihood
from fasttri.kernels.expression import Node, create_literal
from fasttri.model.distributions.base import CompiledProduct
from fasttri.model.normalization import check_normalization
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.model.tracing import compilation
from fasttri.model.variables import compute_variable
from tests.conftest import mark_long
from tests.factor_cases import TRACEABLE, compute_power_law

POPULATION = Population(ModelSettings.parse({}))
POWER = {"power": (0, 6)}


def compile_factor(factor):
    columns = POPULATION.create_probe_columns(factor.columns)
    return compilation.compile_factor(factor, columns, factor.priors)


def evaluate_models(models, columns, hyper, dtype=np.float64):
    product = CompiledProduct(models)
    return product.evaluate_features(product.compute_features(columns), hyper, dtype)


def create_population(*factors):
    return Population(ModelSettings.parse({"spin_magnitude": "none"}), None, factors)


@pytest.mark.parametrize("name", ["power law", *mark_long(*list(TRACEABLE)[1:])])
def test_compiled_factor_equals_its_function_on_injections(name, survey, rng):
    factor, table = TRACEABLE[name], survey.injections.columns
    traced = pickle.loads(pickle.dumps(compile_factor(factor)))
    assert traced.program.uses_float64 == (name == "float32 overflow")
    columns = {column: compute_variable(column, table) for column in factor.columns}
    for _ in range(5):
        hyper = {key: rng.uniform(*np.broadcast_to(p, 2)) for key, p in factor.priors.items()}
        with np.errstate(all="ignore"):
            expected = factor.compute_density(columns, hyper)
        actual = evaluate_models([traced], table, hyper)
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-200)
        assert not actual[expected == 0].max(initial=0) > 1e-280
        actual = evaluate_models([traced], table, hyper, np.float32)
        assert np.isclose(actual, expected, rtol=2e-4, atol=1e-12).mean() > 0.995


def compute_with_infinite_loop(a_1, power):
    while power > 0:
        power = power - 1
    return a_1


@pytest.mark.parametrize(
    "function",
    [
        lambda a_1, power: a_1**power / np.mean(a_1**power),
        lambda a_1, power: np.sort(a_1) ** power,
        lambda a_1, power: a_1 ** int(power),
        lambda a_1, power: np.fmod(a_1, power + 1),
        lambda a_1, power: a_1[:, None] ** power,
        lambda a_1, power: 1.0,
        compute_with_infinite_loop,
        *mark_long(
            lambda a_1, power: a_1**power / len(a_1),
            lambda a_1, power: np.abs(a_1 - a_1[0]) ** power,
            lambda a_1, power: a_1**power * (2 if isinstance(a_1, np.ndarray) else 1),
        ),
    ],
)
def test_function_that_is_not_reproduced_stays_in_python(function):
    factor = Factor(function, "a_1", POWER)
    assert create_population(factor).array_factors == (factor,)


def test_factor_of_a_column_without_a_range_stays_in_python():
    """Packing reads the columns of array factors to tell duplicate rows from distinct ones."""
    factor = Factor(lambda a_1, mark, power: (a_1 * mark) ** power, ["a_1", "mark"], POWER)
    assert create_population(factor).array_factors == (factor,)


@pytest.mark.long
def test_verification_rejects_a_planted_error(monkeypatch):
    lower_density = compilation.lower_density

    def lower_incorrectly(density):
        return lower_density(Node("multiply", density, create_literal(1 + 1e-7)))

    monkeypatch.setattr(compilation, "lower_density", lower_incorrectly)
    assert compile_factor(TRACEABLE["power law"]) is None


def test_tracing_leaves_the_state_of_a_function_unchanged():
    history = []

    def compute_density(a_1, power):
        history.append(power)
        return np.sort(a_1)

    assert compile_factor(Factor(compute_density, "a_1", POWER)) is None
    assert not history


def test_stored_model_traces_nothing_until_it_is_evaluated():
    model = create_population(Factor(lambda a_1: pytest.fail("traced"), "a_1"))
    assert "traced_factors" not in vars(model)


def test_zero_density_is_exact():
    traced = compile_factor(TRACEABLE["power law"])
    columns = {"a_1": np.array([1.0, 0.5]), "a_2": np.zeros(2)}
    for dtype in (np.float32, np.float64):
        assert evaluate_models([traced], columns, {"power": 1.0}, dtype)[0] == 0
        assert evaluate_models([traced], columns, {"power": 0.0}, dtype)[0] == pytest.approx(1)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spin", [0.0, 0.25, 2.0], ids=["infinite", "negative", "nan"])
def test_invalid_density_raises_from_the_kernel(spin, dtype):
    def compute_density(a_1, offset):
        return (offset - special.xlogy(a_1 * 4 == 1, 9)) / a_1 * np.sqrt(1 - a_1 * offset)

    traced = compile_factor(Factor(compute_density, "a_1", {"offset": (0.5, 1)}))
    columns = {"a_1": np.array([0.5] * 20 + [spin])}
    with pytest.raises(FasttriError, match=r"factor of a_1 must .* at \{'offset': 0.75\}") as error:
        evaluate_models([traced], columns, {"offset": 0.75}, dtype)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


@pytest.mark.long
def test_overflow_in_float32_is_not_an_error():
    traced = compile_factor(TRACEABLE["float32 overflow"])
    traced = replace(traced, program=replace(traced.program, uses_float64=False))
    columns, hyper = {"mass_1": np.array([5.0, 300.0])}, {"slope": 20.0}
    expected = TRACEABLE["float32 overflow"].compute_density(columns, hyper)
    actual = evaluate_models([traced], columns, hyper, np.float32)
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.long
def test_factors_share_a_parameter():
    factors = [
        Factor(lambda a, power, scale: scale * a**power, "a_1", POWER | {"scale": (1, 2)}),
        Factor(lambda a, rate, power: np.exp(rate * a - power), "a_2", {"rate": (0, 1)} | POWER),
    ]
    product = CompiledProduct([compile_factor(factor) for factor in factors])
    assert product.create_mask({"power"}) == 0b11
    assert len(product.pack_parameters({"power": 2, "scale": 1, "rate": 1})) == 3 + len(factors)
    columns = {"a_1": np.array([0.5]), "a_2": np.array([0.2])}
    actual = evaluate_models(product.models, columns, {"power": 2.0, "scale": 1.5, "rate": 0.5})
    assert actual == pytest.approx(1.5 * 0.25 * np.exp(-1.9))


@pytest.mark.long
def test_changed_closure_is_compiled_again_and_invalidates_the_old_model():
    def compute_density(a_1, a_2, power):
        return compute_power_law(a_1, a_2, power + offset)

    offset, factor = 0.5, Factor(compute_density, ["a_1", "a_2"], POWER)
    check_normalization(old_model := create_population(factor))
    offset = 1.5
    check_normalization(new_model := create_population(factor))
    assert not new_model.array_factors
    with pytest.raises(FasttriError, match="Create the likelihood again"):
        check_normalization(old_model)


def test_symbol_names_of_selections_do_not_depend_on_the_process():
    selection = CompiledProduct([compile_factor(TRACEABLE["power law"])]).selection
    record = numba.typeof(selection).dtype
    assert record._code not in record.mangling_args[1]


@pytest.mark.long
def test_likelihood_with_a_compiled_factor_equals_the_built_in_in_a_spawned_worker(survey):
    expected = Likelihood.from_arrays(survey.events, survey.injections, max_variance=np.inf)
    likelihood = Likelihood.from_arrays(
        survey.events,
        survey.injections,
        factors=[TRACEABLE["truncnorm"]],
        spin_magnitude="none",
        max_variance=np.inf,
    )
    assert not likelihood.model.array_factors
    nodes, corners, hyper = expected.rough_state()
    hyper |= {"mu": hyper["mu_chi"], "sigma": hyper["sigma_chi"]}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        actual = pool.apply(likelihood, (nodes, corners, hyper))
    assert actual == pytest.approx(expected(*expected.rough_state()), abs=1e-9)
