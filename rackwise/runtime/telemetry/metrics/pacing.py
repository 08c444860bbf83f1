"""Keeps a long loop in another thread from holding up the event loop."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_AT_ONCE = 100
_PAUSE_SECONDS = 0.0002


def giving_way(items: Sequence[T]) -> Iterator[T]:
    """A busy thread keeps Python's lock for 5 ms at a time, and a grant has to take that lock many times."""
    for start in range(0, len(items), _AT_ONCE):
        if start:
            time.sleep(_PAUSE_SECONDS)
        yield from items[start : start + _AT_ONCE]
