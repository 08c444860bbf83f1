"""The serving side of a watch: a snapshot, then changes by revision, with heartbeats.

A watcher holds only a cursor into the journal, so a slow one costs no memory and delays nobody. One that falls
too far behind is sent a new snapshot.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message

from rackwise.errors import invalid_field
from rackwise.limits import MAX_PAGE_BYTES, MAX_PAGE_SIZE
from rackwise.runtime.store.collection import Collection, Record
from rackwise.runtime.store.journal import Journal
from rackwise.v1 import event_pb2 as pb

M = TypeVar("M", bound=Message)
HEARTBEAT_SECONDS = 5.0
MAX_EVENTS_BEHIND = 50_000


class Assembly(Protocol[M]):
    """Puts together the resources whose parts are stored, and change, on their own."""

    def whole(self, stored: M) -> M: ...

    async def after_part(self, record: Record[Any]) -> M | None:
        """Is given every record. For a change to a part, returns the resource as it was left, if that is to be sent."""


async def watch(
    journal: Journal,
    collection: Collection[M],
    request: Any,
    matches: Callable[[M], bool] = lambda _: True,
    heartbeat_seconds: float | None = None,
    assembly: Assembly[M] | None = None,
) -> AsyncGenerator[tuple[pb.WatchPosition, list[tuple[pb.Event | None, M]]]]:
    """Serves any watch request, which has a `start`."""

    def position(phase: "pb.WatchPhase.ValueType") -> pb.WatchPosition:
        return pb.WatchPosition(phase=phase, revision=cursor, store_id=journal.store_id)

    def snapshot() -> Iterator[tuple[pb.WatchPosition, list[tuple[pb.Event | None, M]]]]:
        part: list[M] = []
        values = filter(matches, list(collection.committed.values()))
        for following in _parts(list(map(assembly.whole, values)) if assembly else values):
            if part:
                yield position(pb.WATCH_PHASE_SNAPSHOT), [(None, value) for value in part]
            part = following
        yield position(pb.WATCH_PHASE_SNAPSHOT_END), [(None, value) for value in part]

    start: pb.WatchStart = request.start
    if (cursor := start.after_revision) < 0:
        raise invalid_field("start.after_revision", f"is {start.after_revision}, but cannot be negative")
    is_kept = journal.oldest_revision - 1 <= cursor <= journal.revision
    in_step = request.HasField("start") and is_kept and start.store_id in ("", journal.store_id)
    if in_step:
        yield position(pb.WATCH_PHASE_HEARTBEAT), []

    loop, heartbeat_seconds = asyncio.get_running_loop(), heartbeat_seconds or HEARTBEAT_SECONDS
    heartbeat_at, least_behind = loop.time() + heartbeat_seconds, journal.revision - cursor
    while True:
        if not in_step:
            cursor, least_behind = journal.revision, 0
            for message in snapshot():
                yield message
            heartbeat_at = loop.time() + heartbeat_seconds
        await journal.wait_past(cursor, heartbeat_at - loop.time())
        # One that asked for a long history is not behind for as long as it gains.
        least_behind = min(least_behind, behind := journal.revision - cursor)
        records = await journal.records_after(cursor)
        in_step = behind - least_behind <= MAX_EVENTS_BEHIND and cursor + 1 >= journal.oldest_revision
        if not in_step:
            continue
        changes: list[tuple[pb.Event | None, M]] = []
        size_bytes = 0
        for record in records:
            cursor = record.revision
            value = await assembly.after_part(record) if assembly else None
            if record.collection is collection and matches(record.value):
                value = record.value
            if value is not None:
                changes.append((record.event(), value))
                size_bytes += value.ByteSize()
                if size_bytes >= MAX_PAGE_BYTES:
                    break
        if changes or loop.time() >= heartbeat_at:
            yield position(pb.WATCH_PHASE_CHANGES if changes else pb.WATCH_PHASE_HEARTBEAT), changes
            heartbeat_at = loop.time() + heartbeat_seconds


def _parts(values: Iterable[M]) -> Iterator[list[M]]:
    part: list[M] = []
    size_bytes = 0
    for value in values:
        part.append(value)
        size_bytes += value.ByteSize()
        if len(part) == MAX_PAGE_SIZE or size_bytes >= MAX_PAGE_BYTES:
            yield part
            part, size_bytes = [], 0
    if part:
        yield part
