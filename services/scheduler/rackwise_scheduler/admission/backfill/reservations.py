"""The backfill reservations, as state. Only a review computes them."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace

from rackwise_scheduler.admission.backfill.forecast import Forecast
from rackwise_scheduler.admission.fitting.set_aside import SetAside
from rackwise_scheduler.admission.jobs import NEVER, Account, Holder, PendingJob, Rank, Use
from rackwise_scheduler.admission.queue.pending_jobs import PendingJobs
from rackwise_scheduler.planner import Mask


@dataclass(slots=True, eq=False)
class BackfillReservation:
    """Hardware that is set aside for one pending job. Others may have it only if they are sure to leave in time."""

    job: PendingJob
    since_ns: int
    nominated: Mask | None = None
    """The nodes on which this job comes first. None for a job that has preempted, whose place is fixed."""
    is_partial: bool = False  # Some of the nodes that the job could use are nominated for another.
    stays_first: bool = False  # Part of what the job needs stands idle, so fair share no longer moves it back.
    forecasts: Sequence[Forecast] = ()
    rests_on: object = None  # The forecasts hold for as long as this stays the same,
    fresh_until_ns: int = 0  # and at most until then.
    held_until_ns: int = 0  # Forecasts that were costly stay until then, unless their nodes are lost.
    lends_from_ns: int = 0
    is_evicting: bool = False  # Some of its victims have yet to be told.
    is_within_guarantee: bool = False

    @property
    def rank(self) -> Rank:
        return Rank(self.is_within_guarantee, self.job.owner.priority)


@dataclass(slots=True)
class First:
    """The first pending job within a limit, what it would use, and when there will be room for that."""

    job: PendingJob
    use: Use
    passable_at_ns: int | None = None


@dataclass(slots=True)
class Backfill:
    """Every backfill reservation. A question works on a copy, so that asking changes nobody's place."""

    ranked: list[BackfillReservation] = field(default_factory=list)
    """Those of the jobs that wait for room, the first first."""
    preemptors: dict[str, BackfillReservation] = field(default_factory=dict)
    """By job, those that hold what victims leave."""
    hopeless_until_ns: dict[str, int] = field(default_factory=dict)
    """The jobs for which no forecast was found lately."""
    first_in: dict[Account, str] = field(default_factory=dict)
    """The job for which room is set aside within each limit."""
    first_since: dict[str, int] = field(default_factory=dict)
    """Of those, the ones that stay first, each with a number. The lower number does not yield to the higher."""
    current_until_ns: int = 0
    """Until then, or until anything changes, a decision reads the reservations and needs no review."""
    is_small: bool = True
    """A review is so cheap that every change calls for one. Otherwise a job that starts or ends does not."""
    is_costly: bool = False
    """A review is too long for a decision, which then reads the reservations as they stand."""
    dormant: list[BackfillReservation] = field(default_factory=list)
    """The first few jobs that would have had one, if enough nodes had been in service."""
    dormant_at: object = None
    """The version of the prospects at which that was last so."""
    is_awaited: bool = False
    """A job that may be first has no place yet, after a restart or since its nodes came back. Grants wait for it."""
    firsts: dict[Account, First] = field(default_factory=dict)
    """Unless it is small, what the last review found within each limit."""
    set_aside: list[SetAside] | None = None
    """What the reservations set aside, in order, as it was last read."""

    def copy(self) -> "Backfill":
        return replace(
            self,
            ranked=list(map(copy, self.ranked)),
            dormant=list(map(copy, self.dormant)),
            preemptors={key: copy(each) for key, each in self.preemptors.items()},
            hopeless_until_ns=dict(self.hopeless_until_ns),
            first_in=dict(self.first_in),
            first_since=dict(self.first_since),
            firsts=dict(self.firsts),
        )

    def stands(self, now_ns: int) -> bool:
        """Whether a decision only reads it."""
        return self.is_costly or (not self.is_small and now_ns < self.current_until_ns)

    def become(self, other: "Backfill") -> None:
        for each in fields(self):
            setattr(self, each.name, getattr(other, each.name))

    def catch_up_with(self, reviewed: "Backfill", queue: PendingJobs) -> None:
        """Takes a review that was made on a fork, while jobs came and went here."""
        staying = self.staying_first()
        self.ranked = [each for each in reviewed.ranked if queue.has(each.job) and each.job.id not in self.preemptors]
        for each in self.ranked:
            each.stays_first |= each.job.id in staying
        self.dormant, self.dormant_at = [each for each in reviewed.dormant if queue.has(each.job)], reviewed.dormant_at
        self.hopeless_until_ns = {key: each for key, each in reviewed.hopeless_until_ns.items() if key in queue.slot_of}
        self.first_in = {account: key for account, key in reviewed.first_in.items() if key in queue.slot_of}
        self.first_since = {key: each for key, each in reviewed.first_since.items() if key in queue.slot_of}
        self.firsts = {account: first for account, first in reviewed.firsts.items() if queue.has(first.job)}
        self.is_small, self.is_costly, self.is_awaited = False, True, False
        self.current_until_ns, self.set_aside = reviewed.current_until_ns, None

    def of(self, job_id: str) -> BackfillReservation | None:
        return self.preemptors.get(job_id) or next((each for each in self.ranked if each.job.id == job_id), None)

    def in_order(self) -> list[BackfillReservation]:
        return sorted((*self.preemptors.values(), *self.ranked), key=lambda each: each.rank, reverse=True)

    def promised_beside(self, job: PendingJob) -> list[Use]:
        """What its tenant's other jobs in its pool will use, once their victims have left."""
        whose = job.owner.tenant, job.owner.pool
        others = (each for key, each in self.preemptors.items() if key != job.id)
        return [each.forecasts[0].use for each in others if (each.job.owner.tenant, each.job.owner.pool) == whose]

    def job_ids(self) -> list[str]:
        return [*self.preemptors, *(each.job.id for each in self.ranked), *self.first_in.values()]

    def staying_first(self) -> set[str]:
        staying = (each.job.id for each in (*self.ranked, *self.dormant) if each.stays_first)
        return {*self.preemptors, *self.first_since, *staying}

    def outdate(self) -> None:
        self.current_until_ns = 0
        if not self.is_costly:
            self.set_aside = None

    def outdate_if_small(self) -> None:
        if self.is_small:
            self.outdate()

    def set_preemptor(self, job_id: str, reservation: BackfillReservation | None) -> None:
        if reservation is None:
            del self.preemptors[job_id]
        else:
            self.preemptors[job_id] = reservation
        self.current_until_ns, self.set_aside = 0, None

    def forget(self, job_id: str) -> bool:
        """Says whether anything was set aside for the job."""
        had_some = job_id in self.job_ids()
        self.dormant = [each for each in self.dormant if each.job.id != job_id]
        for by_job in (self.hopeless_until_ns, self.preemptors, self.first_since):
            by_job.pop(job_id, None)
        if had_some:
            self.ranked = [each for each in self.ranked if each.job.id != job_id]
            self.first_in = {account: first for account, first in self.first_in.items() if first != job_id}
            self.firsts = {account: first for account, first in self.firsts.items() if first.job.id != job_id}
            self.current_until_ns, self.set_aside = 0, None
        return had_some

    def restore(self, job: PendingJob, accounts: Iterable[Account]) -> None:
        """After a restart. The job may have preempted, so it lends nothing until that has been looked at again."""
        self.ranked.append(BackfillReservation(job, NEVER, stays_first=True, lends_from_ns=NEVER))
        self.ranked.sort(key=lambda each: -each.job.owner.priority)
        self.is_awaited, self.set_aside = True, None
        for account in accounts:
            self.first_in.setdefault(account, job.id)
        self.keep_first_within_limits(job.id)

    def keep_first_within_limits(self, job_id: str) -> None:
        if job_id in self.first_in.values():
            self.first_since.setdefault(job_id, max(self.first_since.values(), default=0) + 1)

    def note_yielded(self, to: Sequence[SetAside]) -> None:
        """A pending job did not get its best place because of these, so their jobs stay first."""
        for set_aside in to:
            self.keep_first_within_limits(set_aside.job.id)
        ids = {set_aside.job.id for set_aside in to if set_aside.placements}
        for each in self.ranked if ids else ():
            each.stays_first |= each.job.id in ids

    def note_grant(self, holder: Holder) -> None:
        """The new holder may have taken, by its priority, what was set aside."""
        nodes = {placement.node for placement in holder.placements}
        for each in (*self.ranked, *self.preemptors.values()):
            if not each.forecasts or holder.gone_by_ns <= each.forecasts[0].start_ns < NEVER:
                continue
            is_above = Rank(False, holder.owner.priority) > each.rank
            touches = not all(found.nodes.isdisjoint(nodes) for found in each.forecasts)
            if each.nominated is not None and (touches or (is_above and not each.held_until_ns)):
                each.rests_on = None
            elif each.nominated is None and is_above and touches:
                self.set_preemptor(each.job.id, None)
