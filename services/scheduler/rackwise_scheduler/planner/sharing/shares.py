"""What a request takes of one card that has been chosen for it."""

from dataclasses import replace

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.mig_index import Position
from rackwise_scheduler.planner.model.arrays import Numbers
from rackwise_scheduler.planner.model.decision import DeviceShare
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, DeviceDemand, Mode, ShardDemand
from rackwise_scheduler.planner.model.mig_geometry import Instance, MigWant
from rackwise_scheduler.planner.sharing import mps


def part_of(whole: DeviceShare, request: DeviceDemand, fleet: IndexedFleet, row: int, slot: int) -> DeviceShare:
    if request.mig is not None:
        return _instance(whole, request.mig, fleet, row, slot)
    card_mib = whole.memory_mib or 0
    # A task that takes turns is swapped out when another needs the room, so it keeps no memory from anyone.
    kept_mib = 0 if request.mode is Mode.TURNS else min(request.memory_mib, card_mib)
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
        memory_milli=kept_mib * WHOLE_MILLI // card_mib if card_mib else 0,
        is_gpu=whole.is_gpu,
        most_watts=whole.most_watts,
    )


def most_swap_mib(shard: ShardDemand, card_mib: Numbers) -> Numbers | int:
    """For each row, the host memory that would hold the shard's tasks, on the largest of the node's cards."""
    turns = (request for request in shard.requests if request.mode is Mode.TURNS)
    return sum(request.count * mps.memory_needed_mib(request, card_mib.max(axis=1)) for request in turns)


def spill_mib(shard: ShardDemand) -> int:
    return sum(request.count * request.spill_mib for request in shard.requests)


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
    return replace(
        whole,
        mode=Mode.MIG,
        compute_milli=profile.compute_slices * WHOLE_MILLI // layout.geometry.compute_slices,
        memory_mib=profile.memory_mib,
        memory_milli=profile.size * WHOLE_MILLI // layout.geometry.positions,
        mig_profile=profile.name,
        mig_start=min(fleet.mig.positions(layout, profile), key=preference).start,
    )
