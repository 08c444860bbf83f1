"""Keeps what is known of each card's processes, so that a restart neither excuses foreign use nor forgets a mark."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from rackwise_node.processes.marks import Identity
from rackwise_node.state.state_file import StateFile


@dataclass(frozen=True, slots=True)
class Sighting:
    """A process that was seen on a card."""

    identity: Identity
    owners: tuple[str, ...] | None = None  # Who may have started it. None until the node has heard who holds the card.


@dataclass(frozen=True, slots=True)
class _Record:
    """One card's sightings, and the boot in which they were made."""

    boot_id: str
    sightings: dict[int, Sighting]


class ProcessFile:
    """The file that keeps each card's sightings across restarts."""

    def __init__(self, path: Path) -> None:
        self._file = StateFile(path, TypeAdapter(dict[str, _Record]), "judge the processes on the cards afresh")

    def get(self, uuid: str, boot_id: str) -> dict[int, Sighting]:
        record = self._file.records.get(uuid)
        return record.sightings if record and record.boot_id == boot_id else {}

    def set(self, uuid: str, boot_id: str, sightings: dict[int, Sighting]) -> None:
        if sightings != self.get(uuid, boot_id):
            self._file.records[uuid] = _Record(boot_id, sightings)
            self._file.save_if_possible()
