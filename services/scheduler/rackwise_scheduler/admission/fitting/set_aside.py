"""How a job is tried beside what is set aside for others, at a cost that the size of those others does not raise."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from rackwise_scheduler.admission.fitting.fitter import Attempt, Fitter
from rackwise_scheduler.admission.fitting.reserved_power import most_watts
from rackwise_scheduler.admission.holders import Accounts
from rackwise_scheduler.admission.jobs import FEW_NODES, NEVER, Account, Owner, PendingJob, Rank, Use
from rackwise_scheduler.planner import Footprint, JobDemand, Mask, Placement

_ROUNDS, _FEW_TO_BOOK = 4, 2
_FOOTPRINTS_KEPT, _TOTALS_KEPT = 256, 32


@dataclass(frozen=True, slots=True, eq=False)
class SetAside:
    """What other jobs must leave for one pending job: places in the fleet, and room in some accounts."""

    job: PendingJob
    placements: Sequence[Placement]
    accounts: Sequence[Account]
    use: Use
    start_ns: int
    """A job that is sure to be gone by then may use it."""
    is_within_guarantee: bool = False

    @property
    def rank(self) -> Rank:
        return Rank(self.is_within_guarantee, self.job.owner.priority)

    def binds(self, job: PendingJob, now_ns: int) -> bool:
        return self.start_ns >= NEVER or now_ns + job.longest_ns > self.start_ns


@dataclass(slots=True)
class _Total:
    """The places of several pending jobs together. The footprint has one value for each placement."""

    placements: list[Placement]
    footprint: Footprint
    rows: frozenset[int] = field(init=False)

    def __post_init__(self) -> None:
        self.rows = frozenset(self.footprint.rows.tolist())


class Beside:
    """Counts what is set aside as booked. Of many places it books only those that matter, and the others' watts."""

    def __init__(self, fitter: Fitter, accounts: Accounts) -> None:
        self._fitter, self._planner, self._accounts = fitter, fitter.planner, accounts
        self._version = -1
        self._footprints: dict[int, tuple[object, Footprint]] = {}  # By the identity of the placements.
        self._totals: dict[tuple[SetAside, ...], _Total] = {}

    @contextmanager
    def everything(self, set_aside: Sequence[SetAside]) -> Iterator[None]:
        with self._in_accounts(set_aside), self._planner.what_if() as transaction:
            transaction.book(placement for each in set_aside for placement in each.placements)
            yield

    @contextmanager
    def on_nodes(self, set_aside: Sequence[SetAside], nodes: Mask) -> Iterator[None]:
        """For a job that is tried only on these nodes."""
        if sum(len(each.placements) for each in set_aside) <= FEW_NODES:
            with self.everything(set_aside):
                yield
            return
        total = self._total(set_aside)
        with self._in_accounts(set_aside), self._booked(total, nodes[total.footprint.rows], with_watts=True):
            yield

    def attempt(
        self,
        set_aside: Sequence[SetAside],
        owner: Owner,
        demand: JobDemand,
        allowed: Mask | None,
        plain: Attempt | None,
    ) -> Attempt:
        """`plain` is where the job would go on those nodes if nothing were set aside, if that is known."""
        if _are_few(set_aside):
            with self.everything(set_aside):
                return self._fitter.attempt(owner, demand, allowed)
        total, limits = self._total(set_aside), self._fitter.limits
        accounts = limits.policy.limited(owner)
        with self._in_accounts([each for each in set_aside if not set(each.accounts).isdisjoint(accounts)]):
            is_clear = plain and not self._rows_met(plain, total) and self._leaves_watts(plain, total, demand)
            if plain and is_clear and not limits.breach(accounts, plain.use()):
                return plain
            open_rows = self._planner.footprints.open_rows(total.footprint, demand.shard)
            return self._round_by_round(total, owner, demand, open_rows if allowed is None else open_rows & allowed)

    def _round_by_round(self, total: _Total, owner: Owner, demand: JobDemand, allowed: Mask) -> Attempt:
        """Each round books what is set aside on the nodes that the last one chose, until a choice meets nothing new."""
        rows, met = total.footprint.rows, set[int]()
        booked, with_watts = np.zeros(len(rows), np.bool_), demand.nodes > 1
        for _ in range(_ROUNDS):
            with self._booked(total, booked, with_watts=with_watts):
                attempt = self._fitter.attempt(owner, demand, allowed)
            new = self._rows_met(attempt, total) - met
            if not attempt.placements:
                return attempt
            if not new and (with_watts or self._leaves_watts(attempt, total, demand)):
                return attempt
            with_watts = with_watts or not new
            met |= new
            booked = np.isin(rows, list(met))
        with self._booked(total, allowed[rows], with_watts=True):
            return self._fitter.attempt(owner, demand, allowed)

    def _rows_met(self, attempt: Attempt, total: _Total) -> set[int]:
        row_of = self._planner.fleet.row_of
        return {row_of[each.node] for each in attempt.placements} & total.rows

    def _leaves_watts(self, attempt: Attempt, total: _Total, demand: JobDemand) -> bool:
        """Whether it surely does. Where that is in doubt, the job is tried with the watts set aside."""
        fleet, footprints = self._planner.fleet, self._planner.footprints
        if not fleet.power.limits:
            return True
        if len(attempt.placements) > 1:
            return False
        rows, watts = total.footprint.rows, footprints.added_watts(total.footprint)
        if demand.reserved_uuids:
            rows, watts = map(
                np.concatenate, zip((rows, watts), footprints.watts_at_limits(demand.reserved_uuids), strict=True)
            )
        (placement,) = attempt.placements
        return most_watts(placement) <= fleet.power.headroom_beside(fleet.row_of[placement.node], rows, watts)

    @contextmanager
    def _booked(self, total: _Total, booked: Mask, *, with_watts: bool) -> Iterator[None]:
        with self._planner.what_if() as transaction:
            if with_watts and self._planner.fleet.power.limits:
                watts = self._planner.footprints.added_watts(total.footprint)
                transaction.set_aside_watts(total.footprint.rows, watts * ~booked)
            transaction.book(map(total.placements.__getitem__, booked.nonzero()[0].tolist()))
            yield

    @contextmanager
    def _in_accounts(self, set_aside: Collection[SetAside]) -> Iterator[None]:
        for each in set_aside:
            self._accounts.add(each.accounts, each.use)
        try:
            yield
        finally:
            for each in set_aside:
                self._accounts.add(each.accounts, each.use, -1)

    def _total(self, set_aside: Iterable[SetAside]) -> _Total:
        if self._version != self._planner.footprints.version or len(self._footprints) >= _FOOTPRINTS_KEPT:
            self._version = self._planner.footprints.version
            self._footprints.clear()
            self._totals.clear()
        key = tuple(each for each in set_aside if each.placements)
        if key not in self._totals:
            if len(self._totals) >= _TOTALS_KEPT:
                self._totals.clear()
            placements = [placement for each in key for placement in each.placements]
            self._totals[key] = _Total(placements, Footprint.joined([self._footprint(each.placements) for each in key]))
        return self._totals[key]

    def _footprint(self, placements: Sequence[Placement]) -> Footprint:
        if id(placements) not in self._footprints:
            self._footprints[id(placements)] = placements, self._planner.footprints.of(placements)
        return self._footprints[id(placements)][1]


def as_if_unconfined(attempt: Attempt, allowed: Mask | None) -> Attempt:
    """So that its explanation does not blame `allowed_nodes` for the nodes that were kept from it."""
    proposal = attempt.proposal
    return attempt if proposal.allowed is allowed else replace(attempt, proposal=replace(proposal, allowed=allowed))


def _are_few(set_aside: Iterable[SetAside]) -> bool:
    return sum(len(each.placements) for each in set_aside) <= _FEW_TO_BOOK
