"""Is this the kind of node and card that the job asks for? No amount of waiting changes these."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rackwise.facts.gpu_models import is_near, likeness
from rackwise.facts.names import quoted
from rackwise.facts.runtimes import supports
from rackwise_scheduler.planner.index.card_kinds import CardKind
from rackwise_scheduler.planner.index.columns import DeviceFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Numbers, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import DeviceDemand, Mode, ShardDemand
from rackwise_scheduler.planner.rules.kinds import (
    DeviceAmountRule,
    DeviceFlagRule,
    DeviceRule,
    NodeAmountRule,
    NodeRule,
    Reads,
)

_MODELS_SHOWN = 4


@dataclass(frozen=True, kw_only=True)
class _SelectorRule(NodeRule):
    reads: Reads = Reads.NODE

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        return fleet.labels.matching(shard.selector, len(fleet.nodes))[rows]

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        name = fleet.nodes[row].name
        return Shortfall(name, f"the labels of node {name} do not match {quoted(shard.selector.text)}")


@dataclass(frozen=True, kw_only=True)
class _PinnedRule(DeviceRule):
    reads: Reads = Reads.NODE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        return fleet.mask_of(frozenset(request.uuids))[rows]

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        for uuid in request.uuids:
            if (device := fleet.device(uuid)) is None or device.retired:
                return Shortfall(uuid, f"{uuid} is {'retired' if device else 'not in the fleet'}")
            if request.pool and fleet.columns.pool_code[fleet.slot_of[uuid]] != fleet.pool_codes[request.pool]:
                return Shortfall(uuid, f"{uuid} is not in pool {request.pool}")
        uuid = next(uuid for uuid in request.uuids if fleet.slot_of[uuid][0] != row)
        node = fleet.nodes[fleet.slot_of[uuid][0]]
        return Shortfall(uuid, f"{uuid} is in node {node.name}{', which is retired' if node.retired else ''}")


@dataclass(frozen=True, kw_only=True)
class _ModelRule(DeviceRule):
    reads: Reads = Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        return fleet.kinds.named(request.models)[fleet.columns.kind_code[rows]]

    def closeness(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Numbers:
        names = request.models[:_MODELS_SHOWN]
        by_code = [round(1000 * max(likeness(name, model) for name in names)) for model in fleet.model_codes]
        return np.array(by_code)[fleet.columns.model_code[rows]]

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        device = fleet.nodes[row].devices[slot]
        wanted = " or ".join(request.models[:_MODELS_SHOWN]) + (" or ..." * (len(request.models) > _MODELS_SHOWN))
        message = f"{device.uuid} is of model {device.model or 'unknown'}, not {wanted}"
        if any(is_near(name, device.model) for name in request.models[:_MODELS_SHOWN]):
            message += f"; the nearest name is {quoted(device.model)}"
        return Shortfall(device.uuid, message)


@dataclass(frozen=True, kw_only=True)
class _KindRule(DeviceRule):
    """Judges a device by its kind alone."""

    reads: Reads = Reads.STATE
    allows: Callable[[CardKind, DeviceDemand], bool]
    text: Callable[[CardKind, DeviceDemand], str]

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        return np.array([self.allows(kind, request) for kind in fleet.kinds.by_code])[fleet.columns.kind_code[rows]]

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        uuid, kind = fleet.nodes[row].devices[slot].uuid, fleet.kinds.by_code[fleet.columns.kind_code[row, slot]]
        return Shortfall(uuid, f"{uuid} {self.text(kind, request)}")


def _is_beside_mps(shard: ShardDemand, request: DeviceDemand) -> bool:
    return request.mode is not Mode.MPS and not shard.adopting and any(each.mode is Mode.MPS for each in shard.requests)


@dataclass(frozen=True, kw_only=True)
class _RuntimeRule(DeviceRule):
    reads: Reads = Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        by_code = [supports(offered, request.runtime) for offered in fleet.runtimes_codes]
        return np.array(by_code)[fleet.columns.runtimes_code[rows]]

    def closeness(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Numbers:
        """A device with an older version says more than one without the runtime."""
        by_code = [int(supports(offered, request.runtime.partition(":")[0])) for offered in fleet.runtimes_codes]
        return np.array(by_code)[fleet.columns.runtimes_code[rows]]

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        device = fleet.nodes[row].devices[slot]
        offered = ", ".join(device.runtimes[:_MODELS_SHOWN]) or "no runtime"
        return Shortfall(device.uuid, f"{device.uuid} offers {offered}, and the job needs {request.runtime}")


SELECTOR = _SelectorRule(cause=Cause("SELECTOR_MISMATCH"), applies=lambda shard: shard.selector.requirements)
PINNED = _PinnedRule(cause=Cause("PINNED_DEVICE_ABSENT"), applies=lambda _, request: request.uuids)
EXISTS = DeviceFlagRule(cause=Cause("TOO_FEW_GPUS"), flag=DeviceFlag.ABSENT, text=lambda *_: "is retired")
IS_A_GPU = DeviceFlagRule(
    cause=Cause("TOO_FEW_GPUS"),
    applies=lambda _, request: not (request.runtime or request.uuids),
    flag=DeviceFlag.NOT_A_GPU,
    text=lambda *_: "is not a GPU, and is asked for by its runtime",
)
NOT_A_DISPLAY_CHIP = DeviceFlagRule(
    cause=Cause("TOO_FEW_GPUS"),
    applies=lambda _, request: not (request.models or request.uuids),
    flag=DeviceFlag.DISPLAY_CHIP,
    text=lambda *_: "is a display chip, and is asked for by its model or its id",
)
RUNTIME = _RuntimeRule(cause=Cause("RUNTIME_UNSUPPORTED"), applies=lambda _, request: request.runtime)
MODEL = _ModelRule(cause=Cause("MODEL_MISMATCH"), applies=lambda _, request: request.models)
ALIKE = _KindRule(
    cause=Cause("VENDORS_DIFFER"),
    applies=lambda _, request: request.sole_vendor or request.sole_model is not None,
    allows=lambda kind, request: request.sole_vendor in ("", kind.vendor) and request.sole_model in (None, kind.model),
    text=lambda kind, request: (
        f"is made by {kind.vendor} and the job's other GPUs by {request.sole_vendor}, "
        "and vendors mix only for a job that names a model of each"
    ),
)
NOT_BESIDE_MPS = _KindRule(
    cause=Cause("SHARING_UNSUPPORTED"),
    applies=_is_beside_mps,
    allows=lambda kind, _: kind.vendor != "nvidia",
    text=lambda *_: (
        "would be hidden from the job, since an MPS client sees only its MPS cards; use MPS for all or none"
    ),
)
CARD_SIZE = DeviceAmountRule(
    cause=Cause("GPU_MEMORY_TOO_SMALL"),
    applies=lambda _, request: request.min_memory_mib or request.memory_mib,
    column="memory_mib",
    need=lambda request, _: max(request.min_memory_mib, request.memory_mib - request.spill_mib, 1),
    unit="MiB",
    what="grantable memory",
)
SUPPORTS_MPS = DeviceFlagRule(
    cause=Cause("SHARING_UNSUPPORTED"),
    applies=lambda shard, request: request.mode is Mode.MPS and not shard.adopting,
    flag=DeviceFlag.NO_MPS,
    text=lambda *_: "cannot be shared through MPS",
)
SUPPORTS_TIME_SLICING = DeviceFlagRule(
    cause=Cause("SHARING_UNSUPPORTED"),
    applies=lambda _, request: request.mode is Mode.TIME_SLICE,
    flag=DeviceFlag.NO_TIME_SLICING,
    text=lambda *_: "cannot be time-sliced",
)
SUPPORTS_SWAPPING = DeviceFlagRule(
    cause=Cause("SHARING_UNSUPPORTED"),
    applies=lambda _, request: request.mode is Mode.TURNS,
    flag=DeviceFlag.NO_SWAPPING,
    text=lambda *_: "cannot swap tasks out, which security and balanced pools need",
)
SUPPORTS_SPILL = DeviceFlagRule(
    cause=Cause("SHARING_UNSUPPORTED"),
    applies=lambda _, request: request.spill_mib,
    flag=DeviceFlag.NO_SPILL,
    text=lambda *_: "cannot spill to host memory, which needs the shim; a spill of 0 does without",
)
MEMORY_KNOWN = DeviceAmountRule(
    cause=Cause("GPU_MEMORY_TOO_SMALL"),
    applies=lambda _, request: request.mode is Mode.TURNS,  # Or the host memory to swap it to could not be booked.
    column="memory_mib",
    need=lambda *_: 1,
    unit="MiB",
    what="grantable memory",
)
CPU_SIZE = NodeAmountRule(
    cause=Cause("CPU_TOO_SMALL"),
    applies=lambda shard: shard.cpu_milli,
    column="cpu_milli",
    need=lambda shard: shard.cpu_milli,
    unit="milli-cores",
    what="CPU in all",
)
HOST_MEMORY_SIZE = NodeAmountRule(
    cause=Cause("HOST_MEMORY_TOO_SMALL"),
    applies=lambda shard: shard.host_memory_mib,
    column="host_memory_mib",
    need=lambda shard: shard.host_memory_mib,
    unit="MiB",
    what="host memory in all",
)
