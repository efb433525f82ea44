"""The relation between the chirp mass and the component masses."""

from typing import Any


def compute_chirp_mass_per_primary(mass_ratio: Any) -> Any:
    """Return the chirp mass over m1 at `mass_ratio` = m2 / m1; it also holds for ratios above 1."""
    return mass_ratio**0.6 / (1 + mass_ratio) ** 0.2
