"""Is there room beside the jobs, and the foreign processes, that are already there?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rackwise_scheduler.planner.index.card_use import IN_OTHER_MODE
from rackwise_scheduler.planner.index.columns import DeviceFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Numbers, Rows
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import DeviceDemand, Mode, ShardDemand
from rackwise_scheduler.planner.model.facts import DeviceFacts
from rackwise_scheduler.planner.rules.kinds import DeviceAmountRule, DeviceFlagRule, NodeAmountRule, NodeRule, Reads
from rackwise_scheduler.planner.sharing import mps
from rackwise_scheduler.planner.sharing.shares import most_swap_mib, spill_mib

_in_use = partial(Cause, waiting_could_help=True, evicting_could_help=True)
_FOREIGN_USE = Cause("FOREIGN_USE", waiting_could_help=True)


def _in_mode(*modes: Mode) -> Callable[[ShardDemand, DeviceDemand], bool]:
    return lambda _, request: request.mode in modes


@dataclass(frozen=True, kw_only=True)
class _OffTheCardsRule(NodeRule):
    """GPU memory that is swapped out, or that spills, is in host memory."""

    reads: Reads = Reads.STATE

    def closeness(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Numbers:
        need = shard.host_memory_mib + spill_mib(shard) + most_swap_mib(shard, fleet.columns.memory_mib[rows])
        return fleet.columns.free_host_memory_mib[rows] - need

    def admits(self, fleet: IndexedFleet, rows: Rows, shard: ShardDemand) -> Mask:
        return self.closeness(fleet, rows, shard) >= 0

    def describe(self, fleet: IndexedFleet, row: int, shard: ShardDemand) -> Shortfall:
        name, have = fleet.nodes[row].name, int(fleet.columns.free_host_memory_mib[row])
        need = have - int(self.closeness(fleet, slice(row, row + 1), shard)[0])
        room = "to spill" if spill_mib(shard) else "to be swapped out"
        message = f"node {name} has {have} MiB of free host memory, and the job needs {need} with room {room}"
        return Shortfall(name, message, need, have, "MiB")


def _foreign_use(device: DeviceFacts) -> str:
    memory = "an unknown amount" if device.foreign_memory_mib is None else f"{device.foreign_memory_mib} MiB"
    return f"processes that Rackwise did not grant use {memory} of its memory"


CARD_EMPTY = DeviceFlagRule(
    cause=_in_use("GPUS_IN_USE"),
    applies=lambda _, request: not request.shared,
    flag=DeviceFlag.HELD,
    text=lambda *_: "is held by another job",
)
SAME_MODE = tuple(
    DeviceFlagRule(
        cause=_in_use("GPUS_IN_USE"),
        applies=_in_mode(mode),
        flag=flag,
        text=lambda fleet, device: (
            "is shared in another mode" if fleet.usage.shares[device.uuid][0].shared else "is held whole by another job"
        ),
    )
    for mode, flag in IN_OTHER_MODE.items()
)
MPS_CLIENTS = DeviceFlagRule(
    cause=_in_use("MPS_CLIENT_LIMIT"),
    applies=_in_mode(Mode.MPS),
    flag=DeviceFlag.CLIENTS_FULL,
    text=lambda _, device: f"has {device.mps_client_limit} jobs, which is MPS's limit",
)
GPU_TIME = DeviceAmountRule(
    cause=_in_use("GPU_TIME_IN_USE"),
    applies=_in_mode(Mode.TIME_SLICE),
    column="free_time_ms",
    need=lambda request, _: request.time_slice_ms,
    unit="ms",
    what="its time quantum free",
)
GPU_MEMORY = DeviceAmountRule(
    cause=_in_use("GPU_MEMORY_IN_USE"),
    applies=_in_mode(Mode.MPS, Mode.TIME_SLICE),
    column="unbooked_memory_mib",
    need=mps.memory_needed_mib,
    unit="MiB",
    what="free memory",
)
GPU_COMPUTE = DeviceAmountRule(
    cause=_in_use("GPU_COMPUTE_IN_USE"),
    applies=_in_mode(Mode.MPS, Mode.TURNS),
    column="free_compute_milli",
    need=mps.compute_needed_milli,
    unit="milli-GPUs",
    what="free compute",
)
NO_FOREIGN_USE = DeviceFlagRule(
    cause=_FOREIGN_USE,
    applies=lambda shard, request: request.mode in (Mode.WHOLE, Mode.TURNS) and not shard.adopting,
    flag=DeviceFlag.FOREIGN_USE,
    text=lambda _, device: f"is busy: {_foreign_use(device)}",
)
NO_FOREIGN_USE_OUTSIDE_INSTANCES = DeviceFlagRule(
    cause=_FOREIGN_USE,
    applies=_in_mode(Mode.MIG),
    flag=DeviceFlag.FOREIGN_USE_ANYWHERE,
    text=lambda _, device: f"is busy: {_foreign_use(device)}",
)
ROOM_BESIDE_FOREIGN_USE = DeviceAmountRule(
    cause=_FOREIGN_USE,
    applies=lambda shard, request: request.mode in (Mode.MPS, Mode.TIME_SLICE) and not shard.adopting,
    only_with=DeviceFlag.FOREIGN_USE,
    column="free_memory_mib",
    need=mps.memory_needed_mib,
    unit="MiB",
    what="free memory",
    remark=lambda device: f", since {_foreign_use(device)}",
)
CPU = NodeAmountRule(
    cause=_in_use("CPU_IN_USE"),
    applies=lambda shard: shard.cpu_milli,
    column="free_cpu_milli",
    need=lambda shard: shard.cpu_milli,
    unit="milli-cores",
    what="free CPU",
)
HOST_MEMORY = NodeAmountRule(
    cause=_in_use("HOST_MEMORY_IN_USE"),
    applies=lambda shard: shard.host_memory_mib,
    column="free_host_memory_mib",
    need=lambda shard: shard.host_memory_mib,
    unit="MiB",
    what="free host memory",
)
ROOM_OFF_THE_CARDS = _OffTheCardsRule(
    cause=_in_use("HOST_MEMORY_IN_USE"),
    applies=lambda shard: any(each.takes_turns or each.spill_mib for each in shard.requests),
)
