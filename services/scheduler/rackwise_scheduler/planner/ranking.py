"""Every node's cost for the shapes of demand seen lately. Asking again rescores only the rows that changed."""

from collections import OrderedDict

import numpy as np

from rackwise_scheduler.planner.demand import ShardDemand
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.preference import node_costs
from rackwise_scheduler.planner.sieve import Sieve

MAX_SHAPES = 1024
_MAX_COSTS = 2_000_000  # 16 MB.


class Ranking:
    def __init__(self, shard: ShardDemand) -> None:
        self.sieve = Sieve(shard)
        self.costs = np.zeros(0, np.int64)
        self._position = -1

    def refresh(self, fleet: Fleet) -> None:
        changed = fleet.changes.since(self._position)
        self._position = fleet.changes.position
        if changed is None or 2 * len(changed) > len(fleet.nodes):
            self.costs = node_costs(fleet, slice(len(fleet.nodes)), self.sieve)
        elif changed:
            rows = slice(min(changed), min(changed) + 1) if len(changed) == 1 else np.fromiter(changed, np.intp)
            self.costs[rows] = node_costs(fleet, rows, self.sieve)


class Rankings:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_shape: OrderedDict[ShardDemand, Ranking] = OrderedDict()

    def __len__(self) -> int:
        return len(self._by_shape)

    def of(self, shard: ShardDemand) -> Ranking:
        ranking = self._by_shape.pop(shard, None) or Ranking(shard)
        while len(self) >= min(MAX_SHAPES, _MAX_COSTS // (len(self._fleet.nodes) + 1)):
            self._by_shape.popitem(last=False)
        self._by_shape[shard] = ranking
        ranking.refresh(self._fleet)
        return ranking
