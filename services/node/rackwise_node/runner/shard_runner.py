"""Takes one shard up through its hooks and down again, in reverse."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, RackwiseError
from rackwise.facts.names import clipped
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.interface import BackendError
from rackwise_node.machine import Machine
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.hooks.claim import ClaimHook
from rackwise_node.runner.hooks.control_group import ControlGroupHook
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.hooks.workload import WorkloadHook
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Prepared, Shard

log = logging.getLogger(__name__)

_WARNED_KINDS = frozenset({Kind.LOCAL, Kind.COMMAND, Kind.CONTAINER})
_GRACE_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Steps:
    """What all the runners of one node work with."""

    machine: Machine
    holdings: Holdings
    scheduler: SchedulerLink
    claim: ClaimHook
    control_group: ControlGroupHook
    hooks: Sequence[Hook]  # All that follow the claim, in their order.
    drivers: Sequence[Driver]


class ShardRunner:
    """The only code that prepares, warns and resets one shard. Its caller holds `lock` for each."""

    def __init__(self, shard: Shard, steps: Steps) -> None:
        self.shard, self.lock, self._steps = shard, asyncio.Lock(), steps

    async def prepare(self, prepared: Prepared) -> None:
        await self._claim(prepared)
        shard, holdings = self.shard, self._steps.holdings
        can_end = self._steps.claim.follows_assignment(prepared)
        for hook in self._steps.hooks:
            if not hook.applies(prepared):
                continue
            if hook.name not in shard.record.hooks:
                shard.write_ahead(hooks=(*shard.record.hooks, hook.name))
            try:
                await hook.run(shard, prepared)
            except BackendError as failure:
                if not can_end or holdings.is_running(shard.id):
                    raise await self._fail(clipped(str(failure)), was_claimed=prepared.was_claimed) from None
            if can_end and not holdings.is_running(shard.id):
                raise FailedPreconditionError(f"allocation {shard.id} ended while it was being prepared")
        if prepared.workload.kind in _WARNED_KINDS and holdings.is_evicting(shard.id):  # It would miss the warning.
            raise FailedPreconditionError(f"allocation {shard.id} was evicted while it was being prepared")

    async def warn(self, assigned: AssignedShard) -> None:
        """Begins the grace of an evicted job."""
        self._adopt_group(assigned)
        for driver in self._steps.drivers:
            await driver.stop(self.shard, assigned, _grace_seconds(assigned))
        self.shard.note(was_warned=True)

    async def reset(self, assigned: AssignedShard) -> None:
        """Raises the BackendError of the first hook that cannot be undone. The next try begins with that one."""
        shard = self.shard
        if not shard.record.is_undoing:
            await self._make_up_grace(assigned)
            self._adopt_group(assigned)
            always = (hook.name for hook in self._steps.hooks if hook.is_hardware)
            shard.note(is_undoing=True, hooks=tuple(dict.fromkeys((*shard.record.hooks, *always, WorkloadHook.name))))
        await self._undo(assigned)

    async def abandon(self) -> None:
        """For a shard that was freed without a reset. Its cards are put right as they fall idle.

        A virtual machine and the containers that users started go on, as foreign use.
        """
        shard = self.shard
        hardware = {hook.name for hook in self._steps.hooks if hook.is_hardware}
        begun = shard.record.hooks if shard.record.is_undoing else (*shard.record.hooks, WorkloadHook.name)
        hooks = tuple(name for name in begun if name not in hardware)
        shard.note(is_undoing=True, hooks=hooks, has_uncontained_work=False, declines_requeue=False)
        await self._undo(AssignedShard(allocation_id=shard.id))
        shard.forget()

    async def _claim(self, prepared: Prepared) -> None:
        shard, workload, before = self.shard, prepared.workload, self.shard.record
        shard.write_ahead(
            boot_id=self._steps.machine.boot_id,
            mark=workload.mark or before.mark,
            kinds=before.kinds | {workload.kind} if workload.kind else before.kinds,
            launcher=workload.launcher or before.launcher,
        )
        try:
            await self._steps.claim.run(shard, prepared)
        except RackwiseError:  # A refused caller must not be able to end the job by leaving.
            shard.note(boot_id=before.boot_id, mark=before.mark, kinds=before.kinds, launcher=before.launcher)
            raise
        shard.note(is_undoing=False)  # A restored scheduler can bring back a shard that was being reset.

    async def _fail(self, cause: str, *, was_claimed: bool) -> RackwiseError:
        """Ends the job, unless it may be running."""
        shard = self.shard
        if not was_claimed and shard.record.has_run is None:
            shard.note(has_run=False)
        if shard.may_have_run:
            outcome = "The allocation is kept, since its job may be running"
        else:
            try:
                await self._steps.scheduler.fail(shard.record.node, shard.id, cause)
                outcome = "The allocation has ended"
            except RackwiseError as error:
                outcome = f"Release the allocation, since the scheduler was not told: {error.message}"
        return FailedPreconditionError(f"{cause}. {outcome}", reason="DEVICE_FAILED")

    async def _undo(self, assigned: AssignedShard) -> None:
        shard = self.shard
        for hook in reversed(self._steps.hooks):
            if hook.name in shard.record.hooks:
                await hook.undo(shard, assigned)
                shard.note(hooks=tuple(name for name in shard.record.hooks if name != hook.name))

    async def _make_up_grace(self, assigned: AssignedShard) -> None:
        """A job that was evicted while this service was down has not had its grace."""
        record = self.shard.record
        if assigned.HasField("eviction_deadline") and record.kinds & _WARNED_KINDS and not record.was_warned:
            deadline = time.monotonic() + _grace_seconds(assigned)
            try:
                await self.warn(assigned)
            except OSError as error:
                log.error("cannot warn an evicted job", extra={"allocation": self.shard.id, "cause": error.strerror})
            while time.monotonic() < deadline and len(await asyncio.to_thread(self.shard.pids)):
                await asyncio.sleep(_GRACE_POLL_SECONDS)

    def _adopt_group(self, assigned: AssignedShard) -> None:
        """A job's group outlasts the loss of the state folder."""
        shard, hook = self.shard, self._steps.control_group
        if not shard.group and (group := hook.left_behind(assigned)):
            shard.note(group=group.path, hooks=(*shard.record.hooks, hook.name))


def _grace_seconds(assigned: AssignedShard) -> float:
    """By the scheduler's word, so that a clock which is ahead here cuts no grace short."""
    left_seconds = assigned.eviction_deadline.ToMilliseconds() / 1000 - time.time()
    return assigned.grace.ToTimedelta().total_seconds() or max(left_seconds, 0)
