"""The kinds of value that the fleet file's sections are made of."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from rackwise import units


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


def amount(of: units.Units, most: int, least: int = 0) -> BeforeValidator:
    def read(text: object) -> int:
        if not isinstance(text, str):
            raise ValueError("must be a number")
        found = units.parse_whole(text, of)
        if not least <= found <= most:
            raise ValueError(f"is {text}, but must be from {least} to {most}")
        return found

    return BeforeValidator(read)


def _is_none(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == "none"


def or_none(validator: BeforeValidator | None = None) -> BeforeValidator:
    """The word none lifts a limit, which leaving the field out does not."""
    read: Any = validator.func if validator else lambda value: value
    return BeforeValidator(lambda value: None if _is_none(value) else read(value))


def _ratio(text: object) -> float:
    if not isinstance(text, str):
        raise ValueError("must be a number")
    return units.parse_ratio(text)


LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Ratio = Annotated[float | None, or_none(BeforeValidator(_ratio))]
Names = Annotated[list[str], LISTED]
