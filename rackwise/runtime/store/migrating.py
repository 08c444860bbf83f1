"""Runs a store's two lines of migrations: the runtime's, and its service's.

Alembic takes 12 MB and half a second, so it is loaded only when there is something to migrate. A new SQLite store is
made from `schema.sql`, which `make generate` writes by running the migrations.
"""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Column, Connection, LargeBinary, create_engine, inspect, text

from rackwise.runtime.store.tables import SORTED_TEXT

VERSION_TABLES = ("runtime_version", "service_version")
SCHEMA_FILE = "schema.sql"
_HERE = Path(__file__).parent


class NewerDataError(Exception):
    def __init__(self, table: str, version: str) -> None:
        super().__init__(
            f"was written by a newer Rackwise, and is left untouched: its {table} is {version}. Upgrade this one."
        )


def stored_versions(connection: Connection) -> dict[str, str]:
    """Empty for a store that has never been opened."""
    tables = filter(inspect(connection).has_table, VERSION_TABLES)
    found = {table: connection.scalar(text(f"SELECT version_num FROM {table}")) for table in tables}
    return {table: version for table, version in found.items() if version}


def check_versions(versions: Mapping[str, str], service_migrations: Path) -> None:
    for table, version in versions.items():
        if version not in _known_versions(table, service_migrations):
            raise NewerDataError(table, version)


def migrate(connection: Connection, service_migrations: Path, versions: Mapping[str, str] | None = None) -> None:
    """To the newest versions, or to those given."""
    stored, newest = stored_versions(connection), _newest_versions(service_migrations)
    check_versions(stored, service_migrations)
    wanted = versions or newest
    if not stored and wanted == newest and connection.dialect.name == "sqlite":
        for statement in (service_migrations / SCHEMA_FILE).read_text().split(";\n")[:-1]:
            connection.exec_driver_sql(statement)
        first_row = text("INSERT INTO leader (store_id, epoch, revision) VALUES (:store_id, 0, 0)")
        connection.execute(first_row, {"store_id": secrets.token_hex(8)})
    elif stored != wanted:
        _upgrade(connection, service_migrations, wanted)


def migrate_runtime(connection: Connection, service_migrations: Path) -> None:
    """Leaves the service's own tables as they are."""
    newest = _newest_versions(service_migrations)["runtime_version"]
    migrate(connection, service_migrations, stored_versions(connection) | {"runtime_version": newest})


def schema_sql(service_migrations: Path) -> str:
    """What the migrations make of an empty SQLite store, but for its leader's row."""
    newest, engine = _newest_versions(service_migrations), create_engine("sqlite://")
    with engine.begin() as connection:
        _upgrade(connection, service_migrations, newest)
        made = connection.scalars(text("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY type DESC, name"))
        statements = [" ".join(each.split()) for each in made]
    engine.dispose()
    statements += [f"INSERT INTO {table} VALUES ('{version}')" for table, version in newest.items()]
    return "-- Generated from the migrations by `make generate`.\n" + "".join(f"{each};\n" for each in statements)


def _folder(version_table: str, service_migrations: Path) -> Path:
    return _HERE / "migrations" if version_table == "runtime_version" else service_migrations


def _known_versions(version_table: str, service_migrations: Path) -> list[str]:
    """A migration's file begins with its version."""
    return sorted(path.name.partition("_")[0] for path in _folder(version_table, service_migrations).glob("[0-9]*.py"))


def _newest_versions(service_migrations: Path) -> dict[str, str]:
    return {table: _known_versions(table, service_migrations)[-1] for table in VERSION_TABLES}


def _upgrade(connection: Connection, service_migrations: Path, versions: Mapping[str, str]) -> None:
    from alembic import command
    from alembic.config import Config

    for table in VERSION_TABLES:
        config = Config(attributes={"connection": connection, "version_table": table})
        config.set_main_option("path_separator", "newline")
        # The options go through configparser, to which % is special.
        config.set_main_option("script_location", str(_HERE / "alembic").replace("%", "%%"))
        config.set_main_option("version_locations", str(_folder(table, service_migrations)).replace("%", "%%"))
        command.upgrade(config, versions[table])


def create_resource_table(name: str, *columns: Column[Any]) -> None:
    """For a migration. Released ones call it, so what it makes must never change."""
    from alembic import op

    key, body = Column("key", SORTED_TEXT, primary_key=True), Column("body", LargeBinary, nullable=False)
    op.create_table(name, key, body, *columns)
