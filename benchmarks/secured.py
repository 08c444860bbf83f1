"""`rackwise up` as users run it: durable, with TLS and a token, a budget on every rack, and the ledger."""

import asyncio
import json
import secrets
import signal
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import grpc

from benchmarks.setting import trace_fleet
from rackwise import Client
from rackwise.addresses import CHANNEL_OPTIONS
from rackwise.facts.tokens import bearer
from rackwise.v1.job_pb2 import Job
from rackwise.v1.scheduler_pb2 import AllocateRequest, BatchAllocateRequest, BatchAllocateResponse
from tests.processes import Server, free_pair

CPU_MILLI, HOST_MEMORY_MIB, IN_FLIGHT, BATCH = 2000, 4096, 32, 100
NODES_IN_A_RACK, GPU_WATTS = 8, 300
Send = Callable[[Any], Awaitable[Any]]


@dataclass(frozen=True)
class Result:
    per_second: float
    idle_median_ms: float
    memory_mb: float


def racked_fleet(copies: int = 1) -> dict[str, Any]:
    """The trace's nodes, in racks whose caps are checked for each grant, and are just enough for all their cards."""
    nodes = trace_fleet()["nodes"]
    nodes = [node | {"name": f"{node['name']}-{copy}"} for copy in range(copies) for node in nodes]
    caps: dict[str, int] = {}
    for index, node in enumerate(nodes):
        rack = f"r{index // NODES_IN_A_RACK}"
        node |= {"power_limit_watts": GPU_WATTS, "labels": {"rack": rack}}
        caps[rack] = caps.get(rack, 0) + GPU_WATTS * node["gpus"]
    return {"nodes": nodes, "budgets": [{"domain": f"rack:{rack}", "cap_watts": cap} for rack, cap in caps.items()]}


class Secured:
    def __init__(self, folder: Path, fleet: dict[str, Any]) -> None:
        self.state, self.address = folder / "state", free_pair()
        self._folder, self._numbers = folder, count()
        (folder / "fleet.yaml").write_text(json.dumps(fleet))

    def launch(self) -> None:
        where = ("--state", self.state, "--listen", self.address)
        self.server = Server(self._folder / "up.log", "up", "--simulate", self._folder / "fleet.yaml", *where)

    def __enter__(self) -> "Secured":
        self.launch()
        try:
            self.server.wait_ready(600)
            self.admin = Client(self.address, state=self.state, timeout_seconds=600)
            self.token = self.admin.create_token("benchmark", "operator").token
        except BaseException:
            self.server.stop(signal.SIGKILL)
            raise
        self.wait_for_the_ledger()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.admin.close()
        self.server.stop(signal.SIGKILL)

    def wait_for_the_ledger(self) -> None:
        while self.admin.get_ledger_checkpoint().lagging_sources:
            pass

    def requests(self, number: int, **fields: Any) -> list[AllocateRequest]:
        shape = {"gpus": 1, "cpu_milli": CPU_MILLI, "host_memory_mib": HOST_MEMORY_MIB} | fields
        jobs = (Job(id=f"job-{next(self._numbers)}", **shape) for _ in range(number))
        return [AllocateRequest(job=job, request_id=secrets.token_hex(12)) for job in jobs]

    @asynccontextmanager
    async def calls(self) -> AsyncIterator[Callable[[str], Send]]:
        """Gives a way to send bytes to each method of the scheduler. A refusal raises."""
        trust, metadata = grpc.ssl_channel_credentials((self.state / "ca.pem").read_bytes()), (bearer(self.token),)
        async with grpc.aio.secure_channel(self.address, trust, CHANNEL_OPTIONS) as channel:

            def method(name: str) -> Send:
                call: Any = channel.unary_unary(f"/rackwise.v1.SchedulerService/{name}")
                return lambda body: call(body, metadata=metadata)

            await channel.channel_ready()
            yield method

    async def grants_per_second(self, requests: Sequence[AllocateRequest], *, batched: bool = False) -> float:
        """Until the ledger has them too, so that none of the work is left out of the time."""
        async with self.calls() as method:

            async def send_batch(body: bytes) -> None:
                results = BatchAllocateResponse.FromString(await method("BatchAllocate")(body)).results
                assert not any(each.HasField("error") for each in results), "a job was refused"

            parts = (requests[start : start + BATCH] for start in range(0, len(requests), BATCH))
            messages = [BatchAllocateRequest(requests=part) for part in parts] if batched else requests
            bodies, start = [message.SerializeToString() for message in messages], time.perf_counter()
            await in_flight(send_batch if batched else method("Allocate"), bodies, 2 if batched else IN_FLIGHT)
            await asyncio.to_thread(self.wait_for_the_ledger)
            return len(requests) / (time.perf_counter() - start)


async def in_flight(send: Send, items: Iterable[Any], most: int) -> None:
    async def drain(left: Iterator[Any]) -> None:
        for item in left:
            await send(item)

    left = iter(items)
    await asyncio.gather(*(drain(left) for _ in range(most)))


async def median_ms(send: Send, items: Iterable[Any]) -> float:
    seconds = []
    for item in items:
        start = time.perf_counter()
        await send(item)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
