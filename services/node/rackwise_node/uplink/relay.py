"""Dials the scheduler's relay, and carries out the orders that come down it."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NoReturn

import grpc

from rackwise.errors import FailedPreconditionError, InternalError, RackwiseError, UnimplementedError
from rackwise.facts.workloads import check_image
from rackwise.runtime.peers.channels import RETRY_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.status import from_rpc_error, to_call_error
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.execute_pb2_grpc import RelayServiceStub
from rackwise_node.containers.images import Images
from rackwise_node.drivers.execution.executions import Executions
from rackwise_node.uplink.tunnels import Tunnels

log = logging.getLogger(__name__)

_REPORT_SECONDS = 60.0


class RelayLink:
    """The node's session with the scheduler's relay."""

    def __init__(self, peers: Peers, nodes: Sequence[str], executions: Executions, images: Images | None) -> None:
        self._address = peers.address_of("scheduler")
        self._stub = RelayServiceStub(peers.channel("scheduler"))
        self._nodes, self._executions, self._images = nodes, executions, images
        self._tunnels = Tunnels(self._stub.Tunnel, executions.processes)

    async def report(self, request: pb.ReportExitRequest) -> None:
        try:
            await self._stub.ReportExit(request, timeout=_REPORT_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise from_rpc_error(error, self._address) from None

    async def run(self) -> NoReturn:
        """An order that has begun is finished even if its stream breaks, so that nothing is left half started."""
        outage = OutageLog("reach the relay")
        async with asyncio.TaskGroup() as group:
            while True:
                stream, writing = self._stub.Relay(), asyncio.Lock()
                try:
                    await stream.write(pb.RelayRequest(nodes=self._nodes, runs_images=self._images is not None))
                    async for order in stream:
                        outage.worked()
                        group.create_task(self._answer(stream, writing, order, group))
                except (grpc.aio.AioRpcError, asyncio.InvalidStateError) as error:
                    outage.failed(error)
                finally:
                    stream.cancel()
                await asyncio.sleep(RETRY_SECONDS)

    async def _answer(
        self,
        stream: "grpc.aio.StreamStreamCall[pb.RelayRequest, pb.RelayResponse]",
        writing: asyncio.Lock,
        order: pb.RelayResponse,
        group: asyncio.TaskGroup,
    ) -> None:
        try:
            answer = await self._carry_out(order, group)
        except Exception as raised:
            answer = pb.RelayRequest(error=to_call_error(_as_error(raised)))
        answer.order_id = order.order_id
        async with writing:
            try:
                await stream.write(answer)
            except (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
                log.debug("an answer was lost with its stream")

    async def _carry_out(self, order: pb.RelayResponse, group: asyncio.TaskGroup) -> pb.RelayRequest:
        executions, node = self._executions, order.node
        match order.WhichOneof("order"):
            case "ready":
                return pb.RelayRequest(rendezvous=await executions.ready(node, order.ready))
            case "start":
                return pb.RelayRequest(started=await executions.start(node, order.start))
            case "write":
                return pb.RelayRequest(written=await executions.write(node, order.write))
            case "connect":
                await self._tunnels.connect(node, order.connect, group)
                return pb.RelayRequest()
            case "read":
                return pb.RelayRequest(output=await executions.read(node, order.read))
            case "signal":
                return pb.RelayRequest(
                    signalled=pb.SignalExecutionResponse(signalled=executions.signal(node, order.signal))
                )
            case "describe" if self._images:
                check_image("image", order.describe.image)
                image = await self._images.for_tenant(order.describe.image, order.describe.tenant)
                label = str(image.labels.get("runtime", ""))
                return pb.RelayRequest(image=pb.DescribeImageResponse(runtime_label=label[:4096]))
        raise UnimplementedError("it does not know this order")


def _as_error(raised: Exception) -> RackwiseError:
    if isinstance(raised, RackwiseError):
        return raised
    if isinstance(raised, OSError):
        return FailedPreconditionError(f"cannot keep an execution's files: {raised.strerror}")
    log.error("an order failed", exc_info=raised)
    return InternalError("it failed; its log has the cause")
