"""Reads what was typed into a form's fields, with the parser of the command line, and says how it was understood."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rackwise import AsyncClient, InvalidArgumentError, units
from rackwise.facts.money import typed_price
from rackwise.facts.names import check_count
from rackwise_console.plain import Json

_MAX_FIELDS = 32


def _whole(of: units.Units) -> Callable[[str], int]:
    return partial(units.parse_whole, units=of)


def _exact_watts(watts: int) -> str:
    return f"{watts} W" if watts < 1000 else f"{watts / 1000:.12g} kW"


_KINDS: dict[str, tuple[Callable[[str], Any], Callable[[Any], str]]] = {
    "count": (_whole(units.COUNT), str),
    "percent": (_whole(units.PERCENT), "{}%".format),
    "power": (_whole(units.WATTS), _exact_watts),
    "size": (_whole(units.MIB), units.format_mib),
    "cores": (_whole(units.MILLI_CORES), lambda milli: f"{milli / 1000:g} cores"),
    "gpus": (_whole(units.MILLI_GPUS), lambda milli: f"{units.format_gpus(milli)} GPU{'s' * (milli != 1000)}"),
    "money": (typed_price, str),
    "share": (_whole(units.MILLI_GPUS), lambda milli: f"{milli / 10:g}% of a card"),
    "milliseconds": (_whole(units.MILLISECONDS), "{} ms".format),
    "duration": (units.parse_seconds, units.format_duration),
}


async def read(_client: AsyncClient, content: Json) -> Json:
    """Each field has a `kind` and a `text`, and gets its `value` and how that is `shown`, or else its `problem`."""
    check_count("fields", content, _MAX_FIELDS)
    return {name: _read(field) for name, field in content.items()}


def _read(field: object) -> Json:
    match field:
        case {"kind": str(kind), "text": str(text)} if kind in _KINDS:
            parse, show = _KINDS[kind]
        case _:
            raise InvalidArgumentError(f"each field needs a text, and a kind of {', '.join(_KINDS)}")
    try:
        return {"value": (value := parse(text)), "shown": show(value)}
    except ValueError as error:
        return {"problem": str(error)}
