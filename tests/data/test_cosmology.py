import numpy as np
import pytest
from astropy import cosmology as astropy
from scipy.integrate import quad

from fasttri.data import cosmology
from fasttri.errors import FasttriError
from tests.data.releases import LAL


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("Planck15", astropy.Planck15),
        ("planck15_lal", LAL),
        ("Planck18", astropy.Planck18),
        ("FlatLambdaCDM(Om0=0.3, H0=70)", astropy.FlatLambdaCDM(70, 0.3)),
    ],
)
def test_distances_agree_with_quadrature(name, model):
    z = np.geomspace(1e-9, 900, 40)
    hubble = model.hubble_distance.value
    comoving = hubble * np.array(
        [quad(model.inv_efunc, 0, x, epsabs=0, epsrel=1e-12)[0] for x in z]
    )
    volume = 4e-9 * np.pi * comoving**2 * hubble * model.inv_efunc(z)
    np.testing.assert_allclose(
        cosmology.compute_luminosity_distance(z, name), comoving * (1 + z), 1e-10
    )
    np.testing.assert_allclose(cosmology.compute_differential_volume(z, name), volume, 1e-10)
    np.testing.assert_allclose(cosmology.compute_redshift(comoving * (1 + z), name), z, 1e-10)


def test_zero_and_any_shape():
    assert cosmology.compute_differential_volume(0.0) == cosmology.compute_redshift(0.0) == 0
    assert cosmology.compute_luminosity_distance(np.ones((2, 3))).shape == (2, 3)


@pytest.mark.parametrize("name", sorted(cosmology.NAMED_COSMOLOGIES.keys() - {"Planck15_LAL"}))
def test_named_parameters_are_astropys(name):
    assert cosmology.normalise_cosmology_name(repr(getattr(astropy, name))) == name


@pytest.mark.parametrize("text", ["Plank15", "LambdaCDM(H0=70, Om0=0.3, Ode0=0.5)"])
def test_unknown_and_curved_cosmologies_are_rejected(text):
    with pytest.raises(FasttriError, match="cosmology"):
        cosmology.normalise_cosmology_name(text)


@pytest.mark.parametrize("z", [-0.1, np.nan, 2000])
def test_redshifts_off_the_table_are_rejected(z):
    with pytest.raises(FasttriError, match="between 0 and 1000"):
        cosmology.compute_differential_volume([0.5, z])
