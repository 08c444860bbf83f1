"""Gauges keep no value. They are read from a service's state on its event loop, so none can outlive that state."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
Labels = Mapping[str, str]
Sample = tuple["Gauge", float, Labels]
Source = Callable[[], AsyncIterator[Sample]]
Series = dict["Gauge", list[tuple[float, Labels]]]

_TURN_SECONDS = 0.002


@dataclass(frozen=True, slots=True, eq=False)
class Gauge:
    """Describes a metric whose values are read from a service's state at each collection."""

    name: str
    description: str
    unit: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class _Reporter:
    """The sources of some gauges, and the event loop on which they must be read."""

    loop: asyncio.AbstractEventLoop
    sources: Sequence[Source]
    is_current: Callable[[], bool]


_reporters: list[_Reporter] = []


@contextmanager
def reporting(sources: Sequence[Source], is_current: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """The sources are read on the running loop. What they give while `is_current` is false is dropped."""
    _reporters.append(reporter := _Reporter(asyncio.get_running_loop(), sources, is_current))
    try:
        yield
    finally:
        _reporters.remove(reporter)


def read_gauges(timeout_seconds: float) -> Series:
    """For another thread than the loop's. A loop that does not answer in time has no gauges."""
    if not (reporters := list(_reporters)):
        return {}
    reading = asyncio.run_coroutine_threadsafe(_read(reporters), reporters[0].loop)
    try:
        return reading.result(timeout_seconds)
    except CancelledError:  # The process is stopping.
        return {}
    except TimeoutError:
        reading.cancel()
        log.warning("the services were too busy to read their gauges", extra={"seconds": timeout_seconds})
        return {}


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """The items as they are now, with pauses in which calls are served and the state may change."""
    until = time.monotonic() + _TURN_SECONDS
    for item in list(items):
        yield item
        if time.monotonic() > until:
            await asyncio.sleep(0)
            until = time.monotonic() + _TURN_SECONDS


def flag(is_so: bool) -> str:
    return "true" if is_so else "false"


def word(enum_name: str, prefix: str) -> str:
    """A label's value for a protobuf enum's: HEALTH_HEALTHY is "healthy"."""
    return enum_name.removeprefix(prefix).lower()


async def _read(reporters: Sequence[_Reporter]) -> Series:
    series: Series = defaultdict(list)
    for reporter in reporters:
        of_reporter: Series = defaultdict(list)
        for source in reporter.sources:
            async for gauge, value, labels in source():
                of_reporter[gauge].append((value, labels))
        # Afterwards, since a leader can be deposed in a pause.
        if reporter in _reporters and reporter.is_current():
            for gauge, points in of_reporter.items():
                series[gauge] += points
    return series
