"""gwpopulation's models as factors, and factors that a config names."""

import pickle

import numpy as np
import pytest
from bilby.core import prior as bilby_priors
from gwpopulation.models import mass, redshift, spin

import fasttri
from fasttri import Config, Factor, FasttriError, Likelihood, Result
from fasttri.results.rates import rate_on_grid
from tests.commands import run_command

MASS_PRIORS = {
    "alpha": (1, 6), "beta": (-1, 4), "mmin": (3, 5), "mmax": 100, "lam": (0, 0.2),
    "mpp": (25, 45), "sigpp": (2, 8), "delta_m": (1, 6),
}  # fmt: skip
PRIORS = MASS_PRIORS | {"lamb": (-2, 6), "mu_chi_eff": (-1, 1), "sigma_chi_eff": (0.05, 1)}
NO_BUILTIN_MODELS = dict.fromkeys(
    ["mass", "mass_ratio", "redshift", "spin_magnitude", "spin_tilt"], "none"
)
BUILTIN_MODELS = {"mass_ratio": "shared_taper_power_law", "effective_spin": "gaussian"}


def create_factors(shape=(1000, 500)):
    masses = mass.SinglePeakSmoothedMassDistribution(3, 100, shape)
    models = masses, redshift.PowerLawRedshift(z_max=1.9), spin.gaussian_chi_eff
    return [Factor.from_gwpopulation(model, PRIORS) for model in models]


def test_columns_and_parameters_are_detected():
    masses, distances, spins = create_factors()
    assert (masses.columns, masses.priors) == (("mass_1", "mass_ratio"), MASS_PRIORS)
    assert (distances.columns, [*distances.priors]) == (("redshift",), ["lamb"])
    assert (spins.columns, len(spins.priors)) == (("chi_eff",), 2)


def test_a_cache_of_another_table_is_never_used(rng):
    hyper = {name: np.mean(prior) for name, prior in MASS_PRIORS.items()}
    tables = [
        {"mass_1": rng.uniform(5, 80, 50), "mass_ratio": rng.uniform(0.5, 1, 50)} for _ in range(6)
    ]
    model = mass.SinglePeakSmoothedMassDistribution(normalization_shape=(200, 100))
    model(tables[-1], **hyper)
    factor = pickle.loads(pickle.dumps(Factor.from_gwpopulation(model, MASS_PRIORS)))
    for table in tables * 2:
        fresh = mass.SinglePeakSmoothedMassDistribution(normalization_shape=(200, 100))
        assert factor.compute_density(table, hyper) == pytest.approx(fresh(table, **hyper))
    assert model(tables[0], **hyper) != pytest.approx(factor.compute_density(tables[0], hyper))


def test_bilby_priors_are_converted():
    priors = {
        "mu_chi_eff": bilby_priors.DeltaFunction(0),
        "sigma_chi_eff": bilby_priors.LogUniform(0.1, 1),
    }
    factor = Factor.from_gwpopulation(spin.gaussian_chi_eff, bilby_priors.PriorDict(priors))
    assert factor.priors == {"mu_chi_eff": 0, "sigma_chi_eff": {"log_uniform": (0.1, 1)}}


@pytest.mark.parametrize(
    ("model", "priors", "message"),
    [
        (spin.gaussian_chi_eff, {"mu_chi_eff": 0}, "lacks sigma_chi_eff"),
        (redshift.PowerLawRedshift, PRIORS, "an instance"),
        (lambda dataset, lamb: dataset["mass1"], PRIORS, "mass_1"),
        (lambda dataset, lamb: 1.0, PRIORS, "reads no column"),
        (lambda dataset, lamb: 1 // 0, PRIORS, "raised ZeroDivisionError"),
        (redshift.PowerLawRedshift(), {"lamb": bilby_priors.Gaussian(0, 1)}, "must be a Uniform"),
    ],
)
def test_invalid_models_are_named(model, priors, message):
    with pytest.raises(FasttriError, match=message):
        Factor.from_gwpopulation(model, priors)


@pytest.mark.long
def test_the_likelihood_and_its_gradient_match_the_builtin_models(survey):
    data = survey.events[:8], survey.injections  # the next has extreme mass ratios
    builtin = Likelihood.from_arrays(*data, axes={}, **BUILTIN_MODELS)
    peer = Likelihood.from_arrays(*data, axes={}, factors=create_factors(), **NO_BUILTIN_MODELS)
    hyper = builtin.rough_state()[2]
    expected = peer.evaluate({}, {}, hyper).log_likelihood
    assert builtin.evaluate({}, {}, hyper).log_likelihood == pytest.approx(expected, abs=0.01)
    for name, derivative in builtin.hyper_gradient({}, {}, hyper).items():
        low, high = (
            builtin.evaluate({}, {}, hyper | {name: hyper[name] + step}).log_likelihood
            for step in (-1e-5, 1e-5)
        )
        assert derivative == pytest.approx((high - low) / 2e-5, rel=1e-3, abs=1e-4), name


@pytest.mark.long
def test_a_run_has_the_rates_of_the_builtin_models(survey):
    data, settings = (survey.events, survey.injections), {"axes": {}, "max_variance": 5}
    priors = {
        name: np.mean(prior) for name, prior in PRIORS.items() if name not in ("alpha", "lamb")
    }
    priors |= {"sigma_chi_eff": 0.2}
    factors = create_factors((200, 100))
    likelihood = Likelihood.from_arrays(
        *data, priors=priors, factors=factors, **settings, **NO_BUILTIN_MODELS
    )
    result = fasttri.sample(likelihood, False, workers=1, chains=2, draws=16)
    assert result.acceptance["hyper walk"] > 0.7  # so the subsets got their own normalisations
    builtin = Likelihood.from_arrays(*data, **settings, **BUILTIN_MODELS).model
    hyper = result.named_hyper(0, 0)
    scales = builtin.compute_rate_per_surface(np.array([0.0, 0.2]), hyper, result.analysis_time)
    expected = np.exp(result.level[0, 0]) * scales
    assert rate_on_grid(result, {"redshift": [0, 0.2]})[0, 0] == pytest.approx(expected, rel=0.005)
    curve = result.distribution("mass_1", thin=16)
    assert np.trapezoid(curve.draws[0, 0], curve.values) == pytest.approx(expected[1], rel=0.02)


FACTOR_SOURCE = """
import pathlib
import fasttri

pathlib.Path(__file__).with_name("imported").touch()

def compute_density(a_1, a_2, power):
    return (power + 1) ** 2 * ((1 - a_1) * (1 - a_2)) ** power

factor = fasttri.Factor(compute_density, ["a_1", "a_2"], {"power": {"log_uniform": (0.1, 4)}})
"""


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("missing.py:factor", "no file"),
        ("missing_module:factor", "ModuleNotFoundError"),
        ("math:pi", "must be a fasttri.Factor"),
        ("math", 'give "module:name"'),
        ("json.py:factor", "another module is named 'json'"),
    ],
)
def test_invalid_import_paths_are_named(reference, message, write_config, tmp_path):
    (tmp_path / "json.py").write_text(FACTOR_SOURCE)
    config = Config.load(write_config(f'[factors]\nspins = "{reference}"'))
    with pytest.raises(FasttriError, match=message):
        config.import_factors()


@pytest.mark.long
def test_commands_import_factors_only_from_a_config(write_config, tmp_path):
    (tmp_path / "slow_spins.py").write_text(FACTOR_SOURCE)
    config = write_config(
        '[model]\nspin_magnitude = "none"\n[factors]\nspins = "slow_spins:factor"\n'
        '[sampler]\nchains = 2\ndraws = 32\nworkers = 2\npool = "spawn"'
    )
    output_directory, marker = tmp_path / "out", tmp_path / "imported"
    assert run_command("run", config, "-o", output_directory).returncode == 0
    marker.unlink()
    assert "--config" in run_command("rehearse", output_directory).stderr
    assert "power" in Result.load(output_directory).hyper and not marker.exists()
    for command in (["report"], ["export", tmp_path / "out.h5"], ["rehearse", "--mocks", 1]):
        process = run_command(command[0], output_directory, *command[1:], "--config", config)
        assert process.returncode == 0, process.stderr
    assert "factors of your own" not in (output_directory / "report.html").read_text()
