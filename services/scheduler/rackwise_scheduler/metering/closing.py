"""Closes each month once nothing more can be learnt about it, and says how far back prices may reach."""

from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise_scheduler.metering.lines import metered_span
from rackwise_scheduler.metering.store import UsageStore
from rackwise_scheduler.spec.months import month_at
from rackwise_scheduler.spec.price_changes import Frozen
from rackwise_scheduler.state.lifecycle import is_holding, is_unconfirmed
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.prices import PriceWriter

CLOSING_SECONDS = 900
"""A month closes this long after its end, and after the scheduler's start. By then the last readings are in, and a
clock that was wrong at boot has been put right."""


class Closing:
    """Decides when a month is closed, after which nothing is metered in it."""

    def __init__(self, state: State, store: UsageStore, writer: PriceWriter, retention_ns: int) -> None:
        self._state, self._store, self._writer, self._retention_ns = state, store, writer, retention_ns
        self._began = state.clock.monotonic()

    async def close_due(self, saved_until_ms: int) -> None:
        """Every reading from before `saved_until_ms` must be stored."""
        state = self._state
        if state.clock.monotonic() - self._began < CLOSING_SECONDS or self._store.is_restoring:
            return
        until_ms = month_at(min(saved_until_ms, state.clock.certain_ns() // 10**6) - CLOSING_SECONDS * 1000).start_ms
        if until_ms > state.billing.closed_until_ms:
            until_ms = month_at(min(until_ms, self._doubted_from_ms(until_ms))).start_ms
        if until_ms > state.billing.closed_until_ms:
            self._writer.close_until(until_ms)
            await state.commits.settled()

    def why_open(self, end_ms: int) -> str:
        """For a period that ends then, and is not closed."""
        month = month_at(end_ms - 1)
        if month.end_ms > self._state.clock.now_ns() // 10**6:
            return f"{month.name} is not over"
        if self._doubted_from_ms(month.end_ms) < month.end_ms:
            return f"{month.name} closes once each job that came back with a backup is confirmed or released"
        return f"{month.name} closes {CLOSING_SECONDS // 60} minutes after its end, and after the scheduler's start"

    async def frozen(self) -> Frozen:
        """An earlier month's prices are fixed from its end, even before it closes. Where nothing was used, none are."""
        while True:
            before = self._frozen_now()
            has_use = await self._store.has_use_before(before.until_ms) or self._has_reserved_before(before.until_ms)
            if has_use:
                return self._frozen_now()
            if self._frozen_now() == before:
                return Frozen()

    def _frozen_now(self) -> Frozen:
        now_ns = self._state.clock.now_ns()
        billing, month_ms = self._state.billing, month_at(now_ns // 10**6).start_ms
        # Prices that a restore has just lost can be set again, until their months close.
        lost = (gap.backup_time for gap in billing.latest_terms.gaps if gap.restore_time.ToMilliseconds() >= month_ms)
        month_ms = min([month_ms, *(month_at(each.ToMilliseconds()).start_ms for each in lost)])
        month_ms = max(month_ms, billing.closed_until_ms)
        # Rounded up, so that it stands still while the store is asked.
        minutes = -((self._retention_ns - now_ns) // (60 * NS_PER_SECOND))
        if (kept_from_ms := min(minutes * 60_000, now_ns // NS_PER_SECOND * 1000)) > month_ms:
            return Frozen(kept_from_ms, "older use is past the retention, and its cost is fixed")
        return Frozen(month_ms, f"the figures of {month_at(month_ms - 1).name} and before are closed")

    def _has_reserved_before(self, time_ms: int) -> bool:
        stored = self._state.tenancy.reservations.latest.values()
        return any(each.start_time.seconds * 1000 < time_ms for each in stored)

    def _doubted_from_ms(self, now_ms: int) -> int:
        """The earliest time that would be billed if an unconfirmed job turned out to be running."""
        live = self._state.allocations.latest.stored.values()
        doubted = (metered_span(each, now_ms)[1] for each in live if is_unconfirmed(each) and is_holding(each))
        return min(doubted, default=now_ms)
