"""Is there room beside the jobs, and the strangers, that are already there?"""

from functools import partial

from rackwise.limits import MAX_MPS_CLIENTS
from rackwise_scheduler.planner.columns import DeviceFlag
from rackwise_scheduler.planner.decision import Cause
from rackwise_scheduler.planner.facts import DeviceFacts
from rackwise_scheduler.planner.rules.kinds import DeviceAmountRule, DeviceFlagRule, NodeAmountRule
from rackwise_scheduler.planner.sharing import mps

_in_use = partial(Cause, waiting_could_help=True, evicting_could_help=True)
_FOREIGN_USE = Cause("FOREIGN_USE", waiting_could_help=True)


def _foreign_use(device: DeviceFacts) -> str:
    memory = "an unknown amount" if device.foreign_memory_mib is None else f"{device.foreign_memory_mib} MiB"
    return f"processes that Rackwise did not grant use {memory} of its memory"


CARD_EMPTY = DeviceFlagRule(
    cause=_in_use("GPUS_IN_USE"),
    applies=lambda _, request: not request.shared,
    flag=DeviceFlag.HELD,
    text=lambda *_: "is held by another job",
)
CARD_SHAREABLE = DeviceFlagRule(
    cause=_in_use("GPUS_IN_USE"),
    applies=lambda _, request: request.shared,
    flag=DeviceFlag.HELD_WHOLE,
    text=lambda *_: "is held whole by another job",
)
MPS_CLIENTS = DeviceFlagRule(
    cause=_in_use("MPS_CLIENT_LIMIT"),
    applies=lambda _, request: request.shared,
    flag=DeviceFlag.CLIENTS_FULL,
    text=lambda *_: f"has {MAX_MPS_CLIENTS} jobs, which is MPS's limit",
)
GPU_MEMORY = DeviceAmountRule(
    cause=_in_use("GPU_MEMORY_IN_USE"),
    applies=lambda _, request: request.shared,
    column="unbooked_memory_mib",
    need=mps.memory_needed_mib,
    unit="MiB",
    what="free memory",
)
GPU_COMPUTE = DeviceAmountRule(
    cause=_in_use("GPU_COMPUTE_IN_USE"),
    applies=lambda _, request: request.shared,
    column="free_compute_milli",
    need=mps.compute_needed_milli,
    unit="milli-GPUs",
    what="free compute",
)
NO_STRANGERS = DeviceFlagRule(
    cause=_FOREIGN_USE,
    applies=lambda shard, request: not request.shared and not shard.adopting,
    flag=DeviceFlag.FOREIGN_USE,
    text=lambda _, device: f"is busy: {_foreign_use(device)}",
)
ROOM_BESIDE_STRANGERS = DeviceAmountRule(
    cause=_FOREIGN_USE,
    applies=lambda shard, request: request.shared and not shard.adopting,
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
