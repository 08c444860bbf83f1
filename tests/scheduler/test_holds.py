"""Holds, drains and feeds that are down."""

import pytest
from google.protobuf.duration_pb2 import Duration

from rackwise import RefusedError, job
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1.maintenance_pb2 import TakeOfflineRequest
from rackwise.v1.power_pb2 import DrainProgress, FeedOutage, Hold
from rackwise.v1.scheduler_pb2 import WatchAllocationsRequest
from tests.scheduler.building import RACK, racked, states_of, use_of


async def reason_for(rig, asked):
    try:
        await rig.allocate(asked, validate_only=True)
    except RefusedError as error:
        return error.reason
    return None


async def test_a_hold_keeps_new_work_out_and_leaves_the_old(rig):
    rig.publish(racked("a"))
    await rig.allocate(job("old", gpus=4))
    rig.publish(hold := Hold(domain=RACK, reason="new PDU"))
    with pytest.raises(RefusedError, match=r"node a is in rack:r1, which is on hold \(new PDU\)"):
        await rig.allocate(job("new", gpus=4))
    await rig.pass_time(60)
    rig.publish(hold, removed=True)
    await rig.allocate(job("new", gpus=4))
    assert states_of(rig) == {"old": "active", "new": "active"}


async def test_a_hold_begins_and_ends_on_time_even_between_ticks(rig):
    now_ns = rig.clock.now_ns()
    rig.publish(
        racked("a"), Hold(domain=RACK, start_time=timestamp(now_ns + 4 * 10**9), end_time=timestamp(now_ns + 8 * 10**9))
    )
    seen = []
    for _ in range(3):
        seen.append(await reason_for(rig, job("j", gpus=4)))
        rig.clock.advance(4)
    assert seen == [None, "DOMAIN_HELD", None]


async def test_a_hold_that_a_wrong_clock_skipped_is_kept_once_the_clock_is_right(rig):
    now_ns = rig.clock.now_ns()
    rig.publish(
        racked("a"), Hold(domain=RACK, start_time=timestamp(now_ns + 4 * 10**9), end_time=timestamp(now_ns + 8 * 10**9))
    )
    seen = []
    for jump_seconds in (3600, -3595, -5, 5):
        rig.clock.wall_offset_ns += jump_seconds * 10**9
        seen.append(await reason_for(rig, job("j", gpus=4)))
    assert seen == [None, "DOMAIN_HELD", None, "DOMAIN_HELD"]


async def test_a_drain_tells_holders_on_their_watch_and_takes_a_gang_whole(rig):
    rig.publish(racked("a"), racked("b", rack="r2"))
    await rig.allocate(job("gang", gpus=8, nodes=2))
    rig.publish(Hold(domain=RACK, drain=True, reason="leak", grace=Duration(seconds=5)))
    await rig.journal.settled()
    (snapshot,) = await rig.server.read(WatchAllocationsRequest(job_id="gang"))
    told = snapshot.changes[0].allocation
    assert (told.state, told.end_message) == (states.ALLOCATION_STATE_EVICTING, "rack:r1 is being drained: leak")
    assert told.eviction_deadline == timestamp(rig.clock.now_ns() + 5 * 10**9)
    await rig.pass_time(5)
    assert (states_of(rig), (await use_of(rig, "rack:r2")).used_watts) == ({}, 0)


@pytest.mark.parametrize("by_hold", [True, False])
async def test_min_available_paces_a_drain_until_replacements_are_up(rig, by_hold):
    def replica(name):
        return job(name, spread_group="model", min_available=2, selector="rack", grace=0)

    rig.publish(racked("a"))
    for index in range(3):
        await rig.allocate(replica(f"old{index}"))
    rig.publish(racked("b", rack="r2"))
    if by_hold:
        rig.publish(Hold(domain=RACK, drain=True))
        assert (await use_of(rig)).drain == DrainProgress(waiting=2)
    else:
        await rig.call(TakeOfflineRequest(node="a", drain=True))
    await rig.restart()
    await rig.pass_time(60)
    assert set(states_of(rig)) == {"old1", "old2"}
    await rig.allocate(job("another tenant's", tenant="other", spread_group="model"), allowed_nodes=["n"])
    for index in range(2):
        await rig.allocate(replica(f"new{index}"))
        await rig.pass_time(0.5)
    assert set(states_of(rig)) == {"new0", "new1", "another tenant's"}


async def test_a_feed_that_is_down_evicts_only_what_loses_power(rig):
    rig.publish(racked("dual", pdu="p1,p2"), racked("single", pdu="p1"))
    for name in ("dual", "single"):
        await rig.allocate(job(name, gpus=4, spread_group="g", min_available=2), allowed_nodes=[name])
    rig.publish(outage := FeedOutage(domain="pdu:p1", reason="breaker test"))
    assert states_of(rig) == {"dual": "active", "single": "evicting"}
    assert [(await use_of(rig, pdu)).used_watts for pdu in ("pdu:p1", "pdu:p2")] == [0, 2800]
    assert await reason_for(rig, job("j", uuids="single-7")) == "FEED_DOWN"
    rig.publish(outage, removed=True)
    assert await reason_for(rig, job("j", uuids="single-7")) is None
