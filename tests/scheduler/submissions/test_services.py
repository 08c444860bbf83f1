"""Replicas: how many are ready, through updates, drains and failures."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import AlreadyExistsError, FailedPreconditionError
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.inventory_pb2 import NODE_STATE_SILENT
from rackwise.v1.maintenance_pb2 import TakeOfflineRequest
from rackwise_scheduler.submissions.replicas import Replica, plan
from tests.scheduler.submissions.fleet import CANCELLED, host


async def serve(fleet, replicas=3, **fields):
    await fleet.submit("llm", service={"replicas": replicas, "readiness": {}} | fields.pop("service", {}), **fields)
    await fleet.settle()


async def endpoints(fleet):
    return list((await fleet.rig.call(pb.GetEndpointsRequest(name="llm"))).endpoints)


async def fewest_ready(fleet, seconds):
    """After any commit in that time."""
    counts, submissions = [], fleet.rig.scheduler.state.submissions
    submissions.jobs.observe(lambda *_: counts.append(sum(each.ready for each in submissions.jobs.latest.values())))
    for _ in range(seconds * 2):
        await fleet.settle(0.5)
    return min(counts)


async def test_replicas_are_spread_scaled_and_started_again(fleet):
    fleet.rig.publish(host("c"))
    await serve(fleet)
    assert sorted(each.address[0] for each in await endpoints(fleet)) == ["a", "b", "c"]
    await fleet.end("llm.1")
    assert len(await endpoints(fleet)) == 2
    await fleet.settle(1)
    assert [each.job_id for each in await endpoints(fleet)] == ["llm.0", "llm.1", "llm.2"]
    await fleet.rig.call(pb.ScaleSubmissionRequest(name="llm", replicas=1))
    assert (len(await endpoints(fleet)), len(await fleet.allocations())) == (1, 3)
    await fleet.settle(2)
    await fleet.settle()
    assert len(await fleet.allocations()) == 1
    await fleet.rig.call(pb.StopSubmissionRequest(name="llm"))
    await fleet.settle()
    assert (await fleet.get("llm")).state == CANCELLED
    with pytest.raises(FailedPreconditionError, match="was stopped"):
        await fleet.rig.call(pb.ScaleSubmissionRequest(name="llm", replicas=2))


async def test_an_update_replaces_them_one_by_one_and_stops_at_a_version_that_is_never_ready(fleet):
    await serve(fleet)
    with pytest.raises(AlreadyExistsError, match="as an update"):
        await serve(fleet)
    fleet.is_ready = lambda allocation: allocation.attempt.index != 3
    await serve(fleet, request={"update": True})
    await fleet.settle(10)
    assert ([each.version for each in await endpoints(fleet)], len(await fleet.allocations())) == ([1] * 3, 4)
    await fleet.submit("llm", service={"replicas": 3, "readiness": {}}, request={"update": True})
    assert await fewest_ready(fleet, 10) == 3
    assert ([each.version for each in await endpoints(fleet)], len(await fleet.allocations())) == ([3] * 3, 3)


async def test_an_old_replica_that_crashes_during_a_stuck_update_comes_back_as_it_was(fleet):
    await serve(fleet)
    fleet.is_ready = lambda allocation: allocation.attempt.index < 3
    await serve(fleet, request={"update": True})
    await fleet.end("llm.1", 1)
    await fleet.settle(2)
    assert [(each.job_id, each.version) for each in await endpoints(fleet)] == [(f"llm.{n}", 1) for n in range(3)]


async def test_a_full_fleet_is_updated_only_if_a_replica_may_be_missing(fleet):
    await serve(fleet, 4)
    await serve(fleet, 4, request={"update": True})
    await fleet.settle(5)
    assert {each.version for each in await endpoints(fleet)} == {1}
    await fleet.submit("llm", service={"replicas": 4, "readiness": {}, "max_unavailable": 1}, request={"update": True})
    assert await fewest_ready(fleet, 12) == 3
    assert [each.version for each in await endpoints(fleet)] == [3] * 4


async def test_a_drain_starts_the_replacement_first(fleet):
    await serve(fleet, 2)
    await fleet.rig.call(TakeOfflineRequest(node="a", drain=True))
    assert await fewest_ready(fleet, 3) == 2
    assert [each.shards[0].node for each in await fleet.allocations()] == ["b", "b"]


async def test_a_replica_on_a_silent_node_leaves_the_endpoints_at_once_and_is_replaced(fleet):
    await serve(fleet, 2, replace_after={"seconds": 2})
    fleet.down.add("a")
    fleet.rig.publish(host("a", state=NODE_STATE_SILENT))
    await fleet.settle()
    assert [each.address[0] for each in await endpoints(fleet)] == ["b"]
    await fleet.settle(2.5)
    assert [each.address[0] for each in await endpoints(fleet)] == ["b", "b"]


@given(st.lists(st.tuples(*[st.booleans()] * 4), max_size=8), st.integers(0, 6), st.integers(0, 2))
def test_a_plan_never_costs_a_ready_replica_that_is_needed_and_comes_to_rest(flags, wanted, spare):
    replicas = [Replica(index, ready, ready, *more) for index, (ready, *more) in enumerate(flags)]
    for step in range(1, 12):
        ready_before = sum(each.is_ready for each in replicas)
        more, stopping = plan(replicas, wanted, spare)
        left = [each for each in replicas if each not in stopping]
        assert sum(each.is_ready for each in left) >= min(ready_before, wanted - spare)
        added = [Replica(100 * step + each, False, False, False, False) for each in range(more)]
        replicas = [replace(each, is_ready=each.is_ready or each.stays) for each in left + added]
    assert [each.stays for each in replicas] == [True] * wanted
