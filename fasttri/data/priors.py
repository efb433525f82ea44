"""Parameter-estimation priors as densities in the reference columns, up to a constant.

The standard prior is uniform in the two detector-frame masses and in each spin magnitude, and
isotropic in spin direction. In (m1, q, z, a, cos tilt) it is m1 (1 + z)^2 p(z).
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fasttri.data.chirp_mass import compute_chirp_mass_per_primary
from fasttri.data.cosmology import NUMBER_PATTERN, compute_comoving_distance_and_derivative
from fasttri.data.validation import ALIGNED_SPIN_MESSAGE
from fasttri.errors import FasttriError

# A bilby prior on one parameter: its class name and its arguments.
PriorRecord = tuple[str, Mapping[str, Any]]

PRIOR_HINT = (
    'Set prior = "comoving" (uniform in comoving volume and source-frame time, as in the cosmo '
    'files and from O4 on) or prior = "euclidean" (distance squared, as in the nocosmo files).'
)
_COSMOLOGICAL_PRIORS = {
    "UniformSourceFrame": "comoving",
    "UniformComovingVolume": "comoving_volume",
}
_CUSTOM_PRIOR_HINT = "Give these samples as a table with a 'prior' column."


@dataclass(frozen=True)
class Origin:
    """Provenance of posterior samples, as recorded in a file or implied by its format.

    Attributes
    ----------
    label
        Name of the analysis.
    prior, cosmology, mass_frame
        As in `ReadOptions`; None if unknown.
    uniform_in
        Those of "chirp_mass" and "mass_ratio" in which a non-standard prior is uniform.
    error_message
        Reported if neither the file nor the settings specify the prior.
    """

    label: str = ""
    prior: str | None = None
    cosmology: str | None = None
    mass_frame: str | None = None
    uniform_in: tuple[str, ...] = ()
    error_message: str = "the file does not record the prior of its samples."


def compute_prior_density(
    mass_1: np.ndarray,
    q: np.ndarray,
    z: np.ndarray,
    prior: str,
    cosmology: str,
    uniform_in: tuple[str, ...] = (),
) -> np.ndarray:
    """Evaluate a named prior in the reference columns.

    Parameters
    ----------
    mass_1, q, z
        Source-frame primary mass in solar masses, mass ratio and redshift; shape (n,).
    prior, cosmology, uniform_in
        As in `Origin`.

    Returns
    -------
    ndarray of shape (n,)
        The unnormalised density, with lengths in Gpc.
    """
    distance, derivative = compute_comoving_distance_and_derivative(z, cosmology)
    one_plus_z = 1 + z
    if prior == "euclidean":
        redshift_density = (one_plus_z * distance) ** 2 * (distance + one_plus_z * derivative)
    elif prior == "uniform_distance":
        redshift_density = 1e6 * (
            distance + one_plus_z * derivative
        )  # one power of length, not three
    else:
        redshift_density = 4 * np.pi * distance**2 * derivative
    if prior == "comoving":
        redshift_density /= one_plus_z
    density = 1e-9 * mass_1 * one_plus_z**2 * redshift_density
    # The standard prior is Mc (1 + q)^0.4 / q^1.2 in (detector-frame chirp mass, q).
    if "chirp_mass" in uniform_in:
        density /= mass_1 * one_plus_z * compute_chirp_mass_per_primary(q)
    if "mass_ratio" in uniform_in:
        density *= compute_chirp_mass_per_primary(q) ** 2
    return density


def parse_record(text: str) -> PriorRecord:
    """Parse the class name, `alpha` and `cosmology` from a prior's `text`, without eval."""
    class_name = text.partition("(")[0].rpartition(".")[2].strip()
    alpha = re.search(rf"\balpha\s*=\s*{NUMBER_PATTERN}", text)
    cosmology = re.search(r"\bcosmology\s*=\s*(?:['\"](\w+)['\"]|(\w+\(.*))", text, re.DOTALL)
    return class_name, {
        "alpha": alpha and float(alpha[1]),
        "cosmology": cosmology and (cosmology[1] or cosmology[2]),
    }


def identify_distance_prior(records: Mapping[str, PriorRecord]) -> tuple[str | None, Any]:
    """Return the name and cosmology of the distance prior in `records`; None if unknown."""
    for parameter in ("luminosity_distance", "redshift", "comoving_distance"):
        class_name, arguments = records.get(parameter, ("", {}))
        if class_name in _COSMOLOGICAL_PRIORS:
            return _COSMOLOGICAL_PRIORS[class_name], arguments.get("cosmology")
        if (parameter, class_name, arguments.get("alpha")) == (
            "luminosity_distance",
            "PowerLaw",
            2,
        ):
            return "euclidean", None
        if (parameter, class_name) == ("luminosity_distance", "Uniform"):
            return "uniform_distance", None
    return None, None


def identify_mass_prior(records: Mapping[str, PriorRecord]) -> tuple[str, ...]:
    """Return `Origin.uniform_in` for `records`; raise for an unsupported mass or spin prior."""
    class_names = {
        name: class_name for name, (class_name, _) in records.items() if class_name != "Constraint"
    }
    for name, class_name in class_names.items():
        is_spin = name.startswith(("a_", "tilt_", "cos_tilt_", "chi_", "spin_"))
        expected_class = {"a": "Uniform", "tilt": "Sine", "cos_tilt": "Uniform"}.get(name[:-2])
        if name in ("chi_1", "chi_2"):
            raise FasttriError(ALIGNED_SPIN_MESSAGE)
        if is_spin and class_name != expected_class:
            raise FasttriError(
                f"its prior on {name} is {class_name}; fasttri needs spins that are uniform in "
                f"magnitude and isotropic. {_CUSTOM_PRIOR_HINT}"
            )
    mass_classes = {name: class_name for name, class_name in class_names.items() if "mass" in name}
    if mass_classes in ({}, {"mass_1": "Uniform", "mass_2": "Uniform"}):
        return ()
    in_components = {
        "chirp_mass": "UniformInComponentsChirpMass",
        "mass_ratio": "UniformInComponentsMassRatio",
    }
    if mass_classes.keys() == in_components.keys() and all(
        class_name in ("Uniform", in_components[name]) for name, class_name in mass_classes.items()
    ):
        return tuple(name for name in in_components if mass_classes[name] == "Uniform")
    description = ", ".join(f"{class_name} in {name}" for name, class_name in mass_classes.items())
    raise FasttriError(
        f"fasttri does not know its mass prior ({description}). {_CUSTOM_PRIOR_HINT}"
    )
