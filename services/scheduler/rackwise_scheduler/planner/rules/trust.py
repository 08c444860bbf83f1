"""Work that needs proof goes only to devices that have proved what they are, well enough and lately enough."""

from dataclasses import dataclass

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import DeviceDemand
from rackwise_scheduler.planner.model.facts import Pass
from rackwise_scheduler.planner.rules.kinds import DeviceRule, Reads

# By the contract's numbers.
TIER_NAMES = {1: "shared-key", 2: "proof-of-gpu", 3: "hardware"}


def lack_of_trust(fresh: Pass | None, least_tier: int) -> str:
    """Follows a device's id; empty if its pass will do."""
    if fresh is None:
        return "has no fresh passing attestation verdict, which the job needs"
    if fresh.tier < least_tier:
        return f"is attested only at tier {TIER_NAMES[fresh.tier]}, and the job needs {TIER_NAMES[least_tier]}"
    return ""


@dataclass(frozen=True, kw_only=True)
class _Attested(DeviceRule):
    def reads_for(self, request: DeviceDemand) -> Reads:
        return Reads.NODE if request.judged_since_ns else Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        admitted: Mask = fleet.columns.trust_tier[rows] >= request.least_tier
        if request.judged_since_ns:
            admitted &= fleet.columns.judged_at_ns[rows] >= request.judged_since_ns
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        uuid = fleet.nodes[row].devices[slot].uuid
        lack = lack_of_trust(fleet.passes.get(uuid), request.least_tier)
        return Shortfall(uuid, f"{uuid} {lack or 'passed attestation longer ago than max_verdict_age allows'}")


ATTESTED = _Attested(
    cause=Cause("NOT_ATTESTED", waiting_could_help=True), applies=lambda _, request: request.least_tier
)
