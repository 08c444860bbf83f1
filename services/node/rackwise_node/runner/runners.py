"""Keeps a runner for each shard that needs one, and tells it what the assignment and its workloads do."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

from rackwise.errors import FailedPreconditionError, NotFoundError, RackwiseError
from rackwise.runtime.access.callers import may_see, require_user
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_EVICTING, ALLOCATION_STATE_RELEASING, Allocation
from rackwise.v1.assignment_pb2 import AssignedShard, Assignment
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.backends.interface import BackendError
from rackwise_node.runner.journal import ShardJournal, ShardRecord
from rackwise_node.runner.shard import Prepared, Shard, Workload
from rackwise_node.runner.shard_runner import ShardRunner, Steps

log = logging.getLogger(__name__)

UNSTARTED_SECONDS = 60.0
"""An allocation that lasts as long as a workload is released if none has come by then."""

_CHECK_SECONDS = 0.25


class Runners:
    """The runners of one node. Drivers start their workloads through it."""

    def __init__(self, steps: Steps, acceptance: Acceptance, journal: ShardJournal, clock: Clock) -> None:
        self._steps, self._acceptance, self._journal, self._clock = steps, acceptance, journal, clock
        self._machine, self._holdings, self._scheduler = steps.machine, steps.holdings, steps.scheduler
        self._runners: dict[str, ShardRunner] = {}
        self._unstarted_since: dict[str, float] = {}
        self._abandoning: set[str] = set()
        self._divided: Assignment | None = None
        for record in journal.left_by_last_run(self._machine.name):
            self._add(
                record if record.boot_id == self._machine.boot_id else replace(record, has_run=None, containers=())
            )

    def shard(self, allocation_id: str) -> Shard | None:
        return runner.shard if (runner := self._runners.get(allocation_id)) else None

    async def processes(self, allocation_id: str) -> set[int]:
        """Those of the workloads that Rackwise started, containers included."""
        return await asyncio.to_thread(shard.pids) if (shard := self.shard(allocation_id)) else set()

    def require_touchable(self) -> None:
        self._acceptance.require()
        if self._machine.observe_only:
            raise FailedPreconditionError(f"node {self._machine.name} is observe-only", reason="NODE_OBSERVE_ONLY")

    async def allocation(self, allocation_id: str) -> Allocation:
        """One that the caller may act on. Another tenant's is like one that does not exist."""
        with suppress(NotFoundError):
            allocation = await self._scheduler.allocation(allocation_id, self._machine.name)
            if may_see(allocation.job.tenant):
                require_user(allocation.job.user)
                return allocation
        raise NotFoundError(f"there is no allocation {allocation_id}")

    @asynccontextmanager
    async def starting(self, allocation_id: str, workload: Workload) -> AsyncIterator[tuple[Shard, Prepared]]:
        """Runs the shard's hooks. No reset begins until the block, which starts the workload, has ended."""
        self.require_touchable()
        prepared = Prepared(workload, await self.allocation(allocation_id))
        try:
            async with self._locked(allocation_id) as runner:
                await runner.prepare(prepared)
                yield runner.shard, prepared
        finally:
            self._holdings.pulse.fire()

    async def prepare(self, allocation_id: str, workload: Workload | None = None) -> Prepared:
        """For a workload that another program starts."""
        async with self.starting(allocation_id, workload or Workload()) as (_, prepared):
            return prepared

    async def reset(self, assigned: AssignedShard) -> None:
        if self._machine.observe_only:
            raise BackendError("it cannot be reset: its node is observe-only")
        async with self._locked(assigned.allocation_id) as runner:
            await runner.reset(assigned)

    async def release(self, allocation_id: str, why: str) -> bool:
        """Whether the scheduler was told. Callers try again for as long as the assignment shows the shard."""
        try:
            await self._scheduler.release(self._machine.name, allocation_id, why)
        except RackwiseError as error:
            log.debug("cannot release an allocation", extra={"allocation": allocation_id, "cause": error.message})
            return False
        return True

    async def run(self) -> NoReturn:
        def is_due(followed: Assignment | None) -> bool:
            if not (holdings.has_heard and self._acceptance.owns_name):
                return False
            has_news = holdings.assignment is not followed and any(map(_needs_watching, holdings.assignment.shards))
            return has_news or bool(self._unstarted_since) or any(map(self._is_watched, self._runners.values()))

        holdings, followed = self._holdings, None
        for driver in self._steps.drivers:
            for allocation_id in driver.recover(self._machine.name):
                self._runner(allocation_id)
        async with asyncio.TaskGroup() as group:
            while True:
                await holdings.pulse.until(partial(is_due, followed))
                followed = holdings.assignment
                for runner in filter(self._has_left, self._runners.values()):
                    if runner.shard.id not in self._abandoning:
                        self._abandoning.add(runner.shard.id)
                        group.create_task(self._abandon(runner))
                await self.follow()
                await holdings.pulse.until(partial(holdings.has_moved_from, followed), _CHECK_SECONDS)

    async def follow(self) -> None:
        assignment = self._holdings.assignment
        running = [each for each in assignment.shards if each.allocation_state != ALLOCATION_STATE_RELEASING]
        now, since = self._clock.monotonic(), self._unstarted_since
        self._unstarted_since = {
            each.allocation_id: since.get(each.allocation_id, now) for each in running if self._is_unstarted(each)
        }
        for assigned in running:
            if assigned.allocation_state == ALLOCATION_STATE_EVICTING:
                await self.warn(assigned)
        for assigned in running:
            if why := self._why_over(assigned, now):
                await self.release(assigned.allocation_id, why)
        if assignment is not self._divided:
            self._divided = assignment
            await self._steps.control_group.divide([each.shard for each in self._runners.values() if each.shard.group])

    async def warn(self, assigned: AssignedShard) -> None:
        """It does not wait for the lock, since a second command that is being prepared must not delay the warning."""
        runner = self._runner(assigned.allocation_id)
        try:
            if not runner.shard.record.was_warned:
                await runner.warn(assigned)
        except OSError as error:  # It is tried again.
            log.debug("cannot warn an evicted job", extra={"allocation": runner.shard.id, "cause": error.strerror})

    def _why_over(self, assigned: AssignedShard, now: float) -> str:
        if now - self._unstarted_since.get(assigned.allocation_id, now) >= UNSTARTED_SECONDS:
            return "what it was booked for was never started"
        shard = self.shard(assigned.allocation_id)
        return next(filter(None, (each.why_over(shard, assigned) for each in self._steps.drivers)), "") if shard else ""

    def _is_unstarted(self, assigned: AssignedShard) -> bool:
        """Such an allocation has no lease, so nothing else would end it if the command that made it was killed."""
        if not assigned.job.lifetime:
            return False
        runner = self._runner(assigned.allocation_id)
        return not (runner.lock.locked() or any(driver.holds(runner.shard) for driver in self._steps.drivers))

    def _is_watched(self, runner: ShardRunner) -> bool:
        record = runner.shard.record
        return bool(record.kinds or record.group) or self._has_left(runner)

    def _has_left(self, runner: ShardRunner) -> bool:
        """A restored scheduler's assignment lacks the jobs that it has forgotten, until it has heard of them."""
        holdings = self._holdings
        is_absent = holdings.shard_of(runner.shard.id) is None and not holdings.assignment.HasField("backup_time")
        return is_absent and not runner.lock.locked()

    async def _abandon(self, runner: ShardRunner) -> None:
        try:
            async with runner.lock:
                if self._holdings.shard_of(runner.shard.id) is None:
                    await runner.abandon()
                    del self._runners[runner.shard.id]
        except BackendError as failure:  # It is tried again.
            log.debug("cannot clean up after a shard", extra={"allocation": runner.shard.id, "cause": str(failure)})
        finally:
            self._abandoning.discard(runner.shard.id)

    @asynccontextmanager
    async def _locked(self, allocation_id: str) -> AsyncIterator[ShardRunner]:
        while True:
            async with (runner := self._runner(allocation_id)).lock:
                if self._runners.get(allocation_id) is runner:  # Otherwise it was abandoned during the wait.
                    yield runner
                    return

    def _runner(self, allocation_id: str) -> ShardRunner:
        if allocation_id not in self._runners:
            self._add(ShardRecord(self._machine.name, allocation_id, self._machine.boot_id, mark=allocation_id))
        return self._runners[allocation_id]

    def _add(self, record: ShardRecord) -> None:
        shard = Shard(record, self._machine, self._holdings, self._journal)
        self._runners[shard.id] = ShardRunner(shard, self._steps)


def _needs_watching(assigned: AssignedShard) -> bool:
    return bool(assigned.job.lifetime) or assigned.allocation_state == ALLOCATION_STATE_EVICTING
