"""An allocation's life, as pure steps. Each returns a changed copy, or None if there is nothing to change."""

from collections.abc import Mapping

from rackwise.limits import MAX_REQUEUES
from rackwise.runtime.messages import copy_of
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import Job

_REQUEUED_AFTER = (
    pb.END_REASON_DRAINED,
    pb.END_REASON_PREEMPTED,
    pb.END_REASON_RESERVED,
    pb.END_REASON_OVER_BUDGET,
    pb.END_REASON_FEED_DOWN,
    pb.END_REASON_HARDWARE_FAILED,
    pb.END_REASON_GPU_FAULT,
    pb.END_REASON_ATTESTATION_FAILED,
)


def is_holding(allocation: pb.Allocation) -> bool:
    """Its job may still be running: it has its id, its lease and all its shards."""
    return allocation.state in (pb.ALLOCATION_STATE_ACTIVE, pb.ALLOCATION_STATE_EVICTING)


def has_its_id(allocation: pb.Allocation) -> bool:
    return allocation.state == pb.ALLOCATION_STATE_PENDING or is_holding(allocation)


def is_unconfirmed(allocation: pb.Allocation) -> bool:
    return allocation.HasField("unconfirmed_time")


def eviction_grace_ns(allocation: pb.Allocation) -> int:
    return allocation.eviction_deadline.ToNanoseconds() - allocation.eviction_time.ToNanoseconds()


def shard_index(allocation: pb.Allocation, node: str) -> int | None:
    return next((index for index, shard in enumerate(allocation.shards) if shard.node == node), None)


def is_stuck(allocation: pb.Allocation) -> bool:
    """It has ended, but its node is in trouble or cannot reset it."""
    return not is_holding(allocation) and bool(allocation.alerts or any(each.reset_error for each in allocation.shards))


def state_name(allocation: pb.Allocation) -> str:
    return pb.AllocationState.Name(allocation.state).removeprefix("ALLOCATION_STATE_").lower()


def booked_shards(allocation: pb.Allocation | None) -> list[pb.Shard]:
    return [shard for shard in allocation.shards if shard.state != pb.SHARD_STATE_FREED] if allocation else []


def evicting(
    before: pb.Allocation, reason: "pb.EndReason.ValueType", message: str, now_ns: int, grace_ns: int
) -> pb.Allocation | None:
    deadline_ns = now_ns + grace_ns
    already_sooner = before.HasField("eviction_deadline") and before.eviction_deadline.ToNanoseconds() <= deadline_ns
    if not is_holding(before) or already_sooner:
        return None
    allocation = copy_of(before)
    allocation.state, allocation.end_reason, allocation.end_message = (pb.ALLOCATION_STATE_EVICTING, reason, message)
    allocation.eviction_time.FromNanoseconds(now_ns)
    allocation.eviction_deadline.FromNanoseconds(deadline_ns)
    return allocation


def with_grace_from(before: pb.Allocation, now_ns: int) -> pb.Allocation:
    """The same eviction, as if it began now."""
    allocation = copy_of(before)
    allocation.eviction_time.FromNanoseconds(now_ns)
    allocation.eviction_deadline.FromNanoseconds(now_ns + eviction_grace_ns(before))
    return allocation


def unconfirmed(before: pb.Allocation, backup_time_ns: int) -> pb.Allocation | None:
    if not has_its_id(before) or is_unconfirmed(before):
        return None
    allocation = copy_of(before)
    allocation.unconfirmed_time.FromNanoseconds(backup_time_ns)
    return allocation


def ended(before: pb.Allocation, reason: "pb.EndReason.ValueType", message: str, now_ns: int) -> pb.Allocation | None:
    """An eviction that was under way stays the reason."""
    if not has_its_id(before):
        return None
    allocation = copy_of(before)
    if allocation.state == pb.ALLOCATION_STATE_PENDING and reason == pb.END_REASON_RELEASED:
        reason, message = pb.END_REASON_CANCELLED, message or "it was taken out of the queue"
    if allocation.state != pb.ALLOCATION_STATE_EVICTING:
        allocation.end_reason, allocation.end_message = reason, message
    for shard in allocation.shards:
        if shard.state == pb.SHARD_STATE_BOOKED:
            shard.state = pb.SHARD_STATE_FREED
    return _settled(allocation, now_ns)


def forced(before: pb.Allocation, message: str, now_ns: int) -> pb.Allocation:
    allocation = copy_of(before)
    allocation.end_reason, allocation.end_message = pb.END_REASON_FORCED, message
    for shard in allocation.shards:
        shard.state = pb.SHARD_STATE_FREED
    return _settled(allocation, now_ns)


def job_as_asked(allocation: pb.Allocation) -> Job:
    if not allocation.lease_from_holder:
        return allocation.job
    (job := copy_of(allocation.job)).ClearField("lease")
    return job


def with_holders_lease(before: pb.Allocation, lease_ns: int) -> pb.Allocation | None:
    """Zero takes it away again. What the job itself said of its lease stands."""
    has_own = before.lease_declined or (before.job.HasField("lease") and not before.lease_from_holder)
    if has_own or before.job.lease.ToNanoseconds() == lease_ns:
        return None
    allocation = copy_of(before)
    allocation.lease_from_holder = bool(lease_ns)
    allocation.job.ClearField("lease")
    if lease_ns:
        allocation.job.lease.FromNanoseconds(lease_ns)
    return allocation


def successor(stopped: pb.Allocation) -> pb.Allocation | None:
    """The same job, pending, if it asked for that and was stopped through no fault of its own. It keeps its age."""
    if stopped.HasField("attempt"):  # Its submission decides.
        return None
    if not stopped.job.requeue or stopped.end_reason not in _REQUEUED_AFTER or stopped.requeues >= MAX_REQUEUES:
        return None
    return pb.Allocation(
        job=job_as_asked(stopped),
        lease_declined=stopped.lease_declined,
        state=pb.ALLOCATION_STATE_PENDING,
        queue_time=stopped.queue_time if stopped.HasField("queue_time") else stopped.grant_time,
        requeues=stopped.requeues + 1,
        allowed_nodes=stopped.allowed_nodes,
        power_trusted=stopped.power_trusted,
        asked_by_tenant=stopped.asked_by_tenant,
        unconfirmed_time=stopped.unconfirmed_time if is_unconfirmed(stopped) else None,
    )


def after_last_reset(before: pb.Allocation, rank: int, now_ns: int) -> pb.Allocation:
    allocation = copy_of(before)
    allocation.shards[rank].state, allocation.shards[rank].reset_error = pb.SHARD_STATE_FREED, ""
    return _settled(allocation, now_ns)


def with_lower_caps(before: pb.Allocation, caps_watts: Mapping[str, int]) -> pb.Allocation:
    allocation = copy_of(before)
    for shard in allocation.shards:
        for device in shard.devices:
            if device.uuid in caps_watts:
                device.power_cap_watts, shard.caps_pending = caps_watts[device.uuid], True
    return allocation


def meter_outside(allocation: pb.Allocation, before: pb.Allocation | None, closed_until_ms: int) -> None:
    """Changes it in place, while the clock shows a closed month: a grant or a stop counts from that month's end."""
    if allocation.shards and not (before and before.shards):
        allocation.metered_from_time.FromMilliseconds(closed_until_ms)
    if allocation.HasField("stop_time") and not (before and before.HasField("stop_time")):
        allocation.metered_until_time.FromMilliseconds(closed_until_ms)


def _settled(allocation: pb.Allocation, now_ns: int) -> pb.Allocation:
    allocation.stays_first = False
    if not allocation.HasField("stop_time"):
        allocation.stop_time.FromNanoseconds(now_ns)
    if booked_shards(allocation):
        allocation.state = pb.ALLOCATION_STATE_RELEASING
    else:
        allocation.state = pb.ALLOCATION_STATE_RELEASED
        allocation.end_time.FromNanoseconds(now_ns)
    return allocation
