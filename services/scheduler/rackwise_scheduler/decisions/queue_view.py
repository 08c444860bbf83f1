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
from rackwise_scheduler.planner import NO_NODES, Indexes

_UNITS_A_JOB = 6
_IDS_AT_ONCE = 500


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

    def ids_in_order(self) -> list[str]:
        """Of every job but the barred."""
        queue, ids = self._queue, list[str]()
        for first in range(0, len(slots := self._order), _IDS_AT_ONCE):
            ids += [queue.job(slot).id for slot in slots[first : first + _IDS_AT_ONCE].tolist()]
            self._admission.planner.pace.spend(_UNITS_A_JOB)
        return ids

    def position(self, allocation_id: str) -> int:
        """The first call sorts the queue, and the others cost nothing."""
        slot = self._queue.slot_of.get(allocation_id)
        return 0 if slot is None else self._positions.item(slot)

    def index_among(self, tenant: str, pool: str, allocation_id: str) -> int | None:
        """How many jobs of that tenant and pool come before it; None if it is not in the queue."""
        if (slot := self._queue.slot_of.get(allocation_id)) is None:
            return None
        found = np.flatnonzero(self._of(tenant, pool) == slot)
        return found.item(0) if len(found) else None

    def in_order(self, tenant: str, pool: str, first: int, most: int) -> tuple[list[Standing], int]:
        """Some of the jobs of that tenant and pool, of which an empty name means all, and how many there are."""
        slots = self._of(tenant, pool)
        page = slots[first : first + most].tolist()
        return [Standing(self._queue.job(slot).id, self._positions.item(slot)) for slot in page], len(slots)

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
    def _order(self) -> Indexes:
        return self._queue.in_order(self._queue.columns.live, self._reserved, self._now_ns)

    @cached_property
    def _positions(self) -> Indexes:
        """By slot, each job's place in its own pool."""
        pools, positions = self._queue.pool.codes[self._order], np.zeros(len(self._queue.columns.live), np.intp)
        by_pool = np.argsort(pools, kind="stable")
        positions[self._order[by_pool]] = np.arange(len(pools)) - pools[by_pool].searchsorted(pools[by_pool]) + 1
        return positions

    def _of(self, tenant: str, pool: str) -> Indexes:
        slots = self._order
        for column, name in ((self._queue.tenant, tenant), (self._queue.pool, pool)):
            slots = slots[column.having(name)[slots]] if name else slots
        return slots

    @cached_property
    def _starts_ns(self) -> dict[str, int]:
        jobs = map(self._queue.job, self._order.tolist())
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
