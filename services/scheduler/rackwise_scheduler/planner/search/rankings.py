"""The rankings of the shapes that were asked for lately."""

from collections import OrderedDict
from dataclasses import replace
from functools import partial

from rackwise.facts.selector import EVERYTHING
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.demand import ShardDemand
from rackwise_scheduler.planner.search.ranking import Ranking

MAX_SHAPES = 512
# Of all the shapes together, with half as many again for looser ones. One takes 16 bytes on eight-GPU nodes.
MAX_ROWS = 2_500_000
LEAST_NODES_TO_LOOSEN, LEAST_NODES_TO_ROUND = 512, 4096
"""A smaller fleet is ranked afresh as quickly. Amounts matter later, since nodes in one state are judged once."""
_ON_TRIAL, _REMEMBERED = 8, 4096
_SIGNIFICANT_BITS = 2

_Kept = OrderedDict[ShardDemand, Ranking]


class Rankings:
    """Drops the least recently used first. A shape that has come only once takes no other's place."""

    def __init__(self, fleet: IndexedFleet) -> None:
        self._fleet = fleet
        self._by_shape, self._on_trial, self._loose = _Kept(), _Kept(), _Kept()
        self._seen: set[int] = set()
        self._latest: Ranking | None = None

    def __len__(self) -> int:
        return len(self._by_shape)

    def of(self, shard: ShardDemand) -> Ranking:
        if self._latest is None or self._latest.shard != shard:
            self._latest = _used(self._by_shape, shard) or self._on_trial.get(shard) or self._new(shard)
        return self._latest

    def _new(self, shard: ShardDemand) -> Ranking:
        fleet, key = self._fleet, hash(shard)
        is_large = len(fleet.nodes) >= LEAST_NODES_TO_LOOSEN
        is_on_trial, loose = is_large and key not in self._seen, _anywhere(shard) if is_large else shard
        if is_on_trial and (len(fleet.nodes) >= LEAST_NODES_TO_ROUND or loose != shard):
            loose = _rounded_down(loose)
        # It does not refer to this object, since a fork in a cycle would stay in memory until the collector came.
        ranking = Ranking(shard, None if loose == shard else partial(_loose_ranking, self._loose, fleet, loose))
        if not is_on_trial or loose == shard:
            return _keep(self._by_shape, ranking, _most_shapes(fleet))
        if len(self._seen) == _REMEMBERED:
            self._seen.clear()
        self._seen.add(key)
        return _keep(self._on_trial, ranking, _ON_TRIAL)


def _loose_ranking(kept: _Kept, fleet: IndexedFleet, shard: ShardDemand) -> Ranking:
    return _used(kept, shard) or _keep(kept, Ranking(shard), _most_shapes(fleet) // 2)


def _used(kept: _Kept, shard: ShardDemand) -> Ranking | None:
    if ranking := kept.get(shard):
        kept.move_to_end(ranking.shard)
    return ranking


def _keep(kept: _Kept, ranking: Ranking, most: int) -> Ranking:
    while len(kept) >= most:
        kept.popitem(last=False)
    kept[ranking.shard] = ranking
    return ranking


def _most_shapes(fleet: IndexedFleet) -> int:
    return min(MAX_SHAPES, MAX_ROWS // (len(fleet.nodes) + 1))


def _anywhere(shard: ShardDemand) -> ShardDemand:
    """No label, drain or reservation keeps it from any place."""
    requests = tuple(replace(each, fences=()) if each.fences else each for each in shard.requests)
    return replace(
        shard,
        requests=requests,
        selector=EVERYTHING,
        keep_within="",
        segment_within="",
        sites=frozenset(),
        cut_short_until_ns=0,
    )


def _rounded_down(shard: ShardDemand) -> ShardDemand:
    def rounded(amount: int) -> int:
        dropped = max(amount.bit_length() - _SIGNIFICANT_BITS, 0)
        return amount >> dropped << dropped

    return replace(shard, cpu_milli=rounded(shard.cpu_milli), host_memory_mib=rounded(shard.host_memory_mib))
