import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, Table, inspect
from sqlmodel import SQLModel

from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.sqlite import SqliteDatabase
from rackwise_attestation import store as attestation
from rackwise_facility import store as facility
from rackwise_inventory import store as inventory
from rackwise_scheduler.store import tables as scheduler

SERVICES = {"attestation": attestation, "facility": facility, "inventory": inventory, "scheduler": scheduler}
VERSION_TABLES = {"runtime_version", "service_version"}


@pytest.mark.parametrize("service", SERVICES)
def test_migrations_make_exactly_the_tables_of_the_models(tmp_path, service):
    store, models = SERVICES[service], MetaData()
    own = [table.name for table in vars(store).values() if isinstance(table, Table)]
    for name in ("leader", "events", *own):
        SQLModel.metadata.tables[name].to_metadata(models)

    def differences(connection):
        options = {"compare_type": True, "include_name": lambda name, *_: name not in VERSION_TABLES}
        for table in models.tables.values():
            keys = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert keys == [column.name for column in table.primary_key]
        return compare_metadata(MigrationContext.configure(connection, opts=options), models)

    with closing(SqliteDatabase(tmp_path / "test.db", store.MIGRATIONS)) as database:
        assert database._transact(differences) == []


def test_a_newer_releases_database_is_refused_and_left_alone(tmp_path):
    SqliteDatabase(tmp_path / "test.db", inventory.MIGRATIONS).close()
    with closing(sqlite3.connect(tmp_path / "test.db", isolation_level=None)) as connection:
        connection.execute("UPDATE service_version SET version_num = '9999'")
        before = list(connection.iterdump())
        with pytest.raises(StartupError, match="newer Rackwise"):
            SqliteDatabase(tmp_path / "test.db", inventory.MIGRATIONS)
        assert list(connection.iterdump()) == before


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "test.db").write_text("notes " * 100)
    with pytest.raises(StartupError, match="not a database"):
        SqliteDatabase(tmp_path / "test.db", inventory.MIGRATIONS)
    assert (tmp_path / "test.db").read_text() == "notes " * 100
