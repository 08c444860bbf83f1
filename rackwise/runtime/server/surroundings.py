"""What a service is built from, besides its settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.database import Database
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.store.sqlite import SqliteDatabase, sqlite_path
from rackwise.runtime.timing.clock import Clock


@dataclass(frozen=True, slots=True)
class Surroundings:
    """The state folder, clock, peers and stores that a process gives its services."""

    state: Path
    clock: Clock
    peers: Peers
    journals: dict[str, Journal] = field(default_factory=dict)
    """Those opened so far, which the process serves to the ledger."""
    databases: dict[str, Database] = field(default_factory=dict)
    open_elsewhere: Callable[[str, Path], Database] | None = None
    """Opens a store, by its name and its migrations, that is no SQLite file in the state folder."""

    def open_database(self, store: str, migrations: Path) -> Database:
        if self.open_elsewhere:
            self.databases[store] = self.open_elsewhere(store, migrations)
        else:
            self.databases[store] = SqliteDatabase(sqlite_path(self.state, store), migrations)
        return self.databases[store]

    def takes_changes(self) -> bool:
        return all(database.takes_changes() for database in self.databases.values())

    def open_journal(self, service: str, migrations: Path, collections: Sequence[Collection[Any]]) -> Journal:
        database = self.open_database(service, migrations)
        self.journals[service] = Journal(service, database, collections, self.clock)
        return self.journals[service]
