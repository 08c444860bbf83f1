"""The limits on the calls that need no credential, by which people sign in."""

import ipaddress
from urllib.parse import unquote

from rackwise.errors import InvalidArgumentError, UnavailableError
from rackwise.runtime.access.callers import Caller, Permission
from rackwise.runtime.timing.buckets import Buckets
from rackwise.runtime.timing.clock import Clock

MAX_REQUEST_BYTES = 16 << 10
CALLS_PER_SECOND, BURST = 20, 400
"""From one address, which may be a console's or a login host's with many people behind it."""
_MAX_ADDRESSES = 10_000


class AnonymousCallers:
    """Lets in callers who have only an address. They share one name, and so together have one caller's limits."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._buckets = clock, Buckets(_MAX_ADDRESSES)

    def admit(self, peer: str, size_bytes: int) -> Caller:
        address, now = network_of(peer), self._clock.monotonic()
        if self._buckets.owed_seconds(address, now) * CALLS_PER_SECOND + 1 > BURST:
            raise UnavailableError(
                f"{address} is at its limit of {CALLS_PER_SECOND} calls a second without a credential",
                reason="CALLER_LIMIT",
            )
        self._buckets.spend(address, 1 / CALLS_PER_SECOND, now)
        if size_bytes > MAX_REQUEST_BYTES:
            raise InvalidArgumentError(
                f"the request has {size_bytes} bytes; the limit without a credential is {MAX_REQUEST_BYTES}",
                reason="MESSAGE_TOO_LARGE",
            )
        return Caller("anonymous callers", frozenset({Permission.SIGN_IN}), share=1, address=address)


def network_of(peer: str) -> str:
    """From gRPC's name for the other end. One IPv6 host commonly has a whole /64, so that counts as one address."""
    host = unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "this host"
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)
