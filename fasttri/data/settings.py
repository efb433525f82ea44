"""The [data] table of a config."""

import glob
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from fasttri.data.cosmology import normalise_cosmology_name
from fasttri.schema import Section


def _convert_to_list(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [_convert_path(item) for item in values]


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _normalise_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


StringTuple = Annotated[tuple[str, ...], BeforeValidator(_convert_to_list)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(ge=2)]
PriorName = Literal["comoving", "euclidean", "comoving_volume", "uniform_distance", "column"]


class ReadOptions(Section):
    """Options for reading samples, which supplement or override the file's metadata."""

    label: StringTuple | None = None
    prior: Annotated[PriorName | None, BeforeValidator(_normalise_case)] = None
    cosmology: Annotated[str, AfterValidator(normalise_cosmology_name)] | None = None
    mass_frame: Annotated[
        Literal["source", "detector"] | None, BeforeValidator(_normalise_case)
    ] = None

    def merge_overrides(self, *overrides: "ReadOptions") -> "ReadOptions":
        """Return a copy of these options, updated by each of `overrides` in order."""
        merged = {
            key: value
            for options in (self, *overrides)
            for key in ReadOptions.model_fields
            if (value := getattr(options, key))
        }
        return ReadOptions.model_construct(**merged)


class FileGroup(ReadOptions):
    """Files or globs that have the same read options."""

    files: Annotated[StringTuple, Field(min_length=1)]


class DataSettings(ReadOptions):
    """Which events and injections to read, and how. docs/data.md explains each key."""

    events: tuple[FileGroup, ...] = Field(min_length=1)
    injections: Annotated[str | None, BeforeValidator(_convert_path)] = None
    include: Annotated[StringTuple, Field(min_length=1)] = ("all",)
    exclude: StringTuple = ()
    per_event: dict[str, ReadOptions] = Field(default_factory=dict)
    max_samples: Count | None = None
    max_injections: Count | None = None
    seed: int = Field(default=0, ge=0)
    far_threshold: PositiveFloat | None = None  # see `Thresholds` for the defaults
    snr_threshold: PositiveFloat | None = None
    total_generated: PositiveFloat | None = None
    analysis_time: PositiveFloat | None = None

    @field_validator("events", mode="before")
    @classmethod
    def _group_events(cls, events: Any) -> list[Any]:
        return [
            {"files": item} if isinstance(item, str) else item for item in _convert_to_list(events)
        ]


def resolve_data_paths(raw: dict[str, Any], base_directory: Path) -> dict[str, Any]:
    """Make the relative paths of a [data] table absolute.

    Parameters
    ----------
    raw
        The unvalidated, possibly partial table.
    base_directory
        Directory against which relative paths are resolved.

    Returns
    -------
    dict
        A copy of `raw` with absolute paths.
    """

    def resolve_value(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [resolve_value(item) for item in value]
        if isinstance(value, dict):
            return {
                key: resolve_value(item) if key in path_keys else item
                for key, item in value.items()
            }
        if not isinstance(value := _convert_path(value), str):
            return value  # validation reports the invalid type
        value = os.path.expanduser(value)
        base_path = str(base_directory.absolute())
        # Brackets in the name of `base_directory` are not part of the user's pattern.
        return os.path.join(glob.escape(base_path) if glob.has_magic(value) else base_path, value)

    path_keys = ("events", "injections", "files")
    return resolve_value(raw)
