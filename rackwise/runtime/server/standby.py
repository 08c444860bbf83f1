"""The server of a process that does not lead. It answers health checks, and sends every other call elsewhere."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rackwise.addresses import LEDGER_HEALTH, LIVENESS_HEALTH, STORE_HEALTH
from rackwise.errors import UnavailableError
from rackwise.runtime.identity.authenticators import Context
from rackwise.runtime.server.calls import abort
from rackwise.runtime.server.listening import SERVER_OPTIONS, add_listener

_STOP_SECONDS = 0.05


class Standby:
    """The gRPC server of a process that waits to lead."""

    def __init__(self, what: str, could_open_ledger: Callable[[], bool]) -> None:
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        self._health = _Health(could_open_ledger)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        message = f"this {what} is a standby, and is not serving: call its leader, or give all its addresses"
        self._server.add_generic_rpc_handlers([Elsewhere(message)])

    def listen(self, address: str, tls: grpc.ServerCredentials | None = None) -> str:
        return add_listener(self._server, address, tls)

    async def start(self) -> None:
        await self._server.start()

    async def stop(self) -> None:
        self._health.stopping.set()
        await self._server.stop(_STOP_SECONDS)


class _Health(health_pb2_grpc.HealthServicer):
    """Answers a standby's health checks."""

    def __init__(self, could_open_ledger: Callable[[], bool]) -> None:
        self._could_open_ledger = could_open_ledger
        self.stopping = asyncio.Event()

    async def Check(self, request: Any, context: Any) -> Any:
        is_well = {LIVENESS_HEALTH: True, STORE_HEALTH: True, LEDGER_HEALTH: self._could_open_ledger()}
        return health_pb2.HealthCheckResponse(status="SERVING" if is_well.get(request.service) else "NOT_SERVING")

    async def Watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        yield await self.Check(request, context)
        await self.stopping.wait()


class Elsewhere(grpc.GenericRpcHandler):
    """Refuses every call with NOT_LEADER."""

    def __init__(self, message: str) -> None:
        async def refuse(_requests: object, context: Context) -> None:
            await abort(context, UnavailableError(message, reason="NOT_LEADER"))

        self._handler: grpc.RpcMethodHandler[Any, Any] = grpc.stream_stream_rpc_method_handler(refuse)

    def service(self, _details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        return self._handler
