"""Read the grids of a popsummary file as merger rates.

The format does not say what a grid holds, so each known convention is recognised by its key and
metadata, and checked against the grid's normalisation.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from popsummary import PopulationResult

from fasttri.errors import FasttriError
from fasttri.io.hdf5 import check_format
from fasttri.io.overwrite import detect_file_kind
from fasttri.model.variables import BINARY_VARIABLES

#: The format identifier and version of fasttri's exports.
FORMAT, FORMAT_VERSION = "fasttri popsummary export", 2
#: Keys of rate grids without a `quantity` attribute, and the variable of each.
_RATE_KEYS = {name: name for name in ("mass_1", "mass_2", "mass_ratio", "redshift")}
_RATE_KEYS |= {"log_mass_1": "mass_1", "log_mass_2": "mass_2", "rate_vs_redshift": "redshift"}
#: In such a key, z0-2 stands for z = 0.2.
_KEY_WITH_REDSHIFT = re.compile(r"rate_vs_(mass_1|mass_ratio)_at_z(\d+(?:-\d+)?)")
_NORMALIZATION_TOLERANCE = 0.05
#: A redshift grid that starts within this distance of a redshift is taken to include it.
REDSHIFT_TOLERANCE = 0.02


class UnsupportedGridError(FasttriError):
    """A grid cannot be read as a rate. The message continues a sentence about the grid."""


class RateGrid(NamedTuple):
    """A one-dimensional rate grid of a popsummary file.

    Attributes
    ----------
    key, name
        The grid's key in the file, and its variable.
    values
        Shape (n_values,). The grid points.
    rates
        Shape (n_draws, n_values). In Gpc^-3 yr^-1 per unit of `name`; along redshift, the total
        rate.
    redshift
        The redshift of the rates; None if `name` is "redshift".
    sample_indices
        Shape (n_draws,). The hyperparameter sample of each draw.
    """

    key: str
    name: str
    values: np.ndarray
    rates: np.ndarray
    redshift: float | None
    sample_indices: np.ndarray


def is_popsummary(path: Path) -> bool:
    """Return whether a file has popsummary's grids."""
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with h5py.File(path) as file:
        return "posterior/rates_on_grids" in file


def _decode_names(names: Any) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else str(name) for name in np.ravel(names)]


def _is_normalized(values: np.ndarray, rates: np.ndarray) -> bool:
    """Return whether every draw integrates to 1, as a polyline or as pixelpop's step function."""
    integrals = np.trapezoid(rates, values), rates[:, 1:] @ np.diff(values)
    return any(np.allclose(integral, 1, atol=_NORMALIZATION_TOLERANCE) for integral in integrals)


def _is_total_rate(redshifts: np.ndarray, rates: np.ndarray) -> bool:
    """Return False for p(z), for R(z) / R(0), and for a rate times the comoving volume element."""
    if _is_normalized(redshifts, rates):
        return False
    if redshifts[0] > REDSHIFT_TOLERANCE:
        return True
    median = np.median(rates, axis=0)
    vanishes = median[0] < 0.03 * np.interp(0.2, redshifts, median)
    return not (vanishes or np.allclose(rates[:, 0], 1, atol=_NORMALIZATION_TOLERANCE))


class GridReader:
    """Reads the posterior grids of the popsummary file at `path`."""

    def __init__(self, path: Path) -> None:
        self.is_export = detect_file_kind(path) == FORMAT
        with h5py.File(path) as file:
            if self.is_export:
                check_format(file, FORMAT, FORMAT_VERSION)
            #: The variables of each grid, by its key.
            self.parameters = {
                key: _decode_names(grid.attrs.get("parameters", key))
                for key, grid in file["posterior/rates_on_grids"].items()
            }
        self._file = PopulationResult(str(path), verbose=False)
        self._metadata = self._file.get_metadata()
        self._hyperparameters = _decode_names(self._metadata.get("hyperparameters", []))

    @property
    def has_evolving_shape(self) -> bool:
        """Whether the file's model lets another variable's distribution change with redshift."""
        if self._metadata.get("surface") == "additive":
            interactions = _decode_names(self._metadata.get("interactions", []))
            return any("redshift" in name.split(":") for name in interactions)
        return any("redshift" in names and len(names) > 1 for names in self.parameters.values())

    def _read_hyperparameter(self, name: str, indices: np.ndarray) -> np.ndarray | None:
        """Return the (draws, 1) samples of `name` at `indices`, or None if the file lacks it."""
        if name not in self._hyperparameters:
            return None
        column = self._hyperparameters.index(name)
        return self._file.get_hyperparameter_samples()[indices, column, None]

    def read_exponents(self, indices: np.ndarray) -> np.ndarray | None:
        """Return `lamb` of a rate that grows as (1 + z)^lamb; None for any other evolution."""
        if "z_peak" in self._hyperparameters:  # Madau-Dickinson, where `lamb` holds at low z only
            return None
        return self._read_hyperparameter("lamb", indices)

    def _read_local_rates(self, indices: np.ndarray) -> np.ndarray | None:
        if self.has_evolving_shape:  # pixelpop's `log_rate` is then an integral over redshift
            return None
        log_rates = self._read_hyperparameter("log_rate", indices)
        if log_rates is None:
            return self._read_hyperparameter("rate", indices)
        return np.exp(log_rates)

    def read_grid(self, key: str) -> RateGrid:
        """Return the one-dimensional grid `key` as a rate, or raise `UnsupportedGridError`."""
        positions, rates, attributes = self._file.get_rates_on_grids(key, return_attributes=True)
        has_densities = bool(self._metadata.get("probability_density", False))
        name, redshift = self._identify_grid(key, attributes, has_densities)
        values, rates = np.squeeze(positions), np.atleast_2d(rates)
        if values.ndim != 1 or rates.shape[1:] != values.shape:
            raise UnsupportedGridError(
                f"has rates of shape {rates.shape} at positions of shape {positions.shape}; "
                "expected (draws, n) and (1, n)"
            )
        if not (np.all(np.diff(values) > 0) and np.all(np.isfinite(rates) & (rates >= 0))):
            raise UnsupportedGridError("needs ascending positions and finite rates of at least 0")
        indices = self._get_sample_indices(attributes, len(rates))
        grid = RateGrid(key, name, values, rates, redshift, indices)
        if "exact_at_redshift" in attributes:  # an export of format 2
            redshift = float(attributes["exact_at_redshift"])
            exponents = self._read_hyperparameter("lamb", indices)
            assert exponents is not None
            return grid._replace(rates=rates * (1 + redshift) ** exponents, redshift=redshift)
        if "quantity" in attributes:
            return grid
        if name == "redshift":
            is_rate = not has_densities and _is_total_rate(values, rates)
            return grid if is_rate else self._create_power_law(grid)
        grid = self._scale_density(grid, has_densities)
        if key.startswith("log_"):
            return grid._replace(values=np.exp(values), rates=grid.rates / np.exp(values))
        return grid

    def _identify_grid(
        self, key: str, attributes: dict[str, Any], has_densities: bool
    ) -> tuple[str, float | None]:
        """Return the variable of a grid and the redshift at which it holds."""
        (quantity,) = _decode_names(attributes.get("quantity", "rate"))
        if quantity != "rate":
            raise UnsupportedGridError(f"has quantity = '{quantity}', not 'rate'")
        if match := _KEY_WITH_REDSHIFT.fullmatch(key):
            return match[1], float(match[2].replace("-", "."))
        if key in BINARY_VARIABLES and ("quantity" in attributes or has_densities):
            name = key
        elif key in _RATE_KEYS and not (key.startswith("log_") and "quantity" in attributes):
            name = _RATE_KEYS[key]
        else:
            raise UnsupportedGridError(
                f"follows no known convention; the known keys are {', '.join(_RATE_KEYS)}, "
                "rate_vs_mass_1_at_z0-2 and rate_vs_mass_ratio_at_z0-2"
            )
        return name, None if name == "redshift" else float(attributes.get("redshift", 0.0))

    def _get_sample_indices(self, attributes: dict[str, Any], draw_count: int) -> np.ndarray:
        indices: Any = attributes.get("hyperparameter_sample_idx_map")
        if np.ndim(indices) != 1:
            samples = self._file.get_hyperparameter_samples() if self._hyperparameters else None
            indices = np.arange(draw_count if samples is None else len(samples))
        indices = np.asarray(indices, int)
        if len(indices) != draw_count:
            raise UnsupportedGridError(
                f"has {draw_count} draws for {len(indices)} hyperparameter samples, and no "
                "hyperparameter_sample_idx_map that matches them"
            )
        return indices

    def _scale_density(self, grid: RateGrid, has_densities: bool) -> RateGrid:
        """Multiply a declared probability density by the local rate; return a rate unchanged."""
        is_normalized = _is_normalized(grid.values, grid.rates)
        if not has_densities:
            if is_normalized:
                raise UnsupportedGridError(
                    "integrates to 1 in every draw, so it is a probability density and not a rate"
                )
            return grid
        if not is_normalized:
            raise UnsupportedGridError("is marked as a probability density but is not normalised")
        local_rates = self._read_local_rates(grid.sample_indices)
        if local_rates is None:
            raise UnsupportedGridError(
                "is a probability density, and no 'log_rate' or 'rate' gives the rate at z = 0"
            )
        return grid._replace(rates=grid.rates * local_rates, redshift=0.0)

    def _create_power_law(self, grid: RateGrid) -> RateGrid:
        """Replace a redshift grid that is no total rate with R(0) (1 + z)^lamb."""
        local_rates = self._read_local_rates(grid.sample_indices)
        exponents = self.read_exponents(grid.sample_indices)
        if local_rates is None or exponents is None:
            raise UnsupportedGridError(
                "is a density or is normalised at z = 0, and no power law of 'lamb' with "
                "'log_rate' or 'rate' gives the total rate"
            )
        return grid._replace(rates=local_rates * (1 + grid.values) ** exponents)

    def read_joint_grid(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Return an export's values, redshifts and (draws, values, redshifts) rates along `name`.

        It is None unless `name` and the redshift are the only axes of the exported run.
        """
        key = f"{name}_and_redshift"
        if not (self.is_export and key in self.parameters):
            return None
        positions, rates = self._file.get_rates_on_grids(key)
        values, redshifts = map(np.unique, positions)
        return values, redshifts, rates.reshape(-1, len(values), len(redshifts))
