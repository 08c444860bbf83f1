"""Scrubs what no reset of a whole card covers: shares, MIG instances, and work that was never prepared.

A scrub takes all the free memory that it can reach, so it runs only where no process is.
"""

import asyncio
import logging
from typing import NoReturn

from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASING, DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_MIG
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.interface import BackendError, HostNotReadyError
from rackwise_node.backends.mig_positions import Slot
from rackwise_node.hardware.lifecycle import Lifecycle
from rackwise_node.hardware.residue import ANYONE, WHOLE_CARD, positions_of
from rackwise_node.hardware.wanted_modes import slot_of, takes_turns
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.foreign_use import CardHolder
from rackwise_node.monitor.monitor import Monitor

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0


class Scrubs:
    """Decides when a shared card or a MIG instance is scrubbed."""

    def __init__(self, holdings: Holdings, monitor: Monitor, lifecycle: Lifecycle) -> None:
        self._holdings, self._monitor, self._lifecycle = holdings, monitor, lifecycle
        self._residue = lifecycle.residue
        self._claimed: dict[str, dict[str, tuple[CardHolder, range]]] = {}  # By card, then allocation.

    def note_users(self) -> None:
        """A job may use its cards from its grant on, without `prepare` and between two readings."""
        cards = self._monitor.cards
        if not any(card.wants_scrubs for card in cards.values()):
            return
        for assigned in self._holdings.assignment.shards:
            if assigned.allocation_state != ALLOCATION_STATE_RELEASING:
                for grant in assigned.shard.devices:
                    self._residue.add(grant.uuid, positions_of(grant), assigned.tenant)
        for uuid, card in cards.items():
            if card.finding.foreign:
                self._residue.add(uuid, WHOLE_CARD, ANYONE)

    def note_departures(self) -> None:
        """A claimed shard that has left data behind was freed by force, and its successor may never call `prepare`."""
        for uuid, card in self._monitor.cards.items():
            if card.wants_scrubs:
                before = self._claimed.get(uuid, {})
                self._claimed[uuid] = {
                    holder.allocation_id: (holder, positions_of(grant))
                    for holder in self._holdings.of_card(uuid) or ()
                    if holder.claimed and (assigned := self._holdings.shard_of(holder.allocation_id))
                    for grant in assigned.shard.devices
                    if grant.uuid == uuid
                }
                for key, (holder, positions) in before.items():
                    if key not in self._claimed[uuid] and self._residue.has_others(uuid, positions, None):
                        self._monitor.note_unscrubbed(card, holder)

    def note_absence(self) -> None:
        """Any job may have come and gone while the node was down, or could not hear the scheduler."""
        for uuid, card in self._monitor.cards.items():
            if card.wants_scrubs:
                self._residue.add(uuid, WHOLE_CARD, ANYONE)

    async def before_job(self, assigned: AssignedShard) -> None:
        """Once its cards are in the mode that it needs."""
        if self._holdings.has_run.get(assigned.allocation_id):
            return
        await asyncio.gather(*(self._before_job(assigned, grant) for grant in assigned.shard.devices))
        self.note_users()

    async def after_share(self, assigned: AssignedShard, grant: DeviceGrant, card: Card) -> None:
        """Once its processes have gone. The last share to leave a card has it scrubbed for all."""
        if card.wants_scrubs and not self._neighbours(assigned, grant):
            try:
                await self._lifecycle.scrub(card, _slot(grant))
            except BackendError as failure:
                # Any other failure has quarantined the card, which keeps it from the next job as a booking would.
                if isinstance(failure, HostNotReadyError):
                    raise

    async def run(self) -> NoReturn:
        """Scrubs after work that gets no reset. Until then, the node's report keeps the card from the next job."""

        def due() -> list[tuple[Card, Slot | None]]:
            return [(card, each.slot) for card in self._monitor.cards.values() for each in card.ready_to_scrub()]

        while True:
            await self._holdings.pulse.until(due)
            await asyncio.gather(*(self._after_unprepared(card, slot) for card, slot in set(due())))
            if due():
                await asyncio.sleep(_RETRY_SECONDS)

    async def _before_job(self, assigned: AssignedShard, grant: DeviceGrant) -> None:
        card = self._monitor.cards.get(grant.uuid)
        # A task that is waiting for its turn has no process on the card, and would find no room to come back to.
        if card and card.wants_scrubs and not any(map(takes_turns, self._neighbours(assigned, grant, started=True))):
            await self._lifecycle.scrub(card, _slot(grant), for_tenant=assigned.tenant)

    async def _after_unprepared(self, card: Card, slot: Slot | None) -> None:
        try:
            await self._lifecycle.scrub(card, slot)
        except HostNotReadyError:
            return
        except BackendError as failure:
            log.warning("cannot scrub a card", extra={"device": card.facts.uuid, "cause": str(failure)})
        if card.is_idle(slot):
            self._monitor.note_scrub(card, slot)

    def _neighbours(self, assigned: AssignedShard, grant: DeviceGrant, *, started: bool = False) -> list[DeviceGrant]:
        return [
            other
            for each in self._holdings.assignment.shards
            if each.allocation_id != assigned.allocation_id and each.allocation_state != ALLOCATION_STATE_RELEASING
            if not started or self._holdings.is_claimed(each.allocation_id)
            for other in each.shard.devices
            if other.uuid == grant.uuid and _slot(other) == _slot(grant)
        ]


def _slot(grant: DeviceGrant) -> Slot | None:
    return slot_of(grant) if grant.mode == SHARING_MODE_MIG else None
