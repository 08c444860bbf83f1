"""The tenants' tokens, which attestation owns. The scheduler asks about them only when the tenants change."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import grpc

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS, Peers
from rackwise.runtime.timing.clock import Clock
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.credential_pb2_grpc import CredentialServiceStub
from rackwise.v1.event_pb2 import WATCH_PHASE_SNAPSHOT


class TenantTokens:
    """Asks attestation to count, revoke or hold the tenants' tokens."""

    def __init__(self, peers: Peers, clock: Clock) -> None:
        self._stub, self._clock = CredentialServiceStub(peers.channel("attestation")), clock

    async def counts(self) -> Counter[str]:
        """How many tokens in force each tenant has."""
        counts, now_ns = Counter[str](), self._clock.now_ns()
        stream = self._stub.WatchCredentials(pb.WatchCredentialsRequest(), timeout=CALL_TIMEOUT_SECONDS)
        try:
            with _asking():
                async for response in stream:
                    for token in (change.credential for change in response.changes if change.credential.tenant):
                        counts[token.tenant] += not 0 < token.expire_time.ToNanoseconds() <= now_ns
                    if response.position.phase != WATCH_PHASE_SNAPSHOT:
                        return +counts
        finally:
            stream.cancel()
        raise _unreachable("its answer was cut short")

    async def revoke(self, tenants: Collection[str]) -> None:
        request = pb.RevokeTenantTokensRequest(tenants=tenants)
        with _asking():
            await self._stub.RevokeTenantTokens(request, timeout=CALL_TIMEOUT_SECONDS)

    async def hold_all(self) -> None:
        with _asking():
            await self._stub.HoldTenantTokens(pb.HoldTenantTokensRequest(), timeout=CALL_TIMEOUT_SECONDS)


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise _unreachable(error.details() or "no answer") from None


def _unreachable(cause: str) -> UnavailableError:
    return UnavailableError(
        f"the scheduler cannot reach the tenants' tokens: is attestation running? ({cause})",
        reason="STALE_VIEW",
        metadata={"service": "attestation"},
    )
