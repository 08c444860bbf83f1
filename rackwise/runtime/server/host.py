"""Runs services behind one gRPC server, with reflection, health checks and a graceful stop."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from rackwise.addresses import LEADER_HEALTH, LIVENESS_HEALTH
from rackwise.runtime.access.rpcs import OWN_QUEUE, rpc_at
from rackwise.runtime.identity.authenticators import Authenticator
from rackwise.runtime.server.calls import Gate
from rackwise.runtime.server.listening import SERVER_OPTIONS, add_listener
from rackwise.runtime.server.standby import Elsewhere
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.telemetry.metrics.gauges import Source, reporting
from rackwise.runtime.timing.clock import Clock, every

Background = Callable[[], Coroutine[Any, Any, object]]

_SWEEP_SECONDS = 1.0
_CHECK_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Service:
    """One service, ready to be hosted."""

    servicers: Sequence[tuple[ServiceDescriptor, object]]
    background: Sequence[Background] = ()
    ready: Sequence[Callable[[], Awaitable[object]]] = ()
    """It is serving once all of these have returned."""
    on_stop: Sequence[Callable[[], Awaitable[object]]] = ()
    gauges: Sequence[Source] = ()
    checks: Mapping[str, Callable[[], bool]] = field(default_factory=dict)
    """By its name in the health service, whether a part is well. The rest of the process serves without it."""
    is_whole: bool = True
    """If not, the process serves what it can, and is never ready."""
    on_nodes_revoked: Callable[[Collection[str]], Awaitable[bool]] | None = None
    """Is given the nodes that have lost their last certificate. Says whether the scheduler has applied that."""


class Host:
    """`listen`, `add` services, `start`; `stop` is always safe. A background task's error goes to `on_failure`."""

    def __init__(
        self,
        settings: RuntimeSettings,
        authenticator: Authenticator,
        clock: Clock,
        on_failure: Callable[[BaseException], None],
        is_leading: Callable[[], bool] = lambda: True,
    ) -> None:
        self.address = ""
        """Of the first listener."""
        self._settings = settings
        self._gate = Gate(authenticator, settings, clock, is_leading)
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        self._health = _Health(self._check_parts)
        self._services: list[Service] = []
        self._tasks: list[asyncio.Task[object]] = []
        self._on_failure = on_failure
        self._has_started = False
        self._is_leading = is_leading
        self._reporting = ExitStack()

    def listen(self, address: str, tls: grpc.ServerCredentials | None = None) -> str:
        bound = add_listener(self._server, address, tls)
        self.address = self.address or bound
        return bound

    def add(self, service: Service) -> None:
        self._services.append(service)

    def shed_backlog(self, own_channel: grpc.aio.Channel) -> None:
        self.add(Service([], background=[partial(self._gate.backlog.keep_measuring, own_channel)]))

    async def start(self) -> None:
        names = [*self._service_names(), health.SERVICE_NAME, reflection.SERVICE_NAME]
        servicers: list[tuple[Any, object]] = [pair for service in self._services for pair in service.servicers]
        servicers.append((reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"], _Reflection(names)))
        for descriptor, servicer in servicers:
            name, handlers = descriptor.full_name, self._gate.handlers(descriptor, servicer)
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
            # gRPC keeps a queue for each registered method, and one for all the rest.
            urgent = {key: each for key, each in handlers.items() if OWN_QUEUE in rpc_at(f"{name}/{key}").traits}
            self._server.add_registered_method_handlers(name, urgent)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        await self._set_health(health_pb2.HealthCheckResponse.NOT_SERVING)
        for name in (LEADER_HEALTH, LIVENESS_HEALTH):
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        await self._check_parts()
        self._has_started = True
        await self._server.start()
        self._own(self._keep_checking_parts())
        gauges = [source for service in self._services for source in service.gauges]
        self._reporting.enter_context(reporting(gauges, self._is_leading))
        self._own(every(_SWEEP_SECONDS, self._gate.sweep))
        for service in self._services:
            for background in service.background:
                self._own(background())

    async def ready(self) -> None:
        for service in self._services:
            for ready in service.ready:
                await ready()
        if all(service.is_whole for service in self._services):
            await self._set_health(health_pb2.HealthCheckResponse.SERVING)

    async def stop(self) -> None:
        self._reporting.close()
        async with AsyncExitStack() as last:
            for service in self._services:
                for on_stop in service.on_stop:
                    last.push_async_callback(on_stop)
            await self._health.enter_graceful_shutdown()
            await self._cancel_tasks()
            self._gate.end_streams()
            if self.address and not self._has_started:
                # gRPC gives its ports back only from a server that has run, and the next term needs them.
                self._has_started = True
                self._server.add_generic_rpc_handlers([Elsewhere("this process could not start to serve")])
                await self._server.start()
            await self._server.stop(self._settings.stop_grace_seconds)

    async def _keep_checking_parts(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self._check_parts()

    async def _check_parts(self) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in self._services:
            for name, is_well in service.checks.items():
                await self._health.set(name, statuses.SERVING if is_well() else statuses.NOT_SERVING)

    async def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _own(self, work: Coroutine[Any, Any, object]) -> None:
        def finished(task: asyncio.Task[object]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._on_failure(error)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(finished)

    def _service_names(self) -> list[str]:
        return [descriptor.full_name for service in self._services for descriptor, _ in service.servicers]

    async def _set_health(self, status: Any) -> None:
        for name in ("", *self._service_names()):
            await self._health.set(name, status)


class _Health(health.aio.HealthServicer):
    """Looks at the parts again for each check, so that a caller who has just met a failure is not told all is well."""

    def __init__(self, check_parts: Callable[[], Awaitable[None]]) -> None:
        super().__init__()
        self._check_parts = check_parts

    async def Check(self, request: health_pb2.HealthCheckRequest, context: Any) -> Any:
        await self._check_parts()
        return await super().Check(request, context)


class _Reflection:
    """gRPC's reflection as a plain servicer, so that it too passes the gate."""

    def __init__(self, names: list[str]) -> None:
        self._servicer: Any = reflection.aio.ReflectionServicer(names)

    async def ServerReflectionInfo(self, requests: AsyncIterable[Any]) -> AsyncIterator[Any]:
        async for response in self._servicer.ServerReflectionInfo(requests, None):
            yield response
