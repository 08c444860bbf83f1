"""A store in a schema of PostgreSQL."""

import secrets
from pathlib import Path

from sqlalchemy import Connection, text
from sqlalchemy.exc import OperationalError

from rackwise.runtime.store.database import Database, DeposedError, cause_of
from rackwise.runtime.store.postgres_server import PostgresServer, schema_of

_END_SESSIONS = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() "
    "AND usename = session_user AND pid <> pg_backend_pid() AND starts_with(application_name, :name)"
)
NOTE_LOCK_CLASS = 0x52574954
"""A standby says a number by holding a shared advisory lock on it, which lasts exactly as long as its session."""
_NOTES = text(
    f"SELECT objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND classid = {NOTE_LOCK_CLASS} "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class PostgresDatabase(Database):
    def __init__(self, server: PostgresServer, store: str, migrations: Path) -> None:
        self._schema = schema_of(store)
        self._every_leaders_name = f"rackwise {store} "
        self._own_name = self._every_leaders_name + secrets.token_hex(4)
        engine = server.engine(self._own_name, self._schema)
        super().__init__(f"the schema {self._schema} of {server.label}", engine, migrations)

    async def standby_notes(self) -> list[int]:
        return [row[0] for row in await self.read(_NOTES)]

    def _prepare(self, connection: Connection) -> None:
        # A leader that froze in the middle of a transaction would hold the leader's row until it woke.
        connection.execute(_END_SESSIONS, {"name": self._every_leaders_name})
        create_schema(connection, self._schema)

    def _recover(self) -> None:
        # The server may not know that the connection is cut, and the COMMIT may still be on its way.
        self._transact(lambda connection: connection.execute(_END_SESSIONS, {"name": self._own_name}))

    def _open_error(self, error: Exception) -> Exception:
        if isinstance(error, OperationalError):  # Such as a restart or a full disk, which another try may get past.
            return DeposedError(f"{self.label} could not be opened ({cause_of(error)})")
        return super()._open_error(error)


def create_schema(connection: Connection, schema: str) -> None:
    """IF NOT EXISTS would need the right to create schemas, even where an administrator has made this one."""
    if connection.scalar(text("SELECT to_regnamespace(:schema)"), {"schema": schema}) is None:
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
