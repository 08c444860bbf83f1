"""Calls that may never return, made on threads that do not keep the process alive."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

Result = TypeVar("Result")


class BackgroundCalls(Generic[Result]):
    """Runs at most one call for each key, so a hung driver costs one thread however often it is asked."""

    def __init__(self, thread_name: str) -> None:
        self._thread_name = thread_name
        self._lock = threading.Lock()
        self._running: dict[Hashable, Future[Result]] = {}

    def start(self, key: Hashable, call: Callable[[], Result]) -> Future[Result]:
        """Start the call, or join the one still running under this key."""
        with self._lock:
            if key not in self._running:
                future: Future[Result] = Future()
                threading.Thread(
                    target=self._run, args=(key, call, future), name=self._thread_name, daemon=True
                ).start()
                self._running[key] = future
            return self._running[key]

    def _run(self, key: Hashable, call: Callable[[], Result], future: Future[Result]) -> None:
        try:
            try:
                result = call()
            finally:
                # Forgotten before it is answered, so that whoever has the answer can start a fresh call.
                with self._lock:
                    del self._running[key]
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)
