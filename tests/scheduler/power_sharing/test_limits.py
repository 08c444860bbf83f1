"""The controller hands out what the floors leave, and raises nothing before the watts for it are confirmed."""

import pytest

from rackwise import RefusedError, job
from rackwise.runtime.messages import copy_of
from rackwise.v1 import power_sharing_pb2 as pb
from rackwise.v1.inventory_pb2 import NODE_STATE_SILENT
from rackwise.v1.power_pb2 import FeedOutage
from rackwise.v1.usage_pb2 import ListUsageRequest
from tests.scheduler.building import RACK, budget, read, states_of
from tests.scheduler.power_sharing.site import FULL, IDLE, LEAST, sharing

pytestmark = pytest.mark.slow


async def three_busy_jobs(site, watts=2700, **fields):
    site.publish(sharing(watts, **fields))
    jobs = [await site.start(name, name, preemptible=True) for name in "abc"]
    await site.run(3)
    return jobs


def silence(site, name):
    (host := copy_of(site.hosts[name])).state = NODE_STATE_SILENT
    site.publish(host)
    site.deaf.add(name)


async def test_empty_cards_fall_to_their_minimum_and_a_job_gets_what_is_left(site):
    site.publish(sharing(2000))
    await site.run(1)
    assert set(site.limits.values()) == {LEAST}
    held = await site.start("j", "a")
    await site.run(2)
    assert (site.limit_of(held), site.total()) == (600, 2000)
    await site.release(held)
    await site.run(1)
    assert set(site.limits.values()) == {LEAST}


async def test_a_higher_priority_gets_all_that_it_wants_before_a_lower_one_gets_more_than_its_floor(site):
    site.publish(sharing(3000))
    jobs = [await site.start(name, name, priority=priority) for name, priority in zip("abc", (0, 9, 0), strict=True)]
    await site.run(3)
    assert list(map(site.limit_of, jobs)) == [400, 700, 400]


async def test_a_job_has_one_limit_in_all_its_racks_and_its_neighbour_gets_what_that_leaves(site):
    site.add("far", rack="r2")
    site.publish(sharing(2400), sharing(720, "rack:r2"))
    wide, neighbour = await site.start("wide", "a far", nodes=2), await site.start("near", "b")
    await site.run(3)
    assert (site.limit_of(wide), site.limit_of(neighbour)) == (360, 640)


async def test_an_idle_job_lends_below_the_floor_and_gets_it_back_in_three_rounds(site):
    idle, *busy = await three_busy_jobs(site)
    site.want(idle, IDLE)
    await site.run(20)
    assert [site.limit_of(each) for each in (idle, *busy)] == [LEAST, 575, 575]
    site.want(idle, FULL)
    await site.run(3)
    assert [site.limit_of(each) for each in (idle, *busy)] == [450] * 3
    assert site.most_after_a_raise() == 2700


@pytest.mark.parametrize(("needs", "watts"), [({"min_gpu_watts": 420}, 420), ({"full_power": True}, 700)])
async def test_a_jobs_own_minimum_is_kept_while_it_idles_and_under_any_cut(site, needs, watts):
    site.publish(sharing(2800))
    own, other = await site.start("own", "a", wants=IDLE, **needs), await site.start("other", "b")
    await site.run(20)
    site.publish(sharing(1000))
    await site.run(3)
    assert (site.limit_of(own), site.limit_of(other)) == (watts, LEAST)


async def test_steady_jobs_come_to_rest_whatever_they_draw(site):
    for held, watts in zip(await three_busy_jobs(site), (260, 340, FULL), strict=True):
        site.want(held, watts)
    await site.run(50)
    changes = len(site.history)
    await site.run(70)
    assert len(site.history) == changes
    assert site.total() > 2690


@pytest.mark.parametrize("lag_seconds", [-8, 8])
async def test_a_load_that_only_a_meter_shows_is_made_room_for_and_a_meter_out_of_step_sets_nothing_swinging(
    site, lag_seconds
):
    """The hosts' meters are that far behind the cards' own, or ahead of them."""
    await three_busy_jobs(site, 3600)
    site.reading_delay_seconds, drawn, totals = max(-lag_seconds, 0), [], []
    for second in range(150):
        drawn.append({host: sum(site.limits[f"{host}-{slot}"] for slot in (0, 1)) for host in "abc"})
        for host, watts in drawn[max(second - max(lag_seconds, 0), 0)].items():
            read(site, "HOST", host, watts + 200 * (second > 5))
        await site.run(1)
        totals.append(site.total())
    assert all(2940 <= each <= 3060 for each in totals[40:]), totals


async def test_a_job_with_short_bursts_soon_keeps_its_watts_between_them(site):
    bursty, *_ = await three_busy_jobs(site)
    met_in_full = []
    for _ in range(6):
        site.want(bursty, IDLE)
        await site.run(25)
        met_in_full.append(site.limit_of(bursty) == 450)
        site.want(bursty, FULL)
        await site.run(4)
    assert (met_in_full[0], met_in_full[-2:]) == (False, [True, True])


async def test_nothing_rises_until_the_lower_limit_is_confirmed_for_the_newest_order(site):
    site.publish(sharing(2200))
    first = await site.start("first", "a")
    await site.run(3)
    site.deaf.add("a")
    second = await site.start("second", "b")
    await site.run(2)
    await site.report("a")
    await site.report("a", term=1)
    await site.run(2)
    assert (site.limit_of(first), site.limit_of(second)) == (700, LEAST)
    site.deaf.clear()
    await site.run(3)
    assert (site.limit_of(first), site.limit_of(second), site.most_after_a_raise()) == (450, 450, 2200)


async def test_a_node_cannot_confirm_another_nodes_cards(site):
    site.publish(sharing(2200))
    await site.start("first", "a")
    await site.run(3)
    site.deaf.add("a")
    second = await site.start("second", "b")
    await site.run(1)
    report = pb.PowerReport(node="b", term=site.orders["b"].ordered.term, sequence=site.scheduler.state.power.sequence)
    report.limits.extend(pb.ReportedLimit(device_uuid=uuid, watts=LEAST) for uuid in ("a-0", "a-1"))
    await site.call(pb.ReportPowerLimitsRequest(reports=[report]))
    await site.run(2)
    assert site.limit_of(second) == LEAST


async def test_a_silent_node_keeps_its_limits_booked_through_a_restart_and_nothing_is_evicted_for_them(site):
    site.publish(sharing(2200, when_over="OVER_BUDGET_ACTION_EVICT"))
    first = await site.start("first", "a", preemptible=True)
    await site.run(3)
    silence(site, "a")
    await site.restart()
    await site.run(2)
    await site.release(first)
    await site.run(20)
    use = await site.use()
    assert (use.used_watts, use.shared.limit_watts, use.shared.stuck_gpus, use.HasField("alarm")) == (
        2200,
        2200,
        2,
        False,
    )
    with pytest.raises(RefusedError, match="POWER_LIMIT"):
        await site.allocate(job("second"))
    site.deaf.clear()
    site.publish(site.hosts["a"])
    await site.run(3)
    assert (await site.use()).used_watts == 1200


async def test_limits_that_will_not_fall_raise_an_alarm_and_the_others_make_room(site):
    stuck, *others = await three_busy_jobs(site, 3000, when_over="OVER_BUDGET_ACTION_EVICT")
    site.refusing = {"a-0", "a-1"}
    site.publish(sharing(2500, when_over="OVER_BUDGET_ACTION_EVICT"))
    await site.run(4)
    assert [site.limit_of(each) for each in (stuck, *others)] == [500, 375, 375]
    assert site.orders["a"].tolerated_watts == {"a-0": 500, "a-1": 500}
    site.refusing = set(site.limits)
    site.publish(sharing(2200, when_over="OVER_BUDGET_ACTION_EVICT"))
    await site.run(18)
    assert (await site.use()).alarm.used_watts == 2500
    assert set(states_of(site).values()) == {"active"}


async def test_a_domain_that_was_over_when_its_last_card_stopped_sharing_does_not_stay_so(site):
    site.publish(sharing(2700))
    await site.run(3)
    site.publish(sharing(300))
    await site.run(3)
    power = site.scheduler.state.power
    site.publish(sharing(2700, share_power=False))
    for watts in (3000, 3000, 3000, 300, 300, 300):
        read(site, "HOST", "a", watts)
        await site.pass_time(10)
        if power.is_needed:
            await site.scheduler.power.round()
    use = await site.use()
    assert (use.HasField("alarm"), power.enforced_watts(RACK), power.is_needed) == (False, use.used_watts, False)


async def test_no_limit_rises_while_it_cannot_be_stored_or_the_budgets_are_unknown_but_limits_still_fall(site):
    first, second, third = await three_busy_jobs(site)
    await site.release(third)
    site.break_disk()
    await site.run(3)
    assert (site.limit_of(first), site.limit_of(third)) == (450, LEAST)
    site.mend_disk()
    site.unreachable.add("facility")
    site.clock.advance(20)
    await site.run(3)
    assert site.limit_of(first) == 450
    site.unreachable.clear()
    await site.run(2)
    assert site.limit_of(first) == site.limit_of(second) == 575


async def test_limits_change_without_events(site):
    jobs = await three_busy_jobs(site)
    revision, changes = site.journal.revision, len(site.history)
    site.want(jobs[0], IDLE)
    await site.run(20)
    assert (site.journal.revision, len(site.history) > changes) == (revision, True)


async def test_each_feed_could_carry_all_after_the_loss_of_the_other(site):
    for name in "xy":
        site.add(name, rack="r2", pdu="p1,p2")
    site.publish(sharing(2000, "pdu:p1"), budget(1800, "pdu:p2"))
    held = await site.start("j", "x y", nodes=2)
    await site.run(3)
    assert site.limit_of(held) == 450
    site.publish(FeedOutage(domain="pdu:p2"))
    await site.run(2)
    assert site.limit_of(held) == 500


async def test_the_watts_of_cards_that_cannot_be_capped_are_not_lent(site):
    site.add("fixed", gpus=1, least_watts=None)
    site.publish(sharing(2500))
    held = await site.start("j", "a")
    await site.run(3)
    await site.start("at-once", "fixed", gpus=1)
    assert (site.limit_of(held), site.total()) == (500, 2500)


async def test_a_running_job_joins_when_sharing_begins(site):
    site.publish(budget(2800))
    first, second = await site.start("first", "a"), await site.start("second", "b")
    site.publish(sharing(2800))
    third = await site.start("third", "c")
    await site.run(3)
    assert [site.limit_of(each) for each in (first, second, third)] == [466] * 3


async def test_when_sharing_stops_a_job_that_came_at_its_floor_stays_within_the_budget_until_it_ends(site):
    first, *others = await three_busy_jobs(site)
    site.publish(budget(2700))
    await site.run(3)
    assert site.total() == 2700
    for held in (first, *others):
        await site.release(held)
    await site.run(3)
    assert (set(site.limits.values()), site.orders["a"].ordered.watts) == ({FULL}, {})
    await site.run(11)
    await site.restart()
    assert not site.scheduler.state.power.is_needed


async def test_a_scheduler_that_is_behind_its_nodes_overtakes_them(site):
    jobs = await three_busy_jobs(site)
    ahead = pb.PowerOrder(term=2**60, limits=[{"device_uuid": uuid, "watts": 450} for uuid in ("a-0", "a-1")])
    site.orders["a"].take(ahead)
    await site.release(jobs[0])
    await site.run(5)
    assert (site.limit_of(jobs[0]), site.limit_of(jobs[1]), site.most_after_a_raise()) == (LEAST, 575, 2700)


async def test_the_time_held_back_is_in_the_record_and_in_metering_and_outlasts_a_restart(site):
    held, idle, _ = await three_busy_jobs(site)
    site.want(idle, IDLE)
    await site.run(30)
    assert await site.scheduler.books.try_to_save()
    await site.restart()
    await site.scheduler.books.recall_held_back()
    await site.run(30)
    running = (await site.get(held)).power
    assert (running.limit_watts, 57 <= running.held_back.seconds <= 63) == (575, True)
    assert (await site.use(RACK)).shared.held_back_gpus == 4
    ended = (await site.release(held)).power
    assert (ended.HasField("limit_watts"), ended.held_back) == (False, running.held_back)
    lines = (await site.call(ListUsageRequest(filter={"start_time": {"seconds": 1}}))).lines
    held_back = {each.job_id: each.amount.held_back_gpu_milli_ms for each in lines}
    assert held_back["a"] == 2000 * ended.held_back.ToMilliseconds()
    assert held_back["b"] <= 2000 * 4000
