"""Who is signed in. A session holds its user's token, in memory only, and the browser never sees that again."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from rackwise import AsyncClient, PermissionDeniedError, UnauthenticatedError
from rackwise.facts.tokens import read_token
from rackwise.v1 import credential_pb2 as pb
from rackwise_console import limits
from rackwise_console.settings import ConsoleSettings


@dataclass(slots=True)
class Session:
    client: AsyncClient
    credential: pb.Credential
    begun_at: float
    used_at: float
    id: str = field(default_factory=secrets.token_urlsafe, repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)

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

    async def begin(self, token: str) -> Session:
        client = self._client(token)
        try:
            credential = await client.who_am_i()
        except BaseException:
            await client.close()
            raise
        session = Session(client, credential, self._clock(), self._clock())
        self._by_id[session.id] = session
        await self.tidy()
        return session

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
        self._by_id.pop(session.id, None)
        await session.client.close()

    async def tidy(self) -> None:
        for session in [each for each in self._by_id.values() if self._has_ended(each)]:
            await self.end(session)
        while len(self._by_id) > limits.MAX_SESSIONS:
            # From whoever has most, so that one tenant cannot sign the operators out.
            counts = Counter(each.owner for each in self._by_id.values())
            await self.end(min(self._by_id.values(), key=lambda each: (-counts[each.owner], each.used_at)))

    async def close(self) -> None:
        for session in list(self._by_id.values()):
            await self.end(session)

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
