"""Keeps the meters' last readings through a restart, since forgetting one would create headroom."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from sqlalchemy import select

from rackwise.errors import UnavailableError
from rackwise.runtime.store.journal import Journal
from rackwise.v1.power_pb2 import Meter
from rackwise_facility.meters import Meters
from rackwise_facility.store import METERS

CHECKPOINT_SECONDS = 10.0


class MeterStore:
    def __init__(self, journal: Journal, silence_ns: int) -> None:
        stored = journal.database.load(
            lambda connection: list(map(Meter.FromString, connection.scalars(select(METERS.c.body))))
        )
        self.meters = Meters(stored, silence_ns)
        self._journal = journal
        self._lock = asyncio.Lock()

    async def change_durably(self, changes: Mapping[str, Meter | None]) -> None:
        """For a caller, who is told only once it is stored. Polled readings wait for the next checkpoint."""
        async with self._lock:
            changes = {key: meter for key, meter in changes.items() if meter is None or self.meters.is_newer(meter)}
            await self._journal.checkpoint(METERS, changes)
            for key, meter in changes.items():
                if meter is None:
                    self.meters.forget(key)
                else:
                    self.meters.record(meter)

    async def keep_checkpointing(self) -> NoReturn:
        unsaved: set[str] = set()
        with self.meters.changes() as take:
            while True:
                await asyncio.sleep(CHECKPOINT_SECONDS)
                unsaved.update(take())
                try:
                    async with self._lock:
                        if unsaved:
                            await self._journal.checkpoint(
                                METERS, {key: self.meters.by_key.get(key) for key in unsaved}
                            )
                except UnavailableError:
                    continue
                unsaved.clear()

    async def save_all(self) -> None:
        with suppress(UnavailableError):
            await self._journal.checkpoint(METERS, dict(self.meters.by_key))
