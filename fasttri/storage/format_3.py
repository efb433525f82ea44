"""The migration of result files before format 4, whose settings lack the terms' priors."""

from typing import Any

_MASS_PRIOR = (2.0, 3.7, 0.0, 0.7)
#: The length, slope, curvature and interaction length of each axis in those formats. They must
#: not follow the defaults.
_AXIS_PRIORS = {
    "mass_1": _MASS_PRIOR,
    "total_mass": _MASS_PRIOR,
    "chirp_mass": _MASS_PRIOR,
    "mass_ratio": (0.6, 5.0, 6.0, 0.5),
    "redshift": (0.63, 4.8, 0.0, 0.63),
    "chi_eff": (1.0, 4.0, 15.0, 0.4),
}
_MARGIN = 0.3
_MIN_MASS_2 = 3.0


def migrate_metadata(metadata: dict[str, Any]) -> None:
    """Add the keys of format 4 to the model settings in `metadata`, in place."""
    model = metadata["settings"]["model"]
    if metadata["kind"] == "population":
        model["min_mass_2"] = _MIN_MASS_2
    if model["surface"] != "additive":
        return
    model["max_uncovered_events"], model["terms"] = "Infinity", {}  # as settings are stored
    for name, stored in metadata["gaussian_terms"].items():
        shape: dict[str, Any] = {"margin": _MARGIN}
        lengths = [_AXIS_PRIORS[axis][3] for axis in name.split(":")]
        if ":" not in name:
            length, slope, curvature, _ = _AXIS_PRIORS[name]
            lengths, shape = [length], {"slope": slope, "curvature": curvature, "stretch": 0.0}
        scale = [stored["median_scale"], stored["scale_width"]]
        # Resuming compares these as JSON, so the keys are in the order of `TermPrior`.
        model["terms"][name] = {
            "scale": scale,
            "lengths": lengths,
            "nodes": stored["nodes"],
        } | shape
