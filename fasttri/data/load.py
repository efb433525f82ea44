"""Loading of a catalogue from the [data] table."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from fasttri.data.duplicates import Fingerprint, compute_fingerprint
from fasttri.data.error_context import collect_errors
from fasttri.data.names import find_event_name
from fasttri.data.selection import (
    Selection,
    check_run_coverage,
    collect_data_warnings,
    thin_event,
    thin_injections,
)
from fasttri.data.settings import DataSettings, FileGroup
from fasttri.data.sources import (
    find_matching_files,
    is_prepared_file,
    list_event_sources,
    read_injections,
)
from fasttri.data.tables import Catalog, Event, Injections, find_duplicate_events
from fasttri.errors import FasttriError
from fasttri.limits import check_limit

_MAX_REPORTED_ERRORS = 10  # in one error; `fasttri check` lists them all


@dataclass
class LoadResult:
    """The inputs that were loaded, and the messages about those that were not."""

    events: list[Event] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)  # of the events, unthinned
    injections: Injections | None = None
    excluded_names: list[str] = field(default_factory=list)  # by `include` and `exclude`
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def load_catalog(settings: DataSettings) -> Catalog:
    """Load the catalogue that `settings` specify; raise one `FasttriError` with all errors."""
    result = load_inputs(settings)
    if result.errors or result.injections is None:
        messages = result.errors[:_MAX_REPORTED_ERRORS]
        if omitted_count := len(result.errors) - len(messages):
            messages.append(f"There are {omitted_count} more errors. `fasttri check` lists all.")
        raise FasttriError("\n".join(messages))
    for warning in result.warnings:
        logging.getLogger("fasttri").warning(warning)
    return Catalog(result.events, result.injections)


def load_inputs(settings: DataSettings) -> LoadResult:
    """Load the inputs that `settings` specify, collecting errors instead of raising them."""
    result = LoadResult()
    files = []
    for group in settings.events:
        for pattern in group.files:
            with collect_errors(result.errors):
                files += [(path, group) for path in _find_event_files(pattern, settings)]
    check_limit("events", len(files), "events")
    if files:
        _read_events(files, settings, result)
    found = None
    if files or settings.injections:
        with collect_errors(result.errors):
            found = read_injections(_find_injection_file(settings, files), settings)
            result.injections = thin_injections(found, settings.max_injections, settings.seed)
            result.errors += check_run_coverage(result.events, found)
    result.errors += find_duplicate_events(result.events, result.fingerprints, found)
    if not result.errors and result.injections:
        if not result.events:
            result.errors.append("include and exclude leave no event.")
        else:
            result.warnings = collect_data_warnings(result.events, result.injections)
    result.errors = list(dict.fromkeys(result.errors))
    return result


def _find_event_files(pattern: str, settings: DataSettings) -> list[Path]:
    """Return the files that match `pattern`, excluding the injection file if a glob matches it."""
    paths = find_matching_files(pattern)
    if len(paths) == 1 or not settings.injections:
        return paths
    injections = {path.resolve() for path in find_matching_files(settings.injections)}
    return [path for path in paths if path.resolve() not in injections or is_prepared_file(path)]


def _read_events(
    files: list[tuple[Path, FileGroup]], settings: DataSettings, result: LoadResult
) -> None:
    stem_counts = Counter(path.stem for path, _ in files)
    sources = [
        (source, group)
        for path, group in files
        for source in list_event_sources(path, _derive_event_name(path, stem_counts[path.stem] > 1))
    ]
    selection = Selection(settings, [source for source, _ in sources], result.errors)
    for source, group in sources:
        with collect_errors(result.errors):
            if (event_options := selection.select_source(source)) is None:
                result.excluded_names.append(source.name)
            elif source.error_message:
                result.errors.append(source.error_message)
            else:
                event = source.read(settings.merge_overrides(group, event_options))
                result.fingerprints.append(compute_fingerprint(event.columns))
                result.events.append(thin_event(event, settings.max_samples, settings.seed))
    selection.report_unmatched_names()


def _derive_event_name(path: Path, stem_is_shared: bool) -> str:
    directory_name = path.absolute().parent.name
    if name := find_event_name(path.name):
        return name
    if directory_name == find_event_name(directory_name):
        return directory_name
    return f"{directory_name}/{path.stem}" if stem_is_shared else path.stem


def _find_injection_file(settings: DataSettings, files: list[tuple[Path, FileGroup]]) -> Path:
    if settings.injections is None:
        if len(files) == 1 and is_prepared_file(files[0][0]):
            return files[0][0]
        raise FasttriError("data.injections is missing. Only a prepared file includes them.")
    first, *others = find_matching_files(settings.injections)
    if others:
        raise FasttriError(
            f"data.injections must be one file, but matches {first} and {others[0]}."
        )
    return first
