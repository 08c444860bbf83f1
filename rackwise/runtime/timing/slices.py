"""Runs long work on the event loop a slice at a time, so that nobody else waits long for it."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from contextvars import copy_context
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from greenlet import GreenletExit, getcurrent, greenlet

from rackwise.runtime.timing.clock import Clock

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that yields wherever it may pause. Anything can change during a pause."""

SLICE_SECONDS = 0.002
MOST_STEPS = 1000
"""A slice ends after these too, since a test's clock may stand still."""
MOST_AT_ONCE = 2
"""Of callers' long work. Each piece may hold a copy of the fleet."""
_REST_FOR_EACH_SECOND = 3
_OTHERS_COUNT_SECONDS = 0.05
_LONGEST_REST_SECONDS = 0.05


class Done(Generic[T]):
    """What some steps came to."""

    def __init__(self, value: T) -> None:
        self.value = value


def advance(steps: Steps[T], most: int) -> Done[T] | None:
    try:
        for _ in range(most):
            next(steps)
    except StopIteration as end:
        return Done(end.value)
    return None


def finish(steps: Steps[T]) -> T:
    """Without a pause."""
    while (done := advance(steps, MOST_STEPS)) is None:
        pass
    return done.value


def with_pauses(work: Callable[[Callable[[], None]], T]) -> Steps[T]:
    """Makes steps of a plain function, which is given a way to pause however deep in its calls it is."""
    driver, is_abandoned = getcurrent(), False

    def pause() -> None:
        if is_abandoned:
            raise GreenletExit  # So that it does not tidy up at length either.
        driver.switch()

    worker = greenlet(work)
    worker.gr_context = copy_context()  # Or it would have no caller, and so see every tenant's things.
    try:
        result: T = worker.switch(pause)
        while not worker.dead:
            yield
            result = worker.switch()
        return result
    finally:
        if not worker.dead:
            is_abandoned = True
            worker.throw()


class Slices:
    """Shares one event loop between long work and calls. While others call, all long work gets a quarter of it."""

    def __init__(self, clock: Clock, keep_up: Callable[..., Awaitable[None]] | None = None) -> None:
        """`keep_up` is the journal's, for work that writes."""
        self._clock, self._keep_up = clock, keep_up
        self._called_at: dict[str, float] = {}  # For the last two accounts that called.
        self._free_at = 0.0
        self._room = asyncio.Semaphore(MOST_AT_ONCE)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def note_call(self, account: str) -> None:
        if account not in self._called_at and len(self._called_at) == 2:
            del self._called_at[min(self._called_at, key=self._called_at.__getitem__)]
        self._called_at[account] = self._clock.monotonic()

    async def run(self, account: str, steps: Steps[T]) -> T:
        """The first step runs at once, and is all that most calls need. Accounts then take turns, a call each."""
        self.note_call(account)
        with closing(steps):
            if done := advance(steps, 1):
                return done.value
            async with self._locks.setdefault(account, asyncio.Lock()), self._room:
                while True:
                    await self.rest(account)
                    if done := self.slice(steps, account):
                        return done.value

    def slice(self, steps: Steps[T], account: str = "") -> Done[T] | None:
        began = self._clock.monotonic()
        try:
            for _ in range(MOST_STEPS):
                if (done := advance(steps, 1)) or self._clock.monotonic() - began >= SLICE_SECONDS:
                    break
            return done
        finally:
            self.count(began, account)

    def count(self, began: float, account: str = "") -> None:
        """The time since then went on long work. A call that does a slice of it by itself says so here."""
        if self._have_others_called(account, began):
            now = self._clock.monotonic()
            rest_seconds = max(self._free_at - began, 0) + _REST_FOR_EACH_SECOND * (now - began)
            self._free_at = now + min(rest_seconds, _LONGEST_REST_SECONDS)

    async def rest(self, account: str = "") -> None:
        """Comes between two slices."""
        await asyncio.sleep(min(max(self._free_at - self._clock.monotonic(), 0), _LONGEST_REST_SECONDS))
        if self._keep_up:
            await self._keep_up(for_anyone=self._have_others_called(account, self._clock.monotonic()))

    def _have_others_called(self, account: str, now: float) -> bool:
        return any(other != account and now - at < _OTHERS_COUNT_SECONDS for other, at in self._called_at.items())
