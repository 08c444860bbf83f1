"""Pages of submitted jobs, with those of an array that are not made yet, and with what each waits for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from heapq import merge
from itertools import islice

from rackwise.errors import invalid_field
from rackwise.facts.names import clipped, quoted
from rackwise.runtime.access.callers import may_read, own_tenant
from rackwise.runtime.server.durations import time_ns
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_PENDING, END_CAUSE_DEPENDENCY, END_CAUSE_STOPPED, Allocation
from rackwise_scheduler.api.long_calls import durably
from rackwise_scheduler.api.submission_lookup import SubmissionLookup
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.decisions.queue_view import QueueView
from rackwise_scheduler.spec.moments import time_text
from rackwise_scheduler.spec.submission_terms import unmade
from rackwise_scheduler.state.job_power import power_share
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import job_key
from rackwise_scheduler.writer.submissions import record_of

_Queued = tuple[pb.JobRecord, Allocation]

_MOST_EXPLAINED = 100
_ALL_STATES = pb.JobState.values()[1:]


@dataclass(frozen=True, slots=True)
class JobLists:
    """Answers ListJobs."""

    state: State
    decider: Decider
    lookup: SubmissionLookup

    async def page(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        pager = Pager(request)
        submission = await self.lookup.named(request.tenant, request.name) if request.name else None
        _fill_filters(request, submission)
        await self.state.commits.settled()
        after = pager.after
        if submission and request.HasField("index"):
            after, pager.size = max(after, job_key(submission.id, request.index - 1) if request.index else ""), 1
        stored = await self.lookup.archive.jobs(request, submission.id if submission else "", after, pager.size + 1)
        unstored = _unmade_jobs(submission, request, stored, after) if submission else self._next_jobs(request, after)
        jobs = merge(stored, unstored, key=lambda job: job_key(job.submission_id, job.index))
        page, token = pager.take((job_key(job.submission_id, job.index), job) for job in islice(jobs, pager.size + 1))
        if request.HasField("index"):
            page, token = [job for job in page if job.index == request.index], ""
        await self._add_commands(page)
        if queued := self._explain(page, counts_unmade=submission is None):
            await durably(self.state, self.decider.think(partial(_say_where_they_stand, queued)))
        return pb.ListJobsResponse(jobs=page, next_page_token=token)

    def _next_jobs(self, request: pb.ListJobsRequest, after: str) -> Iterator[pb.JobRecord]:
        """An array's newest job stands for the rest of it. Where the list leaves that one out, its next does."""
        submissions = self.state.submissions
        if pb.JOB_STATE_WAITING not in request.states or pb.JOB_STATE_RUNNING in request.states:
            return
        for key in sorted(key for key, each in submissions.all.latest.items() if unmade(each) and not each.stopping):
            submission = submissions.all.latest[key]
            newest = submissions.jobs.latest.get(job_key(key, submission.next_index - 1))
            is_due = request.tenant in ("", submission.job.tenant) and job_key(key, submission.next_index) > after
            if is_due and not (newest and newest.state in request.states):
                yield from islice(_unmade_jobs(submission, request, [], ""), 1)

    async def _add_commands(self, page: list[pb.JobRecord]) -> None:
        owners = await self.lookup.archive.owners({job.submission_id for job in page}) if page else {}
        shown: dict[str, tuple[list[str], str]] = {}
        for job in page:
            if job.workload_id not in shown and (owner := owners.get(job.submission_id)):
                is_open = may_read(job.user, asked_by_tenant=owner.asked_by_tenant)
                workload = await self.lookup.archive.outline(job.workload_id) if is_open else None
                shown[job.workload_id] = (list(workload.command), workload.image) if workload else ([owner.program], "")
            job.command[:], job.image = shown.get(job.workload_id, ([], ""))

    def _explain(self, page: list[pb.JobRecord], *, counts_unmade: bool) -> list[_Queued]:
        """Gives the first jobs that are in the queue, which only the decider can explain."""
        submissions, queued = self.state.submissions, list[_Queued]()
        for job in page:
            if (submission := submissions.all.latest.get(job.submission_id)) is None or job.HasField("end_time"):
                continue
            if counts_unmade and not submission.stopping and job.index >= submission.next_index - 1:
                job.more_waiting = len(unmade(submission)) - (job.index in unmade(submission))
            allocation = submissions.allocation_of(job)
            if job.state != pb.JOB_STATE_WAITING:
                if allocation and job.history and (share := power_share(self.state.power, allocation)):
                    job.history[-1].power.CopyFrom(allocation.power if allocation.HasField("power") else share)
                continue
            if allocation is None:
                job.message = clipped(why_unqueued(self.state, submission, job))
            elif allocation.state != ALLOCATION_STATE_PENDING:
                job.message = why_unstarted(self.state, allocation)
            else:
                job.message = "it is in the queue"
                queued.append((job, allocation))
        return queued[:_MOST_EXPLAINED]


def why_unstarted(state: State, stored: Allocation) -> str:
    for shard in state.allocations.latest.get(stored.id, stored).shards:
        if shard.run.message and not shard.run.state:
            return clipped(f"node {shard.node} cannot start it yet: {shard.run.message}")
    return "its nodes are preparing it"


def why_unqueued(state: State, submission: pb.Submission, job: pb.JobRecord) -> str:
    if submission.waits_for:
        names = dict.fromkeys(each.name for each in submission.after if each.submission_id in submission.waits_for)
        return f"it waits for {', '.join(map(quoted, names))} to end"
    if job.HasField("not_before_time") and job.attempts:
        # A replica that exits with status 0 has no message.
        ending = job.message or "its program ended"
        return f"{ending}; it is tried again at {time_text(job.not_before_time.ToNanoseconds())}"
    if job.index >= submission.next_index:
        most = submission.array.most_at_once
        return f"at most {most} of its array run at once" if most else "it follows the earlier jobs of its array"
    if state.bookings.of_job(job.tenant, job.id):
        return "another live job of its tenant has its name"
    return "it is about to be queued"


def _say_where_they_stand(queued: list[_Queued], decider: Decider, now_ns: int) -> None:
    view = QueueView(decider, now_ns, forecasts=True)
    for job, allocation in queued:
        if view.has(allocation.id):
            job.waiting.CopyFrom(view.shown(allocation).waiting)
            job.message = job.waiting.message


def _fill_filters(request: pb.ListJobsRequest, submission: pb.Submission | None) -> None:
    request.tenant = submission.job.tenant if submission else own_tenant(request.tenant)
    times = [field for field in ("since_time", "until_time") if request.HasField(field)]
    for field in times:
        time_ns(field, getattr(request, field))
    if request.HasField("index") and (submission is None or request.index < 0):
        raise invalid_field("index", "needs a name, and cannot be negative")
    if unknown := set(request.states).difference(_ALL_STATES):
        raise invalid_field("states", f"has {min(unknown)}, which is no state")
    if not request.states:
        request.states.extend(_ALL_STATES if submission or times else (pb.JOB_STATE_WAITING, pb.JOB_STATE_RUNNING))


def _unmade_jobs(
    submission: pb.Submission, request: pb.ListJobsRequest, stored: list[pb.JobRecord], after: str
) -> Iterator[pb.JobRecord]:
    """Some may have been made since the submission was read, and are then among the stored ones."""
    state = pb.JOB_STATE_CANCELLED if submission.stopping else pb.JOB_STATE_WAITING
    ended_ns = submission.end_time.ToNanoseconds()
    if (
        state not in request.states
        or request.user not in ("", submission.job.user)
        or 0 < ended_ns < request.since_time.ToNanoseconds()
        or 0 < request.until_time.ToNanoseconds() <= submission.create_time.ToNanoseconds()
    ):
        return
    indexes = unmade(submission)
    last = stored[-1].index if stored else int(after.rpartition("/")[2] or -1)
    for index in range(max(indexes.start, last + 1), indexes.stop):
        job = record_of(submission, index)
        if submission.stopping:
            job.state, job.message = state, submission.message
            job.cause = END_CAUSE_DEPENDENCY if submission.cancelled_by_dependency else END_CAUSE_STOPPED
        yield job
