"""What each budget leaves for the cards that share power."""

from dataclasses import dataclass

import numpy as np

from rackwise_scheduler.planner import Constraints, Indexes, Mask, Numbers, Planner, Reals, constraints_of
from rackwise_scheduler.power_sharing.cards import NOWHERE, Cards
from rackwise_scheduler.power_sharing.meters import SteadyExcess

ROUNDING_WATTS = 1e-6
"""A third of a watt on each of three feeds does not add up exactly."""


@dataclass(frozen=True, slots=True, eq=False)
class Matrix:
    """How much of each card's watt counts in each constraint. A card is known by its place among `Budgets.cards`."""

    card: Indexes
    constraint: Indexes
    weight: Reals
    cards: int
    constraints: int

    def totals(self, watts: Numbers) -> Reals:
        totals = np.bincount(self.constraint, self.weight * watts[self.card], self.constraints)
        return totals.astype(np.float64, copy=False)

    def cards_in(self, constraints: Mask) -> Mask:
        found = np.zeros(self.cards, np.bool_)
        found[self.card[constraints[self.constraint]]] = True
        return found

    def only(self, entries: Mask) -> "Matrix":
        return Matrix(self.card[entries], self.constraint[entries], self.weight[entries], self.cards, self.constraints)


@dataclass(frozen=True, slots=True, eq=False)
class Room:
    """For each constraint, what the cards' limits may add up to."""

    limit_watts: Reals
    """All that the budget leaves them."""
    for_floors: Reals
    """Less what could be granted on cards that cannot be capped, since those would draw it at once."""
    for_lending: Reals
    """Less all that those cards could draw, since a job's end may make room for them before any limit has fallen."""


class Budgets:
    """The constraints above the cards, which are worked out again only when their shape changes."""

    def __init__(self, planner: Planner, cards: Cards) -> None:
        self._planner, self._ledger, self._table = planner, planner.fleet.power, cards
        self._versions = -1, -1
        self.cards: Indexes
        self.constraints: Constraints
        self.matrix: Matrix
        self.catch_up()

    @property
    def is_current(self) -> bool:
        return self._versions == (self._ledger.shape_version, self._table.version)

    def catch_up(self) -> None:
        if self.is_current:
            return
        table, ledger = self._table, self._ledger
        self._versions = ledger.shape_version, table.version
        self.cards = (table.active & (table.row != NOWHERE)).nonzero()[0]
        rows = table.row[self.cards]
        domains = {domain for row in np.unique(rows).tolist() for domain in ledger.domains_of[row]}
        self._excess = SteadyExcess()
        self.constraints = of_rows = constraints_of(ledger, domains)
        first = of_rows.entry_rows.searchsorted(rows)
        counts = of_rows.entry_rows.searchsorted(rows, "right") - first
        card = np.repeat(np.arange(len(rows)), counts)
        entry = np.arange(len(card)) + (first - counts.cumsum() + counts)[card]
        weights = of_rows.entry_weights[entry]
        self.matrix = Matrix(card, of_rows.entry_constraints[entry], weights, len(rows), len(of_rows.domains))

    def room(self, now: float) -> Room:
        table, spare = self._table, self._spare_watts(now)
        unshared = self._planner.capacity.unshared_watts()
        if unshared.any():
            # A node that shares nothing can take no more than its own budgets allow.
            is_apart = np.ones(len(unshared), np.bool_)
            is_apart[table.row[self.cards]] = False
            headrooms = np.maximum(self._ledger.headrooms_watts(slice(len(unshared))), 0)
            unshared = np.where(is_apart, np.minimum(unshared, headrooms), unshared)
        kept, limit_watts = self.constraints.totals(unshared), spare + self.matrix.totals(table.counted[self.cards])
        return Room(limit_watts, limit_watts - np.minimum(kept, np.maximum(spare, 0)), limit_watts - kept)

    def _spare_watts(self, now: float) -> Reals:
        ledger, spare = self._ledger, self.constraints.spare_watts(self._ledger)
        if not (ledger.pdu_readings or self._planner.fleet.draw.host_readings):
            return spare
        limits = np.array([ledger.limits[domain].watts for domain in self.constraints.domains])
        unmetered: Reals = limits - self.constraints.totals(self._planner.capacity.unmetered_watts())
        return unmetered - self._excess.of(np.maximum(unmetered - spare, 0), now)
