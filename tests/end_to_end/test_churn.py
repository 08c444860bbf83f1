"""Callers and operators act at once and at random on a small fleet, and the checker judges what the services did."""

import asyncio
import random
from collections import Counter

from rackwise import AlreadyExistsError, Budget, FailedPreconditionError, Job, RefusedError, job
from tests.checker import check, fetch_history
from tests.deployments import Embedded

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
    target = chance.choice([{"node": node}, {"device": random_uuid(chance)}])
    if roll < 0.55 or not held:
        held.append((await client.allocate(random_job(chance))).allocation)
    elif roll < 0.68:
        allocation = chance.choice(held)
        await client.prepare(allocation, node=chance.choice(allocation.shards).node)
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
            await client.unhold_domain(domain)
        for pdu in ("p1", "p2"):
            await client.mark_feed(pdu, down=False)
        async for mark in client.list_offline_marks():
            await client.bring_online(node=mark.node or None, device=mark.device_uuid or None)
    elif roll < 0.98:
        await client.apply_budgets(
            [Budget(domain="rack:fra/a/r1", cap_watts=chance.randint(2000, 7000), when_over=chance.randint(1, 3))]
        )
    else:
        await client.label_node(chance.choice(["a1", "h2"]), {"rack": chance.choice(["r1", "r2"])})


async def test_random_work_and_maintenance_break_no_guarantee(tmp_path):
    refusals = Counter()

    async def caller(seed):
        chance, held = random.Random(seed), []
        for _ in range(300):
            try:
                await act(client, chance, held)
            except (RefusedError, AlreadyExistsError, FailedPreconditionError) as error:
                refusals[error.reason] += 1

    with Embedded(tmp_path, FLEET) as suite:
        async with suite.async_client() as client:
            await asyncio.gather(*map(caller, range(4)))
        history = fetch_history(suite.address)

    assert check(history) == []
    assert refusals["POWER_LIMIT"]
    assert history.marks
    assert {change.fact.WhichOneof("fact") for change in history.facility} == {"budget", "hold", "outage"}
    assert len({change.allocation.state for change in history.allocations}) == 4, "active, and every state after it"
