from collections import Counter

import pytest

from rackwise import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    Pool,
    RackwiseError,
    RefusedError,
    job,
)
from rackwise.v1 import job_pb2
from rackwise.v1 import pool_pb2 as pb
from tests.scheduler.rig import node


async def apply(rig, *pools, **options):
    return await rig.call(pb.ApplyPoolsRequest(pools=pools, **options))


async def statuses(rig):
    return {each.pool.name: each for each in (await rig.call(pb.ListPoolsRequest())).pools}


async def sizes(rig):
    return {name: status.total_devices for name, status in (await statuses(rig)).items()}


async def reason_for(rig, asked):
    with pytest.raises(RefusedError) as refused:
        await rig.allocate(asked)
    return refused.value.reason


def uuids(allocation):
    return [device.uuid for device in allocation.shards[0].devices]


async def test_a_device_is_in_one_pool_by_its_name_its_nodes_or_a_selector(rig):
    rig.publish(
        *(
            node(name, 4, labels={"tier": "gold", "site": site})
            for name, site in (("a", "fra"), ("b", "fra"), ("c", "ams"))
        )
    )
    response = await apply(
        rig,
        Pool(name="gold", selector="tier=gold", site="fra"),
        Pool(name="host", nodes=["b", "c", "nowhere"], site="fra"),
        Pool(name="card", device_uuids=["b-0"]),
    )
    assert response.warnings == [
        "pool host names c, which is not in site fra",
        "pool host names nowhere, which is not in the fleet",
    ]
    await rig.restart()
    assert await sizes(rig) == {"card": 1, "default": 6, "gold": 4, "host": 3}
    assert uuids(await rig.allocate(job("j", gpus=3, pool="host"))) == ["b-1", "b-2", "b-3"]
    assert await reason_for(rig, job("k", gpus=2, pool="card")) == "NOT_IN_POOL"
    assert await reason_for(rig, job("k", uuids="a-0")) == "PINNED_DEVICE_ABSENT"
    assert (await rig.allocate(job("cpu", gpus=0, cpu_milli=1, pool="gold"))).shards[0].node == "a"
    with pytest.raises(NotFoundError, match="did you mean gold"):
        await rig.allocate(job("k", pool="glod"))


@pytest.mark.parametrize(
    ("pool", "field"),
    [
        (Pool(name="b", nodes=["n"]), "pools[1].nodes"),
        (Pool(name="b", selector="!other"), "pools[0].selector"),
        (Pool(name="a"), "pools[1].name"),
        (Pool(name="default", nodes=["x"]), "pools[1].name"),
        (Pool(name="b", sharing_ratio=11), "pools[1].sharing_ratio"),
        (Pool(name="b", sharing_ratio=-1), "pools[1].sharing_ratio"),
        (Pool(name="b", time_quantum_ms=-1), "pools[1].time_quantum_ms"),
        (Pool(name="b", selector="a=("), "pools[1].selector"),
    ],
)
async def test_one_wrong_pool_sets_none(rig, pool, field):
    rig.publish(node("z"))
    with pytest.raises(InvalidArgumentError) as refused:
        await apply(rig, Pool(name="a", nodes=["n"], selector="!tier"), pool)
    assert (refused.value.metadata["field"], rig.journal.revision) == (field, 0)


async def test_a_private_pool_serves_only_its_tenant_and_its_users(rig):
    await apply(rig, Pool(name="p", nodes=["n"], tenant="acme", users=["ann"]))
    for tenant, user in (("other", "ann"), ("acme", "bob")):
        with pytest.raises(PermissionDeniedError):
            await rig.allocate(job("j", pool="p", tenant=tenant, user=user))
    assert await reason_for(rig, job("j", gpus=0, cpu_milli=1)) == "NOT_IN_POOL"
    await rig.allocate(job("j", pool="p", tenant="acme", user="ann"))


async def test_a_pool_grows_and_shrinks_in_use_and_a_moved_card_keeps_its_jobs(rig):
    await apply(rig, Pool(name="p", device_uuids=["n-0"]))
    old = await rig.allocate(job("old", pool="p", compute_milli=100))
    await apply(rig, Pool(name="p", device_uuids=["n-1"]))
    assert await rig.get(old) == old
    assert uuids(await rig.allocate(job("grown", pool="p"))) == ["n-1"]
    assert await reason_for(rig, job("new", compute_milli=100)) == "GPUS_IN_USE"
    with pytest.raises(FailedPreconditionError, match="pool p cannot be removed"):
        await apply(rig, prune=True)
    await rig.release(old)
    assert uuids(await rig.allocate(job("new", compute_milli=100))) == ["n-0"]


async def test_a_dry_run_and_a_repeat_change_nothing(rig):
    assert len((await apply(rig, Pool(name="p", nodes=["n"]), validate_only=True)).differences) == 1
    assert await sizes(rig) == {"default": 2}
    await apply(rig, Pool(name="p", nodes=["n"]))
    assert not (await apply(rig, Pool(name="p", nodes=["n", "n"], sharing_ratio=1))).differences
    await apply(rig, prune=True)
    assert await sizes(rig) == {"default": 2}


@pytest.mark.parametrize("ratio", range(1, 11))
async def test_a_card_offers_exactly_its_ratio_of_virtual_gpus(rig, ratio):
    await apply(rig, Pool(name="default", sharing_ratio=ratio))
    for index in range(2 * ratio):
        assert (await statuses(rig))["default"].available_virtual_gpus == 2 * ratio - index
        await rig.allocate(job(f"j{index}", virtual=True))
    await reason_for(rig, job("one more", virtual=True))


async def test_four_cards_at_ratio_four_offer_sixteen_and_are_loaded_evenly(rig):
    rig.publish(node("four", 4))
    await apply(rig, Pool(name="p", nodes=["four"], sharing_ratio=4))
    assert (await statuses(rig))["p"].total_virtual_gpus == 16
    load = Counter()
    for index, count in enumerate((3, 1, 2, 4, 2, 3, 1)):
        granted = uuids(await rig.allocate(job(f"j{index}", pool="p", gpus=count, virtual=True)))
        load.update(set(granted))
        assert len(set(granted)) == count
        assert max(load.values()) - min(load[f"four-{card}"] for card in range(4)) <= 1
    assert load.total() == 16


async def test_tasks_that_run_side_by_side_must_fit_in_memory_together(rig):
    await apply(rig, Pool(name="default", sharing_ratio=4))
    (grant,) = (await rig.allocate(job("a", uuids="n-0", virtual=True, memory_mib=70_000))).shards[0].devices
    assert (grant.mode, grant.optimization) == (job_pb2.SHARING_MODE_MPS, job_pb2.OPTIMIZATION_PERFORMANCE)
    assert await reason_for(rig, job("b", uuids="n-0", virtual=True)) == "GPU_MEMORY_IN_USE"


@pytest.mark.parametrize("optimization", ["OPTIMIZATION_SECURITY", "OPTIMIZATION_BALANCED"])
async def test_tasks_that_can_be_swapped_may_pass_the_card_and_book_the_host_memory_to_hold_them(rig, optimization):
    rig.publish(node("n", 1, host_memory_mib=200_000))
    await apply(rig, Pool(name="default", sharing_ratio=4, optimization=optimization, time_quantum_ms=2000))
    for name in "ab":
        (shard,) = (
            await rig.allocate(job(name, tenant=name, virtual=True, memory_mib=70_000, host_memory_mib=10))
        ).shards
    (grant,) = shard.devices
    assert (shard.host_memory_mib, grant.mode, grant.time_slice_ms) == (70_010, job_pb2.SHARING_MODE_TIME_SLICE, 2000)
    await rig.restart()
    assert await reason_for(rig, job("c", virtual=True, memory_mib=70_000)) == "HOST_MEMORY_IN_USE"
    assert await reason_for(rig, job("c", virtual=True, memory_mib=90_000)) == "GPU_MEMORY_TOO_SMALL"
    assert await reason_for(rig, job("c", time_slice_ms=1)) == "GPUS_IN_USE"
    await rig.allocate(job("c", virtual=True))


async def test_time_slices_fit_the_quantum_and_the_memory(rig):
    rig.publish(node("n", 1))
    await rig.allocate(job("a", time_slice_ms=60, memory_mib=70_000))
    await rig.restart()
    assert await reason_for(rig, job("b", time_slice_ms=41, memory_mib=1)) == "GPU_TIME_IN_USE"
    assert await reason_for(rig, job("b", time_slice_ms=40)) == "GPU_MEMORY_IN_USE"
    await rig.allocate(job("b", tenant="other", time_slice_ms=40, memory_mib=10_000))
    await apply(rig, Pool(name="default", time_quantum_ms=150))
    assert await reason_for(rig, job("c", time_slice_ms=50, memory_mib=1)) == "GPU_MEMORY_IN_USE"


async def test_two_tenants_share_a_card_through_mps_only_if_the_pool_says_so(rig):
    rig.publish(node("n", 1))
    await rig.allocate(job("a", tenant="a", compute_milli=100))
    assert await reason_for(rig, job("b", tenant="b", compute_milli=100)) == "OTHER_TENANT_ON_GPU"
    await apply(rig, Pool(name="default", tenants_share_mps=True))
    await rig.allocate(job("b", tenant="b", compute_milli=100))
    await apply(rig, Pool(name="default", sharing_ratio=2), prune=True)
    assert await reason_for(rig, job("a2", tenant="a", virtual=True)) == "OTHER_TENANT_ON_GPU"


async def test_a_pool_can_rule_modes_out(rig):
    await apply(rig, Pool(name="default", modes=["SHARING_MODE_MIG"]))
    with pytest.raises(FailedPreconditionError, match="allows only SHARING_MODE_MIG"):
        await rig.allocate(job("j"))


async def test_a_request_made_for_a_tenant_learns_nothing_of_another_tenants_pools(rig):
    await apply(rig, Pool(name="secret", nodes=["n"], tenant="acme"))
    for name in ("secret", "secrets"):
        with pytest.raises(RackwiseError) as raised:
            await rig.allocate(job("j", pool=name, tenant="other"), for_tenant=True)
        assert "secret" not in raised.value.message.replace(name, "", 1)
        assert "acme" not in raised.value.message
    assert (await rig.allocate(job("j", pool="secret", tenant="acme"), for_tenant=True)).shards


async def test_a_pool_is_removed_by_name_once_its_jobs_have_left(rig):
    await apply(rig, Pool(name="p", device_uuids=["n-0"]), Pool(name="q", device_uuids=["n-1"]))
    held = await rig.allocate(job("held", pool="p"))
    with pytest.raises(FailedPreconditionError, match="pool p cannot be removed"):
        await apply(rig, removed_names=["p"])
    with pytest.raises(InvalidArgumentError, match="repeats q"):
        await apply(rig, Pool(name="q"), removed_names=["q"])
    await rig.release(held)
    await apply(rig, removed_names=["p", "never-was"])
    assert await sizes(rig) == {"default": 1, "q": 1}
