"""The rules that apply to one shape of demand. For each node it finds the first that refuses it, which is its *step*.

A step is a number that rises with the order of the rules, so a node's is the least of those that it fails.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rackwise.limits import MAX_DEVICE_REQUESTS
from rackwise_scheduler.planner.index.columns import NodeFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask, Numbers, Rows
from rackwise_scheduler.planner.model.demand import ShardDemand
from rackwise_scheduler.planner.rules import RULES
from rackwise_scheduler.planner.rules.entitlement import NOT_FENCED_OFF
from rackwise_scheduler.planner.rules.kinds import DeviceRule, NodeRule, Reads
from rackwise_scheduler.planner.rules.matching import can_match

R = TypeVar("R")

RETIRED = 0
OVERLAP = len(RULES) * MAX_DEVICE_REQUESTS + 1  # Each request has its devices, but not all at once.
PASSED = OVERLAP + 1
FENCED_OFF = RULES.index(NOT_FENCED_OFF) * MAX_DEVICE_REQUESTS
"""No reservation changes a step up to this."""


class Filter:
    """The rules that apply to one shape of shard, ready to be run on any rows."""

    def __init__(self, shard: ShardDemand, in_force: Sequence[NodeRule | DeviceRule] = RULES) -> None:
        self.shard, self._in_force = shard, in_force
        of_nodes, of_devices = _by_kind(in_force)
        self._of_nodes = [each for each in of_nodes if each[2].applies(shard)]
        self._of_devices = [
            [(step + index, bits, rule) for step, bits, rule in of_devices if rule.applies(shard, request)]
            for index, request in enumerate(shard.requests)
        ]
        reads = [rule.reads for _, _, rule in self._of_nodes]
        for request, rules in zip(shard.requests, self._of_devices, strict=True):
            reads += [rule.reads_for(request) for _, _, rule in rules]
        self.reads = max(reads, default=Reads.STATE)
        """The most that any of these rules reads."""

    def rule_at(self, step: int) -> tuple[NodeRule | DeviceRule, int]:
        """With the index of the request that it judges."""
        position, index = divmod(step - 1, MAX_DEVICE_REQUESTS)
        return self._in_force[position], index

    def steps(self, fleet: IndexedFleet, rows: Rows) -> tuple[Numbers, list[Mask]]:
        """Also gives, for each request, the devices that may serve it."""
        steps, admitted = self._node_steps(fleet, rows), []
        for index, request in enumerate(self.shard.requests):
            of_devices = self.device_steps(fleet, rows, index)
            admitted.append(of_devices == PASSED)
            # A node fails at the rule that leaves it one device too few.
            if request.count == 1:
                steps = np.minimum(steps, np.maximum.reduce(of_devices, axis=1))
            elif request.count <= of_devices.shape[1]:
                of_devices.sort(axis=1)
                steps = np.minimum(steps, of_devices[:, -request.count])
            else:
                steps = np.minimum(steps, self._of_devices[index][-1][0])
        if len(admitted) > 1:
            matchable = can_match(admitted, [request.count for request in self.shard.requests])
            steps = np.minimum(steps, np.where(matchable, PASSED, OVERLAP))
        return steps, admitted

    def by_nodes_too(self, looser: "Filter", steps: NDArray[np.uint16], fleet: IndexedFleet) -> NDArray[np.uint16]:
        """For the steps of a shape that has the same flag rules, lowered by this one's other rules for nodes."""
        steps, rows = steps.copy(), slice(len(steps))
        for step, bits, rule in self._of_nodes:
            is_same = bits or rule.asked(self.shard) == rule.asked(looser.shard)
            if not is_same and not (admitted := rule.admits(fleet, rows, self.shard)).all():
                # Arithmetic has no branch to mispredict, so it takes a tenth of the time of `where`.
                np.minimum(steps, admitted * np.uint16(PASSED - step) + np.uint16(step), out=steps)
        return steps

    def nodes(self, fleet: IndexedFleet, rows: Rows) -> Mask:
        """By the rules for nodes alone."""
        admitted: Mask = self._node_steps(fleet, rows) == PASSED
        return admitted

    def devices(self, fleet: IndexedFleet, rows: Rows) -> list[Mask]:
        """For each request, the devices that may serve it."""
        return [self.device_steps(fleet, rows, index) == PASSED for index in range(len(self._of_devices))]

    def device_steps(self, fleet: IndexedFleet, rows: Rows, index: int) -> Numbers:
        flags, request = fleet.columns.device_flags[rows], self.shard.requests[index]
        steps, present = _passed(flags), int(np.bitwise_or.reduce(flags, axis=None))
        for step, bits, rule in self._of_devices[index]:
            if bits:
                if bits & present:  # Most flags are on none of the rows.
                    steps = np.where(flags & bits, step, steps)
            elif not rule.only_with or rule.only_with & present:
                steps = np.where(rule.admits(fleet, rows, request), steps, step)
        return steps

    def _node_steps(self, fleet: IndexedFleet, rows: Rows) -> Numbers:
        flags = fleet.columns.node_flags[rows]
        steps, present = _passed(flags), int(np.bitwise_or.reduce(flags))
        for step, bits, rule in self._of_nodes:
            if not bits:
                steps = np.where(rule.admits(fleet, rows, self.shard), steps, step)
            elif bits & present:
                steps = np.where(flags & bits, step, steps)
        return np.where(flags & NodeFlag.ABSENT.value, RETIRED, steps) if present & NodeFlag.ABSENT else steps


_Steps = list[tuple[int, int, R]]
_sorted_rules: dict[int, tuple[object, _Steps[NodeRule], _Steps[DeviceRule]]] = {}


def _by_kind(rules: Sequence[NodeRule | DeviceRule]) -> tuple[_Steps[NodeRule], _Steps[DeviceRule]]:
    """Each rule with its step and its flags. The last comes first, so that an earlier one's step overwrites it."""
    if id(rules) not in _sorted_rules:
        last_first = [(position * MAX_DEVICE_REQUESTS + 1, rule) for position, rule in enumerate(rules)][::-1]
        _sorted_rules[id(rules)] = (
            rules,
            [(step, rule.bits, rule) for step, rule in last_first if isinstance(rule, NodeRule)],
            [(step, rule.bits, rule) for step, rule in last_first if isinstance(rule, DeviceRule)],
        )
    return _sorted_rules[id(rules)][1:]


def _passed(like: Numbers) -> Numbers:
    steps = np.empty(like.shape, np.int64)
    steps.fill(PASSED)  # A third of the time that np.full takes.
    return steps
