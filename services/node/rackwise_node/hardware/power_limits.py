"""Keeps one node's power limits as the scheduler asks: shards' caps, shared limits, and elsewhere a card's own."""

import asyncio
import logging
import math

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, Shard
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.shared_limits import SharedLimits
from rackwise_node.hardware.steps.power import PowerCaps
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor

log = logging.getLogger(__name__)


class PowerLimits:
    """Keeps the power limits of a node's cards as its assignment asks."""

    def __init__(
        self, machine: Machine, holdings: Holdings, caps: PowerCaps, shared: SharedLimits, monitor: Monitor
    ) -> None:
        self.shared = shared
        self._machine, self._holdings, self._caps = machine, holdings, caps
        self._cards, self._driver = monitor.cards, monitor.driver
        self._changing = asyncio.Lock()
        self._set_watts: dict[str, int | None] = {}
        self._errors: dict[str, str] = {}

    def wrong(self) -> dict[str, int | None]:
        """The limit that each such card should have; None for its own."""
        return {
            uuid: watts
            for uuid, watts in self._wanted().items()
            # After a forced release, the card may still have the last job's lower cap.
            if (self._caps.own_limit_watts(uuid) and (watts is None or self._set_watts.get(uuid) != watts))
            or (watts and _is_above(self._cards[uuid], watts))
        }

    def unset(self) -> set[str]:
        """The cards that share power, and are not known to have the limits that were ordered."""
        ordered = self.shared.ordered.watts.keys()
        return ordered & self.wrong().keys() | ordered - self._wanted().keys()

    def _wanted(self) -> dict[str, int | None]:
        """Without the cards that are left as they are. A reset restores a releasing shard's."""
        if self._machine.observe_only:
            return {}
        cards, shared, may_cap = self._cards, self.shared.ordered.watts, self._machine.allows_capping
        changed = filter(self._caps.own_limit_watts, cards) if self._holdings.has_heard else ()
        wanted: dict[str, int | None] = dict.fromkeys(changed)
        for assigned in self._holdings.assignment.shards:
            for grant in assigned.shard.devices:
                if grant.uuid in cards and (grant.power_cap_watts or grant.uuid in shared):
                    wanted.pop(grant.uuid, None)
                    if may_cap and grant.power_cap_watts and assigned.allocation_state != ALLOCATION_STATE_RELEASING:
                        wanted[grant.uuid] = grant.power_cap_watts
        if may_cap:
            wanted |= {uuid: min(watts, wanted.get(uuid) or watts) for uuid, watts in shared.items() if uuid in cards}
        return wanted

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
        """After a job's cap. A card that shares power has the limit that was ordered for it instead."""
        async with self._changing:
            if card.facts.uuid not in self.shared.ordered.watts:
                await self._set(card, None)

    def why_uncapped(self, shard: Shard) -> str:
        """Empty if each of its cards is known to be within its cap, and within what is booked of shared power."""
        for grant in shard.devices:
            card, shared = self._cards.get(grant.uuid), self.shared.ordered.watts.get(grant.uuid, 0)
            most = min(
                grant.power_cap_watts or math.inf,
                max(shared, self.shared.tolerated_watts.get(grant.uuid, 0)) or math.inf,
            )
            if most < math.inf and (card is None or _is_above(card, most)):
                return f"{grant.uuid} cannot be capped: {self._errors.get(grant.uuid, 'its limit has not been set')}"
        return ""

    async def _set(self, card: Card, watts: int | None) -> None:
        self._set_watts.pop(card.facts.uuid, None)  # A call that fails or times out may have set it all the same.
        await (self._caps.apply(card, self._driver, watts) if watts else self._caps.undo(card, self._driver))
        self._set_watts[card.facts.uuid] = watts


def _is_above(card: Card, watts: float) -> bool:
    return (card.facts.power_limit_watts or math.inf) > watts
