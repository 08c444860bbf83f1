"""How many nodes each rule refuses for one shape, with an example that is kept for as long as it is true."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.decision import Rejection, Shortfall
from rackwise_scheduler.planner.rules.filter import PASSED, RETIRED, Filter
from rackwise_scheduler.planner.rules.kinds import Reads
from rackwise_scheduler.planner.search.examples import cause_at, closest

Steps = NDArray[np.uint16]


class Tally:
    """For one shape of shard, how many nodes each rule refuses, and one of them as an example."""

    def __init__(self, node_filter: Filter) -> None:
        self._filter = node_filter
        self._counts: dict[int, int] = {}
        self._examples: dict[int, tuple[int, Shortfall]] = {}  # By step, with its row.
        self._closest_at = -1  # The position in the change log at which the examples were the closest,
        self._unproven: set[int] = set()  # but for those of these steps.
        self._facts_version = -1
        self._rejections: tuple[Rejection, ...] | None = None

    @property
    def passing(self) -> int:
        return self._counts.get(PASSED, 0)

    def start_again(self, steps: Steps) -> None:
        counts = np.bincount(steps)
        self._counts = {step: counts.item(step) for step in counts.nonzero()[0].tolist()}
        self._examples, self._closest_at, self._rejections = {}, -1, None

    def note(self, changed: set[int], moves: Iterable[tuple[int, int]]) -> None:
        """`moves` has the step before and after, for each changed row that has a new one."""
        counts = self._counts
        for before, after in moves:
            counts[before] -= 1
            counts[after] = counts.get(after, 0) + 1
            self._rejections = None
        for step in [step for step, (row, _) in self._examples.items() if row in changed]:
            del self._examples[step]
            self._rejections = None

    def for_a_grant(self, fleet: IndexedFleet, steps: Steps) -> tuple[Rejection, ...]:
        """The last rule first. Any node will do as an example."""
        if self._rejections is None:
            rejections = []
            for step in self._refusing():
                if step not in self._examples:
                    self._examples[step] = closest(fleet, self._filter, step, (steps == step).argmax(0, keepdims=True))
                    self._unproven.add(step)
                rejections.append(Rejection(cause_at(self._filter, step), self._counts[step], self._examples[step][1]))
            self._rejections = tuple(rejections)
        return self._rejections

    def for_a_refusal(self, fleet: IndexedFleet, steps: Steps) -> tuple[Rejection, ...]:
        """The same, with the closest nodes. Only one that has changed since the last refusal can have come closer."""
        changed = fleet.changes.since(self._closest_at)
        # The words for a pinned card tell of its own node, which need not be the example's.
        if self._facts_version != fleet.facts_version and self._filter.reads is not Reads.STATE:
            changed = None
        self._closest_at, self._facts_version = fleet.changes.position, fleet.facts_version
        rivals: dict[int, list[int]] = {}
        for row in changed or ():
            rivals.setdefault(steps.item(row), []).append(row)
        for step in self._refusing():
            if changed is None or step in self._unproven or step not in self._examples:
                rows = (steps == step).nonzero()[0]
            elif step in rivals:
                rows = np.array(sorted([self._examples[step][0], *rivals[step]]))
            else:
                continue
            self._examples[step], self._rejections = closest(fleet, self._filter, step, rows), None
        self._unproven.clear()
        return self.for_a_grant(fleet, steps)

    def _refusing(self) -> list[int]:
        return sorted((step for step, count in self._counts.items() if count and RETIRED < step < PASSED), reverse=True)
