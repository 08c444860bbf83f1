"""Each domain's nodes, and its use against its limit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from rackwise.facts.domains import LOCATION_LEVELS, is_pdu
from rackwise_scheduler.planner.columns import Mask, Numbers, Rows
from rackwise_scheduler.planner.power.draw import Reading
from rackwise_scheduler.planner.power.feeds import SCALE, UNLIMITED, Feeds, Group


@dataclass(frozen=True, slots=True)
class Limit:
    watts: int
    cap_watts: int = 0  # What it was derived from, for explanations.
    margin_percent: int = 0


class PowerLedger:
    """Sites, rooms, rows and racks add up their nodes. PDUs are counted by `Feeds`."""

    def __init__(self, unramped_watts: Callable[[int, Reading], int]) -> None:
        self.limits: dict[str, Limit] = {}
        self.rows_in: dict[str, set[int]] = {}
        self.domains_of: dict[int, tuple[str, ...]] = {}
        self.pdu_readings: dict[str, Reading] = {}
        self.feeds = Feeds()
        self._unramped_watts = unramped_watts
        # Code 0 pads the rows of the arrays, and never has a limit.
        self._code_of: dict[str, int] = {"": 0}
        self._spare_watts = [UNLIMITED]
        self._group_code_of: dict[Group, int] = {(): 0}
        self._codes = np.zeros((0, len(LOCATION_LEVELS) + 1), np.intp)  # The last column is the group of feeds.
        self._places: dict[int, tuple[list[int], Group]] = {}
        self._draw_watts: dict[int, int] = {}
        self._passed_up: dict[str, tuple[int, set[int]]] = {}

    def set_limit(self, domain: str, limit: Limit | None) -> None:
        before = self._limit_watts(domain)
        self.limits.pop(domain, None)
        self.feeds.limits.pop(domain, None)
        if limit is not None:
            self.limits[domain] = limit
        if not is_pdu(domain):
            self._spare_watts[self._code(domain)] += self._limit_watts(domain) - before
        elif limit is not None:
            self.feeds.limits[domain] = limit.watts
        self.feeds.forget_headrooms()

    def set_feed(self, pdu: str, down_reason: str | None) -> None:
        self.feeds.down.pop(pdu, None)
        if down_reason is not None:
            self.feeds.down[pdu] = down_reason
        self.feeds.forget_headrooms()
        self._recount_meters([pdu, *self.feeds.partners(pdu)])

    def set_pdu_reading(self, pdu: str, reading: Reading | None) -> None:
        self.pdu_readings.pop(pdu, None)
        if reading is not None:
            self.pdu_readings[pdu] = reading
        self._recount_meter(pdu)

    def set_domains(self, row: int, domains: tuple[str, ...]) -> None:
        if self.domains_of.get(row) == domains:
            return
        draw_watts, left = self._draw_watts.get(row, 0), self.group_of(row)
        if row in self._places:
            self.set_draw(row, 0)
            self.feeds.join(left, -1)
        for domain in self.domains_of.get(row, ()):
            self.rows_in[domain].remove(row)
        for domain in domains:
            self.rows_in.setdefault(domain, set()).add(row)
        codes = [self._code(domain) for domain in domains if not is_pdu(domain)]
        group = tuple(sorted(filter(is_pdu, domains)))
        self.domains_of[row], self._places[row] = domains, (codes, group)
        self.feeds.join(group, 1)
        if row >= len(self._codes):
            self._codes = np.pad(self._codes, ((0, row + 1), (0, 0)))
        group_code = self._group_code_of.setdefault(group, len(self._group_code_of))
        self._codes[row] = [*codes, *[0] * (len(LOCATION_LEVELS) - len(codes)), group_code]
        self.set_draw(row, draw_watts)
        self._recount_meters(left)

    def set_draw(self, row: int, draw_watts: int) -> None:
        change = draw_watts - self._draw_watts.get(row, 0)
        self._draw_watts[row] = draw_watts
        codes, group = self._places[row]
        for code in codes:
            self._spare_watts[code] -= change
        if group:
            self.feeds.add_draw(group, change)
            self._recount_meters(group)

    def group_of(self, row: int) -> Group:
        return self._places[row][1] if row in self._places else ()

    def used_watts(self, domain: str) -> int:
        if is_pdu(domain):
            return self.feeds.worst(domain)[0]
        return self._limit_watts(domain) - self._spare_watts[self._code_of.get(domain, 0)]

    def headroom_watts(self, row: int) -> int:
        """What the node may add before one of its domains passes its limit. Negative if one already has."""
        codes, group = self._places[row]
        return min([self.feeds.headroom(group)[0], *(self._spare_watts[code] for code in codes)])

    def headrooms_watts(self, rows: Rows) -> Numbers:
        codes = self._codes[rows]
        headrooms = np.array([self.feeds.headroom(group)[0] for group in self._group_code_of])[codes[:, -1]]
        spare = np.array(self._spare_watts)
        for level in range(len(LOCATION_LEVELS)):
            np.minimum(headrooms, spare[codes[:, level]], out=headrooms)
        return headrooms

    def pdu_meters_lead(self, rows: Rows) -> Mask:
        """Whether every feed of the node reads more than its nodes count for."""
        leads: Mask = np.array([self.feeds.has_excess_on_all(group) for group in self._group_code_of])
        return leads[self._codes[rows, -1]]

    def tightest_domain(self, row: int) -> str:
        """The innermost, where several are as tight."""
        places = [domain for domain in reversed(self.domains_of[row]) if not is_pdu(domain)]
        allowances = [(self._spare_watts[self._code_of[domain]], domain) for domain in places]
        return min([*allowances, self.feeds.headroom(self.group_of(row))], key=lambda each: each[0])[1]

    def _recount_meters(self, pdus: Iterable[str]) -> None:
        for pdu in pdus:
            if pdu in self.pdu_readings:
                self._recount_meter(pdu)

    def _recount_meter(self, pdu: str) -> None:
        """A PDU's excess also counts, in full, in every rack, row, room and site that it feeds."""
        watts, codes = self._passed_up.pop(pdu, (0, set()))
        for code in codes:
            self._spare_watts[code] += watts
        scaled = 0
        if (reading := self.pdu_readings.get(pdu)) and pdu not in self.feeds.down:
            rows = self.rows_in.get(pdu, set())
            unramped = sum(
                self._unramped_watts(row, reading) * self.feeds.share(self.group_of(row), pdu) for row in rows
            )
            scaled = max(reading.watts * SCALE + unramped - self.feeds.nodes_load(pdu), 0)
            watts, codes = self._passed_up[pdu] = (
                -(-scaled // SCALE),
                {code for row in rows for code in self._places[row][0]},
            )
            for code in codes:
                self._spare_watts[code] -= watts
        self.feeds.set_excess(pdu, scaled)

    def _limit_watts(self, domain: str) -> int:
        return self.limits[domain].watts if domain in self.limits else UNLIMITED

    def _code(self, domain: str) -> int:
        if domain not in self._code_of:
            self._code_of[domain] = len(self._spare_watts)
            self._spare_watts.append(UNLIMITED)
        return self._code_of[domain]
