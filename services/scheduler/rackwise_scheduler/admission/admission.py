"""Admission's facade: may this job start now, and which of those that wait may?"""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

from rackwise_scheduler.admission.agenda import Agenda
from rackwise_scheduler.admission.backfill.reservations import Backfill
from rackwise_scheduler.admission.backfill.review import Review
from rackwise_scheduler.admission.context import Context, Patience
from rackwise_scheduler.admission.fitting.fitter import Attempt
from rackwise_scheduler.admission.fitting.set_aside import SetAside, as_if_unconfined
from rackwise_scheduler.admission.jobs import NEVER, Account, Holder, PendingJob
from rackwise_scheduler.admission.offer import Offer, offer
from rackwise_scheduler.admission.outcome import Outcome
from rackwise_scheduler.admission.preemption.preemptors import Preemption, Preemptors
from rackwise_scheduler.admission.staging import Draft, Staging
from rackwise_scheduler.admission.timeline import Timeline, play
from rackwise_scheduler.planner import JobDemand, Mask, Pace, Placement, Planner, TooLongError

_NO_LIMITS = Patience()
_LONGEST_REVIEW_NS = 600 * 10**9  # A greater gap means that the clock was set back.


class Admission:
    """Decides who gets the GPUs. `judge`, `offer`, `preview`, `timeline` and `victims_for` are questions.

    A question changes nothing. One that is too long for `briefly` is put to a `fork`, where it can pause.
    """

    def __init__(
        self, planner: Planner, half_life_ns: int, reservation_lead_ns: int, patience: Patience = _NO_LIMITS
    ) -> None:
        self.verdicts_unknown = False
        self._serve(Context(planner, half_life_ns, reservation_lead_ns, patience), Backfill())

    def _serve(self, context: Context, backfill: Backfill) -> None:
        self._context, self._agenda, self._backfill = context, Agenda(context), backfill
        self.planner, self.fleet, self.idle = context.planner, context.fleet, context.idle
        self.policy, self.limits, self.windows = context.policy, context.limits, context.windows
        self.holders, self.queue, self.fair_share = context.holders, context.queue, context.fair_share
        self.borrowing = context.borrowing
        self._abandoned: list[Placement] = []
        self._stagings: list[list[Placement]] = []
        self._reviewed_at_ns = 0

    def fork(self, pace: Pace) -> "Admission":
        self.planner.update.settle_packing()
        fork = copy(self)
        fork._serve(self._context.fork(pace), self._backfill.copy())
        fork._stagings = [self._staged]
        return fork

    def briefly(self) -> AbstractContextManager[None]:
        """Within the block, work that would hold up other callers raises `TooLongError`."""
        return self.planner.pace.at_most(self._context.patience.decision_units)

    @property
    def has_untried(self) -> bool:
        return self._agenda.has_untried

    @property
    def has_news(self) -> bool:
        """Whether something was freed, or a job came, since a pending job was last tried."""
        return self._agenda.is_fresh

    @property
    def large_job(self) -> PendingJob | None:
        """The one that `tries` stopped at, since it is too long to try at once. It waits for `go_on`."""
        return self._agenda.large_job

    @property
    def _staged(self) -> list[Placement]:
        """What is booked for no holder, since its job is still being staged, or was abandoned."""
        return [placement for each in (*self._stagings, self._abandoned) for placement in each]

    @property
    def has_staged(self) -> bool:
        return bool(self._abandoned) or any(self._stagings)

    @property
    def has_abandoned(self) -> bool:
        return bool(self._abandoned)

    @property
    def awaits_review(self) -> bool:
        return self._backfill.is_awaited

    def set_unknown(self, *, budgets: bool, verdicts: bool) -> None:
        """For views that are stale."""
        self._context.prospects.budgets_unknown, self.verdicts_unknown = budgets, verdicts

    def set_guarantees(self, tenant: str, by_pool: Mapping[str, Mapping[str, int]]) -> None:
        """In milli-GPUs, by pool and part. The tenant's pending jobs must then be queued again, with new owners."""
        pools = self.policy.put_guarantees(tenant, by_pool)
        if pools and self.holders.accounts.of(Account("tenant", tenant)).jobs:
            for holder in [each for each in self.holders.by_id.values() if each.owner.tenant == tenant]:
                if holder.owner.pool in pools:
                    owner = replace(holder.owner, guaranteed=holder.owner.pool in by_pool)
                    self.holders.replace(holder.id, replace(holder, owner=owner))

    def replace_holder(self, holder_id: str, after: Holder | None, now_ns: int) -> None:
        before = self.holders.replace(holder_id, after)
        milli = (after.gpu_milli if after else 0) - (before.gpu_milli if before else 0)
        if milli and (holder := after or before):
            self.fair_share.change(holder.owner.tenant, holder.owner.user, milli, now_ns)
        if before is not None and after is None:
            self.planner.update.note_departure(before.owner.pool)
        if before is None and after is not None:
            self._backfill.note_grant(after)
        elif before and (after is None or after.use != before.use or not _are_the_same(before, after)):
            self._agenda.wake(before.owner)
        self._backfill.outdate_if_small()

    def replace_placement(self, holder_id: str, node: str, after: Placement | None) -> None:
        """For one shard's reset or lower caps. Neither changes the GPUs that count for fair share."""
        self.holders.replace_placement(holder_id, node, after)
        self._agenda.wake(self.holders.by_id[holder_id].owner)
        self._backfill.outdate_if_small()

    def enqueue(self, job: PendingJob, *, was_first: bool = False) -> None:
        self.queue.add(job)
        if was_first:
            self._backfill.restore(job, self.policy.limited(job.owner))
        self._agenda.has_untried = True
        # In a long queue it would be judged just as it was when it came, until the next review.
        self._agenda.is_fresh |= self._backfill.is_small
        if job.demand.nodes > 1 or was_first or self.queue.is_unlike_the_rest(job.id):
            self._backfill.outdate()
        self._backfill.outdate_if_small()

    def dequeue(self, job_id: str) -> None:
        self.queue.remove(job_id)
        if self._backfill.forget(job_id):
            self._agenda.wake()
        self._backfill.outdate_if_small()

    def wake(self) -> None:
        """Something may have been freed, so every pending job is worth another look."""
        self._agenda.wake()
        self._backfill.outdate()

    def judge(self, job: PendingJob, now_ns: int, preview: Backfill | None = None) -> Outcome:
        """Whether the job could start now. Many jobs can be asked about against one `preview`."""
        return self._judge(job, now_ns, self._for_a_question(preview or self._backfill, now_ns))

    def admit(self, job: PendingJob, now_ns: int) -> Outcome:
        """The same, for a job that is granted if it is admitted. Only then does what was reviewed for it count."""
        self.planner.update.settle_packing()
        backfill = self._for_a_question(self._backfill, now_ns) if self.queue else self._backfill
        if (outcome := self._judge(job, now_ns, backfill)).admitted and backfill is not self._backfill:
            self._backfill.become(backfill)
        return outcome

    def offer(self, job: PendingJob, now_ns: int) -> Offer:
        review = Review(self._context, self._for_a_question(self._backfill, now_ns), now_ns)
        beside = next(review.constraints(job)).beside if self.queue and self.fleet.nodes else []
        return offer(self._context, job, beside, now_ns)

    def preview(self, now_ns: int) -> Backfill:
        """The backfill reservations as a decision would find them now."""
        if not (backfill := self._for_a_question(self._backfill, now_ns)).stands(now_ns):
            Review(self._context, backfill, now_ns).run_if_quick()
        return backfill

    def timeline(self, jobs: Iterable[PendingJob], now_ns: int) -> Timeline:
        return play(self._context, jobs, now_ns)

    def is_reviewed(self, now_ns: int) -> bool:
        """Whether decisions need no help with the backfill reservations. They review small ones themselves."""
        backfill = self._backfill
        return not backfill.is_awaited and (backfill.is_small or now_ns < backfill.current_until_ns)

    @property
    def has_costly_reviews(self) -> bool:
        return self._backfill.is_costly

    def knows_its_firsts(self, now_ns: int) -> bool:
        """After a restart, or when a waiting job's nodes come back, nothing may be granted until a review."""
        if (backfill := self._backfill).dormant:
            Review(self._context, backfill, now_ns).check_dormant()
        return not (backfill.is_awaited and self.fleet.nodes) or (not backfill.is_costly and self.review(now_ns))

    def review(self, now_ns: int) -> bool:
        """Brings the backfill reservations up to date, unless that is too long. Says whether it did."""
        self.planner.update.settle_packing()
        if self._backfill.is_costly:
            self._backfill.outdate()
        if is_done := Review(self._context, self._backfill, now_ns).run_if_quick():
            self._reviewed_at_ns = now_ns
        return is_done

    def review_at_length(self, now_ns: int) -> Backfill:
        """On a fork. The result is for the live admission's `take_review`."""
        self._backfill.outdate()
        Review(self._context, self._backfill, now_ns).run()
        return self._backfill

    def take_review(self, reviewed: Backfill, began_ns: int) -> None:
        """One that began later may have come first."""
        if self._backfill.is_awaited or not began_ns < self._reviewed_at_ns <= began_ns + _LONGEST_REVIEW_NS:
            self._reviewed_at_ns = began_ns
            self._backfill.catch_up_with(reviewed, self.queue)

    def is_within_guarantee(self, job: PendingJob, now_ns: int, preview: Backfill) -> bool:
        return Review(self._context, preview, now_ns).rank_of(job).is_within_guarantee

    def staying_first(self) -> set[str]:
        return self._backfill.staying_first()

    def nominate(self, now_ns: int) -> None:
        """The cheap half of a review. It is enough where every job goes through `tries`, which does the rest."""
        Review(self._context, self._backfill, now_ns).nominate()

    def tries(self, now_ns: int) -> Generator[tuple[PendingJob, Outcome]]:
        """Tries the pending jobs in order. One that is admitted must be granted before the next is asked for.

        It may be left off at any point, and the next call carries on from there.
        """
        agenda = self._agenda
        self.planner.update.settle_packing()
        agenda.begin()
        try:
            while self.queue and self.fleet.nodes:
                if (slot := agenda.next_slot(now_ns, verdicts_unknown=self.verdicts_unknown)) is None:
                    break
                try:
                    with self.briefly():
                        outcome = self._try(slot, now_ns)
                except TooLongError:
                    agenda.note_too_long(slot, now_ns)
                    return
                yield self.queue.job(slot), outcome
            agenda.finish_pass()
        finally:
            agenda.end()

    def go_on(self, wasted_units: int, now_ns: int) -> None:
        """The large job has been granted, or else so many units of work have shown that it does not fit."""
        self._agenda.go_on(wasted_units, now_ns)

    def draft(self, job: PendingJob, outcome: Outcome) -> Draft:
        """On a fork, for a job that it admitted."""
        placed = frozenset(each.job.id for each in self._backfill.in_order() if each.forecasts)
        return Draft(job, outcome.attempt.placements, outcome.attempt.proposal.terms, self.planner.position, placed)

    def stage(self, draft: Draft) -> Staging:
        """What it books must be handed over, or else abandoned."""

        def place(job: PendingJob, demand: JobDemand, allowed: Mask, now_ns: int) -> Attempt:
            outcome = self._place(job, demand, allowed, now_ns, self._for_a_question(self._backfill, now_ns))
            return outcome.attempt

        def ahead(now_ns: int) -> list[SetAside]:
            review = Review(self._context, self._for_a_question(self._backfill, now_ns), now_ns)
            return next(review.constraints(draft.job)).beside if self.queue else []

        self._stagings.append((staging := Staging(self._context, draft, place, ahead)).booked)
        return staging

    def abandon(self, staging: Staging) -> None:
        """Ends every staging. One that was handed over has nothing left."""
        self._stagings = [each for each in self._stagings if each is not staging.booked]
        self._abandoned += staging.booked

    @contextmanager
    def without_staged(self, domain: str) -> Iterator[None]:
        """A staged job is not granted in a domain that is over its limit, so its watts there are no real load."""
        rows, row_of = self.fleet.power.rows_in.get(domain, ()), self.fleet.row_of
        with self.planner.what_if() as transaction:
            transaction.unbook(each for each in self._staged if row_of[each.node] in rows)
            yield

    def give_back_abandoned(self) -> Iterator[None]:
        """One shard at each step."""
        while self._abandoned:
            self.planner.update.unbook(self._abandoned.pop())
            self._agenda.wake()
            yield

    def reconsider_preemptors(self, now_ns: int) -> bool:
        """Lets every job be searched for again. Says whether a preemptor lost its reservation."""
        return not self.has_staged and Preemptors(self._context, self._backfill, now_ns).reconsider()

    def next_preemptor(self, now_ns: int) -> PendingJob | None:
        """The next pending job to search victims for. The result must be recorded before the next is asked for."""
        self.planner.update.settle_packing()
        return Preemptors(self._context, self._backfill, now_ns).next_job(verdicts_unknown=self.verdicts_unknown)

    def victims_for(self, job: PendingJob, now_ns: int) -> Preemption:
        return Preemptors(self._context, self._for_a_question(self._backfill, now_ns), now_ns).search(job)

    @contextmanager
    def evicting(self, found: Preemption, now_ns: int) -> Iterator[list[Holder]]:
        """Reserves the job's place, and gives the victims, who must be evicted within the block."""
        try:
            yield Preemptors(self._context, self._backfill, now_ns).record(found)
        finally:
            if reservation := self._backfill.preemptors.get(found.job.id):
                reservation.is_evicting = False

    def _for_a_question(self, backfill: Backfill, now_ns: int) -> Backfill:
        return backfill if backfill.stands(now_ns) else backfill.copy()

    def _try(self, slot: int, now_ns: int) -> Outcome:
        backfill = self._backfill
        if not (outcome := self._judge(self.queue.job(slot), now_ns, backfill)).admitted:
            self._agenda.pass_over(slot, outcome, backfill, now_ns)
            if outcome.attempt.breach:
                backfill.outdate_if_small()  # A job that a limit holds back is reserved no hardware.
        backfill.note_yielded(outcome.yielded_to)
        return outcome

    def _judge(self, job: PendingJob, now_ns: int, backfill: Backfill) -> Outcome:
        demand = self._context.prospects.demand(job, now_ns)
        outcome = self._place(job, demand, self.planner.mask_of(job.allowed_nodes), now_ns, backfill)
        if outcome.attempt.breach and (promised := backfill.preemptors.get(job.id)):
            # The planner prefers one model, but the place that it was promised may be within its limits only on two.
            there = self._place(job, demand, self.planner.mask_of(promised.forecasts[0].nodes), now_ns, backfill)
            return there if there.admitted else outcome
        return outcome

    def _place(
        self, job: PendingJob, demand: JobDemand, allowed: Mask | None, now_ns: int, backfill: Backfill
    ) -> Outcome:
        context = self._context
        plain = context.fitter.attempt(job.owner, demand, allowed)
        if not plain.placements:
            when_idle = None if self._lacks_only_room(job) else partial(self.idle.ever_if_built, job)
            return Outcome(plain, when_idle=when_idle)
        if not self.queue or demand.shard.adopting:
            return Outcome(plain)
        attempt, yielded_to = plain, list[SetAside]()
        # Within its own reservation, a tenant waits for nobody else's jobs.
        tenant = job.owner.tenant if self._is_on_own_cards(job, plain, now_ns) else None
        for nodes, ahead in Review(context, backfill, now_ns).constraints(job):
            binding = [each for each in ahead if each.binds(job, now_ns) and tenant in (None, each.job.owner.tenant)]
            if not binding and nodes is None:
                return Outcome(plain)
            within = nodes if allowed is None else allowed if nodes is None else allowed & nodes
            attempt = context.beside.attempt(binding, job.owner, demand, within, plain if nodes is None else None)
            if attempt.placements:
                moved = attempt.placements != plain.placements
                return Outcome(as_if_unconfined(attempt, allowed), yielded_to=binding if moved else ())
            yielded_to += binding
        latest_ns = max([now_ns, *(each.start_ns for each in yielded_to if each.start_ns < NEVER)])
        return Outcome(attempt, is_set_aside=True, backfill_ns=latest_ns - now_ns, yielded_to=yielded_to)

    def _lacks_only_room(self, job: PendingJob) -> bool:
        """Then any node that is only busy or out of service would do, and the idle fleet need not be asked."""
        fleet, requests = self.fleet, job.demand.shard.requests
        is_simple = job.demand.nodes == 1 and len(requests) < 2 and not any(each.shared for each in requests)
        has_limits = fleet.power.limits or fleet.fixed_profiles or self.policy.limited(job.owner)
        return is_simple and not has_limits and self.planner.capacity.vendors < 2

    def _is_on_own_cards(self, job: PendingJob, attempt: Attempt, now_ns: int) -> bool:
        own = self.windows.own_cards(job.owner.tenant, now_ns) if self.windows.open else frozenset()
        uuids = {share.uuid for placement in attempt.placements for share in placement.devices}
        return bool(uuids) and uuids <= own


def _are_the_same(before: Holder, after: Holder) -> bool:
    return before.placements is after.placements or tuple(before.placements) == tuple(after.placements)
