"""All the services in one process, behind one address."""

import asyncio

from rackwise import AsyncClient
from rackwise.addresses import DEFAULT_SERVER
from rackwise.v1.attestation_pb2 import AcknowledgeVerdictsRequest
from rackwise.v1.inventory_pb2 import AcknowledgeNodesRequest
from rackwise_node.machine import this_machine
from rackwise_server.suite.process import CONTROL_PLANE, Process
from rackwise_server.suite.simulated_terms import SimulatedTerms
from rackwise_server.suite.simulation import Simulation

_POLL_SECONDS = 0.02


async def start_embedded(process: Process, simulation: Simulation | None) -> None:
    """Returns once it can grant. Without a simulation, the one node is this host."""
    machines = simulation.machines if simulation else [this_machine(process.settings)]
    listen = process.settings.listen or DEFAULT_SERVER
    process.reserve([*CONTROL_PLANE, "node"], listen)
    control_plane = await process.start_control_plane(list(CONTROL_PLANE), listen)
    async with process.client() as client:
        # Before the nodes join, so that no grant can come before its budget or its pool.
        terms = SimulatedTerms(client, simulation, process.settings) if simulation else None
        if terms:
            await terms.set_changed()
        await (await process.start_node(machines)).ready()
        await _scheduler_caught_up(client)
        await control_plane.ready()
        # Inventory has only now silenced the nodes of an earlier simulation.
        await _scheduler_caught_up(client)
        if terms:
            await terms.set_postponed()


async def _scheduler_caught_up(client: AsyncClient) -> None:
    nodes = (await client.call(AcknowledgeNodesRequest())).latest.revision
    verdicts = (await client.call(AcknowledgeVerdictsRequest())).latest.revision
    while True:
        stats = await client.get_stats()
        if (
            not stats.stale_views
            and stats.basis.inventory_revision >= nodes
            and stats.basis.attestation_revision >= verdicts
        ):
            return
        await asyncio.sleep(_POLL_SECONDS)
