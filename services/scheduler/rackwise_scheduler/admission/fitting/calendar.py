"""The operators' open reservations, indexed so that their number costs a decision next to nothing."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from rackwise_scheduler.planner import Fence

T = TypeVar("T")
Key = tuple[str, str]
"""A reservation's tenant and id."""

_ANSWERS_KEPT = 2048


@dataclass(frozen=True)
class Window:
    """One reservation that an operator made: a tenant's cards, from a start to an end."""

    id: str
    tenant: str
    pool: str
    model: str
    start_ns: int
    end_ns: int
    uuids: frozenset[str] = frozenset()
    when: str = ""  # Its start and end, in words.

    @cached_property
    def fence(self) -> Fence:
        return Fence(self.uuids, f"is reserved {self.when}")

    @cached_property
    def fence_of_a_loan(self) -> Fence:
        terms = "a job that is preemptible, or whose max_duration and grace end before that"
        return Fence(self.uuids, f"is reserved {self.when}, and is lent only to {terms}")


class _Times(NamedTuple):
    starts_ns: list[int]
    moments_ns: list[int]  # Every start and every end.
    tenants: frozenset[str]


class Calendar(MutableMapping[Key, Window]):
    """The reservations that have not ended."""

    def __init__(self) -> None:
        self._windows: dict[Key, Window] = {}
        self._on_card: dict[str, tuple[Key, ...]] = {}
        self._times: _Times | None = None
        self._answers: dict[Hashable, Any] = {}

    def __getitem__(self, key: Key) -> Window:
        return self._windows[key]

    def __setitem__(self, key: Key, window: Window) -> None:
        self.pop(key, None)
        self._windows[key] = window
        for uuid in window.uuids:
            self._on_card[uuid] = (*self._on_card.get(uuid, ()), key)
        self._forget()

    def __delitem__(self, key: Key) -> None:
        for uuid in self._windows.pop(key).uuids:
            if others := tuple(each for each in self._on_card.pop(uuid) if each != key):
                self._on_card[uuid] = others
        self._forget()

    def __iter__(self) -> Iterator[Key]:
        return iter(self._windows)

    def __len__(self) -> int:
        return len(self._windows)

    def on_cards(self, uuids: Iterable[str]) -> list[Window]:
        return [self._windows[key] for key in sorted({key for uuid in uuids for key in self._on_card.get(uuid, ())})]

    def begun_by(self, time_ns: int) -> int:
        return bisect_right(self._indexed().starts_ns, time_ns)

    def start_ns(self, index: int) -> int:
        """In the order of their starts."""
        return self._indexed().starts_ns[index]

    def ends_between(self, after_ns: int, until_ns: int) -> list[int]:
        ends_ns = self.recall(("ends",), "", 0, lambda: sorted({each.end_ns for each in self._windows.values()}))
        return ends_ns[bisect_right(ends_ns, after_ns) : bisect_right(ends_ns, until_ns)]

    def recall(self, question: Hashable, tenant: str, time_ns: int, answer: Callable[[], T]) -> T:
        """An answer holds until a reservation begins, ends or changes. Tenants that have none all share theirs."""
        times = self._indexed()
        key = question, tenant if tenant in times.tenants else "", bisect_right(times.moments_ns, time_ns)
        if key not in self._answers:
            found = answer()
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[key] = found
        known: T = self._answers[key]
        return known

    def _indexed(self) -> _Times:
        if self._times is None:
            windows = self._windows.values()
            starts_ns = sorted(each.start_ns for each in windows)
            moments_ns = sorted([*starts_ns, *(each.end_ns for each in windows)])
            self._times = _Times(starts_ns, moments_ns, frozenset(each.tenant for each in windows))
        return self._times

    def _forget(self) -> None:
        self._times = None
        self._answers.clear()
