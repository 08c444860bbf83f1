"""A service's channels to the others: mutual TLS, or with --insecure none."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import grpc

from rackwise.addresses import CHANNEL_OPTIONS, CONTROL_PLANE_NAME, FAILOVER_CHANNEL_OPTIONS, split_addresses
from rackwise.runtime.peers.leader_finder import LeaderFinder

CALL_TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = 0.25
SERVER_NAME = ("grpc.ssl_target_name_override", CONTROL_PLANE_NAME)
TLS_OPTIONS = (*CHANNEL_OPTIONS, SERVER_NAME)


class Peers:
    """Opens and keeps one service's channels to the others."""

    def __init__(self, address_of: Callable[[str], str], tls: Callable[[], grpc.ChannelCredentials] | None = None):
        """`tls` gives a new object after each renewal of this process's certificate.

        The older channel stays open for its streams, and gRPC drops its connection once it has been idle.
        """
        self.address_of = address_of
        self._tls = tls
        self._channels: dict[tuple[str, grpc.ChannelCredentials | None], grpc.aio.Channel] = {}
        self._finders: dict[str, LeaderFinder] = {}

    def channel(self, service: str) -> grpc.aio.Channel:
        if self._tls is None and len(split_addresses(self.address_of(service))) == 1:
            return self._current(service)
        return cast("grpc.aio.Channel", _ChangingChannel(lambda: self._current(service)))

    def find_leaders(self, services: Iterable[str]) -> None:
        """Begins to look now, so that the first call to each already goes to its leader."""
        for service in services:
            if len(split_addresses(self.address_of(service))) > 1:
                self._current(service)

    async def close(self) -> None:
        for finder in self._finders.values():
            await finder.close()
        for channel in self._channels.values():
            await channel.close()

    def _current(self, service: str) -> grpc.aio.Channel:
        addresses = self.address_of(service)
        if len(each := split_addresses(addresses)) == 1:
            return self._channel_to(each[0], CHANNEL_OPTIONS)
        if addresses not in self._finders:
            self._finders[addresses] = LeaderFinder(each, lambda to: self._channel_to(to, FAILOVER_CHANNEL_OPTIONS))
        return self._channel_to(self._finders[addresses].address, FAILOVER_CHANNEL_OPTIONS)

    def _channel_to(self, address: str, options: Sequence[tuple[str, object]]) -> grpc.aio.Channel:
        _, tls = key = address, self._tls() if self._tls else None
        if key not in self._channels:
            self._channels[key] = (
                grpc.aio.secure_channel(address, tls, (*options, SERVER_NAME))
                if tls
                else grpc.aio.insecure_channel(address, options)
            )
        return self._channels[key]


class _ChangingChannel:
    """A gRPC channel keeps the address and the certificate that it was made with. This lets a stub outlast them."""

    def __init__(self, current: Callable[[], grpc.aio.Channel]) -> None:
        self._current = current

    def __getattr__(self, shape: str) -> Callable[..., Any]:
        def method(*description: Any, **options: Any) -> Callable[..., Any]:
            return lambda *args, **kwargs: getattr(self._current(), shape)(*description, **options)(*args, **kwargs)

        return method
