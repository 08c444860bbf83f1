"""Every way in which a job gets its devices, or its place in the queue."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from rackwise.errors import AlreadyExistsError, RackwiseError, RefusedError, UnavailableError
from rackwise.facts.names import quoted
from rackwise.limits import MAX_REQUEST_IDS
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import Job
from rackwise_scheduler.admission import FEW_NODES, Draft, PendingJob, Staging
from rackwise_scheduler.decisions.answers import fill_shard
from rackwise_scheduler.decisions.closeness import follow_moves
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.decisions.plans import Ask, Plans
from rackwise_scheduler.planner import TooLongError
from rackwise_scheduler.state import lifecycle
from rackwise_scheduler.state.bookings import placements_of
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.actor import as_scheduler
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.ended_requests import EndedRequests

# How long a caller's own call may spend on the queue. The queue's controller does the rest.
_INLINE_SECONDS = 0.005
_TRIES_AT_LENGTH = 3


@dataclass(frozen=True, slots=True)
class AlreadyEnded:
    """The request was granted before, and its allocation has since ended."""

    allocation_id: str


@dataclass(frozen=True, slots=True)
class GrantWriter:
    """Grants or queues the jobs that arrive, and starts those that wait."""

    _state: State
    _decider: Decider
    _allocations: AllocationWriter
    _ended_requests: EndedRequests
    _plans: Plans

    def allocate(self, ask: Ask) -> Steps[pb.Allocation | AlreadyEnded]:
        """Nearly every job is decided in the first step. A large one is placed on a fork, and booked in steps."""
        if earlier := self._earlier_answer(ask):
            return earlier
        decider, admission, planned = self._decider, self._decider.admission, None
        if ask.validate_only:
            return (yield from self._plans.dry_run(ask))
        self.start_what_was_freed()
        now_ns = decider.catch_up()
        job = decider.pending.job_for(ask.job, ask.demand, ask.allowed_nodes)
        admission.planner.update.note_demand(job.demand)
        # An adopted job already runs on the cards that it names, so it can be neither moved nor slow.
        if job.demand.shard.adopting:
            planned = self._plans.plan(ask, job, decider, now_ns, arriving=True)
        elif admission.knows_its_firsts(now_ns):
            # A refusal may rest on abandoned shards, such as those of this request's last try.
            retried = (TooLongError, RefusedError) if admission.has_abandoned else (TooLongError,)
            with suppress(*retried), admission.briefly():
                planned = self._plans.plan(ask, job, decider, now_ns, arriving=True)
        if planned is None:
            return (yield from self._allocate_at_length(ask))
        if planned.outcome.admitted:
            return self._put_granted(self._named(planned.allocation, ask))
        return (yield from self._queue(self._named(planned.allocation, ask)))

    def enqueue(self, allocation: pb.Allocation) -> pb.Allocation:
        """For an attempt, whose submission was checked. If its pool or its tenant no longer allows it, it waits."""
        allocation.id, allocation.state = self._allocations.new_id(), pb.ALLOCATION_STATE_PENDING
        self._allocations.put(allocation, "allocation.queued")
        admission = self._decider.admission
        if (slot := admission.queue.slot_of.get(allocation.id)) is not None:
            admission.planner.update.note_demand(admission.queue.job(slot).demand)
        return allocation

    def start_what_was_freed(self) -> None:
        """A call gives the queue one turn after each change, and does not pay for the rest of a long pass."""
        if self._decider.pending:
            self._decider.catch_up()
            began = self._state.clock.monotonic()
            if self._decider.admission.has_news and self.start_waiting():
                self._state.slices.count(began)

    def start_waiting(self, seconds: float = _INLINE_SECONDS) -> bool:
        """Grants the pending jobs that may start, in order, for about this long. Says whether more are to be tried."""
        decider, admission, state = self._decider, self._decider.admission, self._state
        if not decider.pending or not state.commits.can_commit() or state.views.inventory.is_stale():
            return False
        now_ns, until = decider.catch_up(), state.clock.monotonic() + seconds
        if not admission.has_untried or admission.large_job or not admission.knows_its_firsts(now_ns):
            return False
        with as_scheduler(), closing(admission.tries(now_ns)) as tries:
            for pending_job, outcome in tries:
                if outcome.admitted and decider.pending.is_current(pending_job):
                    allocation = copy_of(state.allocations.latest[pending_job.id])
                    decider.fill(allocation, pending_job, outcome, now_ns)
                    self._put_granted(allocation)
                if state.clock.monotonic() > until:
                    break
        return admission.has_untried

    def start_large_job(self, job: PendingJob) -> Steps[None]:
        """For the one at which `start_waiting` stopped."""

        def draft(fork: Decider, now_ns: int) -> tuple[Draft | None, int]:
            outcome = fork.admission.judge(job, now_ns) if fork.admission.queue.has(job) else None
            if outcome and outcome.admitted:
                fork.fill(placed, job, outcome, now_ns)
                return fork.admission.draft(job, outcome), fork.admission.planner.pace.spent
            return None, fork.admission.planner.pace.spent

        def grant() -> pb.Allocation | None:
            if not self._decider.pending.is_current(job):
                return None
            # It may have been asked for again, or have come first, while it was being placed.
            placed.MergeFrom(pending := self._state.allocations.latest[job.id])
            placed.job.CopyFrom(pending.job)
            return placed

        decider, wasted_units = self._decider, 0
        try:
            if decider.pending.is_current(job):
                placed = pb.Allocation(job=self._state.allocations.latest[job.id].job)
                drafted, wasted_units = yield from decider.think_at_length(draft)
                if drafted and (yield from self._stage(placed, drafted, grant)):
                    wasted_units = 0
        except RackwiseError:  # A view has gone stale, or its pool has gone.
            wasted_units = max(wasted_units, 1)
        finally:
            decider.admission.go_on(wasted_units, self._state.clock.now_ns())

    def record_firsts(self, allocation_ids: set[str]) -> None:
        """So that a restart does not give away what backfill reservations have set aside."""
        with as_scheduler():
            for key in sorted(allocation_ids ^ self._state.pending.staying_first):
                after = copy_of(self._state.allocations.latest[key])
                after.stays_first = key in allocation_ids
                self._allocations.put(after, "allocation.first" if after.stays_first else "allocation.passed")

    def _earlier_answer(self, ask: Ask) -> pb.Allocation | AlreadyEnded | None:
        if ask.request_id and (ended_id := self._ended_requests.allocation_id(ask.job, ask.request_id)):
            return AlreadyEnded(ended_id)
        existing = self._state.bookings.of_job(ask.job.tenant, ask.job.id)
        return existing and self._asked_again(existing, ask)

    def _allocate_at_length(self, ask: Ask) -> Steps[pb.Allocation | AlreadyEnded]:
        """Anything may happen in a pause, so all that the job rests on is checked again before it is stored."""

        def draft(fork: Decider, now_ns: int) -> tuple[pb.Allocation, Draft | None]:
            allocation, outcome = self._plans.plan(ask, job := job_now(), fork, now_ns, arriving=True)
            return allocation, fork.admission.draft(job, outcome) if outcome.admitted else None

        def grant(allocation: pb.Allocation, drafted: Draft) -> pb.Allocation | None:
            is_new = not self._earlier_answer(ask)
            return self._named(allocation, ask) if is_new and job_now() == drafted.job else None

        decider = self._decider
        job_now = partial(decider.pending.job_for, ask.job, ask.demand, ask.allowed_nodes)
        for _ in range(_TRIES_AT_LENGTH):
            yield
            yield from decider.admission.give_back_abandoned()
            while not decider.admission.knows_its_firsts(decider.catch_up()):
                yield from decider.review()
            try:
                allocation, drafted = yield from decider.think_at_length(draft)
            except RackwiseError:
                if earlier := self._earlier_answer(ask):  # A copy of the request has taken its place.
                    return earlier
                raise
            if earlier := self._earlier_answer(ask):
                return earlier
            if drafted is None:
                job_now()
                self._plans.require_room_in_queue(ask.job)
                return (yield from self._queue(self._named(allocation, ask)))
            if granted := (yield from self._stage(allocation, drafted, partial(grant, allocation, drafted))):
                return granted
        message = (
            f"job {quoted(ask.job.id)} lost its nodes {_TRIES_AT_LENGTH} times while it was being placed: try again"
        )
        raise UnavailableError(message, reason="OVERLOADED")

    def _stage(
        self, allocation: pb.Allocation, draft: Draft, ready: Callable[[], pb.Allocation | None]
    ) -> Steps[pb.Allocation | None]:
        """Books the drafted shards, and grants what `ready` gives. None if the job has lost its place."""
        decider, admission = self._decider, self._decider.admission
        staging = admission.stage(draft)
        try:
            if (yield from self._book_shards(allocation, draft, staging)):
                now_ns = decider.catch_up()
                decider.require_fresh_views(draft.job)
                holds = self._state.commits.can_commit() and staging.still_holds(now_ns) and staging.put_in_rank_order()
                if holds and (granted := ready()):
                    follow_moves(granted, draft.job.demand, admission.planner, staging.booked)
                    granted.basis.CopyFrom(self._state.views.basis())
                    granted.grant_time.FromNanoseconds(now_ns)
                    staging.hand_over(granted.id)
                    return self._put_granted(granted)
        finally:
            admission.abandon(staging)
        yield from admission.give_back_abandoned()
        return None

    def _book_shards(self, allocation: pb.Allocation, draft: Draft, staging: Staging) -> Steps[bool]:
        decider, job = self._decider, draft.job
        allocation.state = pb.ALLOCATION_STATE_ACTIVE
        filled = list(draft.placements)
        while len(staging.booked) < len(filled):
            yield
            now_ns, pool = decider.catch_up(), decider.sharing.pool(job.owner.pool)
            if (placement := staging.confirm_next(now_ns)) is None:
                return False
            shard = allocation.shards[rank := len(staging.booked)]
            if placement is not filled[rank]:
                filled[rank] = placement
                shard.Clear()
                fill_shard(shard, placement, job.demand, pool, self._state.fleet)
            allocation.grant_time.FromNanoseconds(now_ns)
            staging.book(placements_of(allocation, [shard])[0])
        yield
        return True

    def _named(self, allocation: pb.Allocation, ask: Ask) -> pb.Allocation:
        allocation.id = self._allocations.new_id()
        if ask.request_id:
            allocation.request_ids.append(ask.request_id)
        return allocation

    def _queue(self, allocation: pb.Allocation) -> Steps[pb.Allocation]:
        self._allocations.put(allocation, "allocation.queued")
        is_costly = self._decider.admission.has_costly_reviews
        self.start_what_was_freed()
        # The answer shows the job's backfill reservation, so that is made to hold. In a long queue, few have one.
        if not is_costly or allocation.job.nodes > FEW_NODES:
            yield from self._decider.review()
        return self._state.allocations.latest.get(allocation.id, allocation)

    def _asked_again(self, existing: pb.Allocation, ask: Ask) -> pb.Allocation:
        name = f"job {quoted(ask.job.id)} of tenant {ask.job.tenant}"
        if (asked := lifecycle.job_as_asked(existing)) != ask.job or existing.adopted != ask.demand.shard.adopting:
            fields = [
                each.name for each in Job.DESCRIPTOR.fields if getattr(asked, each.name) != getattr(ask.job, each.name)
            ]
            raise AlreadyExistsError(
                f"{name} is live as {existing.id}, and differs in {', '.join(fields) or 'how it was asked for'}; "
                "release it, or use another id",
                metadata={"allocation_id": existing.id},
            )
        if not ask.validate_only:
            existing = self._allocations.confirm(existing)
        if ask.validate_only or not ask.request_id or ask.request_id in existing.request_ids:
            return existing
        after = copy_of(existing)
        after.request_ids[:] = [*existing.request_ids, ask.request_id][-MAX_REQUEST_IDS:]
        return self._allocations.put(after, "allocation.asked_again")

    def _put_granted(self, allocation: pb.Allocation) -> pb.Allocation:
        allocation.state, allocation.stays_first = pb.ALLOCATION_STATE_ACTIVE, False
        for shard in allocation.shards:
            shard.state = pb.SHARD_STATE_BOOKED
        return self._allocations.put(allocation, "allocation.adopted" if allocation.adopted else "allocation.granted")
