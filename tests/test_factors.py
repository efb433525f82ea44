"""Each factor is a normalised density, and each choice of axes has the right Jacobian."""

from functools import partial

import numpy as np
import pytest
from scipy import integrate, special, stats

from fasttri import FasttriError, Likelihood, Triangulation
from fasttri.model.distributions.base import MODELS
from fasttri.model.effective_spin import MAX_SPIN, compute_isotropic_chi_eff_density
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import compute_mass_per_primary, compute_variable
from tests.conftest import mark_long
from tests.oracle import draw_random_state

NODES, WEIGHTS = np.polynomial.legendre.leggauss(200)


def create_model(key, name, mass_variable="mass_1"):
    return MODELS[key][name](mass_variable, {"mass_1": (3, 100), "redshift": (0, 1.9)})


def create_quadrature(low, high):
    return low + (high - low) * (NODES + 1) / 2, WEIGHTS * (high - low) / 2


@pytest.mark.parametrize("name", ["total_mass", "mass_1", "chirp_mass"])
@pytest.mark.parametrize("mass", [6.5, 9, 80])
@pytest.mark.parametrize("slopes", [(3, -8), (-1, -1), (0, 10)])
def test_mass_ratio_integrates_to_one(name, mass, slopes):
    hyper = {"q_cut": 0.7, "alpha_1": slopes[0], "alpha_2": slopes[1]}
    grid = np.linspace(1e-4, 1, 2_000_001)
    min_ratio = np.interp(
        3, grid * mass / compute_mass_per_primary(name, grid), grid
    )  # where m2 = 3
    area = 0
    for low, high in [(min_ratio, max(min_ratio, 0.7)), (max(min_ratio, 0.7), 1)]:
        q, weights = create_quadrature(low, high)
        columns = {"mass_ratio": q, "mass_1": mass / compute_mass_per_primary(name, q) + 0 * q}
        area += weights @ create_model("mass_ratio", "broken_power_law", name).compute_density(
            columns, hyper
        )
    assert area == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "low"),
    [
        (create_model("spin_magnitude", "truncated_gaussian"), 0),
        (create_model("spin_tilt", "gaussian_isotropic"), -1),
    ],
)
def test_spins_integrate_to_one(model, low, rng):
    x, weights = create_quadrature(low, 1)
    columns = dict(zip(model.columns, (grid.ravel() for grid in np.meshgrid(x, x)), strict=True))
    for _ in range(10):
        hyper = draw_random_state(rng, {"mass_1": (3, 9)}, 0)[2]
        density = model.compute_density(columns, hyper)
        assert np.outer(weights, weights).ravel() @ density == pytest.approx(1, abs=1e-9)


def test_mass_and_redshift_distributions_integrate_to_one():
    hyper = {"alpha": 3.4, "lam": 0.05, "mpp": 34, "sigpp": 4, "mmin": 4.5, "delta_m": 5, "lamb": 3}
    mass, z = np.linspace(3, 100, 200_001), np.linspace(0, 1.9, 20_001)
    density = create_model("mass", "power_law_peak").compute_density({"mass_1": mass}, hyper)
    assert integrate.simpson(density, x=mass) == pytest.approx(1, abs=1e-4)
    density = create_model("redshift", "power_law").compute_density({"redshift": z}, hyper)
    assert integrate.simpson(density, x=z) == pytest.approx(1, abs=1e-8)


@pytest.mark.parametrize("ratio", [0.05, 0.4, 0.9, 1.0])
def test_effective_spin_density_matches_draws(ratio, rng):
    aligned = MAX_SPIN * rng.random((2, 200_000)) * rng.uniform(-1, 1, (2, 200_000))
    draws, grid = (aligned[0] + ratio * aligned[1]) / (1 + ratio), np.linspace(-1, 1, 40_001)

    def compute_p_value(assumed):
        density = compute_isotropic_chi_eff_density(grid, np.full_like(grid, assumed))
        cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
        assert cdf[-1] == pytest.approx(1, abs=1e-6)
        return stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue

    assert compute_p_value(ratio) > 1e-3
    assert compute_p_value(ratio / 3) < 1e-4


@pytest.fixture(scope="module")
def everything_found():
    """Injections that are all found, drawn with strongly anisotropic spins."""
    rng, n = np.random.default_rng(5), 1_500_000
    rows = {
        "mass_1": np.exp(rng.uniform(np.log(3), np.log(150), n)),
        "mass_ratio": rng.random(n),
        "redshift": 1.9 * rng.random(n),
    }
    rows["prior"] = 1 / (rows["mass_1"] * np.log(50) * 1.9)
    for body in "12":
        rows[f"a_{body}"] = rng.random(n)
        rows[f"cos_tilt_{body}"] = tilt = np.sqrt(1 + 8 * rng.random(n)) - 2
        rows["prior"] = rows["prior"] * (2 + tilt) / 4
    return rows


RANGES = {
    "total_mass": (10, 90), "mass_1": (8, 60), "chirp_mass": (8, 25),
    "mass_ratio": (0.3, 1), "redshift": (0.1, 1.5), "chi_eff": (-0.5, 0.6),
}  # fmt: skip
HYPER = {
    "q_cut": 0.7, "alpha_1": 1, "alpha_2": -1, "mu_chi": 0.3, "sigma_chi": 0.5, "xi_spin": 0.5,
    "mu_spin": 0.5, "sigma_spin": 1, "alpha": 2, "lam": 0.1, "mpp": 30, "sigpp": 5, "mmin": 4,
    "delta_m": 3, "lamb": 1,
}  # fmt: skip


@pytest.mark.parametrize(
    "names",
    [
        ["redshift"],
        ["chirp_mass", "redshift"],
        ["mass_ratio", "chi_eff"],
        *mark_long(
            ["mass_1", "mass_ratio", "redshift"],
            ["total_mass"],
            ["redshift", "chi_eff", "total_mass"],
            ["chirp_mass", "mass_ratio", "redshift", "chi_eff"],
        ),
    ],
)
def test_with_nothing_missed_n_det_is_the_surfaces_integral(names, everything_found, rng):
    axes, rows = {name: RANGES[name] for name in names}, everything_found
    event = {name: values[:500] for name, values in rows.items()}
    likelihood = Likelihood.from_arrays(
        [event], rows, len(rows["prior"]), 1.0, axes=axes, surface="paper"
    )
    nodes, corners, _ = draw_random_state(rng, axes, 6)
    nodes[:, -1], corners = nodes[:, -1] / 4, corners / 4
    evaluation = likelihood.evaluate(nodes, corners, HYPER)
    vertices = np.vstack(
        [likelihood.model.box.from_unit(likelihood.model.box.corners), nodes[:, :-1]]
    )
    tri = Triangulation(vertices, np.concatenate([corners, nodes[:, -1]]))
    error = np.sqrt(evaluation.selection_variance)
    assert error < 0.015 * evaluation.n_detected
    assert evaluation.n_detected == pytest.approx(np.exp(tri.log_integral()), abs=4 * error)

    # The likelihood sees the same surface as Triangulation, in whatever order the nodes come.
    inside = {
        name: values[likelihood.model.compute_support_mask(event)] for name, values in event.items()
    }
    points = np.column_stack([compute_variable(name, inside) for name in names])
    y = (
        np.exp(tri(points))
        * likelihood.model.compute_base_weights(inside, 1.0)
        * likelihood.model.compute_factor_density(inside, HYPER)
    )
    assert evaluation.event_log_likelihoods[0] == pytest.approx(np.log(y.sum() / 500), abs=1e-9)
    shuffled = likelihood.evaluate(rng.permutation(nodes), corners, HYPER)
    assert shuffled.log_likelihood == pytest.approx(evaluation.log_likelihood, abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"axes": {"mass_1": [3, 9], "total_mass": [6, 9]}}, "count the mass twice"),
        ({"axes": {"mass_ratio": [0, 1]}, "mass_ratio": "power_law"}, "counts a variable twice"),
        (
            {"axes": {"chi_eff": [0, 1]}, "spin_tilt": "gaussian_isotropic"},
            "counts a variable twice",
        ),
        ({"mass_ratio": "none"}, "needs an axis or a factor of mass_ratio"),
        ({"axes": {"mass_1": [3, 9]}, "volumetric": True}, "needs a redshift axis"),
        ({"log_axes": ["redshift"]}, "must start above 0"),
    ],
)
def test_an_invalid_model_is_rejected(model, message):
    with pytest.raises(FasttriError, match=message):
        Population(ModelSettings.parse(model))


@pytest.mark.parametrize("lam", [0, 0.2, 1])
def test_the_mass_distribution_has_its_stated_form(lam):
    hyper = {"alpha": 2.1, "lam": lam, "mpp": 30, "sigpp": 5, "mmin": 4.5, "delta_m": 6}
    mass = np.linspace(4.5, 100, 100_001)[1:]
    rise = np.minimum((mass - 4.5) / 6, 1 - 1e-12)
    power, peak = mass**-2.1, stats.norm.pdf(mass, 30, 5)
    mixture = (1 - lam) * power / power.sum() + lam * peak / peak.sum()
    expected = mixture * special.expit(1 / (1 - rise) - 1 / rise)
    compute_density = partial(create_model("mass", "power_law_peak").compute_density, hyper=hyper)
    assert compute_density({"mass_1": mass}) == pytest.approx(
        expected / np.trapezoid(expected, mass), rel=1e-3
    )
    assert not compute_density({"mass_1": np.array([3.0, 4.5])}).any()
