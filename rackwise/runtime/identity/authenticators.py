"""How a call's token or certificate becomes a caller. It costs one hash, or none, and a look-up.

A sign-in's token also costs the check of a signature, the first time that it is seen.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol

import grpc
from cryptography import x509

from rackwise.errors import UnauthenticatedError, UnavailableError
from rackwise.facts.sign_in_keys import TOKEN_SECONDS, SignedToken, signed_token
from rackwise.facts.tokens import token_hash, token_in
from rackwise.runtime.access.callers import ADMIN, Caller, the_caller
from rackwise.runtime.access.rpcs import RPCS
from rackwise.runtime.identity import certificates
from rackwise.runtime.identity.roles import caller_of
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.sign_in_pb2 import SignInSettings

Context = grpc.aio.ServicerContext[Any, Any]

_MAX_REMEMBERED_CERTIFICATES = _MAX_REMEMBERED_TOKENS = 50_000
_RENEW = "rackwise.v1.SchedulerService/Renew"
# Refusing these would end jobs, or keep their devices booked.
_NEVER_STALE = (_RENEW, "rackwise.v1.SchedulerService/Release")
# Whoever follows a job waits out UNAVAILABLE. At any other error it leaves, and stops renewing the job's lease.
_FOLLOWING = frozenset(
    {
        "rackwise.v1.SchedulerService/GetAllocation",
        "rackwise.v1.SchedulerService/WatchAllocations",
        "rackwise.v1.ExecutionService/ReadOutput",
        "rackwise.v1.SubmissionService/WaitSubmission",
        "rackwise.v1.SubmissionService/WatchJobs",
    }
)


class Authenticator(Protocol):
    async def identify(self, method: str, metadata: Mapping[str, Any], context: Context) -> Caller:
        """Raises UnauthenticatedError for an unknown caller."""

    def is_current(self, caller: Caller) -> bool:
        """Whether its streams may go on."""


class EveryoneIs:
    """With the admin, the authenticator of --insecure."""

    def __init__(self, caller: Caller = ADMIN) -> None:
        self.caller = caller

    async def identify(self, method: str, metadata: Mapping[str, Any], context: Context) -> Caller:
        return self.caller

    def is_current(self, caller: Caller) -> bool:
        return True


class KnownCredentials:
    """The authenticator of the control plane. `apply` keeps it up to date."""

    def __init__(self, issuer: x509.Certificate, clock: Clock) -> None:
        self.credentials: dict[str, pb.Credential] = {}
        self.is_loaded: Callable[[], object] = lambda: True
        self.is_stale: Callable[[], bool] = lambda: False
        self.on_nodes_revoked: Callable[[Collection[str]], Awaitable[bool]] | None = None
        self._revoked_nodes: set[str] = set()
        self._issuer = issuer
        self._clock = clock
        self._by_id: dict[str, Caller] = {}
        self._by_token: dict[bytes, Caller] = {}
        self._by_certificate: dict[bytes, tuple[Caller, Caller]] = {}
        self._verified: dict[bytes, SignedToken] = {}

    def apply(self, before: pb.Credential | None, after: pb.Credential | None) -> None:
        if before is not None:
            del self.credentials[before.id], self._by_id[before.id]
            self._by_token.pop(before.token_sha256, None)
            if after is None and self.on_nodes_revoked and before.kind == pb.CREDENTIAL_KIND_CERTIFICATE:
                self._revoked_nodes.update(before.nodes)
        if after is not None:
            self.credentials[after.id], self._by_id[after.id] = after, caller_of(after)
            if after.token_sha256:
                self._by_token[after.token_sha256] = self._by_id[after.id]

    async def settle(self) -> bool:
        """Keeps new work off the nodes that were revoked, which could not take it. Says whether that is in force."""
        if not (self._revoked_nodes and self.on_nodes_revoked):
            return True
        nodes, self._revoked_nodes = self._revoked_nodes, set()
        for credential in self.credentials.values():
            if credential.kind == pb.CREDENTIAL_KIND_CERTIFICATE:
                nodes.difference_update(credential.nodes)
        try:
            return await self.on_nodes_revoked(nodes)
        except UnavailableError:
            return False  # They fall silent by themselves.

    def trust(self, token: str, caller: Caller) -> None:
        """A token that never leaves this process, for the calls that it makes to itself."""
        self._by_token[token_hash(token)] = caller

    async def identify(self, method: str, metadata: Mapping[str, Any], context: Context) -> Caller:
        signed = None
        if header := metadata.get("authorization"):
            digest = token_hash(token := token_in(header))
            kind, caller = "token", self._by_token.get(digest)
            if caller is None and (signed := self._verified.get(digest) or signed_token(token)):
                kind, caller = "sign-in", self._signer_of(signed, digest)
            if caller and self.is_stale() and method not in _NEVER_STALE:
                raise _stale("is older than credentials_stale_seconds")
            # Renewing takes nothing new, and refusing it would end jobs that outlived the restore.
            if caller and caller.held and method != _RENEW:
                raise (UnavailableError if method in _FOLLOWING else UnauthenticatedError)(
                    f"the token of {caller.name} is older than a store that was restored or made anew, and is held "
                    f"until an admin runs `rackwise identity confirm {caller.name}`",
                    reason="TOKEN_HELD",
                )
        elif presented := context.auth_context().get("x509_pem_cert"):
            kind, caller = "certificate", self._holder_of(next(iter(presented)))
        else:
            raise no_credential(method)
        if caller is None:
            if not self.is_loaded():
                raise _stale("has not arrived yet")
            raise _bad(kind, "is unknown, revoked or expired")
        if has_expired(caller, self._clock):
            raise _bad(kind, f"of {caller.name} has expired")
        # Last, since a node takes this refusal to mean that the sign-in itself still stands.
        if signed and not signed.is_good_at(now_seconds := self._clock.now_ns() // NS_PER_SECOND):
            raise UnauthenticatedError(
                f"this token of {caller.name} has expired, or the clock of its host is wrong: a sign-in's tokens "
                f"last {TOKEN_SECONDS // 60} minutes",
                reason="TOKEN_EXPIRED",
                metadata={"server_seconds": str(now_seconds)},
            )
        return caller

    def is_current(self, caller: Caller) -> bool:
        if caller.signed_in:  # A stream lasts as long as the sign-in, and not as the token that opened it.
            caller = self._by_id.get(caller.credential_id, caller)
        known = not caller.credential_id or caller.credential_id in self._by_id
        return known and not has_expired(caller, self._clock)

    def _signer_of(self, signed: SignedToken, digest: bytes) -> Caller | None:
        credential = self.credentials.get(signed.credential_id)
        if credential is None or credential.kind != pb.CREDENTIAL_KIND_SIGN_IN:
            return None
        if digest not in self._verified:
            if not signed.is_signed_by(credential.sign_in.public_key):
                return None
            if len(self._verified) >= _MAX_REMEMBERED_TOKENS:
                self._verified.clear()
            self._verified[digest] = signed
        return self._by_id[credential.id]

    def _holder_of(self, pem: bytes) -> Caller | None:
        remembered = self._by_certificate.get(pem)
        if remembered and self._by_id.get(remembered[0].credential_id) is remembered[0]:
            return remembered[1]
        try:
            certificate = x509.load_pem_x509_certificate(pem)
            credential = self.credentials.get(certificates.credential_id_in(certificate, self._issuer))
        except ValueError:
            return None
        if credential is None or credential.kind != pb.CREDENTIAL_KIND_CERTIFICATE:
            return None
        if len(self._by_certificate) >= _MAX_REMEMBERED_CERTIFICATES:
            self._by_certificate.clear()
        # A connection outlives its certificate, so the certificate's own end is checked on each call.
        holder = self._by_id[credential.id]
        self._by_certificate[pem] = holder, replace(holder, expire_ns=certificates.expire_ns(certificate))
        return self._by_certificate[pem][1]


class CallerServicer:
    def __init__(self, credentials: Mapping[str, pb.Credential]) -> None:
        self._credentials = credentials

    async def WhoAmI(self, _request: pb.WhoAmIRequest) -> pb.WhoAmIResponse:
        caller = the_caller()
        if caller.credential_id:
            credential = without_hash(self._credentials[caller.credential_id])
        else:
            credential = pb.Credential(holder=caller.name, role=pb.ROLE_ADMIN)
        methods = (path for path, rpc in RPCS.items() if not caller.permissions.isdisjoint(rpc.permissions))
        return pb.WhoAmIResponse(credential=credential, methods=sorted(methods))


def without_hash(credential: pb.Credential) -> pb.Credential:
    shown = copy_of(credential)
    shown.ClearField("token_sha256")
    return shown


def without_secret(settings: SignInSettings) -> SignInSettings:
    shown = copy_of(settings)
    shown.ClearField("sealed_client_secret")
    return shown


def has_expired(caller: Caller, clock: Clock) -> bool:
    return 0 < caller.expire_ns <= clock.now_ns()


def no_credential(method: str) -> UnauthenticatedError:
    return UnauthenticatedError(
        f"{method} needs a token, in the header 'authorization: Bearer TOKEN', and this call has none",
        reason="NO_CREDENTIAL",
    )


def _bad(kind: str, problem: str) -> UnauthenticatedError:
    return UnauthenticatedError(f"the {kind} {problem}", reason="BAD_CREDENTIAL", metadata={"credential": kind})


def _stale(problem: str) -> UnavailableError:
    return UnavailableError(
        f"this service's copy of the credentials {problem}: is attestation running?",
        reason="STALE_VIEW",
        metadata={"service": "attestation"},
    )
