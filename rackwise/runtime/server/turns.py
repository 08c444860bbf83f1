"""Serves callers in turn by account, and charges each for the time that its calls take on the event loop.

gRPC hands calls over in the order of their arrival, so a flood that waited there would hold up everyone. The calls of
an account that takes much time wait here instead, and are served in short bursts between which gRPC's queue empties.
"""

import asyncio
import types
from collections import deque
from collections.abc import Coroutine, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rackwise.runtime.access.callers import is_tenants_account
from rackwise.runtime.timing.clock import Clock

T = TypeVar("T")

FREE_PART = 0.25
"""An account that takes no more of the loop's time than this never waits."""
COMPANY_SECONDS = 60.0
"""Nor does any, unless another tenant has called within this time."""
_FREE_BURST_SECONDS, _MOST_OWED_SECONDS = 0.005, 0.05
_CALL_SECONDS = 0.0003  # gRPC's own work for a call, which cannot be timed from here.
_BURST_SECONDS, _PAUSE_SECONDS, _MOST_PAUSES = 0.0015, 0.001, 4


@dataclass(slots=True, eq=False)
class _Account:
    """The time that one tenant or caller has had, and its calls that wait."""

    name: str
    served_seconds: float = 0.0
    paid_at: float = float("-inf")  # When its free part will have paid for all that it has had.
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)


class Turns:
    """The turns of one server's calls."""

    def __init__(self, clock: Clock) -> None:
        self.waiting = 0
        self._clock = clock
        self._accounts: dict[str, _Account] = {}
        self._backlogged: dict[_Account, None] = {}
        self._tenants_at: dict[str, float] = {}  # The last two that called.
        self._served_seconds = 0.0  # Of the account whose turn came last.
        self._burst_seconds = 0.0
        self._has_arrivals = self._is_serving = False

    async def run(self, name: str, call: Coroutine[Any, Any, T]) -> T:
        """A call that is long takes another turn each time that it awaits `asyncio.sleep(0)`."""
        self._has_arrivals = True
        if is_tenants_account(name):
            self._tenants_at.pop(name, None)
            self._tenants_at = dict([*self._tenants_at.items(), (name, self._clock.monotonic())][-2:])
        if not self._has_company(name):
            return await call
        try:
            return await self._charged(
                self._accounts.get(name) or self._accounts.setdefault(name, _Account(name)), call
            )
        finally:
            call.close()

    def forget_idle(self) -> None:
        since = self._clock.monotonic() - COMPANY_SECONDS
        self._accounts = {name: each for name, each in self._accounts.items() if each.waiting or each.paid_at > since}

    def _has_company(self, name: str) -> bool:
        since = self._clock.monotonic() - COMPANY_SECONDS
        return bool(self._tenants_at) and any(each != name and at > since for each, at in self._tenants_at.items())

    @types.coroutine
    def _charged(self, account: _Account, call: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        """Runs the call as `await` would, and times each stretch of it."""
        monotonic, awaited, is_first = self._clock.monotonic, None, True
        while True:
            thrown: BaseException | None = None
            try:
                if not is_first:
                    yield awaited
                if awaited is None and (
                    account.waiting or account.paid_at - monotonic() > _FREE_BURST_SECONDS / FREE_PART
                ):
                    yield from self._turn(account)
            except (Exception, asyncio.CancelledError) as error:
                thrown = error
            began, is_first = monotonic() - _CALL_SECONDS * is_first, False
            try:
                awaited = call.send(None) if thrown is None else call.throw(thrown)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                thrown = None  # Or its traceback would keep this frame in a cycle.
                self._charge(account, began)

    def _charge(self, account: _Account, began: float) -> None:
        seconds = (now := self._clock.monotonic()) - began
        account.served_seconds += seconds
        account.paid_at = min(max(account.paid_at, began) + seconds / FREE_PART, now + _MOST_OWED_SECONDS / FREE_PART)
        self._burst_seconds += seconds

    def _turn(self, account: _Account) -> Generator[Any, Any, None]:
        loop = asyncio.get_running_loop()
        if not account.waiting:  # Time that it did not ask for is not saved up.
            account.served_seconds = max(account.served_seconds, self._served_seconds)
        account.waiting.append(turn := loop.create_future())
        self._backlogged[account] = None
        if not self._is_serving:
            self._is_serving = True
            self._pause(1)
        self.waiting += 1
        try:
            yield from turn
        finally:
            self.waiting -= 1

    def _pause(self, count: int) -> None:
        self._has_arrivals = False
        asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._end_pause, count)

    def _end_pause(self, count: int) -> None:
        if self._has_arrivals and count < _MOST_PAUSES:
            self._pause(count + 1)
        else:
            self._burst_seconds = 0.0
            self._serve_one()

    def _serve_one(self) -> None:
        """The account that has had the least goes first. Its call runs in the loop's next round, and then this does."""
        if self._backlogged and self._burst_seconds >= _BURST_SECONDS:
            self._pause(1)
            return
        while self._backlogged:
            account = min(self._backlogged, key=lambda each: each.served_seconds)
            turn = account.waiting.popleft()
            if not account.waiting:
                del self._backlogged[account]
            if not turn.done():
                self._served_seconds = account.served_seconds
                turn.set_result(None)
                asyncio.get_running_loop().call_soon(self._serve_one)
                return
        self._is_serving = False
