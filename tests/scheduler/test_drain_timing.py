"""A planned drain finds its domain empty, and no drain waits for a spread group for ever."""

import random
from contextlib import suppress

import pytest

from rackwise import RefusedError
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1.maintenance_pb2 import BringOnlineRequest, TakeOfflineRequest
from rackwise.v1.power_pb2 import Hold
from tests.scheduler.building import RACK, racked, states_of
from tests.scheduler.rig import Rig
from tests.scheduler.tenancy.calls import HOUR, find, free, in_state, queue, refused, reserve, skip, take

PACING = 600


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.publish(racked("a", 2))
    yield rig
    await rig.close()


def drain(rig, start=None, end=None, domain=RACK, **fields):
    def after(seconds):
        return None if seconds is None else timestamp(rig.clock.now_ns() + seconds * 10**9)

    times = {"create_time": after(0), "start_time": after(start), "end_time": after(end)}
    rig.publish(hold := Hold(domain=domain, drain=True, reason="new PDU", **times, **fields))
    return hold


async def test_a_job_that_a_drain_would_cut_short_goes_elsewhere_or_waits(rig):
    rig.publish(racked("b", 2, rack="r2"))
    drain(rig, HOUR, 2 * HOUR)
    assert (await take(rig, "first", 2, max_duration=8 * HOUR)).shards[0].node == "b"
    assert "rack:r1, which is to be drained by" in (await refused(rig, max_duration=8 * HOUR)).message
    await queue(rig, "long", max_duration=8 * HOUR)
    assert (await take(rig, "short", max_duration=HOUR - 30, grace=30)).shards[0].node == "a"
    await skip(rig, HOUR - 30)
    assert (await find(rig, "short")).end_message == "it reached its max_duration"
    await skip(rig, HOUR + 31)
    assert (await find(rig, "long")).shards[0].node == "a"


async def test_a_job_with_no_end_goes_there_last_and_is_told(rig):
    rig.publish(racked("b", 1, rack="r2"), racked("c", 4, rack="r3"))
    hold = drain(rig, HOUR)
    drain(rig, 2 * HOUR, domain="rack:r2")
    grants = [await take(rig, f"j{index}") for index in range(6)]
    assert [each.shards[0].node for each in grants] == list("ccccba")
    assert "rack:r1 is to be drained by" in grants[5].explanation.notes[0]
    await rig.pass_time(0.5)
    assert "(new PDU), so the job is told to stop by" in (await find(rig, "j5")).alerts[0]
    assert not (await find(rig, "j0")).alerts
    rig.publish(hold, removed=True)
    await skip(rig, HOUR)
    assert (not (await find(rig, "j5")).alerts, states_of(rig)["j5"]) == (True, "active")


async def test_a_long_job_in_the_queue_does_not_hide_one_with_no_end(rig):
    await take(rig, "busy", 2)
    drain(rig, HOUR)
    await queue(rig, "long", max_duration=8 * HOUR)
    await queue(rig, "endless")
    await free(rig, "busy")
    assert states_of(rig) == {"long": "pending", "endless": "active"}


@pytest.mark.parametrize(("fields", "grace"), [({}, 100), ({"grace": {"seconds": 600}}, 600)])
async def test_the_rack_is_empty_at_the_start_and_its_jobs_had_their_grace(rig, fields, grace):
    await take(rig, "j", grace=100)
    drain(rig, HOUR, **fields)
    await rig.restart()
    await skip(rig, HOUR - grace - 2)
    assert states_of(rig) == {"j": "active"}
    await rig.pass_time(1)
    assert (await find(rig, "j")).eviction_deadline.ToNanoseconds() == rig.clock.now_ns() + grace * 10**9
    assert (await refused(rig, grace=100)).reason == "DRAIN_PLANNED"
    await skip(rig, grace)
    assert states_of(rig) == {}


async def test_short_notice_takes_nothing_from_a_jobs_grace(rig):
    await take(rig, "j", grace=100)
    drain(rig, 10)
    assert (await find(rig, "j")).eviction_deadline.ToNanoseconds() == rig.clock.now_ns() + 100 * 10**9


async def test_a_group_leaves_one_by_one_ahead_of_a_planned_drain_and_is_gone_at_the_start(rig):
    rig.publish(racked("a", 3))
    group = {"spread_group": "g", "min_available": 2}
    for name in "xyz":
        await take(rig, name, **group)
    rig.publish(racked("b", rack="r2"))
    drain(rig, HOUR)
    await skip(rig, HOUR - PACING)
    assert in_state(rig, "active") == {"y", "z"}
    await take(rig, "new", **group)
    await rig.pass_time(0.5)
    assert in_state(rig, "active") == {"z", "new"}
    await skip(rig, PACING - 1)
    assert states_of(rig) == {"new": "active"}


@pytest.mark.parametrize("by_hold", [True, False])
async def test_a_lone_job_with_min_available_is_told_at_once_and_goes_at_the_deadline(rig, by_hold):
    await take(rig, "lone", spread_group="g", min_available=1, grace=30)
    if by_hold:
        drain(rig)
    else:
        await rig.call(TakeOfflineRequest(node="a", drain=True))
    (alert,) = (await find(rig, "lone")).alerts
    assert "is being drained" in alert
    await skip(rig, PACING - 1)
    await rig.restart()
    await rig.pass_time(0.5)
    assert ((await find(rig, "lone")).alerts, states_of(rig)) == ([alert], {"lone": "active"})
    await rig.pass_time(1)
    assert ((await find(rig, "lone")).alerts, states_of(rig)) == ([], {"lone": "evicting"})


async def test_a_lone_job_cannot_wait_out_a_short_drain(rig):
    await take(rig, "lone", spread_group="g", min_available=1)
    drain(rig, end=120)
    await skip(rig, 60)
    assert states_of(rig) == {}


async def test_pacing_is_timed_from_the_drain_and_its_notice_ends_with_it(rig):
    await take(rig, "lone", spread_group="g", min_available=1)
    await rig.call(TakeOfflineRequest(node="a", keep_jobs=True))
    await skip(rig, HOUR)
    await rig.call(TakeOfflineRequest(node="a", drain=True))
    await rig.pass_time(1)
    await rig.call(BringOnlineRequest(node="a"))
    await skip(rig, HOUR)
    assert ((await find(rig, "lone")).alerts, states_of(rig)) == ([], {"lone": "active"})


async def test_a_reservation_avoids_a_rack_that_is_drained_meanwhile(rig):
    rig.publish(racked("b", 2, rack="r2"))
    drain(rig, HOUR)
    assert (await reserve(rig, "r", 2, 0, 2 * HOUR, tenant="default")).device_uuids == ["b-0", "b-1"]


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_arrives_before_a_planned_drain_is_gone_when_it_starts(rig, seed):
    chance = random.Random(seed)
    rig.publish(racked("a", 16), racked("b", 4, rack="r2"))
    drain(rig, 40)
    for step in range(40):
        terms = {"grace": chance.choice([0, 5, 20]), "max_duration": chance.choice([None, 3, 15, 60])}
        with suppress(RefusedError):
            group = {"spread_group": "g", "min_available": 3} if chance.random() < 0.3 else {}
            await chance.choice([take, queue])(rig, f"j{step}", nodes=chance.choice([1, 1, 2]), **terms, **group)
        await rig.pass_time(1)
    assert not rig.scheduler.state.bookings.ids_in(RACK)
