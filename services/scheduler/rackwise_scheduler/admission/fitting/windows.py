"""Reservations in time: which cards a job must keep off, who must leave them, and which a new one can have."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackwise_scheduler.admission.fitting.calendar import Calendar, Window
from rackwise_scheduler.admission.fitting.reserved_power import Reserved, ReservedPower
from rackwise_scheduler.admission.holders import Holders
from rackwise_scheduler.admission.jobs import NEVER, Holder, PendingJob
from rackwise_scheduler.admission.limits.policy import NO_TENANT_TERMS, Policy
from rackwise_scheduler.planner import Fence, Mask, Planner


class Overstayer(NamedTuple):
    """A job that must make way for a reservation: when it is told to stop, and when it must be gone."""

    holder: Holder
    stop_at_ns: int
    gone_by_ns: int


class Windows:
    """The operators' reservations that have not ended, and what they mean for other tenants' jobs."""

    def __init__(self, planner: Planner, holders: Holders, policy: Policy, power: ReservedPower, lead_ns: int) -> None:
        self.open = Calendar()
        self._planner, self._fleet = planner, planner.fleet
        self._holders, self._policy, self._power = holders, policy, power
        self._lead_ns = lead_ns  # Borrowers are gone this long before the start, so that their cards can be reset.

    def own_cards(self, tenant: str, now_ns: int) -> frozenset[str]:
        def find() -> frozenset[str]:
            current = [each.uuids for each in self.open.values() if each.tenant == tenant and _covers(each, now_ns)]
            return current[0] if len(current) == 1 else frozenset().union(*current)

        return self.open.recall(("own",), tenant, now_ns, find)

    def next_lender(self, job: PendingJob, uuids: Iterable[str], now_ns: int) -> Window | None:
        """The first reservation that the job would be evicted for, on these cards."""
        lenders = (
            each
            for each in self.open.on_cards(uuids)
            if each.tenant != job.owner.tenant and now_ns < each.start_ns - self._lead_ns < now_ns + job.longest_ns
        )
        return min(lenders, key=lambda each: each.start_ns, default=None)

    def fences(self, job: PendingJob, start_ns: int) -> tuple[Fence, ...]:
        """A borrower must end in time, or be one that can be evicted in time."""
        owner, begun_by = job.owner, self.open.begun_by
        too_near = begun_by(start_ns + owner.grace_ns + self._lead_ns)
        terms = "fences", owner.pool, owner.preemptible, too_near, self._met_by(job, start_ns)
        return self.open.recall(terms, owner.tenant, start_ns, lambda: tuple(self._fences(job, start_ns)))

    def with_watts_kept(self, job: PendingJob, start_ns: int) -> Reserved:
        """The cards whose watts the job must leave, since it may still be running when they are needed."""

        def find() -> Reserved:
            gone_by_ns = start_ns + job.longest_ns + self._lead_ns
            return tuple(
                each.uuids
                for each in self.open.values()
                if each.tenant != job.owner.tenant and start_ns < each.end_ns and each.start_ns < gone_by_ns
            )

        return self.open.recall(("watts", self._met_by(job, start_ns)), job.owner.tenant, start_ns, find)

    def last_met_ns(self, job: PendingJob, start_ns: int) -> int:
        """When the last reservation that the job would meet needs its cards; 0 if it meets none."""
        count = self._met_by(job, start_ns)
        return self.open.start_ns(count - 1) - self._lead_ns if count else 0

    def _met_by(self, job: PendingJob, start_ns: int) -> int:
        """How many reservations need their cards before the job is sure to be gone."""
        return self.open.begun_by(start_ns + job.longest_ns + self._lead_ns - 1)

    def _fences(self, job: PendingJob, start_ns: int) -> Iterator[Fence]:
        owner, own = job.owner, self.own_cards(job.owner.tenant, start_ns)
        for window in self.open.values():
            free_ns = window.start_ns - self._lead_ns
            in_time = start_ns + job.longest_ns <= free_ns
            if window.tenant == owner.tenant or window.pool != owner.pool or window.end_ns <= start_ns or in_time:
                continue
            if start_ns + owner.grace_ns >= free_ns:
                yield window.fence
            elif not owner.preemptible and own.isdisjoint(window.uuids):
                yield window.fence_of_a_loan
            elif not owner.preemptible and (uuids := window.uuids - own):
                yield window.fence_of_a_loan._replace(uuids=uuids)

    def overstaying(self, window: Window) -> Iterator[Overstayer]:
        """Each other tenant's job that would still be on its cards."""
        free_ns, slot_of = window.start_ns - self._lead_ns, self._fleet.slot_of
        for holder in self._holders.on_rows({slot_of[uuid][0] for uuid in window.uuids if uuid in slot_of}):
            is_in_the_way = holder.use and holder.owner.tenant != window.tenant and holder.gone_by_ns > free_ns
            if is_in_the_way and not window.uuids.isdisjoint(_uuids_of(holder)):
                yield Overstayer(holder, free_ns - holder.owner.grace_ns, free_ns)

    def choose(self, window: Window, count: int, now_ns: int, near: Iterable[str] | None = None) -> list[str]:
        """Up to `count` more cards for it. Whole nodes come first, and the rest from the node that fits it best.

        With some cards as `near`, it looks only at their nodes.
        """
        slot_of = self._fleet.slot_of
        rows = None if near is None else sorted({slot_of[uuid][0] for uuid in near if uuid in slot_of})
        others = [each for each in self.open.values() if each.end_ns > now_ns]
        overlapping = [each for each in others if each.start_ns < window.end_ns and window.start_ns < each.end_ns]
        taken = window.uuids.union(*(each.uuids for each in overlapping))
        reserved_at_other_times = frozenset().union(*(each.uuids for each in others))
        by_node = [
            # Idle cards first. Then those that other reservations use, which leaves more free for a long one.
            sorted(cards, key=lambda uuid: (uuid in self._fleet.usage.shares, uuid not in reserved_at_other_times))
            for cards in self._free_on_time(window, taken, now_ns, rows)
        ]
        by_node.sort(key=lambda cards: (-len(cards), -len(reserved_at_other_times.intersection(cards))))
        undrained = [cards for cards in by_node if not self._is_drained_before(cards[0], window.end_ns)]
        reserved = reserved_at_other_times.difference(self._replaced(window))
        chosen = self._with_power(undrained, count, reserved)
        if len(chosen) < count and len(undrained) < len(by_node):
            chosen = self._with_power(by_node, count, reserved)
        if len(chosen) < count and by_node and self._fleet.power.limits:
            free_ns = max(window.start_ns - self._lead_ns, now_ns)
            with self._planner.what_if() as transaction:
                leavers = (holder for holder in self._holders.all() if holder.gone_by_ns <= free_ns)
                transaction.unbook(placement for holder in leavers for placement in holder.placements)
                chosen = self._with_power(by_node, count, reserved)
        return chosen

    def _with_power(self, by_node: Sequence[list[str]], count: int, reserved: frozenset[str]) -> list[str]:
        """Beside the cards of every other reservation, since a job may outlast the one that it started in."""

        def powered(cards: list[str]) -> list[str]:
            self._planner.pace.spend()
            new = [uuid for uuid in cards if uuid not in reserved]
            lacking = new[power.most_powered(new) :]
            return [uuid for uuid in cards if uuid not in lacking]

        power, chosen, sought = self._power, list[str](), 0
        with power.set_aside((reserved,)), self._planner.what_if() as transaction:
            for index, cards in enumerate(by_node):
                if len(chosen) == count:
                    break
                if (missing := count - len(chosen)) != sought and len(cards) >= missing:
                    sought, enough = (
                        missing,
                        sorted((each for each in by_node[index:] if len(each) >= missing), key=len),
                    )
                    if last := next((found for each in enough if len(found := powered(each)) >= missing), None):
                        return chosen + last[:missing]
                chosen += (taken := powered(cards)[:missing])
                transaction.book(power.stand_ins(uuid for uuid in taken if uuid not in reserved))
        return chosen

    def _is_drained_before(self, uuid: str, time_ns: int) -> bool:
        drain = self._fleet.next_drain(self._fleet.slot_of[uuid][0])
        return drain is not None and drain.start_ns < time_ns

    def _replaced(self, window: Window) -> list[str]:
        """Its lost cards give up their watts to those that take their place."""
        return self.lost(window) if window.uuids and self._fleet.power.limits else []

    def lost(self, window: Window) -> list[str]:
        """Out of service, or held by work that cannot be made to leave."""
        fleet, holders, usable = self._fleet, self._holders, self._usable(window)
        stuck = (holder for each in holders.leaving if (holder := holders.by_id[each]).gone_by_ns >= NEVER)
        occupied = {uuid for holder in stuck for uuid in _uuids_of(holder)}

        def is_lost(uuid: str) -> bool:
            if (device := fleet.device(uuid)) is None or not usable[fleet.slot_of[uuid]] or uuid in occupied:
                return True
            return bool(device.foreign_processes) and not self.is_in_use_by(window.tenant, uuid)

        return sorted(filter(is_lost, window.uuids))

    def is_in_use_by(self, tenant: str, uuid: str) -> bool:
        on_its_node = self._holders.on_rows([self._fleet.slot_of[uuid][0]]) if uuid in self._fleet.slot_of else ()
        return any(each.use and each.owner.tenant == tenant and uuid in _uuids_of(each) for each in on_its_node)

    def _usable(self, window: Window) -> Mask:
        terms = self._policy.tenants.get(window.tenant, NO_TENANT_TERMS)
        usable = self._planner.capacity.cards_in_service(window.pool, window.model, terms.sites)
        return usable & (not terms.pools or window.pool in terms.pools)

    def _free_on_time(
        self, window: Window, taken: frozenset[str], now_ns: int, rows: list[int] | None
    ) -> Iterator[list[str]]:
        usable, free_ns = self._usable(window), max(window.start_ns - self._lead_ns, now_ns)
        if rows is None:
            rows = np.flatnonzero(usable.any(axis=1)).tolist()
        self._planner.pace.expect(len(rows))
        for row in self._planner.pace.through(rows, 1):
            staying = {
                uuid
                for holder in self._holders.on_rows([row])
                if (holder.owner.tenant != window.tenant or not holder.use)
                and _earliest_exit_ns(holder, now_ns) > free_ns
                for uuid in (share.uuid for share in holder.on(self._fleet.nodes[row].name).devices)
            }
            devices = [device for device, ok in zip(self._fleet.nodes[row].devices, usable[row], strict=False) if ok]
            cards = [each.uuid for each in devices if not each.foreign_processes and each.uuid not in taken]
            if cards := [uuid for uuid in cards if uuid not in staying]:
                yield cards


def _covers(window: Window, time_ns: int) -> bool:
    return window.start_ns <= time_ns < window.end_ns


def _earliest_exit_ns(holder: Holder, now_ns: int) -> int:
    return min(holder.gone_by_ns, now_ns + holder.owner.grace_ns if holder.owner.preemptible and holder.use else NEVER)


def _uuids_of(holder: Holder) -> Iterator[str]:
    return (share.uuid for placement in holder.placements for share in placement.devices)
