"""The stated limits, all at once: the most nodes, a job of the most nodes, and a full queue.

Each service is a process of its own on PostgreSQL, with TLS and tokens, and the kernel caps its memory. One more
process has all the simulated nodes. The run fails if a process dies, or if a step does not end as it should.
"""

import argparse
import asyncio
import random
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.secured import in_flight
from benchmarks.setting import describe_machine, skip
from rackwise import AsyncClient, Job
from rackwise.limits import MAX_NODES, MAX_NODES_PER_JOB
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE as ACTIVE
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_PENDING as PENDING
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED as RELEASED
from rackwise.v1.node_pb2 import PrepareShardRequest
from rackwise.v1.queue_pb2 import ListQueueRequest
from rackwise.v1.scheduler_pb2 import AllocateRequest, BatchAllocateRequest, GetAllocationRequest, ReleaseRequest
from rackwise_scheduler.settings import SchedulerSettings
from tests.postgres import Postgres, find_programs
from tests.processes import RACKWISE
from tests.standbys import Standbys

GPUS, NODES_IN_A_RACK, TENANTS, SHAPES = 8, 8, 50, 500
CAP_GIB = 3
_AT_ONCE, _CLAIMS_AT_ONCE, _LONGEST_SECONDS = 500, 128, 900


@contextmanager
def _step(title: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    print(f"{title:<72}{time.monotonic() - began:>7.1f} s", flush=True)


async def _until(holds: Callable[[], Awaitable[object]], pause_seconds: float = 0.25) -> None:
    async with asyncio.timeout(_LONGEST_SECONDS):
        while not await holds():
            await asyncio.sleep(pause_seconds)


async def _ask(client: AsyncClient, jobs: Iterable[Job], state: int) -> list[str]:
    ids, left = list[str](), iter(jobs)
    while part := [AllocateRequest(job=job, queue=state == PENDING) for job in islice(left, _AT_ONCE)]:
        for result in (await client.call(BatchAllocateRequest(requests=part))).results:
            assert result.allocation.state == state, result
            ids.append(result.allocation.id)
    return ids


async def _pending(client: AsyncClient) -> int:
    return int((await client.call(ListQueueRequest(page_size=1))).total_size)


async def _largest_job(client: AsyncClient, nodes: int) -> None:
    async def is_freed() -> bool:
        return bool((await client.call(GetAllocationRequest(allocation_id=held.id))).allocation.state == RELEASED)

    with _step(f"A job of {nodes:,} nodes is granted"):
        held = (await client.allocate(Job(id="largest", nodes=nodes, gpus=GPUS))).allocation
    with _step("All its nodes claim their shards, and prepare them"):
        claims = (PrepareShardRequest(node=shard.node, allocation_id=held.id) for shard in held.shards)
        await in_flight(client.call, claims, _CLAIMS_AT_ONCE)
    with _step("It is released, and all its cards are reset"):
        await client.call(ReleaseRequest(allocation_id=held.id))
        await _until(is_freed, 1)


async def _full_queue(client: AsyncClient, nodes: int, largest: int, pending: int) -> None:
    def waiting(index: int) -> Job:
        shape = {"cpu_milli": 1000 + 10 * chance.randrange(SHAPES), "max_duration": {"seconds": 3600}}
        return Job(id=f"waits-{index}", tenant=f"t{index % TENANTS}", gpus=GPUS - 1, **shape)

    async def has_started_one() -> bool:
        return bool((await client.get_stats()).allocated_devices == before)

    chance = random.Random(0)
    with _step(f"{nodes:,} jobs each take all of a node but one GPU"):
        jobs = (Job(id=f"runs-{index}", gpus=GPUS - 1, max_duration={"seconds": 86_400}) for index in range(nodes))
        running = await _ask(client, jobs, ACTIVE)
    with _step(f"{pending:,} jobs are queued, one of them of {largest:,} nodes"):
        await _ask(client, map(waiting, range(pending - 1)), PENDING)
        await _ask(client, [Job(id="largest-waits", nodes=largest, gpus=GPUS - 1)], PENDING)
    one_more = BatchAllocateRequest(requests=[AllocateRequest(job=waiting(pending), queue=True)])
    (refused,) = (await client.call(one_more)).results
    assert "is at its limit" in refused.error.message, refused
    grants, starts = list[float](), list[float]()
    for index in range(50):
        began = time.monotonic()
        await client.allocate(Job(id=f"direct-{index}", gpus=1, max_duration={"seconds": 600}))
        grants.append(time.monotonic() - began)
        await client.call(ReleaseRequest(job_id=f"direct-{index}"))
    for key in running[:20]:
        before, began = (await client.get_stats()).allocated_devices, time.monotonic()
        await client.call(ReleaseRequest(allocation_id=key))
        await _until(has_started_one, 0.01)
        starts.append(time.monotonic() - began)
    for title, seconds in (("A one-GPU grant", grants), ("From a release until a pending job has started", starts)):
        print(f"{title}: median {1000 * median(seconds):.0f} ms, longest {1000 * max(seconds):.0f} ms.", flush=True)


async def _restart(client: AsyncClient, services: Standbys) -> None:
    (scheduler,), live, pending = (
        services.of("scheduler"),
        (await client.get_stats()).allocations,
        await _pending(client),
    )
    scheduler.server.stop(signal.SIGKILL)
    with _step("The scheduler is killed, and grants again"):
        services.start(scheduler)
        await client.allocate(Job(id="after", gpus=1, max_duration={"seconds": 600}))
    assert ((await client.get_stats()).allocations, await _pending(client)) == (live + 1, pending)


def _peaks_mb(services: Standbys) -> dict[str, float]:
    peaks = {}
    for member in (*services.members, services.node):
        assert member.server.process.poll() is None, f"{member} has stopped:\n{member.server.output[-3000:]}"
        status = Path(f"/proc/{member.server.process.pid}/status").read_text()
        peaks[member.service] = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6
    return peaks


async def _run(services: Standbys, nodes: int, largest: int, pending: int) -> None:
    async def has_every_card() -> bool:
        stats = await client.get_stats()
        return bool(stats.nodes == nodes and not stats.silent_devices and not stats.stale_views)

    async def has_every_event() -> bool:
        return not (await client.get_ledger_checkpoint()).lagging_sources

    async with services.async_client(retry_seconds=_LONGEST_SECONDS, timeout_seconds=_LONGEST_SECONDS) as client:
        await _until(has_every_card)
        await _largest_job(client, largest)
        await _full_queue(client, nodes, largest, pending)
        with _step("The ledger catches up"):
            await _until(has_every_event)
        peaks = _peaks_mb(services)
        await _restart(client, services)
        await _until(has_every_card)
    peaks = {name: max(peaks[name], peak) for name, peak in _peaks_mb(services).items()}
    print("Peak resident memory:", ", ".join(f"{name} {peak:,.0f} MB" for name, peak in peaks.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", type=float, default=1, help="of each limit")
    part = parser.parse_args().part
    if not (find_programs() and shutil.which("prlimit")):
        skip("PostgreSQL's initdb and postgres, and prlimit")
    limits = MAX_NODES, MAX_NODES_PER_JOB, SchedulerSettings().max_queued_jobs
    nodes, largest, pending = (int(part * each) for each in limits)
    racks = range(nodes // NODES_IN_A_RACK)
    kind = {"count": NODES_IN_A_RACK, "gpus": GPUS, "model": "H100-80GB"}
    fleet = {"nodes": [{"name": f"r{rack}n", "labels": {"rack": f"r{rack}"}, **kind} for rack in racks]}
    capped = "prlimit", f"--data={CAP_GIB << 30}", *RACKWISE
    print(f"Each process may have {CAP_GIB} GiB. {describe_machine()}", flush=True)
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        database = postgres.new_database()
        services = Standbys(Path(name), fleet, database, doubled=(), program=capped, max_queued_jobs=pending)
        try:
            with _step(f"{nodes:,} nodes of {GPUS} GPUs join"):
                services.__enter__()
            asyncio.run(_run(services, len(racks) * NODES_IN_A_RACK, largest, pending))
        except BaseException:
            for log, text in services.logs().items():
                print(f"--- {log}\n{text[-2000:]}")
            raise
        finally:
            services.__exit__()


if __name__ == "__main__":
    main()
