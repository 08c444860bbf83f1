"""Everything that is booked, and what each account uses. It is the one way in which the fleet gets its bookings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from rackwise_scheduler.admission.jobs import Account, Holder, Use, use_of
from rackwise_scheduler.planner import Numbers, Placement, Planner, twin_of

_NO_USE = Use()


class Accounts:
    """What each account's jobs use now."""

    def __init__(self) -> None:
        self.by_account: dict[Account, Use] = {}

    def fork(self) -> "Accounts":
        fork = Accounts()
        fork.by_account = {account: use.times(1) for account, use in self.by_account.items()}
        return fork

    def of(self, account: Account) -> Use:
        return self.by_account.get(account, _NO_USE)

    def add(self, accounts: Iterable[Account], use: Use, times: int = 1) -> None:
        for account in accounts:
            total = self.by_account.get(account) or self.by_account.setdefault(account, Use())
            total.add(use, times)
            if not total.jobs:
                del self.by_account[account]


class Holders:
    """Every job that has something booked. The planner gets all its lasting bookings from here."""

    def __init__(self, planner: Planner) -> None:
        self.accounts = Accounts()
        self.by_id: dict[str, Holder] = {}
        self.ids_on_node: dict[str, tuple[str, ...]] = {}
        self.staged: dict[str, tuple[Placement, ...]] = {}
        """The placements that the planner has booked already, for a holder that is about to be added."""
        self.leaving: set[str] = set()
        self.idle: frozenset[str] = frozenset()
        """Those that have been idle past their notice, so that any queued job may evict them."""
        self.preemptible: Counter[tuple[str, int]] = Counter()  # By pool and priority.
        self.preemptible_ids: dict[tuple[str, str], set[str]] = {}  # By pool and tenant.
        self._planner, self._fleet = planner, planner.fleet
        self._free_by_ns = np.zeros((0, 0), np.int64)
        self._stale_nodes: set[str] = set()
        self._by_node: dict[str, dict[str, Placement]] = {}  # For the holders that have changed a placement.

    def fork(self, planner: Planner) -> "Holders":
        fork = twin_of(self)
        fork._planner, fork._fleet, fork.accounts, fork._by_node = planner, planner.fleet, self.accounts.fork(), {}
        fork.preemptible_ids = {key: ids.copy() for key, ids in self.preemptible_ids.items()}
        for key in self._by_node:  # Only these change in place.
            holder = self.by_id[key]
            fork.by_id[key] = replace(holder, placements=tuple(holder.placements), use=_own(holder.use))
        return fork

    def replace(self, holder_id: str, after: Holder | None) -> Holder | None:
        """Gives the holder as it was. Placements that are the very same as before stay booked."""
        before = self.by_id.pop(holder_id, None)
        stays = bool(before and after and before.placements is after.placements)
        if before is not None:
            self._note(before, -1)
        if before is not None and not stays:
            self._by_node.pop(holder_id, None)
            for placement in before.placements:
                self._leave(placement.node, holder_id)
                self._planner.update.unbook(placement)
        if after is not None:
            self.by_id[holder_id], is_booked = after, self.staged.pop(holder_id, None) is after.placements
            self._note(after, 1)
            for placement in () if stays else after.placements:
                self.ids_on_node[placement.node] = (*self.ids_on_node.get(placement.node, ()), holder_id)
                if not is_booked:
                    self._planner.update.book(placement)
        return before

    def replace_placement(self, holder_id: str, node: str, after: Placement | None) -> None:
        """Changes, frees or books again what a holder has on one node, at a cost that its other nodes do not raise."""
        holder = self.by_id[holder_id]
        if (placements := self._by_node.get(holder_id)) is None:
            placements = self._by_node[holder_id] = {each.node: each for each in holder.placements}
            self.by_id[holder_id] = holder = replace(holder, placements=placements.values(), use=_own(holder.use))
        for placement, times in ((placements.get(node), -1), (after, 1)):
            if placement is not None:
                (self._planner.update.book if times > 0 else self._planner.update.unbook)(placement)
                if holder.use:
                    holder.use.add(part := replace(use_of([placement]), jobs=0), times)
                    self.accounts.add(holder.owner.accounts, part, times)
        if after is None:
            del placements[node]
            self._leave(node, holder_id)
        else:
            if node not in placements:
                self.ids_on_node[node] = (*self.ids_on_node.get(node, ()), holder_id)
            placements[node] = after
        holder.forget(node)
        self._stale_nodes.add(node)

    def count(self, holder: Holder, times: int) -> None:
        """Adds its use to its accounts, or with -1 takes it off them."""
        if holder.use:
            self.accounts.add(holder.owner.accounts, holder.use, times)

    def on_rows(self, rows: Iterable[int]) -> list[Holder]:
        nodes = self._fleet.nodes
        ids = {
            each for row in self._planner.pace.through(rows, 8) for each in self.ids_on_node.get(nodes[row].name, ())
        }
        self._planner.pace.spend(len(ids) // 8)  # Its callers sort and filter them too.
        return [self.by_id[each] for each in sorted(ids)]

    def in_account(self, account: Account) -> list[Holder]:
        return [holder for holder in self.all() if holder.use and account in holder.owner.accounts]

    def all(self) -> Iterator[Holder]:
        return self._planner.pace.through(self.by_id.values(), 64)

    def free_by_ns(self) -> Numbers:
        """For each slot of the fleet, when its last holder must be gone; 0 for an idle card. One more column, at
        the end, has the same for the whole node."""
        fleet = self._fleet
        rows, slots = len(fleet.nodes), self._planner.capacity.slots
        if len(self._free_by_ns) < rows or self._free_by_ns.shape[1] != slots + 1:
            self._free_by_ns = np.zeros((rows + rows // 2, slots + 1), np.int64)
            self._stale_nodes.update(self.ids_on_node)
        for name in list(filter(fleet.row_of.__contains__, self._stale_nodes)):
            self._planner.pace.spend()
            self._free_by_ns[fleet.row_of[name]] = self._free_by_on(name)
            self._stale_nodes.remove(name)
        return self._free_by_ns[: len(fleet.nodes)]

    def note_node(self, name: str) -> None:
        """Its cards may have changed places."""
        self._stale_nodes.add(name)

    def _note(self, holder: Holder, times: int) -> None:
        for placement in holder.placements:
            self._stale_nodes.add(placement.node)
        if holder.leaving:
            (self.leaving.add if times > 0 else self.leaving.remove)(holder.id)
        elif holder.owner.preemptible:
            key = holder.owner.pool, holder.owner.priority
            if count := self.preemptible.pop(key, 0) + times:
                self.preemptible[key] = count
            ids = self.preemptible_ids.setdefault(whose := (holder.owner.pool, holder.owner.tenant), set())
            (ids.add if times > 0 else ids.remove)(holder.id)
            if not ids:
                del self.preemptible_ids[whose]
        self.count(holder, times)

    def _leave(self, node: str, holder_id: str) -> None:
        self.ids_on_node[node] = tuple(each for each in self.ids_on_node[node] if each != holder_id)

    def _free_by_on(self, name: str) -> list[int]:
        times_ns = [0] * self._free_by_ns.shape[1]
        for holder in map(self.by_id.__getitem__, self.ids_on_node.get(name, ())):
            times_ns[-1] = max(times_ns[-1], holder.gone_by_ns)
            for share in holder.on(name).devices:
                if place := self._fleet.slot_of.get(share.uuid):
                    times_ns[place[1]] = max(times_ns[place[1]], holder.gone_by_ns)
        return times_ns


def _own(use: Use | None) -> Use | None:
    return use and use.times(1)
