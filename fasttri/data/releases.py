"""Zenodo records of the collaboration's catalogues, and their expected injection counts."""

import re
from typing import NamedTuple


class Release(NamedTuple):
    """The Zenodo location and reference counts of one catalogue release."""

    #: The records of the events' samples. An event is taken from the first that has it.
    event_records: tuple[int, ...]
    injection_record: int
    injections: str  # the file's name
    #: The counts of other public analyses for that file, at the default thresholds.
    n_found: int | None
    total_generated: int
    axes: dict[str, tuple[float, float]] | None = None  # where not the default


#: The names of the events' files, in all those records.
EVENT_FILE_PATTERN = (
    r"IGWN-GWTC\dp\d-.*GW\d{6}_\d{6}(_PEDataRelease_mixed_cosmo\.h5|-combined_PEDataRelease\.hdf5)"
)

_O1_TO_O3 = 6513631, 8177023
_MIXTURE = "mixture-semi_o1_o2-real_o3"
RELEASES = {
    "gwtc3": Release(
        _O1_TO_O3,
        16740128,
        f"{_MIXTURE}-cartesian_spins_20250503134659UTC.hdf",
        None,
        697_580_768,
        {"mass_1": (3, 100), "redshift": (0, 1.9)},
    ),
    "gwtc4": Release(
        (*_O1_TO_O3, 17014085),
        16740128,
        f"{_MIXTURE}_o4a-cartesian_spins_20250503134659UTC.hdf",
        1_065_922,
        1_130_738_485,
    ),
    "gwtc5": Release(
        (*_O1_TO_O3, 20275769, 20348005, 20348006),
        19500052,
        f"{_MIXTURE}_o4a_o4b-cartesian_spins_20260410130052UTC-clipped.hdf",
        1_578_148,
        1_568_035_640,
    ),
}


def normalise_catalog_name(name: str) -> str:
    """Normalise a catalogue `name` to a key of `RELEASES`: "GWTC-4.0" becomes "gwtc4"."""
    return re.sub(r"-|\.0$", "", name.lower())
