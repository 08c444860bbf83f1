"""The one planner, which serves Allocate, `validate_only` and trace replay."""

from collections.abc import Collection

import numpy as np

from rackwise_scheduler.planner.columns import Mask
from rackwise_scheduler.planner.decision import Placement, Refusal
from rackwise_scheduler.planner.demand import ShardDemand
from rackwise_scheduler.planner.explain import explain
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.preference import INFEASIBLE
from rackwise_scheduler.planner.ranking import Rankings
from rackwise_scheduler.planner.rules.power import spare_watts
from rackwise_scheduler.planner.selection import Selection
from rackwise_scheduler.planner.sieve import Sieve


class Planner:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.rankings = Rankings(fleet)

    def plan(self, shard: ShardDemand, allowed_nodes: Collection[str] = ()) -> Placement | Refusal:
        return self.place(shard, allowed_nodes) or explain(self.fleet, Sieve(shard), self._allowed(allowed_nodes))

    def place(self, shard: ShardDemand, allowed_nodes: Collection[str] = ()) -> Placement | None:
        if not self.fleet.nodes:
            return None
        ranking = self.rankings.of(shard)
        costs, sieve = ranking.costs, ranking.sieve
        if (allowed := self._allowed(allowed_nodes)) is not None:
            costs = np.where(allowed, costs, INFEASIBLE)
        best = int(costs.argmin())
        if costs[best] == INFEASIBLE:
            return None
        if placement := self._place_on(best, sieve):
            return placement
        # Power is not in the costs, since one grant changes the headroom of a whole rack or site.
        rows = np.flatnonzero(costs != INFEASIBLE)
        rows = rows[spare_watts(self.fleet, rows, sieve) >= 0]
        for row in rows[costs[rows].argsort()]:
            if placement := self._place_on(int(row), sieve):
                return placement
        return None

    def _place_on(self, row: int, sieve: Sieve) -> Placement | None:
        headroom_watts = self.fleet.power.headroom_watts(row)
        if sieve.shard.adopting:
            headroom_watts = max(headroom_watts, 0)  # Cards in foreign use already count, even past the limit.
        selection = Selection(self.fleet, row, sieve)
        choice = selection.within(headroom_watts)
        return None if choice is None else selection.placement(choice)

    def _allowed(self, names: Collection[str]) -> Mask | None:
        if not names:
            return None
        allowed = np.zeros(len(self.fleet.nodes), np.bool_)
        allowed[[self.fleet.row_of[name] for name in names if name in self.fleet.row_of]] = True
        return allowed
