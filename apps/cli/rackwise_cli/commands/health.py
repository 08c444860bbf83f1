"""`rackwise health`: which process of each service leads. It needs no token, so it can be a container's probe."""

import json
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import grpc

from rackwise._sdk.credentials import CA_FILE, is_readable, read_authority, state_folders
from rackwise.addresses import (
    CHANNEL_OPTIONS,
    DEFAULT_ADDRESSES,
    LEADER_HEALTH,
    LEDGER_HEALTH,
    LIVENESS_HEALTH,
    STORE_HEALTH,
    is_loopback,
    split_addresses,
)
from rackwise.status import from_rpc_error
from rackwise_cli.connection import Connected
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, print_table
from rackwise_cli.syntax import Option, command

_TIMEOUT_SECONDS = 3.0
_TROUBLES = {
    STORE_HEALTH: "it cannot store changes, and answers only reads: is its disk full?",
    LEDGER_HEALTH: "it cannot open the ledger: its log says whether the keys are missing or the store is damaged",
}


class ProcessState(StrEnum):
    """What a service's process says of itself when its health is checked."""

    READY = "ready"
    STARTING = "starting"
    DEGRADED = "degraded"
    STANDBY = "standby"
    DOWN = "down"


@command()
def health(
    client: Connected,
    live: Annotated[bool, Option("--live", help="Pass if every address answers, as a standby too.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Show which addresses are ready or standing by. Fails unless each service has one that is ready.

    Example: rackwise health --server head1:7400,head2:7400
    """
    of_service = {service: split_addresses(client.addresses[service]) for service in DEFAULT_ADDRESSES}
    ca_pem = client.credentials.ca_pem or _authority_of_this_host()
    tls = bool(ca_pem or client.credentials.token)
    addresses = list(dict.fromkeys(address for each in of_service.values() for address in each))
    with ThreadPoolExecutor(len(addresses)) as threads:
        found = dict(zip(addresses, threads.map(partial(_state, ca_pem=ca_pem, tls=tls), addresses), strict=True))
    # With one address for all four, there is no telling from here which of them it serves.
    is_apart = len({tuple(each) for each in of_service.values()}) > 1
    rows = [
        (",".join(name for name, each in of_service.items() if is_apart and address in each), address, state, cause)
        for address, (state, cause) in found.items()
    ]
    columns = ("services", "address", "state", "cause")
    if output is Format.JSON:
        print(json.dumps({"processes": [dict(zip(columns, row, strict=True)) for row in rows]}, indent=2))
    else:
        print_table(columns[not is_apart :], [row[not is_apart :] for row in rows])
    if live:
        passed = all(state is not ProcessState.DOWN for state, _ in found.values())
    else:
        passed = all(any(found[address][0] is ProcessState.READY for address in each) for each in of_service.values())
    raise SystemExit(0 if passed else 1)


def _authority_of_this_host() -> str:
    """A service that has joined keeps the authority at the end of its own chain."""
    for folder in state_folders(None):
        if is_readable(folder / CA_FILE):
            return read_authority(folder / CA_FILE)
        for path in filter(is_readable, sorted(folder.glob("*.identity.pem"))):
            if b"CERTIFICATE" in path.read_bytes():
                return "".join(read_authority(path).rpartition("-----BEGIN CERTIFICATE-----")[1:])
    return ""


def _state(address: str, ca_pem: str, *, tls: bool) -> tuple[ProcessState, str]:
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    def is_unwell(part: str) -> bool:
        try:
            response = stub.Check(health_pb2.HealthCheckRequest(service=part), timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as raised:
            if raised.code() is grpc.StatusCode.NOT_FOUND:  # This process has no such part.
                return False
            raise
        return bool(response.status == response.NOT_SERVING)

    tls = tls and not address.startswith("unix:")
    trust = grpc.ssl_channel_credentials(ca_pem.encode() or None)
    channel = (
        grpc.secure_channel(address, trust, CHANNEL_OPTIONS) if tls else grpc.insecure_channel(address, CHANNEL_OPTIONS)
    )
    with channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)
        try:
            for name, state in (
                ("", ProcessState.READY),
                (LEADER_HEALTH, ProcessState.STARTING),
                (LIVENESS_HEALTH, ProcessState.STANDBY),
            ):
                response = stub.Check(health_pb2.HealthCheckRequest(service=name), timeout=_TIMEOUT_SECONDS)
                if response.status == response.SERVING:
                    # Only a standby of 0.1.0 says so of its store, as it does of every name that it does not know.
                    if state is ProcessState.STANDBY and is_unwell(STORE_HEALTH):
                        return state, ""
                    cause = "; ".join(text for part, text in _TROUBLES.items() if is_unwell(part))
                    return (ProcessState.DEGRADED if cause and state is not ProcessState.STANDBY else state), cause
        except grpc.RpcError as raised:
            error = from_rpc_error(raised, address)
            if error.reason == "SERVER_WITHOUT_TLS" and is_loopback(address):
                return _state(address, ca_pem, tls=False)
            return ProcessState.DOWN, error.message
    return ProcessState.DOWN, "it is stopping"
