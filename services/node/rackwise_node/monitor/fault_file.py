"""Keeps quarantines on the host, so that a fault seen while inventory was unreachable outlasts a restart."""

import logging
from pathlib import Path

from pydantic import TypeAdapter

from rackwise_node.monitor.health import FaultRecord
from rackwise_node.state_file import StateFile

log = logging.getLogger(__name__)


class FaultFile:
    def __init__(self, path: Path) -> None:
        self._file = StateFile(
            path, TypeAdapter(dict[str, FaultRecord]), "go on with the quarantines that inventory has"
        )
        self._unsaved = False

    def get(self, uuid: str) -> FaultRecord:
        return self._file.records.get(uuid, FaultRecord())

    def set(self, uuid: str, record: FaultRecord) -> None:
        if record == self.get(uuid) and not self._unsaved:
            return
        self._file.records[uuid] = record
        try:
            self._file.save()
        except OSError as error:
            # The quarantine still holds in memory and in inventory, and the next sample tries again.
            if not self._unsaved:
                log.error("cannot save a quarantine", extra={"path": self._file.path, "cause": error.strerror})
            self._unsaved = True
        else:
            self._unsaved = False
