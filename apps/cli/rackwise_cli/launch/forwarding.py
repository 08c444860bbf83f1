"""Listens on loopback, and carries each connection to a port of a job."""

import errno
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from rackwise import Allocation, Client, FailedPreconditionError, RackwiseError
from rackwise.facts.workloads import MAX_CONNECTIONS_PER_JOB, MAX_PORT_PIECE_BYTES
from rackwise_cli.launch.holding import say

LOOPBACK = "127.0.0.1"

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_QUIET_SECONDS = 10.0
_BACKLOG = 1024


def listen(port: int, *, or_any: bool) -> socket.socket:
    """With `or_any`, a port that is taken or is reserved for root gives way to a free one."""
    try:
        return socket.create_server((LOOPBACK, port), backlog=_BACKLOG)
    except OSError as error:
        if or_any and error.errno in (errno.EADDRINUSE, errno.EACCES):
            return listen(0, or_any=False)
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise FailedPreconditionError(f"cannot listen on port {port}: {cause}. Write 0:PORT for a free one") from None


class Forwarder:
    """The connections to one shard of a job. Those past the job's limit wait their turn."""

    def __init__(self, client: Client, allocation: Allocation, rank: int) -> None:
        self._client, self._allocation, self._rank = client, allocation, rank
        self._room = threading.Semaphore(MAX_CONNECTIONS_PER_JOB)
        self._said, self._said_at = "", 0.0
        self._is_closed = False

    def close(self) -> None:
        """The connections break with the client, which is then no news."""
        self._is_closed = True

    def serve(self, listener: socket.socket, port: int) -> None:
        """Returns at once, and serves until this and the listener are closed."""
        threading.Thread(target=self._accept, args=[listener, port], name=f"listen-{port}", daemon=True).start()

    def _accept(self, listener: socket.socket, port: int) -> None:
        while not self._is_closed:
            try:
                connection, _ = listener.accept()
            except OSError as error:
                self._tell(f"cannot take a connection: {error.strerror}")
                time.sleep(1)
                continue
            self._room.acquire()
            threading.Thread(target=self._carry, args=[connection, port], name=f"port-{port}", daemon=True).start()

    def _carry(self, connection: socket.socket, port: int) -> None:
        is_whole, is_over = False, threading.Event()

        def sent() -> Iterator[bytes]:
            while data := connection.recv(MAX_PORT_PIECE_BYTES):
                yield data
            if is_over.is_set():  # Only this command shut it, so the server must not be told of a proper end.
                raise ConnectionAbortedError

        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with closing(self._client.forward(self._allocation, port, sent(), rank=self._rank)) as received:
                for data in received:
                    if data:
                        connection.sendall(data)
                    else:
                        connection.shutdown(socket.SHUT_WR)
            is_whole = True
        except RackwiseError as error:
            if error.reason != "CONNECTION_BROKEN":  # Which servers do all the time.
                self._tell(f"a connection to port {port} failed: {error.message}")
        except (OSError, ValueError):  # The local program has reset it, or this command is ending.
            pass
        finally:
            is_over.set()
            with suppress(OSError), connection:
                if not is_whole:  # So that half an answer is not taken for a whole one.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                    connection.shutdown(socket.SHUT_RD)  # This wakes the thread that reads it.
            self._room.release()

    def _tell(self, text: str) -> None:
        """A browser retries many times a second."""
        if not self._is_closed and (text != self._said or time.monotonic() - self._said_at > _QUIET_SECONDS):
            self._said, self._said_at = text, time.monotonic()
            say(text)
