"""Each domain's nodes, and its use against its limit."""

from array import array
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from rackwise.facts.domains import LOCATION_LEVELS, is_pdu
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers, Rows
from rackwise_scheduler.planner.model.twins import twin_of
from rackwise_scheduler.planner.power.draw import Reading
from rackwise_scheduler.planner.power.feeds import SCALE, UNLIMITED, Feeds, Group


@dataclass(frozen=True, slots=True)
class Limit:
    """The most that a domain may draw."""

    watts: int
    cap_watts: int = 0  # What it was derived from, for explanations.
    margin_percent: int = 0
    floor_percent: int = 0  # 0 unless its cards share its watts.


class PowerLedger:
    """Sites, rooms, rows and racks add up their nodes. PDUs are counted by `Feeds`."""

    def __init__(self, on_top_watts: Callable[[int, Reading], int]) -> None:
        self.limits: dict[str, Limit] = {}
        self.sharing: dict[str, int] = {}
        """The floor of each domain that shares power, in percent."""
        self.limits_version = 0
        self.shape_version = 0
        """It moves when a domain gains or loses a limit or a node, and when a feed goes down or up."""
        self.terms_version = 0
        """It moves with each limit, and whenever watts are set aside or given back."""
        self.rows_in: dict[str, set[int]] = {}
        self.domains_of: dict[int, tuple[str, ...]] = {}
        self.pdu_readings: dict[str, Reading] = {}
        self.feeds = Feeds()
        self._on_top_watts = on_top_watts
        # Code 0 pads the rows of the arrays, and never has a limit.
        self._code_of: dict[str, int] = {"": 0}
        self._spare_watts = array("q", [UNLIMITED])  # As quick as a list to change, and numpy can read it in place.
        self._group_headrooms: Numbers = np.zeros(0, np.int64)
        self._group_code_of: dict[Group, int] = {(): 0}
        self._codes = np.zeros((len(LOCATION_LEVELS) + 1, 0), np.intp)  # For each level, and last the group of feeds.
        self._limited: Counter[str] = Counter()  # Limits, by level.
        self._places: dict[int, tuple[list[int], Group]] = {}
        self._draw_watts: dict[int, int] = {}
        self._on_top: dict[str, dict[int, int]] = {}  # For each metered PDU, by row.
        self._on_top_total: Counter[str] = Counter()
        self._excess: dict[str, int] = {}
        self._passed_up: dict[str, tuple[int, list[int]]] = {}
        self._rows_of_code: Counter[tuple[str, int]] = Counter()  # How many of a PDU's nodes are in a place.
        self._for_forks: dict[str, object] = {}  # Copies of what only `set_domains` changes.

    def fork(self, on_top_watts: Callable[[int, Reading], int]) -> "PowerLedger":
        self._for_forks = self._for_forks or {
            "rows_in": {domain: rows.copy() for domain, rows in self.rows_in.items()},
            "domains_of": self.domains_of.copy(),
            "_places": self._places.copy(),
        }
        fork = twin_of(self, _on_top_watts=on_top_watts, feeds=self.feeds.fork(), **self._for_forks)
        fork._on_top = {pdu: by_row.copy() for pdu, by_row in self._on_top.items()}
        return fork

    def set_limit(self, domain: str, limit: Limit | None) -> None:
        before = self._limit_watts(domain)
        self.limits_version += 1
        self.shape_version += (limit is not None) != (domain in self.limits)
        self.terms_version += 1
        self._limited[domain.partition(":")[0]] += (limit is not None) - (domain in self.limits)
        self.limits.pop(domain, None)
        self.feeds.limits.pop(domain, None)
        self.sharing.pop(domain, None)
        if limit is not None:
            self.limits[domain] = limit
            if limit.floor_percent:
                self.sharing[domain] = limit.floor_percent
        if not is_pdu(domain):
            self._spare_watts[self._code(domain)] += self._limit_watts(domain) - before
        elif limit is not None:
            self.feeds.limits[domain] = limit.watts
        self.feeds.forget_headrooms()

    def set_feed(self, pdu: str, down_reason: str | None) -> None:
        self.shape_version += 1
        self.feeds.down.pop(pdu, None)
        if down_reason is not None:
            self.feeds.down[pdu] = down_reason
        self.feeds.forget_headrooms()
        self._recount([pdu, *self.feeds.partners(pdu)])

    def set_pdu_reading(self, pdu: str, reading: Reading | None) -> None:
        self.pdu_readings.pop(pdu, None)
        if reading is not None:
            self.pdu_readings[pdu] = reading
        self._recount([pdu, *(self.feeds.partners(pdu) if pdu in self.feeds.down else ())])

    def set_domains(self, row: int, domains: tuple[str, ...]) -> None:
        if self.domains_of.get(row) == domains:
            return
        self._for_forks, self.shape_version = {}, self.shape_version + 1
        draw_watts, left = self._draw_watts.get(row, 0), self.group_of(row)
        if row in self._places:
            self.set_draw(row, 0)
            self.feeds.join(left, -1)
            self._rows_of_code.subtract(product(left, self._places[row][0]))
            for pdu in left:
                self._set_on_top(pdu, row, 0)
        for domain in self.domains_of.get(row, ()):
            self.rows_in[domain].remove(row)
        for domain in domains:
            self.rows_in.setdefault(domain, set()).add(row)
        codes = [self._code(domain) for domain in domains if not is_pdu(domain)]
        group = tuple(sorted(filter(is_pdu, domains)))
        self.domains_of[row], self._places[row] = domains, (codes, group)
        self.feeds.join(group, 1)
        self._rows_of_code.update(product(group, codes))
        if row >= self._codes.shape[1]:
            self._codes = np.pad(self._codes, ((0, 0), (0, row + 1)))
        by_level = {domain.partition(":")[0]: self._code_of.get(domain, 0) for domain in domains}
        group_code = self._group_code_of.setdefault(group, len(self._group_code_of))
        self._codes[:, row] = [*(by_level.get(level, 0) for level in LOCATION_LEVELS), group_code]
        self.set_draw(row, draw_watts)
        if self.pdu_readings:
            self._settle({other for pdu in (*left, *group) for other in (pdu, *self.feeds.partners(pdu))})

    def set_draw(self, row: int, draw_watts: int) -> None:
        change = draw_watts - self._draw_watts.get(row, 0)
        if not (change or self.pdu_readings):
            return
        self._draw_watts[row] = draw_watts
        codes, group = self._places[row]
        for code in codes:
            self._spare_watts[code] -= change
        if group:
            self.feeds.add_draw(group, change)
            if self.pdu_readings:
                for pdu in group:
                    self._count_on_top(pdu, row)
                self._settle(group)

    def set_aside(self, rows: Indexes, watts: Numbers) -> None:
        """Counts these watts on top of all that the nodes draw. Negative ones give them back."""
        self.terms_version += 1
        spare, codes = np.frombuffer(self._spare_watts, np.int64), self._codes[:, rows]
        for at, level in enumerate(LOCATION_LEVELS):
            if self._limited[level]:
                spare[1:] -= np.bincount(codes[at], watts, len(spare))[1:].astype(np.int64)
        if self.feeds.limits:
            groups, totals = list(self._group_code_of), np.bincount(codes[-1], watts).astype(np.int64)
            for code in totals.nonzero()[0].tolist():
                self.feeds.set_aside(groups[code], totals.item(code))

    def headroom_beside(self, row: int, rows: Indexes, watts: Numbers) -> int:
        """The node would have at least this headroom with those watts set aside. It is far cheaper than trying."""
        least, group = UNLIMITED, self.group_of(row)
        for at, level in enumerate(LOCATION_LEVELS):
            if self._limited[level] and (code := self._codes.item(at, row)):
                least = min(least, self._spare_watts[code] - int(watts.dot(self._codes[at].take(rows) == code)))
        if group and self.feeds.limits:
            is_near = np.zeros(len(self._group_code_of), np.bool_)
            is_near[[self._group_code_of[each] for each in self.feeds.neighbours(group)]] = True
            # A PDU may carry the whole of a neighbour's watt, and only a part of each of this node's.
            near_watts = len(group) * int(watts.dot(is_near.take(self._codes[-1].take(rows))))
            least = min(least, self.feeds.headroom(group)[0] - near_watts)
        return least

    def floor_percent(self, domains: tuple[str, ...]) -> int:
        """The highest that any of them promises."""
        return max((self.sharing.get(domain, 0) for domain in domains), default=0)

    def group_of(self, row: int) -> Group:
        return self._places[row][1] if row in self._places else ()

    def used_watts(self, domain: str) -> int:
        if is_pdu(domain):
            return self.feeds.worst(domain)[0]
        return self._limit_watts(domain) - self._spare_watts[self._code_of.get(domain, 0)]

    def headroom_watts(self, row: int) -> int:
        """What the node may add before one of its domains passes its limit. Negative if one already has."""
        codes, group = self._places[row]
        least = self.feeds.headroom(group)[0] if self.feeds.limits else UNLIMITED
        for code in codes:
            least = min(least, self._spare_watts[code])
        return least

    def headrooms_watts(self, rows: Rows) -> Numbers:
        """The same for many nodes. It is vast, but not exact, where no domain has a limit."""
        spare = np.frombuffer(self._spare_watts, np.int64)
        levels = [spare.take(self._codes[at][rows]) for at, level in enumerate(LOCATION_LEVELS) if self._limited[level]]
        if self.feeds.limits or not levels:
            levels.append(self._headrooms_by_group().take(self._codes[-1][rows]))
        headrooms: Numbers = reduce(np.minimum, levels)
        return headrooms

    def headrooms_below(self, watts: int, rows: int) -> Numbers | None:
        """Those of all the rows; None if every domain has these watts to spare, which is far quicker to tell."""
        spare = np.frombuffer(self._spare_watts, np.int64)
        is_ample = spare.item(spare.argmin()) >= watts
        if is_ample and not (self.feeds.limits and self._headrooms_by_group().min() < watts):
            return None
        return self.headrooms_watts(slice(rows))

    def places_below(self, watts: int, row: int) -> list[tuple[set[int], int]]:
        """The rows and the headroom of each of the node's domains, PDUs aside, that has less to spare."""
        found = []
        for domain in self.domains_of[row]:
            if (spare := self._spare_watts[self._code_of.get(domain, 0)]) < watts:
                found.append((self.rows_in[domain], spare))
        return found

    def _headrooms_by_group(self) -> Numbers:
        codes, stale = self._group_code_of, self.feeds.take_stale()
        if stale is None or len(self._group_headrooms) != len(codes):
            self._group_headrooms = np.array([self.feeds.headroom(group)[0] for group in codes])
        for group in stale or ():
            self._group_headrooms[codes[group]] = self.feeds.headroom(group)[0]
        return self._group_headrooms

    def pdu_meters_lead(self, rows: Rows) -> Mask:
        """Whether a feed is the node's tightest domain, and every feed reads more than its nodes count for."""
        groups, codes = self._group_code_of, self._codes[-1][rows]
        leads = np.array([bool(group) and all(map(self._meter_leads, self.feeds.live(group))) for group in groups])
        on_feeds = self._headrooms_by_group()
        leading: Mask = leads[codes] & (on_feeds[codes] == self.headrooms_watts(rows))
        return leading

    def most_that_fit(self, rows: list[int], added_watts: list[int]) -> int:
        """No more of these nodes than this can each add their watts at once."""
        spare, spare_of_group = list(self._spare_watts), dict[Group, int]()
        in_places = on_feeds = 0
        # Places nest, and groups of feeds do not overlap, so in either, taking the least first gives the most.
        for watts, row in sorted(zip(added_watts, rows, strict=True)):
            codes, group = self._places[row]
            if all(spare[code] >= watts for code in codes):
                in_places += 1
                for code in codes:
                    spare[code] -= watts
            spare_of_group[group] = spare_of_group.get(group, self.feeds.headroom(group)[0]) - watts
            on_feeds += spare_of_group[group] >= 0
        return min(in_places, on_feeds)

    def those_that_fit(self, rows: list[int], added_watts: list[int]) -> list[int]:
        """The places in `rows` of some nodes that can all add their watts at once. The least hungry are taken first."""
        spare, spare_of_group, found = dict[int, int](), dict[Group, int](), []
        for place in sorted(range(len(rows)), key=added_watts.__getitem__):
            (codes, group), watts = self._places[rows[place]], added_watts[place]
            if group not in spare_of_group:
                spare_of_group[group] = self.feeds.headroom(group)[0]
            if (
                min([spare_of_group[group], *(spare.setdefault(code, self._spare_watts[code]) for code in codes)])
                >= watts
            ):
                found.append(place)
                spare_of_group[group] -= watts
                for code in codes:
                    spare[code] -= watts
        return found

    def tightest_domain(self, row: int) -> str:
        """The innermost, where several are as tight."""
        places = [domain for domain in reversed(self.domains_of[row]) if not is_pdu(domain)]
        allowances = [(self._spare_watts[self._code_of[domain]], domain) for domain in places]
        return min([*allowances, self.feeds.headroom(self.group_of(row))], key=lambda each: each[0])[1]

    def is_within(self, pdu: str, domain: str) -> bool:
        """Whether all the PDU's nodes are in that site, room, row or rack."""
        return self._rows_of_code[pdu, self._code_of.get(domain, 0)] == len(self.rows_in.get(pdu, ())) > 0

    def _meter_leads(self, pdu: str) -> bool:
        return pdu in self.pdu_readings and self._excess.get(pdu, 0) > 0

    def _recount(self, pdus: list[str]) -> None:
        for pdu in pdus:
            for row in self.rows_in.get(pdu, ()):
                self._count_on_top(pdu, row)
        self._settle({mate for pdu in pdus for mate in (pdu, *self.feeds.bank(pdu))})

    def _count_on_top(self, pdu: str, row: int) -> None:
        reading = self.pdu_readings.get(pdu)
        watts = self._on_top_watts(row, reading) if reading else 0
        self._set_on_top(pdu, row, watts and watts * self.feeds.share(self.group_of(row), pdu))

    def _set_on_top(self, pdu: str, row: int, scaled: int) -> None:
        by_row = self._on_top.setdefault(pdu, {})
        self._on_top_total[pdu] += scaled - by_row.pop(row, 0)
        if scaled:
            by_row[row] = scaled

    def _settle(self, pdus: Collection[str]) -> None:
        """The PDUs given must include all of each one's bank."""
        for pdu in pdus:
            self._excess[pdu] = self._meter_excess(pdu)
            self.feeds.set_excess(pdu, self._excess[pdu])
        for pdu in pdus:
            self._pass_up(pdu)

    def _meter_excess(self, pdu: str) -> int:
        """What a PDU that is marked down still reads is about to move to its partners, or already has."""
        feeds, readings = self.feeds, self.pdu_readings
        if pdu in feeds.down:
            return 0
        moved = sum(
            readings[other].watts * feeds.taken_over(pdu, other)
            for other in feeds.down_partners(pdu)
            if other in readings
        )
        if pdu not in readings:
            return moved
        return readings[pdu].watts * SCALE + moved + self._on_top_total[pdu] - feeds.nodes_load(pdu)

    def _pass_up(self, pdu: str) -> None:
        """A bank's excess also counts in each place that holds all its nodes. No smaller place can be blamed for it."""
        watts, codes = self._passed_up.pop(pdu, (0, []))
        for code in codes:
            self._spare_watts[code] += watts
        bank, rows = self.feeds.bank(pdu), self.rows_in.get(pdu)
        scaled = sum(self._excess.get(mate, 0) for mate in bank)
        if pdu == bank[0] and rows and scaled > 0:
            codes = [code for code in self._places[next(iter(rows))][0] if self._rows_of_code[pdu, code] == len(rows)]
            watts, _ = self._passed_up[pdu] = -(-scaled // SCALE), codes
            for code in codes:
                self._spare_watts[code] -= watts

    def _limit_watts(self, domain: str) -> int:
        return self.limits[domain].watts if domain in self.limits else UNLIMITED

    def _code(self, domain: str) -> int:
        if domain not in self._code_of:
            self._code_of[domain] = len(self._spare_watts)
            self._spare_watts.append(UNLIMITED)
        return self._code_of[domain]
