"""Pure readers for the values in tools' output. Whatever is not clearly a value is unknown."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

Value = TypeVar("Value")

MIB = 2**20
# Drivers write an unsigned -1 for a value that they lack, and no real fact or reading is this large.
_IMPLAUSIBLE = 2**31 - 1
_PLACEHOLDER = re.compile(
    r"\[?(n/a\b.*|none|unknown( error)?|not (supported|available)|insufficient permissions"
    r"|gpu is lost|gpu requires reset|deprecated\b.*|requested functionality has been deprecated)\]?",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?([A-Za-z%°µ]*)")
# These tools all mean powers of two, whichever way they spell the unit.
_BYTES_IN = {"b": 1, "bytes": 1} | {
    prefix + ending: 1 << 10 * power for power, prefix in enumerate("kmgt", 1) for ending in ("b", "ib")
}
_WATTS_IN = {"": 1.0, "w": 1.0, "watts": 1.0, "kw": 1e3, "mw": 1e-3, "uw": 1e-6, "µw": 1e-6}
# The size of each scale's degree, and what it reads at 0 °C.
_SCALES = {"": (1, 0), "c": (1, 0), "mc": (1e-3, 0), "f": (5 / 9, 32), "k": (1, 273.15)}
_JSON_START = re.compile(r'^[ \t]*(\{|\[\s*(?:[{\]"]|\Z))', re.MULTILINE)


class OutputError(ValueError):
    """The text is not what the tool prints. The message says what is wrong with it."""


def holds_json(output: str) -> bool:
    return _JSON_START.search(output) is not None


def load_json(output: str) -> object:
    """The JSON document in the output, without the warnings and prompts around it."""
    start = _JSON_START.search(output)
    if start is None:
        raise OutputError("it holds no JSON")
    try:
        document, end = json.JSONDecoder(strict=False).raw_decode(output, start.start(1))
    except json.JSONDecodeError as error:
        raise OutputError(f"the JSON is cut short or damaged at line {error.lineno} ({error.msg})") from None
    except (ValueError, RecursionError):
        raise OutputError("the JSON is nested too deeply, or holds a number that is too long") from None
    if holds_json(output[end:]):
        raise OutputError("it holds more than one JSON document")
    return document


def fields(value: object) -> Mapping[str, object]:
    """A JSON object by lower-case key. Anything else, such as "N/A" for a whole section, has no fields."""
    return {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def items(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def first_known(*values: Value | None) -> Value | None:
    return next((value for value in values if value is not None), None)


def known_sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def printable(value: object) -> str:
    """The text on one line, without control characters."""
    if not isinstance(value, str):
        return ""
    return "".join(filter(str.isprintable, " ".join(value.split())))


def text(value: object) -> str:
    """The text, or empty if it is one of the ways to say that there is none."""
    written = printable(value)
    return "" if _PLACEHOLDER.fullmatch(written) else written


def number(value: object) -> float | None:
    quantity = _quantity(value)
    return quantity[0] if quantity else None


def whole(value: object) -> int | None:
    """The nearest whole number, whatever its unit."""
    amount = number(value)
    return None if amount is None else _plausible(round(amount))


def counter(value: object) -> int | None:
    """A count of errors, which can be far larger than any other reading."""
    amount = number(value)
    return None if amount is None or amount >= 2**62 else round(amount)


def watts(value: object) -> int | None:
    quantity = _quantity(value)
    if quantity is None or quantity[1] not in _WATTS_IN:
        return None
    return _plausible(round(quantity[0] * _WATTS_IN[quantity[1]]))


def celsius(value: object) -> int | None:
    quantity = _quantity(value)
    if quantity is None or (scale := _SCALES.get(quantity[1].replace("°", ""))) is None:
        return None
    degree, freezing = scale
    return whole((quantity[0] - freezing) * degree)


def mebibytes(value: object, *, bare_unit: str = "") -> int | None:
    """A size, rounded down. `bare_unit` is the unit of a number that comes without one."""
    quantity = _quantity(value)
    if quantity is None or (unit := quantity[1] or bare_unit.lower()) not in _BYTES_IN:
        return None
    return _plausible(int(quantity[0] * _BYTES_IN[unit] // MIB))


def _plausible(amount: int) -> int | None:
    return amount if amount < _IMPLAUSIBLE else None


def _quantity(value: object) -> tuple[float, str] | None:
    """Reads 300, "300.0 W" and {"value": 300, "unit": "W"}."""
    unit = ""
    if isinstance(value, dict):
        value, unit = fields(value).get("value"), text(fields(value).get("unit"))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return (float(value), unit.lower()) if 0 <= value < 2**64 else None
    match = _QUANTITY.fullmatch(text(value))
    return (float(match[1]), (match[2] or unit).lower()) if match else None
