"""All the services in one process, behind one address."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from rackwise import AsyncClient, FailedPreconditionError
from rackwise.addresses import DEFAULT_SERVER
from rackwise.runtime.store.copying import lineage
from rackwise.v1.attestation_pb2 import AcknowledgeVerdictsRequest
from rackwise.v1.facility_pb2 import AcknowledgeFacilityRequest
from rackwise.v1.inventory_pb2 import AcknowledgeNodesRequest
from rackwise.v1.journal_pb2 import GetJournalRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest
from rackwise_cli.files.fleet_sign_in import locating
from rackwise_cli.output import warn
from rackwise_node.machine import this_machine
from rackwise_server.suite.process import CONTROL_PLANE, Process
from rackwise_server.suite.settings import SuiteSettings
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
        give_guarantees = await _apply_file(client, simulation, process.settings) if simulation else None
        await (await process.start_node(machines)).ready()
        await _scheduler_caught_up(client)
        await control_plane.ready()
        # Inventory has only now silenced the nodes of an earlier simulation.
        await _scheduler_caught_up(client)
        if give_guarantees:
            await give_guarantees()


async def _apply_file(
    client: AsyncClient, simulation: Simulation, settings: SuiteSettings
) -> Callable[[], Awaitable[None]]:
    """Each part only if it or its service's store is new, so that a restart does not undo `rackwise apply`.

    What it gives sets the guarantees, which a pool takes only once it has the cards.
    """

    def is_new(part: str, messages: Sequence[Message], store_id: str) -> bool:
        parts = [lineage(store_id).encode(), *(message.SerializeToString(deterministic=True) for message in messages)]
        record, digest = settings.state / f"simulated-{part}.sha256", hashlib.sha256(b"\n".join(parts)).hexdigest()
        if not (record.exists() and record.read_text() == digest):
            unwritten[record] = digest
        return record in unwritten

    async def apply(request: Message) -> Any:
        response = await client.call(request)
        for record in list(unwritten):
            record.write_text(unwritten.pop(record))
        return response

    async def give_guarantees() -> None:
        if any(each.guarantees for each in file.tenants) and is_new("guarantees", file.tenants, scheduler_id):
            await apply(file.tenants_request())

    file, unwritten = simulation.file, dict[Path, str]()
    warn(*simulation.warnings)
    facility_id = (await client.call(AcknowledgeFacilityRequest())).latest.store_id
    if is_new("budgets", simulation.budgets, facility_id):
        await apply(simulation.budgets_request())
    prices = file.prices_request()
    if file.pools or file.tenants or prices is not None:
        async with aclosing(client.watch_allocations(job_id="-")) as updates:
            scheduler_id = (await anext(updates)).position.store_id
        # They go in one call, since a pool can name a new tenant and a tenant a new pool.
        request = (
            file.tenants_request()
            if file.tenants and is_new("tenants", file.tenants, scheduler_id)
            else ApplyTenantsRequest()
        )
        for tenant in request.tenants:
            tenant.ClearField("guarantees")
        if file.pools and is_new("pools", file.pools, scheduler_id):
            request.pools.CopyFrom(file.pools_request())
        if unwritten:
            await apply(request)
        if prices is not None and is_new("prices", [prices], scheduler_id):
            try:
                await apply(prices)
            except FailedPreconditionError as error:
                raise file.locate(error) from None
    if (sign_in := file.sign_in_request()) is not None and settings.insecure:
        warn("with --insecure nobody signs in, so the file's sign_in is not set")
    elif sign_in is not None:
        store_id = (await client.call(GetJournalRequest(journal="credentials"))).latest.store_id
        if is_new("sign-in", [sign_in], store_id):
            with locating(file.document):
                warn(*(await apply(sign_in)).warnings)
    return give_guarantees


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
