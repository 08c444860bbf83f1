"""Lets a signal end a command that is waiting, in such a way that it can still clean up."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T")

ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

_WAKE_SECONDS = 0.1  # A signal that the kernel gives to another thread does not wake this one.


class Aside(Generic[T]):
    """Makes a call in a thread of its own. What a signal raises inside gRPC can leave its locks held for good."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._outcome: Future[T] = Future()
        self._bell: SimpleQueue[None] = SimpleQueue()  # Unlike a future's wait, its own is safe to interrupt.
        self.is_over = False
        threading.Thread(target=self._run, args=[call], daemon=True).start()

    def result(self) -> T:
        while not self.is_over:
            try:
                self._bell.get(timeout=_WAKE_SECONDS)
            except Empty:
                continue
        return self._outcome.result()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self._outcome.set_result(call())
        except BaseException as error:
            self._outcome.set_exception(error)
        self.is_over = True
        self._bell.put(None)


def each_aside(items: Iterator[T]) -> Iterator[T]:
    """Takes each item in a thread of its own."""
    while (item := Aside(lambda: next(items, None)).result()) is not None:
        yield item


@contextmanager
def handling(numbers: Sequence[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """A signal that the caller ignores, as under nohup, stays ignored."""
    before = {each: signal.signal(each, handler) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def leaving_in_order() -> AbstractContextManager[None]:
    return handling(ENDING, _leave)


def _leave(number: int, _frame: FrameType | None) -> NoReturn:
    raise SystemExit(128 + number)
