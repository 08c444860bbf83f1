"""Whom a queued job would have to evict: the fewest, then those of the lowest priority, then the least work lost."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, islice
from math import comb
from typing import NamedTuple

import numpy as np

from rackwise_scheduler.admission.fitting.gathering import gather
from rackwise_scheduler.admission.fitting.trial import Trial
from rackwise_scheduler.admission.jobs import NEVER, Holder
from rackwise_scheduler.admission.preemption.candidates import Candidates
from rackwise_scheduler.planner import Mask, Placement


class Cost(NamedTuple):
    """What evicting some holders loses. Costs compare in the order of these fields."""

    victims: float
    priority: int  # The highest among them.
    work_milli_ns: int
    gpu_milli: int


class Amounts(NamedTuple):
    """What a job lacks on one node, or what a holder has there."""

    gpu_milli: int
    cpu_milli: int
    host_memory_mib: int


class Victims(NamedTuple):
    """The holders to evict, and the job's place once they have left."""

    holders: list[Holder]
    placements: tuple[Placement, ...]


class _Choice(NamedTuple):
    """One set of victims, with its cost and the nodes on which it makes room."""

    cost: Cost
    victims: list[Holder]
    allowed: Mask


# The search is exact within these bounds. Past them, it still spares each victim that its chosen place does not need.
_SETS_LISTED = 1000
_SETS_TRIED = 32
_SPARE_NODES_TRIED = 128
_PLACES_TRIED = 8
_VICTIMS_SWAPPED = 4
_SWAPS_TRIED = 16
_PLACEMENTS_TRIED = 64
_LOWEST_PRIORITY = -(1 << 31)


def cheapest_victims(trial: Trial, now_ns: int, evictable: Candidates, nodes: Mask) -> Victims | None:
    """Where a guarantee is taken back, they are of the tenants that are furthest over theirs."""

    def search(among: Candidates) -> Victims | None:
        found = VictimSearch(trial, now_ns, among).best(nodes)
        if found is None and among.has_refused:
            return VictimSearch(trial, now_ns, among.newest_borrowed()).best(nodes)
        return found

    # The furthest over nearly always do, and their nodes are few beside the fleet's.
    if levels := evictable.levels():
        furthest = evictable.tenants_from(levels.pop())
        best = search(evictable.of_tenants(furthest[:1]))
        if len(furthest) > 1 and (best is None or len(best.holders) > 1):
            best = search(evictable.of_tenants(furthest)) or best
        if best:
            return best
    best = search(evictable)
    while best and (levels := levels[bisect_right(levels, evictable.level_of(best.holders)) :]):
        middle = len(levels) // 2
        if found := search(evictable.of_tenants(evictable.tenants_from(levels[middle]))):
            best = found
        else:
            del levels[middle:]
    return best


class VictimSearch:
    """The search for the cheapest holders whose eviction would let one pending job start."""

    def __init__(self, trial: Trial, now_ns: int, evictable: Candidates) -> None:
        self._trial, self._now_ns, self._evictable, self._may_go = trial, now_ns, evictable, evictable.may_go
        self._costs: dict[Holder, Cost] = {}
        holders = trial.holders
        # What these hold is coming anyway, so nobody is evicted for it.
        self._leaving = [holder for each in holders.leaving if (holder := holders.by_id[each]).gone_by_ns < NEVER]

    def best(self, candidates: Mask) -> Victims | None:
        """No victims, if it will fit once those who are leaving have left."""
        trial = self._trial
        if placements := trial.attempt(self._leaving, candidates).placements:
            return Victims([], placements)
        best: _Choice | None = None
        for rows, victims in islice(self._places(candidates), max(_PLACES_TRIED // trial.demand.nodes, 1)):
            if best and self._cost(victims) >= best.cost:
                break
            allowed = trial.mask_of(rows)
            completed = self._completed(victims, allowed)
            if completed is not None and (best is None or self._cost(completed) < best.cost):
                best = _Choice(self._cost(completed), completed, allowed)
        if best is None and trial.demand.nodes > 1:
            # The cheapest nodes may share budgets that can never hold them all, so the planner chooses freely.
            everyone = list(filter(self._may_go, trial.holders.on_rows(np.flatnonzero(candidates).tolist())))
            if (completed := self._completed(everyone, candidates)) is not None:
                best = _Choice(self._cost(completed), completed, candidates)
        if best is None:
            return None
        return Victims(best.victims, trial.attempt([*self._leaving, *best.victims], best.allowed).placements)

    def _own_cost(self, holder: Holder) -> Cost:
        if holder not in self._costs:
            self._trial.fleet.pace.spend(not len(self._costs) % 4)
            self._costs[holder] = self._cost([holder], self._trial.demand.nodes)
        return self._costs[holder]

    def _cost(self, victims: Sequence[Holder], nodes: int = 1) -> Cost:
        """With `nodes`, a victim that frees several of them counts as a part on each."""
        self._trial.fleet.pace.spend(len(victims) // 16)
        return Cost(
            sum(1 / min(len(each.placements), nodes) for each in victims),
            max((each.owner.priority for each in victims), default=_LOWEST_PRIORITY),
            sum(each.gpu_milli * max(self._now_ns - each.granted_at_ns, 0) for each in victims),
            sum(each.gpu_milli for each in victims),
        )

    def _places(self, candidates: Mask) -> Iterator[tuple[list[int], list[Holder]]]:
        """Sets of nodes with the victims that make room on them, the cheapest first."""
        victims_on: dict[int, list[Holder]] = {}

        def cheapest_rows() -> Iterator[int]:
            taken: dict[int, dict[Holder, None]] = {}  # By the domain that the job must keep within.
            for row, victims in self._cheapest_nodes(candidates):
                if demand.nodes > 1 and self._evictable.has_borrowers:
                    key = demand.shard.keep_within
                    code = self._trial.capacity.domain_codes(key).item(row) if key else 0
                    self._trial.fleet.pace.spend(len(together := taken.get(code, {}) | dict.fromkeys(victims)) // 4)
                    if not self._evictable.may_go_together(together):
                        continue
                    taken[code] = together
                victims_on[row] = victims
                yield row

        def victims_of(rows: list[int]) -> list[Holder]:
            return list(dict.fromkeys(each for row in rows for each in victims_on[row]))

        demand, in_order = self._trial.demand, cheapest_rows()
        if demand.segment_nodes > 1:
            segments = sorted(self._segments(in_order), key=lambda rows: self._cost(victims_of(rows), demand.nodes))
            in_order = chain.from_iterable(segments)
        for gathered in gather(self._trial, in_order):
            # A gang is offered more nodes each time, in case the cheapest share too small a budget.
            rows = gathered[:] if demand.nodes > 1 else gathered[-1:]
            yield rows, victims_of(rows)

    def _segments(self, rows: Iterable[int]) -> Iterator[list[int]]:
        """Each domain's rows, in their order, cut into whole segments."""
        demand, begun = self._trial.demand, dict[int, list[int]]()
        codes = self._trial.capacity.domain_codes(demand.shard.segment_within)
        for row in rows:
            begun.setdefault(code := codes.item(row), []).append(row)
            if len(begun[code]) == demand.segment_nodes:
                yield begun.pop(code)

    def _in_cheap_segments(self, bounds: dict[int, Cost]) -> set[int]:
        """The cheapest nodes of a large fleet may lie in so many domains that they make no segment."""

        def bound(rows: list[int]) -> tuple[float, int, int]:
            victims, priorities, work, _ = zip(*(bounds[row] for row in rows), strict=True)
            return sum(victims), max(priorities), sum(work)

        demand = self._trial.demand
        self._trial.fleet.pace.spend(len(bounds) // 16)
        segments = sorted(self._segments(sorted(bounds, key=bounds.__getitem__)), key=bound)
        return set(chain.from_iterable(segments[: (demand.nodes + _SPARE_NODES_TRIED) // demand.segment_nodes]))

    def _cheapest_nodes(self, candidates: Mask) -> Iterator[tuple[int, list[Holder]]]:
        """Arithmetic gives each node a cost that it cannot beat, and only those that come first are really tried."""
        trial, nodes = self._trial, self._trial.demand.nodes
        trial.without(self._leaving)
        lacking = self._lacking(np.flatnonzero(candidates).tolist())
        ranks = trial.capacity.name_ranks().tolist()
        heap: list[tuple[Cost, bool, int, int, list[Holder]]] = []
        with_victims, fleet = self._evictable.nodes, trial.fleet
        for row in fleet.pace.through(lacking, 64):
            if with_victims is not None and max(lacking[row]) > 0 and fleet.nodes[row].name not in with_victims:
                continue
            trial.fleet.pace.spend(4)
            local = sorted(filter(self._may_go, trial.holders.on_rows([row])), key=self._own_cost)
            fewest = self._fewest(row, local, lacking[row])
            if fewest is not None and self._evictable.could_free(local, lacking[row].gpu_milli):
                # Some set of that size has the lowest priority, and some the least work, if not the same one.
                costs = list(map(self._own_cost, local))
                bound = Cost(
                    sum(sorted(each.victims for each in costs)[:fewest]),
                    max(sorted(each.priority for each in costs)[:fewest], default=_LOWEST_PRIORITY),
                    sum(sorted(each.work_milli_ns for each in costs)[:fewest]),
                    sum(sorted(each.gpu_milli for each in costs)[:fewest]),
                )
                heap.append((bound, True, ranks[row], row, local))
        if trial.demand.segment_nodes > 1:
            worth_trying = self._in_cheap_segments({row: bound for bound, _, _, row, _ in heap})
            heap = [(bound, True, rank, row, local) for bound, _, rank, row, local in heap if row in worth_trying]
        heapq.heapify(heap)
        tries_left = nodes + _SPARE_NODES_TRIED
        while heap:
            _, is_bound, rank, row, holders = heapq.heappop(heap)
            if not is_bound:
                yield row, holders
            elif (tries_left := tries_left - 1) >= 0 and (
                victims := self._on_node(row, holders, lacking[row])
            ) is not None:
                heapq.heappush(heap, (self._cost(victims, nodes), False, rank, row, victims))

    def _lacking(self, rows: list[int]) -> dict[int, Amounts]:
        spare, shard = self._trial.capacity.spare(rows), self._trial.demand.shard
        amounts = map(
            Amounts,
            (shard.least_gpu_milli - spare.gpu_milli).tolist(),
            (shard.cpu_milli - spare.cpu_milli).tolist(),
            (shard.host_memory_mib - spare.host_memory_mib).tolist(),
        )
        return dict(zip(rows, amounts, strict=True))

    def _held_on(self, row: int, holder: Holder) -> Amounts:
        shard = holder.on(self._trial.fleet.nodes[row].name)
        return Amounts(sum(share.compute_milli for share in shard.devices), shard.cpu_milli, shard.host_memory_mib)

    def _fewest(self, row: int, local: Sequence[Holder], lacking: Amounts) -> int | None:
        fewest, held = 0, [self._held_on(row, each) for each in local]
        for part, lack in enumerate(lacking):
            amounts, count = sorted(each[part] for each in held), 0
            while lack > 0 and amounts:
                lack, count = lack - amounts.pop(), count + 1
            if lack > 0:
                return None
            fewest = max(fewest, count)
        return fewest

    def _on_node(self, row: int, local: list[Holder], lacking: Amounts) -> list[Holder] | None:
        def makes_room(victims: Sequence[Holder]) -> bool:
            return self._trial.has_room([*self._leaving, *victims], row)

        if not makes_room(local):
            return None
        for some in islice(self._sets(row, local, lacking), _SETS_TRIED):
            if makes_room(some):
                return list(some)
        victims = local
        for holder in sorted(local, key=lambda each: self._held_on(row, each)):
            if makes_room(rest := [each for each in victims if each is not holder]):
                victims = rest
        return victims if self._evictable.may_go_together(victims) else None

    def _sets(self, row: int, local: list[Holder], lacking: Amounts) -> Iterator[Sequence[Holder]]:
        held = {each: self._held_on(row, each) for each in local}
        for size in range(self._fewest(row, local, lacking) or 0, len(local) + 1):
            if comb(len(local), size) > _SETS_LISTED:
                return
            enough = (
                victims
                for victims in combinations(local, size)
                if all(sum(held[each][part] for each in victims) >= lack for part, lack in enumerate(lacking))
                and self._evictable.may_go_together(victims)
            )
            yield from sorted(enough, key=lambda victims: self._cost(victims, self._trial.demand.nodes))

    def _completed(self, victims: list[Holder], allowed: Mask) -> list[Holder] | None:
        needed = self._needed(victims, allowed)
        return needed if needed is not None and self._evictable.may_go_together(needed) else None

    def _needed(self, victims: list[Holder], allowed: Mask) -> list[Holder] | None:
        """With those that its power and its limits need too, and without any that it can do without."""

        def fits(some: Sequence[Holder]) -> bool:
            return bool(self._trial.attempt([*self._leaving, *some], allowed).placements)

        def relief(holder: Holder) -> tuple[int, int]:
            return (holder.use.milliwatts if holder.use else 0), holder.gpu_milli

        found = self._trial.with_helpers(
            [*self._leaving, *victims],
            allowed,
            self._may_go,
            lambda each: ([-amount for amount in relief(each)], self._own_cost(each)),
        )
        if found is None:
            return None
        victims, spare = found.gone[len(self._leaving) :], found.spare
        if len(victims) * self._trial.demand.nodes > _PLACEMENTS_TRIED:
            in_order = sorted(sorted(victims, key=self._own_cost, reverse=True), key=relief)
            victims, spare = self._trial.needed(in_order, self._leaving, allowed), []
            if len(victims) * self._trial.demand.nodes > _PLACEMENTS_TRIED:
                return victims
        dearest_first = sorted(victims, key=self._own_cost, reverse=True)
        for holder in sorted(dearest_first, key=relief):
            if fits(rest := [each for each in victims if each is not holder]):
                victims, spare = rest, [*spare, holder]
        spare.sort(key=self._own_cost)
        for holder in [each for each in dearest_first if each in victims][
            : _VICTIMS_SWAPPED // self._trial.demand.nodes
        ]:
            rest = [each for each in victims if each is not holder]
            cheaper = [each for each in spare[:_SWAPS_TRIED] if self._own_cost(each) < self._own_cost(holder)]
            able = (each for each in cheaper if self._evictable.may_go_together([*rest, each]))
            if other := next((each for each in able if fits([*rest, each])), None):
                victims = [*rest, other]
                spare.remove(other)
        return victims
