"""The servicer of AssignmentService."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.facts.names import check_count, check_name, check_text
from rackwise.limits import MAX_BATCH_SIZE, MAX_NODES
from rackwise.v1 import assignment_pb2 as pb
from rackwise.v1.allocation_pb2 import END_REASON_HARDWARE_FAILED, Allocation
from rackwise.v1.scheduler_pb2 import GetAllocationRequest
from rackwise_scheduler.api.lookup import Lookup
from rackwise_scheduler.state.assignments import Assignments, assigned_shard
from rackwise_scheduler.writer import Writer


@dataclass(frozen=True, slots=True)
class AssignmentServicer:
    writer: Writer
    lookup: Lookup
    assignments: Assignments

    async def WatchAssignments(
        self, request: pb.WatchAssignmentsRequest
    ) -> AsyncGenerator[pb.WatchAssignmentsResponse]:
        if not request.nodes:
            raise invalid_field("nodes", "is required")
        check_count("nodes", request.nodes, MAX_NODES)
        for node in request.nodes:
            check_name("nodes", node)
        async with aclosing(self.assignments.watch(set(request.nodes))) as batches:
            async for assignments in batches:
                yield pb.WatchAssignmentsResponse(assignments=assignments)

    async def ClaimShard(self, request: pb.ClaimShardRequest) -> pb.ClaimShardResponse:
        def shard_index(allocation: Allocation) -> int:
            index = _shard_on(allocation, request.node)
            if index is None:
                nodes = ", ".join(shard.node for shard in allocation.shards)
                raise FailedPreconditionError(f"allocation {allocation.id} is on {nodes}, not on {request.node}")
            return index

        check_name("node", request.node)
        check_name("allocation_id", request.allocation_id)
        allocation = await self.lookup.change(
            GetAllocationRequest(allocation_id=request.allocation_id),
            lambda found: self.writer.claim(found, shard_index(found)),
        )
        return pb.ClaimShardResponse(shard=assigned_shard(allocation, allocation.shards[shard_index(allocation)]))

    async def ReportAssignment(self, request: pb.ReportAssignmentRequest) -> pb.ReportAssignmentResponse:
        check_name("node", request.node)
        check_count("resets", request.resets, MAX_BATCH_SIZE)
        for reset in request.resets:
            check_text("resets.error", reset.error)
        check_count("capped_allocation_ids", request.capped_allocation_ids, MAX_BATCH_SIZE)
        for reset in request.resets:
            if found := self._reported(request, reset.allocation_id):
                self.writer.record_reset(*found, reset.error)
        for allocation_id in request.capped_allocation_ids:
            if found := self._reported(request, allocation_id):
                self.writer.record_capping(*found)
        await self.writer.journal.settled()
        return pb.ReportAssignmentResponse()

    async def FailShard(self, request: pb.FailShardRequest) -> pb.FailShardResponse:
        def fail(allocation: Allocation) -> Allocation:
            if _shard_on(allocation, request.node) is None:
                raise FailedPreconditionError(f"allocation {allocation.id} has no shard on {request.node}")
            return self.writer.end(
                allocation, END_REASON_HARDWARE_FAILED, f"node {request.node} could not set it up: {request.error}"
            )

        check_name("node", request.node)
        check_name("allocation_id", request.allocation_id)
        check_text("error", request.error)
        await self.lookup.change(GetAllocationRequest(allocation_id=request.allocation_id), fail)
        return pb.FailShardResponse()

    def _reported(self, request: pb.ReportAssignmentRequest, allocation_id: str) -> tuple[Allocation, int] | None:
        """A report on an older generation may predate what is asked now. The node reports again on the new one."""
        allocation = self.writer.allocations.latest.get(allocation_id)
        if allocation is None or request.generation < allocation.revision:
            return None
        index = _shard_on(allocation, request.node)
        return None if index is None else (allocation, index)


def _shard_on(allocation: Allocation, node: str) -> int | None:
    return next((index for index, shard in enumerate(allocation.shards) if shard.node == node), None)
