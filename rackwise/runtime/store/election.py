"""Picks a service's leader, by an advisory lock that PostgreSQL takes away from a process that falls silent.

The lock only decides who tries. What keeps two leaders from both writing is the epoch, in `database.py`.
"""

import asyncio
import logging
import select
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import psycopg

from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.database import Database, DeposedError, cause_of
from rackwise.runtime.store.postgres import NOTE_LOCK_CLASS, PostgresDatabase
from rackwise.runtime.store.postgres_server import PostgresServer, Session, will_last

log = logging.getLogger(__name__)

T = TypeVar("T")
LOCK_CLASS = 0x52574953
FIRST_CONNECTION_SECONDS = 20.0
STUCK_SECONDS = 60.0
"""A leader whose event loop, or whose commit, has not moved for this long gives way."""
ANSWER_SECONDS = 5.0
"""A standby that has had no answer for this long, or for the timeout if that is longer, connects again."""
_TRY_SECONDS = 0.1
_PINGS_PER_TIMEOUT = 10


class Election:
    """One term: `win`, open the stores, and `hold` until that returns. The services are won together or not at all."""

    def __init__(self, server: PostgresServer, services: Sequence[str], timeout_seconds: float) -> None:
        self.server = server
        self.note: Callable[[], int] | None = None
        """Gives a number of 31 bits that the leader can read while this process stands by."""
        self._noted: int | None = None
        self._services = services
        self._timeout_seconds = timeout_seconds
        self._session: Session | None = None
        self._databases: list[Database] = []
        self._leads_until = float("-inf")
        self._loop_seen_at = float("inf")
        self._lost = "its database has not answered for a while, or the process was paused"
        self._closing = threading.Event()
        self._pinger = threading.Thread(target=self._keep_pinging, name="leader-ping", daemon=True)
        self._watchdog = threading.Thread(target=self._keep_watch, name="leader-watch", daemon=True)
        self._given_up: DeposedError | None = None
        self._outage = ""

    async def reach_server(self) -> None:
        """For a process's start, so that a wrong address or password is an error and not a wait."""
        give_up_at = time.monotonic() + FIRST_CONNECTION_SECONDS
        while True:
            try:
                self._session = await self._in_thread(self._connect)
                return
            except psycopg.Error as error:
                if will_last(error) or time.monotonic() > give_up_at:
                    raise StartupError(f"cannot connect to {self.server.label}: {cause_of(error)}") from None
                self._note_outage(error)
            await asyncio.sleep(_TRY_SECONDS)

    async def try_to_win(self) -> bool:
        try:
            won = await self._in_thread(self._try_locks)
        except psycopg.Error as error:
            self._note_outage(error)
            self._disconnect()
            return False
        self._outage = ""
        if won:
            self._pinger.start()
            self._watchdog.start()
        return won

    async def win(self) -> None:
        while not await self.try_to_win():
            await asyncio.sleep(_TRY_SECONDS)

    def is_leading(self) -> bool:
        """The server keeps the lock for the timeout after a ping arrives, so nobody else can have it yet."""
        return time.monotonic() < self._leads_until and not self._closing.is_set()

    def open_database(self, store: str, migrations: Path) -> Database:
        if not self.is_leading():
            raise DeposedError(self._lost)
        # A migration holds up the event loop for as long as it needs. To give way would only start it again.
        self._loop_seen_at = float("inf")
        self._databases.append(PostgresDatabase(self.server, store, migrations))
        return self._databases[-1]

    async def hold(self) -> DeposedError:
        while not (error := self.why_deposed()):
            self._loop_seen_at = time.monotonic()
            await asyncio.sleep(_TRY_SECONDS)
        self.give_up(error)
        return error

    def give_up(self, error: DeposedError) -> None:
        self._given_up = self._given_up or error
        self._closing.set()
        for database in self._databases:
            database.abandon(error)
        self.server.hang_up()

    def close(self) -> None:
        self.give_up(DeposedError("it is stopping"))
        for thread in (self._pinger, self._watchdog):
            if thread.is_alive():
                thread.join()
        self._disconnect()
        for database in self._databases:
            database.close()

    def why_deposed(self) -> DeposedError | None:
        if self._given_up:
            return self._given_up
        for database in self._databases:
            if database.deposed:
                return database.deposed
            if database.seconds_writing() > STUCK_SECONDS:
                return DeposedError(f"a commit has had no answer for {STUCK_SECONDS:g} s")
        return None if self.is_leading() else DeposedError(self._lost)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """TCP's keepalives do not notice a server that has frozen on a host that is up."""
        timer = asyncio.get_running_loop().call_later(max(ANSWER_SECONDS, self._timeout_seconds), self.server.hang_up)
        try:
            return await asyncio.to_thread(work)
        finally:
            timer.cancel()

    def _connect(self) -> Session:
        name, timeout = f"rackwise-election {','.join(self._services)}", f"{round(self._timeout_seconds * 1000)}ms"
        session = self.server.connect(name, {"idle_session_timeout": timeout})
        if session.execute("SHOW fsync").fetchone() == ("off",):
            log.warning("%s runs with fsync off, so a crash of its host can lose grants", self.server.label)
        return session

    def _try_locks(self) -> bool:
        session = self._session = self._session or self._connect()
        asked_at = time.monotonic()
        for number, service in enumerate(self._services):
            if not _ask(session, f"SELECT pg_try_advisory_lock({LOCK_CLASS}, {lock_number(service)})"):
                if number:
                    _ask(session, "SELECT pg_advisory_unlock_all()")
                    self._noted = None
                self._say(session, self.note() if self.note else None)
                return False
        self._say(session, None)
        self._leads_until = asked_at + self._timeout_seconds
        return True

    def _say(self, session: Session, note: int | None) -> None:
        if note != self._noted:
            for change, number in (("lock", note), ("unlock", self._noted)):
                if number is not None:
                    _ask(session, f"SELECT pg_advisory_{change}_shared({NOTE_LOCK_CLASS}, {number})")
            self._noted = note

    def _keep_pinging(self) -> None:
        """In a thread, since loading a large store keeps the event loop busy for longer than the timeout."""
        assert self._session is not None
        socket = select.poll()
        try:
            socket.register(self._session.fileno(), select.POLLIN)
            while not self._closing.is_set():
                # A server that ends the session says so, which cuts this wait short.
                socket.poll(1000 * self._timeout_seconds / _PINGS_PER_TIMEOUT)
                asked_at = time.monotonic()
                if asked_at - self._loop_seen_at > STUCK_SECONDS:
                    return
                _ask(self._session, "SELECT true")
                self._leads_until = asked_at + self._timeout_seconds
        except psycopg.Error as error:
            self._lost = f"it lost its lock in the database ({cause_of(error)})"
            self._leads_until = float("-inf")

    def _keep_watch(self) -> None:
        """In a thread, since the event loop itself waits for the server while a store is opened or closed."""
        while not self._closing.wait(_TRY_SECONDS):
            if error := self.why_deposed():
                self.give_up(error)

    def _disconnect(self) -> None:
        if self._session:
            self._session.close()
        self._session = self._noted = None

    def _note_outage(self, error: psycopg.Error) -> None:
        if cause_of(error) != self._outage:
            log.warning("cannot reach %s; retrying", self.server.label, extra={"cause": cause_of(error)})
        self._outage = cause_of(error)


def lock_number(service: str) -> int:
    return zlib.crc32(service.encode()) >> 1


def _ask(session: Session, query: str) -> bool:
    """As one message: the server's idle timer stands still between the parts of a prepared statement."""
    return session.execute(query, prepare=False).fetchone() == (True,)
