"""The shards that this host has claimed and not yet been told to reset, each in a file of its own.

They are not synced to the disk, since a crash of the host ends their jobs too.
"""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from rackwise.v1.assignment_pb2 import AssignedShard

log = logging.getLogger(__name__)


class ClaimFiles:
    """A file for each claimed shard, so that a node knows its jobs though the scheduler forgets them."""

    def __init__(self, folder: Path) -> None:
        self.complete_ns: int | None = None
        """No claim has been missed since this time. None if one has."""
        self._folder, self._since = folder, folder / "since"
        self._at_start: defaultdict[str, dict[str, AssignedShard]] = defaultdict(dict)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._since.exists():
                self._since.write_text(str(time.time_ns()))
            self.complete_ns = int(self._since.read_text())
        except (OSError, ValueError) as error:
            self._miss(error)
        for path in folder.glob("*.pb"):
            try:
                if not (assigned := AssignedShard.FromString(path.read_bytes())).allocation_id:
                    raise DecodeError(f"{path} is empty")
                self._at_start[assigned.shard.node][assigned.allocation_id] = assigned
            except (OSError, DecodeError) as error:
                self._miss(error)
                with suppress(OSError):
                    path.unlink()

    def left_by_last_run(self, node: str) -> dict[str, AssignedShard]:
        return self._at_start.pop(node, {})

    def write(self, assigned: AssignedShard) -> None:
        path = self._path(assigned)
        try:
            path.with_suffix(".partial").write_bytes(assigned.SerializeToString())
            path.with_suffix(".partial").replace(path)
        except OSError as error:
            self._miss(error)

    def remove(self, assigned: AssignedShard) -> None:
        with suppress(OSError):
            self._path(assigned).unlink()

    def _path(self, assigned: AssignedShard) -> Path:
        return self._folder / f"{assigned.allocation_id}.{assigned.rank}.pb"

    def _miss(self, error: Exception) -> None:
        if self.complete_ns is not None:
            log.warning("cannot keep a record of the claimed shards", extra={"path": self._folder, "cause": str(error)})
        self.complete_ns = None
        with suppress(OSError):
            self._since.unlink()
