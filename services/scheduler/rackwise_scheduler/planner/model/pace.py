"""Counts the planner's work, so that a long piece of it can be cut short or paused without a clock.

One unit is about what booking one card costs, which is some tens of microseconds.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

T = TypeVar("T")

UNLIMITED = 1 << 62
_UNITS_BETWEEN_PAUSES = 8


class TooLongError(Exception):
    """The work has passed its limit, and whatever it had tried has been rolled back."""


class Pace:
    """The work that one planner has done. A fork's planner calls `pause` every few units."""

    def __init__(self, pause: Callable[[], object] | None = None) -> None:
        self.spent = 0
        self.limit = UNLIMITED
        self._pause, self._pause_at = pause, _UNITS_BETWEEN_PAUSES if pause else UNLIMITED

    @property
    def can_pause(self) -> bool:
        return self._pause is not None

    def at_most(self, units: int) -> AbstractContextManager[None]:
        """Within the block, more work than this raises `TooLongError`. An outer limit holds too."""
        return _Limit(self, min(self.spent + units, self.limit))

    def expect(self, units: int) -> None:
        """Gives up at once on work that is sure to pass the limit."""
        if self.spent + units > self.limit:
            raise TooLongError

    def spend(self, units: int = 1) -> None:
        """Comes before the work, at a point where all that went before can be rolled back."""
        if self.spent + units > self.limit:
            raise TooLongError
        self.spend_anyway(units)

    def spend_anyway(self, units: int = 1) -> None:
        """For a rollback, which may pause but must reach its end."""
        self.spent += units
        if self.spent >= self._pause_at and self._pause:
            self._pause_at = self.spent + _UNITS_BETWEEN_PAUSES
            self._pause()

    def through(self, items: Iterable[T], to_a_unit: int) -> Iterator[T]:
        """For a loop in which this many items cost one unit."""
        for index, item in enumerate(items, 1):
            if not index % to_a_unit:
                self.spend()
            yield item


class _Limit:
    """A class, since every decision enters one, and a generator would cost three times as much."""

    def __init__(self, pace: Pace, limit: int) -> None:
        self._pace, self._limit = pace, limit

    def __enter__(self) -> None:
        self._outer, self._pace.limit = self._pace.limit, self._limit

    def __exit__(self, *_exception: object) -> None:
        self._pace.limit = self._outer
