"""Tells the holders of a node or a device when it is in trouble or is to be drained, and when it no longer is.

It evicts only where that was asked for: by a job that wants to be queued again, or by a pool after a failed verdict.
"""

from collections.abc import Iterator
from itertools import chain, islice

from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.attestation_pb2 import VERDICT_FAILED, DeviceVerdict
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise_scheduler.idleness.rules import notice
from rackwise_scheduler.planner import DeviceFacts
from rackwise_scheduler.spec.drain_terms import drain_of_hold, drain_of_mark, planned_drain_notices
from rackwise_scheduler.spec.job_terms import least_tier
from rackwise_scheduler.state.lifecycle import booked_shards
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import mark_key
from rackwise_scheduler.writer.allocations import AllocationWriter

MOST_ALERTS = 16
_RECHECKS_PER_TICK = 100


class Alerts:
    """Keeps each allocation's alerts true to its nodes and devices."""

    def __init__(self, state: State, writer: AllocationWriter, pacing_ns: int) -> None:
        self._state, self._writer = state, writer
        self._fleet = state.fleet
        self._changed_nodes: set[str] = set()
        self._to_recheck: set[str] = set()  # It can be the whole fleet, so a tick takes only some.
        self._rollbacks_seen = self._holds_seen = -1
        self._drains_seen: set[tuple[str, object]] = set()
        self._changed_jobs: set[str] = set()
        self._pacing_ns, self._pools_changed = pacing_ns, False
        state.marks.observe(self._apply_mark)
        state.views.nodes.observe(self._apply)
        state.views.verdicts.observe(self._apply_verdict)
        state.sharing.pools.observe(lambda *_: setattr(self, "_pools_changed", True))
        state.allocations.observe(self._apply_allocation, from_now=True)
        state.allocations.observe_shards(self._apply_shard)

    def steps(self) -> Steps[None]:
        state = self._state
        if not state.commits.can_commit() or state.views.inventory.is_stale():
            return
        if self._pools_changed or self._rollbacks_seen != state.commits.rollbacks:
            # After a start or a failed commit, any stored alert may be out of date.
            self._rollbacks_seen, self._pools_changed = state.commits.rollbacks, False
            self._to_recheck.update(self._fleet.usage.hosts)
        if self._holds_seen != state.views.building.holds_judged:
            self._holds_seen = state.views.building.holds_judged
            self._recheck_drains()
        self._changed_nodes.update(
            [self._to_recheck.pop() for _ in range(min(len(self._to_recheck), _RECHECKS_PER_TICK))]
        )
        keys = sorted(self._changed_jobs.union(state.bookings.ids_on(self._changed_nodes)))
        self._changed_nodes.clear()
        self._changed_jobs.clear()
        for key in keys:
            if allocation := state.allocations.latest.get(key):
                alerts = chain(self._troubles(allocation), self._drain_notices(allocation), _idle_notice(allocation))
                self._writer.set_alerts(allocation, list(islice(alerts, MOST_ALERTS)))
                if allocation.state == pb.ALLOCATION_STATE_ACTIVE:
                    self._evict_if_asked(state.allocations.latest[key])
            yield

    def _recheck_drains(self) -> None:
        fleet, in_force = self._fleet, self._state.views.building.drains
        drains: set[tuple[str, object]] = set(fleet.planned_drains.items())
        drains.update(
            (domain, drain_of_hold(hold, self._pacing_ns)) for domain in in_force for hold in in_force[domain]
        )
        rows = (row for domain, _ in drains ^ self._drains_seen for row in fleet.power.rows_in.get(domain, ()))
        self._to_recheck.update(fleet.usage.hosts.keys() & {fleet.nodes[row].name for row in rows})
        self._drains_seen = drains

    def _drain_notices(self, allocation: pb.Allocation) -> Iterator[str]:
        """Once it is evicted, its end_message says the same."""
        state, fleet = self._state, self._fleet
        if allocation.state != pb.ALLOCATION_STATE_ACTIVE:
            return
        if in_force := state.views.building.drains:
            rows = (fleet.row_of[shard.node] for shard in allocation.shards if shard.node in fleet.row_of)
            for domain in sorted(in_force.keys() & {each for row in rows for each in fleet.power.domains_of[row]}):
                yield from (drain_of_hold(hold, self._pacing_ns).notice for hold in in_force[domain])
        for shard in allocation.shards if state.marks.latest else ():
            for target in (
                OfflineMark(node=shard.node),
                *(OfflineMark(device_uuid=each.uuid) for each in shard.devices),
            ):
                if (mark := state.marks.latest.get(mark_key(target))) and mark.drain:
                    yield drain_of_mark(mark, self._pacing_ns).notice
        if fleet.planned_drains:
            holder = state.bookings.holder(allocation.id)
            yield from planned_drain_notices(fleet, allocation, holder.gone_by_ns, holder.owner.grace_ns)

    def _evict_if_asked(self, allocation: pb.Allocation) -> None:
        state = self._state
        if state.sharing.pool(allocation.job.pool).evict_on_failed_verdict and (
            failure := next(self._failed_verdicts(allocation), None)
        ):
            self._writer.evict(allocation, pb.END_REASON_ATTESTATION_FAILED, failure)
        elif allocation.job.requeue and (fault := next(self._faults(allocation), None)):
            self._writer.evict(allocation, pb.END_REASON_GPU_FAULT, fault)

    def _faults(self, allocation: pb.Allocation) -> Iterator[str]:
        """A passing fault keeps its holder, and so does a silent node, whose job may well be running."""
        for grant in (grant for shard in allocation.shards for grant in shard.devices):
            if (device := self._fleet.device(grant.uuid)) and (device.missing or device.quarantined):
                yield f"{grant.uuid} {'is missing' if device.missing else _health(device)}"

    def _failed_verdicts(self, allocation: pb.Allocation) -> Iterator[str]:
        if least_tier(allocation.job, self._state.sharing.pool(allocation.job.pool)):
            for grant in (grant for shard in booked_shards(allocation) for grant in shard.devices):
                verdict = self._state.views.verdicts.items.get(grant.uuid)
                if verdict and verdict.verdict == VERDICT_FAILED:
                    yield f"{grant.uuid} failed attestation" + f": {verdict.reason}" * bool(verdict.reason)

    def _troubles(self, allocation: pb.Allocation) -> Iterator[str]:
        yield from self._failed_verdicts(allocation)
        for shard in booked_shards(allocation):
            if shard.share_use.overuse and allocation.state == pb.ALLOCATION_STATE_ACTIVE:
                yield shard.share_use.overuse
            row = self._fleet.row_of.get(shard.node)
            if row is None or self._fleet.nodes[row].retired:
                yield f"node {shard.node} is no longer in the fleet"
                continue
            if self._fleet.nodes[row].silent:
                yield f"node {shard.node} has stopped sending heartbeats"
            if len(allocation.shards) > 1 and (fault := self._fleet.nodes[row].rdma_fault):
                yield f"on node {shard.node}, {fault}"
            for grant in shard.devices:
                device = self._fleet.device(grant.uuid)
                if device is None or device.missing or self._fleet.slot_of[grant.uuid][0] != row:
                    yield f"{grant.uuid} is missing from node {shard.node}"
                elif device.retired or device.unhealthy:
                    yield f"{grant.uuid} {'is retired' if device.retired else _health(device)}"
                # An adopted card's foreign processes are the adopted work, as its node is about to find.
                adopted_whole = allocation.adopted and grant.mode == SHARING_MODE_EXCLUSIVE
                if device and device.foreign_processes and not adopted_whole:
                    yield f"{grant.uuid} is also used by processes that Rackwise did not grant"

    def _apply_allocation(self, before: pb.Allocation | None, after: pb.Allocation | None) -> None:
        """A share can be granted beside a foreign process, or ahead of a drain. Neither changes inventory."""
        fleet = self._fleet
        if (
            after
            and before
            and ((after.alerts and after.state != before.state) or after.idle_warning != before.idle_warning)
        ):
            self._changed_jobs.add(after.id)
        elif fleet.nodes and after and after.shards and not (before and before.shards):
            is_shared = any(grant.mode != SHARING_MODE_EXCLUSIVE for grant in after.shards[0].devices)
            # Foreign processes can come while a large job's shards are being booked, too.
            if is_shared or after.adopted or fleet.planned_drains or len(after.shards) > 1:
                self._changed_jobs.add(after.id)

    def _apply_shard(self, allocation: pb.Allocation, before: pb.Shard, after: pb.Shard) -> None:
        if before.share_use.overuse != after.share_use.overuse:
            self._changed_jobs.add(allocation.id)

    def _apply_mark(self, before: OfflineMark | None, after: OfflineMark | None) -> None:
        if (mark := before or after) and mark.drain:
            self._changed_nodes.update(each.shards[0].node for each in self._state.bookings.under_mark(mark))

    def _apply(self, before: Node | None, after: Node | None) -> None:
        if node := after or before:
            (self._changed_nodes if before else self._to_recheck).add(node.name)

    def _apply_verdict(self, before: DeviceVerdict | None, after: DeviceVerdict | None) -> None:
        for verdict in filter(None, (before, after)):
            if verdict.verdict == VERDICT_FAILED and (place := self._fleet.slot_of.get(verdict.device_uuid)):
                self._changed_nodes.add(self._fleet.nodes[place[0]].name)


def _idle_notice(allocation: pb.Allocation) -> Iterator[str]:
    if allocation.state == pb.ALLOCATION_STATE_ACTIVE and allocation.HasField("idle_warning"):
        yield notice(allocation.idle_warning)


def _health(device: DeviceFacts) -> str:
    return device.unhealthy + f" ({device.health_reason})" * bool(device.health_reason)
