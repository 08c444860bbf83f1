"""The placement rules. A refusal blames the last of them that any node reached, so the order runs from what can
never change to what is nearly right. Power comes after them all, since it depends on the devices that are chosen.
"""

from rackwise_scheduler.planner.rules import availability, capacity, hardware, location, trust
from rackwise_scheduler.planner.rules.kinds import DeviceRule, NodeRule

RULES: tuple[NodeRule | DeviceRule, ...] = (
    hardware.PINNED,
    hardware.SELECTOR,
    location.HAS_LABEL,
    hardware.EXISTS,
    hardware.MODEL,
    hardware.CARD_SIZE,
    hardware.SUPPORTS_MPS,
    hardware.CPU_SIZE,
    hardware.HOST_MEMORY_SIZE,
    availability.NODE_ALIVE,
    availability.NODE_TAKES_WORK,
    location.POWERED,
    location.NOT_ON_HOLD,
    availability.NODE_ONLINE,
    availability.DEVICE_ONLINE,
    availability.DEVICE_HEALTHY,
    availability.NOT_IN_MIG_MODE,
    capacity.CARD_EMPTY,
    capacity.CARD_SHAREABLE,
    capacity.MPS_CLIENTS,
    capacity.GPU_MEMORY,
    capacity.GPU_COMPUTE,
    capacity.NO_STRANGERS,
    capacity.ROOM_BESIDE_STRANGERS,
    capacity.CPU,
    capacity.HOST_MEMORY,
    trust.ATTESTED,
    availability.BUDGETS_KNOWN,
)
