"""Evicts the jobs on hardware that is being drained, or that has lost its last feed."""

from collections.abc import Iterator, Mapping
from itertools import chain

from rackwise.runtime.timing.slices import Steps, advance
from rackwise.runtime.timing.timers import Timers
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.power_pb2 import FeedOutage, Hold
from rackwise_scheduler.controllers.alerts import MOST_ALERTS
from rackwise_scheduler.controllers.planned_drains import PlannedDrains
from rackwise_scheduler.controllers.waiters import Waiters
from rackwise_scheduler.spec.drain_terms import (
    Drain,
    because,
    drain_of_hold,
    drain_of_mark,
    grace_ns_of,
    marks_of_repair,
)
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter

_JOBS_AT_ONCE = 64
"""So many of a new drain's jobs are told before its call returns. The controller tells the rest."""


class Drains:
    """Empties the nodes and domains that are drained or have no power. It looks only at the jobs that changed."""

    def __init__(self, state: State, writer: AllocationWriter, pacing_ns: int) -> None:
        self._state, self._writer, self._fleet = state, writer, state.fleet
        self._building, self._pacing_ns = state.views.building, pacing_ns
        self.planned = PlannedDrains(state, writer, pacing_ns)
        self._waiters, self._timers = Waiters(state), Timers()
        self._holds: dict[str, list[Hold]] = {}  # These two are as they were last seen.
        self._outages: dict[str, FeedOutage] = {}
        self._node_marks: dict[str, OfflineMark] = {}  # These two have only the marks that drain.
        self._device_marks: dict[str, OfflineMark] = {}
        self._repairs: dict[str, list[OfflineMark]] = {}  # By node.
        self._changed: set[str] = set()
        self._due: list[str] = []  # The oldest is last.
        self._replicas: dict[str, pb.Allocation] = {}  # Those that a drain waits for their services to replace.
        state.marks.observe(self._apply_mark)
        state.allocations.observe(self._apply_allocation)
        state.views.nodes.observe(self._apply_node)
        self._building.on_change = self._begin

    def steps(self) -> Steps[None]:
        self._building.advance(self._state.clock.now_ns())
        if self._state.commits.can_commit():
            yield from self._review_changes()

    def drain_mark(self, mark: OfflineMark) -> None:
        for allocation in self._state.bookings.under_mark(mark) if mark.drain else ():
            self._review(allocation.id)

    def _begin(self) -> None:
        advance(self._review_changes(), _JOBS_AT_ONCE)
        advance(self.planned.steps(), _JOBS_AT_ONCE)

    def _review_changes(self) -> Steps[None]:
        """It may be left off at any step, or be under way twice, and loses nothing."""
        building = self._building
        if (building.drains, building.outages) != (self._holds, self._outages):
            for domain in {*_differing(building.drains, self._holds), *_differing(building.outages, self._outages)}:
                self._changed.update(self._state.bookings.ids_in(domain))
            self._holds, self._outages = dict(building.drains), dict(building.outages)
        self._changed.update(self._timers.pop_due(self._state.clock.now_ns()))
        if self._changed:
            self._due, self._changed = sorted(self._changed.union(self._due), reverse=True), set()
        for key in chain(self._waiters.take_spared(), self._take_due(), self._waiters.take_spared()):
            self._review(key)
            yield

    def _take_due(self) -> Iterator[str]:
        while self._due:
            yield self._due.pop()

    def _review(self, key: str) -> None:
        state, latest, waits_for = self._state, self._state.allocations.latest, list[Drain]()
        if (allocation := latest.get(key)) and is_holding(allocation):
            rows = [self._fleet.row_of[each.node] for each in allocation.shards if each.node in self._fleet.row_of]
            for outage in self._outages_of(rows):
                # The power is going whatever the job needs, so this is not paced.
                message = because(f"{outage.domain} is down", outage)
                allocation = self._writer.evict(allocation, pb.END_REASON_FEED_DOWN, message, grace_ns_of(outage))
            for drain in self._drains_of(allocation, rows):
                is_active = allocation.state == pb.ALLOCATION_STATE_ACTIVE
                can_go = not allocation.attempt.is_replica and state.bookings.can_spare(allocation)
                if is_active and not can_go and state.clock.now_ns() < drain.paced_until_ns:
                    waits_for.append(drain)
                else:
                    allocation = self._writer.evict(allocation, pb.END_REASON_DRAINED, drain.message, drain.grace_ns)
        if allocation and waits_for and allocation.state == pb.ALLOCATION_STATE_ACTIVE:
            self._wait(allocation, waits_for)
        else:
            self._timers.cancel(key)
            self._waiters.discard(key)
            if replica := self._replicas.pop(key, None):
                state.submissions.note_drain(replica, None)

    def _wait(self, allocation: pb.Allocation, drains: list[Drain]) -> None:
        self._timers.set(allocation.id, min(drain.paced_until_ns for drain in drains))
        if allocation.attempt.is_replica:
            self._replicas[allocation.id] = allocation
            self._state.submissions.note_drain(allocation, drains[-1])
        else:
            self._waiters.add(allocation)
        # Alerts would say the same within a tick, but the holder is to know when the drain's call returns.
        alerts = dict.fromkeys([*allocation.alerts, *(drain.notice for drain in drains)])
        if len(alerts) > len(set(allocation.alerts)):
            self._writer.set_alerts(allocation, list(alerts)[:MOST_ALERTS])

    def _outages_of(self, rows: list[int]) -> list[FeedOutage]:
        power, outages = self._fleet.power, self._building.outages
        groups = {power.group_of(row) for row in rows} if outages else ()
        down = {pdu for group in groups if not power.feeds.live(group) for pdu in group}
        # A record of the building may be out of date, so it stops no job.
        return [outage for pdu, outage in outages.items() if pdu in down and not outage.imported] if down else []

    def _drains_of(self, allocation: pb.Allocation, rows: list[int]) -> list[Drain]:
        holds, domains_of = self._building.drains, self._fleet.power.domains_of
        domains = sorted(holds.keys() & {domain for row in rows for domain in domains_of[row]}) if holds else ()
        marks = [self._node_marks.get(shard.node) for shard in allocation.shards] if self._node_marks else []
        if self._device_marks:
            marks += [self._device_marks.get(each.uuid) for shard in allocation.shards for each in shard.devices]
        if self._repairs:
            marks += [mark for shard in allocation.shards for mark in self._repairs_of(shard)]
        of_holds = [drain_of_hold(hold, self._pacing_ns) for domain in domains for hold in holds[domain]]
        return of_holds + [drain_of_mark(mark, self._pacing_ns) for mark in marks if mark]

    def _repairs_of(self, shard: pb.Shard) -> list[OfflineMark]:
        held = {each.uuid for each in shard.devices}
        return [mark for mark in self._repairs.get(shard.node, ()) if mark.node or mark.device_uuid in held]

    @property
    def _has_any(self) -> bool:
        marks = self._node_marks or self._device_marks or self._repairs
        return bool(self._holds or self._outages or marks or self._replicas)

    def _apply_mark(self, before: OfflineMark | None, after: OfflineMark | None) -> None:
        if (mark := after or before) and any(each and each.drain for each in (before, after)):
            marks, target = (self._node_marks, mark.node) if mark.node else (self._device_marks, mark.device_uuid)
            marks.pop(target, None)
            if after and after.drain:
                marks[target] = after
            self._changed.update(each.id for each in self._state.bookings.under_mark(mark))

    def _apply_allocation(self, before: pb.Allocation | None, after: pb.Allocation | None) -> None:
        if self._has_any and (changed := after or before) and (changed.shards or (before and before.shards)):
            self._changed.add(changed.id)

    def _apply_node(self, before: Node | None, after: Node | None) -> None:
        was_in_repair = bool(self._repairs.pop(before.name, ())) if before else False
        if after is not None and (marks := marks_of_repair(after)):
            self._repairs[after.name] = marks
        if (self._has_any or was_in_repair) and after is not None:
            self._changed.update(self._state.bookings.ids_on([after.name]))


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> set[str]:
    return {key for key in one.keys() | other.keys() if one.get(key) != other.get(key)}
