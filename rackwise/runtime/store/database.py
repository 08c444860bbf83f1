"""One store, on either engine: migrated, fenced, and used from threads so that the event loop never waits for it."""

import asyncio
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from sqlalchemy import Connection, Engine, Executable, bindparam, select, update
from sqlalchemy.exc import DataError, SQLAlchemyError

from rackwise.errors import InvalidArgumentError, UnavailableError
from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.migrating import NewerDataError, migrate
from rackwise.runtime.store.tables import LEADER

log = logging.getLogger(__name__)

T = TypeVar("T")
_SETTLE_AGAIN_SECONDS = 0.1
_FAILURE_COUNTS_SECONDS = 5.0
# Matching the count too catches a database that has gone back in time, such as a replica that was promoted.
_FENCE = (
    update(LEADER)
    .where(LEADER.c.epoch == bindparam("our_epoch"), LEADER.c.commits == bindparam("our_commits"))
    .values(commits=LEADER.c.commits + 1, revision=LEADER.c.revision + bindparam("new_events"))
)


class DeposedError(UnavailableError):
    """This process no longer leads, so its memory cannot be trusted. A change in flight may have been stored."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"this process has stopped leading, since {cause}: repeat the call", reason="NOT_LEADER")
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Restore:
    """The store was put back from a backup, so it knows nothing of what happened between these two times."""

    backup_time_ns: int
    restore_time_ns: int


class Database(ABC):
    """`lead` makes this object the only writer. Each engine has a subclass, which opens it."""

    def __init__(self, label: str, engine: Engine, migrations: Path) -> None:
        self.label = label
        self.store_id, self.epoch = "", 0
        self.restore: Restore | None = None
        """Set by `lead`, at every start until `Journal.clear_restore` has been called."""
        self.deposed: DeposedError | None = None
        self._commits = 0
        self._writing_since: float | None = None
        self._failed_at = float("-inf")
        self._engine = engine
        self._closing = threading.Event()
        self._writer, self._reader = ThreadPoolExecutor(1, "store-writer"), ThreadPoolExecutor(1, "store-reader")
        try:
            self._connection = engine.connect()
        except SQLAlchemyError as error:
            engine.dispose()
            raise self._open_error(error) from None
        self.load(self._prepare)
        try:
            self.load(lambda connection: migrate(connection, migrations))
        except NewerDataError as error:
            self.close()
            raise StartupError(f"{label} {error}") from None

    def lead(self, work: Callable[[Connection], T]) -> tuple[int, T]:
        """Raises the epoch, and loads in the same transaction. Also gives the newest revision."""

        def start(connection: Connection) -> tuple[int, T]:
            connection.execute(update(LEADER).values(epoch=LEADER.c.epoch + 1))
            row = connection.execute(LEADER.select()).one()
            self.store_id, self.epoch, self._commits = row.store_id, row.epoch, row.commits
            if row.restore_time_ns is not None:
                self.restore = Restore(row.backup_time_ns, row.restore_time_ns)
            return row.revision, work(connection)

        return self.load(start)

    def load(self, work: Callable[[Connection], T]) -> T:
        """A transaction for start-up. It blocks, and a failure closes the database."""
        try:
            return self._transact(work)
        except (SQLAlchemyError, DecodeError, DeposedError) as error:
            self.close()
            raise error if isinstance(error, DeposedError) else self._open_error(error) from None

    async def write(self, work: Callable[[Connection], T], new_events: int = 0) -> T:
        """Returns if it is stored, and raises SQLAlchemyError only if it is not. `work` may be run twice."""
        return await asyncio.get_running_loop().run_in_executor(self._writer, self.write_blocking, work, new_events)

    def write_blocking(self, work: Callable[[Connection], T], new_events: int = 0) -> T:
        self._writing_since = time.monotonic()
        try:
            return _again_if_cut(lambda: self._commit(work, new_events))
        except DeposedError as error:
            self.deposed = self.deposed or error
            raise
        except SQLAlchemyError:
            self._failed_at = time.monotonic()
            raise
        finally:
            self._writing_since = None

    async def read(self, query: Executable) -> Sequence[Any]:
        return await asyncio.get_running_loop().run_in_executor(self._reader, self.read_blocking, query)

    def read_blocking(self, query: Executable) -> Sequence[Any]:
        def fetch() -> Sequence[Any]:
            self._check_in_use()
            with self._engine.connect() as connection:
                return connection.execute(query).all()

        try:
            return _again_if_cut(fetch)
        except DataError:
            raise InvalidArgumentError("a name or a filter holds a character that no stored name has") from None
        except SQLAlchemyError as error:
            raise UnavailableError(f"the database cannot be read: {cause_of(error)}", reason="STORE_FAILED") from error

    def takes_changes(self) -> bool:
        """A small write can succeed on a disk that is nearly full, so one failure counts for a while."""
        return time.monotonic() - self._failed_at > _FAILURE_COUNTS_SECONDS

    async def standby_notes(self) -> list[int]:
        """What each standby of attestation has said of itself, through `Election`."""
        return []

    def seconds_writing(self) -> float:
        since = self._writing_since
        return 0.0 if since is None else time.monotonic() - since

    def abandon(self, error: DeposedError) -> None:
        """Fails a commit that is being settled, and all that comes later."""
        self.deposed = self.deposed or error
        self._closing.set()

    def close(self) -> None:
        self._closing.set()
        self._writer.shutdown()
        self._reader.shutdown()
        self._connection.close()
        self._engine.dispose()

    def _prepare(self, connection: Connection) -> None:  # noqa: B027
        """Runs before the migrations."""

    @abstractmethod
    def _recover(self) -> None:
        """Makes sure that the transaction whose commit failed is over, one way or the other."""

    def _open_error(self, error: Exception) -> Exception:
        return StartupError(f"cannot open {self.label}: {cause_of(error)}")

    def _check_in_use(self) -> None:
        if self.deposed:
            raise DeposedError(self.deposed.cause)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        with self._connection.begin():
            return work(self._connection)

    def _fence(self, connection: Connection, new_events: int) -> None:
        position = {"our_epoch": self.epoch, "our_commits": self._commits, "new_events": new_events}
        if connection.execute(_FENCE, position).rowcount != 1:
            raise DeposedError("another writer has taken over its database")

    def _commit(self, work: Callable[[Connection], T], new_events: int) -> T:
        results: list[T] = []

        def fenced(connection: Connection) -> None:
            self._fence(connection, new_events)
            results.append(work(connection))

        self._check_in_use()
        try:
            self._transact(fenced)
        except SQLAlchemyError:
            # With a result, it was the COMMIT that failed, or only its answer.
            if not (results and self._was_committed()):
                raise
        self._commits += 1
        return results[0]

    def _was_committed(self) -> bool:
        """Each commit counts itself in the leader's row. This asks for the count until it gets an answer."""

        def position(connection: Connection) -> Any:
            # A write, so that the answer is as durable as a commit is, on synchronous replicas too.
            connection.execute(update(LEADER).values(epoch=LEADER.c.epoch))
            return connection.execute(select(LEADER.c.epoch, LEADER.c.commits)).one()

        while True:
            try:
                self._recover()
                epoch, commits = self._transact(position)
                break
            except SQLAlchemyError:
                if self._closing.wait(_SETTLE_AGAIN_SECONDS):
                    raise DeposedError("its database did not answer a commit") from None
        if epoch != self.epoch or commits not in (self._commits, self._commits + 1):
            raise DeposedError("another writer has taken over its database")
        log.info("settled a commit that had no answer", extra={"store": self.label, "stored": commits > self._commits})
        return bool(commits > self._commits)


def cause_of(error: BaseException) -> str:
    """The driver's own first line, without the statement and its values."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


def _again_if_cut(attempt: Callable[[], T]) -> T:
    """A connection can be cut while it is idle, and only its next use finds that out."""
    try:
        return attempt()
    except SQLAlchemyError as error:
        if not getattr(error, "connection_invalidated", False):
            raise
    return attempt()
