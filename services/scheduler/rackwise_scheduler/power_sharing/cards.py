"""The cards that share power, as arrays that follow the fleet's bookings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackwise_scheduler.admission import Admission
from rackwise_scheduler.planner import DeviceFacts, Indexes, Mask, Numbers, Reals, floor_of, shares_power

NOWHERE = -1
_LOWEST_PRIORITY = -(1 << 40)
_ROWS_A_STEP = 32


class User(NamedTuple):
    """A job on a card."""

    allocation_id: str
    gpu_milli: int
    model: str


class Cards:
    """One entry for each card that shares power, or ever has. Only those that are `active` count."""

    # What the fleet says.
    row: Numbers
    least: Numbers  # Never gone under: the card's minimum, or its job's own.
    floor: Numbers
    ceiling: Numbers
    counted: Numbers  # What the planner's ledger has for it.
    group: Numbers  # A job's whole cards have one, and any other card its own.
    priority: Numbers
    active: Mask
    held: Mask
    leaving: Mask  # It no longer shares power, and waits to get its own limit back.
    unreachable: Mask
    unsettled: Mask  # Its job or its terms have changed, and its limit has not yet followed.
    # What its node has been told, and has answered.
    ordered: Numbers
    booked: Numbers  # The most that its limit can be. It falls only with a confirmation.
    ordered_in: Numbers  # The sequence number of the first order that has its present limit.
    changed_at: Reals
    awaited_since: Reals
    confirmed: Mask  # Since this scheduler began to lead.
    known: Mask  # Some scheduler has limited it.
    failed: Mask
    tolerated: Mask
    stuck_at: Numbers  # What the planner was told cannot be taken back; 0 if nothing.
    above_floor_at: Reals
    # What it uses.
    wants_all: Mask
    wants_all_until: Reals
    hold_seconds: Reals
    idle_since: Reals
    recent_limit: Numbers  # The lowest that it has had lately, under which its newest reading may have been taken.
    recent_limit_until: Reals
    held_back: Mask
    held_back_seconds: Reals

    def __init__(self, admission: Admission) -> None:
        self.uuids: list[str] = []
        self.index_of: dict[str, int] = {}
        self.users: list[tuple[User, ...]] = []
        self.on_row: dict[int, set[int]] = {}
        self.left_rows: set[int] = set()
        """Those that have lost a card, until the controller takes them."""
        self.version = 0
        """It moves when a card comes, goes, or moves to another node."""
        self._planner, self._fleet, self._holders = admission.planner, admission.fleet, admission.holders
        self._position = -1
        self._stale_rows: set[int] = set()
        self._group_of: dict[str, int] = {}
        self._groups_made = 0
        types = {Numbers: np.int64, Mask: np.bool_, Reals: np.float64}
        for name, kind in Cards.__annotations__.items():
            setattr(self, name, np.zeros(0, types[kind]))

    def indexes(self) -> Indexes:
        return self.active.nonzero()[0]

    def add(self, uuid: str) -> int:
        """Until its node says otherwise, it may have any limit."""
        if (index := self.index_of.get(uuid)) is None:
            index = self.index_of[uuid] = len(self.uuids)
            self.uuids.append(uuid)
            self.users.append(())
            if index == len(self.row):
                for name in Cards.__annotations__:
                    setattr(self, name, np.pad(getattr(self, name), (0, index + 64)))
        if not self.active[index]:
            for name in Cards.__annotations__:
                getattr(self, name)[index] = 0
            self.active[index], self.row[index], self.users[index] = True, NOWHERE, ()
            if place := self._fleet.slot_of.get(uuid):
                self._stale_rows.add(place[0])
        return index

    def remove(self, index: int) -> None:
        self._move(index, NOWHERE)
        self.active[index] = False

    def refresh(self) -> Iterator[list[tuple[int, tuple[User, ...]]]]:
        """Reads the nodes that have changed, a few in each step, until none is left.

        Each step gives the cards whose jobs have changed, with their former jobs.
        """
        again: set[int] = set()
        while self._note_changes():
            changed: list[tuple[int, tuple[User, ...]]] = []
            for _ in range(min(len(self._stale_rows), _ROWS_A_STEP)):
                if not self._refresh_row(row := self._stale_rows.pop(), changed):
                    again.add(row)
            yield changed
        self._stale_rows = again

    def _note_changes(self) -> bool:
        changed, self._position = self._planner.changed_rows(self._position), self._planner.position
        self._stale_rows.update(range(len(self._fleet.nodes)) if changed is None else changed)
        return bool(self._stale_rows)

    def _refresh_row(self, row: int, changed: list[tuple[int, tuple[User, ...]]]) -> bool:
        """False while a large job is being booked there, since it is nobody's yet."""
        fleet, node = self._fleet, self._fleet.nodes[row]
        left, is_whole = set(self.on_row.get(row, ())), True
        is_off = node.retired and node.name not in fleet.usage.hosts
        jobs: dict[str, list[tuple[User, int]]] | None = None
        for slot, device in enumerate(() if is_off else node.devices):
            shares, index = fleet.usage.shares.get(device.uuid, ()), self.index_of.get(device.uuid, NOWHERE)
            can_cap = device.least_power_watts and device.power_limit_watts and not (device.retired and not shares)
            is_ours = shares_power(device, shares) or (index != NOWHERE and self.active[index])
            if not (can_cap and is_ours and fleet.slot_of.get(device.uuid) == (row, slot)):
                continue
            left.discard(index := self.add(device.uuid))
            self._stale_rows.discard(row)
            self._move(index, row)
            jobs = self._jobs_on(node.name) if jobs is None else jobs
            users = jobs.get(device.uuid, [])
            is_whole &= len(users) == len(shares)
            if (now := tuple(user for user, _ in users)) != self.users[index]:
                changed.append((index, self.users[index]))
                self.users[index], self.unsettled[index] = now, True
            self._set_terms(index, device, has_job=bool(users))
            self.priority[index] = max((priority for _, priority in users), default=_LOWEST_PRIORITY)
            self.group[index] = self._group(now[0].allocation_id) if now and not shares[0].shared else -1 - index
            self.unreachable[index] = node.silent or device.missing
        for index in left:
            self._move(index, NOWHERE)
        return is_whole

    def _set_terms(self, index: int, device: DeviceFacts, *, has_job: bool) -> None:
        shares = self._fleet.usage.shares.get(device.uuid, ())
        is_held, is_leaving = has_job or bool(device.foreign_processes), not shares_power(device, shares)
        least = floor = ceiling = device.within_range(0)
        if is_held:
            own_watts = device.power_limit_watts or 0
            ceiling = device.within_range(min((each.cap_watts or own_watts for each in shares), default=own_watts))
            least = min(device.within_range(max((each.own_floor_watts for each in shares), default=0)), ceiling)
            floor = ceiling if is_leaving else min(floor_of(device, shares), ceiling)
        if (least, floor, ceiling) != (self.least[index], self.floor[index], self.ceiling[index]):
            self.least[index], self.floor[index], self.ceiling[index] = least, floor, ceiling
            self.unsettled[index] = True
        self.held[index], self.leaving[index] = is_held, is_leaving
        self.counted[index] = self._fleet.draw.booked(device, shares) if is_held or not is_leaving else 0
        if not self.booked[index]:
            self.ordered[index] = self.booked[index] = device.power_limit_watts or 0

    def _jobs_on(self, node: str) -> dict[str, list[tuple[User, int]]]:
        """By card, with their priorities."""
        jobs: dict[str, list[tuple[User, int]]] = {}
        for holder in map(self._holders.by_id.__getitem__, self._holders.ids_on_node.get(node, ())):
            for share in holder.on(node).devices:
                user = User(holder.id, share.counted_milli, share.model)
                jobs.setdefault(share.uuid, []).append((user, holder.owner.priority))
        return jobs

    def _group(self, allocation_id: str) -> int:
        if allocation_id not in self._group_of:
            if len(self._group_of) > 2 * len(self.uuids):
                self._group_of = {key: each for key, each in self._group_of.items() if key in self._holders.by_id}
            self._group_of[allocation_id] = self._groups_made
            self._groups_made += 1
        return self._group_of[allocation_id]

    def _move(self, index: int, row: int) -> None:
        if (before := self.row.item(index)) != row:
            if before != NOWHERE:
                self.on_row[before].remove(index)
                self.left_rows.add(before)
            if row != NOWHERE:
                self.on_row.setdefault(row, set()).add(index)
            self.row[index], self.confirmed[index], self.ordered_in[index] = row, False, 0
            self.version += 1
