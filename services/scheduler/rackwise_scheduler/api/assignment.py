"""The servicer of AssignmentService."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import NoReturn

from rackwise.errors import FailedPreconditionError, invalid_field
from rackwise.facts.names import check_count, check_name, check_range, check_text
from rackwise.limits import MAX_BATCH_SIZE, MAX_DEVICES_PER_NODE, MAX_HOST_MEMORY_MIB, MAX_ID_BYTES, MAX_NODES
from rackwise.runtime.access.callers import require_node
from rackwise.runtime.server.durations import time_ns
from rackwise.runtime.timing.slices import finish
from rackwise.v1 import assignment_pb2 as pb
from rackwise.v1.allocation_pb2 import (
    END_REASON_EVICTED,
    END_REASON_FORCED,
    END_REASON_HARDWARE_FAILED,
    END_REASON_RELEASED,
    Allocation,
    EndReason,
)
from rackwise.v1.job_pb2 import LIFETIME_CONTAINER_RUN
from rackwise.v1.scheduler_pb2 import GetAllocationRequest
from rackwise_scheduler.api.lookup import Lookup
from rackwise_scheduler.controllers.leases import Leases
from rackwise_scheduler.decisions.plans import Ask
from rackwise_scheduler.spec.jobs import read_job
from rackwise_scheduler.state.allocations import PlacedShard
from rackwise_scheduler.state.assignments import Assignments, assigned_shard
from rackwise_scheduler.state.lifecycle import is_holding, shard_index
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.grants import AlreadyEnded, GrantWriter
from rackwise_scheduler.writer.restores import Restores
from rackwise_scheduler.writer.shards import ShardWriter, not_active

_OfShard = pb.ClaimShardRequest | pb.FailShardRequest | pb.ReleaseShardRequest | pb.RetakeShardRequest


@dataclass(frozen=True, slots=True)
class AssignmentServicer:
    state: State
    grants: GrantWriter
    allocations: AllocationWriter
    shards: ShardWriter
    lookup: Lookup
    assignments: Assignments
    leases: Leases
    restores: Restores

    async def WatchAssignments(
        self, request: pb.WatchAssignmentsRequest
    ) -> AsyncGenerator[pb.WatchAssignmentsResponse]:
        if not request.nodes:
            raise invalid_field("nodes", "is required")
        check_count("nodes", request.nodes, MAX_NODES)
        for node in request.nodes:
            check_name("nodes", node)
            require_node(node)
            if self.assignments.awaits(node) and not request.reports_holdings:
                raise FailedPreconditionError(
                    f"the scheduler was restored from a backup, and the version on node {node} would kill the jobs "
                    "that began since: upgrade the node"
                )
        async with aclosing(self.assignments.watch(set(request.nodes))) as responses:
            async for response in responses:
                yield response

    async def ClaimShard(self, request: pb.ClaimShardRequest) -> pb.ClaimShardResponse:
        def refuse(allocation: Allocation) -> NoReturn:
            if shard_index(allocation, request.node) is None:
                nodes = ", ".join(shard.node for shard in allocation.shards)
                raise FailedPreconditionError(f"allocation {allocation.id} is on {nodes}, not on {request.node}")
            raise not_active(allocation)

        _check_shard(request)
        if (placed := self.state.allocations.latest.shard(request.allocation_id, request.node)) is None:
            await self.lookup.change(GetAllocationRequest(allocation_id=request.allocation_id), refuse)
        assert placed is not None
        claimed = await self.state.commits.durably(lambda: self.shards.claim(placed))
        return pb.ClaimShardResponse(shard=assigned_shard(claimed))

    async def ReportAssignment(self, request: pb.ReportAssignmentRequest) -> pb.ReportAssignmentResponse:
        _check_node(request.node)
        check_count("resets", request.resets, MAX_BATCH_SIZE)
        for reset in request.resets:
            check_text("resets.error", reset.error)
        check_count("capped_allocation_ids", request.capped_allocation_ids, MAX_BATCH_SIZE)
        check_count("attended_allocation_ids", request.attended_allocation_ids, MAX_BATCH_SIZE)
        _check_holdings(request.holdings)
        _check_shares(request.shares)
        response = pb.ReportAssignmentResponse()
        if request.HasField("holdings"):
            response = await self.restores.take(request.node, request.holdings)
        for allocation_id in request.attended_allocation_ids:
            if placed := self.state.allocations.latest.shard(allocation_id, request.node):
                self.leases.renew(placed.allocation)
        for reset in request.resets:
            if found := self._reported(request, reset.allocation_id):
                self.shards.record_reset(found, reset.error)
        for allocation_id in request.capped_allocation_ids:
            if found := self._reported(request, allocation_id):
                self.shards.record_capping(found)
        for report in request.shares:
            if placed := self.state.allocations.latest.shard(report.allocation_id, request.node):
                self.shards.record_share_use(placed, report.use, must_stop=report.must_stop)
        self.grants.start_what_was_freed()
        await self.state.commits.settled()
        return response

    async def FailShard(self, request: pb.FailShardRequest) -> pb.FailShardResponse:
        check_text("error", request.error)
        await self._end(
            request, END_REASON_HARDWARE_FAILED, f"node {request.node} could not set it up: {request.error}"
        )
        return pb.FailShardResponse()

    async def ReleaseShard(self, request: pb.ReleaseShardRequest) -> pb.ReleaseShardResponse:
        check_text("message", request.message)
        await self._end(request, END_REASON_RELEASED, request.message, final=True)
        return pb.ReleaseShardResponse()

    async def RetakeShard(self, request: pb.RetakeShardRequest) -> pb.RetakeShardResponse:
        def retake(earlier: Allocation) -> Allocation:
            _require_shard(earlier, request.node)
            outcome = finish(self.grants.allocate(_again(earlier, request)))
            if isinstance(outcome, AlreadyEnded):
                message = f"this request was granted as {outcome.allocation_id}, which has since ended"
                raise FailedPreconditionError(message, reason="ALLOCATION_ENDED")
            _require_shard(outcome, request.node)
            return outcome

        _check_shard(request)
        check_text("request_id", request.request_id, MAX_ID_BYTES)
        self.state.commits.check_capacity()
        allocation = await self.lookup.change(GetAllocationRequest(allocation_id=request.allocation_id), retake)
        return pb.RetakeShardResponse(allocation=allocation)

    async def _end(
        self, request: _OfShard, reason: "EndReason.ValueType", message: str, *, final: bool = False
    ) -> None:
        def end(allocation: Allocation) -> Allocation:
            _require_shard(allocation, request.node)
            return self.allocations.end(allocation, reason, message, final=final)

        _check_shard(request)
        placed = self.state.allocations.latest.shard(request.allocation_id, request.node)
        if placed and not (is_holding(placed.allocation) or placed.allocation.successor_id):
            await self.state.commits.settled()  # Another of its nodes has said so already.
        else:
            await self.lookup.change(GetAllocationRequest(allocation_id=request.allocation_id), end)

    def _reported(self, request: pb.ReportAssignmentRequest, allocation_id: str) -> PlacedShard | None:
        """A report on an older generation may predate what is asked now. The node reports again on the new one."""
        placed = self.state.allocations.latest.shard(allocation_id, request.node)
        return placed if placed and request.generation >= placed.generation else None


def _again(earlier: Allocation, request: pb.RetakeShardRequest) -> Ask:
    if earlier.job.lifetime != LIFETIME_CONTAINER_RUN or len(earlier.shards) > 1:
        raise FailedPreconditionError(f"allocation {earlier.id} did not ask to be taken again by its node")
    if earlier.end_reason in (END_REASON_EVICTED, END_REASON_FORCED):
        raise FailedPreconditionError(f"an operator ended allocation {earlier.id}: {earlier.end_message}")
    job, demand = read_job(earlier.job, "", trusted_to_declare=False)
    if request.same_devices:
        devices = earlier.shards[0].devices
        pinned = tuple(
            replace(each, uuids=tuple(device.uuid for device in devices if device.request == each.name))
            for each in demand.shard.requests
        )
        demand = replace(demand, shard=replace(demand.shard, requests=pinned))
    return Ask(job, demand, request.request_id, frozenset([request.node]), by_tenant=earlier.asked_by_tenant)


def _check_node(node: str) -> None:
    check_name("node", node)
    require_node(node)


def _check_shard(request: _OfShard) -> None:
    _check_node(request.node)
    check_name("allocation_id", request.allocation_id)


def _check_holdings(holdings: pb.Holdings) -> None:
    check_count("holdings.shards", holdings.shards, MAX_BATCH_SIZE)
    check_count("holdings.foreign_device_uuids", holdings.foreign_device_uuids, MAX_DEVICES_PER_NODE)
    time_ns("holdings.complete_time", holdings.complete_time)
    for held in holdings.shards:
        check_name("holdings.shards.allocation_id", held.allocation_id)
        check_count("holdings.shards.device_uuids", held.device_uuids, MAX_DEVICES_PER_NODE)


def _check_shares(reports: Sequence[pb.ShareReport]) -> None:
    check_count("shares", reports, MAX_BATCH_SIZE)
    for report in reports:
        check_text("shares.use.overuse", report.use.overuse)
        for field in ("spilled_mib", "peak_spilled_mib"):
            check_range(f"shares.use.{field}", getattr(report.use, field), MAX_HOST_MEMORY_MIB)


def _require_shard(allocation: Allocation, node: str) -> None:
    if shard_index(allocation, node) is None:
        raise FailedPreconditionError(f"allocation {allocation.id} has no shard on {node}")
