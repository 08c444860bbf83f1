"""Rackwise without --insecure, inside the test's own process and event loop, on real TLS channels."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import grpc
import pytest

from rackwise import AsyncClient, RackwiseError
from rackwise.addresses import CHANNEL_OPTIONS, node_socket
from rackwise.runtime.identity.joining import Member, own_certificate
from rackwise.runtime.peers.channels import TLS_OPTIONS
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise_cli.files.fleet import read_fleet_file
from rackwise_server.suite.embedded import start_embedded
from rackwise_server.suite.process import Process
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.simulation import plan_simulation, simulated_machines
from tests.deployments import SERVICES, write_fleet
from tests.processes import free_pair

ONE_NODE = {"nodes": [{"name": "n", "gpus": 4, "model": "H100-80GB", "labels": {"site": "fra", "rack": "r1"}}]}
DAY = 24 * 3600


class ShiftedClock(Clock):
    """TLS reads the real clock, so this one runs with it, at a distance that a test can change."""

    def __init__(self, seconds=0):
        self.seconds = seconds

    def now_ns(self):
        return super().now_ns() + self.seconds * NS_PER_SECOND


async def refusal(call):
    with pytest.raises(RackwiseError) as raised:
        await call
    return raised.value


async def until(check):
    async with asyncio.timeout(30):
        while not (result := await check()):
            await asyncio.sleep(0.02)
    return result


async def everything(listing):
    return [item async for item in listing]


class Site:
    """Processes that share a state folder, unless told otherwise. Each can be stopped and started again."""

    def __init__(self, folder, clock, settings):
        self.folder, self.state, self.clock = folder, folder / "state", clock
        self.addresses, self.processes = {}, {}
        self._settings = {"state": self.state, "stop_grace_seconds": 0.2, **settings}
        self._clients = AsyncExitStack()

    def settings(self, **own):
        return SuiteSettings(**self._settings | self.addresses | own)

    async def up(self, fleet=ONE_NODE, **own):
        listen = self.addresses.get("scheduler", "127.0.0.1:0")
        process = self.processes["up"] = Process(self.settings(**{"listen": listen} | own), self.clock)
        await start_embedded(process, plan_simulation(read_fleet_file(write_fleet(self.folder, fleet))))
        self.addresses = dict.fromkeys(SERVICES, process.address.replace("0.0.0.0", "127.0.0.1"))
        return self

    async def serve(self, service, fleet=ONE_NODE, **own):
        """Returns its host, which may not be ready yet."""
        while len(self.addresses) < len(SERVICES):
            self.addresses = {each: free_pair() for each in SERVICES}
        process = self.processes[service] = Process(self.settings(**own), self.clock)
        process.reserve([service], None)
        if service == "node":
            return await process.start_node(simulated_machines(read_fleet_file(write_fleet(self.folder, fleet))))
        return await process.start_control_plane([service], self.addresses[service])

    async def apart(self, fleet=ONE_NODE):
        """Attestation comes last, so the others must wait for it to make the authority."""
        order = ("scheduler", "node", "inventory", "facility", "attestation")
        for host in await asyncio.gather(*(self.serve(each, fleet) for each in order)):
            await host.ready()

        async def grants():
            stats = await admin.get_stats()
            return stats.nodes and not stats.stale_views

        admin = self.client()
        await until(grants)
        return self

    async def stop(self, name):
        process = self.processes.pop(name)
        await process.__aexit__()
        assert not process.failure.done(), repr(process.failure.result())

    def client(self, token=None, **options):
        """Without a token, it finds the admin's in the state folder."""
        own = {service: address for service, address in self.addresses.items() if service != "scheduler"}
        options = {"state": self.state, "socket": str(node_socket(self.state)), "retry_seconds": 5, **options}
        client = AsyncClient(self.addresses["scheduler"], token=token, **own, **options)
        self._clients.push_async_callback(client.close)
        return client

    async def token(self, name, role, **options):
        return (await self.client().create_token(name, role, **options)).token

    async def caller(self, name, role, **options):
        return self.client(await self.token(name, role, **options))

    async def joined(self, node="", service=""):
        """The certificate of a host of its own."""
        made = await self.client().create_join_token([node] if node else [], service=service)
        state = self.folder / f"host-of-{node or service}"
        state.mkdir(exist_ok=True)
        member = Member(nodes=[node] if node else [], service=service)
        return await own_certificate(member, self.settings(state=state, join_token=made.join_token), self.clock)

    def channel(self, service="scheduler", certificate=None):
        if certificate:
            address, tls, options = self.settings().peer_address_of(service), certificate.channel_tls(), TLS_OPTIONS
        else:
            tls = grpc.ssl_channel_credentials((self.state / "ca.pem").read_bytes())
            address, options = self.addresses[service], CHANNEL_OPTIONS
        channel = grpc.aio.secure_channel(address, tls, options)
        self._clients.push_async_callback(channel.close)
        return channel

    async def close(self):
        await self._clients.aclose()
        for name in list(self.processes)[::-1]:
            await self.stop(name)


@asynccontextmanager
async def open_site(folder, clock=None, **settings):
    site = Site(folder, clock or ShiftedClock(), settings)
    try:
        yield site
    finally:
        await site.close()
