"""One inventory under the Alibaba fleet's heartbeats: each node on its own connection, with changing readings.

The scheduler, facility and attestation run as their own processes and watch it, as does a reader of the readings.
"""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import grpc
import psutil

from benchmarks.setting import cpu_seconds, describe_machine, met, only_option, trace_fleet
from rackwise import AsyncClient
from rackwise.addresses import CHANNEL_OPTIONS
from rackwise.runtime.startup import raise_open_file_limit
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, Device, Reading
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from tests.processes import Server, free_address

INTERVAL_SECONDS = 5.0
TARGET_CORES = 0.25


def _node(entry: dict[str, Any], index: int) -> pb.Node:
    devices = [
        Device(uuid=f"SIM-{entry['name']}-{gpu}", model=entry["model"], health=HEALTH_HEALTHY)
        for gpu in range(entry["gpus"])
    ]
    return pb.Node(name=entry["name"], simulated=True, reported_labels={"rack": f"r{index // 8}"}, devices=devices)


def _reading(device: Device) -> Reading:
    return Reading(
        device_uuid=device.uuid,
        temperature_celsius=random.randint(30, 80),
        utilization_percent=random.randint(0, 100),
        memory_used_mib=random.randint(0, 16_000),
        power_watts=random.randint(50, 400),
        corrected_ecc_errors=0,
        uncorrected_ecc_errors=0,
        remapped_rows=0,
        processes=random.randint(0, 3),
    )


async def _beat(address: str, node: pb.Node, first_at: float, latencies: list[float]) -> None:
    await asyncio.sleep(first_at - time.monotonic())
    async with grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        inventory = InventoryServiceStub(channel)
        await inventory.RegisterNode(pb.RegisterNodeRequest(node=node))
        while True:
            first_at += INTERVAL_SECONDS
            await asyncio.sleep(first_at - time.monotonic())
            beat = pb.NodeBeat(node=node.name, readings=map(_reading, node.devices))
            start = time.perf_counter()
            if not (await inventory.Heartbeat(pb.HeartbeatRequest(beats=[beat]))).unregistered_nodes:
                latencies.append(time.perf_counter() - start)


async def _read_readings(address: str, received: list[str]) -> None:
    async with grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        async for response in InventoryServiceStub(channel).WatchReadings(pb.WatchReadingsRequest()):
            received += [each.node for each in response.nodes]


async def _measure(inventory: Server, nodes: list[pb.Node], seconds: float) -> None:
    latencies: list[float] = []
    received: list[str] = []
    process, now = psutil.Process(inventory.process.pid), time.monotonic()
    async with asyncio.TaskGroup() as group, AsyncClient(inventory.address) as client:
        tasks = [group.create_task(_read_readings(inventory.address, received))]
        for index, node in enumerate(nodes):
            first_at = now + INTERVAL_SECONDS * index / len(nodes)
            tasks.append(group.create_task(_beat(inventory.address, node, first_at, latencies)))
        await asyncio.sleep(3 * INTERVAL_SECONDS)
        revision = (await client.call(pb.AcknowledgeNodesRequest())).latest.revision
        latencies.clear()
        received.clear()
        used, start = cpu_seconds(inventory), time.monotonic()
        await asyncio.sleep(seconds)
        seconds = time.monotonic() - start
        cores = (cpu_seconds(inventory) - used) / seconds
        beats, delivered = len(latencies), len(received)
        connections = sum(each.status == psutil.CONN_ESTABLISHED for each in process.net_connections())
        written = (await client.call(pb.AcknowledgeNodesRequest())).latest.revision - revision
        for task in tasks:
            task.cancel()
    print(f"Inventory with {len(nodes)} nodes on {connections} connections, for {seconds:.0f} s. {describe_machine()}")
    print(f"Heartbeats answered: {beats}, of about {len(nodes) * seconds / INTERVAL_SECONDS:.0f} due")
    print(f"Delivered to a watcher of readings: {delivered}. Changes stored, nodes gone silent included: {written}")
    percentiles = statistics.quantiles(latencies, n=100)
    print(f"Latency: median {1000 * percentiles[49]:.1f} ms, 99th percentile {1000 * percentiles[98]:.1f} ms")
    verdict = met(cores <= TARGET_CORES and not written)
    print(f"Inventory's CPU: {cores:.3f} of a core. Target {TARGET_CORES}: {verdict}.")


@contextmanager
def _control_plane(folder: Path) -> Iterator[Server]:
    addresses = {name: free_address() for name in ("inventory", "facility", "attestation", "scheduler")}
    environment = {f"RACKWISE_{name.upper()}": address for name, address in addresses.items()}
    with ExitStack() as stack:
        servers = []
        for name, address in addresses.items():
            arguments = ("serve", name, "--insecure", "--state", folder / "state", "--listen", address)
            servers.append(stack.enter_context(Server(folder / f"{name}.log", *arguments, environment=environment)))
        yield [server.wait_ready() for server in servers][0]  # noqa: RUF015 - waits for all of them


def main() -> None:
    seconds = only_option(__doc__, "--seconds", 30.0)
    entries = trace_fleet()["nodes"]
    raise_open_file_limit()
    with tempfile.TemporaryDirectory() as name, _control_plane(Path(name)) as inventory:
        asyncio.run(_measure(inventory, [_node(entry, index) for index, entry in enumerate(entries)], seconds))


if __name__ == "__main__":
    main()
