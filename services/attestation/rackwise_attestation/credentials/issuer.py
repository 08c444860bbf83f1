"""The one place where credentials change."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence

from rackwise.errors import AlreadyExistsError, FailedPreconditionError, UnauthenticatedError
from rackwise.facts import tokens
from rackwise.runtime.access.callers import caller_name
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock, timestamp
from rackwise.v1 import credential_pb2 as pb
from rackwise_attestation.credentials.authority import Authority, Request, read_request

MAX_CREDENTIALS = 100_000
MAX_TOKENS_PER_TENANT = 2000
_REPEAT_SECONDS = 120.0
_SELF = "credentials"
_CAN_BE_HELD = (pb.CREDENTIAL_KIND_TOKEN, pb.CREDENTIAL_KIND_SIGN_IN)


class Issuer:
    def __init__(
        self,
        journal: Journal,
        credentials: Collection[pb.Credential],
        authority: Authority,
        clock: Clock,
        certificate_seconds: int,
    ) -> None:
        self.journal = journal
        self.credentials = credentials
        self.authority = authority
        self.clock = clock
        self._certificate_ns = certificate_seconds * NS_PER_SECOND
        self._recent_tokens: dict[str, tuple[str, float]] = {}
        self._by_tenant: Counter[str] = Counter()
        credentials.observe(self._count)

    def add_token(self, credential: pb.Credential, request_id: str = "") -> tuple[pb.Credential, str]:
        """The stored credential and its secret. Memory keeps that for a moment, for a call that is repeated."""
        credential.id = _id_from(request_id or secrets.token_hex(), caller_name(), credential.holder)
        if (stored := self.credentials.latest.get(credential.id)) is not None:
            if credential.id not in self._recent_tokens or stored.role != credential.role:
                raise AlreadyExistsError(
                    f"this request_id has made the credential {stored.id}, whose secret cannot be shown again"
                )
            return stored, self._recent_tokens[credential.id][0]
        if credential.tenant and self._by_tenant[credential.tenant] >= MAX_TOKENS_PER_TENANT:
            raise FailedPreconditionError(f"{credential.tenant} is at its limit of {MAX_TOKENS_PER_TENANT} tokens")
        token = tokens.new_token()
        credential.token_sha256, credential.creator = tokens.token_hash(token), caller_name(_SELF)
        joins = credential.kind == pb.CREDENTIAL_KIND_JOIN_TOKEN
        self.add(credential, "join_token.created" if joins else "token.created")
        if request_id:
            self._recent_tokens[credential.id] = token, self.clock.monotonic()
        return credential, token

    def join(self, token_id: str, request: Request) -> bytes:
        token, key_hash = self.live(token_id), request.key_hash()
        certificate_id = _id_from(token.id, key_hash.hex())
        if token.joined_key_sha256:
            if certificate_id not in self.credentials.latest:
                raise UnauthenticatedError("the join token has been used", reason="BAD_CREDENTIAL")
            return self._issue(self.credentials.latest[certificate_id], request, token.create_time.ToNanoseconds())
        credential, used = copy_of(token), copy_of(token)
        credential.id, credential.kind, credential.token_sha256 = certificate_id, pb.CREDENTIAL_KIND_CERTIFICATE, b""
        chain_pem = self._certify(credential, request, token.create_time.ToNanoseconds())
        self.add(credential, "certificate.issued")
        used.joined_key_sha256 = key_hash
        self.journal.put(self.credentials, used, "join_token.used")
        return chain_pem

    def renew(self, credential_id: str, request: Request) -> bytes:
        credential = copy_of(self.live(credential_id))
        chain_pem = self._certify(credential, request, credential.expire_time.ToNanoseconds() - self._certificate_ns)
        self.journal.put(self.credentials, credential, "certificate.renewed")
        return chain_pem

    async def renew_own(self, credential_id: str, request_pem: str) -> bytes:
        """Without a call, which a certificate that has expired while its process was suspended could not make."""
        return await self.journal.durably(lambda: self.renew(credential_id, read_request(request_pem)))

    def certify_own(self, credential: pb.Credential, request: Request) -> bytes:
        """For what runs in this very process. It carries on the credential of the last start."""
        own = (each for each in self.credentials.latest.values() if each.creator == _SELF)
        earlier = next((each for each in own if each.role == credential.role), None)
        credential.id, credential.creator = earlier.id if earlier else _id_from(secrets.token_hex()), _SELF
        chain_pem = self._certify(credential, request, self.clock.now_ns())
        self.add(credential, "certificate.issued")
        return chain_pem

    def add(self, credential: pb.Credential, action: str) -> None:
        self.journal.check_capacity()
        if len(self.credentials.latest) >= MAX_CREDENTIALS and credential.creator != _SELF:
            raise FailedPreconditionError(f"there are already {MAX_CREDENTIALS} credentials, which is the limit")
        credential.create_time.CopyFrom(timestamp(self.clock.now_ns()))
        self.journal.put(self.credentials, credential, action)

    def revoke(self, credentials: Sequence[pb.Credential]) -> None:
        for credential in credentials:
            self.journal.put(self.credentials, credential, "credential.revoked", removed=True)

    def hold(self, credentials: Iterable[pb.Credential]) -> None:
        for token in [copy_of(each) for each in credentials if each.kind in _CAN_BE_HELD and not each.held]:
            token.held = True
            self.journal.put(self.credentials, token, "token.held")

    def tidy(self) -> None:
        """Every service judges expiry by its own clock. This only keeps the table small."""
        now, now_ns = self.clock.monotonic(), self.clock.certain_ns()
        self._recent_tokens = {
            key: kept for key, kept in self._recent_tokens.items() if now - kept[1] < _REPEAT_SECONDS
        }
        if self.journal.can_commit():
            for credential in [each for each in self.credentials.latest.values() if has_ended(each, now_ns)]:
                if credential.creator != _SELF:  # Its process renews it, or the next start carries it on.
                    self.journal.put(self.credentials, credential, "credential.expired", removed=True)

    def live(self, credential_id: str) -> pb.Credential:
        if credential_id not in self.credentials.latest:
            raise UnauthenticatedError("the credential has just been revoked", reason="BAD_CREDENTIAL")
        return self.credentials.latest[credential_id]

    def _certify(self, credential: pb.Credential, request: Request, since_ns: int) -> bytes:
        # TLS goes by the host's clock, so this process's own certificate must be good by that too.
        now_ns = max(self.clock.now_ns(), self.clock.wall_ns() if credential.creator == _SELF else 0)
        credential.expire_time.FromSeconds(min(now_ns + self._certificate_ns, self.authority.end_ns()) // NS_PER_SECOND)
        return self._issue(credential, request, since_ns)

    def _issue(self, credential: pb.Credential, request: Request, since_ns: int) -> bytes:
        """It is good from the time of its forerunner, so a clock that is ahead locks nobody out once it is right."""
        if self.authority.end_ns() <= (now_ns := self.clock.now_ns()):
            raise FailedPreconditionError("the certificate authority has expired")
        return self.authority.issue(credential, request, min(since_ns, now_ns, self.clock.wall_ns()))

    def _count(self, before: pb.Credential | None, after: pb.Credential | None) -> None:
        for credential, step in ((before, -1), (after, 1)):
            if credential is not None and credential.kind != pb.CREDENTIAL_KIND_SIGN_IN:
                self._by_tenant[credential.tenant] += step


def has_ended(credential: pb.Credential, now_ns: int) -> bool:
    return credential.HasField("expire_time") and credential.expire_time.ToNanoseconds() <= now_ns


def _id_from(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:20]
