"""How much of a server one caller, and one tenant with all its callers, may use."""

from dataclasses import dataclass

from rackwise.errors import InvalidArgumentError, UnavailableError
from rackwise.runtime.access.callers import Caller
from rackwise.runtime.identity.roles import WIDE_SHARE
from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.timing.buckets import Buckets
from rackwise.runtime.timing.clock import Clock

BURST_SECONDS = 2
"""A caller may run this far ahead of its rate."""
BYTES_PER_CALL = 4096
"""A request counts as one more call for each this many bytes, so that batches do not get round the rate."""


@dataclass(slots=True)
class OpenCalls:
    """The calls and streams that one caller, or one tenant, has open."""

    name: str
    share: int
    calls: int = 0
    streams: int = 0


class CallerLimits:
    """Holds each caller and each tenant to its rate, its open calls and streams, and its size of request."""

    def __init__(self, settings: RuntimeSettings, clock: Clock) -> None:
        self._per_second = settings.caller_calls_per_second
        self._max_calls = settings.caller_max_calls
        self._max_streams = settings.caller_max_streams
        self._max_request_bytes = settings.caller_max_request_bytes
        self._clock, self._buckets = clock, Buckets()
        self._accounts: dict[str, OpenCalls] = {}

    def enter(self, caller: Caller, size_bytes: int, *, stream: bool) -> tuple[OpenCalls, ...]:
        """Counts a call until `leave`. A refused one counts for nothing."""
        if not caller.share:
            return ()
        self._check_size(caller, size_bytes)
        accounts: tuple[OpenCalls, ...] = (self._account(caller.name, caller.share),)
        if caller.tenant:
            accounts += (self._account(f"tenant {caller.tenant}", WIDE_SHARE),)
        now = self._clock.monotonic()
        for account in accounts:
            if self._buckets.owed_seconds(account.name, now) >= BURST_SECONDS:
                raise _at_limit(account, self._per_second, "calls a second")
            if stream and account.streams >= self._max_streams * account.share:
                raise _at_limit(account, self._max_streams, "open streams")
            if not stream and account.calls >= self._max_calls * account.share:
                raise _at_limit(account, self._max_calls, "calls at once")
        for account in accounts:
            self._spend(account, size_bytes, now)
            account.streams += stream
            account.calls += not stream
        return accounts

    def leave(self, accounts: tuple[OpenCalls, ...], *, stream: bool) -> None:
        for account in accounts:
            account.streams -= stream
            account.calls -= not stream

    def pause_for(self, caller: Caller, accounts: tuple[OpenCalls, ...], size_bytes: int) -> float:
        """A message on an open stream is slowed down, not refused."""
        if not accounts:
            return 0.0
        self._check_size(caller, size_bytes)
        now = self._clock.monotonic()
        for account in accounts:
            self._spend(account, size_bytes, now)
        # Half the burst is left to the caller's other calls, such as a node's heartbeats.
        return max(max(self._buckets.owed_seconds(each.name, now) for each in accounts) - BURST_SECONDS / 2, 0.0)

    def forget_idle(self) -> None:
        self._buckets.forget_paid(self._clock.monotonic())
        self._accounts = {name: each for name, each in self._accounts.items() if each.calls or each.streams}

    def _account(self, name: str, share: int) -> OpenCalls:
        if (account := self._accounts.get(name)) is None:
            account = self._accounts[name] = OpenCalls(name, share)
        account.share = share
        return account

    def _spend(self, account: OpenCalls, size_bytes: int, now: float) -> None:
        calls = 1 + size_bytes // BYTES_PER_CALL
        self._buckets.spend(account.name, calls / (self._per_second * account.share), now)

    def _check_size(self, caller: Caller, size_bytes: int) -> None:
        if size_bytes > (most := self._max_request_bytes * caller.share):
            raise InvalidArgumentError(
                f"the request has {size_bytes} bytes; the limit for {caller.name} is {most}", reason="MESSAGE_TOO_LARGE"
            )


def _at_limit(account: OpenCalls, limit: int, what: str) -> UnavailableError:
    return UnavailableError(f"{account.name} is at its limit of {limit * account.share} {what}", reason="CALLER_LIMIT")
