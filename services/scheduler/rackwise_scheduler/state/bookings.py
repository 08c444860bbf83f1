"""Keeps the fleet's bookings and marks, and the ways to look an allocation up, in step with the stored ones."""

from collections.abc import Iterable

from rackwise.runtime.store.collection import Collection
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, Allocation, Shard
from rackwise.v1.job_pb2 import OPTIMIZATION_PERFORMANCE, Job
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise_scheduler.lifecycle import booked_shards, is_holding
from rackwise_scheduler.planner.decision import DeviceShare, Placement, PowerBasis
from rackwise_scheduler.planner.demand import Mode
from rackwise_scheduler.planner.fleet import Fleet


class Bookings:
    def __init__(self, fleet: Fleet, allocations: Collection[Allocation], marks: Collection[OfflineMark]) -> None:
        self._fleet = fleet
        self._allocations = allocations
        self._id_of_job: dict[tuple[str, str], str] = {}
        self._ids_on_node: dict[str, set[str]] = {}
        self._active_in_group: dict[str, dict[str, int]] = {}  # Each job's min_available, by allocation.
        allocations.observe(self._apply_allocation)
        marks.observe(self._apply_mark)

    def of_job(self, tenant: str, job_id: str) -> Allocation | None:
        """The allocation that holds this job id now. One that is only waiting for a reset has let go of it."""
        allocation_id = self._id_of_job.get((tenant, job_id))
        return None if allocation_id is None else self._allocations.latest[allocation_id]

    def on_nodes(self, nodes: Iterable[str]) -> list[Allocation]:
        """Oldest first."""
        keys = {key for node in nodes for key in self._ids_on_node.get(node, ())}
        return [self._allocations.latest[key] for key in sorted(keys)]

    def in_domain(self, domain: str) -> list[Allocation]:
        return self.on_nodes(self._fleet.nodes[row].name for row in self._fleet.power.rows_in.get(domain, ()))

    def under_mark(self, mark: OfflineMark) -> list[Allocation]:
        def holds(allocation: Allocation) -> bool:
            return any(device.uuid == uuid for shard in booked_shards(allocation) for device in shard.devices)

        if mark.node:
            return self.on_nodes([mark.node])
        uuid, fleet = mark.device_uuid, self._fleet
        holders = list(
            filter(holds, self.on_nodes([fleet.nodes[fleet.slot_of[uuid][0]].name] if uuid in fleet.slot_of else []))
        )
        if len(holders) < len(fleet.usage.shares.get(uuid, ())):
            return list(filter(holds, self._allocations.latest.values()))  # The card was moved while held.
        return holders

    def can_spare(self, allocation: Allocation) -> bool:
        """Whether it is active, and its spread group would still have the most that any member asks for."""
        members = self._active_in_group.get(group_of(allocation.job), {})
        return allocation.state == ALLOCATION_STATE_ACTIVE and len(members) - 1 >= max(members.values(), default=-1)

    def _apply_allocation(self, before: Allocation | None, after: Allocation | None) -> None:
        if before is not None:
            if is_holding(before):
                del self._id_of_job[before.job.tenant, before.job.id]
            if before.state == ALLOCATION_STATE_ACTIVE and (group := group_of(before.job)):
                del self._active_in_group[group][before.id]
                if not self._active_in_group[group]:
                    del self._active_in_group[group]
            for placement in placements_of(before):
                self._fleet.unbook(placement)
                self._ids_on_node[placement.node].remove(before.id)
        if after is not None:
            if is_holding(after):
                self._id_of_job[after.job.tenant, after.job.id] = after.id
            if after.state == ALLOCATION_STATE_ACTIVE and (group := group_of(after.job)):
                self._active_in_group.setdefault(group, {})[after.id] = after.job.min_available
            for placement in placements_of(after):
                self._fleet.book(placement)
                self._ids_on_node.setdefault(placement.node, set()).add(after.id)
        for node in {shard.node for each in (before, after) if each is not None for shard in each.shards}:
            self._fleet.set_booked_ids(node, self._ids_on_node.get(node, ()))

    def _apply_mark(self, before: OfflineMark | None, after: OfflineMark | None) -> None:
        if (mark := after or before) is None:
            return
        reason = after.reason if after else None
        if mark.node:
            self._fleet.set_node_offline(mark.node, reason)
        else:
            self._fleet.set_device_offline(mark.device_uuid, reason)


def group_of(job: Job) -> str:
    return f"{job.tenant}/{job.spread_group}" if job.spread_group else ""


def placements_of(allocation: Allocation) -> tuple[Placement, ...]:
    """Its shards that are still booked. A job that is on its way out no longer keeps its group away."""
    group = group_of(allocation.job) if allocation.state == ALLOCATION_STATE_ACTIVE else ""
    granted_at_ns = allocation.create_time.ToNanoseconds()
    return tuple(_placement(shard, allocation.job, group, granted_at_ns) for shard in booked_shards(allocation))


def _placement(shard: Shard, job: Job, group: str, granted_at_ns: int) -> Placement:
    shares = tuple(
        DeviceShare(
            device.uuid,
            device.request,
            Mode.TURNS if device.optimization > OPTIMIZATION_PERFORMANCE else Mode(device.mode),
            device.compute_milli,
            device.memory_mib or None,
            device.power_watts if device.power_basis else None,
            PowerBasis(device.power_basis),
            device.power_cap_watts or None,
            granted_at_ns,
            job.tenant,
            job.pool,
            0 if device.optimization else device.time_slice_ms,
            device.mig_profile,
            device.mig_start if device.mig_profile else None,
        )
        for device in shard.devices
    )
    return Placement(shard.node, shares, shard.cpu_milli, shard.host_memory_mib, shard.host_watts, group, granted_at_ns)
