"""The command that reports metered use and its cost."""

import json
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

from google.protobuf.json_format import MessageToDict

from rackwise import InvalidArgumentError
from rackwise.facts.money import DECIMALS, format_money, parse_money
from rackwise.facts.names import nearest
from rackwise.usage_reports import (
    COST_COLUMNS,
    LINE_COLUMNS,
    SORT_COLUMNS,
    TOTAL_COLUMNS,
    UNPRICED,
    Row,
    line_rows,
    lines_csv,
    month_period,
    total_rows,
    totals_csv,
)
from rackwise.v1 import usage_pb2 as pb
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import OnlyPool, OnlyTenant, OnlyUser
from rackwise_cli.output import local_time, print_table, printable, warn
from rackwise_cli.syntax import Option, command
from rackwise_cli.syntax.values import TIME, Time
from rackwise_cli.text.price_text import describe_gap

_ONLY_IN_CSV = ("memory_gib_hours", "currency")
_ALWAYS = ("job", "tenant", "gpu_hours", "cost")
_SAYING_NOTHING = {"preemptible": "no", "unpriced_gpu_hours": "0.000"}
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
        sys.stdout.writelines(totals_csv(totals) if totals_only else lines_csv(lines, totals.currency))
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
        return month_period("--month", month or "")
    if month is not None or since is None:
        raise InvalidArgumentError("give either --month, or --since with or without --until")
    return since.ago(), until.ago() if until else None


def _print_tables(lines: Iterable[pb.UsageLine] | None, totals: pb.GetUsageTotalsResponse) -> None:
    if rows := list(line_rows(lines or (), totals.currency, local_time, 3)):
        _print_table(LINE_COLUMNS, rows, totals.currency)
        print("\nTotals:")
    _print_table(TOTAL_COLUMNS, list(total_rows(totals, 3)), totals.currency)
    if totals.sum.gpu_hours:
        print(f"\nIn all, {totals.sum.gpu_hours:.3f} GPU-hours and {totals.sum.watt_hours:.3f} Wh.")
    if totals.currency and totals.totals:
        print(f"\nCost, {'closed' if totals.closed else 'so far'}:")
        print_table(("tenant", "cost", "currency", "unpriced_gpu_hours"), _tenant_rows(totals))


def _print_table(columns: Row, rows: list[Row], currency: str) -> None:
    """The table is wide, so it leaves out the columns of sorts and costs that say nothing in any row.

    On a terminal, what all rows have in common is said once, below them.
    """

    def is_shown(index: int, name: str) -> bool:
        if name in _ONLY_IN_CSV or (name in COST_COLUMNS and not currency):
            return False
        return name not in (*SORT_COLUMNS, *COST_COLUMNS) or any(
            row[index] not in ("", _SAYING_NOTHING.get(name)) for row in rows
        )

    shown = [index for index, name in enumerate(columns) if is_shown(index, name)]
    alike = []
    if rows and sys.stdout.isatty():
        shown = [index for index in shown if columns[index] != "id"]
        alike = [index for index in shown if columns[index] not in _ALWAYS and len({row[index] for row in rows}) == 1]
        shown = [index for index in shown if index not in alike]
    cells = ([row[index] for index in shown] for row in rows)
    print_table([columns[index] for index in shown], cells, "Nothing was used in that period.")
    if said := [f"{columns[index]} {cell}" for index in alike if (cell := rows[0][index]) not in ("", "0.000")]:
        print(textwrap.fill(printable(f"In every row: {', '.join(said)}."), shutil.get_terminal_size().columns))


def _warn_of_costs(totals: pb.GetUsageTotalsResponse, *, is_for_invoice: bool) -> None:
    if totals.sum.unpriced_gpu_milli_ms:
        warn(f"{totals.sum.unpriced_gpu_hours:.6f} GPU-hours have no price, and the costs leave them out")
    if totals.sum.energy_cost and totals.sum.unpriced_millijoules:
        warn("some of this period's energy has no price, and the costs leave it out")
    if is_for_invoice and not totals.closed:
        warn(f"these figures can still change: {totals.why_open}")


def _tenant_rows(totals: pb.GetUsageTotalsResponse) -> Iterator[Row]:
    costs, unpriced = dict[str, int](), Counter[str]()
    for each in totals.totals:
        tenant = each.account.tenant
        unpriced[tenant] += each.amount.unpriced_gpu_milli_ms
        if each.amount.cost:
            costs[tenant] = costs.get(tenant, 0) + parse_money(each.amount.cost)
    for tenant, milli_ms in unpriced.items():
        cost = format_money(costs[tenant], DECIMALS) if tenant in costs else UNPRICED
        yield tenant, cost, totals.currency, f"{milli_ms / _GPU_HOUR:.6f}" * bool(milli_ms)
