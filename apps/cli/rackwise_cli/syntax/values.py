"""What an option or an argument can take. Each kind is read in one way, by every command."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from rackwise import units
from rackwise._sdk.shapes import why_not_one_moment
from rackwise.errors import InvalidArgumentError
from rackwise.facts.names import nearest, quoted

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class Value(click.ParamType[Any]):
    """A kind of value on the command line: how it is read, written in the help, and completed."""

    def __init__(
        self,
        name: str,
        read: Callable[[str], object],
        metavar: str = "",
        such_as: str = "",
        write: Callable[[Any], str] = str,
    ) -> None:
        """`read` raises ValueError, with a message that follows the name of the flag."""
        self.name, self.read, self.metavar, self.such_as, self.write = name, read, metavar, such_as, write

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str) or param is None:
            return value
        return self.of(param.opts[0] if isinstance(param, click.Option) else param.metavar or "", value)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        """While a line is completed, the context's object is the function that finds a parameter's values."""
        return list(ctx.obj(ctx, param, incomplete))

    def of(self, flag: str, text: str) -> Any:
        try:
            return self.read(text)
        except ValueError as error:
            advice = f"\nWrite it like {self.such_as}." * bool(self.such_as)
            raise InvalidArgumentError(f"{flag} {error}{advice}") from None


class Whole(Value):
    """A whole number, between bounds where it has them."""

    def __init__(self, least: int | None, most: int | None, such_as: str = "") -> None:
        super().__init__("count", self._read, "N", such_as)
        self._least, self._most = least, most

    def _read(self, text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,30}", text.strip()):
            raise ValueError(f"is {quoted(text)}, which is not a whole number")
        if self._least is not None and int(text) < self._least:
            raise ValueError(f"is {text}, but must be at least {self._least}")
        if self._most is not None and int(text) > self._most:
            raise ValueError(f"is {text}, but must be at most {self._most}")
        return int(text)


class Choice(Value):
    """One of the words of an enum, in any case, and with `_` or `-`."""

    def __init__(self, words: type[StrEnum]) -> None:
        self.words = {word.value: word for word in words}
        super().__init__("choice", self._read, "|".join(self.words))

    def _read(self, text: str) -> StrEnum:
        if (word := self.words.get(text.lower().replace("_", "-"))) is None:
            raise ValueError(
                f"is {quoted(text)}, but must be one of {', '.join(self.words)}{nearest(text, self.words)}"
            )
        return word


class Time:
    """A time, which is local unless it has a zone; or a duration, which the command counts from a time of its own."""

    def __init__(self, text: str) -> None:
        self._given: datetime | timedelta
        if re.fullmatch(r"[0-9.][^:-]*[A-Za-z]", text.strip()):
            self._given = timedelta(seconds=units.parse_seconds(text))
            return
        try:
            typed = datetime.fromisoformat(text.strip())
            self._given, doubt = typed.astimezone(), why_not_one_moment(typed)
        except (ValueError, OverflowError):
            raise ValueError(f"is {quoted(text)}, which is neither a time nor a duration") from None
        if doubt:
            raise ValueError(f"is {quoted(text)}, which {doubt}")

    def after(self, start: datetime | None = None) -> datetime:
        try:
            return (start or datetime.now(UTC)) + self._given if isinstance(self._given, timedelta) else self._given
        except OverflowError:
            raise InvalidArgumentError("--end is after the year 9999") from None

    def ago(self) -> datetime:
        return datetime.now(UTC) - self._given if isinstance(self._given, timedelta) else self._given


def _not_empty(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty; give it a value, or leave it out")
    return text


TEXT = Value("text", str)
NARROWING = Value("text", _not_empty)
"""For a flag that narrows a command, which an unset variable would otherwise widen."""
SIZE = Value("size", partial(units.parse_whole, units=units.MIB), "SIZE", "40GiB, 80GB or 512MiB", units.format_mib)
POWER = Value("power", partial(units.parse_whole, units=units.WATTS), "POWER", "700W or 20kW")
CORES = Value("cores", partial(units.parse_whole, units=units.MILLI_CORES), "CORES", "8, 0.5 or 500m")
GPUS = Value("gpus", partial(units.parse_whole, units=units.MILLI_GPUS), "GPUS", "2, 0.25 or 25%")
CARDS = Whole(None, None, "2. For a part of a card, give --compute 0.5 or --memory 20GiB")
PERCENT = Value("percent", partial(units.parse_whole, units=units.PERCENT), "PERCENT", "10%")
RATIO = Value("ratio", units.parse_ratio, "RATIO", "0.8 or 80%")
DURATION = Value("duration", units.parse_seconds, "DURATION", "90s, 2h or 1h30m", units.format_duration)
LIFETIME = Value(
    "duration", partial(units.parse_seconds, most_seconds=3650 * 86400), "DURATION", "730d", units.format_duration
)
MILLISECONDS = Value("milliseconds", partial(units.parse_whole, units=units.MILLISECONDS), "DURATION", "20ms")
TIME = Value("time", Time, "TIME", "'2027-01-05 18:00', or 2h")

NO_LIMIT = -1


def or_none(value: Value) -> Value:
    """The word none, which lifts a limit, is read as NO_LIMIT."""
    return Value(
        value.name,
        lambda text: NO_LIMIT if text.lower() == "none" else value.read(text),
        value.metavar,
        f"{value.such_as}; or none",
    )
