"""The order of preference, packed into one integer so that the best node is one `argmin` away.

From the highest bits down: the tenant's reserved cards, the smallest memory that will do (only with `min_memory_mib`),
the packing policy's cost for the card and then for the node, and the node's name. What is left of a node's NVLink
domain changes with its neighbours, so that is in no cost, and `sparing_domains` puts it between the cost's parts.
"""

from collections.abc import Sequence

import numpy as np

from rackwise.facts.annotations import NVLINK_DOMAIN
from rackwise.limits import MAX_DEVICE_RECORDS_PER_NODE
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers, Rows
from rackwise_scheduler.planner.model.demand import DeviceDemand, Mode, ShardDemand
from rackwise_scheduler.planner.model.pools import DEFAULT_POOL, Packing
from rackwise_scheduler.planner.scores import best_fit, emptiest, fragmentation

INFEASIBLE = np.iinfo(np.int64).max
_NAME_BITS = 15
_SIZE_BITS = 8
NEAR_COST = 32 << _NAME_BITS
"""Nodes whose costs differ by less than this are close rivals."""
_SLOT_BITS = MAX_DEVICE_RECORDS_PER_NODE.bit_length()
_MOST_SIZE_RANK = (1 << _SIZE_BITS) - 2  # So that no cost is INFEASIBLE.
UNRESERVED_COST = 1 << _NAME_BITS + best_fit.NODE_BITS + best_fit.CARD_BITS + _SIZE_BITS
"""A node costs less than this if the shard can have only its tenant's reserved cards there."""


def policy_of(fleet: IndexedFleet, shard: ShardDemand) -> Packing:
    return fleet.pools.by_name[shard.pool or DEFAULT_POOL].packing


def prefers_by_id(shard: ShardDemand) -> bool:
    """Whether two nodes in the same state can cost it differently."""
    return any(request.favoured_uuids for request in shard.requests)


def spares_domains(fleet: IndexedFleet, shard: ShardDemand) -> bool:
    """A pool that spreads its load has chosen level load over room for large jobs."""
    return fleet.labels.has(NVLINK_DOMAIN) and policy_of(fleet, shard) is not Packing.SPREAD


def sparing_domains(fleet: IndexedFleet, rows: Indexes, costs: Numbers) -> list[Numbers]:
    """Keys for sorting the rows, which have these costs, with the weightiest last.

    A whole NVLink domain comes after the choice of cards and before packing. Of nodes that pack equally well, the one
    whose domain has the fewest idle nodes comes first.
    """
    room, packing = fleet.domain_room(rows), costs >> _NAME_BITS
    cards_then_whole = packing >> best_fit.NODE_BITS << 1 | room.is_whole
    return [costs, room.idle_nodes, cards_then_whole << best_fit.NODE_BITS | packing & (1 << best_fit.NODE_BITS) - 1]


def device_costs(fleet: IndexedFleet, rows: Rows, request: DeviceDemand, policy: Packing) -> Numbers | None:
    """None where the request likes all the devices that may serve it equally."""
    costs = (emptiest.card_costs if policy is Packing.SPREAD else best_fit.card_costs)(fleet, rows, request)
    if request.min_memory_mib:
        size_ranks = np.minimum(fleet.memory_sizes_mib.searchsorted(fleet.columns.memory_mib[rows]), _MOST_SIZE_RANK)
        costs = size_ranks << best_fit.CARD_BITS | (0 if costs is None else costs)
    if request.favoured_uuids:
        others = (~fleet.mask_of(request.favoured_uuids)[rows]).astype(np.int64)
        costs = others << (best_fit.CARD_BITS + _SIZE_BITS) | (0 if costs is None else costs)
    return costs


def node_costs(
    fleet: IndexedFleet, rows: Indexes, shard: ShardDemand, admitted: Sequence[Mask]
) -> tuple[Numbers, list[Mask]]:
    """For nodes that pass every rule, with the bits for the name left empty. Also gives each request's devices."""
    policy, tables = policy_of(fleet, shard), fleet.value_tables(shard.pool)
    chosen: list[Mask] = []
    worst_device: Numbers | None = None
    for request, may_serve in zip(shard.requests, admitted, strict=True):
        if (of_devices := device_costs(fleet, rows, request, policy)) is None:
            chosen.append(may_serve & (may_serve.cumsum(axis=1) <= request.count))
            continue
        keys = np.where(may_serve, of_devices << _SLOT_BITS | fleet.columns.slot_numbers, INFEASIBLE)
        last = np.minimum.reduce(keys, axis=1) if request.count == 1 else np.sort(keys)[:, request.count - 1]
        chosen.append(keys <= last[:, np.newaxis])
        last >>= _SLOT_BITS
        if tables and _is_by_value(request):
            last &= -1 << best_fit.CARD_BITS
        worst_device = last if worst_device is None else np.maximum(worst_device, last)
    if tables:
        costs = fragmentation.node_costs(fleet, rows, shard, chosen, tables)
    else:
        costs = (emptiest.node_costs if policy is Packing.SPREAD else best_fit.node_costs)(fleet, rows)
    if worst_device is not None:
        costs |= worst_device << best_fit.NODE_BITS
    return costs << _NAME_BITS, chosen


def cheapest(costs: Numbers, admitted: Mask, count: int) -> Numbers:
    """For each row, the sum of its `count` lowest admitted costs. A row with too few gives nothing meaningful."""
    masked = np.where(admitted, costs, INFEASIBLE)
    total: Numbers = np.minimum.reduce(masked, axis=1) if count == 1 else np.sort(masked)[:, :count].sum(axis=1)
    return total


def _is_by_value(request: DeviceDemand) -> bool:
    """Whether its card matters only for what the node is worth afterwards. The others have an order of their own."""
    return request.mode in (Mode.MPS, Mode.TIME_SLICE) and not (request.virtual or request.memory_mib)
