"""Where each pending job stands, and what it waits for. It is worked out when someone asks, and changes nothing."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from rackwise.errors import RackwiseError
from rackwise.runtime.messages import copy_of
from rackwise.units import format_duration
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.admission import NEVER, Backfill, BackfillReservation, PendingJob
from rackwise_scheduler.decisions.answers import Obstacle, obstacle_of
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import NO_NODES

_UNITS_A_JOB = 6


class Standing(NamedTuple):
    """A pending job's position in its pool, from 1. One that its pool or tenant bars has 0."""

    allocation_id: str
    position: int


class QueueView:
    """The queue at one moment, for callers to read. It lives only within one question to the decider."""

    def __init__(self, decider: Decider, now_ns: int, *, forecasts: bool = False) -> None:
        """With `forecasts` it plays the queue once, which costs as much as some hundred grants."""
        self._decider, self._admission, self._queue = decider, decider.admission, decider.admission.queue
        self._now_ns, barred = now_ns, decider.pending.barred
        self._barred = barred.copy() if decider.admission.planner.pace.can_pause else barred
        can_plan = self._admission.fleet.nodes and not decider.views.inventory.is_stale()
        self._backfill = self._admission.preview(self._now_ns) if can_plan else Backfill()
        self._reservations = {each.job.id: each for each in self._backfill.in_order() if each.forecasts}
        self._reserved = self._queue.mask_of(self._reservations)
        self._forecasts, self._can_plan = forecasts, bool(can_plan)
        self._borrowers = cache(self._admission.borrowing.borrowers)

    @property
    def barred(self) -> list[str]:
        return sorted(self._barred)

    def has(self, allocation_id: str) -> bool:
        return allocation_id in self._queue.slot_of or allocation_id in self._barred

    def in_order(self, tenant: str, pool: str, first: int, most: int) -> tuple[list[Standing], int]:
        """Some of the jobs of that tenant and pool, of which an empty name means all, and how many there are."""
        queue = self._queue
        slots = queue.in_order(queue.pool.having(pool) if pool else queue.columns.live, self._reserved, self._now_ns)
        pools = queue.pool.codes[slots]
        wanted = np.flatnonzero(queue.tenant.having(tenant)[slots]) if tenant else np.arange(len(slots))
        page = wanted[first : first + most].tolist()
        in_pool = {code: np.flatnonzero(pools == code) for code in set(pools[page].tolist())}
        positions = (int(in_pool[pools.item(at)].searchsorted(at)) + 1 for at in page)
        return [Standing(queue.job(slots.item(at)).id, each) for at, each in zip(page, positions, strict=True)], len(
            wanted
        )

    def shown(self, allocation: pb.Allocation, position: int | None = None) -> pb.Allocation:
        self._admission.planner.pace.spend(_UNITS_A_JOB)
        shown, queue = copy_of(allocation), self._queue
        if error := self._barred.get(allocation.id):
            obstacle = Obstacle(error.reason, error.message)
        else:
            slot = queue.slot_of[allocation.id]
            if position is None:
                position = queue.position(slot, queue.pool.having(shown.job.pool), self._reserved, self._now_ns)
            obstacle = self._obstacle(queue.job(slot))
            shown.waiting.guarantee = self._guarantee(queue.job(slot))
        shown.waiting.position, shown.waiting.reason = position or 0, obstacle.reason
        shown.waiting.message = obstacle.message
        rejections = obstacle.explanation.rejections if obstacle.explanation else ()
        if shown.waiting.guarantee == pb.GUARANTEE_STANDING_WITHIN and rejections and rejections[0].evicting_could_help:
            shown.waiting.message += self._why_borrowers_stay(shown.job.tenant, shown.job.pool)
        if obstacle.explanation is not None:
            shown.explanation.CopyFrom(obstacle.explanation)
        if reservation := self._reservations.get(allocation.id):
            self._show_reservation(shown.waiting, reservation)
        if self._forecasts and not shown.waiting.HasField("expected_start_time"):
            self._show_start(shown.waiting, allocation.id)
        return shown

    @cached_property
    def _starts_ns(self) -> dict[str, int]:
        queue = self._queue
        jobs = map(queue.job, queue.in_order(queue.columns.live, self._reserved, self._now_ns).tolist())
        return self._admission.timeline(jobs, self._now_ns).start_ns

    def _show_start(self, waiting: pb.Waiting, allocation_id: str) -> None:
        if allocation_id in self._barred or not self._can_plan:
            waiting.why_no_expected_start = "it does not wait for another job to end"
        elif (start_ns := self._starts_ns.get(allocation_id)) is None:
            waiting.why_no_expected_start = "it is too far back in the queue"
        elif start_ns < NEVER:
            waiting.expected_start_time.FromNanoseconds(start_ns)
        else:
            waiting.why_no_expected_start = "it would not fit even if every job that has a time limit had ended"

    def _show_reservation(self, waiting: pb.Waiting, reservation: BackfillReservation) -> None:
        holders, first = self._admission.holders.by_id, reservation.forecasts[0]
        waiting.kept_nodes.extend(placement.node for each in reservation.forecasts for placement in each.placements)
        ends_ns = (holders[key].gone_by_ns for key in first.blockers if key in holders)
        if (start_ns := max([self._now_ns, first.start_ns, *ends_ns])) < NEVER:
            waiting.expected_start_time.FromNanoseconds(start_ns)
        if reservation.nominated is None:
            waiting.reason = "PREEMPTING"
            waiting.message = "the jobs in its way have been told to stop, or are about to end"

    def _guarantee(self, job: PendingJob) -> "pb.GuaranteeStanding.ValueType":
        owner = job.owner
        if owner.pool not in self._admission.policy.guarantees or not job.demand.shard.requests:
            return pb.GUARANTEE_STANDING_UNSPECIFIED
        if self._admission.is_within_guarantee(job, self._now_ns, self._backfill):
            return pb.GUARANTEE_STANDING_WITHIN
        return (
            pb.GUARANTEE_STANDING_ABOVE if owner.guaranteed or owner.preemptible else pb.GUARANTEE_STANDING_UNSPECIFIED
        )

    def _why_borrowers_stay(self, tenant: str, pool: str) -> str:
        terms = self._admission.policy.pools.get(pool)
        if not (terms and terms.min_run_ns and self._borrowers(pool) - {tenant}):
            return ""
        return f"; borrowers keep their place until they have run for {format_duration(terms.min_run_ns / 10**9)}"

    def _obstacle(self, job: PendingJob) -> Obstacle:
        try:
            self._decider.require_fresh_views(job)
        except RackwiseError as error:
            return Obstacle(error.reason, error.message)
        if not self._admission.fleet.nodes:
            return obstacle_of(NO_NODES)
        if (outcome := self._admission.judge(job, self._now_ns, self._backfill)).admitted:
            return Obstacle("STARTING", "it fits, and is about to start")
        # A quota is the longer wait, and an idle fleet would not end it.
        if (lasting := self._admission.idle.beside_present_use(job)).placements:
            return obstacle_of(outcome.refusal())
        return obstacle_of(
            lasting.refusal() if self._admission.idle.ever(job).placements else lasting.lasting_refusal()
        )
