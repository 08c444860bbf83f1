import pytest

from rackwise import AlreadyExistsError, InvalidArgumentError, RefusedError
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1 import device_pb2, reservation_pb2
from tests.scheduler.building import states_of
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import (
    HOUR,
    claim,
    free,
    in_state,
    of_model,
    queue,
    refused,
    reserve,
    reset,
    skip,
    take,
)


async def stored(rig):
    return (await rig.call(reservation_pb2.ListReservationsRequest(include_past=True))).reservations


async def test_four_of_eight_are_lent_until_the_start_and_free_by_then(rig):
    made = await reserve(rig, "evening", 4, 2 * HOUR, 4 * HOUR)
    assert (made.model, made.state) == ("NVIDIA H100 80GB HBM3", reservation_pb2.RESERVATION_STATE_SCHEDULED)
    await take(rig, "open-ended", 4)
    error = await refused(rig)
    assert (error.reason, "acme" in error.message) == ("GPUS_RESERVED", False)
    await refused(rig, max_duration=2 * HOUR)
    await take(rig, "ends in time", 2, max_duration=2 * HOUR - 30)
    borrower = await take(rig, "preemptible", 2, preemptible=True, grace=600, requeue=True)
    assert "evicted in time" in borrower.explanation.notes[0]
    await rig.restart()
    await skip(rig, 2 * HOUR - 632)
    assert not in_state(rig, "evicting")
    await rig.pass_time(2)
    assert (await rig.get(borrower)).end_reason == pb.END_REASON_RESERVED
    await skip(rig, 600)
    assert states_of(rig) == {"open-ended": "active", "preemptible": "pending"}
    await skip(rig, 30)
    own = await take(rig, "own", 4, tenant="acme")
    assert sorted(card.uuid for card in own.shards[0].devices) == made.device_uuids
    await free(rig, "own", tenant="acme")
    await skip(rig, 2 * HOUR)
    assert states_of(rig)["preemptible"] == "active"
    assert (await stored(rig))[0].state == reservation_pb2.RESERVATION_STATE_ENDED


async def test_an_overlapping_five_is_refused_and_one_that_only_touches_is_not(rig):
    await reserve(rig, "first", 4, HOUR, 3 * HOUR)
    with pytest.raises(RefusedError, match=r"needs 5 .* only 4") as caught:
        await reserve(rig, "overlapping", 5, 2 * HOUR, 4 * HOUR, tenant="other")
    assert caught.value.reason == "TOO_FEW_TO_RESERVE"
    await reserve(rig, "after", 4, 3 * HOUR, 5 * HOUR, tenant="other")
    await reserve(rig, "across-both", 4, HOUR, 5 * HOUR, tenant="third")


async def test_cards_that_need_not_be_free_in_time_are_not_promised(rig):
    await take(rig, "endless", 2)
    await take(rig, "bounded", 2, max_duration=HOUR - 30)
    await take(rig, "slow to stop", 2, preemptible=True, grace=HOUR)
    with pytest.raises(RefusedError, match="only 4"):
        await reserve(rig, "r", 5, HOUR, 2 * HOUR)


async def test_a_tenant_uses_its_own_cards_first_and_leaves_them_for_the_next_tenant(rig):
    rig.publish(node("small", 1))
    first = await reserve(rig, "first", 8, 0, HOUR)
    await reserve(rig, "second", 8, HOUR, 2 * HOUR, tenant="other")
    assert (await take(rig, "open-ended", tenant="acme")).shards[0].devices[0].uuid in first.device_uuids
    await skip(rig, HOUR - 29)
    assert states_of(rig) == {}


async def test_a_card_that_fails_is_replaced_or_reported(rig):
    await reserve(rig, "r", 7, HOUR, 2 * HOUR)
    host = node("n", 8)
    host.devices[0].health = host.devices[1].health = device_pb2.HEALTH_QUARANTINED
    rig.publish(host)
    await rig.pass_time(6)
    (found,) = await stored(rig)
    assert (found.device_uuids, found.lost_device_uuids) == ([f"n-{index}" for index in range(1, 8)], ["n-1"])


async def test_asking_twice_makes_one_and_cancelling_wakes_the_queue(rig):
    made = await reserve(rig, "r", 8, 0, HOUR)
    assert await reserve(rig, "r", 8, 0, HOUR) == made
    with pytest.raises(AlreadyExistsError):
        await reserve(rig, "r", 7, 0, HOUR)
    assert (await queue(rig, "j")).waiting.reason == "GPUS_RESERVED"
    for _ in range(2):
        await rig.call(reservation_pb2.CancelReservationRequest(tenant="acme", id="r"))
    await rig.pass_time(0.5)
    assert states_of(rig) == {"j": "active"}


@pytest.mark.parametrize(
    ("asked", "problem"),
    [
        ({"gpus": 0}, "gpus is 0"),
        ({"start_seconds": -HOUR}, "has passed"),
        ({"end_seconds": 60}, "after the start"),
        ({"end_seconds": 10**9}, "three years"),
        ({"end_seconds": 10**11}, "valid time"),
        ({"model": ""}, "is required"),
        ({"model": "NVIDIA"}, "choose NVIDIA H100 80GB HBM3 or NVIDIA L4"),
    ],
)
async def test_a_wrong_reservation_says_why(rig, asked, problem):
    rig.publish(of_model("small", 1, "NVIDIA L4"))
    with pytest.raises(InvalidArgumentError, match=problem):
        await reserve(rig, "r", **{"gpus": 1, "start_seconds": 60, "end_seconds": HOUR} | asked)


async def test_a_job_larger_than_its_reservation_includes_it(rig):
    rig.publish(node("a", 8), node("b", 8))
    await take(rig, "on a", uuids="a-0", max_duration=5)
    await take(rig, "on b", uuids="b-0", max_duration=5)
    await reserve(rig, "r", 8, 0, HOUR)
    await skip(rig, 6)
    assert [shard.node for shard in (await take(rig, "gang", 8, nodes=2, tenant="acme")).shards] == ["n", "a"]


@pytest.mark.parametrize("trouble", ["foreign process", "failed reset"])
async def test_a_card_that_will_not_be_free_is_replaced(rig, trouble):
    await reserve(rig, "r", 4, HOUR, 2 * HOUR)
    await rig.pass_time(6)
    if trouble == "foreign process":
        (host := node("n", 8)).devices[0].foreign_use.processes = 1
        rig.publish(host)
    else:
        await claim(rig, borrower := await take(rig, "borrower", uuids="n-0", preemptible=True))
        await free(rig, "borrower")
        await reset(rig, borrower, "a process will not end")
    await rig.pass_time(6)
    assert (await stored(rig))[0].device_uuids == ["n-1", "n-2", "n-3", "n-4"]


async def test_a_borrower_gets_its_grace_though_inventory_is_out_of_reach(rig):
    await reserve(rig, "r", 8, HOUR, 2 * HOUR)
    await take(rig, "borrower", preemptible=True, grace=300)
    rig.unreachable.add("inventory")
    await skip(rig, HOUR - 330)
    assert states_of(rig) == {"borrower": "evicting"}
