"""What an operator on the host can do to a card that no job holds: take memory on it, and set its power limit."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from rackwise.errors import FailedPreconditionError, NotFoundError, RackwiseError, UnimplementedError, missing
from rackwise.facts.names import check_name, check_range
from rackwise.limits import MAX_DEVICE_MEMORY_MIB, MAX_NODE_WATTS
from rackwise.runtime.timing.clock import Clock
from rackwise.v1.device_pb2 import Device
from rackwise_node.agent.agent import Agent
from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.monitor.card import Card

log = logging.getLogger(__name__)

T = TypeVar("T")
MAX_HANDLES = 64
HANDLE_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class _Taken:
    agent: Agent
    card: Card
    taken_at: float


class DeviceOperations:
    """An operator's operations on the cards that no job holds."""

    def __init__(self, agents: Mapping[str, Agent], clock: Clock, on_change: Callable[[str], None]) -> None:
        self._agents = agents
        self._clock = clock
        self._on_change = on_change
        self._taken: dict[str, _Taken] = {}

    async def allocate_memory(self, uuid: str, size_mib: int) -> str:
        def allocate() -> str:
            # Noted on the driver's thread, so that it is freed even if its caller has stopped waiting.
            handle = card.backend.allocate_memory(uuid, size_mib)
            self._taken[handle] = _Taken(agent, card, self._clock.monotonic())
            return handle

        agent, card = self._idle_card(uuid)
        await agent.monitor.loans.recall([uuid])
        check_range("size_mib", size_mib, card.facts.memory_mib or MAX_DEVICE_MEMORY_MIB, least=1)
        if len(self._taken) >= MAX_HANDLES:
            raise FailedPreconditionError(f"{MAX_HANDLES} handles are in use, which is the limit")
        return await _operate(agent, card, allocate)

    async def free_memory(self, handle: str) -> None:
        def free() -> None:
            # Forgotten only here, since a call that times out behind a hung one never begins.
            if forgotten := self._taken.pop(handle, None):
                forgotten.card.backend.free_memory(handle)

        if (taken := self._taken.get(handle)) is None:
            raise NotFoundError("that handle is not in use")
        await _operate(taken.agent, taken.card, free)

    async def free_forgotten(self) -> None:
        now = self._clock.monotonic()
        for handle, taken in self._taken.copy().items():
            try:
                if now - taken.taken_at >= HANDLE_SECONDS and handle in self._taken:
                    await self.free_memory(handle)
            except RackwiseError as error:
                log.warning("cannot free device memory", extra={"cause": error.message})

    async def set_power_limit(self, uuid: str, watts: int) -> Device:
        agent, card = self._idle_card(uuid)
        if uuid in agent.limits.shared.ordered.watts:
            raise FailedPreconditionError(f"{uuid} shares power, so the scheduler sets its limit", reason="HELD")
        check_range(
            "watts", watts, card.facts.max_power_limit_watts or MAX_NODE_WATTS, card.facts.min_power_limit_watts or 1
        )
        await _operate(agent, card, lambda: card.backend.set_power_limit(uuid, watts))
        card.facts = replace(card.facts, power_limit_watts=watts)
        card.limit_changes += 1
        self._on_change(agent.machine.name)
        return card.message()

    def _idle_card(self, uuid: str) -> tuple[Agent, Card]:
        check_name("device_uuid", uuid)
        agent = next((agent for agent in self._agents.values() if uuid in agent.monitor.cards), None)
        if agent is None:
            raise missing("device", f"this host has no device {uuid}")
        agent.runners.require_touchable()
        if not agent.holdings.has_heard:
            raise FailedPreconditionError(f"the scheduler has not yet said whether a job holds {uuid}")
        if agent.holdings.of_card(uuid):
            raise FailedPreconditionError(f"{uuid} is held by a job", reason="HELD")
        return agent, agent.monitor.cards[uuid]


async def _operate(agent: Agent, card: Card, call: Callable[[], T]) -> T:
    try:
        return await agent.monitor.driver.run(card.backend, "operation", card.facts.uuid, call)
    except UnsupportedError as error:
        raise UnimplementedError(str(error)) from None
    except BackendError as error:
        raise FailedPreconditionError(f"{card.facts.uuid}: {error}", reason="DEVICE_FAILED") from None
