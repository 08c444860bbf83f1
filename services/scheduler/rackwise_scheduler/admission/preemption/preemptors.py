"""Which queued jobs evict whom, and for how long what the victims leave is reserved for them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rackwise.facts.gpu_models import model_matches
from rackwise_scheduler.admission.backfill.forecast import Forecast, forecast
from rackwise_scheduler.admission.backfill.reservations import Backfill, BackfillReservation
from rackwise_scheduler.admission.backfill.review import Review
from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.jobs import NEVER, Holder, PendingJob, Rank, Use, use_of
from rackwise_scheduler.admission.limits.borrowing import draw_of
from rackwise_scheduler.admission.preemption.candidates import Candidates, Grounds
from rackwise_scheduler.admission.preemption.victims import cheapest_victims
from rackwise_scheduler.planner import DeviceDemand, JobDemand, TooLongError

MAX_PREEMPTORS = 64
"""As many again may take back guarantees."""
# A meter may go on showing a victim for this long. Evicting more meanwhile would be a cascade.
_SETTLE_NS = 60 * 10**9


class Preemption(NamedTuple):
    """What a search found for a pending job: the holders to evict, which may be none, and its place."""

    job: PendingJob
    victims: list[Holder]
    place: Forecast | None
    searched_at_ns: int
    position: int  # The planner's, then.
    grounds: Grounds = Grounds.PRIORITY
    is_within_guarantee: bool = False
    replaces_its_own: bool = False  # Its victims may be within its own tenant's guarantee.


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
        queue, holders, under_way = self._context.queue, self._context.holders, len(self._backfill.preemptors)
        if not (holders.preemptible or holders.idle) or under_way >= 2 * MAX_PREEMPTORS:
            return None
        lowest: dict[str, int] = {}
        for pool, priority in holders.preemptible:
            lowest[pool] = min(priority, lowest.get(pool, priority))
        among = np.zeros(len(queue.columns.live), np.bool_)
        if under_way < MAX_PREEMPTORS:
            for pool, priority in lowest.items():
                among |= queue.pool.having(pool) & (queue.columns.priority > priority)
            if holders.idle:
                among |= queue.pool.having_any(self._pools_with_idle_jobs())
        if lent := lowest.keys() & self._context.policy.guarantees.keys():
            among |= queue.pool.having_any(lent) & queue.within_guarantee(on_any_model=False)
        among &= ~(queue.columns.searched | queue.mask_of(self._backfill.preemptors))
        slot = queue.first(among & ~(queue.columns.needs_trust & verdicts_unknown), self._now_ns)
        return None if slot is None else queue.job(slot)

    def search(self, job: PendingJob) -> Preemption:
        context = self._context
        nothing = Preemption(job, [], None, self._now_ns, context.planner.position)
        if not context.idle.ever(job).placements:
            return nothing
        rank = Review(context, self._backfill, self._now_ns).rank_of(job)
        for grounds, room in self._ways(job):
            claimed = rank._replace(is_within_guarantee=True) if room else rank
            if found := self._search(job, claimed, Candidates(context, job, grounds, self._now_ns), room):
                is_within = claimed.is_within_guarantee
                return nothing._replace(
                    victims=found[0], place=found[1], grounds=grounds, is_within_guarantee=is_within
                )
        if found := self._in_place_of_its_own(job, rank):
            return nothing._replace(victims=found[0], place=found[1], is_within_guarantee=True, replaces_its_own=True)
        return nothing

    def record(self, found: Preemption) -> list[Holder]:
        """Reserves the place, and gives the victims. The search may have been made on a fork, some time ago."""
        queue, job = self._context.queue, found.job
        if not queue.has(job):
            return []
        if found.place is None or self._has_lost_ground(found, found.place) or self._has_lost_its_right(found):
            slot = queue.slot_of[job.id]
            queue.columns.searched[queue.group.like(slot) & queue.running_as_long(slot)] = True
            return []
        reservation = BackfillReservation(job, self._now_ns, forecasts=[found.place], fresh_until_ns=NEVER)
        reservation.is_evicting, reservation.is_within_guarantee = bool(found.victims), found.is_within_guarantee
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

    def _has_lost_its_right(self, found: Preemption) -> bool:
        """Since the search, a victim may have begun to work, or its tenant's other jobs may have ended."""
        context, job = self._context, found.job
        if found.searched_at_ns == self._now_ns or not found.victims or not found.place:
            return False
        if found.grounds is Grounds.GUARANTEE and not self._is_covered(job, found.place.use, self._room(job)):
            return True
        evictable = Candidates(context, job, found.grounds, self._now_ns, replaces_its_own=found.replaces_its_own)
        holders = (context.holders.by_id.get(each.id) for each in found.victims)
        victims = [each for each in holders if each and not each.leaving]
        return not (all(map(evictable.may_go, victims)) and evictable.may_go_together(victims))

    def _ways(self, job: PendingJob) -> Iterator[tuple[Grounds, Mapping[str, int]]]:
        """The grounds that it may have, the mildest first, each with the room in its guarantee that it rests on."""
        holders, owner = self._context.holders, job.owner
        has_idle = owner.pool in self._pools_with_idle_jobs()
        if (room := self._room(job)) and 0 < self._context.borrowing.need(job).least_milli <= max(room.values()):
            if has_idle:
                yield Grounds.IDLENESS, room
            yield Grounds.GUARANTEE, room
        if has_idle:
            yield Grounds.IDLENESS, {}
        if any(pool == owner.pool and priority < owner.priority for pool, priority in holders.preemptible):
            yield Grounds.PRIORITY, {}

    def _in_place_of_its_own(self, job: PendingJob, rank: Rank) -> tuple[list[Holder], Forecast] | None:
        """A job takes over its victims' part of the guarantee. If it could then be evicted, they would take turns."""
        context, owner, draw = self._context, job.owner, draw_of(job)
        ids = context.holders.preemptible_ids.get((owner.pool, owner.tenant), ()) if draw else ()
        priorities = (context.holders.by_id[key].owner.priority for key in context.pace.through(ids, 64))
        if draw is None or not any(priority < owner.priority for priority in priorities):
            return None
        evictable = Candidates(context, job, Grounds.PRIORITY, self._now_ns, replaces_its_own=True)
        if (found := self._search(job, rank, evictable, {})) is None or not owner.preemptible:
            return found
        freed = (each.use.times(-1) for each in found[0] if each.use and each.owner.tenant == owner.tenant)
        room = context.borrowing.room(draw, [*self._backfill.promised_beside(job), *freed])
        return found if self._is_covered(job, found[1].use, room) else None

    def _pools_with_idle_jobs(self) -> set[str]:
        holders = self._context.holders
        idle = map(holders.by_id.get, self._context.pace.through(holders.idle, 64))
        return {each.owner.pool for each in idle if each and not each.leaving}

    def _room(self, job: PendingJob) -> dict[str, int]:
        draw = draw_of(job)
        return self._context.borrowing.room(draw, self._backfill.promised_beside(job)) if draw else {}

    def _is_covered(self, job: PendingJob, use: Use, room: Mapping[str, int]) -> bool:
        guarantees = self._context.policy.guarantees.get(job.owner.pool)
        return guarantees is not None and all(need <= room.get(part, 0) for part, need in guarantees.parts(use).items())

    def _on_guaranteed_models(self, job: PendingJob, demand: JobDemand, room: Mapping[str, int]) -> JobDemand:
        guarantees = self._context.policy.guarantees[job.owner.pool]
        need_milli = self._context.borrowing.need(job).least_milli
        models = self._context.planner.capacity.cards_by_model(job.owner.pool) if guarantees.is_by_model else {}
        if not (avoided := frozenset(each for each in models if room.get(guarantees.part_of(each), 0) < need_milli)):
            return demand

        def narrowed(request: DeviceDemand) -> DeviceDemand:
            """Naming the others keeps the search off the nodes that have none of them."""
            others = sorted(models.keys() - avoided)
            taken = [each for each in others if any(model_matches(name, each) for name in request.models or [each])]
            return replace(request, models=tuple(taken) or request.models, avoided_models=avoided)

        return replace(demand, shard=replace(demand.shard, requests=tuple(map(narrowed, demand.shard.requests))))

    def _search(
        self, job: PendingJob, rank: Rank, evictable: Candidates, room: Mapping[str, int]
    ) -> tuple[list[Holder], Forecast] | None:
        """With `room`, only a place that its guarantee covers will do."""
        context, now_ns = self._context, self._now_ns
        # It starts only once its victims' grace is over, and must keep off reservations and drains from then too.
        holders = context.holders.all() if context.windows.open or context.fleet.planned_drains else ()
        longest_grace_ns = max((each.owner.grace_ns for each in filter(evictable.may_go, holders)), default=0)
        demand = context.prospects.demand(replace(job, longest_ns=job.longest_ns + longest_grace_ns), now_ns)
        demand = self._on_guaranteed_models(job, demand, room) if room else demand
        eligible = context.prospects.eligible(job, demand)
        for nodes, ahead in Review(context, self._backfill, now_ns).constraints(job, rank):
            within = eligible.nodes if nodes is None else eligible.nodes & nodes
            with context.beside.everything(ahead), context.trial(job, demand) as trial:
                if (found := cheapest_victims(trial, now_ns, evictable, within)) is None:
                    continue
                victims, placements = found
                if room and not self._is_covered(job, use_of(placements), room):
                    continue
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
                if attempt.breach:
                    attempt = context.fitter.attempt(
                        reservation.job.owner, demand, context.planner.mask_of(place.nodes)
                    )
        except TooLongError:  # Enough nodes have room, or it would have failed sooner.
            return now_ns < reservation.fresh_until_ns
        return now_ns < reservation.fresh_until_ns and not attempt.breach and not attempt.lacks_room()
