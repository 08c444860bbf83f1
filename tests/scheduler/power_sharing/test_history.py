"""The history of a domain's power, and how its watts are divided now."""

import random
from math import isnan, nan

import pytest

from rackwise import InvalidArgumentError
from rackwise.runtime.timing.slices import finish
from rackwise.v1.power_sharing_pb2 import GetPowerHistoryRequest, ListNodePowerRequest
from rackwise_scheduler.spec.time_series import TIERS, TimeSeries
from tests.scheduler.building import RACK
from tests.scheduler.power_sharing.site import sharing


async def sampled(site, samples):
    for _ in range(samples):
        await site.run(2)
        finish(site.scheduler.power_history.sample())


async def history(site, domain=RACK, **fields):
    return await site.call(GetPowerHistoryRequest(domain=domain, **fields))


async def test_it_shows_watts_moving_between_nodes_within_the_budget(site):
    site.publish(sharing(2400))
    first = await site.start("first", "a")
    await sampled(site, 3)
    second = await site.start("second", "b")
    await sampled(site, 3)
    points = (await history(site)).points
    before, after = points[2], points[-1]
    assert before.node_limit_watts["a"] == 1400
    assert dict(after.node_limit_watts) == {"a": 1000, "b": 1000, "c": 400}
    assert (after.draw_watts, after.used_watts, after.enforced_watts, after.limit_watts) == (2200, 1800, 2400, 2400)

    page = await site.call(ListNodePowerRequest(domain=RACK, page_size=2))
    rest = await site.call(ListNodePowerRequest(domain=RACK, page_token=page.next_page_token))
    assert [(each.node, each.draw_watts) for each in (*page.nodes, *rest.nodes)] == [
        ("a", 1000),
        ("b", 1000),
        ("c", 200),
    ]
    card = page.nodes[0].cards[0]
    assert (card.limit_watts, card.floor_watts, card.own_limit_watts, card.held_back) == (500, 350, 700, True)
    assert site.limit_of(first) == site.limit_of(second) == 500


async def test_a_domain_without_a_budget_counts_the_limits_of_the_racks_in_it(site):
    site.add("d", rack="r2", pdu="p1")
    site.publish(sharing(1200, "rack:r2"))
    await site.start("alone", "d")
    await sampled(site, 3)
    last = (await history(site, "pdu:p1")).points[-1]
    assert (last.used_watts, last.enforced_watts, last.HasField("limit_watts")) == (700, 1200, False)


async def test_a_time_without_samples_has_no_points_and_a_restart_begins_again(site):
    await sampled(site, 2)
    await site.run(6)
    await sampled(site, 1)
    times = [each.time.seconds for each in (await history(site)).points]
    assert [time - times[0] for time in times] == [0, 2, 10]
    assert (await history(site, span={"seconds": 10**6})).step.seconds == 240
    await site.restart()
    again = await history(site)
    assert (list(again.points), again.HasField("start_time")) == ([], False)


@pytest.mark.parametrize("fields", [{"domain": "r1"}, {"domain": RACK, "span": {"seconds": -5}}])
async def test_a_senseless_request_is_refused(site, fields):
    with pytest.raises(InvalidArgumentError):
        await site.call(GetPowerHistoryRequest(**fields))


@pytest.mark.parametrize("seed", range(5))
def test_the_rings_give_what_a_full_record_would(seed):
    chance, series, record, now = random.Random(seed), TimeSeries(2), {}, 10**9
    subjects = [f"s{index}" for index in range(80)]
    for _ in range(150):
        now += chance.choice([1, 2, 2, 2, 30, 300, 3600])
        present = [each for each in subjects[: chance.choice([60, 80])] if chance.random() < 0.98]
        samples = {each: [chance.randrange(10**6), chance.choice([nan, 7])] for each in present}
        series.record(now, samples)
        record = {each: [*record.get(each, ()), (now, figures)] for each, figures in samples.items()}
    for subject in subjects:
        for step, steps in TIERS:
            wanted = {}
            for time, (watts, limit) in record.get(subject, ()):
                if time // step > now // step - steps:
                    most, had_limit = wanted.get(time // step * step, (0, False))
                    wanted[time // step * step] = max(most, watts), had_limit or not isnan(limit)
            found = series.read(subject, now, step * steps)
            assert {time: (watts, not isnan(limit)) for time, (watts, limit) in found.items()} == wanted
