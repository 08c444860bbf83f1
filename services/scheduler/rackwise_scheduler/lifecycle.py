"""An allocation's life, as pure steps. Each returns a changed copy, or None if there is nothing to change."""

from collections.abc import Mapping

from rackwise.runtime.messages import copy_of
from rackwise.v1 import allocation_pb2 as pb


def is_holding(allocation: pb.Allocation) -> bool:
    """Its job may still be running: it has its id, its lease and all its shards."""
    return allocation.state in (pb.ALLOCATION_STATE_ACTIVE, pb.ALLOCATION_STATE_EVICTING)


def state_name(allocation: pb.Allocation) -> str:
    return pb.AllocationState.Name(allocation.state).removeprefix("ALLOCATION_STATE_").lower()


def booked_shards(allocation: pb.Allocation | None) -> list[pb.Shard]:
    return [shard for shard in allocation.shards if shard.state != pb.SHARD_STATE_FREED] if allocation else []


def evicting(
    before: pb.Allocation, reason: "pb.EndReason.ValueType", message: str, deadline_ns: int
) -> pb.Allocation | None:
    already_sooner = before.HasField("eviction_deadline") and before.eviction_deadline.ToNanoseconds() <= deadline_ns
    if not is_holding(before) or already_sooner:
        return None
    allocation = copy_of(before)
    allocation.state, allocation.end_reason, allocation.end_message = (pb.ALLOCATION_STATE_EVICTING, reason, message)
    allocation.eviction_deadline.FromNanoseconds(deadline_ns)
    return allocation


def ended(before: pb.Allocation, reason: "pb.EndReason.ValueType", message: str, now_ns: int) -> pb.Allocation | None:
    """An eviction that was under way stays the reason."""
    if not is_holding(before):
        return None
    allocation = copy_of(before)
    if allocation.state == pb.ALLOCATION_STATE_ACTIVE:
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


def claimed(before: pb.Allocation, index: int) -> pb.Allocation | None:
    if before.shards[index].state != pb.SHARD_STATE_BOOKED:
        return None
    allocation = copy_of(before)
    allocation.shards[index].state = pb.SHARD_STATE_CLAIMED
    return allocation


def after_reset(before: pb.Allocation, index: int, error: str, now_ns: int) -> pb.Allocation | None:
    shard = before.shards[index]
    waiting = before.state == pb.ALLOCATION_STATE_RELEASING and shard.state == pb.SHARD_STATE_CLAIMED
    if not waiting or (error and error == shard.reset_error):
        return None
    allocation = copy_of(before)
    allocation.shards[index].reset_error = error
    if not error:
        allocation.shards[index].state = pb.SHARD_STATE_FREED
    return _settled(allocation, now_ns)


def with_lower_caps(before: pb.Allocation, caps_watts: Mapping[str, int]) -> pb.Allocation:
    allocation = copy_of(before)
    for shard in allocation.shards:
        for device in shard.devices:
            if device.uuid in caps_watts:
                device.power_cap_watts, shard.caps_pending = caps_watts[device.uuid], True
    return allocation


def after_capping(before: pb.Allocation, index: int) -> pb.Allocation | None:
    """Only now that the node has set the caps do they lower what is booked."""
    if not before.shards[index].caps_pending:
        return None
    allocation = copy_of(before)
    shard = allocation.shards[index]
    for device in shard.devices:
        if device.HasField("power_cap_watts") and device.power_cap_watts < device.power_watts:
            shard.power_watts -= device.power_watts - device.power_cap_watts
            device.power_watts, device.power_basis = device.power_cap_watts, pb.POWER_BASIS_CAPPED
    shard.caps_pending = False
    return allocation


def _settled(allocation: pb.Allocation, now_ns: int) -> pb.Allocation:
    if booked_shards(allocation):
        allocation.state = pb.ALLOCATION_STATE_RELEASING
    else:
        allocation.state = pb.ALLOCATION_STATE_RELEASED
        allocation.end_time.FromNanoseconds(now_ns)
    return allocation
