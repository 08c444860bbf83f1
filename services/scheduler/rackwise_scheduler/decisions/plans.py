"""What a request for devices would get: an allocation that is not stored yet, or else its refusal."""

from dataclasses import dataclass
from typing import NamedTuple

from rackwise.errors import FailedPreconditionError, RefusedError
from rackwise.facts.names import quoted
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.job_pb2 import Job
from rackwise_scheduler.admission import Admission, Outcome, PendingJob
from rackwise_scheduler.decisions.answers import refusal_error
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import Fleet, JobDemand, Refusal
from rackwise_scheduler.settings import SchedulerSettings


@dataclass(frozen=True, slots=True)
class Ask:
    """A request for devices that has been read and checked."""

    job: Job
    demand: JobDemand
    request_id: str = ""
    allowed_nodes: frozenset[str] = frozenset()
    validate_only: bool = False
    queue: bool = False
    queue_timeout_ns: int = 0
    by_tenant: bool = False
    declines_lease: bool = False


class Planned(NamedTuple):
    """An allocation without an id. It has its shards if the outcome admits it, and is pending if not."""

    allocation: pb.Allocation
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Plans:
    """Plans the jobs that are asked for, and books nothing."""

    _decider: Decider
    _settings: SchedulerSettings

    def dry_run(self, ask: Ask, examples: int = 1) -> Steps[pb.Allocation]:
        def plan(decider: Decider, now_ns: int) -> pb.Allocation:
            job = decider.pending.job_for(ask.job, ask.demand, ask.allowed_nodes)
            return self.plan(ask, job, decider, now_ns, examples).allocation

        return self._decider.think(plan)

    def plan(
        self,
        ask: Ask,
        pending_job: PendingJob,
        decider: Decider,
        now_ns: int,
        examples: int = 1,
        *,
        arriving: bool = False,
    ) -> Planned:
        """Raises the refusal, unless the job fits or may wait."""
        job = ask.job
        outcome = decider.judge(job.id, pending_job, now_ns, arriving=arriving)
        if not (outcome.admitted or ask.queue):
            refusal = outcome.refusal(examples)
            if _could_reclaim(pending_job, refusal, decider.admission):
                raise refusal_error(job.id, refusal, "cannot be placed, and only a queued job takes back a guarantee")
            raise refusal_error(job.id, refusal)
        allocation = pb.Allocation(job=job, adopted=ask.demand.shard.adopting, asked_by_tenant=ask.by_tenant)
        allocation.lease_declined = ask.declines_lease
        if outcome.admitted:
            decider.fill(allocation, pending_job, outcome, now_ns, examples)
            if allocation.adopted:
                _require_present(allocation, decider.admission.fleet)
        else:
            self.require_room_in_queue(job)
            decider.require_could_ever_fit(job.id, pending_job)
            allocation.state = pb.ALLOCATION_STATE_PENDING
            allocation.queue_time.FromNanoseconds(now_ns)
            if ask.queue_timeout_ns:
                allocation.queue_deadline.FromNanoseconds(now_ns + ask.queue_timeout_ns)
        if job.requeue or not outcome.admitted:
            allocation.allowed_nodes.extend(sorted(ask.allowed_nodes))
            allocation.power_trusted = ask.demand.power.trusted
        return Planned(allocation, outcome)

    def require_room_in_queue(self, job: Job) -> None:
        pending, settings = self._decider.pending, self._settings
        for whose, count, most in (
            ("the queue", len(pending), settings.max_queued_jobs),
            (f"tenant {job.tenant}", pending.of_tenant[job.tenant], settings.max_queued_jobs_per_tenant),
        ):
            if count >= most:
                message = f"job {quoted(job.id)} is not queued: {whose} is at its limit of {most} pending jobs"
                raise RefusedError(message, reason="QUEUE_FULL")


def _could_reclaim(job: PendingJob, refusal: Refusal, admission: Admission) -> bool:
    if refusal.lasting or not refusal.rejections[0].cause.evicting_could_help:
        return False
    borrowing, owner = admission.borrowing, job.owner
    return borrowing.is_within(job) and bool(borrowing.borrowers(owner.pool) - {owner.tenant})


def _require_present(allocation: pb.Allocation, fleet: Fleet) -> None:
    """Adopting overlooks health, which to the planner includes a card that is gone."""
    for grant in (grant for shard in allocation.shards for grant in shard.devices):
        if (device := fleet.device(grant.uuid)) and device.missing:
            raise FailedPreconditionError(f"{grant.uuid} is missing, so no work on it can be adopted")
