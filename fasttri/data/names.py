"""The names of events: the published samples, the neutron stars, and the observing runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from itertools import combinations

from fasttri.errors import FasttriError

_O1_TO_O3 = """
    GW150914_095045 GW151012_095443 GW151226_033853 GW170104_101158 GW170608_020116 GW170729_185629
    GW170809_082821 GW170814_103043 GW170818_022509 GW170823_131358
    GW190408_181802 GW190412_053044 GW190413_052954 GW190413_134308 GW190421_213856 GW190503_185404
    GW190512_180714 GW190513_205428 GW190517_055101 GW190519_153544 GW190521_030229 GW190521_074359
    GW190527_092055 GW190602_175927 GW190620_030421 GW190630_185205 GW190701_203306 GW190706_222641
    GW190707_093326 GW190708_232457 GW190719_215514 GW190720_000836 GW190725_174728 GW190727_060333
    GW190728_064510 GW190731_140936 GW190803_022701 GW190805_211137 GW190828_063405 GW190828_065509
    GW190910_112807 GW190915_235702 GW190924_021846 GW190925_232845 GW190929_012149 GW190930_133541
    GW191103_012549 GW191105_143521 GW191109_010717 GW191127_050227 GW191129_134029 GW191204_171526
    GW191215_223052 GW191216_213338 GW191222_033537 GW191230_180458 GW200112_155838 GW200128_022011
    GW200129_065458 GW200202_154313 GW200208_130117 GW200209_085452 GW200216_220804 GW200219_094415
    GW200224_222234 GW200225_060421 GW200302_015811 GW200311_115853 GW200316_215756
"""
_O4A = """
    GW230601_224134 GW230605_065343 GW230606_004305 GW230608_205047 GW230609_064958 GW230624_113103
    GW230627_015337 GW230628_231200 GW230630_125806 GW230630_234532 GW230702_185453 GW230704_021211
    GW230704_212616 GW230706_104333 GW230707_124047 GW230708_053705 GW230708_230935 GW230709_122727
    GW230712_090405 GW230723_101834 GW230726_002940 GW230729_082317 GW230731_215307 GW230803_033412
    GW230805_034249 GW230806_204041 GW230811_032116 GW230814_061920 GW230814_230901 GW230819_171910
    GW230820_212515 GW230824_033047 GW230825_041334 GW230831_015414 GW230904_051013 GW230911_195324
    GW230914_111401 GW230919_215712 GW230920_071124 GW230922_020344 GW230922_040658 GW230924_124453
    GW230927_043729 GW230927_153832 GW230928_215827 GW230930_110730 GW231001_140220 GW231004_232346
    GW231005_021030 GW231005_091549 GW231008_142521 GW231014_040532 GW231018_233037 GW231020_142947
    GW231028_153006 GW231029_111508 GW231102_071736 GW231104_133418 GW231108_125142 GW231110_040320
    GW231113_122623 GW231113_200417 GW231114_043211 GW231118_005626 GW231118_071402 GW231118_090602
    GW231119_075248 GW231123_135430 GW231127_165300 GW231129_081745 GW231206_233134 GW231206_233901
    GW231213_111417 GW231221_135041 GW231223_032836 GW231223_075055 GW231223_202619 GW231224_024321
    GW231226_101520 GW231230_170116 GW231231_154016 GW240104_164932 GW240107_013215 GW240109_050431
"""
_NEW_IN_GWTC4P1 = " GW231026_130704 GW231113_150041"
_O4B = """
    GW240413_022019 GW240414_054515 GW240420_175625 GW240426_031451 GW240428_225440 GW240501_033534
    GW240505_133552 GW240507_041632 GW240511_031507 GW240512_024139 GW240513_183302 GW240514_121713
    GW240515_005301 GW240519_012815 GW240520_213616 GW240525_031210 GW240526_093944 GW240527_183429
    GW240527_230910 GW240530_012417 GW240531_040326 GW240531_075248 GW240601_061200 GW240601_231004
    GW240612_081540 GW240615_113620 GW240615_160735 GW240618_071627 GW240621_195059 GW240621_200935
    GW240621_214041 GW240622_004008 GW240627_131622 GW240629_145256 GW240630_101703 GW240703_191355
    GW240705_053215 GW240716_034900 GW240824_205609 GW240825_055146 GW240830_211120 GW240902_143306
    GW240907_153833 GW240908_082628 GW240908_125134 GW240910_103535 GW240915_001357 GW240915_105151
    GW240916_184352 GW240919_061559 GW240920_073424 GW240920_124024 GW240921_201835 GW240922_142106
    GW240923_204006 GW240924_000316 GW240925_005809 GW240930_035959 GW240930_234614 GW241002_030559
    GW241006_015333 GW241007_082943 GW241009_022835 GW241009_084816 GW241009_220455 GW241011_233834
    GW241101_220523 GW241102_124058 GW241102_144729 GW241109_033317 GW241109_115924 GW241110_124123
    GW241111_111552 GW241113_163507 GW241114_024711 GW241114_235258 GW241116_151753 GW241124_024914
    GW241125_010116 GW241127_061008 GW241129_021832 GW241130_034908 GW241130_110422 GW241201_055758
    GW241210_060606 GW241210_120900 GW241225_042553 GW241225_082815 GW241229_155844 GW241230_084504
    GW241230_233618 GW241231_054133 GW250101_011205 GW250104_015122 GW250108_152221 GW250109_010541
    GW250109_074552 GW250114_082203 GW250116_015318 GW250118_023225 GW250118_055802 GW250118_170523
    GW250119_025138 GW250119_190238
"""
# The binary black holes of the collaboration's population papers. Their stated cuts do not
# reproduce these lists on the public samples, so the lists are given in full.
EVENT_LISTS = {"gwtc3": _O1_TO_O3.split(), "gwtc4": (_O1_TO_O3 + _O4A).split()}
EVENT_LISTS["gwtc5"] = sorted((_O1_TO_O3 + _O4A + _NEW_IN_GWTC4P1 + _O4B).split())

# Events with a component that is, or may be, a neutron star.
NEUTRON_STARS = {
    "GW170817_124104",
    "GW190425_081805",
    "GW190426_152155",
    "GW190814_211039",
    "GW190917_114630",
    "GW191219_163120",
    "GW200105_162426",
    "GW200115_042309",
    "GW200210_092254",
    "GW230518_125908",
    "GW230529_181500",
}

# First and last day, with the engineering run that came before.
RUNS = {
    "O1": (date(2015, 9, 1), date(2016, 1, 19)),
    "O2": (date(2016, 11, 1), date(2017, 8, 25)),
    "O3a": (date(2019, 3, 1), date(2019, 10, 1)),
    "O3b": (date(2019, 11, 1), date(2020, 3, 27)),
    "O4a": (date(2023, 4, 26), date(2024, 1, 16)),
    "O4b": (date(2024, 3, 20), date(2025, 1, 28)),
    "O4c": (date(2025, 1, 29), date(2025, 11, 18)),
}
_GPS_EPOCH = date(1980, 1, 6)
_NAME_PATTERN = re.compile(r"GW\d{6}(?:_\d{6})?(?!\d)", re.IGNORECASE)
_SUPEREVENT_PATTERN = re.compile(r"(?<![a-z])S(\d{6})([a-z]{1,3})(?![a-z])", re.IGNORECASE)
_SHORT_NAME_LENGTH = len("GW150914")


def find_event_name(text: str) -> str | None:
    """Return the last name of the form GWyymmdd or GWyymmdd_hhmmss in `text`, or None."""
    matches = _NAME_PATTERN.findall(text)
    return matches[-1].upper() if matches else None


def find_superevent_name(text: str) -> str | None:
    """Return the last superevent ID (S190814bv) in `text`; None if absent or it has a GW name."""
    matches = _SUPEREVENT_PATTERN.findall(text)
    return "S" + "".join(matches[-1]).lower() if matches and not find_event_name(text) else None


def get_event_date(name: str) -> str | None:
    """Return the date (yymmdd) of the event or superevent in `name`, or None."""
    identifier = find_event_name(name) or find_superevent_name(name)
    return identifier and identifier.lstrip("GWS")[:6]


def may_contain_neutron_star(name: str) -> bool:
    """Return whether `name` is in `NEUTRON_STARS`, or is a superevent on the date of one."""
    if find_superevent_name(name):
        return any(
            get_event_date(name) == get_event_date(event_name) for event_name in NEUTRON_STARS
        )
    return name in NEUTRON_STARS


def find_name_collisions(names: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of `names` that may denote the same event.

    Superevent names give only the date, so they may match any GW name of that date.
    """
    resolve_name, by_day = EventNameResolver(names), defaultdict(list)
    for index, name in enumerate(names):
        if day := get_event_date(name):
            by_day[day].append(
                (index, find_superevent_name(name) or resolve_name(find_event_name(name) or ""))
            )
    for entries in by_day.values():
        for (first, first_name), (second, second_name) in combinations(entries, 2):
            if first_name == second_name or first_name[0] != second_name[0]:
                yield first, second


def get_observing_run(name: str) -> str | None:
    """Return the observing run for the date in the event `name`, or None."""
    if not (day := get_event_date(name)):
        return None
    return next(
        (run for run, (a, b) in RUNS.items() if f"{a:%y%m%d}" <= day <= f"{b:%y%m%d}"), None
    )


def find_runs_between(gps_start: float, gps_end: float) -> tuple[str, ...]:
    """Return the observing runs whose midpoint lies between two GPS times, in seconds.

    Parameters
    ----------
    gps_start, gps_end
        Inclusive bounds of the interval, in GPS seconds.

    Returns
    -------
    tuple of str
        Keys of `RUNS`.
    """
    start, end = (_GPS_EPOCH + timedelta(seconds=float(gps)) for gps in (gps_start, gps_end))
    return tuple(run for run, (a, b) in RUNS.items() if start <= a + (b - a) / 2 <= end)


class EventNameResolver:
    """Callable that resolves an event name to its long form, using published and given `names`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_day: dict[str, set[str]] = defaultdict(set)
        for name in (*EVENT_LISTS["gwtc5"], *NEUTRON_STARS, *names):
            if _NAME_PATTERN.fullmatch(name) and len(name) > _SHORT_NAME_LENGTH:
                self._by_day[name[:_SHORT_NAME_LENGTH].upper()].add(name.upper())
        self._by_day["GW190521"] = {"GW190521_030229"}  # by convention; that day had two

    def __call__(self, name: str) -> str:
        name = name.strip()
        if not _NAME_PATTERN.fullmatch(name):
            return name
        first, *others = sorted(self._by_day.get(name.upper(), [name.upper()]))
        if others:
            raise FasttriError(f"{name} could be {first} or {others[0]}. Use the long name.")
        return first
