"""Books a large job on the live fleet one shard at a time, after it was placed on a fork.

Other jobs are granted meanwhile, so each shard is checked again when its turn comes, and moves if its place has gone.
What is staged belongs to no holder yet. It becomes one in a single step, or is given back.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.fitting.fitter import Attempt
from rackwise_scheduler.admission.fitting.reserved_power import most_watts
from rackwise_scheduler.admission.fitting.set_aside import SetAside
from rackwise_scheduler.admission.jobs import PendingJob, Use, use_of
from rackwise_scheduler.planner import JobDemand, Mask, Placement, PowerTerms, record

Place = Callable[[PendingJob, JobDemand, Mask, int], Attempt]


@record
class Draft:
    """Where a fork placed a job. It keeps nothing of the fork."""

    job: PendingJob
    placements: tuple[Placement, ...]
    terms: PowerTerms
    position: int
    """The planner's, when it was forked."""
    placed: frozenset[str]
    """The pending jobs that had a place set aside then."""


class Staging:
    """The shards of one job that have been booked so far."""

    def __init__(self, context: Context, draft: Draft, place: Place, ahead: Callable[[int], list[SetAside]]) -> None:
        self.booked: list[Placement] = []
        self._context, self._job, self._place = context, draft.job, place
        self._ahead, self._placed = ahead, draft.placed
        self._terms, self._position, self._use = draft.terms, draft.position, Use(jobs=1)
        self._changed: set[int] | None = set()  # None if any row may have.
        self._rows = {context.fleet.row_of[each.node] for each in draft.placements}

    def confirm(self, drafted: Placement, now_ns: int) -> Placement | None:
        """The same place if it is as it was, or else another that is like it. None if there is no such place."""
        context, planner = self._context, self._context.planner
        row, demand = context.fleet.row_of[drafted.node], context.prospects.demand(self._job, now_ns)
        changed, self._position = planner.changed_rows(self._position), planner.position
        if changed is None or self._changed is None:
            self._changed = None
        else:
            self._changed.update(changed)
        is_as_it_was = self._changed is not None and row not in self._changed
        if is_as_it_was and most_watts(drafted) <= context.fleet.power.headroom_watts(row):
            power = context.fitter.reserved_power
            if not (demand.reserved_uuids and power.is_taken_by([drafted], demand)):
                return drafted
        if (like := _like(drafted, replace(demand, nodes=1, power=self._terms))) is None:
            return None
        for allowed in self._choices(row):
            if placements := self._place(self._job, like, allowed, now_ns).placements:
                self._rows ^= {row} ^ {context.fleet.row_of[placements[0].node]}
                return placements[0]
        return None

    def book(self, placement: Placement) -> None:
        self._context.planner.update.book(placement)
        self.booked.append(placement)
        self._use.add(replace(use_of([placement]), jobs=0))

    def still_holds(self, now_ns: int) -> bool:
        """Whether no hold, fault, reservation, budget or quota has come between it and its nodes."""
        context, job = self._context, self._job
        if context.limits.breach(context.policy.limited(job.owner), self._use):
            return False
        if (
            context.fleet.power.limits
            and context.fleet.power.headrooms_watts(np.fromiter(self._rows, np.intp)).min() < 0
        ):
            return False
        if (job.demand.shard.keep_within and not self._area()) or self._takes_a_newer_place(now_ns):
            return False
        return context.planner.capacity.are_eligible(context.prospects.demand(job, now_ns).shard, self.booked)

    def hand_over(self, holder_id: str) -> None:
        """The holder must be added before anything else happens."""
        self._context.holders.staged[holder_id] = tuple(self.booked)
        self.booked.clear()

    def _takes_a_newer_place(self, now_ns: int) -> bool:
        """Whether it has a card that has been set aside for a higher priority since it was placed."""
        job = self._job
        newer = (each for each in self._ahead(now_ns) if each.job.id not in self._placed and each.binds(job, now_ns))
        places = (place for each in newer if each.job.owner.priority > job.owner.priority for place in each.placements)
        cards = {share.uuid for placement in places for share in placement.devices}
        return bool(cards) and any(share.uuid in cards for placement in self.booked for share in placement.devices)

    def _choices(self, row: int) -> Iterator[Mask]:
        """Its own node first, and then any that the job does not have yet."""
        context = self._context
        own = np.zeros(len(context.fleet.nodes), np.bool_)
        own[row] = True
        yield own
        others = np.zeros(len(own), np.bool_)
        others[list(self._area())] = True
        others[list(self._rows)] = False
        allowed = context.planner.mask_of(self._job.allowed_nodes)
        yield others if allowed is None else others & allowed

    def _area(self) -> set[int]:
        areas = self._context.planner.capacity.areas(self._job.demand.shard.keep_within).values()
        return next((rows for rows in map(set, areas) if rows >= self._rows), set())


def _like(drafted: Placement, demand: JobDemand) -> JobDemand | None:
    """For cards of the same models, so that the job's cards stay as alike as they were."""
    requests = []
    for request in demand.shard.requests:
        model, *others = {share.model for share in drafted.devices if share.request == request.name}
        if others:
            return None
        requests.append(replace(request, sole_model=model))
    return replace(demand, shard=replace(demand.shard, requests=tuple(requests)))
