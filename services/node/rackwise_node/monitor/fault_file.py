"""Keeps quarantines on the host, so that a fault seen while inventory was unreachable outlasts a restart."""

from pathlib import Path

from pydantic import TypeAdapter

from rackwise_node.monitor.health import FaultRecord
from rackwise_node.state.state_file import StateFile


class FaultFile:
    def __init__(self, path: Path) -> None:
        self._file = StateFile(
            path, TypeAdapter(dict[str, FaultRecord]), "go on with the quarantines that inventory has"
        )

    def get(self, uuid: str) -> FaultRecord:
        return self._file.records.get(uuid, FaultRecord())

    def set(self, uuid: str, record: FaultRecord) -> None:
        if record != self.get(uuid) or self._file.unsaved:
            self._file.records[uuid] = record
            self._file.save_if_possible()
