"""An allocation only moves forward through its life, keeps what it was given, and frees a claimed shard by a reset."""

from math import inf

from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE

LIVE = (pb.ALLOCATION_STATE_PENDING, pb.ALLOCATION_STATE_ACTIVE, pb.ALLOCATION_STATE_EVICTING)
_HOLDING = (pb.ALLOCATION_STATE_ACTIVE, pb.ALLOCATION_STATE_EVICTING)


def _as_asked(allocation):
    job = type(allocation.job).FromString(allocation.job.SerializeToString())
    if allocation.lease_from_holder:
        job.ClearField("lease")
    return job


def _word(state):
    return pb.AllocationState.Name(state).removeprefix("ALLOCATION_STATE_").lower()


def renamed(allocation, new_names):
    """As it would be with its shards under those names."""
    moved = pb.Allocation()
    moved.CopyFrom(allocation)
    for shard, name in zip(moved.shards, new_names, strict=False):
        shard.node = name
    return moved


def illegal_step(before, after):
    """`before` is None for an allocation's first event."""
    yield from _inconsistent(after)
    if before is None or before.state == pb.ALLOCATION_STATE_PENDING:
        ends_in_queue = before is not None and after.state == pb.ALLOCATION_STATE_RELEASED and not after.shards
        if after.state not in (pb.ALLOCATION_STATE_PENDING, pb.ALLOCATION_STATE_ACTIVE) and not ends_in_queue:
            yield f"begins as {_word(after.state)}"
        return
    if after.state < before.state:
        yield f"goes back from {_word(before.state)} to {_word(after.state)}"
    if (_as_asked(after), after.basis, after.adopted) != (_as_asked(before), before.basis, before.adopted):
        yield "changes its job or its basis"
    if list(map(_holding, after.shards)) != list(map(_holding, before.shards)):
        yield "changes what it holds"
        return
    for old, new in zip(before.shards, after.shards, strict=True):
        yield from _illegal_power_step(after.job, old, new)
        step = (old.state, new.state)
        if new.state < old.state:
            yield f"takes its shard on {new.node} back to an earlier state"
        if step == (pb.SHARD_STATE_BOOKED, pb.SHARD_STATE_CLAIMED) and before.state != pb.ALLOCATION_STATE_ACTIVE:
            yield f"is claimed on {new.node} while {_word(before.state)}"
        # A node resets only what is releasing, so any other way of freeing a claimed shard skipped the reset.
        may_free = before.state == pb.ALLOCATION_STATE_RELEASING or after.end_reason == pb.END_REASON_FORCED
        if step == (pb.SHARD_STATE_CLAIMED, pb.SHARD_STATE_FREED) and not may_free:
            yield f"frees its claimed shard on {new.node} without a reset"


def _holding(shard):
    fields = ("uuid", "request", "mode", "compute_milli", "memory_mib", "mig_profile", "mig_start")
    devices = [[getattr(grant, field) for field in fields] for grant in shard.devices]
    return shard.node, shard.cpu_milli, shard.host_memory_mib, shard.host_watts, devices


def _illegal_power_step(job, old, new):
    """A cap is lowered first, and the booking follows once the node has confirmed it."""
    for was, now in zip(old.devices, new.devices, strict=True):
        if now.power_cap_watts != was.power_cap_watts:
            if now.mode != SHARING_MODE_EXCLUSIVE or new.state == pb.SHARD_STATE_FREED:
                yield f"changes the cap of {now.uuid}, which is not a whole card that it holds"
            if not now.power_cap_watts or now.power_cap_watts > (was.power_cap_watts or inf):
                yield f"raises the cap of {now.uuid}"
            elif now.power_cap_watts < job.min_gpu_watts:
                yield f"has the cap of {now.uuid} lowered past its least of {job.min_gpu_watts} W"
        if (now.power_watts, now.power_basis) != (was.power_watts, was.power_basis):
            is_confirmed = old.caps_pending and not new.caps_pending
            if not is_confirmed or now.power_watts != was.power_cap_watts:
                yield f"changes the watts booked for {now.uuid} to other than a cap that its node has confirmed"


def _inconsistent(allocation):
    states = {shard.state for shard in allocation.shards}
    if allocation.state in _HOLDING:
        if (
            not len(allocation.shards)
            == len({shard.node for shard in allocation.shards})
            == (allocation.job.nodes or 1)
        ):
            yield f"has {len(allocation.shards)} shards, not one on each of {allocation.job.nodes or 1} nodes"
        if not states <= {pb.SHARD_STATE_BOOKED, pb.SHARD_STATE_CLAIMED}:
            yield f"is {_word(allocation.state)} with a shard that is not booked"
    if allocation.state == pb.ALLOCATION_STATE_RELEASING and states - {pb.SHARD_STATE_FREED} != {
        pb.SHARD_STATE_CLAIMED
    }:
        yield "is releasing with an unclaimed shard still booked, or with nothing to reset"
    if allocation.state == pb.ALLOCATION_STATE_RELEASED and states - {pb.SHARD_STATE_FREED}:
        yield "is released with a shard still booked"
    if (allocation.state > pb.ALLOCATION_STATE_ACTIVE) != bool(allocation.end_reason):
        yield f"is {_word(allocation.state)}, which does not go with its end reason"
