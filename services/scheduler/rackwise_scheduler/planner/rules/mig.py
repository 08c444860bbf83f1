"""Does the card have the profile, and a legal position for it?"""

from collections.abc import Callable
from dataclasses import dataclass

from rackwise_scheduler.planner.index.card_use import mig_obstacle
from rackwise_scheduler.planner.index.columns import DeviceFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.mig_index import NO_POSITION
from rackwise_scheduler.planner.model.arrays import Mask, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import DeviceDemand, ShardDemand
from rackwise_scheduler.planner.model.mig_geometry import Layout, MigWant
from rackwise_scheduler.planner.rules.kinds import DeviceFlagRule, DeviceRule, Reads


def _is_mig(_shard: ShardDemand, request: DeviceDemand) -> bool:
    return request.mig is not None


@dataclass(frozen=True, kw_only=True)
class _LayoutRule(DeviceRule):
    reads: Reads = Reads.STATE
    column: str
    least_cost: int
    text: Callable[[Layout, MigWant], str]

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        assert request.mig is not None
        return fleet.mig.costs(request.mig, getattr(fleet.columns, self.column)[rows]) >= self.least_cost

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        assert request.mig is not None
        uuid, layout = (
            fleet.nodes[row].devices[slot].uuid,
            fleet.mig.layouts[getattr(fleet.columns, self.column)[row, slot]],
        )
        return Shortfall(uuid, f"{uuid} {self.text(layout, request.mig) if layout else 'has no MIG'}")


def _no_profile(layout: Layout, want: MigWant) -> str:
    offered = ", ".join(profile.name for profile in layout.geometry.profiles if profile.is_plain)
    return f"has no MIG profile for {want}; it has {offered}"


def _no_position(layout: Layout, want: MigWant) -> str:
    profile = layout.profile_for(want)
    assert profile is not None
    return (
        f"has no legal position free for a {profile.name}, beside its {', '.join(layout.names) or 'foreign instances'}"
    )


HAS_PROFILE = _LayoutRule(
    cause=Cause("MIG_PROFILE_UNSUPPORTED"),
    applies=_is_mig,
    column="empty_layout_code",
    least_cost=NO_POSITION,
    text=_no_profile,
)
AVAILABLE = DeviceFlagRule(
    cause=Cause("MIG_UNAVAILABLE", waiting_could_help=True),
    applies=_is_mig,
    flag=DeviceFlag.MIG_UNAVAILABLE,
    text=lambda _, device: mig_obstacle(device),
)
IS_PARTITIONED = DeviceFlagRule(
    cause=Cause("NOT_PARTITIONED", waiting_could_help=True),
    applies=lambda _, request: request.fixed_mig_only,
    flag=DeviceFlag.NOT_PARTITIONED,
    text=lambda *_: "has no fixed MIG layout, and its pool allows no other",
)
NOT_PARTITIONED = DeviceFlagRule(
    cause=Cause("GPU_PARTITIONED", waiting_could_help=True),
    applies=lambda _, request: request.mig is None,
    flag=DeviceFlag.PARTITIONED,
    text=lambda fleet, device: f"is partitioned into {fleet.fixed_profiles[device.uuid]}",
)
FIXED_PROFILE_SERVES = _LayoutRule(
    cause=Cause("GPU_PARTITIONED", waiting_could_help=True),
    applies=_is_mig,
    column="layout_code",
    least_cost=NO_POSITION,
    text=lambda layout, _: f"is partitioned into {layout.fixed}",
)
HAS_POSITION = _LayoutRule(
    cause=Cause("MIG_POSITIONS_IN_USE", waiting_could_help=True, evicting_could_help=True),
    applies=_is_mig,
    column="layout_code",
    least_cost=0,
    text=_no_position,
)
