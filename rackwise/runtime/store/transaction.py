"""The SQL of one group commit: the epoch check, the events and the resources, in one transaction."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, update

from rackwise.runtime.store.collection import Collection, Record
from rackwise.runtime.store.tables import EventRow, LeaderRow, table_of

_leader = table_of(LeaderRow)
_ADD_EVENTS = insert(table_of(EventRow))
# Matching the revision too catches a commit that reported failure and yet reached the disk.
_ADVANCE = (
    update(_leader)
    .where(_leader.c.epoch == bindparam("our_epoch"), _leader.c.revision == bindparam("our_revision"))
    .values(revision=bindparam("new_revision"))
)


class DeposedError(Exception):
    """The database is no longer as this process left it, so its memory cannot be trusted."""


def take_leadership(connection: Connection) -> tuple[str, int, int]:
    """Returns the store's id, our epoch and the newest revision."""
    connection.execute(update(_leader).values(epoch=_leader.c.epoch + 1))
    store_id, epoch, revision = connection.execute(_leader.select()).one()
    return store_id, epoch, revision


class Transaction:
    """Built on the event loop, so that the writer's thread touches no message."""

    def __init__(self, epoch: int, revision: int, records: Sequence[Record[Any]]) -> None:
        self._position = {"our_epoch": epoch, "our_revision": revision, "new_revision": revision + len(records)}
        self._events: list[dict[str, object]] = []
        self._rows: dict[Collection[Any], dict[str, dict[str, object] | None]] = {}
        for record in records:
            collection, key, body = record.collection, record.key, record.value.SerializeToString()
            self._events.append(
                {
                    "revision": record.revision,
                    "time_ns": record.time_ns,
                    "actor": record.actor,
                    "action": record.action,
                    "traceparent": record.traceparent,
                    "removed": record.removed,
                    "collection": collection.name,
                    "key": key,
                    "body": body,
                }
            )
            row = None if record.removed else {"key": key, "body": body, **collection.columns_of(record.value)}
            self._rows.setdefault(collection, {})[key] = row

    def __call__(self, connection: Connection) -> None:
        if connection.execute(_ADVANCE, self._position).rowcount != 1:
            raise DeposedError("another writer has taken over this service's database")
        if self._events:
            connection.execute(_ADD_EVENTS, self._events)
        for collection, rows in self._rows.items():
            if kept := [row for row in rows.values() if row is not None]:
                connection.execute(collection.upsert, kept)
            if removed := [{"removed_key": key} for key, row in rows.items() if row is None]:
                table = collection.table
                connection.execute(delete(table).where(table.c.key == bindparam("removed_key")), removed)
