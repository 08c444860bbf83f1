"""Is the card one that quotas and reservations leave to the job?"""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import DeviceDemand
from rackwise_scheduler.planner.rules.kinds import DeviceRule, Reads

QUOTA_EXCEEDED = Cause("QUOTA_EXCEEDED", waiting_could_help=True, evicting_could_help=True)
_UUIDS = attrgetter("uuids")
_RESERVED = Cause("GPUS_RESERVED", waiting_could_help=True)


@dataclass(frozen=True, kw_only=True)
class _ModelWithinQuota(DeviceRule):
    reads: Reads = Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        by_code = [model not in request.avoided_models for model in fleet.model_codes]
        return np.array(by_code)[fleet.columns.model_code[rows]]

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        device = fleet.nodes[row].devices[slot]
        return Shortfall(device.uuid, f"{device.uuid} is of model {device.model}, which would exceed a quota")


@dataclass(frozen=True, kw_only=True)
class _NotFencedOff(DeviceRule):
    reads: Reads = Reads.NODE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        admitted: Mask = ~fleet.mask_of(*map(_UUIDS, request.fences))[rows]
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        uuid = fleet.nodes[row].devices[slot].uuid
        return Shortfall(uuid, f"{uuid} {next(fence.why for fence in request.fences if uuid in fence.uuids)}")


MODEL_WITHIN_QUOTA = _ModelWithinQuota(cause=QUOTA_EXCEEDED, applies=lambda _, request: request.avoided_models)
NOT_FENCED_OFF = _NotFencedOff(cause=_RESERVED, applies=lambda _, request: request.fences)
