"""How to reach the PostgreSQL database that --database names."""

import os
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Engine, ExceptionContext, create_engine, event

from rackwise.runtime.settings import RuntimeSettings
from rackwise.runtime.startup import StartupError
from rackwise.text import decode_text

OLDEST_VERSION = 14
"""The first with idle_session_timeout, by which the server deposes a leader that has frozen."""

Session = psycopg.Connection[Any]

_MAX_PASSWORD_BYTES = 1 << 16
_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
# The URL's own parameters win.
_DEFAULTS = {
    "connect_timeout": 3,
    "target_session_attrs": "read-write",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# libpq gives no code for a failed connection, only text.
_LASTING_FAILURES = ("authentication failed", "does not exist", "pg_hba.conf", "no password", "certificate", "invalid")


class PostgresServer:
    def __init__(self, settings: RuntimeSettings) -> None:
        assert settings.database is not None
        if (given := _parse_url(settings.database.get_secret_value())) is None:
            raise StartupError(
                "--database must be a URL such as postgresql://USER@HOST:5432/NAME, with libpq's parameters after a ?. "
                "In a password, write @ as %40, / as %2F and % as %25. "
                "Leave --database out to use SQLite in the state folder."
            )
        self._sessions: WeakSet[Session] = WeakSet()
        self._sessions_lock = threading.Lock()
        self._parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        if settings.database_password_file:
            self._parameters["password"] = _read_password(settings.database_password_file)
        place = ":".join(str(given[part]) for part in ("host", "port") if given.get(part)) or "this host"
        self.label = f"the database {given['dbname']} on {place}" if "dbname" in given else f"the database on {place}"

    def connect(self, name: str, settings: Mapping[str, str] | None = None) -> Session:
        """In autocommit. `name` is what pg_stat_activity shows."""
        # RawCursor takes $1 as it is. The usual one rewrites each long statement anew, in Python.
        parameters: dict[str, Any] = self._parameters | {"application_name": name}
        session = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **parameters)
        with self._sessions_lock:
            self._sessions.add(session)
        try:
            self._check(session)
            for key, value in {"idle_session_timeout": "0", "lock_timeout": "10s", **(settings or {})}.items():
                session.execute("SELECT set_config($1, $2, false)", (key, value))
            if session.execute("SHOW synchronous_commit").fetchone() == ("off",):
                session.execute("SET synchronous_commit = on")
        except BaseException:
            session.close()
            raise
        return session

    def engine(self, name: str, schema: str) -> Engine:
        def connect() -> Session:
            session = self.connect(name, {"search_path": schema, "default_transaction_isolation": "read committed"})
            session.autocommit = False
            return session

        engine = create_engine(
            "postgresql+psycopg://", creator=connect, paramstyle="numeric_dollar", use_native_hstore=False
        )
        event.listen(engine, "handle_error", _drop_if_unanswered)
        return engine

    def hang_up(self) -> None:
        """Wakes each thread that waits for an answer. Closing its session would free what that thread is using."""
        with self._sessions_lock:
            sessions = list(self._sessions)
        for session in sessions:
            with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(session.fileno())) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    def _check(self, session: Session) -> None:
        if (version := session.info.server_version // 10_000) < OLDEST_VERSION:
            raise StartupError(f"{self.label} is PostgreSQL {version}, and Rackwise needs {OLDEST_VERSION} or later")
        if (encoding := session.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise StartupError(f"{self.label} has the encoding {encoding}, and Rackwise needs UTF8")


def _drop_if_unanswered(context: ExceptionContext) -> None:
    """After a reset in the middle of a statement, psycopg can call a session sound that will never take another."""
    error = context.original_exception
    if isinstance(error, psycopg.OperationalError) and error.sqlstate is None:
        context.is_disconnect = True


def _read_password(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            return decode_text(file.read(_MAX_PASSWORD_BYTES)).strip()
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from None


def _parse_url(url: str) -> dict[str, Any] | None:
    """None for a bad one, since libpq's own message could quote the password."""
    scheme, separator, rest = url.strip().partition("://")
    authority, _, path = rest.partition("/")
    # libpq would take the rest of a password with a bare @ or / for the host or the database, which messages name.
    if not separator or scheme not in _SCHEMES or authority.count("@") > 1 or "@" in path.partition("?")[0]:
        return None
    try:
        return conninfo_to_dict(f"postgresql://{rest}")
    except (psycopg.Error, UnicodeError):
        return None


def schema_of(store: str) -> str:
    return f"rackwise_{store}"


def will_last(error: psycopg.Error) -> bool:
    """Whether a failure to connect is one that waiting will not mend."""
    return any(sign in str(error) for sign in _LASTING_FAILURES)


def peek(server: PostgresServer, store: str, table: str, column: str) -> list[Any] | None:
    """One row, for a process that does not lead. No row if there is no table yet, and None if there is no answer."""
    try:
        with server.connect("rackwise-peek", {"search_path": schema_of(store)}) as session:
            if session.execute("SELECT to_regclass($1)", (table,)).fetchone() == (None,):
                return []
            return session.execute(f"SELECT {column} FROM {table} LIMIT 1").fetchall()
    except psycopg.OperationalError:
        return None
    except psycopg.Error as error:
        raise StartupError(f"cannot read the schema {schema_of(store)} of {server.label}: {error}") from None
