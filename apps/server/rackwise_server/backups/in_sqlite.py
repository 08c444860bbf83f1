"""Stores as SQLite files in a folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from rackwise import InvalidArgumentError
from rackwise.runtime.store.database import cause_of
from rackwise.runtime.store.migrating import VERSION_TABLES, NewerDataError, check_versions, stored_versions
from rackwise.runtime.store.sqlite import sqlite_engine, sqlite_path
from rackwise_server.suite.stores import MIGRATIONS


def stores_in(folder: Path) -> list[str]:
    return [store for store in MIGRATIONS if sqlite_path(folder, store).exists()]


@contextmanager
def transaction(folder: Path, store: str) -> Iterator[Connection]:
    engine = sqlite_engine(sqlite_path(folder, store))
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def snapshot(state: Path, folder: Path) -> None:
    """Each file is copied as of one moment, and its writer does not wait."""
    for store in stores_in(state):
        source = sqlite_path(state, store)
        try:
            with closing(sqlite3.connect(source)) as connection:
                connection.execute("VACUUM INTO ?", (str(sqlite_path(folder, store)),))
        except sqlite3.Error as error:
            raise OSError(f"cannot copy {source}: {error}") from None


def check_stores(folder: Path, whose: str) -> None:
    for store in stores_in(folder):
        try:
            with transaction(folder, store) as connection:
                check_versions(versions := stored_versions(connection), MIGRATIONS[store])
                problem = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
        except NewerDataError as error:
            raise InvalidArgumentError(f"the {store} store of {whose} {error}") from None
        except DBAPIError as error:
            raise InvalidArgumentError(f"the {store} store of {whose} is damaged: {cause_of(error)}") from None
        if problem != "ok" or len(versions) < len(VERSION_TABLES):
            cause = "it has no version" if problem == "ok" else problem
            raise InvalidArgumentError(f"the {store} store of {whose} is damaged: {cause}")
