"""Which pending job to try next."""

from dataclasses import replace

import numpy as np

from rackwise_scheduler.admission.backfill.reservations import Backfill
from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.fitting.fitter import Attempt
from rackwise_scheduler.admission.jobs import NS_A_UNIT, Owner, PendingJob
from rackwise_scheduler.admission.outcome import Outcome
from rackwise_scheduler.planner import Mask, Spare

_ROWS_COMPARED = 4
_REST_FOR_EACH_NS = 10
_LONGEST_ROUND_NS = 300 * 10**9


class Agenda:
    """Picks the next pending job to try. One failure passes over all that would fail alike, until that could change."""

    def __init__(self, context: Context) -> None:
        self.has_untried = False
        self.is_fresh = False
        """No pending job has been tried since something was freed, or since one came."""
        self.large_job: PendingJob | None = None
        """It takes too long to try at once. The jobs behind it wait until that has been done in slices."""
        self._rests_until_ns: dict[str, int] = {}  # By tenant, after such a job did not fit after all.
        self._failed_at_ns: dict[str, dict[str, int]] = {}  # By tenant, those that have had their try in this round.
        self._owed_a_try: set[str] = set()  # The tenants that had another job passed over in this pass.
        self._yielded_to: list[str] = []  # The jobs whose reservations kept out the one that was tried last.
        self._context = context
        self._changes_seen = -1
        self._rows: list[int] = []

    def wake(self, for_owner: Owner | None = None) -> None:
        """With an owner, the only limits that have eased are its own."""
        self.has_untried = self.is_fresh = True
        queue, limited = self._context.queue, self._context.policy.limited
        # Interactive work counts toward batch work's high-water mark.
        queue.wake(limited(for_owner) + limited(replace(for_owner, batch=True)) if for_owner and queue else None)

    def begin(self) -> None:
        self.is_fresh = False
        changed = self._context.planner.changed_rows(self._changes_seen)
        self._rows = list(range(len(self._context.fleet.nodes)) if changed is None else changed)

    def next_slot(self, now_ns: int, *, verdicts_unknown: bool) -> int | None:
        queue = self._context.queue
        queue.reopen()
        among = queue.columns.live & ~(queue.columns.tried | queue.columns.at_limit)
        if verdicts_unknown:
            among &= ~queue.columns.needs_trust
        if (among & queue.columns.lacks_room).any():
            among &= ~queue.columns.lacks_room | self._might_fit(self._rows)
        # Otherwise every shape that fair share puts before them would be tried, and kept out by them in turn.
        slots, self._yielded_to = map(queue.slot_of.get, self._yielded_to), []
        first = next((slot for slot in slots if slot is not None and among.item(slot)), None)
        return queue.first(among, now_ns) if first is None else first

    def end(self) -> None:
        queue = self._context.queue
        if queue and (untried := queue.columns.lacks_room & ~queue.columns.tried).any():
            # These have yet to be tried on the rows that changed.
            queue.columns.lacks_room[untried & self._might_fit(self._rows)] = False
        self._changes_seen = self._context.planner.position

    def finish_pass(self) -> None:
        """A tenant's round is over once all its large jobs have had a try."""
        self._failed_at_ns = {tenant: each for tenant, each in self._failed_at_ns.items() if tenant in self._owed_a_try}
        self.has_untried, self._owed_a_try = False, set()

    def note_too_long(self, slot: int, now_ns: int) -> None:
        job = self._context.queue.job(slot)
        failed_at_ns = self._failed_at_ns.get(tenant := job.owner.tenant, {}).get(job.id)
        if failed_at_ns is not None and 0 <= now_ns - failed_at_ns < _LONGEST_ROUND_NS:
            self._pass_over_its_group(job)
        elif now_ns < self._rests_until_ns.get(tenant, 0):
            self._owed_a_try.add(tenant)
            self._pass_over_its_group(job)
        else:
            self.large_job = job

    def go_on(self, wasted_units: int, now_ns: int) -> None:
        """The queue spends at most a tenth of its time waiting for large jobs that then do not fit."""
        job, self.large_job = self.large_job, None
        if job and wasted_units and self._context.queue.has(job):
            resting = {tenant: until for tenant, until in self._rests_until_ns.items() if until > now_ns}
            rest_ns = wasted_units * NS_A_UNIT * _REST_FOR_EACH_NS * (len(resting) + 1)
            self._rests_until_ns = resting | {job.owner.tenant: now_ns + rest_ns}
            self._failed_at_ns.setdefault(job.owner.tenant, {})[job.id] = now_ns
            self._pass_over_its_group(job)

    def _pass_over_its_group(self, job: PendingJob) -> None:
        queue = self._context.queue
        alike = queue.group.like(slot := queue.slot_of[job.id]) & queue.running_as_long(slot)
        queue.columns.tried[alike], queue.columns.lacks_room[alike] = True, False

    def pass_over(self, slot: int, outcome: Outcome, backfill: Backfill, now_ns: int) -> None:
        queue, attempt = self._context.queue, outcome.attempt
        job, alike = queue.job(slot), queue.asking_as_much(slot)
        if not outcome.is_set_aside and attempt.lacks_room() and self._lacks_room_as_it_asks(job, attempt):
            queue.columns.lacks_room[alike] = queue.columns.tried[alike] = True
            queue.columns.is_kept_out[alike] = False
            return
        is_timed = self._context.windows.open or self._context.fleet.planned_drains
        if not (outcome.is_set_aside or attempt.breach or is_timed) and self._lacks_power_for_cards(attempt, job):
            alike = queue.asking_as_much(slot, cards_only=True)
        as_bound = np.ones(len(alike), np.bool_)
        if outcome.is_set_aside:
            self._yielded_to = [each.job.id for each in outcome.yielded_to] if backfill.stands(now_ns) else []
            as_bound = (queue.columns.priority <= job.owner.priority) & (queue.columns.longest_ns > outcome.backfill_ns)
            if self._context.policy.guarantees:
                as_bound &= ~queue.within_guarantee() | queue.owner.like(slot)
            as_bound &= ~queue.mask_of(backfill.job_ids())  # These may use what is set aside.
        if (at_limit := self._at_limit(job, outcome, alike)) is not None:
            queue.columns.at_limit[at_limit & as_bound] = True
        if attempt.breach or is_timed:
            alike &= queue.owner.like(slot)
        if is_timed:
            alike &= queue.running_as_long(slot, self._context.prospects.shortest_like(job, now_ns))
        alike &= as_bound
        # In a long queue the reservations stand between reviews, so only a node that changes can let these in.
        is_kept_out = backfill.stands(now_ns) and as_bound.item(slot) and attempt.lacks_room()
        alike[slot] = True
        queue.columns.tried[alike] = True
        queue.columns.lacks_room[alike] = queue.columns.is_kept_out[alike] = is_kept_out

    def _lacks_room_as_it_asks(self, job: PendingJob, failed: Attempt) -> bool:
        """Reservations and drains keep other nodes from each job, so a failure speaks for others only without them."""
        if failed.proposal.shard == job.demand.shard:
            return True
        return not job.allowed_nodes and self._context.planner.capacity.lacks_room(job.demand)

    def _lacks_power_for_cards(self, failed: Attempt, job: PendingJob) -> bool:
        """Then no smaller need of CPU or memory would help."""
        shard = failed.proposal.shard
        if not self._context.fleet.power.limits or not shard.requests or failed.lacks_room():
            return False
        bare = replace(job.demand, shard=replace(shard, cpu_milli=0, host_memory_mib=0))
        if any(request.sole_vendor for request in shard.requests):
            return False  # Another vendor's cards may lack only the CPU.
        return bare.shard == shard or not self._context.planner.place(bare, failed.proposal.allowed).placements

    def _at_limit(self, job: PendingJob, outcome: Outcome, as_much: Mask) -> Mask | None:
        """The jobs that the limit which stopped this one would stop on any hardware."""
        queue = self._context.queue
        if (breach := outcome.attempt.breach) is None:
            return None
        if breach.left_milli is not None:
            too_large: Mask = queue.columns.gpu_milli * queue.columns.nodes > breach.left_milli
            return queue.in_account(breach.account) & too_large
        lasting = None if outcome.is_set_aside else self._context.idle.beside_present_use(job).breach
        return queue.in_account(lasting.account) & as_much if lasting else None

    def _might_fit(self, rows: list[int]) -> Mask:
        """By arithmetic alone, on any of these rows."""
        needs, spare = self._context.queue.columns, self._context.planner.capacity.spare(rows)
        if len(rows) > _ROWS_COMPARED:
            spare = Spare(*(each.max(keepdims=True) for each in spare))
        fits = np.zeros(len(needs.live), np.bool_)
        for at in range(len(spare.gpu_milli)):
            fits |= (
                (needs.gpu_milli <= spare.gpu_milli[at])
                & (needs.whole_cards <= spare.whole_cards[at])
                & (needs.card_milli <= spare.card_milli[at])
                & (needs.cpu_milli <= spare.cpu_milli[at])
                & (needs.host_memory_mib <= spare.host_memory_mib[at])
            )
        return fits
