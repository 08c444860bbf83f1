"""Which queued jobs evict whom, and for how long what the victims leave is reserved for them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rackwise_scheduler.admission.backfill.forecast import Forecast, forecast
from rackwise_scheduler.admission.backfill.reservations import Backfill, BackfillReservation
from rackwise_scheduler.admission.backfill.review import Review
from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.jobs import NEVER, Holder, PendingJob, use_of
from rackwise_scheduler.admission.preemption.victims import VictimSearch
from rackwise_scheduler.planner import TooLongError

MAX_PREEMPTORS = 64
# A meter may go on showing a victim for this long. Evicting more meanwhile would be a cascade.
_SETTLE_NS = 60 * 10**9


class Preemption(NamedTuple):
    """What a search found for a pending job: the holders to evict, which may be none, and its place."""

    job: PendingJob
    victims: list[Holder]
    place: Forecast | None
    searched_at_ns: int
    position: int  # The planner's, then.


class Preemptors:
    """Finds victims for the pending jobs that may preempt, and reserves for those jobs what the victims leave."""

    def __init__(self, context: Context, backfill: Backfill, now_ns: int) -> None:
        self._context, self._backfill, self._now_ns = context, backfill, now_ns

    def reconsider(self) -> bool:
        self._context.queue.columns.searched[:] = False
        lapsed = [key for key, each in self._backfill.preemptors.items() if not self._stands(each)]
        for job_id in lapsed:
            self._backfill.set_preemptor(job_id, None)
        return bool(lapsed)

    def next_job(self, *, verdicts_unknown: bool) -> PendingJob | None:
        queue, preemptible = self._context.queue, self._context.holders.preemptible
        if not preemptible or len(self._backfill.preemptors) >= MAX_PREEMPTORS:
            return None
        among = np.zeros(len(queue.columns.live), np.bool_)
        lowest: dict[str, int] = {}
        for pool, priority in preemptible:
            lowest[pool] = min(priority, lowest.get(pool, priority))
        for pool, priority in lowest.items():
            among |= queue.pool.having(pool) & (queue.columns.priority > priority)
        among &= ~(queue.columns.searched | queue.mask_of(self._backfill.preemptors))
        slot = queue.first(among & ~(queue.columns.needs_trust & verdicts_unknown), self._now_ns)
        return None if slot is None else queue.job(slot)

    def search(self, job: PendingJob) -> Preemption:
        victims, place = self._search(job) or ([], None)
        return Preemption(job, victims, place, self._now_ns, self._context.planner.position)

    def record(self, found: Preemption) -> list[Holder]:
        """Reserves the place, and gives the victims. The search may have been made on a fork, some time ago."""
        queue, job = self._context.queue, found.job
        if not queue.has(job):
            return []
        if found.place is None or self._has_lost_ground(found, found.place):
            slot = queue.slot_of[job.id]
            queue.columns.searched[queue.group.like(slot) & queue.running_as_long(slot)] = True
            return []
        reservation = BackfillReservation(job, self._now_ns, forecasts=[found.place], fresh_until_ns=NEVER)
        reservation.is_evicting = bool(found.victims)
        self._backfill.set_preemptor(job.id, reservation)
        return found.victims

    def _has_lost_ground(self, found: Preemption, place: Forecast) -> bool:
        """Whether its victims would be evicted in vain, since the place has been taken or is out of service."""
        context, job = self._context, found.job
        if found.searched_at_ns == self._now_ns:
            return False
        rows, changed = place.rows(context.fleet), context.planner.changed_rows(found.position)
        holders = context.holders.on_rows(rows if changed is None else changed.intersection(rows))
        newcomers = [each for each in holders if each.granted_at_ns > found.searched_at_ns]
        if newcomers:
            cards = {share.uuid for placement in place.placements for share in placement.devices}
            shares = (share for holder in newcomers for each in holder.placements for share in each.devices)
            if any(share.uuid in cards for share in shares):
                return True
        shard = context.prospects.demand(job, self._now_ns).shard
        return not context.planner.capacity.are_eligible(shard, place.placements)

    def _search(self, job: PendingJob) -> tuple[list[Holder], Forecast] | None:
        context, now_ns = self._context, self._now_ns
        if not context.idle.ever(job).placements:
            return None
        # It starts only once its victims' grace is over, and must keep off reservations and drains from then too.
        longest_grace_ns = max((each.owner.grace_ns for each in self._preemptible(job)), default=0)
        demand = context.prospects.demand(replace(job, longest_ns=job.longest_ns + longest_grace_ns), now_ns)
        eligible = context.prospects.eligible(job, demand)
        for nodes, ahead in Review(context, self._backfill, now_ns).constraints(job):
            within = eligible.nodes if nodes is None else eligible.nodes & nodes
            with context.beside.everything(ahead), context.trial(job, demand) as trial:
                if (found := VictimSearch(trial, now_ns, job.gives_up_at_ns).best(within)) is None:
                    continue
                victims, placements = found
                ready_ns = now_ns + max((each.owner.grace_ns for each in victims), default=0)
                trial.without(())
                # Nobody is evicted for a job that will have a place as soon without that.
                natural = (
                    forecast(trial, eligible, within, ()) if ready_ns > now_ns and self._may_end_by(ready_ns) else None
                )
            if natural and natural.start_ns <= ready_ns:
                victims, place = [], natural
            else:
                on_its_nodes = context.holders.on_rows(context.fleet.row_of[each.node] for each in placements)
                blockers = [*victims, *(each for each in on_its_nodes if each.leaving and each.gone_by_ns < NEVER)]
                place = Forecast(placements, use_of(placements), 0, frozenset(each.id for each in blockers))
            return victims, place
        return None

    def _may_end_by(self, time_ns: int) -> bool:
        return any(each.gone_by_ns <= time_ns and not each.leaving for each in self._context.holders.all())

    def _preemptible(self, job: PendingJob) -> Iterator[Holder]:
        context = self._context
        holders = context.holders.all() if context.windows.open or context.fleet.planned_drains else ()
        return (each for each in holders if each.owner.preemptible and each.owner.priority < job.owner.priority)

    def _stands(self, reservation: BackfillReservation) -> bool:
        context, now_ns, place = self._context, self._now_ns, reservation.forecasts[0]
        if reservation.is_evicting:
            return True
        demand = context.prospects.demand(reservation.job, now_ns)
        eligible = context.prospects.eligible(reservation.job, demand)
        if not context.planner.capacity.are_eligible(demand.shard, place.placements):
            return False
        blockers = [context.holders.by_id[each] for each in place.blockers if each in context.holders.by_id]
        # A victim is not leaving if its eviction could not be stored, and has no end if its node cannot reset it.
        if not eligible.nodes[place.rows(context.fleet)].all() or any(
            each.gone_by_ns >= (NEVER if each.leaving else place.start_ns + 1) for each in blockers
        ):
            return False
        if blockers:
            return True
        reservation.fresh_until_ns = min(reservation.fresh_until_ns, now_ns + _SETTLE_NS)
        try:
            with context.pace.at_most(context.patience.decision_units):
                attempt = context.fitter.attempt(reservation.job.owner, demand, eligible.nodes)
        except TooLongError:  # Enough nodes have room, or it would have failed sooner.
            return now_ns < reservation.fresh_until_ns
        return now_ns < reservation.fresh_until_ns and not attempt.breach and not attempt.lacks_room()
