"""The services of one process: their locks, their servers, and their stop in reverse order."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Self

import rackwise_attestation.service
import rackwise_facility.service
import rackwise_inventory.service
import rackwise_node.service
import rackwise_scheduler.service
from rackwise.addresses import node_socket
from rackwise.runtime.access import everyone_is_admin
from rackwise.runtime.clock import Clock
from rackwise.runtime.host import Host, Service
from rackwise.runtime.listening import check_listen_address
from rackwise.runtime.peers import Peers
from rackwise.runtime.startup import StartupError
from rackwise.runtime.state_folder import lock_state
from rackwise.runtime.surroundings import Surroundings
from rackwise_cli.suite.settings import SuiteSettings
from rackwise_node.machine import Machine

CONTROL_PLANE: dict[str, Callable[[SuiteSettings, Surroundings], Service]] = {
    "inventory": rackwise_inventory.service.build,
    "facility": rackwise_facility.service.build,
    "attestation": rackwise_attestation.service.build,
    "scheduler": rackwise_scheduler.service.build,
}


class Process:
    def __init__(self, settings: SuiteSettings, clock: Clock | None = None) -> None:
        if not settings.insecure:
            raise StartupError(
                "every call needs a caller's identity, and only --insecure supplies one: it makes every caller an "
                "admin, without TLS, on loopback only. Pass --insecure."
            )
        self.settings = settings
        self.address = ""
        self.socket = (settings.socket or node_socket(settings.state)).resolve()
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Done when a background task dies. The process must then stop, since its memory cannot be trusted."""
        self._served: Sequence[str] = ()
        self._stack = AsyncExitStack()
        self._surroundings = Surroundings(settings.state, clock or Clock(), Peers(self._address_of))

    async def __aenter__(self) -> Self:
        self._stack.push_async_callback(self._surroundings.peers.close)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self._stack.aclose()

    def reserve(self, services: Sequence[str], listen: str | None) -> None:
        """Fails, before any state is opened, if the address or the state folder is taken."""
        if listen is not None and not self.settings.state.exists():
            check_listen_address(listen, loopback_only=True)
        for service in services:
            self._stack.enter_context(lock_state(self.settings.state, service))

    async def start_control_plane(self, services: Sequence[str], listen: str) -> Host:
        host = self._new_host(listen)
        self.address, self._served = host.address, services
        for service in services:
            host.add(CONTROL_PLANE[service](self.settings, self._surroundings))
        await host.start()
        return host

    async def start_node(self, machines: Sequence[Machine]) -> Host:
        # Whoever can open the socket is an admin, so it is its owner's alone from the start.
        umask = os.umask(0o177)
        try:
            host = self._new_host(f"unix:{self.socket}")
        finally:
            os.umask(umask)
        host.add(rackwise_node.service.build(self.settings, self._surroundings, machines))
        await host.start()
        return host

    def _fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    def _new_host(self, address: str) -> Host:
        host = Host(address, self.settings, everyone_is_admin, self._fail)
        self._stack.push_async_callback(host.stop)
        return host

    def _address_of(self, service: str) -> str:
        return self.address if service in self._served else self.settings.address_of(service)
