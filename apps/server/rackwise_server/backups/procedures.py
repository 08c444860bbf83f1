"""The procedures of `rackwise state`. Each checks all that it can before it changes anything."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from rackwise import FailedPreconditionError, InvalidArgumentError
from rackwise._sdk.credentials import ADMIN_TOKEN_FILE
from rackwise.private_files import replace_file, sync_folder
from rackwise.runtime.store.copying import mark_as_restored
from rackwise.runtime.store.database import Restore
from rackwise.runtime.store.migrating import migrate
from rackwise.runtime.store.sqlite import sqlite_path
from rackwise.runtime.store.state_folder import (
    POSTGRES_MARK,
    RESTORING_MARK,
    check_engine,
    lock_state,
    mark_as_on_postgres,
    mark_stores,
)
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise_scheduler.store.tables import HOLD_TOKENS_STEP, UPGRADE_STEPS
from rackwise_server.backups import gaps, in_postgres, in_sqlite, keys
from rackwise_server.backups.archive import Manifest, read_archive, write_archive
from rackwise_server.suite.lost_stores import absent
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import MIGRATIONS, service_of

_TRIES = 3


def back_up(
    settings: SuiteSettings, path: Path, *, with_keys: bool, partial: bool = False
) -> tuple[list[str], list[str]]:
    """Gives the stores and the keys that it saved."""
    if not settings.database and (settings.state / POSTGRES_MARK).exists():
        raise InvalidArgumentError(f"the data of {settings.state} is in PostgreSQL: give --database, or --config")
    check_engine(settings.state, MIGRATIONS, on_postgres=bool(settings.database))
    for _ in range(_TRIES):
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as name:
            folder, found = Path(name), keys.read_keys(settings) if with_keys else {}
            began = datetime.now(UTC)
            if settings.database:
                in_postgres.snapshot(settings, folder)
            else:
                in_sqlite.snapshot(settings.state, folder)
            if with_keys and keys.read_keys(settings) != found:
                continue  # The ledger's key was rotated, so the copy may need keys from both before and after.
            if not (stores := in_sqlite.stores_in(folder)):
                where = "that database" if settings.database else f"{settings.state}: give --state, or --database"
                raise InvalidArgumentError(f"there is no Rackwise data in {where}")
            if (lost := gaps.lost_from_fleet(settings, folder)) and not partial:
                raise FailedPreconditionError(
                    f"the store of {', '.join(lost)} is missing, though this fleet has had it, so no backup is made. "
                    "Add --partial to save the rest."
                )
            if with_keys:
                keys.require_keys(found, stores, settings)
            in_sqlite.check_stores(folder, "this fleet")
            elsewhere = [store for store in MIGRATIONS if store not in (*stores, *lost)]
            write_archive(path, {store: sqlite_path(folder, store) for store in stores}, found, began, elsewhere)
            return stores, list(found)
    raise FailedPreconditionError("the keys kept changing during the backup: try again once their rotation is over")


def restore(
    settings: SuiteSettings, path: Path, *, keys_only: bool, replace_keys: bool, partial: bool = False
) -> Manifest:
    state = settings.state
    with read_archive(path) as archive:
        stores = archive.manifest.stores
        if keys_only:
            if not archive.keys:
                raise InvalidArgumentError(f"{path} was made --without-keys")
            keys.check_room_for_keys(archive.keys, settings, replacing=replace_keys)
            keys.write_keys(archive.keys, settings)
            return archive.manifest
        with _stopped(state, stores), tempfile.TemporaryDirectory(dir=state, prefix=".restoring.") as name:
            _check_room_for_stores(settings, stores)
            # The first start replaces the admin's token, and the other services would try the old one meanwhile.
            restored_keys = {name: key for name, key in archive.keys.items() if name != ADMIN_TOKEN_FILE}
            keys.check_room_for_keys(restored_keys, settings, replacing=replace_keys)
            archive.extract_stores(folder := Path(name))
            in_sqlite.check_stores(folder, str(path))
            if (lost := gaps.lost_from_backup(settings, archive, folder)) and not partial:
                raise InvalidArgumentError(
                    f"{path} is not a whole Rackwise backup: it lacks the store of {', '.join(lost)}, which its fleet "
                    "had. Use another, or add --partial to restore the rest."
                )
            mark = Restore(int(archive.manifest.time.timestamp() * NS_PER_SECOND), time.time_ns())
            for store in stores:
                with in_sqlite.transaction(folder, store) as connection:
                    mark_as_restored(connection, MIGRATIONS[store], mark)
            if settings.database:
                with in_postgres.filling(settings, folder):
                    keys.write_keys(restored_keys, settings)
                    mark_as_on_postgres(state)
            else:
                replace_file(state / RESTORING_MARK, b"")
                keys.write_keys(restored_keys, settings)
                _put_in_place(folder, state, stores)
            if "credentials" in stores:
                (state / ADMIN_TOKEN_FILE).unlink(missing_ok=True)
            mark_stores(state, [*stores, *lost])
            (state / RESTORING_MARK).unlink(missing_ok=True)
            sync_folder(state)
        return archive.manifest


def move(settings: SuiteSettings) -> list[str]:
    state, sqlite_only = settings.state, settings.model_copy(update={"database": None})
    if not (stores := in_sqlite.stores_in(state)):
        raise InvalidArgumentError(f"there is no SQLite store in {state}")
    with _stopped(state, stores):
        if (state / RESTORING_MARK).exists():
            check_engine(state, stores, on_postgres=False)
        in_sqlite.check_stores(state, str(state))
        # One that is not here any more has been moved already, if a move was cut short.
        if not (state / POSTGRES_MARK).exists() and (lost := gaps.lost_from_fleet(sqlite_only, state)):
            raise FailedPreconditionError(
                f"the store of {', '.join(lost)} is missing from {state}, so nothing is moved"
            )
        with in_postgres.filling(settings, state):
            # Before the commit. From here on, neither engine starts until the move has been finished.
            mark_as_on_postgres(state)
        for store in stores:
            (path := sqlite_path(state, store)).replace(path.with_suffix(".db.moved"))
        sync_folder(state)
    return stores


def create(settings: SuiteSettings, store: str) -> None:
    """An empty store in place of a lost one. It counts as a restore of a backup that is older than all the fleet."""
    state = settings.state
    with _stopped(state, [store]), tempfile.TemporaryDirectory(dir=state, prefix=".restoring.") as name:
        check_engine(state, MIGRATIONS, on_postgres=bool(settings.database))
        if not absent(settings, [store]):
            raise FailedPreconditionError(f"the store of {store} exists, and is not overwritten")
        with in_sqlite.transaction(folder := Path(name), store) as connection:
            migrate(connection, MIGRATIONS[store])
            mark_as_restored(connection, MIGRATIONS[store], Restore(NS_PER_SECOND, time.time_ns()))
            if store == "scheduler":
                connection.execute(UPGRADE_STEPS.insert().values(key=HOLD_TOKENS_STEP, body=b""))
        if settings.database:
            with in_postgres.filling(settings, folder):
                mark_as_on_postgres(state)
        else:
            _put_in_place(folder, state, [store])


@contextmanager
def _stopped(state: Path, stores: Iterable[str]) -> Iterator[None]:
    with ExitStack() as locks:
        for service in dict.fromkeys(map(service_of, stores)):
            locks.enter_context(lock_state(state, service))
        yield


def _check_room_for_stores(settings: SuiteSettings, stores: Iterable[str]) -> None:
    state = settings.state
    is_second_try = (state / RESTORING_MARK).exists() and not settings.database
    if not is_second_try and (found := [store for store in stores if sqlite_path(state, store).exists()]):
        raise FailedPreconditionError(
            f"{sqlite_path(state, found[0])} exists, and is not overwritten: move the folder aside, or choose another "
            "--state"
        )
    if not settings.database and (state / POSTGRES_MARK).exists():
        raise FailedPreconditionError(f"the data of {state} is in PostgreSQL: give --database, or another --state")


def _put_in_place(folder: Path, state: Path, stores: Iterable[str]) -> None:
    for store in stores:
        target = sqlite_path(state, store)
        for leftover in ("-wal", "-shm"):  # SQLite would replay an earlier file's log into this one.
            target.with_name(target.name + leftover).unlink(missing_ok=True)
        sqlite_path(folder, store).replace(target)
    sync_folder(state)
