"""Which RPC a request belongs to, and which address serves it."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rackwise._sdk.credentials import Sources, state_folders
from rackwise.addresses import DEFAULT_SERVER, SYSTEM_SOCKET, SYSTEM_STATE_FOLDER, node_socket, split_addresses
from rackwise.errors import InvalidArgumentError, RackwiseError


@dataclass(frozen=True, slots=True)
class Route:
    owner: str
    path: str
    response: type[Message]


class Choice:
    """A service's addresses. Calls stay with one until it turns out not to lead."""

    def __init__(self, addresses: str) -> None:
        self.addresses = split_addresses(addresses)
        self.address = self.addresses[0]

    def failed(self, address: str, error: RackwiseError) -> None:
        # Many calls can fail together, and only the first moves on.
        if address == self.address and error.reason in ELSEWHERE_REASONS:
            self.address = self.addresses[(self.addresses.index(address) + 1) % len(self.addresses)]


ELSEWHERE_REASONS = ("NO_SERVER", "NOT_LEADER", "STOPPING", "DEADLINE_EXCEEDED")

# By the name of the contract's file. The scheduler serves those that are not listed.
_OWNERS = {
    "inventory": "inventory",
    "facility": "facility",
    "attestation": "attestation",
    "secret": "attestation",
    "credential": "attestation",
    "sign_in": "attestation",
    "ledger": "attestation",
    "node": "node",
    "accelerator": "node",
    "workload": "node",
}


def owner_of(file_name: str, service: str) -> str:
    # Every service says who a caller is, and the scheduler is the one whose address every client has.
    return "scheduler" if service == "CallerService" else _OWNERS.get(Path(file_name).stem, "scheduler")


def route_of(request: Message) -> Route:
    return _route(request.DESCRIPTOR)


@cache
def _route(request: Any) -> Route:
    for service in request.file.services_by_name.values():
        owner = owner_of(request.file.name, service.name)
        for method in service.methods:
            if method.input_type.full_name == request.full_name:
                return Route(owner, f"/{service.full_name}/{method.name}", GetMessageClass(method.output_type))
    raise InvalidArgumentError(f"{request.full_name} is not the request of any call")


def resolve_addresses(
    server: str | None, own: dict[str, str | None], state: str | Path | None, sources: Sources
) -> dict[str, str]:
    """Arguments, then variables, then the context. Within each, a service's own address wins over the server's."""
    socket = own.pop("node") or os.environ.get("RACKWISE_SOCKET")
    addresses = {"node": f"unix:{Path(socket).resolve() if socket else _usual_socket(state)}"}
    variables = sources.variables
    for service in ("scheduler", *own):
        named = server or variables.get(f"RACKWISE_{service.upper()}") or variables.get("RACKWISE_SERVER")
        if sources.context and (not named or named == sources.context.server):
            named = sources.context.address(service)
        addresses[service] = own.get(service) or named or DEFAULT_SERVER
    return addresses


def _usual_socket(state: str | Path | None) -> Path:
    folders = state_folders(state)
    places = [*map(node_socket, folders), *([SYSTEM_SOCKET] if folders[-1] == SYSTEM_STATE_FOLDER else [])]
    return next(filter(os.path.exists, places), places[0])


def call_metadata() -> tuple[tuple[str, str], ...]:
    """The caller's trace context, if it uses OpenTelemetry. Importing that here would slow every command's start."""
    if "opentelemetry.trace" not in sys.modules:
        return ()
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return tuple(carrier.items())
