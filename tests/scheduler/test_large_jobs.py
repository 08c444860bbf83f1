"""A large job is placed on a fork and booked in steps. Whatever happens between two of them, it stays right."""

import asyncio

import pytest

from rackwise import Quota, RefusedError, UnavailableError, job
from rackwise.runtime.timing import slices
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_PENDING
from rackwise.v1.power_pb2 import Hold
from rackwise.v1.scheduler_pb2 import AllocateRequest, ExplainRequest
from tests.scheduler.building import budget, racked, states_of
from tests.scheduler.rig import Rig
from tests.scheduler.tenancy.calls import (
    find,
    free,
    in_state,
    listed,
    make_tenants,
    queue,
    refused,
    set_tenant,
    skip,
    take,
)

pytestmark = pytest.mark.slow

NODES, LARGE = 160, 150


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.publish(*(racked(f"n{index:03}", 2, rack=f"r{index // 2}") for index in range(NODES)))
    yield rig
    await rig.close()


@pytest.fixture
def meanwhile(rig, monkeypatch):
    """Runs an action once, in the pause after so many of a large job's shards have been booked."""

    def arrange(action, shards=10):
        async def rest(_account=""):
            booked = len(rig.scheduler.state.fleet.usage.hosts) - len(rig.scheduler.state.bookings.ids_on(names))
            if actions and booked >= shards:
                await actions.pop()()

        actions, names = [action], list(rig.scheduler.state.fleet.row_of)
        monkeypatch.setattr(slices, "MOST_STEPS", 1)
        monkeypatch.setattr(rig.scheduler.state.slices, "rest", rest)
        return actions

    return arrange


def large(name="large", **fields):
    return job(name, gpus=2, **{"nodes": LARGE} | fields)


def nodes_of(allocation):
    return {shard.node for shard in allocation.shards}


async def assert_books_match(rig):
    """Nothing is left staged, and a restart books the same."""
    await rig.pass_time(0.5)
    before = (await rig.stats()).allocated_devices
    live = rig.scheduler.state.allocations.latest.values()
    assert before == sum(len(shard.devices) for each in live for shard in each.shards)
    await rig.restart()
    assert (await rig.stats()).allocated_devices == before


async def test_it_moves_a_shard_whose_node_another_job_has_taken(rig, meanwhile):
    left = meanwhile(lambda: take(rig, "small", uuids=["n100-0"]))
    granted = await rig.allocate(large())
    assert not left
    assert len(nodes_of(granted)) == LARGE
    assert "n100" not in nodes_of(granted)
    await assert_books_match(rig)
    await free(rig, "large", "small")
    assert (await rig.stats()).available_devices == 2 * NODES


@pytest.mark.parametrize("rack", ["r0", "r50"], ids=["booked already", "not booked yet"])
@pytest.mark.parametrize("restriction", [lambda domain: Hold(domain=domain), lambda domain: budget(100, domain)])
async def test_it_keeps_off_a_rack_that_is_restricted_meanwhile(rig, meanwhile, rack, restriction):
    async def restrict():
        rig.publish(restriction(f"rack:{rack}"))

    left = meanwhile(restrict)
    granted, first = await rig.allocate(large()), 2 * int(rack[1:])
    assert not left
    assert len(nodes_of(granted)) == LARGE
    assert nodes_of(granted).isdisjoint({f"n{first:03}", f"n{first + 1:03}"})
    await assert_books_match(rig)


async def test_it_is_refused_if_its_quota_is_lowered_meanwhile(rig, meanwhile):
    await make_tenants(rig, "acme")
    meanwhile(lambda: set_tenant(rig, quota=Quota(gpu_milli=8000)))
    with pytest.raises(RefusedError, match="has a quota of 8 GPUs"):
        await rig.allocate(large(tenant="acme"))
    assert (await rig.stats()).allocated_devices == 0


async def test_it_is_refused_if_too_few_nodes_are_left(rig, meanwhile):
    meanwhile(lambda: take(rig, "other", nodes=12, selector="rack in (r70,r71,r72,r73,r74,r75)"))
    with pytest.raises(RefusedError, match="only 148 can take a shard"):
        await rig.allocate(large())
    await assert_books_match(rig)


async def test_two_copies_of_its_request_get_one_allocation(rig):
    request = AllocateRequest(job=large(), request_id="r")
    first, second = await asyncio.gather(rig.call(request), rig.call(request))
    assert first.allocation.id == second.allocation.id
    await assert_books_match(rig)


async def test_what_was_booked_comes_back_if_its_caller_leaves(rig, meanwhile):
    async def leave():
        call.cancel()
        await asyncio.sleep(0)

    meanwhile(leave)
    call = asyncio.create_task(rig.scheduler.servicers[0][1].Allocate(AllocateRequest(job=large(user="u"))))
    with pytest.raises(asyncio.CancelledError):
        await call
    assert (await rig.stats()).allocated_devices == 20
    await rig.pass_time(0.5)
    assert (await rig.stats()).allocated_devices == 0


async def test_a_commit_that_fails_takes_all_of_it_back(rig):
    rig.break_disk()
    with pytest.raises(UnavailableError):
        await rig.allocate(large())
    rig.mend_disk()
    assert (await rig.stats()).allocated_devices == 0


async def test_a_question_about_it_books_nothing(rig):
    explained = await rig.call(ExplainRequest(job=large()))
    assert len(explained.allocation.shards) == LARGE
    assert (await rig.stats()).allocated_devices == 0
    assert nodes_of(await rig.allocate(large())) == nodes_of(explained.allocation)


async def test_its_nodes_are_set_aside_from_its_answer_on_and_after_a_restart(rig):
    await take(rig, "holder", 2, nodes=20)
    waiting = await queue(rig, "large", 2, nodes=LARGE)
    assert (waiting.state, len(waiting.waiting.kept_nodes)) == (ALLOCATION_STATE_PENDING, LARGE)
    assert (await refused(rig)).reason == "KEPT_FOR_QUEUE"
    await queue(rig, "small")
    await rig.pass_time(2)
    await rig.restart()
    assert (await refused(rig)).reason == "KEPT_FOR_QUEUE"
    await rig.pass_time(2)
    assert [each.job.id for each in await listed(rig)] == ["large", "small"]
    await free(rig, "holder")
    await rig.pass_time(0.5)
    assert states_of(rig) == {"large": "active", "small": "active"}
    await assert_books_match(rig)


async def test_the_jobs_behind_it_wait_while_it_is_placed(rig):
    await take(rig, "holder", 2, nodes=NODES)
    await queue(rig, "first", 2, nodes=80)
    await queue(rig, "second", 2, nodes=80, priority=0)
    await queue(rig, "small")
    await free(rig, "holder")
    await rig.pass_time(0.5)
    assert states_of(rig) == {"first": "active", "second": "active", "small": "pending"}


async def test_it_preempts_as_many_as_it_needs(rig):
    for index in range(NODES):
        await take(rig, f"low{index}", 2, preemptible=True, grace=5)
    await queue(rig, "large", 2, nodes=LARGE, priority=1)
    await rig.pass_time(1)
    assert len(in_state(rig, "evicting")) == LARGE
    await rig.pass_time(6)
    assert (await find(rig, "large")).state == ALLOCATION_STATE_ACTIVE
    assert len(in_state(rig, "active")) == NODES - LARGE + 1


async def test_it_is_not_started_once_it_has_left_the_queue(rig):
    await take(rig, "holder", 2, nodes=20)
    await queue(rig, "large", 2, nodes=LARGE)
    await free(rig, "holder")
    steps = next(each for each in rig.scheduler.controllers._controllers if each.__name__ == "start_jobs")()
    while (await rig.stats()).allocated_devices < 20:
        next(steps)
    await free(rig, "large")
    slices.finish(steps)
    assert states_of(rig) == {}
    await assert_books_match(rig)


def controller(rig, name):
    return next(each for each in rig.scheduler.controllers._controllers if each.__qualname__ == name)


def staged_nodes(rig):
    state = rig.scheduler.state
    return len(state.fleet.usage.hosts) - len(
        {shard.node for each in state.allocations.latest.values() for shard in each.shards}
    )


@pytest.mark.parametrize("how", ["restart", "stale view", "hold"])
@pytest.mark.parametrize("later_nodes", [1, 100])
async def test_the_first_gang_keeps_its_nodes_when_they_come_back_during_a_long_review(tmp_path, how, later_nodes):
    rig = Rig(tmp_path)
    rig.publish(*(racked(f"n{index:03}", 8, rack="a") for index in range(120)))
    await take(rig, "holder", 8, nodes=5)
    await queue(rig, "first", 8, nodes=120)
    await queue(rig, "later", 8, nodes=later_nodes)
    await rig.pass_time(1)
    if how == "hold":
        rig.publish(hold := Hold(domain="rack:a"))
        await rig.pass_time(2)
        rig.publish(hold, removed=True)
    else:
        rig.unreachable.add("facility")
        await (rig.restart() if how == "restart" else skip(rig, 40))
        await rig.pass_time(0.5)
        rig.unreachable.clear()
        assert (await find(rig, "first")).stays_first
    rig.clock.advance(0.5)
    rig.hear_from_peers()
    # As when they really run, each controller gets one slice before any gets another.
    started = (each() for each in rig.scheduler.controllers._controllers)
    under_way = [steps for steps in started if steps and not slices.advance(steps, 1)]
    while under_way:
        under_way = [steps for steps in under_way if not slices.advance(steps, 10)]
    await rig.pass_time(1)
    assert in_state(rig, "pending") == {"first", "later"}
    await rig.close()


async def test_a_tenants_large_job_that_keeps_failing_does_not_keep_its_others_from_their_try(tmp_path):
    rig = Rig(tmp_path)
    rig.publish(*(racked(f"n{index:03}", 2, rack="a" if index < 200 else "b") for index in range(360)))
    await take(rig, "on a", 2, nodes=10, selector="rack=a")
    await take(rig, "on b", 2, nodes=160, selector="rack=b")
    for name, nodes, rack in (("first", 200, "a"), ("kept out", 150, "a"), ("fits", 150, "b")):
        await queue(rig, name, 2, nodes=nodes, selector=f"rack={rack}")
    await rig.pass_time(2)
    await free(rig, "on b")
    await rig.pass_time(4)
    assert in_state(rig, "pending") == {"first", "kept out"}
    await rig.close()


async def test_it_does_not_preempt_again_because_of_its_own_staged_shards(rig):
    for index in range(NODES):
        await take(rig, f"low{index}", 2, preemptible=True, grace=5)
    await queue(rig, "large", 2, nodes=80, priority=1)
    await rig.pass_time(2)
    await free(rig, *in_state(rig, "evicting"))
    starting = controller(rig, "Queue.start_jobs")()
    while staged_nodes(rig) < 10:
        next(starting)
    rig.clock.advance(1)
    rig.hear_from_peers()
    controller(rig, "Queue.wake")()
    for steps in (controller(rig, "Queue.review")(), controller(rig, "Preemptions.steps")(), starting):
        slices.finish(steps)
    assert len(in_state(rig, "active")) == NODES - 80 + 1


async def test_no_job_is_shed_for_its_staged_watts(tmp_path, monkeypatch):
    async def rest(_account=""):
        if cuts and staged_nodes(rig) >= 100:
            rig.publish(cuts.pop())
            rig.scheduler.controllers.tick()

    rig, cuts = Rig(tmp_path), [budget(50 * 1400, "rack:a", when_over="EVICT")]
    rig.publish(*(racked(f"n{index:03}", 2, rack="a") for index in range(200)))
    rig.publish(budget(10**6, "rack:a", when_over="EVICT"))
    for index in range(20):
        await take(rig, f"low{index}", 2, preemptible=True, grace=5)
    monkeypatch.setattr(slices, "MOST_STEPS", 1)
    monkeypatch.setattr(rig.scheduler.state.slices, "rest", rest)
    assert (await refused(rig, 2, nodes=LARGE)).reason == "POWER_LIMIT"
    assert (cuts, len(in_state(rig, "active"))) == ([], 20)
    await rig.close()


async def test_it_leaves_the_nodes_that_are_set_aside_meanwhile_for_a_higher_priority(rig, meanwhile):
    await take(rig, "holder", 2, uuids=["n100-0", "n100-1"])
    left = meanwhile(lambda: queue(rig, "urgent", 2, nodes=2, priority=5, selector="rack=r50", tenant="other"))
    assert "n101" not in nodes_of(await rig.allocate(large()))
    assert not left
    await assert_books_match(rig)


async def test_a_retry_is_not_refused_for_what_its_last_try_abandoned(rig, meanwhile):
    async def leave():
        call.cancel()
        await asyncio.sleep(0)

    meanwhile(leave, 100)
    call = asyncio.create_task(rig.scheduler.servicers[0][1].Allocate(AllocateRequest(job=large(user="u"))))
    with pytest.raises(asyncio.CancelledError):
        await call
    assert len(nodes_of(await rig.allocate(large()))) == LARGE
