"""The demo from its start to its end."""

import asyncio
import getpass
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rackwise import AsyncClient, RackwiseError
from rackwise.v1.job_pb2 import LIFETIME_ATTEMPT
from rackwise_cli.files.fleet import read_fleet_file
from rackwise_node.backends.simulated import SimulatedBackend
from rackwise_server.demo.jobs import show, start_jobs
from rackwise_server.demo.loads import keep_drawing
from rackwise_server.suite.console import start_console
from rackwise_server.suite.embedded import start_embedded
from rackwise_server.suite.process import Process
from rackwise_server.suite.simulation import plan_simulation

_FOLDER = Path(__file__).parent
_STOP_SECONDS = 10.0


def demo_settings() -> dict[str, Any]:
    return {
        "insecure": True,
        "log_level": "error",
        "log_format": "text",
        "execute": ["commands"],
        "execute_user": getpass.getuser() if os.geteuid() else "nobody",
        "advertise_address": "127.0.0.1",
        "monitor_seconds": 2,
    }


async def start_demo(process: Process) -> None:
    # The demo asks nobody who they are, so a node that ran any command would run it for every user of this host.
    programs: dict[str, list[str]] = {}
    simulation = plan_simulation(read_fleet_file(_FOLDER / "fleet.yaml"))
    machines = [replace(machine, only_programs=programs) for machine in simulation.machines]
    await start_embedded(process, replace(simulation, machines=machines))
    # The user nobody may not be able to read root's Python, or this package.
    python = [sys.executable if os.geteuid() else "python3", "-I", "-c", (_FOLDER / "program.py").read_text()]
    programs |= {f"demo-{name}": [*python, name, process.address] for name in ("train", "serve")}
    await start_console(process)
    client = await process.keep_open(process.client())
    backends = [each for machine in machines for each in machine.backends if isinstance(each, SimulatedBackend)]
    await process.keep_open(_running(client, backends))
    await show(client, process.address, await start_jobs(client))
    print(f"rackwise is ready on {process.address}. Ctrl-C stops it.", flush=True)


@asynccontextmanager
async def _running(client: AsyncClient, backends: list[SimulatedBackend]) -> AsyncIterator[None]:
    drawing = asyncio.create_task(keep_drawing(client, backends))
    try:
        yield
    finally:
        drawing.cancel()
        with suppress(TimeoutError, RackwiseError):
            async with asyncio.timeout(_STOP_SECONDS):
                await _stop_jobs(client)


async def _stop_jobs(client: AsyncClient) -> None:
    """A job outlives its node service, and the demo leaves nothing behind."""
    for tenant, name in {(each.tenant, each.submission_id) async for each in client.list_jobs() if each.submission_id}:
        await client.stop_submission(name, tenant=tenant, grace=0)
    while [each async for each in client.list_allocations() if each.job.lifetime == LIFETIME_ATTEMPT]:
        await asyncio.sleep(0.1)
