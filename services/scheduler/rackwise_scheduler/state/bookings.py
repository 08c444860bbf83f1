"""Keeps the fleet's bookings and marks, and the ways to look an allocation up, in step with the stored ones."""

from rackwise.runtime.store.collection import Collection
from rackwise.v1.allocation_pb2 import Allocation, Shard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise_scheduler.lifecycle import booked_shards, is_holding
from rackwise_scheduler.planner.decision import DeviceShare, Placement
from rackwise_scheduler.planner.fleet import Fleet


class Bookings:
    def __init__(self, fleet: Fleet, allocations: Collection[Allocation], marks: Collection[OfflineMark]) -> None:
        self._fleet = fleet
        self._allocations = allocations
        self._id_of_job: dict[tuple[str, str], str] = {}
        self._ids_on_node: dict[str, set[str]] = {}
        allocations.observe(self._apply_allocation)
        marks.observe(self._apply_mark)

    def of_job(self, tenant: str, job_id: str) -> Allocation | None:
        """The allocation that holds this job id now. One that is only waiting for a reset has let go of it."""
        allocation_id = self._id_of_job.get((tenant, job_id))
        return None if allocation_id is None else self._allocations.latest[allocation_id]

    def on_node(self, node: str) -> list[Allocation]:
        return [self._allocations.latest[key] for key in sorted(self._ids_on_node.get(node, ()))]

    def on_device(self, node: str, uuid: str) -> list[Allocation]:
        def holds(allocation: Allocation) -> bool:
            return any(device.uuid == uuid for shard in booked_shards(allocation) for device in shard.devices)

        holders = list(filter(holds, self.on_node(node)))
        if len(holders) < len(self._fleet.usage.shares.get(uuid, ())):
            return list(filter(holds, self._allocations.latest.values()))  # The card was moved while held.
        return holders

    def _apply_allocation(self, before: Allocation | None, after: Allocation | None) -> None:
        if before is not None:
            if is_holding(before):
                del self._id_of_job[before.job.tenant, before.job.id]
            for shard in booked_shards(before):
                self._fleet.unbook(_placement(shard))
                self._ids_on_node[shard.node].remove(before.id)
        if after is not None:
            if is_holding(after):
                self._id_of_job[after.job.tenant, after.job.id] = after.id
            for shard in booked_shards(after):
                self._fleet.book(_placement(shard))
                self._ids_on_node.setdefault(shard.node, set()).add(after.id)

    def _apply_mark(self, before: OfflineMark | None, after: OfflineMark | None) -> None:
        if (mark := after or before) is None:
            return
        reason = after.reason if after else None
        if mark.node:
            self._fleet.set_node_offline(mark.node, reason)
        else:
            self._fleet.set_device_offline(mark.device_uuid, reason)


def _placement(shard: Shard) -> Placement:
    shares = tuple(
        DeviceShare(
            device.uuid,
            device.request,
            device.mode != SHARING_MODE_EXCLUSIVE,
            device.compute_milli,
            device.memory_mib or None,
            device.power_watts or None,
        )
        for device in shard.devices
    )
    return Placement(shard.node, shares, shard.cpu_milli, shard.host_memory_mib)
