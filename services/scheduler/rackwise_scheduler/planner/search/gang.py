"""Places all of a job's shards, or none. Each is booked while the next is sought, so that its power counts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from rackwise_scheduler.planner.index.levels import rows_by_area
from rackwise_scheduler.planner.index.transaction import Transaction
from rackwise_scheduler.planner.model.arrays import Indexes, Mask
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.demand import JobDemand
from rackwise_scheduler.planner.scores.preference import INFEASIBLE, UNRESERVED_COST, prefers_by_id
from rackwise_scheduler.planner.search.shard_search import Search
from rackwise_scheduler.planner.search.topology import Topology

_UNITS_A_SHARD = 4


@dataclass(frozen=True, slots=True)
class Area:
    """The nodes among which all of a job's shards must be: those with one value of `keep_within`, or all."""

    name: str
    rows: list[int]
    candidates: list[int]
    """Those of the rows that could take a shard on their own."""
    room: int
    """How many of those can be in whole segments, which without segments is all."""


class Gang:
    """The search for all of one job's shards, each on a node of its own."""

    def __init__(self, search: Search, job: JobDemand, allowed: Mask | None) -> None:
        self._search, self._fleet, self._job, self._allowed = search, search.fleet, job, allowed
        self._nodes = job.nodes
        self._topology = Topology(search.fleet, job) if job.nodes > 1 and job.levels else None

    def place(self) -> tuple[Placement, ...] | None:
        if self._nodes == 1 and not self._search.ranking.shard.keep_within:
            placement = self._search.best(self._allowed)
            return (placement,) if placement else None
        if self._search.candidates(self._allowed) < self._nodes:
            return None
        if (topology := self._topology) is None or not topology.levels:
            return self._anywhere(self.promising_areas())
        areas = list(self.promising_areas())
        if (placements := self._close_together(topology, areas) or self._anywhere(areas)) is None:
            return None
        return tuple(placements[place] for place in topology.in_rank_order(self._rows_of(placements)).tolist())

    def promising_areas(self) -> Iterator[Area]:
        """Without those that plain arithmetic rules out, which is far quicker than trying."""
        for area in self._in_order([area for area in self.areas() if area.room >= self._nodes]):
            self._fleet.pace.spend(2 + len(area.candidates) // 16)
            rows = np.array(area.candidates, np.intp)
            watts = self._search.least_added_watts(rows)
            power = self._fleet.power
            if not power.limits or power.most_that_fit(area.candidates, watts.tolist()) >= self._nodes:
                yield area

    def areas(self) -> list[Area]:
        """The one with the most room first."""
        fleet, ranking = self._fleet, self._search.ranking
        ranking.refresh(fleet)
        feasible = ranking.costs != INFEASIBLE
        if self._allowed is not None:
            feasible &= self._allowed
        feasible[self._search.short_of_power(self._allowed)] = False
        is_candidate, areas = feasible.tolist(), []
        room = self._topology.room if self._topology else len
        for name, rows in rows_by_area(fleet, ranking.shard.keep_within).items():
            candidates = [row for row in rows if is_candidate[row]]
            areas.append(Area(name, list(rows), candidates, room(candidates)))
        return sorted(areas, key=lambda area: (-area.room, -len(area.candidates), area.name))

    @contextmanager
    def filled(self, rows: Sequence[int], *, frugal: bool) -> Iterator[list[Placement]]:
        """As many shards as fit there, booked until the block ends."""
        self._fleet.pace.expect(_UNITS_A_SHARD * min(self._nodes, len(rows)))
        with Transaction(self._fleet) as transaction:
            yield self._book(transaction, rows, self._nodes, frugal=frugal)

    @contextmanager
    def filled_in_segments(self, area: Area) -> Iterator[list[Placement]]:
        """As many whole segments as fit there, from the domains that add the least power."""
        fleet, size, rows = self._fleet, self._job.segment_nodes, np.array(area.candidates, np.intp)
        fleet.pace.expect(_UNITS_A_SHARD * min(self._nodes, area.room))
        codes, by_domain = fleet.level(self._job.shard.segment_within).codes, dict[int, list[int]]()
        for row in fleet.pace.through(rows[np.lexsort((rows, self._search.least_added_watts(rows)))].tolist(), 64):
            by_domain.setdefault(codes.item(row), []).append(row)
        placements: list[Placement] = []
        with Transaction(fleet) as transaction:
            for domain in by_domain.values():
                if most := min(len(domain) - len(domain) % size, self._nodes - len(placements)):
                    booked = self._book(transaction, domain, most, frugal=True)
                    whole = len(booked) - len(booked) % size
                    transaction.unbook(booked[whole:])
                    placements += booked[:whole]
            yield placements

    def _book(self, transaction: Transaction, rows: Sequence[int], most: int, *, frugal: bool) -> list[Placement]:
        open_rows = np.zeros(len(self._fleet.nodes), np.bool_)
        open_rows[rows] = True
        placements: list[Placement] = []
        while len(placements) < most and (placement := self._search.best(open_rows, frugal=frugal)):
            self._fleet.pace.spend(_UNITS_A_SHARD)
            transaction.book([placement])
            placements.append(placement)
            open_rows[self._fleet.row_of[placement.node]] = False
        return placements

    def _in_order(self, areas: list[Area]) -> list[Area]:
        """The roomiest area would be a whole NVLink domain. The jobs of a spread group do want the roomiest."""
        search = self._search
        if not (search.spares_domains and search.ranking.shard.keep_within) or search.spread is not None:
            return areas
        is_whole = self._fleet.domain_room(np.arange(len(self._fleet.nodes))).is_whole.tolist()

        def harm(area: Area) -> tuple[bool, int]:
            return sum(not is_whole[row] for row in area.candidates) < self._nodes, len(area.candidates)

        return sorted(areas, key=harm)

    def _anywhere(self, areas: Iterable[Area]) -> tuple[Placement, ...] | None:
        for area in areas:
            # The preferred nodes may use up a budget that less hungry ones would all fit in.
            plain = (self.filled(area.candidates, frugal=frugal) for frugal in (False, True))
            for attempt in [self.filled_in_segments(area)] if self._job.segment_nodes else plain:
                with attempt as placements:
                    if len(placements) == self._nodes:
                        return tuple(placements)
        return None

    def _close_together(self, topology: Topology, areas: Sequence[Area]) -> tuple[Placement, ...] | None:
        """None where the closest nodes turn out to lack the power, although others may have it."""
        search = self._search
        search.ranking.sharpen(self._fleet)
        choices = [np.array(area.candidates, np.intp) for area in areas]
        if prefers_by_id(search.ranking.shard):
            # Off its tenant's reserved cards, the job might have to wait for others.
            reserved = [rows[search.ranking.costs[rows] < UNRESERVED_COST] for rows in choices]
            if placements := self._closest_of(topology, reserved):
                return placements
        return self._closest_of(topology, choices)

    def _closest_of(self, topology: Topology, choices: Sequence[Indexes]) -> tuple[Placement, ...] | None:
        search = self._search
        # The second try is for a budget that spans several of the domains that the first one chose.
        for all_at_once in (False, True):
            best: tuple[list[int], list[int]] | None = None
            for choice in (each for each in choices if len(each) >= self._nodes):
                rows = self._with_power(search.best_first(choice), topology)
                if all_at_once:
                    rows = self._with_power_at_once(rows, topology)
                if (closest := topology.closest(rows, search.reluctance(rows))) is not None:
                    spans = topology.spans(closest)
                    best = best if best and best[0] <= spans else (spans, closest.tolist())
                    if max(spans) == 1:
                        break
            if best is None:
                return None
            with self.filled(best[1], frugal=False) as placements:
                if len(placements) == self._nodes:
                    return tuple(placements)
        return None

    def _with_power(self, rows: Indexes, topology: Topology) -> Indexes:
        """Leaves each tightest domain only as many rows as its budgets could feed at once."""
        power, codes = self._fleet.power, topology.levels[0][rows]
        if not power.limits:
            return rows
        watts, is_kept = self._search.least_added_watts(rows), np.ones(len(rows), np.bool_)
        for code in np.unique(codes[np.bincount(codes, watts)[codes] > power.headrooms_watts(rows)]).tolist():
            places = np.flatnonzero(codes == code)
            self._fleet.pace.spend(1 + len(places) // 16)
            is_kept[places] = False
            is_kept[places[power.those_that_fit(rows[places].tolist(), watts[places].tolist())]] = True
        return rows[is_kept]

    def _with_power_at_once(self, rows: Indexes, topology: Topology) -> Indexes:
        """Leaves rows that could all be fed together. Each budget goes to the largest domains under it."""
        self._fleet.pace.spend(1 + len(rows) // 16)
        places = topology.largest_first(rows)
        watts = self._search.least_added_watts(rows[places]).tolist()
        return rows[np.sort(places[self._fleet.power.those_that_fit(rows[places].tolist(), watts)])]

    def _rows_of(self, placements: Sequence[Placement]) -> Indexes:
        return np.array([self._fleet.row_of[each.node] for each in placements], np.intp)
