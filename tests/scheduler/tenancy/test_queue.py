import pytest

from rackwise import AlreadyExistsError, UnavailableError, job
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1 import device_pb2, inventory_pb2, scheduler_pb2
from rackwise.v1.maintenance_pb2 import BringOnlineRequest, TakeOfflineRequest
from rackwise.v1.queue_pb2 import ListQueueRequest
from tests.scheduler.building import budget, racked, read, states_of
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import (
    HOUR,
    find,
    free,
    in_state,
    listed,
    make_tenants,
    of_model,
    queue,
    refused,
    reserve,
    set_pool,
    set_tenant,
    skip,
    take,
)


async def fill(rig, count=8, prefix="old", **fields):
    for index in range(count):
        await take(rig, f"{prefix}{index}", **fields)


async def test_a_pending_job_shows_its_place_and_starts_in_the_commit_that_frees_it(rig):
    await take(rig, "held", 8, max_duration=HOUR)
    first, second = await queue(rig, "first", 8), await queue(rig, "second")
    assert (first.state, first.waiting.position, second.waiting.position) == (pb.ALLOCATION_STATE_PENDING, 1, 2)
    assert (first.waiting.reason, first.waiting.kept_nodes) == ("GPUS_IN_USE", ["n"])
    assert first.waiting.expected_start_time.ToNanoseconds() == rig.clock.now_ns() + HOUR * 10**9
    assert (await queue(rig, "first", 8)).id == first.id
    with pytest.raises(AlreadyExistsError):
        await queue(rig, "first", 7)
    await free(rig, "held")
    assert (await rig.get(first)).state == pb.ALLOCATION_STATE_ACTIVE
    assert [(each.job.id, each.waiting.position) for each in await listed(rig)] == [("second", 1)]


async def test_the_queue_and_its_order_outlive_a_restart(rig):
    await take(rig, "held", 8)
    for name, priority in (("a", 0), ("b", 0), ("urgent", 1), ("c", 0)):
        await queue(rig, name, 8, priority=priority)
    await rig.restart(with_views=False)
    assert {each.waiting.reason for each in await listed(rig)} == {"STALE_VIEW"}
    await rig.restart()
    for last, following in (("held", "urgent"), ("urgent", "a"), ("a", "b"), ("b", "c")):
        await free(rig, last)
        assert in_state(rig, "active") == {following}


async def test_a_start_that_could_not_be_stored_is_taken_back_and_made_later(rig):
    await take(rig, "held", 8)
    await queue(rig, "next", 8)
    rig.break_disk()
    with pytest.raises(UnavailableError):
        await free(rig, "held")
    assert states_of(rig) == {"held": "active", "next": "pending"}
    rig.mend_disk()
    await free(rig, "held")
    await rig.pass_time(0.5)
    assert states_of(rig) == {"next": "active"}


async def test_the_lighter_user_goes_first_though_it_came_later_and_a_restart_came_between(rig):
    await take(rig, "earlier", 8, tenant="heavy")
    await skip(rig, 6 * HOUR)
    await free(rig, "earlier", tenant="heavy")
    await rig.scheduler.books.try_to_save()
    await rig.restart()
    await take(rig, "held", 8)
    await queue(rig, "of heavy", 8, tenant="heavy")
    await queue(rig, "of light", 8, tenant="light")
    await free(rig, "held")
    assert in_state(rig, "active") == {"of light"}


@pytest.mark.parametrize("level", ["tenant", "user"])
async def test_shares_follow_the_weights(rig, level):
    if level == "tenant":
        await set_tenant(rig, "three", weight=3)
        await make_tenants(rig, "one")
    else:
        await set_tenant(rig, "default", users=[{"name": "three", "weight": 3}])
    await take(rig, "held", 8)
    for index in range(40):
        for owner in ("one", "three"):
            await queue(rig, f"{owner} {index}", max_duration=HOUR, **{level: owner})
    await free(rig, "held")
    for _ in range(4):
        await skip(rig, HOUR)
    left = [getattr(each.job, level) for each in await listed(rig)]
    assert (40 - left.count("one"), 40 - left.count("three")) == (10, 30)


async def test_a_large_job_starts_when_the_original_eight_end_though_small_ones_keep_coming(rig):
    await fill(rig)
    await queue(rig, "large", 8)
    for index in range(7):
        await free(rig, f"old{index}")
        assert (await queue(rig, f"small{index}", max_duration=5)).waiting.reason == "KEPT_FOR_QUEUE"
        assert (await refused(rig)).reason == "KEPT_FOR_QUEUE"
    await free(rig, "old7")
    assert in_state(rig, "active") == {"large"}


async def test_what_was_kept_is_not_lost_to_a_turn_of_fair_share_or_a_restart(rig):
    await fill(rig)
    await queue(rig, "large", 8)
    await free(rig, "old0")
    await rig.pass_time(1)
    await rig.restart()
    assert (await queue(rig, "of a lighter tenant", tenant="light")).waiting.reason == "KEPT_FOR_QUEUE"
    assert (await listed(rig))[0].job.id == "large"


async def test_only_a_job_that_is_sure_to_end_in_time_backfills(rig):
    await take(rig, "old", 4, max_duration=100, grace=20)
    await queue(rig, "large", 8)
    error = await refused(rig, max_duration=100, grace=21)
    assert "at most 120 s" in error.message
    await queue(rig, "too long", max_duration=121)
    assert (await queue(rig, "in time", max_duration=110, grace=10)).state == pb.ALLOCATION_STATE_ACTIVE
    await skip(rig, 100)
    await rig.pass_time(20)
    assert in_state(rig, "active") == {"large"}


async def test_what_the_first_job_does_not_need_stays_open(rig):
    rig.publish(node("other", 2))
    await take(rig, "old", 3, cpu_milli=32_000, uuids=["n-0", "n-1", "n-2"])
    await queue(rig, "large", 6, cpu_milli=48_000)
    await take(rig, "elsewhere", 2)
    await take(rig, "spare cores", 0, cpu_milli=16_000)
    await free(rig, "old")
    assert "large" in in_state(rig, "active")


async def test_a_direct_request_of_higher_priority_is_not_held_back(rig):
    await take(rig, "old")
    await queue(rig, "large", 8)
    await take(rig, "urgent", priority=1)


async def test_each_kind_of_hardware_keeps_room_for_its_own_first_job(rig):
    rig.publish(of_model("small", 4, "L4"))
    await take(rig, "on h100", models="H100")
    await take(rig, "on l4", models="L4")
    await queue(rig, "first", 8, models="H100")
    await queue(rig, "second", 4, models="L4")
    assert (await refused(rig, models="L4")).reason == "KEPT_FOR_QUEUE"


async def test_a_job_that_waits_behind_an_endless_one_is_given_more_places(rig):
    rig.publish(node("m", 8))
    await take(rig, "endless", uuids="n-0")
    await take(rig, "busy", 4, uuids=[f"m-{index}" for index in range(4)])
    assert (await queue(rig, "large", 8)).waiting.kept_nodes == ["n"]
    await skip(rig, HOUR + 10)
    assert (await refused(rig)).reason == "KEPT_FOR_QUEUE"
    await free(rig, "busy")
    assert (await find(rig, "large")).shards[0].node == "m"


async def test_a_gang_is_kept_whole_nodes_within_one_rack(rig):
    rig.publish(*(racked(name, rack=name[0]) for name in ("a1", "a2", "b1", "b2")))
    for name, seconds in (("a1", 10), ("a2", 900), ("b1", 100), ("b2", 200)):
        await take(rig, name, uuids=f"{name}-0", max_duration=seconds)
    gang = await queue(rig, "gang", 8, nodes=2, keep_within="rack")
    assert sorted(gang.waiting.kept_nodes) == ["b1", "b2"]
    assert (await refused(rig, selector="rack=b")).reason == "KEPT_FOR_QUEUE"
    await take(rig, "in the other rack", selector="rack=a")


async def test_power_is_kept_too_and_freeing_it_wakes_the_queue(rig):
    rig.publish(racked("a"), racked("b"), budget(6000))
    await take(rig, "old", 2, selector="rack")
    assert (await queue(rig, "large", 8, selector="rack")).waiting.reason == "POWER_LIMIT"
    assert (await refused(rig, selector="rack")).reason == "KEPT_FOR_QUEUE"
    rig.publish(budget(7000))
    await rig.pass_time(0.5)
    assert "large" in in_state(rig, "active")


async def test_a_lower_reading_a_lifted_mark_a_new_node_and_a_verdict_each_wake_the_queue(rig):
    async def starts_after(change, name, **fields):
        assert (await queue(rig, name, **fields)).state == pb.ALLOCATION_STATE_PENDING
        await change()
        await rig.pass_time(0.5)
        assert name in in_state(rig, "active")

    async def lower():
        read(rig, "HOST", "a", 100)

    async def grow():
        rig.publish(racked("b", rack="r2"))

    async def attest():
        rig.attest(node("n", 8))

    rig.publish(racked("a"), budget(6000))
    read(rig, "HOST", "a", 5500)
    await starts_after(lower, "power", gpus=8, selector="rack")
    await starts_after(grow, "node", selector="rack")
    await starts_after(attest, "verdict", external=True)
    await rig.call(TakeOfflineRequest(device_uuid="n-7"))
    await starts_after(lambda: rig.call(BringOnlineRequest(device_uuid="n-7")), "mark", uuids="n-7")


@pytest.mark.parametrize("limit", ["quota", "class"])
async def test_a_large_job_does_not_starve_within_a_limit_and_keeps_no_hardware_meanwhile(rig, limit):
    ours = {"tenant": "acme", "batch": limit == "class"}
    await (set_tenant(rig, quota={"gpu_milli": 4000}) if limit == "quota" else set_pool(rig, interactive_ratio=0.5))
    await fill(rig, 4, **ours)
    assert not (await queue(rig, "large", 4, **ours)).waiting.kept_nodes
    await take(rig, "of others", 4)
    await free(rig, "of others")
    for index in range(3):
        await free(rig, f"old{index}", tenant="acme")
        assert (await queue(rig, f"small{index}", **ours)).waiting.reason == "KEPT_FOR_QUEUE"
    await free(rig, "old3", tenant="acme")
    assert in_state(rig, "active") == {"large"}


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"gpus": 9}, "TOO_FEW_GPUS"),
        ({"nodes": 3}, "TOO_FEW_NODES"),
        ({"models": "B200"}, "MODEL_MISMATCH"),
        ({"cpu_milli": 64_001}, "CPU_TOO_SMALL"),
        ({"gpus": 3, "tenant": "acme"}, "QUOTA_EXCEEDED"),
        ({"gpus": 8, "selector": "rack"}, "POWER_LIMIT"),
    ],
)
async def test_a_job_that_could_never_fit_is_refused(rig, asked, reason):
    rig.publish(racked("a"), budget(5000))
    await set_tenant(rig, quota={"gpu_milli": 2000})
    await take(rig, "held", 8)
    error = await refused(rig, wait=True, **asked)
    assert (error.reason, error.metadata["never_fits"]) == (reason, "true")
    assert not await listed(rig)


async def test_a_job_for_hardware_that_is_only_out_of_service_waits_and_blocks_nobody(rig):
    rig.publish(node("m", 16, state=inventory_pb2.NODE_STATE_SILENT))
    assert (await queue(rig, "huge", 16)).waiting.reason == "NODE_SILENT"
    await take(rig, "small")


async def test_a_pending_job_is_cancelled_or_times_out_and_its_lease_waits_for_the_grant(rig):
    await take(rig, "held", 8)
    request = scheduler_pb2.AllocateRequest(job=job("cancelled"), queue=True, request_id="once")
    cancelled, late = (await rig.call(request)).allocation, await queue(rig, "late", timeout=5)
    await queue(rig, "leased", lease=2)
    assert (await rig.release(cancelled)).end_reason == pb.END_REASON_CANCELLED
    assert (await rig.call(request)).allocation.state == pb.ALLOCATION_STATE_RELEASED
    await rig.pass_time(6)
    assert (await rig.get(late)).end_reason == pb.END_REASON_QUEUE_TIMEOUT
    await free(rig, "held")
    assert states_of(rig) == {"leased": "active"}
    await rig.pass_time(3)
    assert states_of(rig) == {}


async def test_a_job_whose_pool_closes_to_it_says_so_and_starts_when_it_opens(rig):
    await take(rig, "held", 8)
    await queue(rig, "j", user="ana")
    await set_pool(rig, users=["bo"])
    await free(rig, "held")
    assert (await listed(rig))[0].waiting.reason == "USER_NOT_IN_POOL"
    await set_pool(rig)
    await rig.pass_time(0.5)
    assert states_of(rig) == {"j": "active"}


async def test_the_queue_has_limits_and_pages(rig, monkeypatch):
    monkeypatch.setenv("RACKWISE_MAX_QUEUED_JOBS_PER_TENANT", "5")
    await rig.restart()
    await take(rig, "held", 8)
    for index in range(5):
        await queue(rig, f"j{index}")
    assert (await refused(rig, wait=True)).reason == "QUEUE_FULL"
    await queue(rig, "of another", tenant="other")
    first = await rig.call(ListQueueRequest(page_size=3, tenant="default"))
    rest = await listed(rig, tenant="default", page_token=first.next_page_token)
    assert first.total_size == 5
    assert [each.job.id for each in (*first.allocations, *rest)] == [f"j{index}" for index in range(5)]


async def test_a_gang_that_loses_a_node_to_a_drain_is_evicted_whole_and_queued_again(rig):
    rig.publish(*(node(name, 8) for name in "abcd"))
    gang = await take(rig, "gang", 8, nodes=4, requeue=True, grace=2)
    await rig.call(TakeOfflineRequest(node="b", drain=True))
    assert states_of(rig) == {"gang": "evicting"}
    await rig.pass_time(2)
    again = await find(rig, "gang")
    assert ((await rig.get(gang)).successor_id, again.requeues) == (again.id, 1)
    assert sorted(shard.node for shard in again.shards) == ["a", "c", "d", "n"]
    await rig.release(gang)
    assert states_of(rig) == {"gang": "active"}, "a late release of the first allocation frees nothing"


async def test_a_lasting_fault_evicts_only_a_job_that_asked_to_be_queued_again(rig):
    await take(rig, "asked", requeue=True)
    await take(rig, "did not")
    host = node("n", 8)
    host.devices[0].health = device_pb2.HEALTH_UNHEALTHY
    rig.publish(host)
    await rig.pass_time(1)
    assert not (await find(rig, "asked")).requeues
    host = node("n", 8)
    host.devices[0].health = host.devices[1].health = device_pb2.HEALTH_QUARANTINED
    rig.publish(host)
    await rig.pass_time(1)
    assert (await find(rig, "asked")).shards[0].devices[0].uuid == "n-2"
    assert (await find(rig, "did not")).alerts == ["n-1 is quarantined"]


@pytest.mark.parametrize("ending", ["release", "final", "operator", "max_duration"])
async def test_a_job_that_is_done_with_is_not_queued_again(rig, ending):
    held = await take(rig, "j", requeue=True, grace=5, max_duration=10)
    if ending == "final":
        await rig.call(TakeOfflineRequest(node="n", drain=True))
    if ending == "operator":
        await rig.call(scheduler_pb2.EvictRequest(allocation_id=held.id))
    if ending in ("release", "final"):
        await free(rig, "j", final=ending == "final")
    await rig.pass_time(16)
    assert states_of(rig) == {}


@pytest.mark.parametrize("owner", ["tenant", "user"])
async def test_a_trickle_of_small_jobs_from_lighter_owners_does_not_starve_a_large_one(rig, owner):
    rig.publish(of_model("small", 4, "L4"))
    await set_tenant(rig, "default", quota={"gpu_milli": 12_000})
    await make_tenants(rig, "o", *(f"o{index}" for index in range(10)))
    await take(rig, "service", 4, models="L4")
    await take(rig, "first", models="H100", max_duration=HOUR, **{owner: "o"})
    await queue(rig, "large", 8, models="H100")
    for index in range(2):
        await skip(rig, 50 * 60)
        await queue(rig, f"small{index}", models="H100", max_duration=HOUR, **{owner: f"o{index}"})
    assert "large" in in_state(rig, "active")


async def test_a_job_that_waits_for_a_reservation_to_end_is_kept_the_rest_but_not_from_its_owner(rig):
    await reserve(rig, "r", 1, 0, HOUR)
    large = await queue(rig, "large", 8, cpu_milli=64_000)
    assert large.waiting.expected_start_time.ToNanoseconds() == rig.clock.now_ns() + HOUR * 10**9
    assert (await refused(rig)).reason == "KEPT_FOR_QUEUE"
    await take(rig, "backfill", max_duration=HOUR - 1)
    await take(rig, "the owner's", tenant="acme", cpu_milli=8000)
    await free(rig, "the owner's", tenant="acme")
    await skip(rig, HOUR)
    assert states_of(rig) == {"large": "active"}


async def test_a_waiting_batch_job_is_never_kept_more_than_its_class_may_hold(rig):
    rig.publish(node("m", 8))
    await set_pool(rig, interactive_ratio=0.5)
    for name in "nm":
        await take(rig, name, uuids=f"{name}-0")
    await queue(rig, "batch", 8, batch=True)
    await skip(rig, 5 * HOUR)
    await take(rig, "interactive")
