"""A scheduler that starts from a backup, before and after its nodes have spoken."""

import asyncio

import pytest

from rackwise import FailedPreconditionError, RefusedError, job
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.copying import mark_as_restored
from rackwise.runtime.store.database import Restore
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.assignment_pb2 import (
    ClaimShardRequest,
    HeldShard,
    Holdings,
    ReportAssignmentRequest,
    WatchAssignmentsRequest,
)
from rackwise.v1.maintenance_pb2 import BringOnlineRequest, TakeOfflineRequest
from rackwise.v1.scheduler_pb2 import RenewRequest
from rackwise_scheduler.store.tables import MIGRATIONS
from tests.scheduler.rig import node


async def restore(rig):
    rig.clock.advance(1)
    mark = Restore(rig.clock.now_ns(), rig.clock.now_ns() + 10**9)
    rig.journal.database.load(lambda connection: mark_as_restored(connection, MIGRATIONS, mark))
    rig.clock.advance(2)
    await rig.restart()
    await rig.journal.settled()


async def report(rig, *shards, **fields):
    request = ReportAssignmentRequest(node="n", holdings=Holdings(shards=shards, **fields))
    return list((await rig.call(request)).forgotten_allocation_ids)


def held(allocation, **fields):
    uuids = [device.uuid for device in allocation.shards[0].devices]
    return HeldShard(allocation_id=allocation.id, device_uuids=uuids, **fields)


async def test_a_node_gets_no_work_until_the_scheduler_sees_the_cards_of_its_forgotten_jobs_in_use(rig):
    async def is_closed():
        with pytest.raises(RefusedError, match="restored from a backup"):
            await rig.allocate(job("new"))

    await restore(rig)
    await is_closed()
    await rig.call(TakeOfflineRequest(node="n"))
    await rig.call(BringOnlineRequest(node="n"))
    await is_closed()
    lost = HeldShard(allocation_id="lost", device_uuids=["n-0"])
    assert await report(rig, lost) == ["lost"]
    await report(rig, lost, final=True, foreign_device_uuids=["n-0"])
    await is_closed()
    (busy := copy_of(node("n"))).devices[0].foreign_use.processes = 1
    rig.publish(busy)
    await report(rig, lost, final=True, foreign_device_uuids=["n-0"])
    assert (await rig.allocate(job("new"))).shards[0].devices[0].uuid == "n-1"


async def test_a_node_that_would_kill_forgotten_jobs_is_not_shown_a_restored_assignment(rig):
    of_older_node = WatchAssignmentsRequest(nodes=["n"])
    assert await rig.server.read(of_older_node)
    await restore(rig)
    with pytest.raises(FailedPreconditionError, match="upgrade the node"):
        await anext(rig.scheduler.servicers[4][1].WatchAssignments(of_older_node))
    (response,) = await rig.server.read(WatchAssignmentsRequest(nodes=["n"], reports_holdings=True))
    assert response.assignments[0].HasField("backup_time")


async def test_the_wait_outlasts_a_restart_until_every_node_has_spoken(rig):
    await restore(rig)
    await rig.restart()
    with pytest.raises(RefusedError):
        await rig.allocate(job("new"))
    await report(rig)
    await asyncio.wait_for(rig.scheduler.restores.run(), 30)
    await rig.restart()
    assert not (await rig.allocate(job("new"))).HasField("unconfirmed_time")


async def test_a_node_confirms_what_runs_and_ends_only_what_it_would_have_known_of(rig):
    rig.publish(node("n", gpus=4))
    older = await rig.allocate(job("older"))
    rig.clock.advance(1)
    (complete_time := copy_of(older.grant_time)).FromNanoseconds(rig.clock.now_ns())
    rig.clock.advance(1)
    runs, ended, booked = [await rig.allocate(job(name)) for name in ("runs", "ended", "booked")]
    for each in (older, ended):
        await rig.call(ClaimShardRequest(node="n", allocation_id=each.id))
    await restore(rig)
    assert await report(rig, held(runs, claimed=True), complete_time=complete_time) == []
    found = [await rig.get(each) for each in (runs, ended, booked, older)]
    assert [(each.state, each.HasField("unconfirmed_time")) for each in found] == [
        (pb.ALLOCATION_STATE_ACTIVE, False),
        (pb.ALLOCATION_STATE_RELEASING, True),
        (pb.ALLOCATION_STATE_ACTIVE, True),
        (pb.ALLOCATION_STATE_ACTIVE, True),
    ]
    assert found[0].shards[0].state == pb.SHARD_STATE_CLAIMED


async def test_a_lease_waits_while_its_job_is_unconfirmed(rig):
    leased = await rig.allocate(job("leased", lease=2))
    await restore(rig)
    await rig.pass_time(5)
    assert not (await rig.call(RenewRequest(allocation_id=leased.id))).allocation.HasField("unconfirmed_time")
    await rig.pass_time(3)
    assert (await rig.get(leased)).end_reason == pb.END_REASON_LEASE_EXPIRED


async def test_a_job_that_ended_while_its_node_was_away_is_not_taken_for_a_forgotten_one(rig):
    await rig.release(ended := await rig.allocate(job("ended")))
    assert await report(rig, held(ended)) == []
