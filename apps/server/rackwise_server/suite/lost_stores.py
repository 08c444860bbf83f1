"""Tells a store that is lost from one that has yet to be made. To make it anew would lift every limit in it.

The state folder has a mark for each store that its services have had. The ledger knows each that it has had events
from, which covers a new folder too.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from rackwise.errors import UnavailableError
from rackwise.runtime.peers.channels import RETRY_SECONDS, Peers
from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.startup import StartupError
from rackwise.runtime.store.sqlite import sqlite_path
from rackwise.runtime.store.state_folder import known_stores
from rackwise.sealing import KeyRing
from rackwise.v1.ledger_pb2 import GetLedgerSourcesRequest
from rackwise.v1.ledger_pb2_grpc import LedgerServiceStub
from rackwise_attestation.ledger.book import HEAD, open_head
from rackwise_attestation.ledger.keys import read_ring
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.stores import MIGRATIONS

Peek = Callable[[str, str, str], Any]
"""Gives one value for a store, a table and a column; None if there is no such store, table or row."""

_ASK_SECONDS = 2.0
_PASSING_FAILURES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def peek_at_folder(folder: Path, store: str, table: str, column: str) -> Any:
    if not (path := sqlite_path(folder, store)).exists():
        return None
    try:
        with closing(sqlite3.connect(path)) as connection:
            return next(iter(connection.execute(f"SELECT {column} FROM {table} LIMIT 1").fetchone() or ()), None)
    except sqlite3.Error:
        return None  # Its own service says what is wrong with it.


def peek_at_database(settings: SuiteSettings, store: str, table: str, column: str) -> Any:
    from rackwise.runtime.store.postgres_server import PostgresServer, peek  # Late, since psycopg is slow to load.

    if (rows := peek(server := PostgresServer(settings), store, table, column)) is None:
        raise UnavailableError(f"{server.label} does not answer")
    return rows[0][0] if rows else None


def sealed_head(peek: Peek) -> bytes | None:
    head = peek("ledger", "ledger_marks", f"(SELECT body FROM ledger_marks WHERE key = '{HEAD}')")
    return head if isinstance(head, bytes) else None


def shown_by_stores(peek: Peek, ring: KeyRing | None) -> set[str]:
    """The stores that those at hand show to have existed, here or in another service's folder."""
    head = open_head(sealed, ring) if (sealed := sealed_head(peek)) else None
    # Attestation opens the ledger before it takes its first call.
    has_served = peek("attestation", "leader", "revision")
    return {*(head.cursors if head else ()), *(["ledger"] if has_served else [])} & MIGRATIONS.keys()


def absent(settings: SuiteSettings, stores: Collection[str]) -> list[str]:
    if settings.database:
        return [store for store in stores if peek_at_database(settings, store, "leader", "epoch") is None]
    return [store for store in stores if not sqlite_path(settings.state, store).exists()]


async def refuse_lost(settings: SuiteSettings, stores: Collection[str], peers: Peers | None) -> None:
    """`peers` is for a process that does not run the ledger itself."""
    if not (missing := await asyncio.to_thread(absent, settings, stores)):
        return
    known = known_stores(settings.state)
    if peers is None:
        peek = partial(peek_at_database, settings) if settings.database else partial(peek_at_folder, settings.state)
        known |= await asyncio.to_thread(shown_by_stores, peek, read_ring(settings.ledger_keys_folder))
    elif known.isdisjoint(missing):
        known |= await _ask_ledger(peers, patient=not settings.insecure)
    if lost := [store for store in missing if store in known]:
        where = "the database" if settings.database else settings.state
        raise StartupError(
            f"{_named(settings, lost[0])} is missing from {where}, though this fleet has had it. Put it back, or "
            f"restore a backup into a new place. To start with nothing in it, run `rackwise state create {lost[0]}`."
        )


def _named(settings: SuiteSettings, store: str) -> str:
    return f"the schema rackwise_{store}" if settings.database else sqlite_path(settings.state, store).name


async def _ask_ledger(peers: Peers, *, patient: bool) -> set[str]:
    """With --insecure, services start in any order, so one that finds no attestation cannot wait for it."""
    stub, outage = (
        LedgerServiceStub(peers.channel("attestation")),
        OutageLog("ask the ledger whether this store is new"),
    )
    while True:
        try:
            return set((await stub.GetLedgerSources(GetLedgerSourcesRequest(), timeout=_ASK_SECONDS)).stores)
        except grpc.aio.AioRpcError as error:
            if not (patient and error.code() in _PASSING_FAILURES):
                return set()
            outage.failed(error)
        await asyncio.sleep(RETRY_SECONDS)
