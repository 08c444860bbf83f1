"""A node's part in one attempt of a submitted job: it prepares, waits for the word, runs, and reports."""

import asyncio
from dataclasses import dataclass
from math import inf

from rackwise.v1 import allocation_pb2 as states
from rackwise.v1.assignment_pb2 import ClaimShardRequest
from rackwise.v1.submission_pb2 import GetAttemptWorkloadRequest, ReportRunRequest

_LOOK_SECONDS = 0.4


@dataclass
class Process:
    """A workload as it really ran, which goes on while its node is silent."""

    allocation_id: str
    terms: states.AttemptTerms
    stored_revision: int
    started_at: float
    ended_at: float = inf


class Attempt:
    def __init__(self, world, node, allocation_id, assigned):
        """`assigned` gives the shard as the node last heard of it, or None."""
        self._world, self._node, self._id, self._assigned = world, node, allocation_id, assigned
        self._chance, self._shard = world.chance(f"attempts {node}"), {"node": node, "allocation_id": allocation_id}
        self.is_over = False

    async def run(self):
        run = states.ShardRun(state=states.RUN_STATE_PREPARED, host=self._node, meeting_port=29500)
        for request in (GetAttemptWorkloadRequest(**self._shard), ClaimShardRequest(**self._shard)):
            await self._insist(request, self._is_active)
        answer = await self._insist(ReportRunRequest(**self._shard, run=run), self._is_active)
        while self._is_active() and not (answer.HasField("start") or self._assigned().attempt.HasField("start")):
            await asyncio.sleep(_LOOK_SECONDS)
        cause, status = await self._work(run) if self._is_active() else (states.END_CAUSE_STOPPED, 125)
        run.state, run.cause, run.exit_status = states.RUN_STATE_ENDED, cause, status
        await self._insist(ReportRunRequest(**self._shard, run=run), self._assigned)
        self.is_over = True

    async def _work(self, run):
        world, chance, terms = self._world, self._chance, self._assigned().attempt
        world.record.processes.append(process := Process(self._id, terms, world.disk.revision, world.loop.now))
        run.state = states.RUN_STATE_STARTED
        world.loop.create_task(self._insist(ReportRunRequest(**self._shard, run=run), self._is_active))
        until = world.loop.now + min(chance.expovariate(1 / (40 if terms.is_replica else 5)), 60)
        while self._is_active() and world.loop.now < until:
            await asyncio.sleep(_LOOK_SECONDS)
        process.ended_at = world.loop.now
        if not self._is_active():
            return states.END_CAUSE_STOPPED, 143
        ends = [(states.END_CAUSE_EXITED, 0), (states.END_CAUSE_EXITED, 1), (states.END_CAUSE_NODE_LOST, 125)]
        return chance.choices(ends, [16, 3, 1])[0]

    async def _insist(self, request, is_wanted):
        while is_wanted():
            if self._world.hardware.is_up(self._node) and (answer := await self._world.network.call(request)):
                return answer
            await asyncio.sleep(1)
        return None

    def _is_active(self):
        return (shard := self._assigned()) is not None and shard.allocation_state == states.ALLOCATION_STATE_ACTIVE
