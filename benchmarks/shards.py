"""What a shard costs from its grant to its reset, in one job of 512 nodes and in 32 jobs of 16.

Both fill the same simulated fleet at once, so they differ only in the size of a job. Each node prepares and resets its
shard with the node service's own code, and one job's holder watches its allocation.
"""

import asyncio
import sqlite3
import time
from contextlib import aclosing, closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

import grpc

from benchmarks.setting import cpu_seconds, describe_machine, met, simulated
from rackwise import AsyncClient, job
from rackwise.addresses import node_socket
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from rackwise.v1.node_pb2 import PrepareShardRequest
from rackwise.v1.node_pb2_grpc import NodeServiceStub
from rackwise.v1.scheduler_pb2 import WatchAllocationsRequest
from tests.processes import Server

NODES, SMALL, GPUS, ROUNDS = 512, 16, 8, 3
TARGET_RATIO, TARGET_FREED_SECONDS = 1.5, 5.0


class Cost(NamedTuple):
    cpu_ms: float
    stored_bytes: float
    claimed_seconds: float
    freed_seconds: float


async def _watch_until_released(client: AsyncClient, allocation_id: str) -> None:
    async with aclosing(client.stream(WatchAllocationsRequest(allocation_id=allocation_id))) as responses:
        async for response in responses:
            if any(each.allocation.state == ALLOCATION_STATE_RELEASED for each in response.changes):
                return


def _stored_bytes(state: Path) -> int:
    with closing(sqlite3.connect(f"file:{state}/scheduler.db?mode=ro", uri=True)) as store:
        return int(store.execute("SELECT total(length(body)) FROM events").fetchone()[0])


async def _run(server: Server, state: Path, size: int) -> Cost:
    """No preparation is tried again, so a node that misses the deadline of a call fails the benchmark."""
    channel = grpc.aio.insecure_channel(f"unix:{node_socket(state)}")
    async with channel, AsyncClient(server.address, insecure=True, timeout_seconds=120) as client:
        cpu, stored = cpu_seconds(server), _stored_bytes(state)
        jobs = [await client.allocate(job(f"j{index}", nodes=size, gpus=GPUS)) for index in range(NODES // size)]
        held = [each.allocation for each in jobs]
        watching = asyncio.create_task(_watch_until_released(client, held[0].id))
        claims = [PrepareShardRequest(node=shard.node, allocation_id=each.id) for each in held for shard in each.shards]
        granted = time.monotonic()
        await asyncio.gather(*map(NodeServiceStub(channel).PrepareShard, claims))
        claimed = time.monotonic()
        await asyncio.gather(watching, *map(client.release, jobs))
        while (await client.get_stats()).allocations:
            await asyncio.sleep(0.1)
        freed = time.monotonic()
        cpu, stored = cpu_seconds(server) - cpu, _stored_bytes(state) - stored
    return Cost(1000 * cpu / NODES, stored / NODES, claimed - granted, freed - claimed)


def main() -> None:
    print(f"{NODES} nodes of {GPUS} GPUs, and the median of {ROUNDS} rounds. {describe_machine()}")
    fleet = {"nodes": [{"name": "n", "count": NODES, "gpus": GPUS, "model": "H100-80GB"}]}
    with simulated(fleet, "--insecure") as (server, state):
        rounds = [[asyncio.run(_run(server, state, size)) for size in (SMALL, NODES)] for _ in range(ROUNDS)]
    small, large = (Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True))
    for size, cost in ((SMALL, small), (NODES, large)):
        print(f"Jobs of {size} nodes:", ", ".join(f"{field} {value:.1f}" for field, value in cost._asdict().items()))
    for label, figure, most in (
        ("CPU time for each shard, as a ratio", large.cpu_ms / small.cpu_ms, TARGET_RATIO),
        ("Stored bytes for each shard, as a ratio", large.stored_bytes / small.stored_bytes, TARGET_RATIO),
        ("Seconds until it is freed, at worst", max(each.freed_seconds for _, each in rounds), TARGET_FREED_SECONDS),
    ):
        print(f"{label}: {figure:.2f}. Target at most {most}: {met(figure <= most)}.")


if __name__ == "__main__":
    main()
