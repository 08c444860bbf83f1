"""The ledger's tables. Nothing in them can be read, or changed unnoticed, without the keys."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError
from sqlmodel import Field, SQLModel

from rackwise.errors import UnavailableError
from rackwise.runtime.store.database import Database, cause_of
from rackwise.runtime.store.tables import resource_table, table_of
from rackwise.runtime.store.transaction import insert_rows

MIGRATIONS = Path(__file__).with_name("migrations")
ROWS_PER_READ = 500


class EntryRow(SQLModel, table=True):
    __tablename__ = "ledger_entries"

    position: int = Field(
        primary_key=True,
        sa_type=sa.BigInteger().with_variant(sa.Integer, "sqlite"),
        sa_column_kwargs={"autoincrement": False},
    )
    hashes: bytes
    """The roots of the full subtrees that end here: the leaf's hash first. Proofs are made from these."""
    sealed: bytes


ENTRIES = table_of(EntryRow)
MARKS = resource_table("ledger_marks")
"""The head, and a cursor for each node that has reported actions."""


class Row(NamedTuple):
    position: int
    hashes: bytes
    sealed: bytes


class Store:
    def __init__(self, database: Database) -> None:
        def start(connection: sa.Connection) -> tuple[dict[str, bytes], bool]:
            marks = {row[0]: row[1] for row in connection.execute(sa.select(MARKS.c.key, _bytes(MARKS.c.body)))}
            return marks, connection.execute(sa.select(ENTRIES.c.position).limit(1)).first() is not None

        self._database = database
        _, (self.marks_at_start, self.had_entries) = database.lead(start)

    def close(self) -> None:
        self._database.close()

    async def standby_notes(self) -> list[int]:
        return await self._database.standby_notes()

    async def append(self, rows: Sequence[Row], marks: Mapping[str, bytes]) -> None:
        def work(connection: sa.Connection) -> None:
            # Replacing, so that a row which someone has put past the end cannot stop the ledger.
            insert_rows(connection, ENTRIES, rows, replacing=True)
            insert_rows(connection, MARKS, list(marks.items()), replacing=True)

        await self._write(work)

    async def replace_sealed(self, rows: Sequence[Row]) -> None:
        statement = (
            sa.update(ENTRIES).where(ENTRIES.c.position == sa.bindparam("at")).values(sealed=sa.bindparam("anew"))
        )
        values = [{"at": row.position, "anew": row.sealed} for row in rows]
        await self._write(lambda connection: connection.execute(statement, values))

    async def rows(self, start: int, end: int, *, backwards: bool = False) -> list[Row]:
        """The first rows of that range, or the last."""
        position = ENTRIES.c.position
        return await self._read((position >= start) & (position < end), backwards=backwards)

    async def rows_at(self, positions: Iterable[int]) -> dict[int, Row]:
        return {row.position: row for row in await self._read(ENTRIES.c.position.in_(set(positions)))}

    async def count_outside(self, end: int) -> int:
        outside = (ENTRIES.c.position < 0) | (ENTRIES.c.position >= end)
        count: int = (await self._database.read(sa.select(sa.func.count()).where(outside)))[0][0]
        return count

    async def marks(self) -> dict[str, bytes]:
        return {row[0]: row[1] for row in await self._database.read(sa.select(MARKS.c.key, _bytes(MARKS.c.body)))}

    async def _read(self, condition: sa.ColumnElement[bool], *, backwards: bool = False) -> list[Row]:
        position = ENTRIES.c.position
        query = sa.select(position, _bytes(ENTRIES.c.hashes), _bytes(ENTRIES.c.sealed)).where(condition)
        found = await self._database.read(
            query.order_by(position.desc() if backwards else position).limit(ROWS_PER_READ)
        )
        return [Row(*row) for row in found]

    async def _write(self, work: Callable[[sa.Connection], object]) -> None:
        try:
            await self._database.write(work)
        except SQLAlchemyError as error:
            raise UnavailableError(f"the ledger cannot be stored: {cause_of(error)}", reason="STORE_FAILED") from error


def _bytes(column: sa.ColumnElement[bytes]) -> sa.ColumnElement[bytes]:
    """SQLite lets anyone who edits the file put text or a number in any column."""
    return sa.cast(column, sa.LargeBinary)
