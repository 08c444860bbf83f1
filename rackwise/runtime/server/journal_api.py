"""The servicer of JournalService, through which the ledger reads the events of every journal in a process."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

from rackwise.errors import NotFoundError
from rackwise.facts.names import quoted
from rackwise.limits import MAX_PAGE_BYTES
from rackwise.runtime.identity.authenticators import without_hash, without_secret
from rackwise.runtime.store.collection import Record
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise.runtime.timing.pulse import Pulse
from rackwise.runtime.watch.watches import HEARTBEAT_SECONDS
from rackwise.v1 import journal_pb2 as pb
from rackwise.v1.credential_pb2 import Credential
from rackwise.v1.event_pb2 import WATCH_PHASE_HEARTBEAT, WatchPosition
from rackwise.v1.sign_in_pb2 import SignInSettings

GATHER_SECONDS = 0.1
"""Events wait this long for others to share a message, and then a transaction of the ledger's."""
_FULL_BATCH = 200
_DAY_SECONDS = 24 * 3600


class JournalServicer:
    """Serves the events of this process's journals to the ledger."""

    def __init__(self, journals: Mapping[str, Journal], clock: Clock, retention_days: float) -> None:
        self._clock = clock
        self._retention_ns = int(retention_days * _DAY_SECONDS * NS_PER_SECOND)
        self._journals = journals
        self._asked = 0
        self._pulse = Pulse()

    async def GetJournal(self, request: pb.GetJournalRequest) -> pb.GetJournalResponse:
        journal = self._journal(request.journal)
        self._asked += 1  # Someone waits for the ledger, so nothing is held back.
        self._pulse.fire()
        latest = WatchPosition(phase=WATCH_PHASE_HEARTBEAT, revision=journal.revision, store_id=journal.store_id)
        return pb.GetJournalResponse(latest=latest)

    async def AcknowledgeJournal(self, request: pb.AcknowledgeJournalRequest) -> pb.AcknowledgeJournalResponse:
        journal = self._journal(request.journal)
        if await _holds(journal, request.taken):
            # The event itself is kept, since the ledger resumes by it.
            await journal.forget_events(request.taken.revision, self._clock.certain_ns() - self._retention_ns)
        return pb.AcknowledgeJournalResponse(oldest_revision=journal.oldest_revision)

    async def WatchJournal(self, request: pb.WatchJournalRequest) -> AsyncGenerator[pb.WatchJournalResponse]:
        journal = self._journal(request.journal)
        cursor = request.after.revision if await _holds(journal, request.after) else 0
        yield pb.WatchJournalResponse(store_id=journal.store_id, after_revision=cursor)
        while True:
            await journal.wait_past(cursor, HEARTBEAT_SECONDS)
            if journal.revision - cursor < _FULL_BATCH:
                await self._gather()
            response = pb.WatchJournalResponse(store_id=journal.store_id, after_revision=cursor)
            size_bytes = 0
            for record in await journal.records_after(cursor):
                size_bytes, cursor = size_bytes + _add(response, record), record.revision
                if size_bytes >= MAX_PAGE_BYTES:
                    break
            yield response
            if not response.records and cursor < journal.revision:
                await self._gather()  # The events have gone from the table, and asking at once would only spin.

    async def _gather(self) -> None:
        asked = self._asked
        await self._pulse.until(lambda: self._asked != asked, GATHER_SECONDS)

    def _journal(self, name: str) -> Journal:
        if name not in self._journals:
            raise NotFoundError(f"this process keeps no journal {quoted(name)}")
        return self._journals[name]


async def _holds(journal: Journal, cursor: pb.JournalCursor) -> bool:
    """By the event's time and not by the store's id, which a restore changes though it keeps the events."""
    if not 0 < cursor.revision <= journal.revision:
        return False
    records = await journal.records_after(cursor.revision - 1)
    return bool(records) and (records[0].revision, records[0].time_ns) == (cursor.revision, cursor.time_ns)


def _add(response: pb.WatchJournalResponse, record: Record[Any]) -> int:
    """Fills the message in place, since building parts and copying them in costs twice as much."""
    added = response.records.add(key=record.key)
    event, resource = added.event, added.resource
    event.revision, event.actor, event.action = record.revision, record.actor, record.action
    event.traceparent, event.removed = record.traceparent, record.removed
    event.time.seconds, event.time.nanos = divmod(record.time_ns, NS_PER_SECOND)
    resource.type_url = f"type.googleapis.com/{record.value.DESCRIPTOR.full_name}"
    shown = record.value
    if type(shown) is Credential:
        shown = without_hash(shown)
    elif type(shown) is SignInSettings:
        shown = without_secret(shown)
    resource.value = body = shown.SerializeToString()
    return len(body)
