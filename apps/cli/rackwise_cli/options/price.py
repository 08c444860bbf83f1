"""What a price is made of, on the command line and in the fleet file alike."""

from datetime import UTC, datetime
from enum import StrEnum

from rackwise._sdk.shapes import timestamp
from rackwise.facts.names import quoted
from rackwise.v1.price_pb2 import Price, PriceKind


class Kind(StrEnum):
    """What a price is for."""

    ANY = "any"
    WHOLE = "whole"
    SHARE = "share"
    PREEMPTIBLE = "preemptible"
    RESERVED = "reserved"
    ENERGY = "energy"


def parse_start(text: str) -> datetime:
    """In UTC unless it has a zone, as months are. Local midnight of the first could lie in a month that is closed."""
    try:
        typed = datetime.fromisoformat(text.strip())
        start = typed.astimezone(UTC) if typed.tzinfo else typed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"is {quoted(text)}, but must be a date such as 2027-01-01, or a date and a time") from None
    if not 1970 <= start.year < 2100:
        raise ValueError(f"is {text.strip()}, but must be from 1970 to 2099")
    return start


def price_of(pool: str, model: str, kind: Kind, start: datetime | None, amount: str = "") -> Price:
    named = PriceKind.Value(f"PRICE_KIND_{'UNSPECIFIED' if kind is Kind.ANY else kind.name}")
    return Price(pool=pool, model=model, kind=named, amount=amount, start_time=timestamp(start))
