"""Puts questions to admission, on the facts as they are now, and words its answers. It stores nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.slices import Steps, with_pauses
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.admission import Admission, Outcome, PendingJob, use_of
from rackwise_scheduler.decisions.answers import fill_allocation, refusal_error
from rackwise_scheduler.decisions.closeness import note_closeness
from rackwise_scheduler.planner import DEFAULT_POOL, NO_NODES, Pace, TooLongError
from rackwise_scheduler.spec.drain_terms import planned_drain_notices
from rackwise_scheduler.state.pending import Pending
from rackwise_scheduler.state.sharing import Sharing
from rackwise_scheduler.state.views import Views, require_fresh

T = TypeVar("T")
Question = Callable[["Decider", int], T]
"""It is given the decider to ask, and the time. It may be cut short and asked again, so it changes nothing."""


@dataclass(slots=True)
class Decider:
    """Brings the scheduler's facts up to date, puts a job to admission, and fills in its allocation."""

    admission: Admission
    pending: Pending
    sharing: Sharing
    views: Views
    clock: Clock
    _facts_seen: object = None

    def catch_up(self) -> int:
        """Runs before each decision, and gives its time."""
        now_ns, admission, views = self.clock.now_ns(), self.admission, self.views
        fleet = admission.fleet
        self.sharing.pool(DEFAULT_POOL)
        self.pending.catch_up()
        views.building.advance(now_ns)
        views.trust.expire(now_ns)
        budgets, verdicts = views.facility.is_stale(), views.attestation.is_stale()
        admission.set_unknown(budgets=budgets, verdicts=verdicts)
        facts = fleet.facts_version, fleet.power.limits_version, views.building.meter_reports, budgets, verdicts
        if facts != self._facts_seen:
            self._facts_seen = facts
            admission.wake()
        return now_ns

    def think(self, question: Question[T]) -> Steps[T]:
        """Answers at once if that is quick, and otherwise on a fork."""
        now_ns = self.catch_up()
        with suppress(TooLongError), self.admission.briefly():
            return question(self, now_ns)
        return (yield from self.think_at_length(question))

    def think_at_length(self, question: Question[T]) -> Steps[T]:
        """The question may pause wherever it asks admission, so it first reads whatever else it needs to be in step."""

        def on_a_fork(pause: Callable[[], None]) -> T:
            now_ns = self.catch_up()
            return question(replace(self, admission=self.admission.fork(Pace(pause))), now_ns)

        yield  # A caller waits for its turn here, before it has taken the memory for a fork.
        return (yield from with_pauses(on_a_fork))

    def review(self) -> Steps[None]:
        """Brings the backfill reservations up to date, however long that takes."""
        if not self.admission.review(self.catch_up()):
            reviewed = yield from self.think_at_length(lambda fork, at: (fork.admission.review_at_length(at), at))
            self.admission.take_review(*reviewed)

    def judge(self, job_id: str, job: PendingJob, now_ns: int, *, arriving: bool) -> Outcome:
        """A job that is `arriving` must be granted if it is admitted."""
        self.require_fresh_views(job)
        if not self.admission.fleet.nodes:
            raise refusal_error(job_id, NO_NODES)
        return self.admission.admit(job, now_ns) if arriving else self.admission.judge(job, now_ns)

    def require_fresh_views(self, job: PendingJob) -> None:
        require_fresh(self.views.inventory)
        if any(request.least_tier for request in job.demand.shard.requests):
            require_fresh(self.views.attestation)

    def require_could_ever_fit(self, job_id: str, job: PendingJob) -> None:
        if not (attempt := self.admission.idle.ever_exactly(job)).placements:
            verdict = "is not queued, since it would not fit even in an idle fleet"
            raise refusal_error(job_id, attempt.lasting_refusal(), verdict)

    def fill(
        self, allocation: pb.Allocation, pending_job: PendingJob, outcome: Outcome, now_ns: int, examples: int = 1
    ) -> None:
        """With the shards of an outcome that admits it."""
        admission, job = self.admission, allocation.job
        pool, plan = self.sharing.pool(job.pool), outcome.attempt.proposal.plan(examples)
        allocation.basis.CopyFrom(self.views.basis())
        allocation.grant_time.FromNanoseconds(now_ns)
        fill_allocation(allocation, plan, pending_job.demand, pool, admission.fleet, keep_all=examples > 1)
        note_closeness(allocation, pending_job.demand, admission.planner)
        if pool.HasField("interactive_ratio") and not job.external and (milli := use_of(plan.placements).gpu_milli):
            ruling = admission.limits.classes(pool.name).ruling(milli, batch=pending_job.owner.batch)
            if ruling.admitted:
                allocation.explanation.notes.append(ruling.message)
        if admission.fleet.planned_drains:
            times_ns = now_ns + pending_job.longest_ns, pending_job.owner.grace_ns
            allocation.explanation.notes.extend(planned_drain_notices(admission.fleet, allocation, *times_ns))
        if admission.windows.open:
            self._note_reservations(allocation, pending_job, now_ns)

    def _note_reservations(self, allocation: pb.Allocation, pending_job: PendingJob, now_ns: int) -> None:
        uuids = (device.uuid for shard in allocation.shards for device in shard.devices)
        if lender := self.admission.windows.next_lender(pending_job, uuids, now_ns):
            allocation.explanation.notes.append(
                f"it borrows GPUs that are reserved {lender.when}, and is evicted in time"
            )
