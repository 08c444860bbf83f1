"""Measures the calls that wait inside gRPC, which takes them in as fast as they come and does not say how many."""

import asyncio
from contextlib import suppress
from typing import NoReturn

import grpc

_PROBE_SECONDS = 0.25
_PROBE_PATH = "/rackwise.Backlog/Probe"


class Backlog:
    """The length of gRPC's shared queue, which is the number of calls that leave it while a probe waits in it."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._last_length = 0
        self._ahead_of_probe: int | None = None

    def admit(self) -> bool:
        if self._ahead_of_probe is not None:
            self._ahead_of_probe += 1
        return max(self._last_length, self._ahead_of_probe or 0) <= self.most

    async def keep_measuring(self, own_channel: grpc.aio.Channel) -> NoReturn:
        """The channel leads to this very server."""
        probe: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = own_channel.unary_unary(_PROBE_PATH)
        while True:
            self._ahead_of_probe = 0
            with suppress(grpc.aio.AioRpcError):  # There is no such method, but only its turn shows that.
                await probe(b"")
            self._last_length, self._ahead_of_probe = self._ahead_of_probe, None
            if self._last_length <= self.most:
                await asyncio.sleep(_PROBE_SECONDS)
