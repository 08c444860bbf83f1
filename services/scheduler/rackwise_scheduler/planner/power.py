"""Watts booked in each facility domain, against its limit."""

import numpy as np

from rackwise.facts.domains import LOCATION_LEVELS
from rackwise.limits import MAX_LABEL_VALUES
from rackwise_scheduler.planner.columns import Numbers, Rows

_UNLIMITED = 1 << 60
_MOST_DOMAINS = len(LOCATION_LEVELS) + MAX_LABEL_VALUES


class PowerLedger:
    """A node's whole draw counts in each of its domains. On two feeds, that is what one carries if the other fails."""

    def __init__(self) -> None:
        # Code 0 pads the rows of _codes, and never has a limit.
        self._code_of = {"": 0}
        self._names = [""]
        self._limit_watts = [_UNLIMITED]
        self._used_watts = [0]
        self._codes = np.zeros((0, _MOST_DOMAINS), np.intp)
        self._codes_of_row: dict[int, list[int]] = {}
        self._draw_of_row: dict[int, int] = {}

    def set_limit(self, domain: str, limit_watts: int | None) -> None:
        self._limit_watts[self._code(domain)] = _UNLIMITED if limit_watts is None else limit_watts

    def set_domains(self, row: int, domains: tuple[str, ...]) -> None:
        draw_watts = self._draw_of_row.get(row, 0)
        self.set_draw(row, 0)
        codes = self._codes_of_row[row] = [self._code(domain) for domain in domains]
        if row >= len(self._codes):
            self._codes = np.pad(self._codes, ((0, row + 1), (0, 0)))
        self._codes[row] = codes + [0] * (_MOST_DOMAINS - len(codes))
        self.set_draw(row, draw_watts)

    def set_draw(self, row: int, draw_watts: int) -> None:
        change = draw_watts - self._draw_of_row.get(row, 0)
        self._draw_of_row[row] = draw_watts
        for code in self._codes_of_row.get(row, ()):
            self._used_watts[code] += change

    def used_watts(self, domain: str) -> int:
        return self._used_watts[self._code_of.get(domain, 0)]

    def limit_watts(self, domain: str) -> int:
        return self._limit_watts[self._code_of[domain]]

    def headroom_watts(self, row: int) -> int:
        """What the node may add before one of its domains passes its limit. Negative if one already has."""
        return min(map(self._headroom, self._codes_of_row[row]), default=_UNLIMITED)

    def headrooms_watts(self, rows: Rows) -> Numbers:
        by_code = np.array(self._limit_watts) - np.array(self._used_watts)
        headrooms: Numbers = by_code[self._codes[rows]].min(axis=1)
        return headrooms

    def tightest_domain(self, row: int) -> str:
        return self._names[min(self._codes_of_row[row], key=self._headroom)]

    def _headroom(self, code: int) -> int:
        return self._limit_watts[code] - self._used_watts[code]

    def _code(self, domain: str) -> int:
        if domain not in self._code_of:
            self._code_of[domain] = len(self._names)
            self._names.append(domain)
            self._limit_watts.append(_UNLIMITED)
            self._used_watts.append(0)
        return self._code_of[domain]
