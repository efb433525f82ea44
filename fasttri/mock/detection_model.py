"""A survey's detection probability, estimated from its found injections.

Parameters are arrays of shape (4, n), in the coordinates of `compute_observables`.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates
from scipy.special import ndtr

from fasttri.data.cosmology import compute_luminosity_distance
from fasttri.mock.detector import (
    compute_log_coordinate_jacobian,
    convert_to_source_frame,
    draw_isotropic_spins,
)
from fasttri.model.population import Population
from fasttri.model.variables import Columns, compute_variable

#: The grid over (ln chirp mass, ln distance): its step, the smoothing width in steps, and the
#: Monte Carlo trials per cell.
_GRID_STEP, _SMOOTHING_WIDTH, _TRIALS_PER_CELL = 0.04, 2.5, 4
#: The threshold is fitted to sources whose density per ln distance is distance to this power.
_VOLUME_POWER = 3.0
#: The smoothing width of the threshold along ln chirp mass, in grid steps.
_THRESHOLD_SMOOTHING_WIDTH = 4.0
#: The minimum width of a threshold in ln distance, and the probability far beyond it. The latter
#: bounds p_det / E[D] where the injections have a heavier tail than the threshold.
_MIN_THRESHOLD_WIDTH, _PROBABILITY_FLOOR = 0.02, 0.003


def compute_observables(columns: Columns) -> np.ndarray:
    """Return ln detector-frame chirp mass, ln distance, q and chi_eff, with shape (4, n)."""
    redshift = np.maximum(columns["redshift"], 1e-6)
    log_coordinates = np.log(
        [
            compute_variable("chirp_mass", columns) * (1 + redshift),
            compute_luminosity_distance(redshift),
        ]
    )
    return np.vstack([log_coordinates, columns["mass_ratio"], compute_variable("chi_eff", columns)])


class DetectionThreshold(NamedTuple):
    """The detection probability D(x) = Φ((offset - gradient · x) / width) of noisy data x.

    Attributes
    ----------
    gradient, offset, width
        The coefficients of D. `gradient` has shape (4,).
    noise_variance
        The variance of `gradient` · x at fixed true parameters.
    """

    gradient: np.ndarray
    offset: float
    width: float
    noise_variance: float

    def compute_probability(self, observed: np.ndarray) -> np.ndarray:
        """Return D at the `observed` parameters."""
        return _PROBABILITY_FLOOR + ndtr((self.offset - self.gradient @ observed) / self.width)

    def compute_mean_probability(self, parameters: np.ndarray) -> np.ndarray:
        """Return E[D], the mean of D over the noise, at the true `parameters`."""
        total_width = np.sqrt(self.width**2 + self.noise_variance)
        return self._replace(width=total_width).compute_probability(parameters)


class DetectionModel:
    """The unnormalized detection probability p_det, for p(q) ~ q^2 and isotropic spins.

    Parameters
    ----------
    found
        The columns of the found injections within the bounds of `model`.
    model
        Defines the bounds.
    """

    def __init__(self, found: Columns, model: Population) -> None:
        rng, observables = np.random.default_rng(0), compute_observables(found)
        log_mass, log_distance, _, spin = observables
        # Aligned spins increase the detection range. Regress that out, to tabulate chi_eff = 0.
        regressors = np.vstack([spin, spin * log_mass, log_mass ** np.arange(4)[:, None]])
        self._spin_coefficients = np.linalg.lstsq(regressors.T, log_distance)[0][:2]
        log_coordinates = self._remove_spin_effect(observables)
        self._grid_origin = log_coordinates.min(axis=1, keepdims=True) - 10 * _GRID_STEP
        edges = [
            np.arange(low, high + 10 * _GRID_STEP, _GRID_STEP)
            for low, high in zip(self._grid_origin[:, 0], log_coordinates.max(1), strict=True)
        ]
        jacobian = compute_log_coordinate_jacobian(
            found["mass_1"], np.maximum(found["redshift"], 1e-6)
        )
        weights = found["mass_ratio"] ** 2 * jacobian / found["prior"]
        detected = np.histogram2d(log_coordinates[0], log_coordinates[1], edges, weights=weights)[0]
        self._log_masses, log_distances = (axis_edges[1:] - _GRID_STEP / 2 for axis_edges in edges)
        cell_centers = np.meshgrid(self._log_masses, log_distances, indexing="ij")
        masses, distances = np.exp(
            np.repeat(np.reshape(cell_centers, (2, -1)), _TRIALS_PER_CELL, axis=1)
        )
        other_columns = draw_isotropic_spins(rng, len(masses)) | {
            "mass_ratio": rng.power(3, len(masses))
        }
        inside = model.compute_support_mask(
            convert_to_source_frame(masses, distances, masses, other_columns)
        )
        covered = inside.reshape(*detected.shape, -1).mean(axis=2)
        detected, covered = (
            gaussian_filter(grid, _SMOOTHING_WIDTH) for grid in (detected, covered)
        )
        self._probability = detected / np.maximum(covered, 0.01)
        self._fit_detection_range(log_distances)

    def _fit_detection_range(self, log_distances: np.ndarray) -> None:
        """Match p_det = Φ((ln range - ln distance) / scatter) by moments, at each chirp mass."""
        # Under that form, ln distance of the detections is a Gaussian minus an exponential.
        density = self._probability * np.exp(_VOLUME_POWER * (log_distances - log_distances[-1]))
        total = density.sum(axis=1)
        is_filled = total > 0
        density = density[is_filled] / total[is_filled, None]
        mean = density @ log_distances
        variance = density @ log_distances**2 - mean**2
        mean, variance = (
            gaussian_filter1d(
                np.interp(self._log_masses, self._log_masses[is_filled], moment),
                _THRESHOLD_SMOOTHING_WIDTH,
                mode="nearest",
            )
            for moment in (mean, variance)
        )
        scatter_variance = np.maximum(variance - _VOLUME_POWER**-2, 0)
        log_range = mean + 1 / _VOLUME_POWER - _VOLUME_POWER * scatter_variance
        self._range_table = log_range, np.gradient(mean, _GRID_STEP), scatter_variance

    def _remove_spin_effect(self, parameters: np.ndarray) -> np.ndarray:
        """Return (ln chirp mass, ln distance) of an equally detectable binary with chi_eff = 0."""
        (constant, slope), (log_mass, log_distance, _, spin) = self._spin_coefficients, parameters
        return np.array([log_mass, log_distance - spin * (constant + slope * log_mass)])

    def compute_probability(self, parameters: np.ndarray) -> np.ndarray:
        """Return p_det at the true `parameters`, up to a constant factor."""
        grid_coordinates = (self._remove_spin_effect(parameters) - self._grid_origin) / _GRID_STEP
        return map_coordinates(self._probability, grid_coordinates - 0.5, order=1)

    def fit_threshold(self, parameters: np.ndarray, covariance: np.ndarray) -> DetectionThreshold:
        """Return the threshold whose E[D] approximates p_det near the mass of one binary.

        Parameters
        ----------
        parameters
            The binary, of shape (4,). Only its chirp mass is used.
        covariance
            The (4, 4) covariance of its noise.
        """
        log_mass, (constant, slope) = parameters[0], self._spin_coefficients
        log_range, mass_slope, scatter_variance = (
            np.interp(log_mass, self._log_masses, column) for column in self._range_table
        )
        gradient = np.array([-mass_slope, 1.0, 0.0, -constant - slope * log_mass])
        noise_variance = gradient @ covariance @ gradient
        width = np.sqrt(max(scatter_variance - noise_variance, _MIN_THRESHOLD_WIDTH**2))
        offset = log_range - mass_slope * log_mass
        return DetectionThreshold(gradient, offset, width, noise_variance)
