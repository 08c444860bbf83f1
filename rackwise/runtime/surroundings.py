"""What a service is built from, besides its settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rackwise.runtime.clock import Clock
from rackwise.runtime.peers import Peers
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.database import Database
from rackwise.runtime.store.journal import Journal


@dataclass(frozen=True, slots=True)
class Surroundings:
    state: Path
    clock: Clock
    peers: Peers

    def open_journal(self, service: str, migrations: Path, collections: Sequence[Collection[Any]]) -> Journal:
        return Journal(service, Database(self.state / f"{service}.db", migrations), collections, self.clock)
