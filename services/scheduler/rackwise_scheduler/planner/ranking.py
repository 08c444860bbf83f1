"""Every node's cost, or the rule that refuses it, for the shapes of demand seen lately.

Asking again looks only at the rows that changed. That is also what lets every grant keep its explanation.
"""

from collections import OrderedDict

import numpy as np

from rackwise_scheduler.planner.columns import Indexes
from rackwise_scheduler.planner.decision import Cause, Rejection, Shortfall
from rackwise_scheduler.planner.demand import ShardDemand
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.funnel import Funnel, describe_row
from rackwise_scheduler.planner.preference import INFEASIBLE, node_costs
from rackwise_scheduler.planner.sieve import Sieve

MAX_SHAPES = 1024
_MAX_COSTS = 2_000_000  # 20 MB, with their steps.


class Ranking:
    def __init__(self, shard: ShardDemand) -> None:
        self.sieve = Sieve(shard)
        self.costs = np.zeros(0, np.int64)
        self._costs_position = self._steps_position = -1
        self._steps = np.zeros(0, np.uint16)  # 0 where no rule refuses the node.
        self._examples: dict[int, tuple[int, Cause, Shortfall]] = {}
        self._rejections: tuple[Rejection, ...] = ()

    def refresh(self, fleet: Fleet) -> None:
        if self._costs_position == fleet.changes.position:
            return
        changed = fleet.changes.since(self._costs_position)
        self._costs_position = fleet.changes.position
        if changed is None or 2 * len(changed) > len(fleet.nodes):
            self.costs = node_costs(fleet, slice(len(fleet.nodes)), self.sieve)
        elif changed:
            rows = slice(min(changed), min(changed) + 1) if len(changed) == 1 else np.fromiter(changed, np.intp)
            self.costs[rows] = node_costs(fleet, rows, self.sieve)

    def rejections(self, fleet: Fleet) -> tuple[Rejection, ...]:
        """The nodes that each rule refuses, the last rule first."""
        self.refresh(fleet)
        changed = fleet.changes.since(self._steps_position)
        self._steps_position = fleet.changes.position
        if changed is None:
            self._steps = np.zeros(len(fleet.nodes), np.uint16)
            self._examples.clear()
            self._recount(fleet, np.arange(len(fleet.nodes)))
        elif rows := [row for row in changed if self._steps[row] or self.costs[row] == INFEASIBLE]:
            self._examples = {step: each for step, each in self._examples.items() if each[0] not in changed}
            self._recount(fleet, np.array(rows))
        return self._rejections

    def _recount(self, fleet: Fleet, rows: Indexes) -> None:
        self._steps[rows] = 0
        for step in Funnel(fleet, self.sieve, rows[self.costs[rows] == INFEASIBLE]).steps():
            self._steps[step.rows] = step.number
        rejections = []
        for number, count in enumerate(np.bincount(self._steps).tolist()):
            if number and count:
                if number not in self._examples:
                    row = int((self._steps == number).argmax())
                    self._examples[number] = row, *describe_row(fleet, self.sieve, row)
                _, cause, example = self._examples[number]
                rejections.append(Rejection(cause, count, example))
        self._rejections = tuple(reversed(rejections))


class Rankings:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_shape: OrderedDict[ShardDemand, Ranking] = OrderedDict()

    def __len__(self) -> int:
        return len(self._by_shape)

    def of(self, shard: ShardDemand) -> Ranking:
        if ranking := self._by_shape.get(shard):
            self._by_shape.move_to_end(shard)
            return ranking
        while len(self) >= min(MAX_SHAPES, _MAX_COSTS // (len(self._fleet.nodes) + 1)):
            self._by_shape.popitem(last=False)
        ranking = self._by_shape[shard] = Ranking(shard)
        return ranking
