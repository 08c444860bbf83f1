"""Pure rules: when a drain ends a job, and what the job is told before that."""

from collections.abc import Iterator
from dataclasses import dataclass

from rackwise.repairs import is_under_way, takes_whole_node
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise.v1.power_pb2 import FeedOutage, Hold
from rackwise_scheduler.admission import DRAIN_LEAD_NS
from rackwise_scheduler.planner import Fleet, PlannedDrain
from rackwise_scheduler.spec.moments import time_text


@dataclass(frozen=True, slots=True)
class Drain:
    """One that has begun."""

    message: str
    grace_ns: int | None  # None leaves each job its own.
    paced_until_ns: int

    @property
    def notice(self) -> str:
        """For a job that it waits for."""
        latest = time_text(self.paced_until_ns)
        return f"{self.message}; the job is told to stop once its spread group can spare it, and by {latest}"


def drain_of_hold(hold: Hold, pacing_ns: int) -> Drain:
    began_ns = max(hold.start_time.ToNanoseconds(), hold.create_time.ToNanoseconds())
    if hold.HasField("end_time"):
        # Otherwise a job could wait out a short drain.
        pacing_ns = min(pacing_ns, (hold.end_time.ToNanoseconds() - began_ns) // 2)
    return Drain(because(f"{hold.domain} is being drained", hold), grace_ns_of(hold), began_ns + pacing_ns)


def drain_of_mark(mark: OfflineMark, pacing_ns: int) -> Drain:
    target = f"node {mark.node}" if mark.node else f"device {mark.device_uuid}"
    began_ns = max(mark.drain_time.ToNanoseconds(), mark.create_time.ToNanoseconds())
    return Drain(because(f"{target} is being drained", mark), grace_ns_of(mark), began_ns + pacing_ns)


def marks_of_repair(node: Node) -> list[OfflineMark]:
    """A repair drains as these would. They are never stored, and do not give the fault, which may tell of a tenant."""
    repair = node.repair
    if not is_under_way(repair):
        return []
    if takes_whole_node(repair):
        return [OfflineMark(node=node.name, reason="it is to be rebooted for repair", drain_time=repair.permit_time)]
    why = "it is to be reset for repair"
    return [OfflineMark(device_uuid=uuid, reason=why, drain_time=repair.permit_time) for uuid in repair.device_uuids]


def planned_drain_of(hold: Hold) -> PlannedDrain:
    start_ns = hold.start_time.ToNanoseconds()
    text = f"is to be drained by {time_text(start_ns)}" + f" ({hold.reason})" * bool(hold.reason)
    return PlannedDrain(hold.domain, start_ns, grace_ns_of(hold), text)


def next_drain_of(fleet: Fleet, allocation: Allocation, gone_by_ns: int) -> PlannedDrain | None:
    """The first planned drain that it would still be there for."""
    rows = (fleet.row_of[shard.node] for shard in allocation.shards if shard.node in fleet.row_of)
    first = min(filter(None, map(fleet.next_drain, rows)), key=lambda drain: drain.start_ns, default=None)
    return first if first and first.start_ns < gone_by_ns else None


def told_to_stop_at_ns(drain: PlannedDrain, own_grace_ns: int) -> int:
    return drain.start_ns - DRAIN_LEAD_NS - (own_grace_ns if drain.grace_ns is None else drain.grace_ns)


def planned_drain_notices(fleet: Fleet, allocation: Allocation, gone_by_ns: int, own_grace_ns: int) -> Iterator[str]:
    if drain := next_drain_of(fleet, allocation, gone_by_ns):
        latest = time_text(max(told_to_stop_at_ns(drain, own_grace_ns), 0))
        yield f"{drain.domain} {drain.text}, so the job is told to stop by {latest}"


def because(what: str, order: Hold | OfflineMark | FeedOutage) -> str:
    return f"{what}: {order.reason}" if order.reason else what


def grace_ns_of(order: Hold | OfflineMark | FeedOutage) -> int | None:
    return order.grace.ToNanoseconds() if order.HasField("grace") else None
