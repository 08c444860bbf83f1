"""Is it in service? Work that is being adopted already runs there, so these do not apply to it."""

from rackwise_scheduler.planner.index.columns import DeviceFlag, NodeFlag
from rackwise_scheduler.planner.model.decision import Cause
from rackwise_scheduler.planner.model.demand import DeviceDemand, ShardDemand
from rackwise_scheduler.planner.rules.kinds import DeviceFlagRule, NodeFlagRule


def _new_work(shard: ShardDemand, _request: DeviceDemand | None = None) -> bool:
    return not shard.adopting


def _offline(reason: str) -> str:
    return f"is offline ({reason})" if reason else "is offline"


NODE_ALIVE = NodeFlagRule(
    cause=Cause("NODE_SILENT", waiting_could_help=True),
    flag=NodeFlag.SILENT,
    text=lambda *_: "has stopped sending heartbeats",
)
NODE_TAKES_WORK = NodeFlagRule(
    cause=Cause("NODE_OBSERVE_ONLY", waiting_could_help=True),
    applies=_new_work,
    flag=NodeFlag.OBSERVE_ONLY,
    text=lambda *_: "is observe-only",
)
NODE_NOT_IN_REPAIR = NodeFlagRule(
    cause=Cause("NODE_IN_REPAIR", waiting_could_help=True),
    applies=_new_work,
    flag=NodeFlag.IN_REPAIR,
    text=lambda *_: "is being rebooted for repair",
)
RDMA_UP = NodeFlagRule(
    cause=Cause("RDMA_DOWN", waiting_could_help=True),
    applies=lambda shard: shard.spans_nodes and _new_work(shard),
    flag=NodeFlag.RDMA_DOWN,
    text=lambda _, node: f"takes no job that spans nodes, since {node.rdma_fault}",
)
NODE_ONLINE = NodeFlagRule(
    cause=Cause("NODE_OFFLINE", waiting_could_help=True, is_set_by_operator=True),
    applies=_new_work,
    flag=NodeFlag.OFFLINE,
    text=lambda fleet, node: _offline(fleet.offline_nodes[node.name]),
)
DEVICE_ONLINE = DeviceFlagRule(
    cause=Cause("GPU_OFFLINE", waiting_could_help=True, is_set_by_operator=True),
    applies=_new_work,
    flag=DeviceFlag.OFFLINE,
    text=lambda fleet, device: _offline(fleet.offline_devices[device.uuid]),
)
DEVICE_HEALTHY = DeviceFlagRule(
    cause=Cause("GPU_UNHEALTHY", waiting_could_help=True),
    applies=_new_work,
    flag=DeviceFlag.UNHEALTHY,
    # Without the reason, which can tell of another tenant's job.
    text=lambda _, device: "is missing" if device.missing else device.unhealthy,
)
NOT_IN_MIG_MODE = DeviceFlagRule(
    cause=Cause("GPU_IN_MIG_MODE", waiting_could_help=True),
    applies=lambda shard, request: _new_work(shard) and request.mig is None,
    flag=DeviceFlag.STUCK_IN_MIG,
    text=lambda _, device: f"is in MIG mode, and {device.mig_switch_obstacle or 'is in foreign use'}",
)
BUDGETS_KNOWN = NodeFlagRule(
    cause=Cause("STALE_VIEW", waiting_could_help=True, is_stale_view=True),
    applies=lambda shard: shard.budgets_unknown,
    flag=NodeFlag.IN_DOMAIN,
    text=lambda *_: "is in a facility domain, and the scheduler's view of facility is stale",
)
