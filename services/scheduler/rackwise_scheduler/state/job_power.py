"""How a job fares where its cards share power."""

from rackwise.runtime.messages import copy_of
from rackwise.v1.allocation_pb2 import Allocation, PowerShare
from rackwise_scheduler.power_sharing import PowerController
from rackwise_scheduler.state.lifecycle import is_holding


def power_share(power: PowerController, allocation: Allocation) -> PowerShare | None:
    """None unless some of its cards share power. For one that has stopped, it is right only at that moment."""
    devices = [device for shard in allocation.shards for device in shard.devices] if power.is_needed else []
    if (found := power.job_of(allocation.id, (device.uuid for device in devices))) is None:
        return None
    limit_watts, gpu_milli_ms = found
    share = PowerShare(limit_watts=limit_watts if limit_watts and is_holding(allocation) else None)
    share.held_back.FromMilliseconds(
        gpu_milli_ms // (sum(each.counted_milli or each.compute_milli for each in devices) or 1)
    )
    return share


def with_power(power: PowerController, allocation: Allocation) -> Allocation:
    """A copy that says how it fares now, if it still runs."""
    if not (is_holding(allocation) and (share := power_share(power, allocation))):
        return allocation
    (shown := copy_of(allocation)).power.CopyFrom(share)
    return shown
