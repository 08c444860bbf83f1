"""What a process needs before its services start, and the error for when they cannot."""

import resource
import socket
from contextlib import suppress

from rackwise.addresses import is_loopback

LAST_PORT = 65_535
_OPEN_FILES = 65_536


class StartupError(Exception):
    """A setting, a port or a state folder cannot be used. The message says which, and nothing was changed."""


def resolve_address(address: str, *, loopback_only: bool) -> list[tuple[socket.AddressFamily, tuple[object, ...]]]:
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > LAST_PORT:
        raise StartupError(f"cannot listen on {address!r}: write HOST:PORT, such as 127.0.0.1:7400")
    host = host.strip("[]")
    if loopback_only and not is_loopback(address):
        raise StartupError(
            f"--insecure makes every caller an admin, so it is refused on {address}: listen on 127.0.0.1 or [::1]"
        )
    try:
        found = socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise StartupError(f"cannot listen on {address}: {error}") from None
    return [(family, socket_address) for family, _, _, _, socket_address in found]


def raise_open_file_limit() -> None:
    """Each node has its own connection, and the usual limit is 1,024 open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
