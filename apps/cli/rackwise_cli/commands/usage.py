"""The command that reports metered use."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import chain
from typing import Annotated

from google.protobuf.json_format import MessageToDict
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise import InvalidArgumentError
from rackwise.facts.names import quoted
from rackwise.units import format_gpus
from rackwise.v1 import usage_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.files.table import as_cell
from rackwise_cli.options.shared import OnlyPool, OnlyTenant, OnlyUser
from rackwise_cli.output import enum_word, local_time, print_table, warn
from rackwise_cli.syntax import Option, command
from rackwise_cli.syntax.values import TIME, Time

Row = tuple[str, ...]

_ACCOUNT = ("kind", "tenant", "user", "pool", "model", "simulated")
_AMOUNT = ("gpu_hours", "reserved_gpu_hours", "watt_hours", "energy", "unavailable_gpu_hours", "held_back_gpu_hours")
_TOTAL: Row = (*_ACCOUNT, *_AMOUNT)
_LINE: Row = ("id", "job", *_ACCOUNT, "gpus", "start", "end", *_AMOUNT)


class UsageFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


@command()
def usage(
    client: Connected,
    month: Annotated[str | None, Option(help="A month in UTC, such as 2027-01. [default: this one]")] = None,
    since: Annotated[
        Time | None, Option(value=TIME, help="Or from a time, such as 2027-01-05, or this long ago: 7d.")
    ] = None,
    until: Annotated[Time | None, Option(value=TIME, help="Until a time, or this long ago. [default: now]")] = None,
    tenant: OnlyTenant = "",
    user: OnlyUser = "",
    pool: OnlyPool = "",
    totals_only: Annotated[bool, Option("--totals", help="Only the totals. A CSV has either, not both.")] = False,
    output: Annotated[UsageFormat, Option("--output", "-o", help="json prints protobuf JSON.")] = UsageFormat.TABLE,
) -> None:
    """Report GPU-hours and energy, for invoices. Example: rackwise usage --month 2027-01 --tenant acme -o csv"""
    first, last = _period(month, since, until)
    totals = client.get_usage_totals(first, last, tenant=tenant, user=user, pool=pool)
    last = totals.end_time.ToDatetime(UTC)
    lines = () if totals_only or last <= first else client.list_usage(first, last, tenant=tenant, user=user, pool=pool)
    if output is UsageFormat.JSON:
        found = {"lines": [MessageToDict(line) for line in lines]} if not totals_only else {}
        print(json.dumps(found | {"totals": []} | MessageToDict(totals), indent=2, ensure_ascii=False))
    elif output is UsageFormat.CSV:
        _write_csv(None if totals_only else lines, totals)
    else:
        _print_tables(None if totals_only else lines, totals)
    if not totals_only and (hours := totals.without_lines.gpu_hours):
        warn(f"{hours:.3f} GPU-hours of this period are past the retention: they are in the totals, and have no lines")


def _period(month: str | None, since: Time | None, until: Time | None) -> tuple[datetime, datetime | None]:
    if since is None and until is None:
        try:
            first = datetime.strptime(month or f"{datetime.now(UTC):%Y-%m}", "%Y-%m").replace(tzinfo=UTC)
            return first, (first + timedelta(days=31)).replace(day=1)
        except (ValueError, OverflowError):
            raise InvalidArgumentError(f"--month is {quoted(month or '')}; write a month such as 2027-01") from None
    if month is not None or since is None:
        raise InvalidArgumentError("give either --month, or --since with or without --until")
    return since.ago(), until.ago() if until else None


def _write_csv(lines: Iterable[pb.UsageLine] | None, totals: pb.GetUsageTotalsResponse) -> None:
    if lines is None:
        columns, rows = _TOTAL, _total_rows(totals, 6)
    else:
        columns, rows = _LINE, _line_rows(lines, Timestamp.ToJsonString, 6)
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(as_cell, row) for row in chain([columns], rows))


def _print_tables(lines: Iterable[pb.UsageLine] | None, totals: pb.GetUsageTotalsResponse) -> None:
    if rows := list(_line_rows(lines or (), local_time, 3)):
        print_table(_LINE, rows)
        print("\nTotals:")
    print_table(_TOTAL, _total_rows(totals, 3), "Nothing was used in that period.")
    if hours := sum(each.amount.gpu_hours for each in totals.totals):
        watt_hours = sum(each.amount.watt_hours for each in totals.totals)
        print(f"\nIn all, {hours:.3f} GPU-hours and {watt_hours:.3f} Wh.")


def _line_rows(lines: Iterable[pb.UsageLine], when: Callable[[Timestamp], str], decimals: int) -> Iterator[Row]:
    for line in lines:
        held = format_gpus(line.gpu_milli), when(line.start_time), when(line.end_time)
        yield line.id, line.job_id, *_account(line.account), *held, *_amount(line.amount, decimals)


def _total_rows(totals: pb.GetUsageTotalsResponse, decimals: int) -> Iterator[Row]:
    return ((*_account(each.account), *_amount(each.amount, decimals)) for each in totals.totals)


def _account(account: pb.UsageAccount) -> Row:
    simulated = "yes" if account.simulated else "no"
    return enum_word(account, "kind"), account.tenant, account.user, account.pool, account.model, simulated


def _amount(amount: pb.UsageAmount, decimals: int) -> Row:
    energy = enum_word(amount, "energy_basis")
    watt_hours = f"{amount.watt_hours:.3f}" if energy else ""
    billed, reserved, unavailable = (
        f"{hours:.{decimals}f}" for hours in (amount.gpu_hours, amount.reserved_gpu_hours, amount.unavailable_gpu_hours)
    )
    return billed, reserved, watt_hours, energy, unavailable, f"{amount.held_back_gpu_hours:.{decimals}f}"
