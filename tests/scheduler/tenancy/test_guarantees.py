from dataclasses import asdict

import pytest

from rackwise import FailedPreconditionError, NotFoundError, Pool
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.device_pb2 import Mig
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest, ListTenantsRequest
from rackwise_node.backends.mig_catalogue import catalogue_profiles
from tests.scheduler.building import states_of
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import (
    find,
    free,
    in_state,
    listed,
    make_tenants,
    of_model,
    queue,
    refused,
    set_pool,
    set_tenant,
    skip,
    take,
)


def terms(gpus, pool="default"):
    if isinstance(gpus, dict):
        return [{"name": pool, "gpu_milli_by_model": {model: 1000 * count for model, count in gpus.items()}}]
    return [{"name": pool, "gpu_milli": 1000 * gpus}]


async def guarantee(rig, **gpus):
    tenants = [{"name": name, "guarantees": terms(count)} for name, count in gpus.items()]
    return await rig.call(ApplyTenantsRequest(tenants=tenants, resets=[{"name": name} for name in gpus]))


async def borrow(rig, tenant, *sizes, **fields):
    """Jobs a0, a1 and so on for tenant a, each newer than the last."""
    for index, gpus in enumerate(sizes):
        await take(rig, f"{tenant}{index}", gpus, **{"tenant": tenant, "preemptible": True, "grace": 10} | fields)
        rig.clock.advance(1)
        rig.hear_from_peers()


async def victims_of(rig, tenant, gpus=1, name="own", **fields):
    await queue(rig, name, gpus, tenant=tenant, **fields)
    await rig.pass_time(1)
    return in_state(rig, "evicting")


async def test_only_preemptible_jobs_go_above_a_guarantee(rig):
    await guarantee(rig, a=3)
    await take(rig, "firm", 2, tenant="a")
    error = await refused(rig, 2, tenant="a")
    assert (error.reason, "guaranteed 3 GPUs in pool default, which leaves 1" in error.message) == (
        "ABOVE_GUARANTEE",
        True,
    )
    assert (await refused(rig, 4, tenant="a", wait=True)).metadata["never_fits"]
    await take(rig, "more", 5, tenant="a", preemptible=True)
    await take(rig, "rest", 1, tenant="a")


async def test_a_tenant_without_one_keeps_out_of_the_others_unless_it_can_be_preempted(rig):
    await guarantee(rig, a=6)
    await take(rig, "firm", 2)
    assert (await refused(rig)).reason == "GUARANTEED_TO_OTHERS"
    await take(rig, "borrower", 6, preemptible=True, grace=10)
    assert await victims_of(rig, "a", 6) == {"borrower"}


async def test_it_is_taken_back_whatever_the_priorities_and_the_victim_does_not_come_back(rig):
    await guarantee(rig, a=4, b=4)
    await borrow(rig, "a", 4, 2, 2, priority=100, requeue=True)
    await queue(rig, "urgent", 8, tenant="a", preemptible=True, priority=50)
    assert await victims_of(rig, "b", 2, priority=-5, preemptible=True) == {"a2"}
    told = await find(rig, "a2", "a")
    assert (told.end_reason, "took back its guarantee" in told.end_message) == (pb.END_REASON_PREEMPTED, True)
    await rig.restart()
    await rig.pass_time(12)
    revision = rig.journal.revision
    await rig.pass_time(20)
    assert in_state(rig, "active") == {"a0", "a1", "own"}
    assert rig.journal.revision == revision


async def test_the_tenant_that_is_furthest_over_goes_first_though_another_would_lose_fewer(rig):
    await guarantee(rig, a=1, b=1, c=6)
    await borrow(rig, "a", 1, 1, 1, 1, 1)
    await borrow(rig, "b", 3)
    assert await victims_of(rig, "c", 2) == {"a3", "a4"}


async def test_no_tenant_is_taken_below_its_guarantee_by_more_than_the_job_that_crosses_it(rig):
    await guarantee(rig, a=3, b=1, c=4)
    await borrow(rig, "b", 1, 1, 1)
    await borrow(rig, "a", 1, 1, 1, 1, 1)
    assert await victims_of(rig, "c", 4) == {"a3", "a4", "b1", "b2"}


async def test_a_job_of_several_nodes_takes_each_from_another_borrower(rig):
    rig.publish(*(node(f"m{index}", 8) for index in range(3)))
    await guarantee(rig, a=8, b=8, c=16)
    await borrow(rig, "b", 8, 8)
    await borrow(rig, "a", 8, 8)
    assert await victims_of(rig, "c", 8, nodes=2) == {"a1", "b1"}


async def test_a_job_above_its_guarantee_takes_nothing_back_and_no_priority_takes_from_within_one(rig):
    await guarantee(rig, a=4, b=4)
    await borrow(rig, "a", 4, 4)
    assert await victims_of(rig, "b", 5, preemptible=True) == set()
    assert await victims_of(rig, "b", 8, "urgent", preemptible=True, priority=9) == set()


async def test_a_borrower_first_gets_its_minimum_running_time(rig):
    await guarantee(rig, a=0, b=8)
    await set_pool(rig, reclaim_after={"seconds": 600})
    await borrow(rig, "a", 8)
    assert await victims_of(rig, "b") == set()
    await skip(rig, 590)
    assert in_state(rig, "evicting") == set()
    await rig.pass_time(10)
    assert in_state(rig, "evicting") == {"a0"}


async def test_room_that_is_kept_for_a_borrower_is_open_to_a_guarantee(rig):
    await guarantee(rig, a=4, b=4)
    await take(rig, "firm", 4, tenant="a")
    await queue(rig, "large", 8, tenant="a", preemptible=True, priority=9)
    assert (await refused(rig, preemptible=True)).reason == "KEPT_FOR_QUEUE"
    await take(rig, "own", 4, tenant="b")


async def test_by_model_only_that_model_is_taken_back(rig):
    rig.publish(of_model("old", 4, "NVIDIA A100"))
    await guarantee(rig, b={"H100": 2})
    await make_tenants(rig, "a")
    await borrow(rig, "a", 8, 4)
    assert "guaranteed 0 NVIDIA A100 GPUs" in (await refused(rig, tenant="b", models="A100", wait=True)).message
    assert await victims_of(rig, "b", 1, "other", models="A100", preemptible=True) == set()
    assert await victims_of(rig, "b", 2) == {"a0"}


async def test_a_tenants_own_victim_does_not_take_its_place_straight_back_by_the_guarantee(rig):
    rig.publish(of_model("old", 4, "NVIDIA A100"))
    await take(rig, "others", 4, models="A100")
    await take(rig, "more-others", 4)
    await guarantee(rig, b={"H100": 8})
    await borrow(rig, "b", 4, models="H100", requeue=True, priority=-1)
    assert await victims_of(rig, "b", 4) == {"b0"}
    await rig.pass_time(12)
    assert in_state(rig, "active") == {"others", "more-others", "own"}


async def test_a_job_that_takes_back_one_model_does_not_use_that_rank_to_borrow_another(rig):
    rig.publish(of_model("old", 4, "NVIDIA A100"))
    await guarantee(rig, b={"H100": 2})
    await make_tenants(rig, "a", "c")
    await borrow(rig, "a", 8, grace=20)
    await borrow(rig, "b", 2, grace=0, requeue=True)
    await borrow(rig, "c", 2, grace=20)
    await queue(rig, "urgent", 4, models="A100", priority=5, preemptible=True)
    await rig.pass_time(10)
    assert (in_state(rig, "evicting"), in_state(rig, "active")) == ({"a0", "c0"}, set())
    await rig.pass_time(15)
    assert [(await find(rig, *job)).shards[0].node for job in (["b0", "b"], ["urgent"])] == ["n", "old"]


@pytest.mark.parametrize(("gpus", "preemptible", "victims"), [(4, True, {"b0"}), (4, False, {"b0"}), (5, True, set())])
async def test_priority_replaces_a_tenants_own_guaranteed_work_only_within_the_guarantee(
    rig, gpus, preemptible, victims
):
    await guarantee(rig, b=4)
    await take(rig, "others", 3)
    await borrow(rig, "b", 4, priority=-1)
    assert await victims_of(rig, "b", gpus, preemptible=preemptible) == victims


def with_mig(host):
    profiles = list(map(asdict, catalogue_profiles("H100-80GB", 80_000)))
    for device in host.devices:
        device.mig.CopyFrom(Mig(profiles=profiles, manageable=True, switchable=True))
    return host


HALVES = [{"mig": "3g.40gb"}, {"mig": "large"}, {"time_slice_ms": 50}, {"compute_milli": 500}, {"memory_mib": 40_000}]


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize(
    ("left_milli", "standing", "victims"),
    [(500, pb.GUARANTEE_STANDING_WITHIN, {"a1"}), (499, pb.GUARANTEE_STANDING_ABOVE, set())],
)
async def test_a_share_of_any_kind_is_within_a_guarantee_that_has_room_for_what_it_counts_for(
    rig, half, left_milli, standing, victims
):
    rig.publish(with_mig(node("n", 8)))
    await set_tenant(rig, "b", guarantees=[{"name": "default", "gpu_milli": left_milli}])
    await make_tenants(rig, "a")
    await borrow(rig, "a", 7, 1)
    assert (await queue(rig, "own", tenant="b", preemptible=True, **half)).waiting.guarantee == standing
    await rig.pass_time(1)
    assert in_state(rig, "evicting") == victims


async def test_a_job_that_could_take_its_guarantee_back_is_told_why_it_does_not(rig):
    await guarantee(rig, a=4, b=4)
    await set_pool(rig, reclaim_after={"seconds": 600})
    await borrow(rig, "a", 8)
    assert "only a queued job takes back" in (await refused(rig, 4, tenant="b")).message
    assert "guarantee" not in (await refused(rig, 5, tenant="b", preemptible=True)).message
    assert "until they have run for 10m" in (await queue(rig, "own", 4, tenant="b")).waiting.message
    assert "10m" not in (await queue(rig, "more", tenant="a", preemptible=True)).waiting.message


async def test_a_guarantee_that_its_tenant_could_not_use_gets_a_warning(rig):
    async def warnings(**others):
        return " ".join((await set_tenant(rig, "a", guarantees=terms({"H100": 4}), **others)).warnings)

    await make_tenants(rig, "b")
    await set_pool(rig, "other")
    assert not await warnings(pools=["other", "default"], quota={"gpu_milli_by_model": {"H100": 4000}})
    assert "confined to other pools" in await warnings(pools=["other"])
    assert "hold only 2" in await warnings(quota={"gpu_milli_by_model": {"H100": 2000}})
    answer = await rig.call(ApplyPoolsRequest(pools=[Pool(name="default", tenant="b")]))
    assert "tenant a has a guarantee in pool default, which is private to tenant b" in answer.warnings[0]


async def test_a_guarantee_counts_the_jobs_that_already_run_and_wait(rig):
    await make_tenants(rig, "a", "b")
    await take(rig, "firm", 5, tenant="a")
    await borrow(rig, "a", 3)
    await queue(rig, "own", 2, tenant="b")
    answer = await guarantee(rig, a=4, b=4)
    assert "not preemptible hold 1 of the guaranteed GPUs" in answer.warnings[0]
    await rig.pass_time(12)
    assert states_of(rig) == {"firm": "active", "own": "active"}
    assert (await refused(rig, tenant="a")).reason == "ABOVE_GUARANTEE"
    await set_tenant(rig, "a")
    await free(rig, "firm", tenant="a")
    await take(rig, "unguaranteed", 4, tenant="a")


async def test_tenants_and_the_queue_show_who_borrows(rig):
    await guarantee(rig, a=2, b=4)
    await set_pool(rig, reclaim_after={"seconds": 600})
    await borrow(rig, "a", 5)
    await take(rig, "outsider", 3, preemptible=True)
    await queue(rig, "more", tenant="a", preemptible=True, priority=-1)
    await queue(rig, "own", tenant="b", priority=-9)
    statuses = (await rig.call(ListTenantsRequest())).tenants
    shown = {
        s.tenant.name: (use.guaranteed_gpu_milli, use.borrowed_gpu_milli) for s in statuses for use in s.guarantees
    }
    assert shown == {"a": (2000, 3000), "b": (4000, 0), "default": (0, 3000)}
    assert [(each.job.id, each.waiting.guarantee) for each in await listed(rig)] == [
        ("own", pb.GUARANTEE_STANDING_WITHIN),
        ("more", pb.GUARANTEE_STANDING_ABOVE),
    ]


@pytest.mark.parametrize(
    ("gpus", "words"),
    [
        ({"a": 5, "b": 4}, "add up to 9 GPUs, and it would have 8"),
        ({"a": {"H100": 5}, "b": {"H100": 4}}, "add up to 9 H100 GPUs"),
        ({"a": {"H200": 1}}, "it would have 0; its models are NVIDIA H100"),
        ({"a": {"H100": 4}, "b": 4}, "by model, or none"),
        ({"a": {"H100": 5}, "b": {"H100-80GB": 3}}, "use one name"),
    ],
)
async def test_guarantees_that_a_pool_could_not_keep_are_refused(rig, gpus, words):
    with pytest.raises(FailedPreconditionError, match=words):
        await guarantee(rig, **gpus)
    assert not (await rig.call(ListTenantsRequest())).tenants


async def test_a_pool_is_not_shrunk_below_its_guarantees_but_both_can_change_at_once(rig):
    rig.publish(node("m", 8))
    await guarantee(rig, a=12)
    new = ApplyPoolsRequest(pools=[Pool(name="new", nodes=["m"])])
    with pytest.raises(FailedPreconditionError, match="pool default would add up to 12 GPUs, and it would have 8"):
        await rig.call(new)
    with pytest.raises(NotFoundError, match="pool new"):
        await set_tenant(rig, "b", guarantees=terms(0, "new"))
    await rig.call(ApplyTenantsRequest(tenants=[{"name": "a", "guarantees": terms(8) + terms(4, "new")}], pools=new))
    with pytest.raises(FailedPreconditionError, match="tenant a has a guarantee there"):
        await rig.call(ApplyPoolsRequest(removed_names=["new"]))


async def test_a_pool_that_has_lost_cards_can_still_lower_its_guarantees_and_pruning_keeps_them(rig):
    await guarantee(rig, a=8)
    rig.publish(node("n", 4))
    await guarantee(rig, a=6)
    await rig.call(ApplyTenantsRequest(tenants=[{"name": "a"}], prune=True))
    assert (await rig.call(ListTenantsRequest())).tenants[0].tenant.guarantees[0].gpu_milli == 6000
