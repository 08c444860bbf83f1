"""Where a budget shares power, a job is admitted if its floor fits."""

import pytest

from rackwise import InvalidArgumentError, RefusedError, job
from rackwise.v1.allocation_pb2 import POWER_BASIS_DERIVED, POWER_BASIS_SHARED
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest, Tenant
from tests.scheduler.building import read
from tests.scheduler.power_sharing.site import sharing


def booked(allocation):
    return {(each.power_basis, each.power_watts) for shard in allocation.shards for each in shard.devices}


async def test_empty_cards_count_their_minimum_and_held_ones_half_their_limit(site):
    site.publish(sharing(1800))
    assert (await site.use()).used_watts == 6 * 200
    assert booked(await site.allocate(job("four", gpus=2, nodes=2))) == {(POWER_BASIS_SHARED, 350)}
    assert (await site.use()).used_watts == 1800
    with pytest.raises(RefusedError, match=r"has 1.8 kW in use against a limit of 1.8 kW, and the shard needs 150 W"):
        await site.allocate(job("fifth"))


@pytest.mark.parametrize(
    ("floor_percent", "needs", "watts"),
    [
        (0, {}, 350),
        (80, {}, 560),
        (10, {}, 200),
        (0, {"min_gpu_watts": 500}, 500),
        (0, {"min_gpu_watts": 250}, 250),
        (0, {"min_gpu_watts": 50}, 200),
        (0, {"min_gpu_watts": 900}, 700),
        (0, {"full_power": True}, 700),
        (0, {"power_watts": 100}, 350),
        (0, {"compute_milli": 300}, 350),
        (0, {"full_power": True, "power_watts": 100}, 700),
    ],
)
async def test_a_job_fits_exactly_when_its_floor_does(site, floor_percent, needs, watts):
    site.publish(sharing(5 * 200 + watts - 1, floor_percent=floor_percent))
    with pytest.raises(RefusedError) as refused:
        await site.allocate(job("j", **needs))
    assert refused.value.reason == "POWER_LIMIT"
    site.publish(sharing(5 * 200 + watts, floor_percent=floor_percent))
    assert booked(await site.allocate(job("j", **needs))) == {(POWER_BASIS_SHARED, watts)}
    await site.restart()
    assert (await site.use()).used_watts == 5 * 200 + watts


async def test_a_card_that_cannot_be_capped_is_booked_in_full(site):
    site.add("fixed", least_watts=None)
    site.publish(sharing(1200 + 700))
    assert booked(await site.start("one", "fixed", gpus=1)) == {(POWER_BASIS_DERIVED, 700)}
    with pytest.raises(RefusedError, match="needs 700 W"):
        await site.start("two", "fixed", gpus=1)


async def test_what_a_card_draws_above_its_floor_keeps_no_job_out_under_any_meter(site):
    site.add("d", pdu="p")
    site.publish(sharing(1200 + 700 + 100))
    await site.start("first", "d")
    await site.pass_time(61)
    for uuid in ("d-0", "d-1"):
        read(site, "GPU", uuid, 600)
    read(site, "HOST", "d", 1200)
    read(site, "PDU", "pdu:p", 1200)
    assert (await site.use()).used_watts == 1200 + 700
    read(site, "HOST", "d", 1290)
    assert (await site.use()).used_watts == 1200 + 700 + 90, "what the host draws beside its cards still counts"


async def test_a_quota_of_watts_counts_the_most_that_a_card_can_be_given(site):
    site.publish(sharing(4200))
    await site.call(ApplyTenantsRequest(tenants=[Tenant(name="t", quota={"watts": 1000})]))
    await site.allocate(job("one", tenant="t"))
    with pytest.raises(RefusedError, match="quota"):
        await site.allocate(job("two", tenant="t"))


@pytest.mark.parametrize(
    ("needs", "words"), [({"min_gpu_watts": 300}, "cannot go with min_gpu_watts"), ({"compute_milli": 5}, "whole GPU")]
)
async def test_full_power_goes_only_with_whole_cards_and_no_lower_floor(site, needs, words):
    with pytest.raises(InvalidArgumentError, match=words):
        await site.allocate(job("j", full_power=True, **needs))
