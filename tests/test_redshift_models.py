"""The built-in redshift models against astropy, SciPy and gwpopulation, and in whole analyses."""

import json

import numpy as np
import pytest
from astropy.cosmology import Planck15
from popsummary import PopulationResult
from scipy.integrate import quad

import fasttri
from fasttri.model.distributions.base import MODELS
from tests.results.runs import fit_catalog

BOUNDS = 0.0, 1.9
HYPER = {"gamma": 2.7, "kappa": 5.6, "z_peak": 1.2}


def create_model():
    return MODELS["redshift"]["madau_dickinson"]("mass_1", {"redshift": BOUNDS})


def compute_evolution(redshift, gamma, kappa, z_peak):
    return (1 + redshift) ** gamma / (1 + ((1 + redshift) / (1 + z_peak)) ** kappa)


def test_madau_dickinson_matches_its_closed_form():
    def compute_density(redshift):
        volume = Planck15.differential_comoving_volume(redshift).value
        return compute_evolution(redshift, **HYPER) * volume / (1 + redshift)

    redshifts = np.linspace(0.01, 1.9, 30)
    expected = compute_density(redshifts) / quad(compute_density, *BOUNDS)[0]
    np.testing.assert_allclose(create_model().compute_marginal(redshifts, HYPER), expected, 1e-6)


def test_madau_dickinson_matches_gwpopulation():
    models = pytest.importorskip("gwpopulation.models.redshift")
    redshifts = np.linspace(0.01, 1.9, 30)
    expected = models.MadauDickinsonRedshift(z_max=1.9)({"redshift": redshifts}, **HYPER)
    # Its Planck15 has no radiation or massive neutrinos, which changes dV/dz by up to 0.4%.
    np.testing.assert_allclose(create_model().compute_marginal(redshifts, HYPER), expected, 5e-3)


@pytest.mark.long
def test_madau_dickinson_works_in_runs_mocks_reports_and_exports(survey, tmp_path):
    model = 'axes = { total_mass = [6, 350] }\nredshift = "madau_dickinson"\n'
    result = fit_catalog(survey, tmp_path, f"{model}support.redshift = [0, 2.5]", draws=16)
    hyper = {name: result.hyper[name] for name in HYPER}
    near, far = (result.rate([30], redshift=z)[..., 0] for z in (0.2, 1.0))
    expected = compute_evolution(1.0, **hyper) / compute_evolution(0.2, **hyper)
    np.testing.assert_allclose(far / near, expected, rtol=1e-9)

    truth = result.truth(0, 0)
    assert len(fasttri.simulate(truth, 3, 50, 1000).events) == 3
    page = fasttri.report(result, truth=truth)
    numbers = json.loads(page.with_name("summary.json").read_text())
    assert (2 / 1.2) ** numbers["kappa"]["truth"] == pytest.approx(expected[0, 0])
    assert numbers["hyperparameters"]["z_peak"]["truth"] == hyper["z_peak"][0, 0]

    exported = PopulationResult(str(fasttri.export(result, tmp_path / "x.h5")), verbose=False)
    (redshifts,), rates = exported.get_rates_on_grids("redshift")
    evolution = compute_evolution(redshifts, *(hyper[name][0, 0] for name in HYPER))
    np.testing.assert_allclose(rates[0] / rates[0, 0], evolution / evolution[0], rtol=1e-9)
