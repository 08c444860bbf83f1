"""The pending jobs as numpy columns, with one slot for each job, so that the queue's length costs a decision little."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import numpy as np

from rackwise_scheduler.planner import Mask, Numbers

Number = TypeVar("Number")
Flag = TypeVar("Flag")
Value = TypeVar("Value", bound=Hashable)


@dataclass
class JobColumns(Generic[Number, Flag]):
    """Either the whole columns of the queue, or one job's values in them."""

    priority: Number
    queued_at_ns: Number
    arrival: Number
    longest_ns: Number
    nodes: Number
    # These are what each of its shards needs.
    cards: Number
    gpu_milli: Number
    whole_cards: Number
    card_milli: Number
    cpu_milli: Number
    host_memory_mib: Number
    live: Flag  # The slot has a job.
    batch: Flag
    external: Flag
    preemptible: Flag
    guaranteed: Flag
    needs_trust: Flag
    # These say why it need not be tried again yet.
    tried: Flag  # Until anything is freed.
    lacks_room: Flag  # Until a node that could hold it changes.
    is_kept_out: Flag  # It lacks room only where it may go now, so that holds only until the next review.
    at_limit: Flag  # Until its tenant or class uses less.
    searched: Flag  # For victims, until the next review.


def empty_columns() -> JobColumns[Numbers, Mask]:
    dtypes: dict[object, type] = {Number: np.int64, Flag: np.bool_}
    columns: dict[str, Any] = {each.name: np.zeros(0, dtypes[each.type]) for each in fields(JobColumns)}
    return JobColumns(**columns)


class Coded(Generic[Value]):
    """A column of values that are not numbers. Each value that is in use has a small code."""

    def __init__(self) -> None:
        self.codes = np.zeros(0, np.int32)
        """By slot, with -1 where there is no job."""
        self.values: list[Value] = []
        """By code."""
        self._counts: list[int] = []  # By code too, since some values are slow to hash.
        self._code_of: dict[Value, int] = {}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._code_of)

    def counts(self) -> Counter[Value]:
        return Counter({value: self._counts[code] for value, code in self._code_of.items()})

    def in_use(self) -> list[tuple[int, Value]]:
        """Each value, after its code."""
        return [(code, value) for value, code in self._code_of.items()]

    def count(self, value: Value) -> int:
        return self._counts[self._code_of[value]] if value in self._code_of else 0

    def only_codes(self) -> "Coded[Value]":
        """A copy that can answer `like`, and nothing else."""
        copy = Coded[Value]()
        copy.codes = self.codes.copy()
        return copy

    def put(self, slot: int, value: Value) -> None:
        if (code := self._code_of.get(value)) is None:
            code = self._code_of[value] = self._free.pop() if self._free else len(self.values)
            self.values[code : code + 1], self._counts[code : code + 1] = [value], [0]
        self._counts[code] += 1
        self.codes[slot] = code

    def clear(self, slot: int) -> None:
        code, self.codes[slot] = self.codes.item(slot), -1
        self._counts[code] -= 1
        if not self._counts[code]:
            del self._code_of[self.values[code]]
            self._free.append(code)

    def having(self, value: Value) -> Mask:
        matches: Mask = self.codes == self._code_of.get(value, -2)
        return matches

    def having_any(self, values: Iterable[Value]) -> Mask:
        return np.isin(self.codes, [self._code_of[value] for value in values if value in self._code_of])

    def count_like(self, slot: int) -> int:
        return self._counts[self.codes.item(slot)]

    def like(self, slot: int) -> Mask:
        matches: Mask = self.codes == self.codes[slot]
        return matches
