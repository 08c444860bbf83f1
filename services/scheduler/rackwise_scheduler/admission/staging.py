"""Books a large job on the live fleet one shard at a time, after it was placed on a fork.

Other jobs are granted meanwhile, so each shard is checked again when its turn comes, and moves if its place has gone.
It stays as near to that place as it can. If its segment's domain has no other node for it, the whole segment moves.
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
from rackwise_scheduler.planner import NO_DOMAIN, JobDemand, Mask, Placement, PowerTerms, record

Place = Callable[[PendingJob, JobDemand, Mask, int], Attempt]
_LARGEST_SEGMENT_MOVED = 72  # A move cannot pause.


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
        self._places = list(draft.placements)
        size = draft.job.demand.segment_nodes
        self._segment_moves_left = len(self._places) // size if 0 < size <= _LARGEST_SEGMENT_MOVED else 0

    def confirm_next(self, now_ns: int) -> Placement | None:
        """The place of the first shard that is not booked. When a segment moves, that is the segment's first again."""
        return self._confirm(self._places[len(self.booked)], now_ns) or self._move_segment(now_ns)

    def _confirm(self, drafted: Placement, now_ns: int) -> Placement | None:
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
        if (like := _like(drafted, replace(demand.one_shard(), power=self._terms))) is None:
            return None
        for allowed in self._choices(row):
            if placements := self._place(self._job, like, allowed, now_ns).placements:
                self._rows ^= {row} ^ {context.fleet.row_of[placements[0].node]}
                self._places[len(self.booked)] = placements[0]
                return placements[0]
        return None

    def _move_segment(self, now_ns: int) -> Placement | None:
        context, size = self._context, self._job.demand.segment_nodes
        if not self._segment_moves_left:
            return None
        self._segment_moves_left -= 1
        first, demand = len(self.booked) - len(self.booked) % size, context.prospects.demand(self._job, now_ns)
        while len(self.booked) > first:
            context.planner.update.unbook(placement := self.booked.pop())
            self._use.add(replace(use_of([placement]), jobs=0), -1)
        like = _like(self._places[first], replace(demand, nodes=size, power=self._terms))
        rows, others = [context.fleet.row_of[each.node] for each in self._places[first : first + size]], self._others()
        others[rows] = True
        if like is None or not (placements := self._place(self._job, like, others, now_ns).placements):
            return None
        self._places[first : first + size] = placements
        self._rows = {context.fleet.row_of[each.node] for each in self._places}
        return placements[0]

    def book(self, placement: Placement) -> None:
        self._context.planner.update.book(placement)
        self.booked.append(placement)
        self._use.add(replace(use_of([placement]), jobs=0))

    def put_in_rank_order(self) -> bool:
        """Once all are booked, since shards may have moved. False if a change of labels has broken a segment."""
        if (in_order := self._context.planner.in_rank_order(self._job.demand, self.booked)) is not None:
            self.booked[:] = in_order
        return in_order is not None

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
        """Its own node first, and then those that the job does not have yet, from its tightest domain outward."""
        context = self._context
        own = np.zeros(len(context.fleet.nodes), np.bool_)
        own[row] = True
        yield own
        demand, others = self._job.demand, self._others()
        if demand.segment_nodes:
            others &= self._sharing(demand.shard.segment_within, row)
        for key in demand.prefer_within:
            yield others & self._sharing(key, row)
        yield others

    def _sharing(self, key: str, row: int) -> Mask:
        codes = self._context.planner.capacity.domain_codes(key)
        sharing: Mask = (codes == codes[row]) & (codes != NO_DOMAIN)
        return sharing

    def _others(self) -> Mask:
        context = self._context
        others = np.zeros(len(context.fleet.nodes), np.bool_)
        others[list(self._area())] = True
        others[list(self._rows)] = False
        allowed = context.planner.mask_of(self._job.allowed_nodes)
        return others if allowed is None else others & allowed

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
