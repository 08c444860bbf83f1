"""Prices, in words."""

from datetime import UTC

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.facts.money import NO_PRICE
from rackwise.facts.price_words import describe_scope
from rackwise.v1 import price_pb2 as pb
from rackwise.v1.usage_pb2 import UsageGap
from rackwise_cli.output import printable


def utc_time(time: Timestamp) -> str:
    """As --valid-from takes it."""
    return f"{time.ToDatetime(UTC):%Y-%m-%dT%H:%M:%SZ}".removesuffix("T00:00:00Z")


def describe_gap(gap: UsageGap) -> str:
    return f"from {utc_time(gap.backup_time)} to {utc_time(gap.restore_time)}"


def unit_of(price: pb.Price) -> str:
    return "kWh" if price.kind == pb.PRICE_KIND_ENERGY else "GPU-hour"


def describe_changes(response: pb.ApplyPricesResponse) -> list[str]:
    """A line for the currency if it changed, and one for each price."""
    before, currency = response.previous_currency, response.currency
    lines = [f"~ currency: {before} -> {currency}" if before else f"+ currency: {currency}"] * (before != currency)
    return lines + [printable(_describe(each, currency)) for each in response.differences]


def _describe(difference: pb.PriceDifference, currency: str) -> str:
    def amount(price: pb.Price) -> str:
        return "no price" if price.amount == NO_PRICE else f"{price.amount} {currency} per {unit_of(price)}"

    prices = [getattr(difference, side) for side in ("before", "after") if difference.HasField(side)]
    sign = "~" if len(prices) > 1 else "+" if difference.HasField("after") else "-"
    amounts = " -> ".join(map(amount, prices))
    return f"{sign} {describe_scope(prices[0])}, from {utc_time(prices[0].start_time)}: {amounts}"
