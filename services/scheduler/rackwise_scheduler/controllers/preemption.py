"""Evicts jobs for the pending ones that may preempt them."""

from functools import partial

from rackwise.facts.names import quoted
from rackwise.runtime.timing.slices import Steps
from rackwise.v1.allocation_pb2 import END_REASON_IDLE, END_REASON_PREEMPTED, EndReason
from rackwise_scheduler.admission import Grounds, Holder, PendingJob, Preemption
from rackwise_scheduler.controllers.queue import can_serve_the_queue
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.grants import GrantWriter

_REST_FOR_EACH_SECOND = 4
_LONGEST_REST_SECONDS = 5.0
_FEW_VICTIMS = 256


class Preemptions:
    """Searches for each such job's victims, in the queue's order, and tells them to stop."""

    def __init__(self, state: State, decider: Decider, grants: GrantWriter, allocations: AllocationWriter) -> None:
        self._state, self._decider, self._admission = state, decider, decider.admission
        self._grants, self._allocations = grants, allocations
        self._rests_until = float("-inf")

    def steps(self) -> Steps[None]:
        """The time that went into finding nobody is followed by a rest."""
        state, decider, clock, wasted_seconds = self._state, self._decider, self._state.clock, 0.0
        if clock.monotonic() < self._rests_until:
            return
        while can_serve_the_queue(state) and state.fleet.nodes and self._admission.knows_its_firsts(decider.catch_up()):
            if self._admission.has_staged or (job := self._admission.next_preemptor(decider.catch_up())) is None:
                break
            if state.pending.is_current(job):
                began = clock.monotonic()
                if (found := (yield from decider.think(partial(_search, job)))) is None:
                    break
                wasted_seconds += 0 if found.place else clock.monotonic() - began
                if len(found.victims) > _FEW_VICTIMS:
                    yield
                yield from self._evict(found)
            yield
        self._rests_until = clock.monotonic() + min(_REST_FOR_EACH_SECOND * wasted_seconds, _LONGEST_REST_SECONDS)

    def _evict(self, found: Preemption) -> Steps[None]:
        state, job, latest = self._state, found.job, self._state.allocations.latest
        now_ns = self._decider.catch_up()
        if not state.pending.is_current(job):
            return
        with self._admission.evicting(found, now_ns) as victims:
            for victim in victims:
                if not state.pending.is_current(job):
                    return
                if allocation := latest.get(victim.id):
                    self._allocations.evict(allocation, *self._why(found, victim))
                    self._grants.record_firsts(state.pending.staying_first | {job.id})
                yield
        if victims:
            self._grants.start_waiting()

    def _why(self, found: Preemption, victim: Holder) -> tuple["EndReason.ValueType", str]:
        job = found.job
        if victim.id in self._admission.holders.idle:
            return END_REASON_IDLE, "its GPUs stayed idle after its warning, and another job waits for them"
        if found.grounds is Grounds.GUARANTEE:
            return END_REASON_PREEMPTED, "it had borrowed its place, and another tenant took back its guarantee"
        is_own = victim.owner.tenant == job.owner.tenant
        who = f"job {quoted(self._state.allocations.latest[job.id].job.id)}" if is_own else "a job"
        return END_REASON_PREEMPTED, f"preempted by {who} of priority {job.owner.priority}"


def _search(job: PendingJob, decider: Decider, now_ns: int) -> Preemption | None:
    """Staged shards would look like jobs that never leave, and may even be the job's own."""
    return None if decider.admission.has_staged else decider.admission.victims_for(job, now_ns)
