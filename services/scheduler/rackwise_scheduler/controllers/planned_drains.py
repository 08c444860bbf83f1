"""Evicts jobs ahead of a planned drain, so that each gets its grace and the domain is empty at the start."""

from collections.abc import Iterator
from itertools import chain

from rackwise.runtime.timing.slices import Steps
from rackwise.runtime.timing.timers import Timers
from rackwise.v1.allocation_pb2 import END_REASON_DRAINED, Allocation
from rackwise.v1.inventory_pb2 import Node
from rackwise_scheduler.controllers.waiters import Waiters
from rackwise_scheduler.planner import PlannedDrain
from rackwise_scheduler.spec.drain_terms import Drain, next_drain_of, told_to_stop_at_ns
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter


class PlannedDrains:
    """Times the evictions that a planned drain calls for."""

    def __init__(self, state: State, writer: AllocationWriter, pacing_ns: int) -> None:
        self._state, self._writer, self._fleet, self._pacing_ns = state, writer, state.fleet, pacing_ns
        self._plans_seen: dict[str, PlannedDrain] = {}
        self._timers = Timers()
        self._changed: set[str] = set()
        self._due: list[str] = []  # The oldest is last.
        self._waiters = Waiters(state)
        state.allocations.observe(self._apply_allocation, from_now=True)
        state.views.nodes.observe(self._apply_node)

    def steps(self) -> Steps[None]:
        """It may be left off at any step, or be under way twice, and loses nothing."""
        state, plans = self._state, self._fleet.planned_drains
        if not state.commits.can_commit():
            return
        if plans != self._plans_seen:
            for domain, _ in plans.items() ^ self._plans_seen.items():
                self._changed.update(state.bookings.ids_in(domain))
            self._plans_seen = dict(plans)
        self._changed.update(self._timers.pop_due(state.clock.now_ns()))
        if self._changed:
            self._due, self._changed = sorted(self._changed.union(self._due), reverse=True), set()
        for key in chain(self._waiters.take_spared(), self._take_due(), self._waiters.take_spared()):
            self._timers.cancel(key)
            allocation = state.allocations.latest.get(key)
            if allocation and is_holding(allocation) and self._waits(allocation, state.clock.now_ns()):
                self._waiters.add(allocation)
            else:
                self._waiters.discard(key)
            yield

    def _take_due(self) -> Iterator[str]:
        while self._due:
            yield self._due.pop()

    def _waits(self, allocation: Allocation, now_ns: int) -> bool:
        """Evicts it or sets its timer. Says whether it waits only for its spread group."""
        state = self._state
        holder = state.bookings.holder(allocation.id)
        if (drain := next_drain_of(self._fleet, allocation, holder.gone_by_ns)) is None:
            return False
        next_ns = last_ns = told_to_stop_at_ns(drain, holder.owner.grace_ns)
        # A group's jobs begin to leave earlier, one by one. A replacement that found no other place stays to the last.
        is_replica = allocation.attempt.is_replica
        if (allocation.job.min_available or is_replica) and holder.granted_at_ns < last_ns - self._pacing_ns:
            next_ns -= self._pacing_ns
        if now_ns >= last_ns or (now_ns >= next_ns and not is_replica and state.bookings.can_spare(allocation)):
            self._writer.evict(allocation, END_REASON_DRAINED, f"{drain.domain} {drain.text}", drain.grace_ns)
        elif now_ns >= next_ns:
            if is_replica:
                state.submissions.note_drain(allocation, Drain(f"{drain.domain} {drain.text}", drain.grace_ns, last_ns))
            self._timers.set(allocation.id, last_ns)
            return not is_replica
        else:
            self._timers.set(allocation.id, next_ns)
        return False

    def _apply_allocation(self, before: Allocation | None, after: Allocation | None) -> None:
        if self._fleet.planned_drains and (changed := after or before):
            self._changed.add(changed.id)

    def _apply_node(self, _before: Node | None, after: Node | None) -> None:
        if self._fleet.planned_drains and after is not None:
            self._changed.update(self._state.bookings.ids_on([after.name]))
