import pytest

from rackwise import RefusedError, job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1.assignment_pb2 import ClaimShardRequest, ReportAssignmentRequest
from rackwise.v1.event_pb2 import WatchStart
from rackwise.v1.inventory_pb2 import HOST_DRAW_BASIS_ESTIMATED
from rackwise.v1.power_pb2 import FeedOutage
from rackwise.v1.scheduler_pb2 import WatchPowerAlarmsRequest
from tests.scheduler.building import RACK, budget, racked, read, states_of, use_of


async def hold(rig, name, **fields):
    return await rig.allocate(job(name, **{"selector": "rack", "preemptible": True, "grace": 0} | fields))


async def confirm_caps(rig, allocation):
    report = ReportAssignmentRequest(node="a", generation=rig.journal.revision, capped_allocation_ids=[allocation.id])
    await rig.call(report)


async def test_a_lowered_cap_stops_grants_and_raises_an_event(rig):
    rig.publish(racked("a"))
    await hold(rig, "j", compute_milli=100)
    rig.publish(budget(500))
    with pytest.raises(RefusedError, match="700 W in use against a limit of 500 W"):
        await hold(rig, "adds nothing", compute_milli=100)
    await rig.pass_time(3)
    assert states_of(rig) == {"j": "active"}
    rig.publish(budget(700))
    await rig.pass_time(1)
    _, history = await rig.server.read(WatchPowerAlarmsRequest(start=WatchStart()), 2)
    assert [change.event.action for change in history.changes] == ["domain.over_budget", "domain.within_budget"]


async def test_just_enough_preemptible_jobs_are_evicted_lowest_priority_first(rig):
    rig.publish(racked("a"))
    await hold(rig, "kept", priority=-9, preemptible=False)
    for name, priority in (("high", 5), ("low", 1), ("mid", 3)):
        await hold(rig, name, priority=priority, grace=3600)
    rig.publish(budget(1500, when_over="EVICT"))
    await rig.pass_time(10)
    assert states_of(rig) == {"kept": "active", "high": "active", "low": "evicting", "mid": "evicting"}
    await rig.pass_time(22)
    assert states_of(rig) == {"kept": "active", "high": "active"}, "a job's own grace cannot keep a rack over for long"


async def over_by_an_estimate(rig):
    """As after an upgrade: two jobs fit the budget until their host's own draw is estimated."""
    rig.publish(racked("a"), budget(2000, when_over="EVICT"))
    for priority, name in enumerate(("low", "high")):
        await hold(rig, name, priority=priority)
    await rig.pass_time(2)
    rig.publish(racked("a", idle_watts=1000, idle_watts_basis=HOST_DRAW_BASIS_ESTIMATED))
    await rig.pass_time(3)


async def test_a_new_estimate_of_a_hosts_draw_stops_grants_and_evicts_nothing(rig):
    await over_by_an_estimate(rig)
    await rig.restart()
    await rig.pass_time(3)
    assert states_of(rig) == {"low": "active", "high": "active"}
    assert RACK in rig.scheduler.state.alarms.latest
    with pytest.raises(RefusedError, match=r"2\.4 kW in use"):
        await hold(rig, "more")


async def test_estimates_count_in_what_is_shed_for_a_cap_that_is_lowered(rig):
    await over_by_an_estimate(rig)
    rig.publish(budget(1900, when_over="EVICT"))
    await rig.pass_time(3)
    assert states_of(rig) == {"high": "active"}


async def test_a_reading_that_bears_an_estimate_out_sheds_load(rig):
    await over_by_an_estimate(rig)
    read(rig, "HOST", "a", 2100)
    await rig.pass_time(3)
    assert states_of(rig) == {"high": "active"}


async def test_a_card_whose_limit_turns_unknown_evicts_nothing(rig):
    rig.publish(host := racked("a"), budget(1000, when_over="EVICT"))
    await hold(rig, "j")
    await rig.pass_time(2)
    for device in host.devices:
        device.ClearField("power_limit_watts")
    rig.publish(host)
    await rig.pass_time(3)
    assert ((await use_of(rig)).used_watts, states_of(rig)) == (1200, {"j": "active"})


async def test_a_sharer_whose_leaving_frees_nothing_is_spared(rig):
    rig.publish(racked("a"))
    await hold(rig, "stays", compute_milli=100, preemptible=False)
    await hold(rig, "sharer", compute_milli=100, priority=-1)
    victim = await hold(rig, "whole")
    rig.publish(budget(700, when_over="EVICT"))
    await rig.pass_time(3)
    assert states_of(rig) == {"stays": "active", "sharer": "active"}
    assert (await rig.get(victim)).end_reason == states.END_REASON_OVER_BUDGET


async def test_eviction_cascade(rig):
    host = racked("a")
    host.labels["site"] = "s"
    rig.publish(host, budget(4000, "rack:s/r1", "EVICT"), budget(4000, "site:s", "EVICT"))
    for priority in range(3):
        await hold(rig, f"j{priority}", priority=priority)
    await rig.pass_time(61)
    read(rig, "HOST", "a", 4500)
    await rig.pass_time(20)
    assert set(states_of(rig)) == {"j1", "j2"}
    read(rig, "HOST", "a", 4400, age_seconds=20)
    await rig.restart()
    await rig.pass_time(5)
    assert set(states_of(rig)) == {"j1", "j2"}
    read(rig, "HOST", "a", 4200)
    await rig.pass_time(5)
    assert set(states_of(rig)) == {"j2"}


async def test_no_round_begins_while_a_victim_is_still_running(rig):
    rig.publish(racked("a"), budget(4000, when_over="EVICT"))
    for priority in range(2):
        await hold(rig, f"j{priority}", priority=priority, grace=10)
    for _ in range(4):
        await rig.pass_time(2)
        read(rig, "HOST", "a", 4500)
    await rig.pass_time(2)
    assert states_of(rig) == {"j0": "evicting", "j1": "active"}


async def test_nobody_is_evicted_for_a_silent_meter_or_for_a_job_that_has_left(rig):
    rig.publish(racked("a"), racked("b"), budget(4000, when_over="EVICT"))
    await hold(rig, "innocent")
    hog = await hold(rig, "hog", uuids="b-0")
    await rig.pass_time(61)
    read(rig, "HOST", "b", 4500)
    await rig.release(hog)
    await rig.pass_time(5)
    read(rig, "HOST", "b", 4500, silent=True)
    await rig.pass_time(5)
    assert states_of(rig) == {"innocent": "active"}
    assert (await use_of(rig)).HasField("alarm")


async def test_a_job_that_is_ramping_up_within_its_booking_raises_no_alarm(rig):
    rig.publish(racked("a"), budget(5600, when_over="EVICT"))
    await hold(rig, "j", gpus=8)
    await rig.pass_time(10)
    read(rig, "HOST", "a", 5000)
    await rig.pass_time(5)
    assert (states_of(rig), (await use_of(rig)).HasField("alarm")) == ({"j": "active"}, False)


async def test_limits_are_lowered_before_anyone_is_evicted_and_count_only_once_set(rig):
    rig.publish(racked("a", least_watts=200))
    low, high = await hold(rig, "low", gpus=2, min_gpu_watts=400), await hold(rig, "high", gpus=2, priority=1)
    for allocation in (low, high):
        await rig.call(ClaimShardRequest(node="a", allocation_id=allocation.id))
    rig.publish(budget(2000, when_over="EVICT"))
    await rig.pass_time(5)
    caps = [[device.power_cap_watts for device in (await rig.get(each)).shards[0].devices] for each in (low, high)]
    assert (caps, (await use_of(rig)).used_watts) == ([[400, 400], [600, 600]], 2800)
    for allocation in (low, high):
        await confirm_caps(rig, allocation)
    await rig.pass_time(5)
    assert (states_of(rig), (await use_of(rig)).used_watts) == ({"low": "active", "high": "active"}, 2000)


@pytest.mark.parametrize(("when_over", "state"), [("CAP", "active"), ("EVICT", "releasing")])
async def test_a_node_that_never_sets_its_caps_does_not_hold_up_eviction_for_ever(rig, when_over, state):
    rig.publish(racked("a", least_watts=200))
    await rig.call(ClaimShardRequest(node="a", allocation_id=(await hold(rig, "j")).id))
    rig.publish(budget(500, when_over=when_over))
    await rig.pass_time(14)
    assert states_of(rig) == {"j": "active"}
    await rig.pass_time(3)
    assert states_of(rig) == {"j": state}


async def test_taking_a_feed_down_sheds_nothing_for_a_second_loss_that_has_not_happened(rig):
    rig.publish(racked("a", pdu="p1,p2,p3"), budget(2800, "pdu:p1", "EVICT"))
    await hold(rig, "j", gpus=8)
    rig.publish(FeedOutage(domain="pdu:p3"))
    await rig.pass_time(5)
    assert (states_of(rig), (await use_of(rig, "pdu:p1")).used_watts) == ({"j": "active"}, 5600)


async def test_a_rack_is_not_blamed_for_the_excess_of_a_pdu_that_it_shares(rig):
    rig.publish(racked("a", pdu="p1,p2"), racked("hog", rack="r2", pdu="p1,p2"), budget(3000, when_over="EVICT"))
    await hold(rig, "innocent", selector="rack=r1")
    await rig.pass_time(61)
    for pdu in ("pdu:p1", "pdu:p2"):
        read(rig, "PDU", pdu, 3500)
    await rig.pass_time(5)
    assert (states_of(rig), (await use_of(rig)).used_watts) == ({"innocent": "active"}, 700)
    assert (await use_of(rig, "pdu:p1")).used_watts == 7000


async def test_feeds_that_are_unevenly_loaded_are_no_excess(rig):
    rig.publish(racked("a", pdu="p1,p2"), budget(6000, when_over="EVICT"), budget(6000, "pdu:p1", "EVICT"))
    await hold(rig, "j", gpus=8)
    await rig.pass_time(61)
    read(rig, "PDU", "pdu:p1", 4500)
    read(rig, "PDU", "pdu:p2", 500)
    await rig.pass_time(5)
    assert [(await use_of(rig, domain)).used_watts for domain in (RACK, "pdu:p1")] == [5600, 5600]
    assert states_of(rig) == {"j": "active"}
