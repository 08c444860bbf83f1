"""What a request takes of one card that has been chosen for it."""

from dataclasses import replace

from rackwise_scheduler.planner.index.card_kinds import CardKind
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.mig_index import Position
from rackwise_scheduler.planner.model.arrays import Numbers
from rackwise_scheduler.planner.model.decision import DeviceShare
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, DeviceDemand, Mode, ShardDemand
from rackwise_scheduler.planner.model.mig_geometry import Geometry, Instance, MigWant, Profile
from rackwise_scheduler.planner.sharing import mps


def part_of(whole: DeviceShare, request: DeviceDemand, fleet: IndexedFleet, row: int, slot: int) -> DeviceShare:
    if request.mig is not None:
        return _instance(whole, request.mig, fleet, row, slot)
    card_mib = whole.memory_mib or 0
    return DeviceShare(
        whole.uuid,
        whole.request,
        request.mode,
        mps.compute_needed_milli(request, card_mib),
        mps.memory_needed_mib(request, card_mib) or None,
        whole.power_watts,
        whole.power_basis,
        whole.cap_watts,
        time_slice_ms=request.time_slice_ms,
        model=whole.model,
        memory_milli=_kept_milli(request, card_mib),
        is_gpu=whole.is_gpu,
        most_watts=whole.most_watts,
    )


def counted_milli(request: DeviceDemand, kind: CardKind) -> int | None:
    """What a share of one such card would count for. None if the card has no such share."""
    if request.mig is not None:
        profile = kind.geometry and kind.geometry.resolve(request.mig)
        return max(_profile_milli(profile, kind.geometry)) if kind.geometry and profile else None
    if mps.memory_needed_mib(request, kind.memory_mib) > kind.memory_mib:
        return None
    return max(mps.compute_needed_milli(request, kind.memory_mib), _kept_milli(request, kind.memory_mib))


def most_swap_mib(shard: ShardDemand, card_mib: Numbers) -> Numbers | int:
    """For each row, the host memory that would hold the shard's tasks, on the largest of the node's cards."""
    turns = (request for request in shard.requests if request.mode is Mode.TURNS)
    return sum(request.count * mps.memory_needed_mib(request, card_mib.max(axis=1)) for request in turns)


def spill_mib(shard: ShardDemand) -> int:
    return sum(request.count * request.spill_mib for request in shard.requests)


def _kept_milli(request: DeviceDemand, card_mib: int) -> int:
    """A task that takes turns is swapped out when another needs the room, so it keeps no memory from anyone."""
    kept_mib = 0 if request.mode is Mode.TURNS else min(request.memory_mib, card_mib)
    return kept_mib * WHOLE_MILLI // card_mib if card_mib else 0


def _profile_milli(profile: Profile, geometry: Geometry) -> tuple[int, int]:
    """Its part of the card's compute, and of its memory."""
    compute_milli = profile.compute_slices * WHOLE_MILLI // geometry.compute_slices
    return compute_milli, profile.size * WHOLE_MILLI // geometry.positions


def _instance(whole: DeviceShare, want: MigWant, fleet: IndexedFleet, row: int, slot: int) -> DeviceShare:
    def preference(position: Position) -> tuple[int, bool, int]:
        """Among equally good positions, one whose instance is already there."""
        return position.loss, Instance(position.profile.name, position.start) not in existing, position.start

    existing, layout = (
        fleet.nodes[row].devices[slot].mig_instances,
        fleet.mig.layouts[fleet.columns.layout_code[row, slot]],
    )
    assert layout is not None
    profile = layout.profile_for(want)
    assert profile is not None
    compute_milli, memory_milli = _profile_milli(profile, layout.geometry)
    return replace(
        whole,
        mode=Mode.MIG,
        compute_milli=compute_milli,
        memory_mib=profile.memory_mib,
        memory_milli=memory_milli,
        mig_profile=profile.name,
        mig_start=min(fleet.mig.positions(layout, profile), key=preference).start,
    )
