"""A scheduler whose nodes the test plays, through the calls that real ones make."""

from copy import copy

from rackwise import job
from rackwise.facts.annotations import SUBMISSIONS_LABEL
from rackwise.runtime.identity.roles import caller_of
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.assignment_pb2 import ClaimShardRequest, ReportAssignmentRequest, ShardReset
from rackwise.v1.credential_pb2 import ROLE_TENANT_USER, Credential
from rackwise.v1.scheduler_pb2 import ListAllocationsRequest
from tests.scheduler.rig import node
from tests.servicer_double import ServicerDouble

WAITING, RUNNING, SUCCEEDED, FAILED, CANCELLED = pb.JobState.values()[1:]
EXITED = states.END_CAUSE_EXITED


def host(name, gpus=2, rack="", **fields):
    return node(name, gpus, labels={SUBMISSIONS_LABEL: "commands,images", "rack": rack or name}, **fields)


def seat(fleet, holder, role=ROLE_TENANT_USER):
    """The same scheduler, as this caller."""
    tenant = holder.rpartition("/")[0]
    caller = caller_of(Credential(holder=holder, role=role, tenant=tenant))
    (own := copy(fleet)).rig = copy(fleet.rig)
    own.rig.server = ServicerDouble(fleet.rig.scheduler.servicers, lambda _: caller)
    return own


class Fleet:
    def __init__(self, rig):
        self.rig, self.is_ready, self.down = rig, lambda _allocation: True, set()

    async def submit(self, name, *, needs=None, workload=None, request=None, **fields):
        submission = pb.Submission(job=job(name, **needs or {}), **fields)
        asked = pb.SubmitRequest(
            submission=submission, workload=workload or {"command": ["train", "-x"]}, **request or {}
        )
        return (await self.rig.call(asked)).submission

    async def get(self, name):
        return (await self.rig.call(pb.GetSubmissionRequest(name=name))).submission

    async def jobs(self, name="", **filters):
        return list((await self.rig.call(pb.ListJobsRequest(name=name, **filters))).jobs)

    async def states(self, name):
        return [each.state for each in await self.jobs(name)]

    async def allocations(self):
        return list((await self.rig.call(ListAllocationsRequest(page_size=1000))).allocations)

    async def report(self, allocation, node_name, output=None, **run):
        request = pb.ReportRunRequest(node=node_name, allocation_id=allocation.id, run=run, output=output)
        return await self.rig.call(request)

    async def end(self, job_id, status=0, *, rank=0, cause=EXITED, **run):
        allocation = next(
            each
            for each in await self.allocations()
            if each.job.id == job_id and each.state < states.ALLOCATION_STATE_RELEASING
        )
        await self.report(
            allocation,
            allocation.shards[rank].node,
            state=states.RUN_STATE_ENDED,
            exit_status=status,
            cause=cause,
            **run,
        )
        await self.settle()

    async def settle(self, seconds=0):
        """Does all that the nodes would, but end a workload by itself."""
        await self.rig.pass_time(seconds)
        while True:
            revision = self.rig.journal.next_revision
            self.rig.scheduler.controllers.tick()
            await self.rig.journal.settled()
            for allocation in await self.allocations():
                for shard in allocation.shards:
                    if shard.node not in self.down and shard.state != states.SHARD_STATE_FREED:
                        await self._step(allocation, shard)
            if revision == self.rig.journal.next_revision:
                return

    async def _step(self, allocation, shard):
        run, rig = shard.run, self.rig
        now = rig.scheduler.state.allocations.latest.get(allocation.id)
        if now is None or now.state != allocation.state:
            return
        if not allocation.HasField("attempt"):
            return
        if allocation.state != states.ALLOCATION_STATE_ACTIVE and run.state != states.RUN_STATE_ENDED:
            await self.report(
                allocation, shard.node, state=states.RUN_STATE_ENDED, exit_status=143, cause=states.END_CAUSE_STOPPED
            )
        elif allocation.state == states.ALLOCATION_STATE_RELEASING:
            reset = [ShardReset(allocation_id=allocation.id)]
            await rig.call(ReportAssignmentRequest(node=shard.node, generation=rig.journal.revision, resets=reset))
        elif not run.state:
            await rig.call(ClaimShardRequest(node=shard.node, allocation_id=allocation.id))
            await self.report(
                allocation, shard.node, state=states.RUN_STATE_PREPARED, host=shard.node, meeting_port=29500
            )
        elif allocation.attempt.HasField("start") and run.state != states.RUN_STATE_ENDED:
            port, ready = (8000 + allocation.attempt.index) * allocation.attempt.has_check, self.is_ready(allocation)
            await self.report(
                allocation, shard.node, state=states.RUN_STATE_STARTED, host=shard.node, service_port=port, ready=ready
            )
