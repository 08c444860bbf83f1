"""A reservation sets aside its cards' watts."""

import random
from contextlib import suppress

import pytest

from rackwise import RefusedError
from tests.scheduler.building import budget, racked, states_of, use_of
from tests.scheduler.tenancy.calls import HOUR, free, queue, refused, reserve, set_tenant, skip, take

NODE_WATTS = 8 * 700


@pytest.fixture(autouse=True)
async def _two_nodes_with_watts_for_one(rig):
    rig.publish(racked("n"), racked("m"), budget(NODE_WATTS))
    await set_tenant(rig)


@pytest.mark.parametrize("start", [0, HOUR])
async def test_another_tenant_cannot_take_the_watts_of_eight_reserved_gpus(rig, start):
    await reserve(rig, "r", 8, start, 2 * HOUR)
    error = await refused(rig)
    assert (error.reason, "set aside for reservations" in error.message) == ("POWER_LIMIT", True)
    await queue(rig, "waits")
    assert (await use_of(rig)).used_watts == 0
    await skip(rig, HOUR)
    await take(rig, "own", 8, tenant="acme")
    await free(rig, "own", tenant="acme")
    await skip(rig, HOUR + 1)
    assert states_of(rig) == {"waits": "active"}


async def test_a_job_goes_to_a_rack_whose_watts_are_not_reserved(rig):
    await reserve(rig, "r", 8, HOUR, 2 * HOUR)
    rig.publish(racked("z", rack="r2"))
    assert (await take(rig, "j", 8)).shards[0].node == "z"


async def test_the_watts_are_lent_to_a_job_that_ends_in_time_or_is_evicted_with_the_cards(rig):
    cards = (await reserve(rig, "r", 8, HOUR, 2 * HOUR)).device_uuids
    other = "n" if "m-0" in cards else "m"
    await take(rig, "short", 4, max_duration=60, uuids=[f"{other}-{index}" for index in range(4)])
    await free(rig, "short")
    await take(rig, "cpu", 0, cpu_milli=32_000, selector="rack=r1")
    borrower = await take(rig, "borrower", 8, preemptible=True)
    assert [each.uuid for each in borrower.shards[0].devices] == cards
    await skip(rig, HOUR)
    await take(rig, "own", 8, tenant="acme")


async def test_cards_are_not_reserved_without_their_watts(rig):
    await take(rig, "stays", 2)
    await take(rig, "leaves", 2, max_duration=60)
    with pytest.raises(RefusedError, match=r"only 6 can be free.*short of power"):
        await reserve(rig, "r", 8, HOUR, 2 * HOUR)
    await reserve(rig, "r", 4, HOUR, 2 * HOUR)
    with pytest.raises(RefusedError, match="only 2 can be free"):
        await reserve(rig, "more", 4, HOUR, 2 * HOUR)
    await reserve(rig, "tomorrow", 6, 24 * HOUR, 25 * HOUR)


@pytest.mark.parametrize("seed", range(6))
async def test_whatever_others_were_granted_a_reservation_can_be_used(rig, seed):
    chance = random.Random(seed)
    rig.publish(racked("p", rack="r2", pdu="a,b"), racked("q", rack="r3", pdu="a,b"), budget(5000, "pdu:a"))
    cards, at = [], chance.randrange(8)
    for step in range(24):
        with suppress(RefusedError):
            if step == at:
                cards = (await reserve(rig, "r", chance.randint(1, 9), HOUR, 2 * HOUR)).device_uuids
            terms = chance.choice([{}, {"preemptible": True}, {"max_duration": 60}, {"compute_milli": 300}])
            await take(rig, f"j{step}", chance.choice([1, 1, 2]), nodes=chance.choice([1, 1, 2]), **terms)
    await skip(rig, HOUR)
    for uuid in cards:
        await take(rig, uuid, uuids=uuid, tenant="acme")
