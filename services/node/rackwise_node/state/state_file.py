"""A small record on the host that outlasts a crash: a JSON map that is replaced whole."""

import logging
import os
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from rackwise.runtime.startup import StartupError

log = logging.getLogger(__name__)

V = TypeVar("V")


class StateFile(Generic[V]):
    """A JSON map in the state folder, which is replaced whole at each save."""

    def __init__(self, path: Path, adapter: TypeAdapter[dict[str, V]], if_deleted: str) -> None:
        self.path = path
        self.unsaved = False
        self._adapter = adapter
        try:
            self.records = adapter.validate_json(path.read_bytes())
        except FileNotFoundError:
            self.records = {}
        except (OSError, ValidationError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise StartupError(f"cannot read {path}: {cause}. Delete it to {if_deleted}.") from None

    def save(self) -> None:
        partial = self.path.with_suffix(".partial")
        with partial.open("wb") as file:
            file.write(self._adapter.dump_json(self.records, indent=2))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path)

    def save_if_possible(self) -> None:
        """For records that still do their work from memory."""
        try:
            self.save()
        except OSError as error:
            if not self.unsaved:
                log.error("cannot save the node's state", extra={"path": self.path, "cause": error.strerror})
            self.unsaved = True
        else:
            self.unsaved = False
