"""Arranges a job's nodes by the levels that it prefers, and in the segments that it asks for. It books nothing."""

from collections.abc import Sequence

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.levels import NO_DOMAIN
from rackwise_scheduler.planner.model.arrays import Indexes, Numbers
from rackwise_scheduler.planner.model.demand import JobDemand
from rackwise_scheduler.planner.search.fewest_domains import fewest_domains


class Topology:
    """The fleet's domains as one job sees them. A job without segments counts each node as a segment of its own."""

    def __init__(self, fleet: IndexedFleet, job: JobDemand) -> None:
        self._fleet, self._nodes, self._size = fleet, job.nodes, job.segment_nodes or 1
        self._segment_codes = fleet.level(job.shard.segment_within).codes if job.segment_nodes else None
        self.levels: list[Numbers] = []
        """Each row's domain, from the tightest level up. Where a label is missing, the tighter domain stands in."""
        tighter = np.arange(len(fleet.nodes))
        for level in map(fleet.level, job.levels):
            if level.names:
                tighter = np.where(level.codes == NO_DOMAIN, len(level.names) + tighter, level.codes)
                self.levels.append(tighter)

    def spans(self, rows: Indexes) -> list[int]:
        """How many domains the rows lie in, at each level."""
        return [len(np.unique(codes[rows])) for codes in self.levels]

    def room(self, rows: Sequence[int]) -> int:
        """How many of the rows can be in whole segments."""
        if self._segment_codes is None:
            return len(rows)
        codes = self._segment_codes[list(rows)]
        return int((np.unique(codes[codes != NO_DOMAIN], return_counts=True)[1] // self._size).sum()) * self._size

    def closest(self, rows: Indexes, reluctance: Numbers) -> Indexes | None:
        """Of rows that come best first, enough for the job in the fewest domains. None if there are too few.

        Among equally close choices it takes the domains of least `reluctance`, which has a value for each of the
        rows, and then those with the least room, so that large gaps stay for large jobs.
        """
        segments, need = self._segments(rows), self._nodes // self._size
        if len(segments) < need:
            return None
        # In a tree the first round settles every level. The others help where a domain straddles wider ones.
        for depth, codes in enumerate(self.levels):
            self._fleet.pace.spend(4 + len(segments) // 128)
            heads = rows[segments[:, 0]]
            domains, firsts, places, rooms = np.unique(
                codes[heads], return_index=True, return_inverse=True, return_counts=True
            )
            squares = np.bincount(codes[rows])[domains] ** 2
            ties = reluctance[segments[firsts, 0]] * (int(squares.sum()) + 1) + squares
            parents = [wider[heads[firsts]] for wider in self.levels[depth + 1 :]]
            chosen = np.flatnonzero(np.isin(places, fewest_domains(need, rooms, ties, parents, self._fleet.pace)))
            # The smaller domains are filled first, so that what is left over stays in one piece.
            segments = segments[chosen if depth else chosen[np.lexsort((places[chosen], rooms[places[chosen]]))]]
        found: Indexes = rows[segments[:need].ravel()]
        return found

    def largest_first(self, rows: Indexes) -> Indexes:
        """The places of the rows that make whole segments, from the tightest domain that has the most of them."""
        places = self._segments(rows).ravel()
        codes = self.levels[0][rows[places]]
        return places[np.lexsort((codes, -np.bincount(codes)[codes]))]

    def in_rank_order(self, rows: Indexes) -> Indexes:
        """The places of a job's rows, such that each segment, and each domain's shards, are neighbours."""
        by_name = self._fleet.name_ranks()[rows].argsort()
        segments = by_name[self._segments(rows[by_name])]
        heads = rows[segments[:, 0]]
        # A domain that straddles wider ones is kept together, under that of its first node.
        leaders, path = heads, []
        for codes in self.levels:
            path.append(codes[leaders])
            _, firsts, places = np.unique(path[-1], return_index=True, return_inverse=True)
            leaders = leaders[firsts[places]]
        in_order: Indexes = segments[np.lexsort([np.arange(len(heads)), *(each[heads] for each in self.levels), *path])]
        return in_order.ravel()

    def _segments(self, rows: Indexes) -> Indexes:
        """Places in `rows`, with a line for each whole segment. The earlier rows of a domain are used first."""
        if self._segment_codes is None:
            return np.arange(len(rows))[:, np.newaxis]
        codes = self._segment_codes[rows]
        order = np.lexsort([*(each[rows] for each in self.levels), codes])
        _, starts, places, counts = np.unique(codes[order], return_index=True, return_inverse=True, return_counts=True)
        is_used = np.arange(len(rows)) - starts[places] < (counts - counts % self._size)[places]
        return order[is_used].reshape(-1, self._size)
