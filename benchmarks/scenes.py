"""Large jobs and busy fleets. Each scene sets itself up, yields, and then does what could stall the scheduler.

What it yields has the fields of the one-GPU job that is timed beside it.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from benchmarks.staged import GPU_WATTS, GPUS, NODES_IN_A_RACK, PROBER, SITE, Stage, budget
from rackwise import Allocation, Guarantee, Job, Quota, RefusedError, Tenant
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE as ACTIVE
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_EVICTING as EVICTING
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_PENDING as PENDING
from rackwise.v1.assignment_pb2 import ClaimShardRequest, ReportAssignmentRequest
from rackwise.v1.facility_pb2 import FacilityFact
from rackwise.v1.pool_pb2 import ApplyPoolsRequest, Pool
from rackwise.v1.power_pb2 import OVER_BUDGET_ACTION_EVICT, Hold
from rackwise.v1.queue_pb2 import ListQueueRequest
from rackwise.v1.reservation_pb2 import CreateReservationRequest, Reservation
from rackwise.v1.scheduler_pb2 import GetAllocationRequest, GetDomainUseRequest, ReleaseRequest

Scene = Callable[[Stage], AsyncIterator[dict[str, Any]]]

_HOUR = {"seconds": 3600}
_DAY_SECONDS, _LONGEST_SECONDS = 86_400, 300


async def _until(holds: Callable[[], Awaitable[object]]) -> None:
    async with asyncio.timeout(_LONGEST_SECONDS):
        while not await holds():
            await asyncio.sleep(0.25)


async def _is_in(stage: Stage, allocation: Allocation, state: int) -> bool:
    return bool((await stage.client.call(GetAllocationRequest(allocation_id=allocation.id))).allocation.state == state)


async def _all_nodes(stage: Stage, name: str, requests: list[Any]) -> None:
    call = stage.method(f"rackwise.v1.AssignmentService/{name}")
    await asyncio.gather(*(call(each.SerializeToString()) for each in requests))


async def _claim(stage: Stage, held: Allocation) -> None:
    await _all_nodes(
        stage, "ClaimShard", [ClaimShardRequest(node=each.node, allocation_id=held.id) for each in held.shards]
    )


async def claims(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    await stage.add_nodes(1024)
    yield {}
    await _claim(stage, *await stage.ask([stage.job(nodes=512, gpus=GPUS)]))


async def release(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    await stage.add_nodes(1024)
    (held,) = await stage.ask([stage.job(nodes=256, gpus=GPUS)])
    await _claim(stage, held)
    yield {}
    generation = (await stage.client.call(ReleaseRequest(allocation_id=held.id))).allocation.revision
    report = partial(ReportAssignmentRequest, generation=generation, resets=[{"allocation_id": held.id}])
    await _all_nodes(stage, "ReportAssignment", [report(node=each.node) for each in held.shards])
    assert (await stage.client.get_stats()).allocations < 2


async def _hold_part_of(stage: Stage, nodes: int) -> None:
    """A job takes most of each node's CPU, so no two share one, and seven GPUs stay free beside it."""
    await stage.ask(stage.job(cpu_milli=40_000) for _ in range(nodes))


async def gang_waits(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    await stage.add_nodes(1024)
    await _hold_part_of(stage, 600)
    yield {}
    await stage.ask([stage.job(nodes=512, gpus=GPUS)], PENDING)
    await asyncio.sleep(6)


async def selectors_wait(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    await stage.add_nodes(2048)
    await _hold_part_of(stage, 2048)
    await stage.ask((stage.job(gpus=GPUS, selector=f"slot=s{index}") for index in range(2000)), PENDING)
    yield {}
    await asyncio.sleep(6)


async def preemption(victims: int, stage: Stage) -> AsyncIterator[dict[str, Any]]:
    nodes = victims // GPUS
    await stage.add_nodes(nodes + NODES_IN_A_RACK)
    await stage.ask(stage.job(selector="rack=r0", cpu_milli=40_000) for _ in range(NODES_IN_A_RACK))
    await stage.ask(stage.job(selector="rack!=r0", preemptible=True, grace={"seconds": 1}) for _ in range(victims))
    yield {"selector": "rack=r0", "priority": 2}
    (gang,) = await stage.ask([stage.job(nodes=nodes, gpus=GPUS, priority=1)], PENDING)
    await _until(partial(_is_in, stage, gang, ACTIVE))


async def guarantees(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    """Half of 50 tenants hold all 8,192 GPUs, and have 20,000 more jobs waiting. Then the others want theirs."""
    nodes, names = 1024, [f"t{index}" for index in range(50)]
    await stage.add_nodes(nodes + NODES_IN_A_RACK)
    tenants = [Tenant(name=name, guarantees=[Guarantee(name="default", gpu_milli=160_000)]) for name in names]
    await stage.client.apply_tenants([*tenants, Tenant(name=PROBER)])
    job = partial(stage.job, selector="rack!=r0", preemptible=True, grace={"seconds": 1})
    await stage.ask(job(tenant=names[index // GPUS % 25]) for index in range(nodes * GPUS))
    await stage.ask((job(tenant=names[index % 25]) for index in range(20_000)), PENDING)
    yield {"selector": "rack=r0"}
    owed = [job(tenant=names[-1], nodes=16, gpus=GPUS), *(job(tenant=name) for name in names[25:-1] * 8)]
    for allocation in [await stage.client.enqueue(each) for each in owed]:
        await _until(partial(_is_in, stage, allocation, ACTIVE))


async def spread_group(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    await stage.add_nodes(1024)
    member = {"tenant": "prober", "spread_group": "g", "min_available": 4100}
    await stage.ask(stage.job(**member) for _ in range(4000))
    yield {"spread_group": "g"}
    await stage.tell(*(_drain(f"rack:s/r{index}") for index in range(64)))
    await asyncio.sleep(6)
    use = await stage.client.call(GetDomainUseRequest(domains=["rack:s/r0"]))
    assert use.domains["rack:s/r0"].drain.waiting


def _drain(domain: str) -> FacilityFact:
    return FacilityFact(hold=Hold(domain=domain, drain=True, create_time={"seconds": int(time.time())}))


async def _site_of_8000(stage: Stage) -> list[Allocation]:
    await stage.add_nodes(1000 + NODES_IN_A_RACK, site=lambda index: "s" if index < 1000 else "other")
    return await stage.ask(stage.job(selector="site=s", preemptible=True, grace=_HOUR) for _ in range(8000))


async def site_drained(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    held = await _site_of_8000(stage)
    yield {}
    await stage.tell(_drain(SITE))
    await _until(partial(_is_in, stage, held[-1], EVICTING))


async def budget_halved(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    held, cut = await _site_of_8000(stage), partial(budget, SITE, when_over=OVER_BUDGET_ACTION_EVICT)
    await stage.tell(cut(8000 * GPU_WATTS))
    yield {}
    await stage.tell(cut(4000 * GPU_WATTS))
    await _until(partial(_is_in, stage, held[4000], EVICTING))  # The newest go first.
    assert await _is_in(stage, held[3999], ACTIVE)


async def pool_changes(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    await stage.add_nodes(4096)
    pools = [Pool(name=f"p{index}", selector=f"slot=s{index}") for index in range(1000)]
    await stage.client.call(ApplyPoolsRequest(pools=pools))
    await stage.ask(stage.job(pool=pool.name) for pool in pools)
    yield {}
    for index in range(6):
        await stage.client.call(ApplyPoolsRequest(pools=[Pool(name="p0", selector=f"slot in (s0,s{2000 + index})")]))
        await asyncio.sleep(1)


async def _reserve(stage: Stage, count: int, tenants: int) -> None:
    for index in range(count):
        start = int(time.time()) + 3600 + 60 * index
        times = {"start_time": {"seconds": start}, "end_time": {"seconds": start + _DAY_SECONDS}}
        asked = Reservation(id=f"r{index}", tenant=f"t{index % tenants}", gpus=GPUS, model="H100", **times)
        await stage.client.call(CreateReservationRequest(reservation=asked))


async def reservations(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    await stage.add_nodes(1024)
    await stage.add_budgets(1024)
    await _reserve(stage, 813, 50)
    yield {}
    await asyncio.sleep(6)


async def busy_fleet(stage: Stage) -> AsyncIterator[dict[str, Any]]:
    """Nine GPUs in ten are held. The rest are reserved, set aside for the gang, or too scattered for what waits."""
    nodes, tenants, chance = 4096, 50, random.Random(0)
    await stage.add_nodes(nodes)
    await stage.add_budgets(nodes)
    names = [f"t{index}" for index in range(tenants)]
    quota = Quota(gpu_milli=1000 * nodes * GPUS // 2)
    await stage.client.apply_tenants(Tenant(name=name, quota=quota) for name in (*names, "prober", "default"))

    def any_job(least_seconds: int = 7200, **fields: Any) -> Job:
        seconds = least_seconds + chance.randrange(_DAY_SECONDS - 7200)
        return stage.job(tenant=chance.choice(names), max_duration={"seconds": seconds}, **fields)

    await _reserve(stage, 200, tenants)
    await stage.ask(stage.job(tenant="t0", spread_group="g", min_available=2000) for _ in range(2000))
    while (held := (await stage.client.get_stats()).allocated_devices) < 0.9 * nodes * GPUS:
        await stage.ask(any_job(gpus=2) for _ in range(min(2000, int(0.9 * nodes * GPUS - held) // 2 + 1)))
    await stage.ask([stage.job(tenant="t1", nodes=1024, gpus=GPUS, priority=1)], PENDING)
    shapes = [{"gpus": gpus, "cpu_milli": 1000 + 100 * step} for gpus in (7, GPUS) for step in range(250)]
    for name in names:  # Each tenant first fills the nodes that are reserved for it, which only its jobs may have.
        with suppress(RefusedError):
            while await stage.client.allocate(stage.job(tenant=name, gpus=GPUS - 1)):
                pass
    await stage.ask((any_job(2 * _DAY_SECONDS, **chance.choice(shapes)) for _ in range(50_000)), PENDING)
    yield {"preemptible": True}
    await stage.tell(*(_drain(f"rack:s/r{index}") for index in range(16)))
    await stage.client.call(ListQueueRequest(page_size=100))
    await asyncio.sleep(20)


SCENES: dict[str, tuple[str, Scene]] = {
    "claims": ("A 512-node job is granted, and its nodes all claim", claims),
    "release": ("A claimed 256-node job is released", release),
    "gang": ("A 512-node job waits, on 1,024 nodes", gang_waits),
    "selectors": ("2,000 jobs with different selectors wait", selectors_wait),
    "preemption": ("A gang preempts 4,096 jobs", partial(preemption, 4096)),
    "large-preemption": ("A gang preempts 16,384 jobs", partial(preemption, 16_384)),
    "guarantees": ("25 tenants take 320 GPUs back from borrowers", guarantees),
    "spread": ("A drain waits on a spread group of 4,000", spread_group),
    "drain": ("A site with 8,000 jobs is drained", site_drained),
    "budget": ("Its budget is halved", budget_halved),
    "pools": ("One of 1,000 selector pools changes", pool_changes),
    "reservations": ("813 reservations", reservations),
    "busy": ("The busy fleet", busy_fleet),
}
