"""Warns the jobs that are idle in a pool which asks for that, and evicts those that stay so."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import NoReturn

from rackwise.errors import UnavailableError
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.slices import Steps
from rackwise.v1.allocation_pb2 import END_REASON_IDLE, Allocation
from rackwise_scheduler.admission import Holders
from rackwise_scheduler.idleness import rules
from rackwise_scheduler.idleness.cards import IdleCards
from rackwise_scheduler.spec.job_terms import group_of
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter

_SOONEST_SECONDS, _LATEST_SECONDS = 1.0, 10.0
_HOLDERS_A_STEP = 64


class IdleJobs:
    """Acts once on each set of readings, so nothing happens to a job while none can be had."""

    def __init__(self, state: State, cards: IdleCards, holders: Holders, writer: AllocationWriter) -> None:
        self._state, self._cards, self._holders, self._writer = state, cards, holders, writer
        self._unjudged: Mapping[str, int] | None = None
        self._looked_at = float("-inf")
        self._warned: set[str] = set()
        state.allocations.observe(self._apply)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SOONEST_SECONDS)
            await self.look()

    async def look(self) -> None:
        times_ns, now = self._idle_after_ns().values(), self._state.clock.monotonic()
        if not times_ns:
            self._unjudged = {} if self._warned or self._holders.idle else None
        elif now - self._looked_at >= min(min(times_ns) / NS_PER_SECOND / 4, _LATEST_SECONDS):
            self._looked_at = now
            try:
                self._unjudged = await self._cards.read()
            except UnavailableError:
                self._unjudged, self._holders.idle = None, frozenset()

    def steps(self) -> Steps[None]:
        if self._unjudged is None or not self._state.commits.can_commit():
            return
        by_card, self._unjudged, idle_after_ns = self._unjudged, None, self._idle_after_ns()
        wanted: set[str] = set()
        taken: Counter[str] = Counter()
        # Those that were warned come first, so that a spread group spares the same jobs each time.
        for count, key in enumerate([*sorted(self._warned), *(self._holders.by_id.keys() - self._warned)]):
            holder = self._holders.by_id.get(key)
            if holder and not holder.leaving and (key in self._warned or holder.owner.pool in idle_after_ns):
                cards_ns = rules.cards_idle_ns(holder, by_card) or 0
                if key in self._warned or cards_ns >= idle_after_ns[holder.owner.pool]:
                    if self._judge(self._state.allocations.latest[key], cards_ns, taken):
                        wanted.add(key)
                    yield
            if not count % _HOLDERS_A_STEP:
                yield
        self._holders.idle = frozenset(wanted)

    def _judge(self, allocation: Allocation, cards_ns: int, taken: Counter[str]) -> bool:
        """Says whether a queued job may evict it. `taken` counts each spread group's jobs that are to go."""
        state, now_ns, group = self._state, self._state.clock.now_ns(), group_of(allocation.job)
        idle_ns, pool = rules.job_idle_ns(allocation, cards_ns, now_ns), state.sharing.pool(allocation.job.pool)
        is_left_alone = rules.why_left_alone(allocation) or not state.bookings.can_spare(allocation, taken[group])
        warning = None if is_left_alone else rules.warning_for(allocation, pool, idle_ns, now_ns)
        allocation = self._writer.set_idle_warning(allocation, warning)
        if warning is None or not warning.HasField("eviction_time"):
            return False
        is_due = warning.eviction_time.ToNanoseconds() <= now_ns
        if is_due and not warning.only_if_wanted:
            self._writer.evict(allocation, END_REASON_IDLE, "its GPUs stayed idle after its warning")
            return False
        taken[group] += 1
        return is_due

    def _idle_after_ns(self) -> dict[str, int]:
        pools = self._state.sharing.pools.latest.values()
        return {pool.name: pool.idle_after.ToNanoseconds() for pool in pools if pool.HasField("idle_after")}

    def _apply(self, before: Allocation | None, after: Allocation | None) -> None:
        if after is not None and after.HasField("idle_warning"):
            self._warned.add(after.id)
        elif before is not None and before.id in self._warned:
            self._warned.remove(before.id)
            self._holders.idle -= {before.id}
