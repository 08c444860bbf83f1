"""Adds up what the tenants with a spending limit have spent this month, away from the path of a grant.

A released allocation never changes, so each is added to a tally once, in the order of the revisions. Only the live
ones and the reservations are priced anew at each count.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NoReturn

from rackwise.errors import UnavailableError
from rackwise.facts.money import format_money, parse_money
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.price_pb2 import SpendingTally
from rackwise.v1.usage_pb2 import UsageFilter
from rackwise_scheduler.metering.amounts import Span
from rackwise_scheduler.metering.books import Books
from rackwise_scheduler.metering.lines import Line, metered_span
from rackwise_scheduler.metering.store import ROWS_AT_ONCE, UsageStore
from rackwise_scheduler.spec.months import Month, month_at
from rackwise_scheduler.spec.price_list import PriceList
from rackwise_scheduler.state.state import State

log = logging.getLogger(__name__)

_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5.0, 60.0
_PAUSE_PER_SECOND_COUNTED = 10
_CALLER_WAITS_SECONDS = 2.0


class SpendingCounter:
    """Gives `State.spending` its figures, every few seconds."""

    def __init__(self, state: State, books: Books, store: UsageStore) -> None:
        self._state, self._books, self._store = state, books, store
        self._tally = store.load_tally()
        self._stored_revision, self._folds_seen = self._tally.revision, books.folds_of_this_month

    async def run(self) -> NoReturn:
        clock = self._state.clock
        while True:
            began = clock.monotonic()
            try:
                await self.count()
            except UnavailableError as error:
                log.warning("spending could not be added up, and will be tried again", extra={"cause": error.message})
            pause = _PAUSE_PER_SECOND_COUNTED * (clock.monotonic() - began)
            await asyncio.sleep(min(max(pause, _LEAST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))

    async def count_briefly(self) -> None:
        """So that a new limit or price holds when its call returns. `run` finishes a count that takes longer."""
        with suppress(TimeoutError, UnavailableError):
            async with asyncio.timeout(_CALLER_WAITS_SECONDS):
                await self.count()

    async def count(self) -> None:
        state, books = self._state, self._books
        if not (state.spending.limits and state.billing.prices.committed):
            state.spending.take(month_at(state.clock.now_ns() // 10**6), {})
            return
        async with books.folding:
            month, prices = month_at(state.clock.now_ns() // 10**6), state.billing.price_list
            if not self._tally_holds(month, prices):
                await self._begin_tally(month, prices)
            await self._add_to_tally(month, prices)
            state.spending.take(month, await self._spent(month, prices))
            if self._tally.revision != self._stored_revision:
                await self._store.save_tally(self._tally)
                self._stored_revision = self._tally.revision

    def _tally_holds(self, month: Month, prices: PriceList) -> bool:
        tally = self._tally
        is_of_month = tally.month_time.ToMilliseconds() == month.start_ms
        is_priced_alike = tally.prices_sha256 == prices.digest(tally.use_end_time.ToMilliseconds())
        return is_of_month and is_priced_alike and self._folds_seen == self._books.folds_of_this_month

    async def _begin_tally(self, month: Month, prices: PriceList) -> None:
        costs = Counter[str]()
        async for account, amount, _ in self._books.folded(UsageFilter(), month):
            costs[account.tenant] += amount.cost_micros
        tally = SpendingTally(costs={tenant: format_money(micros) for tenant, micros in costs.items()})
        tally.month_time.FromMilliseconds(month.start_ms)
        tally.prices_sha256 = prices.digest(0)
        self._tally, self._stored_revision, self._folds_seen = tally, -1, self._books.folds_of_this_month

    async def _add_to_tally(self, month: Month, prices: PriceList) -> None:
        """Only allocations whose readings are all stored. Each step leaves it whole, so a count may be cut short."""
        tally, last = self._tally, self._books.saved_revision
        while released := await self._store.released(tally.revision, last, month.start_ms):
            costs = await self._costs(released, month, prices)
            for tenant, micros in costs.items():
                tally.costs[tenant] = format_money(parse_money(tally.costs.get(tenant, "0")) + micros)
            end_ms = max(tally.use_end_time.ToMilliseconds(), *(metered_span(each, 0)[1] for each in released))
            tally.use_end_time.FromMilliseconds(end_ms)
            tally.revision, tally.prices_sha256 = released[-1].revision, prices.digest(end_ms)
        tally.revision = max(tally.revision, last)

    async def _spent(self, month: Month, prices: PriceList) -> dict[str, int]:
        state, tenants = self._state, set(self._state.spending.limits)
        # Both from one moment, so that an allocation which is released meanwhile is counted once.
        last, stored = state.commits.revision, list(state.allocations.committed.stored.values())
        period = month.start_ms, max(min(state.clock.now_ns() // 10**6, month.end_ms), month.start_ms)
        spent = Counter({tenant: parse_money(self._tally.costs.get(tenant, "0")) for tenant in tenants})

        async def add(allocations: Sequence[Allocation]) -> None:
            theirs = [each for each in allocations if each.job.tenant in tenants and each.shards]
            spent.update(await self._costs(theirs, period, prices))
            await asyncio.sleep(0)

        for start in range(0, len(stored), ROWS_AT_ONCE):
            await add(stored[start : start + ROWS_AT_ONCE])
        after = self._tally.revision
        while released := await self._store.released(after, last, month.start_ms):
            await add(released)
            after = released[-1].revision
        reservations = await self._books.reservation_lines(UsageFilter(), period, prices)
        spent.update(_by_tenant(reservations.values(), period))
        return {tenant: spent[tenant] for tenant in tenants}

    async def _costs(self, allocations: Sequence[Allocation], period: Span, prices: PriceList) -> Counter[str]:
        return _by_tenant(await self._books.lines_of(allocations, prices, period[1]), period)


def _by_tenant(lines: Iterable[Line], period: Span) -> Counter[str]:
    costs = Counter[str]()
    for line in lines:
        costs[line.account.tenant] += line.amount(period).cost_micros
    return costs
