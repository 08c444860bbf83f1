"""All the services in one process, behind one address."""

import asyncio
import hashlib
from pathlib import Path

from rackwise import AsyncClient
from rackwise.addresses import DEFAULT_SERVER
from rackwise.v1.attestation_pb2 import AcknowledgeVerdictsRequest
from rackwise.v1.facility_pb2 import AcknowledgeFacilityRequest
from rackwise.v1.inventory_pb2 import AcknowledgeNodesRequest
from rackwise_cli.output import warn
from rackwise_cli.suite.process import CONTROL_PLANE, Process
from rackwise_cli.suite.simulation import Simulation
from rackwise_node.machine import this_machine

_POLL_SECONDS = 0.02


async def start_embedded(process: Process, simulation: Simulation | None) -> None:
    """Returns once it can grant. Without a simulation, the one node is this host."""
    machines = simulation.machines if simulation else [this_machine(process.settings)]
    listen = process.settings.listen or DEFAULT_SERVER
    process.reserve([*CONTROL_PLANE, "node"], listen)
    control_plane = await process.start_control_plane(list(CONTROL_PLANE), listen)
    async with AsyncClient(process.address) as client:
        if simulation:
            # Before the nodes join, so that no grant can come before its budget.
            await _apply_budgets(client, simulation, process.settings.state / "simulated-budgets.sha256")
        await (await process.start_node(machines)).ready()
        await _scheduler_caught_up(client)
        await control_plane.ready()
        # Inventory has only now silenced the nodes of an earlier simulation.
        await _scheduler_caught_up(client)


async def _apply_budgets(client: AsyncClient, simulation: Simulation, record: Path) -> None:
    """Only if the file's budgets or facility's store are new, so that a restart does not undo `rackwise apply`."""
    store_id = (await client.call(AcknowledgeFacilityRequest())).latest.store_id
    parts = [store_id.encode(), *(budget.SerializeToString() for budget in simulation.budgets)]
    digest = hashlib.sha256(b"\n".join(parts)).hexdigest()
    if record.exists() and record.read_text() == digest:
        return
    for warning in simulation.warnings:
        warn(warning)
    await client.apply_budgets(simulation.budgets, exact_names=True)
    record.write_text(digest)


async def _scheduler_caught_up(client: AsyncClient) -> None:
    nodes = (await client.call(AcknowledgeNodesRequest())).latest.revision
    verdicts = (await client.call(AcknowledgeVerdictsRequest())).latest.revision
    while True:
        stats = await client.stats()
        if (
            not stats.stale_views
            and stats.basis.inventory_revision >= nodes
            and stats.basis.attestation_revision >= verdicts
        ):
            return
        await asyncio.sleep(_POLL_SECONDS)
