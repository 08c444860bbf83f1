"""Derived, declared, capped and measured power, as a caller sees them."""

import pytest

from rackwise import Budget, Meter, RefusedError, job
from rackwise.runtime.access.callers import Caller, Permission
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1.allocation_pb2 import POWER_BASIS_ASSUMED
from rackwise.v1.power_pb2 import FeedOutage
from rackwise.v1.scheduler_pb2 import AllocateRequest
from tests.scheduler.building import RACK, budget, racked, read, use_of
from tests.servicer_double import ServicerDouble

IN_RACK = {"selector": "rack"}


async def refusal(rig, asked):
    with pytest.raises(RefusedError) as refused:
        await rig.allocate(asked)
    assert refused.value.reason == "POWER_LIMIT"
    return refused.value.message


async def as_a_tenant(rig, asked):
    server = ServicerDouble(rig.scheduler.servicers, lambda _: Caller("ann", frozenset({Permission.ALLOCATE})))
    return (await server.call(AllocateRequest(job=asked))).allocation


def booked(allocation):
    return [(each.power_watts, states.PowerBasis.Name(each.power_basis)[12:]) for each in allocation.shards[0].devices]


async def test_a_refusal_gives_the_racks_use_its_limit_and_the_shards_need(rig):
    rig.publish(*(racked(f"a{index}", idle_watts=1500) for index in range(4)))
    rig.publish(Budget(domain=RACK, cap_watts=20_000, margin_percent=10, limit_watts=18_000))
    await rig.allocate(job("held", gpus=8, nodes=2))
    assert (
        "rack:r1 has 17.2 kW in use against a limit of 18 kW (a 20 kW cap less 10%), and the shard needs 5.6 kW"
        in await refusal(rig, job("more", gpus=8))
    )


async def test_a_declared_figure_is_split_over_the_nodes_and_replaces_the_derived_one(rig):
    rig.publish(racked("a"), racked("b"), budget(2002))
    allocation = await rig.allocate(job("j", gpus=4, nodes=2, power_watts=2001))
    assert [shard.power_watts for shard in allocation.shards] == [1001, 1001]
    await rig.restart()
    assert (await use_of(rig)).used_watts == 2002


async def test_a_low_figure_from_an_untrusted_caller_counts_only_as_a_cap(rig):
    rig.publish(racked("plain", rack="r1"), racked("cappable", rack="r2", least_watts=200))
    plain = await as_a_tenant(rig, job("a", power_watts=300, selector="rack=r1"))
    assert booked(plain) == [(700, "DERIVED")]
    assert "neither trusted nor enforceable" in plain.explanation.notes[0]
    capped = await as_a_tenant(rig, job("b", gpus=2, power_watts=601, selector="rack=r2"))
    assert booked(capped) == [(300, "CAPPED")] * 2
    assert booked(await as_a_tenant(rig, job("c", power_watts=100, selector="rack=r2"))) == [(700, "DERIVED")]
    assert booked(await as_a_tenant(rig, job("d", power_watts=900, selector="rack=r1"))) == [(900, "DECLARED")]


async def test_a_declared_figure_does_not_shrink_a_shared_card(rig):
    rig.publish(racked("a"))
    assert booked(await rig.allocate(job("j", compute_milli=100, power_watts=10, **IN_RACK))) == [(700, "DERIVED")]


async def test_a_job_gets_the_highest_cap_that_fits_and_only_where_full_power_fits_nowhere(rig):
    rig.publish(racked("a", least_watts=200), racked("b", 4, rack="r2"), budget(2003))
    assert (await rig.allocate(job("full", gpus=4, min_gpu_watts=300))).shards[0].node == "b"
    assert "needs 2.04 kW" in await refusal(rig, job("picky", gpus=4, min_gpu_watts=510))
    capped = await rig.allocate(job("capped", gpus=4, min_gpu_watts=300))
    assert [device.power_cap_watts for device in capped.shards[0].devices] == [500] * 4
    assert (await use_of(rig)).used_watts == 2000


async def test_no_cap_is_set_where_the_node_does_not_allow_it_or_below_the_cards_range(rig):
    rig.publish(racked("a", 1), racked("b", 1, least_watts=400), budget(399))
    await refusal(rig, job("j", min_gpu_watts=100, **IN_RACK))


async def test_masked_draw(rig):
    rig.publish(racked("a"), racked("b"), racked("c"), budget(10_000))
    await rig.allocate(job("A", gpus=8, power_watts=1000), allowed_nodes=["a"])
    await rig.allocate(job("B", gpus=8, power_watts=5000), allowed_nodes=["b"])
    await rig.pass_time(61)
    read(rig, "HOST", "a", 5000)
    read(rig, "HOST", "b", 1000)
    assert "has 10 kW in use" in await refusal(rig, job("C", gpus=8, power_watts=4000))
    read(rig, "HOST", "a", 5000, silent=True)
    await rig.restart()
    assert "the silent meter on a" in await refusal(rig, job("C", gpus=8, power_watts=4000))
    assert (await use_of(rig)).silent_meters == ["a"]
    rig.publish(Meter(), removed=True)
    await rig.allocate(job("C", gpus=8, power_watts=4000))


async def test_lost_feed(rig):
    rig.publish(racked("a", pdu="p1,p2"), budget(10_000, "pdu:p1"), budget(10_000, "pdu:p2"))
    read(rig, "PDU", "pdu:p1", 6000)
    read(rig, "PDU", "pdu:p2", 6000)
    assert "pdu:p1 would carry 12 kW if pdu:p2 failed" in await refusal(rig, job("j", **IN_RACK))
    await rig.pass_time(1)
    assert (await use_of(rig, "pdu:p2")).alarm.used_watts == 12_000


async def test_a_new_grant_counts_on_top_of_a_reading_until_it_has_had_time_to_ramp_up(rig):
    rig.publish(racked("a"), budget(10_000))
    read(rig, "HOST", "a", 3000)
    held = await rig.allocate(job("j", gpus=4))
    await rig.pass_time(59)
    read(rig, "HOST", "a", 3000)
    assert (await use_of(rig)).used_watts == 5800
    await rig.pass_time(1)
    read(rig, "HOST", "a", 3100)
    assert (await use_of(rig)).used_watts == 3100
    await rig.release(held)
    assert (await use_of(rig)).used_watts == 3100, "nothing is subtracted from a reading"


async def test_an_older_reading_does_not_replace_a_newer_one(rig):
    rig.publish(racked("a"))
    read(rig, "HOST", "a", 3000)
    read(rig, "HOST", "a", 100, age_seconds=10)
    assert (await use_of(rig)).used_watts == 3000


async def test_unknown_draw_is_counted_and_the_explanation_says_so(rig):
    host = racked("a")
    for device in host.devices:
        device.ClearField("power_limit_watts")
    rig.publish(host, budget(5000))
    allocation = await rig.allocate(job("j", gpus=4))
    assert allocation.explanation.notes == [
        "the draw of a-0 and 3 more is unknown, so budgets and quotas count 1.2 kW for each"
    ]
    assert {device.power_basis for device in allocation.shards[0].devices} == {POWER_BASIS_ASSUMED}
    use = await use_of(rig)
    assert (use.used_watts, use.assumed_gpus, use.unknown_gpus) == (4800, 4, 0)


async def test_marking_a_feed_down_creates_no_headroom_on_the_survivor(rig):
    rig.publish(racked("a", pdu="p1,p2"), budget(10_000, "pdu:p2"))
    await rig.allocate(job("under-declared", gpus=4, power_watts=1000))
    await rig.pass_time(61)
    for pdu in ("pdu:p1", "pdu:p2"):
        read(rig, "PDU", pdu, 4500)
    rig.publish(FeedOutage(domain="pdu:p1"))
    assert "pdu:p2 has 9 kW in use" in await refusal(rig, job("j", gpus=4, power_watts=3000))
    read(rig, "PDU", "pdu:p2", 9000)
    read(rig, "PDU", "pdu:p1", 0)
    assert [(await use_of(rig, domain)).used_watts for domain in ("pdu:p2", RACK)] == [9000, 9000]
