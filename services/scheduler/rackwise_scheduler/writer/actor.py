"""Who a change is recorded under."""

from collections.abc import Iterator
from contextlib import contextmanager

from rackwise.runtime.access.callers import current_caller


@contextmanager
def as_scheduler() -> Iterator[None]:
    """For what one caller's call lets the scheduler do for other jobs."""
    token = current_caller.set(None)
    try:
        yield
    finally:
        current_caller.reset(token)
