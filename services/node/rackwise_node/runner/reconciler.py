"""Brings one node's hardware into line with its assignment, and tells the scheduler what has been done.

The claims themselves are in the scheduler, so a restarted node service learns from its assignment what is left to do.
"""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from rackwise.facts.names import clipped
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING
from rackwise.v1.assignment_pb2 import AssignedShard, Assignment, ShardReset
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.power_limits import PowerLimits
from rackwise_node.runner.recovery import Recovery
from rackwise_node.runner.runners import Runners

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_GATHER_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Reconciler:
    """Resets the shards that the scheduler is releasing, and reports resets and caps to it."""

    scheduler: SchedulerLink
    acceptance: Acceptance
    holdings: Holdings
    limits: PowerLimits
    runners: Runners
    recovery: Recovery

    async def run(self) -> NoReturn:
        def has_news(assignment: Assignment) -> bool:
            return self.holdings.has_moved_from(assignment) or any(task.done() for task in resetting.values())

        resetting: dict[str, asyncio.Task[ShardReset]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                await self.holdings.pulse.until(self._has_work)
                assignment, to_reset, to_confirm = self.holdings.assignment, self._to_reset(), self._to_confirm()
                await self.limits.correct()
                capped = [each.allocation_id for each in to_confirm if not self.limits.why_uncapped(each.shard)]
                for each in to_reset:
                    if each.allocation_id not in resetting:
                        resetting[each.allocation_id] = task = group.create_task(self._reset(each))
                        task.add_done_callback(lambda _: self.holdings.pulse.fire())
                if resetting:  # Quick ones are reported together, and a slow one holds up no other.
                    await asyncio.wait(resetting.values(), timeout=_GATHER_SECONDS)
                resets = [resetting.pop(key).result() for key, task in resetting.copy().items() if task.done()]
                for reset in resets:
                    if not reset.error:
                        self.recovery.note_reset(reset.allocation_id)
                if resets or capped:
                    await self.scheduler.report(assignment, resets, capped)
                if self._has_work():
                    await self.holdings.pulse.until(partial(has_news, assignment), _RETRY_SECONDS)

    def _has_work(self) -> bool:
        """A restored scheduler may ask for the reset of a card that another job has had since, so that waits."""
        may_act = self.acceptance.owns_name and not self.recovery.is_unsettled()
        return may_act and bool(self._to_reset() or self._to_confirm() or self.limits.wrong())

    def _to_reset(self) -> list[AssignedShard]:
        return [each for each in self.holdings.assignment.shards if each.allocation_state == ALLOCATION_STATE_RELEASING]

    def _to_confirm(self) -> list[AssignedShard]:
        return [
            each
            for each in self.holdings.assignment.shards
            if each.shard.caps_pending and each.allocation_state != ALLOCATION_STATE_RELEASING
        ]

    async def _reset(self, assigned: AssignedShard) -> ShardReset:
        try:
            await self.runners.reset(assigned)
        except BackendError as failure:
            if (error := clipped(str(failure))) != assigned.shard.reset_error:
                log.warning("a shard stays booked", extra={"allocation": assigned.allocation_id, "cause": error})
            return ShardReset(allocation_id=assigned.allocation_id, error=error)
        return ShardReset(allocation_id=assigned.allocation_id)
