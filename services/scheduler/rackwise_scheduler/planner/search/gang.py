"""Places all of a job's shards, or none. Each is booked while the next is sought, so that its power counts."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from rackwise.facts.domains import LEVELS
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.transaction import Transaction
from rackwise_scheduler.planner.model.arrays import Mask
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.scores.preference import INFEASIBLE
from rackwise_scheduler.planner.search.shard_search import Search

_UNITS_A_SHARD = 4


@dataclass(frozen=True, slots=True)
class Area:
    """The nodes among which all of a job's shards must be: those with one value of `keep_within`, or all."""

    name: str
    rows: list[int]
    candidates: list[int]
    """Those of the rows that could take a shard on their own."""


def rows_by_area(fleet: IndexedFleet, key: str) -> Mapping[str, Collection[int]]:
    if not key:
        return {"": range(len(fleet.nodes))}
    if key in LEVELS:
        # By full path, since two rooms can each have a rack of one name.
        return {name: rows for name, rows in fleet.power.rows_in.items() if name.startswith(f"{key}:")}
    return {f"{key}={value}": rows for value, rows in fleet.labels.rows_by_value(key).items()}


class Gang:
    """The search for all of one job's shards, each on a node of its own."""

    def __init__(self, search: Search, nodes: int, allowed: Mask | None) -> None:
        self._search, self._fleet, self._nodes, self._allowed = search, search.fleet, nodes, allowed

    def place(self) -> tuple[Placement, ...] | None:
        if self._nodes == 1 and not self._search.ranking.shard.keep_within:
            placement = self._search.best(self._allowed)
            return (placement,) if placement else None
        if self._search.candidates(self._allowed) < self._nodes:
            return None
        for area in self.promising_areas():
            # The preferred nodes may use up a budget that less hungry ones would all fit in.
            for frugal in (False, True):
                with self.filled(area, frugal=frugal) as placements:
                    if len(placements) == self._nodes:
                        return tuple(placements)
        return None

    def promising_areas(self) -> Iterator[Area]:
        """Without those that plain arithmetic rules out, which is far quicker than trying."""
        for area in self.areas():
            if len(area.candidates) < self._nodes:
                return
            self._fleet.pace.spend(2 + len(area.candidates) // 16)
            rows = np.array(area.candidates, np.intp)
            watts = self._search.least_added_watts(rows)
            power = self._fleet.power
            if not power.limits or power.most_that_fit(area.candidates, watts.tolist()) >= self._nodes:
                yield area

    def areas(self) -> list[Area]:
        """The one with the most candidates first."""
        fleet, ranking = self._fleet, self._search.ranking
        ranking.refresh(fleet)
        feasible = ranking.costs != INFEASIBLE
        if self._allowed is not None:
            feasible &= self._allowed
        feasible[self._search.short_of_power(self._allowed)] = False
        is_candidate, rows_of = feasible.tolist(), rows_by_area(fleet, ranking.shard.keep_within)
        areas = [Area(name, list(rows), [row for row in rows if is_candidate[row]]) for name, rows in rows_of.items()]
        return sorted(areas, key=lambda area: (-len(area.candidates), area.name))

    @contextmanager
    def filled(self, area: Area, *, frugal: bool) -> Iterator[list[Placement]]:
        """As many shards as fit there, booked until the block ends."""
        self._fleet.pace.expect(_UNITS_A_SHARD * min(self._nodes, len(area.candidates)))
        open_rows = np.zeros(len(self._fleet.nodes), np.bool_)
        open_rows[area.candidates] = True
        placements: list[Placement] = []
        with Transaction(self._fleet) as transaction:
            while len(placements) < self._nodes and (placement := self._search.best(open_rows, frugal=frugal)):
                self._fleet.pace.spend(_UNITS_A_SHARD)
                transaction.book([placement])
                placements.append(placement)
                open_rows[self._fleet.row_of[placement.node]] = False
            yield placements
