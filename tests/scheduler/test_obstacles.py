"""What keeps work off a node or out of a domain, and what a drain would affect."""

import pytest

from rackwise import InvalidArgumentError, NotFoundError, job
from rackwise.v1.maintenance_pb2 import GetObstaclesRequest, Obstacles, PreviewDrainRequest, TakeOfflineRequest
from rackwise.v1.power_pb2 import FeedOutage, Hold
from tests.scheduler.building import RACK, budget, racked
from tests.scheduler.rig import node


async def obstacles(rig, *names):
    nodes, domains = ([name for name in names if (":" in name) == is_domain] for is_domain in (False, True))
    found = await rig.call(GetObstaclesRequest(nodes=nodes, domains=domains))
    return [{**found.nodes, **found.domains}.get(name) for name in names]


async def test_a_drained_node_is_occupied_until_its_last_job_has_left(rig):
    rig.publish(racked("a"), racked("b"))
    running = await rig.allocate(job("slow", gpus=0, cpu_milli=1000, grace=600), allowed_nodes=["a"])
    assert await obstacles(rig, "a", "nobody") == [Obstacles(), None]
    await rig.call(TakeOfflineRequest(node="a", drain=True, reason="fan"))
    draining = Obstacles(offline=True, offline_reason="fan", drain=True, occupied=True)
    assert await obstacles(rig, "a", RACK) == [draining, Obstacles()]
    await rig.release(running)
    await rig.call(TakeOfflineRequest(node="b", drain=True))
    draining.occupied = False
    assert await obstacles(rig, "a", RACK) == [draining, Obstacles(offline=True, drain=True)]


async def test_a_hold_and_an_alarm_reach_what_lies_within_and_not_what_lies_around(rig):
    rig.publish(node("a", idle_watts=500, labels={"site": "s", "row": "1", "rack": "r"}))
    rig.publish(Hold(domain="row:s/1", reason="cooling"), budget(100, "rack:s/1/r"))
    await rig.pass_time(2)
    held = {"held_domains": {"row:s/1": "cooling"}}
    both = Obstacles(**held, over_limit_domains=["rack:s/1/r"])
    assert await obstacles(rig, "site:s", "row:s/1", "rack:s/1/r", "a") == [Obstacles(), Obstacles(**held), both, both]


async def test_only_the_loss_of_every_feed_leaves_a_node_without_power(rig):
    rig.publish(racked("a", pdu="p1,p2"), racked("b", pdu="p1"), FeedOutage(domain="pdu:p1"))
    assert [each.unpowered for each in await obstacles(rig, "a", "b", RACK)] == [False, True, False]
    rig.publish(FeedOutage(domain="pdu:p2"))
    assert [each.unpowered for each in await obstacles(rig, "a", "b", RACK)] == [True, True, True]


async def test_a_preview_counts_every_job_once_and_names_the_oldest(rig):
    rig.publish(*(racked(name) for name in "abc"), racked("d", rack="r2"))
    wide = await rig.allocate(job("wide", nodes=2), allowed_nodes=["a", "b"])
    for index in range(21):
        await rig.allocate(job(f"small-{index}"), allowed_nodes=["a", "b", "c"])
    found = await rig.call(PreviewDrainRequest(domain=RACK))
    assert (found.node_count, found.nodes, found.job_count, len(found.jobs)) == (3, ["a", "b", "c"], 22, 20)
    of_card = await rig.call(PreviewDrainRequest(device_uuid=wide.shards[0].devices[0].uuid))
    assert [each.job_id for each in of_card.jobs] == [found.jobs[0].job_id] == ["wide"]
    assert (await rig.call(PreviewDrainRequest(node="d"))).job_count == 0
    several = await rig.call(PreviewDrainRequest(nodes=["d", "c", "b", "a", "a"]))
    assert (several.nodes, several.job_count) == (["a", "b", "c", "d"], 22)
    for fields, error in (
        ({"nodes": ["a", "e"]}, NotFoundError),
        ({"nodes": ["a"], "domain": RACK}, InvalidArgumentError),
        ({"nodes": ["a"] * 1001}, InvalidArgumentError),
        ({"node": "e"}, NotFoundError),
        ({"domain": "r1"}, InvalidArgumentError),
        ({}, InvalidArgumentError),
    ):
        with pytest.raises(error):
            await rig.call(PreviewDrainRequest(**fields))
