"""Callers and operators act at once and at random on a small fleet, and the checker judges what the services did."""

import asyncio
import random
from collections import Counter

import pytest

from rackwise import (
    AlreadyExistsError,
    Budget,
    FailedPreconditionError,
    Job,
    PermissionDeniedError,
    Pool,
    RefusedError,
    job,
)
from rackwise.v1 import job_pb2
from tests.checker import check, fetch_history
from tests.deployments import Embedded

pytestmark = pytest.mark.slow

NODES = {"h1": 4, "h2": 4, "a1": 4, "a2": 4, "l": 2}
DOMAINS = ("rack:fra/a/r2", "pdu:fra/p1")
FLEET = {
    "nodes": [
        {
            "name": "h",
            "count": 2,
            "gpus": 4,
            "model": "H100-80GB",
            "reserved_memory_mib": 450,
            "idle_watts": 500,
            "min_power_limit_watts": 200,
            "cpu_cores": 16,
            "labels": {"site": "fra", "room": "a", "rack": "r1", "pdu": ["p1", "p2"]},
        },
        {
            "name": "a",
            "count": 2,
            "gpus": 4,
            "model": "A100-40GB",
            "host_memory_mib": 8192,
            "labels": {"site": "fra", "room": "a", "rack": "r2", "pdu": "p2"},
        },
        {"name": "l", "gpus": 2, "model": "L4", "memory_mib": 23034, "attestation": "fail"},
    ],
    "budgets": [{"domain": "rack:r1", "cap_watts": 5000, "margin_percent": 7}, {"domain": "pdu:p2", "cap_watts": 7000}],
}
POOLS = ("default", "p", "q")
SHARED_FLEET = {
    "nodes": [
        *({**group, "host_memory_mib": 150_000} for group in FLEET["nodes"]),
        *({"name": mode, "gpus": 2, "model": "A100-40GB", "mig_mode": mode} for mode in ("on", "off")),
    ],
    "pools": [
        {"name": "p", "selector": "rack=r1", "sharing_ratio": 4, "optimization": "balanced"},
        {"name": "q", "nodes": ["a2"], "sharing_ratio": 3},
    ],
}


def random_uuid(chance):
    node = chance.choice(list(NODES))
    return f"SIM-{node}-{chance.randrange(NODES[node])}"


def random_job(chance):
    name = f"job-{chance.randrange(60)}"
    if chance.random() < 0.1:
        shared = {"name": "aux", "count": 1, "sharing": {"mode": "SHARING_MODE_MPS", "compute_milli": 300}}
        return Job(id=name, requests=[{"name": "main", "count": 1, "min_memory_mib": 30_000}, shared])
    shape = chance.choice(
        [
            {"gpus": chance.randint(0, 3)},
            {"compute_milli": chance.randint(1, 999)},
            {"memory_mib": chance.randint(1, 50_000), "gpus": chance.randint(1, 2)},
            {"memory_mib": chance.randint(1, 30_000), "compute_milli": chance.randint(1, 500)},
            {"uuids": random_uuid(chance)},
            {"min_memory_mib": 41_000},
            {"nodes": 2, "keep_within": chance.choice(["", "rack", "pdu"])},
            {"gpus": 2, "power_watts": chance.randint(100, 2000)},
            {"gpus": 2, "min_gpu_watts": chance.randint(100, 400)},
            {"models": chance.sample(["h100", "A100", "L4", "A10"], 2)},
            {"selector": chance.choice(["rack=r1", "rack notin (r1,r3)", "!site", "pdu=p1", "pdu!=p1,site"])},
        ]
    )
    host = {"cpu_milli": chance.choice([1, 6000]), "host_memory_mib": chance.choice([0, 3000])}
    host["preemptible"] = chance.random() < 0.5
    external = chance.random() < 0.2 and shape != {"gpus": 0}
    return job(name, tenant=chance.choice(["x", "y"]), external=external, grace=0.05, **shape, **host)


async def act(client, chance, held):
    roll, node = chance.random(), chance.choice(list(NODES))
    target = chance.choice([{"node": node}, {"uuid": random_uuid(chance)}])
    if roll < 0.55 or not held:
        held.append((await client.allocate(random_job(chance))).allocation)
    elif roll < 0.68:
        allocation = chance.choice(held)
        await client.prepare_shard(allocation, node=chance.choice(allocation.shards).node)
    elif roll < 0.86:
        end = chance.choice([client.release, client.release, client.evict, client.force_release])
        await end(held.pop(chance.randrange(len(held))))
    elif roll < 0.88:
        await client.take_offline(**target, drain=chance.random() < 0.5)
    elif roll < 0.89:
        await client.hold_domain(chance.choice(DOMAINS), drain=chance.random() < 0.5)
    elif roll < 0.90:
        await client.mark_feed(chance.choice(["p1", "p2"]), down=True)
    elif roll < 0.95:
        for domain in DOMAINS:
            await client.unhold_domain(domain, include_future=True)
        for pdu in ("p1", "p2"):
            await client.mark_feed(pdu, down=False)
        async for mark in client.list_offline_marks():
            await client.bring_online(node=mark.node or None, uuid=mark.device_uuid or None)
    elif roll < 0.98:
        await client.apply_budgets(
            [Budget(domain="rack:fra/a/r1", cap_watts=chance.randint(2000, 7000), when_over=chance.randint(1, 3))]
        )
    else:
        await client.label_node(chance.choice(["a1", "h2"]), {"rack": chance.choice(["r1", "r2"])})


def random_pool(chance, name):
    members = {
        "default": {},
        "p": {"selector": chance.choice(["rack=r1", "rack=r2"]), "nodes": chance.sample(["l"], chance.randint(0, 1))},
        "q": {"nodes": [chance.choice(["h2", "a2"])], "device_uuids": [random_uuid(chance)]},
    }
    rare = [
        {"tenant": "x"},
        {"site": "fra"},
        {"users": ["ada"]},
        {"fixed_mig_only": True},
        {"modes": ["SHARING_MODE_MPS", "SHARING_MODE_MIG"]},
    ]
    return Pool(
        name=name,
        sharing_ratio=chance.choice([1, 2, 3, 4, 7]),
        optimization=chance.randint(0, 3),
        time_quantum_ms=chance.choice([0, 70, 250]),
        tenants_share_mps=chance.random() < 0.5,
        **members[name],
        **(chance.choice(rare) if name != "default" and chance.random() < 0.4 else {}),
    )


def random_sharing_job(chance):
    memory_mib = chance.choice([None, chance.randint(1, 40_000)])
    shape = chance.choice(
        [
            {},
            {"compute_milli": chance.randint(1, 500)},
            {"time_slice_ms": chance.randint(1, 70), "memory_mib": memory_mib},
            {"mig": chance.choice(["small", "small", "medium", "large", "full"])},
            {"mig": chance.choice(["1g.5gb", "1g.10gb", "1g.20gb", "2g.20gb", "3g.20gb", "4g.40gb"])},
            {"mig_memory_mib": chance.randint(1, 30_000)},
            {"virtual": True, "memory_mib": memory_mib},
            {"virtual": True},
        ]
    )
    owner = {"tenant": chance.choice("xy"), "user": chance.choice(["ada", "bo"]), "pool": chance.choice(POOLS)}
    return job(f"job-{chance.getrandbits(32)}", gpus=chance.choice([1, 1, 1, 2]), grace=0.05, **shape, **owner)


async def share(client, chance, held):
    roll = chance.random()
    if not held or (roll < 0.55 and len(held) < 10):
        held.append((await client.allocate(random_sharing_job(chance))).allocation)
    elif 0.55 < roll < 0.65:
        allocation = chance.choice(held)
        await client.prepare_shard(allocation, node=allocation.shards[0].node)
    elif roll < 0.88:
        end = chance.choice([client.release, client.release, client.evict, client.force_release])
        await end(held.pop(chance.randrange(len(held))))
    elif roll < 0.92:
        idle = [card.device_uuid async for card in client.list_mig_cards() if not (card.slots or card.obstacle)]
        await client.partition_device(
            chance.choice([*idle, random_uuid(chance)]), chance.choice(["small", "medium", "large", "full"])
        )
    elif roll < 0.96:
        fixed = [card.device_uuid async for card in client.list_mig_cards() if card.fixed_profile]
        await client.reset_partition(chance.choice(fixed or ["SIM-h1-0"]))
    elif roll < 0.99:
        await client.apply_pools([random_pool(chance, chance.choice(POOLS))])
    else:
        await client.label_node(chance.choice(["a1", "h2"]), {"rack": chance.choice(["r1", "r2"])})


async def churn(suite, act):
    """Returns how often each reason for a refusal was given."""
    refusals = Counter()

    async def caller(seed):
        chance, held = random.Random(seed), []
        for _ in range(300):
            try:
                await act(client, chance, held)
            except (RefusedError, AlreadyExistsError, FailedPreconditionError, PermissionDeniedError) as error:
                refusals[error.reason] += 1

    async with suite.async_client() as client:
        await asyncio.gather(*map(caller, range(4)))
    return refusals


async def test_random_work_and_maintenance_break_no_guarantee(tmp_path, database):
    with Embedded(tmp_path, FLEET, database=database) as suite:
        refusals = await churn(suite, act)
        history = fetch_history(suite.address)

    assert check(history) == []
    assert refusals["POWER_LIMIT"]
    assert history.marks
    assert {change.fact.WhichOneof("fact") for change in history.facility} == {"budget", "hold", "outage"}
    assert len({change.allocation.state for change in history.allocations}) == 4, "active, and every state after it"


async def test_random_sharing_under_changing_pools_and_layouts_breaks_no_guarantee(tmp_path, database):
    with Embedded(tmp_path, SHARED_FLEET, database=database) as suite:
        await churn(suite, share)
        history = fetch_history(suite.address)

    assert check(history) == []
    grants = [grant for change in history.allocations for shard in change.allocation.shards for grant in shard.devices]
    assert {grant.mode for grant in grants if not grant.optimization} == set(job_pb2.SharingMode.values()) - {0}
    assert {grant.mode for grant in grants if grant.optimization} >= {
        job_pb2.SHARING_MODE_MPS,
        job_pb2.SHARING_MODE_TIME_SLICE,
    }
    assert {change.event.removed for change in history.layouts} == {False, True}
    assert {change.pool.name for change in history.pools} == set(POOLS)
