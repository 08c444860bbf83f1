"""Which nodes share a value of a label, such as a rack, a switch or an NVLink domain."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rackwise.facts.domains import LEVELS
from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.model.arrays import Numbers

NO_DOMAIN = -1
_LEVELS_KEPT = 64


class Level(NamedTuple):
    """The domains of one label's key. A node that has several values is in the domain whose name comes first."""

    codes: Numbers
    """By row, the place of its domain in `names`, or `NO_DOMAIN`. It is shared, so it must not be changed."""
    names: list[str]


class Levels:
    """The levels that were asked for since a node last joined or changed its labels."""

    def __init__(self) -> None:
        self._by_key: dict[str, Level] = {}

    def clear(self) -> None:
        self._by_key.clear()

    def of(self, fleet: Fleet, key: str) -> Level:
        if (level := self._by_key.get(key)) is None:
            fleet.pace.spend(1 + len(fleet.nodes) // 128)
            rows_of, codes = rows_by_area(fleet, key), np.full(len(fleet.nodes), NO_DOMAIN, np.int64)
            level = Level(codes, sorted(rows_of))
            for code, name in reversed(list(enumerate(level.names))):
                codes[list(rows_of[name])] = code
            if len(self._by_key) >= _LEVELS_KEPT:
                self.clear()
            self._by_key[key] = level
        return level


def rows_by_area(fleet: Fleet, key: str) -> Mapping[str, Collection[int]]:
    """A node that has several values is in the area of each. Without a key, the whole fleet is one area."""
    if not key:
        return {"": range(len(fleet.nodes))}
    if key in LEVELS:
        # By full path, since two rooms can each have a rack of one name.
        return {name: rows for name, rows in fleet.power.rows_in.items() if name.startswith(f"{key}:")}
    return {f"{key}={value}": rows for value, rows in fleet.labels.rows_by_value(key).items()}
