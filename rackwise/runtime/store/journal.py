"""The one commit path.

`put` changes memory at once, so the next decision sees it. A group commit then makes all the waiting changes
durable, and only then do callers and watchers learn of them. Changes made without an `await` between them share a
transaction. If a commit fails, it and everything decided after it are taken back.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from operator import methodcaller
from typing import Any, NoReturn, TypeVar

from google.protobuf.message import Message
from sqlalchemy import ColumnElement, Connection, Table, delete, func, select, update
from sqlalchemy.exc import SQLAlchemyError

from rackwise.errors import UnavailableError
from rackwise.runtime.access.callers import caller_name
from rackwise.runtime.store.collection import Collection, Record
from rackwise.runtime.store.database import Database, DeposedError, cause_of
from rackwise.runtime.store.tables import EVENTS, LEADER
from rackwise.runtime.store.transaction import Checkpoint, Transaction
from rackwise.runtime.telemetry.metrics.process import commit_failures, commit_seconds
from rackwise.runtime.telemetry.tracing import current_traceparent
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1.event_pb2 import JobAction

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)
T = TypeVar("T")
MAX_UNCOMMITTED = 20_000
_RECENT_RECORDS = 4096
_RECENT_SECONDS = 1.0
_READ_RECORDS = 500
_FORGET_AT_ONCE = 500
_STUCK_SECONDS = 1.0
_FULL_COMMIT_RECORDS, _KEEP_UP_SECONDS = 256, 0.1
_PROBE_SECONDS = 0.5


@dataclass(slots=True)
class _Batch:
    records: list[Record[Any]] = field(default_factory=list)
    replaced: list[tuple[Collection[Any], str, Message | None]] = field(default_factory=list)
    waiters: list[asyncio.Future[None]] = field(default_factory=list)


class Journal:
    def __init__(self, service: str, database: Database, collections: Sequence[Collection[Any]], clock: Clock) -> None:
        def load(connection: Connection) -> int | None:
            for collection in collections:
                collection.load(connection)
            oldest: int | None = connection.scalar(select(func.min(EVENTS.c.revision)))
            return oldest

        self.database = database
        self.revision, oldest = database.lead(load)
        self.oldest_revision: int = oldest or self.revision + 1
        self.store_id = database.store_id
        self.next_revision = self.revision + 1
        self.rollbacks = 0
        self._service = service
        self._labels = {"store": service}
        commit_failures.add(0, self._labels)  # Or Prometheus would not see the first as an increase.
        self._clock = clock
        self._job_actions = Collection(JobAction, EVENTS, lambda each: each.allocation_id, is_live=lambda _: False)
        self._collections = {collection.name: collection for collection in (*collections, self._job_actions)}
        self._recent: deque[Record[Any]] = deque(maxlen=_RECENT_RECORDS)
        self._open = _Batch()
        self._writing: _Batch | None = None
        self._writing_since = 0.0
        self._next_turn: list[asyncio.Future[None]] = []
        self._failing = False
        self._committer: asyncio.Task[None] | None = None
        self._fatal: Exception | None = None
        self._pulse = Pulse()

    def put(
        self,
        collection: Collection[M],
        value: M,
        action: str,
        *,
        removed: bool = False,
        absorbed: Sequence[tuple[Collection[Any], str]] = (),
    ) -> None:
        key, actor, now_ns = collection.key_of(value), caller_name(self._service), self._clock.now_ns()
        event = self.next_revision, now_ns, actor, action, current_traceparent(), removed
        self.next_revision += 1
        self._open.records.append(Record(*event, collection, key, value, absorbed))
        live = None if removed or not collection.is_live(value) else value
        self._open.replaced.append((collection, key, collection.set_latest(key, live)))
        for other, key in absorbed:
            self._open.replaced.append((other, key, other.set_latest(key, None)))
        self._start_committing()

    async def record(self, action: str, done: JobAction) -> None:
        """Stores an event that changes no resource. Await it before acting, so that nothing goes unrecorded."""
        self.check_capacity()
        self.put(self._job_actions, done, action)
        await self.settled()

    async def settled(self) -> None:
        """Returns once everything in `latest` is durable. Any answer that rests on `latest` waits for this."""
        batch = self._open if self._open.records else self._writing
        if batch is not None:
            batch.waiters.append(asyncio.get_running_loop().create_future())
            await batch.waiters[-1]

    async def durably(self, decide: Callable[[], T]) -> T:
        """Decides now, and gives the answer, or the error, once all that it rests on is durable."""
        try:
            return decide()
        finally:
            await self.settled()

    async def turn(self) -> None:
        """Waits out the commit in progress, which a new change could not join anyway.

        Under load, decisions then run back to back while their code is in the processor's caches.
        """
        if self._writing is not None:
            self._next_turn.append(asyncio.get_running_loop().create_future())
            await self._next_turn[-1]

    async def keep_up(self, *, for_anyone: bool) -> None:
        """Long work lets the commit in progress end first, if much has piled up behind it, or `for_anyone`.

        The writer's thread needs the GIL several times, and so crawls beside a busy loop.
        """
        if self._writing is not None and (for_anyone or len(self._open.records) >= _FULL_COMMIT_RECORDS):
            revision = self.revision
            await self._pulse.until(lambda: self.revision != revision or self._failing, _KEEP_UP_SECONDS)

    async def checkpoint(self, table: Table, values: Mapping[str, Message | None]) -> None:
        """Stores, or with None removes, rows that change too often to have events. The epoch is checked as ever."""
        await self.write_without_events(Checkpoint(table, values))

    async def write_without_events(self, work: Callable[[Connection], T]) -> T:
        """One transaction of the caller's own, under the same check of the epoch."""
        try:
            return await self.database.write(work)
        except SQLAlchemyError as error:
            raise _store_failed(error) from error

    async def clear_restore(self) -> None:
        """Once the changes made for a restore are durable. A crash before this makes the service act on it again."""
        await self.settled()
        cleared = update(LEADER).values(backup_time_ns=None, restore_time_ns=None)
        await self.write_without_events(methodcaller("execute", cleared))
        self.database.restore = None

    def check_capacity(self) -> None:
        if self.next_revision - self.revision > MAX_UNCOMMITTED:
            raise UnavailableError(f"{MAX_UNCOMMITTED} changes are waiting for the disk", reason="OVERLOADED")

    def can_commit(self) -> bool:
        stuck = self._writing is not None and self._clock.monotonic() - self._writing_since > _STUCK_SECONDS
        return not (self._failing or stuck or self.database.deposed)

    async def wait_past(self, revision: int, timeout_seconds: float) -> None:
        await self._pulse.until(lambda: self.revision > revision, timeout_seconds)

    async def records_after(self, revision: int) -> list[Record[Any]]:
        """The next committed changes, from memory if they are recent."""
        behind = self.revision - revision
        if behind > len(self._recent):
            return await self._read(EVENTS.c.revision > revision, _READ_RECORDS)
        return list(islice(reversed(self._recent), behind))[::-1][:_READ_RECORDS]

    async def history(self, collection: Collection[M], key: str, after_revision: int, most: int) -> list[Record[M]]:
        about = (EVENTS.c.collection == collection.name) & (EVENTS.c.key == key)
        return await self._read(about & (EVENTS.c.revision > after_revision), most)

    async def forget_events(self, before_revision: int, older_than_ns: int) -> None:
        """Oldest first, and in small transactions, so that no grant waits long behind one."""
        revision, time_ns = EVENTS.c.revision, EVENTS.c.time_ns
        while self.oldest_revision < before_revision:
            oldest = select(revision, time_ns).where(revision < before_revision).order_by(revision)
            rows = await self.database.read(oldest.limit(_FORGET_AT_ONCE))
            if not (old := list(takewhile(lambda row: row.time_ns < older_than_ns, rows))):
                return
            # First, so that a watcher who reads meanwhile knows that there may be a gap.
            self.oldest_revision = max(self.oldest_revision, old[-1].revision + 1)
            await self.write_without_events(methodcaller("execute", delete(EVENTS).where(revision <= old[-1].revision)))

    async def supervise(self) -> NoReturn:
        """Raises when this process must stop writing. After a failed commit, finds out when the disk is back."""
        while True:
            revision = self.revision
            if not await self._pulse.until(lambda: self._failing, _RECENT_SECONDS):
                # Watchers that keep up have had these, and the others can read the table.
                while self._recent and self._recent[0].revision <= revision:
                    self._recent.popleft()
                continue
            if self._fatal:
                raise self._fatal
            await asyncio.sleep(_PROBE_SECONDS)
            self._start_committing()

    async def close(self) -> None:
        if self._committer:
            await self._committer
        self.database.close()

    async def _read(self, condition: ColumnElement[bool], most: int) -> list[Record[Any]]:
        # A row can be on disk a moment before this process has published it.
        published = EVENTS.c.revision <= self.revision
        rows = await self.database.read(
            select(EVENTS).where(condition, published).order_by(EVENTS.c.revision).limit(most)
        )
        records = []
        for revision, time_ns, actor, action, traceparent, removed, name, key, body in rows:
            collection = self._collections[name]
            value = collection.message.FromString(body)
            records.append(Record(revision, time_ns, actor, action, traceparent, removed, collection, key, value))
        return records

    def _start_committing(self) -> None:
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_all())

    async def _commit_all(self) -> None:
        try:
            await self._commit_open_batch()
            while self._open.records:
                await self._commit_open_batch()
        except Exception as error:  # An observer failed, so memory is in doubt.
            self._fatal, self._failing = error, True
            self._pulse.fire()
        finally:
            self._committer = None

    async def _commit_open_batch(self) -> None:
        batch, self._open = self._open, _Batch()
        self._writing, self._writing_since = batch, self._clock.monotonic()
        try:
            await self.database.write(Transaction(batch.records), len(batch.records))
        except Exception as error:
            self._take_back(batch, error)
        else:
            commit_seconds.record(self._clock.monotonic() - self._writing_since, self._labels)
            self._publish(batch)
        finally:
            self._writing = None
            for waiter in self._next_turn:
                if not waiter.done():
                    waiter.set_result(None)
            self._next_turn.clear()
        self._pulse.fire()

    def _publish(self, batch: _Batch) -> None:
        self._failing = False
        self.revision += len(batch.records)
        self._recent.extend(batch.records)
        for record in batch.records:
            record.collection.set_committed(record)
        for waiter in batch.waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _take_back(self, failed: _Batch, error: Exception) -> None:
        if not isinstance(error, SQLAlchemyError):
            self._fatal = error
        if not (self._failing or isinstance(error, DeposedError)):
            about = {"service": self._service, "cause": cause_of(error)}
            log.error("a commit failed, and its changes are taken back", extra=about)
        self._failing = True
        self.rollbacks += 1
        commit_failures.add(1, self._labels)
        dependent, self._open = self._open, _Batch()
        self.next_revision = self.revision + 1
        for batch in (dependent, failed):
            for collection, key, replaced in reversed(batch.replaced):
                collection.set_latest(key, replaced)
            for waiter in batch.waiters:
                if not waiter.done():
                    waiter.set_exception(_store_failed(error))


def _store_failed(error: Exception) -> UnavailableError:
    if isinstance(error, DeposedError):
        return DeposedError(error.cause)
    return UnavailableError(f"the change could not be stored: {cause_of(error)}", reason="STORE_FAILED")
