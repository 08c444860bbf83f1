"""When each pending job should start, if every job before it runs for as long as it may."""

from bisect import insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.jobs import NEVER, Holder, PendingJob, use_of
from rackwise_scheduler.planner import Mask, Transaction

MOST_JOBS = 200
MOST_TRIES = 1000

_DEPARTURE = attrgetter("gone_by_ns")


@dataclass(frozen=True, slots=True)
class Timeline:
    """The expected starts of the jobs at the front of the queue. One that is absent was too far back to be played."""

    start_ns: dict[str, int]
    """NEVER for one that waits for a job without a time limit, or for something else than a job."""


def play(context: Context, jobs: Iterable[PendingJob], now_ns: int) -> Timeline:
    """Plays the queue in order, in a transaction. No job is backfilled, so one may well start sooner."""
    with context.planner.what_if() as transaction:
        player = _Player(context, transaction, now_ns)
        try:
            return Timeline(dict(player.starts(jobs)))
        finally:
            player.put_accounts_back()


class _Player:
    def __init__(self, context: Context, transaction: Transaction, now_ns: int) -> None:
        self._context, self._transaction, self._now_ns = context, transaction, now_ns
        self._leaving = sorted((each for each in context.holders.all() if each.gone_by_ns < NEVER), key=_DEPARTURE)
        self._counted: list[tuple[Holder, int]] = []
        self._freed_ns: dict[object, int] = {}  # By node and by account, the last departure that has been played there.
        self._tries = 0

    def starts(self, jobs: Iterable[PendingJob]) -> Iterator[tuple[str, int]]:
        for job in islice(jobs, MOST_JOBS):
            start_ns = self._start(job)
            if self._tries > MOST_TRIES:
                return
            yield job.id, start_ns

    def put_accounts_back(self) -> None:
        for holder, times in self._counted:
            self._context.pace.spend_anyway()
            self._context.holders.count(holder, -times)

    def _start(self, job: PendingJob) -> int:
        context, gone = self._context, list[Holder]()
        demand, accounts = context.prospects.demand(job, self._now_ns), context.policy.limited(job.owner)
        allowed, helpers = context.planner.mask_of(job.allowed_nodes), None
        while not (placements := context.fitter.attempt(job.owner, demand, allowed).placements):
            self._tries += 1
            helpers = helpers or self._helpers(job, context.prospects.eligible(job, demand).nodes)
            # In growing batches, so that a large job costs few tries.
            if self._tries > MOST_TRIES or not (batch := list(islice(helpers, 1 + len(gone) // 8))):
                for holder in gone:
                    self._move(holder, 1)
                return NEVER
            for holder in batch:
                self._move(holder, -1)
            gone += batch
        self._leave(gone)
        places = (*(placement.node for placement in placements), *accounts)
        start_ns = max(self._now_ns, *map(_DEPARTURE, gone[-1:]), *(self._freed_ns.get(each, 0) for each in places))
        started = Holder(
            job.id, job.owner, placements, use_of(placements), start_ns, min(start_ns + job.longest_ns, NEVER)
        )
        self._move(started, 1)
        if started.gone_by_ns < NEVER:
            insort(self._leaving, started, key=_DEPARTURE)
        return start_ns

    def _helpers(self, job: PendingJob, eligible: Mask) -> Iterator[Holder]:
        """Those whose leaving could make room for it, the soonest first."""
        context, rows = self._context, self._context.fleet.row_of
        accounts, shares_power = set(context.policy.limited(job.owner)), bool(context.fleet.power.limits)
        for holder in context.pace.through(self._leaving, 16):
            is_in_its_way = any(each.node in rows and eligible[rows[each.node]] for each in holder.placements)
            if is_in_its_way or shares_power or not accounts.isdisjoint(holder.owner.accounts):
                yield holder

    def _leave(self, gone: list[Holder]) -> None:
        if left := set(gone):
            self._context.pace.spend(len(self._leaving) // 512)
            self._leaving = [holder for holder in self._leaving if holder not in left]
        for holder in gone:
            for place in (*(each.node for each in holder.placements), *holder.owner.accounts):
                self._freed_ns[place] = max(holder.gone_by_ns, self._freed_ns.get(place, 0))

    def _move(self, holder: Holder, times: int) -> None:
        """Books it, or with -1 takes it away."""
        (self._transaction.book if times > 0 else self._transaction.unbook)(holder.placements)
        self._context.holders.count(holder, times)
        self._counted.append((holder, times))
