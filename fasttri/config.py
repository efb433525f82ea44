"""The TOML file that describes a run."""

import datetime
import json
import logging
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fasttri.data.settings import DataSettings, resolve_data_paths
from fasttri.errors import FasttriError
from fasttri.limits import LIMITS
from fasttri.model.factor_import import import_factor, resolve_import_path
from fasttri.model.factors import Factor, parse_factors
from fasttri.model.hyperprior import Prior, is_prior_table
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import MASS_AXES
from fasttri.schema import Section

DEFAULT_TARGET_ESS = 400
_STOPPING_KEYS = {"draws", "target_ess"}


class SamplerSettings(Section):
    """The `[sampler]` table."""

    seed: int = Field(default=1, ge=0)
    workers: int | None = Field(default=None, ge=1)
    chains: int | None = Field(default=None, ge=1, le=LIMITS["chains"])
    temperatures: int = Field(default=1, ge=1, le=LIMITS["temperatures"])
    target_ess: int | None = Field(default=None, ge=1)
    draws: int | None = Field(default=None, ge=1)
    max_draws: int = Field(default=100_000, ge=1)
    max_time: float | None = Field(default=None, gt=0)
    pool: Literal["default", "fork", "forkserver", "spawn", "mpi"] = "default"

    @field_validator("max_time", mode="before")
    @classmethod
    def _parse_duration(cls, value: Any) -> Any:
        if not isinstance(value, str | datetime.time) or ":" not in str(value):
            return value
        if not (match := re.fullmatch(r"(\d+):(\d\d):(\d\d)", str(value))):
            raise ValueError(f'give seconds, or "HH:MM:SS"; got {value!r}')
        return 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])

    @model_validator(mode="after")
    def _check_stopping_rule(self) -> Self:
        if self.draws and self.target_ess:
            raise ValueError(
                f"give target_ess or draws, not both; got {self.target_ess} and {self.draws}"
            )
        if self.chains == 1 and not self.draws:
            raise ValueError("R-hat needs chains = 2 or more; with chains = 1, give draws")
        return self

    def overruled(self, changes: dict[str, Any]) -> Self:
        """Return a validated copy with the keys in `changes` overridden."""
        return self.parse(_merge_tables(self.model_dump(), changes), "sampler")

    @property
    def resolved_target_ess(self) -> int | None:
        """The target effective sample size, or None if `draws` is set."""
        return None if self.draws else self.target_ess or DEFAULT_TARGET_ESS


class Config(Section):
    """The complete configuration of a run, with absolute paths."""

    data: DataSettings
    model: ModelSettings = ModelSettings.model_validate({})
    priors: dict[str, Prior] = Field(default={})
    sampler: SamplerSettings = SamplerSettings()
    #: The import path of each user-defined factor, by any key.
    factors: dict[str, str] = Field(default={})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the TOML file at `path`, merged over any file that it `extends`."""
        return cls.parse(_read_tables(Path(path), ()), str(path))

    def import_factors(self, extra_factors: Sequence[Factor] = ()) -> tuple[Factor, ...]:
        """Import `factors`, which runs their modules, and return them before `extra_factors`."""
        imported = (import_factor(key, reference) for key, reference in self.factors.items())
        return *imported, *parse_factors(extra_factors)


def _merge_tables(inherited: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into `inherited` recursively."""
    # Either stopping key replaces both, and `surface` drops the keys of the other surface.
    replaced = _STOPPING_KEYS if overrides.keys() & _STOPPING_KEYS else set()
    if "surface" in overrides:
        replaced = set(ModelSettings.get_incompatible_keys(overrides["surface"]))
    merged = {key: value for key, value in inherited.items() if key not in replaced}
    for key, value in overrides.items():
        is_cleared = key in ("per_event", "terms", "factors") and not value
        replace_whole = key == "axes" or is_cleared or is_prior_table(value)
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict) and not replace_whole
        merged[key] = _merge_tables(merged[key], value) if nested else value
    return merged


def _get_axes(tables: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    model = tables.get("model")
    axes = model.get("axes") if isinstance(model, dict) else None
    return axes if isinstance(axes, dict) else default


def _check_axes(
    path: Path, text: str, inherited: dict[str, Any], overrides: dict[str, Any]
) -> None:
    """Check for dropped axes. An inline table is a full list; dotted keys are ambiguous."""
    replaced_axes = MASS_AXES if overrides.keys() & set(MASS_AXES) else ()
    if not overrides or not (
        dropped_axes := [name for name in inherited if name not in (*overrides, *replaced_axes)]
    ):
        return
    message = (
        f"{path}: model.axes replaces all inherited axes, and so drops {', '.join(dropped_axes)}."
    )
    try:
        tomllib.loads(f"{text}\n[model.axes.more]")  # fails if the table is inline
    except tomllib.TOMLDecodeError:
        if overrides.keys() < inherited.keys():
            logging.getLogger("fasttri").warning(message)
        return
    merged_axes = {
        name: bounds for name, bounds in inherited.items() if name in (*overrides, *dropped_axes)
    } | overrides
    formatted_axes = ", ".join(
        f"{name} = {json.dumps(bounds, default=str)}" for name, bounds in merged_axes.items()
    )
    raise FasttriError(
        f"{message} List every axis that you want in braces, as in "
        f"model.axes = {{ {formatted_axes} }}."
    )


def _read_tables(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise FasttriError(f"{path}: extends leads back to this file.")
    try:
        tables = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FasttriError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise FasttriError(f"{path} is not UTF-8 text, which TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        raise FasttriError(f"{path} is not valid TOML: {error}.") from None
    if isinstance(tables.get("data"), dict):
        tables["data"] = resolve_data_paths(tables["data"], path.absolute().parent)
    if isinstance(factors := tables.get("factors"), dict):
        directory = path.absolute().parent
        tables["factors"] = {k: resolve_import_path(v, directory) for k, v in factors.items()}
    if "extends" not in tables:
        return tables
    parent = path.parent / str(tables.pop("extends"))
    inherited = _read_tables(parent, (*children, path.resolve()))
    axes = _get_axes(inherited, ModelSettings.model_fields["axes"].default)
    _check_axes(path, text, axes, _get_axes(tables, {}))
    return _merge_tables(inherited, tables)
