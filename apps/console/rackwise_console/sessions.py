"""Who is signed in. A session holds its user's token or sign-in key, in memory only, out of the browser's sight."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from rackwise import AsyncClient, PermissionDeniedError, RackwiseError, UnauthenticatedError, new_sign_in_key
from rackwise.facts.tokens import read_token
from rackwise.v1 import credential_pb2 as pb
from rackwise.v1.sign_in_pb2 import SignInChoice
from rackwise_console import limits
from rackwise_console.settings import ConsoleSettings


@dataclass(slots=True)
class Session:
    client: AsyncClient
    credential: pb.Credential
    calls: frozenset[str]
    """What its role may call, without the services' names. It only decides what is offered. The services check."""
    begun_at: float
    used_at: float
    id: str = field(default_factory=secrets.token_urlsafe, repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)
    owns_sign_in: bool = False
    """The console made its sign-in, which so ends with it."""

    @property
    def sees_fleet(self) -> bool:
        """This only spares a tenant the calls that would be refused. The services decide."""
        return not self.credential.tenant

    @property
    def owner(self) -> str:
        return f"{self.credential.tenant}/" if self.credential.tenant else self.credential.holder


class Sessions:
    def __init__(self, settings: ConsoleSettings, clock: Callable[[], float]) -> None:
        self._settings, self._clock = settings, clock
        self._by_id: dict[str, Session] = {}
        self._anonymous: AsyncClient | None = None

    def anonymous(self) -> AsyncClient:
        """For the calls that need no credential. Its key is never registered, and so gives it no rights."""
        self._anonymous = self._anonymous or self._client(new_sign_in_key())
        return self._anonymous

    async def begin(self, token: str) -> Session:
        return await self._open(token)

    async def finish_flow(self, flow_id: str, query: str, tenant: str, role: str) -> Session | list[SignInChoice]:
        """For a browser that is back from the identity provider, and may have to choose first."""
        key, lifetime = new_sign_in_key(), limits.SESSION_SECONDS
        answer = await self.anonymous().finish_sign_in(
            flow_id, key, redirect_query=query, tenant=tenant, role=role, lifetime=lifetime
        )
        if answer.choices:
            return list(answer.choices)
        if not answer.HasField("credential"):
            raise UnauthenticatedError("this sign-in was not started in a console", reason="SIGN_IN_FAILED")
        return await self._open(key, owns_sign_in=True)

    def find(self, session_id: str, csrf: str) -> Session:
        """Browsers send a cookie to every port of its host, so alone it is good for nothing, not even for reading."""
        session = self._by_id.get(session_id)
        if session is None or self._has_ended(session):
            raise UnauthenticatedError("you are not signed in", reason="NO_SESSION")
        if not secrets.compare_digest(csrf.encode(errors="replace"), session.csrf.encode()):
            raise PermissionDeniedError("the request lacks this session's X-CSRF-Token", reason="BAD_CSRF_TOKEN")
        session.used_at = self._clock()
        return session

    async def end(self, session: Session) -> None:
        try:
            if self._by_id.pop(session.id, None) and session.owns_sign_in:
                # If this fails, its key is gone all the same, and the sign-in ends by its age.
                with suppress(RackwiseError, TimeoutError):
                    async with asyncio.timeout(limits.SIGN_OUT_SECONDS):
                        await session.client.sign_out()
        finally:
            await session.client.close()

    async def tidy(self) -> None:
        for session in [each for each in self._by_id.values() if self._has_ended(each)]:
            await self.end(session)
        while len(self._by_id) > limits.MAX_SESSIONS:
            # From whoever has most, so that one tenant cannot sign the operators out.
            counts = Counter(each.owner for each in self._by_id.values())
            await self.end(min(self._by_id.values(), key=lambda each: (-counts[each.owner], each.used_at)))

    async def close(self) -> None:
        await asyncio.gather(*map(self.end, list(self._by_id.values())))
        if self._anonymous:
            await self._anonymous.close()

    async def _open(self, token: str, *, owns_sign_in: bool = False) -> Session:
        client = self._client(token)
        try:
            who: pb.WhoAmIResponse = await client.call(pb.WhoAmIRequest())
        except BaseException:
            await client.close()
            raise
        calls, now = frozenset(method.rpartition("/")[2] for method in who.methods), self._clock()
        session = Session(client, who.credential, calls, now, now, owns_sign_in=owns_sign_in)
        self._by_id[session.id] = session
        await self.tidy()
        return session

    def _has_ended(self, session: Session) -> bool:
        now = self._clock()
        return now - session.begun_at > limits.SESSION_SECONDS or now - session.used_at > limits.IDLE_SESSION_SECONDS

    def _client(self, token: str) -> AsyncClient:
        settings = self._settings
        return AsyncClient(
            settings.addresses["scheduler"],
            inventory=settings.addresses["inventory"],
            facility=settings.addresses["facility"],
            attestation=settings.addresses["attestation"],
            # Never None, with which the SDK would look for a token on this host, and find the admin's.
            token="" if settings.insecure else read_token(token, "that"),
            insecure=settings.insecure,
            ca_file=settings.ca_file,
            context=settings.context,
            state=settings.state,
            timeout_seconds=limits.CALL_SECONDS,
            retry_seconds=0,
        )
