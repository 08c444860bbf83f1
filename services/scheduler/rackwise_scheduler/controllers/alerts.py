"""Tells the holders of a node or a device when it is in trouble, and when it no longer is. It ends nothing."""

from collections.abc import Iterator
from itertools import islice

from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_scheduler.lifecycle import booked_shards
from rackwise_scheduler.writer import Writer

_MOST_ALERTS = 16


class Alerts:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._fleet = writer.planner.fleet
        self._changed_nodes: set[str] = set()
        self._rollbacks_seen = -1
        writer.views.nodes.observe(self._apply)
        writer.allocations.observe(self._apply_allocation)

    def tick(self) -> None:
        writer = self._writer
        if not writer.journal.can_commit() or writer.views.inventory.is_stale():
            return
        if self._rollbacks_seen != writer.journal.rollbacks:
            # After a start or a failed commit, any stored alert may be out of date.
            self._rollbacks_seen = writer.journal.rollbacks
            self._changed_nodes.update(self._fleet.usage.hosts)
        for allocation in writer.bookings.on_nodes(self._changed_nodes):
            writer.set_alerts(allocation, list(islice(self._troubles(allocation), _MOST_ALERTS)))
        self._changed_nodes.clear()

    def _troubles(self, allocation: Allocation) -> Iterator[str]:
        for shard in booked_shards(allocation):
            row = self._fleet.row_of.get(shard.node)
            if row is None or self._fleet.nodes[row].retired:
                yield f"node {shard.node} is no longer in the fleet"
                continue
            if self._fleet.nodes[row].silent:
                yield f"node {shard.node} has stopped sending heartbeats"
            for grant in shard.devices:
                device = self._fleet.device(grant.uuid)
                if device is None or device.missing or self._fleet.slot_of[grant.uuid][0] != row:
                    yield f"{grant.uuid} is missing from node {shard.node}"
                elif device.retired or device.unhealthy:
                    yield f"{grant.uuid} {'is retired' if device.retired else device.unhealthy}"
                # An adopted card's strangers are the adopted work, as its node is about to find.
                adopted_whole = allocation.adopted and grant.mode == SHARING_MODE_EXCLUSIVE
                if device and device.foreign_processes and not adopted_whole:
                    yield f"{grant.uuid} is also used by processes that Rackwise did not grant"

    def _apply_allocation(self, before: Allocation | None, after: Allocation | None) -> None:
        """A share can be granted beside a stranger, which changes nothing in inventory."""
        for shard in after.shards if after and before is None else ():
            if any((device := self._fleet.device(grant.uuid)) and device.foreign_processes for grant in shard.devices):
                self._changed_nodes.add(shard.node)

    def _apply(self, before: Node | None, after: Node | None) -> None:
        if node := after or before:
            self._changed_nodes.add(node.name)
