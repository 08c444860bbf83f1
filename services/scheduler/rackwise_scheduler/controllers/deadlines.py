"""Evicts a job that reaches its `max_duration`, and ends one whose grace or whose time in the queue has passed."""

from rackwise.runtime.timing.clock import STEP_NS
from rackwise.runtime.timing.slices import Steps
from rackwise.runtime.timing.timers import Timers
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter


class Deadlines:
    """Acts on each allocation's next deadline when it comes."""

    def __init__(self, state: State, writer: AllocationWriter) -> None:
        self._state, self._writer = state, writer
        self._timers = Timers()
        self._last_eviction_ns = 0
        state.allocations.observe(self._apply)

    def steps(self) -> Steps[None]:
        state = self._state
        if not state.commits.can_commit():
            return
        now_ns = state.clock.now_ns()
        if self._last_eviction_ns > now_ns + STEP_NS:
            self._restart_graces(now_ns)
        for allocation_id in self._timers.due(now_ns):
            allocation = state.allocations.latest[allocation_id]
            if allocation.state == pb.ALLOCATION_STATE_EVICTING:
                self._writer.end(allocation, allocation.end_reason)
            elif allocation.state == pb.ALLOCATION_STATE_PENDING:
                waited_seconds = allocation.queue_deadline.seconds - allocation.queue_time.seconds
                self._writer.end(
                    allocation, pb.END_REASON_QUEUE_TIMEOUT, f"it found no place within {waited_seconds} s"
                )
            else:
                self._writer.evict(allocation, pb.END_REASON_MAX_DURATION, "it reached its max_duration")
            yield

    def _restart_graces(self, now_ns: int) -> None:
        """The clock has gone back, so a deadline that was set while it was ahead would be as far away."""
        self._last_eviction_ns = 0
        for allocation in list(self._state.allocations.latest.values()):
            if allocation.state == pb.ALLOCATION_STATE_EVICTING and allocation.eviction_time.ToNanoseconds() > now_ns:
                self._writer.restart_grace(allocation)

    def _apply(self, before: pb.Allocation | None, after: pb.Allocation | None) -> None:
        if before is not None:
            self._timers.cancel(before.id)
        if after is None:
            return
        if after.state == pb.ALLOCATION_STATE_EVICTING:
            self._timers.set(after.id, after.eviction_deadline.ToNanoseconds())
            self._last_eviction_ns = max(self._last_eviction_ns, after.eviction_time.ToNanoseconds())
        elif after.state == pb.ALLOCATION_STATE_PENDING and after.HasField("queue_deadline"):
            self._timers.set(after.id, after.queue_deadline.ToNanoseconds())
        elif after.state == pb.ALLOCATION_STATE_ACTIVE and after.job.HasField("max_duration"):
            self._timers.set(after.id, after.grant_time.ToNanoseconds() + after.job.max_duration.ToNanoseconds())
