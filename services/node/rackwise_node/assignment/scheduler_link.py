"""The node's calls to the scheduler."""

from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

import grpc

from rackwise.errors import RackwiseError
from rackwise.limits import MAX_BATCH_SIZE
from rackwise.runtime.messages import copy_of
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.telemetry.tracing import trace_metadata
from rackwise.runtime.watch.mirror import follow_stream
from rackwise.status import from_rpc_error
from rackwise.v1 import assignment_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation, AttemptStart, ShardRun
from rackwise.v1.assignment_pb2_grpc import AssignmentServiceStub
from rackwise.v1.execute_pb2 import ShardOutput, Workload
from rackwise.v1.power_sharing_pb2 import PowerOrder, PowerReport, ReportPowerLimitsRequest
from rackwise.v1.power_sharing_pb2_grpc import PowerServiceStub
from rackwise.v1.scheduler_pb2 import GetAllocationRequest
from rackwise.v1.scheduler_pb2_grpc import SchedulerServiceStub
from rackwise.v1.submission_pb2 import GetAttemptWorkloadRequest, ReportRunRequest
from rackwise.v1.submission_pb2_grpc import AttemptServiceStub

Q = TypeVar("Q")
A = TypeVar("A")


class SchedulerLink:
    """Follows the nodes' assignments, and tells the scheduler what they have done."""

    def __init__(self, peers: Peers) -> None:
        self._address = peers.address_of("scheduler")
        self._stub = AssignmentServiceStub(peers.channel("scheduler"))
        self._allocations = SchedulerServiceStub(peers.channel("scheduler"))
        self._attempts = AttemptServiceStub(peers.channel("scheduler"))
        self._power = PowerServiceStub(peers.channel("scheduler"))
        self._outage = OutageLog("report resets")

    async def follow(
        self, nodes: Sequence[str], assign: Callable[[pb.Assignment, bool], None], order: Callable[[PowerOrder], None]
    ) -> NoReturn:
        """`assign` is also told whether this is the node's first assignment since the watch was opened."""

        def receive(response: pb.WatchAssignmentsResponse) -> None:
            for each in response.power_orders:
                order(copy_of(each))
            for assignment in response.assignments:
                assign(copy_of(assignment), assignment.node not in heard)
                heard.add(assignment.node)

        request, heard = pb.WatchAssignmentsRequest(nodes=nodes, reports_holdings=True), set[str]()
        await follow_stream("watch assignments", lambda: self._stub.WatchAssignments(request), receive, heard.clear)

    async def allocation(self, allocation_id: str, node: str = "") -> Allocation:
        """With a node, it may leave out the other nodes' shards, which a large job has hundreds of."""
        request = GetAllocationRequest(allocation_id=allocation_id, node=node)
        return (await self._call(self._allocations.GetAllocation, request)).allocation

    async def claim(self, node: str, allocation_id: str) -> pb.AssignedShard:
        request = pb.ClaimShardRequest(node=node, allocation_id=allocation_id)
        return (await self._call(self._stub.ClaimShard, request)).shard

    async def fail(self, node: str, allocation_id: str, cause: str) -> None:
        await self._call(self._stub.FailShard, pb.FailShardRequest(node=node, allocation_id=allocation_id, error=cause))

    async def release(self, node: str, allocation_id: str, why: str) -> None:
        request = pb.ReleaseShardRequest(node=node, allocation_id=allocation_id, message=why)
        await self._call(self._stub.ReleaseShard, request)

    async def retake(self, node: str, allocation_id: str, *, same_devices: bool) -> Allocation:
        request = pb.RetakeShardRequest(node=node, allocation_id=allocation_id, same_devices=same_devices)
        return (await self._call(self._stub.RetakeShard, request)).allocation

    async def attempt_workload(self, node: str, allocation_id: str) -> Workload:
        request = GetAttemptWorkloadRequest(node=node, allocation_id=allocation_id)
        return (await self._call(self._attempts.GetAttemptWorkload, request)).workload

    async def report_run(
        self, node: str, allocation_id: str, run: ShardRun, output: ShardOutput | None
    ) -> AttemptStart | None:
        request = ReportRunRequest(node=node, allocation_id=allocation_id, run=run, output=output)
        response = await self._call(self._attempts.ReportRun, request)
        return response.start if response.HasField("start") else None

    async def attend(self, node: str, allocation_ids: Sequence[str]) -> None:
        await self._report(
            pb.ReportAssignmentRequest(node=node, attended_allocation_ids=allocation_ids[:MAX_BATCH_SIZE])
        )

    async def report_shares(self, node: str, reports: Sequence[pb.ShareReport]) -> None:
        await self._report(pb.ReportAssignmentRequest(node=node, shares=reports))

    async def report_power(self, reports: Sequence[PowerReport]) -> None:
        await self._call(self._power.ReportPowerLimits, ReportPowerLimitsRequest(reports=reports))

    async def report_holdings(self, node: str, holdings: pb.Holdings) -> pb.ReportAssignmentResponse:
        return await self._report(pb.ReportAssignmentRequest(node=node, holdings=holdings))

    async def report(self, assignment: pb.Assignment, resets: Sequence[pb.ShardReset], capped: Sequence[str]) -> None:
        """A report that is lost is made again, since the assignment still asks for the same."""
        request = pb.ReportAssignmentRequest(
            node=assignment.node,
            generation=assignment.generation,
            resets=resets[:MAX_BATCH_SIZE],
            capped_allocation_ids=capped,
        )
        try:
            await self._report(request)
        except RackwiseError as error:
            self._outage.failed(error)
        else:
            self._outage.worked()

    async def _report(self, request: pb.ReportAssignmentRequest) -> pb.ReportAssignmentResponse:
        return await self._call(self._stub.ReportAssignment, request)

    async def _call(self, method: "grpc.aio.UnaryUnaryMultiCallable[Q, A]", request: Q) -> A:
        try:
            return await method(request, timeout=CALL_TIMEOUT_SECONDS, metadata=trace_metadata())
        except grpc.aio.AioRpcError as error:
            raise from_rpc_error(error, self._address) from None
