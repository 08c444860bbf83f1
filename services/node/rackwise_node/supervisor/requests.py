"""The socket on which a supervisor answers the node service, about what must not be on disk.

A connection carries one request and then its answer. Each is a line of JSON, followed by bytes up to the end.
"""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOCKET = "streams"

Answer = tuple[dict[str, Any], bytes]

_MAX_WAITING = 16
_TRANSFER_SECONDS = 2.0  # A service that has frozen must not hold up a signal for long.


def encoded(fields: dict[str, Any], data: bytes) -> bytes:
    return json.dumps(fields).encode() + b"\n" + data


def decoded(message: bytes) -> Answer:
    line, _, data = message.partition(b"\n")
    return json.loads(line), data


@contextmanager
def socket_path(folder: Path) -> Iterator[str]:
    """A short name for it, since a socket's path has at most about 100 bytes."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        short = Path(f"/proc/self/fd/{descriptor}")
        yield str((short if short.exists() else folder) / SOCKET)
    finally:
        os.close(descriptor)


@dataclass(frozen=True, slots=True)
class _Waiting:
    connection: socket.socket
    fields: dict[str, Any]
    data: bytes
    until: float


class Requests:
    """The service's requests. `answer` is told whether one may still wait, and returns None to make it."""

    def __init__(self, folder: Path, answer: Callable[[dict[str, Any], bytes, bool], Answer | None]) -> None:
        self._answer = answer
        self._waiting: list[_Waiting] = []
        self.listener = socket.socket(socket.AF_UNIX)
        with socket_path(folder) as path:
            self.listener.bind(path)
        self.listener.listen()
        self.listener.setblocking(False)

    def serve(self) -> None:
        with suppress(OSError):
            self._receive(self.listener.accept()[0])
        for each in self._waiting.copy():
            may_wait = time.monotonic() < each.until and len(self._waiting) <= _MAX_WAITING
            if answer := self._answer(each.fields, each.data, may_wait):
                self._waiting.remove(each)
                with suppress(OSError), each.connection:
                    each.connection.sendall(encoded(*answer))

    def _receive(self, connection: socket.socket) -> None:
        connection.settimeout(_TRANSFER_SECONDS)
        try:
            fields, data = decoded(b"".join(iter(lambda: connection.recv(1 << 18), b"")))
            if len(data) != fields["length"]:
                raise ValueError("the service died while it wrote")
        except (OSError, ValueError):
            connection.close()
        else:
            self._waiting.append(_Waiting(connection, fields, data, time.monotonic() + fields["wait_seconds"]))
