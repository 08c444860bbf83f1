"""Ends an allocation whose lease was not renewed, by its holder or by a node that sees its holder alive.

A lease counts only time during which this scheduler could commit, and starts afresh when a scheduler starts. So
renewals are never stored, and no outage of the control plane ends a job.
"""

from rackwise.runtime.timing.clock import NS_PER_SECOND, RunningTime
from rackwise.runtime.timing.slices import Steps
from rackwise.runtime.timing.timers import Timers
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.state.lifecycle import is_holding, is_unconfirmed
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter


class Leases:
    """Times each allocation's lease."""

    def __init__(self, state: State, writer: AllocationWriter) -> None:
        self._state, self._writer = state, writer
        self._time = RunningTime(state.clock)
        self._timers = Timers()
        state.allocations.observe(self._apply)

    def renew(self, allocation: pb.Allocation) -> pb.Allocation:
        """A renewal also shows that a job which came back with a backup still exists."""
        self._start(allocation)
        return self._writer.confirm(allocation) if self._state.commits.can_commit() else allocation

    def steps(self) -> Steps[None]:
        for allocation_id in self._timers.due(self._now()):
            allocation = self._state.allocations.latest[allocation_id]
            message = f"its lease of {_lease_seconds(allocation):g} s was not renewed"
            if not _gets_grace(allocation):
                self._writer.end(allocation, pb.END_REASON_LEASE_EXPIRED, message)
            elif allocation.state == pb.ALLOCATION_STATE_ACTIVE:
                self._writer.evict(allocation, pb.END_REASON_LEASE_EXPIRED, message)
            yield

    def _start(self, allocation: pb.Allocation) -> None:
        if _has_running_lease(allocation):
            self._timers.set(allocation.id, self._now() + _lease_seconds(allocation))

    def _now(self) -> float:
        self._time.advance(counts=self._state.commits.can_commit())
        return self._time.seconds

    def _apply(self, before: pb.Allocation | None, after: pb.Allocation | None) -> None:
        if after is not None and _has_running_lease(after):
            if after.id not in self._timers:
                self._start(after)
        elif before is not None:
            self._timers.cancel(before.id)


def _has_running_lease(allocation: pb.Allocation) -> bool:
    """A job that came back with a backup waits for its holder, its node or an operator."""
    return allocation.job.HasField("lease") and is_holding(allocation) and not is_unconfirmed(allocation)


def _gets_grace(allocation: pb.Allocation) -> bool:
    """Nothing is stopped when an unclaimed job ends, so the default grace would only keep its devices idle."""
    return allocation.job.HasField("grace") or any(shard.state == pb.SHARD_STATE_CLAIMED for shard in allocation.shards)


def _lease_seconds(allocation: pb.Allocation) -> float:
    return allocation.job.lease.ToNanoseconds() / NS_PER_SECOND
