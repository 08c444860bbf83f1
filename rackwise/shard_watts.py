"""Private. The watts that are one job's own, where it shares its cards."""

from collections import Counter

from rackwise.v1.allocation_pb2 import Shard

_WHOLE_MILLI = 1000


def own_watts(shard: Shard) -> int:
    """`power_watts` counts a shared card in full, as its domain does. A share has the part that its quota counts."""
    card_watts, held_milli = dict[str, int](), Counter[str]()
    for device in shard.devices:
        card_watts[device.uuid] = device.power_watts
        held_milli[device.uuid] += device.counted_milli or device.compute_milli or _WHOLE_MILLI
    others = sum(watts * max(_WHOLE_MILLI - held_milli[uuid], 0) for uuid, watts in card_watts.items())
    return max(shard.power_watts - others // _WHOLE_MILLI, 0)
