"""Tenants and operators act at once and at random on real services, and the checker judges what was done."""

import asyncio
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from rackwise import FailedPreconditionError, Pool, RefusedError, Tenant, job
from rackwise.v1 import allocation_pb2 as pb
from tests.checker import check, fetch_history
from tests.deployments import Embedded
from tests.end_to_end.test_churn import FLEET, random_job

pytestmark = pytest.mark.slow


def random_quota(chance):
    quotas = {
        "gpu_milli": chance.randint(2000, 9000),
        "gpu_milli_by_model": {"H100": 3000},
        "watts": 3000,
        "memory_mib": 250_000,
    }
    return dict(chance.sample(sorted(quotas.items()), 2))


async def act(client, chance, held):
    roll = chance.random()
    if not held or (roll < 0.55 and len(held) < 12):
        wanted = random_job(chance)
        wanted.id, wanted.user = f"job-{chance.getrandbits(32)}", chance.choice("uv")
        wanted.priority, wanted.workload_class, wanted.requeue = (
            chance.randint(0, 2),
            chance.randint(1, 2),
            chance.random() < 0.3,
        )
        held.append(await client.enqueue(wanted, timeout=chance.choice([None, 0.3])))
    elif 0.55 < roll < 0.62:
        if (allocation := await client.get_allocation(chance.choice(held))).shards:
            await client.prepare_shard(allocation, node=allocation.shards[0].node)
    elif roll < 0.92:
        await client.release(held.pop(chance.randrange(len(held))), final=True)
    elif roll < 0.95:
        tenant = Tenant(name=chance.choice("xy"), quota=random_quota(chance), user_quota=random_quota(chance))
        await client.apply_tenants([tenant], resets=[{"name": tenant.name}])
    elif roll < 0.97:
        ratios = {"interactive_ratio": chance.choice([0.3, 0.9]), "internal_reserve": chance.choice([0, 0.9])}
        await client.apply_pools([Pool(name="default", **ratios)], prune=True)
        await client.report_owner_load(chance.choice([0.1, 0.9]))
    else:
        start = datetime.now(UTC) + timedelta(seconds=0.2)
        times = {"start": start, "end": start + timedelta(seconds=30), "tenant": chance.choice("xy")}
        name = f"r{chance.getrandbits(32)}"
        await client.create_reservation(name, gpus=1, model=chance.choice(["H100", "A100"]), **times)
        await asyncio.sleep(0.3)
        await client.cancel_reservation(name, tenant=times["tenant"])


async def keep_acting(client, chance):
    held = []
    for _ in range(120):
        with suppress(RefusedError, FailedPreconditionError):
            await act(client, chance, held)


async def test_a_queue_under_changing_quotas_and_reservations_breaks_no_guarantee(tmp_path):
    with Embedded(tmp_path, FLEET, reservation_lead_seconds=0) as suite:
        async with suite.async_client() as client:
            await client.apply_tenants([Tenant(name="x"), Tenant(name="y")])
            # One preemption is certain, whatever the timing of the rest.
            await client.allocate(job("low", gpus=2, models="L4", preemptible=True, grace=0))
            await (await client.allocate(job("high", models="L4", priority=1), wait=True)).release()
            await asyncio.gather(*(keep_acting(client, random.Random(seed)) for seed in range(4)))
        history = fetch_history(suite.address)

    assert check(history) == []
    allocations = [change.allocation for change in history.allocations]
    assert any(each.shards and each.HasField("queue_time") for each in allocations)
    assert {pb.END_REASON_PREEMPTED, pb.END_REASON_CANCELLED} <= {each.end_reason for each in allocations}
    assert all((history.tenants, history.reservations, history.owner_loads))
