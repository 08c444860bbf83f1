"""What follows at once from a node's word on a shard's workload."""

from dataclasses import dataclass

from rackwise.facts.names import clipped
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.state.allocations import PlacedShard
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.state import State
from rackwise_scheduler.submissions.outcomes import describe, has_failed
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.shards import ShardWriter

STOP_GRACE_NS = 10 * NS_PER_SECOND
"""For a job that names no grace, and is stopped by its user or by its own failure."""


@dataclass(frozen=True, slots=True)
class Runs:
    """Starts an attempt when every shard is prepared, and ends it when one has failed or all have ended."""

    _state: State
    _allocations: AllocationWriter
    _shards: ShardWriter

    def report(self, placed: PlacedShard, run: pb.ShardRun) -> None:
        earlier, state, stored = placed.shard.run, self._state, placed.allocation
        if earlier.state == pb.RUN_STATE_ENDED or run.state < earlier.state:
            return
        if run != earlier:
            self._shards.record_run(placed, run)
        if not is_holding(stored):
            return
        if state.submissions.all_reached(stored, pb.RUN_STATE_ENDED):
            self._allocations.end(
                state.allocations.latest[stored.id], pb.END_REASON_WORKLOAD_ENDED, "its workload has ended"
            )
        elif has_failed(run):
            if stored.state == pb.ALLOCATION_STATE_ACTIVE:
                self.stop(stored, pb.END_REASON_WORKLOAD_ENDED, clipped(describe(run, placed.shard.node)))
        elif self._may_start(stored):
            after = copy_of(state.allocations.latest[stored.id])
            start, first = after.attempt.start, after.shards[0].run
            start.host, start.meeting_port = first.host, first.meeting_port
            start.time.FromNanoseconds(state.clock.now_ns())
            self._allocations.put(after, "allocation.started")

    def stop(
        self, stored: pb.Allocation, reason: "pb.EndReason.ValueType", message: str, grace_ns: int | None = None
    ) -> None:
        """One that has not been started needs no grace."""
        allocation, job = self._state.allocations.latest[stored.id], stored.job
        if not allocation.attempt.HasField("start"):
            self._allocations.end(allocation, reason, message)
            return
        if grace_ns is None:
            grace_ns = job.grace.ToNanoseconds() if job.HasField("grace") else STOP_GRACE_NS
        self._allocations.evict(allocation, reason, message, grace_ns)

    def _may_start(self, stored: pb.Allocation) -> bool:
        is_due = stored.state == pb.ALLOCATION_STATE_ACTIVE and not stored.attempt.HasField("start")
        return is_due and self._state.submissions.all_reached(stored, pb.RUN_STATE_PREPARED)
