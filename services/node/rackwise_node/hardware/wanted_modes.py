"""Pure rules: the MIG instances, MPS daemons and time slices that an assignment asks for."""

from collections.abc import Iterator

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, SHARD_STATE_CLAIMED, DeviceGrant, Shard
from rackwise.v1.assignment_pb2 import AssignedShard, Assignment
from rackwise.v1.job_pb2 import (
    OPTIMIZATION_BALANCED,
    OPTIMIZATION_SECURITY,
    SHARING_MODE_MIG,
    SHARING_MODE_MPS,
    SHARING_MODE_TIME_SLICE,
)
from rackwise_node.backends.mig_positions import Slot
from rackwise_node.hardware.steps.mps import CardSet, Daemon
from rackwise_node.hardware.steps.time_slice import level_for


def slot_of(grant: DeviceGrant) -> Slot:
    return grant.mig_profile, grant.mig_start


def has_memory_share(grant: DeviceGrant) -> bool:
    """Whether it has a part of the card's memory that no hardware holds it to."""
    return grant.mode in (SHARING_MODE_MPS, SHARING_MODE_TIME_SLICE) and bool(grant.memory_mib)


def takes_turns(grant: DeviceGrant) -> bool:
    return grant.mode == SHARING_MODE_TIME_SLICE and grant.optimization in (
        OPTIMIZATION_BALANCED,
        OPTIMIZATION_SECURITY,
    )


def is_time_sliced(grant: DeviceGrant) -> bool:
    """By the driver. The arbiter's turns need no setting of the card."""
    return grant.mode == SHARING_MODE_TIME_SLICE and not takes_turns(grant)


def mps_cards(shard: Shard) -> CardSet:
    return tuple(sorted({grant.uuid for grant in shard.devices if grant.mode == SHARING_MODE_MPS}))


def slots(assignment: Assignment) -> set[tuple[str, Slot]]:
    """By card: those of fixed layouts, and of the jobs that may be running."""
    fixed = {(each.device_uuid, (each.profile, start)) for each in assignment.mig_layouts for start in each.starts}
    grants = (grant for shard in _running(assignment) for grant in shard.devices)
    return fixed | {(grant.uuid, slot_of(grant)) for grant in grants if grant.mode == SHARING_MODE_MIG}


def spoken_for(assignment: Assignment, uuid: str) -> set[Slot]:
    """With those of shards that are not claimed yet, or not reset yet."""
    grants = (grant for assigned in assignment.shards for grant in assigned.shard.devices if grant.uuid == uuid)
    booked = {slot_of(grant) for grant in grants if grant.mode == SHARING_MODE_MIG}
    return booked | {slot for card, slot in slots(assignment) if card == uuid}


def needs_daemon(assignment: Assignment, daemon: Daemon) -> bool:
    """Whether a job that may be running could be its client."""
    return any(each.allocation_state != ALLOCATION_STATE_RELEASING for each in _clients(assignment, daemon))


def uses_daemon(assignment: Assignment, daemon: Daemon, but_for: str = "") -> bool:
    """Shards that are not reset yet count too."""
    return any(each.allocation_id != but_for for each in _clients(assignment, daemon))


def levels(assignment: Assignment) -> dict[str, int]:
    grants: dict[str, list[DeviceGrant]] = {}
    for shard in _running(assignment):
        for grant in shard.devices:
            if is_time_sliced(grant):
                grants.setdefault(grant.uuid, []).append(grant)
    return {uuid: level_for(of_card) for uuid, of_card in grants.items()}


def _clients(assignment: Assignment, daemon: Daemon) -> Iterator[AssignedShard]:
    for assigned in assignment.shards:
        # The node may not know the tenant of a job that the scheduler has forgotten.
        is_for_it = not (daemon.tenant and assigned.tenant) or daemon.tenant == assigned.tenant
        if is_for_it and assigned.shard.state == SHARD_STATE_CLAIMED and mps_cards(assigned.shard) == daemon.cards:
            yield assigned


def _running(assignment: Assignment) -> Iterator[Shard]:
    for assigned in assignment.shards:
        if assigned.shard.state == SHARD_STATE_CLAIMED and assigned.allocation_state != ALLOCATION_STATE_RELEASING:
            yield assigned.shard
