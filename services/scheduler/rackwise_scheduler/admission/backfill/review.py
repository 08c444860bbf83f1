"""The step that computes the backfill reservations.

Each node of a pool is nominated for at most one job: the first in the queue that could use it. Once part of what that
job needs stands idle, it stays first until it starts or one of higher rank comes, so that what was set aside is not
lost to a turn of fair share. A job that has evicted others is reserved what they leave.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, TypeVar

import numpy as np

from rackwise_scheduler.admission.backfill.forecast import Forecast, forecast
from rackwise_scheduler.admission.backfill.reservations import Backfill, BackfillReservation
from rackwise_scheduler.admission.backfill.within_limits import WithinLimits
from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.fitting.prospects import Prospect
from rackwise_scheduler.admission.fitting.set_aside import SetAside
from rackwise_scheduler.admission.jobs import FEW_NODES, NEVER, NS_A_UNIT, PendingJob, Rank
from rackwise_scheduler.planner import UNLIMITED, JobDemand, Mask, Mode, TooLongError

T = TypeVar("T")

_JOBS_EXAMINED, _MOST_DORMANT = 64, 8
_REVIEW_LIFE_NS = 10**9  # Time alone moves fair share, and with it the order.
_FORECAST_LIFE_NS = 5 * 10**9
_HELD_FOR_EACH_NS = 20  # A forecast that took long is kept for this many times as long.
# Up to these, a review costs about as much as a grant.
_FEW_EXAMINED, _FEW_PENDING = 6, 256
# The jobs in a reservation's way may never end, so it is given another place each hour, up to four.
_WIDEN_NS = 3600 * 10**9
_MOST_PLACES = 4
_LEAST_PART_MILLI = 100
_PARTS_OF_A_POOL = ("batch", "external", "unguaranteed")


class Constraint(NamedTuple):
    """One way in which a job may be tried: on which nodes, with None for any, and beside what."""

    nodes: Mask | None
    beside: list[SetAside]


@dataclass(frozen=True, slots=True)
class Review:
    """Brings one set of backfill reservations up to date for one moment. It does nothing while they are current."""

    context: Context
    backfill: Backfill
    now_ns: int

    def run(self) -> None:
        backfill = self.backfill
        if self.now_ns < backfill.current_until_ns:
            return
        backfill.is_costly = False
        if not backfill.is_small:
            self._limits.expect_survey()
        self._reviewed_ahead_of()
        if not backfill.is_small:
            self._limits.survey()
            backfill.current_until_ns = self.now_ns + _FORECAST_LIFE_NS  # The queue's controller comes sooner.
        elif all(each.forecasts for each in backfill.ranked):  # It gives up after many hopeless jobs.
            backfill.current_until_ns = self.now_ns + _REVIEW_LIFE_NS
        backfill.is_awaited, backfill.set_aside = False, None

    def run_if_quick(self) -> bool:
        """Says whether they are current. If not, they are left as they were, and are marked as costly."""
        if self.now_ns >= self.backfill.current_until_ns:
            self._if_quick(Review.run)
        return not self.backfill.is_costly

    def check_dormant(self) -> None:
        """Otherwise later jobs would take the nodes that have come back, while a long review was under way."""
        backfill, prospects = self.backfill, self.context.prospects
        if backfill.dormant and backfill.dormant_at != prospects.version:
            backfill.dormant_at = prospects.version
            if any(prospects.of(each.job, self.now_ns) for each in backfill.dormant):
                backfill.is_awaited = True
                backfill.outdate()

    def rank_of(self, job: PendingJob) -> Rank:
        if not job.owner.guaranteed:
            return Rank(False, job.owner.priority)
        if preemptor := self.backfill.preemptors.get(job.id):
            return preemptor.rank
        return Rank(self.context.borrowing.is_within(job, self.backfill.promised_beside(job)), job.owner.priority)

    def constraints(self, job: PendingJob, rank: Rank | None = None) -> Iterator[Constraint]:
        """While they are small, only the reservations ahead of the job are forecast, since that is the costly part."""
        rank = rank or self.rank_of(job)
        ahead, own = self._ahead_of(job, rank), self.backfill.of(job.id) if job.id else None
        covered = self._covered_nodes(own)
        yield Constraint(self._own_nodes(own) if covered is None else covered, self._with_limits(job, rank, ahead, own))
        if own and (own.is_partial or covered is not None):
            rank = rank if covered is None else rank._replace(is_within_guarantee=False)
            others = [each for each in self._ahead_of(replace(job, id=""), rank) if each.job.id != job.id]
            yield Constraint(None, self._with_limits(job, rank, others, own))

    def nominate(self) -> None:
        """Chooses the jobs that have a reservation, and their nodes."""
        backfill, queue, now_ns = self.backfill, self.context.queue, self.now_ns
        among = queue.columns.live & ~(queue.mask_of(backfill.preemptors) | queue.held_by_limits())
        backfill.hopeless_until_ns = {key: until for key, until in backfill.hopeless_until_ns.items() if until > now_ns}
        for job_id in backfill.hopeless_until_ns:
            among &= ~queue.group.like(queue.slot_of[job_id])
        known = [*(each for each in backfill.dormant if each.stays_first), *backfill.ranked]
        ranks, slot_of = queue.ranks(), queue.slot_of
        before = {each.job.id: each for each in sorted(known, key=lambda each: -ranks.item(slot_of[each.job.id]))}
        staying = [each for each in before.values() if each.stays_first and each.job.id not in backfill.preemptors]
        taken: dict[str, Mask] = {}  # By pool.
        backfill.ranked, backfill.dormant, backfill.dormant_at = [], [], self.context.prospects.version
        examined = 0
        for _ in range(_JOBS_EXAMINED + len(staying)):
            if staying and not (among & (ranks > ranks[slot_of[staying[0].job.id]])).any():
                reservation = staying.pop(0)
            elif (first := queue.first(among, now_ns)) is not None:
                reservation = before.get(queue.job(first).id) or BackfillReservation(queue.job(first), now_ns)
                staying = [each for each in staying if each is not reservation]
            else:
                break
            among &= ~self._examine(reservation, taken)
            examined += 1
        nodes_reserved = sum(each.job.demand.nodes for each in backfill.in_order())
        is_few = examined <= _FEW_EXAMINED and len(queue) <= _FEW_PENDING and nodes_reserved <= FEW_NODES
        backfill.is_small = is_few or self.context.patience.review_units == UNLIMITED
        for each in (each for each in backfill.ranked if each.is_partial):
            prospect = self.context.prospects.of(each.job, now_ns)
            assert prospect
            assert each.nominated is not None
            nodes = prospect.eligible.nodes
            self._give(each, each.nominated | (nodes & ~taken[each.job.owner.pool]), nodes, taken)

    @property
    def _limits(self) -> WithinLimits:
        return WithinLimits(self.context, self.backfill, self.now_ns)

    def _with_limits(
        self, job: PendingJob, rank: Rank, ahead: list[SetAside], own: BackfillReservation | None
    ) -> list[SetAside]:
        others = {each.job.id for each in ahead}
        return ahead + self._limits.set_aside(job, yields_to_equals=own is None, others=others, rank=rank)

    def _own_nodes(self, own: BackfillReservation | None) -> Mask | None:
        if own is None or not own.is_partial or own.nominated is None:
            return None
        # Nodes may have joined since a review that stands.
        joined = len(self.context.fleet.nodes) - len(own.nominated)
        return np.pad(own.nominated, (0, joined)) if joined else own.nominated

    def _covered_nodes(self, own: BackfillReservation | None) -> Mask | None:
        """For a preemptor that is within its guarantee only on some cards. On others it would be a borrower again."""
        if own is None or own.nominated is not None or not (own.is_within_guarantee and own.forecasts):
            return None
        if self.context.borrowing.is_within(own.job, self.backfill.promised_beside(own.job)):
            return None
        return self.context.planner.mask_of(own.forecasts[0].nodes)

    def _if_quick(self, step: Callable[["Review"], T]) -> T | None:
        context, backfill = self.context, self.backfill
        if context.patience.review_units == UNLIMITED:
            return step(self)
        try:
            with context.pace.at_most(context.patience.review_units):
                result = step(trial := Review(context, backfill.copy(), self.now_ns))
        except TooLongError:
            backfill.is_small, backfill.is_costly = False, True
            return None
        backfill.become(trial.backfill)
        return result

    def _ahead_of(self, job: PendingJob, rank: Rank) -> list[SetAside]:
        backfill = self.backfill
        if self.now_ns >= backfill.current_until_ns and not backfill.is_costly:
            ahead = (
                self._if_quick(lambda review: review._reviewed_ahead_of(job.id, rank)) if backfill.is_small else None
            )
            if ahead is not None and backfill.is_small:
                return ahead
            if not backfill.is_costly:
                self.run_if_quick()
        if backfill.set_aside is None or not backfill.stands(self.now_ns):
            backfill.set_aside = [self._set_aside(each) for each in backfill.in_order() if each.forecasts]
        return list(takewhile(lambda each: each.job.id != job.id and each.rank >= rank, backfill.set_aside))

    def _reviewed_ahead_of(self, job_id: str = "", rank: Rank | None = None) -> list[SetAside]:
        """Without a job, all are reviewed."""
        backfill = self.backfill
        for _ in range(_JOBS_EXAMINED):
            self.nominate()
            ahead: list[SetAside] = []
            for each in backfill.in_order():
                if rank and (each.job.id == job_id or each.rank < rank):
                    return ahead
                if not (each.nominated is None or self._refresh(each, ahead)):
                    backfill.hopeless_until_ns[each.job.id] = max(self.now_ns + _FORECAST_LIFE_NS, each.held_until_ns)
                    backfill.ranked.remove(each)
                    break
                ahead.append(self._set_aside(each))
            else:
                break
        return ahead

    def _set_aside(self, reservation: BackfillReservation) -> SetAside:
        job, first = reservation.job, reservation.forecasts[0]
        placements = sum((each.placements for each in reservation.forecasts[1:]), first.placements)
        # Victims may leave at any moment, so nothing is lent from under a job that has preempted.
        lends = reservation.nominated is not None and self.now_ns >= reservation.lends_from_ns
        accounts = self.context.policy.limited(job.owner)
        start_ns = first.start_ns if lends else NEVER
        return SetAside(job, placements, accounts, first.use, start_ns, reservation.is_within_guarantee)

    def _refresh(self, reservation: BackfillReservation, earlier: Sequence[SetAside]) -> bool:
        """Forecasts it again, unless nothing that it rests on has changed. Says whether it has a forecast."""
        context, job, now_ns = self.context, reservation.job, self.now_ns
        if (prospect := context.prospects.of(job, now_ns)) is None:
            return False

        def grounds() -> object:
            blockers = (context.holders.by_id.get(each) for found in reservation.forecasts for each in found.blockers)
            ends = [holder and holder.gone_by_ns for holder in blockers]
            return prospect.demand, context.fleet.facts_version, context.fleet.power.limits_version, ends, len(earlier)

        if reservation.rests_on is not None and now_ns < reservation.held_until_ns:
            return True
        if reservation.rests_on == grounds() and now_ns < reservation.fresh_until_ns:
            return True
        spent = context.pace.spent
        assert reservation.nominated is not None
        before, nodes, forecasts = reservation.forecasts, reservation.nominated.copy(), list[Forecast]()
        # More places would take more of the pool than its class, outside work or its guarantee may have.
        is_confined = any(account.kind in _PARTS_OF_A_POOL for account in context.policy.limited(job.owner))
        is_confined |= reservation.is_within_guarantee
        places = 1 if is_confined else min(1 + max(now_ns - reservation.since_ns, 0) // _WIDEN_NS, _MOST_PLACES)
        with context.beside.on_nodes(earlier, nodes):
            for index in range(places):
                former_rows = before[index].rows(context.fleet) if index < len(before) else []
                if (found := self._forecast(job, prospect, nodes, former_rows)) is None:
                    break
                forecasts.append(found)
                nodes[found.rows(context.fleet)] = False
                if forecasts[0].start_ns < NEVER:
                    break
        reservation.forecasts = forecasts
        # A start that is far off can only come nearer, so its forecast is trusted for longer.
        ahead_ns = forecasts[0].start_ns - now_ns if forecasts and forecasts[0].start_ns < NEVER else 0
        reservation.rests_on = grounds()
        reservation.fresh_until_ns = now_ns + max(_FORECAST_LIFE_NS, min(ahead_ns // 10, _WIDEN_NS))
        units = context.pace.spent - spent
        is_costly = units > context.patience.review_units
        reservation.held_until_ns = now_ns + units * NS_A_UNIT * _HELD_FOR_EACH_NS if is_costly else 0
        return bool(forecasts)

    def _forecast(self, job: PendingJob, prospect: Prospect, nodes: Mask, former_rows: list[int]) -> Forecast | None:
        context, demand = self.context, prospect.demand
        with context.trial(job, demand) as trial:
            found = forecast(trial, prospect.eligible, nodes, former_rows)
        if found and context.windows.open and demand.shard.requests and self.now_ns < found.start_ns < NEVER:
            # By then the job may no longer end in time for another tenant's reservation.
            later = context.windows.fences(job, max(found.start_ns, prospect.not_before_ns))
            if len(fences := {*demand.shard.requests[0].fences, *later}) > len(demand.shard.requests[0].fences):
                demand = demand.with_each_request(fences=tuple(sorted(fences, key=lambda fence: fence.why)))
                with context.trial(job, demand) as trial:
                    found = forecast(trial, context.prospects.eligible(job, demand), nodes, former_rows)
        return found and replace(found, start_ns=max(found.start_ns, prospect.not_before_ns))

    def _examine(self, reservation: BackfillReservation, taken: dict[str, Mask]) -> Mask:
        """Ranks the reservation if its job can have one. Gives the jobs that need not be examined after it."""
        context, backfill, queue, job = self.context, self.backfill, self.context.queue, reservation.job
        slot, pool = queue.slot_of[job.id], job.owner.pool
        context.pace.spend(4)
        if (rank := self._rank_beside_ranked(job)) != reservation.rank:
            reservation.is_within_guarantee, reservation.rests_on = rank.is_within_guarantee, None
        if reservation.since_ns == NEVER:
            reservation.since_ns, reservation.lends_from_ns = self.now_ns, self.now_ns + _FORECAST_LIFE_NS
        if (prospect := context.prospects.of(job, self.now_ns)) is None:
            # A stale view takes no node away for real, so it costs no job its place.
            stays_first = reservation.stays_first and context.prospects.budgets_unknown
            if stays_first or len(backfill.dormant) < _MOST_DORMANT:
                backfill.dormant.append(BackfillReservation(job, reservation.since_ns, stays_first=stays_first))
        if prospect is None or not context.idle.ever(job).placements:
            return queue.group.like(slot)
        if context.policy.limited(job.owner):
            # Hardware would only stand idle for a job that a limit holds back.
            others = {*backfill.preemptors, *(each.job.id for each in backfill.ranked)}
            ahead = self._limits.set_aside(job, yields_to_equals=not reservation.stays_first, others=others, rank=rank)
            with context.beside.everything(ahead):
                if breach := context.idle.beside_present_use(job).breach:
                    # A quota by model leaves the tenant's jobs for other hardware free to start.
                    in_account = queue.in_account(breach.account)
                    return in_account & queue.kind.like(slot) if breach.left_milli is None else in_account
        eligible, before = prospect.eligible.nodes, reservation.nominated
        nodes = eligible & ~taken.setdefault(pool, np.zeros(len(eligible), np.bool_))
        if reservation.stays_first and reservation.is_partial and before is not None and len(before) == len(nodes):
            nodes &= before
        if nodes.sum() >= job.demand.nodes:
            self._give(reservation, nodes, eligible, taken)
            backfill.ranked.append(reservation)
            # What is idle meanwhile may be a preemptor's.
            if not reservation.stays_first and all(
                each.job.owner.pool != pool for each in backfill.preemptors.values()
            ):
                reservation.stays_first = self._has_part(prospect.demand, nodes)
        return queue.kind.like(slot)

    def _rank_beside_ranked(self, job: PendingJob) -> Rank:
        """If more than a tenant's guarantee were set aside for it at that rank, others could not get theirs."""
        if not (rank := self.rank_of(job)).is_within_guarantee:
            return rank
        whose, ranked = (job.owner.tenant, job.owner.pool), self.backfill.ranked
        own = (each.job for each in ranked if each.is_within_guarantee)
        needs = (self.context.borrowing.need(each) for each in own if (each.owner.tenant, each.owner.pool) == whose)
        kept_milli = sum(need.most_milli for need in needs)
        is_within = self.context.borrowing.is_within(job, self.backfill.promised_beside(job), kept_milli)
        return rank._replace(is_within_guarantee=is_within)

    def _has_part(self, demand: JobDemand, nodes: Mask) -> bool:
        """Whether one card, or for a share some of one, is there for the job now."""
        if not demand.shard.requests:
            return False
        request = demand.shard.requests[0]
        piece = replace(request, count=1, uuids=())
        if request.mode is Mode.MPS:
            piece = replace(piece, compute_milli=_LEAST_PART_MILLI, memory_mib=0)
        shard = replace(demand.shard, requests=(piece,), cpu_milli=0, host_memory_mib=0, keep_within="")
        return bool(self.context.planner.place(JobDemand(shard), nodes).placements)

    def _give(self, reservation: BackfillReservation, nodes: Mask, eligible: Mask, taken: dict[str, Mask]) -> None:
        if reservation.forecasts and not nodes[reservation.forecasts[0].rows(self.context.fleet)].all():
            reservation.rests_on = None
        reservation.nominated, reservation.is_partial = nodes, bool((eligible & ~nodes).any())
        taken[reservation.job.owner.pool] |= nodes
