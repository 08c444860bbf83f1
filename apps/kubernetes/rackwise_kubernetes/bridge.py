"""Puts the bridge together, and runs it until it is cancelled."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from rackwise import AsyncClient
from rackwise.runtime.server.listening import check_listen_address
from rackwise_kubernetes.api import connect
from rackwise_kubernetes.bookings import Bookings
from rackwise_kubernetes.certificates import server_context
from rackwise_kubernetes.cluster import Cluster, find_cluster_id
from rackwise_kubernetes.extender import Extender
from rackwise_kubernetes.nodes import Nodes
from rackwise_kubernetes.placing import Placing
from rackwise_kubernetes.settling import Settling
from rackwise_kubernetes.waiting import Waiting

# The scheduler takes one pod at a time, so a call that hangs holds up all the others.
_CALL_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_STOP_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class BridgeSettings:
    listen: str
    tls_folder: Path
    server: str | None
    context: str | None
    state: Path | None
    kubeconfig: Path | None
    scheduler_name: str
    renamed_labels: Mapping[str, str]
    bind_seconds: float


async def run_bridge(settings: BridgeSettings, on_ready: Callable[[str], None]) -> None:
    """It listens only once it has seen both sides whole, and has carried the nodes' labels over."""
    check_listen_address(settings.listen, loopback_only=False)
    tls = server_context(settings.tls_folder)
    client = AsyncClient(
        settings.server,
        context=settings.context,
        state=settings.state,
        timeout_seconds=_CALL_SECONDS,
        retry_seconds=_RETRY_SECONDS,
    )
    async with client, connect(settings.kubeconfig) as api, asyncio.TaskGroup() as group:
        cluster = Cluster(api, await find_cluster_id(api), settings.scheduler_name)
        bookings = Bookings(client, cluster.id)
        placing, nodes = Placing(cluster, bookings), Nodes(client, cluster, settings.renamed_labels)
        waiting, settling = Waiting(client, placing), Settling(client, placing, settings.bind_seconds)
        for follow in (bookings.run, nodes.follow_inventory, *(mirror.run for mirror in cluster.mirrors)):
            group.create_task(follow())
        await bookings.pulse.until(lambda: bookings.has_listed)
        for mirror in cluster.mirrors:
            await mirror.listed()
        await nodes.carry_all()
        waiting.add_all_unbound()

        runner = web.AppRunner(
            Extender(placing, waiting).application(), access_log=None, shutdown_timeout=_STOP_SECONDS
        )
        await runner.setup()
        try:
            host, _, port = settings.listen.rpartition(":")
            await web.TCPSite(runner, host.strip("[]"), int(port), ssl_context=tls).start()
            for work in (nodes.run, waiting.run, settling.run):
                group.create_task(work())
            on_ready(f"{host}:{runner.addresses[0][1]}")
            await asyncio.Future()
        finally:
            await runner.cleanup()
