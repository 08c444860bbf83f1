"""The placement rules. A refusal blames the last of them that any node reached, so the order runs from what can
never change to what is nearly right. Power comes after them all, since it depends on the devices that are chosen.
"""

from rackwise_scheduler.planner.rules import availability, capacity, entitlement, hardware, location, mig, pools, trust
from rackwise_scheduler.planner.rules.kinds import DeviceRule, NodeRule

RULES: tuple[NodeRule | DeviceRule, ...] = (
    pools.NODE_IN_POOL,
    location.IN_TENANTS_SITE,
    hardware.PINNED,
    hardware.SELECTOR,
    location.HAS_LABEL,
    hardware.EXISTS,
    pools.DEVICE_IN_POOL,
    hardware.IS_A_GPU,
    hardware.NOT_A_DISPLAY_CHIP,
    hardware.RUNTIME,
    hardware.MODEL,
    hardware.CARD_SIZE,
    hardware.SUPPORTS_MPS,
    hardware.SUPPORTS_TIME_SLICING,
    hardware.SUPPORTS_SWAPPING,
    hardware.SUPPORTS_SPILL,
    hardware.NOT_BESIDE_MPS,
    pools.WITHIN_QUANTUM,
    hardware.MEMORY_KNOWN,
    mig.HAS_PROFILE,
    hardware.CPU_SIZE,
    hardware.HOST_MEMORY_SIZE,
    hardware.ALIKE,
    entitlement.MODEL_WITHIN_QUOTA,
    availability.NODE_ALIVE,
    availability.NODE_TAKES_WORK,
    location.POWERED,
    location.NOT_ON_HOLD,
    location.NOT_CUT_SHORT,
    availability.NODE_ONLINE,
    pools.NOT_WITHHELD,
    availability.DEVICE_ONLINE,
    availability.DEVICE_HEALTHY,
    availability.NOT_IN_MIG_MODE,
    mig.AVAILABLE,
    mig.IS_PARTITIONED,
    mig.NOT_PARTITIONED,
    mig.FIXED_PROFILE_SERVES,
    capacity.CARD_EMPTY,
    *capacity.SAME_MODE,
    capacity.MPS_CLIENTS,
    pools.NOT_STILL_OTHER_POOLS,
    mig.HAS_POSITION,
    capacity.GPU_TIME,
    capacity.GPU_MEMORY,
    capacity.GPU_COMPUTE,
    pools.ONE_TENANT,
    capacity.NO_FOREIGN_USE,
    capacity.NO_FOREIGN_USE_OUTSIDE_INSTANCES,
    capacity.ROOM_BESIDE_FOREIGN_USE,
    capacity.CPU,
    capacity.HOST_MEMORY,
    capacity.ROOM_OFF_THE_CARDS,
    entitlement.NOT_FENCED_OFF,
    trust.ATTESTED,
    availability.BUDGETS_KNOWN,
)
# Those that a node must pass even once every job has left it.
LASTING_RULES = tuple(
    rule for rule in RULES if not rule.cause.evicting_could_help and rule is not capacity.ROOM_BESIDE_FOREIGN_USE
)
