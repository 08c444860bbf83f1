"""The rules, run one at a time over some rows, to see which of them turns each node away."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rackwise_scheduler.planner.columns import DeviceFlag, Indexes, Mask, NodeFlag, Rows
from rackwise_scheduler.planner.decision import Cause, Shortfall
from rackwise_scheduler.planner.demand import DeviceDemand
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.matching import can_match
from rackwise_scheduler.planner.rules.kinds import DeviceFlagRule, DeviceRule, NodeFlagRule, NodeRule
from rackwise_scheduler.planner.sieve import Sieve

_OVERLAP = Cause("REQUESTS_OVERLAP", waiting_could_help=True, evicting_could_help=True)


@dataclass(frozen=True, slots=True)
class Step:
    """The rows that one rule turned away."""

    number: int  # The same rule has the same number in any funnel of a shape. It starts at 1.
    cause: Cause
    rows: Indexes
    closest: Callable[[], Shortfall]


class Funnel:
    def __init__(self, fleet: Fleet, sieve: Sieve, rows: Rows) -> None:
        self._fleet, self._shard, self._rows = fleet, sieve.shard, rows
        self._checks = sieve.checks
        self._row_numbers = np.arange(len(fleet.nodes))[rows] if isinstance(rows, slice) else rows
        self._left: Mask = fleet.columns.node_flags[rows] & NodeFlag.ABSENT.value == 0

    @property
    def left(self) -> Indexes:
        return self._row_numbers[self._left]

    def refuse(self, admitted: Mask) -> Indexes:
        """Takes the others out, and returns those of them that were still in."""
        refused = self._row_numbers[self._left & ~admitted]
        self._left &= admitted
        return refused

    def steps(self) -> Iterator[Step]:
        fleet, shard, columns = self._fleet, self._shard, self._fleet.columns
        device_flags = columns.device_flags[self._rows]
        devices = [np.ones(device_flags.shape, np.bool_) for _ in shard.requests]
        # Most flags are on none of the rows, and then their rules need not run.
        on_nodes = int(np.bitwise_or.reduce(columns.node_flags[self._rows]))
        on_devices = int(np.bitwise_or.reduce(device_flags, axis=None)) | DeviceFlag.ABSENT
        for number, rule, index in self._checks:
            if isinstance(rule, NodeRule):
                if isinstance(rule, NodeFlagRule) and not rule.flag & on_nodes:
                    continue
                refused = self.refuse(rule.admits(fleet, self._rows, shard))
                closest = partial(self._closest_node, rule, refused)
            else:
                if isinstance(rule, DeviceFlagRule) and not rule.flag & on_devices:
                    continue
                request = shard.requests[index]
                dropped = devices[index] & ~rule.admits(fleet, self._rows, request)
                devices[index] ^= dropped
                counts = devices[index].sum(axis=1)
                failing = self._left & (counts < request.count)
                refused = self.refuse(~failing)
                closest = partial(self._closest_device, rule, request, refused, counts[failing], dropped[failing])
            if len(refused):
                yield Step(number, rule.cause, refused, closest)
                if not self._left.any():
                    return
        if len(devices) > 1:
            refused = self.refuse(can_match(devices, [request.count for request in shard.requests]))
            if len(refused):
                name = fleet.nodes[refused[0]].name
                message = f"node {name} has GPUs for each of the job's requests, but not for all of them at once"
                yield Step(len(self._checks) + 1, _OVERLAP, refused, lambda: Shortfall(name, message))

    def _closest_node(self, rule: NodeRule, refused: Indexes) -> Shortfall:
        row = int(refused[np.argmax(rule.closeness(self._fleet, refused, self._shard))])
        return rule.describe(self._fleet, row, self._shard)

    def _closest_device(
        self, rule: DeviceRule, request: DeviceDemand, refused: Indexes, counts: Indexes, dropped: Mask
    ) -> Shortfall:
        have = int(counts.max())
        refused, dropped = refused[counts == have], dropped[counts == have]
        closeness = np.where(dropped, rule.closeness(self._fleet, refused, request), np.iinfo(np.int64).min)
        index, slot = divmod(int(closeness.argmax()), closeness.shape[1])
        row = int(refused[index])
        example = rule.describe(self._fleet, row, slot if dropped[index, slot] else None, request)
        wanted = f"request {request.name}" if len(self._shard.requests) > 1 else "the job"
        gpus = "1 GPU" if request.count == 1 else f"{request.count} GPUs"
        counted = f"{wanted} needs {gpus} on one node, and node {self._fleet.nodes[row].name} has {have}"
        if example.need is None:
            example = replace(example, need=request.count, have=have, unit="GPUs")
        return replace(example, message=f"{counted} that will do: {example.message}" if example.message else counted)


def describe_row(fleet: Fleet, sieve: Sieve, row: int) -> tuple[Cause, Shortfall]:
    """For a node that some rule refuses."""
    step = next(Funnel(fleet, sieve, slice(row, row + 1)).steps())
    return step.cause, step.closest()
