"""The induced priors of chi_p, against direct Monte Carlo of isotropic spins."""

import numpy as np
import pytest
from scipy import integrate, stats

from fasttri.model.variables import INDUCED_PRIORS, SPINS
from tests.conftest import mark_long

MAX_SPIN = 0.99
JOINT = ("chi_eff", "chi_p")


def compute_derived_spins(table):
    """Return chi_eff, and chi_p as in Schmidt et al. (2015), whose mass ratio is m1 / m2."""
    m_1, m_2 = 1.0, table["mass_ratio"]
    coefficients = 2 + 1.5 * m_2 / m_1, 2 + 1.5 * m_1 / m_2
    first, second = (
        coefficient * mass**2 * table[f"a_{body}"] * np.sin(np.arccos(table[f"cos_tilt_{body}"]))
        for body, mass, coefficient in zip((1, 2), (m_1, m_2), coefficients, strict=True)
    )
    aligned = m_1 * table["a_1"] * table["cos_tilt_1"] + m_2 * table["a_2"] * table["cos_tilt_2"]
    chi_p = np.maximum(first, second) / (coefficients[0] * m_1**2)
    return {"chi_eff": aligned / (m_1 + m_2), "chi_p": chi_p}


def draw_isotropic_table(rng, mass_ratio, count):
    columns = [*rng.uniform(0, MAX_SPIN, (2, count)), *rng.uniform(-1, 1, (2, count))]
    table = dict(zip(SPINS, columns, strict=True)) | {"mass_ratio": np.full(count, mass_ratio)}
    return table | compute_derived_spins(table)


@pytest.mark.parametrize("names", [("chi_p",), *mark_long(JOINT)])
@pytest.mark.parametrize("mass_ratio", [0.1, 0.6, 1.0])
def test_density_matches_a_histogram_of_isotropic_spins(names, mass_ratio, rng):
    table, bin_count, refinement = draw_isotropic_table(rng, mass_ratio, 400_000), 10, 30
    bounds = [(-MAX_SPIN * (name == "chi_eff"), MAX_SPIN) for name in names]
    counts = np.histogramdd([table[name] for name in names], bin_count, bounds)[0]
    fractions = (np.arange(bin_count * refinement) + 0.5) / (bin_count * refinement)
    grids = np.meshgrid(*(np.interp(fractions, (0, 1), b) for b in bounds), indexing="ij")
    points = {name: grid.ravel() for name, grid in zip(names, grids, strict=True)}
    points["mass_ratio"] = np.full(grids[0].size, mass_ratio)
    density = INDUCED_PRIORS[names].compute_density(points)
    means = density.reshape((bin_count, refinement) * len(names)).mean(axis=(1, 3)[: len(names)])
    expected = counts.sum() * means * np.prod(np.ptp(bounds, axis=1) / bin_count)
    assert expected.sum() == pytest.approx(counts.sum(), rel=1e-3)
    is_filled = expected > 20
    statistic = np.sum((counts - expected)[is_filled] ** 2 / expected[is_filled])
    assert stats.chi2.sf(statistic, is_filled.sum()) > 1e-3


@pytest.mark.long
@pytest.mark.parametrize(("chi_p", "mass_ratio"), [(0.01, 0.9), (0.3, 0.4), (0.95, 1.0)])
def test_joint_density_integrates_to_the_marginal(chi_p, mass_ratio):
    table = {"chi_p": np.array([chi_p]), "mass_ratio": np.array([mass_ratio])}

    def compute_density(chi_eff):
        return INDUCED_PRIORS[JOINT].compute_density(table | {"chi_eff": np.array([chi_eff])})[0]

    actual = integrate.quad(compute_density, -1, 1, points=[0], limit=200, epsabs=1e-7)[0]
    assert actual == pytest.approx(INDUCED_PRIORS["chi_p",].compute_density(table)[0], rel=1e-5)


@pytest.mark.parametrize("names", [("chi_p",), *mark_long(JOINT)])
@pytest.mark.parametrize("mass_ratio", [0.3, 0.9])
def test_redrawn_components_keep_the_derived_spins_and_stay_isotropic(names, mass_ratio, rng):
    table = draw_isotropic_table(rng, mass_ratio, 20_000)
    components = INDUCED_PRIORS[names].draw_components(table, rng.random((4, 20_000)))
    redrawn = table | dict(zip(SPINS, components, strict=True))
    redrawn |= compute_derived_spins(redrawn)
    for name in names:
        np.testing.assert_allclose(redrawn[name], table[name], atol=1e-6)
    reference = draw_isotropic_table(rng, mass_ratio, 40_000)
    for low, high in ((0, 0.2), (0.2, 1)):
        masks = [(low < t["chi_p"]) & (t["chi_p"] < high) for t in (redrawn, reference)]
        for name in (*SPINS, "chi_eff"):
            assert stats.ks_2samp(redrawn[name][masks[0]], reference[name][masks[1]]).pvalue > 3e-4
