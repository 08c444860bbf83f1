"""The SQL of one group commit: the events and the resources."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, count, islice, repeat
from typing import Any

from google.protobuf.message import Message
from sqlalchemy import Connection, Table, bindparam, delete

from rackwise.runtime.store.collection import Record
from rackwise.runtime.store.tables import EVENTS

Values = tuple[object, ...]
"""One row, in the order of its table's columns."""

_ROWS_PER_STATEMENT = 64


class Transaction:
    """Built on the event loop, so that the writer's thread touches no message."""

    def __init__(self, records: Sequence[Record[Any]]) -> None:
        self._events: list[Values] = []
        self._rows: dict[Table, dict[str, Values | None]] = {}
        for each in records:
            table, key, body = each.collection.table, each.key, each.value.SerializeToString()
            self._events.append(
                (
                    each.revision,
                    each.time_ns,
                    each.actor,
                    each.action,
                    each.traceparent,
                    each.removed,
                    table.name,
                    key,
                    body,
                )
            )
            if table is not EVENTS:  # Otherwise the event is all that there is to store.
                row = None if each.removed else (key, body, *each.collection.columns_of(each.value))
                self._rows.setdefault(table, {})[key] = row
            for collection, key in each.absorbed:
                self._rows.setdefault(collection.table, {})[key] = None

    def __call__(self, connection: Connection) -> None:
        insert_rows(connection, EVENTS, self._events, replacing=False)
        for table, rows in self._rows.items():
            _store_rows(connection, table, rows)


class Checkpoint:
    """Rows without events."""

    def __init__(self, table: Table, values: Mapping[str, Message | None]) -> None:
        self._table = table
        self._rows = {key: None if value is None else (key, value.SerializeToString()) for key, value in values.items()}

    def __call__(self, connection: Connection) -> None:
        _store_rows(connection, self._table, self._rows)


def _store_rows(connection: Connection, table: Table, rows: Mapping[str, Values | None]) -> None:
    insert_rows(connection, table, [row for row in rows.values() if row is not None], replacing=True)
    if removed := [{"removed_key": key} for key, row in rows.items() if row is None]:
        connection.execute(delete(table).where(table.c.key == bindparam("removed_key")), removed)


def insert_rows(connection: Connection, table: Table, rows: Sequence[Values], *, replacing: bool) -> None:
    """Many rows in each statement: `executemany` would hand the GIL back and forth with the event loop for each."""
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        part = rows[start : start + _ROWS_PER_STATEMENT]
        sql = _insert_sql(table, len(part), replacing, connection.dialect.paramstyle == "qmark")
        connection.exec_driver_sql(sql, tuple(chain.from_iterable(part)))


@lru_cache(maxsize=512)
def _insert_sql(table: Table, rows: int, replacing: bool, question_marks: bool) -> str:
    names = [f'"{column.name}"' for column in table.columns]
    marks = repeat("?") if question_marks else map("${}".format, count(1))
    values = ", ".join(f"({', '.join(islice(marks, len(names)))})" for _ in range(rows))
    sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {values}"
    updates = ", ".join(f"{name} = excluded.{name}" for name in names[1:])
    return f"{sql} ON CONFLICT ({names[0]}) DO UPDATE SET {updates}" if replacing else sql
