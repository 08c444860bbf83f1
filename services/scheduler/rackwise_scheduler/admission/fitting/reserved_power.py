"""The watts of reserved cards, which other tenants' jobs must leave so that the reservation can be used.

They are set aside only while a job is being tried, so no alarm counts them and nothing is shed for them.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, takewhile

from rackwise_scheduler.planner import POWER_LIMIT, JobDemand, Placement, Planner, Refusal

Reserved = tuple[frozenset[str], ...]
"""The cards of each of some reservations."""

_UNIONS_KEPT = 64


class ReservedPower:
    """Counts the watts that reserved cards would add, which other tenants' jobs must leave."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._fleet = planner, planner.fleet
        self._unions: dict[Reserved, frozenset[str]] = {}

    def cards(self, reserved: Reserved) -> frozenset[str]:
        if (cards := self._unions.get(reserved)) is None:
            if len(self._unions) == _UNIONS_KEPT:
                self._unions.clear()
            cards = self._unions[reserved] = frozenset().union(*reserved)
        return cards

    def is_taken_by(self, placements: Sequence[Placement], demand: JobDemand) -> bool:
        """Whether these would leave some reserved card without its watts."""
        fleet, reserved = self._fleet, demand.reserved_uuids
        if len(placements) == 1:
            rows, watts = self._planner.footprints.watts_at_limits(reserved)
            if most_watts(placements[0]) <= fleet.power.headroom_beside(fleet.row_of[placements[0].node], rows, watts):
                return False
        # If a budget has been cut below what is reserved, the tenant that comes first still gets its own cards.
        own = demand.shard.requests[0].favoured_uuids if demand.shard.requests else frozenset()
        cards = self.cards(reserved)
        adding = [each for each in placements if each.host_watts or self._adds_a_card(each, cards, own)]
        if not adding:
            return False
        with self._planner.what_if() as transaction:
            transaction.book(placements)
            transaction.set_aside_watts(*self._planner.footprints.watts_at_limits(reserved))
            return any(fleet.power.headroom_watts(fleet.row_of[each.node]) < 0 for each in adding)

    @contextmanager
    def set_aside(self, reserved: Reserved) -> Iterator[None]:
        with self._planner.what_if() as transaction:
            if reserved and self._fleet.power.limits:
                transaction.set_aside_watts(*self._planner.footprints.watts_at_limits(reserved))
            yield

    def most_powered(self, cards: Sequence[str]) -> int:
        """Of cards on one node, how many of the first could be given their watts."""
        fleet = self._fleet
        if not (fleet.power.limits and cards):
            return len(cards)
        headroom_watts = fleet.power.headroom_watts(fleet.slot_of[cards[0]][0])
        totals = accumulate(map(self._lacking_watts, cards))
        return len(list(takewhile(lambda watts: watts <= headroom_watts, totals)))

    def stand_ins(self, cards: Iterable[str]) -> list[Placement]:
        """For each node, what its cards among these would add at their limits."""
        fleet, by_row = self._fleet, dict[int, int]()
        for uuid in cards if fleet.power.limits else ():
            if place := fleet.slot_of.get(uuid):
                by_row[place[0]] = by_row.get(place[0], 0) + self._lacking_watts(uuid)
        return [Placement(fleet.nodes[row].name, (), 0, 0, watts) for row, watts in by_row.items() if watts]

    def _adds_a_card(self, placement: Placement, *reserved: frozenset[str]) -> bool:
        """A borrowed card gives its watts back when it is given back."""
        paid_for = (*reserved, self._fleet.usage.shares)
        return any(all(share.uuid not in each for each in paid_for) for share in placement.devices)

    def _lacking_watts(self, uuid: str) -> int:
        """A card that is held, or that has a reading, already counts for some of its limit."""
        fleet = self._fleet
        if (device := fleet.device(uuid)) is None or device.retired or device.missing:
            return 0
        return max((device.floor_watts or fleet.rates.limit_watts(device) or 0) - fleet.draw.of_card(device), 0)


def most_watts(placement: Placement) -> int:
    """Booking it adds no more than this to its node."""
    return placement.host_watts + sum(share.power_watts or 0 for share in placement.devices)


def with_reserved_watts(refusal: Refusal) -> Refusal:
    """For one that was worked out while they were set aside."""
    remark = "; that counts the watts that are set aside for reservations"
    rejections = (
        replace(each, example=replace(each.example, message=each.example.message + remark))
        if each.cause == POWER_LIMIT
        else each
        for each in refusal.rejections
    )
    return replace(refusal, rejections=tuple(rejections))
