"""Keeps the fleet's bookings and marks, and the ways to look an allocation up, in step with the stored ones."""

from collections import Counter
from collections.abc import Collection, Iterable
from sys import intern
from typing import TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, SHARD_STATE_FREED, Allocation, DeviceGrant, Shard
from rackwise.v1.job_pb2 import OPTIMIZATION_PERFORMANCE, SHARING_MODE_EXCLUSIVE, Job
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise_scheduler.admission import NEVER, Admission, Holder, use_of
from rackwise_scheduler.planner import DeviceShare, Mode, Placement, PowerBasis
from rackwise_scheduler.spec.job_terms import group_of, longest_ns, own_floor_watts, owner_of
from rackwise_scheduler.state.allocations import Allocations
from rackwise_scheduler.state.lifecycle import booked_shards, has_its_id, is_holding, is_stuck
from rackwise_scheduler.state.records import Records

K = TypeVar("K")

# Looking a member up takes a tenth of the time of calling its enum.
_MODES, _BASES = {each.value: each for each in Mode}, {each.value: each for each in PowerBasis}


class Bookings:
    """Finds live allocations by job, node, domain or mark, and books them on the fleet."""

    def __init__(
        self,
        admission: Admission,
        allocations: Allocations,
        marks: Records[OfflineMark],
        clock: Clock,
        default_grace_ns: int,
    ) -> None:
        self.live: Counter[tuple[str, str]] = Counter()
        """How many live allocations there are, by pool and tenant."""
        self._admission, self._fleet = admission, admission.fleet
        self._allocations = allocations
        self._clock, self._default_grace_ns = clock, default_grace_ns
        self._id_of_job: dict[tuple[str, str], str] = {}
        self._ids_on_node = admission.holders.ids_on_node
        self._active_in_group: dict[str, Counter[int]] = {}  # How many jobs ask for each min_available.
        self._failed_resets: dict[str, int] = {}  # How many of each allocation's shards have one.
        allocations.observe(self._apply_allocation)
        allocations.observe_shards(self._apply_shard)
        marks.observe(self._apply_mark)

    def of_job(self, tenant: str, job_id: str) -> Allocation | None:
        """The allocation that has this job id now. One that is only waiting for a reset has let go of it."""
        allocation_id = self._id_of_job.get((tenant, job_id))
        return None if allocation_id is None else self._allocations.latest[allocation_id]

    def holder(self, allocation_id: str) -> Holder:
        return self._admission.holders.by_id[allocation_id]

    def grace_ns(self, job: Job) -> int:
        return job.grace.ToNanoseconds() if job.HasField("grace") else self._default_grace_ns

    def ids_on(self, nodes: Iterable[str]) -> list[str]:
        """Oldest first."""
        return sorted({key for node in nodes for key in self._ids_on_node.get(node, ())})

    def on_nodes(self, nodes: Iterable[str]) -> list[Allocation]:
        return [self._allocations.latest[key] for key in self.ids_on(nodes)]

    def ids_in(self, domain: str) -> list[str]:
        return self.ids_on(self._fleet.nodes[row].name for row in self._fleet.power.rows_in.get(domain, ()))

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

    def can_spare(self, allocation: Allocation, others: int = 0) -> bool:
        """Whether it is active, and without it and so many others its spread group has all that any member asks for."""
        asked = self._active_in_group.get(group_of(allocation.job))
        return allocation.state == ALLOCATION_STATE_ACTIVE and (not asked or asked.total() - others > max(asked))

    def _count(self, allocation: Allocation, change: int) -> None:
        job = allocation.job
        tenant = intern(job.tenant)
        if has_its_id(allocation):
            if change > 0:
                self._id_of_job[tenant, job.id] = intern(allocation.id)
            else:
                del self._id_of_job[tenant, job.id]
        _add(self.live, (job.pool, tenant), change)
        if job.spread_group and allocation.state == ALLOCATION_STATE_ACTIVE:
            _add(asked := self._active_in_group.setdefault(group_of(job), Counter()), job.min_available, change)
            if not asked:
                del self._active_in_group[group_of(job)]

    def _apply_allocation(self, before: Allocation | None, after: Allocation | None) -> None:
        key, holder, nodes = "", None, set[str]()
        if before is not None:
            self._count(before, -1)
            self._failed_resets.pop(key := before.id, None)
            nodes.update([shard.node for shard in before.shards])
        if after is not None:
            self._count(after, 1)
            after = self._allocations.latest[key := intern(after.id)]
            for shard in after.shards:
                nodes.add(shard.node)
                if shard.reset_error:
                    self._failed_resets[key] = self._failed_resets.get(key, 0) + 1
            holder = self._holder(after, self._known_placements(before, after))
        if key:
            self._admission.replace_holder(key, holder, self._clock.now_ns())
        for node in nodes:
            self._admission.planner.update.set_booked_ids(node, self._ids_on_node.get(node, ()))

    def _apply_shard(self, allocation: Allocation, before: Shard, after: Shard) -> None:
        key, was_stuck = allocation.id, bool(self._failed_resets.get(allocation.id))
        if change := bool(after.reset_error) - bool(before.reset_error):
            self._failed_resets[key] = self._failed_resets.get(key, 0) + change
        if was_stuck != bool(self._failed_resets.get(key)):  # That moves the time by which the whole job is gone.
            self._admission.replace_holder(key, self._holder(self._allocations.latest[key]), self._clock.now_ns())
        elif (placed := placements_of(allocation, [after])) != placements_of(allocation, [before]):
            self._admission.replace_placement(key, after.node, placed[0] if placed else None)
        self._admission.planner.update.set_booked_ids(after.node, self._ids_on_node.get(after.node, ()))

    def _known_placements(self, before: Allocation | None, after: Allocation) -> Collection[Placement] | None:
        """A large job's are too slow to work out and book again, whenever it is alerted, evicted or released."""
        holders = self._admission.holders
        if staged := holders.staged.get(after.id):
            return staged
        if before is None or (holder := holders.by_id.get(after.id)) is None:
            return None
        leaves_its_group = after.job.spread_group and before.state != after.state
        is_same = not leaves_its_group and self._allocations.latest.whole(before).shards == after.shards
        return holder.placements if is_same else None

    def _holder(self, allocation: Allocation, known: Collection[Placement] | None = None) -> Holder | None:
        if not (placements := known or placements_of(allocation)):
            return None
        key, job = intern(allocation.id), allocation.job
        owner, granted_at_ns = owner_of(job, self._default_grace_ns, self._admission.policy), _ns(allocation.grant_time)
        if allocation.state == ALLOCATION_STATE_ACTIVE:
            gone_by_ns = min(granted_at_ns + longest_ns(job, owner), NEVER)
            return Holder(key, owner, placements, use_of(placements), granted_at_ns, gone_by_ns)
        if is_holding(allocation):
            gone_by_ns = allocation.eviction_deadline.ToNanoseconds()
            return Holder(key, owner, placements, use_of(placements), granted_at_ns, gone_by_ns, leaving=True)
        gone_by_ns = NEVER if is_stuck(allocation) else allocation.stop_time.ToNanoseconds()
        return Holder(key, owner, placements, None, granted_at_ns, gone_by_ns, leaving=True)

    def _apply_mark(self, before: OfflineMark | None, after: OfflineMark | None) -> None:
        if (mark := after or before) is None:
            return
        reason = after.reason if after else None
        if mark.node:
            self._admission.planner.update.set_node_offline(mark.node, reason)
        else:
            self._admission.planner.update.set_device_offline(mark.device_uuid, reason)


def _add(counts: Counter[K], key: K, change: int) -> None:
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        del counts[key]


def _ns(time: Timestamp) -> int:
    """`ToNanoseconds` checks the range first, which takes four times as long."""
    return time.seconds * NS_PER_SECOND + time.nanos


def placements_of(allocation: Allocation, shards: Iterable[Shard] = ()) -> tuple[Placement, ...]:
    """Of its shards, or of these, those that are still booked. A job that is leaving no longer keeps its group away."""
    job, granted_at_ns, placements = allocation.job, _ns(allocation.grant_time), []
    group = group_of(job) if allocation.state == ALLOCATION_STATE_ACTIVE else ""
    terms = granted_at_ns, intern(job.tenant), intern(job.pool), own_floor_watts(job)
    for shard in shards or allocation.shards:
        if shard.state != SHARD_STATE_FREED:
            shares = tuple([_share(device, *terms) for device in shard.devices])
            host = shard.cpu_milli, shard.host_memory_mib, shard.host_watts
            placements.append(Placement(intern(shard.node), shares, *host, group, granted_at_ns))
    return tuple(placements)


def _share(device: DeviceGrant, granted_at_ns: int, tenant: str, pool: str, floor_watts: int) -> DeviceShare:
    optimization, basis, mig_profile = device.optimization, device.power_basis, device.mig_profile
    return DeviceShare(
        intern(device.uuid),
        intern(device.request),
        Mode.TURNS if optimization > OPTIMIZATION_PERFORMANCE else _MODES[device.mode],
        device.compute_milli,
        device.memory_mib or None,
        device.power_watts if basis else None,
        _BASES[basis],
        device.power_cap_watts or None,
        granted_at_ns,
        tenant,
        pool,
        0 if optimization else device.time_slice_ms,
        mig_profile,
        device.mig_start if mig_profile else None,
        intern(device.model),
        device.counted_milli,
        own_floor_watts=floor_watts if device.mode == SHARING_MODE_EXCLUSIVE else 0,
        most_watts=device.most_power_watts,
    )
