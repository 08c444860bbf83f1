"""A store in a SQLite file."""

import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, event

from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.database import Database

LEAST_FREE_BYTES = 1 << 20


def sqlite_path(state: Path, store: str) -> Path:
    return state / f"{store}.db"


def sqlite_engine(path: Path) -> Engine:
    if path.exists() and not path.stat().st_size:
        # SQLite would take it for a new database, and every allocation would be forgotten in silence.
        raise StartupError(
            f"cannot open {path}: it is empty. Restore a backup, or to start with nothing in it, delete it and run "
            f"`rackwise state create {path.stem}`."
        )
    engine = create_engine(URL.create("sqlite", database=str(path)))
    event.listen(engine, "connect", _configure_connection)
    # Python's driver would begin a transaction only before a change of rows, and leave migrations outside it.
    event.listen(engine, "begin", lambda connection: connection.connection.execute("BEGIN"))
    return engine


class SqliteDatabase(Database):
    def __init__(self, path: Path, migrations: Path) -> None:
        super().__init__(str(path), sqlite_engine(path), migrations)
        self._folder = path.parent

    def takes_changes(self) -> bool:
        """A full disk is reported before any change has failed on it."""
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free < LEAST_FREE_BYTES:
                return False
        return super().takes_changes()

    def _recover(self) -> None:
        self._connection.connection.rollback()


def _configure_connection(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA cache_size=-512")  # In KiB. The kernel caches the file anyway.
    connection.execute("PRAGMA fullfsync=ON")  # On macOS, a plain fsync leaves the data in the drive's cache.
