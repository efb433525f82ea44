"""Catalogues of generic point data: arbitrary columns and optional selection effects."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fasttri.data.columns import Columns, Table, convert_to_floats
from fasttri.data.error_context import prefix_errors
from fasttri.data.tables import PointCatalog, PointTable, validate_total_generated
from fasttri.data.validation import check_columns
from fasttri.data.weights import apply_sample_weights, select_found_rows
from fasttri.errors import FasttriError
from fasttri.limits import check_limit

#: The maximum fraction of exact points with one value on an axis. Ten ties are always allowed.
_MAX_TIED_FRACTION = 0.05


def build_point_catalog(
    axes: Sequence[str],
    events: Iterable[Any],
    injections: Any,
    total_generated: float | None,
    factor_columns: Sequence[str] = (),
) -> PointCatalog:
    """Validate the inputs of `Likelihood.from_points` and build their catalogue.

    Parameters
    ----------
    axes, factor_columns
        The modelled columns, which are never interpreted as weights or flags.
    events, injections, total_generated
        See `Likelihood.from_points`.
    """
    modelled, tables = {*axes, *factor_columns}, []
    for name, event in _index_events(axes, events, modelled).items():
        with prefix_errors(f"Event {name}"):
            columns = _parse_columns(axes, event)
            tables.append(
                PointTable(
                    name,
                    apply_sample_weights(columns, _select_unmodelled_columns(columns, modelled)),
                )
            )
    if not tables:
        raise FasttriError("There are no events.")
    _check_ties(axes, tables)
    if injections is None:
        if total_generated is not None:
            raise FasttriError(
                f"total_generated is set to {total_generated}, but there are no injections."
            )
        return PointCatalog(tables, None)
    if "prior" not in _get_column_names(injections) or total_generated is None:
        raise FasttriError(
            "Injections need a normalised `prior` column, and `total_generated`; got the "
            f"columns {list(_get_column_names(injections))} and total_generated={total_generated}."
        )
    with prefix_errors("Injections"):
        columns = _parse_columns(axes, injections)
        columns = select_found_rows(columns, _select_unmodelled_columns(columns, modelled))
        total = validate_total_generated(len(columns["prior"]), total_generated)
    return PointCatalog(tables, PointTable("injections", columns, total))


def _get_column_names(table: Any) -> list[Any]:
    """Return a table's column names; empty for plain arrays and integer-indexed series."""
    if not (hasattr(table, "keys") or getattr(getattr(table, "dtype", None), "names", None)):
        return []
    names = Table.from_source(table).names
    is_series = getattr(table, "ndim", 0) == 1 and hasattr(table, "index")
    return [] if is_series and not all(isinstance(name, str) for name in names) else names


def _index_events(axes: Sequence[str], events: Any, modelled: set[str]) -> dict[str, Any]:
    """Return the events by name, from a list, a mapping, or a table with one row per event."""
    if not np.iterable(events):
        raise FasttriError(
            f"events must be a list, an array or a table; got {type(events).__name__}."
        )
    names = _get_column_names(events)
    if isinstance(events, Mapping) and not set(axes) & set(names):
        check_limit("events", len(events))
        return {str(name): event for name, event in events.items()}
    if names:
        with prefix_errors("events"):
            columns = _read_numeric_columns(axes, events)
            if len({values.shape[:1] for values in columns.values()}) > 1:
                raise FasttriError(
                    "the columns must have one length; got the shapes "
                    f"{ {name: values.shape for name, values in columns.items()} }."
                )
            unmodelled = _select_unmodelled_columns(columns, modelled)
            if (
                columns[axes[0]].ndim == 1
                and apply_sample_weights(
                    ones := {"prior": np.ones(len(columns[axes[0]]))}, unmodelled
                )
                is not ones
            ):
                raise FasttriError(
                    "the table has weights, but every event counts once. Remove the weight columns."
                )
        events = (
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )
    events = list(events)
    check_limit("events", len(events))
    return {str(index): event for index, event in enumerate(events)}


def _read_numeric_columns(axes: Sequence[str], table: Any) -> Columns:
    """Return the axes and the other numeric columns of `table`."""
    names = _get_column_names(table)
    if missing := [axis for axis in axes if axis not in names]:
        raise FasttriError(f"no column '{missing[0]}'. It has: {', '.join(map(str, names))}.")
    return {
        str(name): np.atleast_1d(convert_to_floats(table[name], str(name), physical=False))
        for name in names
        if name in (*axes, "prior") or np.asarray(table[name]).dtype.kind in "fiub"
    }


def _parse_columns(axes: Sequence[str], table: Any) -> Columns:
    if not _get_column_names(table):
        points = convert_to_floats(table, ", ".join(axes), physical=False)
        if points.ndim < 2:
            points = points.reshape((-1, 1) if len(axes) == 1 else (1, -1))
        if points.shape[1:] != (len(axes),):
            raise FasttriError(f"expected values of shape (n, {len(axes)}), not {np.shape(table)}.")
        table = dict(zip(axes, points.T, strict=True))
    columns = _read_numeric_columns(axes, table)
    columns.setdefault("prior", np.ones(len(columns[axes[0]])))
    check_columns(columns, physical=False)
    return columns


def _select_unmodelled_columns(columns: Columns, modelled: set[str]) -> Table:
    return Table.from_source(
        {name: values for name, values in columns.items() if name not in modelled}
    )


def _check_ties(axes: Sequence[str], events: Sequence[PointTable]) -> None:
    """Raise if tied points outweigh the prior cost of a spike in the rate, D + 2 nodes."""
    exact_events = [event.columns for event in events if len(event.columns["prior"]) == 1]
    if not exact_events:
        return
    points = np.array([[columns[axis][0] for axis in axes] for columns in exact_events])
    projections = [(list(axes), points, len(axes) + 2.0)]
    projections += [
        ([a], points[:, [i]], max(10, _MAX_TIED_FRACTION * len(points))) for i, a in enumerate(axes)
    ]
    for names, values, max_count in projections:
        unique_values, counts = np.unique(values, axis=0, return_counts=True)
        if counts.max() > max_count:
            location = ", ".join(
                f"{n} = {x:g}" for n, x in zip(names, unique_values[counts.argmax()], strict=True)
            )
            raise FasttriError(
                f"{counts.max()} exact points are tied at {location}, where the rate would grow "
                "into a spike. If they were rounded, add uniform noise as wide as the rounding "
                "step, or give each as samples that span the step."
            )
