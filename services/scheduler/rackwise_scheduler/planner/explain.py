"""Why a shard fits nowhere: the same rules, run one at a time, counting the nodes that each turns away."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rackwise_scheduler.planner.columns import Mask, NodeFlag
from rackwise_scheduler.planner.decision import Cause, Refusal, Rejection, Shortfall
from rackwise_scheduler.planner.demand import DeviceDemand
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.rules import RULES
from rackwise_scheduler.planner.rules.kinds import DeviceRule, NodeRule
from rackwise_scheduler.planner.rules.power import POWER_LIMIT, describe_power, spare_watts
from rackwise_scheduler.planner.selection import Selection
from rackwise_scheduler.planner.sieve import Sieve

_NO_NODES = Cause("NO_NODES", waiting_could_help=True)
_NOT_ALLOWED = Cause("NODE_NOT_ALLOWED")
_OVERLAP = Cause("REQUESTS_OVERLAP", waiting_could_help=True, evicting_could_help=True)


def explain(fleet: Fleet, sieve: Sieve, allowed: Mask | None) -> Refusal:
    funnel = _Funnel(fleet, sieve)
    nodes = int(funnel.left.sum())
    if not nodes:
        return Refusal(0, (Rejection(_NO_NODES, 0, Shortfall("", "no node has joined the fleet")),))
    return Refusal(nodes, tuple(funnel.rejections(allowed))[::-1])


class _Funnel:
    def __init__(self, fleet: Fleet, sieve: Sieve) -> None:
        self._fleet, self._sieve, self._shard = fleet, sieve, sieve.shard
        self._rows = slice(len(fleet.nodes))
        self.left: Mask = fleet.columns.node_flags[self._rows] & NodeFlag.ABSENT.value == 0
        self._devices = [np.ones_like(fleet.columns.device_flags[self._rows], np.bool_) for _ in sieve.shard.requests]

    def rejections(self, allowed: Mask | None) -> Iterator[Rejection]:
        if allowed is not None and len(refused := self._refuse(allowed)):
            name = self._fleet.nodes[refused[0]].name
            yield Rejection(_NOT_ALLOWED, len(refused), Shortfall(name, f"node {name} is not in allowed_nodes"))
        for rule in RULES:
            if isinstance(rule, NodeRule):
                if rule.applies(self._shard):
                    yield from self._by_node_rule(rule)
            else:
                for request, devices in zip(self._shard.requests, self._devices, strict=True):
                    if rule.applies(self._shard, request):
                        yield from self._by_device_rule(rule, request, devices)
            if not self.left.any():
                return
        yield from self._by_overlap()
        yield from self._by_power()

    def _refuse(self, admitted: Mask) -> "np.typing.NDArray[np.intp]":
        refused = np.flatnonzero(self.left & ~admitted)
        self.left &= admitted
        return refused

    def _by_node_rule(self, rule: NodeRule) -> Iterator[Rejection]:
        refused = self._refuse(rule.admits(self._fleet, self._rows, self._shard))
        if len(refused):
            row = int(refused[np.argmax(rule.closeness(self._fleet, refused, self._shard))])
            yield Rejection(rule.cause, len(refused), rule.describe(self._fleet, row, self._shard))

    def _by_device_rule(self, rule: DeviceRule, request: DeviceDemand, devices: Mask) -> Iterator[Rejection]:
        dropped = devices & ~rule.admits(self._fleet, self._rows, request)
        devices ^= dropped
        counts = devices.sum(axis=1)
        refused = self._refuse(counts >= request.count)
        if not len(refused):
            return
        have = int(counts[refused].max())
        closest = refused[counts[refused] == have]
        closeness = np.where(dropped[closest], rule.closeness(self._fleet, closest, request), np.iinfo(np.int64).min)
        index, slot = divmod(int(closeness.argmax()), closeness.shape[1])
        row = int(closest[index])
        example = rule.describe(self._fleet, row, slot if dropped[row, slot] else None, request)
        wanted = f"request {request.name}" if len(self._devices) > 1 else "the job"
        counted = (
            f"{wanted} needs {_gpus(request.count)} on one node, and node {self._fleet.nodes[row].name} has {have}"
        )
        message = f"{counted} that will do: {example.message}" if example.message else counted
        if example.need is None:
            example = replace(example, need=request.count, have=have, unit="GPUs")
        yield Rejection(rule.cause, len(refused), replace(example, message=message))

    def _by_overlap(self) -> Iterator[Rejection]:
        if len(self._devices) < 2:
            return
        matchable = self.left.copy()
        for row in np.flatnonzero(self.left):
            matchable[row] = Selection(self._fleet, int(row), self._sieve).least_power() is not None
        if len(refused := self._refuse(matchable)):
            name = self._fleet.nodes[refused[0]].name
            message = f"node {name} has GPUs for each of the job's requests, but not for all of them at once"
            yield Rejection(_OVERLAP, len(refused), Shortfall(name, message))

    def _by_power(self) -> Iterator[Rejection]:
        """Whatever is left passed every other rule."""
        rows = np.flatnonzero(self.left)
        if len(rows):
            row = int(rows[spare_watts(self._fleet, rows, self._sieve).argmax()])
            selection = Selection(self._fleet, row, self._sieve)
            need_watts = selection.added_watts(selection.least_power() or {})
            yield Rejection(POWER_LIMIT, len(rows), describe_power(self._fleet, row, need_watts))


def _gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"
