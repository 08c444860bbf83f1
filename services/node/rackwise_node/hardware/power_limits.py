"""Keeps one node's power limits as its assignment asks: a claimed shard's caps, and elsewhere each card's own."""

import asyncio
import logging
import math

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, SHARD_STATE_CLAIMED, Shard
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.steps.power import PowerCaps
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor

log = logging.getLogger(__name__)


class PowerLimits:
    """Keeps the power limits of a node's cards as its assignment asks."""

    def __init__(self, machine: Machine, holdings: Holdings, caps: PowerCaps, monitor: Monitor) -> None:
        self._machine, self._holdings, self._caps = machine, holdings, caps
        self._cards, self._driver = monitor.cards, monitor.driver
        self._changing = asyncio.Lock()
        self._set_watts: dict[str, int | None] = {}
        self._errors: dict[str, str] = {}

    def wrong(self) -> dict[str, int | None]:
        """The cap that each such card should have; None for its own limit. A reset restores a releasing shard's."""
        if not self._holdings.has_heard or self._machine.observe_only:
            return {}
        wrong: dict[str, int | None] = {uuid: None for uuid in self._cards if self._caps.own_limit_watts(uuid)}
        for assigned in self._holdings.assignment.shards:
            wanted = self._machine.allows_capping and assigned.allocation_state != ALLOCATION_STATE_RELEASING
            for grant in assigned.shard.devices if assigned.shard.state == SHARD_STATE_CLAIMED else ():
                if grant.power_cap_watts and (card := self._cards.get(grant.uuid)):
                    wrong.pop(grant.uuid, None)
                    # After a forced release, the card may still have the last job's lower cap.
                    another_cap = self._caps.own_limit_watts(grant.uuid) and (
                        self._set_watts.get(grant.uuid) != grant.power_cap_watts
                    )
                    if wanted and (another_cap or _is_above(card, grant.power_cap_watts)):
                        wrong[grant.uuid] = grant.power_cap_watts
        return wrong

    async def correct(self) -> None:
        async with self._changing:
            errors = {}
            for uuid, watts in self.wrong().items():
                try:
                    if card := self._cards.get(uuid):
                        await self._set(card, watts)
                except BackendError as failure:
                    errors[uuid] = str(failure)
                    if errors[uuid] != self._errors.get(uuid):
                        log.warning("cannot set a power limit", extra={"device": uuid, "cause": errors[uuid]})
            self._errors = errors

    async def restore(self, card: Card) -> None:
        async with self._changing:
            await self._set(card, None)

    def why_uncapped(self, shard: Shard) -> str:
        """Empty if each of its cards is known to be within its cap."""
        for grant in shard.devices:
            card = self._cards.get(grant.uuid)
            if grant.power_cap_watts and (card is None or _is_above(card, grant.power_cap_watts)):
                return f"{grant.uuid} cannot be capped: {self._errors.get(grant.uuid, 'its limit has not been set')}"
        return ""

    async def _set(self, card: Card, watts: int | None) -> None:
        await (self._caps.apply(card, self._driver, watts) if watts else self._caps.undo(card, self._driver))
        self._set_watts[card.facts.uuid] = watts


def _is_above(card: Card, watts: int) -> bool:
    return (card.facts.power_limit_watts or math.inf) > watts
