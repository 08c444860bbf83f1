"""The whole control plane, and one node with scripted cards, in the test's own process and over mutual TLS."""

import asyncio
import inspect
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rackwise import AsyncClient
from rackwise_node import service as node_service
from rackwise_node.agent.agent import Agent
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.interface import Outcome, Probe
from rackwise_node.machine import Machine
from rackwise_server.suite.process import CONTROL_PLANE, Process
from rackwise_server.suite.settings import SuiteSettings
from tests.attestation import nvidia_pki as pki
from tests.node.fake_node import FakeBackend


async def until(check):
    """Polls until `check` gives something true, and returns that."""
    async with asyncio.timeout(60):
        while not (result := await found if inspect.isawaitable(found := check()) else found):
            await asyncio.sleep(0.02)
    return result


@dataclass
class Suite:
    process: Process
    client: AsyncClient
    agent: Agent

    async def verdict(self, uuid, condition=lambda _: True):
        async def find():
            return [each async for each in self.client.list_verdicts() if each.device_uuid == uuid and condition(each)]

        return (await until(find))[0]


@asynccontextmanager
async def suite_with(monkeypatch, state, uuids, **settings):
    backend, agents = FakeBackend(), []
    cards = tuple(
        DeviceFacts(uuid, "nvidia", "Tiny", memory_mib=1, power_limit_watts=70, driver_version=pki.DRIVER)
        for uuid in uuids
    )
    backend.probed = Probe("nvidia", Outcome.FOUND, cards)
    monkeypatch.setattr(node_service, "Agent", lambda *parts: agents.append(Agent(*parts)) or agents[0])
    async with Process(SuiteSettings(state=state, **settings)) as process:
        process.reserve([*CONTROL_PLANE, "node"], None)
        control_plane = await process.start_control_plane(list(CONTROL_PLANE), "127.0.0.1:0")
        await (await process.start_node([Machine("n1", [backend], 8000, 64_000, {}, simulated=False)])).ready()
        await control_plane.ready()
        async with process.client() as client:

            async def is_current():
                stats = await client.get_stats()
                return stats.nodes and not stats.stale_views

            await until(is_current)
            yield Suite(process, client, agents[0])
        assert not process.failure.done()
