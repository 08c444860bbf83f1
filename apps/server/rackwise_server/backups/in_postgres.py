"""Stores as schemas of PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError

from rackwise import FailedPreconditionError, InvalidArgumentError
from rackwise.runtime.store.copying import copy_store
from rackwise.runtime.store.database import cause_of
from rackwise.runtime.store.election import LOCK_CLASS, lock_number
from rackwise.runtime.store.migrating import NewerDataError, stored_versions
from rackwise.runtime.store.postgres import create_schema
from rackwise.runtime.store.postgres_server import PostgresServer, schema_of
from rackwise_server.backups import in_sqlite
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import MIGRATIONS, service_of

_POSITION = text("SELECT * FROM leader")
_MAY_USE = text("SELECT has_schema_privilege(to_regnamespace(:schema)::oid, 'USAGE')")


def snapshot(settings: SuiteSettings, folder: Path) -> None:
    """All the schemas as of one moment."""
    server = PostgresServer(settings)
    with _transaction(server) as source:
        source.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        for store, migrations in MIGRATIONS.items():
            _enter(source, store, server)
            if stored_versions(source):
                with in_sqlite.transaction(folder, store) as target:
                    try:
                        copy_store(source, target, migrations)
                    except NewerDataError as error:
                        raise InvalidArgumentError(f"the schema {schema_of(store)} of {server.label} {error}") from None


@contextmanager
def filling(settings: SuiteSettings, folder: Path) -> Iterator[None]:
    """Copies the folder's stores in one transaction, which is committed after the block."""
    server = PostgresServer(settings)
    with _transaction(server) as target:
        for store in in_sqlite.stores_in(folder):
            service, schema = service_of(store), schema_of(store)
            if not target.scalar(text(f"SELECT pg_try_advisory_xact_lock({LOCK_CLASS}, {lock_number(service)})")):
                raise FailedPreconditionError(f"{service} is running on {server.label}: stop it, and its standbys")
            create_schema(target, schema)
            _enter(target, store, server)
            with in_sqlite.transaction(folder, store) as source:
                if not inspect(target).get_table_names():
                    copy_store(source, target, MIGRATIONS[store])
                # The very same store is there if a move was cut short after its commit.
                elif not stored_versions(target) or target.execute(_POSITION).all() != source.execute(_POSITION).all():
                    raise FailedPreconditionError(
                        f"the schema {schema} of {server.label} is not empty, so it is left alone: use a new database"
                    )
        yield


@contextmanager
def _transaction(server: PostgresServer) -> Iterator[Connection]:
    engine = server.engine("rackwise-backup", "pg_catalog")
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        raise FailedPreconditionError(f"cannot use {server.label}: {cause_of(error)}") from None
    finally:
        engine.dispose()


def _enter(connection: Connection, store: str, server: PostgresServer) -> None:
    schema = schema_of(store)
    # PostgreSQL skips such a schema in silence, and the store would seem not to exist.
    if connection.scalar(_MAY_USE, {"schema": schema}) is False:
        raise FailedPreconditionError(f"this role may not use the schema {schema} of {server.label}: grant it USAGE")
    connection.exec_driver_sql(f"SET LOCAL search_path = {schema}")
