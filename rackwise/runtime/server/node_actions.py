"""What operators do on a node's own socket. No journal holds that, so the node keeps it until the ledger has it."""

import asyncio
import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError, Message

from rackwise.errors import UnavailableError
from rackwise.private_files import replace_file
from rackwise.runtime.access.callers import Permission, caller_name
from rackwise.runtime.access.rpcs import rpc_at
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.startup import StartupError
from rackwise.runtime.telemetry.tracing import current_traceparent
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.event_pb2 import Event
from rackwise.v1.ledger_pb2 import ReportNodeActionsRequest
from rackwise.v1.ledger_pb2_grpc import LedgerServiceStub

log = logging.getLogger(__name__)

MAX_WAITING_ACTIONS = 500
_RETRY_SECONDS = 1.0


class NodeActions:
    """Keeps what operators did on a node's socket in a file, until the ledger has it."""

    def __init__(self, path: Path, node: str, peers: Peers, clock: Clock) -> None:
        self._path = path
        self._stub = LedgerServiceStub(peers.channel("attestation"))
        self._clock = clock
        self._reported = 0
        self._saving = asyncio.Lock()
        self._pulse = Pulse()
        try:
            self._kept = ReportNodeActionsRequest.FromString(path.read_bytes() if path.exists() else b"")
        except (OSError, DecodeError) as error:
            raise StartupError(f"cannot read {path}: {getattr(error, 'strerror', 'it is damaged')}") from None
        self._kept.node, self._kept.store_id = node, self._kept.store_id or secrets.token_hex(8)
        self._stored = self._last_revision()

    def recording(self, service: ServiceDescriptor, servicer: object) -> object:
        """The servicer, with each unary call that only operators may make recorded before it is answered."""
        recorded = {
            method.name: self._recorded(method.name, getattr(servicer, method.name))
            for method in service.methods
            if rpc_at(f"{service.full_name}/{method.name}").permissions == {Permission.OPERATE}
            and not (method.client_streaming or method.server_streaming)
        }
        return SimpleNamespace(**{method.name: getattr(servicer, method.name) for method in service.methods} | recorded)

    async def keep_reporting(self) -> NoReturn:
        outage = OutageLog("report operators' actions to the ledger")
        while True:
            await self._pulse.until(lambda: self._stored > self._reported)
            report = ReportNodeActionsRequest(node=self._kept.node, store_id=self._kept.store_id)
            report.records.extend(each for each in self._kept.records if each.event.revision <= self._stored)
            try:
                await self._stub.ReportNodeActions(report, timeout=CALL_TIMEOUT_SECONDS)
            except grpc.aio.AioRpcError as error:
                outage.failed(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                outage.worked()
                self._reported = report.records[-1].event.revision
                del self._kept.records[: len(report.records) - 1]  # The last one stays, to count on from.

    def _recorded(self, method: str, behaviour: Callable[[Any], Awaitable[Message]]) -> Callable[..., Any]:
        async def call(request: Message) -> Message:
            if len(self._kept.records) >= MAX_WAITING_ACTIONS:
                raise UnavailableError(f"{MAX_WAITING_ACTIONS} actions are waiting for the ledger", reason="OVERLOADED")
            response = await behaviour(request)
            await asyncio.shield(self._keep(method, request))
            return response

        return call

    async def _keep(self, method: str, request: Message) -> None:
        event = Event(
            revision=self._last_revision() + 1,
            time=timestamp(self._clock.now_ns()),
            actor=caller_name(),
            action="socket" + re.sub(r"[A-Z]", lambda found: f"_{found[0].lower()}", method).replace("_", ".", 1),
            traceparent=current_traceparent(),
        )
        self._kept.records.add(event=event, key=self._kept.node).resource.Pack(request)
        async with self._saving:
            revision = self._last_revision()
            try:
                await asyncio.to_thread(replace_file, self._path, self._kept.SerializeToString())
            except OSError as error:
                log.error("cannot store an action, so only memory holds it", extra={"cause": error.strerror})
            self._stored = revision
        self._pulse.fire()

    def _last_revision(self) -> int:
        return self._kept.records[-1].event.revision if self._kept.records else 0
