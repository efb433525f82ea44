"""Check that the injections cover the support of the events under the model.

Outside the injections a higher rate does not increase N_det, so the rate is unconstrained.
"""

import logging
from collections.abc import Sequence

import numpy as np

from fasttri.data.tables import AnyCatalog, Event, PointTable
from fasttri.data.validation import COLUMNS, find_constant_columns
from fasttri.data.weights import APPLIED_WEIGHT_COLUMN, resample_systematic
from fasttri.model.base import Model
from fasttri.model.gaps import find_samples_in_empty_cells, list_projections
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import (
    DEFAULT_MIN_MASS_2,
    MASS_AXES,
    SPINS,
    Columns,
    format_ranges,
    select_rows,
)

#: The maximum fraction of an event's samples in the box that may lie outside the injections.
MAX_UNCOVERED_FRACTION = 0.1
#: The same limit for gaps in redshift, since injections are sparse near a survey's horizon.
MAX_HORIZON_FRACTION = 0.3
#: If a larger fraction of any event is outside the injection bounds, such samples are excluded.
MAX_RETAINED_FRACTION = 0.01
#: The number of samples per event that are tested for gaps.
_TEST_SAMPLE_COUNT = 500
#: The number of injections that suffices for the finest cells.
_INJECTION_SUBSET_SIZE = 200_000
#: The draws from the prior at which a factor must vanish for a gap to be harmless.
_PRIOR_TRIAL_COUNT = 8

Ranges = dict[str, tuple[float, float]]


def find_data_errors(model: Model, catalog: AnyCatalog) -> list[str]:
    """Return every reason why `model` cannot be fitted to `catalog`.

    Parameters
    ----------
    model
        The population model.
    catalog
        The events and injections.

    Returns
    -------
    list[str]
        The error messages; empty if the data are valid.
    """
    box = format_ranges(model.get_ranges())
    outside = [
        event for event in catalog.events if not model.compute_support_mask(event.columns).any()
    ]
    errors = [f"Event {event.name} {model.explain_exclusion(event.columns)}" for event in outside]
    if len(outside) == len(catalog.events) > 1:
        errors = [
            f"No event has a sample in the box {box}. Are columns swapped, or in other units "
            "than the box?"
        ]
    if catalog.injections and not model.compute_support_mask(catalog.injections.columns).any():
        errors.append(f"No injection lies in the box {box}.")
    return errors + list(filter(None, [find_coverage_error(model, catalog)]))


def find_coverage_error(model: Model, catalog: AnyCatalog) -> str | None:
    """Return the error message for missing coverage, with its fix, or None.

    Parameters
    ----------
    model
        The population model.
    catalog
        The events and injections.

    Returns
    -------
    str | None
        None if there are no injections, or if they cover the events.
    """
    if not catalog.injections:
        return None
    if error := _find_constant_spin_error(model, catalog) or _find_range_error(model, catalog):
        return error
    # If a subset of the injections has no gap, the full set has none.
    found = catalog.injections.columns
    step = max(len(found["prior"]) // _INJECTION_SUBSET_SIZE, 1)
    subset = {name: values[::step] for name, values in found.items()}
    samples = {event.name: _select_test_samples(model, event.columns) for event in catalog.events}
    error = _find_gap_error(model, samples, subset) and _find_gap_error(model, samples, found)
    if error and model.factors:  # a gap is harmless where a factor is always zero
        return _find_gap_error(model, _select_reachable_samples(model, samples), found)
    return error


def compute_sample_masks(model: Model, catalog: AnyCatalog) -> list[np.ndarray]:
    """Return, for each event, an (n,) mask of the samples that enter the likelihood.

    These are the samples in the box. If more than `MAX_RETAINED_FRACTION` of any event is outside
    the injection bounds, the rate there would diverge, so all such samples are excluded.

    Parameters
    ----------
    model
        The population model.
    catalog
        The events and injections.

    Returns
    -------
    list[np.ndarray]
        One boolean mask per event, in catalog order.
    """
    events: Sequence[Event | PointTable] = catalog.events
    inside = [model.compute_support_mask(event.columns) for event in events]
    injection_bounds = _compute_injection_bounds(model, catalog)
    out_of_bounds = [
        rows & _mask_out_of_bounds(model, e.columns, injection_bounds)
        for e, rows in zip(events, inside, strict=True)
    ]
    fractions = {
        event.name: float(np.average(rows, weights=event.columns.get(APPLIED_WEIGHT_COLUMN)))
        for event, rows in zip(events, out_of_bounds, strict=True)
        if rows.any()
    }
    if max(fractions.values(), default=0) <= MAX_RETAINED_FRACTION:
        return inside
    excess_fractions = {name: x for name, x in fractions.items() if x > MAX_RETAINED_FRACTION}
    logging.getLogger("fasttri").warning(
        "Samples beyond the farthest injections are left out, as nothing constrains the rate "
        f"there: {_format_largest_fractions(excess_fractions)}."
    )
    return [rows & ~excluded for rows, excluded in zip(inside, out_of_bounds, strict=True)]


def _compute_injection_bounds(model: Model, catalog: AnyCatalog) -> Ranges:
    """Return the bounds of the injections in the masses, the redshift and the axes."""
    if not (isinstance(model.settings, ModelSettings) and catalog.injections):
        return {}
    # Injection sets reach the default limit of the secondary mass, but not always a lower one.
    is_lower = "mass_ratio" in model.get_ranges() or model.settings.min_mass_2 < DEFAULT_MIN_MASS_2
    secondary = ["mass_2"] if is_lower else []
    injection_bounds = {}
    for name in dict.fromkeys(["mass_1", "redshift", *secondary, *model.get_ranges()]):
        values = model.compute_variable(name, catalog.injections.columns)
        injection_bounds[name] = values.min(), values.max()
    return injection_bounds


def _mask_out_of_bounds(model: Model, columns: Columns, injection_bounds: Ranges) -> np.ndarray:
    out_of_bounds = np.zeros(len(columns["prior"]), bool)
    for name, (low, high) in injection_bounds.items():
        values = model.compute_variable(name, columns)
        out_of_bounds |= (values < low) | (values > high)
    return out_of_bounds


def _format_largest_fractions(fractions: dict[str, float]) -> str:
    ranked_names = sorted(fractions, key=fractions.__getitem__, reverse=True)
    suffix = f" and {len(ranked_names) - 5} more" if ranked_names[5:] else ""
    return ", ".join(f"{name} ({fractions[name]:.0%})" for name in ranked_names[:5]) + suffix


def _find_constant_spin_error(model: Model, catalog: AnyCatalog) -> str | None:
    """Report a constant spin column, which is valid only under a uniform distribution."""
    settings = model.settings
    if not (isinstance(settings, ModelSettings) and catalog.injections):
        return None
    modelled_spins = [name for name in SPINS if name in settings.axes]
    modelled_spins += ["a_1", "a_2"] * (settings.spin_magnitude != "uniform")
    modelled_spins += ["cos_tilt_1", "cos_tilt_2"] * (settings.spin_tilt != "isotropic")
    tables = {f"event {event.name}": event.columns for event in catalog.events}
    for table_name, columns in (tables | {"the injections": catalog.injections.columns}).items():
        for name in find_constant_columns(columns, modelled_spins):
            return (
                f"{name} is constant in {table_name}, and the model needs rows in which it varies."
            )
    return None


def _find_gap_error(model: Model, test_samples: dict[str, Columns], found: Columns) -> str | None:
    physical = COLUMNS[:-1] if isinstance(model.settings, ModelSettings) else ()
    extra = [name for factor in model.factors for name in factor.columns]
    names, projections = list_projections(model.get_ranges(), [*physical, *extra])
    test_samples = {name: rows for name, rows in test_samples.items() if len(rows["prior"])}
    if not (test_samples and (inside := model.compute_support_mask(found)).any()):
        return None  # `find_data_errors` reports this case
    samples = {
        name: np.concatenate([model.compute_variable(name, rows) for rows in test_samples.values()])
        for name in names
    }
    injections = {name: model.compute_variable(name, found)[inside] for name in names}
    empty = find_samples_in_empty_cells(samples, injections, projections)
    sizes = [len(rows["prior"]) for rows in test_samples.values()]
    event_indices = np.repeat(np.arange(len(sizes)), sizes)
    without_redshift = [projection for projection in projections if "redshift" not in projection]
    for selected, limit in (
        (without_redshift, MAX_UNCOVERED_FRACTION),
        (projections, MAX_HORIZON_FRACTION),
    ):
        in_gaps = (
            sum((empty[projection] for projection in selected), np.zeros(len(event_indices))) > 0
        )
        fractions = np.bincount(event_indices, in_gaps) / sizes
        if fractions.max() > limit:
            gaps = {
                projection: empty[projection] & (fractions > limit)[event_indices]
                for projection in selected
            }
            excess_fractions = {
                name: x for name, x in zip(test_samples, fractions, strict=True) if x > limit
            }
            return (
                f"The injections leave a gap at {_format_largest_gap(samples, gaps)}, so nothing "
                "constrains the rate there. Samples in gaps: "
                f"{_format_largest_fractions(excess_fractions)}. Use more injections, ones "
                "that span the model, or a box that excludes the gap."
            )
    return None


def _select_reachable_samples(model: Model, tables: dict[str, Columns]) -> dict[str, Columns]:
    """Return the rows of `tables` that the user's factors allow, at a few points of the prior."""
    columns = {
        name: np.concatenate([model.compute_variable(name, table) for table in tables.values()])
        for factor in model.factors
        for name in factor.columns
    }
    prior = model.hyperprior
    corners = prior.from_unit(np.array([[1e-3], [1 - 1e-3]]))
    points = [*corners, *prior.draw_points(_PRIOR_TRIAL_COUNT, np.random.default_rng(0))]
    hypers = [model.build_hyper_dict(point) for point in points]
    masks = (
        np.any([factor.compute_density(columns, hyper) > 0 for hyper in hypers], axis=0)
        for factor in model.factors
    )
    ends = np.cumsum([len(table["prior"]) for table in tables.values()])
    parts = zip(tables.items(), np.split(np.all(list(masks), axis=0), ends[:-1]), strict=True)
    return {name: select_rows(table, mask) for (name, table), mask in parts}


def _format_largest_gap(samples: Columns, gaps: dict[tuple[str, ...], np.ndarray]) -> str:
    """Format the bounds of the gap with the most samples per variable."""
    projection = max(gaps, key=lambda projection: gaps[projection].sum() / len(projection))
    bounds = {
        name: np.quantile(samples[name][gaps[projection]], [0.02, 0.98]) for name in projection
    }
    return " with ".join(f"{name} from {a:.3g} to {b:.3g}" for name, (a, b) in bounds.items())


def _select_test_samples(model: Model, columns: Columns) -> Columns:
    """Resample an event's samples in the box to equal weights."""
    rows = np.flatnonzero(model.compute_support_mask(columns))
    if len(rows) > 1:
        weights = (
            columns[APPLIED_WEIGHT_COLUMN][rows]
            if APPLIED_WEIGHT_COLUMN in columns
            else np.ones(len(rows))
        )
        rows = rows[resample_systematic(weights, _TEST_SAMPLE_COUNT)]
    return select_rows(columns, rows)


def _find_range_error(model: Model, catalog: AnyCatalog) -> str | None:
    injection_bounds = _compute_injection_bounds(model, catalog)
    uncovered, uncovered_variables = {}, set()
    for event in catalog.events:
        if not (
            out_of_bounds := _mask_out_of_bounds(model, columns := event.columns, injection_bounds)
        ).any():
            continue
        inside = model.compute_support_mask(columns)
        weights = inside * columns.get(APPLIED_WEIGHT_COLUMN, 1.0)
        if weights[out_of_bounds].sum() > MAX_UNCOVERED_FRACTION * weights.sum():
            uncovered[event.name] = weights[out_of_bounds].sum() / weights.sum()
            uncovered_variables |= {
                n
                for n in injection_bounds
                if _mask_out_of_bounds(model, columns, {n: injection_bounds[n]})[inside].any()
            }
    if not uncovered:
        return None
    bounds = " and ".join(
        f"{name} from {low:.4g} to {high:.4g}" for name, (low, high) in injection_bounds.items()
        if name in uncovered_variables
    )  # fmt: skip
    message = (
        f"The injections cover only {bounds}, so nothing constrains the rate in the rest of the "
        f"box. Samples there: {_format_largest_fractions(uncovered)}."
    )
    is_secondary_bounded = "mass_2" in model.get_ranges()
    if uncovered_variables != {"mass_2"} or is_secondary_bounded:
        box = _compute_covered_box(dict(model.get_ranges()), injection_bounds, uncovered_variables)
        message += f" A box within those ranges is {format_ranges(box)}."
    if "mass_2" in uncovered_variables and not is_secondary_bounded:  # no box has that edge
        has_ratio_axis = "mass_ratio" in model.get_ranges()
        limits = "the lower ends of the mass and the mass ratio" if has_ratio_axis else "min_mass_2"
        message += f" Raise {limits} until it is covered."
    return message


def _compute_covered_box(
    ranges: Ranges, injection_bounds: Ranges, uncovered_variables: set[str]
) -> Ranges:
    box = {}
    for name, (low, high) in ranges.items():
        if name in MASS_AXES and name != "mass_1" and "mass_1" in uncovered_variables:
            # Only a box in the primary mass can follow an edge in the primary mass.
            name, low, high = "mass_1", low / 2 if name == "total_mass" else low, np.inf
        if name in uncovered_variables:
            low, high = max(low, injection_bounds[name][0]), min(high, injection_bounds[name][1])
        box[name] = float(f"{low:.4g}"), float(f"{high:.4g}")
    return box
