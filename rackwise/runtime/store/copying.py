"""Copies a whole store from one engine to another, at the version that it has."""

import secrets
from pathlib import Path

from sqlalchemy import Connection, MetaData, delete, update

from rackwise.runtime.store.database import Restore
from rackwise.runtime.store.migrating import VERSION_TABLES, check_versions, migrate, migrate_runtime, stored_versions
from rackwise.runtime.store.tables import LEADER
from rackwise.runtime.store.transaction import insert_rows

_ROWS_AT_ONCE = 1024


def copy_store(source: Connection, target: Connection, migrations: Path) -> None:
    """The target is empty. Both are in transactions."""
    versions, tables = stored_versions(source), MetaData()
    check_versions(versions, migrations)
    migrate(target, migrations, versions)
    target.execute(delete(LEADER))
    tables.reflect(source, only=lambda name, _: name not in VERSION_TABLES)
    for table in tables.tables.values():
        with source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)) as result:
            for rows in result.partitions():
                insert_rows(target, table, [tuple(row) for row in rows], replacing=False)


def mark_as_restored(connection: Connection, migrations: Path, restore: Restore) -> None:
    """A restored store uses revisions again. Under a new id, its watchers take a snapshot and do not resume."""
    migrate_runtime(connection, migrations)
    row = connection.execute(LEADER.select()).one()
    connection.execute(
        update(LEADER).values(
            store_id=f"{lineage(row.store_id)}.{secrets.token_hex(4)}",
            # A store that was saved before its service had acted on an earlier restore is as old as that backup.
            backup_time_ns=row.backup_time_ns or restore.backup_time_ns,
            restore_time_ns=restore.restore_time_ns,
        )
    )


def lineage(store_id: str) -> str:
    """What a store's id has in common with those of its restored copies."""
    return store_id.partition(".")[0]
