"""Fills a fleet with 50,000 jobs, and measures how long searches of them take and stall the scheduler."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, cycle, islice
from statistics import median
from typing import Any

from benchmarks.secured import in_flight
from benchmarks.staged import staged
from rackwise import AsyncClient, Job, RefusedError, job
from rackwise.facts.annotations import SUBMISSIONS_LABEL
from rackwise.v1 import job_search_pb2 as pb
from rackwise.v1.scheduler_pb2 import AllocateRequest, BatchAllocateRequest, ReleaseRequest
from rackwise.v1.submission_pb2 import StopSubmissionRequest
from rackwise_console.limits import PAGE_ROWS

NODES, TENANTS, USERS = 1213, 12, 50
RELEASED, CANCELLED, STOPPED, HELD, QUEUED, ARRAYS = 4000, 27_950, 2000, 6000, 10_000, 50
ARRAY_JOBS, REPEATS = 1000, 7
SEARCHES: dict[str, dict[str, Any]] = {
    "the newest": {"descending": True},
    "two words": {"text": "pod-0 user-1"},
    "by name": {"order": pb.JOB_ORDER_NAME},
    "one tenant's, by GPUs": {"tenant": "team-3", "order": pb.JOB_ORDER_GPUS},
    "the queue": {"order": pb.JOB_ORDER_QUEUE},
    "the end of the queue": {"order": pb.JOB_ORDER_QUEUE, "descending": True},
}
FULL_RACK = "r1"
TAKES_SUBMISSIONS = {SUBMISSIONS_LABEL: "commands"}
"""The nodes of the full rack need this label. Nothing ever starts there."""

_BATCH, _MOST_BATCHES, _IN_FLIGHT = 500, 100, 50


def _named(like: Sequence[Job], numbers: Iterator[int]) -> Iterator[Job]:
    for number, each in zip(numbers, cycle(like)):
        (named := Job()).CopyFrom(each)
        named.id, named.tenant, named.user = f"{each.id}-{number}", f"team-{number % TENANTS}", f"user-{number % USERS}"
        yield named


async def _ask(client: AsyncClient, jobs: Iterator[Job], most: int, *, queue: bool = False) -> list[str]:
    """One that is refused is made up for by a later one."""
    ids: list[str] = []
    for _ in range(_MOST_BATCHES):
        if not (left := min(most - len(ids), _BATCH)):
            return ids
        requests = [AllocateRequest(job=each, queue=queue) for each in islice(jobs, left)]
        results = (await client.call(BatchAllocateRequest(requests=requests))).results
        ids += [each.allocation.id for each in results if not each.HasField("error")]
    raise RuntimeError(f"the fleet took only {len(ids)} of {most} jobs")


async def fill(client: AsyncClient, like: Sequence[Job]) -> None:
    """The jobs that wait all ask for one full rack, so that a grant can still be timed beside them."""
    numbers, selector, held = count(), f"rack={FULL_RACK}", 0
    fitting = _named(like, numbers)
    waiting = _named([job("train", gpus=gpus, selector=selector) for gpus in (1, 2)], numbers)
    with suppress(RefusedError):
        for each in _named([job("hold", selector=selector)], numbers):
            await client.call(AllocateRequest(job=each))
            held += 1
    for jobs, total in ((fitting, RELEASED), (waiting, CANCELLED)):
        for first in range(0, total, _BATCH):
            ids = await _ask(client, jobs, min(_BATCH, total - first), queue=jobs is waiting)
            await in_flight(lambda key: client.call(ReleaseRequest(allocation_id=key)), ids, _IN_FLIGHT)

    async def submit_and_stop(each: Job) -> None:
        await client.call(StopSubmissionRequest(name=(await client.submit(each, ["train.sh"])).id))

    await in_flight(submit_and_stop, islice(waiting, STOPPED), _IN_FLIGHT)
    await _ask(client, fitting, HELD - held)
    await _ask(client, waiting, QUEUED, queue=True)
    for each in islice(waiting, ARRAYS):
        await client.submit(each, ["sweep.sh"], array=range(ARRAY_JOBS))


async def measure_searches() -> None:
    """On a scheduler that runs alone, since only that times its own event loop."""
    async with staged() as stage:
        await stage.add_nodes(NODES, more_labels=TAKES_SUBMISSIONS)
        await fill(stage.client, [job(f"pod-{index:04}") for index in range(8000)])
        await asyncio.sleep(5)  # The arrays' jobs are still being queued.
        print(f"\n{'A page of a search':<26}{'takes':>9}{'longest stall':>16}")
        for title, fields in SEARCHES.items():
            await stage.longest_stall_seconds()
            seconds = []
            for _ in range(REPEATS):
                began = time.monotonic()
                found = await stage.client.call(pb.SearchJobsRequest(page_size=PAGE_ROWS, **fields))
                seconds.append(time.monotonic() - began)
                assert len(found.jobs) == PAGE_ROWS, title
            print(f"{title:<26}{1000 * median(seconds):>6.0f} ms{1000 * await stage.longest_stall_seconds():>13.0f} ms")
