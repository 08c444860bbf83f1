"""A job's grace, when its lease lapses and when the clock was wrong."""

from rackwise import job
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.assignment_pb2 import ClaimShardRequest, ReportAssignmentRequest
from rackwise.v1.scheduler_pb2 import EvictRequest

TWENTY_DAYS_NS = 20 * 86_400 * 10**9


async def test_a_lapsed_lease_gives_the_grace(rig):
    leased = await rig.allocate(job("leased", lease=2))
    await rig.call(ClaimShardRequest(node="n", allocation_id=leased.id))
    await rig.pass_time(10)
    found = await rig.get(leased)
    assert (found.state, found.end_reason) == (pb.ALLOCATION_STATE_EVICTING, pb.END_REASON_LEASE_EXPIRED)
    await rig.pass_time(rig.scheduler.state.bookings.grace_ns(leased.job) / 10**9)
    assert (await rig.get(leased)).state == pb.ALLOCATION_STATE_RELEASING


async def test_only_its_own_node_keeps_a_lease_alive(rig):
    leased = await rig.allocate(job("leased", lease=2))
    for name, state in (("n", pb.ALLOCATION_STATE_ACTIVE), ("other", pb.ALLOCATION_STATE_RELEASED)):
        for _ in range(4):
            await rig.call(ReportAssignmentRequest(node=name, attended_allocation_ids=[leased.id]))
            await rig.pass_time(1)
        assert (await rig.get(leased)).state == state


async def test_an_eviction_that_began_while_the_clock_was_20_days_ahead_ends_after_its_grace(rig):
    evicted = await rig.allocate(job("evicted", grace=10))
    rig.clock.wall_offset_ns += TWENTY_DAYS_NS
    await rig.call(EvictRequest(allocation_id=evicted.id))
    rig.clock.wall_offset_ns -= TWENTY_DAYS_NS
    await rig.restart()
    await rig.pass_time(9)
    assert (await rig.get(evicted)).state == pb.ALLOCATION_STATE_EVICTING
    await rig.pass_time(2)
    assert (await rig.get(evicted)).state == pb.ALLOCATION_STATE_RELEASED
