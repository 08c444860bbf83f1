"""Within each quota and reserve, room is set aside for the first job that waits, or small jobs would starve it."""

from collections.abc import Container
from dataclasses import dataclass

from rackwise_scheduler.admission.backfill.reservations import Backfill, First
from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.fitting.set_aside import SetAside
from rackwise_scheduler.admission.jobs import NEVER, Account, Holder, PendingJob, Rank, Use
from rackwise_scheduler.planner import Mask

_JOBS_EXAMINED = 32
_HOLDERS_A_UNIT = 16


@dataclass(frozen=True, slots=True)
class WithinLimits:
    """The part of a review that finds the first job in each limited account, and the room that it needs there."""

    context: Context
    backfill: Backfill
    now_ns: int

    def set_aside(
        self, job: PendingJob, *, yields_to_equals: bool, others: Container[str], rank: Rank
    ) -> list[SetAside]:
        """What the job must leave room for. The `others` have hardware set aside, which includes their limits."""
        find = self.backfill.firsts.get if self.backfill.stands(self.now_ns) else self._first_in
        firsts = {account: find(account) for account in self.context.policy.limited(job.owner)}
        found, since = [], self.backfill.first_since
        for account, first in firsts.items():
            if first is None or first.job.id == job.id or first.job.id in others:
                continue
            if rank.is_within_guarantee and first.job.owner.tenant != job.owner.tenant:
                continue
            lead = first.job.owner.priority - job.owner.priority
            is_earlier = since.get(first.job.id, NEVER) <= since.get(job.id, NEVER)
            if lead > 0 or (lead == 0 and yields_to_equals and is_earlier):
                if job.longest_ns < NEVER and first.passable_at_ns is None:
                    first.passable_at_ns = self._passable_at_ns(account, first.use)
                start_ns = NEVER if first.passable_at_ns is None else first.passable_at_ns
                found.append(SetAside(first.job, (), [account], first.use, start_ns))
        return found

    def expect_survey(self) -> None:
        """Gives up at once if it would be too long, and not after the rest of a review."""
        if self._accounts():
            self.context.pace.expect(len(self.context.holders.by_id) // _HOLDERS_A_UNIT)

    def survey(self) -> None:
        """Finds the first job within every limit, so that decisions need not."""
        context, firsts, accounts = self.context, dict[Account, First](), self._accounts()
        leaving: dict[Account, list[Holder]] = {account: [] for account in accounts}
        for holder in context.pace.through(context.holders.by_id.values(), _HOLDERS_A_UNIT) if accounts else ():
            for account in holder.owner.accounts if holder.use and holder.gone_by_ns < NEVER else ():
                if account in leaving:
                    leaving[account].append(holder)
        for account in accounts:
            if first := self._first_in(account):
                first.passable_at_ns = self._passable_at_ns(account, first.use, leaving[account])
                firsts[account] = first
        self.backfill.firsts = firsts

    def _accounts(self) -> dict[Account, None]:
        owners = self.context.pace.through(self.context.queue.owner.counts(), 8)
        return dict.fromkeys(account for owner in owners for account in self.context.policy.limited(owner))

    def _first_in(self, account: Account) -> First | None:
        backfill, queue = self.backfill, self.context.queue
        members, before, found = queue.in_account(account), backfill.first_in.pop(account, ""), None
        if before in backfill.first_since:
            slot = queue.slot_of[before]
            ahead = members & (queue.columns.priority > queue.columns.priority[slot])
            ahead[slot] = True
            found = self._first_able(account, ahead)
        if found := found or self._first_able(account, members):
            backfill.first_in[account] = found.job.id
            if (breach := self.context.limits.breach([account], found.use)) and breach.shortfall.have:
                backfill.keep_first_within_limits(found.job.id)
        if before not in backfill.first_in.values():
            backfill.first_since.pop(before, None)
        return found

    def _first_able(self, account: Account, among: Mask) -> First | None:
        """Nothing is set aside for a job that could not use it: one without nodes, or that a narrower limit stops."""
        context, queue = self.context, self.context.queue
        for _ in range(_JOBS_EXAMINED):
            # Small jobs are the likelier to be within a guarantee, and would always come first.
            if (slot := queue.first(among, self.now_ns, heeds_guarantees=False)) is None:
                break
            job = queue.job(slot)
            if not (ever := context.idle.ever(job)).placements or context.prospects.of(job, self.now_ns) is None:
                among &= ~queue.group.like(slot)
                continue
            accounts, use = context.policy.limited(job.owner), ever.use()
            if breach := context.limits.breach(accounts[: accounts.index(account)], use):
                among &= ~queue.in_account(breach.account)
            elif job.owner.external and context.policy.owner_is_busy(job.owner.pool):
                among &= ~queue.in_account(Account("external", job.owner.pool))
            else:
                return First(job, use)
        return None

    def _passable_at_ns(self, account: Account, need: Use, leaving: list[Holder] | None = None) -> int:
        limits, holders, gone, time_ns = self.context.limits, self.context.holders, Use(), 0
        if limits.breach([account], need) is None:
            return 0
        in_order = sorted(holders.in_account(account) if leaving is None else leaving, key=lambda each: each.gone_by_ns)
        try:
            for holder in self.context.pace.through(in_order, 2):
                if time_ns >= NEVER or limits.breach([account], need) is None:
                    return time_ns
                assert holder.use
                holders.accounts.add([account], holder.use, -1)
                gone.add(holder.use)
                time_ns = holder.gone_by_ns
            return NEVER if limits.breach([account], need) else time_ns
        finally:
            holders.accounts.add([account], gone)
