"""Private. Where the services listen by default, and how channels to them are set up."""

import hashlib
import ipaddress
import os
from pathlib import Path

from rackwise.errors import InvalidArgumentError
from rackwise.limits import MAX_RESPONSE_BYTES

DEFAULT_SERVER = "127.0.0.1:7400"
DEFAULT_ADDRESSES = {
    "scheduler": DEFAULT_SERVER,
    "inventory": "127.0.0.1:7401",
    "facility": "127.0.0.1:7402",
    "attestation": "127.0.0.1:7403",
}

PEER_PORT_OFFSET = 100
"""A service takes callers with certificates this many ports above the one for callers with tokens."""
CONTROL_PLANE_NAME = "control-plane.rackwise.internal"
"""In every service's certificate, and in no node's. Peers check it, so that they may dial any address."""
SYSTEM_STATE_FOLDER = Path("/var/lib/rackwise")
SYSTEM_SOCKET = Path("/run/rackwise/node.sock")

# gRPC answers a message on a quiet connection with a ping to size its window. That makes heartbeats dearer.
NO_WINDOW_PROBES = ("grpc.http2.bdp_probe", 0)

CHANNEL_OPTIONS = (
    NO_WINDOW_PROBES,
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    # gRPC's own backoff grows to two minutes, which would turn a restart into an outage.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)

# With a standby to go to, a server that has frozen is worth finding out within seconds.
_FAILOVER = {
    "grpc.keepalive_time_ms": 3000,
    "grpc.keepalive_timeout_ms": 3000,
    "grpc.http2.ping_timeout_ms": 3000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.min_reconnect_backoff_ms": 3000,  # Despite its name, this is how long a connection may take.
    "grpc.max_reconnect_backoff_ms": 500,
}
FAILOVER_CHANNEL_OPTIONS = tuple((dict(CHANNEL_OPTIONS) | _FAILOVER).items())

LEADER_HEALTH = "leader"
"""The name in the health service that is SERVING once a process leads, though it may still be waiting for others."""
STORE_HEALTH = "store"
"""Is not serving while this process cannot store changes, as when its disk is full. It still answers reads."""
LEDGER_HEALTH = "ledger"
"""Is not serving where the ledger cannot be opened, or on a standby that could not open it."""
LIVENESS_HEALTH = "liveness"
"""The one that is SERVING in a standby too."""

MAX_ADDRESSES = 8
MAX_SOCKET_PATH_BYTES = 100


def split_addresses(addresses: str) -> list[str]:
    """A service with standbys has several, joined by commas."""
    if addresses.startswith("unix:"):
        return [addresses]
    found = list(dict.fromkeys(filter(None, (each.strip() for each in addresses.split(",")))))
    if not 0 < len(found) <= MAX_ADDRESSES:
        raise InvalidArgumentError(f"a service needs from 1 to {MAX_ADDRESSES} addresses, and was given {len(found)}")
    return found


def is_loopback(address: str) -> bool:
    """Only for literal addresses and localhost, since any other name could later resolve to somewhere else."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def peer_address(addresses: str) -> str:
    def beside(address: str) -> str:
        host, _, port = address.rpartition(":")
        return f"{host}:{int(port) + PEER_PORT_OFFSET}" if port.isascii() and port.isdigit() else address

    return ",".join(map(beside, split_addresses(addresses)))


def default_state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "rackwise"


def node_socket(state: Path) -> Path:
    """In the state folder, unless that path is longer than a Unix socket's may be."""
    path = state.expanduser().resolve() / "node.sock"
    if len(bytes(path)) <= MAX_SOCKET_PATH_BYTES:
        return path
    # Not TMPDIR, which can be too long as well, and can differ between the service and its callers.
    return Path("/tmp") / f"rackwise-{hashlib.sha256(bytes(path)).hexdigest()[:16]}.sock"
