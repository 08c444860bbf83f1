"""The servicer of AttemptService."""

from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, NotFoundError, invalid_field
from rackwise.facts.names import check_name, check_range, check_text
from rackwise.facts.workloads import LAST_PORT, MAX_KEPT_OUTPUT_BYTES
from rackwise.runtime.access.callers import require_node
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from rackwise_scheduler.api.lookup import Lookup, tag_span_with
from rackwise_scheduler.state.lifecycle import shard_index
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.submissions import SubmissionArchive
from rackwise_scheduler.submissions.controller import INLINE_SECONDS, SubmissionController
from rackwise_scheduler.submissions.outcomes import SHARD_CAUSES
from rackwise_scheduler.submissions.runs import Runs
from rackwise_scheduler.writer.attachments import AttachmentWriter
from rackwise_scheduler.writer.shards import not_active


@dataclass(frozen=True, slots=True)
class AttemptServicer:
    """Gives a node the workload of its shard, and hears how that goes."""

    state: State
    lookup: Lookup
    archive: SubmissionArchive
    attachments: AttachmentWriter
    runs: Runs
    controller: SubmissionController

    async def GetAttemptWorkload(self, request: pb.GetAttemptWorkloadRequest) -> pb.GetAttemptWorkloadResponse:
        allocation, _ = await self._attempt(request)
        if allocation.state != states.ALLOCATION_STATE_ACTIVE:
            raise not_active(allocation)
        if (workload := await self.archive.workload(allocation.attempt.workload_id)) is None:
            raise FailedPreconditionError(f"the workload of {allocation.id} is missing from the scheduler's store")
        return pb.GetAttemptWorkloadResponse(workload=workload)

    async def ReportRun(self, request: pb.ReportRunRequest) -> pb.ReportRunResponse:
        _check_run(request)
        allocation, rank = await self._attempt(request)
        if request.output.chunks:  # First, so that whoever hears of the end finds the output.
            request.output.node, request.output.rank = request.node, rank
            await self.attachments.keep_output(allocation.job.tenant, allocation.id, request.output)
        latest = self.state.allocations.latest
        if placed := latest.shard(allocation.id, request.node):
            self.runs.report(placed, request.run)
            self.controller.advance(INLINE_SECONDS)
        now = latest.stored.get(allocation.id)
        await self.state.commits.settled()
        may_start = now is not None and now.state == states.ALLOCATION_STATE_ACTIVE and now.attempt.HasField("start")
        return pb.ReportRunResponse(start=now.attempt.start if now and may_start else None)

    async def _attempt(
        self, request: pb.GetAttemptWorkloadRequest | pb.ReportRunRequest
    ) -> tuple[states.Allocation, int]:
        check_name("node", request.node)
        check_name("allocation_id", request.allocation_id)
        require_node(request.node)
        rank: int | None
        if placed := self.state.allocations.latest.shard(request.allocation_id, request.node):
            allocation, rank = placed.allocation, placed.rank
        else:
            rank = shard_index(allocation := await self.lookup.find(request.allocation_id), request.node)
        if rank is None or not allocation.HasField("attempt"):
            raise NotFoundError(f"there is no attempt {request.allocation_id} on {request.node}")
        tag_span_with(allocation)
        return allocation, rank


def _check_run(request: pb.ReportRunRequest) -> None:
    run, use = request.run, request.run.gpu_use
    run.DiscardUnknownFields()
    least = states.RUN_STATE_UNSPECIFIED if run.message else states.RUN_STATE_PREPARED  # It may say why it waits.
    check_range("run.state", run.state, states.RUN_STATE_ENDED, least=least)
    if run.state == states.RUN_STATE_ENDED and run.cause not in SHARD_CAUSES:
        raise invalid_field("run.cause", "is not one that a node can give")
    for field in ("host", "message", "fallback_directory"):
        check_text(f"run.{field}", getattr(run, field))
    for field in ("meeting_port", "service_port"):
        check_range(f"run.{field}", getattr(run, field), LAST_PORT)
    for field in ("readings", "mean_memory_mib", "peak_memory_mib"):
        check_range(f"run.gpu_use.{field}", getattr(use, field), 2**40)
    check_range("output, in bytes,", request.output.ByteSize(), 2 * MAX_KEPT_OUTPUT_BYTES)
