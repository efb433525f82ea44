"""Distances and volumes in flat cosmologies: astropy's values, tabulated for speed."""

import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version

import numpy as np
from numpy.typing import ArrayLike

from fasttri.errors import FasttriError, suggest_name

# H0 in km/s/Mpc and Omega_m. All but Planck15_LAL, which has no radiation, match astropy.
NAMED_COSMOLOGIES = {
    "Planck15": (67.74, 0.3075),
    "Planck15_LAL": (67.9, 0.3065),
    "Planck18": (67.66, 0.30966),
    "Planck13": (67.77, 0.30712),
    "WMAP9": (69.32, 0.2865),
    "WMAP7": (70.4, 0.272),
    "WMAP5": (70.2, 0.277),
    "WMAP3": (70.1, 0.276),
    "WMAP1": (72.0, 0.257),
}
#: A complete number in the text of a Python call, as in `alpha=np.float64(2e0)`, as a regex group.
NUMBER_PATTERN = (
    r"(?:<Quantity |np\.float\d+\()?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\w.]|,\d)"
)
_FLAT_LAMBDA = {"w": -1, "w0": -1, "wp": -1, "wa": 0, "wz": 0, "ok0": 0}
#: The cosmology of the comoving volume in the population model.
MODEL_COSMOLOGY = "Planck15"
MAX_REDSHIFT = 1000.0
_CELL_COUNT = 2048  # cubic interpolation on this many cells is accurate to 1e-11


def compute_differential_volume(z: ArrayLike, cosmology: str = MODEL_COSMOLOGY) -> np.ndarray:
    """Return the all-sky dV_c/dz at redshift `z`, in Gpc^3.

    Parameters
    ----------
    z
        Redshifts, any shape.
    cosmology
        A named cosmology or a ``FlatLambdaCDM(...)`` string.

    Returns
    -------
    ndarray
        Comoving volume per unit redshift in Gpc^3, with the shape of `z`.
    """
    comoving, derivative = compute_comoving_distance_and_derivative(z, cosmology)
    return 4e-9 * np.pi * comoving**2 * derivative


def compute_luminosity_distance(z: ArrayLike, cosmology: str = MODEL_COSMOLOGY) -> np.ndarray:
    """Return the luminosity distance at redshift `z`, in Mpc.

    Parameters
    ----------
    z
        Redshifts in [0, MAX_REDSHIFT], any shape.
    cosmology
        A named cosmology or a ``FlatLambdaCDM(...)`` string.

    Returns
    -------
    ndarray
        Distances in Mpc, with the shape of `z`.
    """
    z = _validate_range(z, MAX_REDSHIFT, "Redshifts")
    return z * (1 + z) * _get_tables(cosmology).distance_over_z(z)


def compute_redshift(distance: ArrayLike, cosmology: str = MODEL_COSMOLOGY) -> np.ndarray:
    """Return the redshift at the luminosity `distance`, given in Mpc.

    Parameters
    ----------
    distance
        Luminosity distances in Mpc, any shape, from 0 to the distance at MAX_REDSHIFT.
    cosmology
        A named cosmology or a ``FlatLambdaCDM(...)`` string.

    Returns
    -------
    ndarray
        Redshifts, with the shape of `distance`.
    """
    tables = _get_tables(cosmology)
    distance = _validate_range(distance, tables.max_distance, "Luminosity distances in Mpc")
    return distance * tables.z_over_distance(distance / tables.hubble_distance)


def compute_comoving_distance_and_derivative(
    z: ArrayLike, cosmology: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the comoving distance D_c and dD_c/dz at redshift `z`, in Mpc.

    Parameters
    ----------
    z
        Redshifts in [0, MAX_REDSHIFT], any shape.
    cosmology
        A named cosmology or a ``FlatLambdaCDM(...)`` string.

    Returns
    -------
    distance, derivative
        Both in Mpc, with the shape of `z`.
    """
    tables = _get_tables(cosmology)
    z = _validate_range(z, MAX_REDSHIFT, "Redshifts")
    return z * tables.distance_over_z(z), tables.derivative(z)


def normalise_cosmology_name(text: str) -> str:
    """Return the canonical form of a cosmology name or of `FlatLambdaCDM(H0=70, Om0=0.3)`."""
    for name in NAMED_COSMOLOGIES:
        if text.strip().lower() == name.lower():
            return name
    values = _parse_parameters(text)
    if not (values.get("h0", 0) > 1 and 0 < values.get("om0", 0) <= 1):
        raise FasttriError(
            f"unknown cosmology '{text}'. {suggest_name(text, NAMED_COSMOLOGIES)} "
            "Any other is written 'FlatLambdaCDM(H0=70, Om0=0.3)'."
        )
    h0, omega_m = values["h0"], values["om0"]
    is_curved = abs(values.get("ode0", 1 - omega_m) + omega_m - 1) > 0.002  # neutrinos make 0.0015
    if is_curved or any(values.get(key, value) != value for key, value in _FLAT_LAMBDA.items()):
        raise FasttriError(f"the cosmology '{text}' is not flat ΛCDM, which fasttri needs.")
    matching_names = (
        name
        for name, parameters in NAMED_COSMOLOGIES.items()
        if np.allclose(parameters, (h0, omega_m), rtol=1e-6)
    )
    return next(matching_names, f"FlatLambdaCDM(H0={h0}, Om0={omega_m})")


def _parse_parameters(text: str) -> dict[str, float]:
    keys = "|".join(["h0", "om0", "ode0", *_FLAT_LAMBDA])
    pairs = re.findall(
        rf"\b({keys})\s*=\s*(?:{NUMBER_PATTERN}(?!\s*[-+/]|\s*\*\s*\d))?", text, re.I
    )
    for key in (key for key, value in pairs if not value):
        raise FasttriError(f"in the cosmology '{text}', {key} is not a number such as 0.3.")
    return {key.lower(): float(value) for key, value in pairs}


def _validate_range(values: ArrayLike, upper_bound: float, description: str) -> np.ndarray:
    values = np.asarray(values, dtype=float)
    if values.size and not (values.min() >= 0 and values.max() <= upper_bound):
        raise FasttriError(
            f"{description} must lie between 0 and {upper_bound:.4g}; "
            f"got {values.min():.4g} to {values.max():.4g}."
        )
    return values


class _CubicInterpolant:
    """Piecewise cubic interpolant on [0, upper_bound], uniform in ln(1 + x) for O(1) lookup."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], upper_bound: float) -> None:
        self.scale = _CELL_COUNT / np.log1p(upper_bound)
        nodes = (1 + np.polynomial.chebyshev.chebpts1(4)) / 2
        x = np.expm1((nodes[:, None] + np.arange(_CELL_COUNT + 1)) / self.scale)
        self.coefficients = np.polyfit(nodes, function(x), 3)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        position = np.log1p(x) * self.scale
        cell = position.astype(np.intp)
        position -= cell
        value = self.coefficients[0].take(cell)
        for row in self.coefficients[1:]:
            value *= position
            value += row.take(cell)
        return value


class _DistanceTables:
    """Ratios such as D_c/z are stored, as they keep their relative accuracy down to z = 0."""

    def __init__(self, name: str) -> None:
        from astropy import cosmology  # slow to import, and needed only on a cache miss

        if name in cosmology.available:
            model = getattr(cosmology, name)
        else:
            model = cosmology.FlatLambdaCDM(
                *NAMED_COSMOLOGIES.get(name, _parse_parameters(name).values())
            )
        self.hubble_distance = model.hubble_distance.to_value("Mpc")
        self.derivative = _CubicInterpolant(
            lambda z: self.hubble_distance * model.inv_efunc(z), 2 * MAX_REDSHIFT
        )
        self.distance_over_z = _CubicInterpolant(
            lambda z: self._integrate_distance(z) / z, 1.5 * MAX_REDSHIFT
        )
        upper_bound = np.array(MAX_REDSHIFT)
        self.max_distance = float(
            upper_bound * (1 + upper_bound) * self.distance_over_z(upper_bound)
        )
        self.z_over_distance = _CubicInterpolant(
            self._invert_distance, self.max_distance / self.hubble_distance
        )

    def _integrate_distance(self, z: np.ndarray) -> np.ndarray:
        nodes, weights = np.polynomial.legendre.leggauss(40)
        half_width = np.log1p(z) / 2
        z_nodes = np.expm1(half_width[..., None] * (1 + nodes))
        return half_width * ((self.derivative(z_nodes) * (1 + z_nodes)) @ weights)

    def _invert_distance(self, scaled_distance: np.ndarray) -> np.ndarray:
        distance = scaled_distance * self.hubble_distance
        z = np.minimum(scaled_distance, MAX_REDSHIFT)
        for _ in range(12):  # Newton's method
            comoving = z * self.distance_over_z(z)
            z = z - ((1 + z) * comoving - distance) / (comoving + (1 + z) * self.derivative(z))
        return z / distance


@cache
def _get_tables(cosmology: str) -> _DistanceTables:
    from fasttri.kernels.disk_cache import DiskCache  # plain tables load without Numba

    name, disk_cache = normalise_cosmology_name(cosmology), DiskCache(_get_tables.__wrapped__)
    key = name, version("astropy"), np.__version__
    if (tables := disk_cache.load_entry(key)) is None:
        tables = _DistanceTables(name)
        disk_cache.save_entry(key, tables)
    return tables
