"""A toy detector whose posteriors can be sampled exactly.

It measures the signal-to-noise ratio (SNR), the detector-frame chirp mass, the mass ratio,
chi_eff and chi_p, each with Gaussian noise, and detects signals whose measured SNR exceeds a
threshold. Detection depends only on the noisy data, so samples and injections are consistent.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from fasttri.data.cosmology import (
    compute_comoving_distance_and_derivative,
    compute_luminosity_distance,
    compute_redshift,
)
from fasttri.model.variables import Columns, compute_mass_per_primary, compute_variable, select_rows

#: The standard deviation of ln SNR. It models both the binary's orientation and the noise.
_SNR_SCATTER = 0.3
_MIN_MASS_RATIO = 0.01
_MAX_REDSHIFT = 8.0
#: The range of detector-frame chirp masses of the injections, in solar masses.
_CHIRP_MASS_BOUNDS = (1.0, 1500.0)
#: The power-law index of the injection density per unit of ln chirp mass.
_CHIRP_MASS_SLOPE = -0.3
#: The scale of the logistic distribution of ln(distance / detection range) of the injections.
_LOG_DISTANCE_SCALE = 0.55
#: The sampling prior per unit of ln distance is (distance / detection range) to this power.
_PRIOR_POWER = 1.5
#: The noise in chi_p at the threshold SNR. As in real events, most posteriors are near the prior.
_CHI_P_NOISE = 0.45


def _compute_log_detection_range(chirp_mass: np.ndarray) -> np.ndarray:
    """Return ln of the detection range: the distance in Mpc with detection probability 1/2."""
    return np.log(170 * chirp_mass ** (5 / 6) / (1 + (chirp_mass / 90) ** 2) ** 0.7)


def draw_isotropic_spins(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    """Draw `n` pairs of spins, uniform in magnitude and isotropic in direction.

    Parameters
    ----------
    rng
        Random number generator.
    n
        Number of binaries.

    Returns
    -------
    dict of ndarray
        `a_1`, `a_2`, `cos_tilt_1` and `cos_tilt_2`, of shape (n,).
    """
    magnitudes = {f"a_{body}": rng.random(n) for body in (1, 2)}
    return magnitudes | {f"cos_tilt_{body}": rng.uniform(-1, 1, n) for body in (1, 2)}


def convert_to_source_frame(
    chirp_mass: np.ndarray, distance: np.ndarray, density: np.ndarray, other_columns: Columns
) -> dict[str, np.ndarray]:
    """Convert detector-frame parameters to the source-frame reference columns.

    Parameters
    ----------
    chirp_mass, distance
        The detector-frame chirp mass in solar masses and the luminosity distance in Mpc, of shape
        (n,).
    density
        The sampling density in ln `chirp_mass` and ln `distance`, of shape (n,).
    other_columns
        Columns to pass through, including `mass_ratio`.

    Returns
    -------
    dict of ndarray of shape (n,)
        `mass_1`, `redshift`, the transformed density `prior`, and `other_columns`.
    """
    redshift = compute_redshift(np.minimum(distance, compute_luminosity_distance(_MAX_REDSHIFT)))
    mass_1 = (
        chirp_mass
        / (1 + redshift)
        / compute_mass_per_primary("chirp_mass", other_columns["mass_ratio"])
    )
    prior = density * compute_log_coordinate_jacobian(mass_1, redshift)
    return {"mass_1": mass_1, "redshift": redshift, "prior": prior, **other_columns}


def compute_log_coordinate_jacobian(mass_1: np.ndarray, redshift: np.ndarray) -> np.ndarray:
    """Return |d(ln detector-frame chirp mass, ln distance) / d(mass_1, redshift)|.

    Parameters
    ----------
    mass_1
        Source-frame primary masses in solar masses.
    redshift
        Positive redshifts, broadcastable with `mass_1`.

    Returns
    -------
    ndarray
        The Jacobian determinant in inverse solar masses, with the broadcast shape.
    """
    comoving, slope = compute_comoving_distance_and_derivative(redshift, "Planck15")
    return (1 / (1 + redshift) + slope / comoving) / mass_1


def _convert_from_relative_distance(
    chirp_mass: np.ndarray,
    log_relative_distance: np.ndarray,
    density: np.ndarray,
    other_columns: Columns,
) -> dict[str, np.ndarray]:
    """Return the source-frame columns, given ln(distance / detection range)."""
    return convert_to_source_frame(
        chirp_mass,
        np.exp(log_relative_distance + _compute_log_detection_range(chirp_mass)),
        density,
        other_columns,
    )


def draw_injections(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    """Draw `n` injections and return the columns of those that are found.

    The extra column `snr_ratio` is the measured SNR divided by the threshold.

    Parameters
    ----------
    rng
        Random number generator.
    n
        Number of injections generated, before selection.

    Returns
    -------
    dict of ndarray
        Columns of shape (n_found,), with n_found <= n.
    """
    log_relative_distance = rng.logistic(0, _LOG_DISTANCE_SCALE, n)
    # Importance sampling: distant signals are oversampled and downweighted, so that even a small
    # injection set covers the distances of every event's samples.
    detection_probability = ndtr(-log_relative_distance / _SNR_SCATTER)
    accepted = rng.random(n) < np.sqrt(detection_probability)
    log_relative_distance, detection_probability = (
        log_relative_distance[accepted],
        detection_probability[accepted],
    )
    snr_ratio = np.exp(
        -log_relative_distance
        - _SNR_SCATTER * ndtri(detection_probability * (1 - rng.random(len(log_relative_distance))))
    )
    low, high = np.power(_CHIRP_MASS_BOUNDS, _CHIRP_MASS_SLOPE)
    chirp_mass_power = rng.uniform(high, low, len(log_relative_distance))
    mass_ratio = np.sqrt(rng.uniform(_MIN_MASS_RATIO**2, 1, len(log_relative_distance)))
    density = (
        (-_CHIRP_MASS_SLOPE * chirp_mass_power / (low - high))
        * (2 * mass_ratio / (1 - _MIN_MASS_RATIO**2))
        / (
            4
            * _LOG_DISTANCE_SCALE
            * np.cosh(log_relative_distance / (2 * _LOG_DISTANCE_SCALE)) ** 2
        )
        / (4 * np.sqrt(detection_probability))
    )
    other_columns = {
        "mass_ratio": mass_ratio,
        "snr_ratio": snr_ratio,
        **draw_isotropic_spins(rng, len(log_relative_distance)),
    }
    return _convert_from_relative_distance(
        chirp_mass_power ** (1 / _CHIRP_MASS_SLOPE), log_relative_distance, density, other_columns
    )


def simulate_posterior_samples(
    rng: np.random.Generator, source: Columns, n: int
) -> dict[str, np.ndarray]:
    """Simulate the measurement of one found signal, and sample its posterior.

    Parameters
    ----------
    rng
        The random number generator.
    source
        The true parameters: one row of found injections, with the `snr_ratio` column.
    n
        The number of posterior samples.

    Returns
    -------
    dict of ndarray of shape (n,)
        The reference columns of the samples, including `prior`.
    """
    snr_ratio = source["snr_ratio"].item()
    chirp_mass = (compute_variable("chirp_mass", source) * (1 + source["redshift"])).item()
    # The noise levels may depend on the data, but not on the true parameters. A coarse
    # measurement of the chirp mass sets them, and also enters the posterior.
    coarse_noise = 0.3
    coarse_log_mass = rng.normal(np.log(chirp_mass), coarse_noise)
    mass_scale = min(np.exp(coarse_log_mass) / 50, 1.0)
    mass_noise, ratio_noise, chi_eff_noise, chi_p_noise = np.array(
        [0.15 * mass_scale**1.5, 0.3, 0.08 + 0.14 * mass_scale, _CHI_P_NOISE]
    ) / min(snr_ratio, 3)
    fine_log_mass = rng.normal(np.log(chirp_mass), mass_noise)
    observed_ratio = rng.normal(source["mass_ratio"].item(), ratio_noise)
    spin_noises = {"chi_eff": chi_eff_noise, "chi_p": chi_p_noise}
    observed_spins = {
        name: rng.normal(compute_variable(name, source).item(), noise)
        for name, noise in spin_noises.items()
    }

    cdf_bounds = ndtr((np.array([_MIN_MASS_RATIO, 1]) - observed_ratio) / ratio_noise)
    # An observed chi_p outside [0, 1] would otherwise make nearly every proposal fail.
    min_chi_squared = (max(abs(observed_spins["chi_p"] - 0.5) - 0.5, 0) / chi_p_noise) ** 2
    batches: list[Columns] = []
    while sum(len(batch["a_1"]) for batch in batches) < n:
        proposals = draw_isotropic_spins(rng, 4 * n)
        proposals["mass_ratio"] = observed_ratio + ratio_noise * ndtri(
            rng.uniform(cdf_bounds[0], cdf_bounds[1], 4 * n)
        )
        chi_squared = sum(
            ((compute_variable(name, proposals) - observed_spins[name]) / noise) ** 2
            for name, noise in spin_noises.items()
        )
        is_accepted = rng.exponential(size=4 * n) > (chi_squared - min_chi_squared) / 2
        batches.append(select_rows(proposals, is_accepted))
    other_columns = {
        name: np.concatenate([batch[name] for batch in batches])[:n] for name in batches[0]
    }

    precision = coarse_noise**-2 + mass_noise**-2
    mean = (coarse_log_mass / coarse_noise**2 + fine_log_mass / mass_noise**2) / precision
    masses = np.exp(rng.normal(mean, precision**-0.5, n))
    log_relative_distance = rng.normal(
        _PRIOR_POWER * _SNR_SCATTER**2 - np.log(snr_ratio), _SNR_SCATTER, n
    )
    return _convert_from_relative_distance(
        masses, log_relative_distance, np.exp(_PRIOR_POWER * log_relative_distance), other_columns
    )
