"""The one way to ask "what if": changes that are always rolled back."""

from collections.abc import Collection, Iterable
from typing import Self

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.vacating import Vacating
from rackwise_scheduler.planner.model.arrays import Indexes, Numbers
from rackwise_scheduler.planner.model.decision import Placement


class Transaction:
    """Books and unbooks for the length of a `with` block, in which the planner answers as if that were so.

    It cannot be committed. The end of the block undoes it, whatever was raised, and `Planner.changed_rows` never shows
    it. Transactions nest. Only on a fork may the block pause.
    """

    def __init__(self, fleet: IndexedFleet) -> None:
        self._fleet = fleet
        # Only the net change is kept, by identity, so a search that books and unbooks all day leaves little to undo.
        self._booked: dict[int, Placement] = {}
        self._unbooked: dict[int, Placement] = {}
        self._vacating: Vacating | None = None
        self._set_aside: list[tuple[Indexes, Numbers]] = []

    def __enter__(self) -> Self:
        self._fleet.open_transactions += 1
        return self

    def __exit__(self, *_exception: object) -> None:
        fleet = self._fleet
        self.lower_readings_for(())
        for undo, placements in ((fleet.unbook, self._booked), (fleet.book, self._unbooked)):
            for placement in placements.values():
                fleet.pace.spend_anyway(_units(placement))
                undo(placement)
        for rows, watts in self._set_aside:
            fleet.power.set_aside(rows, -watts)
        fleet.open_transactions -= 1

    def book(self, placements: Iterable[Placement]) -> None:
        for placement in placements:
            assert id(placement) not in self._booked, "it would be unbooked only once"
            self._fleet.pace.spend(_units(placement))
            if self._unbooked.pop(id(placement), None) is None:
                self._booked[id(placement)] = placement
            self._fleet.book(placement)

    def unbook(self, placements: Iterable[Placement]) -> None:
        for placement in placements:
            self._fleet.pace.spend(_units(placement))
            if self._booked.pop(id(placement), None) is None:
                self._unbooked[id(placement)] = placement
            self._fleet.unbook(placement)

    def set_aside_watts(self, rows: Indexes, watts: Numbers) -> None:
        """Counts them against every budget above those nodes, without the cost of booking each."""
        self._fleet.pace.spend(2)
        self._set_aside.append((rows, watts))
        self._fleet.power.set_aside(rows, watts)

    def lower_readings_for(self, stopped: Collection[Placement]) -> None:
        """Makes the meters read as they surely would without these. It replaces the last call's changes."""
        if self._vacating is None and stopped:
            self._vacating = Vacating(self._fleet)
        if self._vacating is not None:
            self._vacating.lower_for(stopped)


def _units(placement: Placement) -> int:
    return 1 + len(placement.devices) // 3
