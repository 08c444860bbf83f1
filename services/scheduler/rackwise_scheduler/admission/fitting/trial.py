"""Tries one job against the fleet as it would be without some of its holders, and then puts everything back."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from rackwise.facts.domains import is_pdu
from rackwise_scheduler.admission.fitting.fitter import Attempt, Fitter
from rackwise_scheduler.admission.holders import Holders
from rackwise_scheduler.admission.jobs import Account, Holder, Owner, use_of
from rackwise_scheduler.planner import JobDemand, Mask

_MOST_HELPERS = 4096


class Departures(NamedTuple):
    """Holders without whom a job fits, and others that could have helped but were not needed."""

    gone: list[Holder]
    spare: list[Holder]


class Trial:
    """Tries one job without some holders. It is a transaction, which the end of its `with` block rolls back."""

    def __init__(self, fitter: Fitter, holders: Holders, owner: Owner, demand: JobDemand) -> None:
        self.fleet, self.capacity = fitter.planner.fleet, fitter.planner.capacity
        self.holders, self.owner = holders, owner
        # A job neither waits nor evicts for what it only prefers.
        self.demand = replace(demand, prefer_within=()) if demand.prefer_within else demand
        self._fitter, self._transaction = fitter, fitter.planner.what_if()
        self._gone: set[Holder] = set()
        self._has_lowered = False

    def __enter__(self) -> Self:
        self._transaction.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        for holder in self._gone:
            self.fleet.pace.spend_anyway()
            self.holders.count(holder, 1)
        self._transaction.__exit__(*exception)

    def without(self, holders: Iterable[Holder]) -> None:
        before, after = set(self._gone), set(holders)
        self.fleet.pace.spend((len(before) + len(after)) // 256)
        for holder in before - after:
            self._bring_back(holder)
        for holder in after - before:
            self._take_away(holder)
        if before != after:
            self._lower_readings()

    def attempt(self, gone: Iterable[Holder], allowed: Mask) -> Attempt:
        self.without(gone)
        return self._fitter.attempt(self.owner, self.demand, allowed)

    def has_room(self, gone: Iterable[Holder], row: int) -> bool:
        """For one shard, power and limits aside."""
        self.without(gone)
        return self.capacity.has_room(self.demand.shard, row)

    def mask_of(self, rows: Sequence[int]) -> Mask:
        mask = np.zeros(len(self.fleet.nodes), np.bool_)
        mask[list(rows)] = True
        return mask

    def with_helpers(
        self, gone: Collection[Holder], allowed: Mask, may_go: Callable[[Holder], bool], order: Callable[[Holder], Any]
    ) -> Departures | None:
        """Adds holders that use the power or the limit that it lacks, in growing batches, until it fits."""
        gone, spare = list(gone), list[Holder]()
        batch = 1
        while not (attempt := self.attempt(gone, allowed)).placements:
            spare = sorted(
                (each for each in self.helpers(attempt) if each not in self._gone and may_go(each)), key=order
            )
            if not spare or batch > _MOST_HELPERS:
                return None
            gone, spare, batch = gone + spare[:batch], spare[batch:], 2 * batch
        return Departures(gone, spare)

    def needed(self, leavers: Sequence[Holder], others: Sequence[Holder], allowed: Mask) -> list[Holder]:
        """Of leavers without whom it fits, those that its place needs. The first in order are spared first.

        The place is chosen once, so a leaver costs arithmetic, and not a search.
        """
        fleet, limits = self.fleet, self._fitter.limits
        placements = self.attempt([*others, *leavers], allowed).placements
        uuids = {share.uuid for placement in placements for share in placement.devices}
        rows = np.array([fleet.row_of[placement.node] for placement in placements])
        accounts, use, nodes = limits.policy.limited(self.owner), use_of(placements), {each.node for each in placements}

        def leaves_room(holder: Holder) -> bool:
            for node in (fleet.nodes[fleet.row_of[each.node]] for each in holder.placements if each.node in nodes):
                host = fleet.usage.hosts[node.name]
                if host.cpu_milli > node.cpu_milli or host.host_memory_mib > node.host_memory_mib:
                    return False
            has_power = not fleet.power.limits or fleet.power.headrooms_watts(rows).min() >= 0
            return bool(has_power) and limits.breach(accounts, use) is None

        spared = []
        with self._fitter.planner.what_if() as transaction:
            transaction.book(placements)
            for holder in fleet.pace.through(leavers, 8):
                if uuids.isdisjoint(share.uuid for each in holder.placements for share in each.devices):
                    self._bring_back(holder)
                    if leaves_room(holder):
                        spared.append(holder)
                    else:
                        self._take_away(holder)
        self._lower_readings()

        def without_the_first(count: int) -> list[Holder]:
            kept = set(spared[:count])
            return [holder for holder in leavers if holder not in kept]

        def fails(count: int) -> bool:
            return not self.attempt([*others, *without_the_first(count)], allowed).placements

        # A meter can make that arithmetic too hopeful.
        return without_the_first(
            bisect_left(range(1, len(spared)), True, key=fails) if fails(len(spared)) else len(spared)
        )

    def helpers(self, attempt: Attempt) -> list[Holder]:
        """Those that use the limit or the power that a failed attempt lacked."""
        if attempt.breach:
            account = attempt.breach.account
            if not attempt.breach.cause.evicting_could_help:
                return []
            # Interactive work also counts toward the high-water mark.
            at_the_mark = attempt.breach.cause.reason == "BATCH_HARD_CAP"
            interactive = self.holders.in_account(Account("interactive", account.name)) if at_the_mark else []
            return self.holders.in_account(account) + interactive
        power = self.fleet.power
        if attempt.lacks_room() or not power.limits or attempt.proposal.allowed is None:
            return []
        rows = self.fleet.pace.through(np.flatnonzero(attempt.proposal.allowed).tolist(), 4)
        domains = {power.tightest_domain(row) for row in rows}
        # A feed that is the tightest for one node may carry the load of its partners' nodes too.
        domains.update(*(power.feeds.partners(domain) for domain in list(domains) if is_pdu(domain)))
        return self.holders.on_rows({row for domain in domains for row in power.rows_in.get(domain, ())})

    def _take_away(self, holder: Holder) -> None:
        self._gone.add(holder)
        self.holders.count(holder, -1)
        self._transaction.unbook(holder.placements)

    def _bring_back(self, holder: Holder) -> None:
        self._gone.remove(holder)
        self.holders.count(holder, 1)
        self._transaction.book(holder.placements)

    def _lower_readings(self) -> None:
        if self.fleet.has_readings or self._has_lowered:
            self._has_lowered = True
            self._transaction.lower_readings_for([each for holder in self._gone for each in holder.placements])
