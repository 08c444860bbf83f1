"""An hour's churn, grants beside a stalled watcher and long lists, and a restart of a large fleet."""

import argparse
import asyncio
import signal
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import targets
from benchmarks.secured import BATCH, IN_FLIGHT, Secured, in_flight, racked_fleet
from benchmarks.setting import describe_machine, memory_mb, met
from rackwise import AsyncClient, Budget, Client, job
from rackwise.v1.scheduler_pb2 import (
    BatchAllocateRequest,
    ListAllocationsRequest,
    ReleaseRequest,
    WatchAllocationsRequest,
)
from tests.postgres import Postgres, find_programs
from tests.standbys import Standbys

JOBS_A_SECOND, STANDING_JOBS, FLAT = 50, 3000, 0.02
COPIES, ALLOCATIONS = 10, 100_000


async def _churn(up: Secured, jobs: int) -> None:
    async with up.calls() as method:
        for _ in range(jobs // 1000):
            requests = up.requests(1000)
            batches = (BatchAllocateRequest(requests=requests[at : at + BATCH]) for at in range(0, 1000, BATCH))
            await in_flight(method("BatchAllocate"), (each.SerializeToString() for each in batches), 2)
            releases = (ReleaseRequest(job_id=each.job.id).SerializeToString() for each in requests)
            await in_flight(method("Release"), releases, IN_FLIGHT)
    assert up.admin.get_stats().allocations == STANDING_JOBS


def churn(folder: Path) -> None:
    with Secured(folder, racked_fleet()) as up:
        asyncio.run(up.grants_per_second(up.requests(STANDING_JOBS), batched=True))
        sizes = [memory_mb(up.server)]
        for _ in range(6):
            asyncio.run(_churn(up, 600 * JOBS_A_SECOND))
            sizes.append(memory_mb(up.server))
    print(f"Memory after each ten minutes' worth of {JOBS_A_SECOND} jobs a second:", *map("{:.0f}".format, sizes), "MB")
    growth = sizes[-1] / sizes[len(sizes) // 2] - 1
    print(f"It grew {growth:.1%} in the second half. Flat, within {FLAT:.0%}: {met(growth <= FLAT)}.")


async def _waits_ms(up: Secured, *, disturbed: bool) -> tuple[float, float]:
    async def keep_listing() -> None:
        while disturbed:
            await other.call(first_page)

    async with AsyncClient(up.address, state=up.state) as other, up.calls() as method:
        first_page = ListAllocationsRequest(page_size=1000)
        # Each reads one message of the whole history, and no more.
        stalled = [other.stream(WatchAllocationsRequest(start={})) for _ in range(20 * disturbed)]
        for stream in stalled:
            await anext(stream)
        listing, seconds = asyncio.create_task(keep_listing()), []
        for request in up.requests(250):
            start = time.perf_counter()
            await method("Allocate")(request.SerializeToString())
            seconds.append(time.perf_counter() - start)
        listing.cancel()
        with suppress(asyncio.CancelledError):
            await listing
        for stream in stalled:
            await stream.aclose()
    return 1000 * statistics.median(seconds), 1000 * max(seconds)


def stalls(folder: Path) -> None:
    with Secured(folder, racked_fleet()) as up:
        asyncio.run(up.grants_per_second(up.requests(STANDING_JOBS), batched=True))
        runs = [[asyncio.run(_waits_ms(up, disturbed=each)) for each in (False, True)] for _ in range(5)]
    for label, results in zip(
        ("alone", "beside 20 stalled watchers and endless lists"), zip(*runs, strict=True), strict=True
    ):
        median, longest = statistics.median(each[0] for each in results), max(each[1] for each in results)
        print(f"A grant {label}: median {median:.1f} ms, longest {longest:.0f} ms.")


def restart(folder: Path) -> None:
    if not find_programs():
        print("The restart is skipped: it needs PostgreSQL's initdb and postgres.")
        return
    fleet = racked_fleet(COPIES)
    with Postgres() as postgres, Standbys(folder, fleet, postgres.new_database(), doubled=()) as services:
        client: Client = services.client(retry_seconds=600, timeout_seconds=600)
        client.apply_budgets(Budget(**each) for each in fleet["budgets"])
        for start in range(0, ALLOCATIONS, 1000):
            client.batch_allocate(job(f"job-{start + each}", compute_milli=500) for each in range(1000))
        assert client.get_stats().allocations == ALLOCATIONS
        while client.get_ledger_checkpoint().lagging_sources:
            pass
        (scheduler,), seconds = services.of("scheduler"), []
        for number in range(3):
            scheduler.server.stop(signal.SIGKILL)
            start_time = time.perf_counter()
            services.start(scheduler)
            client.allocate(job(f"after-{number}"))
            seconds.append(time.perf_counter() - start_time)
            time.sleep(5)
        client.close()
    targets.record("restart", statistics.median(seconds))


def main() -> None:
    parts = {"stalls": stalls, "churn": churn, "restart": restart}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print(describe_machine(), flush=True)
    for part in [parts[only]] if only else parts.values():
        with tempfile.TemporaryDirectory() as name:
            part(Path(name))


if __name__ == "__main__":
    main()
