"""The facade: it lowers limits, hears their confirmations, and only then proposes raises."""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackwise_scheduler.admission import Admission
from rackwise_scheduler.planner import Indexes, Mask, Numbers, Reals
from rackwise_scheduler.power_sharing import demand, targets
from rackwise_scheduler.power_sharing.budgets import ROUNDING_WATTS, Budgets, Room
from rackwise_scheduler.power_sharing.cards import NOWHERE, Cards
from rackwise_scheduler.power_sharing.held_back import HeldBack
from rackwise_scheduler.power_sharing.levelling import Jobs

PATIENCE_SECONDS = 10.0
"""A card whose lower limit is not confirmed by then is stuck, and the others are levelled without its watts."""
_OVER_SECONDS = 15.0
_LONGEST_ROUND_SECONDS = 10.0


class Limit(NamedTuple):
    """One card's part of an order. The fields are those of the contract's OrderedLimit."""

    device_uuid: str
    watts: int
    at_most: bool
    lent: bool
    tolerated_watts: int


class Answer(NamedTuple):
    """One card's part of a node's report. The fields are those of the contract's ReportedLimit."""

    device_uuid: str
    watts: int
    failed: bool = False
    pressing: bool = False


class Summary(NamedTuple):
    """Some nodes' cards, added up. The fields are those of the contract's SharedPower."""

    gpus: int
    floor_watts: int
    limit_watts: int
    held_back_gpus: int
    stuck_gpus: int


@dataclass(frozen=True, slots=True, eq=False)
class Raises:
    """Limits that fit. They must be stored before they are ordered, or a new leader could count on their watts."""

    moment: targets.Moment
    cards: Indexes
    watts: Numbers
    """For each of those cards; 0 unless it is raised."""


class PowerController:
    """Keeps each card's limit, as it was ordered and as it is booked. Times are seconds on any steady clock."""

    def __init__(self, admission: Admission) -> None:
        self._planner, self._fleet = admission.planner, admission.fleet
        self._table = table = Cards(admission)
        self._budgets = Budgets(admission.planner, table)
        self.held_back = HeldBack(table)
        self.sequence = 0
        """That of the newest orders."""
        self.has_news = False
        """A node has said something that is worth a round at once."""
        self.has_new_cards = False
        """Some have been limited, and the store does not know of them."""
        self._unsent_rows: set[int] = set()
        self._unsaved: set[int] = set()
        self._round_at: float | None = None
        self._enforced_watts: dict[str, int] = {}
        self._over_since: dict[str, float] = {}

    @property
    def is_needed(self) -> bool:
        """Also for one round after the last card has left, or what was seen of its domains would stand for ever."""
        has_leftovers = self._unsent_rows or self._unsaved or self._enforced_watts
        return bool(self._fleet.power.sharing or has_leftovers or self._table.active.any())

    def restore(self, booked_watts: Mapping[str, int], *, is_current: bool) -> None:
        """From the store. A backup's figures may be too low by now, so they say only which cards have a limit."""
        table = self._table
        for uuid, watts in booked_watts.items():
            index = table.add(uuid)
            table.known[index] = True
            table.ordered[index] = table.booked[index] = watts if is_current else 0

    def round(self, now: float, *, may_raise: bool) -> Generator[None, None, Raises | None]:
        """Orders the limits that should fall, and proposes the raises that fit. Without `may_raise`, the fleet's facts
        may be out of date, so nothing is raised or let go either.
        """
        table, budgets, self.has_news = self._table, self._budgets, False
        yield from self._catch_up(now)
        if self._note_stuck(now):
            yield from self._catch_up(now)
        if may_raise:
            self._forget(np.flatnonzero(table.active & (table.row == NOWHERE)))
        cards, moment = budgets.cards, self._moment(now)
        self._observe(moment.room, now)
        wanted = yield from targets.next_limits(moment)
        yield from self._catch_up(now)
        if cards is not budgets.cards:
            self.has_news = True
            return None
        # A job may have come in a pause, and nothing is ordered below its own minimum.
        wanted = np.where(table.stuck_at[cards] > 0, table.ordered[cards], wanted)
        wanted = np.clip(wanted, table.least[cards], table.ceiling[cards])
        falls = (wanted < table.ordered[cards]) & self._counts(cards)
        self._order(cards[falls], wanted[falls], now)
        is_as_it_was = (table.least[cards] == moment.least) & (table.ceiling[cards] == moment.ceiling)
        table.unsettled[cards[is_as_it_was & ~moment.jobs.any(wanted != table.ordered[cards])]] = False
        if not may_raise:
            return None
        self._tolerate(moment.room)
        raises = yield from self._propose(moment, wanted)
        self._let_go(moment.room)
        return raises

    def take_unsaved(self, raises: Raises | None = None) -> dict[str, int | None]:
        """By card, the most that its limit can be once those raises are made. None for one that has its own back."""
        table, unsaved, self._unsaved, self.has_new_cards = self._table, self._unsaved, set(), False
        rows = {table.uuids[each]: table.booked.item(each) if table.active[each] else None for each in unsaved}
        if raises:
            raised = raises.watts.nonzero()[0]
            uuids = map(table.uuids.__getitem__, raises.cards[raised].tolist())
            for uuid, watts in zip(uuids, raises.watts[raised].tolist(), strict=True):
                rows[uuid] = max(watts, table.booked.item(table.index_of[uuid]))
        return rows

    def put_back(self, unsaved: Iterable[str]) -> None:
        self._unsaved.update(map(self._table.index_of.__getitem__, unsaved))

    def make(self, raises: Raises, now: float) -> Generator[None, None, None]:
        """Orders those that still fit, since anything may have changed while they were being stored."""
        table, budgets, cards = self._table, self._budgets, raises.cards
        yield from self._catch_up(now)
        rises = raises.watts > 0
        if cards is budgets.cards:
            after = np.maximum(self._booked(), raises.watts * self._counts(cards))
            is_over = budgets.matrix.totals(after) > budgets.room(now).for_floors + ROUNDING_WATTS
            is_void = budgets.matrix.cards_in(is_over) | ~self._can_rise(cards) | (raises.watts > table.ceiling[cards])
            made = rises & ~raises.moment.jobs.any(rises & is_void)
            demand.note_raise(table, cards[made], now)
            table.booked[cards[made]] = raises.watts[made]
            self._order(cards[made], raises.watts[made], now)
            rises &= ~made
        self._unsaved.update(cards[rises].tolist())

    def take_orders(self) -> dict[str, tuple[list[Limit], bool]]:
        """By node, for those whose limits have changed, with whether a report is awaited. They have `sequence`."""
        rows, self._unsent_rows, self._table.left_rows = self._unsent_rows | self._table.left_rows, set(), set()
        self.sequence += bool(rows)
        return {self._fleet.nodes[row].name: self._order_of(row) for row in sorted(rows)}

    def take_report(self, node: str, sequence: int, answers: Iterable[Answer], now: float) -> None:
        """For an order of this controller's."""
        table, row = self._table, self._fleet.row_of.get(node)
        for uuid, watts, failed, pressing in answers:
            index = table.index_of.get(uuid)
            if index is None or not table.active[index] or table.row[index] != row:
                continue
            if pressing:
                demand.note_pressing(table, index, now)
                self.has_news = True
            if not table.ordered_in[index] <= sequence <= self.sequence:
                continue
            if failed:
                self._note_failure(index, watts)
            elif watts <= table.ordered[index] and (table.failed[index] or self._is_awaited(index)):
                self._confirm(index, watts)

    def take_earlier_report(self, node: str, uuids: Iterable[str]) -> None:
        """For another leader's order. The node is sent a new one, even if its cards no longer share power."""
        row = self._fleet.row_of[node]
        for uuid in uuids:
            if self._fleet.slot_of.get(uuid, (None,))[0] == row:
                index = self._table.add(uuid)
                self._table.known[index] = True
        self._unsent_rows.add(row)
        self.has_news = True

    def begin_term(self) -> None:
        """No earlier answer counts, since the nodes may have had another leader's orders."""
        table = self._table
        for index in table.indexes().tolist():
            if device := self._fleet.device(table.uuids[index]):
                table.booked[index] = max(table.booked[index], device.power_limit_watts or 0)
        table.confirmed[:], table.ordered_in[:] = False, 0

    def limit_of(self, uuid: str) -> int | None:
        """The most that it has now; None unless it shares power."""
        index = self._table.index_of.get(uuid)
        return self._table.booked.item(index) or None if index is not None and self._table.active[index] else None

    def is_held_back(self, uuid: str) -> bool:
        return self.limit_of(uuid) is not None and self._table.held_back.item(self._table.index_of[uuid])

    def limits_by_row(self) -> dict[int, tuple[int, int]]:
        """For each node with cards that share power, their limits added up, and how far that is above their floors."""
        table = self._table
        cards = np.flatnonzero(table.active & (table.row != NOWHERE))
        cards = cards[self._counts(cards)]
        rows, places = np.unique(table.row[cards], return_inverse=True)
        booked = np.where(self._is_dormant(cards), table.counted[cards], table.booked[cards])
        limits, lent = (
            np.bincount(places, each).astype(np.int64).tolist() for each in (booked, booked - table.counted[cards])
        )
        return dict(zip(rows.tolist(), zip(limits, lent, strict=True), strict=True))

    def job_of(self, allocation_id: str, uuids: Iterable[str]) -> tuple[int, int] | None:
        """The lowest limit among its cards, and its milli-GPU milliseconds held back. None if none shares power."""
        table = self._table
        found = [index for uuid in uuids if (index := table.index_of.get(uuid)) is not None and table.active[index]]
        self.held_back.collect(found)
        return (min(map(table.booked.item, found)), self.held_back.totals[allocation_id]) if found else None

    def summary(self, domain: str) -> Summary | None:
        table, cards = self._table, self._cards_in(domain)
        if not len(cards := cards[self._counts(cards)]):
            return None
        columns = table.counted, table.booked, table.held_back, table.stuck_at > 0
        return Summary(len(cards), *(int(column[cards].sum()) for column in columns))

    def enforced_watts(self, domain: str) -> int:
        """What it counted for at the last round, with its cards at their limits instead of their floors."""
        return self._enforced_watts.get(domain) or self._fleet.power.used_watts(domain)

    def stuck_over(self, now: float) -> set[str]:
        """The domains whose limits have added up to more than their budgets for longer than a change takes."""
        return {domain for domain, since in self._over_since.items() if now - since >= _OVER_SECONDS}

    def last_lent_at(self, domain: str) -> float | None:
        """When a card there was last allowed more than its floor."""
        times = self._table.above_floor_at[self._cards_in(domain)]
        return float(times.max()) if times.any() else None

    def _catch_up(self, now: float) -> Generator[None, None, None]:
        """When it ends, the cards and the budgets are as the fleet has them."""
        table = self._table
        for step, changed in enumerate(table.refresh()):
            for index, former_users in changed:
                self.held_back.credit(index, former_users)
                demand.note_new_job(table, index, now)
            if step:  # Or steady churn would never let it end.
                yield
        self._budgets.catch_up()
        cards = self._budgets.cards
        new = cards[table.ordered_in[cards] == 0]
        self._order(new, table.ordered[new], now)
        table.awaited_since[new] = now

    def _moment(self, now: float) -> targets.Moment:
        table, cards = self._table, self._budgets.cards
        is_fixed, booked = (table.stuck_at[cards] > 0) | self._is_dormant(cards) | ~self._counts(cards), self._booked()
        jobs = Jobs.of(table.group[cards], table.priority[cards], table.ceiling[cards])
        if self._round_at is not None:
            table.held_back_seconds[cards] += table.held_back[cards] * min(now - self._round_at, _LONGEST_ROUND_SECONDS)
        self._round_at = now
        wanted = demand.wanted_watts(table, cards, jobs, self._fleet.draw.gpu_readings, now)
        least, floor, ceiling = table.least[cards], table.floor[cards], table.ceiling[cards]
        present = np.clip(table.ordered[cards], least, ceiling)
        wanted = np.where(table.leaving[cards], ceiling, wanted)
        least, floor, ceiling, wanted, present = (
            np.where(is_fixed, booked, each) for each in (least, floor, ceiling, wanted, present)
        )
        return targets.Moment(
            self._budgets.matrix,
            self._budgets.room(now),
            jobs,
            least,
            floor,
            ceiling,
            wanted,
            present,
            table.unsettled[cards] & ~is_fixed,
            now - table.changed_at[cards],
        )

    def _propose(self, moment: targets.Moment, wanted: Numbers) -> Generator[None, None, Raises | None]:
        table, cards, booked = self._table, self._budgets.cards, self._booked()
        rises = (wanted > table.ordered[cards]) & self._can_rise(cards)
        if not rises.any():
            return None
        watts = yield from targets.within_room(moment, moment.room.for_floors, booked, np.where(rises, wanted, booked))
        return Raises(moment, cards, np.where(watts > booked, watts, 0)) if (watts > booked).any() else None

    def _booked(self) -> Numbers:
        """What each of the budgets' cards counts for against them."""
        table, cards = self._table, self._budgets.cards
        return np.where(self._is_dormant(cards), table.counted[cards], table.booked[cards]) * self._counts(cards)

    def _counts(self, cards: Indexes) -> Mask:
        """An empty card that no longer shares power counts for nothing, like any other empty card."""
        return self._table.held[cards] | ~self._table.leaving[cards]

    def _is_dormant(self, cards: Indexes) -> Mask:
        """Empty, out of reach and never limited. No work starts on it before it has been."""
        table = self._table
        return table.unreachable[cards] & ~table.held[cards] & ~table.known[cards]

    def _is_awaited(self, cards: Indexes | int) -> Mask:
        awaited: Mask = ~self._table.confirmed[cards] | (self._table.booked[cards] > self._table.ordered[cards])
        return awaited

    def _can_rise(self, cards: Indexes) -> Mask:
        table = self._table
        return ~(self._is_awaited(cards) | table.failed[cards] | table.unreachable[cards]) & self._counts(cards)

    def _order(self, cards: Indexes, watts: Numbers, now: float) -> None:
        table = self._table
        table.awaited_since[cards[~self._is_awaited(cards)]] = now
        table.ordered[cards], table.ordered_in[cards], table.changed_at[cards] = watts, self.sequence + 1, now
        self._unsent_rows.update(table.row[cards].tolist())

    def _order_of(self, row: int) -> tuple[list[Limit], bool]:
        table, limits, is_awaited = self._table, [], False
        for index in sorted(table.on_row.get(row, ())):
            watts, booked, is_sure = table.ordered.item(index), table.booked.item(index), table.confirmed.item(index)
            is_lent = not table.wants_all.item(index) and watts < table.ceiling.item(index)
            limits.append(Limit(table.uuids[index], watts, not is_sure, is_lent, booked * table.tolerated.item(index)))
            is_awaited = is_awaited or booked > watts or not is_sure or table.failed.item(index)
        return limits, is_awaited

    def _confirm(self, index: int, watts: int) -> None:
        table = self._table
        table.ordered[index] = table.booked[index] = max(watts, 1)
        self.has_new_cards |= not table.known[index]
        table.confirmed[index], table.known[index], table.failed[index] = True, True, False
        self._unsaved.add(index)
        self.has_news = True

    def _note_failure(self, index: int, watts: int) -> None:
        table = self._table
        if watts > table.booked[index] and (device := self._fleet.device(table.uuids[index])):
            # Its driver was reloaded, say. A new order voids any confirmation that is still on its way.
            table.booked[index], table.ordered_in[index] = device.within_range(watts), self.sequence + 1
            self._unsent_rows.add(table.row.item(index))
            self._unsaved.add(index)
        self.has_news |= not table.failed[index]
        table.failed[index] = True

    def _note_stuck(self, now: float) -> bool:
        """Tells the planner of the limits that cannot be taken back. Says whether any has changed."""
        table, cards = self._table, self._budgets.cards
        is_late = self._is_awaited(cards) & (now - table.awaited_since[cards] > PATIENCE_SECONDS)
        is_stuck = (is_late | table.failed[cards] | table.unreachable[cards]) & ~self._is_dormant(cards)
        watts = table.booked[cards] * (is_stuck & self._counts(cards))
        changed = watts != table.stuck_at[cards]
        table.awaited_since[cards[self._is_dormant(cards)]] = now
        for index, stuck_watts in zip(cards[changed].tolist(), watts[changed].tolist(), strict=True):
            table.stuck_at[index], table.unsettled[index] = stuck_watts, True
            self._planner.update.set_stuck_watts(table.uuids[index], stuck_watts or None)
        return bool(changed.any())

    def _observe(self, room: Room, now: float) -> None:
        table, cards, limits = self._table, self._budgets.cards, self._fleet.power.limits
        table.above_floor_at[cards[table.ordered[cards] > table.floor[cards]]] = now
        self._enforced_watts = enforced = dict[str, int]()
        for domain, over in zip(self._budgets.constraints.domains, self._over(room.limit_watts).tolist(), strict=True):
            enforced[domain] = max(enforced.get(domain, 0), limits[domain].watts + int(np.ceil(over)))
        over_now = (domain for domain, watts in enforced.items() if watts > limits[domain].watts)
        self._over_since = {domain: self._over_since.get(domain, now) for domain in over_now}

    def _over(self, room_watts: Reals) -> Reals:
        return self._budgets.matrix.totals(self._booked()) - room_watts - ROUNDING_WATTS

    def _tolerate(self, room: Room) -> None:
        """Work may start on a card that refuses a lower limit, once its budgets have room for the one that it has."""
        table, cards = self._table, self._budgets.cards
        if not (table.failed[cards] | table.tolerated[cards]).any():
            return
        is_over = self._budgets.matrix.cards_in(self._over(room.limit_watts) > 0)
        changed = cards[(table.failed[cards] & ~is_over) != table.tolerated[cards]]
        table.tolerated[changed] ^= True
        self._unsent_rows.update(table.row[changed].tolist())

    def _let_go(self, room: Room) -> None:
        """A card that no longer shares power gets its own limit back, once nobody else has the watts for that."""
        table, cards, matrix = self._table, self._budgets.cards, self._budgets.matrix
        if not table.leaving[cards].any():
            return
        is_lent = (self._over(room.for_floors) > 0) & (matrix.totals(self._booked() - table.counted[cards]) > 0)
        is_ready = ~table.held[cards] | (table.ordered[cards] >= table.ceiling[cards]) & table.confirmed[cards]
        self._forget(cards[table.leaving[cards] & is_ready & ~matrix.cards_in(is_lent)])

    def _forget(self, cards: Indexes) -> None:
        table = self._table
        for index in cards.tolist():
            self.held_back.collect([index])
            if table.stuck_at[index]:
                self._planner.update.set_stuck_watts(table.uuids[index], None)
            self._unsaved.add(index)
            table.remove(index)

    def _cards_in(self, domain: str) -> Indexes:
        on_row, rows = self._table.on_row, self._fleet.power.rows_in.get(domain, ())
        return np.array([index for row in rows for index in on_row.get(row, ())] if on_row else [], np.intp)
