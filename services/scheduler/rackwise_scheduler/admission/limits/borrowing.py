"""How each tenant stands to its guarantee: what is left of it, and what it holds above it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

from rackwise.facts.gpu_models import model_matches
from rackwise_scheduler.admission.holders import Accounts
from rackwise_scheduler.admission.jobs import Account, Owner, PendingJob, Use
from rackwise_scheduler.admission.limits.guarantees import ANY_MODEL
from rackwise_scheduler.admission.limits.needs import Need, Shares, shard_need, shares_of
from rackwise_scheduler.admission.limits.policy import Policy
from rackwise_scheduler.planner import Capacity


class Draw(NamedTuple):
    """Which guarantee a pending job would draw on. Jobs that agree in this differ only in how much they need."""

    tenant: str
    pool: str
    models: frozenset[str]  # As the job names them. Empty means any.


class Standing(NamedTuple):
    """What a tenant holds of one part of a pool, beside its guarantee there."""

    pool: str
    part: str
    guaranteed_milli: int
    held_milli: int

    @property
    def borrowed_milli(self) -> int:
        return max(self.held_milli - self.guaranteed_milli, 0)


def draw_of(job: PendingJob) -> Draw | None:
    """None for a job without GPUs, or without a guarantee."""
    requests = job.demand.shard.requests
    if not (job.owner.guaranteed and requests):
        return None
    named = [name for request in requests for name in request.models] if all(each.models for each in requests) else ()
    return Draw(job.owner.tenant, job.owner.pool, frozenset(named))


@dataclass(frozen=True, slots=True)
class Borrowing:
    """Holds what each account uses now against the guarantees."""

    policy: Policy
    accounts: Accounts
    capacity: Capacity

    def standings(self, tenant: str) -> Iterator[Standing]:
        for pool, guarantees in sorted(self.policy.guarantees.items()):
            held = guarantees.parts(self.accounts.of(Account("guarantee", tenant, pool=pool)))
            for part in sorted({*held, *guarantees.by_tenant.get(tenant, ())}):
                yield Standing(pool, part, guarantees.of(tenant, part), held[part])

    def room(self, draw: Draw, promised: Iterable[Use] = ()) -> dict[str, int]:
        """What is left of the guarantee in each part that the job could go to. It is negative for a borrower."""
        if (guarantees := self.policy.guarantees.get(draw.pool)) is None:
            return {}
        used = guarantees.parts(self.accounts.of(Account("guarantee", draw.tenant, pool=draw.pool)))
        for use in promised:
            used += guarantees.parts(use)
        parts = {
            guarantees.part_of(model)
            for model in (self.capacity.cards_by_model(draw.pool) if guarantees.is_by_model else [ANY_MODEL])
            if not (model and draw.models) or any(model_matches(name, model) for name in draw.models)
        }
        return {part: guarantees.of(draw.tenant, part) - used[part] for part in parts}

    def need(self, job: PendingJob) -> Need:
        whole_milli, shares = job.demand.shard.least_gpu_milli, shares_of(job)
        return (self.shard_need(shares) if shares else Need(whole_milli, whole_milli)).times(job.demand.nodes)

    def shard_need(self, shares: Shares) -> Need:
        return shard_need(shares, self.capacity.kinds_in(shares.pool))

    def is_within(self, job: PendingJob, promised: Iterable[Use] = (), kept_milli: int = 0) -> bool:
        """Whether its guarantee has room for it, whichever model it gets, and for so much more."""
        draw, need_milli = draw_of(job), self.need(job).most_milli
        room = self.room(draw, promised) if draw and need_milli else {}
        return bool(room) and need_milli + kept_milli <= min(room.values())

    def borrowers(self, pool: str) -> Set[str]:
        return self.over(pool, ()).keys()

    def over(self, pool: str, leaving: Iterable[tuple[Owner, Use]]) -> dict[str, Counter[str]]:
        """By tenant and part, what each borrower will hold above its guarantee once these have left."""
        if (guarantees := self.policy.guarantees.get(pool)) is None:
            return {}
        held = {
            account.name: guarantees.parts(use)
            for account, use in self.accounts.by_account.items()
            if account.pool == pool and account.kind == "guarantee"
        }
        for owner, use in leaving:
            if Account("guarantee", owner.tenant, pool=pool) in owner.accounts:
                held[owner.tenant] -= guarantees.parts(use)
        over = {tenant: parts - Counter(guarantees.by_tenant.get(tenant, {})) for tenant, parts in held.items()}
        return {tenant: parts for tenant, parts in over.items() if parts}
