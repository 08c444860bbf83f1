"""Of the nodes that one rule turned away, the one that came closest, and what it lacks."""

from dataclasses import replace

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Indexes
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.rules.filter import OVERLAP, Filter
from rackwise_scheduler.planner.rules.kinds import DeviceRule, NodeRule, Reads

_OVERLAP = Cause("REQUESTS_OVERLAP", waiting_could_help=True, evicting_could_help=True)
_FARTHEST = np.iinfo(np.int64).min
_MANY_ROWS = 64


def cause_at(node_filter: Filter, step: int) -> Cause:
    return _OVERLAP if step == OVERLAP else node_filter.rule_at(step)[0].cause


def closest(fleet: IndexedFleet, node_filter: Filter, step: int, rows: Indexes) -> tuple[int, Shortfall]:
    """For rows that have this step. Among equals it takes the first."""
    if step == OVERLAP:
        name = fleet.nodes[rows[0]].name
        message = f"node {name} has GPUs for each of the job's requests, but not for all of them at once"
        return int(rows[0]), Shortfall(name, message)
    rule, index = node_filter.rule_at(step)
    if isinstance(rule, NodeRule):
        row = int(rows[np.argmax(rule.closeness(fleet, rows, node_filter.shard)) if len(rows) > 1 else 0])
        return row, rule.describe(fleet, row, node_filter.shard)
    if len(rows) > _MANY_ROWS and node_filter.reads is Reads.STATE:
        rows = fleet.states.distinct(fleet.columns, rows)[0]
    return _closest_device(fleet, node_filter, rule, index, step, rows)


def _closest_device(
    fleet: IndexedFleet, node_filter: Filter, rule: DeviceRule, index: int, step: int, rows: Indexes
) -> tuple[int, Shortfall]:
    request, steps = node_filter.shard.requests[index], node_filter.device_steps(fleet, rows, index)
    have, dropped = 0, steps == step
    if request.count > 1:
        counts = (steps > step).sum(axis=1)
        have = int(counts.max())
        rows, dropped = rows[counts == have], dropped[counts == have]
    closeness = np.where(dropped, rule.closeness(fleet, rows, request), _FARTHEST)
    place, slot = divmod(int(closeness.argmax()), closeness.shape[1])
    row = int(rows[place])
    example = rule.describe(fleet, row, slot if dropped[place, slot] else None, request)
    wanted = f"request {request.name}" if len(node_filter.shard.requests) > 1 else "the job"
    gpus = "1 GPU" if request.count == 1 else f"{request.count} GPUs"
    counted = f"{wanted} needs {gpus} on one node, and node {fleet.nodes[row].name} has {have}"
    message = f"{counted} that will do: {example.message}" if example.message else counted
    if example.need is None:
        return row, Shortfall(example.subject, message, request.count, have, "GPUs")
    return row, replace(example, message=message)
