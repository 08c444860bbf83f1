"""Random fleets, jobs, releases, readings, lost feeds and holds. A failure replays from the seed in its test's name."""

import os
from math import ceil

import pytest

from rackwise import Job, RefusedError
from rackwise.v1.scheduler_pb2 import GetDomainUseRequest
from tests.checker.booked_watts import wrongly_booked
from tests.checker.location import misplaced
from tests.scheduler.power_properties.fits import fits
from tests.scheduler.power_properties.world import World
from tests.scheduler.rig import Rig

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("POWER_SEEDS", "8")))
ROUNDS = 30


@pytest.fixture(params=SEEDS)
async def world(request, tmp_path):
    rig = Rig(tmp_path)
    yield World(rig, request.param)
    await rig.close()


async def test_every_decision_and_every_figure_agrees_with_the_oracle(world):
    for _ in range(ROUNDS):
        await world.change_something()
        await world.look()
        use = await assert_use_agrees(world)
        job, before = world.random_job(), (world.allocations, world.rig.journal.revision, use)
        try:
            granted = await world.rig.allocate(job)
        except RefusedError:
            await world.look()
            assert (world.allocations, world.rig.journal.revision, await assert_use_agrees(world)) == before
            await assert_refusal_is_right(world, job)
        else:
            assert_grant_is_safe(world, granted)
            assert_cap_is_the_highest(world, job, granted)
            await world.look()
    await assert_use_agrees(world)
    await world.rig.restart()
    await assert_use_agrees(world)


async def assert_use_agrees(world):
    oracle = world.oracle
    use = (await world.rig.call(GetDomainUseRequest(domains=oracle.domains()))).domains
    assert {name: use[name].used_watts for name in use} == {name: ceil(oracle.use(name)) for name in oracle.domains()}
    return use


def assert_grant_is_safe(world, granted):
    oracle, names = world.oracle, [shard.node for shard in granted.shards]
    assert len(names) == len(set(names)) == granted.job.nodes
    assert {len(shard.devices) for shard in granted.shards} == {granted.job.gpus}
    assert all(oracle.is_open(oracle.nodes[name], world.now_ns) for name in names)
    assert oracle.with_shards(granted.shards, world.now_ns).over_limit(names) == []
    assert [*misplaced(granted, _Facts(oracle)), *wrongly_booked(granted, _Facts(oracle))] == []


def assert_cap_is_the_highest(world, job, granted):
    caps = [grant.power_cap_watts for shard in granted.shards for grant in shard.devices if grant.power_cap_watts]
    if caps and len(granted.shards) == 1:
        assert fits(world.oracle, job, world.now_ns) == []
        assert fits(world.oracle, job, world.now_ns, max(caps) + 1) == []


async def assert_refusal_is_right(world, job):
    if job.nodes <= 1:
        assert fits(world.oracle, job, world.now_ns, job.min_gpu_watts) == []
    if job.spread_group:
        ungrouped = Job.FromString(job.SerializeToString())
        ungrouped.spread_group = ""
        with pytest.raises(RefusedError):
            await world.rig.allocate(ungrouped, validate_only=True)


class _Facts:
    """The oracle's facts, as the checker's rules take them."""

    def __init__(self, oracle):
        self.nodes, self.holds, self.outages = oracle.nodes, oracle.holds, dict.fromkeys(oracle.down)
        self.budgets = {}  # The rules read them only to find shared power, and none of these shares it.

    def device(self, node, uuid):
        return next(card for card in self.nodes[node].devices if card.uuid == uuid)
