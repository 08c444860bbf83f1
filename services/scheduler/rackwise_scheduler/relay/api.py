"""The servicers of ExecutionService and RelayService."""

import asyncio
import random
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from rackwise.errors import (
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
    invalid_field,
)
from rackwise.facts.names import check_count, check_name, check_range, clipped, quoted
from rackwise.facts.workloads import (
    LAST_PORT,
    MAIN_EXECUTION,
    MAX_INPUT_PIECE_BYTES,
    SIGNALS,
    check_image,
    check_piece,
    check_terminal_size,
    check_workload,
)
from rackwise.limits import MAX_NODES
from rackwise.runtime.access.callers import may_read, may_see, own_tenant, owns, require_node
from rackwise.runtime.server.durations import duration_ns, grace_of
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING, Allocation
from rackwise.v1.event_pb2 import JobAction
from rackwise.v1.job_pb2 import LIFETIME_LAUNCHER
from rackwise_scheduler.relay.executions import PULL_SECONDS, Executions
from rackwise_scheduler.relay.sessions import Sessions
from rackwise_scheduler.relay.tunnels import Tunnels
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT

Find = Callable[[str], Awaitable[Allocation]]
HasShard = Callable[[Allocation, str], bool]
Record = Callable[[str, JobAction], Awaitable[None]]
Release = Callable[[str, str], Awaitable[None]]

_NODES_ASKED_FOR_AN_IMAGE = 3


@dataclass(frozen=True, slots=True)
class ExecutionServicer:
    sessions: Sessions
    tunnels: Tunnels
    find: Find
    record: Record

    async def Execute(self, request: pb.ExecuteRequest) -> AsyncGenerator[pb.ExecuteResponse]:
        request.execution_id = request.execution_id or secrets.token_hex(8)
        allocation = await self._own(request.allocation_id, request.execution_id)
        check_workload(request.workload, len(allocation.shards))
        if allocation.HasField("attempt") and request.execution_id == MAIN_EXECUTION:
            raise invalid_field("execution_id", f"is {MAIN_EXECUTION}, which in a submitted job is its own workload's")
        duration_ns("timeout", request.timeout)
        if allocation.state != ALLOCATION_STATE_ACTIVE:
            raise FailedPreconditionError(f"allocation {allocation.id} is not active", reason="ALLOCATION_ENDED")
        await self.record("workload.requested", _action(allocation, request))
        executions = Executions(self.sessions, allocation)
        starting = asyncio.create_task(executions.start(request))
        starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        # A caller that leaves must not leave some shards started and others not.
        yield pb.ExecuteResponse(execution_id=request.execution_id, starts=await asyncio.shield(starting))
        if not request.detach:
            async with aclosing(executions.output(request.execution_id, {}, follow=True)) as outputs:
                async for output in outputs:
                    yield pb.ExecuteResponse(execution_id=request.execution_id, shard=output)

    async def ReadOutput(self, request: pb.ReadOutputRequest) -> AsyncGenerator[pb.ReadOutputResponse]:
        allocation = await self._own(request.allocation_id, request.execution_id, only_reads=True)
        check_range("rank", request.rank, len(allocation.shards) - 1)
        rank, executions = request.rank if request.HasField("rank") else None, Executions(self.sessions, allocation)
        reading = executions.output(request.execution_id, request.cursors, follow=request.follow, only_rank=rank)
        async with aclosing(reading) as outputs:
            async for output in outputs:
                yield pb.ReadOutputResponse(shard=output)

    async def SignalExecution(self, request: pb.SignalExecutionRequest) -> pb.SignalExecutionResponse:
        if request.signal not in ("", *SIGNALS):
            raise invalid_field("signal", f"is {quoted(request.signal)}, but must be one of {', '.join(SIGNALS)}")
        grace_of(request)
        executions = Executions(self.sessions, await self._own(request.allocation_id, request.execution_id))
        return pb.SignalExecutionResponse(signalled=await executions.signal(request, "its owner stopped it"))

    async def WriteInput(self, requests: AsyncIterator[pb.WriteInputRequest]) -> AsyncGenerator[pb.WriteInputResponse]:
        allocation: Allocation | None = None
        async for request in requests:
            allocation = allocation or await self._own(request.allocation_id, request.execution_id)
            if request.allocation_id != allocation.id:
                raise invalid_field("allocation_id", "must be the same in every request of a stream")
            if request.offset < 0:
                raise invalid_field("offset", f"is {request.offset}, but cannot be negative")
            check_piece("data", request.data, MAX_INPUT_PIECE_BYTES)
            check_terminal_size("size", request.size)
            yield await Executions(self.sessions, allocation).write(request)

    async def Forward(self, requests: AsyncIterator[pb.ForwardRequest]) -> AsyncGenerator[pb.ForwardResponse]:
        first = await anext(requests, pb.ForwardRequest())
        allocation = await self._own(first.allocation_id, "")
        check_range("rank", first.rank, len(allocation.shards) - 1)
        check_range("port", first.port, LAST_PORT, least=1)
        if first.HasField("piece"):
            raise invalid_field("piece", "cannot be in the first request, which only names the port")
        if allocation.state not in (ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING):
            why = f": {allocation.end_message}" if allocation.end_message else ""
            raise FailedPreconditionError(f"job {quoted(allocation.job.id)} has ended{why}", reason="ALLOCATION_ENDED")
        with self.tunnels.offered(allocation.shards[first.rank].node) as (tunnel_id, end):
            await Executions(self.sessions, allocation).connect(first, "" if first.validate_only else tunnel_id)
            yield pb.ForwardResponse()
            if not first.validate_only:
                async with aclosing(end.carry(request.piece async for request in requests)) as pieces:
                    async for piece in pieces:
                        yield pb.ForwardResponse(piece=piece)

    async def DescribeImage(self, request: pb.DescribeImageRequest) -> pb.DescribeImageResponse:
        check_image("image", request.image)
        check_count("allowed_nodes", request.allowed_nodes, MAX_NODES)
        check_name("tenant", tenant := own_tenant(request.tenant) or DEFAULT_TENANT)
        if not (nodes := self.sessions.running_images(request.allowed_nodes)):
            raise UnavailableError("no node runs images: its operator must set `execute`", reason="NODE_NOT_CONNECTED")
        # An image that was built on a node is on no other, so several are asked.
        *others, last = random.sample(nodes, min(len(nodes), _NODES_ASKED_FOR_AN_IMAGE))
        for node in others:
            with suppress(FailedPreconditionError, UnavailableError):
                return await self._describe(node, request.image, tenant)
        return await self._describe(last, request.image, tenant)

    async def _describe(self, node: str, image: str, tenant: str) -> pb.DescribeImageResponse:
        order = pb.RelayResponse(describe=pb.DescribeImageRequest(image=image, tenant=tenant))
        return (await self.sessions.ask(node, order, PULL_SECONDS)).image

    async def _own(self, allocation_id: str, execution_id: str, *, only_reads: bool = False) -> Allocation:
        """Not even an operator's, since a workload holds its owner's data. Its tenant's admins may read its output."""
        check_name("allocation_id", allocation_id)
        if execution_id:
            check_name("execution_id", execution_id)
        with suppress(NotFoundError):
            if may_see((allocation := await self.find(allocation_id)).job.tenant):
                job = allocation.job
                if not (may_read if only_reads else owns)(job.user, asked_by_tenant=allocation.asked_by_tenant):
                    owner = f"{job.tenant}/{job.user}" if allocation.asked_by_tenant else job.user
                    raise PermissionDeniedError(f"only {owner}, whose job it is, may use {allocation_id}")
                if not allocation.shards:
                    raise FailedPreconditionError(f"allocation {allocation_id} has not been granted")
                return allocation
        raise NotFoundError(f"there is no allocation {allocation_id}")


@dataclass(frozen=True, slots=True)
class RelayServicer:
    sessions: Sessions
    tunnels: Tunnels
    find: Find
    has_shard: HasShard
    release: Release

    async def Relay(self, requests: AsyncIterator[pb.RelayRequest]) -> AsyncGenerator[pb.RelayResponse]:
        greeting = await anext(requests, pb.RelayRequest())
        if not greeting.nodes:
            raise invalid_field("nodes", "is required in the first request")
        check_count("nodes", greeting.nodes, MAX_NODES)
        for node in greeting.nodes:
            check_name("nodes", node)
            require_node(node)
        async with aclosing(self.sessions.serve(greeting, requests)) as orders:
            async for order in orders:
                yield order

    async def Tunnel(self, requests: AsyncIterator[pb.TunnelRequest]) -> AsyncGenerator[pb.TunnelResponse]:
        first = await anext(requests, pb.TunnelRequest())
        end = self.tunnels.take(first.tunnel_id)
        async with aclosing(end.carry(request.piece async for request in requests)) as pieces:
            async for piece in pieces:
                yield pb.TunnelResponse(piece=piece)

    async def ReportExit(self, request: pb.ReportExitRequest) -> pb.ReportExitResponse:
        for field in ("node", "allocation_id", "execution_id"):
            check_name(field, getattr(request, field))
        require_node(request.node)
        allocation = await self.find(request.allocation_id)
        if not self.has_shard(allocation, request.node):
            raise NotFoundError(f"there is no allocation {request.allocation_id} on {request.node}")
        executions = Executions(self.sessions, allocation)
        if request.exit_status and len(allocation.shards) > 1 and not request.was_stopped:
            await executions.stop(
                request.execution_id, f"the shard on {request.node} failed with status {request.exit_status}"
            )
        if (
            request.release_after
            and not _will_run_again(allocation)
            and await executions.have_ended(request.execution_id)
        ):
            await self.release(allocation.id, "its workload has ended")
        return pb.ReportExitResponse()


def _will_run_again(allocation: Allocation) -> bool:
    """Then its launcher releases it, or else its deadline does, and neither is for good."""
    job = allocation.job
    return job.requeue and job.lifetime == LIFETIME_LAUNCHER and allocation.HasField("eviction_deadline")


def _action(allocation: Allocation, request: pb.ExecuteRequest) -> JobAction:
    """Only the program and the image, since arguments and variables may be secret, and the ledger is for good."""
    job, what = allocation.job, " in ".join(filter(None, (*request.workload.command[:1], request.workload.image)))
    message = clipped(f"execution {request.execution_id} of {what}")
    return JobAction(allocation_id=allocation.id, job_id=job.id, tenant=job.tenant, message=message)
