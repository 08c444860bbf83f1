"""Who holds what on one node, as the scheduler last said."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NoReturn

from rackwise.errors import RackwiseError
from rackwise.runtime.peers.channels import RETRY_SECONDS
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_EVICTING, ALLOCATION_STATE_RELEASING, SHARD_STATE_CLAIMED
from rackwise.v1.assignment_pb2 import AssignedShard, Assignment
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MIG
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.foreign_use import CardHolder


class Holdings:
    """One node's latest assignment, and the questions that the rest of the node asks of it."""

    def __init__(self, node: str, scheduler: SchedulerLink, on_change: Callable[[], None]) -> None:
        self.assignment = Assignment(node=node)
        self.forgotten: frozenset[str] = frozenset()
        """The allocations in the assignment that only this node knows of."""
        self._doubted: frozenset[str] = frozenset()
        self.has_heard = False
        self.pulse = Pulse()
        """Fires when the assignment, a card or the node's acceptance changes."""
        self.has_run: dict[str, bool] = {}
        """By allocation, whether it was ever given its variables. Absent where this service cannot tell."""
        self.marks: dict[str, str] = {}
        """By allocation, for those that Rackwise started the processes of."""
        self._scheduler, self._on_change = scheduler, on_change
        self._adopted: dict[str, bool] = {}

    def apply(
        self, assignment: Assignment, forgotten: frozenset[str] = frozenset(), doubted: frozenset[str] = frozenset()
    ) -> None:
        self.assignment, self.forgotten, self._doubted, self.has_heard = assignment, forgotten, doubted, True
        booked = {assigned.allocation_id for assigned in assignment.shards}
        self._adopted = {key: adopted for key, adopted in self._adopted.items() if key in booked}
        self.has_run = {key: has_run for key, has_run in self.has_run.items() if key in booked}
        self._changed()

    def of_card(self, uuid: str) -> list[CardHolder] | None:
        """None until the scheduler has answered."""
        if not self.has_heard:
            return None
        return [
            CardHolder(
                assigned.allocation_id,
                claimed=assigned.shard.state == SHARD_STATE_CLAIMED,
                whole=grant.mode == SHARING_MODE_EXCLUSIVE,
                memory_mib=grant.memory_mib or None,
                adopted=self._adopted.get(assigned.allocation_id, False),
                slot=(grant.mig_profile, grant.mig_start) if grant.mode == SHARING_MODE_MIG else None,
                mark=self.marks.get(assigned.allocation_id, ""),
                forgotten=assigned.allocation_id in self.forgotten,
            )
            for assigned in self.assignment.shards
            for grant in assigned.shard.devices
            if grant.uuid == uuid
        ]

    def forgotten_on(self, uuid: str, but_for: str) -> list[CardHolder]:
        holders = self.of_card(uuid) or () if self.forgotten else ()
        return [each for each in holders if each.forgotten and each.allocation_id != but_for]

    def is_in_doubt(self, uuid: str) -> bool:
        """Whether the card has a shard that left the scheduler's assignment during a break, and may have ended."""
        holders = self.of_card(uuid) or () if self._doubted else ()
        return any(each.allocation_id in self._doubted for each in holders)

    def shard_of(self, allocation_id: str) -> AssignedShard | None:
        return next((each for each in self.assignment.shards if each.allocation_id == allocation_id), None)

    def mark_of(self, allocation_id: str) -> str:
        return self.marks.get(allocation_id, allocation_id)

    def has_moved_from(self, assignment: Assignment) -> bool:
        return self.assignment is not assignment

    def is_claimed(self, allocation_id: str) -> bool:
        return any(
            each.allocation_id == allocation_id and each.shard.state == SHARD_STATE_CLAIMED
            for each in self.assignment.shards
        )

    def is_running(self, allocation_id: str) -> bool:
        return any(
            each.allocation_id == allocation_id and each.allocation_state != ALLOCATION_STATE_RELEASING
            for each in self.assignment.shards
        )

    def is_evicting(self, allocation_id: str) -> bool:
        assigned = self.shard_of(allocation_id)
        return assigned is not None and assigned.allocation_state == ALLOCATION_STATE_EVICTING

    def possibly_adopted(self, cards: Mapping[str, Card]) -> set[str]:
        """Only adoption excuses a foreign process, and an assignment does not show it. It matters only beside one."""
        return {
            holder.allocation_id
            for uuid, card in cards.items()
            if card.finding.foreign
            for holder in self.of_card(uuid) or ()
            if not (holder.claimed or holder.forgotten) and holder.allocation_id not in self._adopted
        }

    async def keep_finding_adoptions(self, cards: Mapping[str, Card]) -> NoReturn:
        while True:
            await self.pulse.until(lambda: self.possibly_adopted(cards))
            for allocation_id in self.possibly_adopted(cards):
                try:
                    adopted = (await self._scheduler.allocation(allocation_id, self.assignment.node)).adopted
                except RackwiseError:
                    await asyncio.sleep(RETRY_SECONDS)
                else:
                    self._adopted[allocation_id] = adopted
                    self._changed()

    def _changed(self) -> None:
        self._on_change()
        self.pulse.fire()
