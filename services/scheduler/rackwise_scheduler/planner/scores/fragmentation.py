"""The default policy: take the node whose value to the coming jobs falls least.

A node's value, in milli-GPUs, adds up:

- each card's free part, times the weight of the jobs that could use it there, and the pressure on its kind;
- what shares can be expected to fill of each card, so that a gap that nothing fits counts for nothing;
- less the part of that for which the node lacks the CPU or the memory.

Of nodes that lose about as much, the fuller one is taken. Where jobs leave and some need several cards, that counts
for much more, and so does being small: a large node that is left alone drains, and is whole again.
"""

from collections.abc import Sequence

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.value_tables import ONE, Floats, ValueTables
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, DeviceDemand, ShardDemand
from rackwise_scheduler.planner.scores.best_fit import NODE_BITS

_FILL_WEIGHT, _STARVED_WEIGHT, _FREE_WEIGHT = 2, 0.5, 1 / 80
_COST_PER_MILLI = 4  # For each card of the shard.
_COST_OF_NO_LOSS = 8192  # A node can gain, if the shard takes cards that lacked CPU.


def node_costs(
    fleet: IndexedFleet, rows: Indexes, shard: ShardDemand, chosen: Sequence[Mask], tables: ValueTables
) -> Numbers:
    """`chosen` has the cards that each request would take."""
    columns = fleet.columns
    before = after = columns.room_milli.take(rows, axis=0)
    for request, cards in zip(shard.requests, chosen, strict=True):
        after = after - cards * _milli_taken(fleet, rows, request)
    cpu_milli, memory_mib = columns.free_cpu_milli[rows], columns.free_host_memory_mib[rows]
    kinds = columns.kind_code.take(rows, axis=0)
    values = _values(
        tables,
        tables.kind_starts.take(kinds),
        np.array((before, np.maximum(after, 0))),
        np.array((cpu_milli, cpu_milli - shard.cpu_milli)),
        np.array((memory_mib, memory_mib - shard.host_memory_mib)),
    )
    drain_weight = tables.drain_weight
    loss = values[0] - values[1] + (_FREE_WEIGHT + drain_weight) * columns.free_gpu_milli[rows]
    if drain_weight:
        loss += drain_weight * tables.in_sets * WHOLE_MILLI * np.add.reduce(kinds > 0, axis=1)
    loss *= _COST_PER_MILLI / (sum(request.count for request in shard.requests) or 1)
    costs: Numbers = np.minimum(np.maximum(loss + _COST_OF_NO_LOSS, 0), (1 << NODE_BITS) - 1).astype(np.int64)
    return costs


def _values(tables: ValueTables, kinds: Numbers, room: Numbers, cpu_milli: Numbers, memory_mib: Numbers) -> Floats:
    _, _, memory_levels, card_levels = tables.worth.shape
    host = tables.cpu_levels.searchsorted(cpu_milli, "right") * memory_levels
    host += tables.memory_levels.searchsorted(memory_mib, "right")
    is_empty = room // WHOLE_MILLI
    index = is_empty * np.add.reduce(is_empty, axis=2, keepdims=True) + tables.card_levels.take(room)
    index += kinds
    index += (host * card_levels)[:, :, np.newaxis]
    usable = np.add.reduce(room * tables.worth.take(index), axis=2)
    fed = fill = np.add.reduce(tables.fill_milli.take(room), axis=2)
    if tables.fed_by_cpu:
        fed = np.minimum(fed, cpu_milli * tables.fed_by_cpu)
    if tables.fed_by_memory:
        fed = np.minimum(fed, memory_mib * tables.fed_by_memory)
    values: Floats = usable / ONE + (_FILL_WEIGHT - _STARVED_WEIGHT) * fill + _STARVED_WEIGHT * fed
    return values


def _milli_taken(fleet: IndexedFleet, rows: Indexes, request: DeviceDemand) -> Numbers | int:
    if request.mig is not None:
        return fleet.mig.milli(request.mig, fleet.columns.layout_code[rows])
    if not request.memory_mib:
        return request.compute_milli or WHOLE_MILLI
    of_memory = request.memory_mib * WHOLE_MILLI // np.maximum(fleet.columns.memory_mib[rows], 1)
    taken: Numbers = np.maximum(of_memory, request.compute_milli or 1)
    return taken
