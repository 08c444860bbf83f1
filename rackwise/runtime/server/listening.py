"""Binds a server to an address. It checks the address first, since gRPC does not say why a bind failed."""

import errno
import socket
from pathlib import Path

import grpc

from rackwise.addresses import MAX_SOCKET_PATH_BYTES, NO_WINDOW_PROBES, PEER_PORT_OFFSET, peer_address
from rackwise.limits import MAX_MESSAGE_BYTES
from rackwise.runtime.startup import LAST_PORT, StartupError, resolve_address

_IF_TAKEN = "Stop what listens there, such as the demo, or choose another address with --listen."

SERVER_OPTIONS = (
    NO_WINDOW_PROBES,
    # gRPC's default would let a second server share the port, and split the callers between two allocators.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Past these, gRPC answers CANCELLED, which no client retries. They are high so that `backlog.py` sheds first.
    ("grpc.server.max_pending_requests", 65_536),
    ("grpc.server.max_pending_requests_hard_limit", 65_536),
    ("grpc.server_max_unrequested_time_in_server", 600),
    # Pings find callers that vanished, whose watches would otherwise stay open.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
)
_TRIES_FOR_A_PAIR = 50


def add_listener(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> str:
    """Returns the address with its real port. Without TLS, it must be on loopback or a Unix socket."""
    check_listen_address(address, loopback_only=tls is None)
    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        raise StartupError(f"cannot listen on {address}") from None
    return address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"


def check_listen_address(address: str, *, loopback_only: bool) -> None:
    if address.startswith("unix:"):
        _check_socket_file(Path(address.removeprefix("unix:")))
        return
    for family, socket_address in resolve_address(address, loopback_only=loopback_only):
        try:
            probe = socket.socket(family)
        except OSError:
            continue  # "localhost" also names ::1 on hosts without IPv6.
        with probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(socket_address)
            except OSError as error:
                if family == socket.AF_INET6 and "[" not in address and "assign" in str(error):
                    continue
                advice = _IF_TAKEN if error.errno == errno.EADDRINUSE else "Choose another address with --listen."
                raise StartupError(f"cannot listen on {address}: {error.strerror}. {advice}") from None


def listen_pair(listen: str, peer_listen: str | None) -> tuple[str, str]:
    """Where to listen for tokens and for certificates. Port 0 becomes a free port whose partner is free too."""
    check_listen_address(listen, loopback_only=False)
    if peer_listen is not None:
        check_listen_address(peer_listen, loopback_only=False)
        return listen, peer_listen
    if listen.startswith("unix:"):
        raise StartupError(f"cannot listen on {listen}: without --insecure, write HOST:PORT")
    host, _, port = listen.rpartition(":")
    for _ in range(1 if int(port) else _TRIES_FOR_A_PAIR):
        chosen = int(port) or _free_port(listen)
        address = f"{host}:{chosen}"
        try:
            if chosen + PEER_PORT_OFFSET > LAST_PORT:
                raise StartupError(f"there is no port {chosen + PEER_PORT_OFFSET}.")
            check_listen_address(peer_address(address), loopback_only=False)
        except StartupError as error:
            problem = str(error)
        else:
            return address, peer_address(address)
    raise StartupError(f"{problem} Nodes and services call {PEER_PORT_OFFSET} ports above --listen, or at peer_listen.")


def dialled(listen: str) -> str:
    """How a process reaches its own listener, which may be on every interface."""
    host, _, port = listen.rpartition(":")
    return f"127.0.0.1:{port}" if host in ("0.0.0.0", "[::]") else listen


def _free_port(address: str) -> int:
    family, socket_address = min(resolve_address(address, loopback_only=False), key=lambda found: found[0])
    with socket.socket(family) as probe:
        probe.bind(socket_address)
        port: int = probe.getsockname()[1]
        return port


def _check_socket_file(path: Path) -> None:
    if len(bytes(path)) > MAX_SOCKET_PATH_BYTES:
        raise StartupError(f"cannot listen on {path}: a socket's path has at most {MAX_SOCKET_PATH_BYTES} bytes")
    if not path.parent.is_dir():
        raise StartupError(f"cannot listen on {path}: its folder does not exist")
    if path.exists() and not path.is_socket():
        raise StartupError(f"cannot listen on {path}: a file of that name exists")
    # gRPC would unlink a live socket, and leave its server unreachable.
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise StartupError(f"cannot listen on {path}: another process is serving there")
