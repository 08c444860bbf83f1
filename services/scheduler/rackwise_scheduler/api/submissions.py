"""The servicer of SubmissionService."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, NotFoundError, PermissionDeniedError
from rackwise.facts.names import check_range, quoted
from rackwise.limits import MAX_REPLICAS
from rackwise.runtime.access.callers import caller_name, may_read, own_tenant, require_user
from rackwise.runtime.server.durations import duration_ns
from rackwise.runtime.telemetry.tracing import tag_span
from rackwise.runtime.watch.watches import HEARTBEAT_SECONDS
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.scheduler_pb2 import GetAllocationRequest
from rackwise_scheduler.api.job_lists import JobLists
from rackwise_scheduler.api.lookup import Lookup
from rackwise_scheduler.api.submission_lookup import SubmissionLookup, is_callers
from rackwise_scheduler.api.submitting import Submitting
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.spec.submission_terms import unmade
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import job_key
from rackwise_scheduler.submissions.controller import INLINE_SECONDS, SubmissionController
from rackwise_scheduler.submissions.jobs import Jobs
from rackwise_scheduler.writer.submissions import SubmissionWriter

_GATHER_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class SubmissionServicer:
    """Stores, shows, stops and scales submissions."""

    state: State
    lookup: SubmissionLookup
    allocations: Lookup
    submitting: Submitting
    lists: JobLists
    writer: SubmissionWriter
    jobs: Jobs
    controller: SubmissionController

    async def Submit(self, request: pb.SubmitRequest) -> pb.SubmitResponse:
        submission = await self.submitting.submit(request)
        tag_span(submission_id=submission.id, job_id=submission.job.id, tenant=submission.job.tenant)
        return pb.SubmitResponse(submission=await self._advanced(submission))

    async def GetSubmission(self, request: pb.GetSubmissionRequest) -> pb.GetSubmissionResponse:
        return pb.GetSubmissionResponse(
            submission=await self._shown(await self.lookup.named(request.tenant, request.name))
        )

    async def WaitSubmission(self, request: pb.WaitSubmissionRequest) -> AsyncGenerator[pb.WaitSubmissionResponse]:
        async with aclosing(self._changes(await self.lookup.named(request.tenant, request.name))) as changes:
            async for submission in changes:
                yield pb.WaitSubmissionResponse(submission=await self._shown(submission))

    async def StopSubmission(self, request: pb.StopSubmissionRequest) -> pb.StopSubmissionResponse:
        grace_ns = duration_ns("grace", request.grace) if request.HasField("grace") else None
        submission, message = await self.lookup.named(request.tenant, request.name), f"stopped by {caller_name()}"
        require_user(submission.job.user)
        if request.HasField("index"):
            jobs = [job] if (job := self._live_job(submission, request.index)) else []
        else:
            jobs = self.state.submissions.jobs_of(submission.id)
        if request.only_if_waiting and (started := next(filter(self._has_started, jobs), None)):
            raise FailedPreconditionError(
                f"job {quoted(started.id)} has left the queue and started, so it was left as it is",
                reason="ALREADY_STARTED",
            )
        if not (request.HasField("index") or submission.HasField("end_time")):
            submission = self.writer.stop(submission, message)
        for job in jobs:
            self.jobs.stop(job, message, grace_ns)
        return pb.StopSubmissionResponse(submission=await self._advanced(submission))

    async def ScaleSubmission(self, request: pb.ScaleSubmissionRequest) -> pb.ScaleSubmissionResponse:
        check_range("replicas", request.replicas, MAX_REPLICAS)
        submission = await self._service(request.tenant, request.name)
        require_user(submission.job.user)
        if submission.stopping:
            raise FailedPreconditionError(f"service {quoted(submission.job.id)} was stopped: {submission.message}")
        if request.replicas != submission.service.replicas:
            submission = self.submitting.scale(submission, request.replicas)
        return pb.ScaleSubmissionResponse(submission=await self._advanced(submission))

    async def ListJobs(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        return await self.lists.page(request)

    def WatchJobs(self, request: pb.WatchJobsRequest) -> AsyncGenerator[pb.WatchJobsResponse]:
        def matches(job: pb.JobRecord) -> bool:
            is_named = request.name in ("", job.name, job.submission_id)
            is_theirs = tenant in ("", job.tenant) and request.user in ("", job.user)
            return is_named and is_theirs and (not request.states or job.state in request.states)

        tenant = own_tenant(request.tenant)
        return responses(pb.WatchJobsResponse, "job", self.state.submissions.jobs.watch(request, matches))

    async def GetEndpoints(self, request: pb.GetEndpointsRequest) -> pb.GetEndpointsResponse:
        return pb.GetEndpointsResponse(
            endpoints=await self._endpoints(await self._service(request.tenant, request.name))
        )

    async def WatchEndpoints(self, request: pb.WatchEndpointsRequest) -> AsyncGenerator[pb.WatchEndpointsResponse]:
        sent, sent_at = None, 0.0
        async with aclosing(self._changes(await self._service(request.tenant, request.name))) as changes:
            async for submission in changes:
                endpoints, now = await self._endpoints(submission), asyncio.get_running_loop().time()
                if endpoints != sent or now - sent_at >= HEARTBEAT_SECONDS:
                    sent, sent_at = endpoints, now
                    yield pb.WatchEndpointsResponse(endpoints=endpoints)

    async def ReadKeptOutput(self, request: pb.ReadKeptOutputRequest) -> AsyncGenerator[pb.ReadKeptOutputResponse]:
        named = GetAllocationRequest(allocation_id=request.allocation_id)
        allocation, key = await self.allocations.change(named, lambda found: found), ""
        if not may_read(allocation.job.user, asked_by_tenant=allocation.asked_by_tenant):
            raise PermissionDeniedError(
                f"only {allocation.job.user} and its tenant's admins may read that job's output"
            )
        while found := await self.lookup.archive.output_after(allocation.id, key):
            key, output = found
            yield pb.ReadKeptOutputResponse(shard=output)

    async def ReadWorkload(self, request: pb.ReadWorkloadRequest) -> pb.ReadWorkloadResponse:
        submission = await self.lookup.named(request.tenant, request.name)
        name, archive = quoted(submission.job.id), self.lookup.archive
        if not is_callers(submission):
            raise PermissionDeniedError(f"only {submission.job.user}, who submitted {name}, may read its workload")
        workload = await archive.workload(submission.workload_id) or await archive.kept_workload(submission.workload_id)
        if workload is None:
            raise NotFoundError(f"the workload of {name} is no longer kept")
        workload.ClearField("escrowed_secrets")
        return pb.ReadWorkloadResponse(workload=workload)

    def _has_started(self, job: pb.JobRecord) -> bool:
        """The record hears of a start a moment after the allocation does."""
        allocation = self.state.submissions.allocation_of(job)
        return job.state == pb.JOB_STATE_RUNNING or (allocation is not None and allocation.attempt.HasField("start"))

    async def _changes(self, submission: pb.Submission) -> AsyncGenerator[pb.Submission]:
        """At once, after each durable change to it or to its jobs, and at each heartbeat, until it has ended."""
        while not submission.HasField("end_time"):
            change = self.state.submissions.next_change(submission.id)
            yield submission
            with suppress(TimeoutError):
                await asyncio.wait_for(change.wait(), HEARTBEAT_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
            submission = await self.lookup.again(submission)
        yield submission

    async def _advanced(self, submission: pb.Submission) -> pb.Submission:
        """In the same commit, so that a job which can start does so without waiting for a tick."""
        self.controller.advance(INLINE_SECONDS)
        if not submission.id:
            return submission
        # It waits for one commit only, since a later one's failure would deny what this call has stored.
        live = self.state.submissions.all.latest.get(submission.id)
        shown = await self._shown(live or submission)
        return shown if live else await self.lookup.archive.by_id(submission.id) or shown

    async def _shown(self, submission: pb.Submission) -> pb.Submission:
        return await self.state.commits.durably(lambda: self.state.submissions.shown(submission))

    async def _service(self, tenant: str, name: str) -> pb.Submission:
        if not (submission := await self.lookup.named(tenant, name)).HasField("service"):
            raise FailedPreconditionError(
                f"{quoted(submission.job.id)} is no service: it was not submitted with replicas"
            )
        return submission

    async def _endpoints(self, submission: pb.Submission) -> list[pb.Endpoint]:
        def ready() -> list[pb.Endpoint]:
            jobs = sorted(self.state.submissions.jobs_of(submission.id), key=lambda job: job.index)
            return [
                pb.Endpoint(job_id=job.id, address=job.address, version=job.version)
                for job in jobs
                if job.ready and job.address
            ]

        return await self.state.commits.durably(ready)

    def _live_job(self, submission: pb.Submission, index: int) -> pb.JobRecord | None:
        if index in unmade(submission) and not submission.stopping:
            raise FailedPreconditionError(f"job {index} of {quoted(submission.job.id)} is not made yet; stop them all")
        if not submission.array.first <= index < max(submission.next_index, unmade(submission).stop):
            raise NotFoundError(f"{quoted(submission.job.id)} has no job {index}")
        return self.state.submissions.jobs.latest.get(job_key(submission.id, index))
