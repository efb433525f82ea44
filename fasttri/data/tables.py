"""Events, injections and the catalogue that holds both. Every mass is source-frame."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fasttri.data.columns import Columns, Table, convert_to_floats, get_standard_name, is_vector
from fasttri.data.duplicates import Fingerprint, compute_fingerprint, find_copies
from fasttri.data.error_context import prefix_errors
from fasttri.data.names import find_name_collisions
from fasttri.data.samples import check_unused_cosmology, convert_samples, read_reference_columns
from fasttri.data.settings import ReadOptions
from fasttri.data.validation import COLUMNS, check_nondegenerate, validate_columns
from fasttri.data.weights import (
    APPLIED_WEIGHT_COLUMN,
    apply_sample_weights,
    mask_missed_injections,
    select_found_rows,
)
from fasttri.errors import FasttriError
from fasttri.limits import check_limit

__all__ = ["COLUMNS", "Catalog", "Event", "Injections"]

_MAX_YEARS = 1e4  # a mock may need a long observing time for its rate
_MAX_UNITLESS_YEARS = 30  # a larger value without a unit is assumed to be in days
_TIME_UNIT_MESSAGE = "analysis_time is {:g}. Give it in years, not seconds or days."


@dataclass(eq=False)
class Event:
    """The posterior samples of one event.

    Attributes
    ----------
    name
        Unique name of the event.
    columns
        Arrays of shape (n_samples,). `columns["prior"]` need not be normalised.
    file, checksum
        The input file, and its SHA-256 once computed.
    label, prior, cosmology
        The analysis, prior and cosmology used for the conversion.
    overruled_prior
        The prior recorded in the file, if the settings override it.
    """

    name: str
    columns: Columns = field(repr=False)
    file: str = ""
    label: str = ""
    prior: str = "column"
    cosmology: str = ""
    overruled_prior: str = ""
    checksum: str = ""

    def __post_init__(self) -> None:
        with prefix_errors(self.file, f"event {self.name}"):
            self.columns = validate_columns(self.columns)

    def __len__(self) -> int:
        return len(self.columns["prior"])

    def apply_weights(self, table: Table) -> Self:
        """Apply the weights in the source `table`, check for degeneracy, and return self."""
        self.columns = apply_sample_weights(self.columns, table)
        check_nondegenerate(self.columns)
        return self

    def check_options(self, options: ReadOptions) -> None:
        """Raise if `options` differ from those that this converted event was read with."""
        with prefix_errors(f"event {self.name}"):
            if not self.cosmology:
                check_unused_cosmology(options.cosmology)
            matches = {
                "label": not options.label or self.label in options.label,
                "prior": options.prior in (None, self.prior.split(",")[0]),
                "cosmology": not self.cosmology or options.cosmology in (None, self.cosmology),
            }
            for key in (key for key, is_match in matches.items() if not is_match):
                raise FasttriError(
                    f"it was prepared with {key} '{getattr(self, key)}'; got "
                    f"{getattr(options, key)!r}. To change that, read the original files again."
                )


@dataclass(eq=False)
class Injections:
    """The found injections.

    Attributes
    ----------
    columns
        Arrays of shape (n_found,). `columns["prior"]` is the normalised draw density.
    total_generated, analysis_time
        Number of injections drawn, found or not, and the observing time in years.
    file, checksum, layout
        The input file, its SHA-256 and its layout.
    found_by
        The detection thresholds, if fasttri applied them.
    runs
        The observing runs covered, if the file records them.
    """

    columns: Columns = field(repr=False)
    total_generated: float
    analysis_time: float
    file: str = ""
    layout: str = "table"
    found_by: str = ""
    runs: Sequence[str] = ()
    checksum: str = ""

    def __post_init__(self) -> None:
        with prefix_errors(self.file or "injections"):
            self.columns = validate_columns(self.columns)
            self.total_generated = validate_total_generated(len(self), self.total_generated)
            self.analysis_time = parse_positive_scalar(self.analysis_time, "analysis_time")
            self.runs = tuple(self.runs)
            check_limit("injections", len(self))
            if self.analysis_time > _MAX_YEARS:
                raise FasttriError(_TIME_UNIT_MESSAGE.format(self.analysis_time))

    def __len__(self) -> int:
        return len(self.columns["prior"])

    @classmethod
    def from_table(
        cls,
        table: Table,
        total_generated: float | None = None,
        analysis_time: float | None = None,
        file: str = "",
        far_threshold: float | None = None,
        extras: bool = False,
    ) -> Self:
        """Build from the found rows of a table in the reference columns.

        Parameters
        ----------
        table, file
            The injections and the path of their file.
        total_generated, analysis_time
            Optional if `table` stores them. `analysis_time` is in years unless it has a unit.
        far_threshold
            False-alarm rate threshold in yr^-1.
        extras
            Whether to keep additional numeric columns.
        """
        with prefix_errors(file or "injections"):
            mask_missed_injections(table)
            columns = read_reference_columns(table)
            columns |= table.read_extra_columns(columns) if extras else {}
            totals = {"total_generated": total_generated, "analysis_time": analysis_time}
            stored = table.read_raw(name for name in totals if name in table)
            total, years = (
                reconcile_total(name, stored.get(name), totals[name]) for name in totals
            )
            times = stored.get("analysis_time"), analysis_time
            if years > _MAX_UNITLESS_YEARS and not any(
                getattr(time, "unit", None) for time in times
            ):
                raise FasttriError(
                    f"{_TIME_UNIT_MESSAGE.format(years)} If it is, attach an astropy unit."
                )
            found = cls(select_found_rows(columns, table, far_threshold), total, years, file)
            check_nondegenerate(found.columns)
        return found


@dataclass(eq=False)
class Catalog:
    """The events of an analysis, and the injections that describe their selection."""

    events: Sequence[Event]
    injections: Injections

    def __post_init__(self) -> None:
        self.events = tuple(self.events)
        if not self.events:
            raise FasttriError("The catalogue has no events.")
        check_limit("events", len(self.events))
        check_limit("samples", sum(map(len, self.events)))
        name, count = Counter(event.name for event in self.events).most_common(1)[0]
        if count > 1:
            raise FasttriError(f"The event {name} occurs {count} times.")
        if any(
            APPLIED_WEIGHT_COLUMN in event.columns for event in self.events
        ):  # only shared columns are stored
            self.events = tuple(
                replace(e, columns={APPLIED_WEIGHT_COLUMN: np.ones(len(e))} | e.columns)
                for e in self.events
            )

    def __repr__(self) -> str:
        return f"Catalog({len(self.events)} events, {len(self.injections):,} found injections)"

    @classmethod
    def from_tables(
        cls,
        events: Iterable[Any] | Mapping[str, Any],
        injections: Any,
        total_generated: float | None = None,
        analysis_time: float | None = None,
        **options: str,
    ) -> Self:
        """Build a catalogue from dicts, pandas frames or astropy tables.

        Parameters
        ----------
        events
            One table per event, in a list or a mapping from names. Additional numeric columns
            are retained.
        injections
            The table of injections.
        total_generated, analysis_time
            Number of injections drawn, and the observing time in years.
        **options
            `prior`, `cosmology` and `mass_frame` as in a config, for samples without a `prior`
            column.
        """
        read_options = ReadOptions.parse(options, "Catalog.from_tables")
        if _is_single_table(events):
            raise FasttriError(
                "events must hold one table per event, in a list or a dict keyed by name; "
                f"got a single table of type {type(events).__name__}."
            )
        if not isinstance(events, Mapping):
            events = {f"event_{index}": table for index, table in enumerate(events)}
        if isinstance(injections, Injections):
            reconcile_total("total_generated", injections.total_generated, total_generated)
            reconcile_total("analysis_time", injections.analysis_time, analysis_time)
        else:
            with prefix_errors("injections"):
                table = Table.from_source(injections)
                injections = Injections.from_table(
                    table, total_generated, analysis_time, extras=True
                )
        parsed_events = [
            _build_event(str(name), rows, read_options) for name, rows in events.items()
        ]
        if errors := find_duplicate_events(
            parsed_events, [compute_fingerprint(e.columns) for e in parsed_events], injections
        ):
            raise FasttriError("\n".join(errors[:10]))
        return cls(parsed_events, injections)

    def get_common_columns(self) -> list[str]:
        """Return the names of the columns that every event has."""
        extra = set.intersection(*(set(event.columns) for event in self.events)) - set(COLUMNS)
        return [*COLUMNS, *sorted(extra)]

    def digests(self) -> dict[str, str]:
        """Return the SHA-256 of the names, rows and totals, independent of the input files."""
        names, found = self.get_common_columns(), self.injections
        found_names = sorted(found.columns)
        return {
            "events": _compute_digest(
                [names, [(event.name, len(event)) for event in self.events]],
                (event.columns[name] for event in self.events for name in names),
            ),
            "injections": _compute_digest(
                [found_names, found.total_generated, found.analysis_time],
                (found.columns[name] for name in found_names),
            ),
        }

    def checksums(self) -> dict[str, str]:
        """Return the SHA-256 of each input file; for a prepared file, of its source files."""
        checksum_by_file: dict[str, str] = {}
        datasets: list[Event | Injections] = [*self.events, self.injections]
        for dataset in datasets:
            if dataset.file:
                dataset.checksum = (
                    dataset.checksum
                    or checksum_by_file.get(dataset.file)
                    or _compute_file_checksum(dataset.file)
                )
                checksum_by_file[dataset.file] = dataset.checksum
        return checksum_by_file


def find_duplicate_events(
    events: Sequence[Event], fingerprints: Sequence[Fingerprint], injections: Injections | None
) -> list[str]:
    """Return an error message per duplicate event, given `fingerprints` before thinning.

    Parameters
    ----------
    events
        The events to compare pairwise.
    fingerprints
        One per event, in the order of `events`.
    injections
        If not None, also compared when their row count equals that of a fingerprint.

    Returns
    -------
    list of str
        One message per pair with colliding names or duplicate samples.
    """
    labels = [f"{event.name} ({event.file})" if event.file else event.name for event in events]
    errors = {
        pair: "may be the same event. Keep one, or give both their long GW names."
        for pair in find_name_collisions([event.name for event in events])
    }
    if injections and len(injections) in {len(fingerprint.keys) for fingerprint in fingerprints}:
        labels.append("the injections")
        fingerprints = [*fingerprints, compute_fingerprint(injections.columns)]
    if fingerprints:
        errors |= dict.fromkeys(
            find_copies(fingerprints), "hold the same samples, or subsets of them. Keep one."
        )
    return [f"{labels[i]} and {labels[j]} {message}" for (i, j), message in errors.items()]


def validate_total_generated(n_found: int, total_generated: Any) -> float:
    """Return `total_generated` as a float; raise if it is less than `n_found`.

    Parameters
    ----------
    n_found
        Number of found injections.
    total_generated
        Number of injections drawn: a scalar or a constant column.

    Returns
    -------
    float
        The validated total.
    """
    total = parse_positive_scalar(total_generated, "total_generated")
    if total < n_found:
        raise FasttriError(
            f"total_generated is {total:g}, fewer than the {n_found:,} found rows. It counts "
            "every injection drawn, found or not."
        )
    return total


def parse_positive_scalar(values: Any, name: str) -> float:
    """Return the positive scalar in `values`, stored once or repeated in the column `name`.

    Parameters
    ----------
    values
        A scalar, or an array of any shape whose entries are all equal.
    name
        Column name, for the unit conversion and error messages.

    Returns
    -------
    float
        A finite value above 0. `FasttriError` is raised otherwise.
    """
    numbers = np.unique(convert_to_floats(values, name))
    number = numbers.item() if numbers.size == 1 else np.nan
    if not 0 < number < np.inf:
        raise FasttriError(f"{name} must be one positive number; got {numbers[:3].tolist()}.")
    return number


def reconcile_total(name: str, stored: Any, given: float | None) -> float:
    """Return the total `name` from `stored` or `given`; raise if both are None or they differ.

    Parameters
    ----------
    name
        'total_generated' or 'analysis_time'.
    stored
        The scalar or constant column in the table, or None.
    given
        The configured value, or None. It must match `stored` to a relative tolerance of 1e-6.

    Returns
    -------
    float
        The stored value if there is one, else `given`.
    """
    values = [parse_positive_scalar(value, name) for value in (stored, given) if value is not None]
    if not values:
        raise FasttriError(f"{name} is missing. Store it with the table, or set {name}.")
    if not np.isclose(values[0], values[-1], rtol=1e-6, atol=0):
        raise FasttriError(f"{name} is set to {values[1]:g}, but the table says {values[0]:g}.")
    return values[0]


def _is_single_table(events: Any) -> bool:
    """Return whether iterating over `events` would give columns or rows instead of tables."""
    if hasattr(events, "keys"):
        return any(get_standard_name(key) for key in events.keys())  # noqa: SIM118
    is_record_array = bool(getattr(getattr(events, "dtype", None), "names", None))
    return is_record_array and is_vector(events.shape) and len(events) > 1


def _build_event(name: str, rows: Any, options: ReadOptions) -> Event:
    if isinstance(rows, Event):
        rows.check_options(options)
        return rows
    with prefix_errors(f"event {name}"):
        table = Table.from_source(rows)
        event = Event(name, **convert_samples(table, options))
        extras = table.read_extra_columns(event.columns)
        if event.prior != "column" or "mass_1_source" in table:
            # These may be detector-frame here, and would be mistaken for source-frame.
            for mass in ("mass_2", "total_mass", "chirp_mass"):
                extras.pop(mass, None)
        event.columns |= extras
        return event.apply_weights(table)


def _compute_digest(header: object, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for values in arrays:
        digest.update(np.ascontiguousarray(values, dtype="<f8").data)
    return digest.hexdigest()


def _compute_file_checksum(file: str) -> str:
    try:
        with open(file, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise FasttriError(f"Could not read {file}: {error.strerror}.") from None


class PointTable(NamedTuple):
    """One event's samples, or the found injections."""

    name: str
    columns: dict[str, np.ndarray]
    total_generated: float | None = None
    analysis_time: None = None


class PointCatalog(NamedTuple):
    """The events and the optional injections of a fit in user-defined coordinates."""

    events: list[PointTable]
    injections: PointTable | None


AnyCatalog = Catalog | PointCatalog
