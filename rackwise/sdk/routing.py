"""Which RPC a request belongs to, and which address serves it."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rackwise.addresses import DEFAULT_SERVER, default_state_folder, node_socket
from rackwise.errors import InvalidArgumentError
from rackwise.v1 import (
    attestation_pb2,
    facility_pb2,
    inventory_pb2,
    maintenance_pb2,
    mig_pb2,
    node_pb2,
    pool_pb2,
    scheduler_pb2,
)


@dataclass(frozen=True, slots=True)
class Route:
    owner: str
    path: str
    response: type[Message]


_ROUTES = {
    method.input_type.full_name: Route(
        owner, f"/{service.full_name}/{method.name}", GetMessageClass(method.output_type)
    )
    for owner, module in (
        ("scheduler", scheduler_pb2),
        ("scheduler", maintenance_pb2),
        ("scheduler", pool_pb2),
        ("scheduler", mig_pb2),
        ("inventory", inventory_pb2),
        ("facility", facility_pb2),
        ("attestation", attestation_pb2),
        ("node", node_pb2),
    )
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def route_of(request: Message) -> Route:
    name = request.DESCRIPTOR.full_name
    if name not in _ROUTES:
        raise InvalidArgumentError(f"{name} is not the request of any call that clients make")
    return _ROUTES[name]


def resolve_addresses(server: str | None, own: dict[str, str | None]) -> dict[str, str]:
    """An argument wins over a variable, and within each, a service's own address wins over the server's."""
    socket = own.pop("node") or os.environ.get("RACKWISE_SOCKET")
    state = Path(os.environ.get("RACKWISE_STATE") or default_state_folder())
    addresses = {"node": f"unix:{Path(socket).resolve() if socket else node_socket(state)}"}
    for service in ("scheduler", *own):
        from_environment = os.environ.get(f"RACKWISE_{service.upper()}") or os.environ.get("RACKWISE_SERVER")
        addresses[service] = own.get(service) or server or from_environment or DEFAULT_SERVER
    return addresses


def call_metadata() -> tuple[tuple[str, str], ...]:
    """The caller's trace context, if it uses OpenTelemetry. Importing that here would slow every command's start."""
    if "opentelemetry.trace" not in sys.modules:
        return ()
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return tuple(carrier.items())
