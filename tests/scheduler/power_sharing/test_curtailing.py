"""A curtailment lowers limits first, evicts only when floors no longer fit, and leaves a report."""

import pytest

from rackwise import NotFoundError
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1.power_pb2 import Curtailment
from rackwise.v1.power_sharing_pb2 import GetCurtailmentReportRequest
from tests.scheduler.building import RACK, budget, read, states_of
from tests.scheduler.power_sharing.site import sharing


def curtail(site, watts, start_seconds, seconds, id="c1"):
    start_ns = site.clock.now_ns() + start_seconds * 10**9
    times = {"start_time": timestamp(start_ns), "end_time": timestamp(start_ns + seconds * 10**9)}
    site.publish(made := Curtailment(domain=RACK, id=id, cap_watts=watts, limit_watts=watts, reason="grid", **times))
    return made


async def three_priorities(site):
    site.publish(sharing(4200))
    jobs = [await site.start(name, name, priority=rank, preemptible=True) for rank, name in enumerate("abc")]
    await site.run(3)
    return jobs


async def test_limits_fall_lowest_priority_first_and_rise_again_at_the_end(site):
    jobs = await three_priorities(site)
    curtail(site, 3150, 0, 20)
    await site.run(2)
    assert list(map(site.limit_of, jobs)) == [350, 525, 700]
    await site.run(20)
    assert (list(map(site.limit_of, jobs)), set(states_of(site).values())) == ([700] * 3, {"active"})


async def test_a_meter_that_still_shows_the_old_limits_is_no_ground_to_evict(site):
    await three_priorities(site)
    curtail(site, 2100, 0, 600)
    for _ in range(12):
        for host in "abc":
            read(site, "HOST", host, 1400)
        await site.run(1)
    assert set(states_of(site).values()) == {"active"}


async def test_preemptible_work_goes_only_when_floors_no_longer_fit_and_the_limits_do_not_wait_for_it(site):
    jobs = await three_priorities(site)
    curtail(site, 2100, 0, 600)
    await site.run(5)
    assert set(states_of(site).values()) == {"active"}
    curtail(site, 1900, 0, 600, id="c2")
    await site.run(3)
    assert states_of(site) == {"a": "evicting", "b": "active", "c": "active"}
    assert list(map(site.limit_of, jobs)) == [250, 350, 350]
    assert "under a curtailment (grid)" in (await site.get(jobs[0])).end_message


async def test_a_planned_one_is_met_at_its_start_and_its_report_outlasts_a_restart(site):
    await three_priorities(site)
    made = curtail(site, 3000, 60, 30)
    await site.run(12)
    assert site.total() == 4200
    await site.run(60)
    assert site.total() <= 3000
    await site.run(25)
    await site.restart()
    report = await site.call(GetCurtailmentReportRequest(id="c1"))
    assert (report.curtailment, report.samples[0].draw_watts, report.samples[-1].estimated) == (made, 4200, False)
    assert 2990 <= report.mean_watts <= report.peak_watts <= 3000
    assert report.HasField("met_after")
    assert [each.ToNanoseconds() for each in (report.met_after, report.time_over, report.time_unknown)] == [0, 0, 0]
    with pytest.raises(NotFoundError):
        await site.call(GetCurtailmentReportRequest(id="c2"))


async def test_the_report_owns_up_to_a_miss_and_to_the_time_that_nobody_looked(site):
    await three_priorities(site)
    site.refusing = set(site.limits)
    curtail(site, 3000, 0, 600)
    await site.run(10)
    site.clock.advance(100)
    await site.run(10)
    report = await site.call(GetCurtailmentReportRequest(id="c1"))
    assert (report.peak_watts, report.samples[-1].enforced_watts, report.HasField("met_after")) == (4200, 4200, False)
    assert report.time_over.seconds + report.time_unknown.seconds == 120
    assert 90 <= report.time_unknown.seconds <= 100


async def test_a_budget_that_does_not_share_caps_its_jobs_prepared_or_not_but_for_one_that_insists(site):
    site.publish(budget(2800))
    plain, insisting = await site.start("plain", "a"), await site.start("insisting", "b", full_power=True)
    curtail(site, 2200, 0, 600)
    await site.pass_time(2)
    caps = [[each.power_cap_watts for each in (await site.get(held)).shards[0].devices] for held in (plain, insisting)]
    assert caps == [[400, 400], [0, 0]]
