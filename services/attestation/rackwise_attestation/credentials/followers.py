"""How far each service's copy of the credentials has come, which a change waits for."""

from collections.abc import Collection, Iterable

from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.credential_pb2 import Credential
from rackwise.v1.event_pb2 import WATCH_PHASE_HEARTBEAT, Acknowledgement, WatchPosition
from rackwise_attestation.credentials.terms import JOINING_SERVICES

_GONE_SECONDS = 5.0


class Followers:
    def __init__(self, journal: Journal, hosted: Collection[str], clock: Clock, timeout_seconds: float) -> None:
        """The `hosted` services are in this process, and check against the committed credentials themselves."""
        self._journal = journal
        self._hosted = hosted
        self._clock = clock
        self._timeout_seconds = timeout_seconds
        self._confirmed: dict[str, tuple[Credential, int, float]] = {}
        self._pulse = Pulse()

    def acknowledge(self, follower: Credential, applied: Acknowledgement) -> WatchPosition:
        journal = self._journal
        is_ours = applied.store_id == journal.store_id and applied.revision <= journal.revision
        self._confirmed[follower.id] = follower, applied.revision if is_ours else 0, self._clock.monotonic()
        self._pulse.fire()
        return WatchPosition(phase=WATCH_PHASE_HEARTBEAT, revision=journal.revision, store_id=journal.store_id)

    def forget(self, credentials: Iterable[Credential]) -> None:
        for credential in credentials:
            self._confirmed.pop(credential.id, None)

    async def spread(self, required: Collection[str] = ()) -> set[str]:
        """Commits, and waits for the services that are following and for the `required`. Returns all that lag."""
        await self._journal.settled()
        revision, since = self._journal.revision, self._clock.monotonic() - _GONE_SECONDS

        def lagging(services: Collection[str]) -> set[str]:
            behind, confirmed = set[str](), set(self._hosted)
            for follower, applied, heard_at in self._confirmed.values():
                if applied >= revision:
                    confirmed.update(follower.services)
                elif heard_at >= since:
                    behind.update(follower.services)
            return behind | (set(services) - confirmed)

        await self._pulse.until(lambda: not lagging(required), self._timeout_seconds)
        return lagging(JOINING_SERVICES)
