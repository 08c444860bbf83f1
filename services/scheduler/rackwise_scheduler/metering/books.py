"""Reports use, saves what is counted in memory, and folds allocations that are past the retention into totals."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NoReturn

from rackwise.errors import UnavailableError
from rackwise.runtime.timing.clock import NS_PER_SECOND, timestamp
from rackwise.v1 import usage_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_scheduler.admission import FairShare
from rackwise_scheduler.metering import lines
from rackwise_scheduler.metering.amounts import HOUR_MS, Amount, Span, amount_of
from rackwise_scheduler.metering.closing import Closing
from rackwise_scheduler.metering.energy import Energy
from rackwise_scheduler.metering.lines import DAY_MS, Account, Line
from rackwise_scheduler.metering.store import (
    ROWS_AT_ONCE,
    UsageStore,
    add_day,
    add_hour,
    add_span,
    read_energy_key,
    total_key,
)
from rackwise_scheduler.spec.months import month_at
from rackwise_scheduler.spec.price_list import PriceList
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.prices import PriceWriter

log = logging.getLogger(__name__)

_SAMPLE_SECONDS = 10.0
_SAMPLES_PER_SAVE = 6


class Books:
    """The use of every allocation and reservation, as it is reported and saved."""

    def __init__(
        self, state: State, store: UsageStore, writer: PriceWriter, fair_share: FairShare, retention_days: float
    ) -> None:
        self.folding = asyncio.Lock()
        """Hold it across a total, or an allocation that is folded meanwhile would count twice."""
        self._state, self._store, self.energy = state, store, Energy(state)
        self._fair_share, self._retention_ns = fair_share, int(retention_days * 86_400 * NS_PER_SECOND)
        self.closing = Closing(state, store, writer, self._retention_ns)
        self.saved_revision = state.commits.revision
        """Every allocation that had stopped by this revision has all its readings stored."""
        self.folds_of_this_month = 0
        self._saving = asyncio.Lock()
        self._saved_until_ms, self._is_saved = 0, True
        self._reserved: lines.Reserved | None = None
        state.tenancy.reservations.observe_commits(lambda *_: setattr(self, "_reserved", None))
        now_ns = state.clock.now_ns()
        for use in self._store.load_recent_use():
            self._fair_share.restore(use.tenant, use.user, use.gpu_milli, use.time.ToNanoseconds(), now_ns)

    async def run(self) -> NoReturn:
        with suppress(UnavailableError):
            await self.recall_held_back()
        while True:
            for _ in range(_SAMPLES_PER_SAVE):
                await asyncio.sleep(_SAMPLE_SECONDS)
                self.energy.sample()
            if await self.try_to_save():
                await self.try_to_close()
                await self._try_to_fold()

    async def recall_held_back(self) -> None:
        """A running job's record goes on from what was saved before this scheduler began."""
        power = self._state.power
        live = list(self._state.allocations.latest.stored.values()) if power.is_needed else []
        ids = [each.id for each in live if each.shards]
        async with self._saving:
            for start in range(0, len(ids), ROWS_AT_ONCE):
                for key, day in (await self._store.energy(ids[start : start + ROWS_AT_ONCE])).items():
                    saved = sum(amount.held_back_gpu_milli_ms for amount in day.hours.values())
                    power.held_back.totals[key.partition("/")[0]] += saved

    async def try_to_save(self) -> bool:
        now_ns = self._state.clock.now_ns()
        uses = [
            pb.RecentUse(tenant=tenant, user=user, gpu_milli=milli, time=timestamp(now_ns))
            for tenant, user, milli in self._fair_share.averages(now_ns)
        ]
        try:
            await self._save_energy()
            await self._store.save_recent_use(uses)
        except UnavailableError as error:
            log.warning("metering could not be saved, and will be tried again", extra={"cause": error.message})
            return False
        return True

    async def try_to_close(self) -> None:
        try:
            if self._is_saved:
                await self.closing.close_due(self._saved_until_ms)
        except UnavailableError as error:
            log.warning("a month could not be closed, and will be tried again", extra={"cause": error.message})

    async def period_until(self, start_ms: int, end_ms: int | None) -> Span:
        """Ends no later than now. All that it holds is stored first, so a crash cannot change what was reported.

        While the disk is full, the energy that could not be stored is reported as an estimate.
        """
        with suppress(UnavailableError):
            if end_ms is None or end_ms > self._saved_until_ms or not self._is_saved:
                await self._save_energy()
            await self._state.commits.settled()
        return start_ms, max(min(self._saved_until_ms if end_ms is None else end_ms, self._saved_until_ms), start_ms)

    async def allocation_lines(
        self, wanted: pb.UsageFilter, period: Span, prices: PriceList, after: str, most: int
    ) -> tuple[list[Line], str]:
        """Also gives the id to go on after; empty at the end."""
        allocations = await self._store.allocations(wanted, period, after, most)
        chosen = [each for each in allocations if wanted.pool in ("", each.job.pool)]
        found = await self.lines_of(chosen, prices, self._saved_until_ms)
        return [line for line in found if line.is_in(period)], allocations[-1].id if len(allocations) == most else ""

    async def lines_of(self, allocations: Sequence[Allocation], prices: PriceList, now_ms: int) -> list[Line]:
        return await self._lines(
            allocations, await self._store.energy([each.id for each in allocations]), prices, now_ms
        )

    async def reservation_lines(self, wanted: pb.UsageFilter, period: Span, prices: PriceList) -> dict[str, Line]:
        stored = self._state.tenancy.reservations.committed
        down = await self._store.downtimes([lines.RESERVATION_OWNERS])
        found = (
            (key, lines.reservation_line(each, down.get(lines.reservation_owner(each), ())))
            for key, each in stored.items()
            if each.end_time.seconds >= period[0] // 1000
        )
        chosen = {key: line for key, line in found if line and _matches(wanted, line.account) and line.is_in(period)}
        for line in chosen.values():
            line.take_prices(prices)
        return chosen

    async def folded(self, wanted: pb.UsageFilter, period: Span) -> AsyncIterator[tuple[Account, Amount, Span]]:
        """Each hour's use, with the part of the hour that it may lie in."""
        after = f"{period[0] // DAY_MS:06d}"
        while days := await self._store.totals(after, period[1] // DAY_MS):
            for after, day in days:
                if _matches(wanted, account := lines.account_of(day.account)):
                    for hour, stored in day.hours.items():
                        start_ms = int(after[:6]) * DAY_MS + hour * HOUR_MS
                        if start_ms < period[1] and period[0] < start_ms + HOUR_MS:
                            amount = amount_of(stored).part((start_ms, start_ms + HOUR_MS), period)
                            used = max(start_ms, day.first_ms), min(start_ms + HOUR_MS, day.last_ms)
                            yield account, amount if day.has_costs else amount.since(Amount(), None, None), used

    async def fold_old(self) -> None:
        before_ns = self._state.clock.certain_ns() - self._retention_ns
        await self._save_energy()
        await self._state.commits.settled()  # No later change of prices reaches back to what is folded.
        while allocations := await self._store.stopped_before(before_ns):
            ids, totals = [each.id for each in allocations], dict[str, pb.UsageDay]()
            energy = await self._store.energy(ids)
            for line in await self._lines(allocations, energy, self._state.billing.price_list, self._saved_until_ms):
                for hour, amount in line.by_hour():
                    if (key := total_key(hour // 24, line.account)) not in totals:
                        totals[key] = pb.UsageDay(account=line.account.message(), has_costs=True)
                    add_hour(totals[key], hour % 24, amount)
                    add_span(totals[key], (max(line.span[0], hour * HOUR_MS), min(line.span[1], (hour + 1) * HOUR_MS)))
                await asyncio.sleep(0)
            async with self.folding:
                # The tally of spending finds allocations by their rows, so it is made again once those go.
                ends_tally = before_ns // 10**6 >= month_at(self._state.clock.now_ns() // 10**6).start_ms
                self.folds_of_this_month += ends_tally
                await self._store.fold(ids, energy, totals, ends_tally=ends_tally)

    async def _try_to_fold(self) -> None:
        try:
            await self.fold_old()
        except UnavailableError as error:
            log.warning("old allocations could not be deleted, and will be tried again", extra={"cause": error.message})

    async def _save_energy(self) -> None:
        async with self._saving:
            now_ms, revision = self.energy.sample(), self._state.commits.revision
            left, self.energy.unsaved = self.energy.unsaved, {}
            try:
                while part := dict(islice(left.items(), ROWS_AT_ONCE)):
                    left = dict(islice(left.items(), ROWS_AT_ONCE, None))
                    try:
                        await self._store.add_energy(part)
                    except UnavailableError:
                        left |= part
                        raise
            finally:
                for key, day in left.items():
                    add_day(self.energy.unsaved.setdefault(key, pb.UsageDay()), day)
                self._saved_until_ms, self._is_saved = max(now_ms, self._state.billing.closed_until_ms), not left
            self.saved_revision = revision

    async def _lines(
        self, allocations: Sequence[Allocation], energy: Mapping[str, pb.UsageDay], prices: PriceList, now_ms: int
    ) -> list[Line]:
        downtimes = await self._store.downtimes([each.id for each in allocations])
        measured: dict[tuple[str, str, str], dict[int, tuple[int, int]]] = {}
        held_back: dict[tuple[str, str], Counter[int]] = {}
        for key, record in energy.items():
            allocation_id, day, model, site = read_energy_key(key)
            held_back.setdefault((allocation_id, model), Counter()).update(
                {day * 24 + hour: amount.held_back_gpu_milli_ms for hour, amount in record.hours.items()}
            )
            measured.setdefault((allocation_id, model, site), {}).update(
                (day * 24 + hour, (covered_ms, record.hours[hour].measured_millijoules))
                for hour, covered_ms in record.measured_ms.items()
            )
        if self._reserved is None:
            self._reserved = lines.reserved_spans(self._state.tenancy.reservations.committed.values())
        found = []
        for allocation in allocations:
            own = lines.allocation_lines(allocation, self._reserved, now_ms, downtimes.get(allocation.id, ()))
            for line in own:
                account = line.account
                line.take_prices(prices)
                if account.sharing_mode == SHARING_MODE_EXCLUSIVE:
                    line.take_readings(measured.get((allocation.id, account.model, account.site), {}))
                if by_hour := held_back.get((allocation.id, account.model)):
                    milli = sum(each.gpu_milli for each in own if each.account.model == account.model) or 1
                    line.take_held_back({hour: each * line.gpu_milli // milli for hour, each in by_hour.items()})
            found += own
        return found


def _matches(wanted: pb.UsageFilter, account: Account) -> bool:
    return all(getattr(wanted, name) in ("", getattr(account, name)) for name in ("tenant", "user", "pool"))
