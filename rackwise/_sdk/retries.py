"""When to try a call again. Every call of the SDK is safe to repeat, since it carries the ids that make it so."""

import logging
import math
import random
import time

from rackwise._sdk.routing import ELSEWHERE_REASONS
from rackwise.errors import RackwiseError, UnavailableError

log = logging.getLogger("rackwise")

FAILOVER_SECONDS = 15.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_LONGEST_FAILOVER_PAUSE_SECONDS = 0.25


class Retries:
    """The tries of one call, counted from its first failure."""

    def __init__(self, retry_seconds: float, addresses: int = 1, *, has_standbys: bool = False) -> None:
        self._awaits_failover = has_standbys and retry_seconds > 0
        self._addresses = addresses
        self._retry_seconds = retry_seconds
        self._seconds = retry_seconds
        self._failed_at: float | None = None
        self._tried = 0
        self._pause_seconds = _FIRST_PAUSE_SECONDS
        self._is_watching = False
        self._has_renewed = False

    def reset(self) -> None:
        """For a watch that has had a message. The address is right, so from now on it waits out any outage."""
        self._failed_at, self._tried, self._pause_seconds = None, 0, _FIRST_PAUSE_SECONDS
        self._seconds, self._is_watching = self._retry_seconds, self._retry_seconds > 0
        self._has_renewed = False

    def pause_after(self, error: RackwiseError) -> float:
        """How long to wait before the next try. Raises the error if there is to be none."""
        if error.reason == "TRY_WITHOUT_TLS":
            return 0.0
        if error.reason == "TOKEN_EXPIRED" and not self._has_renewed:
            self._has_renewed = True  # The error gave the server's time, by which the next token is signed.
            return 0.0
        now = time.monotonic()
        if self._failed_at is None:
            self._failed_at = now
        if not isinstance(error, UnavailableError):
            raise error from None
        # Not only NOT_LEADER, since nothing listens at the new leader's address while it loads its store.
        if self._awaits_failover and error.reason in ELSEWHERE_REASONS:
            self._seconds = max(self._seconds, FAILOVER_SECONDS)
        # After a restart of everything, a node's socket answers before inventory does.
        if error.reason == "NODE_NOT_ACCEPTED" and self._retry_seconds > 0:
            self._seconds = max(self._seconds, FAILOVER_SECONDS)
        seeking_leader = self._addresses > 1 and error.reason in ELSEWHERE_REASONS
        self._tried += seeking_leader
        if seeking_leader and self._tried % self._addresses:
            return 0.0
        if self._is_watching and now - self._failed_at >= self._seconds:
            log.warning("a watch is cut off, and resumes when its server is back: %s", error.message)
            self._seconds = math.inf
        if (seconds_left := self._failed_at + self._seconds - now) <= 0:
            raise error from None
        pause = min(self._pause_seconds * random.uniform(0.5, 1), seconds_left)
        longest = _LONGEST_FAILOVER_PAUSE_SECONDS if self._addresses > 1 else _LONGEST_PAUSE_SECONDS
        self._pause_seconds = min(2 * self._pause_seconds, longest)
        return pause
