"""When and where a pending job will fit, if every holder stays for as long as it may."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rackwise_scheduler.admission.fitting.gathering import gather
from rackwise_scheduler.admission.fitting.trial import Trial
from rackwise_scheduler.admission.jobs import NEVER, Holder, Use, use_of
from rackwise_scheduler.planner import Eligible, Fleet, Mask, Numbers, Placement

_ROUNDS = 4
_HELPERS_A_ROUND = 32


@dataclass(frozen=True, slots=True)
class Forecast:
    """Where a pending job will fit, when, and which holders must leave first."""

    placements: tuple[Placement, ...]
    """What to book in its name beside the present holders, so that nobody else takes it."""
    use: Use
    start_ns: int
    blockers: frozenset[str]
    nodes: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", frozenset(placement.node for placement in self.placements))

    def rows(self, fleet: Fleet) -> list[int]:
        return [fleet.row_of[placement.node] for placement in self.placements]


def forecast(trial: Trial, eligible: Eligible, nominated: Mask, former_rows: Collection[int]) -> Forecast | None:
    """It stays on `former_rows` unless other nodes are better, so that what has been set aside is not given away."""
    candidates = eligible.nodes & nominated
    if not (rows := _soonest_rows(trial, eligible, candidates, former_rows)):
        return None
    choices = (
        [former_rows] if former_rows and set(former_rows) != set(rows) and candidates[list(former_rows)].all() else []
    )
    if found := [each for choice in (*choices, rows) if (each := _on_rows(trial, list(choice)))]:
        return min(found, key=lambda each: (each.start_ns, len(each.blockers)))
    # The soonest nodes may share a budget that can never hold them all.
    return _on_rows(trial, np.flatnonzero(candidates).tolist())


def _forecast_of(placements: Sequence[Placement], gone: Collection[Holder]) -> Forecast:
    """What the leavers hold of a host comes to it, so only the rest has to be set aside."""

    def less_leavers(placement: Placement) -> Placement:
        leavers = on_node.get(placement.node, ())
        return replace(
            placement,
            cpu_milli=max(placement.cpu_milli - sum(each.cpu_milli for each in leavers), 0),
            host_memory_mib=max(placement.host_memory_mib - sum(each.host_memory_mib for each in leavers), 0),
        )

    on_node: dict[str, list[Placement]] = {}
    for each in (each for holder in gone for each in holder.placements):
        on_node.setdefault(each.node, []).append(each)
    start_ns = max((holder.gone_by_ns for holder in gone), default=0)
    blockers = frozenset(holder.id for holder in gone)
    return Forecast(tuple(map(less_leavers, placements)), use_of(placements), start_ns, blockers)


def _soonest_rows(trial: Trial, eligible: Eligible, candidates: Mask, former_rows: Collection[int]) -> list[int]:
    """By when enough cards are idle, and then by how much is free already."""
    capacity, demand = trial.capacity, trial.demand
    rows = np.flatnonzero(candidates)
    if len(rows) < demand.nodes:
        return []
    trial.fleet.pace.spend(4 + len(rows) // 64)
    spare, free_by_ns = capacity.spare(rows), trial.holders.free_by_ns()[rows]
    lacking_cpu = np.maximum(demand.shard.cpu_milli - spare.cpu_milli, 0)
    lacks_host = (lacking_cpu > 0) | (spare.host_memory_mib < demand.shard.host_memory_mib)
    ready_ns: Numbers = free_by_ns[:, -1] * lacks_host
    for request, devices in zip(demand.shard.requests, eligible.devices, strict=True):
        times_ns = np.sort(np.where(devices[rows], free_by_ns[:, :-1], NEVER), axis=1)
        ready_ns = np.maximum(ready_ns, times_ns[:, request.count - 1])
    lacking = np.maximum(demand.shard.least_gpu_milli - spare.gpu_milli, 0)
    is_new = ~trial.mask_of(list(former_rows))[rows]
    in_order = rows[np.lexsort((capacity.name_ranks()[rows], is_new, lacking_cpu, lacking, ready_ns))].tolist()
    if not (demand.shard.keep_within or demand.segment_nodes):
        best: list[int] = in_order[: demand.nodes]
        return best
    return next(gather(trial, in_order), [])


def _on_rows(trial: Trial, rows: Sequence[int]) -> Forecast | None:
    def departure(holder: Holder) -> tuple[int, int, str]:
        return holder.gone_by_ns, holder.granted_at_ns, holder.id

    def fits_after(count: int) -> bool:
        return bool(trial.attempt(leavers[:count], allowed).placements)

    allowed = trial.mask_of(rows)
    found = trial.with_helpers(trial.holders.on_rows(rows), allowed, lambda _: True, departure)
    if found is None:
        return None
    leavers, count = sorted(found.gone, key=departure), 0
    for _ in range(_ROUNDS):
        count = bisect_left(range(len(leavers)), True, key=fits_after)
        if not count:
            break
        # If the last of them is needed only for its power or its quota, jobs elsewhere may give that sooner.
        last, known = leavers[count - 1], set(leavers)
        helpers = trial.helpers(trial.attempt([each for each in leavers if each.gone_by_ns < last.gone_by_ns], allowed))
        sooner = [each for each in helpers if each.gone_by_ns < last.gone_by_ns and each not in known]
        if not sooner:
            break
        leavers = sorted([*leavers[:count], *sorted(sooner, key=departure)[:_HELPERS_A_ROUND]], key=departure)
        count = len(leavers)
    placements = trial.attempt(leavers[:count], allowed).placements
    return _forecast_of(placements, leavers[:count]) if placements else None
