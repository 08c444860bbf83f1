"""Keeps Python's collector, and the allocator, from stopping a server for a time that grows with its fleet."""

import asyncio
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_STARTING_THRESHOLDS = 300_000, 100, 10  # A standby can be starting for days, so the collector is not turned off.
_MOST_WALKED = 15_000
_SWEEP_SECONDS = 86_400
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_MOST_KEPT_BYTES = 128 << 20


@contextmanager
def keeping_what_it_makes() -> Iterator[None]:
    """What start-up makes lives as long as the term, so the collector walks it just once."""
    usual = gc.get_threshold()
    gc.set_threshold(*_STARTING_THRESHOLDS)
    try:
        yield
        gc.collect(0)
        gc.freeze()
    finally:
        gc.set_threshold(*usual)


def reuse_freed_memory() -> None:
    """Long work starts from a copy of the fleet. New pages for each copy would cost several times the copying."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # Only glibc has it.
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT_BYTES)


async def collect_only_the_young() -> NoReturn:
    """What has outlived one collection is left out of the next, and is freed when its last reference goes.

    A cycle that dies after that is found only by the daily sweep, which is the one long pause.
    """

    def freeze(phase: str, _about: dict[str, Any]) -> None:
        if phase == "stop":
            gc.freeze()

    usual = gc.get_threshold()
    gc.set_threshold(_MOST_WALKED)
    gc.callbacks.append(freeze)
    try:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            collect_everything()
    finally:
        gc.callbacks.remove(freeze)
        gc.set_threshold(*usual)


def collect_everything() -> None:
    gc.unfreeze()
    gc.collect()
