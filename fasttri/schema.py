"""The base class of config sections, with strict validation and readable error messages."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fasttri.errors import FasttriError, suggest_name


class Section(BaseModel):
    """An immutable group of settings that raises on unknown keys."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    @model_validator(mode="before")
    @classmethod
    def _check_known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest_name(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Any, where: str = "settings") -> Self:
        """Validate `values`, or raise one error that names `where` and each invalid key.

        Parameters
        ----------
        values
            The mapping of keys to values.
        where
            The prefix of each error message.

        Returns
        -------
        Self
            The validated section.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = []
            for detail in error.errors():
                key = ".".join(str(part) for part in detail["loc"])
                reason = detail["msg"].removeprefix("Value error, ")
                messages.append(": ".join(part for part in (where, key, reason) if part))
            raise FasttriError("\n".join(messages)) from None
