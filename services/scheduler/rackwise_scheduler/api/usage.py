"""The servicer of UsageService."""

from dataclasses import dataclass
from functools import reduce

from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.facts.money import format_money
from rackwise.facts.names import check_id, check_name
from rackwise.limits import MAX_USAGE_ACCOUNTS
from rackwise.runtime.access.callers import caller_user, own_tenant, require_user
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import usage_pb2 as pb
from rackwise_scheduler.metering.amounts import Amount, Span
from rackwise_scheduler.metering.books import Books
from rackwise_scheduler.metering.lines import Account
from rackwise_scheduler.metering.store import ROWS_AT_ONCE
from rackwise_scheduler.spec.moments import time_ns
from rackwise_scheduler.state.billing import Billing

_RESERVATIONS = "r/"  # Sorts after every allocation's id.


@dataclass(frozen=True, slots=True)
class UsageServicer:
    books: Books
    billing: Billing

    async def ListUsage(self, request: pb.ListUsageRequest) -> pb.ListUsageResponse:
        pager, (wanted, period) = Pager(request), await self._read(request.filter)
        response, room = pb.ListUsageResponse(), min(pager.size, ROWS_AT_ONCE)
        prices = self.billing.price_list
        if not pager.after.startswith(_RESERVATIONS):
            async with self.books.folding:
                lines, last = await self.books.allocation_lines(wanted, period, prices, pager.after, room)
            response.lines.extend(line.message(period) for line in lines)
            if last:
                response.next_page_token = pager.token(last)
                return response
            room -= len({line.id for line in lines})
        of_reservations = await self.books.reservation_lines(wanted, period, prices)
        keys = sorted(key for key in of_reservations if _RESERVATIONS + key > pager.after)
        response.lines.extend(of_reservations[key].message(period) for key in keys[:room])
        if len(keys) > room:
            response.next_page_token = pager.token(_RESERVATIONS + keys[room - 1])
        return response

    async def GetUsageTotals(self, request: pb.GetUsageTotalsRequest) -> pb.GetUsageTotalsResponse:
        def count(account: Account, amount: Amount, used: Span) -> None:
            first_ms, last_ms = spans.get(account, used)
            spans[account] = max(min(first_ms, used[0]), period[0]), min(max(last_ms, used[1]), period[1])
            totals[account] = totals.get(account, Amount()).plus(amount)
            if len(totals) > MAX_USAGE_ACCOUNTS:
                raise FailedPreconditionError(f"the period has more than {MAX_USAGE_ACCOUNTS} accounts; ask by tenant")

        # Asked first, so that no month is called closed on figures that were read before it closed.
        closed_until_ms = self.billing.terms.closed_until_time.ToMilliseconds()
        (wanted, period), prices = await self._read(request.filter), self.billing.price_list
        totals, spans, without_lines, after = dict[Account, Amount](), dict[Account, Span](), Amount(), "a"
        async with self.books.folding:
            async for account, amount, used in self.books.folded(wanted, period):
                count(account, amount, used)
                without_lines = without_lines.plus(amount)
            while after:
                lines, after = await self.books.allocation_lines(wanted, period, prices, after, ROWS_AT_ONCE)
                for line in lines:
                    count(line.account, line.amount(period), line.span)
        for line in (await self.books.reservation_lines(wanted, period, prices)).values():
            count(line.account, line.amount(period), line.span)
        response = pb.GetUsageTotalsResponse(without_lines=without_lines.message())
        response.end_time.FromMilliseconds(period[1])
        response.sum.CopyFrom(reduce(Amount.plus, totals.values(), Amount()).message())
        asked_end_ms = wanted.end_time.ToMilliseconds() if wanted.HasField("end_time") else period[1] + 1
        response.currency, response.closed = self.billing.terms.currency, asked_end_ms <= closed_until_ms
        if not response.closed:
            response.why_open = self.books.closing.why_open(asked_end_ms)
        response.gaps.extend(
            gap
            for gap in self.billing.terms.gaps
            if gap.backup_time.ToMilliseconds() < period[1] and period[0] < gap.restore_time.ToMilliseconds()
        )
        for account in sorted(totals, key=lambda each: (each.tenant, each)):
            total = response.totals.add(account=account.message(), amount=totals[account].message())
            total.gpu_hour_prices.extend(map(format_money, account.gpu_rates(prices).within(*spans[account])))
        return response

    async def _read(self, given: pb.UsageFilter) -> tuple[pb.UsageFilter, Span]:
        wanted = copy_of(given)
        for name, check in (("tenant", check_name), ("user", check_id), ("pool", check_name)):
            if value := getattr(wanted, name):
                check(f"filter.{name}", value)
        wanted.tenant, wanted.user = own_tenant(wanted.tenant), wanted.user or caller_user()
        require_user(wanted.user)
        if not wanted.HasField("start_time"):
            raise invalid_field("filter.start_time", "is required")
        start_ms = time_ns("filter.start_time", wanted.start_time) // 10**6
        end_ms = time_ns("filter.end_time", wanted.end_time) // 10**6 if wanted.HasField("end_time") else None
        if end_ms is not None and end_ms < start_ms:
            raise invalid_field("filter.end_time", "is before start_time")
        return wanted, await self.books.period_until(start_ms, end_ms)
