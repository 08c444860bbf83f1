"""A service's channels to the others."""

from collections.abc import Callable

import grpc

from rackwise.addresses import CHANNEL_OPTIONS

CALL_TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = 0.25


class Peers:
    def __init__(self, address_of: Callable[[str], str]) -> None:
        self.address_of = address_of
        self._channels: dict[str, grpc.aio.Channel] = {}

    def channel(self, service: str) -> grpc.aio.Channel:
        address = self.address_of(service)
        if address not in self._channels:
            self._channels[address] = grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        return self._channels[address]

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()
