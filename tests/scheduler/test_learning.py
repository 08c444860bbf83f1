"""What teaches the running scheduler's packing policy, and how a pool chooses another."""

import pytest

from rackwise import InvalidArgumentError, Pool, job
from rackwise.v1 import pool_pb2 as pb
from tests.scheduler.rig import node


@pytest.fixture
def rig(rig):
    """After ten jobs on the T4s, their node is the fullest, and the largest is the emptiest."""
    scarce = node("t4", 11)
    for device in scarce.devices:
        device.model = "T4"
    rig.publish(scarce, node("largest", 12))
    return rig


async def choice(rig):
    return (await rig.allocate(job("any", gpus=1), validate_only=True)).shards[0].node


async def ask_for_t4s(rig, **options):
    for index in range(10):
        await rig.allocate(job(f"j{index}", gpus=1, models=["T4"]), **options)


async def test_only_a_new_arrival_teaches_it(rig):
    fleet = rig.scheduler.state.fleet
    await ask_for_t4s(rig, validate_only=True)
    assert fleet.mixes == {}
    for _ in range(10):
        await rig.allocate(job("same", gpus=1))
    await rig.allocate(job("waits", gpus=2, nodes=3), queue=True)
    await rig.pass_time(2)
    fleet.mixes["default"].review()
    assert list(fleet.mixes["default"].weights.values()) == [3, 1]


async def test_after_a_restart_it_learns_again_from_the_jobs_that_are_there(rig):
    await ask_for_t4s(rig)
    assert await choice(rig) == "n"
    await rig.restart()
    assert await choice(rig) == "n"


async def test_a_pool_can_have_another_policy(rig):
    async def choice_under(packing):
        await rig.call(pb.ApplyPoolsRequest(pools=[Pool(name="default", packing=packing)]))
        return await choice(rig)

    await ask_for_t4s(rig)
    policies = pb.PACKING_BEST_FIT, pb.PACKING_SPREAD, pb.PACKING_FRAGMENTATION_AWARE
    assert [await choice_under(each) for each in policies] == ["t4", "largest", "n"]
    with pytest.raises(InvalidArgumentError, match="packing is 9"):
        await choice_under(9)


async def test_a_job_that_held_gpus_counts_as_one_departure(rig):
    held = [await rig.allocate(job(f"j{index}", gpus=1)) for index in range(4)]
    for allocation in (held[0], held[0], held[1]):
        await rig.release(allocation)
    (mix,) = rig.scheduler.state.fleet.mixes.values()
    mix.review()
    assert mix.turnover == 0.5
