"""Runs the MPS control daemons of a host's cards.

A client shares /dev/shm with its server, and reaches one daemon. So there is a daemon for each set of cards that a job
shares, and for each /dev/shm: the host's, and one for each tenant whose work is kept apart from the host.
"""

import asyncio
import hashlib
import logging
import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.interface import Backend, BackendError
from rackwise_node.backends.nvidia import mps_memory
from rackwise_node.state.write_ahead_file import WriteAheadFile

log = logging.getLogger(__name__)

CardSet = tuple[str, ...]  # UUIDs, sorted.


class Daemon(NamedTuple):
    """Names one MPS daemon."""

    cards: CardSet
    tenant: str = ""  # Whose /dev/shm it has; empty for the host's.

    @classmethod
    def of_key(cls, key: str) -> "Daemon":
        cards, _, tenant = key.partition("@")
        return cls(tuple(cards.split(",")), tenant)

    @property
    def key(self) -> str:
        return ",".join(self.cards) + f"@{self.tenant}" * bool(self.tenant)


class MpsAccess(NamedTuple):
    """The host's folders through which a client reaches its daemon."""

    pipe: Path
    shared_memory: Path  # The client must see it as /dev/shm.


def default_folder(state: Path) -> Path:
    """Root's daemons serve every user, so their pipes cannot be in the state folder, which only root may enter."""
    return state / "mps" if os.geteuid() else Path("/run/rackwise/mps", _short_name(str(state.resolve())))


def closed_to_others(folder: Path) -> Path | None:
    """The first folder on the way to it that not everyone may enter."""
    with suppress(OSError):
        return next((each for each in (*folder.parents[::-1], folder) if not each.stat().st_mode & stat.S_IXOTH), None)
    return None


class MpsDaemons:
    """Starts and stops MPS daemons. One outlives the node service, so its folder is written down before it starts."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._journal = WriteAheadFile(path, TypeAdapter(dict[str, Path]), "leave any MPS daemons running")
        self._folder = folder.absolute()
        self._has_warned = False
        self._by_first_card: dict[str, set[Daemon]] = {}
        for daemon in map(Daemon.of_key, self._journal.records):
            self._by_first_card.setdefault(daemon.cards[0], set()).add(daemon)

    def started(self, uuid: str) -> set[Daemon]:
        """Those whose first card this is."""
        return self._by_first_card.get(uuid, set())

    def of_cards(self, cards: CardSet) -> list[Daemon]:
        return sorted(each for each in self.started(cards[0]) if each.cards == cards) if cards else []

    async def start(self, backend: Backend, driver: DriverCalls, daemon: Daemon) -> MpsAccess | None:
        """Starts it, adopts it or restarts it."""
        folder = self._journal.records.get(daemon.key) or self._folder / _short_name(daemon.key)
        self._journal.write(daemon.key, folder, durably=backend.may_block)
        self._by_first_card.setdefault(daemon.cards[0], set()).add(daemon)
        memory = mps_memory.make(folder) if daemon.tenant and backend.may_block else mps_memory.HOSTS
        pipe = await driver.run(backend, "mps", daemon.key, partial(backend.start_mps, daemon.cards, folder))
        if pipe and not (self._has_warned or os.geteuid()) and (closed := closed_to_others(pipe)):
            self._has_warned = True
            log.warning("other users' jobs cannot reach MPS: set mps_folder", extra={"closed_folder": str(closed)})
        return MpsAccess(pipe, memory) if pipe else None

    async def terminate(self, backend: Backend, driver: DriverCalls, daemon: Daemon, pid: int) -> None:
        if folder := self._journal.records.get(daemon.key):
            try:
                await driver.run(backend, "mps", daemon.key, partial(backend.terminate_mps_client, folder, pid))
            except BackendError as failure:  # The job has ended, so it is killed all the same.
                log.warning("MPS did not terminate a client", extra={"pid": pid, "cause": str(failure)})

    async def stop(self, backend: Backend, driver: DriverCalls, daemon: Daemon) -> None:
        if folder := self._journal.records.get(daemon.key):
            await driver.run(backend, "mps", daemon.key, partial(backend.stop_mps, folder))
            if daemon.tenant and backend.may_block:
                await asyncio.to_thread(mps_memory.remove, folder)
            self._journal.write(daemon.key, None, durably=backend.may_block)
            self._by_first_card.get(daemon.cards[0], set()).discard(daemon)


def _short_name(text: str) -> str:
    """The path of a Unix socket has room for about a hundred bytes."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]
