"""Conversion of posterior samples, in either mass frame, to the reference columns."""

import re
from typing import Any

import numpy as np

from fasttri.data.chirp_mass import compute_chirp_mass_per_primary
from fasttri.data.columns import Columns, Table, is_event_id
from fasttri.data.cosmology import MODEL_COSMOLOGY, compute_redshift, normalise_cosmology_name
from fasttri.data.priors import PRIOR_HINT, Origin, compute_prior_density
from fasttri.data.settings import ReadOptions
from fasttri.data.validation import ALIGNED_SPIN_MESSAGE, COLUMNS, check_columns
from fasttri.data.weights import mask_zero_weights
from fasttri.errors import FasttriError

PLAIN_TABLE_ORIGIN = Origin(error_message="the table has no 'prior' column.")
#: Observed distances exceed this value in Mpc, and almost never exceed it in Gpc.
_MIN_MEAN_DISTANCE = 20.0
ALIGNED_SPIN_PATTERN = re.compile(r"chi_?(1|eff)|(spin|chi|s|a)_?1_?z", re.IGNORECASE)
_CARTESIAN_SPINS = [f"spin_{body}{axis}" for body in "12" for axis in "xyz"]


def convert_samples(
    table: Table, options: ReadOptions, origin: Origin = PLAIN_TABLE_ORIGIN
) -> dict[str, Any]:
    """Convert posterior samples to the reference columns and evaluate their prior.

    Parameters
    ----------
    table
        The samples. Its `row_mask` is set, so zero-weight rows are not validated or returned.
    options, origin
        The user's settings, and the metadata recorded in the file.

    Returns
    -------
    dict
        Keyword arguments of `Event`: `columns` and the provenance fields.
    """
    if options.label and not origin.label:
        raise FasttriError(f"label is {options.label}, but this file format has no labels.")
    _check_single_event(table)
    _check_tilt_columns(table)
    mask_zero_weights(table)
    if origin is PLAIN_TABLE_ORIGIN and ("prior" in table or "ln_prior" in table):
        origin = _infer_prior_column_origin(table)
    frame, prior = origin.mass_frame or options.mass_frame, options.prior or origin.prior
    if prior is None:
        raise FasttriError(f"{origin.error_message} {PRIOR_HINT}")
    fields: dict[str, Any] = {"label": origin.label, "prior": prior}
    if origin.prior not in (None, prior):
        fields["overruled_prior"] = origin.prior
    if prior == "column":
        if frame == "detector" and "mass_1_source" not in table:
            raise FasttriError("a 'prior' column needs source-frame masses in the table.")
        check_unused_cosmology(options.cosmology)
        return fields | {"columns": read_reference_columns(table)}
    if origin.prior == "column":
        frame = frame or "source"
    cosmology = normalise_cosmology_name(options.cosmology or origin.cosmology or "Planck15_LAL")
    columns = _compute_physical_columns(
        table, frame, cosmology, prefer_distance=bool(options.cosmology)
    )
    mass_1, q, z = (columns[name] for name in COLUMNS[:3])
    columns["prior"] = compute_prior_density(mass_1, q, z, prior, cosmology, origin.uniform_in)
    if origin.uniform_in:
        fields["prior"] += f", uniform in {' and '.join(origin.uniform_in)}"
    return fields | {"columns": columns, "cosmology": cosmology}


def check_unused_cosmology(cosmology: str | None) -> None:
    """Raise if `cosmology` is set for samples with a prior column, where it can have no effect."""
    if cosmology not in (None, MODEL_COSMOLOGY):
        raise FasttriError(
            f"cosmology = '{cosmology}' has no effect on samples with stored redshifts and "
            f"'prior' column, and the population model always uses {MODEL_COSMOLOGY}. Remove "
            "cosmology, or set it only for the files or events with a named prior."
        )


def _infer_prior_column_origin(table: Table) -> Origin:
    """Assume gwpopulation's convention, unless the table resembles a sampler's output."""
    has_source_suffix = any(str(name).lower().endswith("_source") for name in table.names)
    if "redshift" in table and not ("mass_1" in table and has_source_suffix):
        return Origin(prior="column")
    return Origin(
        error_message="it has masses in two frames or no column 'redshift', so it is unclear "
        "what its "
        f"'prior' is a density in. Set prior = \"column\" if that is {', '.join(COLUMNS[:-1])} "
        "in the source frame; otherwise name the prior."
    )


def read_reference_columns(table: Table) -> Columns:
    """Read the reference columns of a `table` that has a prior column.

    No column is derived from others, because the prior would need an unknown Jacobian.
    """
    _check_tilt_columns(table)
    if _needs_cartesian_spins(table):
        raise FasttriError(
            "it has Cartesian spins, but a 'prior' column must be a density in a_1, a_2, "
            "cos_tilt_1 and cos_tilt_2. Add these columns, and convert 'prior' to match."
        )
    names = list(COLUMNS)
    if "mass_1_source" in table:
        names[0] = "mass_1_source"
    if "ln_prior" in table and "prior" not in table:
        names[-1] = "ln_prior"
    columns = dict(zip(COLUMNS, table.read(names).values(), strict=True))
    if "ln_prior" in names:
        with np.errstate(over="ignore"):
            columns["prior"] = np.exp(columns["prior"])
    check_columns(columns, row_mask=table.row_mask)
    return columns


def _check_single_event(table: Table) -> None:
    if "total_generated" in table:
        raise FasttriError("it holds injections, not the samples of an event.")
    for name in filter(is_event_id, table.names):
        ids = np.ravel(table.fetch([name])[name]).tolist()
        if 1 < len(set(map(str, ids))) < len(ids):  # unique ids are sample indices
            raise FasttriError(
                f"by column '{name}', its rows belong to several events. Use one table per "
                "event, or drop the column if they are one."
            )


def _needs_cartesian_spins(table: Table) -> bool:
    has_polar_spins = "a_1" in table and ("tilt_1" in table or "cos_tilt_1" in table)
    return not has_polar_spins and ("spin_1x" in table or "spin_1y" in table)


def _check_tilt_columns(table: Table) -> None:
    if not ("tilt_1" in table or "cos_tilt_1" in table or _needs_cartesian_spins(table)):
        for name in filter(ALIGNED_SPIN_PATTERN.fullmatch, map(str, table.names)):
            raise FasttriError(
                f"it has '{name}', but no 'cos_tilt_1' or 'tilt_1'. So {ALIGNED_SPIN_MESSAGE}"
            )
        if "a_1" in table:
            raise FasttriError(
                f"no column 'cos_tilt_1' or 'tilt_1'. Perhaps {ALIGNED_SPIN_MESSAGE}"
            )


def _find_mass_columns(table: Table, frame: str | None) -> dict[str, list[str]]:
    """Return the names of the two mass columns for each available frame."""
    if frame is None and "mass_1_source" not in table and "mass_1_detector" not in table:
        if "mass_1" in table or "chirp_mass" in table:
            raise FasttriError(
                "the frame of its masses is unclear: mass_1 is detector-frame in PESummary and "
                'bilby, and source-frame in gwpopulation. Set mass_frame = "detector" or '
                '"source", or name the column mass_1_detector or mass_1_source.'
            )
        table.read_raw(["mass_1_source"])
    names_by_frame = {}
    for candidate_frame in ("detector", "source"):
        name_pairs = [
            (f"mass_1_{candidate_frame}", "mass_ratio"),
            (f"mass_1_{candidate_frame}", f"mass_2_{candidate_frame}"),
        ]
        if candidate_frame == frame:
            name_pairs += [("mass_1", "mass_ratio"), ("mass_1", "mass_2")]
            name_pairs += [("chirp_mass", "mass_ratio")]
        for first, second in name_pairs:
            if first in table and second in table:
                names_by_frame[candidate_frame] = [first, second]
                break
    if not names_by_frame:
        table.read_raw(["mass_1_source" if "mass_1_source" in table else "mass_1", "mass_ratio"])
    return names_by_frame


def _compute_physical_columns(
    table: Table, frame: str | None, cosmology: str, prefer_distance: bool
) -> Columns:
    """Return the seven variables. If `prefer_distance`, a distance overrides a stored redshift."""
    mass_names = _find_mass_columns(table, frame)
    # Distances and detector-frame masses are measured; a stored redshift depends on a cosmology
    # that some releases misstate.
    distance_names = [name for name in ("luminosity_distance", "log_distance") if name in table][:1]
    if "detector" in mass_names and distance_names:
        selected_frame, input_names = "detector", distance_names
    else:
        selected_frame = "source" if "source" in mass_names else "detector"
        input_names = distance_names if prefer_distance or "redshift" not in table else []
        if "redshift" in table or not input_names:
            input_names = [*input_names, "redshift"]
    inputs = table.read([*mass_names[selected_frame], *input_names, *_get_spin_names(table)])
    check_columns(inputs, row_mask=table.row_mask)
    mass, ratio_or_mass_2 = (inputs[name] for name in mass_names[selected_frame])
    q = ratio_or_mass_2 if "mass_ratio" in inputs else ratio_or_mass_2 / mass
    if "chirp_mass" in inputs:
        mass = mass / compute_chirp_mass_per_primary(q)
    z = _compute_redshift(inputs, cosmology)
    if selected_frame == "detector":
        mass = mass / (1 + z)
    elif len(input_names) == 2:  # the detector-frame mass is invariant
        mass = mass * (1 + inputs["redshift"]) / (1 + z)
    columns = {"mass_1": mass, "mass_ratio": q, "redshift": z} | _compute_polar_spins(inputs)
    check_columns(columns, row_mask=table.row_mask)
    return columns


def _compute_redshift(columns: Columns, cosmology: str) -> np.ndarray:
    if "log_distance" in columns:
        distance = np.exp(columns["log_distance"])
    elif "luminosity_distance" in columns:
        distance = columns["luminosity_distance"]
    else:
        return columns["redshift"]
    if distance.mean() < _MIN_MEAN_DISTANCE:
        raise FasttriError(
            f"its mean distance is {distance.mean():.3g}, which suggests Gpc, but the unit is "
            "Mpc. Convert it, or give the redshift instead."
        )
    return compute_redshift(distance, cosmology)


def _get_spin_names(table: Table) -> list[str]:
    if _needs_cartesian_spins(table):
        return _CARTESIAN_SPINS
    tilts = [
        name if name in table and f"cos_{name}" not in table else f"cos_{name}"
        for name in ("tilt_1", "tilt_2")
    ]
    return ["a_1", "a_2", *tilts]


def _compute_polar_spins(columns: Columns) -> Columns:
    """Return the magnitudes and tilt cosines, from the columns that `_get_spin_names` lists."""
    spins: Columns = {}
    for body in "12":
        if f"spin_{body}x" in columns:
            x, y, z = (columns[f"spin_{body}{axis}"] for axis in "xyz")
            magnitude = np.sqrt(x**2 + y**2 + z**2)
            # A zero spin has no direction, and counts as aligned.
            cosine = np.divide(z, magnitude, out=np.ones_like(z), where=magnitude > 0)
        elif f"tilt_{body}" in columns:
            magnitude, cosine = columns[f"a_{body}"], np.cos(columns[f"tilt_{body}"])
        else:
            magnitude, cosine = columns[f"a_{body}"], columns[f"cos_tilt_{body}"]
        spins |= {f"a_{body}": magnitude, f"cos_tilt_{body}": cosine}
    return spins
