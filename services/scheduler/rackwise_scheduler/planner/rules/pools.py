"""Is the device in the job's pool, and may the job share it with those who are there?"""

from dataclasses import dataclass

import numpy as np

from rackwise_scheduler.planner.index.card_use import NO_TENANT, tenant_code
from rackwise_scheduler.planner.index.columns import DeviceFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import DeviceDemand, ShardDemand
from rackwise_scheduler.planner.rules.kinds import DeviceFlagRule, DeviceRule, NodeRule, Reads

_NOT_IN_POOL = Cause("NOT_IN_POOL")


@dataclass(frozen=True, kw_only=True)
class _DeviceInPool(DeviceRule):
    reads: Reads = Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        admitted: Mask = fleet.columns.pool_code[rows] == fleet.pool_codes[request.pool]
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        return Shortfall(fleet.nodes[row].name, f"its other GPUs are not in pool {request.pool}")


@dataclass(frozen=True, kw_only=True)
class _NodeInPool(NodeRule):
    """It comes first, and names no node, so that an explanation tells nothing of another tenant's pool.

    A job without GPUs too goes only where its pool has one, so that it cannot starve another pool's of CPU.
    """

    reads: Reads = Reads.STATE

    def asked(self, shard: ShardDemand) -> str:
        return shard.pool

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        columns, code = fleet.columns, fleet.pool_codes[shard.pool]
        exists = columns.device_flags[rows] & DeviceFlag.ABSENT.value == 0
        admitted: Mask = np.logical_or.reduce(exists & (columns.pool_code[rows] == code), axis=1)
        if not admitted.all():
            admitted |= ~exists.any(axis=1) & (columns.node_pool_code[rows] == code)
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        return Shortfall(shard.pool, f"the node has nothing of pool {shard.pool}")


@dataclass(frozen=True, kw_only=True)
class _OneTenant(DeviceRule):
    reads: Reads = Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        codes = fleet.columns.tenant_code[rows]
        admitted: Mask = (codes == NO_TENANT) | (codes == tenant_code(request.sole_tenant))
        return admitted

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        uuid = fleet.nodes[row].devices[slot].uuid
        return Shortfall(uuid, f"{uuid} is shared through MPS by another tenant, and its pool keeps tenants apart")


@dataclass(frozen=True, kw_only=True)
class _WithinQuantum(DeviceRule):
    """No card of the pool could ever hold such a slice, so neither waiting nor evicting would help."""

    reads: Reads = Reads.STATE

    def admits(self, fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Mask:
        return np.full(fleet.columns.pool_code[rows].shape, request.time_slice_ms <= request.time_quantum_ms)

    def describe(self, fleet: IndexedFleet, row: int, slot: int | None, request: DeviceDemand) -> Shortfall:
        assert slot is not None
        uuid, need, have = fleet.nodes[row].devices[slot].uuid, request.time_slice_ms, request.time_quantum_ms
        return Shortfall(uuid, f"{uuid} has a time quantum of {have} ms, and the job needs {need}", need, have, "ms")


DEVICE_IN_POOL = _DeviceInPool(cause=_NOT_IN_POOL, applies=lambda _, request: request.pool)
NODE_IN_POOL = _NodeInPool(cause=_NOT_IN_POOL, applies=lambda shard: shard.pool)
NOT_WITHHELD = DeviceFlagRule(
    cause=Cause("GPU_WITHHELD", waiting_could_help=True, is_set_by_operator=True),
    applies=lambda shard, _: not shard.adopting,
    flag=DeviceFlag.WITHHELD,
    text=lambda *_: "has slipped out of a restricted pool, and is withheld until an operator releases it",
)
WITHIN_QUANTUM = _WithinQuantum(cause=Cause("SHARING_UNSUPPORTED"), applies=lambda _, request: request.time_quantum_ms)
NOT_STILL_OTHER_POOLS = DeviceFlagRule(
    cause=Cause("GPUS_IN_USE", waiting_could_help=True, evicting_could_help=True),
    flag=DeviceFlag.HELD_FOR_OTHER_POOL,
    text=lambda *_: "still has jobs of the pool that it was in before",
)
ONE_TENANT = _OneTenant(
    cause=Cause("OTHER_TENANT_ON_GPU", waiting_could_help=True, evicting_could_help=True),
    applies=lambda _, request: request.sole_tenant,
)
