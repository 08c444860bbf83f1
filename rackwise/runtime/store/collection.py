"""The resources of one kind: a table, and the two views of it that a service keeps in memory."""

from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message
from sqlalchemy import ColumnElement, Connection, Table, select, true

from rackwise.runtime.store.packed import Packed
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1.event_pb2 import Event

M = TypeVar("M", bound=Message)
_ROWS_AT_ONCE = 1000


class Collection(Generic[M]):
    """Decisions read `latest`, which runs ahead of the disk. Callers and watchers are shown `committed`.

    `columns_of` gives the table's columns after the key and the body, in order.

    Both hold only live resources; the rest stay in the table. A stored message is never changed in place.
    """

    def __init__(
        self,
        message: type[M],
        table: Table,
        key_of: Callable[[M], str],
        *,
        columns_of: Callable[[M], tuple[object, ...]] = lambda _: (),
        is_live: Callable[[M], bool] = lambda _: True,
        live_rows: ColumnElement[bool] | None = None,
        packed: bool = False,
    ) -> None:
        self.message = message
        self.table = table
        self.name = self.table.name
        self.key_of = key_of
        self.columns_of = columns_of
        self.is_live = is_live
        self.latest: MutableMapping[str, M] = Packed() if packed else {}
        self.committed: MutableMapping[str, M] = Packed(self.latest) if isinstance(self.latest, Packed) else {}
        self._live_rows = true() if live_rows is None else live_rows
        self._observers: list[Callable[[M | None, M | None], None]] = []
        self._commit_observers: list[Callable[[M | None, M], None]] = []

    def observe(self, observer: Callable[[M | None, M | None], None], *, from_now: bool = False) -> None:
        """Tells the observer of what is in `latest`, unless `from_now`, and of each change to it, as (before, after).

        A failed commit is undone through the same calls, so whatever an observer derives stays right by itself.
        """
        self._observers.append(observer)
        for value in () if from_now else self.latest.values():
            observer(None, value)

    def observe_commits(self, observer: Callable[[M | None, M], None], *, from_now: bool = False) -> None:
        """The same for `committed`. It is told of each later write, live or not, once that is durable."""
        self._commit_observers.append(observer)
        for value in () if from_now else self.committed.values():
            observer(None, value)

    def load(self, connection: Connection) -> None:
        rows = connection.execute(select(self.table.c.key, self.table.c.body).where(self._live_rows))
        for key, body in chain.from_iterable(rows.partitions(_ROWS_AT_ONCE)):
            self.latest[key] = self.committed[key] = self.message.FromString(body)

    def set_latest(self, key: str, value: M | None) -> M | None:
        old = self.latest.get(key)
        if value is None:
            self.latest.pop(key, None)
        else:
            self.latest[key] = value
        for observer in self._observers:
            observer(old, value)
        return old

    def set_committed(self, record: "Record[M]") -> None:
        for collection, key in record.absorbed:
            del collection.committed[key]
        old = self.committed.get(record.key)
        if record.removed or not self.is_live(record.value):
            self.committed.pop(record.key, None)
        else:
            self.committed[record.key] = record.value
        for observer in self._commit_observers:
            observer(old, record.value)


@dataclass(slots=True)
class Record(Generic[M]):
    """One change: its event, and the resource as it left it."""

    revision: int
    time_ns: int
    actor: str
    action: str
    traceparent: str
    removed: bool
    collection: Collection[M]
    key: str
    value: M
    absorbed: Sequence[tuple[Collection[Any], str]] = ()
    """The resources, by key, that have become part of this one. They are removed with no events of their own."""

    def event(self) -> Event:
        return Event(
            revision=self.revision,
            time=timestamp(self.time_ns),
            actor=self.actor,
            action=self.action,
            traceparent=self.traceparent,
            removed=self.removed,
        )
