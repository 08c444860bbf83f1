"""Checks an address before a server binds it, since gRPC does not say why a bind failed."""

import ipaddress
import socket
from pathlib import Path

from rackwise.addresses import MAX_SOCKET_PATH_BYTES
from rackwise.runtime.startup import StartupError


def check_listen_address(address: str, *, loopback_only: bool) -> None:
    if address.startswith("unix:"):
        _check_socket_file(Path(address.removeprefix("unix:")))
        return
    for family, socket_address in _resolve(address, loopback_only=loopback_only):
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
                raise StartupError(
                    f"cannot listen on {address}: {error.strerror}. Choose another address with --listen."
                ) from None


def _resolve(address: str, *, loopback_only: bool) -> list[tuple[socket.AddressFamily, tuple[object, ...]]]:
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise StartupError(f"cannot listen on {address!r}: write HOST:PORT, such as 127.0.0.1:7400")
    host = host.strip("[]")
    # Only literal addresses and localhost, since any other name could later resolve to somewhere else.
    if loopback_only and host != "localhost" and not _is_loopback(host):
        raise StartupError(
            f"--insecure makes every caller an admin, so it is refused on {address}: listen on 127.0.0.1 or [::1]"
        )
    try:
        found = socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise StartupError(f"cannot listen on {address}: {error}") from None
    return [(family, socket_address) for family, _, _, _, socket_address in found]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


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
