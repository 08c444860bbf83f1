"""Pure rules: what a price may be, and what a request does to the stored ones."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rackwise import limits
from rackwise.conflicts import changed_meanwhile
from rackwise.errors import FailedPreconditionError, NotFoundError, invalid_field
from rackwise.facts.gpu_models import model_words
from rackwise.facts.money import MICROS, NO_PRICE, format_money, parse_money
from rackwise.facts.names import check_count, check_name, check_text, quoted
from rackwise.facts.price_words import describe_scope
from rackwise.runtime.messages import copy_of
from rackwise.v1 import price_pb2 as pb
from rackwise_scheduler.spec.moments import time_ns, time_text
from rackwise_scheduler.spec.price_list import PriceList, key_of, scope_of, start_ms_of

_CURRENCY = re.compile("[A-Z]{3}")


class Frozen(NamedTuple):
    """The time before which the cost of use may not change, and why."""

    until_ms: int = 0
    why: str = ""


class PricePlan(NamedTuple):
    """What a request would change, and the prices and the currency that it would leave."""

    differences: list[pb.PriceDifference]
    prices: PriceList
    currency: str


def plan_prices(
    request: pb.ApplyPricesRequest, stored: Mapping[str, pb.Price], currency: str, now_ms: int, frozen: Frozen
) -> PricePlan:
    check_count("prices", request.prices, limits.MAX_PRICES)
    check_count("removed_prices", request.removed_prices, limits.MAX_PRICES)
    if request.currency and not _CURRENCY.fullmatch(request.currency):
        raise invalid_field("currency", f"is {quoted(request.currency)}, but must be three capitals, such as EUR")
    if request.prices and not (request.currency or currency):
        raise invalid_field("currency", "is required with the first price, such as EUR")
    if currency and request.currency not in ("", currency):
        _require_new_currency_allowed(stored, currency, frozen)
    _require_as_read(request, stored, now_ms)
    after, listed = dict(stored), dict[str, pb.Price]()
    for index, given in enumerate(request.removed_prices):
        _remove(f"removed_prices[{index}]", given, after, frozen)
    undated = []
    for index, given in enumerate(request.prices):
        price = _read_price(field := f"prices[{index}]", given, now_ms)
        if (key := key_of(price)) in listed:
            raise invalid_field(field, f"gives {describe_scope(price)} a second price with the same start")
        listed[key] = price
        if not given.HasField("start_time"):
            undated.append(price)
        elif key not in stored or stored[key].amount != price.amount:
            _require_open(field, price, frozen)
            after[key] = price
        else:
            after[key] = stored[key]
    if request.prune:
        after = {key: each for key, each in after.items() if key in listed or start_ms_of(each) <= now_ms}
    for price in _new_from_now(PriceList(after.values()), undated, listed if request.prune else None, now_ms):
        _require_open("prices", price, frozen)
        after[key_of(price)] = price
    if len(after) > max(limits.MAX_PRICES, len(stored)):
        raise FailedPreconditionError(f"there would be {len(after)} prices; the limit is {limits.MAX_PRICES}")
    keys = (key for key in sorted(stored.keys() | after.keys()) if stored.get(key) != after.get(key))
    differences = [pb.PriceDifference(before=stored.get(key), after=after.get(key)) for key in keys]
    return PricePlan(differences, PriceList(after.values()), request.currency or currency)


def _require_as_read(request: pb.ApplyPricesRequest, stored: Mapping[str, pb.Price], now_ms: int) -> None:
    check_count("as_read", request.as_read, limits.MAX_PRICES)
    prices = PriceList(stored.values() if request.as_read else ())
    for index, given in enumerate(request.as_read):
        seen = _read_price(f"as_read[{index}]", given, now_ms)
        found = stored.get(key_of(seen)) if given.HasField("start_time") else prices.in_force(scope_of(seen), now_ms)
        if seen.amount != (found.amount if found else NO_PRICE):
            raise changed_meanwhile(f"the price of {describe_scope(seen)} changed", ["amount"])


def _new_from_now(
    prices: PriceList, undated: list[pb.Price], only: Mapping[str, pb.Price] | None, now_ms: int
) -> Iterator[pb.Price]:
    """What must start now, so that the undated prices are in force, and with `only`, no others than those."""
    wanted = {scope_of(price): price for price in undated}
    if only is not None:
        listed = PriceList(only.values())
        for scope, (first, *_) in prices.by_scope.items():
            price, kept = copy_of(first), listed.in_force(scope, now_ms)
            price.amount, price.start_time.seconds = kept.amount if kept else NO_PRICE, now_ms // 1000
            wanted.setdefault(scope, price)
    for scope, price in wanted.items():
        current = prices.in_force(scope, now_ms)
        if price.amount != (current.amount if current else NO_PRICE):
            yield price


def _read_scope(field: str, given: pb.Price, now_ms: int = 0) -> pb.Price:
    price = pb.Price(pool=given.pool, model=given.model.strip(), kind=given.kind)
    if price.pool:
        check_name(f"{field}.pool", price.pool)
    check_text(f"{field}.model", price.model, limits.MAX_NAME_CHARS)
    if given.model and not model_words(price.model):
        raise invalid_field(f"{field}.model", f"is {quoted(given.model)}, which names no model; leave it out for any")
    if price.kind not in pb.PriceKind.values():
        raise invalid_field(f"{field}.kind", f"is {price.kind}, which is no kind of price")
    start_ms = time_ns(f"{field}.start_time", given.start_time) // 10**6 if given.HasField("start_time") else now_ms
    price.start_time.FromSeconds(start_ms // 1000)
    return price


def _read_price(field: str, given: pb.Price, now_ms: int) -> pb.Price:
    price = _read_scope(field, given, now_ms)
    if not given.amount:
        raise invalid_field(f"{field}.amount", "is required")
    price.amount = given.amount
    if given.amount != NO_PRICE:
        try:
            micros = parse_money(given.amount)
        except ValueError as error:
            raise invalid_field(f"{field}.amount", str(error)) from None
        if not 0 <= micros <= limits.MAX_PRICE * MICROS:
            raise invalid_field(f"{field}.amount", f"is {given.amount}, but must be from 0 to {limits.MAX_PRICE}")
        price.amount = format_money(micros)
    return price


def _remove(field: str, given: pb.Price, prices: dict[str, pb.Price], frozen: Frozen) -> None:
    if not given.HasField("start_time"):
        raise invalid_field(f"{field}.start_time", "is required")
    price = _read_scope(field, given)
    if prices.pop(key_of(price), None) is None:
        raise NotFoundError(
            f"{describe_scope(price)} has no price that starts at {time_text(price.start_time.ToNanoseconds())}",
            metadata={"missing": "price"},
        )
    _require_open(field, price, frozen)


def _require_open(field: str, price: pb.Price, frozen: Frozen) -> None:
    if start_ms_of(price) < frozen.until_ms:
        raise FailedPreconditionError(
            f"the price of {describe_scope(price)} cannot change from {time_text(price.start_time.ToNanoseconds())}, "
            f"since {frozen.why}; give it a new price, or none, from {time_text(frozen.until_ms * 10**6)} or later",
            reason="MONTH_CLOSED",
            metadata={"field": field},
        )


def _require_new_currency_allowed(stored: Mapping[str, pb.Price], currency: str, frozen: Frozen) -> None:
    if any(start_ms_of(price) < frozen.until_ms for price in stored.values()):
        raise FailedPreconditionError(
            f"the currency stays {currency}, since use has been priced in it and {frozen.why}",
            reason="MONTH_CLOSED",
            metadata={"field": "currency"},
        )
