"""Each popsummary convention encodes one population, whose rates are known in closed form."""

import h5py
import numpy as np
import pytest
from popsummary import PopulationResult

import fasttri
from fasttri import FasttriError
from fasttri.results.overlay import Overlay
from fasttri.results.popsummary_grids import FORMAT
from fasttri.results.rates import rate_on_grid

MASSES = np.linspace(4, 80, 153)
REDSHIFTS = np.linspace(1e-3, 1.5, 300)
LOCAL_RATES = np.array([[11.0], [17.0], [26.0]])
EXPONENTS = np.array([[3.4], [2.1], [2.8]])
DENSITY = np.tile(MASSES**-1.5 / np.trapezoid(MASSES**-1.5, MASSES), (3, 1))
POWER_LAW = {"lamb": EXPONENTS}


def compute_power_law(redshift):
    return LOCAL_RATES * (1 + redshift) ** EXPONENTS


def compute_madau_dickinson(redshift):
    return compute_power_law(redshift) * (1 + 2.0**-5) / (1 + ((1 + redshift) / 2) ** 5)


TOTAL_RATE = {"redshift": (REDSHIFTS, compute_power_law(REDSHIFTS))}


@pytest.fixture
def create_overlay(tmp_path):
    def create(hyperparameters, grids, attributes=None, **metadata):
        path = tmp_path / "published.h5"
        file = PopulationResult(str(path), hyperparameters=list(hyperparameters), verbose=False)
        file.set_hyperparameter_samples(np.hstack(list(hyperparameters.values())))
        for key, (positions, rates) in grids.items():
            file.set_rates_on_grids(key, key, positions, np.ones((3, len(positions))))
            with h5py.File(path, "a") as raw_file:  # popsummary would reject some of the shapes
                group = raw_file["posterior/rates_on_grids"][key]
                del group["rates"]
                group["rates"] = rates
                group.attrs.update((attributes or {}).get(key, {}))
        for key, value in metadata.items():
            file.set_metadata(key, value)
        return Overlay(path)

    return create


@pytest.mark.parametrize("redshift", [0.2, 0.9])
@pytest.mark.parametrize("total_rate", [{}, TOTAL_RATE])
@pytest.mark.parametrize(
    ("key", "positions", "rates"),
    [
        ("mass_1", MASSES, LOCAL_RATES * DENSITY),
        ("log_mass_1", np.log(MASSES), LOCAL_RATES * DENSITY * MASSES),
        ("rate_vs_mass_1_at_z0-2", MASSES, compute_power_law(0.2) * DENSITY),
    ],
)
def test_rate_conventions(create_overlay, key, positions, rates, total_rate, redshift):
    curve = create_overlay(POWER_LAW, {key: (positions, rates)} | total_rate).get_rate_curve(
        "mass_1", redshift
    )
    np.testing.assert_allclose(curve.values, MASSES)
    np.testing.assert_allclose(curve.draws[0], compute_power_law(redshift) * DENSITY)


@pytest.mark.parametrize("slope_name", ["gamma", "lamb"])
def test_redshift_grid_gives_the_evolution(create_overlay, slope_name):
    grids = {
        "mass_1": (MASSES, LOCAL_RATES * DENSITY),
        "redshift": (REDSHIFTS, compute_madau_dickinson(REDSHIFTS)),
    }
    overlay = create_overlay({slope_name: EXPONENTS, "z_peak": np.ones((3, 1))}, grids)
    expected = compute_madau_dickinson(1.0) * DENSITY
    np.testing.assert_allclose(overlay.get_rate_curve("mass_1", 1.0).draws[0], expected, rtol=1e-3)
    with pytest.raises(FasttriError, match=r"z = 1\.8"):
        overlay.get_rate_curve("mass_1", 1.8)


def test_declared_densities_are_scaled_to_rates(create_overlay):
    grids = {
        "log_mass_1": (np.log(MASSES), DENSITY * MASSES),
        "redshift": (REDSHIFTS, (1 + REDSHIFTS) ** EXPONENTS),
    }
    hyperparameters = POWER_LAW | {"log_rate": np.log(LOCAL_RATES)}
    overlay = create_overlay(hyperparameters, grids, probability_density=True)
    for name, expected in {
        "mass_1": compute_power_law(0.2) * DENSITY,
        "redshift": compute_power_law(REDSHIFTS),
    }.items():
        np.testing.assert_allclose(overlay.get_rate_curve(name, 0.2).draws[0], expected)


def test_draws_follow_their_index_map(create_overlay):
    grids = {"mass_1": (MASSES, (LOCAL_RATES * DENSITY)[[2, 0]])} | TOTAL_RATE
    overlay = create_overlay(
        POWER_LAW, grids, {"mass_1": {"hyperparameter_sample_idx_map": [2, 0]}}
    )
    expected = (compute_power_law(0.5) * DENSITY)[[2, 0]]
    np.testing.assert_allclose(overlay.get_rate_curve("mass_1", 0.5).draws[0], expected)


@pytest.mark.parametrize("total_rate", [{}, TOTAL_RATE])
@pytest.mark.parametrize(
    ("key", "rates", "reason"),
    [
        ("mass_1", DENSITY, "probability density"),
        ("mass_1", (LOCAL_RATES * DENSITY).T, "shape"),
        ("mass_1", np.log(DENSITY), "finite rates"),
        ("primary_mass", LOCAL_RATES * DENSITY, "no known convention"),
        ("dR_dlnm1_at_z_0.2", LOCAL_RATES * DENSITY, "no known convention"),
        ("spectrum", LOCAL_RATES * DENSITY, "no known convention"),
    ],
)
def test_other_grids_are_rejected_by_name(create_overlay, key, rates, reason, total_rate):
    with pytest.raises(FasttriError, match=f"'{key}' .*{reason}"):
        create_overlay(POWER_LAW, {key: (MASSES, rates)} | total_rate).get_rate_curve("mass_1", 0.2)


@pytest.mark.parametrize("scale", [1 / LOCAL_RATES, REDSHIFTS**2])
def test_redshift_grid_that_is_no_total_rate_is_rejected(create_overlay, scale):
    with pytest.raises(FasttriError, match="'redshift' is a density"):
        create_overlay(POWER_LAW, {"redshift": (REDSHIFTS, scale * compute_power_law(REDSHIFTS))})


def test_missing_variable_is_logged(create_overlay, caplog):
    overlay = create_overlay(POWER_LAW, {"p(a)": (MASSES, DENSITY)} | TOTAL_RATE)
    assert overlay.get_rate_curve("mass_1", 0.2) is None
    assert "along mass_1" in caplog.text and "p(a)" in caplog.text


def test_export_of_format_1(create_overlay):
    rates = compute_power_law(0.2) * DENSITY
    overlay = create_overlay(
        {"n_nodes": EXPONENTS},
        {"mass_1": (MASSES, rates), "mass_ratio": (MASSES, DENSITY)} | TOTAL_RATE,
        {
            "mass_1": {"quantity": "rate", "redshift": 0.2},
            "mass_ratio": {"quantity": "density"},
            "redshift": {"quantity": "rate"},
        },
        format=FORMAT,
        format_version=1,
    )
    np.testing.assert_allclose(overlay.get_rate_curve("mass_1", 0.2).draws[0], rates)
    expected = compute_power_law(1.0) * DENSITY
    np.testing.assert_allclose(overlay.get_rate_curve("mass_1", 1.0).draws[0], expected)
    assert overlay.get_rate_curve("mass_ratio", 0.2) is None


def test_export_gives_the_rates_of_its_run(additive, tmp_path):
    overlay = Overlay(fasttri.export(additive, tmp_path / "export.h5"))
    # The export's own redshift, one on its joint grid, and one that is interpolated.
    on_grid = np.linspace(*additive.axes["redshift"], 25)[9]
    for redshift, tolerance in ((0.2, 1e-6), (on_grid, 1e-6), (0.5, 0.02)):
        curve = overlay.get_rate_curve("total_mass", redshift)
        expected = rate_on_grid(additive, {"total_mass": curve.values, "redshift": redshift})
        assert np.median(np.abs(curve.draws.reshape(expected.shape) / expected - 1)) < tolerance
    with pytest.raises(FasttriError, match="shape changes with redshift"):
        overlay.get_rate_curve("mass_1", 0.7)
