"""Private. Metered use as rows, so that the command line and the console give the same report."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.errors import invalid_field
from rackwise.facts.money import DECIMALS, format_money, parse_money
from rackwise.facts.names import quoted
from rackwise.text import as_cell, enum_word
from rackwise.units import format_gpus
from rackwise.v1 import usage_pb2 as pb

Row = tuple[str, ...]

_ACCOUNT = ("kind", "tenant", "user", "pool", "model", "simulated")
_AMOUNT = ("gpu_hours", "reserved_gpu_hours", "watt_hours", "energy", "unavailable_gpu_hours", "held_back_gpu_hours")
SORT_COLUMNS = ("site", "sharing", "preemptible", "memory_gib_hours")
COST_COLUMNS = ("gpu_hour_price", "unpriced_gpu_hours", "gpu_cost", "energy_cost", "cost", "currency")
TOTAL_COLUMNS: Row = (*_ACCOUNT, *_AMOUNT, *SORT_COLUMNS, *COST_COLUMNS)
LINE_COLUMNS: Row = (
    "id",
    "job",
    *_ACCOUNT,
    "gpus",
    "start",
    "end",
    *_AMOUNT,
    "memory_mib",
    *SORT_COLUMNS,
    *COST_COLUMNS,
)
UNPRICED = "unpriced"
_CSV_DECIMALS = 6


def month_period(field: str, month: str) -> tuple[datetime, datetime]:
    """In UTC. An empty month is this one."""
    try:
        first = datetime.strptime(month or f"{datetime.now(UTC):%Y-%m}", "%Y-%m").replace(tzinfo=UTC)
        return first, (first + timedelta(days=31)).replace(day=1)
    except (ValueError, OverflowError):
        raise invalid_field(field, f"is {quoted(month)}; write a month such as 2027-01") from None


def totals_csv(totals: pb.GetUsageTotalsResponse) -> Iterator[str]:
    return map(_csv_line, chain([TOTAL_COLUMNS], total_rows(totals, _CSV_DECIMALS)))


def lines_csv(lines: Iterable[pb.UsageLine], currency: str) -> Iterator[str]:
    return map(_csv_line, chain([LINE_COLUMNS], line_rows(lines, currency, Timestamp.ToJsonString, _CSV_DECIMALS)))


def _csv_line(row: Row) -> str:
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(as_cell, row))
    return line.getvalue()


def line_rows(
    lines: Iterable[pb.UsageLine], currency: str, when: Callable[[Timestamp], str], decimals: int
) -> Iterator[Row]:
    for line in lines:
        held = format_gpus(line.gpu_milli), when(line.start_time), when(line.end_time)
        use = (
            *_amount(line.amount, decimals),
            str(line.memory_mib) * line.HasField("memory_mib"),
            *_sort(line, decimals),
        )
        yield line.id, line.job_id, *_account(line.account), *held, *use, *_cost(line, currency, decimals)


def total_rows(totals: pb.GetUsageTotalsResponse, decimals: int) -> Iterator[Row]:
    for each in totals.totals:
        use = *_amount(each.amount, decimals), *_sort(each, decimals)
        yield *_account(each.account), *use, *_cost(each, totals.currency, decimals)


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
    return prices, hours, gpus or UNPRICED, energy, both or UNPRICED, currency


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
