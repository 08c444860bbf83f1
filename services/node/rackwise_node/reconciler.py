"""Orders every change to one node's hardware: a shard is claimed before it is touched, and reset before it is free.

The claims themselves are in the scheduler, so a restarted node service learns from its assignment what is left to do.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import NoReturn

from rackwise.errors import FailedPreconditionError
from rackwise.facts.names import clipped
from rackwise.runtime.pulse import Pulse
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, SHARD_STATE_CLAIMED
from rackwise.v1.assignment_pb2 import AssignedShard, Assignment, ShardReset
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.backends.interface import BackendError
from rackwise_node.driver_calls import DriverCalls
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.foreign_use import Holder
from rackwise_node.uplink.scheduler import SchedulerLink
from rackwise_node.workloads.environment import environment_of
from rackwise_node.workloads.reset import reset_card

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0


class Reconciler:
    def __init__(self, machine: Machine, scheduler: SchedulerLink) -> None:
        self.assignment = Assignment(node=machine.name)
        self.has_heard = False
        self._machine = machine
        self._scheduler = scheduler
        self._pulse = Pulse()

    def apply(self, assignment: Assignment) -> None:
        self.assignment, self.has_heard = assignment, True
        if self._to_reset():
            self._pulse.fire()

    def holders_of(self, uuid: str) -> list[Holder]:
        return [
            Holder(
                assigned.allocation_id,
                claimed=assigned.shard.state == SHARD_STATE_CLAIMED,
                whole=grant.mode == SHARING_MODE_EXCLUSIVE,
                memory_mib=grant.memory_mib or None,
            )
            for assigned in self.assignment.shards
            for grant in assigned.shard.devices
            if grant.uuid == uuid
        ]

    def require_touchable(self) -> None:
        if self._machine.observe_only:
            raise FailedPreconditionError(f"node {self._machine.name} is observe-only", reason="NODE_OBSERVE_ONLY")

    async def prepare(self, allocation_id: str, cards: Mapping[str, Card]) -> tuple[AssignedShard, dict[str, str]]:
        self.require_touchable()
        assigned = await self._scheduler.claim(self._machine.name, allocation_id)
        for grant in assigned.shard.devices:
            if grant.uuid not in cards:
                raise FailedPreconditionError(f"{grant.uuid} is missing from node {self._machine.name}")
        return assigned, environment_of(assigned, {uuid: card.facts.vendor for uuid, card in cards.items()})

    async def run(self, cards: Mapping[str, Card], driver: DriverCalls) -> NoReturn:
        while True:
            await self._pulse.until(self._to_reset)
            assignment = self.assignment
            resets = await asyncio.gather(*(self._reset(assigned, cards, driver) for assigned in self._to_reset()))
            await self._scheduler.report(assignment, resets)
            await self._pulse.until(self._is_not(assignment), _RETRY_SECONDS)

    def _is_not(self, assignment: Assignment) -> Callable[[], bool]:
        return lambda: self.assignment is not assignment

    def _to_reset(self) -> list[AssignedShard]:
        return [
            assigned for assigned in self.assignment.shards if assigned.allocation_state == ALLOCATION_STATE_RELEASING
        ]

    async def _reset(self, assigned: AssignedShard, cards: Mapping[str, Card], driver: DriverCalls) -> ShardReset:
        errors = []
        for grant in assigned.shard.devices:
            try:
                if self._machine.observe_only:
                    raise BackendError("its node is observe-only")
                if grant.uuid not in cards:
                    raise BackendError("it is missing")
                await reset_card(
                    cards[grant.uuid], driver, assigned.allocation_id, whole=grant.mode == SHARING_MODE_EXCLUSIVE
                )
            except BackendError as failure:
                errors.append(f"{grant.uuid} cannot be reset: {failure}")
        error = clipped("; ".join(errors))
        if error and error != assigned.shard.reset_error:
            log.warning("a shard stays booked", extra={"allocation": assigned.allocation_id, "cause": error})
        return ShardReset(allocation_id=assigned.allocation_id, error=error)
