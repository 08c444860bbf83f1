"""The node's half of forwarded connections. Each has a stream of its own to the relay, and so its own back-pressure."""

import asyncio
import socket
import struct
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

import grpc

from rackwise.errors import UnavailableError
from rackwise.facts.workloads import MAX_CONNECTIONS_PER_JOB, MAX_PORT_PIECE_BYTES
from rackwise.v1 import execute_pb2 as pb
from rackwise_node.drivers.execution import ports

MAX_CONNECTIONS = 512

Processes = Callable[[str, str], Awaitable[Collection[int]]]
"""The ids of a job's processes, given its node and its allocation."""

_Stream = grpc.aio.StreamStreamCall[pb.TunnelRequest, pb.TunnelResponse]
_BROKEN_STREAM = (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError)
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Tunnels:
    """The connections that this host holds open to its jobs' ports."""

    def __init__(self, dial: Callable[[], _Stream], processes: Processes) -> None:
        self._dial, self._processes = dial, processes
        self._open: Counter[tuple[str, str]] = Counter()

    async def connect(self, node: str, order: pb.ConnectOrder, group: asyncio.TaskGroup) -> None:
        """Returns once it has connected, and leaves the rest to a task of the group."""
        with ExitStack() as held:
            held.enter_context(self._counted((node, order.allocation_id)))
            pids = await self._processes(node, order.allocation_id)
            connection = held.enter_context(await ports.connect(pids, order.port, validate_only=not order.tunnel_id))
            if order.tunnel_id:
                group.create_task(self._carry(order.tunnel_id, connection, held.pop_all()))

    @contextmanager
    def _counted(self, job: tuple[str, str]) -> Iterator[None]:
        for whose, count, most in (
            ("the job", self._open[job], MAX_CONNECTIONS_PER_JOB),
            ("it", self._open.total(), MAX_CONNECTIONS),
        ):
            if count >= most:
                raise UnavailableError(
                    f"{whose} has {most} forwarded connections, which is the limit", reason="TOO_MANY_CONNECTIONS"
                )
        self._open[job] += 1
        try:
            yield
        finally:
            self._open -= Counter([job])

    async def _carry(self, tunnel_id: str, connection: socket.socket, held: ExitStack) -> None:
        with held:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            stream = self._dial()
            is_whole, is_deaf = False, asyncio.Event()
            sending = asyncio.create_task(_from_server(connection, stream, tunnel_id, is_deaf))
            try:
                with suppress(*_BROKEN_STREAM):
                    await _to_server(stream, connection, is_deaf)
                    is_whole = True
            finally:
                sending.cancel()
                await asyncio.wait([sending])
                stream.cancel()
                if not is_whole:  # So that the server does not take half a request for a whole one.
                    with suppress(OSError):
                        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


async def _from_server(connection: socket.socket, stream: _Stream, tunnel_id: str, is_deaf: asyncio.Event) -> None:
    """A reset goes in its turn, since what the server said before it is still owed to the caller."""
    with suppress(*_BROKEN_STREAM):
        await stream.write(pb.TunnelRequest(tunnel_id=tunnel_id))
        with suppress(OSError):
            while data := await asyncio.get_running_loop().sock_recv(connection, MAX_PORT_PIECE_BYTES):
                await stream.write(pb.TunnelRequest(piece=pb.PortData(data=data)))
            if not is_deaf.is_set():  # A write that failed has taken the error that this read would have had.
                await stream.write(pb.TunnelRequest(piece=pb.PortData(end=True)))
            await is_deaf.wait()
        await stream.write(pb.TunnelRequest(piece=pb.PortData(reset=True)))


async def _to_server(stream: _Stream, connection: socket.socket, is_deaf: asyncio.Event) -> None:
    async for response in stream:
        try:
            await asyncio.get_running_loop().sock_sendall(connection, response.piece.data)
            if response.piece.end:
                connection.shutdown(socket.SHUT_WR)
        except OSError:
            is_deaf.set()
