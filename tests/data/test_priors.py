"""Priors and Jacobians, checked by integrating samples of each distribution with 1/prior."""

import h5py
import numpy as np
import pytest

from fasttri.data.priors import compute_prior_density
from tests.data.releases import (
    CARTESIAN,
    LAL,
    POLAR,
    create_records,
    write_columns,
    write_injections,
)

N = 400_000
Z_MAX = 1.0


def draw_redshifts(prior, rng):
    """By inverting the CDF, which needs no Jacobian."""
    grid = np.linspace(0, Z_MAX, 4001)
    if prior == "euclidean":
        cumulative = LAL.luminosity_distance(grid).value ** 3
    else:
        shells = np.diff(LAL.comoving_volume(grid).value)
        if prior == "comoving":
            shells /= 1 + (grid[1:] + grid[:-1]) / 2
        cumulative = np.append(0, np.cumsum(shells))
    return np.interp(rng.uniform(0, cumulative[-1], N), cumulative, grid)


def draw_detector_masses(uniform_in, rng):
    if not uniform_in:
        lighter, heavier = np.sort(rng.uniform(5, 90, (2, N)), axis=0)
        return heavier, lighter / heavier
    q, chirp = rng.uniform(0.3, 1, N), rng.uniform(10, 75, N)
    return chirp * (1 + q) ** 0.2 / q**0.6, q


@pytest.mark.parametrize("uniform_in", [(), ("chirp_mass", "mass_ratio")])
@pytest.mark.parametrize("prior", ["comoving", "euclidean", "comoving_volume"])
def test_dividing_by_the_prior_leaves_a_uniform_distribution(prior, uniform_in):
    rng = np.random.default_rng(1)
    z = draw_redshifts(prior, rng)
    detector_mass, q = draw_detector_masses(uniform_in, rng)
    mass = detector_mass / (1 + z)
    weights = 1 / compute_prior_density(mass, q, z, prior, "Planck15_LAL", uniform_in)
    inside = (mass > 20) & (mass < 40) & (q > 0.4) & (z > 0.3)
    weights = weights[inside] / weights[inside].sum()
    for values, middle in ((mass, 30), (q, 0.7), (z, 0.65)):
        offsets = weights * (values[inside] - middle)
        assert abs(offsets.sum()) < 4 * np.sqrt((offsets**2).sum())


def test_worked_example_of_the_two_priors():
    row = np.array([30.0]), np.array([0.8]), np.array([0.5])
    assert compute_prior_density(*row, "comoving", "Planck15_LAL") == pytest.approx(
        7168.15, abs=0.01
    )
    assert compute_prior_density(*row, "euclidean", "Planck15_LAL") == pytest.approx(
        4001.25, abs=0.01
    )


def mark_found(layout, columns, density):
    """The fields that make every row a found one, with `density` in the layout's own terms."""
    n = len(columns["mass1_source"])
    columns = columns | {"gstlal_far": np.zeros(n)}
    if layout == "A":
        columns |= {
            "mixture_weight": columns.pop("weights"),
            "far_gstlal": columns.pop("gstlal_far"),
        }
        return columns | {"sampling_pdf": density}
    if layout != "D":
        return columns | {CARTESIAN if layout == "B" else POLAR: np.log(density)}
    terms = ["mass1_source", "mass2_source_GIVEN_mass1_source", "z"]
    terms += [f"spin{i}_{part}" for i in "12" for part in ("magnitude", "polar_angle")]
    return (
        columns | {"z": columns["redshift"]} | {f"lnpdraw_{t}": np.log(density) / 7 for t in terms}
    )


@pytest.mark.parametrize("layout", "ABCD")
def test_injection_weights_integrate_a_known_function(layout, tmp_path, load, rows):
    """Two campaigns, to z = 1 and 2, whose fractions of the time and of the draws differ."""
    n, rng = 100_000, np.random.default_rng(2)
    deep = np.arange(n) < n // 4
    lighter, heavier = np.sort(rng.uniform(10, 50, (2, n)), axis=0)
    columns = {"mass1_source": heavier, "mass2_source": lighter}
    columns["redshift"] = rng.uniform(0, 1 + deep)
    columns["weights"] = np.where(deep, 0.5 / 0.25, 0.5 / 0.75)
    density = 2 / 40**2 / (1 + deep)
    for i in "12":
        if layout in "AB":  # uniform in the unit ball
            direction = rng.normal(size=(3, n))
            spin = direction / np.linalg.norm(direction, axis=0) * rng.uniform(size=n) ** (1 / 3)
            columns |= {f"spin{i}{axis}": part for axis, part in zip("xyz", spin, strict=True)}
            density = density * 3 / (4 * np.pi)
        else:  # uniform in magnitude and in both angles
            columns[f"spin{i}_magnitude"] = rng.uniform(size=n)
            columns[f"spin{i}_polar_angle"] = rng.uniform(0, np.pi, n)
            density = density / np.pi / (2 * np.pi if layout == "C" else 1)
    write_injections(tmp_path / "inj.hdf", layout, mark_found(layout, columns, density), total=n)
    write_columns(tmp_path / "event.h5", rows)

    found = load("event.h5", injections="inj.hdf").injections
    m1, q, z, a_1, a_2, c_1, c_2, prior = found.columns.values()
    terms = (m1 > 20) * (q > 0.5) * (z < 1) * z * (a_1 * a_2) ** 2 * (1 + c_1) * c_2**2 / prior
    exact = 30 * 0.5 * 0.5 / 9 * 2 * 2 / 3
    assert terms.sum() / found.total_generated == pytest.approx(exact, abs=4 * terms.std() / n**0.5)
    assert terms.std() / n**0.5 < 0.02 * exact


@pytest.mark.parametrize(
    ("layout", "stored"),
    [("A", 6.14421e-6), ("B", np.exp(-12)), ("C", np.exp(-16.528209)), ("D", np.exp(-12.852455))],
)
def test_worked_example_of_one_injection(layout, stored, tmp_path, load, rows):
    row = {"mass1_source": 30, "mass2_source": 24, "redshift": 0.5, "weights": 0.8}
    row |= {"spin1x": 0.3, "spin1y": 0, "spin1z": 0.4, "spin2x": 0, "spin2y": 0.24, "spin2z": -0.18}
    row |= {"spin1_magnitude": 0.5, "spin1_polar_angle": np.arccos(0.8)}
    row |= {"spin2_magnitude": 0.3, "spin2_polar_angle": np.arccos(-0.6)}
    columns = mark_found(layout, {key: np.array([value]) for key, value in row.items()}, [stored])
    write_injections(tmp_path / "inj.hdf", layout, columns)
    with h5py.File(tmp_path / "event.h5", "w") as file:
        file["samples"] = create_records(rows)
    found = load("event.h5", injections="inj.hdf").injections
    expected = [30, 0.8, 0.5, 0.5, 0.3, 0.8, -0.6, 1.13702e-4 * 1.8]
    assert np.ravel(list(found.columns.values())) == pytest.approx(expected, rel=1e-5)
