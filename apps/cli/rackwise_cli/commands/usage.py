"""The command that reports metered use and its cost."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import chain
from typing import Annotated

from google.protobuf.json_format import MessageToDict
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise import InvalidArgumentError
from rackwise.facts.money import DECIMALS, format_money, parse_money
from rackwise.facts.names import nearest, quoted
from rackwise.units import format_gpus
from rackwise.v1 import usage_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.files.table import as_cell
from rackwise_cli.options.shared import OnlyPool, OnlyTenant, OnlyUser
from rackwise_cli.output import enum_word, local_time, optional, print_table, warn
from rackwise_cli.syntax import Option, command
from rackwise_cli.syntax.values import TIME, Time
from rackwise_cli.text.price_text import describe_gap

Row = tuple[str, ...]

_ACCOUNT = ("kind", "tenant", "user", "pool", "model", "simulated")
_AMOUNT = ("gpu_hours", "reserved_gpu_hours", "watt_hours", "energy", "unavailable_gpu_hours", "held_back_gpu_hours")
_SORT = ("site", "sharing", "preemptible", "memory_gib_hours")
_COST = ("gpu_hour_price", "unpriced_gpu_hours", "gpu_cost", "energy_cost", "cost", "currency")
_TOTAL: Row = (*_ACCOUNT, *_AMOUNT, *_SORT, *_COST)
_LINE: Row = ("id", "job", *_ACCOUNT, "gpus", "start", "end", *_AMOUNT, "memory_mib", *_SORT, *_COST)
_ONLY_IN_CSV = ("memory_gib_hours", "currency")
_SAYING_NOTHING = {"preemptible": "no", "unpriced_gpu_hours": "0.000"}
_UNPRICED = "unpriced"
_GPU_HOUR = 1000 * 3_600_000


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
    """Report GPU-hours, energy and cost. Example: rackwise usage --month 2027-01 --tenant acme -o csv"""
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
    for gap in totals.gaps:
        warn(f"a restored backup lacks the work that began {describe_gap(gap)}, so earlier reports may differ")
    if tenant and not totals.totals and tenant not in (names := {each.tenant.name for each in client.list_tenants()}):
        warn(f"tenant {tenant} used nothing in this period, and is not set{nearest(tenant, names)}")
    if totals.currency:
        _warn_of_costs(totals, is_for_invoice=month is not None)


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
        columns, rows = _LINE, _line_rows(lines, totals.currency, Timestamp.ToJsonString, 6)
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(as_cell, row) for row in chain([columns], rows))


def _print_tables(lines: Iterable[pb.UsageLine] | None, totals: pb.GetUsageTotalsResponse) -> None:
    if rows := list(_line_rows(lines or (), totals.currency, local_time, 3)):
        _print_table(_LINE, rows, totals.currency)
        print("\nTotals:")
    _print_table(_TOTAL, list(_total_rows(totals, 3)), totals.currency)
    if totals.sum.gpu_hours:
        print(f"\nIn all, {totals.sum.gpu_hours:.3f} GPU-hours and {totals.sum.watt_hours:.3f} Wh.")
    if totals.currency and totals.totals:
        print(f"\nCost, {'closed' if totals.closed else 'so far'}:")
        print_table(("tenant", "cost", "currency", "unpriced_gpu_hours"), _tenant_rows(totals))


def _print_table(columns: Row, rows: list[Row], currency: str) -> None:
    """The table is wide, so it leaves out the columns of sorts and costs that say nothing in any row."""

    def is_shown(index: int, name: str) -> bool:
        if name in _ONLY_IN_CSV or (name in _COST and not currency):
            return False
        return name not in (*_SORT, *_COST) or any(row[index] not in ("", _SAYING_NOTHING.get(name)) for row in rows)

    shown = [index for index, name in enumerate(columns) if is_shown(index, name)]
    cells = ([row[index] for index in shown] for row in rows)
    print_table([columns[index] for index in shown], cells, "Nothing was used in that period.")


def _warn_of_costs(totals: pb.GetUsageTotalsResponse, *, is_for_invoice: bool) -> None:
    if totals.sum.unpriced_gpu_milli_ms:
        warn(f"{totals.sum.unpriced_gpu_hours:.6f} GPU-hours have no price, and the costs leave them out")
    if totals.sum.energy_cost and totals.sum.unpriced_millijoules:
        warn("some of this period's energy has no price, and the costs leave it out")
    if is_for_invoice and not totals.closed:
        warn(f"these figures can still change: {totals.why_open}")


def _line_rows(
    lines: Iterable[pb.UsageLine], currency: str, when: Callable[[Timestamp], str], decimals: int
) -> Iterator[Row]:
    for line in lines:
        held = format_gpus(line.gpu_milli), when(line.start_time), when(line.end_time)
        use = *_amount(line.amount, decimals), optional(line, "memory_mib"), *_sort(line, decimals)
        yield line.id, line.job_id, *_account(line.account), *held, *use, *_cost(line, currency, decimals)


def _total_rows(totals: pb.GetUsageTotalsResponse, decimals: int) -> Iterator[Row]:
    for each in totals.totals:
        use = *_amount(each.amount, decimals), *_sort(each, decimals)
        yield *_account(each.account), *use, *_cost(each, totals.currency, decimals)


def _tenant_rows(totals: pb.GetUsageTotalsResponse) -> Iterator[Row]:
    costs, unpriced = dict[str, int](), Counter[str]()
    for each in totals.totals:
        tenant = each.account.tenant
        unpriced[tenant] += each.amount.unpriced_gpu_milli_ms
        if each.amount.cost:
            costs[tenant] = costs.get(tenant, 0) + parse_money(each.amount.cost)
    for tenant, milli_ms in unpriced.items():
        cost = format_money(costs[tenant], DECIMALS) if tenant in costs else _UNPRICED
        yield tenant, cost, totals.currency, f"{milli_ms / _GPU_HOUR:.6f}" * bool(milli_ms)


def _sort(of: pb.UsageLine | pb.UsageTotal, decimals: int) -> Row:
    account, gib_hours = of.account, of.amount.gpu_mib_seconds / (1024 * 3600)
    memory = f"{gib_hours:.{decimals}f}" * bool(gib_hours)
    return account.site, enum_word(account, "sharing_mode"), "yes" if account.preemptible else "no", memory


def _cost(of: pb.UsageLine | pb.UsageTotal, currency: str, decimals: int) -> Row:
    """Every cost has all its places, so that a column can be read down, and adds up to the last digit."""
    amount = of.amount
    gpus, energy, both = (
        format_money(parse_money(text), DECIMALS) if text else ""
        for text in (amount.gpu_cost, amount.energy_cost, amount.cost)
    )
    prices, hours = " then ".join(of.gpu_hour_prices), f"{amount.unpriced_gpu_hours:.{decimals}f}"
    return prices, hours, gpus or _UNPRICED, energy, both or _UNPRICED, currency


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
