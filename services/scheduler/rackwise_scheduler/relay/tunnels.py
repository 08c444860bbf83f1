"""Joins a caller's stream to the one that a node dials for it, so that a TCP connection runs through both."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager

from rackwise.errors import NotFoundError, RackwiseError, UnavailableError
from rackwise.facts.workloads import MAX_PORT_PIECE_BYTES, check_piece
from rackwise.runtime.access.callers import require_node
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.execute_pb2 import PortData

DIAL_SECONDS = 30.0
"""How long a node that has connected may take to bring its stream."""


class _Direction:
    """What one side has sent and the other has not taken. It holds one piece, so a slow reader holds up the writer."""

    def __init__(self) -> None:
        self.pieces: deque[PortData] = deque()
        self.has_writer = False
        self.has_ended = False
        self.is_broken = False


class End:
    """One side's view of a tunnel."""

    def __init__(self, outward: _Direction, inward: _Direction, changed: Pulse) -> None:
        self._outward, self._inward, self._changed = outward, inward, changed

    async def carry(self, sent: AsyncIterator[PortData]) -> AsyncGenerator[PortData]:
        """Passes on what this side sends, and yields what the other does, until both have ended or one has left."""
        outward, inward = self._outward, self._inward
        outward.has_writer = True
        self._changed.fire()
        sending = asyncio.create_task(self._send(sent))
        try:
            if not await self._changed.until(lambda: inward.has_writer or inward.is_broken, DIAL_SECONDS):
                raise _broken("its node did not take the connection up")
            while True:
                await self._changed.until(lambda: inward.pieces or self._is_whole() or self._is_broken())
                if not inward.pieces:
                    break
                piece = inward.pieces.popleft()
                self._changed.fire()
                yield piece
            if not self._is_whole():
                raise (sending.done() and sending.result()) or _broken("the other side reset it, or went away")
        finally:
            sending.cancel()
            self.leave()

    def leave(self) -> None:
        self._outward.is_broken = True
        self._changed.fire()

    def _is_whole(self) -> bool:
        return self._outward.has_ended and self._inward.has_ended

    def _is_broken(self) -> bool:
        return self._outward.is_broken or self._inward.is_broken

    async def _send(self, sent: AsyncIterator[PortData]) -> RackwiseError | None:
        outward = self._outward
        try:
            async for piece in sent:
                check_piece("piece.data", piece.data, MAX_PORT_PIECE_BYTES)
                if piece.reset or outward.has_ended:
                    self.leave()
                    break
                await self._changed.until(lambda: not outward.pieces)
                outward.pieces.append(piece)
                outward.has_ended = piece.end
                self._changed.fire()
        except RackwiseError as error:
            return error
        finally:
            if not outward.has_ended:
                self.leave()
        return None


class Tunnels:
    """The tunnels that callers have asked for, until their nodes take them up."""

    def __init__(self) -> None:
        self._offered: dict[str, tuple[str, End]] = {}

    @contextmanager
    def offered(self, node: str) -> Iterator[tuple[str, End]]:
        """A new tunnel's id, and the caller's end of it."""
        tunnel_id, to_node, to_caller, changed = secrets.token_hex(16), _Direction(), _Direction(), Pulse()
        self._offered[tunnel_id] = node, End(to_caller, to_node, changed)
        own = End(to_node, to_caller, changed)
        try:
            yield tunnel_id, own
        finally:
            self._offered.pop(tunnel_id, None)
            own.leave()

    def take(self, tunnel_id: str) -> End:
        """The node's end, once, and only for the node that was asked."""
        if tunnel_id not in self._offered:
            raise NotFoundError("there is no such tunnel: its caller has left")
        require_node(self._offered[tunnel_id][0])
        return self._offered.pop(tunnel_id)[1]


def _broken(why: str) -> UnavailableError:
    return UnavailableError(f"the connection broke, since {why}", reason="CONNECTION_BROKEN")
