"""Sets the driver's time slice on a card that jobs take turns on, and puts the default back.

A card in the exclusive compute mode would refuse its second job, so it has the default mode meanwhile.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.interface import BackendError
from rackwise_node.monitor.card import Card
from rackwise_node.state.write_ahead_file import WriteAheadFile

DEFAULT, SHORT, MEDIUM, LONG = range(4)


def level_for(grants: Iterable[DeviceGrant]) -> int:
    """The driver has one length for the whole card, so the job with the shortest turn decides."""
    shortest_ms = min(grant.time_slice_ms for grant in grants)
    return SHORT if shortest_ms < 25 else MEDIUM if shortest_ms < 100 else LONG


class TimeSlices:
    def __init__(self, path: Path) -> None:
        # For each card that may have been changed, whether the driver ever accepted a change.
        self._journal = WriteAheadFile(path, TypeAdapter(dict[str, bool]), "leave the cards' time slices as they are")
        self._exclusive = WriteAheadFile(
            path.with_name("compute-modes.json"),
            TypeAdapter(dict[str, bool]),
            "leave cards in the default compute mode",
        )
        # Not kept, since a reboot undoes it.
        self._levels: dict[str, int] = {}

    def level(self, uuid: str) -> int | None:
        """None if it was changed, and this service does not know to what."""
        return self._levels.get(uuid) if uuid in self._journal.records else DEFAULT

    async def set(self, card: Card, driver: DriverCalls, level: int) -> None:
        uuid, backend = card.facts.uuid, card.backend
        if self.level(uuid) == level:
            return
        accepted = self._journal.records.get(uuid, False)
        self._journal.write(uuid, accepted, durably=backend.may_block)
        self._levels.pop(uuid, None)
        if level != DEFAULT:
            await self._admit_several(card, driver)
        try:
            await driver.run(backend, "time slice", uuid, partial(backend.set_time_slice, uuid, level))
        except BackendError:
            if level != DEFAULT or accepted:  # A card that refused the change refuses its undoing too.
                raise
        if level == DEFAULT and uuid in self._exclusive.records:
            # A card that refused the change still has its mode, and would refuse this too.
            if not await driver.run(backend, "time slice", uuid, partial(backend.is_exclusive, uuid)):
                await driver.run(backend, "time slice", uuid, partial(backend.set_exclusive, uuid, True))
            self._exclusive.write(uuid, None)
        self._journal.write(uuid, None if level == DEFAULT else True, durably=backend.may_block)
        self._levels[uuid] = level

    async def _admit_several(self, card: Card, driver: DriverCalls) -> None:
        uuid, backend = card.facts.uuid, card.backend
        if await driver.run(backend, "time slice", uuid, partial(backend.is_exclusive, uuid)):
            self._exclusive.write(uuid, True)
            await driver.run(backend, "time slice", uuid, partial(backend.set_exclusive, uuid, False))
