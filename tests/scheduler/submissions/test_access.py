"""Who may see what of a submitted job, and how much of its output is kept."""

import pytest
from sqlalchemy import select

from rackwise import NotFoundError, PermissionDeniedError
from rackwise.runtime.store.tables import EVENTS
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.credential_pb2 import ROLE_OPERATOR, ROLE_TENANT_ADMIN
from rackwise.v1.execute_pb2 import ShardOutput, Workload
from rackwise_scheduler.store.submissions import SubmissionArchive
from rackwise_scheduler.store.tables import JOBS, KEPT_OUTPUTS, SUBMISSIONS, WORKLOADS
from rackwise_scheduler.writer.attachments import AttachmentWriter
from tests.scheduler.submissions.fleet import seat


async def test_arguments_and_output_are_for_a_jobs_user_and_its_tenants_admins(fleet):
    ana, bo, outsider = (seat(fleet, each) for each in ("acme/ana", "acme/bo", "zeta/ana"))
    boss, operator = seat(fleet, "acme/boss", ROLE_TENANT_ADMIN), seat(fleet, "ana", ROLE_OPERATOR)
    stored = await ana.submit("train", workload={"command": ["train", "--key=hush"]})
    await fleet.settle()
    (held,) = await fleet.allocations()
    await fleet.report(held, held.shards[0].node, {"chunks": [{"data": b"hush"}]}, state=states.RUN_STATE_STARTED)

    reading = pb.ReadKeptOutputRequest(allocation_id=held.id)
    for each in (ana, boss):
        assert (await each.jobs("train"))[0].command == ["train", "--key=hush"]
        assert (await each.rig.server.read(reading))[0].shard.chunks[0].data == b"hush"
    for each in (bo, operator):
        assert (await each.jobs("train", tenant="acme"))[0].command == ["train"]
        with pytest.raises(ValueError, match="No more responses"):
            await each.rig.server.read(reading)
    with pytest.raises(PermissionDeniedError):
        await bo.rig.call(pb.StopSubmissionRequest(name="train"))
    with pytest.raises(NotFoundError):
        await outsider.get(stored.id)
    assert await outsider.jobs() == []
    assert not any(b"hush" in row.body for row in await fleet.rig.journal.database.read(select(EVENTS.c.body)))


async def test_a_name_means_its_callers_own_submission_though_another_has_taken_it_since(fleet):
    ana, bo = seat(fleet, "acme/ana"), seat(fleet, "acme/bo")
    hers = await ana.submit("train")
    await ana.rig.call(pb.StopSubmissionRequest(name="train"))
    await fleet.settle()
    his = await bo.submit("train")
    assert [(await each.get("train")).id for each in (ana, bo, seat(fleet, "acme/cy"))] == [hers.id, his.id, his.id]


async def test_a_tenant_pushes_out_only_its_own_output_and_all_goes_when_it_is_old(fleet):
    rig = fleet.rig
    attachments, archive = (
        AttachmentWriter(rig.scheduler.store, rig.clock, 3000),
        SubmissionArchive(rig.journal.database),
    )
    for tenant, key in (("quiet", "q"), *(("loud", f"l{each}") for each in range(5))):
        rig.clock.advance(1)
        await attachments.keep_output(tenant, key, ShardOutput(chunks=[{"data": b"x" * 1000}]))
    assert [key for key in ("q", "l0", "l2", "l3", "l4") if await archive.output_after(key, "")] == ["q", "l3", "l4"]

    rig.hear_from_peers()
    await fleet.submit("old")
    live = await fleet.submit("live")
    await fleet.settle()
    await fleet.end("old")
    await attachments.drop_unused_workloads(rig.scheduler.state.submissions.workloads_in_use)
    await attachments.forget_before(rig.clock.now_ns() + 1)
    keys = [
        row.key
        for table in (SUBMISSIONS, JOBS, WORKLOADS, KEPT_OUTPUTS)
        for row in await rig.journal.database.read(select(table))
    ]
    assert [key.removeprefix("whole/").partition("/")[0] for key in keys] == [live.id] * 4


async def test_of_a_workload_that_no_job_needs_only_its_command_stays(fleet):
    rig = fleet.rig
    for name in ("ended", "live"):
        await fleet.submit(name, workload={"command": ["train", "-x"], "environment": {"KEY": f"hush-{name}"}})
    await fleet.settle()
    await fleet.end("ended")
    attachments = AttachmentWriter(rig.scheduler.store, rig.clock, 3000)
    async with attachments.storing("refused/1", Workload(command=["hush-refused"])):
        pass
    async with attachments.storing("coming/1", Workload(environment={"KEY": "hush-coming"})):
        await attachments.drop_unused_workloads(rig.scheduler.state.submissions.workloads_in_use)
    bodies = b"".join(row.body for row in await rig.journal.database.read(select(WORKLOADS)))
    assert [each for each in (b"ended", b"live", b"refused", b"coming") if each in bodies] == [b"live", b"coming"]
    assert (await fleet.jobs("ended"))[0].command == ["train", "-x"]
