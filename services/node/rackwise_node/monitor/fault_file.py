"""Keeps quarantines on the host, so that a fault seen while inventory was unreachable outlasts a restart."""

import json
import logging
import os
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rackwise.runtime.startup import StartupError
from rackwise_node.monitor.health import FaultRecord

log = logging.getLogger(__name__)


class FaultFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved = False
        try:
            self._records = TypeAdapter(dict[str, FaultRecord]).validate_json(path.read_bytes())
        except FileNotFoundError:
            self._records = {}
        except (OSError, ValidationError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise StartupError(
                f"cannot read {path}: {cause}. Delete it to go on with the quarantines that inventory has."
            ) from None

    def get(self, uuid: str) -> FaultRecord:
        return self._records.get(uuid, FaultRecord())

    def set(self, uuid: str, record: FaultRecord) -> None:
        if record == self.get(uuid) and not self._unsaved:
            return
        self._records[uuid] = record
        partial = self._path.with_suffix(".partial")
        try:
            with partial.open("w") as file:
                json.dump({key: asdict(each) for key, each in self._records.items()}, file, indent=2)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path)
        except OSError as error:
            # The quarantine still holds in memory and in inventory, and the next sample tries again.
            if not self._unsaved:
                log.error("cannot save a quarantine", extra={"path": self._path, "cause": error.strerror})
            self._unsaved = True
        else:
            self._unsaved = False
