"""A shard's progress is its own record, and the allocation that callers see is put together from those."""

import asyncio

import pytest
from sqlalchemy import text

from rackwise import FailedPreconditionError, NotFoundError, RefusedError, UnavailableError, job
from rackwise.audit.entries import subjects_of, tenant_of
from rackwise.runtime.access.callers import Caller, Permission
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import assignment_pb2
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_scheduler.state.allocations import MOST_SHARDS_WATCHED_SINGLY
from tests.scheduler.earlier_schemas import undo_search
from tests.scheduler.rig import node
from tests.scheduler.test_life import ACTIVE, RELEASED, RELEASING, claim, report_reset
from tests.servicer_double import ServicerDouble

BOOKED, CLAIMED, FREED = states.SHARD_STATE_BOOKED, states.SHARD_STATE_CLAIMED, states.SHARD_STATE_FREED


async def gang(rig, size, name="g", **terms):
    """The allocation and its nodes, by rank. Every node's name is of one length."""
    hosts = [node(f"{name}{index:03d}") for index in range(size)]
    rig.publish(*hosts)
    held = await rig.allocate(job(name, nodes=size, gpus=2, **terms), allowed_nodes=[each.name for each in hosts])
    return held, [shard.node for shard in held.shards]


def progress(allocation):
    return [shard.state for shard in allocation.shards]


async def scalar(rig, query):
    return (await rig.journal.database.read(text(query)))[0][0]


async def watched(rig, after_revision, **filters):
    request = pb.WatchAllocationsRequest(start={"after_revision": after_revision}, **filters)
    return (await rig.server.read(request, 2))[1].changes


async def test_the_bytes_stored_and_sent_for_one_shard_do_not_grow_with_the_job(rig):
    async def cost(size, name):
        held, (first, *others) = await gang(rig, size, name)
        await claim(rig, held, others[0])
        start = rig.journal.revision
        asked = await rig.call(pb.GetAllocationRequest(allocation_id=held.id, node=first))
        reply = await claim(rig, held, first)
        (assignment,) = await rig.server.read(assignment_pb2.WatchAssignmentsRequest(nodes=[first]))
        await rig.release(held)
        assert progress(await report_reset(rig, held, node=first))[:2] == [FREED, CLAIMED]
        events = f"FROM events WHERE revision > {start} AND action <> 'allocation.releasing'"
        assert await scalar(rig, f"SELECT count(*) {events}") == 2
        stored = await scalar(rig, f"SELECT sum(length(body)) {events}")
        return stored, asked.ByteSize(), reply.ByteSize(), assignment.ByteSize()

    assert await cost(100, "b") == pytest.approx(await cost(2, "a"), rel=0.1)


async def test_a_shards_step_copies_no_allocation_and_rebooks_no_other_node(rig, monkeypatch):
    held, nodes = await gang(rig, 4, lease=60)
    await claim(rig, held, nodes[0])
    await claim(rig, held, nodes[1])
    state = rig.scheduler.state

    def whole(*_):
        raise AssertionError("the whole allocation was put together")

    with monkeypatch.context() as patch:
        patch.setattr(type(state.allocations.latest), "whole", whole)
        await rig.call(pb.GetAllocationRequest(allocation_id=held.id, node=nodes[2]))
        await claim(rig, held, nodes[2])
        await rig.call(assignment_pb2.ReportAssignmentRequest(node=nodes[2], attended_allocation_ids=[held.id]))
    await rig.release(held)
    others = list(state.bookings.holder(held.id).placements)[1:]
    monkeypatch.setattr(type(state.allocations.latest), "whole", whole)
    await rig.call(assignment_pb2.ReleaseShardRequest(node=nodes[0], allocation_id=held.id))
    resets = [{"allocation_id": held.id}]
    await rig.call(assignment_pb2.ReportAssignmentRequest(node=nodes[0], generation=10**6, resets=resets))
    assert list(map(id, state.bookings.holder(held.id).placements)) == list(map(id, others))


async def test_a_claim_is_told_to_its_own_node_alone(rig):
    held, nodes = await gang(rig, 3)
    stream = rig.scheduler.servicers[4][1].WatchAssignments(assignment_pb2.WatchAssignmentsRequest(nodes=nodes))
    assert len((await anext(stream)).assignments) == 3
    await claim(rig, held, nodes[1])
    (told,) = (await anext(stream)).assignments
    await stream.aclose()
    assert (told.node, told.shards[0].rank, told.shards[0].shard.state) == (nodes[1], 1, CLAIMED)


async def test_a_report_is_judged_against_its_own_shards_generation(rig):
    held, nodes = await gang(rig, 3)
    for name in nodes:
        await claim(rig, held, name)
    released = (await rig.release(held)).revision
    assert progress(await report_reset(rig, held, generation=released - 1, node=nodes[0])) == [CLAIMED] * 3
    await report_reset(rig, held, "it is busy", released, nodes[0])
    assert progress(await report_reset(rig, held, generation=released, node=nodes[1])) == [CLAIMED, FREED, CLAIMED]
    assert (await report_reset(rig, held, generation=released, node=nodes[0])).shards[0].reset_error == "it is busy"
    await report_reset(rig, held, node=nodes[0])
    assert (await report_reset(rig, held, generation=released, node=nodes[2])).state == RELEASED


async def test_a_restart_between_any_two_steps_loses_none(rig):
    held, nodes = await gang(rig, 3)
    steps = [lambda name=name: claim(rig, held, name) for name in nodes[:2]]
    steps += [lambda: rig.release(held), lambda: report_reset(rig, held, "it is busy", node=nodes[1])]
    for step in (*steps, lambda: report_reset(rig, held, node=nodes[0])):
        await step()
        shown, stats = await rig.get(held), await rig.stats()
        assert shown.revision == rig.journal.revision
        await rig.restart()
        assert (await rig.get(held), (await rig.stats()).available_devices) == (shown, stats.available_devices)
        assert list((await rig.call(pb.ListAllocationsRequest())).allocations) == [shown]
        (snapshot,) = await rig.server.read(pb.WatchAllocationsRequest())
        assert [each.allocation for each in snapshot.changes] == [shown]
        (told,) = await rig.server.read(assignment_pb2.WatchAssignmentsRequest(nodes=nodes))
        assigned = {each.node: each.shards[0].shard for each in told.assignments if each.shards}
        assert assigned == {shard.node: shard for shard in shown.shards if shard.state != FREED}
    assert (shown.state, progress(shown)) == (RELEASING, [FREED, CLAIMED, FREED])
    assert (await report_reset(rig, held, node=nodes[1])).state == RELEASED
    assert await scalar(rig, "SELECT count(*) FROM shards") == 0


async def test_a_failed_commit_between_claims_undoes_its_own_step_alone(rig):
    async def fails(step):
        before, stats = await rig.get(held), await rig.stats()
        rig.break_disk()
        with pytest.raises(UnavailableError):
            await step
        rig.mend_disk()
        assert (await rig.get(held), await rig.stats()) == (before, stats)

    held, nodes = await gang(rig, 3)
    await claim(rig, held, nodes[0])
    await fails(claim(rig, held, nodes[1]))
    await claim(rig, held, nodes[2])
    await fails(rig.release(held))
    assert progress(await rig.release(held)) == [CLAIMED, FREED, CLAIMED]
    await fails(report_reset(rig, held, node=nodes[0]))
    await fails(report_reset(rig, held, "it is busy", node=nodes[0]))
    with pytest.raises(RefusedError):
        await rig.allocate(job("next"), allowed_nodes=nodes[:1])
    await report_reset(rig, held, node=nodes[0])
    assert (await rig.allocate(job("next"), allowed_nodes=nodes[:1])).state == ACTIVE
    await fails(report_reset(rig, held, node=nodes[2]))
    await rig.restart()
    assert progress(await rig.get(held)) == [FREED, FREED, CLAIMED]


async def test_a_watcher_of_a_small_job_gets_every_step_whole_from_any_revision(rig):
    held, nodes = await gang(rig, 2)
    seen = [held]
    for name in nodes:
        await claim(rig, held, name)
        seen.append(await rig.get(held))
    assert [each.allocation for each in await watched(rig, held.revision)] == seen[1:]
    seen += [await rig.release(held), *[await report_reset(rig, held, node=name) for name in nodes]]
    await rig.restart()
    actions = [f"allocation.{each}" for each in ("granted", "claimed", "claimed", "releasing", "reset", "reset")]
    for index, allocation in enumerate(seen):
        changes = await watched(rig, allocation.revision - 1, job_id="g")
        assert [(each.event.action, each.allocation) for each in changes] == list(zip(actions, seen, strict=True))[
            index:
        ]


async def test_a_watcher_of_a_large_job_gets_its_claims_as_one_change(rig):
    held, nodes = await gang(rig, MOST_SHARDS_WATCHED_SINGLY + 1)
    await asyncio.gather(*(claim(rig, held, name) for name in nodes[1:]))
    (change,) = await watched(rig, held.revision)
    assert (change.allocation, change.event.revision) == (await rig.get(held), rig.journal.revision)
    released = await rig.release(held)
    assert [each.allocation for each in await watched(rig, held.revision)] == [released]
    assert progress(released) == [FREED] + [CLAIMED] * MOST_SHARDS_WATCHED_SINGLY


async def test_another_tenant_learns_nothing_of_a_shard(rig):
    held, nodes = await gang(rig, 2, tenant="acme")
    await claim(rig, held, nodes[0])
    own = await rig.allocate(job("own", tenant="beta"))
    assert [each.allocation for each in await watched(rig, 0, tenant="beta")] == [own]
    caller = Caller("beta/bo", frozenset({Permission.READ_OWN}), tenant="beta")
    with pytest.raises(NotFoundError):
        await ServicerDouble(rig.scheduler.servicers, lambda _: caller).call(
            pb.GetAllocationRequest(allocation_id=held.id, node=nodes[0])
        )


async def test_a_node_cannot_claim_a_shard_that_is_not_its_own_or_has_ended(rig):
    held, nodes = await gang(rig, 2)
    with pytest.raises(FailedPreconditionError, match="not on n"):
        await claim(rig, held, "n")
    await rig.release(held)
    with pytest.raises(FailedPreconditionError, match="released, not active"):
        await claim(rig, held, nodes[0])


async def test_the_ledger_finds_a_claim_by_its_job_allocation_node_or_device(rig):
    held, nodes = await gang(rig, 2, tenant="acme")
    await claim(rig, held, nodes[1])
    (record,) = await rig.journal.records_after(held.revision)
    assert (record.action, tenant_of(record.value)) == ("allocation.claimed", "acme")
    assert subjects_of(record.value) == {"g", held.id, nodes[1], f"{nodes[1]}-0", f"{nodes[1]}-1"}


async def test_a_store_from_before_shards_had_records_opens_with_its_claims_and_their_events(rig):
    def as_it_was(connection):
        for table in (
            "shards",
            "submissions",
            "jobs",
            "workloads",
            "kept_outputs",
            "power_limits",
            "curtailment_reports",
            "prices",
            "billing",
            "spending_tallies",
        ):
            connection.execute(text(f"DROP TABLE {table}"))
        connection.execute(text("UPDATE service_version SET version_num = '0004'"))

    held, nodes = await gang(rig, 3)
    held.shards[0].state, held.revision = CLAIMED, rig.journal.next_revision
    rig.journal.put(rig.scheduler.store.allocations, held, "allocation.claimed")
    await rig.journal.settled()
    await rig.journal.write_without_events(undo_search)
    await rig.journal.write_without_events(as_it_was)
    await rig.restart()
    assert await rig.get(held) == held
    for name in nodes[1:]:
        await claim(rig, held, name)
    claims = [progress(each.allocation).count(CLAIMED) for each in await watched(rig, 0)]
    assert (claims, progress(await rig.release(held))) == ([0, 1, 2, 3], [CLAIMED] * 3)


async def test_a_claim_whose_allocations_events_are_gone_reaches_a_watcher_with_the_next_change(rig):
    held, nodes = await gang(rig, 2)
    for name in nodes:
        await claim(rig, held, name)
    await rig.journal.forget_events(held.revision + 1, rig.clock.now_ns() + 1)
    assert [each.allocation for each in await watched(rig, held.revision)] == [await rig.get(held)]


async def test_a_watcher_gets_each_claim_where_the_databases_locale_skips_punctuation(rig, database):
    def skip_punctuation(connection):
        connection.execute(text("CREATE COLLATION words (provider = icu, locale = 'en-u-ka-shifted')"))
        connection.execute(text("ALTER TABLE events ALTER key TYPE varchar COLLATE words"))

    if database:  # As en_US does with a C library from before 2.28.
        await rig.journal.write_without_events(skip_punctuation)
    held, nodes = await gang(rig, 3)
    for name in reversed(nodes):
        await claim(rig, held, name)
    assert [progress(each.allocation).count(CLAIMED) for each in await watched(rig, held.revision)] == [1, 2, 3]
