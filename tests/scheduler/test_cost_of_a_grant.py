"""The work that a call does at once, in the planner's own units, does not grow with what else the scheduler holds."""

import pytest

from rackwise import Quota, job
from rackwise.runtime.timing.slices import finish
from rackwise.v1.power_pb2 import Hold
from rackwise.v1.scheduler_pb2 import AllocateRequest, BatchAllocateRequest
from tests.scheduler.building import budget, racked
from tests.scheduler.rig import Rig
from tests.scheduler.tenancy.calls import HOUR, free, in_state, queue, refused, reserve, set_tenant, take

NODES = 200


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.publish(*(racked(f"n{index:03}", 4, rack=f"r{index}") for index in range(NODES)))
    rig.publish(*(budget(2800, f"rack:r{index}") for index in range(NODES)))
    yield rig
    await rig.close()


async def ask(rig, jobs, **fields):
    results = (
        await rig.call(BatchAllocateRequest(requests=[AllocateRequest(job=each, **fields) for each in jobs]))
    ).results
    assert not any(each.HasField("error") for each in results)


async def units_of(rig, call):
    spent = rig.scheduler.state.fleet.pace.spent
    await call
    return rig.scheduler.state.fleet.pace.spent - spent


async def units_of_a_grant(rig, **fields):
    """Of one whose shape has been seen, just after another was granted."""
    await rig.pass_time(1)
    await take(rig, "earlier", **fields)
    units = await units_of(rig, take(rig, "timed", **fields))
    await free(rig, "earlier", "timed")
    return units


async def a_gang(rig, size):
    await ask(rig, [job(f"held{index}", cpu_milli=40_000) for index in range(NODES - size + 10)])
    await queue(rig, "gang", 4, nodes=size)


async def selectors(rig, size):
    await ask(rig, [job(f"held{index}", cpu_milli=40_000) for index in range(NODES)])
    await ask(rig, [job(f"waits{index}", gpus=4, selector=f"rack=r{index}") for index in range(size)], queue=True)


async def reservations(rig, size):
    for index in range(size):
        await reserve(rig, f"r{index}", 4, HOUR + index, 2 * HOUR)


@pytest.mark.parametrize("crowd", [a_gang, selectors, reservations])
async def test_a_grant_does_little_more_work_beside_a_crowd(rig, crowd):
    await crowd(rig, 180)
    assert await units_of_a_grant(rig) <= 12


async def test_a_release_retries_no_job_that_only_a_gang_keeps_out_and_they_start_when_it_leaves(rig):
    await a_gang(rig, 180)
    await take(rig, "small", selector="rack=r0", priority=1)
    while (await queue(rig, f"waits{len(in_state(rig, 'active'))}", 4)).shards:
        pass
    await ask(rig, [job(f"other{index}", gpus=4, selector=f"rack!=r{index}") for index in range(20)], queue=True)
    await rig.pass_time(2)
    assert await units_of(rig, free(rig, "small")) <= 12
    await free(rig, "gang")
    await rig.pass_time(0.2)
    assert not in_state(rig, "pending")


async def test_a_request_over_its_quota_is_refused_before_any_node_is_looked_at(rig):
    await set_tenant(rig, quota=Quota(gpu_milli=8000))
    await refused(rig, 4, nodes=150, tenant="acme")
    assert await units_of(rig, refused(rig, 4, nodes=150, tenant="acme")) == 0


async def test_a_large_drain_begins_with_its_call_and_the_controller_does_the_rest(rig):
    rig.publish(*(racked(f"big{index}", 50, rack="big") for index in range(3)))
    await ask(rig, [job(f"j{index}", selector="rack=big") for index in range(150)])
    rig.publish(Hold(domain="rack:big", drain=True))
    assert in_state(rig, "evicting") == {f"j{index}" for index in range(64)}
    await rig.pass_time(0.5)
    assert len(in_state(rig, "evicting")) == 150


async def test_a_suspended_tenants_jobs_do_not_start_while_they_are_still_being_read_again(rig):
    await set_tenant(rig)
    await take(rig, "holder", 4, nodes=NODES)
    await ask(rig, [job(f"j{index}", tenant="acme") for index in range(300)], queue=True)
    await set_tenant(rig, suspended=True)
    pending = rig.scheduler.state.pending
    assert 0 < len(pending.barred) < 300
    await free(rig, "holder")
    assert not in_state(rig, "active")
    finish(pending.follow_terms())
    assert len(pending.barred) == 300
