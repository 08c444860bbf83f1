"""A question changes nothing: the same history gives the same grants, however much is asked along the way."""

import random
from contextlib import suppress

import pytest

from rackwise import RackwiseError, job
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.maintenance_pb2 import BringOnlineRequest, TakeOfflineRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest
from tests.scheduler.building import budget, racked
from tests.scheduler.rig import Rig
from tests.scheduler.tenancy import calls

TENANTS, STEPS = ("acme", "beta", "gamma"), 70
SLOW_SEEDS = range(12, 16)


def random_job(chance, name):
    terms = chance.choice([{"gpus": 1}, {"gpus": 1}, {"gpus": 2}, {"gpus": 4}, {"gpus": 8}, {"gpus": 4, "nodes": 2}])
    for likelihood, more in (
        (0.5, {"max_duration": chance.choice([60, 600, 7200])}),
        (0.1, {"priority": 1}),
        (0.3, {"preemptible": True}),
        (0.3, {"cpu_milli": 24_000}),
        (0.15, {"selector": "rack=r1"}),
        (0.15, {"gpus": 1, "compute_milli": 400}),
    ):
        terms |= more if chance.random() < likelihood else {}
    return job(name, tenant=chance.choice(TENANTS), user=chance.choice("uv"), grace=0, **terms)


def live(rig):
    return sorted(rig.scheduler.state.allocations.latest.values(), key=lambda each: each.job.id)


async def change(rig, chance, step):
    draw, node = chance.random(), chance.choice("ab")
    if draw < 0.42:
        await rig.allocate(random_job(chance, f"j{step:03}"), queue=chance.random() < 0.85)
    elif draw < 0.74 and (running := [each for each in live(rig) if each.shards]):
        await rig.release(chance.choice(running))
    elif draw < 0.78:
        await rig.pass_time(1)
    elif draw < 0.86:
        # No tick follows, so the next question is the first to see the new time.
        rig.clock.advance(chance.choice([2, 100, 4000]))
        rig.hear_from_peers()
    elif draw < 0.9:
        await rig.call(chance.choice([TakeOfflineRequest, BringOnlineRequest])(device_uuid=f"{node}-0"))
    elif draw < 0.93:
        rig.publish(budget(chance.choice([6000, 9000, 20_000])))
    elif draw < 0.96:
        await calls.set_pool(rig, interactive_ratio=chance.choice([0.2, 0.4]))
    else:
        await calls.set_tenant(rig, chance.choice(TENANTS), quota={"gpu_milli": chance.choice([8000, 12_000])})


async def ask(rig, chance):
    asked, some = random_job(chance, "question"), chance.choice(live(rig) or [None])
    questions = [
        lambda: rig.allocate(asked, validate_only=True, queue=chance.random() < 0.5),
        lambda: rig.call(pb.ExplainRequest(job=asked)),
        lambda: calls.listed(rig),
        lambda: calls.capacity(rig),
        *([lambda: rig.get(some), lambda: rig.call(pb.ExplainRequest(allocation_id=some.id))] if some else []),
    ]
    for question in chance.sample(questions, 3):
        with suppress(RackwiseError):
            await question()


async def history(folder, seed, *, with_questions):
    folder.mkdir()
    rig, chance, curiosity, states = Rig(folder), random.Random(seed), random.Random(f"questions {seed}"), []
    try:
        rig.publish(racked("a"), racked("b", rack="r2"))
        await calls.make_tenants(rig, *TENANTS)
        for step in range(STEPS):
            with suppress(RackwiseError):
                await change(rig, chance, step)
            if with_questions:
                await ask(rig, curiosity)
            states.append(
                {
                    each.job.id: (each.stays_first, [card.uuid for shard in each.shards for card in shard.devices])
                    for each in live(rig)
                }
            )
        return states, [(each.job.id, list(each.waiting.kept_nodes)) for each in await calls.listed(rig)]
    finally:
        await rig.close()


@pytest.mark.parametrize("seed", [7, 11, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW_SEEDS)])
async def test_dry_runs_explanations_and_lists_change_no_later_grant_or_order(tmp_path, seed):
    quiet, quiet_queue = await history(tmp_path / "quiet", seed, with_questions=False)
    asked, asked_queue = await history(tmp_path / "asked", seed, with_questions=True)
    for step, (expected, found) in enumerate(zip(quiet, asked, strict=True)):
        assert found == expected, f"at step {step}"
    assert asked_queue == quiet_queue
    assert any(not cards for state in quiet for _, cards in state.values()), "no job ever waited"


@pytest.mark.parametrize("restriction", ["tenant", "pool"])
async def test_a_restriction_that_is_lifted_at_once_costs_a_job_the_same_whether_or_not_anyone_looked(
    tmp_path, restriction
):
    async def order_after(folder, *, look):
        folder.mkdir()
        rig = Rig(folder)
        try:
            rig.publish(racked("a"))
            await calls.make_tenants(rig, "acme", "beta")
            await calls.take(rig, "held", 8)
            await calls.queue(rig, "older", 8, tenant="acme", user="ana")
            await calls.queue(rig, "newer", 8, tenant="beta", user="bo")
            for is_closed in (True, False):
                if restriction == "pool":
                    await calls.set_pool(rig, users=["bo"] * is_closed)
                else:
                    resets = [] if is_closed else [{"name": "acme", "path": ["suspended"]}]
                    tenant = {"name": "acme", "suspended": is_closed}
                    await rig.call(ApplyTenantsRequest(tenants=[tenant], resets=resets))
                if look:
                    await calls.listed(rig)
            return [each.job.id for each in await calls.listed(rig)]
        finally:
            await rig.close()

    assert await order_after(tmp_path / "quiet", look=False) == await order_after(tmp_path / "asked", look=True)
