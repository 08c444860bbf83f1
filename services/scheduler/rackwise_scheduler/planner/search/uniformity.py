"""Keeps a job's cards alike: one model for each request wherever that fits, and one vendor unless it names several.

The best place is sought without this first, since it is nearly always of one model anyway. Only then is the job
narrowed to each model or vendor in turn.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rackwise_scheduler.planner.index.card_kinds import CardKind
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.demand import DeviceDemand, JobDemand
from rackwise_scheduler.planner.search.shard_search import Search


class Found(NamedTuple):
    """A job's places, or None, and the search that settled it, from which either can be explained."""

    search: Search
    placements: tuple[Placement, ...] | None


Find = Callable[[JobDemand], Found]


def on_like_cards(fleet: IndexedFleet, job: JobDemand, find: Find) -> Found:
    is_one_card = job.nodes * sum(request.count for request in job.shard.requests) < 2
    if is_one_card or len(fleet.kinds.by_code) <= 2:  # The first kind stands for an empty slot.
        return find(job)
    search, placements = _of_one_model(fleet, job, find)
    while placements and (options := _narrowed_to_vendors(fleet, job, placements)):
        failures = []
        for option in options:
            search, placements = _of_one_model(fleet, option, find)
            if placements:
                job = option
                break
            failures.append(search)
        else:
            search = max(failures, key=lambda each: each.candidates(None))
    return Found(search, placements)


def _of_one_model(fleet: IndexedFleet, job: JobDemand, find: Find) -> Found:
    found, untried = find(job), [each for each in job.shard.requests if not each.uuids]
    while (placements := found.placements) and (
        request := next((each for each in untried if _is_mixed(each, placements)), None)
    ):
        untried.remove(request)
        for model in dict.fromkeys(kind.model for kind in _choices(fleet, request, placements)):
            if (narrower := find(option := _narrowed(job, [request], sole_model=model))).placements:
                job, found = option, narrower
                break
    return found


def _narrowed_to_vendors(fleet: IndexedFleet, job: JobDemand, placements: Sequence[Placement]) -> list[JobDemand]:
    """Nothing, if the job may have the vendors that it got."""
    requests = job.shard.requests
    vendors = {each.name: _vendors(_granted(fleet, each, placements)) for each in requests}
    if len(set().union(*vendors.values())) < 2:
        return []
    for request in requests:
        if not request.uuids and len(vendors[request.name]) > max(len(request.models), 1):
            choices = _vendors(_choices(fleet, request, placements))
            return [_narrowed(job, [request], sole_vendor=vendor) for vendor in choices]
    # A request that says nothing of its cards goes with the others.
    unnamed = [each for each in requests if not (each.models or each.uuids or each.runtime)]
    named = {vendor for each in requests if each not in unnamed for vendor in vendors[each.name]}
    if all(named.issuperset(vendors[each.name]) for each in unnamed):
        return []
    is_new = not all(each.sole_vendor for each in unnamed)
    options = [_narrowed(job, unnamed, sole_vendor=vendor) for vendor in sorted(named) if is_new]
    of_gpus = [each for each in requests if vendors[each.name]]
    return options + [
        _narrowed(job, of_gpus, sole_vendor=vendor) for vendor in _vendors(_choices(fleet, unnamed[0], placements))
    ]


def _is_mixed(request: DeviceDemand, placements: Sequence[Placement]) -> bool:
    return len({share.model for each in placements for share in each.devices if share.request == request.name}) > 1


def _granted(fleet: IndexedFleet, request: DeviceDemand, placements: Sequence[Placement]) -> list[CardKind]:
    uuids = (share.uuid for each in placements for share in each.devices if share.request == request.name)
    return [fleet.kinds.by_code[fleet.columns.kind_code.item(fleet.slot_of[uuid])] for uuid in uuids]


def _choices(fleet: IndexedFleet, request: DeviceDemand, placements: Sequence[Placement]) -> list[CardKind]:
    """Those that it got come first, since the order of preference chose them."""
    kinds = fleet.kinds.by_code
    meant = fleet.kinds.named(request.models).tolist() if request.models else [True] * len(kinds)
    return _granted(fleet, request, placements) + [
        kind for kind, is_meant in zip(kinds[1:], meant[1:], strict=True) if is_meant
    ]


def _vendors(kinds: Iterable[CardKind]) -> list[str]:
    return list(dict.fromkeys(kind.vendor for kind in kinds if kind.vendor))


def _narrowed(job: JobDemand, which: Collection[DeviceDemand], **changes: Any) -> JobDemand:
    names = {request.name for request in which}
    requests = tuple(replace(each, **changes) if each.name in names else each for each in job.shard.requests)
    return replace(job, shard=replace(job.shard, requests=requests))
