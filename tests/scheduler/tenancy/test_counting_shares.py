"""A share counts as the larger of its compute and the card memory that it keeps from others."""

from dataclasses import asdict

import pytest

from rackwise.v1 import usage_pb2
from rackwise.v1.device_pb2 import Mig
from rackwise.v1.job_pb2 import OPTIMIZATION_SECURITY
from rackwise_node.backends.mig_catalogue import catalogue_profiles
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import (
    HOUR,
    capacity,
    find,
    free,
    in_state,
    of_model,
    offered,
    queue,
    refused,
    set_pool,
    set_tenant,
    skip,
    take,
)

MOST_OF_THE_MEMORY = [
    {"memory_mib": 79_200, "compute_milli": 10},
    {"memory_mib": 79_200, "time_slice_ms": 1},
    {"memory_mib": 79_200, "virtual": True},
]


async def used_milli(rig):
    return sum(each.used_gpu_milli for each in (await capacity(rig)).classes)


@pytest.mark.parametrize("share", MOST_OF_THE_MEMORY)
async def test_eight_cards_full_of_memory_do_not_fit_a_quota_of_one(rig, share):
    await set_pool(rig, sharing_ratio=10)
    for quota in ({"gpu_milli": 1000}, {"gpu_milli_by_model": {"H100": 1000}}, {"watts": 700}):
        await set_tenant(rig, name := next(iter(quota)).replace("_", "-"), quota=quota)
        assert (await refused(rig, 8, tenant=name, **share)).reason == "QUOTA_EXCEEDED"
    await take(rig, "one", tenant=name, **share)
    await rig.restart()
    assert await used_milli(rig) == 990


@pytest.mark.parametrize("share", MOST_OF_THE_MEMORY)
async def test_eight_cards_full_of_memory_are_billed_as_nearly_eight(rig, share):
    await set_pool(rig, sharing_ratio=10)
    granted = await take(rig, "j", 8, **share)
    await skip(rig, HOUR)
    (line,) = (await rig.call(usage_pb2.ListUsageRequest(filter={"start_time": granted.grant_time}))).lines
    assert (line.gpu_milli, line.amount.gpu_hours) == (7920, pytest.approx(7.92))


async def test_batch_work_cannot_fill_the_interactive_reserve_with_memory(rig):
    await set_pool(rig, interactive_ratio=0.5)
    assert (await refused(rig, 8, batch=True, **MOST_OF_THE_MEMORY[0])).reason == "BATCH_SHARE_FULL"


async def test_a_tenant_that_held_the_memory_goes_behind_one_that_held_less(rig):
    for name in ("hoarder", "modest"):
        await set_tenant(rig, name)
    await take(rig, "j", 6, tenant="hoarder", **MOST_OF_THE_MEMORY[0])
    await take(rig, "j", 1, tenant="modest")
    await take(rig, "last card")
    await queue(rig, "hoarder's", tenant="hoarder")
    await queue(rig, "modest's", tenant="modest")
    assert (await find(rig, "modest's", "modest")).waiting.position == 1
    await free(rig, "last card")
    assert in_state(rig, "pending") == {"hoarder's"}


@pytest.mark.parametrize(("profile", "milli"), [("1g.10gb", 142), ("1g.20gb", 250), ("3g.40gb", 500), ("4g.40gb", 571)])
async def test_a_mig_instance_counts_by_its_slices_of_memory_where_those_are_more(rig, profile, milli):
    host = node("n", 1)
    profiles = map(asdict, catalogue_profiles("H100-80GB", 80_000))
    host.devices[0].mig.CopyFrom(Mig(profiles=profiles, enabled=True, manageable=True))
    rig.publish(host)
    await take(rig, "j", mig=profile)
    assert await used_milli(rig) == milli


async def test_a_task_that_is_swapped_out_keeps_no_memory_from_others(rig):
    await set_pool(rig, sharing_ratio=4, optimization=OPTIMIZATION_SECURITY)
    await take(rig, "j", virtual=True, memory_mib=79_200)
    assert await used_milli(rig) == 250


async def test_a_memory_quota_gives_no_card_whose_memory_is_unknown(rig):
    rig.publish(unknown := of_model("a", 2, "Flex 170", memory_mib=0))
    rig.attest(unknown)
    await set_tenant(rig, quota={"memory_mib": 80_000})
    assert (await take(rig, "known", tenant="acme")).shards[0].node == "n"
    assert "memory is unknown" in (await refused(rig, tenant="acme", models="Flex")).message
    assert (await offered(rig, "acme")).gpus == 0
