"""The jobs that a drain waits for, by spread group, so that a group's size costs its changes nothing."""

from collections.abc import Iterator

from rackwise.v1.allocation_pb2 import Allocation
from rackwise_scheduler.spec.job_terms import group_of
from rackwise_scheduler.state.state import State


class Waiters:
    """The jobs that would be told to stop now, if their spread groups could spare them."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._in_group: dict[str, dict[str, None]] = {}
        self._group_of: dict[str, str] = {}
        self._changed: set[str] = set()
        state.allocations.observe(self._apply, from_now=True)

    def add(self, allocation: Allocation) -> None:
        group = self._group_of[allocation.id] = group_of(allocation.job)
        self._in_group.setdefault(group, {})[allocation.id] = None

    def discard(self, key: str) -> None:
        if (group := self._group_of.pop(key, None)) is not None:
            del self._in_group[group][key]
            if not self._in_group[group]:
                del self._in_group[group]

    def take_spared(self) -> Iterator[str]:
        """The one that has waited longest, for as long as its group can spare one. Each must be evicted in turn."""
        state = self._state
        while self._changed:
            group = min(self._changed)
            self._changed.remove(group)
            first = next(iter(self._in_group.get(group, ())), None)
            if first and state.bookings.can_spare(state.allocations.latest.stored[first]):
                self.discard(first)
                self._changed.add(group)
                yield first

    def _apply(self, before: Allocation | None, after: Allocation | None) -> None:
        if self._in_group and (changed := after or before) and changed.job.spread_group:
            self._changed.add(group_of(changed.job))
            if after is None or (before and before.state != after.state):
                self.discard(changed.id)
