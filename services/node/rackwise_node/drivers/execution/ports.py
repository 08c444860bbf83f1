"""Connects to a TCP port on which one of a job's processes listens, and to nothing else."""

import asyncio
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rackwise.errors import FailedPreconditionError
from rackwise_node.supervisor import linux

CONNECT_SECONDS = 20.0

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_LISTEN = "0A"
_OWN_NETWORK = Path("/proc/thread-self/ns/net")


@dataclass(frozen=True, slots=True)
class Listener:
    """A listening socket, as /proc/net lists it."""

    address: Address
    inode: int

    @property
    def dialled(self) -> Address:
        if not self.address.is_unspecified:
            return self.address
        return ipaddress.ip_address("127.0.0.1" if self.address.version == 4 else "::1")

    def could_take(self, address: Address) -> bool:
        """Whether the kernel could give it a connection to that address. One on :: may take IPv4 too."""
        return self.address == address or (self.address.is_unspecified and self.address.version >= address.version)


async def connect(pids: Collection[int], port: int, *, validate_only: bool = False) -> socket.socket:
    """In whichever network those processes listen. With `validate_only` the socket is left unconnected."""
    if sys.platform != "linux":
        raise FailedPreconditionError("only a Linux node can forward ports")
    # The thread may enter a container's network, so it is used for nothing else.
    thread = ThreadPoolExecutor(1, "connect")
    try:
        return await asyncio.wrap_future(thread.submit(_connect, pids, port, validate_only))
    finally:
        thread.shutdown(wait=False)


def listeners(table: Path, port: int) -> Iterator[Listener]:
    """From /proc/net/tcp or tcp6, which lists them before the connections."""
    with suppress(FileNotFoundError), table.open() as lines:
        next(lines)
        for _, local, _, state, *_rest in map(str.split, lines):
            if state != _LISTEN:
                return
            words, _, own_port = local.partition(":")
            if int(own_port, 16) == port:
                # Each four bytes are printed as a number in the host's byte order.
                packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
                address = ipaddress.ip_address(packed)
                yield Listener(getattr(address, "ipv4_mapped", None) or address, int(_rest[5]))


def _connect(pids: Collection[int], port: int, validate_only: bool) -> socket.socket:
    inodes = {inode for pid in pids for inode in _sockets_of(pid)}
    try:
        for _ in _in_each_network(pids):
            found = _listeners_here(port)
            if own := next((each for each in found if each.inode in inodes), None):
                return _dial(own, port, inodes, validate_only)
    except OSError as error:
        raise FailedPreconditionError(f"cannot connect to port {port}: {error.strerror or error}") from None
    raise _not_listening(port)


def _dial(listener: Listener, port: int, inodes: set[int], validate_only: bool) -> socket.socket:
    def check() -> None:
        takers = {each.inode for each in _listeners_here(port) if each.could_take(address)}
        if not takers <= inodes:
            raise FailedPreconditionError(f"a process that is not the job's listens on port {port} too")

    address = listener.dialled
    check()
    connection = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        # A process can listen on an address of another host. This fails for any that is not local.
        connection.bind((str(address), 0))
        if not validate_only:
            connection.settimeout(CONNECT_SECONDS)
            connection.connect((str(address), port))
            check()  # The port may have changed hands meanwhile, and nothing has been sent or read yet.
    except BaseException:
        connection.close()
        raise
    return connection


def _listeners_here(port: int) -> list[Listener]:
    return [each for name in ("tcp", "tcp6") for each in listeners(Path("/proc/thread-self/net", name), port)]


def _in_each_network(pids: Collection[int]) -> Iterator[None]:
    """Takes this thread into each network that one of the processes is in, beginning with the host's."""
    seen = {_OWN_NETWORK.stat().st_ino}
    yield
    for pid in pids:
        try:
            network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        except OSError:
            continue
        try:
            if (inode := os.fstat(network).st_ino) not in seen:
                seen.add(inode)
                linux.join_namespace(network)
                yield
        finally:
            os.close(network)


def _sockets_of(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if (target := str(descriptor.readlink())).startswith("socket:["):
                    yield int(target[8:-1])


def _not_listening(port: int) -> FailedPreconditionError:
    return FailedPreconditionError(f"no process of the job listens on port {port}", reason="PORT_NOT_LISTENING")
