"""The built-in parametric distributions. Each class registers itself under its config value."""

from fasttri.model.distributions import effective_spin, mass, mass_ratio, redshift, spin

__all__ = ["effective_spin", "mass", "mass_ratio", "redshift", "spin"]
