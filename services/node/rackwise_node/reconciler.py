"""Orders every change to one node's hardware: a shard is claimed before it is touched, and reset before it is free.

The claims themselves are in the scheduler, so a restarted node service learns from its assignment what is left to do.
What it must put back is journalled by the step that changed it.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from typing import NoReturn

from rackwise.errors import FailedPreconditionError, UnavailableError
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
from rackwise_node.steps.power import PowerCaps
from rackwise_node.uplink.scheduler import SchedulerLink
from rackwise_node.workloads.environment import environment_of
from rackwise_node.workloads.reset import reset_card

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_ASSIGNMENT_SECONDS = 5.0


class Reconciler:
    def __init__(
        self,
        machine: Machine,
        scheduler: SchedulerLink,
        caps: PowerCaps,
        cards: Mapping[str, Card],
        driver: DriverCalls,
    ) -> None:
        self.assignment = Assignment(node=machine.name)
        self.has_heard = False
        self._machine, self._scheduler, self._caps, self._cards, self._driver = machine, scheduler, caps, cards, driver
        self._pulse = Pulse()
        self._changing_limits = asyncio.Lock()
        self._cap_errors: dict[str, str] = {}

    def apply(self, assignment: Assignment) -> None:
        self.assignment, self.has_heard = assignment, True
        self.wake()

    def wake(self) -> None:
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

    async def prepare(self, allocation_id: str) -> tuple[AssignedShard, dict[str, str]]:
        self.require_touchable()
        assigned = await self._scheduler.claim(self._machine.name, allocation_id)
        for grant in assigned.shard.devices:
            if grant.uuid not in self._cards:
                raise FailedPreconditionError(f"{grant.uuid} is missing from node {self._machine.name}")
        if capped := {grant.uuid for grant in assigned.shard.devices if grant.power_cap_watts}:
            # Limits follow the assignment alone, or one that predates this claim would undo them.
            if not await self._pulse.until(lambda: self._is_claimed(allocation_id), _ASSIGNMENT_SECONDS):
                raise UnavailableError("the claim has not reached this node's assignment")
            errors = await self._set_limits()
            if failed := sorted(capped & errors.keys()):
                raise FailedPreconditionError(
                    f"{failed[0]} cannot be capped: {errors[failed[0]]}", reason="DEVICE_FAILED"
                )
        return assigned, environment_of(assigned, {uuid: card.facts.vendor for uuid, card in self._cards.items()})

    async def run(self) -> NoReturn:
        while True:
            await self._pulse.until(lambda: self._to_reset() or self._to_confirm() or self._wrong_limits())
            assignment, to_reset, to_confirm = self.assignment, self._to_reset(), self._to_confirm()
            errors = await self._set_limits()
            capped = [each.allocation_id for each in to_confirm if self._is_capped(each, errors)]
            resets = await asyncio.gather(*map(self._reset, to_reset))
            if resets or capped:
                await self._scheduler.report(assignment, resets, capped)
            await self._pulse.until(self._is_not(assignment), _RETRY_SECONDS)

    def _is_claimed(self, allocation_id: str) -> bool:
        return any(
            each.allocation_id == allocation_id and each.shard.state == SHARD_STATE_CLAIMED
            for each in self.assignment.shards
        )

    def _to_confirm(self) -> list[AssignedShard]:
        return [each for each in self.assignment.shards if each.shard.caps_pending and each not in self._to_reset()]

    def _is_capped(self, assigned: AssignedShard, errors: Mapping[str, str]) -> bool:
        uuids = [grant.uuid for grant in assigned.shard.devices if grant.power_cap_watts]
        return all(uuid in self._cards and uuid not in errors for uuid in uuids)

    def _wrong_limits(self) -> dict[str, int | None]:
        """The cap that each such card should have; None for its own limit. A reset restores a releasing shard's."""
        if not self.has_heard or self._machine.observe_only:
            return {}
        wrong: dict[str, int | None] = {uuid: None for uuid in self._cards if self._caps.own_limit_watts(uuid)}
        for assigned in self.assignment.shards:
            for grant in assigned.shard.devices if assigned.shard.state == SHARD_STATE_CLAIMED else ():
                if grant.power_cap_watts and (card := self._cards.get(grant.uuid)):
                    wrong.pop(grant.uuid, None)
                    too_high = (card.facts.power_limit_watts or math.inf) > grant.power_cap_watts
                    if too_high and assigned.allocation_state != ALLOCATION_STATE_RELEASING:
                        wrong[grant.uuid] = grant.power_cap_watts
        return wrong

    async def _set_limits(self) -> dict[str, str]:
        """Returns why each card that failed did."""
        errors = {}
        async with self._changing_limits:
            for uuid, watts in self._wrong_limits().items():
                try:
                    if card := self._cards.get(uuid):
                        await (
                            self._caps.apply(card, self._driver, watts)
                            if watts
                            else self._caps.undo(card, self._driver)
                        )
                except BackendError as failure:
                    errors[uuid] = str(failure)
                    if errors[uuid] != self._cap_errors.get(uuid):
                        log.warning("cannot set a power limit", extra={"device": uuid, "cause": errors[uuid]})
        self._cap_errors = errors
        return errors

    def _is_not(self, assignment: Assignment) -> Callable[[], bool]:
        return lambda: self.assignment is not assignment

    def _to_reset(self) -> list[AssignedShard]:
        return [
            assigned for assigned in self.assignment.shards if assigned.allocation_state == ALLOCATION_STATE_RELEASING
        ]

    async def _reset(self, assigned: AssignedShard) -> ShardReset:
        errors = []
        for grant in assigned.shard.devices:
            try:
                if self._machine.observe_only:
                    raise BackendError("its node is observe-only")
                if (card := self._cards.get(grant.uuid)) is None:
                    raise BackendError("it is missing")
                await reset_card(card, self._driver, assigned.allocation_id, whole=grant.mode == SHARING_MODE_EXCLUSIVE)
                if grant.power_cap_watts:
                    async with self._changing_limits:
                        await self._caps.undo(card, self._driver)
            except BackendError as failure:
                errors.append(f"{grant.uuid} cannot be reset: {failure}")
        error = clipped("; ".join(errors))
        if error and error != assigned.shard.reset_error:
            log.warning("a shard stays booked", extra={"allocation": assigned.allocation_id, "cause": error})
        return ShardReset(allocation_id=assigned.allocation_id, error=error)
