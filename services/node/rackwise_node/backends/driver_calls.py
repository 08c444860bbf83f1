"""Calls a backend from the event loop, which a hung driver must never hold up."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from rackwise_node.backends.background_calls import BackgroundCalls
from rackwise_node.backends.interface import Backend, BackendError

T = TypeVar("T")


class DriverCalls:
    """Runs a backend's calls in threads, each with a timeout."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._threads: BackgroundCalls[Any] = BackgroundCalls("driver-call")
        self._running: dict[tuple[str, str], asyncio.Future[Any]] = {}

    async def run(self, backend: Backend, what: str, uuid: str, call: Callable[[], T]) -> T:
        """Raises only BackendError. A call that hung is not made again for that device until it has returned."""
        try:
            return await self._in_thread((what, uuid), call) if backend.may_block else call()
        except TimeoutError:
            raise BackendError(f"the driver gave no answer within {self._timeout_seconds:g} s") from None
        except BackendError:
            raise
        except Exception as error:  # Backends come from other packages too.
            raise BackendError(f"the {backend.vendor} backend raised {type(error).__name__}: {error}") from error

    async def _in_thread(self, key: tuple[str, str], call: Callable[[], T]) -> T:
        async with asyncio.timeout(self._timeout_seconds):
            while key in self._running:
                await asyncio.wait([self._running[key]])
            future: asyncio.Future[T] = asyncio.wrap_future(self._threads.start(object(), call))
            self._running[key] = future
            future.add_done_callback(lambda done: (self._running.pop(key), done.cancelled() or done.exception()))
            return await asyncio.shield(future)
