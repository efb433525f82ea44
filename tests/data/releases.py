"""Writers of files in the collaboration's layouts. They use astropy, and nothing of fasttri."""

from pathlib import Path

import h5py
import numpy as np
from astropy.cosmology import FlatLambdaCDM
from scipy.interpolate import CubicSpline

LAL = FlatLambdaCDM(67.9, 0.3065)
YEAR = 31_557_600
CARTESIAN = "lnpdraw_mass1_source_mass2_source_redshift_spin1x_spin1y_spin1z_spin2x_spin2y_spin2z"
POLAR = (
    "lnpdraw_mass1_source_mass2_source_redshift_spin1_magnitude_spin1_polar_angle_"
    "spin1_azimuthal_angle_spin2_magnitude_spin2_polar_angle_spin2_azimuthal_angle"
)
SEMIANALYTIC = "semianalytic_observed_phase_maximized_snr_net"
_SPLINES = {}


def draw_rows(n, seed=0):
    """Physical rows in the reference columns, without a prior."""
    uniform = np.random.default_rng(seed).uniform
    return {
        "mass_1": uniform(20, 50, n),
        "mass_ratio": uniform(0.4, 1, n),
        "redshift": uniform(0.1, 1, n),
        "a_1": uniform(0.01, 0.99, n),
        "a_2": uniform(0.01, 0.99, n),
        "cos_tilt_1": uniform(-1, 1, n),
        "cos_tilt_2": uniform(-1, 1, n),
    }


def _get_distance_spline(cosmology):
    if (key := repr(cosmology)) not in _SPLINES:
        z = np.linspace(0, 3, 1501)
        _SPLINES[key] = CubicSpline(z, cosmology.luminosity_distance(z).to_value("Mpc"))
    return _SPLINES[key]


def add_prior(rows, prior="comoving", cosmology=LAL):
    """`rows` as a gwpopulation table, with lengths in Gpc."""
    z = rows["redshift"]
    if prior == "euclidean":
        distance = _get_distance_spline(cosmology)
        density = distance(z) ** 2 * distance(z, 1) / 1e9
    else:
        volume = 4 * np.pi * cosmology.differential_comoving_volume(z).to_value("Gpc3/sr")
        density = volume / (1 + z) if prior == "comoving" else volume
    return rows | {"prior": rows["mass_1"] * (1 + z) ** 2 * density}


def create_event_rows(event):
    """A gwpopulation table that only an event of this name has."""
    return add_prior(draw_rows(200, seed=list(event.encode())))


def create_pe_columns(rows, cosmology=LAL):
    """`rows` under the names of PESummary and bilby, where mass_1 is detector-frame."""
    m1, q, z = rows["mass_1"], rows["mass_ratio"], rows["redshift"]
    return rows | {
        "mass_1": m1 * (1 + z),
        "mass_2": m1 * q * (1 + z),
        "mass_1_source": m1,
        "mass_2_source": m1 * q,
        "luminosity_distance": _get_distance_spline(cosmology)(z),
        "tilt_1": np.arccos(rows["cos_tilt_1"]),
        "tilt_2": np.arccos(rows["cos_tilt_2"]),
        "cos_tilt_1_infinity_only_prec_avg": -rows["cos_tilt_1"],
        "log_prior": -m1,
    }


def create_records(columns, padding=0):
    """A record array, with `padding` more fields that nobody should read."""
    fields = [(name, np.asarray(values).dtype) for name, values in columns.items()]
    fields += [(f"unused_{index}", float) for index in range(padding)]
    table = np.zeros(len(next(iter(columns.values()))), fields)
    for name, values in columns.items():
        table[name] = values
    return table


def format_o3_name(event, flavour="cosmo"):
    return f"IGWN-GWTC3p0-v2-{event}_PEDataRelease_mixed_{flavour}.h5"


def format_o4_name(event):
    return f"IGWN-GWTC4p0-1a206db3d_721-{event}-combined_PEDataRelease.hdf5"


def write_pesummary(path, analyses, analytic=None, padding=0, cosmology=LAL):
    """`analyses` maps labels to rows; `analytic` maps parameters to the text of their priors."""
    with h5py.File(path, "w") as file:
        file["history/creator"] = [b"tests"]
        file["version/pesummary"] = [b"1.0"]
        for label, rows in analyses.items():
            file[f"{label}/posterior_samples"] = create_records(
                create_pe_columns(rows, cosmology), padding
            )
            for name, text in (analytic or {}).items():
                file[f"{label}/priors/analytic/{name}"] = np.array([text], dtype="S")
    return path


def write_gwtc1(path, rows, labels=("IMRPhenomPv2_posterior", "Overall_posterior", "prior")):
    names = {
        "m1_detector_frame_Msun": "mass_1",
        "m2_detector_frame_Msun": "mass_2",
        "luminosity_distance_Mpc": "luminosity_distance",
        "spin1": "a_1",
        "spin2": "a_2",
        "costilt1": "cos_tilt_1",
        "costilt2": "cos_tilt_2",
    }
    with h5py.File(path, "w") as file:
        for label in labels:
            columns = create_pe_columns(
                rows if label == "Overall_posterior" else draw_rows(5, seed=99)
            )
            file[label] = create_records({name: columns[key] for name, key in names.items()})
    return path


def write_columns(path, columns):
    with h5py.File(path, "w") as file:
        file.update(columns)
    return path


def create_injection_columns(layout, rows, found, weights):
    """The fields of a layout. `rows["prior"] * weights` is the density they were drawn from."""
    m1, n = rows["mass_1"], len(rows["mass_1"])
    rng = np.random.default_rng(5)
    columns = {"mass1_source": m1, "mass2_source": m1 * rows["mass_ratio"]}
    columns["z" if layout == "D" else "redshift"] = rows["redshift"]
    cartesian = polar = rows["prior"] * weights / m1 / (2 * np.pi) ** 2
    for i in "12":
        a, theta, phi = rows[f"a_{i}"], np.arccos(rows[f"cos_tilt_{i}"]), rng.uniform(0, 6.28, n)
        cartesian, polar = cartesian / a**2, polar * np.sin(theta)
        if layout != "C":
            columns[f"spin{i}x"] = a * np.sin(theta) * np.cos(phi)
            columns[f"spin{i}y"] = a * np.sin(theta) * np.sin(phi)
            columns[f"spin{i}z"] = a * np.cos(theta)
        if layout in "CD":
            columns[f"spin{i}_magnitude"], columns[f"spin{i}_polar_angle"] = a, theta
            columns[f"spin{i}_azimuthal_angle"] = phi
    # A third of the rows is semianalytic, and the others are seen by one of two searches.
    search_index = np.arange(n) % 3 if layout != "D" else 1 + np.arange(n) % 2
    snr = np.where(found, 11.0, 9.0)
    fars = [np.where(search_index == 1, np.where(found, 0.5, 2.0), np.inf)]
    fars.append(np.where(search_index == 2, np.where(found, 0.01, 30.0), np.nan))
    if layout == "A":
        return columns | {
            "sampling_pdf": cartesian,
            "mixture_weight": weights,
            "name": np.array([b"o1", b"o2", b"o3"])[
                np.where(search_index == 0, np.arange(n) % 2, 2)
            ],
            "optimal_snr_net": np.where(search_index == 0, snr, 50.0),
            "ifar_gstlal": 1 / fars[0],
            "ifar_pycbc_bbh": 1 / fars[1],
        }
    columns |= {"weights": weights, "lnpdraw_inclination": np.full(n, -0.7)}
    if layout == "D":
        terms = ["mass1_source", "mass2_source_GIVEN_mass1_source", "z"]
        terms += [f"spin{i}_{part}" for i in "12" for part in ("magnitude", "polar_angle")]
        for numerator, term in enumerate(terms, 1):
            columns[f"lnpdraw_{term}"] = np.log(polar * (2 * np.pi) ** 2) * numerator / 28
        for i in "12":
            columns[f"lnpdraw_spin{i}_azimuthal_angle"] = np.full(n, -np.log(2 * np.pi))
        columns["observed_phase_maximized_snr_net"] = np.full(n, 50.0)
        return columns | {"gstlal_far": fars[0], "cwb-bbh_far": fars[1]}
    columns |= {CARTESIAN: np.log(cartesian)} if layout == "B" else {POLAR: np.log(polar)}
    columns |= {SEMIANALYTIC: np.where(search_index == 0, snr, 0.0)}
    columns["estimated_optimal_snr_net"] = np.full(n, 50.0)
    return columns | {"o3_gstlal_far": fars[0], "o4a_cwb-bbh_far": fars[1]}


def write_injections(path: Path, layout, columns, total=1e6, years=2.0, padding=0):
    with h5py.File(path, "w") as file:
        if layout == "A":
            group = file.create_group("injections")
            group.update(columns)
            group.attrs.update(total_generated=total, analysis_time_s=years * YEAR)
            return path
        file["events"] = create_records(columns, padding)
        searches = [name.removesuffix("_far") for name in columns if name.endswith("_far")]
        file.attrs.update(total_generated=total, total_analysis_time=years * YEAR)
        file.attrs["searches"] = np.array(searches, dtype="S") if layout == "C" else searches
        if layout == "D":
            file.attrs.update(gps_start=1366933504, gps_end=1366933504 + 23846400)
    return path


def assert_same_rows(columns, expected, rtol=1e-8):
    for name, values in expected.items():
        np.testing.assert_allclose(columns[name], values, rtol=rtol, atol=1e-14, err_msg=name)
