"""Follows which of a service's addresses leads, by watching the health service at each."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rackwise.addresses import LEADER_HEALTH

_WATCH_AGAIN_SECONDS = 0.1


class LeaderFinder:
    """Knows which of one service's addresses leads now."""

    def __init__(self, addresses: Sequence[str], channel_to: Callable[[str], grpc.aio.Channel]) -> None:
        self._channel_to = channel_to
        self._leading: list[str] = []
        self._last_known = addresses[0]
        self._tasks = [asyncio.create_task(self._watch(address)) for address in addresses]

    @property
    def address(self) -> str:
        """The last to say that it leads, since a leader that has frozen never takes its word back."""
        return self._leading[-1] if self._leading else self._last_known

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _watch(self, address: str) -> NoReturn:
        request = health_pb2.HealthCheckRequest(service=LEADER_HEALTH)
        while True:
            health: Any = health_pb2_grpc.HealthStub(self._channel_to(address))
            stream = health.Watch(request, wait_for_ready=True)
            try:
                with suppress(grpc.aio.AioRpcError):
                    async for response in stream:
                        self._note(address, leads=response.status == response.SERVING)
            finally:
                stream.cancel()
            self._note(address, leads=False)
            await asyncio.sleep(_WATCH_AGAIN_SECONDS)

    def _note(self, address: str, *, leads: bool) -> None:
        self._leading = [each for each in self._leading if each != address] + [address] * leads
        if leads:
            self._last_known = address
