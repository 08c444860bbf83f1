"""Who may use a state folder: its locks, and its marks of which engine has the data and which stores exist."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from pathlib import Path

from rackwise.addresses import MAX_ADDRESSES
from rackwise.private_files import replace_file
from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.sqlite import sqlite_path

POSTGRES_MARK = "on-postgresql"
RESTORING_MARK = "restore-unfinished"
_STORE_MARKS = "known-stores"


class _TakenError(StartupError):
    """Another process holds the lock."""


def lock_instance(stack: ExitStack | AsyncExitStack, folder: Path, service: str) -> str:
    """Where the database picks the leader, a service's processes may share a folder. Gives each its files' name."""
    for number in range(1, MAX_ADDRESSES + 1):
        instance = service if number == 1 else f"{service}-{number}"
        with suppress(_TakenError):
            stack.enter_context(lock_state(folder, instance))
            return instance
    raise StartupError(f"the state folder {folder} is at its limit of {MAX_ADDRESSES} processes of {service}")


@contextmanager
def lock_state(folder: Path, service: str) -> Iterator[None]:
    """The kernel drops the lock when its process dies, so a crash never leaves a stale one."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / f"{service}.lock").open("a+")
    except FileExistsError:
        raise StartupError(f"cannot use the state folder {folder}: it is a file") from None
    except OSError as error:
        raise StartupError(f"cannot use the state folder {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise _TakenError(
                f"the state folder {folder} is in use by the {service} service of process {lock.read().strip()}. "
                "Stop it, or choose another folder with --state."
            ) from None
        lock.truncate(0)
        lock.write(f"{os.getpid()}\n")
        lock.flush()
        yield


def check_engine(folder: Path, stores: Iterable[str], *, on_postgres: bool) -> None:
    """A start on the wrong engine would find no allocations, and grant every GPU again."""
    mark = folder / POSTGRES_MARK
    if (folder / RESTORING_MARK).exists():
        raise StartupError(f"a restore into {folder} was cut short: run `rackwise state restore` again")
    found = next(filter(Path.exists, (sqlite_path(folder, store) for store in stores)), None)
    if found and mark.exists():
        raise StartupError(
            f"{folder} is marked as on PostgreSQL, and still has {found.name}: run `rackwise state move`"
        )
    if found and on_postgres:
        raise StartupError(
            f"{found} holds data that --database would leave behind: run `rackwise state move`, or use another --state"
        )
    if mark.exists() and not on_postgres:
        raise StartupError(f"the data of {folder} is in PostgreSQL: give --database, or use another --state")


def known_stores(folder: Path) -> set[str]:
    """Those that this folder's services have had, on either engine."""
    return {path.name for path in (folder / _STORE_MARKS).glob("*")}


def mark_stores(folder: Path, stores: Iterable[str]) -> None:
    for store in set(stores) - known_stores(folder):
        (folder / _STORE_MARKS).mkdir(mode=0o700, exist_ok=True)
        replace_file(folder / _STORE_MARKS / store, b"", 0o644)


def mark_as_on_postgres(folder: Path) -> None:
    if not (folder / POSTGRES_MARK).exists():
        replace_file(folder / POSTGRES_MARK, b"This folder's services keep their data in PostgreSQL.\n", 0o644)
