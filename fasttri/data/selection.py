"""Selection of events by name, and subsampling of their rows."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fasttri.data.columns import Columns
from fasttri.data.cosmology import MODEL_COSMOLOGY, compute_luminosity_distance
from fasttri.data.error_context import collect_errors
from fasttri.data.names import (
    EVENT_LISTS,
    NEUTRON_STARS,
    RUNS,
    EventNameResolver,
    find_event_name,
    find_superevent_name,
    get_event_date,
    get_observing_run,
    may_contain_neutron_star,
)
from fasttri.data.releases import normalise_catalog_name
from fasttri.data.settings import DataSettings, ReadOptions
from fasttri.data.sources import Source
from fasttri.data.tables import Event, Injections
from fasttri.errors import FasttriError, suggest_name

#: Relative difference in d_L at z = 0.5. The Planck cosmologies agree to well within it.
_DISTANCE_TOLERANCE = 0.01


class Selection:
    """Filter that applies the keys `include`, `exclude` and `per_event`.

    Parameters
    ----------
    settings, sources
        The [data] table and all available events.
    errors
        List to which error messages are appended.
    """

    def __init__(self, settings: DataSettings, sources: Sequence[Source], errors: list[str]):
        self._errors = errors
        self._resolve_name = EventNameResolver(source.name for source in sources)
        self._sources_by_name: dict[str, Source] = {}
        self._include_all = "all" in map(str.lower, settings.include)
        self._included = self._expand_names(settings.include)
        self._excluded = self._expand_names(settings.exclude)
        self._event_options: dict[str, ReadOptions] = {}
        for name, options in settings.per_event.items():
            self._event_options |= dict.fromkeys(self._expand_names([name]), options)

    def select_source(self, source: Source) -> ReadOptions | None:
        """Register `source`; return its per-event options, or None if it is not selected."""
        name = self._resolve_name(source.name)
        first_source = self._sources_by_name.setdefault(name, source)
        if name in self._excluded or not (self._include_all or name in self._included):
            return None
        if first_source is not source:
            raise FasttriError(
                f"{name} is given twice, in {first_source.path} and in {source.path}. Keep one."
            )
        directory_name = source.path.absolute().parent.name
        alias = name if get_event_date(name) else find_superevent_name(directory_name) or name
        neutron_star = may_contain_neutron_star(self._resolve_name(find_event_name(name) or alias))
        if neutron_star and name not in self._included and not source.is_preselected:
            raise FasttriError(
                f"{source.path}: {source.name} holds, or may hold, a neutron star. Add it to "
                f'exclude, or ask for it by name, as in include = ["all", "{source.name}"].'
            )
        return self._event_options.get(name, ReadOptions())

    def report_unmatched_names(self) -> None:
        """Record an error for each unmatched name in the settings. Call after all sources."""
        if missing := sorted(self._included - self._excluded - self._sources_by_name.keys()):
            self._errors.append(
                f"include: no file holds {_format_names(missing)}. Add the missing files to "
                "events, or list the names in exclude."
            )
            # A file that could not be opened may be the one that holds them.
            self._errors += [
                s.error_message
                for s in self._sources_by_name.values()
                if s.error_message and not get_observing_run(s.name)
            ]
        known_names = {
            *self._sources_by_name,
            *self._included,
            *NEUTRON_STARS,
            *EVENT_LISTS["gwtc5"],
        }
        for key, names in (("exclude", self._excluded), ("per_event", self._event_options)):
            for name in sorted(set(names) - known_names):
                hint = (
                    suggest_name(name, self._sources_by_name)
                    if len(self._sources_by_name) < 1000
                    else ""
                )
                self._errors.append(f"{key}: there is no event {name}. {hint}".strip())

    def _expand_names(self, names: Sequence[str]) -> set[str]:
        expanded = set()
        for name in names:
            with collect_errors(self._errors):
                key = normalise_catalog_name(name)
                if key != "all":
                    expanded.update(EVENT_LISTS.get(key) or [self._resolve_name(name)])
        return expanded


def check_run_coverage(events: Sequence[Event], injections: Injections) -> list[str]:
    """Return an error message for each observing run that has `events` but no `injections`.

    Parameters
    ----------
    events
        The events of the catalogue.
    injections
        The found injections.

    Returns
    -------
    list of str
        Error messages; empty if `injections` records no observing runs.
    """
    messages = []
    for run in RUNS if injections.runs else ():
        if run not in injections.runs and (
            names := [e.name for e in events if get_observing_run(e.name) == run]
        ):
            messages.append(
                f"{injections.file} covers {', '.join(injections.runs)}, but not {run}, the run "
                f"of {_format_names(names)}. Use injections for the same runs as the events."
            )
    return messages


def collect_data_warnings(events: Sequence[Event], injections: Injections) -> list[str]:
    """Return warnings about choices that are valid but probably unintended.

    Parameters
    ----------
    events
        The events of the catalogue.
    injections
        The found injections.

    Returns
    -------
    list of str
        Warnings about observing runs without events, overridden priors and cosmologies.
    """
    messages = []
    observed = {get_observing_run(event.name) for event in events}
    if None not in observed and (runs := [run for run in injections.runs if run not in observed]):
        messages.append(
            f"The injections cover {', '.join(runs)}, but no event is from then. Unless none was "
            "detected, the rate will be underestimated: use injections for the events' runs."
        )
    if names := [f"{e.name} ({e.overruled_prior})" for e in events if e.overruled_prior]:
        messages.append(
            f"The key prior overrides the prior in the files of {_format_names(names)}."
        )
    for cosmology in sorted({event.cosmology for event in events} - {""}):
        difference = (
            compute_luminosity_distance(0.5, cosmology) / compute_luminosity_distance(0.5) - 1
        )
        if abs(difference) > _DISTANCE_TOLERANCE:
            names = [event.name for event in events if event.cosmology == cosmology]
            messages.append(
                f"The redshifts of {_format_names(names)} are in the cosmology {cosmology}, whose "
                f"distances differ by {difference:+.0%} from {MODEL_COSMOLOGY}. Rates are per "
                f"{MODEL_COSMOLOGY} volume, and the injections keep their stored redshifts."
            )
    return messages


def thin_event(event: Event, max_count: int | None, seed: int) -> Event:
    """Subsample `event` to at most `max_count` rows, independently of the other events.

    Parameters
    ----------
    event
        The posterior samples of one event.
    max_count
        Maximum number of samples; None for no limit.
    seed
        Random seed, which is combined with the event name.

    Returns
    -------
    Event
        The subsample, or `event` itself if it is within the limit.
    """
    if max_count is None or len(event) <= max_count:
        return event
    return replace(
        event,
        columns=_subsample_rows(event.columns, max_count, [seed, zlib.crc32(event.name.encode())]),
    )


def thin_injections(injections: Injections, max_count: int | None, seed: int) -> Injections:
    """Subsample `injections` to at most `max_count` rows, and rescale `total_generated`.

    Parameters
    ----------
    injections
        The found injections.
    max_count
        Maximum number of rows; None for no limit.
    seed
        Random seed.

    Returns
    -------
    Injections
        The subsample, or `injections` itself if it is within the limit.
    """
    if max_count is None or len(injections) <= max_count:
        return injections
    total = injections.total_generated * max_count / len(injections)
    return replace(
        injections,
        columns=_subsample_rows(injections.columns, max_count, [seed]),
        total_generated=total,
    )


def _subsample_rows(columns: Columns, count: int, seed: list[int]) -> Columns:
    rows = np.sort(np.random.default_rng(seed).choice(len(columns["prior"]), count, replace=False))
    return {name: values[rows] for name, values in columns.items()}


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
