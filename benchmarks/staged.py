"""A lone scheduler, and the calls with which a benchmark sets a scene on it."""

import asyncio
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import grpc

from benchmarks.lone_scheduler import CONTROL
from rackwise import Allocation, AsyncClient, Job
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.facility_pb2 import FacilityFact, WatchFacilityResponse
from rackwise.v1.inventory_pb2 import WatchNodesResponse
from rackwise.v1.power_pb2 import Budget
from rackwise.v1.scheduler_pb2 import AllocateRequest, AllocateResponse, BatchAllocateRequest, ReleaseRequest
from tests.processes import Server
from tests.scheduler.rig import node

GPUS, GPU_WATTS, NODES_IN_A_RACK = 8, 700, 8
SITE, PROBER = "site:s", "prober"
_AT_ONCE = 500


class Stage:
    """One scheduler on nodes of eight GPUs, in racks of eight, on one site."""

    def __init__(self, server: Server, channel: grpc.aio.Channel, client: AsyncClient) -> None:
        self.server, self.client, self._channel = server, client, channel
        self._numbers = count()

    def method(self, path: str) -> Any:
        """It takes and gives bytes, so that a call costs the caller next to nothing."""
        return self._channel.unary_unary(f"/{path}")

    async def add_nodes(
        self,
        nodes: int,
        site: Callable[[int], str] = lambda _: "s",
        least_watts: int = 0,
        more_labels: Mapping[str, str] | None = None,
    ) -> None:
        for start in range(0, nodes, _AT_ONCE):
            response = WatchNodesResponse()
            for index in range(start, min(start + _AT_ONCE, nodes)):
                labels = {"site": site(index), "rack": f"r{index // NODES_IN_A_RACK}", "slot": f"s{index}"}
                labels |= more_labels or {}
                for device in response.changes.add(node=node(f"n{index:05}", GPUS, labels=labels)).node.devices:
                    if least_watts:
                        device.power_cappable, device.min_power_limit_watts = True, least_watts
            await self.method(f"{CONTROL}/Nodes")(response.SerializeToString())

    async def tell(self, *facts: FacilityFact) -> None:
        response = WatchFacilityResponse(changes=[{"fact": fact} for fact in facts])
        await self.method(f"{CONTROL}/Facility")(response.SerializeToString())

    async def add_budgets(self, nodes: int) -> None:
        """Just enough for every card, on each rack and on the site."""
        racks = {f"rack:s/r{index}": NODES_IN_A_RACK for index in range(-(-nodes // NODES_IN_A_RACK))}
        await self.tell(*(budget(name, size * GPUS * GPU_WATTS) for name, size in (racks | {SITE: nodes}).items()))

    def job(self, **fields: Any) -> Job:
        return Job(**{"id": f"j{next(self._numbers)}", "gpus": 1, "user": "u"} | fields)

    async def ask(self, jobs: Iterable[Job], state: int = ALLOCATION_STATE_ACTIVE) -> list[Allocation]:
        """Each must come to be in that state."""
        found, left = list[Allocation](), iter(jobs)
        while part := [
            AllocateRequest(job=job, queue=state != ALLOCATION_STATE_ACTIVE) for job in islice(left, _AT_ONCE)
        ]:
            for result in (await self.client.call(BatchAllocateRequest(requests=part))).results:
                assert result.allocation.state == state, result
                found.append(Allocation(id=result.allocation.id, shards=result.allocation.shards))
        return found

    async def longest_stall_seconds(self) -> float:
        """Since this was last asked."""
        return float(await self.method(f"{CONTROL}/LongestStall")(b""))

    async def grant_seconds(self, times: int, **fields: Any) -> list[float]:
        """Of one-GPU jobs, each released before the next is asked for."""
        allocate, release = (self.method(f"rackwise.v1.SchedulerService/{name}") for name in ("Allocate", "Release"))
        seconds = []
        for _ in range(times):
            body, began = (
                AllocateRequest(job=self.job(tenant=PROBER, **fields)).SerializeToString(),
                time.perf_counter(),
            )
            answer = await allocate(body)
            seconds.append(time.perf_counter() - began)
            key = AllocateResponse.FromString(answer).allocation.id
            await release(ReleaseRequest(allocation_id=key).SerializeToString())
        return seconds


def budget(domain: str, watts: int, **fields: Any) -> FacilityFact:
    return FacilityFact(budget=Budget(domain=domain, cap_watts=watts, limit_watts=watts, **fields))


@asynccontextmanager
async def staged() -> AsyncIterator[Stage]:
    with tempfile.TemporaryDirectory() as name:
        program = sys.executable, "-m", "benchmarks.lone_scheduler"
        server = Server(Path(name, "scheduler.log"), name, program=program)
        try:
            address = (await asyncio.to_thread(server.wait_ready)).address
            async with (
                grpc.aio.insecure_channel(address) as channel,
                AsyncClient(address, insecure=True, timeout_seconds=600) as client,
            ):
                yield Stage(server, channel, client)
        except Exception:
            print(server.output[-4000:], file=sys.stderr)
            raise
        finally:
            server.stop(signal.SIGKILL)


def percentile(values: Sequence[float], part: float) -> float:
    return sorted(values)[min(int(part * len(values)), len(values) - 1)]
