"""A release and the grant that follows it, on 1,213 nodes, with and without 10,000 pending jobs."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

from benchmarks.setting import describe_machine, met, only_option, simulated, trace_fleet
from rackwise import Allocation, Budget, Client, Job, Quota, RefusedError, Tenant, job
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_PENDING
from rackwise.v1.scheduler_pb2 import AllocateRequest, BatchAllocateRequest

PENDING, TENANTS, SHAPES, ROUNDS_PER_BLOCK = 10_000, 20, 200, 25
GPU_WATTS, TARGET_RATIO = 300, 2.0


class Load:
    """One server, on which jobs of one GPU hold all that some limit allows."""

    def __init__(self, client: Client, limit: str, gpus: int) -> None:
        self.client, self._chance, self._numbers = client, random.Random(1), count()
        self._held_gpus = gpus if limit == "room" else gpus // 2 // TENANTS * TENANTS
        if limit == "quota":
            quota = Quota(gpu_milli=1000 * self._held_gpus // TENANTS)
            client.apply_tenants(Tenant(name=f"t{index}", quota=quota) for index in range(TENANTS))
        if limit == "power":
            client.apply_budgets([Budget(domain="site:s", cap_watts=GPU_WATTS * self._held_gpus)])
        jobs = [self.any_job([1], f"t{index % TENANTS}") for index in range(self._held_gpus)]
        self._held = self.submit(jobs, ALLOCATION_STATE_ACTIVE)
        self._chance.shuffle(self._held)

    def any_job(self, sizes: list[int], tenant: str = "") -> Job:
        chance = self._chance
        gpus, cpu_milli = chance.choice(sizes), 1000 + chance.randrange(SHAPES // len(sizes))
        tenant = tenant or f"t{chance.randrange(TENANTS)}"
        return job(f"j{next(self._numbers)}", tenant=tenant, gpus=gpus, cpu_milli=cpu_milli)

    def submit(self, jobs: list[Job], expected: int) -> list[Allocation]:
        found: list[Allocation] = []
        for start in range(0, len(jobs), 500):
            requests = [AllocateRequest(job=each, queue=True) for each in jobs[start : start + 500]]
            found += [each.allocation for each in self.client.call(BatchAllocateRequest(requests=requests)).results]
        assert {each.state for each in found} == {expected}
        return found

    def release_for_the_queue(self) -> float:
        """Until a count of the fleet shows the grant, which is nearly always in the release's own commit."""
        held = self._held.pop()
        self.submit([self.any_job([1], held.job.tenant)], ALLOCATION_STATE_PENDING)
        start = time.perf_counter()
        self.client.release(held)
        seconds = time.perf_counter() - start
        while self.client.get_stats().allocated_devices < self._held_gpus:
            seconds = time.perf_counter() - start
        return seconds

    def release_and_ask(self) -> float:
        """A round whose GPU is set aside for the queue's first job has no grant, and is run again."""
        held, wanted, start = self._held.pop(), self.any_job([1]), time.perf_counter()
        self.client.release(held)
        try:
            self.client.allocate(wanted)
        except RefusedError:
            return self.release_and_ask()
        return time.perf_counter() - start


def _compare(label: str, short: Callable[[], float], long: Callable[[], float], blocks: int) -> None:
    samples: tuple[list[float], list[float]] = [], []
    for _ in range(blocks):
        for found, measure in zip(samples, (short, long), strict=True):
            found += [measure() for _ in range(ROUNDS_PER_BLOCK)]
    medians, means = ([1000 * average(each) for each in samples] for average in (statistics.median, statistics.fmean))
    ratio = medians[1] / medians[0]
    verdict = met(ratio < TARGET_RATIO)
    print(
        f"{label}: median {medians[0]:.2f} ms, and {medians[1]:.2f} ms with {PENDING} pending: {ratio:.2f} times "
        f"({means[1] / means[0]:.2f} by the means). Target under {TARGET_RATIO}: {verdict}."
    )


def _loads(stack: ExitStack, document: dict[str, list[dict[str, Any]]], limit: str) -> Iterator[Load]:
    for _ in range(2):
        server, _ = stack.enter_context(simulated(document, "--insecure"))
        client = stack.enter_context(Client(server.address, insecure=True, timeout_seconds=120))
        yield Load(client, limit, sum(node["gpus"] for node in document["nodes"]))


def main() -> None:
    blocks, document = only_option(__doc__, "--blocks", 8), trace_fleet()
    print(f"{len(document['nodes'])} nodes, {TENANTS} tenants, {SHAPES} shapes of job. {describe_machine()}")
    for node in document["nodes"]:
        node |= {"power_limit_watts": GPU_WATTS, "labels": {"site": "s"}}
    for label, limit, sizes, measure in (
        ("The next job starts, on a full fleet", "room", [1], Load.release_for_the_queue),
        ("The next job starts, with every tenant at its quota", "quota", [1], Load.release_for_the_queue),
        ("The next job starts, with the site at its power limit", "power", [1], Load.release_for_the_queue),
        ("A direct request passes larger jobs", "room", [4, 8], Load.release_and_ask),
    ):
        with ExitStack() as stack:
            short, long = _loads(stack, document, limit)
            long.submit([long.any_job(sizes) for _ in range(PENDING)], ALLOCATION_STATE_PENDING)
            _compare(label, partial(measure, short), partial(measure, long), blocks)


if __name__ == "__main__":
    main()
