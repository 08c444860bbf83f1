"""Binds each chip to one device, the first that it answers for. A device's id is only its host's word."""

from rackwise.errors import missing
from rackwise.facts.names import quoted
from rackwise.facts.proofs import Snapshot
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.v1.attestation_pb2 import Chip


class Chips:
    def __init__(self, journal: Journal, collection: Collection[Chip], clock: Clock) -> None:
        self.collection = collection
        self._journal, self._clock = journal, clock
        self._by_device: dict[str, Chip] = {}
        collection.observe(self._index)

    def enrol(self, chip_id: str, name: str, snapshot: Snapshot) -> str:
        """Returns why the chip may not answer for this device, or nothing."""
        known, present = self.collection.latest.get(chip_id), self._by_device.get(snapshot.uuid)
        if known and known.device_uuid != snapshot.uuid:
            return f"the chip {name} already answers for another device; see `rackwise attest chips`"
        if present and present.id != chip_id:
            return f"this device was the chip {present.name}, and is now {name}; see `rackwise attest forget`"
        if not known:
            now = timestamp(self._clock.now_ns())
            chip = Chip(id=chip_id, name=name, device_uuid=snapshot.uuid, node=snapshot.node, create_time=now)
            self._journal.put(self.collection, chip, "chip.enrolled")
        return ""

    def forget(self, chip_or_device: str) -> Chip:
        chip = self.collection.latest.get(chip_or_device) or self._by_device.get(chip_or_device)
        if chip is None:
            raise missing("chip", f"no chip has the id or the device {quoted(chip_or_device)}")
        self._journal.put(self.collection, chip, "chip.forgotten", removed=True)
        return chip

    def _index(self, before: Chip | None, after: Chip | None) -> None:
        if before:
            del self._by_device[before.device_uuid]
        if after:
            self._by_device[after.device_uuid] = after
