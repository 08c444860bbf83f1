"""Wakes whoever waits for a condition, each time that it may have come true."""

import asyncio
from collections.abc import Callable


class Pulse:
    """Lets tasks wait for a condition, which they check again at each `fire`."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def fire(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(self, condition: Callable[[], object], timeout_seconds: float | None = None) -> bool:
        """Whether the condition came true in time."""
        if condition():
            return True
        try:
            async with asyncio.timeout(timeout_seconds):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters.add(waiter)
                    try:
                        await waiter
                    finally:
                        self._waiters.discard(waiter)
        except TimeoutError:
            return False
        return True
