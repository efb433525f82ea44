"""The beta distribution of spin magnitudes against SciPy and gwpopulation, and in analyses."""

import numpy as np
import pytest
from popsummary import PopulationResult
from scipy import stats

import fasttri
from fasttri.model.distributions.base import MODELS
from tests.results.runs import fit_catalog

HYPER = {"alpha_chi": 1.6, "beta_chi": 4.1}


def create_model():
    return MODELS["spin_magnitude"]["beta"]("mass_1", {})


@pytest.mark.parametrize(("alpha", "beta"), [(1.6, 4.1), (1, 1), (1.05, 10), (30, 2)])
def test_beta_density_and_sampler_match_scipy(alpha, beta, rng):
    hyper, expected = {"alpha_chi": alpha, "beta_chi": beta}, stats.beta(alpha, beta)
    first, second = rng.random((2, 100))
    density = create_model().compute_density({"a_1": first, "a_2": second}, hyper)
    np.testing.assert_allclose(density, expected.pdf(first) * expected.pdf(second), rtol=1e-9)
    sampler = create_model().create_sampler(hyper, first)
    np.testing.assert_allclose(sampler.compute_quantiles(first), expected.ppf(first), atol=1e-4)


def test_beta_matches_gwpopulation(rng):
    models = pytest.importorskip("gwpopulation.models.spin")
    columns = {"a_1": rng.random(100), "a_2": rng.random(100)}
    expected = models.iid_spin_magnitude_beta(columns, amax=1, **HYPER)
    np.testing.assert_allclose(create_model().compute_density(columns, HYPER), expected, rtol=1e-9)


@pytest.mark.long
def test_beta_works_in_mocks_runs_reports_and_exports(tmp_path):
    truth = fasttri.Truth.from_rate(hyper=HYPER, spin_magnitude="beta")
    mock = fasttri.simulate(truth, 12, 400, 20_000)
    result = fit_catalog(mock, tmp_path, 'spin_magnitude = "beta"\ninteractions = []', draws=16)
    expected = stats.beta(result.hyper["alpha_chi"][..., None], result.hyper["beta_chi"][..., None])
    means = result.moments("a_2", "mass_1", [30]).mean.draws
    np.testing.assert_allclose(means, expected.mean(), atol=5e-4)
    assert "alpha_chi" in fasttri.report(result, truth=truth).read_text()
    exported = PopulationResult(str(fasttri.export(result, tmp_path / "x.h5")), verbose=False)
    (values,), densities = exported.get_rates_on_grids("a_2")
    np.testing.assert_allclose(densities[:, 1:-1], expected.pdf(values[1:-1]).reshape(32, -1), 1e-9)
