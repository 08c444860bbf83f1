"""What the jobs on one card leave of it, in whichever mode the first of them set."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

from rackwise_scheduler.planner.index.card_kinds import is_display_chip
from rackwise_scheduler.planner.index.columns import CardUse, DeviceFlag
from rackwise_scheduler.planner.model.decision import DeviceShare
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, Mode
from rackwise_scheduler.planner.model.facts import DeviceFacts
from rackwise_scheduler.planner.model.mig_geometry import Layout
from rackwise_scheduler.planner.model.pools import PoolFacts
from rackwise_scheduler.planner.power.draw import Draw

NO_TENANT, SEVERAL_TENANTS = 0, -1
IN_OTHER_MODE = {
    Mode.MPS: DeviceFlag.NOT_IN_MPS,
    Mode.TIME_SLICE: DeviceFlag.NOT_IN_TIME_SLICES,
    Mode.TURNS: DeviceFlag.NOT_IN_TURNS,
    Mode.MIG: DeviceFlag.NOT_IN_MIG,
}
_HELD_IN = {
    mode: DeviceFlag.HELD + sum(flag for other, flag in IN_OTHER_MODE.items() if other is not mode) for mode in Mode
}
_NO_ROOM = (
    DeviceFlag.ABSENT
    | DeviceFlag.UNHEALTHY
    | DeviceFlag.OFFLINE
    | DeviceFlag.NOT_A_GPU
    | DeviceFlag.DISPLAY_CHIP
    | DeviceFlag.WITHHELD
    | DeviceFlag.CLIENTS_FULL
)
_NOT_WHOLE = DeviceFlag.HELD | DeviceFlag.FOREIGN_USE | DeviceFlag.STUCK_IN_MIG | DeviceFlag.PARTITIONED


@lru_cache(maxsize=4096)
def tenant_code(tenant: str) -> int:
    return int.from_bytes(hashlib.blake2b(tenant.encode(), digest_size=7).digest()) + 1


def card_use(
    device: DeviceFacts, flags: int, shares: Sequence[DeviceShare], pool: PoolFacts, draw: Draw, layout_code: int
) -> CardUse[int]:
    """`flags` are those that the card has whatever is booked."""
    unbooked_mib = memory_mib = device.memory_mib or 0
    compute_milli, time_ms, tenant = 0 if device.retired else WHOLE_MILLI, pool.quantum_ms, NO_TENANT
    if len(shares) >= device.mps_client_limit:
        flags |= DeviceFlag.CLIENTS_FULL
    for share in shares:
        # A share granted while the card's memory was unknown takes its part once that is known.
        unbooked_mib -= share.memory_mib or memory_mib * share.compute_milli // WHOLE_MILLI
        compute_milli -= share.compute_milli
        time_ms -= share.time_slice_ms
        flags |= _HELD_IN[share.mode]
        if share.pool and share.pool != pool.name:
            flags |= DeviceFlag.HELD_FOR_OTHER_POOL
        code = tenant_code(share.tenant)
        tenant = code if tenant in (NO_TENANT, code) else SEVERAL_TENANTS
    free_mib = unbooked_mib = max(unbooked_mib, 0)
    if device.foreign_processes:
        free_mib = 0 if device.foreign_memory_mib is None else max(free_mib - device.foreign_memory_mib, 0)
    room_milli = compute_milli = max(compute_milli, 0)
    if flags & _NO_ROOM:
        room_milli = 0
    elif flags & _NOT_WHOLE:
        # Rounded up, as a share's memory is rounded down.
        of_memory = -(-free_mib * WHOLE_MILLI // memory_mib) if memory_mib else WHOLE_MILLI
        room_milli = min(room_milli, of_memory, WHOLE_MILLI - 1)
    is_empty = not (shares or device.foreign_processes)
    booked_watts = draw.booked(device, shares) if device.floor_watts or not is_empty else 0
    watts = max((device.floor_watts or draw.rates.limit_watts(device) or 0) - booked_watts, 0) if is_empty else 0
    return CardUse(
        device_flags=flags,
        unbooked_memory_mib=unbooked_mib,
        free_memory_mib=free_mib,
        free_compute_milli=compute_milli,
        free_time_ms=max(time_ms, 0),
        room_milli=room_milli,
        tenant_code=tenant,
        layout_code=layout_code,
        added_watts=watts,
        least_watts=watts if device.floor_watts else min(device.least_power_watts or watts, watts),
        booked_watts=booked_watts,
    )


def mig_layout(device: DeviceFacts, shares: Sequence[DeviceShare], fixed_profile: str) -> Layout | None:
    """An idle instance takes no room, since its node removes it when it is in the way. One in foreign use does."""
    if (geometry := device.mig_geometry) is None:
        return None
    held = {(share.mig_profile, share.mig_start) for share in shares if share.mode is Mode.MIG}
    layout = Layout(geometry, fixed=fixed_profile)
    for name, start in held.union((each.profile, each.start) for each in device.mig_instances if each.foreign):
        if (profile := geometry.named(name)) is None or start is None:
            return Layout(geometry, (1 << geometry.positions) - 1, fixed=fixed_profile)  # It could be anywhere.
        layout = layout.adding(profile, start)
    return layout


def mig_obstacle(device: DeviceFacts) -> str:
    """Why a card that has MIG can take no MIG job; empty if it can."""
    if not device.mig_enabled and device.mig_switch_obstacle:
        return f"is not in MIG mode, and {device.mig_switch_obstacle}"
    return "" if device.mig_manageable else "has MIG, but its node cannot make instances"


def hardware_flags(device: DeviceFacts) -> int:
    flags = DeviceFlag.SIMULATED if device.simulated else 0
    if device.retired:
        flags |= DeviceFlag.ABSENT
    if device.missing or device.unhealthy:
        flags |= DeviceFlag.UNHEALTHY
    if not device.supports_mps:
        flags |= DeviceFlag.NO_MPS
    if not device.supports_time_slicing:
        flags |= DeviceFlag.NO_TIME_SLICING
    if not device.supports_swapping:
        flags |= DeviceFlag.NO_SWAPPING
    if not device.supports_spill:
        flags |= DeviceFlag.NO_SPILL
    if not device.is_gpu:
        flags |= DeviceFlag.NOT_A_GPU
    if is_display_chip(device):
        flags |= DeviceFlag.DISPLAY_CHIP
    if mig_obstacle(device):
        flags |= DeviceFlag.MIG_UNAVAILABLE
    return flags | _foreign_flags(device) if device.foreign_processes > 0 or device.mig_enabled else flags


def _foreign_flags(device: DeviceFacts) -> int:
    is_foreign = device.foreign_processes > 0
    return (
        DeviceFlag.FOREIGN_USE * is_foreign
        # The mode is switched only on an idle card.
        | DeviceFlag.STUCK_IN_MIG * bool(device.mig_enabled and (device.mig_switch_obstacle or is_foreign))
        | DeviceFlag.FOREIGN_USE_ANYWHERE * (is_foreign and not any(each.foreign for each in device.mig_instances))
    )
