"""Commands that set and list prices."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise.facts.money import NO_PRICE, typed_price
from rackwise.text import enum_word
from rackwise.v1 import price_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.options.price import Kind, parse_start, price_of
from rackwise_cli.options.shared import DryRun, Output
from rackwise_cli.output import Format, print_json, print_table, show, warn
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import NARROWING, Value
from rackwise_cli.text.price_text import describe_changes, unit_of, utc_time

prices = Group("prices", "What a GPU-hour and a kilowatt-hour cost. Example: rackwise prices")

_AMOUNT = Value("price", typed_price, "AMOUNT", "2.10")
_START = Value("date", parse_start, "DATE")
_TYPED_AS = {"currency": "--currency"} | {
    f"{part}[0].{field}": typed
    for part in ("prices", "removed_prices")
    for field, typed in (("amount", "AMOUNT"), ("pool", "--pool"), ("model", "--model"))
}

OfPool = Annotated[str | None, Option("--pool", value=NARROWING, help="Only in this pool. [default: any]")]
OfModel = Annotated[str | None, Option("--model", value=NARROWING, help="Only of this model. [default: any]")]
OfKind = Annotated[Kind, Option("--kind", help="Only this kind of use. Energy is priced per kWh.")]


@prices.command("list")
def list_prices(
    client: Connected,
    tenant: Annotated[str, Option(help="Only those of the pools that this tenant may use.")] = "",
    everything: Annotated[bool, Option("--all", help="Past ones too.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """List the prices that are in force or to come. Example: rackwise prices list --all"""
    found = list(client.list_prices(tenant=tenant, include_past=everything))
    currency = client.call(pb.ListPricesRequest(page_size=1)).currency
    if output is Format.JSON:
        print_json(pb.ListPricesResponse(prices=found, currency=currency), always=["prices"])
        return
    columns = ("pool", "model", "kind", "price", "per", "valid_from", "until", "state")
    print_table(columns, (_row(each, currency) for each in found), "No prices.")


@prices.command("set")
def set_price(
    client: Connected,
    amount: Annotated[str, Argument(metavar="AMOUNT", value=_AMOUNT, help="Such as 2.10; or none, to end a price.")],
    pool: OfPool = None,
    model: OfModel = None,
    kind: OfKind = Kind.ANY,
    valid_from: Annotated[
        datetime | None, Option(value=_START, help="A date or a time in UTC, such as 2027-02-01. [default: now]")
    ] = None,
    currency: Annotated[str, Option(help="The fleet's one currency, such as EUR. The first price needs it.")] = "",
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Set the price of a GPU-hour or a kWh, from now or from a date.

    Example: rackwise prices set 2.10 --model H100 --currency EUR
    Example: rackwise prices set 0.90 --model H100 --kind preemptible --valid-from 2027-02-01
    """
    price = price_of(pool or "", model or "", kind, valid_from, amount)
    with _as_typed():
        response = client.apply_prices([price], currency=currency.upper(), validate_only=dry_run)
    _print_changes(response, output, dry_run=dry_run)


@prices.command()
def remove(
    client: Connected,
    valid_from: Annotated[datetime, Option(value=_START, help="Its start, as `rackwise prices` lists it.")],
    pool: OfPool = None,
    model: OfModel = None,
    kind: OfKind = Kind.ANY,
    dry_run: DryRun = False,
    output: Output = Format.TABLE,
) -> None:
    """Remove a price, as if it had never been set.

    Example: rackwise prices remove --model H100 --valid-from 2027-02-01
    """
    with _as_typed():
        price = price_of(pool or "", model or "", kind, valid_from)
        response = client.apply_prices([], remove=[price], validate_only=dry_run)
    _print_changes(response, output, dry_run=dry_run)


@contextmanager
def _as_typed() -> Iterator[None]:
    try:
        yield
    except InvalidArgumentError as error:
        field = error.metadata.get("field", "")
        raise InvalidArgumentError(error.message.replace(field, _TYPED_AS.get(field, field), 1)) from None


def _print_changes(response: pb.ApplyPricesResponse, output: Format, *, dry_run: bool) -> None:
    lines = describe_changes(response) or ["Nothing to change."]
    show(
        output,
        response,
        "\n".join(lines + ["Dry run: nothing was changed."] * dry_run),
    )
    warn(*response.warnings)


def _row(status: pb.PriceStatus, currency: str) -> tuple[str, ...]:
    price, now = status.price, datetime.now(UTC)
    has_ended = status.HasField("end_time") and status.end_time.ToDatetime(UTC) <= now
    state = "past" if has_ended else "to come" if price.start_time.ToDatetime(UTC) > now else "in force"
    scope = (each or "any" for each in (price.pool, price.model, enum_word(price, "kind")))
    cost = (NO_PRICE, "") if price.amount == NO_PRICE else (f"{price.amount} {currency}", unit_of(price))
    return *scope, *cost, utc_time(price.start_time), utc_time(status.end_time) * status.HasField("end_time"), state
