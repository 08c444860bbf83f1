"""Leases, claims, eviction and forced release."""

from contextlib import suppress

import pytest
from google.protobuf.duration_pb2 import Duration

from rackwise import FailedPreconditionError, NotFoundError, RefusedError, UnavailableError, job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import assignment_pb2
from rackwise.v1 import scheduler_pb2 as pb

ACTIVE, EVICTING = states.ALLOCATION_STATE_ACTIVE, states.ALLOCATION_STATE_EVICTING
RELEASING, RELEASED = states.ALLOCATION_STATE_RELEASING, states.ALLOCATION_STATE_RELEASED


async def claim(rig, allocation, node="n"):
    return await rig.call(assignment_pb2.ClaimShardRequest(node=node, allocation_id=allocation.id))


async def report_reset(rig, allocation, error="", generation=None, node="n"):
    reset = assignment_pb2.ShardReset(allocation_id=allocation.id, error=error)
    generation = rig.journal.revision if generation is None else generation
    await rig.call(assignment_pb2.ReportAssignmentRequest(node=node, generation=generation, resets=[reset]))
    return await rig.get(allocation)


async def test_a_leak_comes_back_when_its_lease_expires(rig):
    leak = await rig.allocate(job("leak", gpus=2, lease=10))
    await rig.pass_time(9)
    await rig.call(pb.RenewRequest(job_id="leak"))
    await rig.pass_time(9.5)
    assert (await rig.get(leak)).state == ACTIVE
    await rig.pass_time(0.5)
    assert (await rig.get(leak)).end_reason == states.END_REASON_LEASE_EXPIRED
    assert (await rig.allocate(job("next", gpus=2))).state == ACTIVE
    with pytest.raises(FailedPreconditionError, match="lease of 10 s was not renewed"):
        await rig.call(pb.RenewRequest(job_id="leak"))
    with pytest.raises(NotFoundError):
        await rig.call(pb.RenewRequest(job_id="never"))


async def test_no_lease_means_no_expiry(rig):
    held = await rig.allocate(job("a"))
    await rig.pass_time(300)
    assert (await rig.get(held)).state == ACTIVE


async def test_a_lease_starts_afresh_under_a_new_scheduler(rig):
    held = await rig.allocate(job("a", lease=10))
    await rig.pass_time(9)
    rig.clock.advance(1000)
    await rig.restart()
    await rig.pass_time(9)
    assert (await rig.get(held)).state == ACTIVE
    await rig.pass_time(1)
    assert (await rig.get(held)).state == RELEASED


async def test_a_lease_does_not_count_a_freeze_a_clock_jump_or_a_broken_disk(rig):
    held = await rig.allocate(job("a", lease=10))
    rig.clock.advance(1000)
    rig.clock.wall_offset_ns += 10**15
    await rig.pass_time(1)
    rig.break_disk()
    with suppress(UnavailableError):
        await rig.allocate(job("b"))
    await rig.pass_time(60)
    rig.mend_disk()
    await rig.allocate(job("b"))
    await rig.pass_time(5)
    assert (await rig.get(held)).state == ACTIVE


async def test_a_claimed_share_goes_to_nobody_until_its_node_confirms_the_reset(rig):
    held = await rig.allocate(job("a", gpus=2))
    await claim(rig, held)
    assert (await report_reset(rig, held)).state == ACTIVE
    before_release = rig.journal.revision
    assert (await rig.release(held)).state == RELEASING
    await rig.restart()
    assert (await report_reset(rig, held, generation=before_release)).state == RELEASING
    assert (await report_reset(rig, held, node="other")).state == RELEASING
    assert (await report_reset(rig, held, error="still busy")).shards[0].reset_error == "still busy"
    with pytest.raises(RefusedError):
        await rig.allocate(job("a"))
    assert (await report_reset(rig, held)).state == RELEASED
    assert (await rig.allocate(job("a", gpus=2))).id != held.id


async def test_only_an_active_shard_can_be_claimed_and_only_by_its_node(rig):
    held = await rig.allocate(job("a"))
    with pytest.raises(FailedPreconditionError, match="is on n, not on other"):
        await claim(rig, held, "other")
    assert await claim(rig, held) == await claim(rig, held)
    await rig.release(held)
    with pytest.raises(FailedPreconditionError, match="releasing, not active"):
        await claim(rig, held)


async def test_a_nodes_assignment_holds_its_booked_shards(rig):
    claimed, unclaimed = await rig.allocate(job("a")), await rig.allocate(job("b"))
    await claim(rig, claimed)
    await rig.release(claimed)
    await rig.release(unclaimed)
    (response,) = await rig.server.read(assignment_pb2.WatchAssignmentsRequest(nodes=["n"]))
    (assignment,) = response.assignments
    assert assignment.generation == rig.journal.revision
    assert [(shard.job_id, shard.allocation_state) for shard in assignment.shards] == [("a", RELEASING)]


async def test_an_evicted_job_keeps_its_cards_for_its_grace_across_a_restart(rig):
    held = await rig.allocate(job("a", gpus=2, grace=20))
    await rig.call(pb.EvictRequest(job_id="a", reason="needed"))
    await rig.pass_time(10)
    await rig.restart()
    await rig.call(pb.EvictRequest(job_id="a", reason="later", grace=Duration(seconds=60)))
    await rig.pass_time(9.5)
    told = (await rig.call(pb.RenewRequest(job_id="a"))).allocation
    assert (told.state, told.end_message, (await rig.stats()).available_devices) == (EVICTING, "needed", 0)
    await rig.pass_time(0.5)
    ended = await rig.get(held)
    assert (ended.state, ended.end_reason) == (RELEASED, states.END_REASON_EVICTED)


async def test_a_holder_that_leaves_early_was_still_evicted(rig):
    held = await rig.allocate(job("a"))
    await rig.call(pb.EvictRequest(job_id="a"))
    assert (await rig.release(held)).end_reason == states.END_REASON_EVICTED


async def test_a_silent_nodes_claim_stays_booked_until_an_operator_forces_it(rig):
    held = await rig.allocate(job("a", gpus=2))
    await claim(rig, held)
    assert (await rig.call(pb.EvictRequest(job_id="a", grace=Duration()))).allocation.state == RELEASING
    await rig.pass_time(100)
    assert (await rig.stats()).available_devices == 0
    forced = (await rig.call(pb.ForceReleaseRequest(job_id="a", reason="host is dead"))).allocation
    assert (forced.id, forced.state, forced.end_reason) == (held.id, RELEASED, states.END_REASON_FORCED)
    assert (await rig.stats()).available_devices == 2


async def test_a_job_is_evicted_at_its_max_duration(rig):
    held = await rig.allocate(job("a", max_duration=10, grace=5))
    seen = []
    for seconds in (9.5, 0.5, 5):
        await rig.pass_time(seconds)
        seen.append((await rig.get(held)).state)
    assert seen == [ACTIVE, EVICTING, RELEASED]
    assert (await rig.get(held)).end_reason == states.END_REASON_MAX_DURATION


async def test_a_forced_release_by_job_id_never_takes_the_live_successor_of_a_stuck_one(rig):
    stuck = await rig.allocate(job("a"))
    await claim(rig, stuck)
    await rig.release(stuck)
    successor = await rig.allocate(job("a"))
    with pytest.raises(FailedPreconditionError, match=rf"{stuck.id} \(releasing\)"):
        await rig.call(pb.ForceReleaseRequest(job_id="a"))
    await rig.release(successor)
    assert (await rig.call(pb.ForceReleaseRequest(job_id="a"))).allocation.id == stuck.id
