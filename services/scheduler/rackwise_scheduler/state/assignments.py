"""Each node's assignment, built from committed allocations only, and the watchers to tell when it changes."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from sys import intern

from rackwise.limits import MAX_PAGE_BYTES
from rackwise.runtime.timing.clock import timestamp
from rackwise.runtime.timing.pulse import Pulse
from rackwise.runtime.watch.watches import HEARTBEAT_SECONDS
from rackwise.v1.allocation_pb2 import SHARD_STATE_FREED, Allocation, Shard
from rackwise.v1.assignment_pb2 import AssignedShard, Assignment, WatchAssignmentsResponse
from rackwise.v1.mig_pb2 import MigLayout
from rackwise.v1.power_sharing_pb2 import PowerOrder
from rackwise_scheduler.state.allocations import Allocations, PlacedShard
from rackwise_scheduler.state.lifecycle import eviction_grace_ns, is_unconfirmed
from rackwise_scheduler.state.offline_hardware import OfflineHardware
from rackwise_scheduler.state.records import Commits, Records

# A burst of grants on one node costs its watcher one message. A small message is cheap, so the next may follow sooner.
_GATHER_SECONDS, _GATHER_SECONDS_PER_SHARD = 0.1, 0.003


def assigned_shard(placed: PlacedShard) -> AssignedShard:
    allocation = placed.allocation
    assigned = AssignedShard(
        allocation_id=allocation.id,
        tenant=allocation.job.tenant,
        job_id=allocation.job.id,
        allocation_state=allocation.state,
        shard=placed.shard,
        job=allocation.job,
        rank=placed.rank,
        first_node=allocation.shards[0].node,
        eviction_deadline=allocation.eviction_deadline if allocation.HasField("eviction_deadline") else None,
        end_message=allocation.end_message,
        unconfirmed=is_unconfirmed(allocation),
        attempt=allocation.attempt if allocation.HasField("attempt") else None,
    )
    if allocation.HasField("eviction_time"):
        assigned.grace.FromNanoseconds(eviction_grace_ns(allocation))
    return assigned


class _Watcher:
    def __init__(self, nodes: Collection[str]) -> None:
        self.unsent = set(nodes)
        self.unsent_orders = set(nodes)
        self.pulse = Pulse()


class Assignments:
    """What the scheduler wants of each node, and the streams that tell the nodes."""

    def __init__(
        self, commits: Commits, allocations: Allocations, layouts: Records[MigLayout], offline: OfflineHardware
    ) -> None:
        self.backup_time_ns = 0
        """After a restore, the backup's time. Each node is then asked for its holdings."""
        self._heard: set[str] = set()
        self._commits, self._committed = commits, allocations.committed
        self._on_node: dict[str, dict[str, None]] = {}  # The allocations' ids, in the order of their grants.
        self._watchers: dict[str, set[_Watcher]] = {}
        self._layouts, self._offline = layouts, offline
        self._power_orders: dict[str, PowerOrder] = {}
        self._partitioned: dict[str, set[str]] = {}
        allocations.observe_commits(self._apply)
        allocations.observe_shard_commits(lambda _, each: self._apply_shard(each.allocation_id, each.shard))
        layouts.observe_commits(self._apply_layout)
        offline.on_change = self._tell_watchers

    def of(self, node: str) -> Assignment:
        placed = (self._committed.shard(key, node) for key in self._on_node.get(node, ()))
        layouts = [self._layouts.committed[uuid] for uuid in sorted(self._partitioned.get(node, ()))]
        is_offline, offline_uuids = self._offline.of(node)
        return Assignment(
            node=node,
            generation=self._commits.revision,
            shards=map(assigned_shard, filter(None, placed)),
            mig_layouts=layouts,
            backup_time=timestamp(self.backup_time_ns) if self.awaits(node) else None,
            offline=is_offline,
            offline_device_uuids=offline_uuids,
        )

    def awaits(self, node: str) -> bool:
        return bool(self.backup_time_ns) and node not in self._heard

    def hear_from(self, node: str) -> None:
        self._heard.add(node)
        self._tell_watchers(node)

    def order_power(self, order: PowerOrder) -> None:
        self._power_orders[order.node] = order
        for watcher in self._watchers.get(order.node, ()):
            watcher.unsent_orders.add(order.node)
            watcher.pulse.fire()

    async def watch(self, nodes: set[str]) -> AsyncGenerator[WatchAssignmentsResponse]:
        watcher = _Watcher(nodes)
        for node in nodes:
            self._watchers.setdefault(node, set()).add(watcher)
        try:
            while True:
                response, size_bytes = WatchAssignmentsResponse(), 0
                # Orders come first, so that no job starts under a limit that was lowered before its grant.
                while watcher.unsent_orders and size_bytes < MAX_PAGE_BYTES:
                    if order := self._power_orders.get(watcher.unsent_orders.pop()):
                        response.power_orders.append(order)
                        size_bytes += order.ByteSize()
                while watcher.unsent and size_bytes < MAX_PAGE_BYTES:
                    response.assignments.append(self.of(watcher.unsent.pop()))
                    size_bytes += response.assignments[-1].ByteSize()
                yield response
                if shards := sum(1 + len(each.shards) for each in response.assignments):
                    await asyncio.sleep(min(shards * _GATHER_SECONDS_PER_SHARD, _GATHER_SECONDS))
                await watcher.pulse.until(lambda: watcher.unsent or watcher.unsent_orders, HEARTBEAT_SECONDS)
        finally:
            for node in nodes:
                self._watchers[node].remove(watcher)
                if not self._watchers[node]:
                    del self._watchers[node]

    def _apply(self, before: Allocation | None, allocation: Allocation) -> None:
        if before is not None:
            nodes = {shard.node for shard in allocation.shards}
            for shard in before.shards:
                if shard.node not in nodes:  # It has followed its host to a new name.
                    self._apply_shard(allocation.id, Shard(node=shard.node, state=SHARD_STATE_FREED))
        key = intern(allocation.id)
        for shard in allocation.shards:
            self._apply_shard(key, shard)

    def _apply_shard(self, allocation_id: str, shard: Shard) -> None:
        node = shard.node
        if shard.state == SHARD_STATE_FREED:
            self._on_node.get(node, {}).pop(allocation_id, None)
        else:
            self._on_node.setdefault(node, {})[allocation_id] = None
        self._tell_watchers(node)

    def _apply_layout(self, before: MigLayout | None, layout: MigLayout) -> None:
        if before is not None and before.node != layout.node:
            self._partitioned[before.node].discard(before.device_uuid)
        uuids = self._partitioned.setdefault(layout.node, set())
        (uuids.add if layout.device_uuid in self._layouts.committed else uuids.discard)(layout.device_uuid)
        self._tell_watchers(layout.node)

    def _tell_watchers(self, node: str) -> None:
        for watcher in self._watchers.get(node, ()):
            watcher.unsent.add(node)
            watcher.pulse.fire()
